"""The allowlist. An operation compiles only if a rule, which agrees with Python, accepts its operand types.

A rule takes the types of the operands, and returns a `Lowering`, or None if it does not apply. It never sees
a union: `resolve` applies it to each member, and the generated code selects among the results.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple, TypeVar

from numba import types
from numba.extending import lower_builtin, models, register_model, typeof_impl

from fsmcore.swarm.compiler.diagnostics import UnsupportedError, describe_unsupported_operation
from fsmcore.swarm.compiler.hook_types import (
    RECIPROCAL,
    UnionType,
    describe_type,
    emit_for_members,
    get_members,
    get_number_kind,
    unify_all,
)
from fsmcore.swarm.compiler.numba_backend import (
    BIT,
    Emitter,
    TypingError,
    create_dispatcher,
    lower_constant,
    resolve_signature,
    signature,
)

MAX_CASES = 256  # combinations of union members in one operation


class Lowering(NamedTuple):
    """An operation for specific types. `emit_ir(emitter, *operands)` returns a new reference to a result."""

    result_type: Any
    emit_ir: Callable[..., Any]
    writes_shared_array: bool = False


class Member(NamedTuple):
    """The key of the rules for the attribute or the method `name`."""

    name: str
    is_called: bool = True


Rule = TypeVar("Rule", bound=Callable[..., Lowering | None])
_rules: dict[Hashable, list[tuple[Callable[..., Lowering | None], bool]]] = defaultdict(list)
_rules_that_take_unions: set[Hashable] = set()


def rule(*keys: Hashable, takes_key: bool = False, takes_unions: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule for functions, operators or `Member`s, or for all the keys of a class.

    With `takes_key`, its first argument is the key. A rule with no keys is used as its own key.
    """

    def register(function: Rule) -> Rule:
        for key in keys or (function,):
            _rules[key].append((function, takes_key))
            if takes_unions:
                _rules_that_take_unions.add(key)
        return function

    return register


def has_rule(key: object) -> bool:
    """Whether any rule is registered for `key`."""
    return isinstance(key, Hashable) and key in _rules


def resolve(key: Hashable, *operand_types: Any, keywords: tuple[str, ...] = ()) -> Lowering:
    """The lowering of an operation, whose last operands are named by `keywords`."""
    return _resolve_cached(key, operand_types, keywords)


@lru_cache(maxsize=1024)
def _resolve_cached(key: Hashable, operand_types: tuple[Any, ...], keywords: tuple[str, ...]) -> Lowering:
    if key not in _rules_that_take_unions and any(isinstance(item, UnionType) for item in operand_types):
        return _resolve_unions(key, operand_types, keywords)
    positional_count = len(operand_types) - len(keywords)
    named_types = dict(zip(keywords, operand_types[positional_count:], strict=True))
    any_member_rules = _rules[Member] if isinstance(key, Member) else []
    for function, takes_key in [*_rules.get(key, ()), *any_member_rules]:
        prefix = (key,) if takes_key else ()
        try:
            bound = inspect.signature(function).bind(
                *prefix, *operand_types[:positional_count], **named_types
            )
        except TypeError:
            continue
        if (lowering := function(*bound.args, **bound.kwargs)) is not None:
            return _bind_keywords(lowering, [*bound.arguments], keywords)
    names = [*map(describe_type, operand_types[:positional_count])]
    names += [f"{name}={describe_type(value_type)}" for name, value_type in named_types.items()]
    raise UnsupportedError(describe_unsupported_operation(key, names))


def _bind_keywords(lowering: Lowering, parameters: list[str], keywords: tuple[str, ...]) -> Lowering:
    """Pass the operands to `emit_ir` in the order of the rule's parameters."""
    if len(keywords) < 2:
        return lowering
    order = [keywords.index(name) - len(keywords) for name in parameters if name in keywords]

    def emit_ir(emitter: Emitter, *values: Any) -> Any:
        return lowering.emit_ir(emitter, *values[: -len(keywords)], *(values[index] for index in order))

    return lowering._replace(emit_ir=emit_ir)


def _resolve_unions(key: Hashable, operand_types: tuple[Any, ...], keywords: tuple[str, ...]) -> Lowering:
    combinations = list(product(*map(get_members, operand_types)))
    if len(combinations) > MAX_CASES:
        raise UnsupportedError("too many operands vary in type. Convert them with int() or float()")
    cases, errors = {}, {}
    for combination in combinations:
        try:
            cases[combination] = case = resolve(key, *combination, keywords=keywords)
        except UnsupportedError as error:
            if error.is_unconditional or not {types.none, RECIPROCAL} & {*combination}:
                raise
            errors[combination] = error  # A test in the hook usually excludes this case.
            continue
        float_types = {item for item in combination if get_number_kind(item) == "f"}
        if case.result_type == types.float64 and float_types == {RECIPROCAL} and key is not float:
            cases[combination] = case._replace(result_type=RECIPROCAL)
    if not cases:
        raise next(iter(errors.values()))
    result_type = unify_all(case.result_type for case in cases.values())

    def emit_rest(emitter: Emitter, values: Sequence[Any], selected: tuple[Any, ...]) -> Any:
        position = len(selected)
        if selected in errors:
            error_class = AttributeError if isinstance(key, Member) else TypeError
            emitter.raise_if(BIT(1), error_class, f"Invalid operand: {errors[selected]}.")
            return emitter.get_null(result_type)
        if position == len(values):
            case = cases[selected]
            return emitter.cast(case.emit_ir(emitter, *values), case.result_type, result_type)

        def emit_member(value: Any, member: Any) -> Any:
            return emit_rest(
                emitter, [*values[:position], value, *values[position + 1 :]], (*selected, member)
            )

        if not isinstance(operand_types[position], UnionType):
            return emit_member(values[position], operand_types[position])
        return emit_for_members(emitter, values[position], operand_types[position], result_type, emit_member)

    writes = any(case.writes_shared_array for case in cases.values())
    return Lowering(result_type, lambda emitter, *values: emit_rest(emitter, values, ()), writes)


def use_numba(function: Any, *operand_types: Any, result_type: Any = None) -> Lowering:
    """Numba's own implementation, for a rule that has established that it agrees with Python."""
    if inspect.isfunction(function) and function.__module__.startswith(__package__ or ""):
        function = _get_unchecked_dispatcher(function)
    numba_type = resolve_signature(function, operand_types).return_type
    return Lowering(
        numba_type if result_type is None else result_type,
        lambda emitter, *values: emitter.call(function, operand_types, values),
    )


_get_unchecked_dispatcher = cache(create_dispatcher)


def use_operand(result_type: Any) -> Lowering:
    """Return the first operand as a `result_type`, which has the same representation."""
    return Lowering(result_type, lambda emitter, value, *_: emitter.retain(value, result_type))


def use_constant(value: bool | int) -> Lowering:
    """Return `value`, whatever the operands are."""
    result_type = types.boolean if isinstance(value, bool) else types.int64
    return Lowering(result_type, lambda emitter, *_: emitter.get_llvm_type(result_type)(int(value)))


def compose(outer: Lowering, *inner: Lowering) -> Lowering:
    """Apply `outer` to the results of `inner`, each of which takes one operand."""

    def emit_ir(emitter: Emitter, *values: Any) -> Any:
        operands = [step.emit_ir(emitter, value) for step, value in zip(inner, values, strict=False)]
        result = outer.emit_ir(emitter, *operands)
        for step, operand in zip(inner, operands, strict=True):
            emitter.release(operand, step.result_type)
        return result

    return outer._replace(emit_ir=emit_ir)


class Operation(NamedTuple):
    """The callee, in the IR, of an operation. It is its own first argument, which identifies it."""

    key: Hashable
    keywords: tuple[str, ...] = ()


class OperationType(types.Callable, types.Opaque):
    """The type of an `Operation`."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        super().__init__(f"operation_{getattr(operation.key, '__name__', '')}")

    @property
    def key(self) -> object:
        """What makes two types equal."""
        return self.operation

    def resolve(self, argument_types: Sequence[Any]) -> Lowering:
        """The lowering of a call with `argument_types`."""
        return resolve(self.operation.key, *argument_types[1:], keywords=self.operation.keywords)

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        """The signature of a call, for type inference."""
        try:
            return signature(self.resolve(args).result_type, *args)
        except UnsupportedError as error:
            raise TypingError(f"[{error}]") from None

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        """It is generic."""
        return (), True

    def get_impl_key(self, call_signature: Any) -> object:
        """The key of the one function that generates all operations."""
        return Operation


@lower_builtin(Operation, OperationType, types.VarArg(types.Any))
def _emit_operation(context: Any, builder: Any, call_signature: Any, args: Any) -> Any:
    return call_signature.args[0].resolve(call_signature.args).emit_ir(Emitter(context, builder), *args[1:])


register_model(OperationType)(models.OpaqueModel)
typeof_impl.register(Operation)(lambda operation, _: OperationType(operation))
lower_constant(OperationType)(lambda context, *_: context.get_dummy_value())
