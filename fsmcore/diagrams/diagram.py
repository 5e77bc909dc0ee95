"""The format-independent model of a graph diagram: boxes and arrows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from _fsmcore.core import StateMachine, get_active_nodes
from fsmcore.graph.labels import format_edge, format_function, format_kind, format_seconds
from fsmcore.graph.model import GraphModel
from fsmcore.records import EdgeInfo, StateInfo, TargetInfo

ACTIVE_FILL, ACTIVE_LINE = "#ffe9a8", "#c77700"


class Box:
    """A state, or a pseudostate such as a history. `id` is generated, so it never needs escaping."""

    def __init__(self, id: str, name: str, parent: Box | None) -> None:
        self.id, self.name, self.parent = id, name, parent
        self.children: list[Box] = []
        self.initial: Box | None = None
        self.annotations: list[str] = []  # Lines for actions, the hold, buffers and targetless edges.
        self.parallel = self.final = self.active = self.pseudo = self.choice = False
        if parent is not None:
            parent.children.append(self)

    def walk(self) -> Iterator[Box]:
        """Yield this box and its descendants, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()

    def contains(self, other: Box) -> bool:
        """Return whether `other` is a descendant of this box."""
        return other.parent is not None and (other.parent is self or self.contains(other.parent))


class Diagram:
    """The boxes and arrows of the graph `name`. All edges from one box to another share an arrow."""

    def __init__(self, name: str) -> None:
        self.root = Box("top", name, None)
        self.arrows: dict[tuple[Box, Box], list[str]] = {}
        self.boxes: dict[str | None, Box] = {None: self.root}  # Keyed by state path.
        # Maps `(source path, from_any, target path)` to the arrows that represent those edges.
        self.routes: dict[tuple[str | None, bool, str | None], list[tuple[Box, Box]]] = {}


def build_diagram(model: GraphModel, fsm: StateMachine[Any, Any] | None) -> Diagram:
    """Build the diagram of `model`, with the active states of `fsm` highlighted."""
    if fsm is not None and not isinstance(fsm, StateMachine):
        raise TypeError(f"`fsm` must be a StateMachine, such as entity.fsm, not {fsm!r}.")
    if fsm is not None and fsm.graph is not model.graph:
        raise ValueError(f"{fsm!r} does not follow graph {model.name!r}, so its states cannot be marked.")
    active = set() if fsm is None else {node.path for node in get_active_nodes(fsm)}
    return _DiagramBuilder(model, active).diagram


class _DiagramBuilder:
    def __init__(self, model: GraphModel, active: set[str]) -> None:
        self.model, self.diagram = model, Diagram(model.name)
        self.boxes = self.diagram.boxes
        self.pseudostates: dict[object, Box] = {}
        for state in model.states:
            box = self.boxes[state.path] = Box(f"s{len(self.boxes)}", state.name, self.boxes[state.parent])
            box.parallel, box.final, box.active = state.parallel, state.final, state.path in active
            box.annotations += self.format_annotations(state)
        for path, box in self.boxes.items():
            initial = model.states_by_path[path].initial
            box.initial = None if initial is None else self.get_or_create_state_box(initial)
            for edge in [] if model.is_terminal(path) else model.edges_by_path[path]:
                self.add_edge(
                    self.get_or_create_pseudostate((box, "ANY"), "ANY", box) if edge.from_any else box, edge
                )
        if buffers := self.format_annotations(model.states_by_path[None]):
            self.get_or_create_pseudostate("buffers", buffers[0], self.diagram.root).annotations = buffers[1:]

    def format_annotations(self, state: StateInfo) -> list[str]:
        """Return the lines shown under the name of `state`: its actions, hold and buffers."""
        lines = [
            f"{event} / {format_function(self.model, action, 'action')}"
            for event, action in (("entry", state.entry), ("exit", state.exit))
            if action is not None
        ]
        if callable(state.hold):
            lines.append(f"hold until {format_function(self.model, state.hold, 'condition')}")
        elif state.hold is not None:
            lines.append(f"hold {format_seconds(state.hold)}")
        return lines + [
            f"buffer {format_kind(kind)} {format_seconds(duration)}" for kind, duration in state.buffers
        ]

    def get_or_create_pseudostate(self, key: object, name: str, parent: Box) -> Box:
        if key not in self.pseudostates:
            # Inside a parallel state, a pseudostate would look like a region.
            while parent.parallel and parent.parent is not None:
                parent = parent.parent
            self.pseudostates[key] = Box(f"p{len(self.pseudostates) + 1}", name, parent)
            self.pseudostates[key].pseudo = True
        return self.pseudostates[key]

    def get_or_create_target_box(self, source: Box, target: TargetInfo) -> Box | None:
        """Return the box that an arrow from `source` ends at, or None for an option that stays."""
        if target.stack_operation == "pop":
            parent = source.parent or source
            return self.get_or_create_pseudostate((parent, "pop"), "pop", parent)
        return None if target.path is None else self.get_or_create_state_box(target)

    def get_or_create_state_box(self, target: TargetInfo) -> Box:
        parent = self.boxes[target.path]
        if target.history is None:
            return parent
        name = ("H*" if target.history == "deep" else "H") + (f" of {parent.name}" if parent.parallel else "")
        box = self.get_or_create_pseudostate((parent, target.history, target.default), name, parent)
        if target.default is not None:
            self.diagram.arrows[box, self.boxes[target.default]] = ["default"]
        return box

    def add_edge(self, source: Box, edge: EdgeInfo) -> None:
        label = format_edge(self.model, edge)
        boxes = [self.get_or_create_target_box(source, target) for target in edge.targets]
        if edge.pick is not None:
            choice_box = self.get_or_create_choice_box(source, edge, boxes)
            first_arrow = self.add_arrow(source, choice_box, label)
            for option, box in zip(edge.targets, boxes, strict=True):
                if box is not None:
                    self.add_route(edge, option, first_arrow, self.get_endpoints(choice_box, box))
        elif boxes and boxes[0] is not None:
            self.add_route(edge, edge.targets[0], self.add_arrow(source, boxes[0], label))
        else:
            source.annotations.append(label)

    def add_arrow(self, source: Box, target: Box, label: str) -> tuple[Box, Box]:
        endpoints = self.get_endpoints(source, target)
        self.diagram.arrows.setdefault(endpoints, []).append(label)
        return endpoints

    def add_route(self, edge: EdgeInfo, target: TargetInfo, *arrows: tuple[Box, Box]) -> None:
        self.diagram.routes.setdefault((edge.source, edge.from_any, target.path), []).extend(arrows)

    def get_endpoints(self, source: Box, target: Box) -> tuple[Box, Box]:
        return self.get_endpoint(source, target), self.get_endpoint(target, source)

    def get_or_create_choice_box(self, source: Box, edge: EdgeInfo, boxes: list[Box | None]) -> Box:
        """Return the diamond for a `Choice` or `Best` edge. Siblings with equal options share one."""
        parent = source.parent or source
        options = tuple(
            zip(boxes, [self.format_option_value(edge, option) for option in edge.targets], strict=True)
        )
        if (parent, options) not in self.pseudostates:
            choice_box = self.get_or_create_pseudostate((parent, options), "", parent)
            choice_box.choice = True
            for target, label in options:
                self.add_arrow(
                    choice_box,
                    target or self.get_or_create_pseudostate((choice_box, None), "stay", parent),
                    label,
                )
        return self.pseudostates[parent, options]

    def format_option_value(self, edge: EdgeInfo, option: TargetInfo) -> str:
        value = option.value
        text = format_function(self.model, value, "function") if callable(value) else f"{value:g}"
        suffix = " (push)" if option.stack_operation == "push" else ""
        return f"{'score' if edge.pick == 'best' else 'weight'} {text}{suffix}"

    def get_endpoint(self, box: Box, other_end: Box) -> Box:
        """Return `box`, or a proxy inside it if it contains `other_end`: neither format draws such arrows."""
        return self.get_or_create_pseudostate(box, box.name, box) if box.contains(other_end) else box


def escape_unprintable(text: str) -> str:
    """Replace the unprintable characters of `text`, such as a newline, with Python escape sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
