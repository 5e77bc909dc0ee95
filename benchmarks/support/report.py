"""Benchmark results and their formatting as Markdown tables."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass


@dataclass
class ResultRow:
    """One result: a ratio against another variant, or an absolute value. Lower is better in every unit."""

    table: str
    case: str
    value: float
    unit: str = "s"
    against: str = ""
    other: float | None = None
    target: float | None = None  # The minimum ratio, or the maximum `value` if `other` is None.
    column: str = ""  # If set, the table is a grid of cases, and this is the heading of the row's column.

    @property
    def ratio(self) -> float | None:
        """The ratio `other / value`, or None for an absolute value. Higher is better."""
        return None if self.other is None else self.other / self.value

    @property
    def misses_target(self) -> bool:
        """Whether the result has a target and misses it."""
        if self.target is None:
            return False
        return self.value > self.target if self.ratio is None else self.ratio < self.target

    def as_dict(self) -> dict[str, object]:
        """Return the row as a dict for the JSON report."""
        return {**asdict(self), "ratio": self.ratio, "short": self.misses_target}


def format_markdown(rows: Sequence[ResultRow]) -> str:
    """Return a Markdown heading and table for each distinct `ResultRow.table`, in order of appearance."""
    sections = []
    for table in dict.fromkeys(row.table for row in rows):
        table_rows = [row for row in rows if row.table == table]
        header, *body = _format_grid(table_rows) if table_rows[0].column else _format_list(table_rows)
        lines = (f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *body))
        sections.append(f"### {table}\n\n" + "\n".join(lines))
    rows_with_target = [row for row in rows if row.target is not None]
    sections.append(
        f"{sum(not row.misses_target for row in rows_with_target)} of {len(rows_with_target)} targets met."
    )
    return "\n\n".join(sections)


def _format_list(rows: Sequence[ResultRow]) -> Iterable[list[str]]:
    yield ["case", "fsmcore", "against", "which takes", "ratio", "target"]
    for row in rows:
        ratio = _format_quantity(row.ratio, "x")
        if row.target is None:
            target = ""
        elif row.ratio is None:
            target = f"at most {_format_quantity(row.target, row.unit)}"
        else:
            target = f"{row.target:.3g}x"
        value_text, other_text = _format_quantity(row.value, row.unit), _format_quantity(row.other, row.unit)
        yield [row.case, value_text, row.against, other_text, ratio, target + _format_miss_marker(row)]


def _format_grid(rows: Sequence[ResultRow]) -> Iterable[list[str]]:
    columns = list(dict.fromkeys(row.column for row in rows))
    cells = {(row.case, row.column): _format_grid_cell(row) for row in rows}
    yield ["case", *columns]
    for case in dict.fromkeys(row.case for row in rows):
        yield [case, *(cells.get((case, column), "") for column in columns)]


def _format_grid_cell(row: ResultRow) -> str:
    ratio_text, value_text = _format_quantity(row.ratio, "x"), _format_quantity(row.value, row.unit)
    return f"{ratio_text} ({value_text}){_format_miss_marker(row)}"


def _format_miss_marker(row: ResultRow) -> str:
    return " **short**" if row.misses_target else ""


def _format_quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    value = float(f"{value:.3g}")
    if unit == "s":
        scales = (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
        unit, divisor = next((scale for scale in scales if abs(value) >= scale[1]), ("ns", 1e-9))
        value /= divisor
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")
    return digits + unit if unit == "x" else f"{digits} {unit}"
