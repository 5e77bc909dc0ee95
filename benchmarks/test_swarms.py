"""Benchmarks of swarms, against equivalent hand-written code with NumPy masks or a single Numba loop."""

import gc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import psutil
import pytest

pytest.importorskip("numba")

from benchmarks.support.harness import Bench
from benchmarks.support.memory_usage import measure_bytes_per_item
from benchmarks.support.timing import Variant
from benchmarks.swarms import brawl, forage, fountain, raid, relay
from benchmarks.swarms.simulation import Simulation
from fsmcore import Swarm, World

pytestmark = pytest.mark.benchmark(group="Swarms")
NUMPY_LABEL, NUMBA_LABEL = "NumPy", "a Numba loop"
LONG_NAP = 32  # In seconds. A miner works for about 1.6 s between naps.


@pytest.fixture(autouse=True)
def warm_allocator() -> None:
    """Free one large block, after which glibc reuses the memory of NumPy temporaries, as in a long run."""
    np.empty(30_000_000, np.uint8)


def make_simulation_variant(simulation: Simulation) -> Variant:
    """Return a variant that times frames of `simulation`, after a warm-up that desynchronizes its members."""
    for _ in range(150):
        simulation.run_frame()
    return Variant(simulation.run_frame, get_work=simulation.get_checksum, calls=20)


def compare_simulations(
    bench: Bench, case: str, *simulations: Simulation, targets: Mapping[str, float] | None = None
) -> None:
    """Compare the swarm, NumPy and Numba `simulations`, in that order, and record the swarm's worst frame."""
    subject, numpy_variant, numba_variant = map(make_simulation_variant, simulations)
    bench.compare(
        case, subject, {NUMPY_LABEL: numpy_variant, NUMBA_LABEL: numba_variant}, targets, tolerance=1e-3
    )
    bench.record_result(
        "its worst frame over the mean", subject.worst_call_time / subject.best_time, "x", target=2
    )


@pytest.mark.parametrize(
    "base_size",
    [pytest.param(20_000, marks=pytest.mark.slow), 200_000, pytest.param(10**6, marks=pytest.mark.slow)],
)
def test_forage(bench: Bench, base_size: int) -> None:
    miners = forage.generate_columns(bench.scale_size(base_size))
    simulations = (
        forage.create_swarm_simulation(miners),
        forage.NumpyImplementation(miners),
        forage.NumbaImplementation(miners),
    )
    compare_simulations(
        bench, f"`forage`: a frame of {base_size:,}", *simulations, targets={NUMPY_LABEL: 2.5, NUMBA_LABEL: 1}
    )


def test_raid(bench: Bench) -> None:
    looters = raid.generate_columns(bench.scale_size(200_000))
    simulations = (
        raid.SwarmImplementation(looters),
        raid.NumpyImplementation(looters),
        raid.NumbaImplementation(looters),
    )
    compare_simulations(
        bench, "`raid`: a frame of 200,000, with 1,000 shots", *simulations, targets={NUMPY_LABEL: 1.3}
    )


def test_two_threads(bench: Bench) -> None:
    miners, name = forage.generate_columns(bench.scale_size(200_000)), "one thread"
    two_threads, one_thread = (
        make_simulation_variant(forage.create_swarm_simulation(miners, threads)) for threads in (2, 1)
    )
    bench.compare("`forage`: 200,000 on two threads", two_threads, {name: one_thread}, {name: 1.6})


def test_mostly_sleeping_members(bench: Bench) -> None:
    miners = forage.generate_columns(bench.scale_size(200_000), LONG_NAP)
    simulations = (
        forage.create_swarm_simulation(miners),
        forage.NumpyImplementation(miners, sparse=True),
        forage.NumbaImplementation(miners),
    )
    forage.equalize_naps(*simulations)
    compare_simulations(
        bench, "`forage`: 200,000, with 95% asleep on `after`", *simulations, targets={NUMPY_LABEL: 5}
    )


def test_mostly_sleeping_members_against_whole_columns(bench: Bench) -> None:
    miners = forage.generate_columns(bench.scale_size(200_000), LONG_NAP)
    simulations = forage.create_swarm_simulation(miners), forage.NumpyImplementation(miners)
    forage.equalize_naps(*simulations)
    subject, numpy_variant = map(make_simulation_variant, simulations)
    bench.compare(
        "the same sleepers", subject, {"NumPy that does not pick out the few": numpy_variant}, tolerance=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "lengths"),
    [
        pytest.param("200,000 spread over 30 states", [0.4 + leg % 5 / 10 for leg in range(30)], id="thirty"),
        pytest.param("200,000 in one state, but for 0.1% in each of nine", [100.0] + [0.1] * 9, id="rare"),
    ],
)
def test_many_states(bench: Bench, case: str, lengths: list[float]) -> None:
    factories = relay.create_swarm_simulation, relay.NumpyImplementation, relay.NumbaImplementation
    compare_simulations(bench, case, *(factory(bench.scale_size(200_000), lengths) for factory in factories))


@pytest.mark.slow
@pytest.mark.parametrize("delayed", [False, True], ids=["now", "delayed"])
def test_heavy_messaging(bench: Bench, delayed: bool) -> None:
    brawlers = brawl.generate_columns(bench.scale_size(200_000), delayed)
    case = f"200,000 send 20,000 messages a frame, {'with a delay' if delayed else 'at once'}"
    factories = brawl.SwarmImplementation, brawl.NumpyImplementation, brawl.NumbaImplementation
    compare_simulations(bench, case, *(factory(brawlers) for factory in factories))


@pytest.mark.slow
def test_churn(bench: Bench) -> None:
    factories = fountain.SwarmImplementation, fountain.NumpyImplementation, fountain.NumbaImplementation
    case = "200,000, with 10,000 spawned and removed a frame"
    compare_simulations(bench, case, *(factory(bench.scale_size(200_000)) for factory in factories))


def test_spawning(bench: Bench) -> None:
    member_count = bench.scale_size(10**6)
    miners, swarms = forage.generate_columns(member_count), list[Swarm[forage.Miner]]()

    def prepare_round() -> None:
        swarms.clear()
        gc.collect()
        swarms.append(Swarm(World(), forage.Miner, forage.GRAPH, capacity=member_count))

    subject, numpy_variant = (
        Variant(lambda: swarms[0].spawn(member_count, **miners), prepare=prepare_round),
        Variant(lambda: allocate_spawn_arrays(miners)),
    )
    bench.compare("spawning 1,000,000", subject, {"filling new arrays": numpy_variant})
    bench.record_result("the same, by itself", subject.best_time, target=0.03)
    prepare_round()
    tracked_count = len(gc.get_objects())
    subject.run()
    bench.record_result(
        "objects that the collector gains for each",
        max(len(gc.get_objects()) - tracked_count, 0) / member_count,
        "",
    )


def allocate_spawn_arrays(miners: Mapping[str, Any]) -> list[Any]:
    """Return new arrays equivalent to the columns that spawning `miners` writes."""
    return [column.copy() for column in miners.values()] + [np.full(len(miners["nap"]), 0.0) for _ in "xyz"]


def prepare_swarm(member_count: int) -> Callable[[], Any]:
    """Compile the miners' hooks, and return a function that builds a swarm of `member_count` miners."""
    forage.create_swarm_simulation(forage.generate_columns(10)).run_frame()
    miners = forage.generate_columns(member_count)
    return lambda: forage.create_swarm_simulation(miners).swarm


def test_swarm_memory(bench: Bench) -> None:
    bytes_per_member = measure_bytes_per_item(prepare_swarm, bench.scale_size(10**6))
    overhead = bytes_per_member - 8 * len(forage.Miner.__annotations__)
    bench.record_result("memory for each member, beside its fields", overhead, "bytes", target=48)


def test_recompilation_memory(bench: Bench) -> None:
    def measure_rss_after_compiling(compile_count: int) -> int:
        for _ in range(compile_count):
            Swarm(World(), raid.Looter, raid.create_looter_graph(), capacity=8)
            gc.collect()
            gc.collect()  # The first collection only runs Numba's finalizers.
        return int(psutil.Process().memory_info().rss)

    compile_count = max(bench.scale_size(20), 1)
    rss_before = measure_rss_after_compiling(compile_count // 4)
    growth = (measure_rss_after_compiling(compile_count) - rss_before) / compile_count
    bench.record_result("memory that compiling a swarm of six states never frees", growth, "bytes")


def test_swarm_compile_time(bench: Bench) -> None:
    subject = Variant(lambda: Swarm(World(), raid.Looter, raid.create_looter_graph(), capacity=1000))
    bench.time_variants(subject)
    bench.record_result("compiling a swarm of six states", subject.best_time, target=5)
