"""Rewrites the names in a hook's IR: fields, captured values, and calls of helpers and of the owner.

It runs before Numba would freeze the globals, and needs no capture code.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import getattr_static, signature
from operator import add
from types import FunctionType
from typing import Any

from fsmcore.swarm.compiler import intrinsics
from fsmcore.swarm.compiler.callables import unwrap_callable
from fsmcore.swarm.compiler.captures import Capture, CaptureTable
from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.numba_backend import ir
from fsmcore.swarm.compiler.operation_rewriting import StatementBuilder
from fsmcore.swarm.compiler.symbol_resolution import Method, Referent, SymbolResolver, is_native

_AVAILABLE_MEMBERS = {
    "owner.fsm": "change_state, is_in, time_in and random",
    "owner.world": "time and remove",
    "msg": "kind, sender and data",
}
_ALTERNATIVES = {
    "send": "Use owner.tell(id, kind, number)",
    "publish": "Tell an ordinary entity, which can publish",
    "set_timer": "Use an `after` edge, or owner.tell(owner, kind, delay=...)",
    "current": "Use owner.fsm.is_in(state)",
}
_VALUES: dict[tuple[str, str], Any] = {
    ("owner", "id"): intrinsics.get_id,
    ("owner.world", "time"): intrinsics.get_time,
}
_VALUES |= {("owner.fsm", "id"): intrinsics.get_id}
_VALUES |= {("msg", name): getattr(intrinsics, f"get_message_{name}") for name in ("kind", "sender", "data")}
_SIGNATURES: dict[str, Callable[..., None]] = {
    "change_state": lambda state, *, clear_stack=False: None,
    "tell": lambda receiver, kind, data=None, *, delay=0.0: None,
    "remove": lambda entity_or_id: None,
    "is_in": lambda state: None,
    "time_in": lambda state=None: None,
    "random": lambda: None,
}


@dataclass
class EffectSummary:
    """What a function does, apart from what its helpers do."""

    helpers: set[FunctionType] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)
    written_fields: set[str] = field(default_factory=set)
    # The names in _SIGNATURES, "time", "array", "array write" and "read-only records".
    uses: set[str] = field(default_factory=set)
    targets: list[tuple[object, Any]] = field(default_factory=list)  # (state, source location) pairs

    def include(self, other: EffectSummary) -> None:
        """Add what another function does."""
        self.helpers |= other.helpers
        self.fields |= other.fields
        self.written_fields |= other.written_fields
        self.uses |= other.uses
        self.targets += other.targets

    @property
    def writes_arrays(self) -> bool:
        """Whether it may write to an array on a state."""
        return "array write" in self.uses


class NameRewriter(StatementBuilder):
    """Rewrites one function for one set of argument types. `helper(function)` gives a compiled version."""

    def __init__(
        self,
        function: FunctionType,
        state: Any,
        captures: CaptureTable,
        effects: EffectSummary,
        helper: Callable[[FunctionType], Any],
    ) -> None:
        self._blocks, self._captures, self._effects, self._get_helper = (
            state.func_ir.blocks,
            captures,
            effects,
            helper,
        )
        self._resolver = SymbolResolver(function, self._blocks, state.args, captures)
        self._required: dict[
            Capture, None
        ] = {}  # as values, and not only for their attributes or to be callee
        self._texts: set[Capture] = set()  # strings that stay strings
        super().__init__(None, state.func_ir.loc)

    def rewrite(self) -> None:
        """Raises `UnsupportedError`, with its line in `location`."""
        referents = {}
        for statement in [statement for block in self._blocks.values() for statement in block.body]:
            self.location = statement.loc
            referents[id(statement)] = (
                self._resolver.resolve_value(statement.value) if isinstance(statement, ir.Assign) else None
            )
            self._record_uses(statement)
        for block in self._blocks.values():
            self.scope, self.body = block.scope, []
            for statement in block.body:
                self.location = statement.loc
                self.body.append(self._rewrite_statement(statement, referents[id(statement)]))
            block.body = self.body

    # Which captures are needed as values

    def _record_uses(self, statement: Any) -> None:
        value = statement.value if isinstance(statement, ir.Assign) else None
        used = [item for item in statement.list_vars() if value is None or item is not statement.target]
        operation: str = getattr(value, "op", "")
        if not isinstance(value, ir.Var) and any(map(self._may_be_an_inner_function, used)):
            raise UnsupportedError(
                "it passes on an inner function that names a global. Make it a plain function"
            )
        if operation == "call":
            self._record_call(value)
        elif operation == "getattr" and self._resolver.resolve_value(value) is not None:
            return
        elif value is not None and not isinstance(value, ir.Expr):
            if self._resolver.resolve(statement.target) is None:  # it may hold any of several things
                self._require_value(self._resolver.resolve_value(value))
        else:
            is_text = operation in ("getitem", "static_getitem") or _is_addition(value)
            for variable in used:
                self._require_value(self._resolver.resolve(variable), as_text=is_text)

    def _may_be_an_inner_function(self, variable: Any) -> bool:
        """One that is only callee has been inlined. Numba would compile any other, and freeze its globals."""
        origins = self._resolver.find_origins(variable)
        return any(getattr(item, "op", None) == "make_function" and item.code.co_names for item in origins)

    def _record_call(self, call: Any) -> None:
        callee = self._resolver.resolve(call.func)
        native = isinstance(callee, Capture) and is_native(callee.captured.value)
        is_helper = isinstance(callee, Method | Capture) and not native
        if not is_helper:
            self._require_value(callee)
        for variable in [*call.args, *dict(call.kws).values(), *filter(None, [call.vararg])]:
            referent = self._resolver.resolve(variable)
            if not is_helper or variable is call.vararg or not _is_passed_as_constant(referent):
                self._require_value(
                    referent, as_text=native, as_state=str(callee).endswith(("_state", "_in"))
                )

    def _require_value(self, referent: Referent, as_text: bool = False, as_state: bool = False) -> None:
        if not isinstance(referent, Capture):
            return
        if as_text and type(referent.captured.value) is str:
            self._texts.add(referent)
        if is_native(referent.captured.value) or referent in self._texts:
            referent.captured.pinned = True
        else:
            self._captures.prepare_for_use(referent, as_state)
        self._required[referent] = None
        for array in _find_arrays(referent):
            self._effects.uses.add("array")
            if array.dtype.names and not array.flags.writeable:
                self._effects.uses.add("read-only records")

    # The new statements

    def _rewrite_statement(self, statement: Any, referent: Referent) -> Any:
        if isinstance(statement, ir.SetAttr):
            return ir.Assign(
                self._rewrite_store(statement), self.scope.redefine("$stored", self.location), self.location
            )
        if not isinstance(statement, ir.Assign) or isinstance(statement.value, ir.Var):
            return statement
        value = statement.value
        if isinstance(referent, Capture):
            value = self._load_capture(referent)
        elif getattr(value, "op", None) == "getattr":
            value = self._rewrite_attribute(value) if referent is None else value.value  # which is the owner
        elif getattr(value, "op", None) == "call":
            value = self._rewrite_call(value)
        return ir.Assign(value, statement.target, self.location)

    def _load_capture(self, capture: Capture) -> Any:
        if capture not in self._required or capture.captured.value is None:
            return ir.Const(None, self.location)
        if capture in self._texts:
            return ir.Const(capture.captured.value, self.location)
        if is_native(capture.captured.value):
            name = capture.captured.name.rpartition(".")[2]
            return ir.Global(name, capture.captured.value, self.location)
        return self.apply(intrinsics.read_capture, self.add_object(capture.constant))

    def _rewrite_attribute(self, value: Any) -> Any:
        parent, name = self._resolver.resolve(value.value), value.attr
        if not isinstance(parent, str):
            return value
        if parent == "owner" and name in self._captures.columns:
            self._effects.fields.add(name)
            return self.apply(
                intrinsics.read_field, value.value, self.add_object(self._captures.columns[name])
            )
        if (parent, name) in _VALUES:
            self._effects.uses |= {name} & {"time"}
            return self.apply(_VALUES[parent, name], value.value)
        if parent == "owner":
            return self._call_helper(self._capture_accessor(name, "fget"), [value.value])
        raise UnsupportedError(
            f"a member has no {parent}.{name}. "
            + _ALTERNATIVES.get(name, f"Its {parent} has {_AVAILABLE_MEMBERS.get(parent, 'no attributes')}")
        )

    def _rewrite_store(self, statement: Any) -> Any:
        parent, name, entity = self._resolver.resolve(statement.target), statement.attr, self._captures.entity
        if parent == "owner" and name in self._captures.columns:
            self._effects.fields.add(name)
            self._effects.written_fields.add(name)
            column = self.add_object(self._captures.columns[name])
            return self.apply(intrinsics.write_field, statement.target, column, statement.value)
        if parent == "owner" and getattr(getattr_static(entity, name, None), "fset", None):
            return self._call_helper(
                self._capture_accessor(name, "fset"), [statement.target, statement.value]
            )
        if parent == "owner":
            raise UnsupportedError(
                f"{entity.__name__} has no field {name!r}. Annotate it as float, int or bool"
            )
        raise UnsupportedError(
            f"it assigns to {name!r} of what is not its owner. Use a field, or an array on the state"
        )

    def _capture_accessor(self, name: str, which: str) -> Capture:
        return self._captures.capture_member(self._resolver.capture_class_attribute(name), which)

    def _rewrite_call(self, call: Any) -> Any:
        callee = self._resolver.resolve(call.func)
        if isinstance(callee, str):
            return self._rewrite_owner_call(callee.rpartition(".")[2], call)
        if callee is None:
            return call
        if isinstance(callee, Capture) and is_native(callee.captured.value):
            self._check_native_call(callee, call)
            return call
        capture, first = (callee.function, [call.func]) if isinstance(callee, Method) else (callee, [])
        keywords = {name: self._pass_argument(item) for name, item in call.kws}
        return self._call_helper(
            capture, [*first, *map(self._pass_argument, call.args)], keywords, call.vararg
        )

    def _check_native_call(self, callee: Capture, call: Any) -> None:
        """These would inspect the compiled representation, and not the user's object."""
        name = callee.captured.name
        if callee.captured.value in (getattr, hasattr, setattr):
            raise UnsupportedError(f"{name} looks at an object as the hook runs. Write the attribute out")
        for referent in map(self._resolver.resolve, call.args):
            if isinstance(referent, str):
                raise UnsupportedError(f"it passes the {referent} to {name}. Pass its fields")

    def _call_helper(
        self, capture: Capture, args: list[Any], keywords: dict[str, Any] | None = None, vararg: Any = None
    ) -> Any:
        function, bound, named = unwrap_callable(self._captures, capture)
        args = [*(self.add_object(item.constant) for item in bound), *args]
        keywords = {name: self.add_object(item.constant) for name, item in named.items()} | (keywords or {})
        try:
            parameters = signature(function, follow_wrapped=False)
            (parameters.bind if vararg is None else parameters.bind_partial)(*args, **keywords)
        except TypeError as error:
            raise UnsupportedError(f"the call of {capture.captured.name} is wrong: {error}") from None
        helper = self._get_helper(function)
        self._effects.helpers.add(function)
        return ir.Expr.call(
            self.add_object(helper), args, list(keywords.items()), self.location, vararg=vararg
        )

    def _pass_argument(self, variable: Any) -> Any:
        referent = self._resolver.resolve(variable)
        if isinstance(referent, Method) or (isinstance(referent, str) and "." in referent):
            raise UnsupportedError("it passes a part of its owner to a helper. Pass the owner itself")
        return (
            self.add_object(referent.constant)
            if isinstance(referent, Capture) and _is_passed_as_constant(referent)
            else variable
        )

    def _rewrite_owner_call(self, name: str, call: Any) -> Any:
        try:
            bound = signature(_SIGNATURES[name]).bind(*call.args, **dict(call.kws))
        except (KeyError, TypeError) as error:
            raise UnsupportedError(f"the call of {name} is wrong: {error}") from None
        bound.apply_defaults()
        first: Any = next(iter(bound.arguments.values()), None)
        if name == "time_in" and first is None:
            self._effects.uses.add("time")
            return self.apply(intrinsics.get_time_in_leaf, call.func)
        self._effects.uses.add(name)
        if name == "random":
            return self.apply(intrinsics.draw_random, call.func)
        if name == "tell":
            args = [
                item if isinstance(item, ir.Var) else self.add_object(item)
                for item in bound.arguments.values()
            ]
            return self.apply(intrinsics.tell, call.func, *args)
        if name == "remove":
            if self._resolver.resolve(first) != "owner" and not self._is_own_id(first):
                raise UnsupportedError("a member can remove only itself. Send the other a message")
            return self.apply(intrinsics.remove, call.func)
        for origin in self._resolver.find_origins(first) if name == "change_state" else ():
            capture = self._resolver.resolve_value(origin)
            if isinstance(capture, Capture) and capture.symbol is not None:
                self._effects.targets.append((capture.captured.value, self.location))
        return self.apply(getattr(intrinsics, name), call.func, first)

    def _is_own_id(self, variable: Any) -> bool:
        return all(
            getattr(origin, "op", None) == "getattr"
            and origin.attr == "id"
            and self._resolver.resolve(origin.value) == "owner"
            for origin in self._resolver.find_origins(variable)
        )


def _is_passed_as_constant(referent: Referent) -> bool:
    """Whether a helper is passed the capture itself, to read its attributes or to call it."""
    return isinstance(referent, Capture) and referent.captured.category in ("object", "kind", "tuple")


def _find_arrays(capture: Capture) -> list[Any]:
    if capture.captured.category == "array":
        return [capture.captured.value]
    return [array for item in capture.items for array in _find_arrays(item)]


def _is_addition(value: Any) -> bool:
    return getattr(value, "op", None) == "binop" and value.fn is add
