"""The subgraph of one attack, which the hero's and the boss's graphs include."""

from dataclasses import dataclass

from arena.actors import Actor, Hit
from fsmcore import Graph, State

STRIKE_TIME = 0.1


@dataclass(frozen=True, kw_only=True)
class Move:
    """The parameters of one attack. Times are in seconds, and lengths in pixels."""

    windup: float
    recover: float
    damage: int
    reach: float
    arc: float = 360  # degrees
    push: float = 400  # The victim's knockback speed.
    stop: float = 0.08  # The hit-stop duration.
    lunge: float = 0  # The attacker's forward speed during the wind-up.

    def is_in_range(self, attacker: Actor, victim: Actor) -> bool:
        angle = (attacker.facing.angle_to(attacker.get_direction_to(victim)) + 180) % 360 - 180
        return attacker.get_gap_to(victim) <= self.reach and abs(angle) <= self.arc / 2

    def send_hit(self, attacker: Actor, victim: Actor) -> None:
        attacker.tell(victim, Hit(self.damage, attacker.get_direction_to(victim) * self.push, self.stop))


@dataclass
class Windup(State[Actor]):
    """The attack's telegraph. The direction is fixed on entry, so the victim has time to evade."""

    move: Move

    def enter(self, actor: Actor) -> None:
        actor.current_move = self.move
        actor.aim()

    def update(self, actor: Actor, dt: float) -> None:
        actor.move(actor.facing * self.move.lunge * dt)


class Strike(State[Actor]):
    def enter(self, actor: Actor) -> None:
        for foe in actor.find_foes():
            if actor.current_move.is_in_range(actor, foe):
                actor.current_move.send_hit(actor, foe)


def build_attack_graph(move: Move) -> Graph[Actor]:
    g = Graph[Actor]("attack", [Windup(move), Strike, "Recover", "Done"])
    g.after(Windup, move.windup, Strike)
    g.after(Strike, STRIKE_TIME, "Recover")
    g.after("Recover", move.recover, "Done")
    g.final("Done")  # Entering it fires the `done` edge of the state that includes this graph.
    return g
