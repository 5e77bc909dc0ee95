"""Matching the state instances of a reloaded module to the earlier ones, by their top-level variables."""

from __future__ import annotations

import sys
from collections.abc import Container
from contextlib import ExitStack
from itertools import takewhile
from types import ModuleType
from typing import Any

from _fsmcore.core import services
from _fsmcore.serialization.pickle_support import build_fingerprint
from _fsmcore.state import State, get_state_name
from _fsmcore.state_copy import get_state_attributes, set_state_attributes
from fsmcore.reloading.bindings import Bindings
from fsmcore.reloading.locations import Location, find_locations, group_locations


class StateMatcher:
    """Matches two states if one variable *defines* both: its only assignment is what creates the state.

    `definitions` are those of the previous reload, or None if the module has only been imported.
    """

    def __init__(
        self,
        module: ModuleType,
        bindings: Bindings,
        locations: dict[Location, Any],
        definitions: dict[str, State[Any]] | None,
        undo: ExitStack,
    ) -> None:
        self._module, self._bindings, self._undo = module, bindings, undo
        self._old_locations = group_locations(locations)
        self._is_inferred = definitions is None
        self._old = self._infer_definitions(locations) if definitions is None else definitions
        self._old_names = {(type(state), get_state_name(state)) for state in self._old.values()}
        self._new: dict[str, State[Any]] = {}
        # Maps `id(new)` to the new state and the state that `merge` returned for it.
        self._results: dict[int, tuple[State[Any], State[Any]]] = {}

    def merge(self, variable: str, new: State[Any], is_unreferenced: bool) -> State[Any]:
        """Return the earlier state of `variable`, updated from `new`, or `new` if there is no match."""
        if id(new) in self._results:  # A chained assignment, such as `a = b = Move()`, merges once.
            return self._results[id(new)][1]
        # A call such as `table.get(key)` may return an existing state, which its container refers to.
        is_created = is_unreferenced or self._bindings.is_constructor_call(variable, type(new))
        if not is_created or variable in self._bindings.reassigned:
            return new
        result = self._old.get(variable)
        if result is None or not self._is_same_state(variable, result, new):
            result = new
        update_state(result, new, self._undo)
        self._new[variable], self._results[id(new)] = result, (new, result)
        return result

    def get_definitions(self, assigned: Container[str]) -> dict[str, State[Any]]:
        """Return the state that each variable defines. A variable not in `assigned` keeps its old state."""
        earlier = {} if self._is_inferred else self._old
        return {name: state for name, state in earlier.items() if name not in assigned} | self._new

    def _infer_definitions(self, locations: dict[Location, Any]) -> dict[str, State[Any]]:
        """Map each state's first variable to it, except for states from `services` or other modules."""
        excluded = _find_imported_ids(self._module, locations)
        definitions = {}
        for location, value in locations.items():
            if len(location) == 1 and isinstance(value, State) and id(value) not in excluded:
                excluded.add(id(value))
                if services._get_stored_instance(type(value)) is not value:
                    definitions[str(location[0])] = value
        return definitions

    def _is_same_state(self, variable: str, old: State[Any], new: State[Any]) -> bool:
        if type(old) is not type(new):
            return False
        if get_state_name(old) != get_state_name(new) and (type(new), get_state_name(new)) in self._old_names:
            return False  # Two variables have been swapped.
        return not (self._is_inferred and self._may_have_been_alias(variable, old, new))

    def _may_have_been_alias(self, variable: str, old: State[Any], new: State[Any]) -> bool:
        """Return whether the new source creates another state for a second location that held `old`."""
        calls = self._bindings.calls
        for location in self._old_locations[id(old)]:
            root = str(location[0])
            if len(location) > 1:
                current_value = find_locations(self._module, [root]).get(location, old)
                if not any(current_value is state for state in (old, new, *self._new.values())):
                    return True
            elif calls.get(root) not in (None, calls.get(variable)) and (
                build_fingerprint(old) != build_fingerprint(new)
            ):
                return True
        return False


def _find_imported_ids(module: ModuleType, locations: dict[Location, Any]) -> set[int]:
    """Return the ids of objects that `module` may have taken from its dependencies' variables."""
    # An import moves its module to the end of sys.modules as it finishes, so dependencies come first.
    earlier = takewhile(lambda item: item[1] is not module, sys.modules.copy().items())
    dependencies = {
        dependency for name, dependency in earlier if type(dependency) is ModuleType and name != "__main__"
    }
    ids = {id(value) for dependency in dependencies for value in vars(dependency).copy().values()}
    ids |= {id(value) for location, value in locations.items() if id(vars(module)[str(location[0])]) in ids}
    for value in vars(module).values():
        if type(value) is ModuleType and value in dependencies:
            ids.update(map(id, find_locations(value, list(vars(value))).values()))
    return ids


def update_state(old: State[Any], new: State[Any], undo: ExitStack) -> None:
    """Copy the attributes of `new` to `old`, and register the inverse with `undo`."""
    if old is not new:
        undo.callback(_restore_attributes, old, _get_stored_attributes(old))
        if hasattr(old, "__setstate__"):  # It may store data outside the instance's attributes.
            undo.callback(set_state_attributes, old, get_state_attributes(old))
        set_state_attributes(old, get_state_attributes(new))


def _get_stored_attributes(state: State[Any]) -> dict[str, object]:
    stored: Any = object.__getstate__(state)
    in_dict, in_slots = stored if isinstance(stored, tuple) else (stored, None)
    return {**(in_dict or {}), **(in_slots or {})}


def _restore_attributes(state: State[Any], attributes: dict[str, object]) -> None:
    for name in _get_stored_attributes(state).keys() - attributes.keys():
        object.__delattr__(state, name)
    for name, value in attributes.items():
        object.__setattr__(state, name, value)
