"""Identically configured machines share their configuration, and a change to one affects no other."""

import copy
import gc
import json
import weakref

import pytest
from hook_log import HookLog
from hypothesis import given
from hypothesis import strategies as st

from fsmcore import Entity, Procedure, State, StateMachine, UnknownStateError, World


class Idle(State):
    pass


class Busy(State):
    pass


class Spare(State):
    pass


class GlobalState(State):
    def on_message(self, owner, msg):
        owner.received_kinds.append(msg.kind)
        if msg.kind == "arm":
            owner.fsm.set_timer("ring", 1)


class Unit(Entity):
    def __init__(self):
        super().__init__(Idle, global_state=GlobalState)
        self.fsm.add_state(Idle, Busy)
        self.received_kinds = []


def create_populated_world(count):
    world = World()
    return world, [world.add(Unit()) for _ in range(count)]


def test_global_state_and_names_add_no_gc_objects_per_machine():
    World().restore(World().snapshot())  # Import the saving extension before counting objects.
    gc.collect()
    initial_object_count = len(gc.get_objects())
    world, _ = create_populated_world(1000)
    objects_per_unit = 3  # The owner, its list and its machine.
    assert len(gc.get_objects()) - initial_object_count < 1000 * objects_per_unit + 200
    world.restore(world.snapshot())
    gc.collect()
    assert len(gc.get_objects()) - initial_object_count < 1000 * objects_per_unit + 200


def test_names_registered_after_world_add_are_shared():
    world = World()
    units = [world.add(Entity(Idle)) for _ in range(1000)]
    gc.collect()
    initial_object_count = len(gc.get_objects())
    for unit in units:
        unit.fsm.add_state(Idle, Busy)
    assert len(gc.get_objects()) - initial_object_count < 200
    units[1].fsm.add_state(Spare)
    units[1].change_state("Spare")
    units[2].change_state("Busy")
    with pytest.raises(UnknownStateError):
        units[2].change_state("Spare")
    assert [unit.fsm.path for unit in units[:3]] == ["Idle", "Spare", "Busy"]


def test_global_state_timer_is_per_machine_and_survives_state_change():
    world, units = create_populated_world(3)
    world.send(1, "arm")
    units[1].change_state(Busy)
    units[2].fsm.set_timer("chime", 1, state=GlobalState)
    world.remove(0)
    world.update(1)
    assert [unit.received_kinds for unit in units] == [[], ["arm", "ring"], ["chime"]]


def test_global_state_time_in_is_per_machine():
    world, units = create_populated_world(2)
    world.update(1)
    units += [world.add(Unit()), world.add(Unit())]
    units[3].fsm.time_scale = 2
    world.update(1)
    assert [unit.fsm.time_in(GlobalState) for unit in units] == [2, 2, 1, 2]


def test_each_machine_enters_and_exits_own_global_state():
    log, world = HookLog(), World()
    watch, other = log.make_state("Watch", "enter exit update"), log.make_state("Other", "enter exit update")
    first, second, third = (world.add(Entity(global_state=watch)) for _ in range(3))
    assert log.drain() == ["Watch.enter"] * 3
    first.fsm.stop()
    second.fsm.global_state = other
    world.update(1)
    assert log == ["Watch.exit", "Watch.exit", "Other.enter", "Other.update", "Watch.update"]
    assert [type(entity.fsm.global_state) for entity in (first, second, third)] == [watch, other, watch]


def test_interval_added_to_global_state_applies_per_machine():
    world, updated_ids = World(), []
    watch = type("Watch", (State,), {})
    for _ in range(3):
        world.add(Entity(global_state=watch))
    watch.interval, watch.update = 1, lambda self, owner, dt: updated_ids.append(owner.id)
    for _ in range(8):
        world.update(0.25)
    assert sorted(updated_ids) == [0, 0, 1, 1, 2, 2]


def test_name_added_to_one_machine_is_unknown_to_others():
    _, (first, second) = create_populated_world(2)
    first.fsm.add_state(Spare)
    first.change_state("Spare")
    second.change_state("Busy")
    with pytest.raises(UnknownStateError):
        second.change_state("Spare")
    with pytest.raises(UnknownStateError):
        Unit().change_state("Spare")


def test_equal_but_distinct_state_instances_are_not_shared():
    class Step(State):
        def __eq__(self, other):
            return True

        __hash__ = State.__hash__

    steps = [Step(), Step()]
    procedures = [Procedure([step]) for step in steps]
    for procedure, step in zip(procedures, steps, strict=True):
        procedure.start("Step")
        assert procedure.current is step


def test_name_table_does_not_keep_states_alive():
    fsm, state = StateMachine(), Busy()
    fsm.add_state(Idle, state)
    state_ref = weakref.ref(state)
    del fsm, state
    gc.collect()
    assert state_ref() is None


OPERATIONS = [
    lambda unit: unit.fsm.send("arm"),
    lambda unit: unit.fsm.random(),
    lambda unit: unit.fsm.push_state("Busy"),
    lambda unit: unit.fsm.pop_state(),
    lambda unit: unit.fsm.freeze(1),
    lambda unit: unit.fsm.stop(),
    lambda unit: unit.fsm.start(),
    lambda unit: unit.fsm.add_state(Spare),
    lambda unit: unit.fsm.buffer("arm", 1),
    lambda unit: unit.world.subscribe(unit, "news"),
    lambda unit: setattr(unit.fsm, "global_state", None),
    lambda unit: unit.world.restore(json.loads(json.dumps(unit.world.snapshot()))),
]


@given(st.lists(st.sampled_from(OPERATIONS), max_size=8), st.booleans())
def test_operations_on_one_machine_do_not_affect_others(operations, copied):
    (world, units), (control_world, _) = create_populated_world(3), create_populated_world(3)
    if copied:
        world, units = copy.deepcopy((world, units))
    for operation in operations:
        operation(units[1])
    for compared_world in world, control_world:
        compared_world.publish("news")
        compared_world.update(2)
    assert world.snapshot()["machines"][::2] == control_world.snapshot()["machines"][::2]
    assert units[0].received_kinds == units[2].received_kinds == []


def test_standalone_timers_created_after_first_update_are_per_machine():
    units = [Unit(), Unit(), Unit()]
    for unit in units:
        unit.fsm.start()
        unit.fsm.update(5)
    units[0].fsm.send("arm")
    units[1].fsm.freeze(1)
    for unit in units:
        unit.fsm.update(1)
    assert [unit.received_kinds for unit in units] == [["arm", "ring"], [], []]
    assert [unit.fsm.time_in() for unit in units] == [6, 5, 6]


def test_standalone_machine_with_timer_referencing_owner_is_collected():
    unit = Unit()
    unit.fsm.start()
    unit.fsm.update(1)
    unit.fsm.set_timer("ring", 1, unit)
    unit_ref = weakref.ref(unit)
    del unit
    gc.collect()
    assert unit_ref() is None


def test_removed_machines_with_local_clocks_unfreeze_independently():
    world, units = create_populated_world(2)
    for unit in units:
        unit.fsm.time_scale = 2
        world.remove(unit)
        unit.fsm.start()
        unit.fsm.freeze(1)
    units[0].fsm.update(2)
    assert [unit.fsm.frozen for unit in units] == [False, True]
    world.add(units[1])
    world.update(1)
    assert not units[1].fsm.frozen
