"""Escaping, truncation and alignment of user-defined text for terminal output."""


def escape_unprintable(text: str) -> str:
    """Escape the characters of `text` that could move a terminal's cursor or fail to encode."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` characters, ending it with an ellipsis if it was longer."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_aligned_rows(grid: list[list[str]], align_right: list[bool]) -> list[str]:
    """Return the lines of an indented table. `align_right` has one flag per column of `grid`."""
    widths = [max(map(_get_display_width, column)) for column in zip(*grid, strict=True)]
    return [("  " + "  ".join(map(_pad_text, row, widths, align_right))).rstrip() for row in grid]


def _pad_text(text: str, width: int, align_right: bool) -> str:
    padding = " " * (width - _get_display_width(text))
    return padding + text if align_right else text + padding


def _get_display_width(text: str) -> int:
    from unicodedata import combining, east_asian_width  # Imported lazily, because only tables need it.

    return sum(0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in text)
