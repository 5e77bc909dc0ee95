"""The states of imps and brutes. Their graphs and parameters are in imp.toml and brute.toml."""

from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

from arena.actors import Dying, Fighter, Hit, Stagger
from arena.attacks import Move, Strike, Windup
from fsmcore import Graph, State


class Enemy(Fighter):
    def get_hero_distance(self) -> float:
        """Return the distance to the hero, or infinity if the hero is defeated."""
        return min(map(self.get_gap_to, self.find_foes()), default=inf)


class Arrive(State[Enemy]):
    seconds = 0.8


@dataclass
class Chase(State[Enemy]):
    speed: float

    def update(self, enemy: Enemy, dt: float) -> None:
        enemy.aim()
        if enemy.get_hero_distance() > enemy.radius + 15:
            enemy.move(enemy.facing * self.speed * dt)


@dataclass
class Circle(State[Enemy]):
    speed: float

    def update(self, enemy: Enemy, dt: float) -> None:
        enemy.aim()
        enemy.move(enemy.facing.rotate(110 if enemy.id % 2 else -110) * self.speed * dt)


class Swing(Windup):
    """A wind-up whose `Move` is built from the `meta.args` table of a TOML file."""

    def __init__(self, **move_parameters: Any) -> None:
        super().__init__(Move(**move_parameters))


# The names that the TOML files can refer to. Named delays are in milliseconds.
NAMES: dict[str, object] = {
    **{state.name: state for state in (Arrive, Chase, Circle, Strike, Stagger, Dying)},
    "Windup": Swing,
    "Hit": Hit,
    "hurt": Enemy.hurt,
    "beaten": Enemy.is_beaten,
    "within": lambda enemy, distance: enemy.get_hero_distance() < distance,
    "harder_than": lambda enemy, msg, damage: msg.data.damage > damage,
    "windup": lambda enemy: 1000 * enemy.current_move.windup,
    "recover": lambda enemy: 1000 * enemy.current_move.recover,
    "random_delay": lambda enemy: 500 + 1000 * enemy.fsm.random(),
}
CONFIG_DIRECTORY = Path(__file__).parent


class Imp(Enemy):
    max_health, radius = 28, 13
    graph = Graph[Enemy].load(CONFIG_DIRECTORY / "imp.toml", NAMES, watch=True)


class Brute(Enemy):
    max_health, radius = 80, 24
    graph = Graph[Enemy].load(CONFIG_DIRECTORY / "brute.toml", NAMES, watch=True)
