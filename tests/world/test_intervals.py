"""Tests of `State.interval`: the update period, and the distribution of updates across frames."""

from collections import Counter
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsmcore import Entity, Graph, State, StateMachine, World

DT = 1 / 64  # This value is exact both as a binary float and in integer nanoseconds.


class Thinker(Entity):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.frames, self.dts = [], []


class Think(State):
    interval = 0.25

    def update(self, thinker, dt):
        thinker.frames.append(thinker.world.frame)
        thinker.dts.append(dt)


class Rest(State):
    pass


def run_frames(world, frame_count, dt=DT):
    for _ in range(frame_count):
        world.update(dt)


def get_frame_gaps(frames):
    return {later - earlier for earlier, later in pairwise(frames)}


def test_first_update_is_within_one_interval_and_later_ones_are_periodic():
    world = World()
    thinkers = [world.add(Thinker(Think)) for _ in range(50)]
    run_frames(world, 64)
    for thinker in thinkers:
        assert thinker.frames[0] <= 16
        assert get_frame_gaps(thinker.frames) == {16}
        assert thinker.dts == [thinker.frames[0] * DT, 0.25, 0.25, 0.25]


@pytest.mark.parametrize("entity_count", [150, 1000])
@pytest.mark.parametrize("interval", [0.1, 0.25, 1.0])
def test_updates_are_distributed_evenly_across_frames(entity_count, interval):
    world, state = World(), Think()
    state.interval = interval
    thinkers = [world.add(Thinker(state)) for _ in range(entity_count)]
    run_frames(world, 120, 1 / 60)
    updates_per_frame = Counter(frame for thinker in thinkers for frame in thinker.frames)
    mean = entity_count / (interval * 60)
    assert updates_per_frame.total() == entity_count * round(2 / interval)
    assert all(abs(updates_per_frame[frame] - mean) <= 3 for frame in range(1, 121))


@pytest.mark.slow
@pytest.mark.parametrize("state_count", [2, 5, 8, 13, 21, 34])
def test_updates_are_distributed_per_state_when_entries_are_interleaved(state_count):
    world = World()
    states = [type(f"Think{index}", (Think,), {}) for index in range(state_count)]
    thinkers = [world.add(Thinker(state)) for _ in range(300) for state in states]
    run_frames(world, 15, 1 / 60)
    assert max(Counter(thinker.frames[0] for thinker in thinkers[::state_count]).values()) <= 1.5 * 300 / 15


def test_update_distribution_is_preserved_after_long_frame():
    world = World()
    thinkers = [world.add(Thinker(Think)) for _ in range(160)]
    world.update(10.0)
    assert all(thinker.dts == [10.0] for thinker in thinkers)
    run_frames(world, 16)
    updates_per_frame = Counter(frame for thinker in thinkers for frame in thinker.frames[1:])
    assert updates_per_frame.total() == 160
    assert max(updates_per_frame.values()) <= 12


def test_interval_does_not_drift():
    world, state = World(), Think()
    state.interval = 1 / 3
    thinker = world.add(Thinker(state))
    run_frames(world, 30_000, 1 / 30)
    assert len(thinker.frames) == 3000
    assert get_frame_gaps(thinker.frames) == {10}


@pytest.mark.parametrize("interval", [0, 1e-12, 0.001, DT])
def test_interval_not_exceeding_dt_updates_once_per_frame(interval):
    world, state = World(), Think()
    state.interval = interval
    thinkers = [world.add(Thinker(state)) for _ in range(5)]
    run_frames(world, 8)
    assert [thinker.dts for thinker in thinkers] == [[DT] * 8] * 5


@given(st.floats(0.01, 2), st.lists(st.floats(0, 1), max_size=40))
def test_dt_is_time_since_previous_update(interval, frames):
    world, state = World(), Think()
    state.interval = interval
    thinkers = [world.add(Thinker(state)) for _ in range(3)]
    for dt in frames:
        world.update(dt)
        for thinker in thinkers:
            unreported_time = world.time - sum(thinker.dts)
            updated = thinker.frames[-1:] == [world.frame]
            assert (
                unreported_time == pytest.approx(0, abs=1e-8)
                if updated
                else unreported_time < interval + 1e-5
            )


def test_interval_and_per_frame_updates_interleave_in_slot_order():
    order = []

    class EveryFrame(State):
        def update(self, entity, dt):
            order.append(entity.id)

    class Periodic(EveryFrame):
        interval = 0.25

    world = World()
    for state in [Periodic, EveryFrame] * 5:
        world.add(Entity(state))
    world.update(0.25)
    assert order == list(range(10))


def test_exit_stops_updates_and_reentry_restarts_interval():
    world = World()
    thinker = world.add(Thinker(Think))
    run_frames(world, 3)
    thinker.change_state(Rest)
    run_frames(world, 64)
    assert thinker.frames == []
    thinker.change_state(Think)
    run_frames(world, 16)
    assert thinker.dts == [(thinker.frames[0] - 67) * DT]


def test_reused_slot_does_not_inherit_interval_of_removed_entity():
    world = World()
    removed = world.add(Thinker(Think))
    run_frames(world, 15)
    world.remove(removed)
    world.update(0)
    replacement = world.add(Thinker(Think))
    run_frames(world, 16)
    assert (replacement.fsm.slot, removed.frames) == (0, [])
    assert replacement.dts == [(replacement.frames[0] - 16) * DT]


def test_interval_excludes_time_while_paused():
    world = World()
    thinker = world.add(Thinker(Think))
    run_frames(world, 20)
    thinker.fsm.push_state(Rest)
    run_frames(world, 100)
    thinker.fsm.pop_state()
    run_frames(world, 12)
    assert (thinker.frames, thinker.dts) == ([16, 132], [0.25, 0.25])


def test_interval_follows_time_scale():
    world = World()
    thinker = world.add(Thinker(Think))
    world.time_scale = 0
    run_frames(world, 100)
    world.time_scale = 2
    run_frames(world, 16)
    assert (thinker.frames, thinker.dts) == ([108, 116], [0.25, 0.25])


def test_interval_does_not_delay_messages_fixed_steps_or_conditions():
    events = []

    class Slow(Think):
        interval = 100

        def fixed_update(self, thinker, dt):
            events.append("step")

        def on_message(self, thinker, msg):
            events.append(msg.kind)

    graph = Graph("slow", [Slow, Rest])
    graph.when(Slow, lambda thinker: events.append("condition"), Rest)
    world = World(fixed_dt=DT)
    thinker = world.add(Thinker(graph=graph))
    world.send(thinker, "message", delay=DT)
    run_frames(world, 2)
    assert events == ["message", "step", "condition", "step", "condition"]
    assert thinker.frames == []


def test_parent_child_and_global_states_have_independent_intervals():
    calls = Counter()

    def make_interval_state(seconds):
        def update(self, owner, dt):
            calls[seconds] += 1

        return type(f"Every{seconds}", (State,), {"interval": seconds, "update": update})

    parent = make_interval_state(0.5)
    graph = Graph("rates", [parent])
    graph.nest(parent, [make_interval_state(0), make_interval_state(0.125)], parallel=True)
    world = World()
    world.add(Entity(graph=graph, global_state=make_interval_state(0.25)))
    run_frames(world, 64)
    assert calls == {0: 64, 0.125: 8, 0.25: 4, 0.5: 2}


def test_standalone_machine_keeps_interval_phase_when_added_to_world():
    dts = []

    class Count(State):
        interval = 0.25

        def update(self, fsm, dt):
            dts.append(dt)

    fsm, world = StateMachine(initial=Count), World()
    fsm.start()
    run_frames(fsm, 40)
    assert dts == [0.25] * 2
    world.update(7.0)
    world.add(fsm)
    run_frames(world, 7)
    assert dts == [0.25] * 2
    run_frames(world, 1)
    assert dts == [0.25] * 3


def test_interval_continues_after_update_exception():
    class Failing(Think):
        def update(self, thinker, dt):
            super().update(thinker, dt)
            raise KeyError

    errors = []
    world = World(on_error=lambda fsm, error: errors.append(type(error)))
    thinker = world.add(Thinker(Failing))
    run_frames(world, 32)
    assert (thinker.frames, errors) == ([16, 32], [KeyError] * 2)


def test_interval_is_read_on_state_entry():
    world = World()
    early = world.add(Thinker(Think))
    with mock.patch.object(Think, "interval", 0.5):
        late = world.add(Thinker(Think))
        run_frames(world, 64)
    assert (get_frame_gaps(early.frames), get_frame_gaps(late.frames)) == ({16}, {32})


def test_patched_update_hook_respects_interval():
    class WithoutUpdate(State):
        interval = 0.25

    world = World()
    thinker = world.add(Thinker(WithoutUpdate))
    run_frames(world, 5)
    with mock.patch.object(WithoutUpdate, "update", Think.update):
        run_frames(world, 64)
    assert get_frame_gaps(thinker.frames) == {16}


def test_interval_is_not_counted_as_pending_message():
    world = World()
    world.add(Thinker(Think))
    assert world.pending == 0


@pytest.mark.parametrize(
    ("interval", "error"),
    [(-1, ValueError), (float("nan"), ValueError), (float("inf"), ValueError), ("0.25", TypeError)],
)
def test_invalid_interval_is_rejected(interval, error):
    with pytest.raises(error, match=r"Bad\.interval"):
        type("Bad", (Think,), {"interval": interval})
    state = Think()
    state.interval = interval
    with pytest.raises(error, match="interval"):
        World().add(Thinker(state))
