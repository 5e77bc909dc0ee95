"""Tuples, lists, ranges, iteration and strings."""

from __future__ import annotations

import math
import operator
import sys
from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.dispatch import (
    Lowering,
    Member,
    compose,
    resolve,
    rule,
    use_constant,
    use_numba,
    use_operand,
)
from fsmcore.swarm.compiler.hook_types import (
    WIDE_INT,
    describe_type,
    emit_cases,
    get_item_type,
    get_machine_type,
    get_members,
    get_number_class,
    get_scalar_type,
    unify_all,
    unify_types,
)
from fsmcore.swarm.compiler.numba_backend import INT, Emitter
from fsmcore.swarm.compiler.operation_rewriting import (
    ITERATE,
    LIST_ITEM,
    STATIC_SLICE,
    UNPACK,
    use_python,
)
from fsmcore.swarm.compiler.rules.conversions import has_kinds, is_index, use_conversion, use_index

_SUM_IS_COMPENSATED = sys.version_info >= (3, 12)


def use_cast(source_type: Any, target_type: Any) -> Lowering:
    """Convert a value to a type that includes its own."""
    return Lowering(
        target_type,
        lambda emitter, value: emitter.retain(emitter.cast(value, source_type, target_type), target_type),
    )


def normalize_index(emitter: Emitter, index: Any, length: Any, text: str) -> Any:
    """The offset that an int64 index refers to. Raises IndexError(text) if it is out of range."""
    builder = emitter.builder
    offset = builder.select(builder.icmp_signed("<", index, INT(0)), builder.add(index, length), index)
    emitter.raise_if(builder.icmp_unsigned(">=", offset, length), IndexError, text)
    return offset


def _use_items(positions: Any, result_type: Any) -> Lowering:
    def emit_ir(emitter: Emitter, items: Any, *_: Any) -> Any:
        values = [emitter.builder.extract_value(items, position) for position in positions]
        return emitter.retain(emitter.make_tuple(result_type, values), result_type)

    return Lowering(result_type, emit_ir)


def _use_item(tuple_type: Any, position: int) -> Lowering:
    item_type = tuple_type[position]
    return Lowering(
        item_type,
        lambda emitter, items, *_: emitter.retain(emitter.builder.extract_value(items, position), item_type),
    )


@rule(operator.getitem)
def _get_tuple_item(items: Any, index: Any) -> Lowering | None:
    if not isinstance(items, types.BaseTuple) or not is_index(index) or not len(items):
        return None
    if -len(items) <= getattr(index, "literal_value", len(items)) < len(items):
        return _use_item(items, index.literal_value % len(items))
    item_type = unify_all(items)

    def emit_ir(emitter: Emitter, values: Any, position: Any) -> Any:
        def emit_case(case: int) -> Any:
            return emitter.cast(_use_item(items, case).emit_ir(emitter, values), items[case], item_type)

        position = use_index(index).emit_ir(emitter, position)
        offset = normalize_index(emitter, position, INT(len(items)), "tuple index out of range")
        return emit_cases(emitter, offset, len(items), item_type, emit_case)

    return Lowering(item_type, emit_ir)


@rule(Member, takes_key=True)
def _get_named_item(member: Member, items: Any) -> Lowering | None:
    is_field = (
        isinstance(items, types.BaseNamedTuple) and member.name in items.fields and not member.is_called
    )
    return _use_item(items, items.fields.index(member.name)) if is_field else None


@rule(STATIC_SLICE)
def _get_constant_slice(items: Any, index: Any, *bounds: Any) -> Lowering:
    if isinstance(items, types.BaseTuple):
        positions = range(len(items))[slice(*(getattr(bound, "literal_value", None) for bound in bounds))]
        return _use_items(positions, types.Tuple([items[position] for position in positions]))
    lowering = resolve(operator.getitem, items, index)
    return lowering._replace(emit_ir=lambda emitter, *values: lowering.emit_ir(emitter, *values[:2]))


@rule(operator.add)
def _concatenate_arrays(left: Any, right: Any) -> Lowering | None:
    are_tuples = isinstance(left, types.BaseAnonymousTuple) and isinstance(right, types.BaseAnonymousTuple)
    are_lists = isinstance(left, types.List) and isinstance(right, types.List) and left.dtype == right.dtype
    are_strings = types.unliteral(left) == types.unliteral(right) == types.unicode_type
    return use_numba(operator.add, left, right) if are_tuples or are_lists or are_strings else None


@rule(tuple)
def _construct_tuple(items: Any) -> Lowering | None:
    return (
        _use_items(range(len(items)), types.Tuple(list(items)))
        if isinstance(items, types.BaseTuple)
        else None
    )


@rule(len)
def _get_length(items: Any) -> Lowering | None:
    if isinstance(items, types.BaseTuple):
        return use_constant(len(items))
    is_sized = isinstance(
        types.unliteral(items), types.List | types.Array | types.RangeType | types.UnicodeType
    )
    return use_numba(len, items) if is_sized else None


@rule(range, slice, takes_key=True)
def _construct_range(function: Any, *bounds: Any) -> Lowering | None:
    if not 1 <= len(bounds) <= 3:
        return None
    if not all(is_index(bound) or (bound == types.none and function is slice) for bound in bounds):
        return None
    steps = [use_operand(bound) if bound == types.none else use_index(bound) for bound in bounds]
    return compose(use_numba(function, *(step.result_type for step in steps)), *steps)


@rule(ITERATE)
def _prepare_iteration(items: Any) -> Lowering | None:
    """A value over which Numba iterates as Python does."""
    if isinstance(items, types.BaseTuple) and len(items):
        plain_type, uniform_type = types.Tuple(list(items)), types.UniTuple(unify_all(items), len(items))
        return compose(use_cast(plain_type, uniform_type), _use_items(range(len(items)), plain_type))
    if isinstance(items, types.BaseTuple):
        return Lowering(
            types.range_state64_type, lambda emitter, _: emitter.call(range, [types.int64], [INT(0)])
        )
    if isinstance(items, types.Array):
        return (
            use_operand(items.copy(dtype=get_item_type(items)))
            if items.ndim == 1
            else use_python(_list_rows, items)
        )
    is_iterable = isinstance(items, types.List | types.RangeType | types.IteratorType)
    return use_operand(items) if is_iterable else None


def _list_rows(array: Any) -> Any:
    return [array[row] for row in range(len(array))]


@rule(zip)
def _call_zip(*iterables: Any, strict: Any = None) -> Lowering | None:
    is_strict = False if strict is None else getattr(strict, "literal_value", None)
    if not iterables or is_strict is None:
        return None
    steps = [resolve(ITERATE, iterable) for iterable in iterables]
    lowering = compose(use_numba(zip, *(step.result_type for step in steps)), *steps)
    if not is_strict:
        return lowering
    getters = [resolve(len, iterable) for iterable in iterables]

    def emit_ir(emitter: Emitter, *values: Any) -> Any:
        first, *others = (
            getter.emit_ir(emitter, value) for getter, value in zip(getters, values, strict=False)
        )
        for length in others:
            is_different = emitter.builder.icmp_signed("!=", length, first)
            emitter.raise_if(is_different, ValueError, "zip() arguments have different lengths")
        return lowering.emit_ir(emitter, *values)

    return lowering._replace(emit_ir=emit_ir)


@rule(enumerate)
def _call_enumerate(iterable: Any, start: Any = None) -> Lowering | None:
    if start is not None and not is_index(start):
        return None
    steps = [resolve(ITERATE, iterable), *([] if start is None else [use_index(start)])]
    return compose(use_numba(enumerate, *(step.result_type for step in steps)), *steps)


@rule(UNPACK)
def _unpack_sequence(items: Any, count: Any) -> Lowering | None:
    length = count.literal_value
    if isinstance(items, types.BaseTuple):
        return _use_items(range(length), types.Tuple(list(items))) if len(items) == length else None
    if not isinstance(items, types.List | types.Array):
        return None
    getter = resolve(operator.getitem, items, types.int64)
    result_type = types.UniTuple(getter.result_type, length)

    def emit_ir(emitter: Emitter, values: Any, _: Any) -> Any:
        is_wrong = emitter.builder.icmp_signed("!=", emitter.call(len, [items], [values]), INT(length))
        emitter.raise_if(is_wrong, ValueError, f"wrong number of values to unpack (expected {length})")
        return emitter.make_tuple(
            result_type, [getter.emit_ir(emitter, values, INT(i)) for i in range(length)]
        )

    return Lowering(result_type, emit_ir)


@rule(LIST_ITEM, takes_unions=True)
def _promote_list_item(value: Any) -> Lowering:
    """A list of floats or ints also accepts NumPy's 64-bit ones, which array items and arithmetic produce."""
    members = list(get_members(types.unliteral(value)))
    for pair in ((float, np.float64), (int, np.int64)):
        if any(get_number_class(member) in pair for member in members):
            members += map(get_scalar_type, pair)
    return use_cast(value, unify_all(members))


def _use_list_store(items: Any, value: Any) -> Lowering:
    if unify_types(items.dtype, value) != items.dtype:
        raise UnsupportedError(
            f"it stores a {describe_type(value)} in a {describe_type(items)}. "
            "Give all its items one type, as in [0.0, 0.0] for floats"
        )
    return use_cast(value, items.dtype)


@rule(operator.getitem, Member("pop"), takes_key=True)
def _get_list_item(key: Any, items: Any, index: Any = None) -> Lowering | None:
    if not isinstance(items, types.List):
        return None
    if index is None:
        return use_numba(_pop_last_item, items)
    if isinstance(index, types.SliceType) and key is operator.getitem:
        return use_numba(key, items, index)
    if not is_index(index):
        return None
    getter = use_numba(key if key is operator.getitem else _pop_item, items, types.int64)
    return Lowering(
        getter.result_type,
        lambda emitter, *values: getter.emit_ir(
            emitter, values[0], _get_list_offset(emitter, items, index, *values)
        ),
    )


def _get_list_offset(emitter: Emitter, list_type: Any, index_type: Any, items: Any, index: Any) -> Any:
    length = emitter.call(len, [list_type], [items])
    return normalize_index(
        emitter, use_index(index_type).emit_ir(emitter, index), length, "list index out of range"
    )


def _pop_last_item(items: Any) -> Any:
    return items.pop()


def _pop_item(items: Any, index: int) -> Any:
    return items.pop(index)


@rule(operator.setitem)
def _set_list_item(items: Any, index: Any, value: Any) -> Lowering | None:
    if not isinstance(items, types.List) or not is_index(index):
        return None
    setter, store = (
        use_numba(operator.setitem, items, types.int64, items.dtype),
        _use_list_store(items, value),
    )

    def emit_ir(emitter: Emitter, values: Any, position: Any, item: Any) -> Any:
        offset, item = _get_list_offset(emitter, items, index, values, position), store.emit_ir(emitter, item)
        setter.emit_ir(emitter, values, offset, item)
        emitter.release(item, items.dtype)
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir)


def _repeat_list(items: Any, count: int) -> Any:
    return [item for _ in range(count) for item in items]


def _copy_to_list(items: Any) -> Any:
    return [item for item in items]  # noqa: C416 (this implements `list`)


def _reverse_items(items: Any) -> Any:
    return list(items)[::-1]


def _extend_list(items: Any, additions: Any) -> None:
    for item in list(additions):
        items.append(item)


def _add_to_list(items: Any, additions: Any) -> Any:
    items.extend(additions)
    return items


def _find_index(items: Any, value: Any) -> int:
    for index, item in enumerate(items):
        if item == value:
            return index
    raise ValueError("the value is not in the sequence")


def _count_items(items: Any, value: Any) -> int:
    return len([item for item in items if item == value])


def _sort_list(items: Any) -> None:
    """An insertion sort, which is stable, and fast for the short lists that hooks have."""
    for end in range(1, len(items)):
        item, index = items[end], end
        if item != item or items[end - 1] != items[end - 1]:
            raise ValueError("cannot sort a list that contains nan")
        while index > 0 and item < items[index - 1]:
            items[index] = items[index - 1]
            index -= 1
        items[index] = item


def _sort_items(items: Any) -> Any:
    result = list(items)
    result.sort()
    return result


def _test_any(items: Any) -> bool:
    return len([item for item in items if item]) > 0


def _test_all(items: Any) -> bool:
    return len([item for item in items if not item]) == 0


def _sum_items(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def _sum_items_compensated(items: Any, start: Any = 0) -> Any:
    """From 3.12, `sum` carries the rounding error for as long as it adds Python's own floats and ints."""
    total, error, is_compensating = start, 0.0, True
    for item in items:
        is_compensating = is_compensating and not isinstance(item, (np.generic, complex))
        if not is_compensating and error != 0 and math.isfinite(error):
            total, error = total + error, 0.0
        result = total + item
        if is_compensating and isinstance(total, float) and isinstance(item, float):
            error += float((total - result) + item if abs(total) >= abs(item) else (item - result) + total)
        total = result
    return total + error if error != 0 and math.isfinite(error) else total


def _multiply_items(items: Any, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


_ITERABLE_FUNCTIONS: dict[Any, Any] = {
    **{list: _copy_to_list, reversed: _reverse_items, sorted: _sort_items, any: _test_any, all: _test_all},
    **{sum: _sum_items_compensated if _SUM_IS_COMPENSATED else _sum_items, math.prod: _multiply_items},
}
_LIST_METHODS: dict[Any, Any] = {
    **{Member("copy"): _copy_to_list, Member("extend"): _extend_list, Member("sort"): _sort_list},
    **{Member("index"): _find_index, Member("count"): _count_items},
    **{operator.mul: _repeat_list, operator.iadd: _add_to_list},
}


@rule(*_ITERABLE_FUNCTIONS, takes_key=True)
def _call_on_iterable(function: Any, iterable: Any, start: Any = None) -> Lowering | None:
    resolve(ITERATE, iterable)
    if function not in (sum, math.prod):
        return use_python(_ITERABLE_FUNCTIONS[function], iterable) if start is None else None
    lowering = use_python(_ITERABLE_FUNCTIONS[function], iterable, start or types.int64)
    defaults = [INT(int(function is math.prod))] * (start is None)
    return lowering._replace(emit_ir=lambda emitter, *values: lowering.emit_ir(emitter, *values, *defaults))


@rule(*_LIST_METHODS, takes_key=True)
def _call_list_method(key: Any, items: Any, *operands: Any) -> Lowering | None:
    is_search = key in (Member("index"), Member("count")) and isinstance(items, types.BaseTuple)
    if not (is_search or isinstance(items, types.List)):
        return None
    is_complete = _LIST_METHODS[key].__code__.co_argcount == 1 + len(operands)
    return use_python(_LIST_METHODS[key], items, *operands) if is_complete else None


@rule(str, repr)
def _format_int(value: Any) -> Lowering | None:
    if has_kinds("f", value):
        raise UnsupportedError('Numba cannot format a number. Pass it on, as in print("x", x)')
    return use_numba(str, types.int64) if get_number_class(value) is int and value != WIDE_INT else None


@rule(str)
def _format_string(value: Any) -> Lowering | None:
    return use_cast(value, types.unicode_type) if types.unliteral(value) == types.unicode_type else None


@rule(print)
def _call_print(*values: Any) -> Lowering | None:
    steps = []
    for value in values:
        if value == types.none or types.unliteral(value) == types.unicode_type:
            steps.append(use_operand(value))
        elif value == WIDE_INT:
            steps.append(use_conversion(value, get_scalar_type(np.uint64)))
        elif has_kinds("bifc", value) and not hasattr(get_number_class(value), "__members__"):
            steps.append(use_operand(get_machine_type(value)))
        else:
            return None
    machine_types = [step.result_type for step in steps]
    return compose(use_numba(print, *(getattr(item, "machine_type", item) for item in machine_types)), *steps)
