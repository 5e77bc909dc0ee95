"""Tests of adding, looking up and removing entities, and of id and slot allocation."""

import itertools
import weakref

import pytest
from hook_log import HookLog
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import Entity, NotInWorldError, StateMachine, UnknownEntityError, World

MAX_ID = 2**63 - 1


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def world():
    return World()


def test_automatic_ids_exceed_all_previous_ids_and_are_never_reused(world):
    ids = [world.add(Entity(), id=id).id for id in (None, None, 10, None, 5, None)]
    assert ids == [0, 1, 10, 11, 5, 12]
    world.clear()
    world.update(0)
    assert world.add(Entity()).id == 13


def test_maximum_id_exhausts_automatic_ids(world):
    assert world.add(Entity(), id=MAX_ID) is world[MAX_ID]
    with pytest.raises(ValueError, match="Pass an id"):
        world.add(Entity())
    assert world.add(Entity(), id=0).id == 0


def test_duplicate_id_is_rejected_without_side_effects(log, world):
    first, second = world.add(Entity(), id=3), Entity(log.make_state("A"))
    with pytest.raises(ValueError, match="3 is taken"):
        world.add(second, id=3)
    assert (log, list(world), world.capacity) == ([], [first], 1)
    assert world.add(second).id == 4


def test_id_of_removed_entity_can_be_reused_explicitly(world):
    old = world.add(Entity(), id=3)
    world.remove(old)
    new = world.add(Entity(), id=3)
    assert (old in world, world.remove(old), world[3]) == (False, False, new)


def test_add_rejects_entity_already_in_any_world(world):
    entity, other = world.add(Entity()), World()
    with pytest.raises(ValueError, match="already in this world"):
        world.add(entity)
    with pytest.raises(ValueError, match="already in another world"):
        other.add(entity)
    assert (entity in other, other.remove(entity), entity in world) == (False, False, True)


def test_add_preserves_state_of_running_machine(log, world):
    fsm = StateMachine(None, log.make_state("A"))
    fsm.change_state(log.make_state("B", "enter update"))
    world.add(fsm)
    world.update(0.1)
    assert log == ["B.enter", "B.update"]


def test_add_starts_stopped_machine(log, world):
    fsm = StateMachine(None, log.make_state("A"))
    fsm.start()
    fsm.stop()
    world.add(fsm)
    assert log == ["A.enter", "A.exit", "A.enter"]


def test_machine_can_add_itself_from_enter_hook(log, world):
    StateMachine().start(log.make_state("A", "update", enter=world.add))
    world.update(0.1)
    assert log == ["A.enter", "A.update"]


def test_lookup_returns_owner_or_ownerless_machine(world):
    owned, ownerless = StateMachine("bob"), StateMachine()
    assert (world.add(owned), world.add(ownerless)) == (owned, ownerless)
    assert (world[0], world.get(1), list(world), owned in world) == (
        "bob",
        ownerless,
        ["bob", ownerless],
        True,
    )


@pytest.mark.parametrize("id", [1, -1, 2**63, 10**30])
def test_missing_id_is_reported_by_every_lookup(world, id):
    world.add(Entity())
    assert (world.get(id), id in world, world.remove(id)) == (None, False, False)
    with pytest.raises(KeyError, match=str(id)):
        world[id]


def test_get_returns_none_for_message_without_sender(world):
    assert world.get(world.send(world.add(Entity()), "x").sender) is None


def test_unknown_entity_error_message_is_unquoted(world):
    with pytest.raises(UnknownEntityError, match=r"^No entity has the id 4"):
        world[4]


@pytest.mark.parametrize("invalid_id", ["0", None, 0.0, False, object()])
def test_contains_is_false_for_non_id_values(world, invalid_id):
    world.add(Entity())
    assert invalid_id not in world


def test_numpy_integer_is_accepted_as_id(world):
    np = pytest.importorskip("numpy")
    recorder = world.add(MessageRecorder(), id=np.uint8(7))
    msg = world.send(np.int64(7), "x", sender=np.int32(7))
    assert (type(recorder.id), msg.sender, world[np.int16(7)], recorder.drain_kinds()) == (
        int,
        7,
        recorder,
        ["x"],
    )


def test_remove_stops_entity_and_later_transitions_are_ignored(log, world):
    entity = world.add(
        Entity(log.make_state("A", "exit update"), global_state=log.make_state("G", "exit update"))
    )
    assert world.remove(entity.id) is True
    assert world.remove(entity) is False
    entity.change_state(log.make_state("B"))
    world.update(0.1)
    assert (log, entity.fsm.running, len(world)) == (["A.exit", "G.exit"], False, 0)


def test_remove_cancels_timers_and_subscriptions_and_reports_messages(log):
    world = World(on_undelivered=log.append)
    recorder, other = world.add(MessageRecorder()), world.add(MessageRecorder())
    world.subscribe(recorder, "news")
    pending_messages = [
        world.send(recorder, "delayed", delay=1),
        recorder.fsm.set_timer("timer", 1),
        world.send(recorder, "repeat", delay=1, repeat=True),
    ]
    recorder.tell(other, "sent by it", delay=1)
    world.remove(recorder)
    assert ([msg.pending for msg in pending_messages], world.pending) == ([False] * 3, 1)
    world.add(recorder, id=0)
    world.publish("news")
    world.update(2)
    assert (recorder.drain_kinds(), other.drain_kinds(), log) == ([], ["sent by it"], pending_messages[::2])


def test_remove_releases_references_to_entity(world):
    class Owner:
        pass

    fsm = world.add(StateMachine(Owner(), HookLog().make_state("A", "update")))
    world.subscribe(fsm, "news")
    world.send(fsm, "x", delay=1)
    world.update(0.1)
    owner = weakref.ref(fsm.owner)
    del fsm
    world.remove(0)
    assert owner() is None


def test_slot_is_valid_through_exit_and_id_and_world_after_removal(log, world):
    entity = world.add(
        Entity(log.make_state("A", "", exit=lambda entity: log.append((entity.fsm.slot, entity in world)))),
        id=8,
    )
    world.remove(entity)
    assert (log, entity.id, entity.world) == (["A.exit", (0, False)], 8, world)
    with pytest.raises(NotInWorldError, match="removed"):
        _ = entity.fsm.slot


def test_removal_during_transition_is_deferred(log, world):
    A = log.make_state(
        "A", exit=lambda entity: log.append((world.remove(entity), world.remove(entity), entity in world))
    )
    world.add(Entity(A)).change_state(log.make_state("B"))
    assert log == ["A.enter", "A.exit", (True, False, False), "B.enter", "B.exit"]


def test_add_rejects_entity_that_is_still_exiting(log, world):
    entity = world.add(Entity(log.make_state("A", exit=World().add)))
    with pytest.raises(ValueError, match="still exiting"):
        world.remove(entity)
    assert (log, len(world)) == (["A.enter", "A.exit"], 0)


@pytest.mark.parametrize("same_world", [True, False])
def test_removed_entity_can_be_added_again(log, world, same_world):
    entity = world.add(Entity(log.make_state("A", "enter update")))
    world.remove(entity)
    target = world if same_world else World()
    target.add(entity)
    target.update(0.1)
    assert (log, entity.world, entity.id) == (["A.enter", "A.enter", "A.update"], target, int(same_world))


def test_removed_machine_restarts_as_standalone(log, world):
    fsm = world.add(StateMachine(None, log.make_state("A", "enter update")))
    world.remove(fsm)
    fsm.start()
    world.update(0.1)
    fsm.update(0.1)
    assert (log, len(world)) == (["A.enter", "A.enter", "A.update"], 0)
    with pytest.raises(NotInWorldError):
        _ = fsm.world


def test_stopped_entity_stays_registered_and_can_restart(log, world):
    fsm = world.add(StateMachine(None, log.make_state("A", "update")))
    fsm.stop()
    world.update(0.1)
    assert (log, list(world)) == ([], [fsm])
    fsm.start()
    world.update(0.1)
    assert log == ["A.update"]


def test_clear_removes_in_slot_order_and_keeps_clock_and_function_listeners(log, world):
    for name, id in [("A", 9), ("B", 2), ("C", 5)]:
        world.add(Entity(log.make_state(name, "exit")), id=id)
    world.subscribe(lambda msg: log.append("listener"), "news")
    world.update(1)
    world.clear()
    world.publish("news")
    assert (log, list(world), world.time) == (["A.exit", "B.exit", "C.exit", "listener"], [], 1)


def test_exit_hook_can_remove_and_add_during_clear(log, world):
    loot = Entity(log.make_state("Loot"))
    world.add(Entity(log.make_state("A", "", exit=lambda entity: (world.remove(1), world.add(loot)))))
    world.add(Entity(log.make_state("B", "exit")))
    world.clear()
    assert (log, list(world)) == (["A.exit", "B.exit", "Loot.enter"], [loot])


def test_freed_slots_are_reused_from_next_frame_lowest_first(world):
    for _ in range(4):
        world.add(Entity())
    world.remove(2)
    world.remove(1)
    assert world.add(Entity()).fsm.slot == 4
    world.update(0)
    assert [world.add(Entity()).fsm.slot for _ in range(3)] == [1, 2, 5]
    assert ([entity.id for entity in world], world.capacity) == ([0, 5, 6, 3, 4, 7], 6)


def test_entities_can_be_removed_and_added_during_iteration(world):
    for _ in range(4):
        world.add(Entity())
    seen_ids = []
    for entity in world:
        seen_ids.append(entity.id)
        world.remove(entity.id + 1)
        world.add(Entity())
    assert seen_ids == [0, 2]


def test_slot_is_freed_when_exit_raises(log, world):
    with pytest.raises(KeyError):
        world.remove(world.add(Entity(log.make_state("A", exit=make_raising_hook(KeyError())))))
    world.update(0)
    assert world.add(Entity()).fsm.slot == 0


@pytest.mark.parametrize("stride", [1, 1024, 2**32, 2**50])
def test_lookup_handles_thousands_of_sparse_ids(world, stride):
    entities = {id: world.add(Entity(), id=id) for id in range(3000 * stride, 0, -stride)}
    for id in list(entities)[::3]:
        assert world.remove(id)
        entities[id] = None
    assert {id: world.get(id) for id in entities} == entities


IDS = st.one_of(
    st.integers(0, 40),
    st.integers(0, 40).map(lambda n: n << 32),
    st.integers(0, MAX_ID),
    st.integers(MAX_ID - 3, MAX_ID),
)


class RegistryModel(RuleBasedStateMachine):
    """Compares a world with a reference model: a dict of entities by id and a list of slots."""

    PENDING_FREE = object()  # Marks a released slot, which becomes reusable in the next frame.

    def __init__(self):
        super().__init__()
        self.world, self.entities_by_id, self.slots, self.seen_ids = World(), {}, [], set()

    @rule(ids=st.lists(st.none() | IDS, max_size=12))
    def add_entities(self, ids):
        for id in ids:
            expected = max(self.seen_ids, default=-1) + 1 if id is None else id
            if expected in self.entities_by_id or expected > MAX_ID:
                with pytest.raises(ValueError):
                    self.world.add(Entity(), id=id)
                continue
            if None not in self.slots:
                self.slots.append(None)
            slot, entity = self.slots.index(None), self.world.add(Entity(), id=id)
            assert (entity.id, entity.fsm.slot) == (expected, slot)
            self.entities_by_id[expected] = self.slots[slot] = entity
            self.seen_ids.add(expected)

    @precondition(lambda self: self.seen_ids)
    @rule(start=st.integers(0, 5), step=st.integers(1, 5))
    def remove_entities(self, start, step):
        for id in itertools.islice(sorted(self.seen_ids), start, None, step):
            assert self.world.remove(id) is (id in self.entities_by_id)
            if id in self.entities_by_id:
                self.slots[self.slots.index(self.entities_by_id.pop(id))] = self.PENDING_FREE

    @rule()
    def clear_world(self):
        self.world.clear()
        self.slots = [slot and self.PENDING_FREE for slot in self.slots]
        self.entities_by_id.clear()

    @rule()
    def run_frame(self):
        self.world.update(0.01)
        self.slots = [None if slot is self.PENDING_FREE else slot for slot in self.slots]

    @invariant()
    def assert_matches_model(self):
        assert list(self.world) == [slot for slot in self.slots if isinstance(slot, Entity)]
        assert (len(self.world), self.world.capacity) == (len(self.entities_by_id), len(self.slots))
        for id in self.seen_ids.union(range(len(self.slots))):
            assert self.world.get(id) is self.entities_by_id.get(id)


TestRegistryMatchesModel = RegistryModel.TestCase
TestRegistryMatchesModel.settings = settings(max_examples=40, stateful_step_count=30)
