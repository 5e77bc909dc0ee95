"""The actor base classes, damage handling, and the states that all fighters share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pygame import Rect, Vector2

from fsmcore import Entity, Graph, Message, State, sleep

if TYPE_CHECKING:
    from arena.attacks import Move

FLOOR = Rect(30, 70, 900, 440)


@dataclass(frozen=True)
class Hit:
    """The message that an attack sends. Its class is its kind, so type checkers can infer `msg.data`."""

    damage: int
    push: Vector2
    stop: float  # The hit-stop duration in seconds, for both the attacker and the victim.


class Actor(Entity):
    """An entity with a position on the arena floor."""

    graph: ClassVar[Graph[Any]]  # Built once for each class, and shared by all its machines.
    current_move: "Move"  # The move of the most recent wind-up.
    radius = 0.0
    hostile = True

    def __init__(self, pos: Vector2) -> None:
        super().__init__(graph=self.graph)
        self.pos = Vector2(pos)
        self.facing = Vector2(1, 0)

    def move(self, step: Vector2) -> None:
        x, y = self.pos + step
        self.pos.x = min(max(x, FLOOR.left + self.radius), FLOOR.right - self.radius)
        self.pos.y = min(max(y, FLOOR.top + self.radius), FLOOR.bottom - self.radius)

    def get_direction_to(self, other: "Actor") -> Vector2:
        offset = other.pos - self.pos
        return offset.normalize() if offset else self.facing

    def get_gap_to(self, other: "Actor") -> float:
        """Return the distance from this actor's centre to the edge of `other`."""
        return self.pos.distance_to(other.pos) - other.radius

    def find_foes(self) -> "list[Fighter]":
        """Return the undefeated fighters of the opposing side, nearest first."""
        fighters = [
            fighter for fighter in self.world if isinstance(fighter, Fighter) and not fighter.is_beaten()
        ]
        return sorted(
            (fighter for fighter in fighters if fighter.hostile != self.hostile), key=self.get_gap_to
        )

    def aim(self) -> None:
        if foes := self.find_foes():
            self.facing = self.get_direction_to(foes[0])


class Fighter(Actor):
    """An actor with health."""

    max_health: int

    def __init__(self, pos: Vector2) -> None:
        super().__init__(pos)
        self.health = self.max_health
        self.knockback = Vector2()

    def is_beaten(self, msg: Message | None = None) -> bool:
        return self.health == 0

    def hurt(self, msg: Message[Hit]) -> None:
        hit = msg.data
        self.health = max(self.health - hit.damage, 0)
        self.knockback = hit.push
        self.world.add(Spark(self, hit))

        # Hit-stop: the freeze pauses timers and cooldowns, and buffers key presses until it ends.
        self.fsm.freeze(hit.stop)
        if attacker := self.world.get(msg.sender):
            attacker.fsm.freeze(hit.stop)


class Stagger(State[Fighter]):
    def update(self, fighter: Fighter, dt: float) -> None:
        fighter.move(fighter.knockback * dt)
        fighter.knockback = fighter.knockback * 0.001**dt


class Dying(Stagger):
    seconds = 0.6

    async def run(self, fighter: Fighter) -> None:
        await sleep(self.seconds)
        fighter.world.remove(fighter)


class Spark(Entity):
    """The flash and the damage number at the position of a hit."""

    def __init__(self, victim: Fighter, hit: Hit) -> None:
        super().__init__(Fading)
        self.pos, self.on_enemy, self.hit = Vector2(victim.pos), victim.hostile, hit


class Fading(State[Spark]):
    seconds = 0.5

    async def run(self, spark: Spark) -> None:
        await sleep(self.seconds)
        spark.world.remove(spark)
