"""Conversion of classes to the paths stored in a snapshot, and lookup of those paths in loaded modules."""

import sys
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, Flag
from functools import cached_property
from types import MemberDescriptorType, ModuleType
from typing import Any

from _fsmcore.errors import SnapshotError
from _fsmcore.serialization.pickle_support import get_name_target, normalize_module_name
from _fsmcore.state import State, get_state_name

_HEAP_TYPE_FLAG = 1 << 9
_SPECIAL_SLOTS = ("__dict__", "__weakref__")


def get_class_path(cls: type) -> str:
    """Return the `module:qualname` path that identifies `cls` in a snapshot."""
    return f"{normalize_module_name(getattr(cls, '__module__', ''))}:{cls.__qualname__}"


def get_slot_names(cls: type) -> tuple[str, ...]:
    """Return the attribute names that `cls` and its bases declare in `__slots__`."""
    return tuple(
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, value in vars(base).items()
        if isinstance(value, MemberDescriptorType) and name not in _SPECIAL_SLOTS
    )


def is_named_tuple(cls: type) -> bool:
    """Return whether `cls` is a named tuple whose instances have no `__dict__`."""
    return issubclass(cls, tuple) and hasattr(cls, "_make") and not cls.__dictoffset__


def is_plain_dataclass(cls: type) -> bool:
    """Return whether `cls` is a dataclass without a built-in or extension base class, such as `list`."""
    return hasattr(cls, "__dataclass_fields__") and all(
        base.__flags__ & _HEAP_TYPE_FLAG and not isinstance(vars(base).get("__new__"), type(len))
        for base in cls.__mro__
        if base is not object and base.__module__ != "typing"
    )


def is_instantiable(cls: type) -> bool:
    """Return whether loading a save may instantiate the state class `cls`.

    The library's subclasses of `State` are excluded, because they call objects stored in their attributes.
    """
    return cls is State or cls.__module__.partition(".")[0] not in ("fsmcore", "_fsmcore")


def check_types(types: Any) -> list[type]:
    """Validate the `types` argument of `restore`, and return it as a list."""
    if isinstance(types, type | str):
        raise TypeError(f"types must be a list of classes, not {types!r}.")
    classes = [] if types is None else list(types)
    for cls in classes:
        if not isinstance(cls, type):
            raise TypeError(f"types must be a list of classes, but it contains {cls!r}.")
    return classes


def check_attribute(cls: type, name: object, value: object) -> None:
    """Reject a dunder or non-string `name`, and a class `value` that would shadow a method of `cls`.

    Such an attribute would let a save file choose what the application or the core calls.
    """
    if not isinstance(name, str) or (name.startswith("__") and name.endswith("__")):
        raise SnapshotError(f"{name!r} is not the name of an attribute")
    if isinstance(value, type):
        shadowed = getattr(cls, name, None)
        if callable(shadowed) and not isinstance(shadowed, type):
            raise SnapshotError(f"the attribute {name!r} would hide a method of {cls.__name__}")


def _list_subclasses(root: type) -> list[type]:
    """Return `root` and all its subclasses, with each class's direct subclasses in definition order."""
    classes, seen = [root], {id(root)}
    for base in classes:
        subclasses: list[type] = type.__subclasses__(base)
        classes += [cls for cls in subclasses if id(cls) not in seen]
        seen.update(map(id, subclasses))
    return classes


def _find_exported_class(path: str) -> type | None:
    """Return the class at `path` in a loaded module, or None. Bypass `__getattr__`, which may import."""
    module, _, qualname = path.partition(":")
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        if issubclass(type(found), ModuleType):
            found = object.__getattribute__(found, "__dict__").get(name)
        else:
            found = vars(found).get(name) if issubclass(type(found), type) else None
    return found if issubclass(type(found), type) else None


class ClassFinder:
    """A resolver of the class paths in one save. It never imports a module."""

    def __init__(
        self,
        get_used_classes: Callable[[], Iterable[type]],
        named_classes: Mapping[tuple[str, str | None], type],
        types: list[type],
    ) -> None:
        self._get_used_classes, self._named_classes = get_used_classes, named_classes
        # The classes are also keyed by qualified name alone, in case they have moved to another module.
        self._allowed_classes = {cls.__qualname__: cls for cls in types} | {
            get_class_path(cls): cls for cls in types
        }
        self._class_cache: dict[str, type] = {}
        self._validated_classes: dict[tuple[int, object], bool] = {}
        self._dataclass_fields: dict[type, list[Any]] = {}

    def find_state_class(self, path: str, name: str) -> type:
        """Return the state class with the class path `path` and the state name `name`.

        A module reload or a class factory can give several classes one path. The lookup order is: the class
        that the module exports, the class last saved, a class that the machines use, and the newest class.
        """
        exported = _find_exported_class(path)
        if exported is not None and issubclass(exported, State):
            return exported
        key = (path, name)
        found = (
            self._named_classes.get(key)
            or self._used_state_classes.get(key)
            or self._loaded_state_classes.get(key)
        )
        if found := found or self._used_state_classes.get((path.partition(":")[2], name)):
            return found
        raise SnapshotError(
            f"the state {name!r} no longer exists: no class {path} is loaded. "
            "Import its module, or keep the class defined."
        )

    def find_class(self, path: str) -> type:
        """Return the class at `path`: an Enum, or a class used as a message kind or as a value."""
        found = self._find_allowed_class(path) or self._class_cache.get(path)
        if found is None:
            found = (
                self._named_classes.get((path, None))
                or _find_exported_class(path)
                or self._find_newest_class(path)
            )
            if found is None:
                raise SnapshotError(f"no class {path} is loaded. Import its module, or keep it defined.")
            self._class_cache[path] = found
        return found

    def find_enum_member(self, path: str, key: object) -> Enum:
        """Return the member of the Enum at `path`. `key` is its name, or the bits of a Flag value."""
        cls = self.find_class(path)
        if not issubclass(cls, Enum):
            raise SnapshotError(f"the class {path} is not an Enum")
        if type(key) is int and issubclass(cls, Flag):
            return cls(key)
        if type(key) is not str or key not in cls._member_map_:
            raise SnapshotError(f"{cls.__name__} no longer has the member {key!r}")
        return cls._member_map_[key]

    def require_allowed_class(self, path: str, is_expected_type: Callable[[type], bool]) -> type:
        """Return the class at `path` if the application allows it and it satisfies `is_expected_type`."""
        cls = self._find_allowed_class(path)
        if cls is None:
            name = path.rpartition(":")[2].rpartition(".")[2]
            raise SnapshotError(
                f"the save contains an instance of {path}. To allow loading it, add the class to `types`: "
                f"restore(..., types=[{name}])."
            )
        if (id(cls), is_expected_type) not in self._validated_classes:
            if not is_expected_type(cls) or issubclass(cls, State):
                raise SnapshotError(f"{path} is no longer the type of class that was saved")
            self._validated_classes[id(cls), is_expected_type] = True
        return cls

    def fill_default_fields(self, cls: Any, saved: object) -> dict[str, Any]:
        """Validate the `saved` fields of the dataclass `cls`, and add defaults for the missing ones."""
        if not isinstance(saved, dict):
            raise SnapshotError(f"the fields of a {cls.__name__} must be a dict, not {type(saved).__name__}")
        for name, value in saved.items():
            check_attribute(cls, name, value)
        dataclasses = sys.modules["dataclasses"]
        if cls not in self._dataclass_fields:
            self._dataclass_fields[cls] = [field for field in dataclasses.fields(cls) if field.init]
        for field in self._dataclass_fields[cls]:
            if field.name in saved:
                continue
            if field.default is not dataclasses.MISSING:
                saved[field.name] = field.default
            elif field.default_factory is not dataclasses.MISSING:
                saved[field.name] = field.default_factory()
            else:
                raise SnapshotError(
                    f"a saved {cls.__name__} has no {field.name!r}. Give that field a default."
                )
        return saved

    def _find_allowed_class(self, path: str) -> type | None:
        if not isinstance(path, str):
            raise SnapshotError(f"a class's name must be a str, not {type(path).__name__}")
        bound_class = get_name_target(path)
        if isinstance(bound_class, type):
            return bound_class
        return self._allowed_classes.get(path) or self._allowed_classes.get(path.partition(":")[2])

    def _find_newest_class(self, path: str) -> type | None:
        qualname = path.partition(":")[2]
        return next(
            (cls for cls in self._classes_by_qualname.get(qualname, ()) if get_class_path(cls) == path), None
        )

    @cached_property
    def _classes_by_qualname(self) -> dict[str, list[type]]:
        classes: dict[str, list[type]] = {}
        for cls in reversed(_list_subclasses(object)):
            classes.setdefault(type.__getattribute__(cls, "__qualname__"), []).append(cls)
        return classes

    @cached_property
    def _used_state_classes(self) -> dict[tuple[str, str], type]:
        """The state classes that the machines use, keyed by state name with path or qualified name."""
        return {
            (key, get_state_name(cls)): cls
            for cls in self._get_used_classes()
            for key in (get_class_path(cls), cls.__qualname__)
        }

    @cached_property
    def _loaded_state_classes(self) -> dict[tuple[str, str], type]:
        """The newest loaded state class for each class path and state name."""
        return {(get_class_path(cls), get_state_name(cls)): cls for cls in _list_subclasses(State)}
