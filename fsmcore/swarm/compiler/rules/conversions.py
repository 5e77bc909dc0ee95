"""Conversions between the types of numbers, and the result types of operations on them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import types

from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.dispatch import Lowering, Member, compose, resolve, rule, use_constant, use_numba
from fsmcore.swarm.compiler.hook_types import (
    INT128,
    MESSAGE,
    MESSAGE_SENDER,
    WIDE_INT,
    ConstantType,
    SymbolType,
    get_item_type,
    get_machine_type,
    get_number_class,
    get_number_kind,
    get_scalar_type,
    is_numpy_scalar,
)
from fsmcore.swarm.compiler.numba_backend import FLOAT, INT, Emitter

NUMPY_CLASSES = (
    *(np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
    *(np.float32, np.float64),
)


def create_sample(value_type: Any) -> Any:
    """A Python value of `value_type`, which is a number or an array of numbers."""
    if isinstance(value_type, ConstantType):
        return value_type.value
    if isinstance(value_type, types.Array):
        return np.ones((1,) * value_type.ndim, get_number_class(get_item_type(value_type)))
    number_class = get_number_class(value_type)
    members = getattr(number_class, "__members__", None)
    return next(iter(members.values())) if members else number_class(1)


def probe_type(function: Callable[..., Any], *operand_types: Any) -> Any:
    """The type of the result of `function` in Python, or of its items. None if it rejects the types."""
    try:
        with np.errstate(all="ignore"):
            result = function(*map(create_sample, operand_types))
    except (TypeError, ValueError):
        return None
    return get_scalar_type(result.dtype.type if isinstance(result, np.ndarray) else type(result))


def has_kinds(kinds: str, *value_types: Any) -> bool:
    """Whether all `value_types` are numbers of one of `kinds`."""
    return all(get_number_kind(value_type) in kinds for value_type in value_types)


def is_signed(value_type: Any) -> bool:
    """Whether an integer or bool type has negative values."""
    return not issubclass(get_number_class(value_type), bool | np.bool_ | np.unsignedinteger)


def resize_int(emitter: Emitter, value: Any, is_signed: bool, llvm_type: Any) -> Any:
    """Extend or truncate an LLVM integer."""
    builder = emitter.builder
    if value.type.width > llvm_type.width:
        return builder.trunc(value, llvm_type)
    return (builder.sext if is_signed else builder.zext)(value, llvm_type)


def to_int(emitter: Emitter, value: Any, value_type: Any, llvm_type: Any = INT) -> Any:
    """An integer, bool or Enum member as an LLVM integer, which wraps if it is too narrow."""
    if isinstance(value_type, SymbolType):
        value = emitter.builder.extract_value(value, 0)
    return resize_int(emitter, value, is_signed(value_type), llvm_type)


def get_magnitude(emitter: Emitter, value: Any) -> tuple[Any, Any]:
    """Whether a signed LLVM integer is negative, and its absolute value as 64 unsigned bits."""
    builder = emitter.builder
    is_negative = builder.icmp_signed("<", value, value.type(0))
    return is_negative, builder.trunc(builder.select(is_negative, builder.neg(value), value), INT)


def convert(emitter: Emitter, value: Any, source_type: Any, target_type: Any) -> Any:
    """Convert a number as C does, with no range check. `target_type` is not of a lower kind."""
    builder = emitter.builder
    if has_kinds("bi", target_type):
        return to_int(emitter, value, source_type, emitter.get_llvm_type(target_type))
    machine_type = get_machine_type(source_type)
    if source_type == WIDE_INT:
        is_negative, magnitude = get_magnitude(emitter, value)
        value, machine_type = builder.uitofp(magnitude, FLOAT), types.float64
        value = builder.select(is_negative, builder.fneg(value), value)
    elif has_kinds("b", source_type) or (has_kinds("i", source_type) and not is_numpy_scalar(source_type)):
        value, machine_type = builder.sitofp(to_int(emitter, value, source_type), FLOAT), types.float64
    return emitter.cast(value, machine_type, get_machine_type(target_type))


def convert_checked(emitter: Emitter, value: Any, source_type: Any, target_type: Any, text: str = "") -> Any:
    """Like `convert`, but raise OverflowError for an integer that `target_type` cannot hold."""
    if has_kinds("i", source_type) and has_kinds("i", target_type) and target_type != WIDE_INT:
        limits = np.iinfo(str(get_machine_type(target_type)))
        builder, exact = emitter.builder, to_int(emitter, value, source_type, INT128)
        is_outside = builder.or_(
            builder.icmp_signed("<", exact, INT128(limits.min)),
            builder.icmp_signed(">", exact, INT128(limits.max)),
        )
        emitter.raise_if(
            is_outside, OverflowError, text or f"Python integer out of bounds for {limits.dtype}"
        )
    return convert(emitter, value, source_type, target_type)


def use_conversion(source_type: Any, target_type: Any) -> Lowering:
    """`convert` as a lowering."""
    return Lowering(target_type, lambda emitter, value: convert(emitter, value, source_type, target_type))


def get_python_int_type(*value_types: Any) -> Any:
    """The type of Python int that holds the values of all `value_types`."""
    is_wide = any(item == WIDE_INT or get_number_class(item) is np.uint64 for item in value_types)
    return WIDE_INT if is_wide else types.int64


def use_index(value_type: Any) -> Lowering:
    """An integer as an int64 index or count. One of 2**63 or more saturates, which is out of any range."""

    def emit_ir(emitter: Emitter, value: Any) -> Any:
        if get_python_int_type(value_type) != WIDE_INT:
            return to_int(emitter, value, value_type)
        exact = to_int(emitter, value, value_type, INT128)
        return emitter.builder.trunc(emitter.call_intrinsic("llvm.smin", exact, INT128(2**63 - 1)), INT)

    return Lowering(types.int64, emit_ir)


def is_index(value_type: Any) -> bool:
    """Whether `value_type` has `__index__`, which NumPy's bool lacks."""
    return has_kinds("i", value_type) or get_number_class(value_type) is bool


def _check_finite(emitter: Emitter, value: Any) -> Any:
    """Raise as `int` does for a double that is not finite, and return its absolute value."""
    builder, magnitude = emitter.builder, emitter.call_intrinsic("llvm.fabs", value)
    emitter.raise_if(
        builder.fcmp_unordered("uno", value, value), ValueError, "cannot convert float NaN to integer"
    )
    is_infinite = builder.fcmp_ordered("==", magnitude, FLOAT(float("inf")))
    emitter.raise_if(is_infinite, OverflowError, "cannot convert float infinity to integer")
    return magnitude


def truncate_float(emitter: Emitter, value: Any) -> Any:
    """`int(value)` for a double, modulo 2**64."""
    builder, result = emitter.builder, emitter.allocate(INT)
    is_small = builder.fcmp_ordered("<", emitter.call_intrinsic("llvm.fabs", value), FLOAT(2.0**63))
    with builder.if_else(is_small, likely=True) as (small, large):
        with small:
            emitter.store(builder.fptosi(value, INT), result)
        with large:
            quotient = builder.fmul(_check_finite(emitter, value), FLOAT(2.0**-64))
            fraction = builder.fsub(quotient, emitter.call_intrinsic("llvm.floor", quotient))
            low_bits = builder.fptoui(builder.fmul(fraction, FLOAT(2.0**64)), INT)
            is_negative = builder.fcmp_ordered("<", value, FLOAT(0))
            emitter.store(builder.select(is_negative, builder.neg(low_bits), low_bits), result)
    return emitter.load(result, INT)


def _truncate_checked(emitter: Emitter, value: Any, target_type: Any) -> Any:
    """`int(value)` for a double, as a NumPy integer. Raises OverflowError if it does not fit."""
    builder, limits = emitter.builder, np.iinfo(target_type.python_class)
    _check_finite(emitter, value)
    value = emitter.call_intrinsic("llvm.trunc", value)
    is_outside = builder.or_(
        builder.fcmp_ordered("<", value, FLOAT(float(limits.min))),
        builder.fcmp_ordered(">=", value, FLOAT(float(limits.max + 1))),
    )
    emitter.raise_if(is_outside, OverflowError, f"Python integer out of bounds for {limits.dtype}")
    return (builder.fptosi if limits.min else builder.fptoui)(value, llvm.IntType(limits.bits))


def _truncate_as_c(emitter: Emitter, value: Any, target_type: Any) -> Any:
    """NumPy's cast of a double, which wraps. Where NumPy warns that the result is undefined, this raises."""
    builder, limits = emitter.builder, np.iinfo(target_type.python_class)
    bound = 2.0**63 if limits.max >= 2**31 else 2.0**31
    value = emitter.call_intrinsic("llvm.trunc", value)
    is_outside = builder.or_(
        builder.fcmp_unordered("<", value, FLOAT(-bound)),
        builder.fcmp_unordered(">=", value, FLOAT(max(bound, float(limits.max + 1)))),
    )
    emitter.raise_if(is_outside, ValueError, "invalid value encountered in cast")
    return builder.trunc(truncate_float(emitter, value), llvm.IntType(limits.bits))


def use_numpy_cast(source_type: Any, target_type: Any, is_assignment: bool = False) -> Lowering | None:
    """Convert as `np.uint8(value)` does, or with `is_assignment` as `array[index] = value` does."""
    if has_kinds("b", target_type) and has_kinds("bifc", source_type):
        return resolve(bool, source_type)._replace(result_type=target_type)
    if not has_kinds("bifc" if has_kinds("c", target_type) else "bif", source_type):
        return None
    # NumPy assigns its own scalars through int() to a signed array, and by a C cast to an unsigned one.
    is_checked = not is_numpy_scalar(source_type) or (is_assignment and is_signed(target_type))
    if has_kinds("f", source_type) and has_kinds("i", target_type):
        emit_ir = _truncate_checked if is_checked else _truncate_as_c
        truncate = Lowering(target_type, partial(emit_ir, target_type=target_type))
        return compose(truncate, use_conversion(source_type, types.float64))
    function = convert_checked if is_checked else convert
    return Lowering(target_type, lambda emitter, value: function(emitter, value, source_type, target_type))


@rule(*NUMPY_CLASSES, takes_key=True)
def _construct_numpy_scalar(numpy_class: type, value: Any) -> Lowering | None:
    return use_numpy_cast(value, get_scalar_type(numpy_class))


@rule(int)
def _construct_int(value: Any) -> Lowering | None:
    if has_kinds("f", value):
        return compose(Lowering(types.int64, truncate_float), use_conversion(value, types.float64))
    return use_conversion(value, get_python_int_type(value)) if has_kinds("bi", value) else None


@rule(float)
def _construct_float(value: Any) -> Lowering | None:
    if isinstance(value, types.StringLiteral):
        return Lowering(types.float64, lambda *_: FLOAT(float(value.literal_value)))
    return use_conversion(value, types.float64) if has_kinds("bif", value) else None


@rule(complex)
def _construct_complex(*parts: Any) -> Lowering | None:
    if len(parts) == 1 and has_kinds("bifc", *parts):
        return use_conversion(parts[0], types.complex128)
    if len(parts) != 2 or not has_kinds("bif", *parts):
        return None
    construct = use_numba(complex, types.float64, types.float64)
    return compose(construct, *(use_conversion(part, types.float64) for part in parts))


@rule(bool, operator.truth)
def _test_truth(value: Any) -> Lowering | None:
    if value == MESSAGE_SENDER:
        raise UnsupportedError("msg.sender is -1 for no sender, which is true. Write msg.sender >= 0")
    if value in (types.none, MESSAGE):
        return use_constant(value == MESSAGE)
    if isinstance(value, types.BaseTuple):
        return use_constant(len(value) > 0)
    if isinstance(value, types.List):
        return compose(resolve(bool, types.int64), use_numba(len, value))
    if has_kinds("fc", value):
        return use_numba(bool, get_machine_type(value))
    if not has_kinds("bi", value):
        return None

    def emit_ir(emitter: Emitter, operand: Any) -> Any:
        exact = to_int(emitter, operand, value, INT128 if value == WIDE_INT else INT)
        return emitter.builder.icmp_signed("!=", exact, exact.type(0))

    return Lowering(types.boolean, emit_ir)


@rule(operator.not_)
def _negate_truth(value: Any) -> Lowering:
    return compose(
        Lowering(types.boolean, lambda emitter, truth: emitter.builder.not_(truth)), resolve(bool, value)
    )


@rule(Member("value", is_called=False))
def _get_enum_value(member: Any) -> Lowering | None:
    return resolve(int, member) if hasattr(get_number_class(member), "__members__") else None


@rule(Member("item"))
def _convert_to_python(value: Any) -> Lowering | None:
    if not is_numpy_scalar(value):
        return None
    return resolve({"b": bool, "i": int, "f": float, "c": complex}[get_number_kind(value)], value)


@rule(Member("real", is_called=False), Member("imag", is_called=False), takes_key=True)
def _get_complex_part(member: Member, value: Any) -> Lowering | None:
    if not has_kinds("c", value):
        return None
    result_type, position = probe_type(operator.attrgetter(member.name), value), int(member.name == "imag")
    return Lowering(result_type, lambda emitter, number: emitter.builder.extract_value(number, position))
