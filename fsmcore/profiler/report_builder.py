"""Conversion of a recorder's counters into the dataclasses of `records`."""

from itertools import accumulate

from _fsmcore.recorder import CallTotals, Recorder, TransitionLog, measure_call_overhead
from _fsmcore.state import NamedState, State
from fsmcore.profiler.records import (
    CollectionStats,
    Dropped,
    Flipper,
    FramePart,
    FramePoint,
    FrameStats,
    GapStats,
    Hitch,
    HookStats,
    MailStats,
    Overhead,
    PopulationPoint,
    Report,
    SlowFrame,
    StateStats,
    Transition,
    TransitionStats,
)

HOOKS_PER_FRAME = 5
_CALIBRATION_STATE = NamedState("sample")


def read_report(recorder: Recorder, budget: float) -> Report:
    """Build a `Report` from `recorder`. It excludes the trace events and the per-machine histories."""
    hooks, transitions = read_hooks(recorder), _read_transition_stats(recorder)
    return Report(
        duration=recorder.duration * recorder.seconds_per_tick,
        hooks=hooks,
        collections=CollectionStats(*_read_call_totals(recorder, recorder.totals.gc_site)),
        frames=_read_frame_stats(recorder, budget),
        gaps=_read_gap_stats(recorder),
        transitions=transitions,
        states=_read_state_stats(recorder),
        flippers=[
            _build_oscillation_stats(transition_log)
            for transition_log in recorder.transition_logs.get_oscillating_logs()
        ],
        mail=_read_message_stats(recorder),
        peak_pending=recorder.timeline.max_pending,
        timeline=_read_timeline(recorder),
        population=read_population(recorder),
        overhead=_estimate_overhead(
            recorder, sum(row.calls for row in hooks), sum(row.count for row in transitions)
        ),
        dropped=Dropped(
            recorder.overwritten_count, recorder.totals.merged_count, recorder.transition_logs.missed_count
        ),
    )


def read_hooks(recorder: Recorder) -> list[HookStats]:
    """Return the statistics of each hook that has completed a call, sorted by descending self time."""
    rows = [
        HookStats(
            site.state, site.hook, *_read_call_totals(recorder, site), site.function, site.file, site.line
        )
        for site in recorder.totals.sites.copy()
        if site.calls and site is not recorder.totals.gc_site
    ]
    return sorted(rows, key=lambda row: -row.own)


def read_population(recorder: Recorder) -> list[PopulationPoint]:
    """Return the population samples in chronological order."""
    return [
        PopulationPoint(frame, (ticks - recorder.origin_ticks) * recorder.seconds_per_tick, states.copy())
        for frame, ticks, states in recorder.populations.samples.copy()
    ]


def decode_transition(
    time: int,
    source: str | None,
    target: str | None,
    cause_type: str,
    trigger: object,
    site: CallTotals | None,
) -> Transition:
    """Convert a transition log entry to a `Transition` with a readable `cause`. `time` is in nanoseconds."""
    if cause_type == "after":
        cause = f"after {trigger}" if isinstance(trigger, str) else f"after {trigger:g} s"
    elif cause_type == "when":
        cause = f"when {trigger}"
    else:
        cause = "" if cause_type == "on" else cause_type
        if site is not None and cause_type not in ("on", "done", "always"):
            cause += f" in {site.state}.{site.hook}"
        if trigger is not None:
            cause += f" on {trigger!r}"
    return Transition(time / 1e9, source, target, cause.lstrip())


def _read_call_totals(recorder: Recorder, site: CallTotals) -> tuple[int, float, float, float]:
    return (
        site.calls,
        site.total * recorder.seconds_per_tick,
        site.own_ticks * recorder.seconds_per_tick,
        site.max_ticks * recorder.seconds_per_tick,
    )


def _estimate_overhead(recorder: Recorder, call_count: int, transition_count: int) -> Overhead:
    per_call = measure_call_overhead(_CALIBRATION_STATE, State.update) * (
        1 - recorder.untimed_call_count / (call_count or 1)
    )
    per_transition = (
        recorder.sampled_overhead_ticks * recorder.seconds_per_tick / (recorder.sampled_transition_count or 1)
    )
    # Transitions that were recorded in bulk have negligible overhead.
    per_transition *= recorder.single_transition_count / (transition_count or 1)
    frames = recorder.frame_overhead_ticks * recorder.seconds_per_tick
    return Overhead(
        per_call, per_transition, frames, call_count * per_call + transition_count * per_transition + frames
    )


def _read_frame_stats(recorder: Recorder, budget: float) -> FrameStats:
    timeline, seconds_per_tick = recorder.timeline, recorder.seconds_per_tick
    ranks = [-(-timeline.count * percent // 100) for percent in (50, 95, 99)]
    p50, p95, p99 = (timeline.get_duration_by_rank(rank) * seconds_per_tick for rank in ranks)
    return FrameStats(
        count=timeline.count,
        total=timeline.total * seconds_per_tick,
        p50=p50,
        p95=p95,
        p99=p99,
        max=timeline.max_ticks * seconds_per_tick,
        budget=budget,
        over_budget=timeline.over_budget,
        worst=[_build_slow_frame(recorder, *entry) for entry in timeline.worst],
    )


def _read_gap_stats(recorder: Recorder) -> GapStats:
    gaps, seconds_per_tick = recorder.gaps, recorder.seconds_per_tick
    worst = [
        Hitch(number, total_ticks * seconds_per_tick, gap * seconds_per_tick, gc_ticks * seconds_per_tick)
        for total_ticks, number, gap, gc_ticks in gaps.worst
    ]
    return GapStats(
        gaps.count,
        gaps.total * seconds_per_tick,
        gaps.max_ticks * seconds_per_tick,
        gaps.collections,
        gaps.gc_ticks * seconds_per_tick,
        worst,
    )


def _build_slow_frame(
    recorder: Recorder, frame_ticks: int, number: int, parts: list[tuple[int, int, int]]
) -> SlowFrame:
    sites = recorder.totals.sites
    gc_site = recorder.totals.gc_site
    seconds_per_tick = recorder.seconds_per_tick
    hooks = [
        FramePart(sites[index].state, sites[index].hook, calls, own * seconds_per_tick)
        for own, index, calls in parts
        if sites[index] is not gc_site
    ]
    collecting = sum(own for own, index, _ in parts if sites[index] is gc_site)
    outside_ticks = max(0, frame_ticks - sum(own for own, _, _ in parts))
    return SlowFrame(
        number,
        frame_ticks * seconds_per_tick,
        hooks[:HOOKS_PER_FRAME],
        collecting * seconds_per_tick,
        outside_ticks * seconds_per_tick,
    )


def _read_timeline(recorder: Recorder) -> list[FramePoint]:
    series, seconds_per_tick = recorder.timeline.get_points(), recorder.seconds_per_tick
    first_frames = accumulate((frames for frames, *_ in series), initial=1)
    return [
        FramePoint(first, frames, total * seconds_per_tick / frames, max_ticks * seconds_per_tick, pending)
        for first, (frames, total, max_ticks, pending) in zip(first_frames, series, strict=False)
    ]


def _read_transition_stats(recorder: Recorder) -> list[TransitionStats]:
    rows = [
        TransitionStats(state_totals.name, target, transition_totals.count, transition_totals.flips)
        for state_totals in [recorder.totals.null_state, *recorder.totals.states_by_name.copy().values()]
        for target, transition_totals in state_totals.transitions_by_target.copy().items()
    ]
    return sorted(rows, key=lambda row: -row.count)


def _read_state_stats(recorder: Recorder) -> list[StateStats]:
    rows = [
        StateStats(
            name,
            state_totals.population,
            counts["peak"],
            counts["visits"],
            counts["dwell"] / 1e9 / (counts["visits"] or 1),
            counts["longest"] / 1e9,
        )
        for name, state_totals in recorder.totals.states_by_name.copy().items()
        if (counts := state_totals.counts)["visits"] or counts["peak"]
    ]
    return sorted(rows, key=lambda row: (-row.peak_population, -row.visits))


def _build_oscillation_stats(transition_log: TransitionLog) -> Flipper:
    between = sorted([transition_log.last_flip_source.name, transition_log.last_flip_target.name])
    return Flipper(
        None if transition_log.id < 0 else transition_log.id,
        transition_log.owner_type_name,
        transition_log.flips,
        transition_log.count,
        between,
    )


def _read_message_stats(recorder: Recorder) -> list[MailStats]:
    rows = [
        MailStats(
            message_totals.kind,
            message_totals.sent,
            message_totals.handled,
            message_totals.unhandled,
            message_totals.undelivered,
        )
        for message_totals in recorder.totals.messages_by_kind.copy().values()
    ]
    return sorted(rows, key=lambda row: (-row.unhandled - row.undelivered, -row.handled, -row.sent))
