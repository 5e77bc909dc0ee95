"""Identity of states and message kinds: active and paused targets, state instances, and Enum members."""

import enum
import json
import pickle
from dataclasses import dataclass, field

import pytest
from graph_harness import GraphHarness

from fsmcore import ANY, Entity, Graph, State, StateMachine, UnknownStateError, World


@pytest.fixture(params=[{}, {"D": "x"}], ids=["flat", "nested"])
def harness(request):
    return GraphHarness("A B C D", strict=False, **request.param)


def test_paused_target_of_any_edge_counts_as_active(harness):
    harness.graph.when(ANY, lambda fsm: True, "A")
    harness.graph.on(ANY, "go", "A", action=harness.make_callback("!"))
    harness.graph.always(ANY, "A")
    harness.start()
    harness.fsm.push_state("B")
    assert [harness.update(), harness.send("go"), harness.active] == ["", "!", "B"]
    assert harness.capture_log(harness.fsm.pop_state) == "B.exit"


def test_parent_condition_does_not_reenter_active_child():
    harness = GraphHarness("P", P="a b")
    harness.graph.when("P", lambda fsm: True, "b", action=harness.make_callback("!"))
    harness.start()
    assert [harness.update(), harness.update()] == ["a.exit ! b.enter", ""]


def test_parent_condition_with_reenter_reenters_active_child():
    harness = GraphHarness("P", P="a")
    harness.graph.when("P", lambda fsm: True, "a", reenter=True)
    harness.start()
    assert harness.update() == "a.exit P.exit P.enter a.enter"


@pytest.mark.parametrize("source", ["A", ANY])
def test_timer_set_by_action_belongs_to_target(harness, source):
    timers = []
    harness.graph.on(source, "go", "B", action=lambda fsm, msg: timers.append(fsm.set_timer("ring", 1)))
    harness.graph.on("B", "ring", "C")
    harness.start()
    harness.send("go")
    assert harness.update(1) == "B.exit C.enter"
    harness.change_state("A")
    harness.send("go")
    harness.change_state("A")
    assert not timers[1].pending


def test_done_fires_once_per_completion():
    harness = GraphHarness("P", P="a b")
    harness.graph.final("a", "b")
    harness.graph.always("a", "b")
    harness.graph.done("P", None, action=harness.make_callback("done"))
    assert harness.start() == "P.enter a.enter a.exit b.enter done done"


@dataclass(eq=False)
class Patrol(State):
    shared = False
    route: list = field(default_factory=list)

    def update(self, owner, dt):
        self.route.append(dt)


class Knockback(State):
    def __init__(self, dx=0):
        self.dx = dx


PROTOTYPE = Patrol([0])
GUARD_GRAPH = Graph("identity guard", [PROTOTYPE, Knockback])
GUARD_GRAPH.allow(ANY, Knockback)
GUARD_GRAPH.after(Knockback, 1, PROTOTYPE)


def test_each_machine_copies_unshared_instance():
    world = World()
    first = world.add(Entity(graph=GUARD_GRAPH))
    world.update(1)
    second = world.add(Entity(graph=GUARD_GRAPH))
    first.change_state(Knockback)
    world.update(2)
    assert [state.route for state in (PROTOTYPE, first.fsm.current, second.fsm.current)] == [
        [0],
        [0, 1, 2],
        [0, 2],
    ]
    assert world.count(PROTOTYPE) == world.count(Patrol) == world.count("Patrol") == 2


def test_copy_of_unshared_instance_is_saved():
    fsm, restored = StateMachine(graph=GUARD_GRAPH), StateMachine(graph=GUARD_GRAPH)
    fsm.start()
    fsm.update(3)
    restored.restore(json.loads(json.dumps(fsm.snapshot())))
    assert restored.current.route == pickle.loads(pickle.dumps(fsm)).current.route == [0, 3]
    assert PROTOTYPE.route == [0]


def test_instance_uses_node_and_edges_of_its_class_for_one_activation():
    fsm = StateMachine(graph=GUARD_GRAPH)
    fsm.start()
    fsm.change_state(Knockback(dx=3))
    for machine in (pickle.loads(pickle.dumps(fsm)), fsm):
        assert (machine.current.dx, machine.path, machine.is_in("Knockback")) == (3, "Knockback", True)
        machine.update(1)
        assert machine.is_in(Patrol)
        machine.change_state(Knockback)
        assert machine.current.dx == 0


def test_instance_passed_in_hook_resolves_to_nearest_node():
    class Stand(State):
        def on_message(self, fsm, msg):
            fsm.change_state(Knockback(msg.data))

    inner = Graph("inner", [Stand, Knockback])
    inner.allow(Stand, Knockback)
    graph = Graph("g", ["Left", "Right"])
    graph.include("Left", inner)
    graph.include("Right", inner)
    fsm = StateMachine(graph=graph)
    fsm.start("Right")
    fsm.send("hit", 2)
    assert (fsm.path, fsm.current.dx) == ("Right/Knockback", 2)


Legs, Arms = enum.IntEnum("Legs", "IDLE BUSY"), enum.IntEnum("Arms", "IDLE BUSY")
Key, Pad = enum.StrEnum("Key", "UP"), enum.StrEnum("Pad", "UP")


def test_members_of_different_enums_are_different_states():
    graph = Graph("g", [Legs.IDLE, Arms.IDLE, Legs.BUSY])
    graph.on(Legs.IDLE, "go", Arms.IDLE)
    graph.on(Arms.IDLE, "go", Legs.BUSY)
    fsm, restored = StateMachine(graph=graph), StateMachine(graph=graph)
    fsm.start()
    fsm.send("go")
    restored.restore(json.loads(json.dumps(fsm.snapshot())))
    assert (restored.is_in(Legs.IDLE), restored.is_in(Arms.IDLE)) == (False, True)
    fsm.send("go")
    assert (fsm.is_in(Legs.BUSY), fsm.is_in("BUSY"), fsm.is_in(Arms.BUSY)) == (True, True, False)
    with pytest.raises(UnknownStateError, match="another Enum"):
        fsm.change_state(Arms.BUSY)


@pytest.mark.parametrize(
    ("member", "other_member", "plain_value"), [(Legs.IDLE, Arms.IDLE, 1), (Key.UP, Pad.UP, "up")]
)
def test_members_of_different_enums_are_distinct_kinds_that_match_plain_value(
    harness, member, other_member, plain_value
):
    harness.graph.on("A", member, None, action=harness.make_callback("one"))
    harness.graph.on("B", plain_value, None, action=harness.make_callback("plain"))
    harness.graph.buffer(member, 1)
    harness.start()
    assert [harness.send(kind) for kind in (member, other_member, plain_value)] == ["one", "", "one"]
    assert harness.change_state("B") == "A.exit B.enter"
    assert [harness.send(kind) for kind in (member, other_member, plain_value)] == ["plain"] * 3
