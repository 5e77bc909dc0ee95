"""The result types of `fsm.timers` and `fsm.explain`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from os.path import basename
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from _fsmcore.terminal_text import escape_unprintable, format_aligned_rows

if TYPE_CHECKING:
    from _fsmcore.core import Edge, Node


class TimerInfo(NamedTuple):
    """A pending timer, `after` edge or sleep. Times are in seconds on the machine's own clock.

    Attributes:
        sort: the type of the timer.
        trigger: the kind of a timer, the seconds or function of an `after` edge, or the seconds of a sleep.
        state: the path of the state that owns it. None while an edge's action runs.
        left: the time until it expires.
        period: the repeat period, or None if it does not repeat.
        paused: whether its state is paused on the stack, which suspends the timer.
    """

    sort: Literal["timer", "after", "sleep"]
    trigger: Any
    state: str | None
    left: float
    period: float | None
    paused: bool


class EdgeStatus(NamedTuple):
    """The status of one outgoing edge of an active state.

    Attributes:
        source: the path of its source state, or "ANY".
        trigger: a description of its trigger, such as "hit", "after 2 s" or "when sees_player".
        target: a path, or the paths of a choice joined by " | ". None for an edge with only an action. A
            `Push` or `Pop` is formatted as "Push(path)" or "Pop()".
        open: whether it would be taken if it were triggered now.
        reason: what blocks it, or otherwise what it is waiting for.
        where: the file and line that declared it.
    """

    source: str
    trigger: str
    target: str | None
    open: bool
    reason: str
    where: str


class EdgeRuntimeInfo(NamedTuple):
    """The runtime data of an edge, in seconds. `seconds_until_due` is None unless an attempt is scheduled."""

    edge: Edge
    not_before_remaining: float
    cooldown_remaining: float
    blocking_holds: list[tuple[Node, float, bool]]
    is_noop: bool
    seconds_until_due: float | None
    paused_level_count: int


class Explanation(Sequence[EdgeStatus]):
    """An `EdgeStatus` for each edge out of a machine's active states. It prints as a table."""

    def __init__(self, heading: str, note: str = "", edges: Iterable[EdgeStatus] = ()) -> None:
        self.heading, self.note, self._edges = heading, note, tuple(edges)

    @overload
    def __getitem__(self, index: int) -> EdgeStatus: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[EdgeStatus, ...]: ...
    def __getitem__(self, index: int | slice) -> EdgeStatus | tuple[EdgeStatus, ...]:
        return self._edges[index]

    def __iter__(self) -> Iterator[EdgeStatus]:
        return iter(self._edges)

    def __len__(self) -> int:
        return len(self._edges)

    def __repr__(self) -> str:
        grid = [["from", "trigger", "to", "open", "reason", "where"]] if self else []
        for source, trigger, target, is_open, reason, where in self:
            cells = [source, trigger, target or "-", "yes" if is_open else "no", reason, basename(where)]
            grid.append(list(map(escape_unprintable, cells)))
        lines = [*format_aligned_rows(grid, [False] * 6), *([f"  {self.note}"] if self.note else [])]
        return "\n".join([escape_unprintable(self.heading), *lines])
