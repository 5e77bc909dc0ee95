"""Formatting of transitions, durations and counts for the reports."""

START_LABEL, STOP_LABEL = "(start)", "(stop)"
GC_LABEL = "garbage collection"


def format_transition(source: str | None, target: str | None) -> str:
    """Return "source -> target". A `source` of None is shown as `START`, and a `target` of None as `STOP`."""
    return f"{START_LABEL if source is None else source} -> {STOP_LABEL if target is None else target}"


def format_duration(seconds: float) -> str:
    """Format `seconds` with three significant digits, in s, ms, us or ns."""
    for unit, unit_seconds in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        value = seconds / unit_seconds
        if value >= 0.9995:
            return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"
    return f"{seconds * 1e9:.0f} ns" if seconds else "0"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which is pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
