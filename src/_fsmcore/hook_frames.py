"""Finds a state's running hook on the call stack, so that calling a hook need not record it."""

import sys
from types import FrameType
from typing import Any

from _fsmcore.state import HOOK_NAMES, State

_CO_VARARGS = 0x04


def find_running_hook(state: State[Any]) -> tuple[str, object] | None:
    """Return the name and the owner of the innermost running hook, if that is a hook of `state`."""
    # A decorated or assigned hook runs under another name.
    names_by_code = {getattr(getattr(type(state), name), "__code__", None): name for name in HOOK_NAMES}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        name = names_by_code.get(frame.f_code, frame.f_code.co_name)
        if name in HOOK_NAMES:
            hook_state, owner, *_ = *_get_positional_arguments(frame), None, None
            if isinstance(hook_state, State):
                return (name, owner) if hook_state is state else None
        frame = frame.f_back
    return None


def _get_positional_arguments(frame: FrameType) -> list[object]:
    code = frame.f_code
    arguments = [frame.f_locals.get(name) for name in code.co_varnames[: min(code.co_argcount, 2)]]
    if len(arguments) < 2 and code.co_flags & _CO_VARARGS:  # the wrapper of a decorated hook
        extra = frame.f_locals.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += extra if isinstance(extra, tuple) else ()
    return arguments
