"""Random statecharts and events, compared with an SCXML model and with python-statemachine."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from hook_log import HookLog
from hypothesis import given, settings
from hypothesis import strategies as st
from random_statecharts import (
    MESSAGE_KINDS,
    ROOT,
    HistorySpec,
    build_graph,
    make_spec_strategy,
    make_timed_spec_strategy,
    to_graph_target,
)
from scxml_model import ScxmlModel

from fsmcore import State, StateMachine, World

RANDOMS = st.randoms(use_true_random=True)


class CallbackRecorder:
    """Logs guard and action calls. Guards reject `blocked_edges` and bound eventless loops."""

    def __init__(self):
        self.log = HookLog()
        self.begin_step(set())

    def begin_step(self, blocked_edges):
        self.blocked_edges, self.guard_call_counts = blocked_edges, Counter()

    def guard(self, edge):
        self.log.append(f"guard {edge.index}")
        self.guard_call_counts[edge.edge_type] += edge.edge_type in ("done", "always")
        return edge.index not in self.blocked_edges and self.guard_call_counts[edge.edge_type] < 6

    def action(self, edge):
        self.log.append(f"action {edge.index}")

    def create_machine(self, spec):
        return StateMachine(graph=build_graph(spec, self.log.make_state, self.guard, self.action))


def sample_edge_indices(spec, rng, probability):
    return {edge.index for edge in spec.edges if rng.random() < probability}


def choose_target(spec, rng):
    return rng.choice([*spec.parent, *(edge.target for edge in spec.edges if edge.target)])


def get_names(states):
    return [state.name for state in states]


@pytest.mark.slow
@settings(max_examples=200)
@given(
    make_spec_strategy("on", "on", "on", "when", "done", "done")
    | make_spec_strategy("on", "on", "when", "done", "always"),
    RANDOMS,
)
def test_hooks_guards_and_actions_match_scxml_model(spec, rng):
    actual_recorder, expected_recorder = CallbackRecorder(), CallbackRecorder()
    fsm, model = (
        actual_recorder.create_machine(spec),
        ScxmlModel(spec, expected_recorder.log, expected_recorder.guard, expected_recorder.action),
    )
    fsm.start()
    model.start()
    for _ in range(25):
        assert actual_recorder.log.drain() == expected_recorder.log.drain()
        assert get_names(fsm.active) == spec.sort_in_document_order(model.active)
        assert spec.is_valid_configuration(get_names(fsm.active))
        blocked_edges = sample_edge_indices(spec, rng, 0.3)
        actual_recorder.begin_step(blocked_edges)
        expected_recorder.begin_step(blocked_edges)
        match rng.choice([*MESSAGE_KINDS, *MESSAGE_KINDS, "update", "change"]):
            case "update":
                fsm.update(0.1)
                model.update()
            case "change":
                target = choose_target(spec, rng)
                fsm.change_state(to_graph_target(target))
                model.change_state(target)
            case kind:
                assert fsm.send(kind).handled == model.send(kind)


class InjectedError(Exception):
    pass


class FaultInjector:
    """A machine whose hooks, guards and actions randomly call its operations or raise `InjectedError`."""

    def __init__(self, spec, rng):
        self.spec, self.rng, self.budget = spec, rng, 0
        self.entered_states = []
        self.fsm = StateMachine(
            graph=build_graph(spec, self.make_state, self.maybe_inject, self.maybe_inject)
        )

    def make_state(injector, name):
        class InjectingState(State):
            def enter(self, fsm):
                injector.entered_states.append(name)
                injector.maybe_inject()

            def exit(self, fsm):
                injector.entered_states.remove(name)
                injector.maybe_inject()

            def update(self, fsm, argument=None):
                assert name in get_names(fsm.active)
                return injector.maybe_inject() and injector.rng.random() < 0.2

            on_message = pause = resume = update

        InjectingState.name = name
        return InjectingState

    def maybe_inject(self, edge=None):
        self.budget -= 1
        if self.budget > 0 and self.rng.random() < 0.15:
            if self.rng.random() < 0.2:
                raise InjectedError
            self.run_random_operation()
        return self.budget > 0 and self.rng.random() < 0.7

    def run_random_operation(self):
        fsm, target = self.fsm, to_graph_target(choose_target(self.spec, self.rng))
        calls = [
            *[lambda: fsm.send(self.rng.choice(MESSAGE_KINDS))] * 4,
            lambda: fsm.change_state(target, clear_stack=self.rng.random() < 0.3),
            lambda: fsm.push_state(target),
            lambda: (fsm.stop(), fsm.start()),
            lambda: fsm.freeze(0.3),
            fsm.pop_state,
            fsm.revert,
        ]
        self.rng.choice(calls)()


@pytest.mark.slow
@settings(max_examples=200)
@given(
    make_spec_strategy("on", "on", "on", "when", "done")
    | make_timed_spec_strategy("on", "on", "when", "done", "always"),
    RANDOMS,
    st.booleans(),
)
def test_configuration_stays_valid_and_hooks_pair_under_fault_injection(spec, rng, in_world):
    timed_edges = [replace(edge, edge_type="after") for edge in spec.edges[::4] if edge.source != ROOT]
    injector, world = FaultInjector(replace(spec, edges=spec.edges + timed_edges), rng), World()
    fsm = injector.fsm
    driver = world if in_world else fsm
    if in_world:
        world.add(fsm)
    for _ in range(25):
        fsm.start()
        injector.budget = 40
        with suppress(InjectedError):
            injector.run_random_operation() if rng.random() < 0.7 else driver.update(0.6)
        injector.budget = 0
        assert spec.is_valid_configuration(get_names(fsm.active)) if fsm.running else fsm.active == []
        assert sorted(injector.entered_states) == sorted(get_names(fsm.active + fsm.stack))
    fsm.stop()
    assert injector.entered_states == []
    assert world.pending == 0


def restrict_to_common_subset(spec):
    """Return the subset of `spec` with the same semantics in python-statemachine. All edges are external."""

    def is_supported(edge):
        # python-statemachine's deep history records every active state, whereas SCXML records only leaves.
        is_inside_history_state = isinstance(
            edge.target, HistorySpec
        ) and edge.target.state in spec.get_ancestors(edge.source)
        return edge.source != ROOT and not (
            is_inside_history_state and (edge.target.deep or edge.target.default)
        )

    def add_default_target(target):
        if isinstance(target, HistorySpec) and not target.default:
            return replace(target, default=spec.get_children(target.state)[0])
        return target

    edges = [replace(edge, reenter=True, target=add_default_target(edge.target)) for edge in spec.edges]
    return replace(spec, edges=[edge for edge in edges if is_supported(edge)], initial={}, final=set())


def create_reference_machine(spec, referee):
    io = pytest.importorskip("statemachine.io")
    history_names = {
        edge.target: f"h{edge.index}" for edge in spec.edges if isinstance(edge.target, HistorySpec)
    }

    def build_transition(edge):
        return {
            "event": edge.kind,
            "target": history_names.get(edge.target, edge.target),
            "cond": lambda: edge.index not in referee.blocked_edges,
            "on": lambda: referee.action(edge),
        }

    def build_state_definition(state):
        parent = spec.parent[state]
        return {
            "initial": parent not in spec.parallel and state == spec.get_children(parent)[0],
            "parallel": state in spec.parallel,
            "enter": lambda: referee.log.append(f"{state}.enter"),
            "exit": lambda: referee.log.append(f"{state}.exit"),
            "transitions": [build_transition(edge) for edge in spec.edges if edge.source == state],
            "states": {child: build_state_definition(child) for child in spec.get_children(state)},
            "history": {
                name: {
                    "type": "deep" if history.deep else "shallow",
                    "transitions": [{"target": history.default}],
                }
                for history, name in history_names.items()
                if history.state == state
            },
        }

    cls = io.create_machine_class_from_definition(
        "Peer",
        {state: build_state_definition(state) for state in spec.get_children(ROOT)},
        validate_disconnected_states=False,
        validate_trap_states=False,
        validate_final_reachability=False,
        catch_errors_as_events=False,
    )
    # python-statemachine numbers states breadth first, so override that with document order.
    for index, state in enumerate(spec.parent):
        cls.states_map[state].document_order = index + 1
    return cls()


def deduplicate_actions(entries):
    return [
        entry for index, entry in enumerate(entries) if "action" not in entry or entry not in entries[:index]
    ]


@pytest.mark.slow
@settings(max_examples=60)
@given(make_spec_strategy("on").map(restrict_to_common_subset), RANDOMS)
def test_hooks_and_actions_match_python_statemachine(spec, rng):
    actual_recorder, expected_recorder = CallbackRecorder(), CallbackRecorder()
    fsm, reference = actual_recorder.create_machine(spec), create_reference_machine(spec, expected_recorder)
    fsm.start()
    for _ in range(20):
        # python-statemachine runs the action of an edge to a history state twice.
        assert [
            entry for entry in actual_recorder.log.drain() if "guard" not in entry
        ] == deduplicate_actions(expected_recorder.log.drain())
        by_name = {state.id: state for state in reference.configuration}
        assert get_names(fsm.active) == spec.sort_in_document_order(by_name)
        # python-statemachine checks leaves in entry order, whereas SCXML checks them in document order.
        reference.configuration = type(reference.configuration)(
            by_name[name] for name in spec.sort_in_document_order(by_name)
        )
        actual_recorder.blocked_edges = expected_recorder.blocked_edges = sample_edge_indices(spec, rng, 0.3)
        kind = rng.choice(MESSAGE_KINDS)
        fsm.send(kind)
        reference.send(kind)
