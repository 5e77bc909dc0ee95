"""States keep their identity, attributes and service overrides across save and restore."""

import copy
import json
import pickle
import subprocess
import sys

import pytest
from hook_log import HookLog

from fsmcore import Entity, Graph, Procedure, SnapshotError, State, StateMachine, World, services, sleep


class Idle(State):
    pass


class Busy(State):
    pass


class Fake(State):
    pass


class Walk(State):
    def __init__(self, name):
        self.name = name


class Count(State):
    shared = False

    def __init__(self):
        self.frames = 0

    def update(self, owner, dt):
        self.frames += 1
        self.last_dt = dt


class Flee(State):
    shared = False

    def enter(self, owner):
        self.return_state, self.phase = owner.fsm.previous, self.hide

    def hide(self):
        return self


SLOW, FAST = Walk("slow"), Walk("fast")
GAITS = Graph("gaits", [SLOW, FAST])


def round_trip_json(snapshot):
    return json.loads(json.dumps(snapshot))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda obj: pickle.loads(pickle.dumps(obj))])
def test_graph_state_instances_in_user_data_are_copied_by_reference(duplicate):
    unit = World().add(Entity(graph=GAITS))
    unit.return_state = FAST
    restored = duplicate(unit)
    assert (restored.fsm.current, restored.return_state) == (SLOW, FAST)


def test_states_in_payloads_and_attributes_resolve_to_restored_instances():
    def create_entities():
        unit = Entity(Count)
        unit.fsm.add_state(Walk("added"))
        return {0: unit, 1: Entity(graph=GAITS)}

    world, restored, old_entities, new_entities, received = (
        World(),
        World(),
        create_entities(),
        create_entities(),
        [],
    )
    for unit in old_entities.values():
        world.add(unit)
    old_entities[0].change_state("added")
    world.publish("states", [FAST, old_entities[0].fsm.current], delay=1)
    old_entities[0].change_state(Count)
    old_entities[0].change_state(Flee)
    restored.restore(world.snapshot(), new_entities)
    restored.subscribe(lambda msg: received.extend(msg.data), "states")
    restored.update(1)
    flee = new_entities[0].fsm.current
    assert (flee.phase(), flee.return_state) == (flee, new_entities[0].fsm.previous)
    new_entities[0].change_state("added")
    assert received == [FAST, new_entities[0].fsm.current]


def test_restore_reuses_existing_unshared_state_instance():
    world = World()
    count = world.add(Entity(Count)).fsm.current
    snapshot = world.snapshot()
    world.update(0.1)
    world.restore(snapshot)
    assert world[0].fsm.current is count
    assert vars(count) == {"frames": 0}


def test_unshared_state_passed_as_instance_has_attributes_saved():
    world, new_entities = World(), Entity(Count())
    unit = world.add(Entity(Count()))
    world.update(0.1)
    snapshot = round_trip_json(world.snapshot())
    world.update(0.1)
    with pytest.raises(SnapshotError):
        world.restore(snapshot | {"lag": None})
    assert unit.fsm.current.frames == 2
    world.restore(snapshot)
    World().restore(snapshot, {0: new_entities})
    assert (unit.fsm.current.frames, new_entities.fsm.current.frames) == (1, 1)


@pytest.mark.parametrize("graph", [None, Graph("overridden", [Busy, Idle])])
def test_override_is_saved_as_overridden_class(graph):
    with services.override(Busy, Fake()) as fake:
        world = World()
        world.add(Entity(Busy, graph=graph))
        snapshot = world.snapshot()
        assert copy.deepcopy(world)[0].fsm.current is fake
    world.restore(snapshot)
    assert world[0].fsm.current is services.get(Busy)


def test_unshared_state_can_be_overridden():
    with services.override(Count, Fake()) as fake:
        assert World().add(Entity(Count)).fsm.current is fake
    assert type(World().add(Entity(Count)).fsm.current) is Count


def test_restore_resolves_saved_local_class():
    def create_state_class():
        class Local(State):
            pass

        return Local

    saved_class, _other = create_state_class(), create_state_class()
    world = World()
    unit = world.add(Entity(Idle))
    unit.change_state(saved_class)
    snapshot = world.snapshot()
    unit.change_state(Busy)
    unit.change_state(Idle)
    world.restore(snapshot)
    assert type(unit.fsm.current) is saved_class


def test_restore_keeps_newly_declared_global_state_unless_saved_as_cleared():
    world, new_entities = World(), {id: Entity(Idle, global_state=Busy) for id in range(2)}
    world.add(Entity(Idle))
    world.add(Entity(Idle, global_state=Busy)).fsm.global_state = None
    World().restore(round_trip_json(world.snapshot()), new_entities)
    assert [unit.fsm.global_state for unit in new_entities.values()] == [services.get(Busy), None]


def test_only_constructor_global_state_instance_is_declared():
    world, first = World(), Walk("mood")
    unit = world.add(Entity(Idle, global_state=first))
    snapshot = world.snapshot()
    unit.fsm.global_state = Walk("mood")
    world.restore(round_trip_json(world.snapshot()))
    assert unit.fsm.global_state is not first
    assert vars(unit.fsm.global_state) == {"name": "mood"}
    world.restore(snapshot)
    assert unit.fsm.global_state is first


def test_entity_dropped_by_restore_is_reset_to_initial_configuration():
    world = World()
    snapshot = world.snapshot()
    unit = world.add(Entity(Idle))
    unit.fsm.global_state = Count
    world.restore(snapshot)
    assert world.add(unit).fsm.global_state is None


def test_restarted_run_does_not_duplicate_timers():
    class Repeating(State):
        restart_on_load = True

        def enter(self, owner):
            owner.fsm.set_timer("from enter", 0.15)

        async def run(self, owner):
            owner.fsm.set_timer("from run", 0.2, repeat=True)
            await sleep(99)

        def on_message(self, owner, msg):
            received.append(msg.kind)

    world, received = World(), []
    world.add(Entity(Repeating))
    world.restore(world.snapshot())
    world.update(0.2)
    assert received == ["from enter", "from run"]


def test_skipped_task_referenced_by_state_is_restored_as_cancelled():
    async def run_script():
        await sleep(9)

    class TaskOwner(State):
        shared = False

        def enter(self, owner):
            self.task = owner.world.start(run_script())

    world = World()
    unit = world.add(Entity(TaskOwner))
    world.restore(world.snapshot(skip_tasks=True))
    assert (unit.fsm.current.task.done, unit.fsm.current.task.cancel()) == (True, False)


def test_patched_procedure_restores_same_occurrence_of_step():
    old, new = Procedure([Idle, Busy, Idle]), Procedure([Fake, Idle, Busy, Idle])
    old.start()
    old.next()
    old.next()
    new.restore(old.snapshot())
    assert new.index == 3


def test_add_state_attaches_hooks_to_name_only_graph_state():
    log = HookLog()
    Stun = log.make_state("stunned")
    graph = Graph("bare", [Idle, "stunned"])
    graph.on(Idle, "flash", "stunned")
    graph.after("stunned", 1, Idle)
    fsm = StateMachine(graph=graph)
    fsm.add_state(Stun)
    fsm.start()
    fsm.send("flash")
    fsm.restore(fsm.snapshot())
    assert fsm.is_in("stunned")
    fsm.update(1)
    fsm.change_state("stunned")
    assert log == ["stunned.enter", "stunned.exit", "stunned.enter"]


def test_same_named_graphs_are_distinguished_after_patch(tmp_path):
    def run_program(first_line, last_line):
        graphs = "easy, hard = Graph('enemy', ['a']), Graph('enemy', ['a'])"
        imports = "import pickle\nfrom pathlib import Path\nfrom fsmcore import *"
        program = f"{imports}\n{first_line}\n{graphs}\n{last_line}"
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)

    run_program("", "Path('save').write_bytes(pickle.dumps(hard))")
    output = run_program(
        "menu = Graph('menu', ['a'])", "print(pickle.loads(Path('save').read_bytes()) is hard)"
    )
    assert output == "True\n"


def test_after_edges_differing_only_in_callbacks_are_distinguished():
    fired, graph = [], Graph("similar edges", ["wait"])
    graph.after("wait", lambda fsm: 3, None, action=lambda fsm, msg: fired.append("slow"))
    graph.after("wait", lambda fsm: 1, None, action=lambda fsm, msg: fired.append("quick"))
    fsm = StateMachine(graph=graph)
    fsm.start()
    fsm.update(2)
    fsm.restore(fsm.snapshot())
    fsm.update(2)
    assert fired == ["quick", "slow"]


def test_unshared_graph_state_passed_as_initial_keeps_attributes():
    class Counting(State):
        shared = False

        def __init__(self):
            self.count = 0

    prototype = Counting()
    fsm = StateMachine(initial=prototype, graph=Graph("g", ["Other", prototype]))
    fsm.start()
    fsm.current.count = 5
    fsm.restore(fsm.snapshot())
    assert (fsm.current.count, prototype.count) == (5, 0)
