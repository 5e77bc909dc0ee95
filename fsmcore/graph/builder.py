"""`GraphBuilder`: declaration, lookup and validation of a graph's states and edges."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from copy import copy
from enum import Enum
from typing import Any, Final, Generic, NamedTuple, TypeAlias

from _fsmcore.core import CompiledGraph, Edge, Node, check_state_ref, is_state_ref
from _fsmcore.errors import GraphError, format_name_suggestion
from _fsmcore.state import History, NamedState, Owner, StateRef, get_state_name
from fsmcore.graph.inclusion import GraphCopy, Inclusion, get_subtree_height
from fsmcore.graph.targets import Best, Options, Pop, Push

MAX_NESTING_DEPTH = 64


class _Any(Enum):
    """The type of `ANY`, the edge source that matches every active state."""

    ANY = "ANY"

    def __repr__(self) -> str:
        return "ANY"


ANY: Final = _Any.ANY
"""The edge source that matches every active state."""

Target: TypeAlias = StateRef[Owner] | History[Owner]
EdgeTarget: TypeAlias = StateRef[Owner] | History[Owner] | Push[Owner] | Pop | Options[Owner] | None


class SourceLocation(NamedTuple):
    """The file and line of an edge's declaration."""

    file: str
    line: int


class KeyedState(NamedTuple):
    """A state, and the config key to declare it under."""

    name: str
    state: Any


class GraphBuilder(Generic[Owner]):
    """The mutable definition of a graph, stored in a `CompiledGraph`. A call that raises changes nothing.

    Internal callers may pass a `Node` for any parameter that takes a state.
    """

    def __init__(
        self, compiled_graph: CompiledGraph, states: Iterable[StateRef[Owner]], initial: Target[Owner] | None
    ) -> None:
        self.compiled_graph = compiled_graph
        self._initials: dict[Node, Target[Owner]] = {}
        self._nested: set[Node] = set()
        self.inclusions: list[Inclusion] = []
        self.config: Any = None  # The config that the graph was loaded from. An edit resets it.
        self.model: Any = None  # The cached `GraphModel`. An edit resets it.
        # Maps `id(value)` to `value` and the config entry that referred to it.
        self.config_references: dict[int, tuple[object, Any]] = {}
        self._declare(compiled_graph.root, states, initial)

    def set_initial(self, parent: Node, initial: Target[Owner]) -> None:
        """Set the initial state of `parent`, whose children are already declared."""
        self._initials[parent] = initial

    def copy_to_graph(
        self, graph: object, name: str, get_builder: Callable[[Any], GraphBuilder[Any]], *, frozen: bool
    ) -> GraphBuilder[Owner]:
        """Return a copy of this builder for `graph`, copying included graphs from `get_builder(included)`."""
        clone = copy(self)
        clone.compiled_graph = CompiledGraph(graph, name, self.compiled_graph.strict)
        clone._initials, clone._nested = {}, set()
        graph_copy = GraphCopy(
            self.compiled_graph,
            clone.compiled_graph,
            self.inclusions,
            lambda inner: get_builder(inner).compiled_graph,
        )
        clone.config_references, clone.model = dict(self.config_references), None
        clone.inclusions = [*graph_copy.new_inclusions.values()]
        if get_subtree_height(clone.compiled_graph.root) > MAX_NESTING_DEPTH:
            raise clone.create_error(
                f"what it includes would nest it more than {MAX_NESTING_DEPTH} deep, the limit."
            )

        def map_reference(ref: Any) -> Any:
            if isinstance(ref, History):
                return History(map_reference(ref.state), deep=ref.deep, default=map_reference(ref.default))
            return graph_copy.get_copy(ref) if isinstance(ref, Node) else ref

        if frozen:
            clone.compiled_graph.freeze()
        else:
            clone._nested = set(map(map_reference, self._nested))
            clone._initials = {
                map_reference(node): map_reference(ref) for node, ref in self._initials.items()
            }
        return clone

    def includes(self, graph: object) -> bool:
        """Return whether this graph includes `graph`, directly or transitively."""
        included_graphs = {inclusion.inner.graph for inclusion in self.inclusions}
        return graph in included_graphs or any(inner._builder.includes(graph) for inner in included_graphs)

    def flatten_inclusions(self, graph: object) -> None:
        """Convert inclusions that lead to `graph` to plain states, so that `graph` cannot include itself."""
        for inner in {inclusion.inner.graph for inclusion in self.inclusions}:
            if inner is graph or inner._builder.includes(graph):
                self.config_references |= inner._builder.collect_config_references()
                self.inclusions = [
                    inclusion for inclusion in self.inclusions if inclusion.inner.graph is not inner
                ]

    def collect_config_references(self) -> dict[int, tuple[object, Any]]:
        """Return the `config_references` of this graph and of every graph that it includes."""
        config_references = dict(self.config_references)
        for graph in dict.fromkeys(inclusion.inner.graph for inclusion in self.inclusions):
            config_references |= graph._builder.collect_config_references()
        return config_references

    def nest(
        self,
        parent: StateRef[Owner],
        children: Iterable[StateRef[Owner]],
        initial: Target[Owner] | None,
        parallel: bool,
    ) -> None:
        """Declare `children` in `parent`, ordered before any graphs already included there."""
        node = self.get_node(parent)
        included_children = node.children[:]
        if node in self._nested or node.included or not all(child.included for child in included_children):
            raise self.create_error(
                f"{node.name!r} has its children already. List them all in one call to nest."
            )
        self._check_not_final(node)
        if parallel and initial is not None:
            raise self.create_error(
                f"{node.name!r} is parallel and enters every region, so it takes no `initial`."
            )
        if node.depth >= MAX_NESTING_DEPTH:
            raise self.create_error(
                f"{node.name!r} is nested {MAX_NESTING_DEPTH} deep, which is the limit. Flatten it."
            )
        self._declare(node, children, initial)
        node.children[:] = node.children[len(included_children) :] + included_children
        node.parallel, node.initial = parallel, None  # An earlier `resolve` may have set `initial`.
        self._nested.add(node)
        self.invalidate_caches()

    def include(
        self, name: StateRef[Owner], inner: GraphBuilder[Owner], parent: StateRef[Owner] | None
    ) -> None:
        """Declare or find the state `name` in `parent`, and copy the graph `inner` into it."""
        if inner is self or inner.includes(self.compiled_graph.graph):
            raise self.create_error(
                f"including {inner.compiled_graph.name!r} would put this graph inside itself."
            )
        parent_node = self.get_source_node(ANY) if parent is None else self.get_node(parent)
        check_state_ref(name)
        container = next(
            (node for node in self._find_matching_nodes(name) if node.parent is parent_node), None
        )
        if parent is None and isinstance(name, str) and "/" in name and not self._find_matching_nodes(name):
            container = self.get_node(name)
            parent_node = container.parent or parent_node
        if container is not None and container.children:
            raise self.create_error(
                f"{container.path!r} has its children already. "
                f"Include {inner.compiled_graph.name!r} elsewhere."
            )
        self._check_not_final(container or parent_node)
        if parent_node.depth + 1 + get_subtree_height(inner.resolve().root) > MAX_NESTING_DEPTH:
            raise self.create_error(
                f"including {inner.compiled_graph.name!r} would nest it more than {MAX_NESTING_DEPTH} deep, "
                "the limit."
            )
        if container is None:
            self._declare(parent_node, [name], None)
            container = parent_node.children[-1]
        self.inclusions.append(Inclusion(inner.compile(), self.compiled_graph, container))
        self.invalidate_caches()

    def mark_final(self, nodes: list[Node]) -> None:
        """Mark `nodes` as final states."""
        for node in nodes:
            if node.children:
                raise self.create_error(
                    f"{node.name!r} has children, so it cannot be final. Make one of them final."
                )
        for node in nodes:
            node.final = True
        self.invalidate_caches()

    def add_hold(self, nodes: list[Node], until: float | Callable[[Owner], object]) -> None:
        """Give each of `nodes` the hold `until`, which is seconds or a predicate of the owner."""
        for node in nodes:
            if node.hold is not None:
                raise self.create_error(f"{node.path!r} has a hold already. Put both rules in one function.")
        for node in nodes:
            node.set_hold(until)
        self.invalidate_caches()

    def add_edges(
        self, edge_type: str, sources: list[Node], target: EdgeTarget[Owner] | Node, **edge_arguments: Any
    ) -> None:
        """Add an edge from each of `sources`. `edge_arguments` are passed to `Edge`, and include `origin`."""
        if edge_arguments.get("not_before") and (
            edge_arguments.get("from_any") or self.compiled_graph.root in sources
        ):
            raise self.create_error(
                "not_before counts from when its source was entered, and ANY is never entered."
            )
        self.attach_edges(
            [self.create_edge(edge_type, source, target, **edge_arguments) for source in sources]
        )

    def create_edge(
        self, edge_type: str, source: Node, target: EdgeTarget[Owner] | Node, **edge_arguments: Any
    ) -> Edge:
        """Return an edge from `source` to `target`, without adding it to the graph."""

        def resolve_target(ref: object) -> tuple[Node | None, str | None]:
            """Return the node that `ref` leads to, and its stack operation."""
            if isinstance(ref, Push):
                return self.get_target_node(ref.state, source), "push"
            if isinstance(ref, Pop):
                return None, "pop"
            if ref is Pop:
                raise TypeError("The target must be an instance, not the class Pop. Write Pop().")
            if ref is None and edge_type != "allow":
                return None, None
            return self.get_target_node(ref, source), None

        edge_arguments.setdefault("from_any", source.parent is None)
        if not isinstance(target, Options):
            node, stack_operation = resolve_target(target)
            return Edge(edge_type, source, node, stack_operation=stack_operation, **edge_arguments)
        options = [(*resolve_target(ref), value) for ref, value in target._options]
        return Edge(edge_type, source, None, options=options, best=isinstance(target, Best), **edge_arguments)

    def attach_edges(self, edges: list[Edge]) -> None:
        """Add `edges` to their sources. Call this after all validation, so that an error changes nothing."""
        for edge in edges:
            edge.source.edges.append(edge)
        self.invalidate_caches()

    def invalidate_caches(self) -> None:
        """Discard the cached `config` and `model` after an edit."""
        self.config = self.model = None

    def compile(self) -> CompiledGraph:
        """Resolve, freeze and return the compiled graph."""
        if not self.compiled_graph.frozen:
            self.resolve().freeze()
        return self.compiled_graph

    def create_error(self, problem: str) -> GraphError:
        """Return a `GraphError` whose message is `problem`, prefixed with the graph's name."""
        return GraphError(f"In graph {self.compiled_graph.name!r}: {problem}")

    def _declare(
        self, parent: Node, states: Iterable[StateRef[Owner]], initial: Target[Owner] | None
    ) -> None:
        if is_state_ref(states):
            raise TypeError(f"Expected a list of states, not the single {get_state_name(states)!r}.")
        if isinstance(states, set | frozenset):
            raise TypeError("Expected a list of states, not a set: their order decides which comes first.")
        refs: list[Any] = []
        # Maps each sibling name to the Enum classes that declare it, with None for a non-Enum declaration.
        enums: dict[str, set[type | None]] = {}
        for sibling in parent.children:
            enums.setdefault(sibling.name, set()).add(_get_enum_class(sibling.alias))
        for ref in states:
            if not isinstance(ref, KeyedState):
                check_state_ref(ref)
            name = get_state_name(ref)
            if ref is ANY:
                raise self.create_error("ANY is not a state. Use it only as the source of an edge.")
            enum, existing_enums = _get_enum_class(ref), enums.setdefault(name, set())
            if existing_enums and (enum is None or existing_enums & {enum, None}):
                raise self.create_error(
                    f"the name {name!r} is used twice under one parent. List each state once, and give each "
                    "instance of a class its own `name`."
                )
            existing_enums.add(enum)
            refs.append(ref)
        if not refs:
            owner = "the graph" if parent.parent is None else repr(parent.name)
            raise self.create_error(f"{owner} has no states. List at least one.")
        if initial is not None:
            self._check_initial(parent, initial, enums.keys())
            self._initials[parent] = initial
        for ref in refs:
            alias, state = ref if isinstance(ref, KeyedState) else (ref, ref)
            declared = NamedState(state) if isinstance(state, str | Enum) else state
            self.compiled_graph.declare_state(parent, get_state_name(alias), declared, alias)

    def _check_initial(self, parent: Node, initial: Target[Owner], names: Container[str]) -> None:
        """Raise if `initial` cannot become valid. It may name a descendant that is not declared yet."""
        state = initial.state if isinstance(initial, History) else initial
        check_state_ref(state)
        if isinstance(initial, History) and initial.default is not None:
            check_state_ref(initial.default)
        nodes = [] if get_state_name(state) in names else self._find_matching_nodes(state)
        if state is ANY or (len(nodes) == 1 and not (nodes[0] is parent and isinstance(initial, History))):
            self._resolve_initial(parent, initial)

    def get_node(self, ref: StateRef[Owner] | Node, origin: Node | None = None) -> Node:
        """Return the node that `ref` refers to, resolved relative to `origin`. Raise if frozen."""
        if self.compiled_graph.frozen:
            raise self.create_error(
                "a machine already uses it, or a graph includes it, so it is frozen. Finish it before that."
            )
        if isinstance(ref, Node):
            return ref
        check_state_ref(ref)
        if ref is ANY:
            raise self.create_error(
                "ANY is not a state. Use it only as the source of allow, on, when or always."
            )
        node = self.compiled_graph.find(ref, origin)
        if node is None:
            name = get_state_name(ref)
            names = [
                candidate.path if "/" in name else candidate.name
                for candidate in get_descendants(self.compiled_graph.root)
            ]
            if isinstance(ref, type) and any(
                type(candidate_node.declared) is ref
                for candidate_node in get_descendants(self.compiled_graph.root)
            ):
                raise self.create_error(
                    f"there are several instances of {name}. Give the one you mean, or its name."
                )
            hint = "Another state has that name." if name in names else format_name_suggestion(name, names)
            raise self.create_error(
                f"{name!r} is not declared. {hint} List it in Graph(...) or nest(...) first."
            )
        return node

    def get_source_node(self, ref: StateRef[Owner]) -> Node:
        """Return the node for the edge source `ref`. `ANY` resolves to the root."""
        if ref is ANY and not self.compiled_graph.frozen:
            return self.compiled_graph.root
        return self.get_node(ref)

    def get_target_node(self, ref: Any, origin: Node) -> Node:
        """Return the node for the edge target `ref`, which may be a `History`, relative to `origin`."""
        if not isinstance(ref, History):
            return self.get_node(ref, origin)
        node = self.get_node(ref.state, origin)
        default = None if ref.default is None else self.get_node(ref.default, node)
        if default is not None and not node.contains(default):
            raise self.create_error(
                f"the default of {ref!r} must be inside {node.name!r}, and {default.name!r} is not."
            )
        return node.create_history_node(ref.deep, default)

    def _check_not_final(self, node: Node) -> None:
        if node.final:
            raise self.create_error(
                f"{node.name!r} is final, so it cannot have children. Make one of them final."
            )

    def resolve(self) -> CompiledGraph:
        """Set each initial state and run the checks that need the whole graph, without freezing it."""
        compiled_graph = self.compiled_graph
        if compiled_graph.frozen:
            return compiled_graph
        for node in [compiled_graph.root, *get_descendants(compiled_graph.root)]:
            if node.children and not node.parallel and not self._has_included_children(node):
                initial = self._initials.get(node)
                node.initial = node.children[0] if initial is None else self._resolve_initial(node, initial)
            edge_targets = [target for edge in node.edges for target in edge.targets]
            for target in [node.initial, *edge_targets]:
                if target is not None and target.history and target.parent and not target.parent.children:
                    raise self.create_error(
                        f"History({target.name}) refers to a state without children. "
                        f"Nest states in {target.name!r}."
                    )
        return compiled_graph

    def _has_included_children(self, node: Node) -> bool:
        """Return whether the children and initial state of `node` were copied from an included graph."""
        return node.initial is not None and node not in self._nested and _is_in_inclusion(node)

    def _resolve_initial(self, node: Node, ref: Target[Owner]) -> Node:
        """Return the node that `ref` refers to as the initial state of `node`."""
        matching_children = (
            [match for match in self._find_matching_nodes(ref) if match.parent is node]
            if is_state_ref(ref)
            else []
        )
        initial = matching_children[0] if len(matching_children) == 1 else self.get_target_node(ref, node)
        if not node.contains(initial):
            raise self.create_error(
                f"the initial state of {node.name!r} must be inside it, and {initial.name!r} is not."
            )
        return initial

    def _find_matching_nodes(self, ref: object) -> list[Node]:
        return self.compiled_graph.state_index.find_all(ref) or []


def get_descendants(node: Node) -> list[Node]:
    """Return the descendants of `node`, in document order."""
    return [descendant for child in node.children for descendant in (child, *get_descendants(child))]


def _get_enum_class(ref: object) -> type | None:
    member = ref if isinstance(ref, Enum) else getattr(ref, "name", None)
    return type(member) if isinstance(member, Enum) else None


def _is_in_inclusion(node: Node | None) -> bool:
    return node is not None and (node.included or _is_in_inclusion(node.parent))
