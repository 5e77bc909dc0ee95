"""The fields of an entity class, which become a swarm's columns."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import MISSING
from types import FunctionType, MemberDescriptorType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike, NDArray

from _fsmcore.core import Entity
from _fsmcore.errors import GraphError, format_name_suggestion
from _fsmcore.swarming import get_class_version
from fsmcore.class_annotations import get_class_annotations

_DTYPES = {float: np.float64, int: np.int64, bool: np.bool_}
# By a column's dtype kind: the dtype kinds that it accepts, and their description in error messages.
_ACCEPTED_KINDS = {"f": "biuf", "i": "biu", "u": "biu", "b": "b"}
_KIND_DESCRIPTIONS = {"f": "numbers", "i": "integers", "u": "integers", "b": "booleans"}


class Field(NamedTuple):
    """The definition of one column."""

    name: str
    dtype: np.dtype[Any]
    default: Any  # None if it has a factory or is required
    default_factory: Callable[[], Any] | None = None

    @property
    def is_required(self) -> bool:
        """Whether only `__init__`, which a swarm does not call, would give it a value."""
        return self.default is None and self.default_factory is None

    def create_defaults(self, count: int) -> Any:
        """Return the default, or an array of `count` results of `default_factory`."""
        if self.default_factory is None:
            return self.default
        values = [self.default_factory() for _ in range(count)]
        if self.dtype == np.uint64:  # NumPy would convert a mix of small and large integers to floats
            return np.array([self.check(value, 1).item() for value in values], self.dtype)
        return self.check(values, count)

    def check(self, values: ArrayLike, count: int) -> NDArray[Any]:
        """Validate `values`, a scalar or `count` numbers, and return them as an array of `dtype`."""
        array = np.asarray(values)
        if array.ndim and array.shape != (count,):
            raise ValueError(f"{self.name} needs a scalar or {count:,} values, not the shape {array.shape}.")
        if array.dtype == self.dtype or not array.size:
            return array
        if array.dtype.kind not in _ACCEPTED_KINDS[self.dtype.kind]:
            actual = array.dtype if array.ndim else repr(values)
            raise TypeError(
                f"{self.name} holds {_KIND_DESCRIPTIONS[self.dtype.kind]} ({self.dtype}), not {actual}."
            )
        if self.dtype.kind in "iu" and not np.can_cast(array.dtype, self.dtype):
            limits = np.iinfo(self.dtype)
            if int(array.min()) < limits.min or int(array.max()) > limits.max:
                raise ValueError(f"{self.name} holds {self.dtype}, from {limits.min:,} to {limits.max:,}.")
        return array.astype(self.dtype)


class Schema:
    """The fields of one swarm. Names and dtypes are fixed, and defaults are refreshed from the class."""

    def __init__(self, entity: type) -> None:
        self._entity = entity
        self._checked_version = self._defaults_version = get_class_version(entity)
        self._declared = _find_dtypes(entity)
        self.fields = {name: _create_field(entity, name, dtype) for name, dtype in self._declared.items()}

    def check_columns(self) -> None:
        """Raise `GraphError` if a reload or a patch has made a field incompatible with its column."""
        version = get_class_version(self._entity)
        if version and version == self._checked_version:
            return
        self._declared = _find_dtypes(self._entity)
        for name, field in self.fields.items():
            dtype = self._declared.get(name, field.dtype)
            is_property = isinstance(getattr(self._entity, name, None), property)
            if is_property or not np.can_cast(dtype, field.dtype):
                raise GraphError(
                    f"{field.name} is now {'a property' if is_property else dtype}, but the swarm stores it "
                    f"as {field.dtype}. To keep the change, remove the members and create a new swarm."
                )
        self._checked_version = version

    def refresh_defaults(self) -> None:
        """Reload the defaults if the class has changed. A deleted field keeps its last default."""
        version = get_class_version(self._entity)
        if version and version == self._defaults_version:
            return
        self.check_columns()
        for name, field in list(self.fields.items()):
            if name in self._declared:
                self.fields[name] = _create_field(self._entity, name, field.dtype)
            elif field.is_required:
                self.fields[name] = field._replace(default=field.dtype.type(0))
        self._defaults_version = version

    def describe_unknown(self, name: str) -> str:
        """Return the error message for the field `name`, which has no column."""
        if name in _find_dtypes(self._entity):
            return (
                f"{self._entity.__name__}.{name} was added after this swarm was created, so it has no "
                "column. Create a new swarm."
            )
        return (
            f"{self._entity.__name__} has no field {name!r}. "
            f"{format_name_suggestion(name, list(self.fields))} "
            "A field is annotated in the class as float, int, bool or a NumPy scalar."
        )


def _find_dtypes(entity: type) -> dict[str, np.dtype[Any]]:
    """Return the dtype of each field of `entity`, with inherited fields first."""
    if getattr(entity, "handle_message", Entity.handle_message) is not Entity.handle_message:
        raise GraphError(
            f"{entity.__name__} overrides handle_message, which a swarm cannot call. "
            "Move it to the `on_message` of a state that contains all the others."
        )
    for name in "__setattr__", "__getattribute__":
        if isinstance(getattr(entity, name), FunctionType):
            raise GraphError(f"{entity.__name__} has a {name}, which a swarm would bypass. Use a property.")
    dtypes = {}
    for cls in reversed(entity.__mro__):
        for name, annotation in get_class_annotations(cls).items():
            dtype = _resolve_dtype(annotation, cls)
            if dtype is not None and not isinstance(getattr(entity, name, None), property):
                _check_field(entity, name, dtype)
                dtypes[name] = dtype
    return dtypes


def _check_field(entity: type, name: str, dtype: np.dtype[Any]) -> None:
    label = f"{entity.__name__}.{name}"
    if name in ("id", "world", "fsm", "state"):
        raise GraphError(f"A swarm uses the name {name!r} itself. Rename {label}.")
    if dtype.kind not in "biu" and dtype not in (np.float32, np.float64):
        raise GraphError(f"{label} is a {dtype}, which a swarm cannot store. Use float or np.float32.")


def _resolve_dtype(annotation: object, cls: type) -> np.dtype[Any] | None:
    if isinstance(annotation, str):
        # The module of a script that `runpy` ran is not in `sys.modules`.
        namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        try:
            annotation = eval(annotation, {"np": np, "numpy": np, **namespace})
        except Exception:  # an annotation that only the type checker can resolve is not a numeric type
            return None
    if get_origin(annotation) is Annotated:
        return _resolve_dtype(get_args(annotation)[0], cls)
    for attribute_name in "__supertype__", "__value__":  # of a NewType, and of a type alias
        if hasattr(annotation, attribute_name):
            return _resolve_dtype(getattr(annotation, attribute_name), cls)
    if not isinstance(annotation, type):
        return None
    if issubclass(annotation, np.bool_ | np.number):
        return np.dtype(annotation)
    return np.dtype(_DTYPES[annotation]) if annotation in _DTYPES else None


def _create_field(entity: type, name: str, dtype: np.dtype[Any]) -> Field:
    field = Field(f"{entity.__name__}.{name}", dtype, None)
    declared = getattr(entity, "__dataclass_fields__", {}).get(name)
    default = MISSING if declared is None else declared.default
    for cls in entity.__mro__:
        if name in vars(cls) and not isinstance(vars(cls)[name], MemberDescriptorType):  # skips `__slots__`
            default = getattr(entity, name)
            break
        if declared is not None and name in get_class_annotations(cls):
            break  # a dataclass deletes the attribute of a field with a factory; ignore a base's default
    if default is not MISSING:
        try:
            return field._replace(default=field.check(default, 1).item())
        except (TypeError, ValueError) as error:
            raise GraphError(f"{error} Change its default.") from None
    if declared is not None and declared.default_factory is not MISSING:
        return field._replace(default_factory=declared.default_factory)
    return field if _has_initializer(entity) else field._replace(default=dtype.type(0))


def _has_initializer(entity: type) -> bool:
    """Return whether an ordinary instance would run an `__init__` that may assign fields."""
    classes = [cls for cls in entity.__mro__ if cls not in Entity.__mro__]
    # `typing` gives a protocol a placeholder `__init__`.
    return any("__init__" in vars(cls) and not vars(cls).get("_is_protocol") for cls in classes)
