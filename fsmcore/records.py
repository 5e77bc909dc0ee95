"""The public read-only records of a graph. Released pickles name this module, so it must not move."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class TargetInfo(NamedTuple):
    """A target of an edge, or the initial state of a parent state.

    Attributes:
        path: the state's path, or None for a `Pop` and for an option that does not change state.
        history: "shallow" or "deep" if it is entered through its history, which may have a `default`.
        value: the weight or score, in a `Choice` or a `Best`.
        stack_operation: "push" for a `Push`, and "pop" for a `Pop`.
    """

    path: str | None
    history: Literal["shallow", "deep"] | None = None
    default: str | None = None
    value: float | Callable[[Any], object] | None = None
    stack_operation: Literal["push", "pop"] | None = None


class StateInfo(NamedTuple):
    """One state of a graph. Other states are given by their paths.

    Attributes:
        state: the class or instance that was declared, or None for a bare name.
        included: whether its children come from an included graph, whose `buffers` it has.
        regions_first: whether it receives only the messages that none of its regions handles, as in XState.
        entry, exit: the entry and exit actions from a config.
    """

    name: str
    path: str
    state: Any
    parent: str | None
    children: tuple[str, ...]
    initial: TargetInfo | None
    parallel: bool
    final: bool
    included: bool
    regions_first: bool
    hold: float | Callable[[Any], object] | None
    buffers: tuple[tuple[Any, float], ...]
    entry: Callable[..., object] | None
    exit: Callable[..., object] | None


class EdgeInfo(NamedTuple):
    """One edge of a graph. States are given by their paths.

    Attributes:
        sort: the call that declares it: "allow", "on", "after", "when", "always" or "done".
        source: for an edge `from_any`, the state that includes its graph, or else None.
        trigger: the kind of `on`, the seconds or function of `after`, or the condition of `when`.
        targets: none for an action alone, one, or with `pick` the options of a `Choice` or a `Best`.
        cooldown_group: a number that is equal for the edges that share one cooldown.
        xstate: whether it exits and enters by XState's rules.
        fallback: whether it shares the timer of the `after` edge before it, and is tried after that.
        file, line: where it was declared.
    """

    sort: str
    source: str | None
    from_any: bool
    trigger: Any
    targets: tuple[TargetInfo, ...]
    pick: Literal["choice", "best"] | None
    guard: Callable[..., object] | None
    action: Callable[..., object] | None
    not_before: float
    cooldown: float
    cooldown_group: int | None
    force: bool
    reenter: bool
    xstate: bool
    fallback: bool
    file: str
    line: int
    clear_stack: bool = False

    @property
    def target(self) -> str | None:
        """The target's path. None for an action alone, a `Pop`, a `Choice` or a `Best`."""
        return self.targets[0].path if self.targets and self.pick is None else None

    @property
    def where(self) -> str:
        """The file and line of the declaration, as in "ai.py:12"."""
        return f"{self.file}:{self.line}"
