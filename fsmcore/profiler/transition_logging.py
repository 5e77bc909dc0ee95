"""An observer that writes transitions to `logging`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from _fsmcore.core import StateMachine
from _fsmcore.errors import NotInWorldError
from _fsmcore.state import get_state_name

if TYPE_CHECKING:
    from logging import Logger


INFO = 20  # This duplicates `logging.INFO`, because `logging` is slow to import.


def log_transitions(
    fsm: StateMachine[Any, Any],
    source: object,
    target: object,
    *,
    logger: Logger | None = None,
    level: int = INFO,
) -> None:
    """Log one transition. Register it as an observer with `world.observe(log_transitions)`.

    The default is the logger "fsmcore" at INFO. Use `functools.partial` to pass another `logger` or `level`.
    """
    import logging

    logger = logger or logging.getLogger("fsmcore")
    if not logger.isEnabledFor(level):
        return
    from _fsmcore.terminal_text import escape_unprintable
    from fsmcore.profiler.formatting import format_transition

    prefix = type(fsm.owner).__name__
    with suppress(NotInWorldError):
        prefix = f"{fsm.world.time:.3f}s {prefix} {fsm.id}"
    source_name, target_name = (
        None if state is None else get_state_name(state) for state in (source, target)
    )
    line = f"{prefix}: {format_transition(source_name, target_name)}"
    if isinstance(fsm, StateMachine) and fsm.message is not None:  # A swarm member has no `message`.
        kind = fsm.message.kind
        line += f" on {kind.__name__ if isinstance(kind, type) else get_state_name(kind)!r}"
    logger.log(level, "%s", escape_unprintable(line))
