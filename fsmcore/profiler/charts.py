"""The Plotly charts of the HTML report."""

import html
from collections import Counter
from typing import Any

import plotly.graph_objects as go  # type: ignore[import-untyped, unused-ignore]

from _fsmcore.terminal_text import escape_unprintable, truncate_text
from fsmcore.profiler.formatting import START_LABEL, STOP_LABEL
from fsmcore.profiler.records import Report

MAX_POPULATION_BANDS = 10
MAX_HEAT_MAP_STATES = 24
MAX_LABEL_LENGTH = 32
HEIGHT, ROW_HEIGHT = 320, 20
BLUE, PALE_BLUE, RED, AMBER, GREY = "#2563eb", "#93c5fd", "#dc2626", "#d97706", "#9ca3af"


def build_charts(report: Report) -> dict[str, Any]:
    """Return the figures that have data, as JSON-serializable dicts keyed by title."""
    figures = {
        "Frame times": report.timeline and _plot_frame_times(report),
        "Population by state": report.population and _plot_population(report),
        "Transitions": report.transitions and _plot_transition_heat_map(report),
        "Messages waiting": report.peak_pending and _plot_pending_messages(report),
    }
    return {title: _apply_style(figure).to_plotly_json() for title, figure in figures.items() if figure}


def _apply_style(figure: Any) -> Any:
    height = figure.layout.height or HEIGHT
    return figure.update_layout(
        template="plotly_white", height=height, margin={"l": 10, "r": 10, "t": 30, "b": 10}, font_size=12
    )


def _format_label(name: str) -> str:
    """Return `name` truncated and HTML-escaped, because Plotly interprets tags and entities in labels."""
    return html.escape(truncate_text(escape_unprintable(name), MAX_LABEL_LENGTH), quote=False)


def _plot_frame_times(report: Report) -> Any:
    points, budget = report.timeline, report.frames.budget * 1e3
    frames = [point.first for point in points]
    is_aggregated = points[0].frames > 1
    figure = go.Figure()
    figure.add_scatter(
        x=frames,
        y=[point.max * 1e3 for point in points],
        name=f"longest of {points[0].frames:,}" if is_aggregated else "frame",
        line={"color": PALE_BLUE if is_aggregated else BLUE, "width": 1.5},
    )
    if is_aggregated:
        figure.add_scatter(x=frames, y=[point.mean * 1e3 for point in points], name="mean", line_color=BLUE)
    figure.add_scatter(
        x=[frames[0], frames[-1]],
        y=[budget, budget],
        name="budget",
        mode="lines",
        line={"color": RED, "dash": "dash", "width": 1.5},
    )
    mean_period = (report.frames.total + report.gaps.total) / report.frames.count
    if slow_gaps := [
        slow_gap
        for slow_gap in report.gaps.worst
        if slow_gap.gap > 2 * mean_period and slow_gap.time * 1e3 > budget
    ]:
        figure.add_scatter(
            x=[slow_gap.number for slow_gap in slow_gaps],
            y=[slow_gap.time * 1e3 for slow_gap in slow_gaps],
            name="with a long gap before it",
            mode="markers",
            marker_color=AMBER,
        )
    return figure.update_layout(xaxis_title="frame", yaxis={"title": "ms", "rangemode": "tozero"})


def _plot_population(report: Report) -> Any:
    points = report.population
    names = [row.state for row in report.states if row.peak_population][:MAX_POPULATION_BANDS]
    bands = [(_format_label(name), [point.states.get(name, 0) for point in points]) for name in names]
    other_counts = [
        sum(count for name, count in point.states.items() if name not in names) for point in points
    ]
    figure = go.Figure()
    for label, counts in [*bands, ("(the rest)", other_counts)] if any(other_counts) else bands:
        figure.add_scatter(
            x=[point.frame for point in points], y=counts, name=label, stackgroup="all", line_width=0.5
        )
    if any(other_counts):  # Plotly's default palette has 10 colours, so an 11th band would repeat the first.
        figure.data[-1].line.color = GREY
    return figure.update_layout(
        xaxis_title="frame", yaxis_title="active states", hovermode="x unified", showlegend=True
    )


def _plot_transition_heat_map(report: Report) -> Any:
    counts = {
        (
            START_LABEL if row.source is None else row.source,
            STOP_LABEL if row.target is None else row.target,
        ): row.count
        for row in report.transitions
    }
    transition_counts: Counter[str] = Counter()
    for (source, target), count in counts.items():
        transition_counts.update({source: count, target: count})
    names = [name for name, _ in transition_counts.most_common(MAX_HEAT_MAP_STATES)]
    sources, targets = (
        [name for name in names if name != excluded] for excluded in (STOP_LABEL, START_LABEL)
    )
    title_suffix = (
        f" (the {len(names)} busiest of {len(transition_counts):,} states)"
        if len(names) < len(transition_counts)
        else ""
    )
    heat_map = go.Heatmap(
        z=[[counts.get((source, target)) for target in targets] for source in sources],
        text=[
            [f"{_format_label(source)} → {_format_label(target)}" for target in targets] for source in sources
        ],
        hovertemplate="%{text}: %{z:,}<extra></extra>",
        texttemplate="%{z:,}" if len(names) <= 10 else None,
        hoverongaps=False,
        colorscale=[[0, "#dbeafe"], [1, "#1e3a8a"]],
        xgap=2,
        ygap=2,
    )
    return go.Figure(heat_map).update_layout(
        height=max(HEIGHT, HEIGHT // 2 + ROW_HEIGHT * len(sources)),
        xaxis=_build_labelled_axis(f"to{title_suffix}", targets),
        yaxis=_build_labelled_axis("from", sources) | {"autorange": "reversed"},
    )


def _build_labelled_axis(title: str, names: list[str]) -> dict[str, object]:
    """Return an axis whose ticks are indices, labelled with `names`.

    A category axis would merge labels that are equal after truncation, and would parse some as dates.
    """
    return {
        "title": title,
        "tickvals": list(range(len(names))),
        "ticktext": [_format_label(name) for name in names],
        "showgrid": False,
        "zeroline": False,
    }


def _plot_pending_messages(report: Report) -> Any:
    line = go.Scatter(
        x=[point.first for point in report.timeline],
        y=[point.pending for point in report.timeline],
        fill="tozeroy",
        line={"color": BLUE, "width": 1.5},
    )
    return go.Figure(line).update_layout(xaxis_title="frame", yaxis_title="messages")
