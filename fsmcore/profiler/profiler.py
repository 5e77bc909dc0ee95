"""`Profiler`. Its dependencies are imported lazily, so they add no import time unless it is used."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from _fsmcore.core import StateMachine, World
from _fsmcore.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Callable
    from os import PathLike

    from _fsmcore.core import _Member
    from fsmcore.profiler.records import HookStats, Report, Transition


class Profiler:
    """A recorder of hooks, frames, transitions and messages, active in a `with` block or after `start`.

    `subject` is a world, an entity or a machine, or None for all of them. `budget` is the frame time budget
    in seconds. The trace retains the latest `events` events, at 32 bytes each.

    Several profilers may be active at once. A profiler holds no strong reference to application objects.
    """

    def __init__(
        self, subject: World | _Member | None = None, *, budget: float = 1 / 60, events: int = 250_000
    ) -> None:
        from _fsmcore.recorder import Recorder
        from fsmcore.procedure import FunctionStep

        if not hasattr(budget, "__float__"):
            raise TypeError(f"budget must be a number of seconds, not {budget!r}.")
        if not 0 < budget <= 1e9:
            raise ValueError(f"budget must be a positive number of seconds up to 10**9, not {budget!r}.")
        if not hasattr(events, "__index__"):
            raise TypeError(f"events must be an integer, not {events!r}.")
        if not 1 <= events <= 10**9:
            raise ValueError(f"events must be from 1 to 10**9, not {events!r}.")
        if subject is not None and not isinstance(subject, World):
            subject = _resolve_machine(subject, "subject must be a World, an entity or a StateMachine")
        self._budget = float(budget)
        self._recorder = Recorder(subject, self._budget, events, FunctionStep)

    def start(self) -> Self:
        """Start recording, or resume after `stop`. It may be called from a hook, or from any thread."""
        from _fsmcore.recorder import connect_recorder

        if not connect_recorder(self._recorder):
            raise UsageError("This Profiler is already recording. Call stop() first, or create another.")
        return self

    def stop(self) -> None:
        """Stop recording, if active. A running hook is timed up to now; an unfinished frame is discarded."""
        from _fsmcore.recorder import disconnect_recorder

        disconnect_recorder(self._recorder)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        """Whether the profiler is recording."""
        return self._recorder.is_active

    def stats(self) -> list[HookStats]:
        """Return the `calls`, `total`, `own` and `max` of each state's hooks, sorted by descending `own`."""
        from fsmcore.profiler.report_builder import read_hooks

        return read_hooks(self._recorder)

    def report(self) -> Report:
        """Return the statistics of hooks, collections, frames, transitions, states, messages and overhead."""
        from fsmcore.profiler.report_builder import read_report

        return self._recorder.read_synchronized(lambda recorder: read_report(recorder, self._budget))

    def history(self, entity: _Member) -> list[Transition]:
        """Return the last 32 recorded transitions of `entity` (an entity or a machine), oldest first."""
        from fsmcore.profiler.report_builder import decode_transition

        machine = _resolve_machine(entity, "entity must be an entity, such as world[id], or a StateMachine")
        return [decode_transition(*log_entry) for log_entry in self._recorder.get_transitions(machine)]

    def save_json(self, path: str | PathLike[str]) -> None:
        """Write `report()` as JSON."""
        import json
        from dataclasses import asdict

        _write_text(path, json.dumps({"format": 1, **asdict(self.report())}, indent=1) + "\n")

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Write the latest events as a Chrome trace, which Perfetto opens."""
        from fsmcore.profiler.trace import write_trace

        # `backslashreplace` writes an unpaired surrogate in a name as a valid JSON escape.
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            write_trace(self._recorder, file)

    def save_html(self, path: str | PathLike[str], *, title: str = "fsmcore profile") -> None:
        """Write a self-contained HTML page of charts and tables to `path`. Requires the `report` extra."""
        _write_text(path, load_html_renderer()(self.report(), title))

    def __str__(self) -> str:
        from fsmcore.profiler.text_report import render_text

        return render_text(self.report())

    def __repr__(self) -> str:
        calls, frames = sum(row.calls for row in self.stats()), self._recorder.timeline.count
        return f"<Profiler {'on' if self.running else 'off'}: {frames:,} frames, {calls:,} hook calls>"


def load_html_renderer() -> Callable[[Report, str], str]:
    """Import and return `render_html`, or raise `ModuleNotFoundError` with the install command."""
    try:
        # A dynamic import prevents tools such as PyInstaller from bundling Plotly with every application.
        module = import_module("fsmcore.profiler.html_report")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'The HTML report needs the extra "fsmcore[report]" ({error}). Run: pip install jinja2 plotly',
            name=error.name,
        ) from error
    render_html: Callable[[Report, str], str] = module.render_html
    return render_html


def _resolve_machine(entity: object, requirement: str) -> StateMachine[Any, Any]:
    machine = entity if isinstance(entity, StateMachine) else getattr(entity, "fsm", None)
    if type(machine).__name__ == "MemberMachine":
        raise TypeError("A profiler aggregates a swarm's members. To trace one member, use the inspector.")
    if not isinstance(machine, StateMachine):
        raise TypeError(f"{requirement}, not {entity!r}.")
    return machine


def _write_text(path: str | PathLike[str], text: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
