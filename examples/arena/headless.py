"""Headless play, driven by a script or a bot. The same seed always produces the same game."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pygame import Vector2

from arena.actors import Actor
from arena.attacks import Windup
from arena.boss import Rush
from arena.game import Game
from arena.hero import JAB
from fsmcore import StateMachine

Player = Callable[[Game, int], None]
"""A callback that steers the hero and sends key presses. It is called before each frame, with its index."""


class Change(NamedTuple):
    """One transition in the arena."""

    time: float
    actor_type: str
    id: int
    path: str

    def __str__(self) -> str:
        return f"{self.time:6.2f}  {f'{self.actor_type} {self.id}':10}  {self.path}"


def play_game(game: Game, player: Player, frame_count: int) -> list[Change]:
    """Run `frame_count` frames at 60 Hz, and return the actors' transitions."""
    changes: list[Change] = []

    def record_transition(fsm: StateMachine[Any], source: object, target: object) -> None:
        if isinstance(fsm.owner, Actor) and fsm.path:
            changes.append(Change(game.arena.time, type(fsm.owner).__name__, fsm.id, fsm.path))

    stop_observing = game.arena.observe(record_transition)
    for frame in range(frame_count):
        player(game, frame)
        game.fsm.update(1 / 60)
    stop_observing()
    return changes


def parse_script(text: str) -> Player:
    """Return a player for `text`, a list of `frame:key` presses such as "0:confirm 10:attack"."""
    presses = [(int(frame), kind) for frame, kind in (token.split(":") for token in text.split())]

    def player(game: Game, frame: int) -> None:
        for press_frame, kind in presses:
            if press_frame == frame:
                game.fsm.send(kind)

    return player


def bot(game: Game, frame: int) -> None:
    """Play one frame: approach the nearest enemy, attack repeatedly, and dodge just before a hit."""
    hero = game.hero
    if game.fsm.is_in("Title"):
        game.fsm.send("confirm")
    if not game.fsm.is_in("Playing") or hero.is_beaten():
        return

    hero.stick = Vector2()
    if any(
        isinstance(actor, Actor) and actor.hostile and is_about_to_hit(actor, hero) for actor in game.arena
    ):
        game.fsm.send("dodge")
    elif foes := hero.find_foes():
        if hero.get_gap_to(foes[0]) > JAB.reach:
            hero.stick = hero.get_direction_to(foes[0])
        elif frame % 10 == 0:
            game.fsm.send("attack")


def is_about_to_hit(attacker: Actor, hero: Actor) -> bool:
    match attacker.fsm.current:
        case Windup(move):
            return move.windup - attacker.fsm.time_in() < 0.2 and move.is_in_range(attacker, hero)
        case Rush():
            return attacker.get_gap_to(hero) < 150
        case _:
            return False
