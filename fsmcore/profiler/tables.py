"""The summary lines and tables of a report, shared by the text and HTML renderers."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from _fsmcore.terminal_text import escape_unprintable
from fsmcore.profiler.formatting import GC_LABEL, START_LABEL, STOP_LABEL, format_count, format_duration
from fsmcore.profiler.records import HookStats, Report, SlowFrame


class Cell(NamedTuple):
    """A table cell with escaped `text`. If `number` is set, the cell is right-aligned and sorted by it."""

    text: str
    number: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Table:
    """A titled table whose rows are sorted worst first."""

    title: str
    columns: list[str]
    rows: list[list[Cell]]


def format_summary(report: Report) -> list[str]:
    """Return the summary lines: the totals, frame percentiles, gaps between frames and peak queue length."""
    frames = report.frames
    calls_text, transitions_text = _format_totals(report)
    lines = [
        f"{format_count(frames.count, 'frame')}, {calls_text} and {transitions_text} "
        f"in {format_duration(report.duration)}"
    ]
    if frames.count:
        lines.append(
            f"Frames: p50 {format_duration(frames.p50)}, p95 {format_duration(frames.p95)}, "
            f"p99 {format_duration(frames.p99)}, max {format_duration(frames.max)}; "
            f"{frames.over_budget:,} over the budget of {format_duration(frames.budget)}"
        )
        if (gaps := report.gaps).count:
            lines.append(
                f"Between frames: mean {format_duration(gaps.total / gaps.count)}, "
                f"max {format_duration(gaps.max)}; "
                f"{format_count(gaps.collections, GC_LABEL)} took {format_duration(gaps.collecting)}"
            )
        lines.append(f"Queue: at most {format_count(report.peak_pending, 'message')} waiting")
    return lines


def format_footer(report: Report) -> list[str]:
    """Return the footer lines: the profiler's overhead and the counts of dropped records."""
    overhead, dropped = report.overhead, report.dropped
    calls_text, transitions_text = _format_totals(report)
    return [
        f"Overhead: about {format_duration(overhead.total)}, "
        f"from {calls_text} at {format_duration(overhead.per_call)}, "
        f"{transitions_text} at {format_duration(overhead.per_transition)} "
        f"and {format_duration(overhead.frames)} for frames",
        f"Dropped: {format_count(dropped.events, 'early event')} from the trace, "
        f"{format_count(dropped.history, 'transition')} from histories, "
        f"{format_count(dropped.names, 'name')}",
    ]


def build_tables(report: Report) -> list[Table]:
    """Return the non-empty tables of `report`."""
    hooks = _merge_hooks_and_collections(report)
    total_own_time = sum(row.own for row in hooks) or 1.0
    all_tables = [
        Table(
            "Hooks",
            ["state", "hook", "calls", "total", "own", "own %", "own/call", "max", "where"],
            [_build_hook_row(row, row.own / total_own_time) for row in hooks],
        ),
        Table(
            "Worst frames",
            ["frame", "time", "spent on"],
            [
                [_make_count_cell(row.number), _make_time_cell(row.time), _make_breakdown_cell(row)]
                for row in report.frames.worst
            ],
        ),
        Table(
            "Worst frames with the gap before",
            ["frame", "time", "in the frame", "in the gap", "collecting in the gap"],
            [
                [
                    _make_count_cell(row.number),
                    *map(_make_time_cell, (row.time, row.time - row.gap, row.gap, row.collecting)),
                ]
                for row in report.gaps.worst
            ],
        ),
        Table(
            "Transitions",
            ["from", "to", "count", "flips"],
            [
                [
                    _make_text_cell(row.source, START_LABEL),
                    _make_text_cell(row.target, STOP_LABEL),
                    _make_count_cell(row.count),
                    _make_count_cell(row.flips),
                ]
                for row in report.transitions
            ],
        ),
        Table(
            "States",
            ["state", "population", "peak", "visits", "mean dwell", "max dwell"],
            [
                [
                    _make_text_cell(row.state),
                    *map(_make_count_cell, (row.population, row.peak_population, row.visits)),
                    *map(_make_time_cell, (row.mean_dwell, row.max_dwell)),
                ]
                for row in report.states
            ],
        ),
        Table(
            "Flipping back and forth",
            ["entity", "between", "flips", "transitions"],
            [
                [
                    _make_text_cell(row.owner if row.id is None else f"{row.owner} {row.id}"),
                    _make_text_cell(" <-> ".join(row.between)),
                    *map(_make_count_cell, (row.flips, row.transitions)),
                ]
                for row in report.flippers
            ],
        ),
        Table(
            "Mail",
            ["kind", "sent", "handled", "unhandled", "undelivered"],
            [
                [
                    _make_text_cell(row.kind),
                    *map(_make_count_cell, (row.sent, row.handled, row.unhandled, row.undelivered)),
                ]
                for row in report.mail
            ],
        ),
    ]
    return [table for table in all_tables if table.rows]


def _format_totals(report: Report) -> tuple[str, str]:
    call_count = sum(row.calls for row in report.hooks)
    transition_count = sum(row.count for row in report.transitions)
    return format_count(call_count, "hook call"), format_count(transition_count, "transition")


def _merge_hooks_and_collections(report: Report) -> list[HookStats]:
    gc_stats = report.collections
    if not gc_stats.count:
        return report.hooks
    row = HookStats(
        "(garbage)",
        "collection",
        gc_stats.count,
        gc_stats.total,
        gc_stats.own,
        gc_stats.max,
        None,
        None,
        None,
    )
    return sorted([*report.hooks, row], key=lambda row: -row.own)


def _build_hook_row(row: HookStats, own_fraction: float) -> list[Cell]:
    location = (row.file or "") + ("" if row.line is None else f":{row.line}")
    return [
        _make_text_cell(row.state),
        _make_text_cell(row.hook),
        _make_count_cell(row.calls),
        _make_time_cell(row.total),
        _make_time_cell(row.own),
        Cell(f"{own_fraction:.1%}", own_fraction),
        _make_time_cell(row.own / row.calls),
        _make_time_cell(row.max),
        Cell(escape_unprintable(os.path.basename(location)), detail=escape_unprintable(location)),
    ]


def _make_breakdown_cell(frame: SlowFrame) -> Cell:
    parts = [
        (part.own, f"{part.state}.{part.hook}" + (f" x{part.calls:,}" if part.calls > 1 else ""))
        for part in frame.hooks
    ]
    if frame.collecting:
        parts.append((frame.collecting, GC_LABEL))
    parts = sorted([*parts, (frame.outside_hooks, "outside hooks")], reverse=True)
    return _make_text_cell(", ".join(f"{name} {format_duration(own)}" for own, name in parts[:3]))


def _make_text_cell(text: str | None, default: str = "") -> Cell:
    return Cell(default if text is None else escape_unprintable(text))


def _make_count_cell(number: int) -> Cell:
    return Cell(f"{number:,}", number)


def _make_time_cell(seconds: float) -> Cell:
    return Cell(format_duration(seconds), seconds)
