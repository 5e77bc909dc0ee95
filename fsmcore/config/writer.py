"""Writing a graph as a config."""

from __future__ import annotations

import inspect
import json
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from math import inf
from typing import Any

from _fsmcore.errors import GraphError
from _fsmcore.state_copy import get_state_attributes
from fsmcore.config.state_tree import escape_key
from fsmcore.graph.model import GraphModel
from fsmcore.records import EdgeInfo, StateInfo, TargetInfo


def build_config(model: GraphModel) -> dict[str, Any]:
    """Return a config for `model`. A loaded graph that is unedited returns a copy of its original."""
    config: dict[str, Any] = deepcopy(model.config or _Writer(model).config)
    return config


class _Writer:
    def __init__(self, model: GraphModel) -> None:
        self._model = model
        self._values_by_name: dict[str, object] = {}  # The entries that `names` needs to load the config.
        self._events: dict[str, object] = {}
        self._cooldown_group_sizes = Counter(edge.cooldown_group for edge in model.edges)
        self._tables: dict[str | None, dict[str, Any]] = {path: {} for path in model.states_by_path}
        self._histories: dict[TargetInfo, str] = {}
        self.config = self._tables[None]
        self.config["id"] = model.name
        for path, state in model.states_by_path.items():
            self._add_structure(path, state)
        for path, state in model.states_by_path.items():
            self._add_behaviour(path, state)
        if kinds := [name for name, kind in self._events.items() if type(kind) is not str]:
            _get_or_create_meta(self.config)["kinds"] = kinds

    def _create_error(self, location: str, problem: str) -> GraphError:
        return GraphError(f"Graph {self._model.name!r} cannot be written as data. At {location}: {problem}")

    # States

    def _add_structure(self, path: str | None, state: StateInfo) -> None:
        table = self._tables[path]
        if state.parallel or state.final:
            table["type"] = "final" if state.final else "parallel"
        if state.initial is not None:
            table["initial"] = None  # Reserve the key, so that it precedes "states".
        if state.children:
            table["states"] = {
                self._model.states_by_path[child].name: self._tables[child] for child in state.children
            }
            if len(table["states"]) < len(state.children) or "" in table["states"]:
                raise self._create_error(repr(state.path), "each state in it needs a name of its own.")

    def _add_behaviour(self, path: str | None, state: StateInfo) -> None:
        table, location = self._tables[path], repr(state.path)
        if state.initial is not None:
            keys = self._get_target_keys(state.initial)
            if keys[:-1] != self._get_target_keys(TargetInfo(path)):
                raise self._create_error(
                    location, "XState's initial state is a child, and this one is further down."
                )
            table["initial"] = keys[-1]
        for key, action in (("entry", state.entry), ("exit", state.exit)):
            if action is not None:
                table[key] = self._serialize_function(action, location)
        self._add_edges(path, table)
        if state.state is not None:
            self._add_class(state, table)
        if state.hold is not None:
            _get_or_create_meta(table)["hold"] = (
                self._serialize_function(state.hold, location)
                if callable(state.hold)
                else _serialize_duration(state.hold)
            )
        if state.buffers:
            _get_or_create_meta(table)["buffer"] = {
                self._serialize_event(kind, location): _serialize_duration(duration)
                for kind, duration in state.buffers
            }
        if state.included:
            _set_flag(table, "included")
        inherited_edges = (
            edge
            for ancestor in self._model.get_ancestor_paths(path)
            for edge in self._model.edges_by_path[ancestor]
        )
        if state.parallel and not state.regions_first and any(edge.sort == "on" for edge in inherited_edges):
            _set_flag(table, "native")

    def _add_class(self, state: StateInfo, table: dict[str, Any]) -> None:
        declared, location = state.state, repr(state.path)
        cls = declared if isinstance(declared, type) else type(declared)
        reference = self._model.get_config_reference(declared)
        if reference is None:
            reference = {"state_class": cls.__name__}
            if declared is not cls:
                reference["args"] = self._get_constructor_arguments(declared, location)
        name = self._register_name(
            reference["state_class"], cls if "args" in reference else declared, location
        )
        if name != state.name:
            _get_or_create_meta(table)["state_class"] = name
        if "args" in reference:
            _get_or_create_meta(table)["args"] = reference["args"]

    def _get_constructor_arguments(self, state: Any, location: str) -> dict[str, Any]:
        """Return the constructor arguments of `state`. Raise unless they are JSON and recreate it."""
        with suppress(TypeError, ValueError):
            names = [name for name in inspect.signature(type(state)).parameters if hasattr(state, name)]
            args: dict[str, Any] = json.loads(json.dumps({name: getattr(state, name) for name in names}))
            if _get_attributes_without_name(type(state)(**args)) == _get_attributes_without_name(state):
                return args
        raise self._create_error(
            location,
            f"this {type(state).__name__} cannot be made again from plain `args`. Keep each argument of its "
            "constructor in an attribute of that name, as numbers, strings, lists and dicts.",
        )

    # Edges

    def _add_edges(self, path: str | None, table: dict[str, Any]) -> None:
        transitions_by_keys: dict[tuple[str, ...], list[Any]] = {}
        for edge in self._model.edges_by_path[path]:
            transition = self._build_transition(edge)
            if edge.sort == "on":
                keys: tuple[str, ...] = ("on", self._serialize_event(edge.trigger, edge.where))
            elif edge.sort == "after":
                keys = ("after", self._serialize_delay(edge, transition))
                if keys in transitions_by_keys and not edge.fallback:  # The edge has its own timer.
                    _set_flag(transition, "native")
            else:
                keys = {"always": ("always",), "done": ("onDone",)}.get(edge.sort, ("meta", edge.sort))
            transitions_by_keys.setdefault(keys, []).append(transition)
        for keys, transitions in transitions_by_keys.items():
            abbreviated = [item["target"] if item.keys() == {"target"} else item for item in transitions]
            parent_table = table.setdefault(keys[0], {}) if len(keys) > 1 else table
            parent_table[keys[-1]] = (
                abbreviated[0] if len(abbreviated) == 1 and abbreviated[0] else abbreviated
            )

    def _build_transition(self, edge: EdgeInfo) -> dict[str, Any]:
        table: dict[str, Any] = {}
        stack_operation = next(
            (target.stack_operation for target in edge.targets if target.stack_operation), None
        )
        if edge.pick is not None:
            if stack_operation is not None:
                raise self._create_error(
                    edge.where, "the options of a choice in a file cannot be Push or Pop."
                )
            options = {
                self._serialize_target(edge, target): self._serialize_value(target.value, edge.where)
                for target in edge.targets
            }
            if len(options) < len(edge.targets):
                raise self._create_error(edge.where, "two options of one choice are the same state.")
            _get_or_create_meta(table)[edge.pick] = options
        elif edge.target is not None:
            table["target"] = self._serialize_target(edge, edge.targets[0])
        if stack_operation is not None:
            _get_or_create_meta(table)[stack_operation] = True
        for key, function in (("guard", edge.guard), ("actions", edge.action)):
            if function is not None:
                table[key] = self._serialize_function(function, edge.where)
        if edge.sort == "when":
            table["guard"] = self._serialize_function(edge.trigger, edge.where)
        is_self_transition = (
            edge.sort != "allow"
            and not edge.xstate
            and stack_operation is None
            and edge.target == edge.source
            and edge.target is not None
        )
        if edge.reenter or (is_self_transition and not edge.targets[0].history):
            table["reenter"] = True
        for key, value in (
            ("not_before", edge.not_before),
            ("cooldown", edge.cooldown),
            ("force", edge.force),
            ("clear_stack", edge.clear_stack),
        ):
            if value:
                _get_or_create_meta(table)[key] = _serialize_duration(value)
        if edge.cooldown and self._cooldown_group_sizes[edge.cooldown_group] > 1:
            _get_or_create_meta(table)["cooldown_group"] = str(edge.cooldown_group)
        if edge.from_any and edge.source is not None:
            _set_flag(table, "any")
        if (
            edge.sort not in ("when", "allow")
            and not edge.xstate
            and not self._matches_xstate_semantics(edge)
        ):
            _set_flag(table, "native")
        return table

    def _matches_xstate_semantics(self, edge: EdgeInfo) -> bool:
        """Return whether `edge` behaves identically under XState's transition rules and fsmcore's."""
        if any(target.stack_operation for target in edge.targets):
            return False
        if edge.from_any and edge.targets:
            return edge.reenter and edge.sort != "always"
        source_ancestors = self._model.get_ancestor_paths(edge.source)
        for target in edge.targets or [TargetInfo(None)]:
            target_ancestors = self._model.get_ancestor_paths(target.path)
            related = target.path in source_ancestors or edge.source in target_ancestors
            if related and (edge.sort == "always" or target.history):
                return False
            if target.path is None:
                continue
            domain = next(path for path in target_ancestors[1:] if path in source_ancestors[1:])
            if target.path == edge.source and edge.pick and not edge.reenter:
                return False
            if edge.source in target_ancestors[1:] and not edge.reenter:
                domain = edge.source
                if target_ancestors[1] != domain:
                    return False
            if self._model.states_by_path[domain].parallel:
                return False
        return True

    def _serialize_delay(self, edge: EdgeInfo, transition: dict[str, Any]) -> str:
        if not callable(edge.trigger):
            return f"{edge.trigger * 1000:.6f}".rstrip("0").rstrip(".")
        reference = self._serialize_function(edge.trigger, edge.where)
        if isinstance(reference, dict):  # The function came from a config, and returns milliseconds.
            return str(reference["type"])
        _set_flag(transition, "seconds")
        return str(reference)

    def _serialize_target(self, edge: EdgeInfo, target: TargetInfo) -> str:
        if target.path is None:
            return ""
        keys, source_keys = self._get_target_keys(target), self._get_target_keys(TargetInfo(edge.source))
        if len(keys) > len(source_keys) and keys[: len(source_keys)] == source_keys:
            keys = ["", *keys[len(source_keys) :]]
        elif len(keys) >= len(source_keys) and keys[: len(source_keys) - 1] == source_keys[:-1]:
            keys = keys[len(source_keys) - 1 :]
        else:
            return "#" + ".".join(map(escape_key, [self._model.name, *keys]))
        return ".".join(map(escape_key, keys))

    def _get_target_keys(self, target: TargetInfo) -> list[str]:
        """Return the keys from the root to `target`, creating its history state on first use."""
        keys = [
            self._model.states_by_path[path].name
            for path in reversed(self._model.get_ancestor_paths(target.path)[:-1])
        ]
        if target.history is None:
            return keys
        target = target._replace(value=None)
        if target not in self._histories:
            states, key = self._tables[target.path]["states"], "history"
            while key in states:
                key += "_"
            self._histories[target], states[key] = key, {"type": "history", "history": target.history}
            if target.default is not None:
                states[key]["target"] = ".".join(
                    map(escape_key, self._get_target_keys(TargetInfo(target.default))[len(keys) :])
                )
        return [*keys, self._histories[target]]

    # Names

    def _serialize_value(self, value: object, location: str) -> Any:
        return self._serialize_function(value, location) if callable(value) else value

    def _serialize_function(self, function: object, location: str) -> Any:
        reference = self._model.get_config_reference(function) or getattr(function, "__name__", "<lambda>")
        if reference == "<lambda>":
            raise self._create_error(
                location, "a lambda or a partial has no name that a config can refer to. Use a `def`."
            )
        return self._register_name(reference, function, location) if isinstance(reference, str) else reference

    def _serialize_event(self, kind: Any, location: str) -> str:
        if isinstance(kind, type):
            name = self._register_name(
                self._model.get_config_reference(kind) or kind.__name__, kind, location
            )
        elif isinstance(kind, Enum):
            name = self._model.get_config_reference(kind) or f"{type(kind).__name__}.{kind.name}"
        elif isinstance(kind, str) and kind not in ("", "*") and not kind.endswith(".*"):
            name = kind = str(kind)
        else:
            raise self._create_error(location, f"{kind!r} cannot be the name of an event.")
        if name.startswith("xstate.") or self._events.setdefault(name, kind) != kind:
            raise self._create_error(location, f"the event name {name!r} would mean something else too.")
        return str(name)

    def _register_name(self, name: str, value: object, location: str) -> str:
        existing = self._values_by_name.setdefault(name, value)
        if existing is not value and existing != value:
            raise self._create_error(
                location, f"{name!r} is the name of both {existing!r} and {value!r}. Rename one."
            )
        return name


def _get_or_create_meta(table: dict[str, Any]) -> dict[str, Any]:
    meta: dict[str, Any] = table.setdefault("meta", {})
    return meta


def _set_flag(table: dict[str, Any], flag: str) -> None:
    _get_or_create_meta(table).setdefault("fsmcore", {})[flag] = True


def _serialize_duration(seconds: float) -> float | str:
    return "forever" if seconds == inf else seconds


def _get_attributes_without_name(state: Any) -> object:
    attributes = get_state_attributes(state)
    return attributes | {"name": None} if isinstance(attributes, dict) else attributes
