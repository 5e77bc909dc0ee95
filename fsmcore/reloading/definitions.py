"""Updating a module's classes and functions in place from their reloaded definitions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from enum import Enum
from numbers import Number
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from _fsmcore.errors import UsageError
from _fsmcore.services import MISSING
from fsmcore.class_annotations import get_class_annotations
from fsmcore.reloading.enums import merge_members

_FUNCTION_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__", "__dict__", "__doc__")


class DefinitionUpdater:
    """Updates classes and functions in place. They match by qualified name, so an alias matches nothing."""

    def __init__(self, module_name: str, undo: ExitStack) -> None:
        self._module_name, self._undo = module_name, undo
        self._updated: set[int] = set()
        self._enums: dict[type, type[Enum]] = {}  # Maps each reloaded Enum class to the original.
        self.classes: list[type] = []  # The classes that were updated.

    def merge(self, old: Any, new: Any, qualname: str) -> Any:
        """Update and return `old` if it is the earlier definition of `qualname`. Otherwise return `new`."""
        if type(new) in self._enums:
            return self._enums[type(new)](new._value_)
        if old is new or id(old) in self._updated or type(old) is not type(new):
            return new
        if not (self._is_defined_as(old, qualname) and self._is_defined_as(new, qualname)):
            return new
        if isinstance(new, type):
            self._update_class(old, new)
        elif not self._update_function(old, new):
            return new
        self._updated.add(id(old))
        return old

    def _is_defined_as(self, value: object, qualname: str) -> bool:
        if not isinstance(value, type | FunctionType):
            return False
        return (value.__module__, value.__qualname__) == (self._module_name, qualname)

    def _set_attribute(self, target: Any, name: str, value: Any) -> None:
        old_value = getattr(target, name)
        setattr(target, name, value)
        self._undo.callback(setattr, target, name, old_value)

    def _update_function(self, old: FunctionType, new: FunctionType) -> bool:
        """Copy the code of `new` to `old`. Return False if their globals or free variables differ."""
        if old.__globals__ is not new.__globals__ or old.__code__.co_freevars != new.__code__.co_freevars:
            return False
        for attribute in _FUNCTION_ATTRIBUTES:
            self._set_attribute(old, attribute, getattr(new, attribute))
        for cell, source in zip(old.__closure__ or (), new.__closure__ or (), strict=True):
            with suppress(ValueError):  # Reading an empty cell raises ValueError.
                self._set_attribute(cell, "cell_contents", source.cell_contents)
        return True

    def _update_class(self, old: type, new: type) -> None:
        if _get_slots(old) != _get_slots(new):
            raise UsageError(
                f"The slots of {new.__qualname__} have changed, which reload cannot apply to existing "
                "instances. Restart the application to change them."
            )
        for cell in _find_cells(vars(new)):
            with suppress(ValueError):
                if cell.cell_contents is new:  # This is the `__class__` cell that `super()` reads.
                    cell.cell_contents = old
        if old.__bases__ != new.__bases__:
            self._set_attribute(old, "__bases__", new.__bases__)
        old_attributes, new_attributes = dict(vars(old)), dict(vars(new))
        # This also undoes assignments to the class later in the source.
        self._undo.callback(_restore_class, old, old_attributes)
        if issubclass(old, Enum) and issubclass(new, Enum):
            new_attributes = merge_members(old, new, self._undo)
        for name, value in old_attributes.items():
            if (
                name not in new_attributes
                and not _is_internal(name, value)
                and _is_source_attribute(new, name, value)
            ):
                _store_attribute(old, name, MISSING)
        for name, value in new_attributes.items():
            if not _is_internal(name, old_attributes.get(name)):
                _store_attribute(
                    old, name, self.merge(old_attributes.get(name), value, f"{old.__qualname__}.{name}")
                )
        self.classes.append(old)
        if issubclass(old, Enum):
            self._enums[new] = old


def _get_slots(cls: type) -> set[str]:
    return {name for name, value in vars(cls).items() if isinstance(value, MemberDescriptorType)}


def _is_internal(name: str, value: object) -> bool:
    """Return whether the class attribute `name` is a slot, the hook cache or a shared state's write guard."""
    if name == "_fsmcore_hooks" or isinstance(value, MemberDescriptorType | GetSetDescriptorType):
        return True
    return isinstance(value, FunctionType) and value.__module__ == "_fsmcore.services"


def _is_source_attribute(new: type, name: str, value: object) -> bool:
    """Return whether the attribute `name`, which `new` lacks, came from the old source and not run time."""
    if hasattr(value, "__get__") or (name.startswith("__") and name.endswith("__")):
        return True
    if any(name in vars(base) for base in new.__mro__[1:]):
        return True
    if isinstance(value, Enum) and type(value).__qualname__ == new.__qualname__:  # An alias of a member.
        return True
    # The default of a numeric dataclass field. On a plain class, it may have been assigned at run time.
    is_field = isinstance(value, Number) and name in getattr(new, "__dataclass_fields__", ())
    return is_field and "ClassVar" not in str(get_class_annotations(new).get(name, "ClassVar"))


def _restore_class(cls: type, attributes: Mapping[str, object]) -> None:
    for name in {**vars(cls), **attributes}:
        if not _is_internal(name, vars(cls).get(name)):
            _store_attribute(cls, name, attributes.get(name, MISSING))


def _store_attribute(cls: type, name: str, value: object) -> None:
    if vars(cls).get(name, MISSING) is value:
        return
    if value is MISSING:
        type.__delattr__(cls, name)
    else:
        type.__setattr__(cls, name, value)


def _find_cells(members: Mapping[str, Any]) -> Iterator[CellType]:
    """Yield the closure cells of the methods in `members`, including wrapped methods."""
    queue, seen = list(members.values()), set()
    for member in queue:
        if id(member) in seen or isinstance(member, type | ModuleType):
            continue
        seen.add(id(member))
        if isinstance(member, FunctionType):
            for cell in member.__closure__ or ():
                yield cell
                with suppress(ValueError):
                    queue.append(cell.cell_contents)
        elif isinstance(member, property):
            queue += [member.fget, member.fset, member.fdel]
        elif hasattr(type(member), "__get__"):
            queue += [getattr(member, name, None) for name in ("__wrapped__", "func")]
