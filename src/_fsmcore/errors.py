"""The exception classes, and helpers that format their messages."""

from collections.abc import Iterable


class FsmError(Exception):
    """The base class of fsmcore's errors. Invalid arguments raise a plain TypeError or ValueError."""


class UnknownStateError(FsmError, LookupError):
    """No state has the requested name."""


class TransitionError(FsmError):
    """The graph or the stack depth limit rejected a transition. The machine is unchanged."""


class TransitionLoopError(TransitionError):
    """A chain of transitions exceeded the limit, and the remaining ones were discarded."""


class GraphError(FsmError):
    """A graph is invalid, or was modified after a machine started to use it."""


class UndeclaredStateError(GraphError, TransitionError):
    """The target of a transition is not declared in the machine's strict graph."""


class AmbiguousStateError(GraphError, UnknownStateError):
    """A class or name matches several nodes of a graph, so a path is required."""


class SharedStateError(FsmError, AttributeError):
    """An attribute was assigned on a state instance that machines share."""


class NotInWorldError(FsmError):
    """The operation requires a world, but the machine is not in one."""


class UnknownEntityError(FsmError, KeyError):
    """`world[id]` found no entity with that id."""

    __str__ = FsmError.__str__  # `KeyError.__str__` would quote the message.


class UsageError(FsmError, RuntimeError):
    """A call is invalid at the time that it was made, such as `world.update` during a frame."""


class TaskCancelledError(FsmError):
    """The result of a cancelled `Task` was requested."""


class ServiceError(FsmError):
    """A service is not registered, or has a circular dependency."""


class SnapshotError(FsmError):
    """A world or machine cannot be saved now, or a snapshot cannot be restored. Nothing was modified."""


def format_name_list(names: Iterable[str], max_count: int = 12) -> str:
    """Format up to `max_count` quoted `names` for an error message, followed by a count of the rest."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:max_count]) + (
        f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    )


def format_name_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Suggest the closest match for `name` in `known_names`, or list them if none is close."""
    from difflib import get_close_matches

    # Only a prefix is compared, because difflib takes quadratic time or more in the length of a name.
    folded = {known_name.casefold()[:100]: known_name for known_name in known_names}
    if nearest := get_close_matches(name.casefold()[:100], folded, n=1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"The known names are {format_name_list(folded.values())}." if folded else "No names are known."


for _error in (FsmError, *FsmError.__subclasses__(), TransitionLoopError, *GraphError.__subclasses__()):
    _error.__module__ = "fsmcore"  # Tracebacks and pickles then use the public module name.
