"""Formatting of `fsm.explain`: the reason that each edge is open or closed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from _fsmcore.core import Edge, Node
from _fsmcore.introspection_types import EdgeRuntimeInfo, EdgeStatus, Explanation
from fsmcore.graph.labels import format_function, format_target, format_trigger
from fsmcore.graph.model import GraphModel


@dataclass(frozen=True)
class RecordedGuardResult:
    """The result of a guard that was evaluated `age` seconds ago."""

    passed: bool
    age: float

    def __bool__(self) -> bool:
        return self.passed


# Evaluates an edge's guard or, if the second argument is True, whether any of its weights is above 0.
# It returns None if the result is unknown.
EdgeEvaluator = Callable[[Edge, bool], bool | RecordedGuardResult | None]


def build_explanation(
    model: GraphModel,
    heading: str,
    edge_infos: list[EdgeRuntimeInfo],
    freeze_remaining: float,
    evaluate: EdgeEvaluator,
) -> Explanation:
    """Format `edge_infos` as an `Explanation`. `freeze_remaining` is in seconds."""
    rows = []
    # Maps each priority group to the label of the edge that preempts the group's later edges.
    preempting_labels: dict[object, str] = {}
    for runtime_info in edge_infos:
        info = model.create_edge_info(runtime_info.edge)
        blockers = [f"frozen, {_format_remaining(freeze_remaining)}"] * (
            freeze_remaining > 0
        ) + _describe_constraints(model, runtime_info)
        priority_group = info.source, info.from_any, info.sort
        if priority_group in preempting_labels:
            blockers.append(f"outranked by {preempting_labels[priority_group]}, whose target is active")
        elif _preempts_later_edges(runtime_info, bool(blockers), evaluate):
            preempting_labels[priority_group] = format_trigger(model, info)
        is_open, reason = (
            (False, "; ".join(blockers)) if blockers else _evaluate_edge(model, runtime_info, evaluate)
        )
        source = info.source or "ANY"
        if info.from_any and info.source is not None:
            source += "/ANY"
        target = " | ".join(format_target(option) or "(stay)" for option in info.targets) or None
        rows.append(EdgeStatus(source, format_trigger(model, info), target, is_open, reason, info.where))
    return Explanation(heading, "" if rows else "No edge leads out of its active states.", rows)


def _preempts_later_edges(runtime_info: EdgeRuntimeInfo, closed: bool, evaluate: EdgeEvaluator) -> bool:
    """Return whether a `when` or `always` edge is selected although its target is already active."""
    edge = runtime_info.edge
    if runtime_info.is_noop and (not closed or (edge.from_any and edge.edge_type == "when")):
        with suppress(Exception):
            return edge.guard is None or bool(evaluate(edge, False))
    return False


def _describe_constraints(model: GraphModel, runtime_info: EdgeRuntimeInfo) -> list[str]:
    if runtime_info.edge.edge_type == "allow":  # `change_state` ignores edge constraints.
        return []
    constraints = ["no state is paused"] * (
        runtime_info.edge.stack_operation == "pop" and not runtime_info.paused_level_count
    )
    constraints += (
        [f"too early, {_format_remaining(runtime_info.not_before_remaining)}"]
        if runtime_info.not_before_remaining
        else []
    )
    constraints += (
        [f"cooling down, {_format_remaining(runtime_info.cooldown_remaining)}"]
        if runtime_info.cooldown_remaining
        else []
    )
    return constraints + [_describe_hold(model, *hold) for hold in runtime_info.blocking_holds]


def _describe_hold(model: GraphModel, node: Node, remaining: float, paused: bool) -> str:
    if paused:
        return f"held by {node.path}, which is paused"
    if callable(node.hold):
        return f"held by {node.path} until {format_function(model, node.hold, 'its condition')}"
    return f"held by {node.path}, {_format_remaining(remaining)}"


def _evaluate_edge(
    model: GraphModel, runtime_info: EdgeRuntimeInfo, evaluate: EdgeEvaluator
) -> tuple[bool, str]:
    """Return `(is_open, reason)` for an edge that no constraint closes."""
    edge = runtime_info.edge
    if edge.edge_type == "after" and runtime_info.seconds_until_due is None:
        return False, "its time has passed, and it was not taken"
    if runtime_info.is_noop:
        return False, "its target is active already"
    role = "condition" if edge.edge_type == "when" else "guard"
    label = format_function(model, edge.guard, role)
    guard = role if label == role else f"{role} {label}"
    value_name = "score" if edge.best else "weight"
    reasons = _describe_trigger(runtime_info)
    evaluations = [] if edge.guard is None else [(False, guard)]
    for is_weights, subject in evaluations + ([(True, f"a {value_name}")] if edge.options else []):
        try:
            result = evaluate(edge, is_weights)
        except Exception as error:
            # The guard probably reads `msg.data`, which only a real message has.
            if edge.edge_type == "on" and not is_weights:
                return True, f"{subject} decides; with no data it raised {_format_error(error)}"
            return False, f"{subject} raised {_format_error(error)}"
        if result is not None and not result:
            return (
                False,
                f"no {value_name} is above 0" if is_weights else f"{guard} {_format_guard_result(result)}",
            )
        if not is_weights:
            reasons.append(f"{guard} {_format_guard_result(result)}")
    return True, "; ".join(reasons) or "ready"


def _format_guard_result(result: bool | RecordedGuardResult | None) -> str:
    if result is None:
        return "has no verdict yet"
    text = "true" if result else "false"
    return f"was {text} {result.age:.1f} s ago" if isinstance(result, RecordedGuardResult) else f"is {text}"


def _describe_trigger(runtime_info: EdgeRuntimeInfo) -> list[str]:
    if runtime_info.seconds_until_due is not None:
        return [
            f"due in {_format_duration(runtime_info.seconds_until_due)}"
            if runtime_info.seconds_until_due
            else "due now"
        ]
    triggers = {
        "on": "its message",
        "allow": "change_state",
        "done": f"{runtime_info.edge.source.path} to finish",
        "always": "the next transition or message",
    }
    return (
        [f"waits for {triggers[runtime_info.edge.edge_type]}"]
        if runtime_info.edge.edge_type in triggers
        else []
    )


def _format_remaining(seconds: float) -> str:
    return "for good" if seconds == inf else f"{_format_duration(seconds)} left"


def _format_duration(seconds: float) -> str:
    return f"{max(round(seconds, 3), 0.001):.10g} s"


def _format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
