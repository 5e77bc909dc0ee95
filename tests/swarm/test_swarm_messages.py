"""Messages to and from swarm members, and member timers."""

from enum import Enum, IntEnum, StrEnum

import pytest
from swarm_helpers import (
    ANT_GRAPH,
    Ant,
    Dead,
    Listener,
    Rest,
    Seek,
    create_ant_swarm,
    get_column,
    parametrize_compiled,
    spawn_ant_swarm,
)

from fsmcore import Graph, State, TransitionLoopError, UsageError, World

np = pytest.importorskip("numpy")
pytestmark = parametrize_compiled


def test_external_message_is_handled_before_send_returns(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    ants.spawn(3, friend=7)
    assert world.send(0, "hit", 30, sender=2).handled
    assert world.send(np.int32(1), "hit").handled
    assert not world.send(2, "sing").handled
    assert (get_column(ants, "hp"), get_column(ants, "friend")) == ([70, 100, 100], [2, -1, 7])
    assert world.send(world[2], "squash").handled
    assert world.count(Dead) == 1


@pytest.mark.parametrize("delay", [0, 1])
def test_non_numeric_data_raises_in_sender(compiled, delay):
    ants, world = create_ant_swarm(compiled=compiled)
    ids, listener = ants.spawn(2), world.add(Listener())
    for send in (
        lambda: world.send(0, "hit", "hard", delay=delay),
        lambda: listener.tell(0, "hit", (1, 2), delay=delay),
        lambda: world.send_many([listener, *ids], "hit", each=[1, 2, "hard"], delay=delay),
        lambda: world.post(0, "hit", "hard"),
    ):
        with pytest.raises(TypeError, match="a number or None"):
            send()
    world.update(2)
    assert (get_column(ants, "hp"), listener.received) == ([100, 100], [])


@pytest.mark.parametrize("delay", [0, 0.25])
def test_member_replies_to_ordinary_entity(compiled, delay):
    ants, world = create_ant_swarm(compiled=compiled)
    listener = world.add(Listener())
    listener.tell(ants.spawn(1, hp=8)[0], "ping", delay)
    assert world.pending == bool(delay)
    world.update(1)
    assert listener.received == [("pong", 8.0, 1, delay)]


@pytest.mark.parametrize("delay", [0, 0.25])
def test_members_send_messages_across_swarms(compiled, delay):
    red, world = create_ant_swarm(compiled=compiled)
    blue, _ = create_ant_swarm(world)
    targets = blue.spawn(2, hp=[5, 50])
    world.send_many(red.spawn(3, friend=targets[[0, 1, 1]]), "poke", delay)
    assert len(blue) == (2 if delay else 1)
    world.update(0.25)
    assert (get_column(blue, "hp"), get_column(blue, "friend")) == ([40], [4])


def test_send_many_accepts_per_receiver_data_and_delay(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    world.send_many(ants.spawn(3), "hit", each=np.array([1, 2, 3], np.uint8), delay=np.array([0, 0.5, 1]))
    assert (get_column(ants, "hp"), world.pending, world.next_due) == ([99, 100, 100], 2, 0.5)
    world.update(0.5)
    assert get_column(ants, "hp") == [99, 98, 100]


def test_repeating_message_stops_on_cancel_or_member_removal(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    ants.spawn(2, Rest, rest=99, hp=[100, 25])
    poison = [world.send(id, "hit", 10, delay=0.5, repeat=True) for id in (0, 1)]
    world.update(2)
    assert (get_column(ants, "hp"), [msg.pending for msg in poison]) == ([60], [True, False])
    assert poison[0].cancel()
    world.update(2)
    assert (get_column(ants, "hp"), world.pending) == ([60], 1)


def test_message_to_removed_member_is_undelivered_after_row_reuse(compiled):
    undelivered = []
    world = World(
        on_undelivered=lambda msg: undelivered.append((msg.kind, msg.data, msg.sender, msg.receiver))
    )
    ants, _ = create_ant_swarm(world, capacity=2, compiled=compiled)
    ants.spawn(2, friend=0)
    world.send(0, "hit", 1, delay=1)
    world.send_many([0], "hit", 2.5, delay=1)
    world.send(1, "poke", 1)
    world.remove(0)
    world.update(0.5)
    ants.spawn(1)
    world.update(1)
    world.send(1, "poke")
    assert undelivered == [("hit", 1, None, 0), ("hit", 2.5, None, 0), ("hit", 5, 1, 0), ("hit", 5, 1, 0)]
    assert get_column(ants, "hp") == [100, 100]


def test_posted_message_is_delivered_in_next_frame(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    world.post(ants.spawn(1)[0], "hit", 1)
    assert get_column(ants, "hp") == [100]
    world.update(0)
    assert get_column(ants, "hp") == [99]


def test_members_receive_publications_through_subscribed_function(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    ids = ants.spawn(2)
    with pytest.raises(UsageError, match="Subscribe a function"):
        world.subscribe(world[1], "hit")
    world.subscribe(lambda msg: world.send_many(ids[1:], msg.kind, msg.data), "hit")
    world.publish("hit", 3)
    assert get_column(ants, "hp") == [100, 97]


def test_run_until_fires_member_timers_without_updates(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    ants.spawn(3, Rest, rest=[30, 10, 20])
    world.send(0, "squash", delay=15)
    assert (world.pending, world.next_due) == (4, 10)
    world.run_until(25)
    assert (get_column(ants, "x"), get_column(ants, "hook_trace")) == ([0, 0, 0], [3, 31, 31])
    assert [world[id].fsm.time_in() for id in range(3)] == [10, 15, 5]
    assert (world.pending, world.next_due) == (0, None)


def test_repeated_timer_starts_from_previous_due_time(compiled):
    graph = Graph("clock", ["tick"])
    graph.after("tick", 0.3, "tick", action=lambda ant, msg: ant.fsm.random() < 2 and record_tick(ant))
    ants, world = create_ant_swarm(graph=graph, compiled=compiled)
    ants.spawn(1)
    world.time_scale = 2
    world.update(30)
    assert (get_column(ants, "hook_trace"), get_column(ants, "x")) == ([200], [pytest.approx(60)])


def record_tick(ant):
    ant.hook_trace += 1
    ant.x = ant.world.time


def test_immediate_message_from_update_is_delivered_in_same_frame(compiled):
    ants, world = create_ant_swarm(graph=RELAY_GRAPH, compiled=compiled)
    ants.spawn(3, friend=[1, 2, 0], hp=0)
    world.update(1)
    assert get_column(ants, "hp") == [1, 1, 1]
    ants["brave"] = True
    with pytest.raises(TransitionLoopError, match="reply to or forward each other's"):
        world.update(1)
    ants["brave"], ants["hp"] = False, 0
    world.update(1)
    assert get_column(ants, "hp") == [1, 1, 1]


class Relay(State):
    def update(self, ant, dt):
        ant.tell(ant.friend, "news")

    def on_message(self, ant, msg):
        ant.hp += 1
        if ant.brave:
            ant.tell(msg.sender, msg.kind)


RELAY_GRAPH = Graph("relay", [Relay])


class Order(Enum):
    HOLD = 1


class Code(IntEnum):
    SOS = 7


class Word(StrEnum):
    HELLO = "hello"


class MatchKind(State):
    def on_message(self, ant, msg):
        match msg.kind:
            case Order.HOLD:
                ant.record(1)
            case Code.SOS:
                ant.record(2)
            case Word.HELLO | "bye":
                ant.record(3)
            case 1:
                ant.record(4)
            case kind if kind == Ant:
                ant.record(5)
        ant.tell(ant.friend, msg.kind)


MATCH_KIND_GRAPH = Graph("match kind", [MatchKind])


def test_kinds_match_as_in_python_and_are_forwarded_unchanged(compiled):
    ants, world = create_ant_swarm(graph=MATCH_KIND_GRAPH, compiled=compiled)
    listener = world.add(Listener())
    (id,) = ants.spawn(1, friend=listener.id)
    kinds = [Order.HOLD, Code.SOS, 7, Word.HELLO, "hello", "bye", 1, Ant, "HOLD", -3, 2**70]
    for kind in kinds:
        world.send(id, kind)
    assert get_column(ants, "hook_trace") == [12233345]
    assert [(type(kind), kind, data) for kind, data, *_ in listener.received] == [
        (type(kind), kind, None) for kind in kinds
    ]


def test_deferred_operations_run_in_order_after_hook_returns(compiled):
    class Requesting(State):
        def update(self, ant, dt):
            ant.change_state(Rest)
            ant.tell(ant, "wake")
            ant.world.remove(ant)
            ant.record(9)

    graph = Graph("g", [Requesting, Rest, Seek], strict=False)
    graph.on(Rest, "wake", Seek)
    ants, world = create_ant_swarm(graph=graph, compiled=compiled)
    ants.spawn(1)
    world.update(1)
    assert (len(ants), ants["hook_trace"][0]) == (0, 9312)


def test_entity_hook_can_message_and_spawn_members(compiled):
    class Attack(State):
        def update(self, attacker, dt):
            world.send(0, "hit", 500)
            ants.spawn(1)

    ants, world = create_ant_swarm(graph=ANT_GRAPH, compiled=compiled)
    ants.spawn(2)
    world.add(Ant(Attack))
    world.update(0.25)
    assert [(id, world[id].x) for id in sorted(ants.ids[ants.ids >= 0])] == [(1, 1), (3, 0)]


def test_fixed_update_uses_world_fixed_dt(compiled):
    class Falling(State):
        def fixed_update(self, ant, dt):
            ant.x += dt
            ant.record(1)

        def update(self, ant, dt):
            ant.record(2)

    ants, world = spawn_ant_swarm(Falling, world=World(fixed_dt=0.25), compiled=compiled)
    world.update(0.8)
    assert (get_column(ants, "x"), get_column(ants, "hook_trace")) == ([0.75], [1112])
