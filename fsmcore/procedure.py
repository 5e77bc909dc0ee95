"""`Procedure`: a state machine that runs a sequence of steps."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic

from _fsmcore.core import ProcedureBase, check_unsubscripted
from _fsmcore.signatures import find_call_error
from _fsmcore.state import State, check_callback, is_async_or_generator

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Owner = TypeVar("Owner", default=Any)
else:
    from typing import TypeVar

    Owner = TypeVar("Owner")


class FunctionStep(State[Any]):
    """A state that runs `function` as a procedure step, and has the function's name."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self.restart_on_load = getattr(function, "restart_on_load", False)

    async def run(self, owner: Any, /) -> None:
        result = self.function(owner)
        if isinstance(result, Generator | AsyncGenerator) and not isinstance(result, Awaitable):
            raise TypeError(f"The step {self.name} returned a generator. Make it `async def`.")
        # A result with `done` is a Task or a future, which runs independently of the step.
        if isinstance(result, Awaitable) and not hasattr(result, "done"):
            await result


class Procedure(ProcedureBase[Owner], Generic[Owner]):
    """A state machine that runs `steps` in order, such as a patcher, a tutorial or a cutscene.

    A step is a state, or a plain or async `function(owner)`. It advances by itself when its `run`, or the
    function, returns; any other step calls `next()`. A step that raises stays current, and the exception
    goes to `on_failed(owner, exc)` if that is set. After the last step, `on_finished(owner)` is called.

    Pushing a state over a step pauses the procedure. `next`, `back` and `retry` exit that state and the step.
    `seed` seeds `random` while the procedure is not in a world.
    """

    def __init__(
        self,
        steps: Iterable[State[Owner] | type[State[Owner]] | Callable[[Owner], object]],
        owner: Owner | None = None,
        *,
        on_finished: Callable[[Owner], object] | None = None,
        on_failed: Callable[[Owner, Exception], object] | None = None,
        seed: int = 0,
    ) -> None:
        if on_finished is not None:
            check_callback(on_finished, "on_finished", ("owner",))
        if on_failed is not None:
            check_callback(on_failed, "on_failed", ("owner", "exc"))
        states = [_convert_to_state(step) for step in steps]
        self._on_finished = on_finished
        self._on_failed = on_failed
        super().__init__(owner, states[0] if states else None, seed=seed)
        self._declare_steps(states)


def _convert_to_state(step: Any) -> State[Any] | type[State[Any]]:
    if isinstance(step, State) or (isinstance(step, type) and issubclass(step, State)):
        return step
    check_unsubscripted(step)
    if not callable(step) or isinstance(step, type | Enum):
        raise TypeError(
            f"A step is a State instance, a State class or a function of the owner, not {step!r}."
        )
    from inspect import iscoroutinefunction  # Imported lazily, because `inspect` is slow to import.

    if is_async_or_generator(step) and not iscoroutinefunction(step):
        raise TypeError(
            f"The step {step.__name__} is a generator, so its body would never run. "
            "Make it `async def`, with `await` in place of each `yield`."
        )
    if reason := find_call_error(step, 1):
        raise TypeError(f"A step is called with (owner), which {step!r} cannot take: {reason}.")
    return FunctionStep(step)
