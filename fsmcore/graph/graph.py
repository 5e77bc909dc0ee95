"""`Graph`: the public API for declaring states and edges."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar, overload
from weakref import WeakSet

from _fsmcore.core import CompiledGraph, Cooldown
from _fsmcore.serialization.pickle_support import reduce_graph, register_graph
from _fsmcore.state import Owner, StateRef, check_callback
from fsmcore.graph.base import GraphBase
from fsmcore.graph.builder import ANY, EdgeTarget, GraphBuilder, SourceLocation, Target
from fsmcore.graph.model import GraphModel, get_graph_model
from fsmcore.graph.replacement import replace_graphs
from fsmcore.graph.targets import Pop, Push
from fsmcore.records import EdgeInfo, StateInfo

if TYPE_CHECKING:
    from os import PathLike
    from types import ModuleType

    from _fsmcore.core import Message, StateMachine, _Kind
    from _fsmcore.introspection_types import EdgeRuntimeInfo, Explanation
    from fsmcore.graph.explanation import EdgeEvaluator

__all__ = ["ANY", "Graph"]

Sources: TypeAlias = StateRef[Owner] | Sequence[StateRef[Owner]]
Event = TypeVar("Event")


class _EdgeOptions(NamedTuple):
    """The keyword options that all edge types share."""

    not_before: float
    cooldown: float
    force: bool
    reenter: bool
    clear_stack: bool


class Graph(GraphBase[Owner]):
    """The structure of a machine: built once, and shared by any number of machines.

    `states` are the top-level states, as instances, classes or bare names. The first is entered first,
    unless `initial` names another, a descendant or a `History`. In a `strict` graph, `change_state`,
    `revert` and `push_state` need an edge. A graph freezes when a machine first uses it.

    Guards and actions are called as `(owner, msg)`, where `msg` is None unless a message triggered the edge.
    A source may be a list of states. A target may be a `History`, a `Push`, a `Pop`, a `Choice`, a `Best`,
    or None to run the action alone. `reenter=True` exits and enters the source too, where the target is
    inside it. `clear_stack=True` also exits the states that are paused on the stack.

    An edge is closed until its source has been active for `not_before` seconds, for `cooldown` seconds
    after the machine last took it, and while it would exit a held state, unless it has `force=True`.
    """

    __module__ = "fsmcore"

    def __init__(
        self,
        name: str,
        states: Iterable[StateRef[Owner]],
        *,
        initial: Target[Owner] | None = None,
        strict: bool = True,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"A graph's name comes first and is a string, as in Graph('guard', [...]): {name!r}."
            )
        self._builder = GraphBuilder(CompiledGraph(self, name, strict), states, initial)
        self._includers = WeakSet()
        register_graph(self)

    @classmethod
    def from_dict(
        cls, config: Mapping[str, Any], names: Mapping[str, Any] | ModuleType | None = None
    ) -> Self:
        """Build a graph from an XState 5 machine config. It is not strict.

        `names` provides the states, guards and actions that the config refers to.
        """
        # Imported lazily, to keep `import fsmcore` fast.
        from fsmcore.config.loader import build_graph
        from fsmcore.config.name_resolution import NameResolver
        from fsmcore.config.source import ConfigSource

        source = ConfigSource(config)
        source.caller = _get_caller_location()
        return build_graph(cls, source, NameResolver(source, names))

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        names: Mapping[str, Any] | ModuleType | None = None,
        *,
        watch: bool = False,
    ) -> Self:
        """Build a graph from a `.json` or `.toml` file, as `from_dict` does.

        With `watch=True`, each edit of the file replaces the graph. An invalid edit is logged and ignored.
        """
        from fsmcore.config.file_watcher import load_graph

        return load_graph(cls, path, names, on_change=cls.replace if watch else None)

    @property
    def name(self) -> str:
        """The name of the graph in errors and diagrams."""
        return self._compiled_graph.name

    @property
    def strict(self) -> bool:
        """Whether `change_state`, `revert` and `push_state` need an edge."""
        return self._compiled_graph.strict

    @property
    def states(self) -> tuple[StateInfo, ...]:
        """A record of each state, in declared order, parents first."""
        return self._get_model().states

    @property
    def edges(self) -> tuple[EdgeInfo, ...]:
        """A record of each edge: those from `ANY`, and then each state's in the order that they are tried."""
        return self._get_model().edges

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_graph(self)  # Pickle, `copy` and `deepcopy` all treat a graph by reference.

    def nest(
        self,
        parent: StateRef[Owner],
        children: Iterable[StateRef[Owner]],
        *,
        initial: Target[Owner] | None = None,
        parallel: bool = False,
    ) -> None:
        """Declare `children` inside `parent`. One is active at a time, or with `parallel` all of them."""
        self._builder.nest(parent, children, initial, parallel)

    def final(self, *states: StateRef[Owner]) -> None:
        """Mark states as final. Entering one completes its parent; at the top level it takes no edges."""
        self._builder.mark_final([self._builder.get_node(state) for state in states])

    def include(
        self, name: StateRef[Owner], graph: Graph[Owner], parent: StateRef[Owner] | None = None
    ) -> None:
        """Declare the state `name`, at the top or in `parent`, with another graph's states and edges inside.

        In the copy, `ANY` matches any state inside `name`, and a top-level final state finishes `name`. An
        existing state `name` without children is reused. `graph` freezes, and replacing it later also
        updates this graph.
        """
        if not isinstance(graph, Graph):
            raise TypeError(f"include takes a name and then a Graph, not {graph!r}.")
        self._builder.include(name, graph._builder, parent)
        graph._includers.add(self)

    def hold(self, state: Sources[Owner], *, until: float | Callable[[Owner], object]) -> None:
        """Close every edge that would exit `state`, for `until` seconds or until `until(owner)` is true.

        A closed edge does not run its action either. Edges with `force=True`, and `change_state`, ignore it.
        """
        nodes = [self._builder.get_node(ref) for ref in self._normalize_sources(state)]
        if callable(until):
            check_callback(until, "The `until` of a hold", ("owner",))
        self._builder.add_hold(nodes, until)

    def buffer(self, kind: _Kind, seconds: float) -> None:
        """Buffer unhandled messages of `kind` for up to `seconds`, and retry them during that time."""
        self._builder.get_source_node(ANY).add_buffer(kind, seconds)
        self._builder.invalidate_caches()

    def allow(
        self, source: Sources[Owner], *targets: Target[Owner] | Push[Owner] | Pop, clear_stack: bool = False
    ) -> None:
        """Let `change_state`, `revert` and `push_state` go from `source`, or from `ANY`, to each target.

        Here `Push`, `Pop` and `clear_stack` only describe the call, for diagrams.
        """
        nodes = [self._builder.get_source_node(ref) for ref in self._normalize_sources(source)]
        if not targets:
            raise self._builder.create_error(
                f"allow({nodes[0].name!r}) names no target. Write allow(source, target, ...)."
            )
        origin = _get_caller_location()
        self._builder.attach_edges(
            [
                self._builder.create_edge("allow", node, target, origin=origin, clear_stack=clear_stack)
                for node in nodes
                for target in targets
            ]
        )

    @overload
    def on(
        self,
        source: Sources[Owner],
        kind: type[Event],
        target: EdgeTarget[Owner],
        *,
        guard: Callable[[Owner, Message[Event]], object] | None = None,
        action: Callable[[Owner, Message[Event]], object] | None = None,
        not_before: float = 0.0,
        cooldown: float = 0.0,
        force: bool = False,
        reenter: bool = False,
        clear_stack: bool = False,
    ) -> None: ...
    @overload
    def on(
        self,
        source: Sources[Owner],
        kind: str | int | Enum,
        target: EdgeTarget[Owner],
        *,
        guard: Callable[[Owner, Message], object] | None = None,
        action: Callable[[Owner, Message], object] | None = None,
        not_before: float = 0.0,
        cooldown: float = 0.0,
        force: bool = False,
        reenter: bool = False,
        clear_stack: bool = False,
    ) -> None: ...
    def on(
        self,
        source: Sources[Owner],
        kind: _Kind,
        target: EdgeTarget[Owner],
        *,
        guard: Callable[[Owner, Message], object] | None = None,
        action: Callable[[Owner, Message], object] | None = None,
        not_before: float = 0.0,
        cooldown: float = 0.0,
        force: bool = False,
        reenter: bool = False,
        clear_stack: bool = False,
    ) -> None:
        """Go from `source`, or from `ANY`, to `target` on a message of `kind`, if `guard` passes."""
        self._declare_edges(
            "on",
            source,
            target,
            kind,
            guard,
            action,
            _EdgeOptions(not_before, cooldown, force, reenter, clear_stack),
        )

    def after(
        self,
        source: Sources[Owner],
        seconds: float | Callable[[Owner], float],
        target: EdgeTarget[Owner],
        *,
        guard: Callable[[Owner, Message | None], object] | None = None,
        action: Callable[[Owner, Message | None], object] | None = None,
        not_before: float = 0.0,
        cooldown: float = 0.0,
        force: bool = False,
        reenter: bool = False,
        clear_stack: bool = False,
    ) -> None:
        """Go from `source` to `target` once it has been active for `seconds`, if `guard` then passes.

        `seconds` may be a `function(owner)`, which is called once, after the source's `enter`.
        """
        if callable(seconds):
            check_callback(seconds, "The delay of `after`", ("owner",))
        self._declare_edges(
            "after",
            source,
            target,
            seconds,
            guard,
            action,
            _EdgeOptions(not_before, cooldown, force, reenter, clear_stack),
        )

    def when(
        self,
        source: Sources[Owner],
        condition: Callable[[Owner], object],
        target: EdgeTarget[Owner],
        *,
        action: Callable[[Owner, Message | None], object] | None = None,
        not_before: float = 0.0,
        cooldown: float = 0.0,
        force: bool = False,
        reenter: bool = False,
        clear_stack: bool = False,
    ) -> None:
        """Go from `source` (or `ANY`) to `target` if `condition(owner)` is true at an update's start."""
        check_callback(condition, "The condition of `when`", ("owner",))
        self._declare_edges(
            "when",
            source,
            target,
            None,
            condition,
            action,
            _EdgeOptions(not_before, cooldown, force, reenter, clear_stack),
        )

    def always(
        self,
        source: Sources[Owner],
        target: EdgeTarget[Owner],
        *,
        guard: Callable[[Owner, Message | None], object] | None = None,
        action: Callable[[Owner, Message | None], object] | None = None,
        not_before: float = 0.0,
        cooldown: float = 0.0,
        force: bool = False,
        reenter: bool = False,
        clear_stack: bool = False,
    ) -> None:
        """Go to `target` as soon as `guard` passes. It is evaluated after each transition and message."""
        self._declare_edges(
            "always",
            source,
            target,
            None,
            guard,
            action,
            _EdgeOptions(not_before, cooldown, force, reenter, clear_stack),
        )

    def done(
        self,
        source: Sources[Owner],
        target: EdgeTarget[Owner],
        *,
        guard: Callable[[Owner, Message | None], object] | None = None,
        action: Callable[[Owner, Message | None], object] | None = None,
        not_before: float = 0.0,
        cooldown: float = 0.0,
        force: bool = False,
        reenter: bool = False,
        clear_stack: bool = False,
    ) -> None:
        """Go to `target` when the source's `run` returns, or its final child (in each region) is entered."""
        self._declare_edges(
            "done",
            source,
            target,
            None,
            guard,
            action,
            _EdgeOptions(not_before, cooldown, force, reenter, clear_stack),
        )

    def replace(self, other: Graph[Owner]) -> None:
        """Replace the states and edges with those of `other`. Running machines migrate by their next frame.

        States match by path, and running timers keep their due times. Removed states exit, and new ones
        enter. This graph keeps its name and freezes; `other` is not modified. Graphs that include this one
        are updated too.
        """
        if not isinstance(other, Graph):
            raise TypeError(f"replace takes a Graph, not {other!r}.")
        if other is not self:
            replace_graphs({self: other})

    def check(self) -> list[str]:
        """List unreachable states, `done` edges that cannot fire, and edges hidden by an earlier one."""
        from fsmcore.graph.checks import check_graph

        return check_graph(self._get_model())

    def to_dict(self) -> dict[str, Any]:
        """Return an XState 5 machine config for `from_dict`. Raise if a config cannot express the graph."""
        from fsmcore.config.writer import build_config

        return build_config(self._get_model())

    def to_mermaid(self, fsm: StateMachine[Any, Any] | None = None) -> str:
        """Return a Mermaid state diagram of the graph, with the active states of `fsm` highlighted."""
        from fsmcore.diagrams import diagram, mermaid  # Imported lazily, to keep `import fsmcore` fast.

        return mermaid.render_diagram(diagram.build_diagram(self._get_model(), fsm))

    def to_dot(self, fsm: StateMachine[Any, Any] | None = None) -> str:
        """Return the graph in Graphviz's DOT language, with the active states of `fsm` highlighted."""
        from fsmcore.diagrams import diagram, dot

        return dot.render_diagram(diagram.build_diagram(self._get_model(), fsm))

    def _repr_markdown_(self) -> str:
        """Return the Markdown that Jupyter displays for the graph."""
        return f"```mermaid\n{self.to_mermaid()}```"

    def _explain(
        self,
        heading: str,
        edge_infos: list[EdgeRuntimeInfo],
        freeze_remaining: float,
        evaluate: EdgeEvaluator,
    ) -> Explanation:
        from fsmcore.graph.explanation import build_explanation

        return build_explanation(self._get_model(), heading, edge_infos, freeze_remaining, evaluate)

    def _get_model(self) -> GraphModel:
        return get_graph_model(self._builder)

    def _normalize_sources(self, sources: Sources[Owner]) -> list[StateRef[Owner]]:
        refs: list[Any] = list(sources) if isinstance(sources, list | tuple) else [sources]
        if not refs:
            raise self._builder.create_error("the list of sources is empty. Name at least one state.")
        return refs

    def _declare_edges(
        self,
        edge_type: str,
        sources: Sources[Owner],
        target: EdgeTarget[Owner],
        trigger: object,
        guard: Callable[..., object] | None,
        action: Callable[..., object] | None,
        options: _EdgeOptions,
    ) -> None:
        accepts_any = edge_type in ("on", "when", "always")
        get_node = self._builder.get_source_node if accepts_any else self._builder.get_node
        nodes = list(dict.fromkeys(get_node(source) for source in self._normalize_sources(sources)))
        for role, function in (("guard", None if edge_type == "when" else guard), ("action", action)):
            if function is not None:
                check_callback(function, f"The {role} of an edge", ("owner", "msg"))
        cooldown = Cooldown(options.cooldown)
        edge_arguments = options._asdict() | {"cooldown": cooldown if cooldown.seconds else None}
        edge_arguments |= {"trigger": trigger, "guard": guard, "action": action}
        self._builder.add_edges(edge_type, nodes, target, origin=_get_caller_location(), **edge_arguments)

    def _compile(self) -> CompiledGraph:
        return self._builder.compile()


def _get_caller_location() -> SourceLocation:
    """Return the file and line of the innermost caller outside this module."""
    frame = sys._getframe()
    while frame.f_globals is globals() and frame.f_back is not None:
        frame = frame.f_back
    return SourceLocation(frame.f_code.co_filename, frame.f_lineno)
