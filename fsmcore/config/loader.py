"""Building a graph from a config."""

from __future__ import annotations

from typing import Any, TypeVar

from _fsmcore.core import Node
from _fsmcore.state import History
from fsmcore.config.name_resolution import OWNER_PARAMETERS, NameResolver
from fsmcore.config.source import ConfigSource
from fsmcore.config.state_tree import ConfigState, StateTree
from fsmcore.config.transitions import Transition, TransitionReader
from fsmcore.graph.base import GraphBase
from fsmcore.graph.builder import GraphBuilder, KeyedState
from fsmcore.graph.targets import Best, Choice, Pop, Push

GraphT = TypeVar("GraphT", bound=GraphBase[Any])


def build_graph(
    cls: type[GraphT], source: ConfigSource, names: NameResolver, graph_name: str | None = None
) -> GraphT:
    """Build a `cls` from the config in `source`. `graph_name` overrides the config's `id`."""
    graph: GraphT = _Loader(cls, source, names, graph_name).graph
    graph._builder.config, graph._builder.config_references = source.config, names.config_references
    return graph


class _Loader:
    """Builds `graph` from one config.

    In XState the machine is itself a state. If it uses features that `ANY` cannot express, it becomes a
    wrapper state. When the machine finishes, the wrapper exits to a top-level final state, so that the same
    actions run as in XState.
    """

    def __init__(self, cls: Any, source: ConfigSource, names: NameResolver, graph_name: str | None) -> None:
        self._source, self._names, self._tree = source, names, StateTree(source)
        self._reader, root = TransitionReader(source, self._tree, names), self._tree.root
        states = [state for state in self._tree.states if state.type != "history"]
        transitions = [transition for state in states for transition in self._reader.read_transitions(state)]
        name = root.config.get("id", "machine" if source.file is None else source.file.stem)

        self._final_states = [
            child for child in root.children if child.type == "final" and root.type != "parallel"
        ]
        self._is_wrapped = _needs_wrapper_state(root, transitions)
        top_level_states = (
            self._create_wrapper_states(name)
            if self._is_wrapped
            else [self._create_keyed_state(child) for child in root.children]
        )
        with source.locate_errors(()):
            self.graph = cls(graph_name or name, top_level_states, strict=False)
        self._builder: GraphBuilder[Any] = self.graph._builder
        self._root_node: Node = self._builder.compiled_graph.root
        self._nodes = {root: self._root_node.children[0] if self._is_wrapped else self._root_node}

        for config_state in states:
            self._add_state(config_state)
        if self._is_wrapped:
            self._add_final_edges()
        for config_state in states:
            initial = self._tree.get_initial(config_state)
            if initial is not None and config_state.type != "parallel":
                self._builder.set_initial(self._nodes[config_state], self._get_target(initial))
        for config_state in self._tree.states:
            self._get_target(config_state)  # This also validates history states that no transition targets.
        for transition in transitions:
            self._add_edge(transition)

    def _create_keyed_state(self, config_state: ConfigState) -> KeyedState:
        return KeyedState(
            config_state.key,
            self._names.resolve_state(config_state.key, config_state.extensions, config_state.key_path),
        )

    def _create_wrapper_states(self, name: str) -> list[KeyedState]:
        """Return the top-level states of a wrapped machine: the wrapper `name`, then the final states."""
        final_states = [self._create_keyed_state(state) for state in self._final_states]
        if self._tree.root.type == "parallel" and _can_finish(self._tree.root):
            final_states = [KeyedState("done", "done")]
        while name in [state.name for state in final_states]:
            name += "'"
        return [KeyedState(name, name), *final_states]

    def _add_state(self, config_state: ConfigState) -> None:
        node, extensions = self._nodes[config_state], config_state.extensions
        meta_path = (*config_state.key_path, "meta")
        if config_state.children and node is not self._root_node:
            # The classes of these final states are declared at the top level, so use bare names here.
            duplicated = self._final_states if config_state.parent is None else ()
            children: list[Any] = [
                KeyedState(child.key, child.key) if child in duplicated else self._create_keyed_state(child)
                for child in config_state.children
            ]
            with self._source.locate_errors(config_state.key_path[:2]):
                self._builder.nest(node, children, initial=None, parallel=config_state.type == "parallel")
            node.regions_first = node.parallel and not extensions.get("native")
            node.included = extensions.get("included", False)
        self._nodes.update(zip(config_state.children, node.children, strict=True))
        if config_state.type == "final":
            self._builder.mark_final([node])

        entry, exit = (
            (config_state.config.get(key), (*config_state.key_path, key)) for key in ("entry", "exit")
        )
        # XState exits a top-level final state immediately, whereas fsmcore stays in it.
        if node.final and node.parent is self._root_node:
            node.entry = self._names.resolve_actions(entry, exit)
        else:
            node.entry, node.exit = self._names.resolve_actions(entry), self._names.resolve_actions(exit)
        if "hold" in extensions:
            self._add_hold(node, extensions["hold"], (*meta_path, "hold"))
        buffers = self._source.require_table(extensions.get("buffer", {}), (*meta_path, "buffer"))
        for event, duration in buffers.items():
            key_path = (*meta_path, "buffer", event)
            kind = self._reader.resolve_kind(event, key_path)
            seconds = self._source.parse_seconds(duration, key_path)
            with self._source.locate_errors(key_path):
                (self._root_node if config_state.parent is None else node).add_buffer(kind, seconds)

    def _add_hold(self, node: Node, raw_value: object, key_path: Any) -> None:
        is_function_name = isinstance(raw_value, str | dict) and raw_value != "forever"
        until = (
            self._names.resolve_function(raw_value, key_path, OWNER_PARAMETERS)
            if is_function_name
            else self._source.parse_seconds(raw_value, key_path)
        )
        with self._source.locate_errors(key_path):
            self._builder.add_hold([node], until)

    def _add_final_edges(self) -> None:
        machine, *final_nodes = self._root_node.children
        self._builder.mark_final(final_nodes)
        for final_node, config_state in zip(
            final_nodes, self._final_states or [self._tree.root], strict=False
        ):
            edge_type = "done" if machine.parallel else "always"
            origin = self._source.get_origin(config_state.key_path)
            self._builder.add_edges(
                edge_type, [self._nodes[config_state]], final_node, origin=origin, force=True
            )

    def _get_target(self, config_state: ConfigState | None) -> Any:
        if config_state is None:
            return None
        if config_state.type != "history" or config_state.parent is None:
            return self._nodes[config_state]
        key_path, parent = (*config_state.key_path, "target"), self._nodes[config_state.parent]
        default = self._tree.resolve_target(config_state, config_state.config.get("target"), key_path)
        if default is not None and (default.type == "history" or not parent.contains(self._nodes[default])):
            raise self._source.create_error(
                key_path, f"a history's default must be a state inside {parent.name!r}."
            )
        refs: list[Any] = [parent, self._get_target(default)]
        return History(refs[0], deep=config_state.config.get("history") == "deep", default=refs[1])

    def _add_edge(self, transition: Transition) -> None:
        targets = {self._get_target(config_state): value for config_state, value in transition.targets}
        if len(targets) < len(transition.targets):
            raise self._source.create_error(transition.key_path, "two of its options are the same state.")
        source = self._nodes[transition.source]
        with self._source.locate_errors(transition.key_path):
            options_class = Best if transition.pick == "best" else Choice
            target: Any = next(iter(targets)) if transition.pick is None else options_class(targets)
            if transition.stack_operation is not None:
                target = Push(target) if transition.stack_operation == "push" else Pop()
            self._builder.add_edges(transition.edge_type, [source], target, **transition.edge_arguments)


def _needs_wrapper_state(root: ConfigState, transitions: list[Transition]) -> bool:
    """Return whether the machine `root` uses features that require a wrapper state."""
    return bool(
        root.type == "parallel"
        or any(root.config.get(key) for key in ("entry", "exit", "after"))
        or "hold" in root.extensions
        or len(root.children) < len(root.substates)
        or any(target is root for transition in transitions for target, _ in transition.targets)
    )


def _can_finish(config_state: ConfigState) -> bool:
    if config_state.type == "parallel":
        return all(map(_can_finish, config_state.children))
    return any(state.type == "final" for state in [config_state, *config_state.children])
