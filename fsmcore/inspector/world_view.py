"""Capture of one world's state as JSON-serializable data for the client."""

from __future__ import annotations

from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from _fsmcore.core import Edge, Node, StateMachine
from _fsmcore.recorder import InspectorListener
from fsmcore.graph.model import GraphModel
from fsmcore.inspector.entity_details import SelectedEntity, build_entity_details, build_entity_row
from fsmcore.inspector.entity_groups import EntityGroup, MachineScope, build_entity_groups, find_machine
from fsmcore.inspector.protocol import View, parse_entity_id

PAGE_SIZE = 20
MAX_GRAPHS = 100
MAX_UNDECLARED_STATES = 200  # The limit applies only to states that no graph declares.
NO_GRAPH = 0


class WorldView(NamedTuple):
    """One capture: the JSON `data`, and the `model` of the displayed graph, which its diagram needs."""

    data: dict[str, Any]
    model: GraphModel | None


class WorldViewBuilder:
    """A builder of `WorldView`s for one world and one client. It also traces the selected entity."""

    def __init__(self, listener: InspectorListener, number: int) -> None:
        self.number, self._listener, self._selected = number, listener, SelectedEntity(None)
        self._graph_numbers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._graph_number_counter = count(NO_GRAPH + 1)
        self._selected_id: str | None = None

    def track_entity(self, world: MachineScope, view: View) -> bool:
        """Trace `view.entity`, and return whether it entered `view.pause_at` since the previous call."""
        machine = find_machine(world, parse_entity_id(view.entity))
        if view.entity != self._selected_id or (machine is not None and machine != self._selected.machine):
            self._selected_id, self._selected = view.entity, SelectedEntity(machine)
        machine = self._selected.machine  # A removed entity's machine is retained, to show its final state.
        self._listener.track_entity(
            world, machine if isinstance(machine, StateMachine) else None, self._selected.trace
        )
        return view.pause_at in self._selected.drain_entered_paths()

    def capture(self, world: MachineScope, view: View) -> WorldView:
        """Capture `view` of `world`. An exception from a user-defined name or repr is sent to the client."""
        header = {"world": self.number, "view": view._asdict()}
        try:
            data, model = self._capture_data(world, view)
        except Exception as error:
            data, model = {"error": f"{type(error).__name__}: {error}"}, None
        return WorldView(header | data, model)

    def _capture_data(self, world: MachineScope, view: View) -> tuple[dict[str, Any], GraphModel | None]:
        groups = dict(
            sorted((self._get_graph_number(group.graph), group) for group in build_entity_groups(world))
        )
        selected_machine = self._selected.machine
        if selected_machine is not None:
            graph_number = self._get_graph_number(selected_machine.graph)
            groups.setdefault(graph_number, EntityGroup(selected_machine.graph, {}))
        elif view.graph is not None and view.graph in groups:
            graph_number = view.graph
        else:
            graph_number = min(groups.keys() - {NO_GRAPH}, default=NO_GRAPH)
        group = groups.get(graph_number) or EntityGroup(None, {})
        model = None if group.graph is None else group.graph._get_model()
        declared = [] if model is None else [state.path for state in model.states]
        known = {None, *declared}
        undeclared = [path for path, _ in group.counts.most_common() if path not in known]
        listed_numbers = [*groups][:MAX_GRAPHS]
        return {
            "graphs": [
                [number, None if other.graph is None else other.graph.name, other.counts[None]]
                for number, other in groups.items()
                if number in listed_numbers or number == graph_number
            ],
            "graph": graph_number,
            "states": [
                [path, group.counts[path]] for path in [*declared, *undeclared[:MAX_UNDECLARED_STATES]]
            ],
            "fired": _get_fired_edge_keys(model, self._listener.drain_fired_edges()),
            "list": _build_entity_list(world, group, view),
            "entity": None
            if selected_machine is None
            else build_entity_details(world, self._selected, model),
        }, model

    def _get_graph_number(self, graph: Any) -> int:
        if graph is not None and graph not in self._graph_numbers:
            self._graph_numbers[graph] = next(self._graph_number_counter)
        return NO_GRAPH if graph is None else self._graph_numbers[graph]


def _build_entity_list(world: MachineScope, group: EntityGroup, view: View) -> dict[str, Any]:
    if view.id:
        match = find_machine(world, parse_entity_id(view.id))
        machines = [] if match is None else [match]
        total, page = len(machines), 0
    else:
        total = group.counts[view.state]
        page = min(view.page, max(total - 1, 0) // PAGE_SIZE)
        machines = group.list_machines(world, view.state, page * PAGE_SIZE, PAGE_SIZE)
    return {
        "total": total,
        "page": page,
        "size": PAGE_SIZE,
        "rows": [build_entity_row(world, machine) for machine in machines],
    }


def _get_fired_edge_keys(
    model: GraphModel | None, fired: set[Edge | tuple[object, str, str]]
) -> list[tuple[Any, ...]]:
    """Return the `(source, from_any, target)` key of each edge in `fired` that belongs to `model`'s graph."""
    if model is None:
        return []
    edge_keys: set[tuple[Any, ...]] = set()
    for edge in fired:
        if not isinstance(edge, Edge):
            edge_keys.update(_find_allow_edge_keys(model, *edge))
        elif (edge.target or edge.stack_operation) and (
            _find_root(edge.source) is model.graph._compiled_graph.root
        ):
            target = edge.target.parent if edge.target and edge.target.history else edge.target
            source = None if edge.source.parent is None else edge.source.path
            edge_keys.add((source, edge.from_any, None if target is None else target.path))
    return list(edge_keys)


def _find_root(node: Node) -> Node:
    return node if node.parent is None else _find_root(node.parent)


def _find_allow_edge_keys(
    model: GraphModel, graph: object, source: str, target: str
) -> list[tuple[Any, ...]]:
    """Return the key of the innermost `allow` edge from leaf `source` to leaf `target`, in a list, or []."""
    paths = {state.name: state.path for state in model.states} | {path: path for path in model.states_by_path}
    if graph is not model.graph or source not in paths or target not in paths:
        return []
    target_paths = model.get_ancestor_paths(paths[target])[:-1]
    return [
        (edge.source, edge.from_any, option.path)
        for path in model.get_ancestor_paths(paths[source])
        for edge in model.edges_by_path[path]
        for option in edge.targets
        if option.path in target_paths and edge.sort == "allow"
    ][:1]
