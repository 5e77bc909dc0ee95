"""The referee, which spawns the waves and separates overlapping fighters."""

from dataclasses import dataclass
from itertools import permutations

from pygame import Vector2

from arena.actors import FLOOR, Fighter
from arena.boss import Boss
from arena.enemies import Brute, Enemy, Imp
from arena.hero import Dodge
from fsmcore import Entity, Graph, State


class Referee(Entity):
    def __init__(self) -> None:
        super().__init__(graph=WAVES, global_state=Jostle)

    def is_floor_clear(self) -> bool:
        return not any(isinstance(entity, Enemy) for entity in self.world)


class Jostle(State[Referee]):
    def update(self, referee: Referee, dt: float) -> None:
        dodging = referee.world.in_state(Dodge)
        solid = [entity for entity in referee.world if isinstance(entity, Fighter) and entity not in dodging]
        for fighter, other in permutations(solid, 2):
            overlap = fighter.radius - fighter.get_gap_to(other)
            if overlap > 0 and fighter.radius <= other.radius and not fighter.fsm.frozen:
                fighter.move(other.get_direction_to(fighter) * overlap * min(20 * dt, 1))


@dataclass
class Announce(State[Referee]):
    title: str


@dataclass
class Fight(State[Referee]):
    enemies: tuple[type[Enemy], ...]

    def enter(self, referee: Referee) -> None:
        start_angle = 360 * referee.fsm.random()
        for index, enemy_class in enumerate(self.enemies):
            x, y = Vector2(1, 0).rotate(start_angle + 360 * index / len(self.enemies))
            referee.world.add(enemy_class(FLOOR.center + Vector2(380 * x, 170 * y)))


def build_wave_graph(title: str, *enemies: type[Enemy]) -> Graph[Referee]:
    g = Graph[Referee]("wave", [Announce(title), Fight(enemies), "Cleared"])
    g.after(Announce, 1.5, Fight)
    g.when(Fight, Referee.is_floor_clear, "Cleared")
    g.final("Cleared")
    return g


WAVES = Graph[Referee]("waves", ["First", "Second", "Last", "Victory"])
WAVES.include("First", build_wave_graph("Imps", Imp, Imp, Imp))
WAVES.include("Second", build_wave_graph("Brutes", Brute, Imp, Imp, Brute, Imp))
WAVES.include("Last", build_wave_graph("The Warden", Boss, Imp, Brute, Imp))
WAVES.done("First", "Second")
WAVES.done("Second", "Last")
WAVES.done("Last", "Victory")
