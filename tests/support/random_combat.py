"""A variant of `random_game` that covers local clocks, edge constraints, buffers and included graphs."""

import json
import math

from random_game import (
    EVENT_LOG,
    Actor,
    Count,
    Fall,
    Listen,
    SlowSwarm,
    Swarm,
    Think,
    Walk,
    Watch,
    create_empty_world,
    note_undelivered,
)

from fsmcore import ANY, Best, Choice, Entity, Graph, World


class Fighter(Actor):
    def __init__(self, actor_type, rng_state):
        self.sort, self.luck = actor_type, rng_state
        Entity.__init__(self, **MACHINE_OPTIONS[actor_type])

    def record_event(self, *details, **options):
        super().record_event(self.fsm.path, self.fsm.frozen, *details, **options)

    def get_operations(self):
        return OPERATIONS

    def pick_target(self):
        return self.pick_choice(TARGET_STATES[self.sort])

    def pick_fighter(self):
        return self.world.get(self.pick_id()) or self


def pick_weight(fighter):
    return fighter.pick_int(4) / 10


COMBAT_GRAPH = Graph("combat", [Walk, Think, Count, Fall, "decide"], strict=False)
COMBAT_GRAPH.on([Walk, Think], "a", Count, cooldown=0.7)
COMBAT_GRAPH.on(Count, "b", Fall, not_before=0.2)
COMBAT_GRAPH.on(ANY, "c", Think, force=True, cooldown=0.3)
COMBAT_GRAPH.buffer("b", 0.3)
COMBAT_GRAPH.hold(Count, until=0.25)
COMBAT_GRAPH.hold(Fall, until=lambda fighter: fighter.pick_int(4) == 0)
COMBAT_GRAPH.after([Count, Fall, Think], pick_weight, "decide")
COMBAT_GRAPH.when(
    Walk,
    lambda fighter: fighter.pick_int(6) == 0,
    Best({Think: pick_weight, Fall: pick_weight}),
    cooldown=0.5,
)
COMBAT_GRAPH.always("decide", Choice({Walk: 2, Count: pick_weight, Fall: 1}), cooldown=0.2)

BOSS_GRAPH = Graph("boss", [Swarm], strict=False)
BOSS_GRAPH.include("melee", COMBAT_GRAPH)
BOSS_GRAPH.include("ranged", COMBAT_GRAPH)
BOSS_GRAPH.always(Swarm, Choice({"melee": 1, "ranged/Think": 1}), not_before=0.15)
BOSS_GRAPH.after("melee", 0.9, "ranged", cooldown=2)
BOSS_GRAPH.after("ranged", 0.6, Swarm)

MACHINE_OPTIONS = {
    "flat": {"initial": Walk},
    "combat": {"graph": COMBAT_GRAPH},
    "boss": {"graph": BOSS_GRAPH, "global_state": Watch},
}
TARGET_STATES = {
    "flat": [Walk, Fall, Think, Count, Swarm, SlowSwarm, Listen],
    "combat": [Walk, Think, Count, Fall, "decide", SlowSwarm],
    "boss": [Swarm, "melee", "ranged", "melee/Count", "ranged/Count", "ranged/Fall"],
}
OPERATIONS = [
    lambda fighter: fighter.change_state(fighter.pick_target()),
    lambda fighter: fighter.revert(),
    lambda fighter: fighter.fsm.push_state(fighter.pick_target()),
    lambda fighter: fighter.fsm.pop_state(),
    lambda fighter: fighter.fsm.pop_state(),
    lambda fighter: fighter.fsm.set_timer(
        fighter.pick_choice("abc"), fighter.pick_choice([0, 0.1, 1 / 3]), [fighter.id]
    ),
    lambda fighter: fighter.pick_int(3) or fighter.fsm.set_timer("b", 1 / 7, repeat=True),
    lambda fighter: fighter.tell(fighter.pick_id(), fighter.pick_choice("abc"), delay=fighter.pick_delay()),
    lambda fighter: fighter.tell(fighter.pick_id(), fighter.pick_choice("abc"), {"n": fighter.pick_int(9)}),
    lambda fighter: (
        fighter.pick_int(4) or fighter.world.send(fighter.pick_id(), "b", delay=2 / 3, repeat=True)
    ),
    lambda fighter: fighter.world.publish("b", sender=fighter),
    lambda fighter: fighter.pick_int(4) or fighter.world.subscribe(fighter, "b"),
    lambda fighter: fighter.pick_fighter().fsm.freeze(fighter.pick_choice([0.0005, 0.05, 1 / 3])),
    lambda fighter: setattr(
        fighter.pick_fighter().fsm, "time_scale", fighter.pick_choice([0, 0.3, 1, 1, 2.5])
    ),
    lambda fighter: fighter.fsm.buffer(
        fighter.pick_choice("ab"), fighter.pick_choice([0, 0.2, 0.2, math.inf])
    ),
    lambda fighter: EVENT_LOG.append(fighter.fsm.random()),
    lambda fighter: fighter.pick_int(20) or fighter.world.remove(fighter.pick_id()),
]


def create_game(seed):
    world = World(fixed_dt=1 / 23, on_undelivered=note_undelivered, seed=seed)
    for index, actor_type in enumerate([*MACHINE_OPTIONS] * 3):
        world.add(Fighter(actor_type, seed * 100 + index), index * 3)
    return world


def run_frames(world, frame_count):
    """Update `world` for `frame_count` frames and return the events that were logged."""
    EVENT_LOG.clear()
    for _ in range(frame_count):
        world.update([1 / 30, 1 / 60, 0.1, 1 / 144][world.frame % 4])
        if world.frame % 9 == 0:
            world.run_until(world.time + 0.4)
        EVENT_LOG.append([world.pending, world.next_due, [fighter.fsm.time_in() for fighter in world]])
    return EVENT_LOG[:]


def load_world(text, world=None):
    saved = json.loads(text)
    world = create_empty_world() if world is None else world
    world.restore(
        saved["world"], {id: Fighter(actor_type, rng_state) for id, actor_type, rng_state in saved["actors"]}
    )
    return world
