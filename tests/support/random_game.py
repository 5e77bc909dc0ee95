"""A deterministic game whose hooks perform random operations on the features that a snapshot must store.

The format 1 files in tests/saved/ refer to this module by name. The names of `Kind`, `Actor` and its
attributes, the concrete state classes, `Count.seen`, the graphs and `note_undelivered` must not change.
"""

import json
from enum import StrEnum

from fsmcore import ANY, Entity, FsmError, Graph, History, Procedure, State, World, receive

EVENT_LOG = []


class Kind(StrEnum):
    NEWS = "news"


class Actor(Entity):
    """An entity whose `sort` selects its machine options, and whose `luck` is the state of its own LCG."""

    def __init__(self, actor_type, rng_state):
        self.sort, self.luck = actor_type, rng_state
        if actor_type == "procedure":
            self.fsm = Procedure([Walk, Count, Walk, Listen], self)
        else:
            super().__init__(**MACHINE_OPTIONS[actor_type])
        if actor_type == "flat":
            self.fsm.add_state(Patrol("east"), Patrol("west"))

    def pick_int(self, upper_bound):
        self.luck = (self.luck * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.luck >> 33) % upper_bound

    def pick_choice(self, choices):
        return choices[self.pick_int(len(choices))]

    def record_event(self, *details, one_in=4, in_run=False):
        """Log `details`, then perform a random operation with probability 1 / `one_in`."""
        EVENT_LOG.append([self.world.frame, self.world.time, self.id, *details])
        if self.pick_int(one_in) == 0:
            try:
                self.pick_choice(filter_operations(self.get_operations(), in_run))(self)
            except FsmError as error:
                EVENT_LOG.append([self.id, type(error).__name__])

    def get_operations(self):
        return OPERATIONS

    def pick_target(self):
        return self.pick_choice(TARGET_STATES[self.sort])

    def pick_delay(self):
        return self.pick_choice([0.01, 0.1, 0.1, 1 / 3, 1.0, 50.0])

    def pick_id(self):
        return self.pick_int(12) * 3


def filter_operations(operations, in_run):
    """Exclude the operations that set timers if `in_run` is true.

    A restore restarts a `run` coroutine and cancels the timers that it set, so the game would diverge.
    """
    return (
        [operation for operation in operations if "set_timer" not in operation.__code__.co_names]
        if in_run
        else operations
    )


class RandomizedState(State):
    def enter(self, actor):
        actor.record_event(self.name, "enter", one_in=8)

    def exit(self, actor):
        actor.record_event(self.name, "exit", actor.fsm.time_in(self), one_in=12)

    def pause(self, actor):
        actor.record_event(self.name, "pause", one_in=12)

    def resume(self, actor):
        actor.record_event(self.name, "resume", one_in=12)

    def on_message(self, actor, msg):
        actor.record_event(self.name, str(msg.kind), repr(msg.data), msg.sender, msg.time, one_in=6)
        return actor.pick_int(2)


class Walk(RandomizedState):
    def update(self, actor, dt):
        previous = actor.fsm.previous
        actor.record_event(self.name, "update", dt, previous and previous.name, actor.fsm.slot, one_in=2)


class Patrol(Walk):
    def __init__(self, name):
        self.name = name


class Fall(RandomizedState):
    def fixed_update(self, actor, dt):
        actor.record_event(self.name, "fixed_update", dt)


class Think(Walk):
    interval = 0.13


class Count(Walk):
    shared = False

    def __init__(self):
        self.seen = []

    def update(self, actor, dt):
        self.seen.append(actor.world.frame)
        actor.record_event(self.name, "update", self.seen[-3:], one_in=2)


class Swarm(RandomizedState):
    def update_batch(self, batch, dt):
        EVENT_LOG.append([self.name, dt, list(batch.ids), list(batch.slots)])


class SlowSwarm(Swarm):
    interval = 0.21


class Listen(RandomizedState):
    restart_on_load = True

    async def run(self, actor):
        while True:
            actor.record_event(self.name, "received", repr((await receive("a")).data), in_run=True)


class Watch(Walk):
    interval = 0.3


class Body(RandomizedState):
    pass


FLAT_GRAPH = Graph("flat", [Walk, Think, Count, "idle"], strict=False)
FLAT_GRAPH.on(Walk, "a", Think, guard=lambda actor, msg: actor.pick_int(2))
FLAT_GRAPH.after(Think, 0.4, "idle")
FLAT_GRAPH.after("idle", 0.1, None, action=lambda actor, msg: actor.record_event("idled"))
FLAT_GRAPH.after("idle", 0.35, Count)
FLAT_GRAPH.when(Count, lambda actor: actor.pick_int(5) == 0, Walk)

NESTED_GRAPH = Graph("deep", [Body, Listen, "stunned"], strict=False)
NESTED_GRAPH.nest(Body, ["legs", "arms"], parallel=True)
NESTED_GRAPH.nest("legs", [Walk, Fall, "landed"])
NESTED_GRAPH.nest("arms", [Count, Swarm, Think])
NESTED_GRAPH.final("landed")
NESTED_GRAPH.on(Walk, "a", Fall)
NESTED_GRAPH.on(Count, "a", Swarm)
NESTED_GRAPH.after(Fall, 0.2, "landed")
NESTED_GRAPH.after(Swarm, 0.3, Think)
NESTED_GRAPH.done("legs", Walk)
NESTED_GRAPH.on(ANY, "b", "stunned")
NESTED_GRAPH.after("stunned", 0.25, History(Body, deep=True))

MACHINE_OPTIONS = {
    "flat": {"initial": Walk},
    "watched": {"initial": Think, "global_state": Watch},
    "graph": {"graph": FLAT_GRAPH},
    "nested": {"graph": NESTED_GRAPH, "global_state": Watch},
}
STATE_CLASSES = [Walk, Fall, Think, Count, Swarm, SlowSwarm, Listen]
TARGET_STATES = {
    "flat": [*STATE_CLASSES, "east", "west"],
    "watched": STATE_CLASSES,
    "graph": [Walk, Think, Count, "idle", SlowSwarm],
    "nested": [*STATE_CLASSES, "stunned", Body],
    "procedure": [Walk, Count, Listen],
}
ACTOR_TYPES = list(TARGET_STATES)


def spawn_actor(actor):
    if len(actor.world) < 12:
        id = actor.pick_id()
        actor.world.add(
            Actor(actor.pick_choice(ACTOR_TYPES), actor.luck + 1), None if id in actor.world else id
        )


OPERATIONS = [
    lambda actor: actor.change_state(actor.pick_target()),
    lambda actor: actor.change_state(actor.pick_target()),
    lambda actor: actor.change_state(actor.pick_target(), clear_stack=True),
    lambda actor: actor.revert(),
    lambda actor: actor.fsm.push_state(actor.pick_target()),
    lambda actor: actor.fsm.pop_state(),
    lambda actor: actor.fsm.next() if actor.sort == "procedure" else actor.fsm.pop_state(),
    lambda actor: actor.fsm.set_timer(actor.pick_choice("abc"), actor.pick_delay(), [actor.id]),
    lambda actor: actor.fsm.set_timer("tock", actor.pick_choice([1 / 7, 1 / 3]), repeat=True),
    lambda actor: actor.tell(
        actor.pick_id(), actor.pick_choice("abc"), {"n": actor.pick_int(9)}, delay=actor.pick_delay()
    ),
    lambda actor: actor.tell(actor.pick_id(), actor.pick_choice("abc")),
    lambda actor: actor.world.send(actor.pick_id(), 7, delay=2 / 3, repeat=True),
    lambda actor: actor.world.post(actor.pick_id(), "a", 1.5),
    lambda actor: actor.world.publish(Kind.NEWS, "extra", sender=actor, delay=actor.pick_delay()),
    lambda actor: actor.world.subscribe(actor, Kind.NEWS),
    lambda actor: actor.world.unsubscribe(actor, Kind.NEWS),
    lambda actor: actor.pick_int(2) or actor.world.remove(actor.pick_id()),
    lambda actor: actor.pick_int(9) or actor.fsm.stop(),
    lambda actor: setattr(actor.world, "time_scale", actor.pick_choice([1, 1, 0.7])),
    spawn_actor,
]


def note_undelivered(msg):
    EVENT_LOG.append(["undelivered", str(msg.kind), msg.receiver])


def create_empty_world():
    return World(fixed_dt=1 / 23, on_undelivered=note_undelivered)


def create_game(seed):
    world = create_empty_world()
    for index, actor_type in enumerate(ACTOR_TYPES * 2):
        world.add(Actor(actor_type, seed * 100 + index), None if index * 3 in world else index * 3)
    return world


def run_frames(world, frame_count):
    """Update `world` for `frame_count` frames and return the events that were logged."""
    EVENT_LOG.clear()
    for _ in range(frame_count):
        world.update([1 / 30, 1 / 60, 0.1, 1 / 144][world.frame % 4])
        EVENT_LOG.append([world.pending, world.alpha, world.capacity, [actor.id for actor in world]])
    return EVENT_LOG[:]


def save_world(world):
    actors = [[actor.id, actor.sort, actor.luck] for actor in world]
    return json.dumps({"world": world.snapshot(), "actors": actors}, allow_nan=False)


def load_world(text, world=None):
    saved = json.loads(text)
    world = create_empty_world() if world is None else world
    world.restore(
        saved["world"], {id: Actor(actor_type, rng_state) for id, actor_type, rng_state in saved["actors"]}
    )
    return world
