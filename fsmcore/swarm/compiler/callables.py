"""Resolves any callable that is given as a hook or a helper to a function that Numba can compile."""

from __future__ import annotations

from dis import get_instructions
from functools import partial
from inspect import CO_VARARGS, CO_VARKEYWORDS, getattr_static
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from fsmcore.swarm.compiler.captures import Capture, CaptureTable
from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.inheritance import replace_super_lookups


class BoundCall(NamedTuple):
    """A plain function, and the arguments that it is given beside the caller's."""

    function: Any  # which mypy would take for a method, as a FunctionType
    args: list[Capture]
    keywords: dict[str, Capture]


def unwrap_callable(captures: CaptureTable, capture: Capture) -> BoundCall:
    """Unwrap partials, methods, `njit` and `__call__`. Replacing any part means compiling again."""
    value, name = capture.captured.value, capture.captured.name
    capture.captured.pinned = True
    if _is_random(value):
        raise UnsupportedError(f"{name} would differ from run to run. Use owner.fsm.random()")
    if isinstance(value, FunctionType):
        for name in "__code__", "__defaults__", "__kwdefaults__":  # which a reload replaces
            captures.capture_member(capture, name).captured.pinned = True
        return BoundCall(value, [], {})
    if isinstance(value, MethodType):
        inner = unwrap_callable(captures, captures.capture_member(capture, "__func__", name))
        owner = captures.capture_member(capture, "__self__", name.rpartition(".")[0] or "self")
        return inner._replace(args=[*inner.args, owner])
    if isinstance(value, partial):
        inner = unwrap_callable(captures, captures.capture_member(capture, "func", name))
        args, keywords = (
            captures.capture_member(capture, "args"),
            captures.capture_member(capture, "keywords"),
        )
        return BoundCall(
            inner.function,
            inner.args
            + [captures.capture_member(args, index, is_item=True) for index in range(len(value.args))],
            inner.keywords
            | {
                keyword: captures.capture_member(keywords, keyword, keyword, is_item=True)
                for keyword in value.keywords
            },
        )
    if hasattr(value, "py_func"):
        return unwrap_callable(captures, captures.capture_member(capture, "py_func", name))
    if isinstance(value, type):
        raise UnsupportedError(f"it makes an instance of {name}. Use the class itself, or numbers and tuples")
    if isinstance(getattr_static(type(value), "__call__", None), FunctionType):
        return unwrap_callable(captures, captures.capture_member(capture, "__call__", f"{name}.__call__"))
    raise UnsupportedError(f"{name} is not a function written in Python. Use one that is, or one of math's")


def _is_random(value: Any) -> bool:
    owner = getattr(value, "__self__", None)
    provider = value if owner is None or isinstance(owner, ModuleType) else type(owner)
    return str(getattr(provider, "__module__", "")).startswith("numpy.random") or (
        getattr(provider, "__module__", "") in ("random", "secrets")
    )


def copy_function(function: FunctionType) -> FunctionType:
    """A copy without what Numba misreads: keyword-only arguments, and the signature that `wraps` sets.

    Its closure is empty, so that Numba keeps no user object alive.
    """
    code, name = replace_super_lookups(function.__code__), function.__name__
    if code.co_flags & CO_VARKEYWORDS or (code.co_flags & CO_VARARGS and code.co_kwonlyargcount):
        raise UnsupportedError(
            f"{code.co_name} takes **keywords, or keywords after *args. Name each argument"
        )
    count = code.co_argcount + code.co_kwonlyargcount
    defaults = [
        (function.__kwdefaults__ or {}).get(keyword) for keyword in code.co_varnames[code.co_argcount : count]
    ]
    return FunctionType(
        code.replace(co_argcount=count, co_kwonlyargcount=0, co_posonlyargcount=0),
        function.__globals__,
        name,
        (*(function.__defaults__ or ()), *defaults),
        tuple(CellType(None) for _ in code.co_freevars),
    )


def uses_first_argument(function: FunctionType) -> bool:
    """Whether a method reads its `self`."""
    code = function.__code__
    names = [
        item.argval if isinstance(item.argval, tuple) else (item.argval,) for item in get_instructions(code)
    ]
    if not code.co_argcount or "super" in code.co_names:
        return True
    return any(code.co_varnames[0] in item for item in names)
