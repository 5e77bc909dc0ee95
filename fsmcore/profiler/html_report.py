"""Rendering of a report as a self-contained HTML page. This module requires the `report` extra."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped, unused-ignore]

from _fsmcore.terminal_text import escape_unprintable
from fsmcore.profiler.charts import build_charts
from fsmcore.profiler.records import Report
from fsmcore.profiler.tables import build_tables, format_footer, format_summary

MAX_ROWS = 1000


def render_html(report: Report, title: str) -> str:
    """Render `report` as an HTML page that embeds the Plotly library."""
    environment = Environment(
        loader=PackageLoader("fsmcore.profiler", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        title=escape_unprintable(title),
        summary=format_summary(report),
        charts=build_charts(report),
        tables=build_tables(report),
        max_rows=MAX_ROWS,
        footer=format_footer(report),
        plotly=get_plotlyjs(),
    )
