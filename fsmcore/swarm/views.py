"""Member views, which `world[id]` returns: instances of the entity class whose fields map to a row."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter, index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from _fsmcore.core import Entity
from _fsmcore.errors import UsageError
from _fsmcore.swarming import ColumnDescriptor, MemberMachine


class _MemberMethods:
    """Replaces the `Entity` methods that need an ordinary machine. Follows the user's classes in the MRO."""

    __slots__ = ()
    fsm: MemberMachine

    def change_state(self, state: Any, *, clear_stack: bool = False) -> None:
        """Exit the current state and enter `state`."""
        self.fsm.change_state(state)

    def tell(self, receiver: Any, kind: Any, data: Any = None, *, delay: float = 0.0) -> Any:
        """Send a message from this member, now or after `delay` seconds."""
        return self.fsm.tell(receiver, kind, data, delay=delay)

    def revert(self) -> bool:
        """Raise `UsageError`, because a member stores no previous state."""
        raise UsageError("A swarm's member stores no previous state. Record the previous state in a field.")


_ENTITY_MEMBER_METHODS = type(
    "_EntityCalls", (_MemberMethods, Entity), {}
)  # a base that `super()` reaches before `Entity`


class View:
    """The base class of member views. It precedes the user's class in the MRO."""

    __slots__ = ()
    fsm: MemberMachine

    id = property(attrgetter("fsm.id"), doc="The member's entity id in its world.")
    world = property(attrgetter("fsm.world"), doc="The world that contains the member's swarm.")

    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(getattr(type(self), name, None), "__set__") or name == "fsm":
            raise AttributeError(
                f"{type(self).__name__} has no field {name!r}, and a swarm's member stores only fields. "
                "Annotate it in the class as float, int or bool."
            )
        object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, View) and self.fsm == other.fsm

    def __hash__(self) -> int:
        return hash(self.fsm)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.fsm, "owner")


def create_view_class(entity: type, columns: Mapping[str, NDArray[Any]]) -> type:
    """Create the subclass of `entity` for the views of one swarm."""
    namespace: dict[str, object] = {
        name: ColumnDescriptor(column, _create_converter(f"{entity.__name__}.{name}", column.dtype))
        for name, column in columns.items()
    }
    if getattr(entity, "__repr__", None) is object.__repr__:
        namespace["__repr__"] = lambda view: f"<{entity.__name__}, member {view.id} of a swarm>"
    namespace |= {
        "__module__": entity.__module__,
        "__qualname__": entity.__qualname__,
        "__doc__": entity.__doc__,
    }
    user_bases = () if entity in (Entity, object) else (entity,)
    methods_base = _ENTITY_MEMBER_METHODS if issubclass(entity, Entity) else _MemberMethods
    return type(entity.__name__, (View, *user_bases, methods_base), namespace)


def _create_converter(name: str, dtype: np.dtype[Any]) -> Callable[[Any], Any]:
    """Return a function that converts a value to `dtype` as a compiled hook does.

    An int wraps at 64 bits, and raises `OverflowError` if it does not fit a narrower field.
    """

    def convert(value: Any) -> Any:
        if isinstance(value, bool | np.bool_):
            return value
        if dtype.kind in "iu" and hasattr(value, "__index__"):
            if dtype.itemsize < 8 and not np.iinfo(dtype).min <= index(value) <= np.iinfo(dtype).max:
                raise OverflowError(f"{name} holds {dtype}, and {value} is out of its range.")
            return np.uint64(index(value) % 2**64).astype(dtype)
        if dtype.kind == "f" and hasattr(value, "__float__"):
            return float(value)
        raise TypeError(f"{name} holds {dtype}, and cannot take {value!r}.")

    return convert
