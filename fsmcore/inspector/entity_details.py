"""Serialization of the selected entity for the client. It calls no guard, as guards may have side effects."""

from __future__ import annotations

from itertools import islice
from math import inf
from os.path import basename
from typing import Any

from _fsmcore.core import Edge, StateMachine, World
from _fsmcore.instrumentation.entity_trace import EntityTrace
from _fsmcore.introspection_types import TimerInfo
from _fsmcore.recorder import (
    explain_with_guard_results,
    format_message_kind,
    get_context_time,
    get_state_paths,
    list_buffered_messages,
)
from fsmcore.graph.explanation import RecordedGuardResult
from fsmcore.graph.labels import format_function, format_kind, format_seconds, format_trigger
from fsmcore.graph.model import GraphModel
from fsmcore.inspector.entity_groups import MachineScope, get_entity_id
from fsmcore.inspector.value_formatter import ValueFormatter, get_stored_attributes

MAX_ROWS = 100
STALE_GUARD_RESULT_AGE = 0.25  # A guard result older than this many seconds is shown with its age.


class SelectedEntity:
    """The selected machine (or None), with its trace and its value formatter."""

    def __init__(self, machine: Any) -> None:
        self.machine, self.trace, self.formatter = machine, EntityTrace(), ValueFormatter()
        self.is_member = machine is not None and not isinstance(machine, StateMachine)
        if self.is_member:
            from _fsmcore import swarming  # Imported lazily, because it requires NumPy.

            self._member_tracer = swarming.MemberTracer(machine, self.trace, format_message_kind)

    def drain_entered_paths(self) -> set[str]:
        """Return and clear the set of state paths that the machine entered since the previous call."""
        entered, self.trace.entered_paths = self.trace.entered_paths, set()
        return entered


def build_entity_row(world: MachineScope, machine: Any) -> list[Any]:
    """Return the entity list's row for `machine`: its id, owner class, state path and time in state."""
    return [str(get_entity_id(world, machine)), type(machine.owner).__name__, machine.path, machine.time_in()]


def build_entity_details(
    world: MachineScope, selected: SelectedEntity, model: GraphModel | None
) -> dict[str, Any]:
    """Return the active states, edges, timers, stack, messages, transitions and fields of `selected`."""
    machine, trace, format_value = selected.machine, selected.trace, selected.formatter.format_value
    id = get_entity_id(world, machine)
    alive = id in world
    now = world.time if isinstance(world, World) else get_context_time(machine)

    def get_last_guard_result(edge: Edge, weights: bool) -> bool | RecordedGuardResult | None:
        if weights or edge not in trace.guard_results:
            return None
        passed, time = trace.guard_results[edge]
        return RecordedGuardResult(passed, now - time) if now - time > STALE_GUARD_RESULT_AGE else passed

    removed_status = "removed" if isinstance(world, World) else "added to a world"
    stack: list[tuple[int, str]] = []
    if selected.is_member:
        explanation = machine._explain(get_last_guard_result)
        active = [(path, machine.time_in(path)) for path in _get_active_paths(machine, machine.path)]
        timers, buffered_messages = machine._timers(), []
    else:
        explanation = explain_with_guard_results(machine, get_last_guard_result)
        active, stack = get_state_paths(machine)
        timers, buffered_messages = machine.timers, list_buffered_messages(machine)
    values = get_stored_attributes(machine.owner) if alive or not selected.is_member else {}
    return {
        "id": str(id),
        "owner": type(machine.owner).__name__,
        "status": _format_status(machine, selected.is_member) if alive else removed_status,
        "member": selected.is_member,
        "active": active,
        "note": explanation.note,
        "edges": [row._replace(where=basename(row.where)) for row in explanation[:MAX_ROWS]],
        "timers": [
            [_format_timer(model, timer), timer.state, timer.left, timer.paused]
            for timer in timers[:MAX_ROWS]
        ],
        "stack": stack[-MAX_ROWS:],
        "kept": [
            [format_kind(msg.kind), format_value(msg.data), _format_buffer_expiry(remaining)]
            for msg, remaining in buffered_messages[:MAX_ROWS]
        ],
        "unhandled": [
            (time, kind, count) for kind, (time, count) in reversed(trace.unhandled_messages.items())
        ],
        "steps": [
            (*log_entry[:3], _format_cause(model, *log_entry[3:]))
            for log_entry in reversed(trace.transitions)
        ],
        "fields": [(str(name), format_value(value)) for name, value in islice(values.items(), MAX_ROWS)],
    }


def _get_active_paths(member: Any, path: str | None) -> list[str]:
    model = member.graph._get_model()
    return model.get_ancestor_paths(path)[-2::-1] if path in model.states_by_path else []


def _format_status(machine: Any, is_member: bool) -> str:
    if is_member:
        return "member of a swarm"
    if not machine.running or machine.frozen:
        return "frozen" if machine.frozen else "stopped"
    return "" if machine.time_scale == 1 else f"at {machine.time_scale:g} times the speed"


def _format_cause(model: GraphModel | None, cause: Edge | str, kind: str | None) -> str:
    if isinstance(cause, str):
        return cause if kind is None else f"{cause} on {kind}"
    if model is None or cause.edge_type == "on":
        return f"on {kind}"
    declared_edge = next((edge for edge in cause.source.edges if cause in (edge.options or ())), cause)
    return format_trigger(model, model.create_edge_info(declared_edge))


def _format_timer(model: GraphModel | None, timer: TimerInfo) -> str:
    if timer.sort == "timer":
        return format_kind(timer.trigger) + (
            f", every {format_seconds(timer.period)}" if timer.period else ""
        )
    if model is not None and callable(timer.trigger):
        return f"after {format_function(model, timer.trigger, 'delay')}"
    return f"{timer.sort} {format_seconds(timer.trigger)}"


def _format_buffer_expiry(remaining: float | None) -> str:
    return (
        "until the thaw"
        if remaining is None
        else "for good"
        if remaining == inf
        else f"{remaining:.2f} s more"
    )
