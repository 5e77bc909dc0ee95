"""Interleaved timing of a case's variants, so that drift in the CPU's speed affects all of them equally."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median_high
from time import perf_counter

from pytest_benchmark.fixture import BenchmarkFixture

MAX_ROUNDS = 500


@dataclass
class Variant:
    """One implementation of a case.

    A round is one untimed call of `prepare`, followed by `calls` timed calls of `run`.
    """

    run: Callable[[], object]
    operations: float = 1  # The number of operations in one call of `run`. Times are per operation.
    get_work: Callable[[], object] | None = None  # Returns the work so far, on which variants must agree.
    prepare: Callable[[], object] = lambda: None
    calls: int = 1

    best_time: float = field(default=float("inf"), init=False)  # Seconds per operation in the fastest round.
    _worst_call_times: list[float] = field(default_factory=list, init=False)

    @property
    def worst_call_time(self) -> float:
        """The duration in seconds of a round's slowest call, as the median over rounds to reject noise."""
        return median_high(self._worst_call_times)

    def time_round(self) -> None:
        """Run and time one round. The caller must call `prepare` first."""
        run, durations = self.run, []
        for _ in range(self.calls):
            start = perf_counter()
            run()
            durations.append(perf_counter() - start)
        self.best_time = min(self.best_time, sum(durations) / (self.calls * self.operations))
        self._worst_call_times.append(max(durations))


def time_interleaved(benchmark: BenchmarkFixture, variants: Sequence[Variant], seconds: float) -> None:
    """Run the same number of rounds of each variant: as many as fit in `seconds`, but at least two.

    `benchmark` records the rounds of `variants[0]`, which runs last in each cycle.
    """
    subject, *references = variants

    def run_references_and_prepare() -> None:
        for variant in references:
            variant.prepare()
            variant.time_round()
        subject.prepare()

    assert gc.isenabled()
    start = perf_counter()
    run_references_and_prepare()
    subject.time_round()
    round_count = int(seconds / (perf_counter() - start))
    benchmark.pedantic(
        subject.time_round, setup=run_references_and_prepare, rounds=max(1, min(round_count, MAX_ROUNDS))
    )
