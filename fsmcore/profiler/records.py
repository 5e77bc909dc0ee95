"""The dataclasses of a profile report. Times are in seconds.

Released pickles and snapshots name this module and its classes, so they keep their names.
"""

from __future__ import annotations

from dataclasses import dataclass

from _fsmcore.terminal_text import escape_unprintable
from fsmcore.profiler.formatting import format_transition


@dataclass(frozen=True, slots=True)
class HookStats:
    """The call statistics of one hook of one state. `own` is `total` minus the time in nested hooks.

    For a callback that has no state, such as a listener, `state` is the function's name.
    """

    state: str
    hook: str
    calls: int
    total: float
    own: float
    max: float
    function: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True, slots=True)
class CollectionStats:
    """The garbage collections that interrupted a frame or a hook. Hook times exclude their duration."""

    count: int
    total: float
    own: float
    max: float


@dataclass(frozen=True, slots=True)
class FramePart:
    """The call count and self time of one hook in one frame."""

    state: str
    hook: str
    calls: int
    own: float


@dataclass(frozen=True, slots=True)
class SlowFrame:
    """One of the longest frames, split into its slowest hooks, garbage collection and the remaining time."""

    number: int
    time: float
    hooks: list[FramePart]
    collecting: float
    outside_hooks: float


@dataclass(frozen=True, slots=True)
class FrameStats:
    """Frame duration statistics. The percentiles are accurate to 0.2%, and the other fields are exact."""

    count: int
    total: float
    p50: float
    p95: float
    p99: float
    max: float
    budget: float
    over_budget: int
    worst: list[SlowFrame]

    @property
    def p99_over_budget(self) -> bool:
        """Whether the 99th percentile is above the budget, by exact count."""
        return self.over_budget > self.count // 100


@dataclass(frozen=True, slots=True)
class Hitch:
    """A frame and the preceding gap. `time` is their sum; `collecting` is the GC time in the gap."""

    number: int
    time: float
    gap: float
    collecting: float


@dataclass(frozen=True, slots=True)
class GapStats:
    """The time from the end of each frame to the start of the next, and the garbage collections in it."""

    count: int
    total: float
    max: float
    collections: int
    collecting: float
    worst: list[Hitch]


@dataclass(frozen=True, slots=True)
class TransitionStats:
    """The count of transitions from `source` to `target`. None denotes a machine's start or stop."""

    source: str | None
    target: str | None
    count: int
    flips: int


@dataclass(frozen=True, slots=True)
class StateStats:
    """A state's latest and peak population, and its completed activations, timed in simulation seconds."""

    state: str
    population: int
    peak_population: int
    visits: int
    mean_dwell: float
    max_dwell: float


@dataclass(frozen=True, slots=True)
class Flipper:
    """An entity that returned directly to its previous state. `between` is the latest such pair of states."""

    id: int | None
    owner: str
    flips: int
    transitions: int
    between: list[str]


@dataclass(frozen=True, slots=True)
class MailStats:
    """The delivery counters of one message kind. Each delivery of a repeated or published message counts."""

    kind: str
    sent: int
    handled: int
    unhandled: int
    undelivered: int


@dataclass(frozen=True, slots=True)
class FramePoint:
    """A run of consecutive frames from frame `first`. `pending` is their peak count of pending messages."""

    first: int
    frames: int
    mean: float
    max: float
    pending: int


@dataclass(frozen=True, slots=True)
class PopulationPoint:
    """The largest state populations after one frame, `time` seconds after the profiler was created."""

    frame: int
    time: float
    states: dict[str, int]


@dataclass(frozen=True, slots=True)
class Overhead:
    """The recording overhead per hook call, per transition, for all frames, and in total."""

    per_call: float
    per_transition: float
    frames: float
    total: float


@dataclass(frozen=True, slots=True)
class Dropped:
    """The counts of records that exceeded a capacity limit.

    Attributes:
        events: the oldest trace events, which newer events overwrote.
        names: records that were aggregated under "(other)".
        history: transitions that were counted, but are missing from the per-machine histories.
    """

    events: int
    names: int
    history: int


@dataclass(frozen=True, slots=True)
class Report:
    """A complete profile, with each table sorted worst first. The JSON file has the same fields."""

    duration: float
    hooks: list[HookStats]
    collections: CollectionStats
    frames: FrameStats
    gaps: GapStats
    transitions: list[TransitionStats]
    states: list[StateStats]
    flippers: list[Flipper]
    mail: list[MailStats]
    peak_pending: int
    timeline: list[FramePoint]
    population: list[PopulationPoint]
    overhead: Overhead
    dropped: Dropped


@dataclass(frozen=True, slots=True)
class Transition:
    """One entry of a machine's history, in simulation time. None denotes the machine's start or stop."""

    time: float
    source: str | None
    target: str | None
    cause: str

    def __str__(self) -> str:
        return escape_unprintable(
            f"{self.time:.3f}s {format_transition(self.source, self.target)}: {self.cause}"
        )
