"""`State`, state references, and the validation that runs when a state class is defined."""

from __future__ import annotations

from enum import Enum
from functools import partialmethod
from itertools import pairwise
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, SupportsIndex, TypeAlias

from _fsmcore.names import ClassName
from _fsmcore.serialization.pickle_support import reduce_state
from _fsmcore.signatures import find_call_error, find_method_error
from _fsmcore.spelling import build_alias_table, find_misspelt_hook, is_similar_word

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from _fsmcore.core import Batch, Message

    Owner = TypeVar("Owner", contravariant=True, default=Any)
else:
    from typing import TypeVar

    Owner = TypeVar("Owner", contravariant=True)

# In the order of the enum in hooks/hook_cache.pxd.
_HOOK_PARAMETERS = {
    "enter": ("owner",),
    "exit": ("owner",),
    "update": ("owner", "dt"),
    "fixed_update": ("owner", "dt"),
    "on_message": ("owner", "msg"),
    "pause": ("owner",),
    "resume": ("owner",),
    "run": ("owner",),
    "update_batch": ("batch", "dt"),
    "restored": ("owner",),
}
HOOK_NAMES = tuple(_HOOK_PARAMETERS)
_HOOK_ALIASES = build_alias_table(HOOK_NAMES)

# Code object flags, duplicated here because `inspect` is slow to import.
_CO_GENERATOR, _CO_COROUTINE, _CO_ASYNC_GENERATOR = 0x20, 0x80, 0x200


class State(Generic[Owner]):
    """The base class of states. Override only the hooks that you need; the others have no cost.

    A class used as a state has one instance, which all machines share, so store data on the owner, which
    is passed to the hooks. Set `shared = False` to give each machine its own instance.

    Attributes:
        name: the name used for lookup and display. It defaults to the class name.
        shared: True for one instance shared by all machines, or False for one instance per machine.
        interval: the seconds between `update` calls. 0 means every frame.
        restart_on_load: whether an unfinished `run` may be saved. It restarts from the top after loading.
    """

    __slots__ = ()

    if TYPE_CHECKING:
        name: str
    else:
        name = ClassName()
    shared: ClassVar[bool] = True
    interval: float = 0.0
    restart_on_load: bool = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherited = next(vars(base)["name"] for base in cls.__mro__ if "name" in vars(base))
        if "name" not in vars(cls) and isinstance(inherited, str | Enum):
            cls.name = ClassName()  # type: ignore[assignment]
        _check_spelling(cls)
        _check_hooks(cls)
        _check_settings(cls)

    def __repr__(self) -> str:
        return f"<state {get_state_name(self)}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return reduce_state(self) or super().__reduce_ex__(protocol)

    def enter(self, owner: Owner, /) -> None:
        """Called when the state becomes active."""

    def exit(self, owner: Owner, /) -> None:
        """Called when the state is exited, exactly once for each `enter`."""

    def update(self, owner: Owner, dt: float, /) -> None:
        """Called once per frame, or once every `interval` seconds, with the elapsed seconds in `dt`."""

    def fixed_update(self, owner: Owner, dt: float, /) -> None:
        """Called once for each physics step."""

    def on_message(self, owner: Owner, msg: Message, /) -> bool | None:
        """Called with each message. Return true, or change state, to mark `msg` as handled."""
        return False

    def pause(self, owner: Owner, /) -> None:
        """Called when another state is pushed over this one."""

    def resume(self, owner: Owner, /) -> None:
        """Called when the state above this one is popped."""

    async def run(self, owner: Owner, /) -> object:
        """A coroutine that starts after `enter`, runs in game time, and is closed before `exit`."""

    def update_batch(self, batch: Batch[Owner], dt: float, /) -> None:
        """Called once per frame with the `batch` of all of a world's entities that are in this state."""

    def restored(self, owner: Owner, /) -> None:
        """Called instead of `enter` when `restore` makes the state active."""


StateRef: TypeAlias = State[Owner] | type[State[Owner]] | str | Enum


class History(Generic[Owner]):
    """A transition target that re-enters `state` with the child that was active when it last exited.

    With `deep=True`, the active descendants at every level are restored. If `state` has never exited,
    `default` is entered, or its initial child if `default` is None.
    """

    __module__ = "fsmcore"

    def __init__(
        self, state: StateRef[Owner], *, deep: bool = False, default: StateRef[Owner] | None = None
    ) -> None:
        self.state: StateRef[Owner] = state
        self.deep = deep
        self.default: StateRef[Owner] | None = default

    def __repr__(self) -> str:
        return f"History({get_state_name(self.state)}{', deep=True' if self.deep else ''})"


def name_to_string(name: object) -> str:
    """Convert `name` to a plain `str`. For an Enum member that is not a string, use its `name`."""
    if isinstance(name, str):
        return str.__str__(name)
    return name.name if isinstance(name, Enum) else str(name)


def get_state_name(ref: object) -> str:
    """Return the name of `ref`, which is a state instance, a state class or a name."""
    if isinstance(ref, type):
        name = getattr(ref, "name", None)
        return name_to_string(name) if isinstance(name, str | Enum) else ref.__name__
    return name_to_string(ref if isinstance(ref, str | Enum) else getattr(ref, "name", type(ref).__name__))


def _get_code_flags(function: object) -> int:
    return getattr(getattr(function, "__code__", None), "co_flags", 0)


def is_async_or_generator(function: object) -> bool:
    """Return whether calling `function` only creates a generator or a coroutine, without running its body."""
    return bool(_get_code_flags(function) & (_CO_GENERATOR | _CO_COROUTINE | _CO_ASYNC_GENERATOR))


def check_callback(function: object, label: str, parameters: tuple[str, ...] | None = None) -> None:
    """Raise TypeError if `function` is not callable, is async or a generator, or rejects its arguments.

    `label` is the subject of the error message. `parameters` names the positional arguments of each call.
    """
    if not callable(function):
        raise TypeError(f"{label} must be a function, not {function!r}.")
    if is_async_or_generator(function):
        raise TypeError(
            f"{label} must be a plain function: the body of {function!r} would never run. "
            "For work that waits, call world.start(...) from it."
        )
    if parameters is not None and (reason := find_call_error(function, len(parameters))):
        name = getattr(function, "__qualname__", None) or repr(function)
        arguments = f"({', '.join(parameters)})" if parameters else "no arguments"
        raise TypeError(f"{label} is called with {arguments}, which {name} cannot take: {reason}.")


def check_method(cls: type, name: str, parameters: tuple[str, ...]) -> None:
    """Raise TypeError if the method `name` of `cls` rejects the positional arguments `parameters`."""
    if reason := find_method_error(cls, name, len(parameters)):
        arguments = ", ".join(parameters)
        raise TypeError(
            f"{cls.__name__}.{name} is called with ({arguments}), which it cannot take: {reason}. "
            f"Define it as {name}(self, {arguments}), or rename it if it is a helper."
        )


def _overrides_hook(cls: type, hook: str) -> bool:
    return getattr(cls, hook) is not getattr(State, hook)


def _check_spelling(cls: type) -> None:
    for base in cls.__mro__:
        if base is not cls and issubclass(base, State):
            continue
        for name, value in vars(base).items():
            if not name.startswith("_") and name not in _HOOK_PARAMETERS:
                _check_attribute_name(cls, name, value)


def _check_attribute_name(cls: type, name: str, value: object) -> None:
    is_method = isinstance(value, classmethod | partialmethod) or (
        callable(value) and hasattr(type(value), "__get__")
    )
    hook = _HOOK_ALIASES.get(name.replace("_", "").lower()) if is_method or callable(value) else None
    if hook is None and is_method:
        hook = find_misspelt_hook(name, HOOK_NAMES)
    if (
        hook is None
        or _overrides_hook(cls, hook)
        or (is_similar_word(name) and _is_helper_method(cls, name, hook))
    ):
        return
    raise TypeError(
        f"{cls.__name__}.{name} would never be called as a hook: the hook is named {hook!r}. Rename it to "
        f"{hook}. If it is a helper, rename it to _{name}, or define {hook} too, which may be empty."
    )


def _is_helper_method(cls: type, name: str, hook: str) -> bool:
    """Return whether the method `name` rejects the arguments of `hook`, or another method refers to it."""
    if find_method_error(cls, name, len(_HOOK_PARAMETERS[hook])):
        return True
    return any(
        key != name and _refers_to(value, name) for base in cls.__mro__ for key, value in vars(base).items()
    )


def _refers_to(value: object, name: str) -> bool:
    """Return whether a function or code object, a function that it wraps, or its nested code uses `name`."""
    if type(value) is CodeType:
        return name in value.co_names or any(_refers_to(constant, name) for constant in value.co_consts)
    if type(value) is FunctionType:
        return _refers_to(value.__code__, name) or _refers_to(vars(value).get("__wrapped__"), name)
    return False


def _check_hooks(cls: type) -> None:
    for hook, parameters in _HOOK_PARAMETERS.items():
        function = getattr(cls, hook)
        if function is getattr(State, hook):
            continue
        flags = _get_code_flags(function)
        if hook != "run" and is_async_or_generator(function):
            raise TypeError(
                f"{cls.__name__}.{hook} is {'a generator' if flags & _CO_GENERATOR else 'async'}, so its "
                "body would never run. Make it a plain method, and do the waiting in "
                "`async def run(self, owner)`."
            )
        if hook == "run" and flags and not flags & _CO_COROUTINE and not _may_return_coroutine(function):
            raise TypeError(f"{cls.__name__}.run must be `async def`, with `await` in place of any `yield`.")
        check_method(cls, hook, parameters)


def _may_return_coroutine(function: Any) -> bool:
    """Return whether `function`, which is not `async def`, can return a value that is not a constant."""
    from dis import get_instructions  # slow to import

    opnames = [instruction.opname for instruction in get_instructions(function)]
    opnames_before_return = [
        previous_name for previous_name, name in pairwise(opnames) if name == "RETURN_VALUE"
    ]
    return not is_async_or_generator(function) and any("CONST" not in name for name in opnames_before_return)


def _check_settings(cls: type[State[Any]]) -> None:
    if isinstance(cls.interval, int | float) and not 0 <= cls.interval <= 1e9:
        raise ValueError(f"{cls.__name__}.interval must be from 0 to 10**9 seconds, not {cls.interval!r}.")
    if isinstance(cls.interval, str):
        raise TypeError(f"{cls.__name__}.interval must be a number of seconds, not {cls.interval!r}.")
    if not cls.shared and _overrides_hook(cls, "update_batch"):
        raise TypeError(
            f"{cls.__name__} has update_batch, which is one call for all of its entities, but shared = False "
            "gives each machine its own instance. Remove shared = False, and keep the data in arrays by slot."
        )


class NamedState(State[Any]):
    """A state without hooks, created for a name that a graph declares without a class or an instance."""

    def __init__(self, name: str | Enum) -> None:
        self.name = name_to_string(name)
