"""The arithmetic and bitwise operators on numbers.

Python itself gives each result type, by applying the operator to samples of the operand types. The result
type then selects the semantics: Python's, or NumPy's if an operand is a NumPy scalar.
"""

from __future__ import annotations

import enum
import math
import operator
from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.dispatch import Lowering, Member, compose, resolve, rule, use_numba
from fsmcore.swarm.compiler.hook_types import (
    INT128,
    RECIPROCAL,
    WIDE_INT,
    get_machine_type,
    get_number_class,
    get_scalar_type,
    is_numpy_scalar,
    unify_types,
)
from fsmcore.swarm.compiler.numba_backend import FLOAT, INT, Emitter
from fsmcore.swarm.compiler.rules.conversions import (
    convert,
    convert_checked,
    get_magnitude,
    get_python_int_type,
    has_kinds,
    is_signed,
    probe_type,
    resize_int,
    to_int,
    use_conversion,
)

_NAMES = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and_", "or_", "xor")
BINARY_OPERATORS = {getattr(operator, f"i{name.rstrip('_')}"): getattr(operator, name) for name in _NAMES}
UNARY_OPERATORS = (operator.neg, operator.pos, operator.invert, abs)
_MULTIPLIED_EXPONENTS = range(3, 9)
_WRAPPING_INSTRUCTIONS = ("add", "sub", "mul", "and_", "or_", "xor")


@rule(*BINARY_OPERATORS, takes_key=True)
def _apply_in_place(function: Any, left: Any, right: Any) -> Lowering | None:
    is_mutable = isinstance(left, types.Array | types.List)
    return None if is_mutable else resolve(BINARY_OPERATORS[function], left, right)


@rule(pow)
def _call_pow(base: Any, exponent: Any) -> Lowering:
    return resolve(operator.pow, base, exponent)


@rule(divmod)
def _call_divmod(left: Any, right: Any) -> Lowering:
    parts = [resolve(function, left, right) for function in (operator.floordiv, operator.mod)]
    result_type = types.Tuple([part.result_type for part in parts])
    return Lowering(
        result_type,
        lambda emitter, *values: emitter.make_tuple(
            result_type, [part.emit_ir(emitter, *values) for part in parts]
        ),
    )


@rule(*BINARY_OPERATORS.values(), takes_key=True)
def _apply_binary(function: Any, left: Any, right: Any) -> Lowering | None:
    if not has_kinds("bifc", left, right):
        return None
    if has_kinds("bi", left, right) and not is_numpy_scalar(left) and not is_numpy_scalar(right):
        return _use_python_ints(function, left, right)
    result_type = probe_type(function, left, right)
    return None if result_type is None else use_binary_operator(function, left, right, result_type)


def use_binary_operator(function: Any, left: Any, right: Any, result_type: Any) -> Lowering | None:
    """An operator that converts both operands to `result_type`, as floats and NumPy's numbers do."""
    machine_type, exponent = get_machine_type(result_type), getattr(right, "literal_value", 0)
    if has_kinds("c", result_type):
        exact_functions = (operator.add, operator.sub, operator.mul)
        if function not in exact_functions and (function, result_type) != (
            operator.truediv,
            types.complex128,
        ):
            return None

    def emit_ir(emitter: Emitter, first: Any, second: Any) -> Any:
        first = convert_checked(emitter, first, left, result_type)
        second = convert_checked(emitter, second, right, result_type)
        if has_kinds("b", result_type):
            name = {"add": "or_", "mul": "and_"}.get(function.__name__, function.__name__)
            return getattr(emitter.builder, name)(first, second)
        if has_kinds("i", result_type):
            return _emit_numpy_ints(emitter, function, first, second, is_signed(result_type))
        if function is operator.pow and machine_type == types.float64 and exponent in _MULTIPLIED_EXPONENTS:
            return _emit_small_power(emitter, first, exponent)
        if function is operator.pow:
            return emitter.call_intrinsic("llvm.pow", first, second)
        if function is operator.truediv and has_kinds("c", result_type):
            return use_numba(_divide_complex, machine_type, machine_type).emit_ir(emitter, first, second)
        is_numpy_division = is_numpy_scalar(result_type) and function in (operator.floordiv, operator.mod)
        implementation = {operator.floordiv: _floor_divide_floats, operator.mod: _get_float_remainder}
        callee = implementation[function] if is_numpy_division else function
        return use_numba(callee, machine_type, machine_type).emit_ir(emitter, first, second)

    return Lowering(result_type, emit_ir)


def _emit_small_power(emitter: Emitter, base: Any, exponent: int) -> Any:
    """Multiply, which unlike `pow` can be vectorized. Carrying the errors rounds the result once."""
    builder, power, error = emitter.builder, base, FLOAT(0)
    for step in range(exponent - 1):
        product = builder.fmul(power, base)
        new_error = emitter.call_intrinsic("llvm.fma", power, base, builder.fneg(product))
        power, error = (
            product,
            emitter.call_intrinsic("llvm.fma", error, base, new_error) if step else new_error,
        )
    result = builder.fadd(power, error)
    return builder.select(
        builder.fcmp_ordered("!=", result, FLOAT(0)), result, power
    )  # nan, if it overflowed


def _floor_divide_floats(left: Any, right: Any) -> Any:
    return left / right if right == 0 else left // right


def _get_float_remainder(left: Any, right: Any) -> Any:
    return np.fmod(left, right) if right == 0 else left % right


def _divide_complex(left: complex, right: complex) -> complex:
    return complex(math.nan, math.nan) if right == 0 else left / right


def _emit_numpy_ints(emitter: Emitter, function: Any, left: Any, right: Any, signed: bool) -> Any:
    builder, zero = emitter.builder, left.type(0)
    if function.__name__ in _WRAPPING_INSTRUCTIONS:
        return getattr(builder, function.__name__)(left, right)
    if function in (operator.lshift, operator.rshift):
        return _emit_shift(emitter, function, left, right, signed)
    if function is operator.pow:
        if signed:
            text = "Integers to negative integer powers are not allowed."
            emitter.raise_if(builder.icmp_signed("<", right, zero), ValueError, text)
        return _emit_power(emitter, left, right, signed)
    is_zero = builder.icmp_signed("==", right, zero)
    divisor = builder.select(is_zero, left.type(1), right)
    return builder.select(is_zero, zero, _emit_floor_division(emitter, function, left, divisor, signed))


def _emit_shift(emitter: Emitter, function: Any, value: Any, count: Any, signed: bool) -> Any:
    """LLVM's shifts are undefined for a count of the width or more, so those are handled here."""
    builder, max_count = emitter.builder, value.type(value.type.width - 1)
    is_excessive = builder.icmp_unsigned(">", count, max_count)
    count = builder.select(is_excessive, max_count, count)
    if function is operator.rshift and signed:
        return builder.ashr(value, count)
    shifted = (builder.shl if function is operator.lshift else builder.lshr)(value, count)
    return builder.select(is_excessive, value.type(0), shifted)


def _emit_floor_division(emitter: Emitter, function: Any, left: Any, right: Any, signed: bool) -> Any:
    """`//` or `%` with a nonzero divisor. Dividing magnitudes cannot trap, and needs only 64 bits."""
    builder = emitter.builder
    if not signed:
        return (builder.udiv if function is operator.floordiv else builder.urem)(left, right)
    llvm_type = INT128 if left.type == INT128 else INT
    dividend, divisor = (resize_int(emitter, value, True, llvm_type) for value in (left, right))
    is_negative, magnitude = get_magnitude(emitter, divisor)
    dividend = builder.select(is_negative, builder.neg(dividend), dividend)
    # For a positive divisor, a negative n has n // d == ~(~n // d).
    is_complemented = builder.icmp_signed("<", dividend, llvm_type(0))
    if llvm_type == INT:  # The negation of -2**63 wrapped, and is 2**63.
        has_wrapped = builder.and_(is_negative, builder.icmp_signed("==", dividend, INT(-(2**63))))
        is_complemented = builder.and_(is_complemented, builder.not_(has_wrapped))
    mask = builder.sext(is_complemented, llvm_type)
    quotient = builder.udiv(builder.trunc(builder.xor(dividend, mask), INT), magnitude)
    result = builder.xor(builder.zext(quotient, llvm_type), mask)
    if function is operator.mod:
        result = builder.sub(resize_int(emitter, left, True, llvm_type), builder.mul(result, divisor))
    return resize_int(emitter, result, True, left.type)


def _raise_to_power(base: Any, exponent: Any) -> Any:
    result = np.uint64(1)
    while exponent:
        if exponent & np.uint64(1):
            result *= base
        base *= base
        exponent >>= np.uint64(1)
    return result


def _emit_power(emitter: Emitter, base: Any, exponent: Any, signed: bool) -> Any:
    """A power with a nonnegative exponent, modulo 2**64."""
    builder = emitter.builder
    operands = [resize_int(emitter, value, signed, INT) for value in (base, exponent)]
    result = use_numba(_raise_to_power, types.uint64, types.uint64).emit_ir(emitter, *operands)
    if base.type != INT128:
        return builder.trunc(result, base.type)
    is_odd = builder.trunc(exponent, builder.icmp_signed("<", base, base).type)
    is_negative = builder.and_(builder.icmp_signed("<", base, INT128(0)), is_odd)
    return builder.select(is_negative, builder.sext(result, INT128), builder.zext(result, INT128))


def _wrap_wide_int(emitter: Emitter, value: Any) -> Any:
    """Reduce a result modulo 2**64 unless it is an int64."""
    if value.type != INT128:
        return value
    builder, low_bits = emitter.builder, emitter.builder.trunc(value, INT)
    is_int64 = builder.icmp_signed("==", builder.sext(low_bits, INT128), value)
    return builder.select(is_int64, value, builder.zext(low_bits, INT128))


def _use_python_ints(function: Any, left: Any, right: Any) -> Lowering | None:
    int_type, result_type = get_python_int_type(left, right), types.int64
    if function.__name__ in ("and_", "or_", "xor"):
        result_type = probe_type(function, left, right)
    if result_type == types.boolean:
        return use_binary_operator(function, left, right, result_type)
    operands = use_conversion(left, int_type), use_conversion(right, int_type)
    if function is operator.truediv:
        return compose(Lowering(types.float64, _emit_true_division), *operands)
    if function is operator.pow and is_signed(right) and getattr(right, "literal_value", -1) < 0:
        return compose(_use_signed_power(int_type), *operands)

    def emit_ir(emitter: Emitter, first: Any, second: Any) -> Any:
        builder, zero = emitter.builder, first.type(0)
        if function in (operator.floordiv, operator.mod):
            is_zero = builder.icmp_signed("==", second, zero)
            emitter.raise_if(is_zero, ZeroDivisionError, "integer division or modulo by zero")
            result = _emit_floor_division(emitter, function, first, second, True)
        elif function in (operator.lshift, operator.rshift):
            emitter.raise_if(builder.icmp_signed("<", second, zero), ValueError, "negative shift count")
            result = _emit_shift(emitter, function, first, second, True)
        elif function is operator.pow:
            result = _emit_power(emitter, first, second, True)
        else:
            result = getattr(builder, function.__name__)(first, second)
        return _wrap_wide_int(emitter, result)

    lowering = compose(Lowering(int_type, emit_ir), *operands)
    return (
        lowering if result_type == types.int64 else _use_flag_result(lowering, get_number_class(result_type))
    )


def _use_signed_power(int_type: Any) -> Lowering:
    """An int to a negative power is a float."""
    result_type = unify_types(int_type, RECIPROCAL)

    def emit_ir(emitter: Emitter, base: Any, exponent: Any) -> Any:
        builder, zero = emitter.builder, base.type(0)
        result = emitter.allocate(emitter.get_llvm_type(result_type))
        with builder.if_else(builder.icmp_signed("<", exponent, zero), likely=False) as (negative, other):
            with negative:
                text = "0.0 cannot be raised to a negative power"
                emitter.raise_if(builder.icmp_signed("==", base, zero), ZeroDivisionError, text)
                floats = [convert(emitter, value, int_type, types.float64) for value in (base, exponent)]
                power = emitter.call_intrinsic("llvm.pow", *floats)
                emitter.store(emitter.cast(power, RECIPROCAL, result_type), result)
            with other:
                power = _emit_power(emitter, base, exponent, True)
                emitter.store(emitter.cast(power, int_type, result_type), result)
        return emitter.load(result, emitter.get_llvm_type(result_type))

    return Lowering(result_type, emit_ir)


def _divide_large_ints(dividend: Any, divisor: Any) -> float:
    """The correctly rounded quotient of two uint64, by long division to at least 55 bits."""
    quotient, remainder, scale = dividend // divisor, dividend % divisor, 1.0
    while quotient < np.uint64(2**55) and remainder:
        has_bit = remainder >= divisor - remainder
        remainder = remainder - (divisor - remainder) if has_bit else remainder + remainder
        quotient, scale = quotient + quotient + np.uint64(has_bit), scale / 2
    return float(quotient | np.uint64(remainder != 0)) * scale


def _emit_true_division(emitter: Emitter, left: Any, right: Any) -> Any:
    builder, result = emitter.builder, emitter.allocate(FLOAT)
    emitter.raise_if(builder.icmp_signed("==", right, right.type(0)), ZeroDivisionError, "division by zero")
    (left_sign, dividend), (right_sign, divisor) = (get_magnitude(emitter, value) for value in (left, right))
    are_exact = builder.icmp_unsigned("<", builder.or_(dividend, divisor), INT(2**53))
    with builder.if_else(are_exact, likely=True) as (exact, large):
        with exact:
            emitter.store(
                builder.fdiv(*(builder.sitofp(value, FLOAT) for value in (dividend, divisor))), result
            )
        with large:
            divide = use_numba(_divide_large_ints, types.uint64, types.uint64)
            emitter.store(divide.emit_ir(emitter, dividend, divisor), result)
    quotient = emitter.load(result, FLOAT)
    return builder.select(builder.xor(left_sign, right_sign), builder.fneg(quotient), quotient)


def _get_flag_value(value: int, all_bits: int) -> int:
    """The value of `flag_class(value)`, which is never negative."""
    if value >= 0:
        return value
    modulus = all_bits + 1
    while value < -all_bits - 1 and modulus > 0 and modulus <= -value:
        modulus *= 2
    return modulus + value


def _get_all_bits(flag_class: Any) -> int:
    bit_count: int = max(member.value.bit_length() for member in flag_class.__members__.values())
    return (1 << bit_count) - 1


def _use_flag_result(lowering: Lowering, flag_class: Any) -> Lowering | None:
    """Convert the int result of `lowering` to `flag_class`, if samples show that the class keeps all bits."""
    all_bits = _get_all_bits(flag_class)
    try:
        samples = (-1, -2, -all_bits - 1, -all_bits - 2, -4 * (all_bits + 1), 4 * all_bits + 3)
        if any(flag_class(value) != _get_flag_value(value, all_bits) for value in samples):
            return None
    except ValueError:
        return None
    if lowering.result_type == WIDE_INT:
        return lowering  # which is never negative here unless an operand has wrapped
    normalize = use_numba(_get_flag_value, types.int64, types.int64)

    def emit_ir(emitter: Emitter, *values: Any) -> Any:
        builder, value = emitter.builder, lowering.emit_ir(emitter, *values)
        return builder.select(
            builder.icmp_signed("<", value, INT(0)), normalize.emit_ir(emitter, value, INT(all_bits)), value
        )

    return Lowering(get_scalar_type(flag_class), emit_ir)


def _use_flag_inversion(flag_type: Any) -> Lowering | None:
    """The result of `~` differs between versions of Python, so samples select the formula."""
    flag_class = get_number_class(flag_type)
    all_bits = _get_all_bits(flag_class)
    samples = [0, 4 * all_bits + 1, *(member.value for member in flag_class.__members__.values())]
    mask = int(~flag_class(0))
    is_masked = all(~flag_class(value) == mask & ~value for value in samples)
    if not is_masked and any(~flag_class(value) != _get_flag_value(~value, all_bits) for value in samples):
        return None

    def emit_ir(emitter: Emitter, value: Any) -> Any:
        inverted = emitter.builder.not_(to_int(emitter, value, flag_type))
        return emitter.builder.and_(inverted, INT(mask if is_masked else -1))

    return _use_flag_result(Lowering(types.int64, emit_ir), flag_class)


@rule(*UNARY_OPERATORS, takes_key=True)
def _apply_unary(function: Any, value: Any) -> Lowering | None:
    if not has_kinds("bifc", value):
        return None
    if function is operator.invert and issubclass(get_number_class(value), enum.Flag):
        return _use_flag_inversion(value)
    is_python_int = has_kinds("bi", value) and not is_numpy_scalar(value)
    result_type = get_python_int_type(value) if is_python_int else probe_type(function, value)
    return None if result_type is None else use_unary_operator(function, value, result_type)


def use_unary_operator(function: Any, value_type: Any, result_type: Any) -> Lowering:
    """A unary operator with the given `result_type`."""
    if has_kinds("c", value_type):
        return use_numba(function, get_machine_type(value_type), result_type=result_type)

    def emit_ir(emitter: Emitter, value: Any) -> Any:
        builder = emitter.builder
        if function is operator.pos or (function is abs and not is_signed(result_type)):
            return value
        if has_kinds("f", result_type):
            return emitter.call_intrinsic("llvm.fabs", value) if function is abs else builder.fneg(value)
        result = builder.not_(value) if function is operator.invert else builder.neg(value)
        if function is abs:
            result = builder.select(builder.icmp_signed("<", value, value.type(0)), result, value)
        return _wrap_wide_int(emitter, result)

    return compose(Lowering(result_type, emit_ir), use_conversion(value_type, result_type))


def _get_conjugate(value: complex) -> complex:
    return value.conjugate()


@rule(Member("conjugate"))
def _call_conjugate(value: Any) -> Lowering | None:
    return (
        use_numba(_get_conjugate, get_machine_type(value), result_type=value)
        if has_kinds("c", value)
        else None
    )
