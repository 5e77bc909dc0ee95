"""`Graph.check`: detection of unreachable states and of edges that can never be taken."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

from _fsmcore.state import State
from fsmcore.graph.labels import format_target, format_trigger
from fsmcore.graph.model import GraphModel
from fsmcore.records import EdgeInfo, TargetInfo


def check_graph(model: GraphModel) -> list[str]:
    """Return one message per finding: unreachable states first, then dead edges."""
    has_holds = any(state.hold is not None for state in model.states)
    dead_edges: dict[int, str] = {}  # Maps `id(edge)` to the reason that it is never taken.
    for path, edges in model.edges_by_path.items():
        for edge, earlier in _find_shadowed_edges(model, edges, has_holds):
            dead_edges[id(edge)] = f"is hidden by the one at {earlier.where}"
        if model.is_terminal(path):
            dead_edges |= {
                id(edge): "cannot fire: a final state at the top level takes no edges" for edge in edges
            }
    reachability = _Reachability(model, dead_edges)
    for edge in model.edges:
        if edge.sort == "done" and not reachability.can_finish(edge.source):
            dead_edges.setdefault(
                id(edge), "cannot fire: that state has no `run`, and reaches no final state"
            )
    unreachable_paths = [state.path for state in model.states if state.path not in reachability.reached]
    return [
        f"The state {path!r} is unreachable: no edge that can be taken leads to it."
        for path in unreachable_paths
    ] + [
        f"{edge.where}: the edge {_describe_edge(model, edge)} {dead_edges[id(edge)]}."
        for edge in model.edges
        if id(edge) in dead_edges
    ]


def _describe_edge(model: GraphModel, edge: EdgeInfo) -> str:
    source = "ANY" if edge.from_any else repr(edge.source)
    targets = " or ".join(repr(format_target(target)) for target in edge.targets)
    return f"{format_trigger(model, edge)!r} from {source}" + (f" to {targets}" if targets else "")


class _Reachability:
    """The states that are reachable from the initial state, assuming that any guard can pass."""

    def __init__(self, model: GraphModel, dead_edges: dict[int, str]) -> None:
        self._model = model
        self.reached: set[str | None] = set()
        self._started: set[str | None] = set()  # States entered through their default initial state.
        self._edges: list[EdgeInfo] = []
        self._mark_reached(None)
        self._enter_default(None)
        blocked_edges: list[EdgeInfo] = []  # `done` edges whose source is not yet known to finish.
        while self._edges:
            edge = self._edges.pop()
            if edge.sort == "done" and not self.can_finish(edge.source):
                blocked_edges.append(edge)
            elif id(edge) not in dead_edges:
                for target in edge.targets:
                    if target.stack_operation == "push":  # a new level starts at the top of the graph
                        self._enter_target(target, None)
                    elif target.path is not None:
                        self._enter_target(target, _find_transition_domain(model, edge.source, target.path))
            if not self._edges:
                self._edges = [blocked for blocked in blocked_edges if self.can_finish(blocked.source)]
                blocked_edges = [blocked for blocked in blocked_edges if not self.can_finish(blocked.source)]

    def can_finish(self, path: str | None) -> bool:
        """Return whether `done` edges of `path` can fire. If it is unreachable, use its structure alone."""
        state = self._model.states_by_path[path]
        cls = state.state if isinstance(state.state, type) else type(state.state)
        if getattr(cls, "run", State.run) is not State.run:
            return True
        return bool(state.children) and self._can_complete(path, path not in self.reached)

    def _can_complete(self, path: str | None, structure_only: bool) -> bool:
        state = self._model.states_by_path[path]
        if state.parallel:
            return all(self._can_complete(child, structure_only) for child in state.children)
        candidates = state.children or [path]
        return any(
            self._model.states_by_path[candidate].final and (structure_only or candidate in self.reached)
            for candidate in candidates
        )

    def _mark_reached(self, path: str | None) -> None:
        if path not in self.reached:
            self.reached.add(path)
            self._edges += self._model.edges_by_path[path]

    def _enter_target(self, target: TargetInfo, domain: str | None) -> None:
        """Mark the states that a transition enters between the active state `domain` and `target`."""
        ancestor_paths = self._model.get_ancestor_paths(target.default or target.path)
        for path in ancestor_paths[: ancestor_paths.index(domain)]:
            self._mark_reached(path)
            state = self._model.states_by_path[path]
            for region in state.children if state.parallel else ():
                if region not in ancestor_paths:
                    self._enter_default(region)
        self._enter_default(ancestor_paths[0])

    def _enter_default(self, path: str | None) -> None:
        if path in self._started:
            return
        self._started.add(path)
        self._mark_reached(path)
        state = self._model.states_by_path[path]
        if state.initial is None:
            for region in state.children:
                self._enter_default(region)
        elif state.initial.path == path and state.initial.default is None:  # It starts in its own history.
            self._enter_default(state.children[0])
        else:
            self._enter_target(state.initial, path)


def _find_transition_domain(model: GraphModel, source: str | None, target: str | None) -> str | None:
    """Return the innermost non-parallel proper ancestor of `source` and `target`, which bounds the exits."""
    source_ancestors = [
        path for path in model.get_ancestor_paths(source)[1:] if not model.states_by_path[path].parallel
    ]
    return next((path for path in model.get_ancestor_paths(target)[1:] if path in source_ancestors), None)


def _find_shadowed_edges(
    model: GraphModel, edges: list[EdgeInfo], has_holds: bool
) -> Iterator[tuple[EdgeInfo, EdgeInfo]]:
    """Yield `(edge, earlier)` for each of one state's `edges` that `earlier` always preempts."""
    preempting_edges: dict[object, list[EdgeInfo]] = {}
    timed_edges = [edge for edge in edges if edge.sort == "after" and not callable(edge.trigger)]
    untimed_edges = [edge for edge in edges if edge.sort not in ("after", "allow")]
    for edge in [*untimed_edges, *sorted(timed_edges, key=lambda edge: edge.trigger)]:
        kind = edge.trigger if edge.sort == "on" else None
        priority_group = (edge.sort, edge.from_any, kind, type(kind) if isinstance(kind, Enum) else None)
        predicate = edge.trigger if edge.sort == "when" else edge.guard
        candidates = preempting_edges.get((priority_group, id(None)), []) + preempting_edges.get(
            (priority_group, id(predicate)), []
        )
        earlier = next(
            (candidate for candidate in candidates if _opens_no_later(model, candidate, edge, has_holds)),
            None,
        )
        if earlier is not None:
            yield edge, earlier
        elif _always_preempts(model, edge):
            preempting_edges.setdefault((priority_group, id(predicate)), []).append(edge)


def _always_preempts(model: GraphModel, edge: EdgeInfo) -> bool:
    """Return whether `edge`, when open and with a passing guard, always preempts later edges."""
    values = [target.value for target in edge.targets if target.stack_operation != "pop"]
    if edge.cooldown or (edge.targets and not values):  # A pop edge is closed while the stack is empty.
        return False
    if edge.pick and not any(isinstance(value, float) and value > 0 for value in values):
        return False
    return edge.sort != "after" or (edge.guard is None and _exits_source(model, edge))


def _opens_no_later(model: GraphModel, earlier: EdgeInfo, later: EdgeInfo, has_holds: bool) -> bool:
    if earlier.not_before > later.not_before:
        return False
    if not has_holds or earlier.force:
        return True
    if not earlier.clear_stack and all(target.stack_operation == "push" for target in earlier.targets):
        return True  # A push exits no state, so no hold closes it.
    return (
        not later.force
        and later.sort != "after"
        and _get_exit_scope(model, earlier) == _get_exit_scope(model, later)
    )


def _exits_source(model: GraphModel, edge: EdgeInfo) -> bool:
    """Return whether every target of `edge` exits its source state."""
    return bool(edge.targets) and all(
        target.path is not None
        and target.stack_operation is None
        and (
            edge.reenter
            or edge.source not in model.get_ancestor_paths(target.path)
            or (edge.source == target.path and not edge.xstate and not target.history)
        )
        for target in edge.targets
    )


def _get_exit_scope(model: GraphModel, edge: EdgeInfo) -> object:
    """Return a key that is equal for two edges of one source if the same holds close both."""
    if not _exits_source(model, edge):
        return edge.targets, edge.reenter, edge.clear_stack
    return {
        _find_transition_domain(model, edge.source, target.path) for target in edge.targets
    }, edge.clear_stack
