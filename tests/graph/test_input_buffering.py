"""Input buffering: an unhandled message of a buffered kind is stored and dispatched again later."""

import json
import math
import pickle
import weakref

import pytest
from graph_harness import GraphHarness, make_body_harness, raise_zero_division

from fsmcore import ANY, Best, Entity, Graph, State, StateMachine, World, receive, sleep


@pytest.fixture(params=[{}, {"D": "x"}], ids=["flat", "nested"])
def make_harness(request):
    return lambda **overrides: GraphHarness("A B C D", strict=False, overrides=overrides, **request.param)


def make_logging_action(harness):
    return lambda fsm, msg: harness.log.append(f"took {msg.data}")


@pytest.mark.parametrize("frame_count", [1, 3, 60])
def test_buffered_message_fires_edge_at_exact_opening_time(make_harness, frame_count):
    harness = make_harness()
    harness.graph.buffer("go", 0.25)
    harness.graph.on("A", "go", "B", not_before=0.2, action=make_logging_action(harness))
    harness.start()
    message = harness.fsm.send("go", 1)
    assert not message.handled
    assert "".join(harness.update(1 / frame_count) for _ in range(frame_count)) == "A.exit took 1 B.enter"
    assert message.handled
    assert harness.fsm.time_in() == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("buffer_duration", "expected"), [(0.99, "B"), (1, "B"), (1.01, "C"), (math.inf, "C")]
)
def test_buffered_message_expires_at_buffer_duration(make_harness, buffer_duration, expected):
    harness = make_harness()
    harness.graph.buffer("go", buffer_duration)
    harness.graph.after("A", 1, "B")
    harness.graph.on("B", "go", "C")
    harness.start()
    harness.send("go")
    harness.update(5)
    assert harness.active == expected


def test_buffered_messages_are_dispatched_oldest_first_and_consumed_once(make_harness):
    harness = make_harness()
    harness.graph.buffer("go", 1)
    harness.graph.buffer("never", 1)
    harness.graph.on("B", "go", "C", action=make_logging_action(harness))
    harness.graph.on("C", "go", "A", action=make_logging_action(harness))
    harness.graph.on("B", "unbuffered", "A")
    harness.start()
    for kind, data in [("never", 0), ("unbuffered", 0), ("go", 1), ("go", 2), ("go", 3)]:
        harness.send(kind, data)
    assert harness.change_state("B") == "A.exit B.enter B.exit took 1 C.enter C.exit took 2 A.enter"
    assert harness.change_state("B") == "A.exit B.enter B.exit took 3 C.enter"


def test_buffered_message_runs_after_deferred_changes_before_new_messages(make_harness):
    harness = make_harness(B={"enter": lambda fsm: (fsm.change_state("C"), fsm.send("go", "new"))})
    harness.graph.buffer("go", 1)
    harness.graph.on(["B", "C"], "go", None, action=make_logging_action(harness))
    harness.start()
    harness.send("go", "old")
    assert harness.change_state("B") == "A.exit B.enter B.exit C.enter took old took new"


def test_guard_is_reevaluated_at_start_of_each_update():
    harness, world = GraphHarness("A B", hooks="enter update"), World()
    guard_results = iter([False, False, True])
    harness.graph.buffer("go", 1)
    harness.graph.on("A", "go", "B", guard=lambda *_: next(guard_results))
    harness.start()
    world.add(harness.fsm)
    harness.send("go")
    assert [harness.capture_log(world.update, 0.1) for _ in range(2)] == ["A.update", "B.enter B.update"]


def test_score_is_reevaluated_in_each_update(make_harness):
    harness, scores = make_harness(), [1, 0, 0, 0]
    harness.graph.buffer("go", 1)
    harness.graph.on("A", "go", Best({"B": lambda fsm: scores.pop()}))
    harness.start()
    harness.send("go")
    assert [harness.update() for _ in range(3)] == ["", "", "A.exit B.enter"]


def test_payload_is_released_in_update_where_message_expires(make_harness):
    harness, payload = make_harness(), {"heavy"}
    harness.graph.buffer("go", 0.35)
    harness.start()
    harness.send("go", payload)
    payload = weakref.ref(payload)
    assert [harness.update() or payload() is None for _ in range(4)] == [False, False, False, True]


def test_on_message_receives_buffered_message_once_per_entry_or_resume(make_harness):
    harness = make_harness(A={"on_message": lambda fsm, msg: False}, B={"on_message": lambda fsm, msg: False})
    harness.graph.buffer("go", 1)
    harness.start(global_state=harness.log.make_state("G", "on_message"))
    assert harness.send("go") == "A.on_message G.on_message"
    assert harness.update() == ""
    assert harness.capture_log(harness.fsm.push_state, "B") == "B.enter B.on_message"
    assert harness.update() == ""
    assert harness.capture_log(harness.fsm.pop_state) == "B.exit A.on_message"
    assert harness.change_state("A") == "A.exit A.enter A.on_message"


def test_buffered_message_is_redispatched_only_to_changed_region():
    harness = make_body_harness(hooks="on_message", strict=False)
    harness.graph.buffer("go", 1)
    harness.start()
    harness.send("go")
    assert harness.change_state("Block") == "Block.on_message"


def test_receive_returns_already_buffered_message():
    received = []

    class Combo(State):
        async def run(self, fsm):
            await sleep(0.2)
            received.append(((await receive("go")).data, fsm.time_in()))
            received.append(await receive("go", timeout=0.1))

    fsm = StateMachine(initial=Combo)
    fsm.buffer("go", 0.25)
    fsm.start()
    fsm.send("go", 1)
    fsm.update(1)
    assert received == [(1, 0.2), None]


@pytest.mark.parametrize(("machine_duration", "expected"), [(0, "B"), (0.5, "B"), (3, "C")])
def test_machine_buffer_duration_overrides_graph_duration(make_harness, machine_duration, expected):
    harness = make_harness()
    harness.graph.buffer("go", 2)
    harness.graph.on("B", "go", "C")
    harness.start()
    harness.fsm.buffer("go", machine_duration)
    harness.send("go")
    harness.update(1)
    harness.change_state("B")
    assert harness.active == expected


def test_buffered_message_expires_on_local_clock(make_harness):
    harness = make_harness()
    harness.graph.buffer("go", 1)
    harness.graph.on("B", "go", "C")
    harness.start()
    harness.send("go")
    harness.fsm.time_scale = 0.5
    harness.fsm.freeze(10)
    harness.update(11.9)
    assert harness.change_state("B") == "A.exit B.enter B.exit C.enter"


def test_buffered_message_is_not_dispatched_until_freeze_ends(make_harness):
    harness = make_harness(B={"enter": lambda fsm: fsm.freeze(1)})
    harness.graph.buffer("go", 0.1)
    harness.graph.on("B", "go", None, action=make_logging_action(harness))
    harness.start()
    harness.send("go", "old")
    assert harness.change_state("B") == "A.exit B.enter"
    assert harness.send("go", "new") == ""
    assert harness.update(1) == "took old took new"


def test_buffered_message_is_discarded_if_guard_raises(make_harness):
    harness = make_harness()
    harness.graph.buffer("go", 1)
    harness.graph.on("B", "go", "C", guard=raise_zero_division)
    harness.start()
    harness.send("go")
    with pytest.raises(ZeroDivisionError):
        harness.change_state("B")
    assert (harness.update(), harness.active) == ("", "B")


def create_buffering_graph():
    graph = Graph("buffering", ["A", "B", "C"])
    graph.buffer("go", math.inf)
    graph.allow(ANY, "B")
    graph.on("B", "go", "C", guard=lambda owner, msg: msg.data == 7)
    return graph


BUFFERING_GRAPH = create_buffering_graph()


def test_buffer_overflow_and_entity_removal_report_undelivered_messages():
    undelivered = []
    world = World(on_undelivered=lambda msg: undelivered.append(msg.data))
    world.add(Entity(graph=BUFFERING_GRAPH))
    for number in range(1002):
        world.send(0, "go", number)
    assert undelivered == [0, 1]
    world.remove(0)
    assert undelivered == list(range(1002))


def test_each_subscriber_buffers_published_message_separately():
    world = World()
    entities = [world.add(Entity(graph=BUFFERING_GRAPH)) for _ in range(3)]
    for entity in entities:
        world.subscribe(entity, "go")
    world.publish("go", 7)
    world.change_states(entities[:2], "B")
    assert [entity.fsm.path for entity in entities] == ["C", "C", "A"]


def test_handle_message_is_called_once_for_buffered_message():
    class CountingEntity(Entity):
        message_count = 0

        def handle_message(self, msg):
            self.message_count += 1
            return super().handle_message(msg)

    world = World()
    entity = world.add(CountingEntity(graph=BUFFERING_GRAPH))
    world.send(entity, "go", 7)
    entity.change_state("B")
    assert (entity.message_count, entity.fsm.path) == (1, "C")


def test_buffered_message_is_saved_with_standalone_machine():
    fsm, restored = StateMachine(graph=BUFFERING_GRAPH), StateMachine(graph=BUFFERING_GRAPH)
    fsm.start()
    fsm.send("go", 7)
    restored.restore(json.loads(json.dumps(fsm.snapshot())))
    for machine in (restored, pickle.loads(pickle.dumps(fsm)), fsm):
        machine.change_state("B")
        assert machine.path == "C"
