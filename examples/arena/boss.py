"""The boss, whose two phases use different weights for the same attacks."""

from collections.abc import Callable

from pygame import Vector2

from arena.actors import Actor, Dying, Hit
from arena.attacks import Move, build_attack_graph
from arena.enemies import Arrive, Chase, Enemy
from fsmcore import ANY, Choice, Graph, Message, State, sleep

RUSH_SPEED, RUSH_TIME = 800, 0.55

SWEEP = Move(windup=0.7, recover=0.6, damage=15, reach=150, arc=150, push=600)
SLAM = Move(windup=1.0, recover=0.9, damage=25, reach=165, push=900, stop=0.15)
RAM = Move(windup=0.8, recover=1.0, damage=20, reach=44, push=900, stop=0.12)
ROAR = Move(windup=1.2, recover=0.4, damage=5, reach=230, push=1400)
ROCK = Move(windup=0.9, recover=0.1, damage=12, reach=52)


class Rockfall(State[Enemy]):
    async def run(self, boss: Enemy) -> None:
        for _ in range(5):
            boss.aim()
            for hero in boss.find_foes():
                boss.world.add(Rock(hero.pos + Vector2(30, 0).rotate(360 * boss.fsm.random())))
            await sleep(0.35)


class Aim(State[Enemy]):
    def enter(self, boss: Enemy) -> None:
        boss.aim()


class Rush(State[Enemy]):
    def update(self, boss: Enemy, dt: float) -> None:
        boss.move(boss.facing * RUSH_SPEED * dt)


def ram_nearest_foe(boss: Enemy, msg: Message | None) -> None:
    RAM.send_hit(boss, boss.find_foes()[0])


def build_charge_graph() -> Graph[Enemy]:
    g = Graph[Enemy]("charge", [Aim, Rush, "Dazed", "Done"])
    g.after(Aim, RAM.windup, Rush)
    # The edge has no target, so `Rush` stays active. The cooldown limits it to one hit per rush.
    g.when(
        Rush,
        lambda boss: boss.get_hero_distance() < RAM.reach,
        None,
        action=ram_nearest_foe,
        cooldown=RUSH_TIME,
    )
    g.after(Rush, RUSH_TIME, "Dazed")
    g.after("Dazed", RAM.recover, "Done")
    g.final("Done")
    return g


def make_near_weight(weight: float) -> Callable[[Enemy], float]:
    return lambda boss: weight if boss.get_hero_distance() < SWEEP.reach else 0


def make_far_weight(weight: float) -> Callable[[Enemy], float]:
    return lambda boss: weight if boss.get_hero_distance() >= SWEEP.reach else 0


def build_phase_graph(attacks: Choice[Enemy], *, speed: float, chase_duration: float) -> Graph[Enemy]:
    """Build a graph that chases for `chase_duration` seconds, then picks one of `attacks` at random."""
    g = Graph[Enemy]("phase", [Chase(speed), "Sweep", "Slam", "Charge", Rockfall])
    g.include("Sweep", build_attack_graph(SWEEP))
    g.include("Slam", build_attack_graph(SLAM))
    g.include("Charge", build_charge_graph())
    g.after(Chase, chase_duration, attacks)
    g.done(["Sweep", "Slam", "Charge", Rockfall], Chase)
    return g


def build_boss_graph() -> Graph[Enemy]:
    calm = Choice[Enemy](
        {"Sweep": make_near_weight(3), "Slam": make_near_weight(1), "Charge": make_far_weight(1)}
    )
    furious = Choice[Enemy](
        {"Sweep": make_near_weight(1), "Slam": make_near_weight(2), "Charge": make_far_weight(3), Rockfall: 2}
    )

    g = Graph[Enemy]("boss", [Arrive, "Calm", "Roar", "Furious", Dying])
    g.include("Calm", build_phase_graph(calm, speed=80, chase_duration=1.0))
    g.include("Roar", build_attack_graph(ROAR))
    g.include("Furious", build_phase_graph(furious, speed=130, chase_duration=0.5))

    # At half health, the boss finishes its current attack and then roars.
    g.after(Arrive, Arrive.seconds, "Calm")
    g.always("Calm/Chase", "Roar", guard=lambda boss, _: boss.health <= boss.max_health / 2)
    g.done("Roar", "Furious")

    # The boss never staggers, and takes no damage during `Roar`.
    g.on(["Calm", "Furious"], Hit, None, action=Enemy.hurt)
    g.always(ANY, Dying, guard=Enemy.is_beaten)
    g.final(Dying)
    return g


def build_rock_graph() -> Graph[Actor]:
    g = Graph[Actor]("rock", ["Fall"])
    g.include("Fall", build_attack_graph(ROCK))
    g.done("Fall", None, action=lambda rock, _: rock.world.remove(rock))
    return g


class Boss(Enemy):
    max_health, radius = 360, 38
    graph = build_boss_graph()


class Rock(Actor):
    graph = build_rock_graph()
