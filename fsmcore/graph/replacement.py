"""`Graph.replace`: installing a new builder in a graph and in every graph that includes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from _fsmcore.core import replace_compiled_graph
from _fsmcore.serialization.pickle_support import reregister_states
from fsmcore.graph.base import GraphBase
from fsmcore.graph.builder import GraphBuilder, get_descendants


def replace_graphs(replacements: Mapping[GraphBase[Any], GraphBase[Any]]) -> None:
    """Replace each key with its value. All builders are created first, so an error changes no graph."""
    builders = _create_builders(replacements)
    watched_graphs = [graph for graph in replacements if graph._watched]
    # Included graphs come last, because a state instance is pickled through the innermost graph that has it.
    for graph, builder in reversed(builders.items()):
        old, graph._builder = graph._compiled_graph, builder
        for inclusion in builder.inclusions:
            inclusion.inner.graph._includers.add(graph)
        old_states, new_states = (
            [node.declared for node in get_descendants(version.root)]
            for version in (old, graph._compiled_graph)
        )
        reregister_states(graph, old_states, new_states)
        replace_compiled_graph(old, graph._compiled_graph)
    for graph in builders:
        graph._watched |= any(map(graph._builder.includes, watched_graphs))


def _create_builders(
    replacements: Mapping[GraphBase[Any], GraphBase[Any]],
) -> dict[GraphBase[Any], GraphBuilder[Any]]:
    """Return the new builder of each affected graph, ordered so that included graphs come first."""
    builders: dict[GraphBase[Any], GraphBuilder[Any]] = {}

    def build_replacement(graph: GraphBase[Any]) -> GraphBuilder[Any]:
        def get_included(inner: GraphBase[Any]) -> GraphBuilder[Any]:
            is_circular = inner is graph or inner._builder.includes(graph)
            return inner._builder if is_circular else get_builder(inner)

        source = replacements[graph]._builder
        source.resolve()
        builder = source.copy_to_graph(graph, graph._compiled_graph.name, get_included, frozen=True)
        builder.flatten_inclusions(graph)
        return builder

    def get_builder(graph: GraphBase[Any]) -> GraphBuilder[Any]:
        if graph in builders:
            return builders[graph]
        if graph in replacements:
            builders[graph] = build_replacement(graph)
        elif any(map(graph._builder.includes, replacements)):
            frozen = graph._compiled_graph.frozen
            builders[graph] = graph._builder.copy_to_graph(
                graph, graph._compiled_graph.name, get_builder, frozen=frozen
            )
        return builders.get(graph, graph._builder)

    queue, visited = list(replacements), set(replacements)
    for graph in queue:
        if get_builder(graph) is not graph._builder:
            includers = [outer for outer in graph._includers if outer not in visited]
            visited.update(includers)
            queue += includers
    return builders
