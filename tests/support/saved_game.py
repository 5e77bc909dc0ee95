"""The classes and graphs that the format 2 files in tests/saved/ refer to.

The files contain the names of this module, its concrete classes, their attributes and its graphs, so those
names must not change. The behaviour of the hooks may.
"""

from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from enum import Enum, Flag
from typing import NamedTuple

from fsmcore import Entity, Graph, History, Procedure, State, Swarm, World, receive


class Signal(Enum):
    HORN = 1


class Layer(Flag):
    GROUND = 1
    AIR = 2


@dataclass(frozen=True)
class Hit:
    damage: float


class Point(NamedTuple):
    x: int
    y: int


SAMPLE_VALUES = [
    *(None, True, 1, 2**70, 0.5, 1.0, float("-inf"), "é", "\ud800", b"\0", bytearray(b"a")),
    *((1, [2]), {3}, frozenset([4]), {"a": 1}, {7: 50}, {"$tuple": 1}),
    *(OrderedDict(a=1), Counter("aa"), defaultdict(list, a=[1])),
    *(Signal.HORN, Layer.GROUND | Layer.AIR, Hit, Hit(2.0), Point(1, 2)),
]


class RecordingState(State):
    def on_message(self, unit, msg):
        unit.heard.append(msg.kind)


class Hoarding(RecordingState):
    shared = False


class Thinking(RecordingState):
    interval = 0.3

    def update(self, unit, dt):
        unit.fsm.random()


class Marching(State):
    interval = 0.4

    def update_batch(self, batch, dt):
        pass


class Working(State):
    restart_on_load = True

    async def run(self, unit):
        while True:
            await receive("work")
            unit.fsm.set_timer("rest", 2)


@dataclass
class Knocked(State):
    dx: float = 0.0


FIGHTER = Graph("saved fighter", ["alive", "stunned"], strict=False)
FIGHTER.nest("alive", ["idle", "swing", Knocked])
FIGHTER.on("idle", "attack", "swing", cooldown=3)
FIGHTER.hold("swing", until=1.5)
FIGHTER.after("swing", 0.25, "idle")
FIGHTER.on("alive", "flash", "stunned", force=True)
FIGHTER.after("stunned", 2, History("alive"))
FIGHTER.buffer("attack", 5)


class Unit(Entity):
    def __init__(self, id):
        self.heard, self.route = [], [id]
        if id == 5:
            self.fsm = Procedure([Knocked(1), Knocked(2)], self)
        elif id in (1, 2):
            super().__init__(graph=FIGHTER)
        else:
            super().__init__(Hoarding, global_state=Thinking)


class Ant(Entity):
    x: float = 0.0
    load: int = 0
    busy: bool = False


class Seeking(State):
    def update(self, ant, dt):
        ant.x += dt * ant.fsm.random()

    def exit(self, ant):
        ant.tell(ant.id - 1, Signal.HORN, ant.x, delay=1.5)


ANTS = Graph("saved swarm", ["out", "home"])
ANTS.nest("out", [Seeking, "carrying"])
ANTS.after(Seeking, lambda ant: 0.25 + ant.id % 3 / 4, "carrying")
ANTS.after("carrying", 0.1, Seeking, not_before=0.6)
ANTS.after("out", 3, "home")


def load_world(snapshot):
    world = World()
    if "swarms" in snapshot:
        Swarm(world, Ant, ANTS, capacity=8, compiled=False)
    ids = [int(machine["id"]) for machine in snapshot["machines"]]
    world.restore(snapshot, {id: Unit(id) for id in ids}, types=[Hit, Point])
    return world
