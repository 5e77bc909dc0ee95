"""The trace of the machine or swarm member that is selected in an inspector."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _fsmcore.core import Edge

MAX_TRACE_ENTRIES = 32


class EntityTrace:
    """The recent activity of one entity. All times are world times, in seconds.

    Attributes:
        transitions: the latest transitions, as (time, source, target, cause, current message kind).
        unhandled_messages: the last time and the count for each recently unhandled message kind.
        guard_results: the last result of each edge's guard, and its time.
        entered_paths: the paths of the states that the entity has entered.
    """

    def __init__(self) -> None:
        self.transitions: deque[tuple[float, str | None, str | None, Edge | str, str | None]]
        self.transitions = deque(maxlen=MAX_TRACE_ENTRIES)
        self.unhandled_messages: dict[str, tuple[float, int]] = {}
        self.guard_results: dict[Edge, tuple[bool, float]] = {}
        self.entered_paths: set[str] = set()

    def record_unhandled(self, time: float, kind: str) -> None:
        """Record an unhandled message. Repeats are counted, so that a frequent `kind` evicts no others."""
        self.unhandled_messages[kind] = time, self.unhandled_messages.pop(kind, (0, 0))[1] + 1
        if len(self.unhandled_messages) > MAX_TRACE_ENTRIES:
            del self.unhandled_messages[next(iter(self.unhandled_messages))]

    def record_late_handling(self, kind: str) -> None:
        """Undo one `record_unhandled` call for `kind`, because a buffered message was handled later."""
        time, count = self.unhandled_messages.get(kind, (0, 0))
        if count > 1:
            self.unhandled_messages[kind] = time, count - 1
        else:
            self.unhandled_messages.pop(kind, None)
