"""Copying a graph's states and edges into a state of another graph, or into an empty `CompiledGraph`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from _fsmcore.core import CompiledGraph, Cooldown, Edge, Node
from _fsmcore.errors import GraphError, SnapshotError


def get_subtree_height(node: Node) -> int:
    """Return the number of levels below `node`."""
    return max((1 + get_subtree_height(child) for child in node.children), default=0)


class _Copier:
    """Base class that copies nodes and edges into `compiled_graph`. `copies` maps originals to copies."""

    def __init__(self, compiled_graph: CompiledGraph, source_root: Node, container: Node) -> None:
        self._compiled_graph = compiled_graph
        self.copies = {source_root: container}
        self._cooldowns: dict[Cooldown, Cooldown] = {}

    def get_copy(self, node: Node) -> Node:
        return self.copies[node]

    def _copy_node(self, node: Node, parent: Node) -> None:
        copy = self.copies[node] = self._compiled_graph.declare_state(
            parent, node.name, node.declared, node.alias
        )
        copy.parallel, copy.final = node.parallel, node.final
        copy.included, copy.is_non_strict = node.included, node.is_non_strict
        copy.regions_first, copy.entry, copy.exit = node.regions_first, node.entry, node.exit
        if node.hold is not None:
            copy.set_hold(node.hold)

    def _copy_target(self, node: Node | None) -> Node | None:
        if node is not None and node.history and node.parent is not None:
            return self.get_copy(node.parent).create_history_node(node.deep, self._copy_target(node.initial))
        return None if node is None else self.get_copy(node)

    def _copy_edge(self, edge: Edge) -> Edge:
        cooldown = edge.cooldown
        options = [
            (self._copy_target(option.target), option.stack_operation, option.weight)
            for option in edge.options or ()
        ]
        return Edge(
            edge.edge_type,
            self.get_copy(edge.source),
            self._copy_target(edge.target),
            trigger=edge.trigger,
            guard=edge.guard,
            action=edge.action,
            from_any=edge.from_any,
            reenter=edge.reenter,
            force=edge.force,
            not_before=edge.not_before,
            cooldown=cooldown and self._cooldowns.setdefault(cooldown, Cooldown(cooldown.seconds)),
            options=options or None,
            best=edge.best,
            xstate=edge.xstate,
            fallback=edge.fallback,
            origin=edge.origin,
            stack_operation=edge.stack_operation,
            clear_stack=edge.clear_stack,
        )


class Inclusion(_Copier):
    """One copy of the frozen graph `inner`, under the node `container` of `outer`."""

    def __init__(self, inner: CompiledGraph, outer: CompiledGraph, container: Node) -> None:
        super().__init__(outer, inner.root, container)
        self.inner, self.container, self.own_buffers = inner, container, container.buffers[:]
        self.edges: set[Edge] = set()
        self._copy_children(inner.root)
        container.included, container.is_non_strict = True, not inner.strict
        for node, copy in self.copies.items():
            copy.initial = self._copy_target(node.initial)
            copy.buffers.extend(node.buffers)
            if not (node.final and node.depth == 1):  # A top-level final state takes no edges.
                edges = [self._copy_edge(edge) for edge in node.edges]
                copy.edges.extend(edges)
                self.edges.update(edges)

    def _copy_children(self, parent: Node) -> None:
        for node in parent.children:
            self._copy_node(node, self.copies[parent])
            self._copy_children(node)


class GraphCopy(_Copier):
    """A copy of `old` in `new`, with each included graph taken from `get_compiled_graph(graph)`.

    Whatever `old` added to an included state is applied to the state with the same path in the copy.
    """

    def __init__(
        self,
        old: CompiledGraph,
        new: CompiledGraph,
        inclusions: list[Inclusion],
        get_compiled_graph: Callable[[Any], CompiledGraph],
    ) -> None:
        super().__init__(new, old.root, new.root)
        self._get_compiled_graph, self._inclusions_by_container = (
            get_compiled_graph,
            {inclusion.container: inclusion for inclusion in inclusions},
        )
        self._included_nodes = {
            copy: (inclusion, node)
            for inclusion in inclusions
            for node, copy in inclusion.copies.items()
            if copy is not inclusion.container
        }
        self.new_inclusions: dict[Inclusion, Inclusion] = {}
        self._nodes: list[Node] = []
        self._copy_states(old.root)
        included_edges = {edge for inclusion in inclusions for edge in inclusion.edges}
        for node in self._nodes:
            if node.initial is not None and self._has_own_initial(node):
                self.get_copy(node).initial = self._copy_target(node.initial)
            for edge in [self._copy_edge(edge) for edge in node.edges if edge not in included_edges]:
                edge.source.edges.append(edge)

    def get_copy(self, node: Node) -> Node:
        """Return the node of the new graph that corresponds to `node`."""
        if node not in self.copies:
            inclusion, original = self._included_nodes[node]
            new_inclusion = self.new_inclusions[inclusion]
            try:
                self.copies[node] = new_inclusion.copies[new_inclusion.inner.find_saved_node(original.path)]
            except SnapshotError:
                raise self._create_conflict_error(
                    node, "refers to it, but the replacement removes it"
                ) from None
        return self.copies[node]

    def _copy_states(self, node: Node) -> None:
        self._nodes.append(node)
        inclusion = self._inclusions_by_container.get(node)
        if node in self._included_nodes:
            self._copy_additions(node, self._included_nodes[node][1])
        else:
            self.copies[node].buffers.extend(node.buffers if inclusion is None else inclusion.own_buffers)
        if inclusion is not None:
            inner = self._get_compiled_graph(inclusion.inner.graph)
            self.new_inclusions[inclusion] = Inclusion(inner, self._compiled_graph, self.get_copy(node))
        for child in node.children:
            if child not in self._included_nodes:
                if any(sibling.name == child.name for sibling in self._get_included_children(node)):
                    raise self._create_conflict_error(
                        node, f"puts {child.name!r} in it, but the replacement has a child of that name"
                    )
                self._copy_node(child, self.get_copy(node))
            self._copy_states(child)

    def _get_included_children(self, node: Node) -> list[Node]:
        return (
            self.get_copy(node).children
            if node in self._included_nodes or node in self._inclusions_by_container
            else []
        )

    def _copy_additions(self, node: Node, original: Node) -> None:
        if node.hold is not None and original.hold is None:
            if self.get_copy(node).hold is not None:
                raise self._create_conflict_error(node, "adds a hold to it, but the replacement has one too")
            self.get_copy(node).set_hold(node.hold)
        if (node.final and not original.final) or (node.children and not original.children):
            copy = self.get_copy(node)
            if copy.children or (copy.final and node.children):
                raise self._create_conflict_error(
                    node, "makes it final or adds children, which conflicts with the replacement"
                )
            copy.final, copy.parallel = node.final, node.parallel

    def _has_own_initial(self, node: Node) -> bool:
        return node not in self._inclusions_by_container and not (
            node in self._included_nodes and self._included_nodes[node][1].children
        )

    def _copy_target(self, node: Node | None) -> Node | None:
        history_parent = node.parent if node is not None and node.history else None
        if (
            history_parent is not None
            and history_parent.children
            and not self.get_copy(history_parent).children
        ):
            raise self._create_conflict_error(
                history_parent, "uses its history, but the replacement gives it no children"
            )
        return super()._copy_target(node)

    def _create_conflict_error(self, node: Node, problem: str) -> GraphError:
        return GraphError(
            f"Graph {self._compiled_graph.name!r} includes the state {node.path!r} and {problem}."
        )
