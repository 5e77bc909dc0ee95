"""Edge targets other than plain states: stack operations and choices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, Generic, SupportsFloat

from _fsmcore.state import History, Owner, StateRef, check_callback, get_state_name


class Push(Generic[Owner]):
    """A target that pauses the active states and enters `state` over them, as `push_state` does.

    With `clear_stack=True` on the edge, the states that were already paused exit first.
    """

    __module__ = "fsmcore"

    def __init__(self, state: StateRef[Owner] | History[Owner]) -> None:
        self.state: StateRef[Owner] | History[Owner] = state

    def __repr__(self) -> str:
        return f"Push({_format_target(self.state)})"


class Pop:
    """A target that exits the active states and resumes the level below them, as `pop_state` does.

    The edge is closed while nothing is paused. With `clear_stack=True` on the edge, it resumes the bottom
    level.
    """

    __module__ = "fsmcore"

    def __repr__(self) -> str:
        return "Pop()"


class Options(Generic[Owner]):
    """Base class for a set of targets, each with a number or a `function(owner)` that returns one."""

    _value_name = "value"

    # The key type is Any because Mapping is invariant in it, and keys mix classes, names and histories.
    def __init__(self, options: Mapping[Any, float | Callable[[Owner], SupportsFloat]], /) -> None:
        if not isinstance(options, Mapping):
            raise TypeError(f"{type(self).__name__} takes a dict of {self._value_name}s, not {options!r}.")
        if not options:
            raise ValueError(f"{type(self).__name__} needs at least one target.")
        self._options = [(target, self._validate_value(target, value)) for target, value in options.items()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(_format_target(target) for target, _ in self._options)})"

    def _validate_value(self, target: object, value: Any) -> float | Callable[[Owner], SupportsFloat]:
        subject = f"The {self._value_name} of {_format_target(target)!r}"
        if callable(value):
            check_callback(value, subject, ("owner",))
            function: Callable[[Owner], SupportsFloat] = value
            return function
        if not isinstance(value, SupportsFloat):
            raise TypeError(f"{subject} must be a number or a function of the owner, not {value!r}.")
        number = float(value)
        if isinstance(self, Choice) and not 0 <= number < inf:
            raise ValueError(f"{subject} must be finite, and 0 or more, not {value!r}.")
        if number != number:
            raise ValueError(f"{subject} must be a number, not {value!r}.")
        return number


class Choice(Options[Owner]):
    """A target drawn by weight, from `fsm.random()`: `Choice({Slam: 3, Beam: lambda boss: boss.rage})`.

    If no weight is above 0, the edge is not taken.
    """

    __module__ = "fsmcore"
    _value_name = "weight"


class Best(Options[Owner]):
    """The target with the highest score, or the first on a tie: `Best({Eat: hunger, Sleep: tiredness})`.

    If no score is above 0, the edge is not taken.
    """

    __module__ = "fsmcore"
    _value_name = "score"


def _format_target(target: object) -> str:
    return (
        repr(target) if target is None or isinstance(target, History | Push | Pop) else get_state_name(target)
    )
