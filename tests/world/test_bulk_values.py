"""Tests of `send_many` with per-receiver data and delays, `remove_many` and `World.is_in`."""

import array
import itertools
import json
import random

import numpy as np
import pytest
from hook_log import HookLog
from hypothesis import given
from hypothesis import strategies as st

from fsmcore import Entity, Graph, Profiler, State, World


class Idle(State):
    pass


class Busy(State):
    pass


def create_receivers(count):
    received, world = [], World()
    receiving_state = HookLog().make_state(
        "Receiving", on_message=lambda owner, msg: received.append((owner.id, msg.data, msg.time))
    )
    for _ in range(count):
        world.add(Entity(receiving_state))
    return world, received


# send_many with per-receiver `each` and `delay`


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">i4", ">f8", "U3", "O"]
)
def test_each_array_elements_are_converted_to_python_values(dtype):
    (world, received), values = create_receivers(3), np.array([5, 9, 0, 9, -1]).astype(dtype)[::-2]
    world.send_many([2, 0, 1], "hit", each=values)
    expected = values.tolist()
    assert [(id, data) for id, data, _ in received] == list(zip([2, 0, 1], expected, strict=True))
    assert [type(data) for _, data, _ in received] == list(map(type, expected))


def test_each_preserves_large_integer_exactly():
    world, received = create_receivers(1)
    world.send_many([0], "hit", each=np.array([2**63 - 1]))
    assert received == [(0, 2**63 - 1, 0)]


@pytest.mark.parametrize("form", [list, tuple, iter, lambda values: array.array("h", values), bytes])
def test_each_and_delay_accept_any_ordered_iterable(form):
    world, received = create_receivers(2)
    world.send_many(iter([1, 0]), "hit", each=form([7, 8]), delay=form([2, 1]))
    world.update(2)
    assert received == [(0, 8, 1), (1, 7, 2)]


def test_each_sends_one_row_of_2d_array_per_receiver():
    world, received = create_receivers(2)
    world.send_many([0, 1], "go", each=np.array([[1, 2], [3, 4]]))
    assert [data.tolist() for _, data, _ in received] == [[1, 2], [3, 4]]


@pytest.mark.parametrize("form", [list, np.array])
def test_each_and_delay_are_copied_before_any_hook_runs(form):
    values, delays, received, world = form([1, 2]), form([0, 0]), [], World()

    def overwrite_values(owner, msg):
        received.append(msg.data)
        values[1] = delays[1] = 99

    for _ in range(2):
        world.add(Entity(HookLog().make_state("Overwriting", on_message=overwrite_values)))
    world.send_many([0, 1], "hit", each=values, delay=delays)
    assert received == [1, 2]


def test_undelivered_message_carries_per_receiver_data():
    (world, received), undelivered = create_receivers(1), []
    world.on_undelivered = lambda msg: undelivered.append((msg.receiver, msg.data))
    world.send_many([5, 0], "hit", each=np.array([1.5, 2.5]))
    assert (undelivered, received) == ([(5, 1.5)], [(0, 2.5, 0)])


class Blast:
    pass


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"each": [1]}, ValueError, "each needs one value for each id, which is 2, but has 1"),
        ({"each": np.zeros(3)}, ValueError, "but has more"),
        ({"each": itertools.count()}, ValueError, "but has more"),
        ({"each": 3}, TypeError, "each must be a sequence"),
        ({"each": np.array(3)}, TypeError, "each must be a sequence"),
        ({"each": "ab"}, TypeError, "each must be a sequence"),
        ({"each": {0: 5, 1: 6}}, TypeError, "in the order of the ids"),
        ({"each": {5, 6}}, TypeError, "in the order of the ids"),
        ({"each": [1, 2], "data": 0}, TypeError, "cannot be sent with data"),
        ({"each": [1, 2], "kind": Blast()}, TypeError, "cannot be sent with an event"),
        ({"delay": [0]}, ValueError, "delay needs one value"),
        ({"delay": np.array([0, np.nan])}, ValueError, r"delay\[1\] must be a finite time"),
        ({"delay": np.array([0, 2**40])}, ValueError, r"delay\[1\]"),
        ({"delay": [0, "1"]}, TypeError, "delay must be a number"),
        ({"delay": np.zeros((2, 2))}, TypeError, "delay must be a number"),
    ],
)
def test_invalid_each_or_delay_sends_nothing(arguments, error, text):
    world, received = create_receivers(2)
    with pytest.raises(error, match=text):
        world.send_many(**{"ids": [0, 1], "kind": "hit", **arguments})
    assert (received, world.pending) == ([], 0)


@pytest.mark.parametrize("delay", [1, np.float32(1), np.int64(1), np.array(1.0)])
def test_scalar_delay_applies_to_all_receivers(delay):
    world, received = create_receivers(2)
    world.send_many([0, 1], "hit", delay=delay)
    world.update(1)
    assert received == [(0, None, 1), (1, None, 1)]


@given(st.lists(st.tuples(st.integers(0, 4), st.floats(-9, 9), st.sampled_from([-1, 0, 0.25, 0.5, 3]))))
def test_send_many_with_arrays_matches_loop_of_sends(messages):
    (bulk_world, received), (loop_world, expected) = create_receivers(4), create_receivers(4)
    ids, values, delays = np.array(messages).reshape(-1, 3).T
    bulk_world.send_many(ids.astype(int), "hit", each=values, delay=delays)
    for id, value, delay in messages:
        loop_world.send(id, "hit", value, delay=delay)
    assert received == expected
    bulk_world.restore(json.loads(json.dumps(bulk_world.snapshot())))
    for world in bulk_world, loop_world:
        world.update(4)
    assert received == expected


def test_profiler_counts_each_bulk_message():
    world, _ = create_receivers(3)
    with Profiler(world) as profiler:
        world.send_many(range(3), "hit", each=range(3), delay=[0, 0, 1])
    assert [(row.sent, row.unhandled) for row in profiler.report().mail] == [(3, 2)]


# remove_many


def test_remove_many_removes_in_order_and_skips_missing_ids():
    log, world = HookLog(), World()
    for name in "ABCD":
        world.add(Entity(log.make_state(name, "exit"), global_state=log.make_state(name.lower(), "exit")))
    world[3].fsm.push_state(log.make_state("Top", "exit"))
    world[1].fsm.observe(lambda fsm, source, target: world.remove(0))
    assert world.remove_many([world[3], 1, 0, 3, 9]) == 2
    assert log == ["Top.exit", "D.exit", "d.exit", "B.exit", "b.exit", "A.exit", "a.exit"]
    assert [entity.id for entity in world] == [2]


def test_remove_many_continues_after_exit_exception():
    world = World()
    for _ in range(3):
        world.add(Entity(HookLog().make_state("A", exit=lambda owner: 1 / owner.id)))
    with pytest.raises(ZeroDivisionError):
        world.remove_many(np.arange(3))
    assert len(world) == 0


def test_remove_many_with_invalid_id_removes_nothing():
    world, _ = create_receivers(2)
    with pytest.raises(ValueError, match="-1"):
        world.remove_many(np.array([0, -1]))
    assert len(world) == 2


# is_in


def test_is_in_returns_boolean_mask():
    world = World()
    for state in Idle, Busy, Busy, Busy, Busy:
        world.add(Entity(state))
    world.remove(2)
    world[3].fsm.stop()
    world[4].fsm.push_state(Idle)
    ids = np.array([1, 0, 2, 3, 4, 9, 1])
    mask = world.is_in(ids, Busy)
    assert mask.tolist() == [True, False, False, False, False, False, True]
    assert ids[np.asarray(mask)].tolist() == [1, 1]
    assert world.is_in([], Busy).tolist() == []
    with pytest.raises(TypeError, match="state"):
        world.is_in([], 3)


@pytest.mark.parametrize("step", [1, 1000], ids=["dense", "sparse"])
def test_is_in_matches_per_machine_results_in_large_world(step):
    flat, nested = Graph("flat", ["Rest", Busy], strict=False), Graph("nested", [Idle, "Rest"], strict=False)
    nested.nest("Rest", [Busy])
    rng, world = random.Random(1), World()
    for id in range(17_000):
        graph = rng.choice([None, flat, nested])
        entity = Entity(rng.choice([Idle, Busy] if graph is None else ["Rest", Busy]), graph=graph)
        world.add(entity, id * step).fsm.set_timer("wake", 5)
    ids = [rng.randrange(18_000) * step for _ in range(3000)]
    removed = set(ids[:300]) & {entity.id for entity in world}
    assert world.remove_many(ids[:300]) == len(removed)
    for state in Idle, Busy, "Rest":
        queryable_entities = [entity for entity in world if entity.fsm.graph or state != "Rest"]
        expected_ids = {entity.id for entity in queryable_entities if entity.fsm.is_in(state)}
        assert world.is_in(ids, state).tolist() == [id in expected_ids for id in ids]
        assert world.count(state) == len(expected_ids)
