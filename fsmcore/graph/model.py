"""`GraphModel`: a graph's records, which diagrams, checks and `to_dict` read."""

from __future__ import annotations

from typing import Any

from _fsmcore.core import Cooldown, Edge, Node
from _fsmcore.state import NamedState
from fsmcore.graph.builder import GraphBuilder, get_descendants
from fsmcore.records import EdgeInfo, StateInfo, TargetInfo


class GraphModel:
    """The records of one graph, indexed by state path. The root has the path None."""

    def __init__(self, builder: GraphBuilder[Any]) -> None:
        compiled_graph = builder.resolve()
        nodes = [compiled_graph.root, *get_descendants(compiled_graph.root)]
        self.graph, self.name = compiled_graph.graph, compiled_graph.name
        self.config, self._config_references = builder.config, builder.collect_config_references()
        self._cooldown_groups: dict[Cooldown, int] = {}
        self.states_by_path = {_get_path(node): _create_state_info(node) for node in nodes}
        self.edges_by_path = {
            _get_path(node): [self.create_edge_info(edge) for edge in node.edges] for node in nodes
        }
        self.states = tuple(self.states_by_path.values())[1:]
        self.edges = tuple(edge for edges in self.edges_by_path.values() for edge in edges)

    def get_config_reference(self, value: object) -> Any:
        """Return the config entry that referred to `value`, or None if it was declared in Python."""
        return self._config_references.get(id(value), (None, None))[1]

    def get_ancestor_paths(self, path: str | None) -> list[str | None]:
        """Return `path` and the paths of its ancestors, innermost first, ending with None for the root."""
        return [None] if path is None else [path, *self.get_ancestor_paths(self.states_by_path[path].parent)]

    def is_terminal(self, path: str | None) -> bool:
        """Return whether `path` is a top-level final state, which takes no edges."""
        return self.states_by_path[path].final and self.states_by_path[path].parent is None

    def create_edge_info(self, edge: Edge) -> EdgeInfo:
        """Return the record of the compiled `edge`."""
        outcomes = edge.options or ([edge] if edge.target or edge.stack_operation else [])
        targets = [
            _create_target_info(outcome.target)._replace(
                value=outcome.weight, stack_operation=outcome.stack_operation
            )
            for outcome in outcomes
        ]
        cooldown = edge.cooldown
        return EdgeInfo(
            sort=edge.edge_type,
            source=_get_path(edge.source),
            from_any=edge.from_any,
            trigger=edge.guard if edge.edge_type == "when" else edge.trigger,
            targets=tuple(targets),
            pick=None if not edge.options else "best" if edge.best else "choice",
            guard=None if edge.edge_type == "when" else edge.guard,
            action=edge.action,
            not_before=edge.not_before,
            cooldown=0.0 if cooldown is None else cooldown.seconds,
            cooldown_group=None
            if cooldown is None
            else self._cooldown_groups.setdefault(cooldown, len(self._cooldown_groups)),
            force=edge.force,
            reenter=edge.reenter,
            xstate=edge.xstate,
            fallback=edge.fallback,
            file=edge.origin.file,
            line=edge.origin.line,
            clear_stack=edge.clear_stack,
        )


def get_graph_model(builder: GraphBuilder[Any]) -> GraphModel:
    """Return the model of the graph in `builder`, which is cached until the next edit."""
    model: GraphModel = builder.model or GraphModel(builder)
    builder.model = model
    return model


def _get_path(node: Node | None) -> str | None:
    return None if node is None or node.parent is None else node.path


def _create_target_info(node: Node | None) -> TargetInfo:
    if node is None or not node.history:
        return TargetInfo(_get_path(node))
    return TargetInfo(_get_path(node.parent), "deep" if node.deep else "shallow", _get_path(node.initial))


def _create_state_info(node: Node) -> StateInfo:
    # The last buffer declared for a kind applies, and `node.buffers` lists the newest first.
    durations = {(type(kind), kind): seconds for kind, seconds in reversed(node.buffers)}
    return StateInfo(
        name=node.name,
        path=node.path,
        state=None if type(node.declared) is NamedState else node.declared,
        parent=_get_path(node.parent),
        children=tuple(child.path for child in node.children),
        initial=None if node.initial is None else _create_target_info(node.initial),
        parallel=node.parallel,
        final=node.final,
        included=node.included,
        regions_first=node.regions_first,
        hold=node.hold,
        buffers=tuple((kind, seconds) for (_, kind), seconds in durations.items()),
        entry=node.entry,
        exit=node.exit,
    )
