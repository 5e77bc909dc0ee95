"""The hero: a three-hit combo, and a dodge."""

from pygame import Vector2

from arena.actors import FLOOR, Dying, Fighter, Hit, Stagger
from arena.attacks import Move, build_attack_graph
from fsmcore import ANY, Graph, State

RUN_SPEED, DODGE_SPEED = 230, 560

JAB = Move(windup=0.08, recover=0.25, damage=6, reach=58, arc=110, push=130, stop=0.05, lunge=160)
HOOK = Move(windup=0.10, recover=0.25, damage=8, reach=64, arc=170, push=160, stop=0.07, lunge=160)
SMASH = Move(windup=0.22, recover=0.30, damage=16, reach=84, arc=240, push=750, stop=0.14, lunge=110)


class Hero(Fighter):
    max_health, radius, hostile = 100, 16, False

    def __init__(self) -> None:
        super().__init__(Vector2(FLOOR.center))
        self.stick = Vector2()  # The player's directional input.

    def steer(self) -> None:
        if self.stick:
            self.facing = self.stick.normalize()


class Run(State[Hero]):
    def update(self, hero: Hero, dt: float) -> None:
        hero.steer()
        hero.move(hero.facing * RUN_SPEED * dt)


class Dodge(State[Hero]):
    def enter(self, hero: Hero) -> None:
        hero.steer()

    def update(self, hero: Hero, dt: float) -> None:
        hero.move(hero.facing * DODGE_SPEED * (1 - 2 * hero.fsm.time_in()) * dt)


def build_hero_graph() -> Graph[Hero]:
    g = Graph[Hero]("hero", ["Free", "Combo", Dodge, Stagger, Dying])

    g.nest("Free", ["Idle", Run])
    g.when("Idle", lambda hero: hero.stick, Run)
    g.when(Run, lambda hero: not hero.stick, "Idle")

    # The combo. The next attack can cancel the current one once its cancel window has opened.
    g.include("Jab", build_attack_graph(JAB), parent="Combo")
    g.include("Hook", build_attack_graph(HOOK), parent="Combo")
    g.include("Smash", build_attack_graph(SMASH), parent="Combo")
    g.on(["Free", Dodge], "attack", "Jab")
    g.on("Jab", "attack", "Hook", not_before=0.20)
    g.on("Hook", "attack", "Smash", not_before=0.25)
    g.done(["Jab", "Hook", "Smash"], "Free")

    # The dodge cancels any attack except a smash that has not reached `Recover`.
    # `hold` blocks every edge out of `Dodge`, including the `Hit` edge, which gives invincibility frames.
    g.on(["Free", "Jab", "Hook", "Combo/Smash/Recover"], "dodge", Dodge, cooldown=0.9)
    g.hold(Dodge, until=0.3)
    g.after(Dodge, 0.4, "Free")

    # An early key press is buffered until an edge can accept it.
    g.buffer("attack", 0.25)
    g.buffer("dodge", 0.15)

    # An ANY edge does nothing while its target is active, so a staggered hero cannot be hit again.
    g.on(ANY, Hit, Stagger, action=Hero.hurt)
    g.after(Stagger, 0.3, "Free")
    g.always(Stagger, Dying, guard=Hero.is_beaten)
    g.final(Dying)
    return g


Hero.graph = build_hero_graph()
