"""Owner type inference in callbacks of edge constraints, choices, event classes and included graphs."""

from dataclasses import dataclass
from typing import assert_type

from fsmcore import ANY, Best, Choice, Entity, Graph, History, Message, State, World


class Boss(Entity):
    rage = 2
    windup = 0.5
    landed = True
    hp = 10


class Slam(State[Boss]): ...


class Beam(State[Boss]): ...


class Stagger(State[Entity]): ...


@dataclass
class Hit:
    damage: int


def apply_damage(boss: Boss, msg: Message[Hit]) -> None:
    boss.hp -= msg.data.damage


def shout(boss: Boss, msg: Message | None) -> None: ...


def get_rage(boss: Boss) -> float:
    return boss.rage


def build_stagger_graph() -> Graph[Entity]:
    return Graph[Entity]("reeling", [Stagger])


ai = Graph[Boss]("boss", ["Decide", Slam, Beam])
ai.include("Reel", build_stagger_graph())
ai.buffer(Hit, 0.25)
ai.hold([Slam, Beam], until=0.4)
ai.hold("Reel", until=lambda boss: assert_type(boss, Boss).landed)
ai.always("Decide", Choice({Slam: 3, Beam: lambda boss: assert_type(boss, Boss).rage}), action=shout)
ai.after(Slam, lambda boss: assert_type(boss, Boss).windup, Best({"Decide": get_rage, History("Reel"): 0.5}))
ai.when(Beam, lambda boss: boss.landed, Best({Slam: lambda boss: assert_type(boss, Boss).hp, None: 1}))
ai.on([Slam, Beam, "Decide"], "dodge", "Reel/Stagger", cooldown=1, not_before=0.2, action=shout)
ai.on((Slam, Beam), "taunt", Choice({Slam: lambda boss: boss.rage, "Reel": 1}))
ai.on(Slam, Hit, Choice({Beam: lambda boss: boss.rage}), guard=lambda boss, msg: msg.data.damage > 5)
ai.on(ANY, Hit, Stagger, guard=lambda boss, msg: msg.data.damage > 0, action=apply_damage, force=True)

world = World()
boss = world.add(Boss(graph=ai))
boss.fsm.buffer("dodge", 0.1)
world.send(boss, Hit(3))
assert (boss.fsm.path.split("/"), boss.hp) == (["Reel", "Stagger"], 7)
