"""`Bench`, the harness that each case receives as the `bench` fixture."""

from collections.abc import Mapping

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.support.report import ResultRow
from benchmarks.support.timing import Variant, time_interleaved


class Bench:
    """The harness that scales and times one case.

    It adds the results to the table that the case's `benchmark(group=...)` mark names.
    """

    def __init__(
        self, benchmark: BenchmarkFixture, rows: list[ResultRow], scale: float, seconds: float
    ) -> None:
        self.scale = scale
        self.seconds = seconds
        self._benchmark = benchmark
        self._rows = rows

    def scale_size(self, base_size: int) -> int:
        """Return `base_size` multiplied by `--scale`, but at least `min(base_size, 10)`."""
        return max(min(base_size, 10), round(base_size * self.scale))

    def time_variants(self, *variants: Variant, tolerance: float = 1e-9) -> None:
        """Time `variants` in interleaved rounds. Call this only once per case.

        Assert that the results of their `get_work` functions agree within the relative `tolerance`.
        """
        time_interleaved(self._benchmark, variants, self.seconds)
        totals = [variant.get_work() for variant in variants if variant.get_work]
        assert totals[1:] == pytest.approx(totals[:1] * (len(totals) - 1), rel=tolerance), (
            f"the variants did different amounts of work: {totals}, with tolerance={tolerance}"
        )

    def compare(
        self,
        case: str,
        subject: Variant,
        references: Mapping[str, Variant],
        targets: Mapping[str, float] | None = None,
        *,
        tolerance: float = 1e-9,
    ) -> None:
        """Time the variants, and record the ratio of each of `references` to `subject`.

        `targets` maps a name in `references` to its minimum ratio.
        """
        self.time_variants(subject, *references.values(), tolerance=tolerance)
        for name, variant in references.items():
            self.record_result(
                case,
                subject.best_time,
                against=name,
                other=variant.best_time,
                target=(targets or {}).get(name),
            )

    def record_result(
        self,
        case: str,
        value: float,
        unit: str = "s",
        *,
        against: str = "",
        other: float | None = None,
        target: float | None = None,
        column: str = "",
    ) -> None:
        """Add a result row. `target` is the minimum `other / value`, or without `other` the maximum value."""
        row = ResultRow(self._benchmark.group, case, value, unit, against, other, target, column)
        self._rows.append(row)
        self._benchmark.extra_info.setdefault("rows", []).append(row.as_dict())
