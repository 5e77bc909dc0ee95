"""Five implementations of a growing crop, each compared with plain `update` hooks."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from fsmcore import Entity, State, World

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples" / "native"
DT = 1 / 60
FRAME_COUNT = 300


class Crop(Entity):
    def __init__(self, initial, *, season):
        super().__init__(initial)
        self.season, self.age, self.harvests = season, 0.0, 0


class Ripe(State):
    def enter(self, crop):
        crop.harvests += 1
        crop.revert()


class Growing(State):
    def enter(self, crop):
        crop.age = 0.0

    def update(self, crop, dt):
        crop.age += dt
        if crop.age >= crop.season:
            crop.change_state(Ripe)


class TimerGrowing(State):
    def enter(self, crop):
        crop.fsm.set_timer("ripe", crop.season)

    def on_message(self, crop, msg):
        if msg.kind == "ripe":
            crop.change_state(Ripe)


class IntervalGrowing(Growing):
    interval = 0.25


class BatchGrowing(State):
    def __init__(self, capacity):
        self.remaining = np.zeros(capacity)

    def enter(self, crop):
        self.remaining[crop.fsm.slot] = crop.season

    def update_batch(self, batch, dt):
        slots = np.asarray(batch.slots)
        self.remaining[slots] -= dt
        batch.world.change_states(np.asarray(batch.ids)[self.remaining[slots] <= 0], Ripe)


@pytest.fixture(scope="module")
def farm(tmp_path_factory: pytest.TempPathFactory):
    """The `farm` module of examples/native, built in a temporary directory."""
    pytest.importorskip("Cython")
    build_directory = shutil.copytree(
        EXAMPLE_DIRECTORY, tmp_path_factory.mktemp("optimization_levels") / "game"
    )
    subprocess.run(
        [sys.executable, "setup.py", "build_ext", "--inplace", "--force"], cwd=build_directory, check=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(build_directory)
        return importlib.import_module("farm")


def make_crop_variant(count: int, crop_class: type, state: object) -> Variant:
    """Return a variant with `count` crops whose seasons last 2 to 8 s, warmed up past each first harvest."""
    world = World()
    # Seasons end in the middle of a frame, so that rounding cannot make the variants disagree.
    seasons = [(120.5 + 360 * index // count) * DT for index in range(count)]
    crops = [world.add(crop_class(state, season=season)) for season in seasons]
    for _ in range(2 * FRAME_COUNT):
        world.update(DT)
    return Variant(
        lambda: world.update(DT), count, lambda: sum(crop.harvests for crop in crops), calls=FRAME_COUNT
    )


def compare_with_plain_hooks(bench: Bench, case: str, variant: Variant, tolerance: float = 0) -> None:
    reference = make_crop_variant(int(variant.operations), Crop, Growing)
    bench.compare(case, variant, {"plain hooks": reference}, tolerance=tolerance)


@pytest.mark.slow
@pytest.mark.benchmark(group="Optimization levels, per crop and frame")
class TestOptimizationLevels:
    @pytest.fixture
    def count(self, bench: Bench) -> int:
        return bench.scale_size(10_000)

    def test_plain_hooks(self, bench: Bench, count: int) -> None:
        variant = make_crop_variant(count, Crop, Growing)
        bench.time_variants(variant)
        bench.record_result("plain hooks", variant.best_time)

    def test_timers(self, bench: Bench, count: int) -> None:
        compare_with_plain_hooks(bench, "timers", make_crop_variant(count, Crop, TimerGrowing))

    def test_intervals(self, bench: Bench, count: int) -> None:
        # Each harvest is up to one interval late, so there are slightly fewer.
        compare_with_plain_hooks(
            bench, "intervals", make_crop_variant(count, Crop, IntervalGrowing), tolerance=0.15
        )

    def test_batches(self, bench: Bench, count: int) -> None:
        compare_with_plain_hooks(bench, "batches", make_crop_variant(count, Crop, BatchGrowing(count)))

    def test_native_states(self, bench: Bench, count: int, farm) -> None:
        compare_with_plain_hooks(bench, "native states", make_crop_variant(count, farm.Crop, farm.Growing))
