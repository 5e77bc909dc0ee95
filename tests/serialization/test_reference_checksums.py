"""A fixed simulation ends with the same checksum on every platform. See `tools/other_platforms.py`.

The times are inexact in binary and the integers exceed 32 bits, so that a fused multiply-add or a narrower
integer type changes the checksum. The expected values change with the runtime semantics or the hash
function. Peers on different releases then disagree, so record such a change in the changelog. The state,
field and message names in this file are inputs to the checksums.
"""

import json
from random import Random

import pytest

import fsmcore
from fsmcore import Choice, Entity, Graph, State, World

FRAME_COUNT = 600
FIRST_ID = 2**40


class Fighter(Entity):
    x: float = 0.0
    rest: float = 0.37
    blows: int = 2**33


class Roam(State):
    def update(self, fighter, dt):
        fighter.x = fighter.x * 0.99 + dt * 3.3 + fighter.fsm.time_in() / 7


class Strike(State):
    def enter(self, fighter):
        fighter.blows += 2**31
        fighter.rest = 0.1 + fighter.fsm.random() * 0.7
        fighter.tell(fighter.id ^ 1, "hit", fighter.x, delay=fighter.fsm.random() * 0.3 + 0.01)


GRAPH = Graph("fighter", [Roam, Strike, "Reel"], strict=False)
GRAPH.after(
    Roam, lambda fighter: fighter.rest, Choice({Strike: 0.7, "Reel": lambda fighter: fighter.x * 0.1})
)
GRAPH.after(Strike, 1 / 7, Roam)
GRAPH.after("Reel", 0.23, Roam)
GRAPH.on(Roam, "hit", "Reel", not_before=0.11)


def run_simulation(world, ids, perturb_world=lambda random: None):
    """Run `FRAME_COUNT` frames and return the final checksum.

    Intermediate checksums are sent as message data, so that the final one depends on them.
    """
    random = Random(2027).random  # Python guarantees the same sequence on every platform and version.
    for frame in range(FRAME_COUNT):
        if random() < 0.3:
            world.send(ids[int(random() * len(ids))], "hit", random(), delay=random() * 3)
        if random() < 0.05:
            world.time_scale = 0.3 + random() * 2
        perturb_world(random)
        world.update(1 / 144 + random() / 30)
        if frame % 10 == 0:
            world.send(ids[0], "so far", world.checksum() / 2**64, delay=0.5)
    return world.checksum()


def test_entities_match_reference_checksum():
    world = World(seed=2**63 + 5)
    fighters = [world.add(Fighter(graph=GRAPH), FIRST_ID + index) for index in range(16)]
    world.send(fighters[0], "beat", {"é", (2**70, -0.0, b"\xff")}, delay=1 / 3, repeat=True)

    def perturb_world(random):
        fsm = fighters[int(random() * len(fighters))].fsm
        if random() < 0.1:
            fsm.time_scale = 0.2 + random() * 3
        if random() < 0.1:
            fsm.freeze(random() * 0.2)

    checksum = run_simulation(world, [fighter.id for fighter in fighters], perturb_world)
    assert checksum == 0xCF561C31405D7D41

    restored_world = World()
    restored_world.restore(
        json.loads(json.dumps(world.snapshot())), {fighter.id: Fighter(graph=GRAPH) for fighter in fighters}
    )
    assert restored_world.checksum() == checksum


@pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "in_python"])
def test_swarm_matches_reference_checksum(compiled):
    pytest.importorskip("numba")
    world = World(seed=2**63 + 5)
    world.add(Entity(), FIRST_ID - 1)
    fighters = fsmcore.Swarm(world, Fighter, GRAPH, capacity=16, compiled=compiled)
    assert run_simulation(world, fighters.spawn(16).tolist()) == 0xCF6A4EE2FE017E98
