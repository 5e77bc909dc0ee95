"""Resolution of the names in a config to the application's states, functions and message kinds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from enum import Enum, EnumType
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, TypeAlias, TypeGuard, TypeVar

from _fsmcore.errors import format_name_suggestion
from _fsmcore.state import State, get_state_name, is_async_or_generator
from fsmcore.config.line_numbers import KeyPath
from fsmcore.config.schema import FUNCTION_KEYS, check_keys
from fsmcore.config.source import ConfigSource, enumerate_items, format_value

Function: TypeAlias = Callable[..., Any]
T = TypeVar("T")
OWNER_PARAMETERS, MESSAGE_PARAMETERS = ("owner",), ("owner", "msg")


class NameResolver:
    """Looks up config names in `names`, and records each result's config entry in `config_references`."""

    def __init__(self, source: ConfigSource, names: Mapping[str, Any] | ModuleType | None) -> None:
        if isinstance(names, ModuleType):
            names = {name: value for name, value in vars(names).items() if not name.startswith("__")}
        elif names is not None and not isinstance(names, Mapping):
            raise TypeError(f"names must be a mapping or a module, not {format_value(names)}.")
        self.config_references: dict[int, tuple[object, Any]] = {}
        self._source, self._names = source, {} if names is None else names
        self._checked_calls: set[object] = set()

    def resolve_state(self, key: str, extensions: dict[str, Any], key_path: KeyPath) -> Any:
        """Return the class or instance for the state `key`, or `key` itself if `names` has none."""
        name = self._source.require_string(
            extensions.get("state_class", key), (*key_path, "meta", "state_class")
        )
        state_or_class = self._names.get(name)
        if not _is_state(state_or_class):
            name, state_or_class = key, self._names.get(key)
        if not _is_state(state_or_class):
            if "args" in extensions or "state_class" in extensions:
                raise self._create_missing_name_error(
                    "State class", extensions.get("state_class", key), _is_state, key_path
                )
            return key
        if "args" not in extensions:
            return self._record_reference(state_or_class, {"state_class": name})
        key_path = (*key_path, "meta", "args")
        args = self._source.require_table(extensions["args"], key_path)
        return self._record_reference(
            self._create_instance(state_or_class, key, args, key_path), {"state_class": name, "args": args}
        )

    def resolve_function(self, raw_value: object, key_path: KeyPath, parameters: tuple[str, ...]) -> Function:
        """Return the function for `raw_value`: a name, or a `{"type": name}` with optional `params`."""
        name, params = raw_value, {}
        if isinstance(raw_value, dict):
            check_keys(self._source, raw_value, FUNCTION_KEYS, key_path)
            name = raw_value.get("type")
            if raw_value.get("params") is not None:
                params = self._source.require_table(raw_value["params"], (*key_path, "params"))
        if not isinstance(name, str):
            raise self._source.create_error(
                key_path, f"expected the name of a function, not {format_value(raw_value)}."
            )
        function = self._find_function(name, key_path)
        self._check_call(name, function, parameters, params, key_path)
        return (
            self._record_reference(partial(function, **deepcopy(params)), raw_value) if params else function
        )

    def resolve_actions(self, *action_lists: tuple[object, KeyPath]) -> Function | None:
        """Return one function that runs the actions of `action_lists` in order, or None if there are none."""
        entries = [
            entry
            for actions, key_path in action_lists
            if actions is not None
            for entry in enumerate_items(actions, key_path)
        ]
        functions = [
            self.resolve_function(action, key_path, MESSAGE_PARAMETERS) for action, key_path in entries
        ]
        if len(functions) < 2:
            return functions[0] if functions else None
        return self._record_reference(_chain_actions(functions), [action for action, _ in entries])

    def resolve_delay(self, name: str, key_path: KeyPath, in_seconds: bool) -> float | Function:
        """Return the delay `name` in seconds, or a function of the owner that returns seconds."""
        value = self._names.get(name)
        if isinstance(value, int | float) and not isinstance(value, bool):
            return value / 1000
        function = self.resolve_function(name, key_path, OWNER_PARAMETERS)
        return (
            function if in_seconds else self._record_reference(_convert_to_seconds(function), {"type": name})
        )

    def resolve_kind(self, name: str, key_path: KeyPath) -> object:
        """Return the class or Enum member for the event `name`, such as "Cue.GO"."""
        enum, _, member = name.rpartition(".")
        kind = self._names.get(name)
        if kind is None and isinstance(members := self._names.get(enum), EnumType):
            kind = dict[str, object](members.__members__).get(member)
        if not _is_kind(kind):
            raise self._create_missing_name_error("event class or Enum member", name, _is_kind, key_path)
        return self._record_reference(kind, name)

    def _find_function(self, name: str, key_path: KeyPath) -> Function:
        function = self._names.get(name)
        if not _is_function(function):
            raise self._create_missing_name_error("function", name, _is_function, key_path)
        if is_async_or_generator(function):
            raise self._source.create_error(
                key_path, f"{name} must be a plain function: its body would never run."
            )
        return self._record_reference(function, name)

    def _check_call(
        self,
        name: str,
        function: Function,
        parameters: tuple[str, ...],
        params: dict[str, Any],
        key_path: KeyPath,
    ) -> None:
        if (call := (name, parameters, *params)) in self._checked_calls:
            return
        with suppress(ValueError):  # Some compiled functions have no signature.
            try:
                inspect.signature(function).bind(*parameters, **params)
            except TypeError as error:
                call_text = f"{name}({', '.join([*parameters, *['**params'] * bool(params)])})"
                raise self._source.create_error(
                    key_path, f"it would be called as {call_text}, but: {error}."
                ) from None
        self._checked_calls.add(call)

    def _create_instance(self, state_or_class: Any, key: str, args: dict[str, Any], key_path: KeyPath) -> Any:
        if isinstance(state_or_class, State):
            if any(getattr(state_or_class, name, self) != value for name, value in args.items()):
                raise self._source.create_error(
                    key_path, f"`args` need a class, and `names` has an instance for {key!r}."
                )
            return state_or_class
        try:
            state = state_or_class(**deepcopy(args))
        except Exception as error:
            raise self._source.create_error(
                key_path, f"{state_or_class.__name__} rejected these `args`: {error!r}."
            ) from error
        if get_state_name(state) != key and hasattr(state, "__dict__"):
            vars(state)["name"] = key
        return state

    def _create_missing_name_error(
        self, category: str, name: str, predicate: Callable[[Any], bool], key_path: KeyPath
    ) -> Exception:
        candidates = [key for key, value in self._names.items() if isinstance(key, str) and predicate(value)]
        return self._source.create_error(
            key_path, f"`names` has no {category} {name!r}. {format_name_suggestion(name, candidates)}"
        )

    def _record_reference(self, value: T, reference: object) -> T:
        self.config_references.setdefault(id(value), (value, reference))
        return value


class PlaceholderResolver(NameResolver):
    """A resolver that returns placeholders, so that a config can be drawn without its application."""

    def resolve_state(self, key: str, extensions: dict[str, Any], key_path: KeyPath) -> Any:
        """Return `key` as a bare state name."""
        return key

    def resolve_kind(self, name: str, key_path: KeyPath) -> object:
        """Return `name` as a string kind."""
        return name

    def _find_function(self, name: str, key_path: KeyPath) -> Function:
        return self._record_reference(lambda *args, **params: None, name)


def _is_state(value: object) -> bool:
    return isinstance(value, State) or (isinstance(value, type) and issubclass(value, State))


def _is_function(value: object) -> TypeGuard[Function]:
    return callable(value) and not isinstance(value, type)


def _is_kind(value: object) -> bool:
    return isinstance(value, type | Enum)


def _convert_to_seconds(milliseconds: Function) -> Function:
    # Do not rename this module's closures or their free variables: they feed a graph's structure hash.
    def in_seconds(owner: object) -> Any:
        return milliseconds(owner) / 1000

    return in_seconds


def _convert_to_closure(action: Function) -> Function:
    """Convert a `partial` action to a closure if possible, because swarm hooks cannot call a `partial`."""
    if not isinstance(action, partial) or not isinstance(action.func, FunctionType):
        return action
    bound = inspect.signature(action.func).bind(*action.args, None, None, **action.keywords)
    function, values = action.func, bound.args[2:]

    def with_params(owner: object, msg: object) -> None:
        function(owner, msg, *values)

    return action if action.args or bound.kwargs else with_params


def _chain_actions(functions: list[Function]) -> Function:
    if len(functions) == 1:
        return _convert_to_closure(functions[0])
    first, second = (
        _chain_actions(functions[: len(functions) // 2]),
        _chain_actions(functions[len(functions) // 2 :]),
    )

    def in_order(owner: object, msg: object) -> None:
        first(owner, msg)
        second(owner, msg)

    return in_order
