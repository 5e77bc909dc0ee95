"""The NumPy functions that create arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.dispatch import Lowering, Member, resolve, rule, use_operand
from fsmcore.swarm.compiler.hook_types import (
    WIDE_INT,
    get_item_type,
    get_machine_type,
    get_members,
    get_number_class,
    get_scalar_type,
)
from fsmcore.swarm.compiler.numba_backend import INT, Emitter
from fsmcore.swarm.compiler.operation_rewriting import use_python
from fsmcore.swarm.compiler.rules.array_access import use_shape
from fsmcore.swarm.compiler.rules.conversions import create_sample, has_kinds, probe_type
from fsmcore.swarm.compiler.rules.elementwise import (
    DTYPE_CONSTANTS,
    get_dtype_item_type,
    is_numeric_array,
    use_assignment,
)


def _use_filled(shape: Any, item_type: Any, fill_type: Any, constant: int | None = None) -> Lowering | None:
    """A new array, filled with `constant` or else with the second operand."""
    lengths = (
        resolve(Member("shape", is_called=False), shape)
        if isinstance(shape, types.Array)
        else use_shape(shape)
    )
    if lengths is None or item_type is None:
        return None
    array_type = types.Array(get_machine_type(item_type), len(lengths.result_type), "C")
    fill = use_assignment(array_type, fill_type)
    if fill is None:
        return None

    def emit_ir(emitter: Emitter, first: Any, *values: Any) -> Any:
        builder, items = emitter.builder, lengths.emit_ir(emitter, first)
        axes = [builder.extract_value(items, axis) for axis in range(array_type.ndim)]
        for length in axes:
            is_negative = builder.icmp_signed("<", length, INT(0))
            emitter.raise_if(is_negative, ValueError, "negative dimensions are not allowed")
        array = emitter.create_array(array_type, axes)
        fill.emit_ir(emitter, array, values[0] if constant is None else INT(constant))
        return array

    return Lowering(array_type, emit_ir)


_FILL_VALUES = {np.zeros: 0, np.empty: 0, np.ones: 1, np.zeros_like: 0, np.empty_like: 0, np.ones_like: 1}


@rule(*_FILL_VALUES, takes_key=True)
def _create_array(function: Any, shape: Any, dtype: Any = None) -> Lowering | None:
    is_like = function.__name__.endswith("_like")
    if is_like != isinstance(shape, types.Array) or (is_like and not is_numeric_array(shape)):
        return None
    default_type = get_item_type(shape) if is_like else get_scalar_type(np.float64)
    item_type = default_type if dtype is None else get_dtype_item_type(dtype)
    return _use_filled(shape, item_type, types.int64, _FILL_VALUES[function])


@rule(np.full, np.full_like, takes_key=True)
def _create_full_array(function: Any, shape: Any, fill_value: Any, dtype: Any = None) -> Lowering | None:
    is_like = function is np.full_like
    if (
        is_like != isinstance(shape, types.Array)
        or not has_kinds("bif", fill_value)
        or fill_value == WIDE_INT
    ):
        return None
    item_type = get_item_type(shape) if is_like else probe_type(np.array, fill_value)
    item_type = item_type if dtype is None else get_dtype_item_type(dtype)
    is_exact = item_type is not None and np.can_cast(
        get_number_class(fill_value), get_number_class(item_type), "same_kind"
    )
    return _use_filled(shape, item_type, fill_value) if is_exact else None


def _get_leaf_types(items: Any) -> tuple[int, list[Any]]:
    """The depth of nested tuples and lists, and the types of their innermost items, one union for each."""
    if isinstance(items, types.List):
        children = [items.dtype]
    elif isinstance(items, types.BaseTuple) and len(items):
        children = list(items)
    else:
        return 0, [items]
    depths, leaves = zip(*map(_get_leaf_types, children), strict=True)
    return (depths[0] + 1 if len({*depths}) == 1 else -99), [leaf for group in leaves for leaf in group]


def _infer_item_type(leaves: list[Any]) -> Any:
    """The item type of `np.array` for `leaves`, unless it depends on which members of unions are active."""
    if WIDE_INT in (member for leaf in leaves for member in get_members(leaf)):
        return None
    dtypes: set[Any] = {np.dtype(bool)}
    for leaf in leaves:
        options = {np.array(create_sample(member)).dtype for member in get_members(leaf)}
        dtypes = {np.promote_types(dtype, option) for dtype in dtypes for option in options}
    return get_scalar_type(dtypes.pop().type) if len(dtypes) == 1 else None


def _copy_items(items: Any, dtype: Any) -> Any:
    result = np.zeros(len(items), dtype)
    for index, item in enumerate(items):
        result[index] = item
    return result


def _copy_rows(rows: Any, dtype: Any) -> Any:
    result = np.zeros((len(rows), len(rows[0])), dtype)
    for index, row in enumerate(rows):
        if len(row) != result.shape[1]:
            raise ValueError("the requested array has an inhomogeneous shape")
        result[index] = row
    return result


@rule(np.array, np.asarray, takes_key=True)
def _convert_to_array(function: Any, items: Any, dtype: Any = None) -> Lowering | None:
    if is_numeric_array(items):
        if function is np.asarray and (dtype is None or get_dtype_item_type(dtype) == get_item_type(items)):
            return use_operand(items)
        return resolve(np.copy, items) if dtype is None else resolve(Member("astype"), items, dtype)
    depth, leaves = _get_leaf_types(items)
    if depth not in (1, 2) or not has_kinds(
        "bifc", *(member for leaf in leaves for member in get_members(leaf))
    ):
        return None
    item_type = _infer_item_type(leaves) if dtype is None else get_dtype_item_type(dtype)
    if item_type is None:
        return None
    dtype_type = DTYPE_CONSTANTS[get_number_class(item_type)].type
    copy = use_python(_copy_items if depth == 1 else _copy_rows, items, dtype_type)
    return copy._replace(
        emit_ir=lambda emitter, value, *_: copy.emit_ir(emitter, value, emitter.get_null(dtype_type))
    )


def _copy_range(items: Any) -> Any:
    return np.array(list(items), np.int64)


@rule(np.arange)
def _call_arange(*bounds: Any) -> Lowering | None:
    if not bounds or not all(
        get_number_class(bound) in (int, np.int64) and bound != WIDE_INT for bound in bounds
    ):
        return None
    items = resolve(range, *bounds)
    copy = use_python(_copy_range, items.result_type)
    return copy._replace(
        emit_ir=lambda emitter, *values: copy.emit_ir(emitter, items.emit_ir(emitter, *values))
    )
