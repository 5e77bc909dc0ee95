"""Access to the attributes of unshared states, and copying of the prototypes that graphs declare."""

import gc
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from _fsmcore.errors import SnapshotError
from _fsmcore.state import State, get_state_name


def get_state_attributes(state: State[Any]) -> object:
    """Return the attributes of `state` as one dict, or its `__getstate__` value if it has `__setstate__`."""
    saved: Any = state.__getstate__()
    if hasattr(state, "__setstate__"):
        return saved
    dict_attributes, slot_attributes = saved if isinstance(saved, tuple) else (saved, None)
    return {**(dict_attributes or {}), **(slot_attributes or {})}


def set_state_attributes(state: Any, attributes: Any) -> None:
    """Assign `attributes`, a result of `get_state_attributes`, to `state`."""
    if hasattr(state, "__setstate__"):
        state.__setstate__(attributes)
        return
    if not isinstance(attributes, dict):
        raise SnapshotError(f"'attributes' must be a dict, not {type(attributes).__name__}")
    for name, value in attributes.items():
        if not isinstance(name, str) or (name.startswith("__") and name.endswith("__")):
            raise SnapshotError(f"{name!r} is not the name of an attribute")
        object.__setattr__(state, name, value)


def apply_prototype_changes(state: State[Any], old: State[Any], new: State[Any]) -> None:
    """Update `state`, a copy of `old`, with the attributes that `new` adds and the plain data it changes."""
    from copy import deepcopy

    old_attributes, new_attributes = get_state_attributes(old), get_state_attributes(new)
    if hasattr(state, "__setstate__") or not (
        isinstance(old_attributes, dict) and isinstance(new_attributes, dict)
    ):
        return
    for name, value in new_attributes.items():
        if name not in old_attributes or (
            _is_plain_data(value) and _is_plain_data(old_attributes[name]) and value != old_attributes[name]
        ):
            object.__setattr__(state, name, deepcopy(value) if _is_plain_data(value) else value)


def _is_plain_data(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain_data, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float)


def copy_prototype(prototype: State[Any], is_live: Callable[[object], bool]) -> State[Any]:
    """Deep-copy `prototype`, sharing the objects for which `is_live` is true: entities, machines, worlds."""
    from copy import deepcopy

    copy, attributes = type(prototype).__new__(type(prototype)), get_state_attributes(prototype)
    memo: dict[int, Any] = {id(prototype): copy}
    seen, worklist = {id(prototype)}, [attributes]
    for referent in worklist:
        if id(referent) not in seen and not isinstance(referent, type | FunctionType | ModuleType):
            seen.add(id(referent))
            if is_live(referent):
                memo[id(referent)] = referent
            else:
                worklist += gc.get_referents(referent)
    try:
        set_state_attributes(copy, deepcopy(attributes, memo))
    except Exception as error:
        error.add_note(
            f"fsmcore: {get_state_name(prototype)} has shared = False, so each machine gets a deep copy of "
            "the graph's instance. Keep what cannot be copied on the class or the owner."
        )
        raise
    return copy
