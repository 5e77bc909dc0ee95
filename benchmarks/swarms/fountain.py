"""A high-churn load: sparks live 20 frames on average, so each frame spawns 5% of them and removes 5%."""

from typing import Any

import numpy as np

from benchmarks.support.game import DT
from benchmarks.swarms.simulation import jit_compile
from fsmcore import Entity, Graph, State, Swarm, World

GRAVITY = 8.0


class FountainParameters:
    """The spawn parameters that all implementations share."""

    def __init__(self, count: int) -> None:
        rng, self.spawn_count, self.capacity = np.random.default_rng(16), max(count // 20, 1), 2 * count + 40
        self.speed, self.lifetime = (
            rng.uniform(1, 5, self.spawn_count),
            rng.integers(10, 31, self.spawn_count) * DT,
        )


class Spark(Entity):
    height: float
    speed: float
    lifetime: float


class Fly(State[Spark]):
    def update(self, spark: Spark, dt: float) -> None:
        spark.speed -= GRAVITY * dt
        spark.height += spark.speed * dt


class Fade(State[Spark]):
    def enter(self, spark: Spark) -> None:
        spark.world.remove(spark)


class SwarmImplementation(FountainParameters):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.world, graph = World(), Graph[Spark]("spark", [Fly, Fade])
        graph.after(Fly, lambda spark: spark.lifetime, Fade)
        self.sparks = Swarm(self.world, Spark, graph, capacity=self.capacity)

    def run_frame(self) -> None:
        self.sparks.spawn(self.spawn_count, speed=self.speed, lifetime=self.lifetime)
        self.world.update(DT)

    def get_checksum(self) -> float:
        return float(self.sparks["height"][self.sparks.ids >= 0].sum())


class NumpyImplementation(FountainParameters):
    """The NumPy implementation. New sparks reuse expired rows, and all live rows are below `used_rows`."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.heights, self.speeds, self.expiry_times = np.zeros((3, self.capacity))
        self.time, self.used_rows = 0.0, 0

    def run_frame(self) -> None:
        free_rows = np.flatnonzero(self.expiry_times[: self.used_rows + self.spawn_count] <= self.time)[
            : self.spawn_count
        ]
        self.heights[free_rows], self.speeds[free_rows], self.expiry_times[free_rows] = (
            0,
            self.speed,
            self.time + self.lifetime,
        )
        self.time, self.used_rows = self.time + DT, max(self.used_rows, free_rows[-1] + 1)
        self.speeds[: self.used_rows] -= GRAVITY * DT
        self.heights[: self.used_rows] += self.speeds[: self.used_rows] * DT

    def get_checksum(self) -> float:
        return float(self.heights[self.expiry_times > self.time].sum())


class NumbaImplementation(NumpyImplementation):
    def run_frame(self) -> None:
        fields = self.heights, self.speeds, self.expiry_times
        self.used_rows = _run_frame_kernel(self.time, self.used_rows, fields, self.speed, self.lifetime)
        self.time += DT


@jit_compile
def _run_frame_kernel(time: float, used_rows: int, fields: Any, speed: Any, lifetime: Any) -> int:
    heights, speeds, expiry_times = fields
    spawned_count = row = 0
    while row < used_rows or spawned_count < len(lifetime):
        if spawned_count < len(lifetime) and expiry_times[row] <= time:
            heights[row], speeds[row], expiry_times[row] = (
                0.0,
                speed[spawned_count],
                time + lifetime[spawned_count],
            )
            spawned_count += 1
        speeds[row] -= GRAVITY * DT
        heights[row] += speeds[row] * DT
        row += 1
    return row
