"""Replaces every operator, subscript, attribute and call in a function's IR with an `Operation`.

What remains is control flow, copies, and the construction of tuples and lists. Any other statement is an
error, so no value is ever computed by Numba's own typing rules.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

from numba import types

from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.dispatch import Lowering, Member, Operation, OperationType, rule, use_numba
from fsmcore.swarm.compiler.hook_types import INT128, WIDE_INT, Constant, describe_type, unify_types
from fsmcore.swarm.compiler.numba_backend import (
    EXCEPTION_TESTS,
    TRY_BOUNDARIES,
    Emitter,
    TypingError,
    create_dispatcher,
    find_definition,
    ir,
    is_dispatcher,
)

_CONTROL_STATEMENTS = (
    *(ir.Jump, ir.Branch, ir.Return, ir.Del, ir.PopBlock),
    *(ir.StaticRaise, ir.DynamicRaise, ir.StaticTryRaise, ir.DynamicTryRaise),
)
_UNCHANGED_EXPRESSIONS = {
    "phi",
    "cast",
    "build_tuple",
    "iternext",
    "pair_first",
    "pair_second",
    "null",
    "undef",
}
_ALTERNATIVES = {
    "build_map": "it creates a dict. Use tuples, lists or arrays",
    "build_set": "it creates a set. Use a tuple or a list",
    "make_function": "it passes on an inner function. Make it a plain function",
}
# The keys of the operations that have no function in Python.
ITERATE, UNPACK, LIST_ITEM, STATIC_SLICE, FLAT = "iteration", "unpacking", "list item", "slice", "flat"

_get_constant = cache(Constant)  # of a native function, class or module


@rule()
def _load_wide_int(negated_complement: Any) -> Lowering:
    value = negated_complement.literal_value + 2**64
    return Lowering(WIDE_INT, lambda *_: INT128(value))


@rule()
def _reset_try_state() -> Lowering:
    """Numba counts entries into and exits from a `try`, and miscounts after a jump. So each block sets it."""

    def emit_ir(emitter: Emitter) -> Any:
        emitter.reset_try_state()
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir)


class StatementBuilder:
    """Collects the new statements of one block."""

    def __init__(self, scope: Any, location: Any) -> None:
        self.scope, self.location = scope, location
        self.body: list[Any] = []

    def assign(self, value: Any) -> Any:
        """A new variable with the value of an IR expression."""
        variable = self.scope.redefine("$fsmcore", self.location)
        self.body.append(ir.Assign(value, variable, self.location))
        return variable

    def add_object(self, value: object) -> Any:
        """A new variable that holds a Python object."""
        return self.assign(ir.Global("object", value, self.location))

    def apply(self, key: Hashable, *args: Any, keywords: Sequence[Any] = (), vararg: Any = None) -> Any:
        """The expression that applies an operation. `keywords` has pairs of a name and a variable."""
        callee = self.add_object(Operation(key, tuple(name for name, _ in keywords)))
        operands = [callee, *args, *(variable for _, variable in keywords)]
        return ir.Expr.call(callee, operands, (), self.location, vararg=vararg)


class _OperationRewriter(StatementBuilder):
    def __init__(self, function_ir: Any) -> None:
        super().__init__(None, function_ir.loc)
        self._function_ir = function_ir
        calls = [call for block in function_ir.blocks.values() for call in block.find_exprs("call")]
        self._callees = {id(self._find(call.func)) for call in calls}
        self._has_try = any(self._is_try_boundary(call) for call in calls)

    def _is_try_boundary(self, call: Any) -> bool:
        function = self._find_object(self._find(call.func))
        return any(function is boundary for boundary in TRY_BOUNDARIES)

    def rewrite(self) -> None:
        bodies = []
        for block in self._function_ir.blocks.values():
            self.scope, self.body = block.scope, []
            needs_reset = self._has_try
            for statement in block.body:
                self.location = statement.loc
                if needs_reset and getattr(getattr(statement, "value", None), "op", None) != "phi":
                    self.assign(self.apply(_reset_try_state))
                    needs_reset = False
                self._rewrite_statement(statement)
            bodies.append((block, self.body))
        for block, body in bodies:
            block.body = body

    def _find(self, variable: Any) -> Any:
        return find_definition(self._function_ir, variable)

    def _find_object(self, value: Any) -> Any:
        """The global or module attribute that an IR value is, or None."""
        if isinstance(value, ir.Global | ir.FreeVar):
            return value.value
        if getattr(value, "op", None) == "getattr":
            module = self._find_object(self._find(value.value))
            return getattr(module, value.attr) if isinstance(module, ModuleType) else None
        return None

    def _rewrite_statement(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign):
            value = self._rewrite_value(statement.value)
            self.body.append(ir.Assign(value, statement.target, self.location))
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
            index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
            self.assign(
                self.apply(operator.setitem, self._unwrap_flat(statement.target), index, statement.value)
            )
        elif isinstance(statement, ir.Print):
            self.assign(self.apply(print, *statement.args, vararg=statement.vararg))
        elif isinstance(statement, ir.DelItem):
            raise UnsupportedError("it uses `del` on an item. Use pop")
        elif isinstance(statement, _CONTROL_STATEMENTS) and getattr(statement, "exc_class", True):
            self.body.append(statement)
        else:
            raise UnsupportedError(
                "this statement is not supported. Use if, for, while, or raise a new error"
            )

    def _rewrite_value(self, value: Any) -> Any:
        if isinstance(value, ir.Var | ir.Arg):
            return value
        if isinstance(value, ir.Const):
            return self._rewrite_constant(value.value)
        if isinstance(value, ir.Global | ir.FreeVar) or self._find_object(value) is not None:
            return self._rewrite_object(self._find_object(value))
        operation = getattr(value, "op", "yield")
        if operation in _UNCHANGED_EXPRESSIONS:
            return value
        if operation in ("binop", "inplace_binop"):
            return self.apply(value.fn, value.lhs, value.rhs)
        if operation == "unary":
            return self.apply(value.fn, value.value)
        if operation in ("getitem", "static_getitem"):
            return self._rewrite_subscript(value)
        if operation == "getattr":
            is_deferred = id(value) in self._callees or value.attr == FLAT
            return value.value if is_deferred and value.attr != FLAT else self._rewrite_attribute(value)
        if operation == "getiter":
            return ir.Expr.getiter(
                self.assign(self.apply(ITERATE, self._unwrap_flat(value.value))), value.loc
            )
        if operation == "exhaust_iter":
            items = self.assign(
                self.apply(UNPACK, value.value, self.assign(ir.Const(value.count, value.loc)))
            )
            return ir.Expr.exhaust_iter(items, value.count, value.loc)
        if operation == "build_list":
            items = [self.assign(self.apply(LIST_ITEM, item)) for item in value.items]
            return ir.Expr.build_list(items, value.loc)
        if operation == "call":
            return self._rewrite_call(value)
        raise UnsupportedError(_ALTERNATIVES.get(operation, f"`{operation}` is not supported. Use a loop"))

    def _rewrite_constant(self, value: object) -> Any:
        if isinstance(value, tuple):
            return ir.Expr.build_tuple(
                [self.assign(self._rewrite_constant(item)) for item in value], self.location
            )
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            if not 0 < value < 2**64:
                raise UnsupportedError(
                    f"{value} needs more than 64 bits. Use a float, or mask with & (2**64 - 1)"
                )
            return self.apply(_load_wide_int, self.assign(ir.Const(value - 2**64, self.location)))
        return ir.Const(value, self.location)

    def _rewrite_object(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return self._rewrite_constant(value)
        is_passed_on = isinstance(value, Operation | Constant) or _is_called_directly(value)
        return ir.Global("object", value if is_passed_on else _get_constant(value), self.location)

    def _rewrite_attribute(self, value: Any) -> Any:
        if value.attr == FLAT:  # `_unwrap_flat` handles its valid uses
            return ir.Global(FLAT, _get_constant(FLAT), self.location)
        return self.apply(Member(value.attr, is_called=False), value.value)

    def _unwrap_flat(self, variable: Any) -> Any:
        definition = self._find(variable)
        if getattr(definition, "op", None) == "getattr" and definition.attr == FLAT:
            return self.assign(self.apply(FLAT, definition.value))
        return variable

    def _rewrite_subscript(self, value: Any) -> Any:
        container = self._unwrap_flat(value.value)
        if value.op == "getitem":
            return self.apply(operator.getitem, container, value.index)
        if isinstance(value.index, slice):
            bounds = self.assign(
                self._rewrite_constant((value.index.start, value.index.stop, value.index.step))
            )
            return self.apply(STATIC_SLICE, container, value.index_var, vararg=bounds)
        is_literal = type(value.index) in (int, str)
        index = self.assign(self._rewrite_constant(value.index)) if is_literal else value.index_var
        return self.apply(operator.getitem, container, index)

    def _rewrite_call(self, call: Any) -> Any:
        definition = self._find(call.func)
        function = self._find_object(definition)
        if self._is_try_boundary(call):
            return ir.Const(None, self.location)
        if isinstance(function, Operation) or _is_called_directly(function):
            return call
        if call.varkwarg is not None or (call.vararg is not None and call.kws):
            raise UnsupportedError("it combines * or ** with keyword arguments. Write each argument out")
        if function is not None:
            return self.apply(function, *call.args, keywords=call.kws, vararg=call.vararg)
        if getattr(definition, "op", None) != "getattr":
            raise UnsupportedError("it calls a function that is selected at run time. Call each in an `if`")
        if definition.attr == "append" and len(call.args) == 1:  # Numba infers the type of [] from this call
            method = self.assign(ir.Expr.getattr(call.func, "append", self.location))
            item = self.assign(self.apply(LIST_ITEM, call.args[0]))
            return ir.Expr.call(method, [item], (), self.location)
        return self.apply(
            Member(definition.attr), call.func, *call.args, keywords=call.kws, vararg=call.vararg
        )


def _is_called_directly(function: Any) -> bool:
    """Whether `function` is a compiled helper, an exception or named tuple class, or part of a `try`."""
    if isinstance(function, type):
        is_named_tuple = function.__bases__ == (tuple,) and hasattr(function, "_fields")
        return is_named_tuple or issubclass(function, BaseException)
    return is_dispatcher(function) or any(function is call for call in (*EXCEPTION_TESTS, *TRY_BOUNDARIES))


class BasePasses:
    """The passes that give a function Python's semantics. The rules' own Python functions need no others."""

    unify_types = staticmethod(unify_types)

    def create_library(self, name: str) -> Any:
        """Code that all programs share is never freed."""
        return None

    def prepare_ir(self, state: Any) -> None:
        """Only a hook needs this step."""

    def rewrite_names(self, state: Any) -> None:
        """Only a hook needs this step."""

    def rewrite_operations(self, state: Any) -> None:
        """Replace the operations."""
        rewriter = _OperationRewriter(state.func_ir)
        try:
            rewriter.rewrite()
        except UnsupportedError as error:
            raise TypingError(f"[{error}]", rewriter.location) from None

    def check_types(self, state: Any) -> None:
        """Reject a list whose item type differs between two references, since they share its memory."""
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                target_type = state.typemap[statement.target.name]
                if not isinstance(target_type, types.List):
                    continue
                for source_type in _get_source_types(state, statement.value):
                    if isinstance(source_type, types.List) and source_type.dtype != target_type.dtype:
                        raise TypingError(
                            f"[a {describe_type(source_type)} is used as a {describe_type(target_type)}. "
                            "Give all its items one type, as in 0.0 for floats]",
                            statement.loc,
                        )


def _get_source_types(state: Any, value: Any) -> list[Any]:
    operation = getattr(value, "op", None)
    if operation == "call":
        return [state.calltypes[value].return_type]
    variables = (
        value.incoming_values if operation == "phi" else [value.value if operation == "cast" else value]
    )
    if isinstance(value, ir.Arg):
        return [state.args[value.index]]
    return [state.typemap[variable.name] for variable in variables if isinstance(variable, ir.Var)]


def writes_shared_array(state: Any) -> bool:
    """Whether an operation in the typed IR writes to an array that the hook may not have created."""
    return any(
        call.args[0].resolve(call.args).writes_shared_array
        for call in state.calltypes.values()
        if call is not None and call.args and isinstance(call.args[0], OperationType)
    )


@cache
def _get_dispatcher(function: Any) -> Any:
    return create_dispatcher(function, BasePasses)


def use_python(function: Any, *operand_types: Any) -> Lowering:
    """Compile `function`, which implements an operation in terms of others, with Python's semantics."""
    return use_numba(_get_dispatcher(function), *map(types.unliteral, operand_types))
