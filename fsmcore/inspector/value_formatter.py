"""Formatting of application objects as short text, in time independent of their size."""

from __future__ import annotations

import collections
from collections import OrderedDict, deque
from contextlib import suppress
from dataclasses import fields, is_dataclass
from inspect import getattr_static, unwrap
from itertools import islice
from types import MemberDescriptorType
from typing import Any

from _fsmcore.terminal_text import truncate_text

MAX_DEPTH = 2
MAX_ITEMS = 6
MAX_TEXT_LENGTH = 120
MAX_REPR_LENGTH = 2000  # A longer repr may grow with the object, so `repr` is not called on that class again.
BRACKETS = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", deque: "[]"}


class ValueFormatter:
    """A bounded formatter. It traverses containers and dataclasses itself unless they define a `repr`."""

    def __init__(self) -> None:
        self._long_repr_types: set[type] = set()

    def format_value(self, value: object, depth: int = MAX_DEPTH) -> str:
        """Format `value` to `depth` levels of nesting. An exception from user code is returned as text."""
        try:
            return self._format_unguarded(value, depth)
        except Exception as error:
            return f"<repr raised {type(error).__name__}>"

    def _format_unguarded(self, value: Any, depth: int) -> str:
        cls = type(value)
        if cls is float:
            return f"{value:.6g}" if abs(value) < 1e5 else repr(round(value, 2))
        if cls in (str, bytes, bytearray):
            return truncate_text(repr(value[: MAX_TEXT_LENGTH + 1]), MAX_TEXT_LENGTH)
        if not _has_custom_repr(cls) and (container_text := self._format_container(value, depth)):
            return container_text
        if cls in self._long_repr_types or len(text := repr(value)) > MAX_REPR_LENGTH:
            self._long_repr_types.add(cls)
            return f"<{cls.__name__}>"
        return truncate_text(text, MAX_TEXT_LENGTH)

    def _format_container(self, value: Any, depth: int) -> str | None:
        cls, limit = type(value), MAX_ITEMS if depth else 0
        base: Any = OrderedDict if issubclass(cls, OrderedDict) else dict
        if issubclass(cls, dict):
            pairs = [*islice(base.items(value), limit)]
            items = [": ".join(self.format_value(element, depth - 1) for element in pair) for pair in pairs]
            return _join_in_brackets(cls, "{}", items, dict.__len__(value))
        if named_fields := _get_named_fields(value):
            items = [
                f"{name}={self.format_value(field_value, depth - 1)}"
                for name, field_value in named_fields[:limit]
            ]
            return _join_in_brackets(cls, "()", items, len(named_fields))
        for base, brackets in BRACKETS.items():
            if issubclass(cls, base):
                items = [
                    self.format_value(item, depth - 1) for item in [*islice(base.__iter__(value), limit)]
                ]
                return _join_in_brackets(cls, brackets, items, base.__len__(value))
        return None


def get_stored_attributes(owner: object) -> dict[str, object]:
    """Return the attributes, slots, swarm columns and class defaults of `owner`, by name.

    Properties are skipped, because they may have side effects.
    """
    values: dict[str, object] = {}
    with suppress(AttributeError):
        values |= object.__getattribute__(owner, "__dict__")
    for name, member in [item for cls in type(owner).__mro__[-2::-1] for item in vars(cls).items()]:
        is_stored = isinstance(member, MemberDescriptorType) or type(member).__module__ == "_fsmcore.swarming"
        is_default = not (name.startswith("_") or callable(member) or hasattr(type(member), "__get__"))
        if is_stored and not name.startswith("__"):
            with suppress(AttributeError):  # An unassigned slot raises this.
                values[name] = member.__get__(owner, type(owner))
        elif is_default:
            values.setdefault(name, getattr_static(owner, name))
    values.pop("fsm", None)
    return values


def _has_custom_repr(cls: type) -> bool:
    """Return whether `cls.__repr__` is written in Python, other than by `dataclasses` or `collections`."""
    code = getattr(unwrap(cls.__repr__), "__code__", None)
    return code is not None and code.co_filename not in ("<string>", collections.__file__)


def _get_named_fields(value: Any) -> list[tuple[str, object]]:
    cls = type(value)
    if is_dataclass(cls):
        stored = get_stored_attributes(value)
        return [
            (field.name, stored[field.name]) for field in fields(cls) if field.repr and field.name in stored
        ]
    return [*zip(getattr(cls, "_fields", ()), value, strict=False)] if issubclass(cls, tuple) else []


def _join_in_brackets(cls: type, brackets: str, items: list[str], count: int) -> str:
    overflow = [f"… {count - len(items):,} more" if items else "…"] if count > len(items) else []
    name = "" if cls in (list, tuple, dict) or (cls is set and count) else cls.__name__
    return f"{name}{brackets[0]}{', '.join(items + overflow)}{brackets[1]}"
