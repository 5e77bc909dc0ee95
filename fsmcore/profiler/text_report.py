"""Rendering of a report as plain text."""

from _fsmcore.terminal_text import format_aligned_rows
from fsmcore.profiler.records import Report
from fsmcore.profiler.tables import Table, build_tables, format_footer, format_summary

MAX_ROWS = 20


def render_text(report: Report) -> str:
    """Render the summary, the first `MAX_ROWS` rows of each table, and the footer."""
    sections = [
        format_summary(report),
        *(_format_table(table) for table in build_tables(report)),
        format_footer(report),
    ]
    return "\n\n".join("\n".join(section) for section in sections)


def _format_table(table: Table) -> list[str]:
    grid = [table.columns, *([cell.text for cell in row] for row in table.rows[:MAX_ROWS])]
    right_aligned = [cell.number is not None for cell in table.rows[0]]
    lines = [table.title, *format_aligned_rows(grid, right_aligned)]
    if len(table.rows) > MAX_ROWS:
        lines.append(f"  and {len(table.rows) - MAX_ROWS:,} more")
    return lines
