"""Benchmarks of rollback netcode: each tick rolls back, then checkpoints and steps eight times."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import pytest

from benchmarks.support.game import DT
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from fsmcore import Entity, Graph, Message, State, Swarm, World

pytestmark = pytest.mark.benchmark(group="Rollback, per entity")

STEP_COUNT = 8


@dataclass(frozen=True)
class Hit:
    damage: int
    angle: float


@dataclass(frozen=True, slots=True)
class SlottedHit:
    damage: int
    angle: float


class Unit(Entity):
    def __init__(self, make_payload: Callable[[int], object], delay: float, **options: Any) -> None:
        super().__init__(**options)
        self.make_payload, self.delay, self.x = make_payload, delay, 0.0


class Moving(State[Unit]):
    def enter(self, unit: Unit) -> None:
        unit.fsm.set_timer("turn", unit.delay, unit.make_payload(unit.id))

    def update(self, unit: Unit, dt: float) -> None:
        unit.x += dt


class Left(Moving):
    def on_message(self, unit: Unit, msg: Message) -> None:
        unit.change_state(Right)


class Right(Moving):
    def on_message(self, unit: Unit, msg: Message) -> None:
        unit.change_state(Left)


class Charging(Moving):
    shared = False

    def enter(self, unit: Unit) -> None:
        super().enter(unit)
        self.charge, self.aim = 0.0, unit.delay

    def update(self, unit: Unit, dt: float) -> None:
        self.charge += dt


class Striking(Moving):
    pass


FIGHTER_GRAPH = Graph[Unit]("benchmark fighter", ["Alive"])
FIGHTER_GRAPH.nest("Alive", [Moving, Striking])
FIGHTER_GRAPH.on(Moving, "turn", Striking, cooldown=1)
FIGHTER_GRAPH.after(Moving, 2.5, Striking)
FIGHTER_GRAPH.after(Striking, 0.4, Moving)

CASES: dict[str, tuple[Callable[[int], object], dict[str, Any]]] = {
    "numbers": (lambda id: id * 1.5, {"initial": Left}),
    "frozen dataclasses": (lambda id: Hit(id, id / 7), {"initial": Left}),
    "frozen dataclasses with slots": (lambda id: SlottedHit(id, id / 7), {"initial": Left}),
    "a nested graph with cooldowns": (lambda id: id, {"graph": FIGHTER_GRAPH}),
    "unshared states": (lambda id: id, {"initial": Charging}),
    "lists": (lambda id: [id, 2], {"initial": Left}),
}
CASES_WITHOUT_TARGET = {"lists", "unshared states"}


def create_running_world(case_name: str, entity_count: int) -> World:
    """Return a warmed-up world of `entity_count` units, each with an update hook and a timer payload."""
    (make_payload, options), world, random = CASES[case_name], World(), Random(1)
    for _ in range(entity_count):
        world.add(Unit(make_payload, random.uniform(0.2, 2.0), **options))
    for _ in range(200):
        world.update(DT)
    return world


@pytest.mark.parametrize("name", CASES)
def test_rollback_tick(bench: Bench, name: str) -> None:
    entity_count = bench.scale_size(400)
    world, reference_world = (
        create_running_world(name, entity_count),
        create_running_world(name, entity_count),
    )
    checkpoints = [world.checkpoint()] * STEP_COUNT

    def run_tick() -> None:
        world.rollback(checkpoints[1])
        for step in range(STEP_COUNT):
            checkpoints[step] = world.checkpoint()
            world.update(DT)

    def run_steps() -> None:
        for _ in range(STEP_COUNT):
            reference_world.update(DT)

    reference_name, target = "the eight steps alone", None if name in CASES_WITHOUT_TARGET else 1 / 5
    bench.compare(
        f"a tick, {name}",
        Variant(run_tick, entity_count, calls=8),
        {reference_name: Variant(run_steps, entity_count, calls=8)},
        {reference_name: target},
    )


@pytest.mark.parametrize("name", CASES)
def test_checksum(bench: Bench, name: str) -> None:
    entity_count = bench.scale_size(400)
    world, reference_name = create_running_world(name, entity_count), "`checkpoint`"
    subject, reference = (
        Variant(world.checksum, entity_count, calls=20),
        Variant(world.checkpoint, entity_count, calls=20),
    )
    bench.compare(f"`checksum`, {name}", subject, {reference_name: reference}, {reference_name: 1 / 3})


class Drone(Entity):
    x: float = 0.0
    y: float = 0.0
    goal_x: float = 0.0
    goal_y: float = 0.0
    speed: float = 1.0
    fuel: float = 1.0
    rest: float = 1.0


class Flying(State[Drone]):
    def update(self, drone: Drone, dt: float) -> None:
        drone.x += drone.speed * dt


DRONE_GRAPH = Graph[Drone]("benchmark drones", [Flying, "landed"])
DRONE_GRAPH.after(Flying, lambda drone: drone.rest, "landed")
DRONE_GRAPH.after("landed", 0.5, Flying)


@pytest.mark.parametrize("base_size", [20_000, 200_000])
def test_swarm_checkpoint(bench: Bench, base_size: int) -> None:
    np, _ = pytest.importorskip("numpy"), pytest.importorskip("numba")
    entity_count, world = bench.scale_size(base_size), World()
    drones = Swarm(world, Drone, DRONE_GRAPH, capacity=entity_count)
    drones.spawn(entity_count, rest=np.random.default_rng(1).uniform(0.2, 2.0, entity_count))
    for _ in range(200):
        world.update(DT)
    columns, saved_checkpoint = [drones[name] for name in Drone.__annotations__], world.checkpoint()
    checkpoint, checksum, rollback, copies = (
        Variant(run, entity_count, calls=8)
        for run in (
            world.checkpoint,
            world.checksum,
            lambda: world.rollback(saved_checkpoint),
            lambda: [column.copy() for column in columns],
        )
    )
    bench.time_variants(checkpoint, checksum, rollback, copies)
    for name, subject, against, other, target in [
        ("checkpoint", checkpoint, "copying its 7 columns", copies, 1 / 1.5),
        ("checksum", checksum, "`checkpoint`", checkpoint, 1 / 3),
        ("rollback", rollback, "`checkpoint`", checkpoint, None),
    ]:
        bench.record_result(
            f"`{name}`, a swarm of {base_size:,}",
            subject.best_time,
            against=against,
            other=other.best_time,
            target=target,
        )
