"""Labels for edges, functions and durations, used in diagrams and reports."""

from __future__ import annotations

import ast
import dis
import linecache
from functools import lru_cache
from math import inf
from types import FunctionType
from typing import Any

from _fsmcore.state import name_to_string
from fsmcore.graph.model import GraphModel
from fsmcore.records import EdgeInfo, TargetInfo

MAX_LAMBDA_LENGTH = 60


def format_edge(model: GraphModel, edge: EdgeInfo) -> str:
    """Format `edge` in UML notation, `trigger [guard] / action`, followed by its options."""
    parts = [format_trigger(model, edge)]
    if edge.guard is not None:
        parts.append(f"[{format_function(model, edge.guard, 'guard')}]")
    if edge.action is not None:
        parts.append(f"/ {format_function(model, edge.action, 'action')}")
    options = [f"not before {format_seconds(edge.not_before)}"] if edge.not_before else []
    options += [f"cooldown {format_seconds(edge.cooldown)}"] if edge.cooldown else []
    options += ["force"] * edge.force + ["reenter"] * edge.reenter + ["clear stack"] * edge.clear_stack
    options += ["push"] * (
        edge.pick is None and any(target.stack_operation == "push" for target in edge.targets)
    )
    if options:
        parts.append(f"({', '.join(options)})")
    return " ".join(parts)


def format_trigger(model: GraphModel, edge: EdgeInfo) -> str:
    """Format the trigger of `edge`, such as "hit" or "after 2 s"."""
    if edge.sort == "on":
        return format_kind(edge.trigger)
    if callable(edge.trigger):
        role = "delay" if edge.sort == "after" else "condition"
        return f"{edge.sort} {format_function(model, edge.trigger, role)}"
    return f"after {format_seconds(edge.trigger)}" if edge.sort == "after" else edge.sort


def format_target(target: TargetInfo) -> str | None:
    """Return the path of `target`, wrapped in its stack operation. None if it has neither."""
    if target.stack_operation is None:
        return target.path
    return f"{target.stack_operation.title()}({target.path or ''})"


def format_kind(kind: object) -> str:
    """Format the message kind `kind`."""
    return kind.__name__ if isinstance(kind, type) else name_to_string(kind)


def format_seconds(seconds: float) -> str:
    """Format the duration `seconds` with its unit."""
    return "forever" if seconds == inf else f"{float(seconds):g} s"


def format_function(model: GraphModel, function: object, role: str) -> str:
    """Return the config name, `__name__` or lambda body of `function`, falling back to `role`."""
    if (reference := model.get_config_reference(function)) is not None:
        return _format_config_reference(reference)
    if isinstance(function, FunctionType) and function.__name__ == "<lambda>":
        return _get_lambda_source(function) or role
    return str(getattr(function, "__name__", role))


def _format_config_reference(reference: Any) -> str:
    if isinstance(reference, list):
        return ", ".join(map(_format_config_reference, reference))
    if isinstance(reference, str):
        return reference
    params = ", ".join(f"{name}={value!r}" for name, value in (reference.get("params") or {}).items())
    return f"{reference['type']}({params})" if params else str(reference["type"])


def _get_lambda_source(function: FunctionType) -> str | None:
    """Return the source of the body of the lambda `function`, or None if it is unavailable.

    Of several lambdas on one line, this selects the innermost whose body spans the most instructions.
    """
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    candidates = _find_lambda_bodies("".join(lines)).get(code.co_firstlineno, [])
    instructions = dis.get_instructions(code)
    spans = [instruction.positions for instruction in instructions if instruction.opname != "RETURN_VALUE"]
    starts = [(span.lineno, span.col_offset) for span in spans if span and span.end_col_offset]

    def score_body(body: ast.expr) -> tuple[int, int, int]:
        first: Any = body.lineno, body.col_offset
        last: Any = body.end_lineno, body.end_col_offset
        return sum(first <= start < last for start in starts), body.lineno, body.col_offset

    body = max(candidates, key=score_body, default=None)
    if body is None or not score_body(body)[0]:  # The file is missing, or was edited after the import.
        return None
    source = "".join(lines[body.lineno - 1 : body.end_lineno]).encode()
    text = source[body.col_offset : body.end_col_offset].decode(errors="replace")
    if body.end_lineno != body.lineno:
        text = ast.unparse(body)  # This joins the lines and drops comments.
    return text if len(text) <= MAX_LAMBDA_LENGTH else text[: MAX_LAMBDA_LENGTH - 3] + "..."


@lru_cache(maxsize=8)
def _find_lambda_bodies(source: str) -> dict[int, list[ast.expr]]:
    """Return the bodies of the lambdas in `source`, keyed by the first line of each lambda."""
    bodies: dict[int, list[ast.expr]] = {}
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return bodies
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            bodies.setdefault(node.lineno, []).append(node.body)
    return bodies
