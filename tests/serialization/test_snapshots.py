"""The contents of snapshots, pickles and copies, and the conditions under which they are rejected."""

import copy
import json
import pickle
import threading
from collections import deque

import pytest
from hook_log import HookLog

from fsmcore import (
    ANY,
    Entity,
    Graph,
    History,
    Procedure,
    SnapshotError,
    State,
    StateMachine,
    World,
    next_frame,
    receive,
    services,
    sleep,
)


class Idle(State):
    def on_message(self, owner, msg):
        owner.received.append((msg.kind, msg.data))


class Busy(Idle):
    pass


class Aim(State):
    shared = False

    def enter(self, unit):
        self.target, self.shots = unit.world[0], [1]
        self.timer = unit.fsm.set_timer("fire", 1)


class Slotted(State):
    __slots__ = ("count",)
    shared = False

    def enter(self, unit):
        self.count = 3


class Unit(Entity):
    def __init__(self, initial=Idle, **options):
        super().__init__(initial, **options)
        self.received = []


DOOR_GRAPH = Graph("door", ["shut", "open"])
DOOR_GRAPH.on("shut", "push", "open", guard=lambda owner, msg: msg.data)


def round_trip_json(snapshot):
    return json.loads(json.dumps(snapshot))


def round_trip_pickle(obj):
    return pickle.loads(pickle.dumps(obj))


parametrize_copy_method = pytest.mark.parametrize("duplicate", [round_trip_pickle, copy.deepcopy])


def test_restore_calls_only_restored_hook_on_global_and_active_states():
    log = HookLog()
    Watch, Under, Top, Inner = (
        log.make_state(name, "enter exit pause resume restored")
        for name in ("Watch", "Under", "Top", "Inner")
    )
    graph = Graph("g", [Under, Top], strict=False)
    graph.nest(Top, [Inner])
    world = World()
    unit = world.add(Unit(None, graph=graph, global_state=Watch))
    unit.fsm.push_state(Top)
    snapshot = world.snapshot()
    unit.fsm.pop_state()
    log.clear()
    world.restore(snapshot)
    assert log.drain() == ["Watch.restored", "Top.restored", "Inner.restored"]
    unit.fsm.pop_state()
    assert log == ["Inner.exit", "Top.exit", "Under.resume"]


def test_restore_drops_later_entities_and_resets_next_id():
    world = World()
    first = world.add(Unit())
    snapshot = world.snapshot()
    later = world.add(Unit())
    msg = world.send(later, "late", delay=1)
    world.restore(snapshot)
    assert list(world) == [first]
    assert (later.fsm.running, msg.pending, world.pending) == (False, False, 0)
    assert world.add(Unit()).id == 1


def test_removed_entity_must_be_supplied_to_restore():
    world = World()
    unit = world.add(Unit(), id=7)
    snapshot = world.snapshot()
    world.remove(unit)
    with pytest.raises(SnapshotError, match="entity 7"):
        world.restore(snapshot)
    world.restore(snapshot, {7: unit})
    assert (world[7], unit.fsm.running) == (unit, True)


def test_supplied_entities_must_match_snapshot():
    world, other = World(), World()
    world.add(Unit())
    world.add(Unit())
    snapshot, unit = world.snapshot(), Unit()
    for entities, pattern in [
        ({0: Unit()}, "entity 1"),
        ({0: Unit(), 1: Unit(), 2: Unit()}, "no entity 2"),
        ({0: unit, 1: unit}, "two ids"),
        ({0: unit, 1: other.add(Unit())}, "in use elsewhere"),
    ]:
        with pytest.raises(SnapshotError, match=pattern):
            World().restore(snapshot, entities)
    with pytest.raises(TypeError, match="mapping"):
        world.restore(snapshot, [unit])


def test_payloads_are_copied_on_snapshot_and_restore():
    world = World()
    unit, loot = world.add(Unit()), ["gold"]
    world.send(unit, "loot", loot, delay=1)
    snapshot = world.snapshot()
    loot.append("lead")
    for _ in range(2):
        world.restore(snapshot)
        world.update(1)
        assert unit.received[-1] == ("loot", ["gold"])
        unit.received[-1][1].clear()


def test_entities_and_handles_in_data_resolve_to_restored_objects():
    world = World()
    victim, archer = world.add(Unit()), world.add(Unit(Aim))
    world.send(victim, "seen", [archer, archer.fsm, world], delay=0.5)
    snapshot = round_trip_pickle(world.snapshot())
    copied, target_unit = World(), {0: Unit(), 1: Unit()}
    copied.restore(snapshot, target_unit)
    aim = target_unit[1].fsm.current
    assert (aim.target, aim.shots) == (target_unit[0], [1])
    assert aim.timer.cancel()
    assert (copied.pending, world.pending) == (1, 2)
    copied.update(1)
    assert target_unit[0].received == [("seen", [target_unit[1], target_unit[1].fsm, copied])]


def test_pending_message_handle_survives_restore():
    world = World()
    unit = world.add(Unit())
    repeating = world.send(unit, "beat", [1], delay=0.25, repeat=True)
    snapshot = world.snapshot()
    world.update(1)
    world.restore(snapshot)
    assert (repeating.pending, repeating.time, repeating.data) == (True, 0.25, [1])
    assert repeating.cancel()
    assert world.pending == 0


def test_unshared_states_support_slots_and_custom_getstate():
    class Custom(State):
        shared = False

        def enter(self, unit):
            self.lock, self.level = threading.Lock(), 4

        def __getstate__(self):
            return self.level

        def __setstate__(self, level):
            self.level = level

    world, target_unit = World(), {0: Unit(), 1: Unit()}
    world.add(Unit(Slotted))
    world.add(Unit(Custom))
    World().restore(round_trip_json(world.snapshot()), target_unit)
    assert (target_unit[0].fsm.current.count, target_unit[1].fsm.current.level) == (3, 4)


def test_restore_preserves_callable_subscribers_and_their_order():
    world, log = World(), HookLog()
    Subscriber = log.make_state("Subscriber", "on_message")
    world.subscribe(lambda msg: log.append("first"), "news")
    world.subscribe(world.add(Unit(Subscriber)), "news")
    snapshot = round_trip_json(world.snapshot())
    world.subscribe(lambda msg: log.append("later"), "news")
    world.restore(snapshot)
    world.publish("news")
    assert log == ["first", "Subscriber.on_message", "later"]


def test_state_names_added_at_runtime_are_restored():
    world, target_unit = World(), Unit()
    world.add(Unit()).fsm.add_state(Busy)
    World().restore(round_trip_json(world.snapshot()), {0: target_unit})
    target_unit.change_state("Busy")
    assert target_unit.fsm.is_in(Busy)


def test_snapshot_rejects_unresolvable_states_and_uncopyable_data():
    world = World()
    unit = world.add(Unit())
    unit.change_state(World().add(StateMachine(graph=DOOR_GRAPH)).current)
    with pytest.raises(SnapshotError, match=r"entity 0.*'shut'.*add_state"):
        world.snapshot()
    same_named_classes = [type("Duplicate", (State,), {}) for _ in range(2)]
    unit.change_state(same_named_classes[0])
    unit.change_state(same_named_classes[1])
    with pytest.raises(SnapshotError, match="two state classes"):
        world.snapshot()
    world.clear()
    world.send(5, "door", threading.Lock(), delay=1)
    with pytest.raises(SnapshotError, match="'door'"):
        world.snapshot()


@pytest.mark.parametrize("hook", ["enter", "update", "on_message"])
@pytest.mark.parametrize("save", [World.snapshot, pickle.dumps, copy.deepcopy, lambda w: w.restore({})])
def test_saving_inside_hook_is_rejected(hook, save):
    world = World()
    with pytest.raises(SnapshotError, match="inside a frame"):
        world.add(Unit(HookLog().make_state("Saver", **{hook: lambda *_: save(world)})))
        world.update(0.1)
        world.send(0, "go")


def test_running_task_is_rejected_unless_skipped_and_restore_cancels_it():
    log = HookLog()

    async def script():
        try:
            await sleep(5)
        finally:
            log.append("finally")

    world = World()
    task = world.start(script())
    for save in (World.snapshot, pickle.dumps, lambda _: pickle.dumps(task)):
        with pytest.raises(SnapshotError, match="script"):
            save(world)
    world.restore(world.snapshot(skip_tasks=True))
    assert (task.done, log, world.pending) == (True, ["finally"], 0)
    assert round_trip_pickle(task).done


def test_suspended_run_is_rejected_unless_restart_on_load():
    log = HookLog()

    class Cast(State):
        async def run(self, unit):
            log.append("start")
            try:
                await sleep(1)
                log.append((await receive()).kind)
            finally:
                log.append("finally")

    world = World()
    world.add(Unit(Cast))
    world.update(0.5)
    with pytest.raises(SnapshotError, match=r"Cast\.run.*restart_on_load"):
        world.snapshot()
    Cast.restart_on_load = True
    world.restore(round_trip_json(world.snapshot()))
    assert log.drain() == ["start", "finally"]
    world.update(1)
    world.send(0, "go")
    assert log == ["start", "go", "finally"]


def test_standalone_machine_supports_snapshot_and_restore():
    unit, target_unit = Unit(), Unit()
    unit.fsm.start()
    unit.fsm.set_timer("frozen", 1)
    unit.fsm.update(0.25)
    unit.fsm.push_state(Busy)
    unit.fsm.update(3)
    target_unit.fsm.restore(round_trip_json(unit.fsm.snapshot()))
    for entity in (target_unit, round_trip_pickle(unit), copy.deepcopy(unit), unit):
        assert entity.fsm.time_in() == 3
        entity.fsm.pop_state()
        entity.fsm.update(0.7)
        assert entity.received == []
        entity.fsm.update(0.05)
        assert entity.received == [("frozen", None)]
    with pytest.raises(SnapshotError, match="part of a world"):
        World().add(unit).fsm.snapshot()
    with pytest.raises(SnapshotError, match="'machine', not 'world'"):
        World().restore(target_unit.fsm.snapshot())


async def wait_one_frame(owner):
    await next_frame()


wait_one_frame.restart_on_load = True


def test_procedure_restores_index_among_identical_steps():
    def create_procedure():
        return Procedure([wait_one_frame, wait_one_frame, wait_one_frame])

    procedure, target_unit = create_procedure(), create_procedure()
    procedure.start()
    procedure.update(0.1)
    target_unit.restore(round_trip_json(procedure.snapshot()))
    for loaded in (target_unit, round_trip_pickle(procedure), copy.deepcopy(procedure)):
        assert loaded.index == 1
        loaded.update(0.1)
        loaded.update(0.1)
        assert round_trip_pickle(loaded).finished


@parametrize_copy_method
def test_copy_includes_owners_handles_and_callbacks(duplicate):
    world = World()
    unit = world.add(Unit())
    unit.handle = world.send(unit, "late", unit, delay=1)
    unit.unsubscribe = world.observe(print)
    unit.last = unit.fsm.current
    copied = duplicate(unit.handle).data
    assert copied is not unit
    assert copied.last is copied.fsm.current is services.get(Idle)
    assert copied.handle.cancel()
    assert (copied.world.pending, world.pending) == (0, 1)
    assert copied.world[0] is copied


@parametrize_copy_method
def test_copied_unsubscribe_function_affects_only_copy(duplicate, capsys):
    world = World()
    unit = world.add(Unit())
    unit.unsubscribe = world.observe(print)
    copied = duplicate(unit)
    copied.unsubscribe()
    copied.change_state(Busy)
    assert capsys.readouterr().out == ""
    unit.change_state(Busy)
    assert "Busy" in capsys.readouterr().out


@parametrize_copy_method
def test_graph_with_lambdas_is_copied_by_reference(duplicate):
    door = StateMachine(graph=DOOR_GRAPH)
    door.start()
    copied, shut = duplicate((door, door.current))
    assert (copied.graph, copied.owner, copied.current) == (DOOR_GRAPH, copied, shut)
    assert shut is door.current
    copied.send("push", True)
    assert (copied.current.name, door.current.name) == ("open", "shut")


@parametrize_copy_method
def test_copy_of_removed_entity_stays_removed(duplicate):
    world = World()
    unit = world.add(Unit(), id=4)
    world.remove(unit)
    copied = duplicate(unit)
    copied.change_state(Busy)
    assert (copied.id, copied.fsm.running, len(copied.world)) == (4, False, 0)


def test_shallow_copy_and_setstate_on_initialized_world_are_rejected():
    world = World()
    unit = world.add(Unit())
    for obj in (world, unit.fsm):
        with pytest.raises(TypeError, match="deepcopy"):
            copy.copy(obj)
    for target in (world, World()):
        with pytest.raises(SnapshotError):
            target.__setstate__(world.__reduce__()[2])
    assert unit.world is world


def test_patched_graph_loads_old_snapshot():
    old = Graph("guard", ["patrol", "combat", "stunned"])
    old.nest("combat", ["chase", "attack"], initial="attack")
    old.on("patrol", "spotted", "combat")
    old.on("combat", "flash", "stunned")
    old.after("stunned", 2, History("combat"))
    new = Graph("guard", ["asleep", "alive"])
    new.nest("alive", ["mind", "feet"], parallel=True)
    new.nest("mind", ["stunned", "combat", "patrol"])
    new.nest("feet", ["standing", "sitting"])
    new.nest("combat", ["flee", "attack", "chase"])
    new.on(ANY, "yawn", "asleep")
    new.after("standing", 0.5, "sitting")
    new.after("stunned", 60, "asleep")
    new.after("stunned", 3, History("combat"))
    world, patched, target_unit = World(), World(), Unit(None, graph=new)
    world.add(Unit(None, graph=old))
    world.send(0, "spotted")
    world.send(0, "flash")
    world.update(1)
    patched.restore(round_trip_json(world.snapshot()), {0: target_unit})
    assert [state.name for state in target_unit.fsm.active] == [
        "alive",
        "mind",
        "stunned",
        "feet",
        "standing",
    ]
    patched.update(1)
    active_names = [state.name for state in target_unit.fsm.active]
    assert active_names == ["alive", "mind", "combat", "attack", "feet", "sitting"]


def test_error_names_missing_state():
    world = World()
    world.add(StateMachine(graph=DOOR_GRAPH))
    with pytest.raises(SnapshotError, match=r"machines\[0\].*'shut' is gone"):
        World().restore(world.snapshot(), {0: StateMachine(graph=Graph("door", ["ajar"]))})


def test_world_modified_during_snapshot_is_rejected():
    class ClearsWorldOnCopy:
        def __deepcopy__(self, memo):
            world.clear()

    world = World()
    unit = world.add(Unit())
    world.send(unit, "first", ClearsWorldOnCopy(), delay=1)
    unit.fsm.set_timer("second", 1)
    with pytest.raises(SnapshotError, match="changed while"):
        world.snapshot()


class Listening(State):
    restart_on_load = True

    async def run(self, unit):
        unit.received.append((await receive()).kind)


def test_restarted_run_receives_message_sent_before_next_frame():
    standalone = Unit(Listening)
    standalone.fsm.start()
    early, adopted, world = round_trip_pickle(standalone), round_trip_pickle(standalone), World()
    early.fsm.send("early")
    world.add(adopted)
    world.update(0.1)
    world.send(adopted, "later")
    assert (early.received, adopted.received) == (["early"], ["later"])


def test_finished_suspended_state_takes_done_edge_after_restore():
    class Cast(State):
        async def run(self, fsm):
            fsm.push_state("menu")

    graph = Graph("cast", [Cast, "menu", "over"], strict=False)
    graph.done(Cast, "over")
    fsm, target_unit = StateMachine(graph=graph), StateMachine(graph=graph)
    fsm.start()
    target_unit.restore(round_trip_json(fsm.snapshot()))
    target_unit.pop_state()
    assert target_unit.current.name == "over"


def test_restore_handles_removed_edge_removed_state_and_added_region():
    class Dropped(State):
        pass

    old, new = Graph("g", ["wait", "late"]), Graph("g", ["both", "late"])
    old.after("wait", 1, "late")
    new.nest("both", ["wait", Listening], parallel=True)
    unit, target_unit = Unit(None, graph=old), Unit(None, graph=new)
    unit.fsm.add_state(Dropped)
    unit.fsm.start()
    target_unit.fsm.restore(json.loads(json.dumps(unit.fsm.snapshot()).replace("Dropped", "Gone")))
    target_unit.fsm.update(2)
    target_unit.fsm.send("hello")
    assert (target_unit.fsm.current.name, target_unit.received) == ("wait", ["hello"])


def test_restore_completes_when_finally_blocks_and_restored_hooks_raise():
    async def script():
        try:
            await sleep(9)
        finally:
            raise KeyError("script")

    log, world = HookLog(), World()
    world.add(Unit(log.make_state("Bad", "", restored=lambda unit: 1 / 0)))
    world.add(Unit(log.make_state("Good", "restored")))
    snapshot = world.snapshot()
    world.start(script())
    world.update(1)
    with pytest.raises(KeyError, match="1 other exception"):
        world.restore(snapshot)
    assert (world.time, log) == (0, ["Bad.restored", "Good.restored"])


def test_snapshots_with_reference_placeholders_compare_equal():
    world = World()
    unit = world.add(Unit())
    world.send(unit, "seen", deque([{unit}]), delay=1)
    assert world.snapshot() == world.snapshot()
    assert "deque([{<saved entity 0>}])" in repr(world.snapshot())


def test_unpickling_reports_missing_graph_or_state():
    saved = pickle.dumps(DOOR_GRAPH, 0)
    with pytest.raises(SnapshotError, match=r"'gate'.*top level"):
        pickle.loads(saved.replace(b"door", b"gate"))
    door = StateMachine(graph=DOOR_GRAPH)
    door.start()
    with pytest.raises(SnapshotError, match=r"'ajar'.*no longer"):
        pickle.loads(pickle.dumps(door.current, 0).replace(b"shut", b"ajar"))
