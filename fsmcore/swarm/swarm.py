"""`Swarm`: many entities of one class and graph, stored as rows of arrays."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from importlib.util import find_spec
from operator import index
from typing import TYPE_CHECKING, Any, Generic, SupportsIndex, TypeVar

from _fsmcore.core import World
from _fsmcore.errors import format_name_list
from _fsmcore.serialization.pickle_support import find_swarm
from _fsmcore.state import State, StateRef
from fsmcore.graph.graph import Graph

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

Member = TypeVar("Member")
MAX_CAPACITY, MAX_THREADS = 2**30, 256


class Swarm(Generic[Member]):
    """Up to `capacity` entities of the class `entity` that run `graph` in `world`, stored as array rows.

    The class's annotated float, int, bool and NumPy scalar fields become columns, and the graph's hooks are
    compiled to run over them. A member behaves as an ordinary entity would, if that entity's
    `change_state`, `tell` and `remove` calls were made as its hook returns.

    `threads` threads share each frame's work, with identical results. `compiled=False` runs the hooks in
    Python, for debugging. An unsupported feature raises `GraphError` here. Requires the `swarm` extra.
    """

    def __init__(
        self,
        world: World,
        entity: type[Member],
        graph: Graph[Member],
        *,
        capacity: int,
        threads: int = 1,
        compiled: bool = True,
    ) -> None:
        if find_spec("numpy") is None or (compiled and find_spec("numba") is None):
            raise ImportError(
                "A Swarm needs NumPy and Numba. Install them with: pip install 'fsmcore[swarm]'"
            )
        from _fsmcore.swarming import SwarmBackend
        from fsmcore.swarm.fields import Schema
        from fsmcore.swarm.views import create_view_class

        if not isinstance(world, World) or not isinstance(entity, type) or not isinstance(graph, Graph):
            raise TypeError(
                "A Swarm takes a World, an entity class and a Graph, in that order, not "
                f"{world!r}, {entity!r} and {graph!r}."
            )
        capacity, threads = (
            _validate_count("capacity", capacity, MAX_CAPACITY),
            _validate_count("threads", threads, MAX_THREADS),
        )
        self._world, self._entity, self._graph, self._schema = world, entity, graph, Schema(entity)
        self._compiled, self._threads = compiled, threads
        compile_hooks = None
        if compiled:
            from fsmcore.swarm.compiler.program import create_compiler

            compile_hooks = create_compiler(entity, self._schema.fields, threads)
        dtypes = {name: field.dtype for name, field in self._schema.fields.items()}
        self._backend = SwarmBackend(self, world, graph, dtypes, capacity, threads, compile_hooks)
        self._backend.attach_to_world(create_view_class(entity, self._backend.columns))

    _initialize = __init__  # unpickling calls this, because a subclass's constructor may take other arguments

    def _get_constructor_arguments(self) -> tuple[Any, ...]:
        options = {"capacity": self.capacity, "threads": self._threads, "compiled": self._compiled}
        return type(self), self._entity, self._graph, options

    def __reduce__(self) -> tuple[Any, ...]:
        internal_names = (
            "_world",
            "_entity",
            "_graph",
            "_schema",
            "_compiled",
            "_threads",
            "_backend",
            "__orig_class__",
        )
        attributes = {name: value for name, value in vars(self).items() if name not in internal_names}
        return find_swarm, (self._world, self._backend.index), attributes or None

    def __repr__(self) -> str:
        return f"<Swarm of {self._entity.__name__}: {len(self):,} of {self.capacity:,}>"

    def __len__(self) -> int:
        """Return the number of members."""
        return self._backend.count

    def __getitem__(self, field: str) -> NDArray[Any]:
        """Return the column of `field`: a writable array of length `capacity`, at a fixed address."""
        if not isinstance(field, str):
            raise TypeError(
                f"A swarm is indexed by a field's name, not {field!r}. For a member, use world[id]."
            )
        if field not in self._schema.fields:
            raise KeyError(self._schema.describe_unknown(field))
        return self._backend.columns[field][: self.capacity]

    def __setitem__(self, field: str, values: ArrayLike) -> None:
        """Write a whole column, so that `swarm["x"] += 1` works."""
        column = self[field]
        column[:] = self._schema.fields[field].check(values, self.capacity)

    __iter__ = None  # otherwise Python would iterate by calling `__getitem__` with integers

    def spawn(
        self, count: int, /, state: StateRef[Member] | None = None, **fields: ArrayLike
    ) -> NDArray[np.int64]:
        """Add members in `state`, or the graph's initial one, and return their ids.

        Each field is a number, or an array with one value per member. Other fields get the class's defaults,
        and a `default_factory` is called for each member. `__init__` is not called, so if the class has one,
        a field with no default is required; otherwise it is 0. If `capacity` would be exceeded, a value is
        invalid or a factory raises, the call raises and adds no members.
        """
        count = index(count)
        if count < 0:
            raise ValueError(f"count must be 0 or more, not {count!r}.")
        self._schema.refresh_defaults()
        declared, columns = self._schema.fields, self._backend.columns
        for name in fields.keys() - declared.keys():
            raise TypeError(self._schema.describe_unknown(name))
        field_values = {name: declared[name].check(values, count) for name, values in fields.items()}
        for name, array in field_values.items():
            if array.base is columns[name].base:
                field_values[name] = (
                    array.copy()
                )  # otherwise filling one column could change another's values
        count = min(count, sys.maxsize)
        if unset := [
            name for name, field in declared.items() if field.default is None and name not in field_values
        ]:
            field_values |= self._call_factories(unset, count, state)
        values = [(columns[name], field_values.get(name, field.default)) for name, field in declared.items()]

        def fill(rows: slice | NDArray[np.intp]) -> None:
            for column, value in values:
                column[rows] = value

        return self._backend.spawn(count, state, fill)

    def _call_factories(self, names: list[str], count: int, state: StateRef[Member] | None) -> dict[str, Any]:
        """Return values for the fields `names`, which have no constant default. Validate the spawn first."""
        fields = self._schema.fields
        if required := [name for name in names if fields[name].is_required]:
            raise TypeError(
                f"spawn needs a value for {format_name_list(required)}, because it does not call "
                f"{self._entity.__name__}.__init__. Pass each by keyword, or give it a default in the class."
            )
        self._backend.check_spawn(count, state)
        return {name: fields[name].create_defaults(count) for name in names}

    def rows(self, ids: Iterable[SupportsIndex | Member], *, missing: int | None = None) -> NDArray[np.int64]:
        """Return the row of each of `ids`.

        An id that is not a living member raises `UnknownEntityError`, or gives `missing` if that is set.
        """
        return self._backend.find_rows(ids, None if missing is None else index(missing))

    def mask(self, state: StateRef[Member]) -> NDArray[np.bool_]:
        """Return, for each row, whether it has a member that is in `state`, as defined by `is_in`."""
        return self._backend.get_state_mask(state)

    @property
    def ids(self) -> NDArray[np.int64]:
        """Each row's id, or -1 if it is free. It is read-only, and stays up to date."""
        return self._get_read_only_array("ids")

    @property
    def state(self) -> NDArray[np.int16]:
        """Each row's leaf, as an index into `states`, or -1 if the row is free. Read-only and up to date."""
        return self._get_read_only_array("state")

    @property
    def states(self) -> tuple[State[Member], ...]:
        """The graph's leaves, in declared order."""
        return self._backend.states

    @property
    def capacity(self) -> int:
        """The number of rows."""
        return self._backend.capacity

    @property
    def world(self) -> World:
        """The world that contains the members."""
        return self._world

    @property
    def graph(self) -> Graph[Member]:
        """The graph that the members run."""
        return self._graph

    def _get_read_only_array(self, name: str) -> NDArray[Any]:
        import numpy as np

        return np.asarray(memoryview(self._backend.arrays[name][: self.capacity].data).toreadonly())

    def _get_member_view(self, row: int, id: int) -> Member:
        from _fsmcore.swarming import get_member_machine

        view: Member = get_member_machine(self, row, id).owner
        return view


def _validate_count(name: str, value: int, maximum: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if not 1 <= index(value) <= maximum:
        raise ValueError(f"{name} must be from 1 to {maximum:,}, not {value!r}.")
    return index(value)
