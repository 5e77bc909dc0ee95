"""Executing new source in a module's namespace, as one transaction.

Machines, graphs and other modules hold the objects of the first execution. So as the new source binds each
variable, the old object takes the new one's contents and stays in the variable.
"""

from __future__ import annotations

import ast
import sys
from collections import UserDict
from contextlib import ExitStack
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from _fsmcore.state import State
from fsmcore.reloading.bindings import Bindings
from fsmcore.reloading.definitions import DefinitionUpdater
from fsmcore.reloading.graphs import GraphMatcher, Lineages
from fsmcore.reloading.locations import find_locations
from fsmcore.reloading.services import ServiceUpdater
from fsmcore.reloading.states import StateMatcher


class _Execution(NamedTuple):
    """The record of a successful reload, for the next one. After a plain import it has to be inferred."""

    spec: object  # The module's `__spec__`, which `importlib.reload` replaces.
    variables: list[str]  # Ordered by last assignment.
    states: dict[str, State[Any]]
    lineages: Lineages


_executions: WeakKeyDictionary[ModuleType, _Execution] = WeakKeyDictionary()


def execute_source(module: ModuleType, source: str) -> None:
    """Execute `source` in `module` and update the module's objects, or raise and restore them."""
    filename = module.__file__ or module.__name__
    code = compile(source, filename, "exec", dont_inherit=True)
    with ExitStack() as undo:
        namespace = _Namespace(module, Bindings(ast.parse(source, filename)), undo)
        exec(code, vars(module), namespace)
        _executions[module] = namespace.commit()
        undo.pop_all()


class _Namespace(UserDict[str, Any]):
    """A module's variables while its new source runs."""

    def __init__(self, module: ModuleType, bindings: Bindings, undo: ExitStack) -> None:
        self.data, self._module, self._bindings = vars(module), module, bindings
        self._old_variables = self.data.copy()
        self._assigned: dict[str, None] = {}  # Used as an ordered set.
        undo.callback(self._restore_variables)
        previous = _executions.get(module)
        if previous is not None and previous.spec is not module.__spec__:
            previous = None
        variables = self._old_variables if previous is None else previous.variables
        locations = find_locations(module, [name for name in variables if name not in bindings.reassigned])
        self._definitions = DefinitionUpdater(module.__name__, undo)
        self._services = ServiceUpdater(module.__name__, undo)
        self._states = StateMatcher(module, bindings, locations, previous.states if previous else None, undo)
        self._graphs = GraphMatcher(module, locations, previous.lineages if previous else None, undo)
        # How many references the interpreter holds during an assignment depends on its version.
        self._baseline_references = 0
        exec("probe = object()", {}, self)

    def __setitem__(self, name: str, value: Any) -> None:
        reference_count = sys.getrefcount(value)
        if not self._baseline_references:
            self._baseline_references = reference_count
            return
        if issubclass(type(value), State):
            is_unreferenced = reference_count <= self._baseline_references + (name in self._bindings.chained)
            value = self._states.merge(name, self._services.merge(value), is_unreferenced)
        elif name not in self._bindings.redefined:
            value = self._definitions.merge(self._old_variables.get(name), value, name)
        self.data[name] = value
        self._assigned.pop(name, None)
        self._assigned[name] = None

    def commit(self) -> _Execution:
        """Apply the updates that need the whole source to have run, and return the reload's record."""
        self._services.update_instances(self._definitions.classes)
        variables = [name for name in self._assigned if name not in self._bindings.reassigned]
        states = self._states.get_definitions(self._assigned)
        # Graphs are replaced last, because replacement cannot be undone.
        lineages = self._graphs.replace_all(find_locations(self._module, variables))
        return _Execution(self._module.__spec__, list(self._assigned), states, lineages)

    def _restore_variables(self) -> None:
        for name in self.data.keys() - self._old_variables.keys():
            del self.data[name]
        self.data.update(self._old_variables)
