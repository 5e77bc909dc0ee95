"""Keeping shared state instances through a reload, and restoring `services` after a failed one."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from _fsmcore.core import services
from _fsmcore.services import MISSING
from _fsmcore.state import State
from fsmcore.reloading.states import update_state


class ServiceUpdater:
    """Records the registry as it is before the source of the module `module_name` runs."""

    def __init__(self, module_name: str, undo: ExitStack) -> None:
        self._module_name, self._undo = module_name, undo
        self._factories, self._instances = services._factories.copy(), _get_instances()
        self._imported_modules = set(sys.modules)
        undo.callback(self._restore_registry)

    def merge(self, state: State[Any]) -> State[Any]:
        """Update and return the earlier shared instance if `state` replaced it. Otherwise return `state`."""
        cls = type(state)
        is_shared = cls.__module__ == self._module_name and services._get_stored_instance(cls) is state
        return self._update_instance(cls, state) if is_shared and cls in self._instances else state

    def update_instances(self, classes: Iterable[type]) -> None:
        """Give the shared instance of each of `classes` the attributes that a new one would have."""
        for cls in classes:
            if issubclass(cls, State) and cls in self._instances:
                self._update_instance(cls, services._create_instance(cls))

    def _update_instance(self, cls: type, new: State[Any]) -> State[Any]:
        old: State[Any] = self._instances[cls]
        if type(old) is not type(new):
            return new
        update_state(old, new, self._undo)
        _store_instance(cls, old)
        return old

    def _restore_registry(self) -> None:
        # A module that the source imported for the first time stays imported, and will not register again.
        new_modules = sys.modules.keys() - self._imported_modules
        for key in {*services._factories, *self._instances, *_get_instances()}:
            factory, old_factory = services._factories.get(key), self._factories.get(key)
            modules = {getattr(value, "__module__", None) for value in (key, factory)}
            if self._module_name not in modules and modules & new_modules:
                continue
            if old_factory is None:
                services._factories.pop(key, None)
            else:
                services._factories[key] = old_factory
            if key in self._instances or factory is not old_factory or self._module_name in modules:
                _store_instance(key, self._instances.get(key, MISSING))


def _get_instances() -> dict[Any, Any]:
    """Return every existing service instance by key. Shared states are stored on their classes."""
    classes: list[type] = [State]
    for cls in classes:
        classes += type.__subclasses__(cls)
    shared = {cls: services._get_stored_instance(cls) for cls in classes if "_fsmcore_hooks" in vars(cls)}
    return services._instances | {cls: state for cls, state in shared.items() if state is not MISSING}


def _store_instance(key: object, instance: object) -> None:
    if services._get_stored_instance(key) is not instance:
        services._prepare_instance(key, instance)
        services._store_instance(key, instance)
