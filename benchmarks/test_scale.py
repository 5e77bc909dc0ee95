"""Benchmarks of memory use, and of how time and memory scale with size."""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from benchmarks.support import workloads
from benchmarks.support.game import DT, Agent, Game, Idle
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from benchmarks.support.variants import BASELINE_LABEL, EQUAL_COST_TARGET, LINEAR_SCALING_TARGET
from fsmcore import StateMachine

pytestmark = pytest.mark.benchmark(group="Memory and size")


@pytest.fixture
def memory_meter() -> Callable[..., float]:
    """The `measure_bytes_per_item` function. The test is skipped if psutil is not installed."""
    return pytest.importorskip("benchmarks.support.memory_usage").measure_bytes_per_item


def test_memory_per_machine(bench: Bench, memory_meter: Any) -> None:
    fsmcore_bytes, baseline_bytes = (
        memory_meter(workload, bench.scale_size(1_000_000))
        for workload in (workloads.prepare_machines, workloads.prepare_baseline_machines)
    )
    bench.record_result("memory per registered flat machine, at 1,000,000", fsmcore_bytes, "B", target=180)
    bench.record_result("the same", fsmcore_bytes, "B", against=BASELINE_LABEL, other=baseline_bytes)


def test_memory_per_entity(bench: Bench, memory_meter: Any) -> None:
    size = memory_meter(workloads.prepare_timed_entities, bench.scale_size(200_000))
    bench.record_result("memory per entity with a global state and a timer", size, "B", target=450)


def test_memory_per_entity_with_global_timer(bench: Bench, memory_meter: Any) -> None:
    size = memory_meter(
        partial(workloads.prepare_timed_entities, timer_is_global=True), bench.scale_size(200_000)
    )
    bench.record_result("the same, where the timer is the global state's", size, "B", target=450)


def test_full_collection(bench: Bench) -> None:
    item_count = bench.scale_size(200_000)
    live_worlds: list[object] = []

    def make_collection_variant(build: Callable[[], object]) -> Variant:
        def prepare_round() -> None:
            live_worlds[:] = [build()]
            gc.collect()  # Free the other variant's world before the timed collection.

        return Variant(gc.collect, item_count, prepare=prepare_round)

    subject, baseline_variant = (
        make_collection_variant(lambda: workloads.prepare_timed_entities(item_count)()),
        make_collection_variant(lambda: workloads.prepare_baseline_machines(item_count)()),
    )
    bench.compare(
        "a full collection, per such entity",
        subject,
        {BASELINE_LABEL: baseline_variant},
        {BASELINE_LABEL: 0.5},
    )


def test_add_remove_and_cancel(bench: Bench) -> None:
    """Time `add`, `cancel` and `remove` in a world that has a pending message for each of its entities."""

    def make_lifecycle_variants(item_count: int) -> list[Variant]:
        game, batch_size = Game(), bench.scale_size(1_000)
        state, world, uniform = game.create_state(Idle), game.world, game.random.uniform
        for agent in game.populate([state] * item_count):
            world.send(agent, "hit", delay=uniform(1e3, 2e3))
        new_agents, messages = [], []

        def create_agents() -> None:
            world.update(DT)
            new_agents[:] = (Agent(StateMachine, state) for _ in range(batch_size))

        def add_agents() -> None:
            for agent in new_agents:
                world.add(agent)

        def send_two_messages_per_agent() -> None:
            messages[:] = (world.send(agent, "hit", delay=uniform(1e3, 2e3)) for agent in new_agents * 2)
            del messages[batch_size:]

        def cancel_messages() -> None:
            for msg in messages:
                msg.cancel()

        def remove_agents() -> None:
            for agent in new_agents:
                world.remove(agent)

        return [
            Variant(add_agents, batch_size, prepare=create_agents),
            Variant(cancel_messages, batch_size, prepare=send_two_messages_per_agent),
            Variant(remove_agents, batch_size, lambda: (len(world) + world.pending) / item_count),
        ]

    large, small = (
        make_lifecycle_variants(bench.scale_size(1_000_000)),
        make_lifecycle_variants(bench.scale_size(1_000)),
    )
    # The first variant runs last in each cycle, so this order gives add, cancel, remove for each world.
    bench.time_variants(large[2], *small, *large[:2])
    for call, subject, reference in zip(("add", "cancel", "remove"), large, small, strict=True):
        case = f"`{call}` among 1,000,000 entities and messages"
        bench.record_result(
            case,
            subject.best_time,
            against="among 1,000",
            other=reference.best_time,
            target=EQUAL_COST_TARGET,
        )


TENFOLD_WORKLOADS = {
    "machines": (workloads.prepare_machines, 1_000_000),
    "messages": (workloads.prepare_messages, 10_000_000),
    "states": (workloads.prepare_states, 10_000),
}


@pytest.mark.slow
@pytest.mark.parametrize("item_type", TENFOLD_WORKLOADS)
def test_time_at_tenfold_size(bench: Bench, item_type: str) -> None:
    workload, size = TENFOLD_WORKLOADS[item_type]

    def make_build_variant(item_count: int) -> Variant:
        """Return a variant that builds the workload and runs frames until no message is pending."""
        builders = []

        def run() -> None:
            world = builders.pop()()
            for _ in range(64):
                world.update(11 / 64)
            assert not world.pending

        def prepare_round() -> None:
            builders.append(workload(item_count))
            gc.collect()  # Free the other variant's previous world.

        return Variant(run, item_count, prepare=prepare_round)

    large, name = make_build_variant(bench.scale_size(size)), f"at {size // 10:,}"
    small = make_build_variant(bench.scale_size(size // 10))
    bench.compare(
        f"time for each of {size:,} {item_type}", large, {name: small}, {name: LINEAR_SCALING_TARGET}
    )


@pytest.mark.slow
@pytest.mark.parametrize("item_type", TENFOLD_WORKLOADS)
def test_memory_at_tenfold_size(bench: Bench, memory_meter: Any, item_type: str) -> None:
    workload, size = TENFOLD_WORKLOADS[item_type]
    large, small = (
        memory_meter(workload, bench.scale_size(size)),
        memory_meter(workload, bench.scale_size(size // 10), copies=10),
    )
    case = f"memory for each of {size:,} {item_type}"
    bench.record_result(case, large, "B", against=f"at {size // 10:,}", other=small, target=EQUAL_COST_TARGET)
