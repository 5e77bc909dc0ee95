"""Indexing arrays, and their attributes and views. Every index is checked here, whatever Numba's settings.

An array that a hook did not create has a read-only Numba type, which its views inherit. So a write to such
a type is a write to a shared array, and any other write is provably private.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.dispatch import Lowering, Member, compose, resolve, rule, use_constant, use_numba
from fsmcore.swarm.compiler.hook_types import get_item_type, get_number_class, get_scalar_type
from fsmcore.swarm.compiler.numba_backend import Emitter
from fsmcore.swarm.compiler.operation_rewriting import FLAT, use_python
from fsmcore.swarm.compiler.rules.containers import normalize_index
from fsmcore.swarm.compiler.rules.conversions import convert_checked, has_kinds, use_index, use_numpy_cast
from fsmcore.swarm.compiler.rules.elementwise import (
    DTYPE_CONSTANTS,
    check_writable,
    is_numeric_array,
    use_assignment,
)

_OUT_OF_BOUNDS = "index is out of bounds"


def _use_view(array_type: Any, view: Lowering) -> Lowering:
    """Make the result of `view` shared and read-only if the array is."""
    result_type = view.result_type.copy(readonly=not array_type.mutable)

    def emit_ir(emitter: Emitter, array: Any, *values: Any) -> Any:
        is_read_only = emitter.is_read_only(array, array_type)
        return emitter.set_read_only(view.emit_ir(emitter, array, *values), result_type, is_read_only)

    return Lowering(result_type, emit_ir)


def _get_index_types(array: Any, index: Any) -> list[Any] | None:
    """The type of the index on each axis, if all are integers or slices."""
    index_types = list(index) if isinstance(index, types.BaseTuple) else [index]
    is_basic = all(isinstance(item, types.SliceType) or has_kinds("i", item) for item in index_types)
    return (
        index_types
        if isinstance(array, types.Array) and is_basic and 0 < len(index_types) <= array.ndim
        else None
    )


def _emit_offsets(emitter: Emitter, array: Any, array_type: Any, index: Any, index_type: Any) -> list[Any]:
    """The slice, or the checked offset, on each indexed axis."""
    is_tuple, shape = isinstance(index_type, types.BaseTuple), emitter.unpack_array(array, array_type)[1]
    offsets = []
    for axis, item_type in enumerate(index_type if is_tuple else [index_type]):
        item = emitter.builder.extract_value(index, axis) if is_tuple else index
        if not isinstance(item_type, types.SliceType):
            convert_checked(emitter, item, item_type, types.int64)  # NumPy raises OverflowError from 2**63
            item = normalize_index(
                emitter, use_index(item_type).emit_ir(emitter, item), shape[axis], _OUT_OF_BOUNDS
            )
        offsets.append(item)
    return offsets


def _emit_item_pointer(emitter: Emitter, array: Any, array_type: Any, index: Any, index_type: Any) -> Any:
    builder, offsets = emitter.builder, _emit_offsets(emitter, array, array_type, index, index_type)
    pointer, _, strides = emitter.unpack_array(array, array_type)
    if array_type.layout == "C":
        item_type = emitter.get_llvm_type(array_type.dtype, in_memory=True)
        pointer = emitter.get_element(pointer, offsets.pop(), item_type)
    for offset, stride in zip(offsets, strides, strict=False):
        pointer = emitter.get_element(pointer, builder.mul(offset, stride), emitter.get_llvm_type(types.int8))
    return pointer


def _selects_item(array: Any, index_types: list[Any]) -> bool:
    return len(index_types) == array.ndim and has_kinds("i", *index_types)


@rule(operator.getitem)
def _get_array_item(array: Any, index: Any) -> Lowering | None:
    index_types = _get_index_types(array, index)
    if index_types is None:
        return None
    if _selects_item(array, index_types) and is_numeric_array(array):

        def emit_item(emitter: Emitter, value: Any, position: Any) -> Any:
            pointer = _emit_item_pointer(emitter, value, array, position, index)
            return emitter.load_item(pointer, array.dtype, alignment=None if array.aligned else 1)

        return Lowering(get_item_type(array), emit_item)
    tuple_type = types.Tuple(
        [item if isinstance(item, types.SliceType) else types.int64 for item in index_types]
    )
    getter = use_numba(operator.getitem, array, tuple_type)

    def emit_ir(emitter: Emitter, value: Any, position: Any) -> Any:
        offsets = _emit_offsets(emitter, value, array, position, index)
        return getter.emit_ir(emitter, value, emitter.make_tuple(tuple_type, offsets))

    lowering = getter._replace(emit_ir=emit_ir)
    return lowering if _selects_item(array, index_types) else _use_view(array, lowering)


@rule(operator.setitem)
def _set_array_item(array: Any, index: Any, value: Any) -> Lowering | None:
    index_types = _get_index_types(array, index)
    if not is_numeric_array(array) and not isinstance(index, types.StringLiteral):
        return None
    if index_types is None or not _selects_item(array, index_types):
        is_view = isinstance(array, types.Array) and (index_types or isinstance(index, types.StringLiteral))
        return _use_view_assignment(array, index, value) if is_view else None
    cast = use_numpy_cast(value, get_item_type(array), is_assignment=True)
    if cast is None:
        return None

    def emit_ir(emitter: Emitter, target: Any, position: Any, item: Any) -> Any:
        check_writable(emitter, target, array)
        pointer = _emit_item_pointer(emitter, target, array, position, index)
        emitter.store_item(
            cast.emit_ir(emitter, item), pointer, array.dtype, alignment=None if array.aligned else 1
        )
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir, writes_shared_array=not array.mutable)


def _use_view_assignment(array: Any, index: Any, value: Any) -> Lowering | None:
    view = resolve(operator.getitem, array, index)
    assignment = use_assignment(view.result_type, value)
    if assignment is None:
        return None

    def emit_ir(emitter: Emitter, target: Any, position: Any, source: Any) -> Any:
        selected = view.emit_ir(emitter, target, position)
        result = assignment.emit_ir(emitter, selected, source)
        emitter.release(selected, view.result_type)
        return result

    return assignment._replace(emit_ir=emit_ir)


def _find_record_field(record: Any, name: Any) -> tuple[Any, int] | None:
    """The Numba type and the offset of a record's numeric field."""
    field_name = getattr(name, "literal_value", None)
    if not isinstance(record, types.Record) or field_name not in record.fields:
        return None
    field_type = record.typeof(field_name)
    return (
        (field_type, record.offset(field_name))
        if isinstance(field_type, types.Number | types.Boolean)
        else None
    )


@rule(operator.getitem)
def _get_record_field(container: Any, name: Any) -> Lowering | None:
    field = _find_record_field(
        getattr(container, "dtype", None) if isinstance(container, types.Array) else container, name
    )
    if field is None:
        return None
    field_type, offset = field
    view_type = types.Array(field_type, getattr(container, "ndim", 1), "A", aligned=False)

    def emit_view(emitter: Emitter, array: Any, _: Any) -> Any:
        data, shape, strides = emitter.unpack_array(array, container)  # A structured array is a state's.
        return emitter.wrap_array(view_type, emitter.add_offset(data, offset), shape, strides)

    def emit_item(emitter: Emitter, record: Any, _: Any) -> Any:
        return emitter.load_item(
            emitter.add_offset(emitter.as_pointer(record), offset), field_type, alignment=1
        )

    if isinstance(container, types.Array):
        return _use_view(container, Lowering(view_type, emit_view))
    return Lowering(get_item_type(view_type), emit_item)


@rule(operator.setitem)
def _set_record_field(record: Any, name: Any, value: Any) -> Lowering | None:
    field = _find_record_field(record, name)
    cast = field and use_numpy_cast(value, get_scalar_type(np.dtype(str(field[0])).type), is_assignment=True)
    if field is None or cast is None:
        return None

    def emit_ir(emitter: Emitter, target: Any, _: Any, item: Any) -> Any:
        pointer = emitter.add_offset(emitter.as_pointer(target), field[1])
        emitter.store_item(cast.emit_ir(emitter, item), pointer, field[0], alignment=1)
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir, writes_shared_array=True)


def _take_rows(array: Any, indexes: Any) -> Any:
    result = np.zeros((len(indexes),) + array.shape[1:], array.dtype)  # noqa: RUF005 (which does not compile)
    for position, index in enumerate(indexes):
        result[position] = array[index]
    return result


def _get_mask_indexes(array: Any, mask: Any) -> Any:
    if len(mask) != len(array):
        raise IndexError("boolean index did not match indexed array")
    return np.flatnonzero(mask)


def _take_masked_rows(array: Any, mask: Any) -> Any:
    return array[_get_mask_indexes(array, mask)]


def _put_rows(array: Any, indexes: Any, values: Any) -> None:
    """Nothing is written unless all indexes and values are valid."""
    rows, positions = array[indexes], indexes.copy()
    rows[:] = values
    for position, index in enumerate(positions):
        array[index] = rows[position]


def _put_masked_rows(array: Any, mask: Any, values: Any) -> None:
    array[_get_mask_indexes(array, mask)] = values


@rule(_get_mask_indexes)
def _call_get_mask_indexes(array: Any, mask: Any) -> Lowering:
    return use_python(_get_mask_indexes, array, mask)


@rule(operator.getitem, operator.setitem)
def _index_with_array(array: Any, index: Any, value: Any = None) -> Lowering | None:
    if not is_numeric_array(array) or not is_numeric_array(index) or index.ndim != 1:
        return None
    is_mask = has_kinds("b", get_item_type(index))
    if not is_mask and (not has_kinds("i", get_item_type(index)) or index.dtype == types.uint64):
        return None
    if value is None:
        return use_python(_take_masked_rows if is_mask else _take_rows, array, index)
    lowering = use_python(_put_masked_rows if is_mask else _put_rows, array, index, value)
    return lowering._replace(writes_shared_array=not array.mutable)


def _get_shape(array: Any) -> Any:
    return array.shape


def _get_size(array: Any) -> Any:
    return array.size


def _transpose_array(array: Any) -> Any:
    return array.T


@rule(*(Member(name, is_called=False) for name in ("shape", "size", "ndim", "dtype", "T")), takes_key=True)
def _get_array_attribute(member: Member, array: Any) -> Lowering | None:
    if not isinstance(array, types.Array):
        return None
    if member.name == "ndim":
        return use_constant(array.ndim)
    if member.name == "T":
        return _use_view(array, use_numba(_transpose_array, array))
    if member.name != "dtype":
        return use_numba(_get_shape if member.name == "shape" else _get_size, array)
    if not is_numeric_array(array):
        return None
    dtype_type = DTYPE_CONSTANTS[get_number_class(get_item_type(array))].type
    return Lowering(dtype_type, lambda emitter, _: emitter.get_null(dtype_type))


def _reshape_array(array: Any, shape: Any) -> Any:
    """Numba's own check misses negative lengths, and products that overflow."""
    known_size, unknown_count = 1.0, 0
    for length in shape:
        known_size, unknown_count = known_size * max(length, 1), unknown_count + (length < 0)
    if unknown_count > 1 or known_size > 2.0**53:
        raise ValueError("cannot reshape the array into that shape")
    return array.reshape(shape)


def _flatten_array(array: Any) -> Any:
    return array.reshape(array.size)


@rule(Member("ravel"), np.ravel, FLAT)
def _call_ravel(array: Any) -> Lowering | None:
    """The result is a view or a copy depending on the strides, so only a contiguous array is accepted."""
    return (
        _use_view(array, use_numba(_flatten_array, array))
        if is_numeric_array(array) and array.layout == "C"
        else None
    )


@rule(Member("flatten"))
def _call_flatten(array: Any) -> Lowering | None:
    if not is_numeric_array(array):
        return None
    copy = resolve(np.copy, array)
    return compose(resolve(np.ravel, copy.result_type), copy)


def use_shape(*lengths: Any) -> Lowering | None:
    """A tuple of int64 from integers, or from one tuple of them."""
    is_tuple = len(lengths) == 1 and isinstance(lengths[0], types.BaseTuple)
    length_types = list(lengths[0] if is_tuple else lengths)
    if not length_types or not has_kinds("i", *length_types):
        return None
    shape_type = types.UniTuple(types.int64, len(length_types))

    def emit_ir(emitter: Emitter, *values: Any) -> Any:
        items = [
            emitter.builder.extract_value(values[0], i) if is_tuple else values[i]
            for i in range(len(shape_type))
        ]
        return emitter.make_tuple(
            shape_type,
            [
                use_index(item).emit_ir(emitter, value)
                for item, value in zip(length_types, items, strict=True)
            ],
        )

    return Lowering(shape_type, emit_ir)


@rule(Member("reshape"), np.reshape)
def _call_reshape(array: Any, *lengths: Any) -> Lowering | None:
    shape = use_shape(*lengths)
    if shape is None or not is_numeric_array(array) or array.layout != "C":
        return None
    view = use_numba(_reshape_array, array, shape.result_type)
    return _use_view(
        array,
        view._replace(
            emit_ir=lambda emitter, value, *rest: view.emit_ir(emitter, value, shape.emit_ir(emitter, *rest))
        ),
    )
