"""Resolves what each variable of a hook refers to, where that is known at compile time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from numba import types

from _fsmcore.core import Entity
from fsmcore.swarm.compiler.captures import Capture, CaptureTable
from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.hook_types import MESSAGE, OWNER, ConstantType, get_members
from fsmcore.swarm.compiler.inheritance import SUPER
from fsmcore.swarm.compiler.numba_backend import ir

_OWNER_MEMBERS = {
    "owner": ("fsm", "world", "change_state", "tell"),
    "owner.fsm": ("change_state", "is_in", "time_in", "random", "world"),
    "owner.world": ("remove",),
}
_LIBRARIES = ("builtins", "math", "cmath", "numpy", "_operator", "numba")


class Method(NamedTuple):
    """A method of the entity's class, bound to the owner."""

    function: Capture


# A string is the owner, the message, or an attribute path from the owner, such as "owner.fsm.random".
Referent = str | Capture | Method | None


def is_native(value: object) -> bool:
    """Whether a module, function or class is left to the rules, and not compiled as a helper."""
    if isinstance(value, type) and (issubclass(value, BaseException) or hasattr(value, "_fields")):
        return True
    if isinstance(value, ModuleType):
        module = value.__name__
    elif not callable(value) or hasattr(value, "py_func") or _is_bound(value):
        return False
    elif isinstance(value, FunctionType):
        module = value.__module__ or ""
    else:
        module = getattr(value, "__module__", None) or type(value).__module__
    return module.partition(".")[0] in _LIBRARIES and not module.startswith("numpy.random")


def _is_bound(function: object) -> bool:
    """As `random.random` is, though its type is that of a builtin."""
    return not isinstance(getattr(function, "__self__", None), ModuleType | None)


class SymbolResolver:
    """Resolves the variables of one function, on demand."""

    def __init__(
        self, function: FunctionType, blocks: Any, args: Sequence[Any], captures: CaptureTable
    ) -> None:
        self._function, self._args, self._captures = function, args, captures
        self._names = _get_names(function)
        self._referents: dict[str, Referent] = {}
        self._definitions = defaultdict(list)
        for block in blocks.values():
            for statement in block.find_insts(ir.Assign):
                self._definitions[statement.target.name].append(statement.value)

    def resolve(self, variable: Any) -> Referent:
        """A variable's referent: that of all the values it may be argument_type, if they have the same."""
        if variable.name not in self._referents:
            self._referents[variable.name] = None
            referents = {self.resolve_value(value) for value in self.find_origins(variable)}
            self._referents[variable.name] = referents.pop() if len(referents) == 1 else None
        return self._referents[variable.name]

    def find_origins(self, variable: Any) -> list[Any]:
        """The values that a variable may be argument_type, through any copies."""
        names, origins = [variable.name], []
        for name in names:
            for value in self._definitions[name]:
                if not isinstance(value, ir.Var):
                    origins.append(value)
                elif value.name not in names:
                    names.append(value.name)
        return origins

    def resolve_value(self, value: Any) -> Referent:
        """The referent of the right side of an assignment."""
        if isinstance(value, ir.Var):
            return self.resolve(value)
        if isinstance(value, ir.Arg):
            return self._resolve_argument(self._args[value.index], value.name)
        if isinstance(value, ir.Global) and value.name in self._names:
            return self._captures.capture_global(self._function, value.name)
        if isinstance(value, ir.Global):  # one that Numba put in
            return self._captures.capture_value(value.value, value.name) if is_native(value.value) else None
        if isinstance(value, ir.FreeVar):
            return self._captures.capture_closure_variable(self._function, value.name)
        if isinstance(value, ir.Const):
            return self._resolve_constant(value.value)
        if isinstance(value, ir.Expr) and value.op == "getattr":
            return self._resolve_attribute(self.resolve(value.value), value.attr)
        return None

    def _resolve_argument(self, argument_type: Any, name: str) -> Referent:
        if isinstance(argument_type, ConstantType):
            capture: Capture = argument_type.value
            return capture
        if isinstance(argument_type, types.Omitted):
            return self._captures.capture_value(argument_type.value, name)
        return "owner" if argument_type == OWNER else "msg" if MESSAGE in get_members(argument_type) else None

    def _resolve_constant(self, value: object) -> Referent:
        has_text = isinstance(value, tuple) and any(isinstance(item, str) for item in value)
        return (
            self._captures.capture_value(value, repr(value)) if has_text or isinstance(value, str) else None
        )

    def _resolve_attribute(self, parent: Referent, name: str) -> Referent:
        if name.startswith(SUPER) and isinstance(parent, Capture):
            return self._capture_member(parent, name)
        if isinstance(parent, Capture):
            captured = parent.captured
            if captured.category in ("object", "kind") or (
                captured.category == "tuple" and name not in dir(tuple)
            ):
                return self._captures.capture_member(parent, name)
        elif parent == "owner" and name not in self._captures.columns and name != "id":
            return self._resolve_class_attribute(name)
        elif name in _OWNER_MEMBERS.get(str(parent), ()):
            return "owner.world" if name == "world" else f"{parent}.{name}"
        return None

    def _resolve_class_attribute(self, name: str) -> Referent:
        entity, attribute_name = self._captures.entity, name.removeprefix(SUPER)
        bases = entity.__mro__[
            0 if name == attribute_name else entity.__mro__.index(self._get_defining_class()) + 1 :
        ]
        defining_class = next((base for base in bases if attribute_name in vars(base)), None)
        if attribute_name in _OWNER_MEMBERS["owner"] and defining_class in (None, Entity):
            return f"owner.{attribute_name}"
        if defining_class is None:
            raise UnsupportedError(
                f"{entity.__name__} has no field {name!r}. Annotate it as float, int or bool"
            )
        if defining_class in Entity.__mro__:
            raise UnsupportedError(f"a member has no `{name}`. It has change_state, tell, id, fsm and world")
        attribute = vars(defining_class)[attribute_name]
        if isinstance(attribute, property):
            return None
        capture = self.capture_class_attribute(name)
        return (
            Method(capture)
            if isinstance(attribute, FunctionType) or hasattr(attribute, "py_func")
            else capture
        )

    def capture_class_attribute(self, name: str) -> Capture:
        """An attribute of the entity's class."""
        return self._capture_member(
            self._captures.capture_value(self._captures.entity, self._captures.entity.__name__), name
        )

    def _capture_member(self, parent: Capture, name: str) -> Capture:
        if not name.startswith(SUPER):
            return self._captures.capture_member(parent, name)
        return self._captures.capture_member(
            self._captures.capture_super(self._get_defining_class(), parent), name.removeprefix(SUPER)
        )

    def _get_defining_class(self) -> Any:
        return self._captures.capture_closure_variable(self._function, "__class__").captured.value


def _get_names(function: FunctionType) -> tuple[str, ...]:
    """The globals and attributes that a function names, in its comprehensions and inner functions too."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if hasattr(constant, "co_names")]
    return tuple(name for code in codes for name in code.co_names)
