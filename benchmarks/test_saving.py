"""Benchmarks of saving and loading a world in which each machine has a pending message."""

import gc
import json
import pickle
from collections.abc import Callable
from typing import Any

import pytest

import fsmcore
from benchmarks.support import baseline
from benchmarks.support.game import Game, Listening, create_game_pair
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from benchmarks.support.variants import LINEAR_SCALING_TARGET

pytestmark = pytest.mark.benchmark(group="Saving, per machine")


class SavedState(Listening, fsmcore.State):
    pass


class BaselineSavedState(Listening, baseline.State):
    pass


def round_trip_snapshot(world: Any) -> Any:
    world.restore(world.snapshot())
    return world


def round_trip_json(world: Any) -> Any:
    world.restore(json.loads(json.dumps(world.snapshot())))
    return world


def round_trip_pickle(world: Any) -> Any:
    return pickle.loads(pickle.dumps(world, pickle.HIGHEST_PROTOCOL))


def make_round_trip_variant(game: Game, size: int, round_trip: Callable[[Any], Any]) -> Variant:
    game.populate([SavedState if game.uses_fsmcore else BaselineSavedState()] * size)
    for id in range(size):
        game.world.send(id, "hit", id, delay=game.random.uniform(0.01, 10.0))
    loaded_world = game.world

    def run() -> None:
        nonlocal loaded_world
        loaded_world = round_trip(game.world)

    def measure_delivered_fraction() -> float:
        loaded_world.update(11.0)
        return sum(loaded_world.get(id).work for id in range(size)) / size

    # Collect discarded worlds before each round, so that the other variant does not pay to free them.
    return Variant(run, size, measure_delivered_fraction, prepare=gc.collect)


CASES = {
    "snapshot": ("`snapshot` and `restore` of 10,000", round_trip_snapshot, 2),
    "json": ("the same through JSON text", round_trip_json, None),
    "pickle": ("`pickle`, owners included", round_trip_pickle, None),
}


@pytest.mark.parametrize("name", CASES)
def test_round_trip(bench: Bench, name: str) -> None:
    (case, round_trip, target), (game, baseline_game), size = (
        CASES[name],
        create_game_pair(),
        bench.scale_size(10_000),
    )
    reference_name, reference = (
        "pickling the plain Python world",
        make_round_trip_variant(baseline_game, size, round_trip_pickle),
    )
    bench.compare(
        case,
        make_round_trip_variant(game, size, round_trip),
        {reference_name: reference},
        {reference_name: target},
    )


@pytest.mark.slow
def test_snapshot_with_million_machines(bench: Bench) -> None:
    large, small = (
        make_round_trip_variant(Game(), bench.scale_size(size), round_trip_snapshot)
        for size in (1_000_000, 10_000)
    )
    name = "of 10,000"
    bench.compare(
        "`snapshot` and `restore` of 1,000,000", large, {name: small}, {name: LINEAR_SCALING_TARGET}
    )


class Counting(fsmcore.State[Any]):
    shared = False

    def __init__(self, index: int) -> None:
        self.name, self.seen = f"step {index}", [index]


def make_procedure_variant(size: int) -> Variant:
    procedure: fsmcore.Procedure[Any] = fsmcore.Procedure([Counting(index) for index in range(size)])
    procedure.start()
    return Variant(lambda: procedure.restore(procedure.snapshot()), size)


def test_snapshot_of_long_procedure(bench: Bench) -> None:
    large, small = (make_procedure_variant(bench.scale_size(size)) for size in (5000, 250))
    case, name = "`snapshot` and `restore` of 5,000 unshared steps, per step", "of 250"
    bench.compare(case, large, {name: small}, {name: LINEAR_SCALING_TARGET})
