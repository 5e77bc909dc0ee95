"""The game that run.py balances: knights against archers, until one side is left.

It is a separate module because the worker processes unpickle its classes by module and name.
"""

import random

from fsmcore import ANY, Entity, Graph, Message, State, World

TEAM_SIZE = 4


class Fighter(Entity):
    def __init__(self, team: str, health: int, damage: int, cooldown: float, rng: random.Random) -> None:
        super().__init__(graph=FIGHTER)
        self.team, self.health, self.damage, self.cooldown, self.rng = team, health, damage, cooldown, rng


class Fight(State[Fighter]):
    def enter(self, fighter: Fighter) -> None:
        fighter.fsm.set_timer("strike", fighter.cooldown * fighter.rng.uniform(0.9, 1.1), repeat=True)

    def on_message(self, fighter: Fighter, msg: Message) -> None:
        match msg:
            case Message("strike"):
                if foes := [other for other in fighter.world if other.team != fighter.team]:
                    fighter.tell(fighter.rng.choice(foes), "hit", fighter.damage, delay=0.2)
            case Message("hit", damage):
                fighter.health -= damage


class Dead(State[Fighter]):
    def enter(self, fighter: Fighter) -> None:
        fighter.world.remove(fighter)


FIGHTER: Graph[Fighter] = Graph("fighter", [Fight, Dead])
FIGHTER.when(ANY, lambda fighter: fighter.health <= 0, Dead)


def create_battle(archer_damage: int, seed: int) -> World:
    """Create a battle. Its random generator is pickled with it, so the result is the same in any process."""
    rng = random.Random(seed)
    world = World()
    for _ in range(TEAM_SIZE):
        world.add(Fighter("knights", health=100, damage=12, cooldown=1.0, rng=rng))
        world.add(Fighter("archers", health=60, damage=archer_damage, cooldown=0.6, rng=rng))
    return world


def play_battle(world: World) -> tuple[str, float]:
    """Run `world` until at most one team remains. Return the winner, or "nobody", and the simulation time."""
    while len(teams := {fighter.team for fighter in world}) > 1:
        world.update(0.1)
    return next(iter(teams), "nobody"), world.time


def play_battles(worlds: list[World]) -> list[tuple[str, float]]:
    return [play_battle(world) for world in worlds]
