"""Benchmarks of every public call and frame type against plain Python, at three world sizes."""

import gc
import heapq
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from textwrap import indent
from typing import Any

import pytest

import fsmcore
from benchmarks.support import baseline, frames
from benchmarks.support.calls import CALLS, Call, Source
from benchmarks.support.game import Game, create_game_pair
from benchmarks.support.harness import Bench
from benchmarks.support.scenarios import Namespace
from benchmarks.support.timing import Variant
from benchmarks.support.variants import BASELINE_LABEL

pytestmark = pytest.mark.slow
parametrize_size = pytest.mark.parametrize(
    "size", [10, 10_000, 1_000_000], ids=["at_ten", "at_10k", "at_1m"], scope="module"
)
SCRIPT_GLOBALS = {
    "Message": baseline.Message,
    "count": itertools.count,
    "heappop": heapq.heappop,
    "heappush": heapq.heappush,
    "heapreplace": heapq.heapreplace,
    "services": fsmcore.services,
    "sleep": fsmcore.sleep,
}
ScenarioCache = dict[tuple[object, int], list[tuple[Game, Namespace]]]


@pytest.fixture
def collected_heap() -> None:
    """Skip the collection, which at a million entities takes longer than a case. `reset_cache` collects."""


@pytest.fixture(scope="module")
def scenario_cache() -> Iterator[ScenarioCache]:
    """A cache of the current scenario, which consecutive calls reuse."""
    cache: ScenarioCache = {}
    yield cache
    cache.clear()


@contextmanager
def reset_cache(scenario_cache: ScenarioCache) -> Iterator[None]:
    """Clear `scenario_cache`, and disable the collector while the caller builds a scenario, for speed."""
    scenario_cache.clear()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
    gc.collect()


class CompiledCall:
    """One variant's source code for a `Call`, compiled in the namespace of its scenario."""

    def __init__(self, call: Call, game: Game, variables: Namespace, sample_size: int) -> None:
        self.call, self.game = call, game
        self.ids = variables.get("ids", range(len(game.agents)))
        self.sample_size = min(sample_size, len(self.ids)) if call.distinct else sample_size
        self.namespace = (
            SCRIPT_GLOBALS | variables | {"library": game.library, "world": game.world, "agents": game.agents}
        )
        per_entity_source = self.get_source(call.per_entity)
        loop = f"for i, agent in sample:\n{indent(per_entity_source, ' ')}" if call.per_entity else ""
        body = (
            f"global last_result\nresult = None\n{loop}\n{self.get_source(call.once)}\nlast_result = result"
        )
        exec(f"def run():\n{indent(body, ' ')}", self.namespace)

    def get_source(self, source: Source) -> str:
        return source if isinstance(source, str) else source[not self.game.uses_fsmcore]

    def make_variant(self) -> Variant:
        operations = (
            len(self.ids) if self.call.covers_all_entities else self.sample_size * self.call.calls_per_entity
        )
        return Variant(self.namespace["run"], operations, self.game.get_work, self.prepare)

    def prepare(self) -> None:
        self.finish()
        draw_sample = self.game.random.sample if self.call.distinct else self.game.random.choices
        indices = draw_sample(range(len(self.ids)), k=self.sample_size)
        self.namespace["sample_ids"] = [self.ids[index] for index in indices]
        self.namespace["sample"] = [(self.ids[index], self.game.agents[index]) for index in indices]
        exec(self.get_source(self.call.before), self.namespace)

    def finish(self) -> None:
        if "sample" in self.namespace:
            exec(self.get_source(self.call.after), self.namespace)

    def get_result(self) -> object:
        """Return the last `result` in a form that is comparable between fsmcore and the baseline."""
        last_result = self.namespace["last_result"]
        return (
            self.game.agents.index(last_result)
            if hasattr(last_result, "fsm")
            else getattr(last_result, "name", last_result)
        )


def record_grid_cell(bench: Bench, case: str, size: int, fsmcore_time: float, baseline_time: float) -> None:
    bench.record_result(
        case, fsmcore_time, against=BASELINE_LABEL, other=baseline_time, target=1, column=f"{size:,} entities"
    )


@pytest.mark.benchmark(group="Every call: times plain Python's speed (and fsmcore's time)")
@parametrize_size
@pytest.mark.parametrize(
    ("scenario", "call"),
    [
        pytest.param(scenario, call, id=re.sub(r"\W+", "_", call.name))
        for scenario in CALLS
        for call in CALLS[scenario]
    ],
)
def test_call(
    bench: Bench,
    scenario_cache: ScenarioCache,
    size: int,
    scenario: Callable[[Game, int], Namespace],
    call: Call,
) -> None:
    if (scenario, size) not in scenario_cache:
        with reset_cache(scenario_cache):
            scenario_cache[scenario, size] = [
                (game, scenario(game, bench.scale_size(size))) for game in create_game_pair()
            ]
    fsmcore_call, baseline_call = (
        CompiledCall(call, game, namespace, bench.scale_size(2_000))
        for game, namespace in scenario_cache[scenario, size]
    )
    variants = fsmcore_call.make_variant(), baseline_call.make_variant()
    bench.seconds /= 8
    bench.time_variants(*variants)
    fsmcore_call.finish()
    baseline_call.finish()
    assert fsmcore_call.get_result() == baseline_call.get_result()
    record_grid_cell(
        bench,
        call.name + ", per entity" * call.covers_all_entities,
        size,
        *(variant.best_time for variant in variants),
    )


@pytest.mark.benchmark(group="Every kind of frame: times plain Python's speed (and fsmcore's time)")
@parametrize_size
@pytest.mark.parametrize("build_frame", frames.FRAME_BUILDERS)
def test_frame(bench: Bench, scenario_cache: ScenarioCache, size: int, build_frame: Any) -> None:
    entity_count, frame_count = bench.scale_size(size), 8 if size > 10_000 else 32
    with reset_cache(scenario_cache):
        subject, baseline_variant = (
            Variant(build_frame(game, entity_count), get_work=game.get_work, calls=frame_count)
            for game in create_game_pair()
        )
    bench.seconds /= 4
    # Rest durations are drawn in wake order, and a timer or interval may differ from the baseline by a frame.
    tolerances = {
        frames.build_timers: 1 / frame_count + 3 / entity_count**0.5,
        frames.build_intervals: 1 / frame_count,
    }
    bench.time_variants(subject, baseline_variant, tolerance=tolerances.get(build_frame, 1e-9))
    name = build_frame.__name__.removeprefix("build_").replace("_", " ")
    record_grid_cell(bench, f"{name}: mean", size, subject.best_time, baseline_variant.best_time)
    record_grid_cell(bench, f"{name}: worst", size, subject.worst_call_time, baseline_variant.worst_call_time)
