"""Comparisons, identity and `isinstance`, and the builtins that select by comparison."""

from __future__ import annotations

import enum
import operator
from functools import reduce
from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.dispatch import (
    Lowering,
    compose,
    resolve,
    rule,
    use_constant,
    use_numba,
    use_operand,
)
from fsmcore.swarm.compiler.hook_types import (
    INT128,
    MESSAGE_DATA,
    MESSAGE_SENDER,
    SYMBOL,
    WIDE_INT,
    ConstantType,
    SymbolType,
    get_machine_type,
    get_number_class,
    get_scalar_type,
    is_numpy_scalar,
    is_symbolic,
    unify_all,
    unpack_symbol,
)
from fsmcore.swarm.compiler.numba_backend import BIT, FLOAT, INT, Emitter
from fsmcore.swarm.compiler.operation_rewriting import use_python
from fsmcore.swarm.compiler.rules.conversions import (
    convert,
    convert_checked,
    get_magnitude,
    get_python_int_type,
    has_kinds,
    probe_type,
    to_int,
    use_conversion,
    use_index,
)

COMPARISONS = {
    **{operator.eq: "==", operator.ne: "!=", operator.lt: "<"},
    **{operator.le: "<=", operator.gt: ">", operator.ge: ">="},
}
_REFLECTIONS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_EQUALITIES = (operator.eq, operator.ne)


def _compare_floats(emitter: Emitter, symbol: str, left: Any, right: Any) -> Any:
    builder = emitter.builder
    return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)


def _compare_int_with_float(emitter: Emitter, symbol: str, integer: Any, int_type: Any, number: Any) -> Any:
    """Python compares exactly, so where the rounded int equals the float, the rounding error decides."""
    builder, rounded = emitter.builder, convert(emitter, integer, int_type, types.float64)
    result = _compare_floats(emitter, symbol, rounded, number)
    if abs(getattr(int_type, "literal_value", 2**53)) < 2**53:
        return result
    exact = to_int(emitter, integer, int_type, INT128 if int_type == WIDE_INT else INT)
    is_negative, magnitude = get_magnitude(emitter, exact)
    half = builder.fmul(emitter.call_intrinsic("llvm.fabs", rounded), FLOAT(0.5))  # 2**64 is no uint64
    error = builder.sub(magnitude, builder.shl(builder.fptoui(half, INT), INT(1)))
    error = builder.select(is_negative, builder.neg(error), error)
    is_rounded = builder.icmp_unsigned(">", magnitude, INT(2**53))
    is_tie = builder.and_(is_rounded, builder.fcmp_ordered("==", rounded, number))
    return builder.select(is_tie, builder.icmp_signed(symbol, error, INT(0)), result)


@rule(*COMPARISONS, takes_key=True)
def compare_numbers(function: Any, left: Any, right: Any) -> Lowering | None:
    """Compare two numbers."""
    if not has_kinds("bifc" if function in _EQUALITIES else "bif", left, right):
        return None
    symbol, is_numpy = COMPARISONS[function], is_numpy_scalar(left) or is_numpy_scalar(right)
    common_type = probe_type(operator.add, left, right)

    def emit_ir(emitter: Emitter, first: Any, second: Any) -> Any:
        if np.bool_ in map(get_number_class, (left, right)) and WIDE_INT in (left, right):
            convert_checked(emitter, first if left == WIDE_INT else second, WIDE_INT, types.int64)  # as NumPy
        if has_kinds("bi", left, right):
            llvm_type = INT128 if get_python_int_type(left, right) == WIDE_INT else INT
            first, second = to_int(emitter, first, left, llvm_type), to_int(emitter, second, right, llvm_type)
            return emitter.builder.icmp_signed(symbol, first, second)
        if common_type == types.float64 and has_kinds("i", left):
            return _compare_int_with_float(emitter, symbol, first, left, second)
        if common_type == types.float64 and has_kinds("i", right):
            return _compare_int_with_float(emitter, _REFLECTIONS.get(symbol, symbol), second, right, first)
        first, second = (
            convert(emitter, first, left, common_type),
            convert(emitter, second, right, common_type),
        )
        if has_kinds("c", common_type):
            return emitter.call(function, [get_machine_type(common_type)] * 2, [first, second])
        return _compare_floats(emitter, symbol, first, second)

    return Lowering(get_scalar_type(np.bool_) if is_numpy else types.boolean, emit_ir)


def _use_negation(lowering: Lowering, is_negated: bool) -> Lowering:
    if not is_negated:
        return lowering
    return Lowering(
        types.boolean, lambda emitter, *values: emitter.builder.not_(lowering.emit_ir(emitter, *values))
    )


@rule(*_EQUALITIES, operator.is_, operator.is_not, takes_key=True)
def _compare_with_none(function: Any, left: Any, right: Any) -> Lowering | None:
    if types.none not in (left, right):
        return None
    other = right if left == types.none else left
    if other in (MESSAGE_DATA, MESSAGE_SENDER):
        raise UnsupportedError(
            f"{other} is never None for a member. Compare it with {0.0 if other == MESSAGE_DATA else -1}",
            is_unconditional=True,
        )
    if function in _EQUALITIES and isinstance(other, types.Array):
        return None
    return use_constant((left == right) == (function in (operator.eq, operator.is_)))


@rule(*_EQUALITIES, operator.is_, operator.is_not, takes_key=True)
def _compare_symbols(function: Any, left: Any, right: Any) -> Lowering | None:
    """Equal symbols have one key, and are both ints or both not. Identical ones also have one family."""
    are_symbols = isinstance(left, SymbolType), isinstance(right, SymbolType)
    if not (is_symbolic(left) and is_symbolic(right) and any(are_symbols)):
        return None

    def emit_ir(emitter: Emitter, first: Any, second: Any) -> Any:
        builder, parts = (
            emitter.builder,
            (unpack_symbol(emitter, first, left), unpack_symbol(emitter, second, right)),
        )
        key_difference, family_difference, _ = map(builder.xor, *parts)
        family_difference = builder.and_(family_difference, INT(1 if function in _EQUALITIES else -1))
        return builder.icmp_signed("==", builder.or_(key_difference, family_difference), INT(0))

    return _use_negation(Lowering(types.boolean, emit_ir), function in (operator.ne, operator.is_not))


@rule(operator.is_, operator.is_not, takes_key=True)
def _compare_singletons(function: Any, left: Any, right: Any) -> Lowering | None:
    """Bools and Enum members are identical if they are equal and of one class."""
    classes = [get_number_class(left), get_number_class(right)]
    if None in classes or not any(issubclass(item, bool | np.bool_ | enum.Enum) for item in classes):
        return None
    if classes[0] is not classes[1]:
        return use_constant(function is operator.is_not)
    equality = operator.eq if function is operator.is_ else operator.ne
    return resolve(equality, left, right)._replace(result_type=types.boolean)


@rule(*_EQUALITIES, takes_key=True)
def _compare_strings(function: Any, left: Any, right: Any) -> Lowering | None:
    are_strings = all(types.unliteral(item) == types.unicode_type for item in (left, right))
    return use_numba(function, left, right) if are_strings else None


def use_truth(function: Any, left: Any, right: Any) -> Lowering:
    """`bool(function(left, right))`."""
    comparison = resolve(function, left, right)
    truth = resolve(bool, comparison.result_type)
    return Lowering(
        types.boolean, lambda emitter, *values: truth.emit_ir(emitter, comparison.emit_ir(emitter, *values))
    )


@rule(*COMPARISONS, takes_key=True)
def _compare_tuples(function: Any, left: Any, right: Any) -> Lowering | None:
    """The first items that differ decide, or else the lengths do."""
    if not isinstance(left, types.BaseTuple) or not isinstance(right, types.BaseTuple):
        return None
    steps = [
        (use_truth(operator.eq, *pair), use_truth(function, *pair)) for pair in zip(left, right, strict=False)
    ]

    def emit_ir(emitter: Emitter, *tuples: Any) -> Any:
        builder, result = emitter.builder, BIT(int(function(len(left), len(right))))
        for index, (equality, comparison) in reversed(list(enumerate(steps))):
            items = [builder.extract_value(value, index) for value in tuples]
            result = builder.select(
                equality.emit_ir(emitter, *items), result, comparison.emit_ir(emitter, *items)
            )
        return result

    return Lowering(types.boolean, emit_ir)


def _contains_value(items: Any, value: Any) -> bool:
    for item in items:  # noqa: SIM110 (generator expressions do not compile)
        if item == value:
            return True
    return False


def _contains_flag(flags: Any, flag: Any) -> Any:
    return int(flags) & int(flag) == int(flag)


@rule(operator.contains)
def _test_membership(container: Any, value: Any) -> Lowering | None:
    container_class = get_number_class(container) or object
    if issubclass(container_class, enum.Flag) and container_class is get_number_class(value):
        return use_python(_contains_flag, container, value)
    if isinstance(container, types.RangeType) and has_kinds("bi", value):
        return compose(
            use_numba(operator.contains, container, types.int64), use_operand(container), use_index(value)
        )
    if isinstance(container, types.List | types.RangeType) or getattr(container, "ndim", 0) == 1:
        return use_python(_contains_value, container, value)
    if not isinstance(container, types.BaseTuple):
        return None
    tests = [use_truth(operator.eq, item, value) for item in container]

    def emit_ir(emitter: Emitter, items: Any, candidate: Any) -> Any:
        builder = emitter.builder
        results = [
            test.emit_ir(emitter, builder.extract_value(items, i), candidate) for i, test in enumerate(tests)
        ]
        return reduce(builder.or_, results, BIT(0))

    return Lowering(types.boolean, emit_ir)


@rule(isinstance)
def _test_class(value: Any, classes: Any) -> Lowering | None:
    class_types = list(classes) if isinstance(classes, types.BaseTuple) else [classes]
    value_class = type(None) if value == types.none else get_number_class(value)
    if value_class is None or value in (MESSAGE_DATA, MESSAGE_SENDER, SYMBOL):
        return None
    if not all(isinstance(item, ConstantType) and isinstance(item.value, type) for item in class_types):
        return None
    return use_constant(issubclass(value_class, tuple(item.value for item in class_types)))


@rule()
def _to_sequence(iterable: Any) -> Lowering:
    is_sequence = isinstance(iterable, types.BaseTuple | types.List | types.Array)
    return use_operand(iterable) if is_sequence else resolve(list, iterable)


def _find_min(iterable: Any) -> Any:
    items: Any = _to_sequence(iterable)
    if len(items) == 0:
        raise ValueError("min() iterable argument is empty")
    result = items[0]
    for item in items:
        result = min(result, item)
    return result


def _find_max(iterable: Any) -> Any:
    items: Any = _to_sequence(iterable)
    if len(items) == 0:
        raise ValueError("max() iterable argument is empty")
    result = items[0]
    for item in items:
        result = max(result, item)
    return result


@rule(min, max, takes_key=True, takes_unions=True)
def _select_extreme(function: Any, *operands: Any) -> Lowering | None:
    """The result is the first extreme operand, with its own type."""
    if len(operands) < 2:
        return use_python(_find_min if function is min else _find_max, *operands) if operands else None
    result_type, steps = types.unliteral(operands[0]), []
    best_type = operands[0]
    for operand in operands[1:]:
        result_type = unify_all([result_type, operand])
        test = use_truth(operator.lt if function is min else operator.gt, operand, best_type)
        steps.append((test, operand, best_type, result_type))
        best_type = result_type

    def emit_ir(emitter: Emitter, best: Any, *values: Any) -> Any:
        for (test, operand, old_type, new_type), value in zip(steps, values, strict=True):
            choices = emitter.cast(value, operand, new_type), emitter.cast(best, old_type, new_type)
            best = emitter.builder.select(test.emit_ir(emitter, value, best), *choices)
        return emitter.retain(best, result_type)

    return Lowering(result_type, emit_ir)


def use_common_type(function: Any, result_type: Any, *operand_types: Any) -> Lowering:
    """Numba's `function` on operands that are converted to `result_type`."""
    machine_types = [get_machine_type(result_type)] * len(operand_types)
    lowering = use_numba(function, *machine_types, result_type=result_type)
    return compose(lowering, *(use_conversion(operand, result_type) for operand in operand_types))
