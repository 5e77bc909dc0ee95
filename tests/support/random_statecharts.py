"""Hypothesis strategies for statecharts as plain data, and their conversion to fsmcore graphs."""

from dataclasses import dataclass, field, replace
from functools import partial

from hypothesis import strategies as st

from fsmcore import ANY, Choice, Graph, History

ROOT = "top"  # The parent of the top-level states. As the source of an edge, it means `ANY`.
MESSAGE_KINDS = ["a", "b", "c"]


@dataclass(frozen=True)
class HistorySpec:
    state: str
    deep: bool
    default: str | None


@dataclass(frozen=True)
class EdgeSpec:
    index: int
    edge_type: str
    source: str
    kind: str
    target: str | HistorySpec | None
    reenter: bool
    seconds: float = 1.0  # The delay of an `after` edge.
    not_before: float = 0.0
    cooldown: float = 0.0
    force: bool = False
    alternative_target: str | None = (
        None  # If set, the edge targets a `Choice` between this state and `target`.
    )


@dataclass
class ChartSpec:
    parent: dict = field(default_factory=dict)  # Maps each state to its parent, in document order.
    parallel: set = field(default_factory=set)
    final: set = field(default_factory=set)
    initial: dict = field(default_factory=dict)
    edges: list = field(default_factory=list)
    holds: dict = field(default_factory=dict)
    buffers: dict = field(default_factory=dict)

    def get_children(self, state):
        return [child for child, parent in self.parent.items() if parent == state]

    def get_ancestors(self, state):
        """Return the proper ancestors of `state`, innermost first and ending with `ROOT`."""
        return [] if state == ROOT else [self.parent[state], *self.get_ancestors(self.parent[state])]

    def get_descendants(self, state):
        return [other for other in self.parent if state in self.get_ancestors(other)]

    def sort_in_document_order(self, states):
        return [state for state in self.parent if state in states]

    def can_finish(self, state):
        if state in self.parallel:
            return all(self.can_finish(region) for region in self.get_children(state))
        return any(child in self.final for child in self.get_children(state))

    def is_valid_configuration(self, active):
        """Return whether `active` is a legal state configuration.

        An active state needs an active parent, and one active child, or all children if it is parallel.
        """
        for state in [ROOT, *active]:
            children = self.get_children(state)
            expected_count = len(children) if state in self.parallel else min(1, len(children))
            if sum(child in active for child in children) != expected_count:
                return False
        return all(self.parent[state] in (ROOT, *active) for state in active)


def add_random_children(spec, rng, parent, depth):
    for _ in range(rng.randint(2, 3) if parent == ROOT or parent in spec.parallel else rng.randint(1, 3)):
        state = f"s{len(spec.parent)}"
        spec.parent[state] = parent
        if len(spec.parent) < 18 and rng.random() < (
            0.85 if parent in spec.parallel else 0.75 - 0.15 * depth
        ):
            if rng.random() < 0.45 and depth < 4:
                spec.parallel.add(state)
            add_random_children(spec, rng, state, depth + 1)
        elif parent not in spec.parallel and rng.random() < (0.1 if parent == ROOT else 0.35):
            spec.final.add(state)


def pick_target(spec, rng, states, history_parents=()):
    state = rng.choice([*states, *history_parents])
    if spec.get_children(state) and (state in history_parents or rng.random() < 0.5):
        return HistorySpec(
            state, rng.random() < 0.5, rng.choice([None, rng.choice(spec.get_descendants(state))])
        )
    return state


def make_spec(rng, edge_types):
    spec = ChartSpec()
    add_random_children(spec, rng, ROOT, 1)
    states = list(spec.parent)
    for state in [ROOT, *states]:
        if spec.get_children(state) and state not in spec.parallel and rng.random() < 0.3:
            spec.initial[state] = pick_target(spec, rng, spec.get_descendants(state), {state} - {ROOT})
    for index in range(2 * len(states)):
        source, edge_type = rng.choice([ROOT, *states]), rng.choice(edge_types)
        if edge_type == "done" and (source == ROOT or not spec.can_finish(source)):
            edge_type = "on"
        if edge_type == "after" and source == ROOT:
            edge_type = "on"
        # Most targets are under the source's parent, so that parallel regions often transition in one step.
        nearby_states = spec.get_descendants(rng.choice([spec.parent.get(source, ROOT)] * 3 + [ROOT]))
        target = None if rng.random() < 0.1 else pick_target(spec, rng, nearby_states)
        spec.edges.append(
            EdgeSpec(index, edge_type, source, rng.choice(MESSAGE_KINDS), target, rng.random() < 0.25)
        )
    return spec


def make_spec_strategy(*edge_types):
    return st.randoms(use_true_random=True).map(partial(make_spec, edge_types=edge_types))


def make_timed_spec(rng, edge_types):
    """Return a statechart spec with holds, buffers, choices and edge constraints.

    Durations are irregular, so that deadlines rarely coincide.
    """

    def pick_duration(probability=1.0):
        return rng.randint(50_000, 900_000) * 7e-6 / 4 if rng.random() < probability else 0.0

    def add_timing(edge):
        return replace(
            edge,
            seconds=pick_duration(),
            not_before=pick_duration(0.3 * (edge.source != ROOT)),
            # An `always` or `done` edge without a cooldown could loop forever.
            cooldown=pick_duration(0.3 if edge.edge_type in ("on", "after", "when") else 1),
            force=rng.random() < 0.15,
            alternative_target=rng.choice(list(spec.parent)) if edge.target and rng.random() < 0.2 else None,
        )

    spec = make_spec(rng, edge_types)
    spec.edges = [add_timing(edge) for edge in spec.edges]
    spec.holds = {state: pick_duration() for state in spec.parent if rng.random() < 0.25}
    spec.buffers = {kind: pick_duration() for kind in MESSAGE_KINDS[:2]}
    return spec


def make_timed_spec_strategy(*edge_types):
    return st.randoms(use_true_random=True).map(partial(make_timed_spec, edge_types=edge_types))


def to_graph_target(target):
    if isinstance(target, HistorySpec):
        return History(target.state, deep=target.deep, default=target.default)
    return target


def build_graph(spec, make_state=str, guard=None, action=None):
    """Return the graph for `spec`. `guard` and `action` are called with the `EdgeSpec` of their edge."""

    def make_children(state):
        return [make_state(child) for child in spec.get_children(state)]

    graph = Graph(
        "random", make_children(ROOT), initial=to_graph_target(spec.initial.get(ROOT)), strict=False
    )
    for state in spec.parent:
        if spec.get_children(state):
            initial = to_graph_target(spec.initial.get(state))
            graph.nest(state, make_children(state), initial=initial, parallel=state in spec.parallel)
    graph.final(*spec.final)
    for state, seconds in spec.holds.items():
        graph.hold(state, until=seconds)
    for kind, seconds in spec.buffers.items():
        graph.buffer(kind, seconds)
    for edge in spec.edges:
        source, target = ANY if edge.source == ROOT else edge.source, to_graph_target(edge.target)
        options = {"action": lambda *_, edge=edge: action(edge), "reenter": edge.reenter}
        options |= {"not_before": edge.not_before, "cooldown": edge.cooldown, "force": edge.force}
        if edge.alternative_target:
            target = Choice({target: 2, edge.alternative_target: 1})

        def evaluate_guard(*_, edge=edge):
            return guard(edge)

        if edge.edge_type == "on":
            graph.on(source, edge.kind, target, guard=evaluate_guard, **options)
        elif edge.edge_type == "done":
            graph.done(source, target, guard=evaluate_guard, **options)
        elif edge.edge_type == "when":
            graph.when(source, evaluate_guard, target, **options)
        elif edge.edge_type == "always":
            graph.always(source, target, guard=evaluate_guard, **options)
        else:
            graph.after(source, edge.seconds, target, guard=evaluate_guard, **options)
    return graph
