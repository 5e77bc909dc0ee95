"""The NumPy functions that reduce, search and combine arrays.

Most are written in Python in terms of other operations, and so inherit their types and their checks.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.dispatch import Lowering, Member, compose, resolve, rule, use_numba, use_operand
from fsmcore.swarm.compiler.hook_types import (
    WIDE_INT,
    Constant,
    get_item_type,
    get_number_class,
)
from fsmcore.swarm.compiler.numba_backend import INT, Emitter, create_dispatcher
from fsmcore.swarm.compiler.operation_rewriting import use_python
from fsmcore.swarm.compiler.rules.conversions import has_kinds, probe_type
from fsmcore.swarm.compiler.rules.elementwise import (
    get_element_type,
    is_numeric_array,
)

_SUM_BLOCK_SIZE = 128


@create_dispatcher
def _sum_block(items: Any, start: int, count: int) -> Any:
    end, total = start + count, items.dtype.type(0)
    tail_start = end - count % 8
    if count >= 8:
        a, b, c, d, e, f, g, h = items[start : start + 8]
        for i in range(start + 8, tail_start, 8):
            a, b, c, d = a + items[i], b + items[i + 1], c + items[i + 2], d + items[i + 3]
            e, f, g, h = e + items[i + 4], f + items[i + 5], g + items[i + 6], h + items[i + 7]
        total += ((a + b) + (c + d)) + ((e + f) + (g + h))
    for i in range(tail_start, end):
        total += items[i]
    return total


def _sum_floats(items: Any) -> Any:
    """Adds in NumPy's order, on which the rounding depends: by halves, down to blocks with 8 partial sums."""
    if len(items) <= _SUM_BLOCK_SIZE:
        return _sum_block(items, 0, len(items))
    start, counts, sums = 0, [len(items)], [items[0]]
    while counts:
        count = counts.pop()
        if count == 0:  # both halves are done
            sums.append(sums.pop() + sums.pop())
        elif count <= _SUM_BLOCK_SIZE:
            sums.append(_sum_block(items, start, count))
            start += count
        else:
            counts.extend([0, count - count // 16 * 8, count // 16 * 8])
    return sums[-1]


@rule()
def _get_accumulator(array: Any) -> Lowering:
    """Zero, in the type in which NumPy adds and multiplies the items of `array`."""
    result_type = probe_type(np.sum, array)
    return Lowering(result_type, lambda emitter, _: emitter.get_null(result_type))


def _add_items(items: Any) -> Any:
    total = _get_accumulator(items)
    for item in items:
        total = total + item
    return total


def _multiply_items(items: Any) -> Any:
    product = _get_accumulator(items) + 1  # type: ignore[operator]
    for item in items:
        product = product * item
    return product


def _accumulate_items(items: Any) -> Any:
    result = np.full(len(items), _get_accumulator(items))
    for index, item in enumerate(items):
        result[index] = result[index - 1] + item if index else item
    return result


def _compute_mean(items: Any) -> Any:
    return (items / 1).sum() / len(items)


def _compute_variance(items: Any) -> Any:
    return np.square(items - items.mean()).sum() / len(items)


def _compute_deviation(items: Any) -> Any:
    return np.sqrt(items.var())


def _find_argmin(items: Any) -> Any:
    if len(items) == 0:
        raise ValueError("attempt to reduce an empty array")
    best = 0
    for index, item in enumerate(items):
        if items[best] == items[best] and not item >= items[best]:
            best = index
    return np.int64(best)


def _find_argmax(items: Any) -> Any:
    if len(items) == 0:
        raise ValueError("attempt to reduce an empty array")
    best = 0
    for index, item in enumerate(items):
        if items[best] == items[best] and not item <= items[best]:
            best = index
    return np.int64(best)


def _find_min(items: Any) -> Any:
    return items[items.argmin()]


def _find_max(items: Any) -> Any:
    return items[items.argmax()]


def _count_nonzero(items: Any) -> Any:
    count = np.int64(0)
    for item in items:
        count += bool(item)
    return count


def _test_any(items: Any) -> Any:
    return np.count_nonzero(items) > 0


def _test_all(items: Any) -> Any:
    return np.count_nonzero(items) == len(items)


def _find_nonzero(items: Any) -> Any:
    result, count = np.zeros(np.count_nonzero(items), np.int64), 0
    for index, item in enumerate(items):
        if item:
            result[count] = index
            count += 1
    return result


def _compute_norm(items: Any) -> Any:
    return np.sqrt(np.square(items / 1).sum())


_REDUCTIONS = {
    **{"sum": _add_items, "prod": _multiply_items, "cumsum": _accumulate_items, "mean": _compute_mean},
    **{"min": _find_min, "max": _find_max, "argmin": _find_argmin, "argmax": _find_argmax},
    **{"any": _test_any, "all": _test_all, "var": _compute_variance, "std": _compute_deviation},
}
_FLAT_FUNCTIONS: dict[Any, Any] = {
    **{key: function for name, function in _REDUCTIONS.items() for key in (Member(name), getattr(np, name))},
    **{np.amin: _find_min, np.amax: _find_max, np.count_nonzero: _count_nonzero},
    **{np.flatnonzero: _find_nonzero, np.linalg.norm: _compute_norm},
}


def _use_flattened(items: Any, is_method: bool) -> Lowering | None:
    """The items of an array, or of a tuple or list that a function is given, as a 1-D array."""
    if isinstance(items, types.BaseTuple | types.List) and not is_method:
        array = resolve(np.array, items)
        flattened = _use_flattened(array.result_type, is_method)
        return flattened and compose(flattened, array)
    if not is_numeric_array(items) or not has_kinds("bif", get_item_type(items)):
        return None
    if items.ndim == 1:
        return use_operand(items)
    return resolve(Member("ravel" if items.layout == "C" else "flatten"), items)


@rule(*_FLAT_FUNCTIONS, takes_key=True)
def _call_flat_function(key: Any, items: Any) -> Lowering | None:
    flattened = _use_flattened(items, isinstance(key, Member))
    if flattened is None:
        return None
    array, function = flattened.result_type, _FLAT_FUNCTIONS[key]
    if function is _add_items and has_kinds("f", get_item_type(array)):
        return compose(use_numba(_sum_floats, array, result_type=get_item_type(array)), flattened)
    return compose(use_python(function, array), flattened)


@rule()
def _call_reduction(function: Any, items: Any) -> Lowering:
    reduction = resolve(function.value, items)
    return reduction._replace(emit_ir=lambda emitter, _, value: reduction.emit_ir(emitter, value))


@rule(_add_items)
def _call_add_items(items: Any) -> Lowering:
    return use_python(_add_items, items)


def _reduce_rows(matrix: Any, function: Any) -> Any:
    return np.array([_call_reduction(function, row) for row in matrix])


_AXIS_REDUCTIONS = {
    key: Constant(getattr(np, name))
    for name in ("sum", "min", "max", "argmin", "argmax", "any", "all")
    for key in (Member(name), getattr(np, name))
}
_SEQUENTIAL_SUM = Constant(_add_items)


@rule(*_AXIS_REDUCTIONS, takes_key=True)
def _reduce_along_axis(key: Any, matrix: Any, axis: Any) -> Lowering | None:
    axis_index, function = getattr(axis, "literal_value", None), _AXIS_REDUCTIONS[key]
    if (
        not is_numeric_array(matrix)
        or (matrix.ndim, matrix.layout) != (2, "C")
        or axis_index not in (-1, 0, 1)
    ):
        return None
    rows = use_operand(matrix) if axis_index else resolve(Member("T", is_called=False), matrix)
    if function.value is np.sum and axis_index == 0:  # NumPy adds whole rows, one after another
        function = _SEQUENTIAL_SUM
    reduction = use_python(_reduce_rows, rows.result_type, function.type)
    lowering = reduction._replace(
        emit_ir=lambda emitter, value: reduction.emit_ir(emitter, value, emitter.get_null(function.type))
    )
    return compose(lowering, rows)


def _sort_array(items: Any) -> Any:
    return np.sort(items)


def _replace_with_sorted(items: Any) -> None:
    items[:] = np.sort(items)


@rule(np.sort, Member("sort"), takes_key=True)
def _call_sort(key: Any, items: Any) -> Lowering | None:
    if not is_numeric_array(items) or items.ndim != 1 or not has_kinds("if", get_item_type(items)):
        return None
    if key is np.sort:
        copy = resolve(np.copy, items)
        return compose(use_numba(_sort_array, copy.result_type), copy)
    return use_python(_replace_with_sorted, items)._replace(writes_shared_array=not items.mutable)


def _compute_dot(left: Any, right: Any) -> Any:
    if len(left) != len(right):
        raise ValueError("shapes not aligned")
    products = left * right
    return np.array((products.sum(),)).astype(products.dtype)[0]


def _compute_differences(items: Any) -> Any:
    return items[1:] - items[:-1]


def _search_sorted(items: Any, value: Any) -> Any:
    low, high, key = 0, len(items), np.array((value,))[0]
    while low < high:
        middle = (low + high) // 2
        if items[middle] < key or (key != key and items[middle] == items[middle]):
            low = middle + 1
        else:
            high = middle
    return np.int64(low)


def _interpolate_value(x: Any, xs: Any, ys: Any) -> Any:
    if len(xs) != len(ys) or len(xs) == 0:
        raise ValueError("xp and fp must have the same length, which is not 0")
    point, left = np.float64(x), 0
    if point != point and len(xs) > 1:
        return point
    while left + 1 < len(xs) and xs[left + 1] <= point:
        left += 1
    x0, y0 = np.float64(xs[left]), np.float64(ys[left])
    if left + 1 == len(xs) or point <= x0:
        return y0
    x1, y1 = np.float64(xs[left + 1]), np.float64(ys[left + 1])
    slope = (y1 - y0) / (x1 - x0)
    result = slope * (point - x0) + y0
    result = result if result == result else slope * (point - x1) + y1
    return y0 if result != result and y0 == y1 else result


def _compute_cross_product(a: Any, b: Any) -> Any:
    (ax, ay, az), (bx, by, bz) = a, b
    return np.array((ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx))


def _concatenate_pair(arrays: Any) -> Any:
    first, second = arrays
    result = np.zeros(len(first) + len(second), (first[:0] + second[:0]).dtype)
    result[: len(first)], result[len(first) :] = first, second
    return result


_VECTOR_FUNCTIONS: dict[Any, tuple[Any, str]] = {  # with "v" for each 1-D array, and "s" for each scalar
    **dict.fromkeys((np.dot, Member("dot"), operator.matmul), (_compute_dot, "vv")),
    **dict.fromkeys((np.searchsorted, Member("searchsorted")), (_search_sorted, "vs")),
    np.interp: (_interpolate_value, "svv"),
    np.cross: (_compute_cross_product, "vv"),
    np.diff: (_compute_differences, "v"),
}


@rule(*_VECTOR_FUNCTIONS, takes_key=True)
def _call_vector_function(key: Any, *operands: Any) -> Lowering | None:
    function, expected = _VECTOR_FUNCTIONS[key]
    actual = "".join({0: "s", 1: "v"}.get(getattr(operand, "ndim", 0), "?") for operand in operands)
    is_valid = actual == expected and has_kinds("if", *map(get_element_type, operands))
    return use_python(function, *operands) if is_valid else None


@rule(np.concatenate)
def _call_concatenate(arrays: Any) -> Lowering | None:
    is_pair = isinstance(arrays, types.BaseTuple) and len(arrays) == 2
    is_valid = is_pair and all(is_numeric_array(array) and array.ndim == 1 for array in arrays)
    return use_python(_concatenate_pair, arrays) if is_valid else None


def _clip_numbers(values: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(values, low), high)


@rule()
def _saturate_bound(values: Any, bound: Any) -> Lowering:
    """NumPy ignores a Python int that is beyond the range of the integers that it clips."""
    limits = np.iinfo(get_number_class(get_element_type(values)))
    low, high = INT(int(limits.min)), INT(min(int(limits.max), 2**63 - 1))

    def emit_ir(emitter: Emitter, _: Any, value: Any) -> Any:
        return emitter.call_intrinsic("llvm.smin", emitter.call_intrinsic("llvm.smax", value, low), high)

    return Lowering(types.int64, emit_ir)


def _clip_ints(values: Any, low: int, high: int) -> Any:
    low_limit, high_limit = _saturate_bound(values, low), _saturate_bound(values, high)
    return np.minimum(np.maximum(values, max(low, low_limit)), min(high, high_limit))  # type: ignore[call-overload]


def _clip_python_number(value: Any, low: Any, high: Any) -> Any:
    return np.clip(np.positive(value), low, high)


@rule(np.clip, Member("clip"), takes_key=True)
def _call_clip(key: Any, a: Any, a_min: Any, a_max: Any) -> Lowering | None:
    items = [get_element_type(operand) for operand in (a, a_min, a_max)]
    if not has_kinds("if", *items) or WIDE_INT in items:
        return None
    if get_number_class(a) in (int, float):
        return use_python(_clip_python_number, a, a_min, a_max) if key is np.clip else None
    int_bounds = [get_number_class(bound) is int for bound in (a_min, a_max)]
    if has_kinds("i", items[0]) and all(int_bounds):
        return use_python(_clip_ints, a, a_min, a_max)
    if has_kinds("i", items[0]) and any(int_bounds) and get_number_class(items[0]) is not np.int64:
        return None
    lowering = use_python(_clip_numbers, a, a_min, a_max)
    return (
        lowering if get_element_type(lowering.result_type) == probe_type(np.clip, a, a_min, a_max) else None
    )
