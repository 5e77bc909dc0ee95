"""Benchmarks of batched updates, native states, bulk calls and update intervals."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from itertools import cycle, pairwise
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any

import numpy as np
import pytest

import _fsmcore
import fsmcore
from benchmarks.support.game import DT, Agent, Game, Idle, Moving, create_game_pair
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from benchmarks.support.variants import BASELINE_LABEL, make_frame_variant

pytestmark = pytest.mark.benchmark(group="Crowds")


def create_drifting_state(game: Game, positions: np.ndarray) -> Any:
    """Return a batched state that adds `dt` to `positions`, and make their sum the work total of `game`."""

    class Drifting:
        def update_batch(self, batch: fsmcore.Batch, dt: float) -> None:
            positions[np.asarray(batch.slots)] += dt

    game.get_work = positions.sum
    return game.create_state(Drifting)


def test_batch_update(bench: Bench) -> None:
    entity_count = bench.scale_size(200_000)

    def make_half_moving_variant(game: Game) -> Variant:
        moving = (
            create_drifting_state(game, np.zeros(entity_count))
            if game.uses_fsmcore
            else game.create_state(Moving)
        )
        game.populate(game.random.choices([moving, game.create_state(Idle)], k=entity_count))
        return make_frame_variant(game, 2)

    subject, baseline_variant = map(make_half_moving_variant, create_game_pair())
    bench.compare(
        "`batch`: half of 200,000 move in one NumPy call",
        subject,
        {BASELINE_LABEL: baseline_variant},
        {BASELINE_LABEL: 25},
    )


def test_batch_update_with_million_entities(bench: Bench) -> None:
    game, idle_count = Game(), bench.scale_size(1_000)
    entity_count = 1_000 * idle_count
    moving, idle = create_drifting_state(game, np.zeros(entity_count)), game.create_state(Idle)
    game.populate([moving] * entity_count)
    world, groups = game.world, np.random.default_rng(1).permutation(entity_count).reshape(-1, idle_count)
    world.change_states(groups[0], idle)
    swaps = pairwise(cycle(groups))

    def run_frame() -> None:
        returning, leaving = next(swaps)
        world.change_states(returning, moving)
        world.change_states(leaving, idle)
        world.update(DT)

    positions, slots = np.zeros(entity_count), np.delete(np.arange(entity_count), groups[0])

    def run_numpy_update() -> None:
        positions[slots] += DT

    subject, numpy_variant = (
        Variant(run_frame, get_work=game.get_work, calls=16),
        Variant(run_numpy_update, get_work=positions.sum, calls=16),
    )
    case, name = "a whole frame of 1,000,000 batched, with 1,000 leaving and returning", "its bare NumPy line"
    bench.compare(case, subject, {name: numpy_variant}, {name: 1 / 2.5})
    bench.record_result(
        "the worst such frame", subject.worst_call_time, against=name, other=numpy_variant.worst_call_time
    )


@pytest.fixture
def compiled_game(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> ModuleType:
    pytest.importorskip("Cython")
    source = shutil.copy(Path(__file__).parent / "support" / "compiled_game.pyx", tmp_path)
    # Cython searches `sys.path` for .pxd files, and an editable install does not put the packages there.
    roots = os.pathsep.join(str(Path(package.__file__).parents[1]) for package in (fsmcore, _fsmcore))
    build_command = [sys.executable, "-m", "Cython.Build.Cythonize", "--inplace", source]
    subprocess.run(build_command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": roots}, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    return import_module("compiled_game")


def test_native_state_update(bench: Bench, compiled_game: ModuleType) -> None:
    entity_count, (game, baseline_game) = bench.scale_size(10_000), create_game_pair()
    game.agents = [game.world.add(compiled_game.Agent(compiled_game.Moving)) for _ in range(entity_count)]
    baseline_game.populate([baseline_game.create_state(Moving)] * entity_count)
    bench.compare(
        "a `NativeState` on 10,000 `cdef` owners",
        make_frame_variant(game),
        {BASELINE_LABEL: make_frame_variant(baseline_game)},
        {BASELINE_LABEL: 20},
    )


LOOP_LABEL = "a loop of single calls"
parametrize_container = pytest.mark.parametrize("container", [np.array, list], ids=["array", "list"])


@parametrize_container
def test_change_states(bench: Bench, container: Any) -> None:
    entity_count, games = bench.scale_size(10_000), (Game(), Game())
    states = [games[0].create_state(Idle) for _ in range(3)]
    for game in games:
        game.populate(states[:1] * entity_count)
    (bulk_world, single_world), ids = (game.world for game in games), list(range(entity_count))
    id_container = container(ids)

    def run_bulk_call() -> None:
        for state in states[1:]:
            bulk_world.change_states(id_container, state)

    def run_single_calls() -> None:
        for state in states[1:]:
            for id in ids:
                single_world[id].fsm.change_state(state)

    subject = Variant(run_bulk_call, 2 * entity_count, lambda: bulk_world.count(states[2]))
    loop_variant = Variant(run_single_calls, 2 * entity_count, lambda: single_world.count(states[2]))
    bench.compare(
        f"`change_states`, ids in {container.__name__}, no hooks",
        subject,
        {LOOP_LABEL: loop_variant},
        {LOOP_LABEL: 2},
    )


@parametrize_container
@pytest.mark.parametrize("delay", [0.0, DT], ids=["now", "delayed"])
def test_send_many(bench: Bench, container: Any, delay: float) -> None:
    entity_count, games = bench.scale_size(10_000), (Game(), Game())
    for game in games:
        game.populate([game.create_state(Idle)] * entity_count)
    (bulk_world, single_world), ids = (game.world for game in games), list(range(entity_count))
    id_container = container(ids)

    def run_single_calls() -> None:
        for id in ids:
            single_world.send(id, "hit", delay=delay)

    subject = Variant(
        lambda: bulk_world.send_many(id_container, "hit", delay=delay),
        entity_count,
        lambda: bulk_world.pending,
        lambda: bulk_world.update(DT),
    )
    loop_variant = Variant(
        run_single_calls, entity_count, lambda: single_world.pending, lambda: single_world.update(DT)
    )
    case = f"`send_many` {'with a delay' if delay else 'at once'}, ids in {container.__name__}, no hooks"
    bench.compare(case, subject, {LOOP_LABEL: loop_variant}, {LOOP_LABEL: 2})


BULK_CALLS: dict[str, Callable[[Any, Any, Any], object]] = {
    "change_states": lambda world, ids, state: world.change_states(ids, state),
    "send_many": lambda world, ids, _: world.send_many(ids, "hit", each=ids),
    "send_many with delays": lambda world, ids, _: world.send_many(ids, "hit", delay=DT / (1 + ids % 4)),
    "remove_many": lambda world, ids, _: world.remove_many(ids),
    "is_in": lambda world, ids, state: world.is_in(ids, state),
}


@pytest.mark.parametrize("call", BULK_CALLS)
def test_scattered_ids(bench: Bench, call: str) -> None:
    entity_count, id_count, rng = bench.scale_size(200_000), bench.scale_size(7_000), np.random.default_rng(1)

    def make_variant(select_ids: Callable[[], Any]) -> Variant:
        game = Game()
        world, source_state, target_state, ids = (
            game.world,
            game.create_state(Idle),
            game.create_state(Idle),
            select_ids(),
        )
        game.populate([source_state] * entity_count)

        def prepare_round() -> None:
            world.update(DT)
            world.change_states(ids, source_state)
            for id in sorted(ids.tolist()):
                if id not in world:
                    world.add(Agent(fsmcore.StateMachine, source_state), id)
            ids[:] = select_ids()

        return Variant(lambda: BULK_CALLS[call](world, ids, target_state), id_count, prepare=prepare_round)

    subject, name = make_variant(lambda: rng.choice(entity_count, id_count, replace=False)), "ids in order"
    in_order = make_variant(lambda: np.arange(id_count))
    bench.compare(f"`{call}`, ids scattered among 200,000", subject, {name: in_order}, {name: 1 / 4})


def test_interval_frame_time(bench: Bench) -> None:
    entity_count = bench.scale_size(10_000)

    def make_60_hz_variant(**attributes: float) -> Variant:
        game = Game()
        game.populate([game.create_state(Moving, **attributes)] * entity_count)
        game.run_frames(15, 1 / 60)
        return Variant(lambda: game.world.update(1 / 60), entity_count, game.get_work, calls=90)

    subject, name = make_60_hz_variant(interval=0.25), "every frame"
    # Each entity lags by up to one interval, so the work totals agree only approximately.
    bench.compare(
        "`interval = 0.25` at 60 Hz", subject, {name: make_60_hz_variant()}, {name: 6}, tolerance=0.1
    )
    bench.record_result(
        "its worst frame over the mean, in time",
        subject.worst_call_time / (subject.best_time * entity_count),
        "x",
        target=1.5,
    )


def test_interval_load_balance(bench: Bench) -> None:
    game, update_counts = Game(), []

    class Counting:
        interval = 0.25

        def update(self, agent: object, dt: float) -> None:
            update_counts[-1] += 1

    game.populate([game.create_state(Counting)] * bench.scale_size(10_000))
    for _ in range(300):
        update_counts.append(0)
        game.world.update(1 / 60)
    bench.record_result(
        "its worst frame over the mean, in updates",
        max(update_counts) / fmean(update_counts),
        "x",
        target=1.5,
    )
