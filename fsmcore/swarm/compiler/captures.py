"""The values that a compiled hook captures, apart from its arguments: columns, globals and attributes."""

from __future__ import annotations

import builtins
from collections.abc import Mapping
from enum import EnumType
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from _fsmcore.state import State
from _fsmcore.swarming import CapturedValue, CapturedValueSet, get_kind_code
from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.hook_types import Constant
from fsmcore.swarm.fields import Field

MAX_TUPLE_LENGTH = 256  # of a tuple


class Column(NamedTuple):
    """A field, with its position among the columns."""

    number: int
    name: str
    dtype: np.dtype[Any]


class Capture:
    """One value from outside a hook."""

    def __init__(self, captured: CapturedValue) -> None:
        self.captured, self.constant = captured, Constant(self)
        self.symbol: tuple[int, int, int] | None = None  # its key, family and index, if it is compiled in
        self.items: list[Capture] = []


class CaptureTable:
    """All the captures of one program, without duplicates. `previous` is the table that it replaces."""

    def __init__(self, entity: type, fields: Mapping[str, Field], previous: CaptureTable | None) -> None:
        self.entity, self.captured_values = entity, CapturedValueSet()
        self.columns = {
            name: Constant(Column(number, f"{entity.__name__}.{name}", field.dtype))
            for number, (name, field) in enumerate(fields.items())
        }
        # A number whose class has changed gets a union type, so that changing back compiles nothing.
        self._number_classes: dict[str, tuple[type | str, ...]] = {}
        if previous is not None:
            self._number_classes = previous._number_classes
            for capture in previous._captures_by_key.values():
                if len(capture.captured.observed_classes) > 1:
                    self._number_classes[capture.captured.name] = capture.captured.observed_classes
        self.symbols: list[object] = []
        self._captures_by_key: dict[tuple[int, object], Capture] = {}

    def capture_value(self, value: object, name: str, on_state: bool = False) -> Capture:
        """A value that nothing can replace."""
        if (id(value), on_state) not in self._captures_by_key:
            self._add((id(value), on_state), CapturedValue(None, value, name, on_state=on_state))
        return self._captures_by_key[id(value), on_state]

    def capture_member(
        self, parent: Capture, key: str | int, name: str | None = None, is_item: bool = False
    ) -> Capture:
        """An attribute, or an item. Raises `UnsupportedError` if there is none."""
        name = name or (f"{parent.captured.name}[{key}]" if is_item else f"{parent.captured.name}.{key}")
        if (id(parent), key) not in self._captures_by_key:
            try:
                captured = CapturedValue(
                    parent.captured, key, name, is_item, isinstance(parent.captured.value, State)
                )
            except LookupError:
                raise UnsupportedError(
                    f"{name} does not exist yet. Define it before the swarm is made"
                ) from None
            self._add((id(parent), key), captured)
        return self._captures_by_key[id(parent), key]

    def capture_global(self, function: FunctionType, name: str) -> Capture:
        """A global or a builtin."""
        names = function.__globals__ if name in function.__globals__ else vars(builtins)
        return self.capture_member(self.capture_value(names, "globals"), name, name, is_item=True)

    def capture_closure_variable(self, function: FunctionType, name: str) -> Capture:
        """A variable of an enclosing function."""
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        return self.capture_member(self.capture_value(cell, name), "cell_contents", name)

    def capture_super(self, cls: type, instance: Capture) -> Capture:
        """What `super()` is in a method of `cls`."""
        instance.captured.pinned, on_state = (
            True,
            instance.captured.on_state or isinstance(instance.captured.value, State),
        )
        if (id(instance), cls) not in self._captures_by_key:
            self._add(
                (id(instance), cls),
                CapturedValue(None, super(cls, instance.captured.value), "super()", on_state=on_state),
            )
        return self._captures_by_key[id(instance), cls]

    def prepare_for_use(self, capture: Capture, as_state: bool = False) -> None:
        """Prepare for a hook to use a capture's value. Raises `UnsupportedError` for one that it cannot."""
        captured, value = capture.captured, capture.captured.value
        if captured.category == "array" and not captured.on_state:
            raise UnsupportedError(
                f"{captured.name} is an array that is global or in a closure. Make it an attribute of a state"
            )
        if captured.category == "array" and (
            type(value) not in (np.ndarray, np.memmap, np.recarray) or not value.ndim
        ):
            raise UnsupportedError(
                f"{captured.name} is a {value.ndim}-D {type(value).__name__}. Use a plain array, or a number"
            )
        if captured.category == "tuple":
            if len(value) > MAX_TUPLE_LENGTH:
                raise UnsupportedError(
                    f"{captured.name} has more than {MAX_TUPLE_LENGTH} items. Make it an array on a state"
                )
            capture.items = [self.capture_member(capture, index, is_item=True) for index in range(len(value))]
            for item in capture.items:
                self.prepare_for_use(item)
        elif captured.category == "object" and value is not None:
            if not isinstance(value, type | State):
                raise UnsupportedError(
                    f"{captured.name} is a {type(value).__name__}. Use numbers, tuples or a state's arrays"
                )
            self._assign_symbol(capture)
        elif captured.category == "kind" and (
            as_state or captured.parent is None or isinstance(captured.parent.value, EnumType)
        ):
            self._assign_symbol(capture)

    def _assign_symbol(self, capture: Capture) -> None:
        if capture.symbol is None:
            value, capture.captured.pinned = capture.captured.value, True
            index = next(
                (position for position, symbol in enumerate(self.symbols) if symbol is value),
                len(self.symbols),
            )
            self.symbols[index : index + 1] = [value]
            key, family = (-1 - index, 0) if isinstance(value, State) else get_kind_code(value)
            capture.symbol = (key, family, index)

    def _add(self, key: tuple[int, object], captured: CapturedValue) -> None:
        captured.accept_classes(self._number_classes.get(captured.name, ()))
        self._captures_by_key[key] = Capture(captured)
        self.captured_values.add(captured)
