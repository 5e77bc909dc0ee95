"""Giving an Enum the members of its reloaded definition, while the existing members keep their identity."""

from __future__ import annotations

import enum
from contextlib import ExitStack
from enum import Enum
from types import MethodType
from typing import Any

from _fsmcore.errors import UsageError


def merge_members(old: type[Enum], new: type[Enum], undo: ExitStack) -> dict[str, Any]:
    """Move the added members of `new` to `old`, and return the attributes of `new` converted for `old`."""
    for member in old:  # Iteration skips aliases and flag combinations, which are allowed to change.
        if member._name_ not in new.__members__ or new[member._name_]._value_ != member._value_:
            raise UsageError(
                f"{old.__qualname__}.{member._name_} was removed, or no longer has the value "
                f"{member._value_!r}. reload can only add Enum members; with auto(), add them at the end. "
                "Restart the application to make other changes."
            )
    # Flags compare by identity, so the cached combinations stay. Complements depend on the set of flags.
    cached = {value: member for value, member in old._value2member_map_.items() if value == member._value_}
    for member in {id(member): member for member in (*old, *cached.values())}.values():
        undo.callback(_restore_attributes, member, vars(member).copy())
        vars(member).pop("_inverted_", None)
    members: dict[int, Enum] = {id(new[member._name_]): member for member in old}
    for value, member in new._value2member_map_.items():
        if value in cached:
            members.setdefault(id(member), cached[value])

    def convert_value(value: Any) -> Any:
        if type(value) is new and id(value) not in members:
            value.__class__ = vars(value)["__objclass__"] = old
        elif isinstance(value, enum.property) and "member" in vars(value):
            vars(value)["member"] = convert_value(vars(value)["member"])
        elif isinstance(value, MethodType) and value.__self__ is new:
            return MethodType(value.__func__, old)
        return members.get(id(value), value)

    for member in new.__members__.values():
        if id(member) in members:
            _copy_attributes(member, members[id(member)])
    attributes = {name: convert_value(value) for name, value in vars(new).items()}
    for name, base in ("_member_map_", {}), ("_value2member_map_", cached):
        attributes[name] = base | {key: convert_value(entry) for key, entry in attributes[name].items()}
    return attributes


def _copy_attributes(source: Enum, target: Enum) -> None:
    skipped = {"__objclass__", "_value_", "_inverted_"}
    if type(target).__hash__ is Enum.__hash__:  # It hashes `_name_`, and the member may be a dict key.
        skipped.add("_name_")
    vars(target).update({name: value for name, value in vars(source).items() if name not in skipped})


def _restore_attributes(member: Enum, attributes: dict[str, Any]) -> None:
    for name in vars(member).keys() - attributes.keys():
        del vars(member)[name]
    vars(member).update(attributes)
