"""Timers and messages of many members, with short and long delays, checked against a list of due times."""

import random

import pytest
from swarm_helpers import parametrize_compiled

from fsmcore import Entity, Graph, State, Swarm, World

np = pytest.importorskip("numpy")


class Sleeper(Entity):
    sleep_duration: float
    wake_time: float = -1.0
    message_time: float = -1.0


class Awake(State):
    def enter(self, sleeper):
        sleeper.wake_time = sleeper.world.time

    def on_message(self, sleeper, msg):
        sleeper.message_time = sleeper.world.time


class Asleep(State):
    on_message = Awake.on_message


GRAPH = Graph("sleeper", [Asleep, Awake], strict=False)
GRAPH.after(Asleep, lambda sleeper: sleeper.sleep_duration, Awake)


def generate_delays(rng, count):
    """Return `count` delays from 1/512 s to several hours. Multiples of 1/512 are exact as floats."""
    return np.array([rng.randrange(1, rng.choice([8, 600, 5000, 10**7])) / 512 for _ in range(count)])


@pytest.mark.slow
@parametrize_compiled
@pytest.mark.parametrize("seed", range(3))
def test_events_fire_on_time_across_updates_run_until_and_rollbacks(compiled, seed):
    rng, world, count = random.Random(seed), World(), 5000 if compiled else 300
    sleepers = Swarm(world, Sleeper, GRAPH, capacity=count, compiled=compiled)
    world.run_until(rng.choice([0, 1000]))
    start, durations, delays = world.time, generate_delays(rng, count), generate_delays(rng, count)
    ids = sleepers.spawn(count, sleep_duration=durations)
    world.send_many(ids, "ping", delay=delays)
    woken_early = np.arange(count) % 3 == 0
    world.change_states(ids[woken_early], Awake)
    wake_times, message_times = np.where(woken_early, start, start + durations), start + delays
    checkpoint = world.checkpoint()
    for _ in range(150):
        sample = rng.random()
        if sample < 0.04:
            world.rollback(checkpoint)
        elif sample < 0.08:
            checkpoint = world.checkpoint()
        elif sample < 0.3 and world.pending:
            world.run_until(world.next_due)
        else:
            world.update(rng.choice([1 / 512, 1 / 64, 1 / 64, 0.25, 1.25, 700 * (sample > 0.95)]))
        pending_times = [due for due in (*wake_times, *message_times) if due > world.time]
        assert (world.pending, world.next_due) == (len(pending_times), min(pending_times, default=None))
        for field, due_times in (("wake_time", wake_times), ("message_time", message_times)):
            assert sleepers[field].tolist() == np.where(due_times <= world.time, due_times, -1).tolist()


def test_graph_can_have_more_edges_than_transition_batches():
    pytest.importorskip("numba")
    names = [f"S{number}" for number in range(150)]
    graph, world = Graph("ring", names, strict=False), World()
    for name, next_name in zip(names, names[1:] + names[:1], strict=True):
        graph.after(name, 0.5, next_name)
    ring = Swarm(world, Sleeper, graph, capacity=3000)
    for name in names:
        ring.spawn(20, name)
    for step in range(1, 5):
        world.update(0.5)
        assert ring.state.tolist() == [(row // 20 + step) % 150 for row in range(3000)]


def test_sub_millisecond_delays_clamped_by_run_until_can_be_saved():
    class Twitch(State):
        def enter(self, sleeper):
            sleeper.tell(sleeper.id, "ping", delay=0.0001)

    graph, world = Graph("twitch", [Twitch]), World()
    graph.after(Twitch, 0.0001, Twitch, reenter=True)
    Swarm(world, Sleeper, graph, capacity=1, compiled=False).spawn(1)
    world.run_until(0.01)
    checksum = world.checksum()
    world.restore(world.snapshot())
    assert (world.checksum(), world.pending, world.next_due) == (checksum, 2, 0.0101)
