"""Invariants of random statecharts that have holds, cooldowns, buffers and choices."""

import json
import pickle
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_statecharts import MESSAGE_KINDS, ROOT, build_graph, make_timed_spec_strategy

from fsmcore import Entity, Graph, State, World

RANDOMS = st.randoms(use_true_random=True)
EVENT_DRIVEN_SPECS = make_timed_spec_strategy("on", "on", "on", "after", "always", "done")
ALL_EDGE_TYPE_SPECS = make_timed_spec_strategy("on", "on", "on", "after", "always", "done", "when")
END_TIME = 6.0
current_simulation = []  # A one-element list that holds the `Simulation` whose hooks are running.


class LoggingState(State):
    def __init__(self, name):
        self.name = name

    def enter(self, owner):
        current_simulation[0].record_event("enter", self.name)

    def exit(self, owner):
        current_simulation[0].record_event("exit", self.name)

    def on_message(self, owner, msg):
        current_simulation[0].record_event("message", self.name, msg.data)


def build_logging_graph(spec):
    return build_graph(
        spec,
        LoggingState,
        lambda edge: edge.index % 7 != 6,
        lambda edge: current_simulation[0].record_edge(edge),
    )


class Simulation:
    """One entity and its scheduled `messages`. `scale` is its time scale, and `offset` its start time."""

    def __init__(self, graph, messages, scale=1.0, offset=0.0):
        current_simulation[:] = [self]
        self.log, self.scale, self.offset = [], scale, offset
        self.world = World(fixed_dt=None, seed=5)
        self.world.update(offset)
        entity = Entity(graph=graph)
        entity.fsm.time_scale = scale
        self.world.add(entity)
        for number, (time, kind) in enumerate(messages):
            self.world.send(0, kind, number, delay=time / scale)

    def record_event(self, *entry):
        self.log.append((round((self.world.time - self.offset) * self.scale + 1e-7, 5), *entry))

    def record_edge(self, edge):
        self.record_event("take", edge.index)

    def run_frames(self, frame_count, seconds=END_TIME):
        for _ in range(frame_count):
            self.world.update(seconds / frame_count / self.scale)
        return self.log


def generate_messages(rng):
    return [(rng.randint(1, 5_000) / 1000 + 0.000_013, rng.choice(MESSAGE_KINDS)) for _ in range(25)]


@settings(max_examples=100)
@given(EVENT_DRIVEN_SPECS, RANDOMS)
def test_event_log_is_independent_of_frame_rate(spec, rng):
    graph, messages = build_logging_graph(spec), generate_messages(rng)
    expected = Simulation(graph, messages).run_frames(1)
    assert Simulation(graph, messages).run_frames(rng.randint(2, 400)) == expected
    frameless = Simulation(graph, messages)
    frameless.world.run_until(END_TIME)
    assert frameless.log == expected


@settings(max_examples=60)
@given(ALL_EDGE_TYPE_SPECS, RANDOMS, st.sampled_from([0.25, 2.0]))
def test_event_log_in_local_time_is_independent_of_time_scale(spec, rng, scale):
    graph, messages = build_logging_graph(spec), generate_messages(rng)
    expected = Simulation(graph, messages).run_frames(60)
    assert Simulation(graph, messages, scale, offset=17.0).run_frames(60) == expected


@pytest.mark.slow
@settings(max_examples=100)
@given(ALL_EDGE_TYPE_SPECS, RANDOMS)
def test_simulation_continues_identically_after_snapshot_or_pickle(spec, rng):
    graph, messages = build_logging_graph(spec), generate_messages(rng)
    operations = [rng.choice(["push", "pop", "freeze", *[None] * 9]) for _ in range(30)]
    pushed = rng.choice(list(spec.parent))

    def run_with_reloads(reload):
        simulation = Simulation(graph, messages)
        for call in operations:
            fsm = simulation.world[0].fsm
            if call == "push":
                fsm.push_state(pushed)
            elif call == "pop":
                fsm.pop_state()
            elif call == "freeze":
                fsm.freeze(0.33)
            simulation.world = reload(simulation.world)
            simulation.run_frames(2, 0.2)
        return simulation.log

    def reload_via_json(world):
        restored_world = World(fixed_dt=None)
        restored_world.restore(json.loads(json.dumps(world.snapshot())), {0: Entity(graph=graph)})
        return restored_world

    expected = run_with_reloads(lambda world: world)
    assert run_with_reloads(reload_via_json) == expected
    assert run_with_reloads(lambda world: pickle.loads(pickle.dumps(world))) == expected


@pytest.mark.slow
@settings(max_examples=100)
@given(ALL_EDGE_TYPE_SPECS, RANDOMS, st.booleans())
def test_included_graph_behaves_like_top_level_graph(spec, rng, as_region):
    graph, messages = build_logging_graph(spec), generate_messages(rng)
    expected = Simulation(graph, messages).run_frames(60)
    middle = Graph("middle", [LoggingState("home")])
    middle.include("home", graph)
    outer = Graph("outer", ["both", "spare"])
    outer.nest("both", ["idle", "middle"], parallel=as_region, initial=None if as_region else "middle")
    outer.include("middle", middle, parent="both")
    outer.include("spare", graph)
    log = Simulation(outer, messages).run_frames(60)
    assert [entry for entry in log if entry[2] != "home"] == expected
    assert [entry for entry in log if entry[2] == "home" and entry[1] != "message"] == [(0, "enter", "home")]


@settings(max_examples=100)
@given(ALL_EDGE_TYPE_SPECS, RANDOMS)
def test_transitions_respect_hold_not_before_and_cooldown(spec, rng):
    spec.edges = [replace(edge, force=False) for edge in spec.edges]
    entry_times, taken = {ROOT: 0}, {edge.index: [] for edge in spec.edges}
    for time, event, subject, *_ in Simulation(build_logging_graph(spec), generate_messages(rng)).run_frames(
        90
    ):
        if event == "enter":
            entry_times[subject] = time
        elif event == "exit":
            assert time - entry_times[subject] > spec.holds.get(subject, 0) - 2e-5
        elif event == "take":
            edge = spec.edges[subject]
            assert time - entry_times[edge.source] > edge.not_before - 2e-5
            taken[subject].append(time)
    for edge in spec.edges:
        assert all(later - time > edge.cooldown - 2e-5 for time, later in pairwise(taken[edge.index]))


def test_similar_edges_are_distinguished_after_restore():
    taken, graph = [], Graph("alike", ["P"])
    graph.nest("P", ["end"])
    graph.final("end")
    for seconds in (2, 1):
        graph.done("P", None, not_before=seconds, action=lambda *_, seconds=seconds: taken.append(seconds))
    world, restored_world = World(), World()
    world.add(Entity(graph=graph))
    restored_world.restore(world.snapshot(), {0: Entity(graph=graph)})
    restored_world.update(3)
    assert taken == [1, 2]
