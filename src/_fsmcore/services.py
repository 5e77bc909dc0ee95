"""`Services`: a registry of lazily created singletons, including the shared instance of each state class."""

from __future__ import annotations

from _thread import RLock
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar, overload
from weakref import WeakValueDictionary

from _fsmcore.errors import ServiceError, SharedStateError
from _fsmcore.state import State

T = TypeVar("T")

MISSING: Any = object()

# Maps the `id` of each shared state instance that a graph declares to the tracker of the machines in it.
occupancy_trackers: WeakValueDictionary[int, Any] = WeakValueDictionary()


def _format_key(key: object) -> str:
    return key.__name__ if isinstance(key, type) else repr(key)


def _is_state_class(key: object) -> bool:
    return isinstance(key, type) and issubclass(key, State)


def _is_abstract(cls: type) -> bool:
    return bool(getattr(cls, "__abstractmethods__", None) or getattr(cls, "_is_protocol", False))


class Services:
    """A thread-safe registry of singletons, each of which is created on first use."""

    def __init__(self) -> None:
        self._instances: dict[Hashable, Any] = {}
        self._factories: dict[Hashable, Callable[[], Any]] = {}
        self._keys_being_created: list[Hashable] = []
        self._overridden_keys: list[object] = []
        self._lock = RLock()

    # `key` is a Callable because mypy rejects an abstract class or a protocol where it expects `type[T]`.
    @overload
    def get(self, key: Callable[..., T], /) -> T: ...
    @overload
    def get(self, key: Hashable, /) -> Any: ...
    def get(self, key: Hashable, /) -> Any:
        """Return the instance for `key`, creating it on first use. State classes need no registration."""
        try:
            return self._instances[key]
        except KeyError:
            pass
        return self._get_or_create_locked(key)

    def register(self, key: Hashable, factory: Callable[[], object] | None = None) -> None:
        """Register `factory` as the function that creates the instance for `key`. It defaults to `key`.

        `key` may be an abstract class or a protocol. Registering it again discards its existing instance.
        """
        constructor: Any = key if factory is None else factory
        if not callable(constructor) or (isinstance(constructor, type) and _is_abstract(constructor)):
            raise TypeError(
                f"{_format_key(constructor)} cannot be called to make a service. "
                f"Pass a concrete class or a function: register({_format_key(key)}, factory)."
            )
        with self._lock:
            self._factories[key] = constructor
            self._store_instance(key, MISSING)

    def register_all(self, base: type, *modules: ModuleType) -> None:
        """Register every concrete subclass of `base` that `modules` define, unless it is registered."""
        if not modules or not all(isinstance(module, ModuleType) for module in modules):
            raise TypeError("register_all needs the imported modules to search: register_all(Base, module).")
        with self._lock:
            for module in modules:
                for cls in vars(module).values():
                    defined_here = isinstance(cls, type) and cls.__module__ == module.__name__
                    if defined_here and base in cls.__mro__[1:] and not _is_abstract(cls):
                        self._factories.setdefault(cls, cls)

    @contextmanager
    def override(self, key: Hashable, obj: T) -> Iterator[T]:
        """Make `get(key)` return `obj` inside a `with` block. It is meant for tests."""
        with self._lock:
            previous = self._get_stored_instance(key)
            self._store_instance(key, obj)
            self._overridden_keys.append(key)
        try:
            yield obj
        finally:
            with self._lock:
                self._store_instance(key, previous)
                self._overridden_keys.remove(key)

    def _get_or_create_locked(self, key: Hashable) -> Any:
        with self._lock:
            service = self._get_stored_instance(key)
            return self._create_and_store(key) if service is MISSING else service

    def _create_and_store(self, key: Hashable) -> Any:
        if key in self._keys_being_created:
            cycle = " -> ".join(
                map(_format_key, [*self._keys_being_created[self._keys_being_created.index(key) :], key])
            )
            raise ServiceError(f"Services need each other: {cycle}. Get one of them later, where it is used.")
        self._keys_being_created.append(key)
        try:
            service = self._create_instance(key)
        finally:
            self._keys_being_created.pop()
        self._prepare_instance(key, service)
        self._store_instance(key, service)
        return service

    def _create_unshared_state(self, cls: type) -> Any:
        """Create a per-machine instance of a `shared = False` class, using its factory if it has one."""
        return self.get(cls) if cls in self._overridden_keys else self._create_instance(cls)

    def _prepare_instance(self, key: Any, service: Any) -> None:
        """Initialize a new `service` before it becomes visible to other threads. Subclasses override this."""

    def _create_instance(self, key: Any) -> Any:
        if key in self._factories:
            return self._factories[key]()
        if not _is_state_class(key):
            raise ServiceError(
                f"{_format_key(key)} is not registered. Call register({_format_key(key)}) first."
            )
        try:
            return key()
        except TypeError as error:
            error.add_note(
                f"fsmcore: if {key.__name__} takes arguments, use an instance of it, or "
                f"services.register({key.__name__}, lambda: {key.__name__}(...))."
            )
            raise

    def _get_stored_instance(self, key: Any) -> Any:
        return self._instances.get(key, MISSING)

    def _store_instance(self, key: Any, service: Any) -> None:
        if service is MISSING:
            self._instances.pop(key, None)
        else:
            self._instances[key] = service


def _check_occupancy(state: State[Any], name: str) -> None:
    tracker = occupancy_trackers.get(id(state))
    if tracker is not None:
        tracker.check_assignment(name)


def guard_shared_instances(
    cls: Any, get_key: Callable[[Any], type | None], get_instance: Callable[[Any], object]
) -> None:
    """Make the shared instances of `cls` reject assignments that would affect other machines.

    An instance for which `get_key` returns a key rejects all assignments, and is pickled as a call to
    `get_instance(key)`.
    """
    base_setattr, base_delattr, base_reduce = cls.__setattr__, cls.__delattr__, cls.__reduce_ex__

    def check_assignment(state: State[Any], name: str) -> None:
        if get_key(state) is not None:
            raise SharedStateError(
                f"Cannot change {name!r} on {type(state).__name__}: every machine shares this one instance. "
                "Keep the data on the owner, or set `shared = False` on the class to give each machine "
                "an instance of its own."
            )
        _check_occupancy(state, name)

    def __setattr__(self: State[Any], name: str, value: object) -> None:
        check_assignment(self, name)
        base_setattr(self, name, value)

    def __delattr__(self: State[Any], name: str) -> None:
        check_assignment(self, name)
        base_delattr(self, name)

    def __reduce_ex__(self: State[Any], protocol: int) -> Any:
        return base_reduce(self, protocol) if get_key(self) is None else (get_instance, (get_key(self),))

    for method in (__setattr__, __delattr__, __reduce_ex__):
        type.__setattr__(cls, method.__name__, method)
