"""Operators and ufuncs on arrays. One loop applies the rule for scalars to each item, with broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.dispatch import Lowering, Member, compose, resolve, rule, use_numba
from fsmcore.swarm.compiler.hook_types import (
    WIDE_INT,
    Constant,
    ConstantType,
    get_item_type,
    get_machine_type,
    get_number_class,
    get_scalar_type,
    is_numpy_scalar,
)
from fsmcore.swarm.compiler.numba_backend import BIT, INT, Emitter
from fsmcore.swarm.compiler.rules.arithmetic import (
    BINARY_OPERATORS,
    UNARY_OPERATORS,
    use_binary_operator,
    use_unary_operator,
)
from fsmcore.swarm.compiler.rules.comparisons import COMPARISONS, compare_numbers, use_common_type
from fsmcore.swarm.compiler.rules.conversions import (
    NUMPY_CLASSES,
    convert_checked,
    has_kinds,
    probe_type,
    use_conversion,
    use_numpy_cast,
)

_OPERATOR_NAMES = """add:add subtract:sub multiply:mul divide:truediv floor_divide:floordiv remainder:mod
    power:pow left_shift:lshift right_shift:rshift bitwise_and:and_ bitwise_or:or_ bitwise_xor:xor
    negative:neg positive:pos invert:invert equal:eq not_equal:ne less:lt less_equal:le greater:gt
    greater_equal:ge"""
_OPERATORS: dict[Any, Any] = {np.absolute: abs} | {
    getattr(np, pair.split(":")[0]): getattr(operator, pair.split(":")[1]) for pair in _OPERATOR_NAMES.split()
}
_UFUNCS = {function: ufunc for ufunc, function in _OPERATORS.items()}
_FLOAT_NAMES = """arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil copysign cos cosh deg2rad
    degrees exp exp2 expm1 fabs floor fmod hypot log log10 log1p log2 rad2deg radians rint sin sinh sqrt tan
    tanh trunc"""
_FLOAT_UFUNCS = [getattr(np, name) for name in _FLOAT_NAMES.split()]
_PREDICATES = (np.isnan, np.isinf, np.isfinite, np.signbit)
_LOGICAL_UFUNCS = {
    np.logical_and: "and_",
    np.logical_or: "or_",
    np.logical_xor: "xor",
    np.logical_not: "not_",
}
DTYPE_CONSTANTS = {item: Constant(item) for item in (*NUMPY_CLASSES, np.complex64, np.complex128)}
_BROADCAST_ERROR = "operands could not be broadcast together"


def is_numeric_array(value_type: Any) -> bool:
    """Whether `value_type` is an array of numbers."""
    return isinstance(value_type, types.Array) and not isinstance(value_type.dtype, types.Record)


def get_element_type(value_type: Any) -> Any:
    """The type of an array's items, or a scalar's own."""
    return get_item_type(value_type) if isinstance(value_type, types.Array) else value_type


def check_writable(emitter: Emitter, array: Any, array_type: Any) -> None:
    """Raise ValueError if `array` is a view of a read-only array."""
    if not array_type.mutable:
        emitter.raise_if(
            emitter.is_read_only(array, array_type), ValueError, "assignment destination is read-only"
        )


def _get_dimensions(
    emitter: Emitter, value: Any, value_type: Any, ndim: int
) -> tuple[Any, list[Any], list[Any]]:
    """An array's data, shape and strides, with leading axes of length 1 added to make `ndim` axes."""
    data, shape, strides = emitter.unpack_array(value, value_type)
    return data, [INT(1)] * (ndim - len(shape)) + shape, [INT(0)] * (ndim - len(shape)) + strides


def emit_item_loop(
    emitter: Emitter,
    target: Any,
    target_type: Any,
    operands: Sequence[tuple[Any, Any]],
    emit_ir: Callable[..., Any],
) -> None:
    """Fill `target` with `emit_ir(emitter, *items)`. `operands` has pairs of a value and its type."""
    builder, ndim = emitter.builder, target_type.ndim
    target_data, target_shape, target_strides = emitter.unpack_array(target, target_type)
    sources: list[Any] = []
    for value, value_type in operands:
        if not isinstance(value_type, types.Array):
            sources.append(None)
            continue
        data, shape, strides = _get_dimensions(emitter, value, value_type, ndim)
        for axis, (length, expected) in enumerate(zip(shape, target_shape, strict=True)):
            is_repeated = builder.icmp_signed("==", length, INT(1))
            is_valid = builder.or_(is_repeated, builder.icmp_signed("==", length, expected))
            emitter.raise_if(builder.not_(is_valid), ValueError, _BROADCAST_ERROR)
            strides[axis] = builder.select(is_repeated, INT(0), strides[axis])
        sources.append((data, strides))
    with ExitStack() as loops:
        indexes = [loops.enter_context(emitter.loop(length)) for length in target_shape]

        def get_pointer(data: Any, strides: list[Any]) -> Any:
            for index, stride in zip(indexes, strides, strict=True):
                data = emitter.get_element(
                    data, builder.mul(index, stride), emitter.get_llvm_type(types.int8)
                )
            return data

        items = [
            value
            if source is None
            else emitter.load_item(get_pointer(*source), value_type.dtype, alignment=1)
            for (value, value_type), source in zip(operands, sources, strict=True)
        ]
        result = emit_ir(emitter, *items)
        emitter.store_item(result, get_pointer(target_data, target_strides), target_type.dtype, alignment=1)


def use_map(scalar: Lowering | None, *operand_types: Any) -> Lowering | None:
    """Apply `scalar` to the items of the operands, which gives a new array if any of them is one."""
    ndim = max(getattr(operand_type, "ndim", 0) for operand_type in operand_types)
    if scalar is None or not ndim:
        return scalar
    result_type = types.Array(get_machine_type(scalar.result_type), ndim, "C")

    def emit_ir(emitter: Emitter, *values: Any) -> Any:
        builder, shape = emitter.builder, [INT(1)] * ndim
        operands = list(zip(values, operand_types, strict=False))
        for value, value_type in operands:
            if isinstance(value_type, types.Array):
                for axis, length in enumerate(_get_dimensions(emitter, value, value_type, ndim)[1]):
                    shape[axis] = builder.select(
                        builder.icmp_signed("==", length, INT(1)), shape[axis], length
                    )
        result = emitter.create_array(result_type, shape)
        emit_item_loop(emitter, result, result_type, operands, scalar.emit_ir)
        return result

    return Lowering(result_type, emit_ir)


def use_assignment(target_type: Any, source_type: Any) -> Lowering | None:
    """`target[...] = source`. An array is copied first, since it may overlap the target."""
    item_type = get_item_type(target_type)
    if isinstance(source_type, types.BaseTuple | types.List):
        array = resolve(np.array, source_type, DTYPE_CONSTANTS[get_number_class(item_type)].type)
        conversion: Lowering | None = array  # whose code ignores the dtype operand
    elif is_numeric_array(source_type):
        conversion = use_map(use_numpy_cast(get_item_type(source_type), item_type), source_type)
    else:
        conversion = use_numpy_cast(source_type, item_type, is_assignment=True)
    if conversion is None or getattr(conversion.result_type, "ndim", 0) > target_type.ndim:
        return None

    def emit_ir(emitter: Emitter, target: Any, source: Any) -> Any:
        check_writable(emitter, target, target_type)
        converted = conversion.emit_ir(emitter, source)
        emit_item_loop(
            emitter, target, target_type, [(converted, conversion.result_type)], lambda _, item: item
        )
        emitter.release(converted, conversion.result_type)
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir, writes_shared_array=not target_type.mutable)


def _use_extreme(ufunc: Any, left: Any, right: Any, result_type: Any) -> Lowering:
    """`np.minimum` or `np.maximum`, which propagate nan."""
    test = resolve(operator.lt if ufunc is np.minimum else operator.gt, result_type, result_type)

    def emit_ir(emitter: Emitter, first: Any, second: Any) -> Any:
        builder = emitter.builder
        first = convert_checked(emitter, first, left, result_type)
        second = convert_checked(emitter, second, right, result_type)
        is_nan = builder.fcmp_unordered("uno", first, first) if has_kinds("f", result_type) else BIT(0)
        return builder.select(builder.or_(is_nan, test.emit_ir(emitter, first, second)), first, second)

    return Lowering(result_type, emit_ir)


def _get_sign(value: Any) -> Any:
    return 1.0 if value > 0 else -1.0 if value < 0 else 0.0 if value == 0 else np.nan


def _use_scalar_ufunc(ufunc: Any, result_type: Any, *items: Any) -> Lowering | None:
    function = _OPERATORS.get(ufunc)
    if function in COMPARISONS:
        comparison = compare_numbers(function, *items)
        is_exact = any(map(is_numpy_scalar, items)) or len({*map(get_number_class, items)}) == 1
        return comparison._replace(result_type=result_type) if comparison and is_exact else None
    if function in UNARY_OPERATORS:
        return use_unary_operator(function, items[0], result_type)
    if function is not None:
        return use_binary_operator(function, items[0], items[1], result_type)
    if not has_kinds("bif", *items):
        return None
    if ufunc is np.square:
        product = use_binary_operator(operator.mul, items[0], items[0], result_type)
        return product and Lowering(
            result_type, lambda emitter, value: product.emit_ir(emitter, value, value)
        )
    if ufunc in (np.minimum, np.maximum):
        return _use_extreme(ufunc, items[0], items[1], result_type)
    if ufunc in _LOGICAL_UFUNCS:
        combine = Lowering(
            result_type, lambda emitter, *bits: getattr(emitter.builder, _LOGICAL_UFUNCS[ufunc])(*bits)
        )
        return compose(combine, *(resolve(bool, item) for item in items))
    if ufunc in _PREDICATES:
        return compose(use_numba(ufunc, types.float64, result_type=result_type), resolve(float, items[0]))
    if ufunc is np.sign:
        sign = compose(use_numba(_get_sign, types.float64), resolve(float, items[0]))
        return compose(resolve(get_number_class(result_type), types.float64), sign)
    if has_kinds("f", result_type):
        return use_common_type(ufunc, result_type, *items)
    return use_conversion(items[0], result_type) if ufunc in (np.floor, np.ceil, np.trunc) else None


@rule(
    *(*_OPERATORS, *_FLOAT_UFUNCS, *_PREDICATES, *_LOGICAL_UFUNCS),
    *(np.minimum, np.maximum, np.square, np.sign),
    takes_key=True,
)
def _call_ufunc(ufunc: Any, *operands: Any, out: Any = None) -> Lowering | None:
    if out is not None or len(operands) == ufunc.nin + 1:
        return _use_output(ufunc, [*operands, *([] if out is None else [out])])
    items = [get_element_type(operand) for operand in operands]
    if len(operands) != ufunc.nin or not has_kinds("bifc", *items):
        return None
    result_type = probe_type(ufunc, *operands)
    if result_type is None:
        return None
    if WIDE_INT in items and not any(map(is_numpy_scalar, items)):
        return None  # NumPy would select int64 or uint64 by its value
    return use_map(_use_scalar_ufunc(ufunc, result_type, *items), *operands)


def _use_output(ufunc: Any, operands: list[Any]) -> Lowering | None:
    """A ufunc whose last operand receives the result, and is returned."""
    *inputs, target = operands
    if len(inputs) != ufunc.nin or not is_numeric_array(target) or probe_type(ufunc, *operands) is None:
        return None
    computation = resolve(ufunc, *inputs)
    cast = use_map(
        use_conversion(get_element_type(computation.result_type), get_item_type(target)),
        computation.result_type,
    )
    assert cast is not None
    assignment = use_assignment(target, cast.result_type)
    if assignment is None:
        return None

    def emit_ir(emitter: Emitter, *values: Any) -> Any:
        result = computation.emit_ir(emitter, *values[:-1])
        converted = cast.emit_ir(emitter, result)
        assignment.emit_ir(emitter, values[-1], converted)
        emitter.release(result, computation.result_type)
        emitter.release(converted, cast.result_type)
        return emitter.retain(values[-1], target)

    return assignment._replace(result_type=target, emit_ir=emit_ir)


@rule(*_UFUNCS, takes_key=True)
def _apply_array_operator(function: Any, *operands: Any) -> Lowering | None:
    if not any(map(is_numeric_array, operands)):
        return None
    if function is operator.pow and getattr(operands[1], "literal_value", None) == 2:
        square = resolve(np.square, operands[0])  # as NumPy does, which gives int8 for bools
        return square._replace(emit_ir=lambda emitter, base, _: square.emit_ir(emitter, base))
    return _call_ufunc(_UFUNCS[function], *operands)


@rule(*BINARY_OPERATORS, takes_key=True)
def _apply_array_operator_in_place(function: Any, array: Any, operand: Any) -> Lowering | None:
    if not is_numeric_array(array) or not has_kinds("bifc", get_element_type(operand)):
        return None
    lowering = _use_output(_UFUNCS[BINARY_OPERATORS[function]], [array, operand, array])
    return lowering and lowering._replace(
        emit_ir=lambda emitter, *values: lowering.emit_ir(emitter, *values, values[0])
    )


@rule(np.where)
def _call_where(condition: Any, x: Any, y: Any) -> Lowering | None:
    items = [get_element_type(operand) for operand in (condition, x, y)]
    if not has_kinds("bif", *items):
        return None
    result_type = probe_type(np.where, condition, x, y)
    select = Lowering(result_type, lambda emitter, *values: emitter.builder.select(*values))
    steps = [resolve(bool, items[0]), *(use_conversion(item, result_type) for item in items[1:])]
    return (
        use_map(compose(select, *steps), condition, x, y)
        if any(map(is_numeric_array, (condition, x, y)))
        else None
    )


def get_dtype_item_type(dtype: Any) -> Any:
    """The type of the items that a `dtype` argument selects, or None if it is no class of numbers."""
    if isinstance(dtype, types.StringLiteral):
        return get_scalar_type(np.dtype(dtype.literal_value).type)
    number_class = dtype.value if isinstance(dtype, ConstantType) else None
    is_valid = number_class in (bool, int, float, complex) or number_class in DTYPE_CONSTANTS
    return get_scalar_type(np.dtype(number_class).type) if is_valid else None


@rule(Member("astype"))
def _call_astype(array: Any, dtype: Any) -> Lowering | None:
    item_type = get_dtype_item_type(dtype)
    if not is_numeric_array(array) or item_type is None:
        return None
    return use_map(use_numpy_cast(get_item_type(array), item_type), array)


@rule(Member("copy"), np.copy)
def _copy_array(array: Any) -> Lowering | None:
    if not is_numeric_array(array):
        return None
    return use_map(Lowering(get_item_type(array), lambda _, item: item), array)


@rule(Member("fill"))
def _fill_array(array: Any, value: Any) -> Lowering | None:
    return use_assignment(array, value) if is_numeric_array(array) and has_kinds("bifc", value) else None
