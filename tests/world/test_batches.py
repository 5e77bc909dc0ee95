"""Tests of `update_batch`: batch membership, call order and the guarantees of its buffers."""

import gc
import weakref
from collections.abc import Sequence
from unittest import mock

import numpy as np
import pytest
from hook_log import HookLog
from hypothesis import given
from hypothesis import strategies as st

from fsmcore import Batch, Entity, FsmError, Graph, NotInWorldError, State, StateMachine, World

DT = 1 / 64


class Idle(State):
    pass


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def world():
    return World(fixed_dt=DT)


def make_batch_state(log, name, callback=None, **attributes):
    """Return a state class whose `update_batch` logs `(name, ids)`, then calls `callback(batch, dt)`."""

    def update_batch(self, batch, dt):
        log.append((name, list(batch.ids)))
        if callback:
            callback(batch, dt)

    return type(name, (State,), {"update_batch": update_batch, **attributes})


def make_update_state(action):
    return type("Director", (State,), {"update": lambda self, owner, dt: action()})


def add_entities(world, *states):
    return [world.add(Entity(state)) for state in states]


def run_frame(world, log):
    world.update(DT)
    return log.drain()


# Call order and error handling


def test_batch_is_called_once_per_frame_with_members_in_slot_order(world):
    observed = []

    class Batched(State):
        def update_batch(self, batch, dt):
            observed.append(
                (batch.world, len(batch), list(batch.ids), list(batch.slots), list(batch.owners), dt)
            )

    states = {2**63 - 1: Batched, 7: Idle, 500: Batched, 0: Batched}
    first, _, third, fourth = (world.add(Entity(state), id) for id, state in states.items())
    world.time_scale = 2
    world.update(0.25)
    assert observed == [(world, 3, [2**63 - 1, 500, 0], [0, 2, 3], [first, third, fourth], 0.5)]


def test_batches_run_after_messages_fixed_steps_and_updates(world, log):
    both, _ = add_entities(
        world,
        log.make_state("Both", "on_message fixed_update update update_batch"),
        log.make_state("Plain", "update"),
    )
    world.send(both, "hello", delay=DT)
    assert run_frame(world, log) == [
        "Both.on_message",
        "Both.fixed_update",
        "Both.update",
        "Plain.update",
        "Both.update_batch",
    ]


def test_batch_is_skipped_when_empty_or_time_scale_is_zero(world, log):
    (unit,) = add_entities(world, make_batch_state(log, "A"))
    world.time_scale = 0
    assert run_frame(world, log) == []
    world.time_scale = 1
    unit.change_state(Idle)
    assert run_frame(world, log) == []
    unit.revert()
    assert run_frame(world, log) == [("A", [0])]


def test_subclasses_and_instances_have_separate_batches(world, log):
    base = make_batch_state(log, "A")
    add_entities(world, base, type("Sub", (base,), {}), base(), base)
    assert run_frame(world, log) == [("A", [0, 3]), ("A", [1]), ("A", [2])]


def test_worlds_have_separate_batches_during_nested_update(world, log):
    inner = World()

    def update_inner(batch, dt):
        if batch.world is world:
            inner.update(dt)
            log.append([owner.id for owner in batch.owners])

    state = make_batch_state(log, "A", update_inner)
    add_entities(world, state, state)
    inner.add(Entity(state), 9)
    assert run_frame(world, log) == [("A", [0, 1]), ("A", [9]), [0, 1]]


def test_batch_exception_does_not_skip_other_batches(world, log):
    add_entities(
        world, make_batch_state(log, "Failing", lambda batch, dt: 1 / 0), make_batch_state(log, "Healthy")
    )
    for _ in range(2):
        with pytest.raises(ZeroDivisionError) as caught:
            world.update(DT)
        assert "Failing.update_batch" in caught.value.__notes__[0]
        assert log.drain() == [("Failing", [0]), ("Healthy", [1])]
    world.on_error = lambda fsm, error: log.append((fsm, type(error)))
    assert run_frame(world, log) == [("Failing", [0]), (None, ZeroDivisionError), ("Healthy", [1])]


def test_keyboard_interrupt_in_batch_aborts_frame(world, log):
    interrupt = mock.Mock(side_effect=[KeyboardInterrupt, None])
    add_entities(world, make_batch_state(log, "A", interrupt), make_batch_state(log, "B"))
    with pytest.raises(KeyboardInterrupt):
        world.update(DT)
    assert log.drain() == [("A", [0])]
    assert run_frame(world, log) == [("A", [0]), ("B", [1])]


def test_update_batch_can_be_patched_and_unpatched(world, log):
    class Plain(State):
        pass

    units = add_entities(world, Plain, Idle, Plain, Plain)
    assert run_frame(world, log) == []
    with mock.patch.object(Plain, "update_batch", make_batch_state(log, "Patched").update_batch):
        units[3].change_state(Idle)
        units[1].change_state(Plain)
        assert run_frame(world, log) == [("Patched", [0, 1, 2])]
    assert run_frame(world, log) == []


def test_unshared_state_cannot_define_update_batch(log):
    with pytest.raises(TypeError, match="shared = False"):
        make_batch_state(log, "Own", shared=False)


def test_update_batch_on_standalone_machine_raises_not_in_world_error(log):
    fsm = StateMachine(initial=make_batch_state(log, "A"))
    fsm.start()
    with pytest.raises(NotInWorldError, match="update_batch"):
        fsm.update(DT)
    world = World()
    world.add(fsm)
    assert run_frame(world, log) == [("A", [0])]


def test_batch_cannot_be_constructed_directly():
    with pytest.raises(TypeError, match="made by the world"):
        Batch()


# Batches with an interval


def test_batch_with_interval_is_called_once_per_interval(world, log):
    state = make_batch_state(log, "A", lambda batch, dt: log.append((world.frame, dt)), interval=0.25)
    add_entities(world, state, state)
    for _ in range(40):
        world.update(DT)
    assert log == [("A", [0, 1]), (16, 0.25), ("A", [0, 1]), (32, 0.25)]


def test_patching_another_class_preserves_batch_interval(world, log):
    class Other(State):
        pass

    add_entities(
        world,
        make_batch_state(log, "A", lambda batch, dt: log.append((world.frame, dt)), interval=0.25),
        Other,
    )
    for _ in range(10):
        world.update(DT)
    Other.update = lambda self, owner, dt: None
    for _ in range(20):
        world.update(DT)
    assert log == [("A", [0]), (16, 0.25)]


# Batch membership


def test_batch_includes_entities_that_enter_before_update_phase(world, log):
    state = make_batch_state(log, "A")
    by_message = log.make_state("ByMessage", "", on_message=lambda unit, msg: unit.change_state(state))
    by_step = log.make_state("ByStep", "", fixed_update=lambda unit, dt: unit.change_state(state))
    add_entities(world, by_message, by_step)
    world.send(0, "go", delay=DT)
    assert run_frame(world, log) == ["ByMessage.on_message", "ByStep.fixed_update", ("A", [0, 1])]


def test_update_phase_exits_apply_immediately_and_entries_next_frame(world, log):
    state = make_batch_state(log, "A")
    _, exiting, removed, stopped, reentering, entering = add_entities(
        world, state, state, state, state, state, Idle
    )

    def change_membership():
        exiting.change_state(Idle)
        world.remove(removed)
        stopped.fsm.stop()
        reentering.change_state(Idle)
        reentering.change_state(state)
        entering.change_state(state)
        world.add(Entity(state))
        world.remove(director)

    director = world.add(Entity(make_update_state(change_membership)))
    assert run_frame(world, log) == [("A", [0, 4])]
    assert run_frame(world, log) == [("A", [0, 4, 5, 7])]


def test_entity_added_by_listener_joins_batch_next_frame(world, log):
    state = make_batch_state(log, "A")
    world.subscribe(lambda msg: world.add(Entity(state)), "spawn")
    world.publish("spawn", delay=DT)
    assert run_frame(world, log) == []
    assert run_frame(world, log) == [("A", [0])]


def test_entity_moved_between_batches_is_updated_once_per_frame(world, log):
    second = make_batch_state(log, "B")
    first = make_batch_state(log, "A", lambda batch, dt: world.change_states(batch.ids, second))
    add_entities(world, first, second)
    assert run_frame(world, log) == [("A", [0]), ("B", [1])]
    assert run_frame(world, log) == [("B", [0, 1])]


def test_batch_excludes_entities_removed_by_earlier_batch(world, log):
    partly_removed, fully_removed = (
        make_batch_state(log, "PartlyRemoved"),
        make_batch_state(log, "FullyRemoved"),
    )
    remover = make_batch_state(log, "Remover", lambda batch, dt: (world.remove(1), world.remove(3)))
    add_entities(world, remover, partly_removed, partly_removed, fully_removed)
    assert run_frame(world, log) == [("Remover", [0]), ("PartlyRemoved", [2])]


def test_reused_slot_reports_new_id(world, log):
    state = make_batch_state(log, "A")
    add_entities(world, state, state)
    assert run_frame(world, log) == [("A", [0, 1])]
    world.remove(0)
    world.time_scale = 0
    world.update(DT)
    world.time_scale = 1
    add_entities(world, state)
    assert run_frame(world, log) == [("A", [2, 1])]


@pytest.mark.parametrize("entity_count", [63, 64, 65, 4095, 4097, 9000])
def test_batch_tracks_dense_and_sparse_membership(world, log, entity_count):
    state = make_batch_state(log, "A", lambda batch, dt: log.append(list(batch.slots)))
    world.add(Entity(state), 10)
    run_frame(world, log)
    add_entities(world, *[state] * (entity_count - 1))
    for slots in (
        range(entity_count),
        range(0, entity_count, 61),
        [entity_count - 1],
        range(1, entity_count),
    ):
        ids = [slot + 10 for slot in slots]
        world.change_states(world, Idle)
        world.change_states(ids, state)
        assert run_frame(world, log) == [("A", ids), list(slots)]


# Graphs, the stack and global states


def test_parent_batch_precedes_children_and_each_region_has_batch(world, log):
    alive, walk, run, arms = (make_batch_state(log, name) for name in ["Alive", "Walk", "Run", "Arms"])
    graph = Graph("unit", [alive, Idle], strict=False)
    graph.nest(alive, ["legs", arms], parallel=True)
    graph.nest("legs", [walk, run])
    units = [world.add(Entity(graph=graph)) for _ in range(3)]
    assert run_frame(world, log) == [("Alive", [0, 1, 2]), ("Walk", [0, 1, 2]), ("Arms", [0, 1, 2])]
    units[0].change_state(run)
    units[2].change_state(Idle)
    calls = run_frame(world, log)
    assert calls[0] == ("Alive", [0, 1])
    assert sorted(calls[1:]) == [("Arms", [0, 1]), ("Run", [0]), ("Walk", [1])]


def test_condition_transition_excludes_entity_from_batch(world, log):
    state = make_batch_state(log, "A")
    graph = Graph("unit", [state, Idle])
    graph.when(state, lambda unit: unit.id == 1, Idle)
    for _ in range(3):
        world.add(Entity(graph=graph))
    assert run_frame(world, log) == [("A", [0, 2])]


def test_paused_states_are_excluded_until_resumed(world, log):
    parent, child, top = (make_batch_state(log, name) for name in ["Parent", "Child", "Top"])
    graph = Graph("unit", [parent, top], strict=False)
    graph.nest(parent, [child])
    units = [world.add(Entity(graph=graph)), world.add(Entity(child))]
    for unit in units:
        unit.fsm.push_state(top)
    assert run_frame(world, log) == [("Top", [0, 1])]
    for unit in units:
        unit.fsm.pop_state()
    assert run_frame(world, log) == [("Parent", [0]), ("Child", [0, 1])]


def test_state_pushed_over_itself_counts_once(world, log):
    state = make_batch_state(log, "A")
    (unit,) = add_entities(world, state)
    unit.fsm.push_state(state)
    assert run_frame(world, log) == [("A", [0])]
    unit.fsm.pop_state()
    assert run_frame(world, log) == [("A", [0])]
    unit.fsm.push_state(state)
    unit.change_state(state, clear_stack=True)
    assert run_frame(world, log) == [("A", [0])]


def test_push_state_does_not_pause_global_state_batch(world, log):
    global_state = make_batch_state(log, "Global")
    units = [
        world.add(Entity(make_batch_state(log, "A"), global_state=global_state)),
        world.add(Entity(Idle)),
    ]
    assert run_frame(world, log) == [("A", [0]), ("Global", [0])]
    units[0].fsm.push_state(Idle)
    units[1].fsm.global_state = global_state
    assert run_frame(world, log) == [("Global", [0, 1])]
    units[0].fsm.global_state = None
    assert run_frame(world, log) == [("Global", [1])]


def test_global_state_batch_runs_last_regardless_of_slot_order(world, log):
    global_state = make_batch_state(log, "Global")
    for state in (Idle, make_batch_state(log, "A")):
        world.add(Entity(state, global_state=global_state))
    assert run_frame(world, log) == [("A", [1]), ("Global", [0, 1])]


def test_state_that_is_current_and_global_counts_once(world, log):
    state = make_batch_state(log, "A")
    units = [world.add(Entity(state, global_state=state)) for _ in range(2)]
    assert run_frame(world, log) == [("A", [0, 1])]
    units[0].change_state(Idle)
    units[1].fsm.global_state = None
    assert run_frame(world, log) == [("A", [0, 1])]


# Buffers and owners


def test_buffers_are_read_only_zero_copy_int64(world, log):
    retained = []
    add_entities(world, *[make_batch_state(log, "A", lambda batch, dt: retained.append(batch))] * 3)
    world.update(DT)
    for name in ("ids", "slots"):
        array = np.asarray(getattr(retained[0], name))
        assert (array.dtype, array.shape, array.flags.c_contiguous) == (np.int64, (3,), True)
        assert np.shares_memory(array, np.asarray(getattr(retained[0], name)))
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 5
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
        with pytest.raises(TypeError):
            getattr(retained[0], name)[0] = 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("retain", "read"),
    [
        (lambda batch: batch, lambda batch: list(batch.ids)),
        (lambda batch: batch.ids, list),
        (lambda batch: batch.slots, list),
        (lambda batch: np.asarray(batch.ids)[::-1], lambda array: array[::-1].tolist()),
        (lambda batch: np.frombuffer(batch.slots, np.int64), list),
    ],
    ids=["batch", "ids", "slots", "view", "frombuffer"],
)
def test_retained_buffer_is_immutable_and_outlives_world(log, retain, read):
    world, retained = World(), []
    state = make_batch_state(log, "A", lambda batch, dt: retained.append(retain(batch)))
    add_entities(world, *[state] * 200)
    for ids in (range(3), range(3, 150), [], range(150, 199)):
        world.change_states(ids, Idle)
        world.update(DT)
    del world
    gc.collect()
    assert [read(buffer) for buffer in retained] == [list(range(first, 200)) for first in (3, 150, 150, 199)]


def test_batch_is_stable_while_hook_removes_and_adds_entities(world, log):
    def replace_entities(batch, dt):
        world.change_states([0], Idle)
        world.clear()
        add_entities(world, *[state] * 5000)
        gc.collect()
        log.append((list(batch.ids), list(batch.slots), [owner.tag for owner in batch.owners]))

    state = make_batch_state(log, "A", replace_entities)
    for tag in "xyz":
        world.add(Entity(state)).tag = tag
    assert run_frame(world, log) == [("A", [0, 1, 2]), ([0, 1, 2], [0, 1, 2], ["x", "y", "z"])]


def test_owners_implements_sequence_protocol(world, log):
    def check_batch(batch, dt):
        owners = batch.owners
        assert isinstance(owners, Sequence)
        assert (len(owners), owners[0], owners[-1], owners[np.int32(1)]) == (3, a, c, b)
        assert list(owners[1:]) == [b, c]
        assert list(reversed(owners)) == [c, b, a]
        assert (b in owners, idle in owners, owners.index(c), owners.count(a)) == (True, False, 2, 1)
        for index in (3, -4, 2**70):
            with pytest.raises(IndexError):
                owners[index]
        with pytest.raises(TypeError):
            owners[1.0]

    state = make_batch_state(log, "A", check_batch)
    a, idle, b, c = add_entities(world, state, Idle, state, state)
    assert run_frame(world, log) == [("A", [0, 2, 3])]


def test_owners_access_raises_after_hook_returns(world, log):
    retained = []
    add_entities(world, make_batch_state(log, "A", lambda batch, dt: retained.append(batch.owners)))
    world.update(DT)
    with pytest.raises(FsmError, match=r"list\(batch.owners\)"):
        list(retained[0])


def test_retained_batch_does_not_keep_removed_entities_alive(world, log):
    retained = []
    state = make_batch_state(log, "A", lambda batch, dt: (retained.append(batch), world.remove(0)))
    entity_ref = weakref.ref(world.add(Entity(state)))
    world.update(DT)
    gc.collect()
    assert entity_ref() is None
    assert list(retained[0].ids) == [0]


# Comparison with a reference model

STATE_NAMES = ["A", "B", "Idle"]
OPERATIONS = st.lists(
    st.tuples(
        st.sampled_from(["spawn", "remove", "change", "push", "pop", "global"]),
        st.integers(0, 7),
        st.sampled_from(STATE_NAMES),
    ),
    max_size=5,
)
PHASES = st.fixed_dictionaries(dict.fromkeys(["before", "messages", "updates", "A", "B"], OPERATIONS))


class WorldModel:
    """A world paired with a reference model of each entity's state stack, global state and slot."""

    def __init__(self):
        self.world = World()
        self.stacks, self.globals, self.slots = {}, {}, {}
        self.states = {name: make_batch_state([], name, self.make_batch_checker(name)) for name in "AB"} | {
            "Idle": Idle
        }
        self.world.add(Entity(make_update_state(self.begin_update_phase)), 100)
        self.world.subscribe(lambda msg: self.run_operations("messages"), "act")

    def get_members(self, name):
        return {id for id, stack in self.stacks.items() if name in (stack[-1], self.globals.get(id))}

    def run_operations(self, phase):
        for operation, entity_index, name in self.phase_operations[phase]:
            if operation == "spawn" or not self.stacks:
                unit = self.world.add(Entity(self.states[name]))
                self.stacks[unit.id], self.slots[unit.id] = [name], unit.fsm.slot
                continue
            id = list(self.stacks)[entity_index % len(self.stacks)]
            fsm, stack = self.world[id].fsm, self.stacks[id]
            if operation == "remove":
                self.world.remove(id)
                del self.stacks[id]
            elif operation == "change":
                fsm.change_state(self.states[name])
                stack[-1] = name
            elif operation == "push":
                fsm.push_state(self.states[name])
                stack.append(name)
            elif operation == "global":
                fsm.global_state, self.globals[id] = self.states[name], name
            elif fsm.pop_state():
                stack.pop()
        for name, state in self.states.items():
            expected_count = sum(stack[-1] == name for stack in self.stacks.values())
            assert self.world.count(state) == len(self.world.in_state(state)) == expected_count
        for name in self.pending_batches:
            if not self.get_expected_ids(name):
                self.skippable_batches.add(name)

    def get_expected_ids(self, name):
        return sorted(self.initial_members[name] & self.get_members(name), key=self.slots.get)

    def begin_update_phase(self):
        self.initial_members = {name: self.get_members(name) & self.registered_ids for name in "AB"}
        self.pending_batches = {"A", "B"}
        self.run_operations("updates")

    def make_batch_checker(self, name):
        def check_batch(batch, dt):
            self.pending_batches.remove(name)
            expected_ids = self.get_expected_ids(name)
            self.run_operations(name)
            assert list(batch.ids) == [owner.id for owner in batch.owners] == expected_ids != []
            assert list(batch.slots) == [self.slots[id] for id in expected_ids]

        return check_batch

    def run_frame(self, phase_operations):
        self.phase_operations, self.pending_batches, self.skippable_batches = phase_operations, set(), set()
        self.run_operations("before")
        self.registered_ids = set(self.stacks)
        self.world.publish("act", delay=DT)
        self.world.update(DT)
        assert self.pending_batches <= self.skippable_batches


@pytest.mark.slow
@given(st.lists(PHASES, min_size=1, max_size=8))
def test_batch_membership_matches_reference_model(frames):
    model = WorldModel()
    for phase_operations in frames:
        model.run_frame(phase_operations)


def test_lazily_read_ids_reflect_membership_at_call_time():
    retained, world = [], World()

    class Removing(State):
        def update_batch(self, batch, dt):
            world.remove(20)
            retained.append(list(batch.ids) if retained else batch)
            world.remove(30 if len(retained) == 2 else 99)

    for id in (10, 20, 30):
        world.add(Entity(Removing), id)
    world.update(0.1)
    world.update(0.1)
    assert (list(retained[0].ids), list(retained[0].slots), retained[1]) == (
        [10, 20, 30],
        [0, 1, 2],
        [10, 30],
    )


def test_ids_are_stable_when_removed_members_are_restarted_or_readded():
    observed = []

    class Flock(State):
        def update_batch(self, batch, dt):
            world.remove_many(birds[:2])
            birds[0].fsm.start()
            world.add(birds[1])
            observed.append((list(batch.ids), list(batch.owners)))

    world = World()
    birds = [world.add(Entity(Flock)) for _ in range(3)]
    world.update(1)
    assert observed == [([0, 1, 2], birds)]
