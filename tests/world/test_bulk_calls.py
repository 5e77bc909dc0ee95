"""Tests of `change_states`, `send_many`, `count` and `in_state`, and of the accepted forms of `ids`."""

import array
import ctypes
from enum import Enum

import numpy as np
import pytest
from hook_log import HookLog
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fsmcore import Entity, Graph, History, State, TransitionError, UnknownStateError, World

DTYPES = [f"{order}{sign}{size}" for order in "<>" for sign in "iu" for size in (1, 2, 4, 8)]


class Idle(State):
    pass


class Busy(State):
    pass


def create_world(ids, state=Idle, **options):
    world = World()
    for id in ids:
        world.add(Entity(state, **options), id)
    return world


def collect_changed_ids(world, ids):
    affected_ids = []
    world.observe(lambda fsm, source, target: affected_ids.append(fsm.id))
    world.change_states(ids, Busy)
    return affected_ids


def collect_receiver_ids(world, ids):
    affected_ids = []
    for entity in world:
        entity.fsm.global_state = HookLog().make_state(
            "Receiving", on_message=lambda owner, msg: affected_ids.append(owner.id)
        )
    world.send_many(ids, "hello")
    return affected_ids


@pytest.fixture(params=[collect_changed_ids, collect_receiver_ids], ids=["change_states", "send_many"])
def bulk_call(request):
    """A function `(world, ids)` that makes a bulk call and returns the affected ids in order."""
    return request.param


# Accepted forms of `ids`


@pytest.mark.parametrize("dtype", [*DTYPES, np.intc, np.intp, np.longlong, np.ulonglong, object])
def test_every_integer_dtype_is_read_up_to_maximum_id(bulk_call, dtype):
    max_id = 2**63 - 1 if dtype is object else min(np.iinfo(dtype).max, 2**63 - 1)
    ids = [max_id, 0, 2, max_id // 2 + 1]
    assert bulk_call(create_world([1, *sorted(ids)]), np.array(ids, dtype)) == ids


def create_unaligned_ids():
    records = np.zeros(3, [("flag", "u1"), ("id", "i8")])
    records["id"] = 5, 3, 1
    return records["id"]


ID_FACTORIES = {
    "list": lambda: [5, 3, 1],
    "range": lambda: range(5, 0, -2),
    "generator": lambda: (id for id in (5, 3, 1)),
    "dict": lambda: dict.fromkeys([5, 3, 1]),
    "numpy scalars": lambda: [np.uint8(5), np.int64(3), np.array(1)],
    "array.array": lambda: array.array("H", [5, 3, 1]),
    "ctypes": lambda: (ctypes.c_int32 * 3)(5, 3, 1),
    "memoryview": lambda: memoryview(array.array("q", [1, 2, 3, 4, 5]))[::-2],
    "backwards": lambda: np.arange(6)[::-2],
    "backwards and swapped": lambda: np.arange(6, dtype=">i4")[::-2],
    "column": lambda: np.array([[5, 0], [3, 0], [1, 0]], np.int16)[:, 0],
    "unaligned field": create_unaligned_ids,
    "read-only": lambda: np.frombuffer(bytes([5, 3, 1]), np.uint8),
}


@pytest.mark.parametrize("form", ID_FACTORIES)
def test_ids_keep_order_for_any_iterable_or_memory_layout(bulk_call, form):
    assert bulk_call(create_world(range(6)), ID_FACTORIES[form]()) == [5, 3, 1]


def test_ids_can_mix_entities_machines_and_integers(bulk_call):
    world = create_world(range(6))
    assert bulk_call(world, [world[5], world[3].fsm, 1]) == [5, 3, 1]


@pytest.mark.parametrize("ids", [[], np.array([], np.int64), np.array([])], ids=["list", "int", "float"])
def test_empty_ids_are_accepted(bulk_call, ids):
    assert bulk_call(create_world(range(2)), ids) == []


@given(
    arrays.arrays(st.sampled_from(DTYPES), st.integers(0, 20), elements=st.integers(0, 9)),
    st.sampled_from([1, 2, 3, -1, -2]),
)
def test_id_array_matches_equivalent_loop(ids, step):
    existing_ids = [id for id in ids[::step].tolist() if id < 7]
    assert collect_receiver_ids(create_world(range(7)), ids[::step]) == existing_ids
    assert collect_changed_ids(create_world(range(7)), ids[::step]) == list(dict.fromkeys(existing_ids))


INVALID_IDS = {
    "mask": (np.array([True, False]), TypeError, r"ids\[mask\]"),
    "strided mask": (np.ones(4, bool)[::2], TypeError, r"ids\[mask\]"),
    "list of bools": ([True, False], TypeError, "True|bool"),
    "list of numpy bools": ([np.True_, np.False_], TypeError, "True|bool"),
    "floats": (np.array([0.0, 1.0]), TypeError, "float"),
    "strings": (np.array(["0"]), TypeError, r"\bids?\b"),
    "dates": (np.array([0], "datetime64[s]"), (TypeError, ValueError), "dtype"),
    "two dimensions": (np.array([[0], [1]]), TypeError, r"\bids?\b"),
    "the tuple from np.nonzero": (np.nonzero([1, 1]), TypeError, r"\bids?\b"),
    "one id": (1, TypeError, "iterable"),
    "one numpy id": (np.int64(1), TypeError, "iterable"),
    "a None among them": ([0, None], TypeError, "None"),
    "too large": (np.array([0, 2**63], np.uint64), ValueError, str(2**63)),
    "too large in a list": ([0, 2**70], ValueError, str(2**70)),
    **{f"negative {code}": (np.array([0, -1], code), ValueError, "-1") for code in DTYPES if "i" in code},
}


@pytest.mark.parametrize("case", INVALID_IDS)
def test_invalid_ids_are_rejected_before_any_hook_runs(case):
    ids, error, pattern = INVALID_IDS[case]
    log = HookLog()
    world = create_world(range(2), log.make_state("Idle", "exit on_message"))
    with pytest.raises(error, match=pattern):
        world.change_states(ids, Busy)
    with pytest.raises(error, match=pattern):
        world.send_many(ids, "hello")
    assert log == []


def test_entity_of_another_world_is_rejected(bulk_call):
    with pytest.raises(ValueError, match="world"):
        bulk_call(create_world([0]), list(create_world([0])))


@pytest.mark.parametrize("ids", [[0, 1, 2], np.arange(3)], ids=["list", "array"])
def test_ids_are_copied_before_any_hook_runs(ids):
    def overwrite_ids(owner):
        ids[:] = [0, 0, 0]

    world = create_world(range(3), HookLog().make_state("Overwriting", exit=overwrite_ids))
    assert collect_changed_ids(world, ids) == [0, 1, 2]


@pytest.mark.parametrize("integer", [np.int8, np.uint16, np.int64, np.uint64])
def test_numpy_integer_is_accepted_as_id_by_every_method(integer):
    received, world, id = [], World(), integer(7)
    receiving_state = HookLog().make_state(
        "Receiving", on_message=lambda owner, msg: received.append((msg.kind, msg.sender))
    )
    entity = world.add(Entity(receiving_state), id)
    assert type(entity.id) is int
    assert id in world
    assert world[id] is world.get(id) is entity
    world.send(id, "sent", sender=id)
    entity.tell(id, "told")
    world.subscribe(id, "published")
    world.publish("published", sender=id)
    world.post(id, "posted")
    world.update(0)
    assert received == [("sent", 7), ("told", 7), ("published", 7), ("posted", None)]
    assert world.remove(id)


# change_states


def test_change_states_completes_each_transition_before_next():
    log = HookLog()
    world = create_world(range(2), log.make_state("A", "exit"))
    assert world.change_states([0, 1], log.make_state("B")) == 2
    assert log == ["A.exit", "B.enter", "A.exit", "B.enter"]
    assert world[0].fsm.previous.name == "A"


def test_change_states_skips_removed_stopped_and_already_in_target():
    world = create_world(range(5))
    world.remove(0)
    world[1].fsm.stop()
    world[2].change_state(Busy)
    assert collect_changed_ids(world, [0, 1, 2, 3, 3, 99]) == [3]


def test_change_states_skips_entity_removed_by_earlier_transition():
    world = create_world(range(3))
    remover = HookLog().make_state("Remover", enter=lambda owner: world.remove(1))
    assert world.change_states([0, 1, 2], remover) == 2


def test_change_states_skips_machine_in_child_of_target():
    graph = Graph("unit", [Idle, Busy], strict=False)
    graph.nest(Busy, ["digging", "hauling"])
    world = create_world(range(2), graph=graph)
    world[0].change_state("hauling")
    assert world.change_states([0, 1], "Busy") == 1
    assert [unit.fsm.current.name for unit in world] == ["hauling", "digging"]


def test_change_states_resolves_history_per_machine():
    graph = Graph("unit", [Busy, Idle], strict=False)
    graph.nest(Busy, ["digging", "hauling"])
    graph.allow(Idle, History(Busy))
    world = create_world(range(2), None, graph=graph)
    world[1].change_state("hauling")
    world.change_states([0, 1], Idle)
    assert world.change_states([0, 1], History(Busy)) == 2
    assert [unit.fsm.current.name for unit in world] == ["digging", "hauling"]


def test_change_states_instantiates_unshared_state_per_machine():
    unshared_state = type("Own", (State,), {"shared": False})
    world = create_world(range(2))
    assert [world.change_states([0, 1], unshared_state) for _ in range(2)] == [2, 0]
    assert world[0].fsm.current is not world[1].fsm.current
    assert world.count(unshared_state) == 2


def test_change_states_continues_after_rejected_edge_or_hook_exception():
    world = create_world([0], graph=Graph("strict", [Idle, Busy]))
    world.add(Entity(HookLog().make_state("Failing", exit=lambda owner: 1 / 0)))
    world.add(Entity(Idle))
    with pytest.raises(TransitionError) as caught:
        world.change_states([0, 1, 2], Busy)
    assert "1 " in caught.value.__notes__[-1]
    assert [unit.id for unit in world.in_state(Busy)] == [1, 2]


def test_keyboard_interrupt_stops_change_states_after_current_transition():
    def interrupt(owner):
        raise KeyboardInterrupt

    world = create_world(range(3), HookLog().make_state("A", exit=interrupt))
    with pytest.raises(KeyboardInterrupt):
        world.change_states(range(3), Busy)
    assert world.in_state(Busy) == [world[0]]


def test_deferred_change_states_checks_current_state_when_executed():
    log = HookLog()
    back = log.make_state("Back", exit=lambda owner: world.change_states([0, 0], back))
    world = create_world([0], back)
    world[0].change_state(log.make_state("Away"))
    assert log == ["Back.enter", "Back.exit", "Away.enter", "Away.exit", "Back.enter"]


def test_change_states_with_invalid_target_has_no_effect():
    world = create_world(range(2), graph=Graph("unit", [Idle, Busy], strict=False))
    with pytest.raises(UnknownStateError, match="Busy"):
        world.change_states([0, 1], "Bussy")
    with pytest.raises(TypeError, match="A state is"):
        world.change_states([], 3)
    assert world.count(Idle) == 2


# send_many


def create_receivers(count):
    received = []
    state = HookLog().make_state("Receiving", on_message=lambda owner, msg: received.append(msg))
    return create_world(range(count), state), received


def test_send_many_creates_separate_messages_with_shared_data():
    (world, received), data = create_receivers(2), []
    world.send_many(np.broadcast_to(1, 2), "hit", data)
    assert [(msg.receiver, msg.sender, msg.kind) for msg in received] == [(1, None, "hit")] * 2
    assert received[0] is not received[1]
    assert received[0].data is received[1].data is data


def test_send_many_uses_event_class_as_kind():
    class Blast:
        pass

    (world, received), blast = create_receivers(2), Blast()
    world.send_many([0, 1], blast)
    assert [(msg.kind, msg.data) for msg in received] == [(Blast, blast)] * 2


def test_delayed_send_many_keeps_order_and_drops_removed_receivers():
    world, received = create_receivers(3)
    world.send(1, "before", delay=1)
    world.send_many([2, 1, 0], "many", delay=1)
    world.send(0, "after", delay=1)
    world.remove(2)
    world.update(0.5)
    assert (received, world.pending) == ([], 4)
    world.update(0.5)
    assert [(msg.receiver, msg.kind) for msg in received] == [
        (1, "before"),
        (1, "many"),
        (0, "many"),
        (0, "after"),
    ]


def test_send_many_reports_missing_receivers_as_undelivered():
    (world, received), undelivered = create_receivers(2), []
    world.on_undelivered = lambda msg: undelivered.append(msg.receiver)
    world.remove(0)
    world.send_many([0, 1, 9], "hello")
    assert (undelivered, [msg.receiver for msg in received]) == ([0, 9], [1])


def test_send_many_continues_after_handler_exception():
    log = HookLog()
    world = create_world(range(3), log.make_state("A", "", on_message=lambda owner, msg: 1 / owner.id))
    with pytest.raises(ZeroDivisionError):
        world.send_many(range(3), "hello")
    assert log == ["A.on_message"] * 3


@pytest.mark.parametrize(
    ("delay", "error"), [(float("nan"), ValueError), (2e9, ValueError), ("1", TypeError)]
)
def test_send_many_with_invalid_delay_sends_nothing(delay, error):
    world, received = create_receivers(1)
    with pytest.raises(error, match="delay"):
        world.send_many([0], "hello", delay=delay)
    assert (received, world.pending) == ([], 0)


# count and in_state


def test_query_by_class_matches_subclasses_and_by_instance_only_itself():
    world, instance = World(), Busy()
    states = {9: Busy, 3: Idle, 5: type("Busier", (Busy,), {}), 1: instance}
    a, _, b, c = (world.add(Entity(state), id) for id, state in states.items())
    assert (world.count(Busy), world.in_state(Busy)) == (3, [a, b, c])
    assert (world.count(instance), world.in_state(instance)) == (1, [c])


def test_query_by_name_matches_parents_and_skips_machines_without_name():
    job = Enum("Job", "DIG")
    graph = Graph("unit", [Busy])
    graph.nest(Busy, [job.DIG])
    world = create_world([0])
    digger = world.add(Entity(graph=graph))
    assert world.in_state("Busy") == world.in_state(job.DIG) == world.in_state(Busy) == [digger]


def test_queries_exclude_paused_stopped_and_removed_entities():
    world = create_world(range(4))
    world[0].fsm.push_state(Busy)
    world[1].fsm.stop()
    world.remove(2)
    assert (world.count(Idle), world.in_state(Idle)) == (1, [world[3]])


def test_queries_reject_non_state_argument():
    for query in (World().count, World().in_state):
        with pytest.raises(TypeError, match="state"):
            query(int)


def test_revert_is_queued_after_deferred_change_states():
    results, world = [], World()

    class Away(State):
        pass

    class First(State):
        def enter(self, unit):
            if not results:
                world.change_states([unit], Away)
                results.append(unit.revert())

    unit = world.add(Entity(First))
    assert results == [True]
    assert (type(unit.fsm.current), type(unit.fsm.previous)) == (First, Away)
