"""Matching the graphs that a reloaded module builds to the earlier ones, by their names."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from types import ModuleType
from typing import Any, TypeAlias
from weakref import WeakSet

from _fsmcore.serialization.pickle_support import (
    count_graphs,
    find_module_graphs,
    record_reload,
    unregister_graphs,
)
from fsmcore.graph.base import GraphBase
from fsmcore.graph.graph import Graph
from fsmcore.graph.replacement import replace_graphs
from fsmcore.reloading.locations import Location, SequenceIndex, group_locations

Lineage: TypeAlias = WeakSet[Graph[Any]]
"""The versions of one graph. Machines and other modules keep the version that they were given."""

Lineages: TypeAlias = dict[str, list[Lineage]]


class GraphMatcher:
    """Replaces a module's graphs with their reloaded versions.

    `lineages` comes from the previous reload, and is None if the module has only been imported.
    """

    def __init__(
        self, module: ModuleType, locations: dict[Location, Any], lineages: Lineages | None, undo: ExitStack
    ) -> None:
        self._module, self._old_locations = module, group_locations(locations)
        self._old_counts = count_graphs(module)
        if lineages is None:
            groups = _group_by_name(find_module_graphs(module, {}))
            lineages = {name: [WeakSet([graph]) for graph in graphs] for name, graphs in groups.items()}
        self._lineages = lineages
        undo.callback(self._discard_new_graphs)

    def replace_all(self, locations: dict[Location, Any]) -> Lineages:
        """Replace every earlier graph that has a new version, or raise and replace none."""
        new_locations, counts = group_locations(locations), count_graphs(self._module)
        lineages, unmatched_names = dict(self._lineages), []
        replacements: dict[GraphBase[Any], Graph[Any]] = {}
        for name, graphs in _group_by_name(find_module_graphs(self._module, self._old_counts)).items():
            candidates = self._lineages.get(name, [])
            if len(candidates) == counts[name] - self._old_counts.get(name, 0) == 1:
                matches = [list(candidates[0])]
            else:
                matches = [
                    self._find_by_location(candidates, new_locations.get(id(graph), [])) for graph in graphs
                ]
            lineages[name] = []
            for new, versions in zip(graphs, matches, strict=True):
                replacements |= dict.fromkeys(versions, new)
                lineages[name].append(WeakSet([*versions, new]))
            if not all(matches) and any(old not in replacements for lineage in candidates for old in lineage):
                unmatched_names.append(name)
        replace_graphs(replacements)
        for old in replacements:
            record_reload(old, self._old_counts[old._compiled_graph.name])
        for name in unmatched_names:
            logging.getLogger("fsmcore").warning(
                "%s builds several graphs named %r, and reload could not match them all, so some machines "
                "keep their old graph. Give each graph its own name.",
                self._module.__name__,
                name,
            )
        return lineages

    def _find_by_location(self, candidates: list[Lineage], locations: list[Location]) -> list[Graph[Any]]:
        """Return the versions in the candidate whose first location matches. Later locations are aliases."""
        keyed = {location for location in locations if SequenceIndex not in map(type, location)}
        for lineage in candidates:
            for old in lineage:
                old_locations = self._old_locations.get(id(old), [])
                if old_locations[:1] == locations[:1] and not keyed.isdisjoint(old_locations):
                    return list(lineage)
        return []

    def _discard_new_graphs(self) -> None:
        """Unregister a failed reload's graphs. A traceback keeps them visible to pickles and `replace`."""
        for graph in find_module_graphs(self._module, self._old_counts):
            for inclusion in graph._builder.inclusions:
                inclusion.inner.graph._includers.discard(graph)
        unregister_graphs(self._module, self._old_counts)


def _group_by_name(graphs: Iterable[Graph[Any]]) -> dict[str, list[Graph[Any]]]:
    groups: dict[str, list[Graph[Any]]] = {}
    for graph in graphs:
        groups.setdefault(graph.name, []).append(graph)
    return groups
