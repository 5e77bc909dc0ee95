"""Benchmarks of the most common calls and the message queue, against the hand-written baseline."""

import os
import subprocess
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import pytest

from benchmarks.support.game import DT, Game, Hooked, Idle, Listening, Moving, create_game_pair
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from benchmarks.support.variants import (
    BASELINE_LABEL,
    get_uniform_time_steps,
    make_delayed_variant,
    make_frame_variant,
    make_toggle_variant,
    make_uniform_delay_variant,
)

pytestmark = pytest.mark.benchmark(group="Machines and messages")
SECONDS_PER_YEAR = 365 * 86_400


def make_update_variant(game: Game, count: int) -> Variant:
    game.populate([game.create_state(Moving)] * count)
    return make_frame_variant(game)


def make_mostly_idle_variant(game: Game, count: int) -> Variant:
    game.populate(game.random.choices([game.create_state(Moving), game.create_state(Idle)], [5, 95], k=count))
    return make_frame_variant(game)


def make_timer_variant(game: Game, count: int) -> Variant:
    game.populate_resting(count)
    game.run_frames(256)  # Warm up until every agent has finished its first rest.
    return make_frame_variant(game, 32)


def make_change_variant(game: Game, count: int, mixin: type = Hooked) -> Variant:
    first, second = game.create_state(mixin), game.create_state(mixin)
    return make_toggle_variant(game, game.populate([first])[0].fsm, first, second, count)


def make_hookless_change_variant(game: Game, count: int) -> Variant:
    return make_change_variant(game, count, Idle)


def make_entity_change_variant(game: Game, count: int) -> Variant:
    first, second = game.create_state(Hooked), game.create_state(Hooked)
    game.populate_entities(1, first)
    return make_toggle_variant(game, game.agents[0], first, second, count)


def make_lookup_variant(game: Game, count: int) -> Variant:
    agents, world = game.populate([game.create_state(Idle)] * count), game.world
    ids = game.random.choices(range(count), k=5 * count)

    def run() -> None:
        for id in ids:
            world.get(id)

    return Variant(run, len(ids), lambda: sum(world.get(id) is agents[id] for id in ids))


def make_send_variant(game: Game, count: int) -> Variant:
    game.populate([game.create_state(Listening)] * count)
    world = game.world

    def run() -> None:
        for id in range(count):
            world.send(id, "hit")

    return Variant(run, count, game.get_work)


def make_tell_variant(game: Game, count: int) -> Variant:
    game.populate_entities(count, game.create_state(Listening))
    sender = game.agents[0]

    def run() -> None:
        for id in range(count):
            sender.tell(id, "hit")

    return Variant(run, count, game.get_work)


def make_equal_delay_variant(game: Game, count: int) -> Variant:
    return make_delayed_variant(game, [5.0] * count, get_uniform_time_steps(count))


def make_spread_delay_variant(game: Game, count: int) -> Variant:
    def interpolate_delay(fraction: float) -> float:
        return 1e-3 * (SECONDS_PER_YEAR / 1e-3) ** fraction

    times = [0.0, *(interpolate_delay(step / 200) for step in range(202))]
    delays = [interpolate_delay(game.random.random()) for _ in range(count)]
    return make_delayed_variant(game, delays, [later - earlier for earlier, later in pairwise(times)])


def make_cancellation_variant(game: Game, count: int) -> Variant:
    return make_delayed_variant(
        game,
        [game.random.uniform(0.01, 10.0) for _ in range(count)],
        get_uniform_time_steps(count),
        cancelled_fraction=0.9,
    )


CASES = {  # Each value is (description, variant factory, size, target ratio).
    "frame": ("every entity runs a Python hook", make_update_variant, 10_000, 1.5),
    "frame_idle": ("95% have nothing to do", make_mostly_idle_variant, 20_000, 15),
    "timers": ("entities wait on timers instead of counting down", make_timer_variant, 10_000, 15),
    "change": ("a transition with two hooks", make_change_variant, 20_000, 1),
    "change_bare": ("a transition with none", make_hookless_change_variant, 20_000, 3),
    "entity_change": ("`Entity.change_state`, with two hooks", make_entity_change_variant, 20_000, 1),
    "lookup": ("`world.get`", make_lookup_variant, 10_000, 1.5),
    "message": ("`world.send`, handled at once", make_send_variant, 10_000, 2.3),
    "entity_tell": ("`Entity.tell`, handled at once", make_tell_variant, 10_000, 2.3),
    "delayed_1k": ("send and deliver, 1,000 waiting", make_uniform_delay_variant, 1_000, 4),
    "delayed_100k": ("100,000 waiting", make_uniform_delay_variant, 100_000, 8),
    "delayed_1m": ("1,000,000 waiting", make_uniform_delay_variant, 1_000_000, 12),
    "delayed_equal": ("100,000 with the same delay", make_equal_delay_variant, 100_000, 4),
    "delayed_spread": ("100,000 with delays from 1 ms to a year", make_spread_delay_variant, 100_000, 4),
    "delayed_cancelled": ("100,000, of which 90% are cancelled", make_cancellation_variant, 100_000, 4),
}


@pytest.mark.parametrize("name", CASES)
def test_case_against_baseline(bench: Bench, name: str) -> None:
    description, make_variant, base_size, target = CASES[name]
    count = bench.scale_size(base_size)
    subject, baseline_variant = (make_variant(game, count) for game in create_game_pair())
    # Rest durations are drawn in wake order, which differs between the variants, so only the mean agrees.
    tolerance = 3 / count**0.5 if make_variant is make_timer_variant else 1e-9
    bench.compare(
        f"`{name}`: {description}",
        subject,
        {BASELINE_LABEL: baseline_variant},
        {BASELINE_LABEL: target},
        tolerance=tolerance,
    )


def test_frame_against_direct_hook_calls(bench: Bench) -> None:
    count, (game, baseline_game) = bench.scale_size(10_000), create_game_pair()
    state = baseline_game.create_state(Moving)
    agents, update = baseline_game.populate([state] * count), Moving.update

    def run(dt: float = DT) -> None:
        for _ in range(8):
            for agent in agents:
                update(state, agent, dt)

    name = "a bare loop calling the hook"
    bench.compare(
        "`frame`",
        make_update_variant(game, count),
        {name: Variant(run, 8 * count, baseline_game.get_work)},
        {name: 1 / 1.15},
    )


def test_import_time(bench: Bench, tmp_path: Path) -> None:
    pytest.importorskip("transitions")

    def make_import_runner(module: str, times: list[float]) -> Callable[[], None]:
        code = f"from time import perf_counter as now; start = now(); import {module}; print(now() - start)"
        # Both imports use cached bytecode, as they do after installation.
        command = [sys.executable, "-X", f"pycache_prefix={tmp_path}", "-c", code]
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        subprocess.run(command, env=env, capture_output=True, check=True)
        return lambda: times.append(float(subprocess.check_output(command, env=env)))

    fsmcore_times, peer_times = [], []
    bench.time_variants(
        Variant(make_import_runner("fsmcore", fsmcore_times)),
        Variant(make_import_runner("transitions", peer_times)),
    )
    bench.record_result(
        "`import fsmcore`",
        min(fsmcore_times),
        against="`import transitions`",
        other=min(peer_times),
        target=1,
    )
