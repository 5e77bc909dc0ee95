"""`round`, and the functions of `math`."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.dispatch import Lowering, compose, resolve, rule, use_numba
from fsmcore.swarm.compiler.hook_types import get_number_class, is_numpy_scalar
from fsmcore.swarm.compiler.numba_backend import FLOAT, Emitter, create_dispatcher
from fsmcore.swarm.compiler.operation_rewriting import use_python
from fsmcore.swarm.compiler.rules.conversions import has_kinds, is_index, truncate_float, use_conversion

_MAX_DIGITS = 22  # 10.0**22 is the largest exact power of ten
_UNARY_NAMES = """acos acosh asin asinh atan atanh cos cosh degrees erf erfc exp exp2 expm1 fabs frexp gamma
    isfinite isinf isnan lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh"""


@create_dispatcher
def _get_product_error(left: float, right: float) -> float:
    """The exact value of `left * right` minus the rounded one, by Dekker's splitting."""
    left_scaled, right_scaled = left * 134217729.0, right * 134217729.0
    left_high, right_high = left_scaled - (left_scaled - left), right_scaled - (right_scaled - right)
    left_low, right_low = left - left_high, right - right_high
    error = left_high * right_high - left * right + left_high * right_low + left_low * right_high
    return error + left_low * right_low


def _compute_norm(coordinates: Any) -> float:
    """Rounds correctly, as Python's `hypot` nearly always does, and C's does not."""
    largest, has_nan = 0.0, False
    for coordinate in coordinates:
        largest, has_nan = (
            abs(coordinate) if abs(coordinate) > largest else largest,
            has_nan | (coordinate != coordinate),
        )
    scale = 2.0**-600 if largest > 2.0**400 else 2.0**600 if largest < 2.0**-400 else 1.0
    total, error = 0.0, 0.0
    for coordinate in coordinates:
        scaled = coordinate * scale
        square = scaled * scaled
        new_total = total + square
        added = new_total - total
        error += (total - (new_total - added)) + (square - added) + _get_product_error(scaled, scaled)
        total = new_total
    root = math.sqrt(total)
    root += (total - root * root - _get_product_error(root, root) + error) / (2 * root)
    special = largest if largest == math.inf or not has_nan else math.nan
    return float(root / scale if 0 < largest < math.inf and not has_nan else special)


def _compute_cube_root(x: float) -> float:
    """Numba's is `x ** (1 / 3)`, which one Newton step makes exact for perfect cubes."""
    root = float(np.cbrt(x))
    return root - (root - x / (root * root)) / 3 if 0 < abs(x) < math.inf else x


def _compute_logarithm(x: float, base: float) -> float:
    return math.log(x) / math.log(base)


def _split_float(x: float) -> tuple[float, float]:
    integer = np.trunc(x)
    return math.copysign(0.0 if math.isinf(x) else x - integer, x), integer


def _compute_remainder(x: float, y: float) -> float:
    """Each step is exact. Reducing by `2 * y` first keeps the parity that decides a tie."""
    divisor = abs(y)
    result = float(np.fmod(abs(x), 2 * divisor)) if divisor > 0 else math.nan
    if result > divisor - result:
        result -= divisor
        if result >= divisor - result:
            result -= divisor
    return math.copysign(1.0, x) * result


_FLOAT_FUNCTIONS = {
    **{(getattr(math, name), 1): getattr(math, name) for name in _UNARY_NAMES.split()},
    **{(function, 2): function for function in (math.atan2, math.copysign, math.nextafter, math.pow)},
    **{(math.cbrt, 1): _compute_cube_root, (math.modf, 1): _split_float, (math.log, 2): _compute_logarithm},
    **{(math.fmod, 2): np.fmod, (math.remainder, 2): _compute_remainder, (cmath.rect, 2): cmath.rect},
}


@rule(*{function for function, _ in _FLOAT_FUNCTIONS}, takes_key=True)
def _call_float_function(function: Any, *operands: Any) -> Lowering | None:
    implementation = _FLOAT_FUNCTIONS.get((function, len(operands)))
    if implementation is None or not has_kinds("bif", *operands):
        return None
    lowering = use_numba(implementation, *[types.float64] * len(operands))
    if function is math.frexp:
        lowering = use_numba(_split_exponent, types.float64)
    return compose(lowering, *(use_conversion(operand, types.float64) for operand in operands))


def _split_exponent(x: float) -> tuple[float, Any]:
    mantissa, exponent = math.frexp(x)
    return mantissa, np.int64(exponent)


@rule(cmath.phase)
def _call_phase(value: Any) -> Lowering | None:
    if not has_kinds("bifc", value):
        return None
    return compose(use_numba(cmath.phase, types.complex128), use_conversion(value, types.complex128))


@rule(math.hypot)
def _call_hypot(*operands: Any) -> Lowering | None:
    if not operands or not has_kinds("bif", *operands):
        return None
    tuple_type = types.UniTuple(types.float64, len(operands))
    norm = use_numba(_compute_norm, tuple_type)
    lowering = Lowering(
        types.float64, lambda emitter, *values: norm.emit_ir(emitter, emitter.make_tuple(tuple_type, values))
    )
    return compose(lowering, *(use_conversion(operand, types.float64) for operand in operands))


@rule(math.dist)
def _call_dist(first: Any, second: Any) -> Lowering | None:
    if not all(isinstance(point, types.BaseTuple) for point in (first, second)) or len(first) != len(second):
        return None
    axes = [[resolve(float, item) for item in pair] for pair in zip(first, second, strict=True)]
    hypot = resolve(math.hypot, *[types.float64] * len(axes))

    def emit_ir(emitter: Emitter, *points: Any) -> Any:
        builder, differences = emitter.builder, []
        for axis, steps in enumerate(axes):
            pair = [
                step.emit_ir(emitter, builder.extract_value(point, axis))
                for step, point in zip(steps, points, strict=True)
            ]
            differences.append(builder.fsub(*pair))
        return hypot.emit_ir(emitter, *differences)

    return Lowering(types.float64, emit_ir)


def _test_closeness(a: float, b: float, rel_tol: float, abs_tol: float) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    difference = abs(a - b)
    return difference <= abs(rel_tol * a) or difference <= abs(rel_tol * b) or difference <= abs_tol


@rule(math.isclose)
def _call_isclose(a: Any, b: Any, *, rel_tol: Any = None, abs_tol: Any = None) -> Lowering | None:
    operands = [operand for operand in (a, b, rel_tol, abs_tol) if operand is not None]
    if not has_kinds("bif", *operands):
        return None
    test = use_numba(_test_closeness, *[types.float64] * 4)

    def emit_ir(emitter: Emitter, first: Any, second: Any, *tolerances: Any) -> Any:
        relative = FLOAT(1e-9) if rel_tol is None else tolerances[0]
        return test.emit_ir(emitter, first, second, relative, FLOAT(0) if abs_tol is None else tolerances[-1])

    return compose(
        Lowering(types.boolean, emit_ir), *(use_conversion(item, types.float64) for item in operands)
    )


_ROUNDING_INTRINSICS = {math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", round: "rint"}


@rule(*_ROUNDING_INTRINSICS, takes_key=True)
def _round_to_int(function: Any, value: Any) -> Lowering | None:
    if not has_kinds("bif", value):
        return None
    number_class = get_number_class(value)
    has_method = hasattr(number_class, f"__{function.__name__}__")
    if not has_method and function in (round, math.trunc):
        return None
    if has_method and has_kinds("bi", value):
        return resolve(int, value)

    def emit_ir(emitter: Emitter, number: Any) -> Any:
        return truncate_float(
            emitter, emitter.call_intrinsic(f"llvm.{_ROUNDING_INTRINSICS[function]}", number)
        )

    return compose(Lowering(types.int64, emit_ir), use_conversion(value, types.float64))


def _round_exactly(x: float, scale: float) -> float:
    """Python rounds the exact decimal value, so the product's rounding error decides an apparent tie."""
    scaled = x * scale
    if not abs(scaled) < 2.0**53:
        return x
    rounded, error = float(np.rint(scaled)), _get_product_error(x, scale)
    if abs(scaled - rounded) == 0.5 and error != 0:
        rounded = scaled + math.copysign(0.5, error)
    return math.copysign(rounded / scale, x)


def _round_as_numpy(x: Any, scale: float) -> Any:
    return np.rint(x * scale) / scale


def _use_first_operand(lowering: Lowering) -> Lowering:
    return lowering._replace(emit_ir=lambda emitter, value, _: lowering.emit_ir(emitter, value))


@rule(round, np.round, np.around, takes_key=True)
def _round_to_digits(function: Any, number: Any, ndigits: Any = None) -> Lowering | None:
    item = getattr(number, "dtype", None)
    is_float = isinstance(item, types.Float) if function is not round and item else has_kinds("f", number)
    if not is_float:
        is_unchanged = (
            function is round and has_kinds("i", number) and getattr(ndigits, "literal_value", -1) >= 0
        )
        return _use_first_operand(resolve(operator.pos, number)) if is_unchanged else None
    digit_count = 0 if ndigits is None else getattr(ndigits, "literal_value", -1)
    if not 0 <= digit_count <= _MAX_DIGITS:
        raise UnsupportedError(
            f"the digits of round must be a literal from 0 to {_MAX_DIGITS}. Write the number"
        )
    if function is round and not is_numpy_scalar(number):
        lowering = use_numba(_round_exactly, types.float64, types.float64)
    else:
        lowering = use_python(_round_as_numpy, number, types.float64)
    return lowering._replace(
        emit_ir=lambda emitter, value, *_: lowering.emit_ir(emitter, value, FLOAT(10.0**digit_count))
    )


def _compute_gcd(a: int, b: int) -> int:
    a, b = int(a), int(b)
    while b:
        a, b = b, a % b
    return abs(a)


def _compute_lcm(a: int, b: int) -> int:
    return abs(int(a) // math.gcd(a, b) * int(b)) if a and b else 0


def _compute_isqrt(n: int) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    return root - (root > 0 and root > int(n) // root)


def _compute_factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(1, min(int(n), 66) + 1))  # 66! is 0 modulo 2**64


_INT_FUNCTIONS: dict[Any, Any] = {
    **{math.gcd: _compute_gcd, math.lcm: _compute_lcm},
    **{math.isqrt: _compute_isqrt, math.factorial: _compute_factorial},
}


@rule(*_INT_FUNCTIONS, takes_key=True)
def _call_int_function(function: Any, *operands: Any) -> Lowering | None:
    implementation = _INT_FUNCTIONS[function]
    is_valid = len(operands) == implementation.__code__.co_argcount and all(map(is_index, operands))
    return use_python(implementation, *operands) if is_valid else None
