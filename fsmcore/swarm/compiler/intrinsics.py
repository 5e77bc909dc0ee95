"""The rules for what a compiled hook does with its owner, its message, and the values that it captures."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import binding
from llvmlite import ir as llvm
from numba import from_dtype, typeof, types

from _fsmcore.swarming import ABI
from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.dispatch import Lowering, resolve, rule
from fsmcore.swarm.compiler.hook_types import (
    INT128,
    MESSAGE_DATA,
    MESSAGE_SENDER,
    OWNER,
    SYMBOL,
    WIDE_INT,
    SymbolType,
    describe_type,
    emit_cases,
    get_scalar_type,
    is_symbolic,
    make_symbol,
    unify_all,
    unpack_symbol,
)
from fsmcore.swarm.compiler.numba_backend import BIT, FLOAT, INT, POINTER, Emitter
from fsmcore.swarm.compiler.rules.conversions import (
    convert,
    convert_checked,
    get_python_int_type,
    has_kinds,
    to_int,
)

# The owner is an array of 8-byte slots. The address of each field follows these.
WORKER, ROW, REQUEST, HAS_EFFECTS, ID, TIME_IN_STATE, TIME, FIRST_FIELD = range(8)
_REMOVAL = -1  # in place of a symbol's index
_REQUEST_BIAS = 2  # which makes 0 mean no request
_CELL_WORDS = 18


def load_slot(emitter: Emitter, owner: Any, slot: int, llvm_type: Any = INT) -> Any:
    """Read one of the owner's slots."""
    return emitter.load(emitter.add_offset(owner, 8 * slot), llvm_type)


def store_slot(emitter: Emitter, owner: Any, slot: int, value: Any) -> None:
    """Write one of the owner's slots."""
    emitter.store(value, emitter.add_offset(owner, 8 * slot))


def call_core(emitter: Emitter, name: str, result_type: Any, owner: Any, *values: Any) -> Any:
    """Call a function of the core, which takes the worker context and the row first."""
    worker, row = load_slot(emitter, owner, WORKER, POINTER), load_slot(emitter, owner, ROW)
    return emitter.call_address(ABI[name], result_type, worker, row, *values)


def record_effect(emitter: Emitter, name: str, owner: Any, *values: Any) -> None:
    """Call a function of the core that records an effect, which is applied when the hook returns."""
    call_core(emitter, name, llvm.VoidType(), owner, *values)
    store_slot(emitter, owner, HAS_EFFECTS, INT(1))


@rule()
def get_id(owner: Any) -> Lowering:
    """`owner.id`."""
    return Lowering(types.int64, lambda emitter, slots: load_slot(emitter, slots, ID))


@rule()
def get_time(owner: Any) -> Lowering:
    """`owner.world.time`."""
    return Lowering(types.float64, lambda emitter, slots: load_slot(emitter, slots, TIME, FLOAT))


@rule()
def get_time_in_leaf(owner: Any) -> Lowering:
    """`owner.fsm.time_in()`."""
    return Lowering(types.float64, lambda emitter, slots: load_slot(emitter, slots, TIME_IN_STATE, FLOAT))


@rule()
def draw_random(owner: Any) -> Lowering:
    """`owner.fsm.random()`."""
    return Lowering(types.float64, lambda emitter, slots: call_core(emitter, "draw_random", FLOAT, slots))


@rule()
def read_field(owner: Any, constant: Any) -> Lowering:
    """A field's value, as the Python number that an ordinary entity would hold."""
    index, _, dtype = constant.value
    stored_type = get_scalar_type(dtype.type)
    result_type = {"b": types.boolean, "f": types.float64}.get(dtype.kind, get_python_int_type(stored_type))

    def emit_ir(emitter: Emitter, slots: Any, _: Any) -> Any:
        value = emitter.load_item(load_slot(emitter, slots, FIRST_FIELD + index, POINTER), from_dtype(dtype))
        return convert(emitter, value, stored_type, result_type)

    return Lowering(result_type, emit_ir)


@rule()
def write_field(owner: Any, constant: Any, value_type: Any) -> Lowering:
    """Store in a field. An int wraps at 64 bits, but raises if a narrower field cannot hold it."""
    index, name, dtype = constant.value
    if not has_kinds({"b": "b", "f": "bif"}.get(dtype.kind, "bi"), value_type):
        raise UnsupportedError(
            f"{name} holds {dtype}, and is given {describe_type(value_type)}. Convert it, or change the field"
        )
    stored_type = get_scalar_type(dtype.type)

    def emit_ir(emitter: Emitter, slots: Any, _: Any, value: Any) -> Any:
        if dtype.itemsize == 8:
            value = convert(emitter, value, value_type, stored_type)
        else:
            text = f"{name} holds {dtype}, and the value is out of its range."
            value = convert_checked(emitter, value, value_type, stored_type, text)
        emitter.store_item(value, load_slot(emitter, slots, FIRST_FIELD + index, POINTER), from_dtype(dtype))
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir)


def _flush_request(emitter: Emitter, owner: Any) -> None:
    """A hook's last request is part of its result, so that it can be vectorized. Record an earlier one."""
    builder, request = emitter.builder, load_slot(emitter, owner, REQUEST)
    with builder.if_then(builder.icmp_signed("!=", request, INT(0)), likely=False):
        record_effect(
            emitter, "request_change", owner, builder.sub(request, INT(_REQUEST_BIAS)), INT(0), INT(0)
        )
    store_slot(emitter, owner, REQUEST, INT(0))


def _check_state(state: Any) -> None:
    if not isinstance(state, SymbolType):
        raise UnsupportedError(
            f"a state is a class, a name or an instance that the graph declares, not {describe_type(state)}"
        )


@rule()
def change_state(owner: Any, state: Any) -> Lowering:
    """Request a transition."""
    _check_state(state)

    def emit_ir(emitter: Emitter, slots: Any, symbol: Any) -> Any:
        builder, (key, family, index) = emitter.builder, unpack_symbol(emitter, symbol, state)
        _flush_request(emitter, slots)
        with builder.if_else(builder.icmp_signed(">=", index, INT(0))) as (has_index, has_no_index):
            with has_index:
                store_slot(emitter, slots, REQUEST, builder.add(index, INT(_REQUEST_BIAS)))
            with has_no_index:
                record_effect(emitter, "request_change", slots, index, key, family)
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir)


@rule()
def remove(owner: Any) -> Lowering:
    """Request the owner's removal."""

    def emit_ir(emitter: Emitter, slots: Any) -> Any:
        _flush_request(emitter, slots)
        store_slot(emitter, slots, REQUEST, INT(_REMOVAL + _REQUEST_BIAS))
        return BIT(1)

    return Lowering(types.boolean, emit_ir)


@rule()
def tell(owner: Any, receiver: Any, kind: Any, data: Any, delay: Any) -> Lowering:
    """Send a message."""
    payloads = [code for code, kinds in enumerate("fib", 1) if has_kinds(kinds, data)] + [0] * (
        data == types.none
    )
    if not payloads or not is_symbolic(kind) or not (receiver == OWNER or has_kinds("i", receiver)):
        raise UnsupportedError(
            "tell takes an id, a kind, and a number or nothing, not "
            f"{describe_type(receiver)}, {describe_type(kind)} and {describe_type(data)}"
        )
    to_seconds = resolve(float, delay)

    def emit_ir(emitter: Emitter, slots: Any, target: Any, symbol: Any, value: Any, seconds: Any) -> Any:
        builder, seconds = emitter.builder, to_seconds.emit_ir(emitter, seconds)
        receiver_id = (
            load_slot(emitter, target, ID) if receiver == OWNER else to_int(emitter, target, receiver)
        )
        key, family, _ = unpack_symbol(emitter, symbol, kind)
        number = convert(emitter, value, data, types.float64) if payloads[0] else FLOAT(0)
        is_negative = builder.icmp_signed("<", receiver_id, INT(0))
        emitter.raise_if(is_negative, ValueError, "An id is from 0 to 2**63 - 1, and tell was given less.")
        is_too_long = builder.fcmp_unordered(">", seconds, FLOAT(1e9))
        emitter.raise_if(is_too_long, ValueError, "delay must be a finite time within 10**9 seconds.")
        is_state = builder.and_(
            builder.icmp_signed("<", key, INT(0)), builder.icmp_signed("==", family, INT(0))
        )
        emitter.raise_if(is_state, TypeError, "A message kind is a string, int, Enum member or class.")
        _flush_request(emitter, slots)
        record_effect(
            emitter, "send_message", slots, receiver_id, key, family, number, INT(payloads[0]), seconds
        )
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir)


def _emit_time_in(emitter: Emitter, owner: Any, symbol: Any) -> tuple[Any, Any]:
    """The seconds for which a state has been active, and whether it is inactive."""
    key, family, index = unpack_symbol(emitter, symbol, SYMBOL)
    seconds = call_core(emitter, "get_time_in", FLOAT, owner, index, key, family)
    return seconds, emitter.builder.fcmp_ordered("<", seconds, FLOAT(0))


@rule()
def is_in(owner: Any, state: Any) -> Lowering:
    """`owner.fsm.is_in(state)`."""
    _check_state(state)
    return Lowering(
        types.boolean, lambda emitter, *values: emitter.builder.not_(_emit_time_in(emitter, *values)[1])
    )


@rule()
def time_in(owner: Any, state: Any) -> Lowering:
    """`owner.fsm.time_in(state)`."""
    _check_state(state)

    def emit_ir(emitter: Emitter, slots: Any, symbol: Any) -> Any:
        seconds, is_inactive = _emit_time_in(emitter, slots, symbol)
        emitter.raise_if(is_inactive, ValueError, "That state is not active. Check with is_in first.")
        return seconds

    return Lowering(types.float64, emit_ir)


def _load_message_part(emitter: Emitter, message: Any, name: str, llvm_type: Any = INT) -> Any:
    return emitter.load(emitter.add_offset(message, ABI[name]), llvm_type)


@rule()
def get_message_kind(message: Any) -> Lowering | None:
    """`msg.kind`."""

    def emit_ir(emitter: Emitter, value: Any) -> Any:
        return make_symbol(emitter, *(_load_message_part(emitter, value, name) for name in ("key", "family")))

    return None if message == types.none else Lowering(SYMBOL, emit_ir)


@rule()
def get_message_sender(message: Any) -> Lowering | None:
    """`msg.sender`."""
    lowering = Lowering(MESSAGE_SENDER, lambda emitter, value: _load_message_part(emitter, value, "sender"))
    return None if message == types.none else lowering


@rule()
def get_message_data(message: Any) -> Lowering | None:
    """`msg.data`."""
    lowering = Lowering(
        MESSAGE_DATA, lambda emitter, value: _load_message_part(emitter, value, "data", FLOAT)
    )
    return None if message == types.none else lowering


def _get_number_type(number_class: type | str) -> Any:
    if isinstance(number_class, str):
        return WIDE_INT if number_class == "uint64" else types.int64
    return get_scalar_type(number_class)


def _get_capture_type(capture: Any) -> Any:
    value, category = capture.captured.value, capture.captured.category
    if category == "number":
        return unify_all(map(_get_number_type, capture.captured.number_classes))
    if category == "array":
        layout = "C" if value.flags.c_contiguous else "A"
        dtype = typeof(value.view(np.ndarray)).dtype
        return types.Array(dtype, value.ndim, layout, readonly=True, aligned=value.flags.aligned)
    if category == "tuple":
        item_types = [_get_capture_type(item) for item in capture.items]
        return types.BaseTuple.from_types(item_types, type(value) if hasattr(value, "_fields") else None)
    return types.none if value is None else SymbolType(type(value) if isinstance(value, int) else None)


@rule()
def read_capture(constant: Any) -> Lowering:
    """The current value of a global, a closure variable or a state's attribute."""
    return Lowering(
        _get_capture_type(constant.value), lambda emitter, _: _emit_capture(emitter, constant.value)
    )


def _emit_capture(emitter: Emitter, capture: Any) -> Any:
    result_type, captured = _get_capture_type(capture), capture.captured
    if result_type == types.none:
        return emitter.get_null(types.none)
    if captured.category == "tuple":
        return emitter.make_tuple(result_type, [_emit_capture(emitter, item) for item in capture.items])
    if capture.symbol is not None:
        key, family, index = capture.symbol
        return make_symbol(emitter, INT(key), INT(family), index)
    cell = _get_cell(emitter, capture)

    def load_word(index: int, llvm_type: Any = INT) -> Any:
        return emitter.load(emitter.add_offset(cell, 8 * index), llvm_type)

    def load_number(class_index: int) -> Any:
        number_type = _get_number_type(captured.number_classes[class_index])
        if number_type == WIDE_INT:
            value = emitter.builder.zext(load_word(0), INT128)
        elif captured.number_classes[class_index] == "int53":  # LLVM can then compare it with floats directly
            value = emitter.builder.sext(emitter.builder.trunc(load_word(0), llvm.IntType(53)), INT)
        elif has_kinds("f", number_type):
            value = convert(emitter, load_word(0, FLOAT), types.float64, number_type)
        else:
            value = convert(emitter, load_word(0), types.int64, number_type)
        return emitter.cast(value, number_type, result_type)

    if captured.category == "kind":
        return make_symbol(emitter, load_word(0), load_word(1))
    if captured.category == "number":
        return emit_cases(emitter, load_word(1), len(captured.number_classes), result_type, load_number)
    shape = [load_word(2 + axis) for axis in range(result_type.ndim)]
    strides = [load_word(2 + result_type.ndim + axis) for axis in range(result_type.ndim)]
    array = emitter.wrap_array(result_type, load_word(0, POINTER), shape, strides)
    return emitter.set_read_only(array, result_type, BIT(int(not captured.value.flags.writeable)))


def _get_cell(emitter: Emitter, capture: Any) -> Any:
    """The cell is constant while a hook runs. Declaring that lets LLVM read it once for all rows."""
    name, module = f"fsmcore_{capture.constant.type.name}", emitter.builder.module
    if name not in module.globals:
        binding.add_symbol(name, capture.captured.address)
        cell = llvm.GlobalVariable(module, llvm.ArrayType(INT, _CELL_WORDS), name)
        cell.global_constant, cell.align = True, 8
    return emitter.as_pointer(module.globals[name])
