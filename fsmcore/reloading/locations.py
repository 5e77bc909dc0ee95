"""Where a module holds its graphs and states: in variables, containers, attributes and graphs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from _fsmcore.state import State
from fsmcore.graph.builder import get_descendants
from fsmcore.graph.graph import Graph

MAX_LOCATION_LENGTH = 5

Location: TypeAlias = tuple[Hashable, ...]
"""A variable, followed by the keys, attribute names and indexes that lead from it to an object."""


class SequenceIndex(NamedTuple):
    """A step into a sequence or set. An insertion shifts it, so it does not identify an object."""

    value: int


def find_locations(module: ModuleType, variables: Iterable[str]) -> dict[Location, Any]:
    """Return the graphs and states reachable from `variables`, by location, in the order of `variables`."""
    found: dict[Location, Any] = {}
    visited: set[int] = set()

    def visit_value(location: Location, value: object) -> None:
        if issubclass(type(value), Graph | State):
            found[location] = value
        if len(location) < MAX_LOCATION_LENGTH and id(value) not in visited:
            for key, item in _get_items(value, module.__name__):
                visited.add(id(value))
                if type(item) not in (int, float, str):
                    visit_value((*location, key), item)

    for variable in variables:
        visit_value((variable,), vars(module).get(variable))
    return found


def group_locations(locations: dict[Location, Any]) -> dict[int, list[Location]]:
    """Return the locations of each object in `locations`, keyed by the object's id."""
    groups: dict[int, list[Location]] = {}
    for location, value in locations.items():
        groups.setdefault(id(value), []).append(location)
    return groups


def _get_items(value: Any, module_name: str) -> Iterable[tuple[Hashable, object]]:
    cls = type(value)  # `isinstance` would evaluate a lazy proxy.
    if issubclass(cls, dict | MappingProxyType):
        return list(value.items())
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return zip(value._fields, value, strict=False)
    if issubclass(cls, list | tuple | set | frozenset):
        return [(SequenceIndex(index), item) for index, item in enumerate(value)]
    if issubclass(cls, Graph):
        return [(node.path, node.declared) for node in get_descendants(value._compiled_graph.root)]
    if cls is SimpleNamespace or (value if issubclass(cls, type) else cls).__module__ == module_name:
        return list(getattr(value, "__dict__", {}).items())
    return ()
