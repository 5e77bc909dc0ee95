"""References from user data to entities, owner attributes, messages and states keep identity on load."""

import json
import pickle
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from fsmcore import Entity, Graph, SnapshotError, State, StateMachine, World


class DataState(State):
    shared = False


class Idle(State):
    pass


@dataclass
class Knockback(State):
    dx: float = 0


class Unit(Entity):
    def __init__(self, initial=DataState, **options):
        super().__init__(initial, **options)
        self.route, self.bag = [], SimpleNamespace(items={})


def get_json_snapshot(world):
    return json.loads(json.dumps(world.snapshot()))


def save_as_json(world):
    saved = get_json_snapshot(world)
    return lambda: world.restore(saved)


def save_as_snapshot(world):
    saved = world.snapshot()
    return lambda: world.restore(saved)


def save_with_copied_values(world):
    world.send(99, "no tagged form", 1j, delay=1000)
    return save_as_snapshot(world)


def save_as_checkpoint(world):
    saved = world.checkpoint()
    return lambda: world.rollback(saved)


parametrize_save_method = pytest.mark.parametrize(
    "save", [save_as_json, save_as_snapshot, save_with_copied_values, save_as_checkpoint]
)


def create_world_with_unit(**options):
    world = World()
    unit = world.add(Unit(**options))
    return world, unit, unit.fsm.current


@parametrize_save_method
def test_references_to_entities_machines_and_world_are_preserved(save):
    world, unit, state = create_world_with_unit()
    removed = world.add(Unit())
    state.references = references = [unit, unit.fsm, world, removed, removed.fsm, {unit: (removed,)}]
    world.remove(removed)
    save(world)()
    assert state.references == references and state.references is not references
    assert (removed.id, removed in world, removed.fsm.running) == (1, False, False)


@parametrize_save_method
@pytest.mark.parametrize("owner", [SimpleNamespace(), [], type("Bare", (), {})()], ids=type)
def test_reference_to_owner_without_fsm_attribute_is_preserved(save, owner):
    world, _, state = create_world_with_unit()
    world.add(StateMachine(owner, Idle))
    state.other = [owner]
    save(world)()
    assert state.other[0] is owner


def test_removed_entity_resolves_to_supplied_entity_or_placeholder():
    world, _, state = create_world_with_unit()
    state.victim = world.add(Unit())
    world.remove(state.victim)
    for saved in (get_json_snapshot(world), world.snapshot(), pickle.loads(pickle.dumps(world.snapshot()))):
        assert saved["removed"] == ["1"]
        for supplied in ({}, {1: Unit()}):
            restored_world = World()
            restored_world.restore(saved, {0: Unit(), **supplied})
            victim = restored_world[0].fsm.current.victim
            assert (victim.id, victim.world, victim in restored_world, len(restored_world)) == (
                1,
                restored_world,
                False,
                1,
            )
            assert victim is supplied[1] if supplied else type(victim) is Entity
            assert restored_world.checksum() == world.checksum()


@parametrize_save_method
def test_removed_entity_stays_distinct_from_entity_reusing_its_id(save):
    world, _, state = create_world_with_unit()
    state.victim = victim = world.add(Unit())
    world.remove(victim)
    replacement = world.add(Unit(), 1)
    save(world)()
    assert (state.victim, world[1]) == (victim, replacement)


@parametrize_save_method
def test_alias_of_owner_attribute_is_preserved(save):
    world, unit, state = create_world_with_unit()
    other = world.add(Unit())
    state.route, state.inside = unit.route, {"theirs": other.bag.items}
    msg = world.send(unit, "follow", other.route, delay=1)
    restore = save(world)
    unit.route.append("appended after save")
    other.route = ["assigned after save"]
    restore()
    assert state.route is unit.route == ["appended after save"]
    assert state.inside["theirs"] is other.bag.items
    assert msg.data is other.route


@pytest.mark.parametrize("save", [save_as_snapshot, save_as_checkpoint])
def test_alias_of_or_inside_custom_object_is_preserved(save):
    world, unit, state = create_world_with_unit()
    state.bag, state.plan = unit.bag, SimpleNamespace(route=unit.route, who=unit)
    plan = state.plan
    save(world)()
    assert state.bag is unit.bag
    assert (state.plan is plan, state.plan.route is unit.route, state.plan.who) == (False, True, unit)


@parametrize_save_method
def test_alias_search_runs_no_owner_code(save):
    world, unit, state = create_world_with_unit()
    unit.friend = weakref.proxy(Unit.__new__(Unit))  # The referent is freed, so any access raises.
    state.route = unit.route
    save(world)()
    assert state.route is unit.route


def test_alias_resolves_to_new_owner_attribute_or_saved_contents():
    world, unit, state = create_world_with_unit()
    unit.route.append(5)
    state.route = unit.route
    new_unit, plain_entity = Unit(), Entity(DataState)
    for owner in (new_unit, plain_entity):
        World().restore(get_json_snapshot(world), {0: owner})
    assert new_unit.fsm.current.route is new_unit.route
    assert plain_entity.fsm.current.route == [5]


@parametrize_save_method
def test_pending_deferred_and_delivered_messages_are_restored(save):
    world, unit, state = create_world_with_unit()
    frozen = world.add(Unit())
    frozen.fsm.freeze(1)
    world.post(unit, "posted")
    state.messages = [
        world.send(unit, "later", [1], delay=1),
        world.send(frozen, "deferred"),
        world.send(0, "delivered", [2]),
    ]
    restore = save(world)
    state.messages[2].data.append("changed")
    world.update(2)
    restore()
    later, deferred, delivered = state.messages
    assert [(msg.kind, msg.data, msg.pending) for msg in state.messages] == [
        ("later", [1], True),
        ("deferred", None, True),
        ("delivered", [2], False),
    ]
    pending = world.pending
    assert (later.cancel(), deferred.cancel(), delivered.cancel()) == (True, True, False)
    assert world.pending == pending - 1


def test_restore_never_rebinds_handle_to_another_message():
    world, unit, _ = create_world_with_unit()
    start = world.snapshot()
    poison, burn = (world.send(unit, "damage", data, delay=1, repeat=True) for data in ("poison", "burn"))
    json_snapshot = get_json_snapshot(world)
    poison.cancel()
    world.restore(json_snapshot)
    assert (burn.data, burn.pending, poison.pending) == ("burn", True, False)
    world.restore(start)
    frost = world.send(unit, "damage", "frost", delay=1, repeat=True)
    world.restore(json_snapshot)
    assert (frost.pending, world.pending) == (False, 2)


@parametrize_save_method
def test_undeclared_state_instance_is_saved_by_attributes(save):
    world, unit, state = create_world_with_unit()
    knockback = Knockback((3, 4))
    knockback.self_reference = state.next = knockback
    unit.fsm.push_state(knockback)
    unit.change_state(Knockback(5))
    restore = save(world)
    knockback.dx = unit.fsm.current.dx = None
    restore()
    assert (unit.fsm.current, unit.fsm.previous) == (Knockback(5), Knockback((3, 4)))
    assert unit.fsm.previous is state.next is state.next.self_reference


@parametrize_save_method
def test_state_instance_shared_by_two_machines_keeps_identity(save):
    graph = Graph("knocked", ["a", "b"], strict=False)
    graph.nest("a", [Idle, Knockback])
    world, knockback = World(), Knockback(1)
    units = [world.add(Unit(None, graph=graph)), world.add(Unit())]
    for unit in units:
        unit.change_state(knockback)
    checksum = None if save is save_with_copied_values else world.checksum()
    save(world)()
    assert units[0].fsm.current is units[1].fsm.current == knockback
    assert units[0].fsm.path == "a/Knockback"
    assert checksum is None or world.checksum() == checksum


def test_standalone_machine_self_references_resolve_to_restored_machine():
    unit, new_unit = Unit(), Unit()
    unit.fsm.start()
    state = unit.fsm.current
    state.all = [unit, unit.fsm, unit.route, state, unit.fsm.set_timer("tick", 1)]
    new_unit.fsm.restore(json.loads(json.dumps(unit.fsm.snapshot())))
    *resolved, timer = new_unit.fsm.current.all
    assert list(map(id, resolved)) == list(
        map(id, [new_unit, new_unit.fsm, new_unit.route, new_unit.fsm.current])
    )
    assert timer.cancel()


def test_string_entity_keys_raise_with_conversion_hint():
    world, _, _ = create_world_with_unit()
    with pytest.raises(SnapshotError, match=r"key '0'.*int\(id\)"):
        World().restore(world.snapshot(), {"0": Unit()})
