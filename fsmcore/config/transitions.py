"""Validation of a config's transitions, and their conversion to arguments for the builder."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from _fsmcore.core import Cooldown
from fsmcore.config.line_numbers import KeyPath
from fsmcore.config.name_resolution import MESSAGE_PARAMETERS, OWNER_PARAMETERS, Function, NameResolver
from fsmcore.config.schema import TRANSITION_KEYS, check_keys
from fsmcore.config.source import ConfigSource, enumerate_items
from fsmcore.config.state_tree import ConfigState, StateTree


class Transition(NamedTuple):
    """A parsed transition. `targets` pairs each target with its weight or score, if `pick` is set."""

    edge_type: str
    source: ConfigState
    key_path: KeyPath
    targets: list[tuple[ConfigState | None, Any]]
    pick: str | None
    stack_operation: str | None
    edge_arguments: dict[str, Any]  # Keyword arguments for `Edge`.


class TransitionReader:
    """Reads the transitions of one config."""

    def __init__(self, source: ConfigSource, tree: StateTree, names: NameResolver) -> None:
        self._source, self._tree, self._names = source, tree, names
        self._cooldowns: dict[str, Cooldown] = {}
        raw_value = enumerate_items(tree.root.extensions.get("kinds", []), ("meta", "kinds"))
        self._kinds = {
            source.require_string(name, key_path): names.resolve_kind(name, key_path)
            for name, key_path in raw_value
        }

    def read_transitions(self, config_state: ConfigState) -> Iterator[Transition]:
        """Yield every transition whose source is `config_state`."""
        config, extensions, key_path = config_state.config, config_state.extensions, config_state.key_path
        for event, raw_value in self._source.require_table(config.get("on", {}), (*key_path, "on")).items():
            item_path = (*key_path, "on", event)
            yield from self._read_transition_list(
                "on", config_state, self.resolve_kind(event, item_path), raw_value, item_path
            )
        for delay, raw_value in self._source.require_table(
            config.get("after", {}), (*key_path, "after")
        ).items():
            yield from self._read_transition_list(
                "after", config_state, delay, raw_value, (*key_path, "after", str(delay))
            )
        for edge_type, key in (("always", "always"), ("done", "onDone")):
            yield from self._read_transition_list(
                edge_type, config_state, None, config.get(key) or [], (*key_path, key)
            )
        for edge_type in ("when", "allow"):
            yield from self._read_transition_list(
                edge_type, config_state, None, extensions.get(edge_type) or [], (*key_path, "meta", edge_type)
            )

    def resolve_kind(self, event: object, key_path: KeyPath) -> object:
        """Return the message kind for the event name `event`."""
        name = self._source.require_string(event, key_path)
        if name == "*" or name.endswith(".*"):
            raise self._source.create_error(
                key_path, f"the wildcard {name!r} is not supported. List each event."
            )
        if not name or name.startswith("xstate."):
            raise self._source.create_error(
                key_path, f"the event {name!r} is not supported. Use `always`, `after` or `onDone`."
            )
        return self._kinds.get(name, name)

    def _read_transition_list(
        self, edge_type: str, config_state: ConfigState, key: Any, raw_value: object, key_path: KeyPath
    ) -> Iterator[Transition]:
        has_timer = False
        for item, item_path in enumerate_items(raw_value, key_path):
            table = (
                {"target": item}
                if item is None or isinstance(item, str)
                else self._source.require_table(item, item_path)
            )
            extensions = check_keys(self._source, table, TRANSITION_KEYS, item_path)
            edge_arguments = self._read_edge_arguments(edge_type, table, extensions, item_path)
            edge_arguments["trigger"] = (
                self._read_delay(key, extensions, key_path) if edge_type == "after" else key
            )
            if edge_type == "after":
                edge_arguments["fallback"], has_timer = has_timer and edge_arguments["xstate"], True
            if extensions.get("any"):
                if not config_state.extensions.get("included") or edge_type in ("after", "done"):
                    raise self._source.create_error(
                        item_path, "`any` is for an edge from ANY in an `included` state."
                    )
                edge_arguments["from_any"] = True
            pick, targets = self._read_targets(config_state, table, extensions, item_path)
            operation = self._read_stack_operation(
                extensions, pick is None and targets[0][0] is not None, item_path
            )
            edge_arguments["xstate"] &= operation is None  # XState has no stack, so Python's rules apply
            extra_keys = (table.keys() - {"target", "meta"}) | (
                extensions.keys() - {"any", "push", "pop", "clear_stack"}
            )
            if edge_type == "allow" and (extra_keys or (targets[0][0] is None and operation is None)):
                raise self._source.create_error(item_path, "`allow` takes targets, and nothing else.")
            yield Transition(edge_type, config_state, item_path, targets, pick, operation, edge_arguments)

    def _read_stack_operation(
        self, extensions: dict[str, Any], has_target: bool, key_path: KeyPath
    ) -> str | None:
        """Return "push", "pop" or None, from a transition's `meta`."""
        is_push, is_pop = (
            self._source.read_flag(extensions, key, (*key_path, "meta")) for key in ("push", "pop")
        )
        if is_push and (is_pop or not has_target):
            raise self._source.create_error(
                key_path, "a transition with `push` needs a `target`, and has no `pop`."
            )
        if is_pop and (has_target or extensions.keys() & {"choice", "best"}):
            raise self._source.create_error(
                key_path, "a transition with `pop` has no `target`, `choice` or `best`."
            )
        return "push" if is_push else "pop" if is_pop else None

    def _read_edge_arguments(
        self, edge_type: str, table: dict[str, Any], extensions: dict[str, Any], key_path: KeyPath
    ) -> dict[str, Any]:
        source, meta_path, guard = self._source, (*key_path, "meta"), table.get("guard")
        if guard is not None:
            guard = self._names.resolve_function(
                guard, (*key_path, "guard"), OWNER_PARAMETERS if edge_type == "when" else MESSAGE_PARAMETERS
            )
        elif edge_type == "when":
            raise source.create_error(
                key_path, "`when` needs a `guard`, which names a function of the owner."
            )
        return {
            "guard": guard,
            "action": self._names.resolve_actions((table.get("actions"), (*key_path, "actions"))),
            "reenter": source.read_flag(table, "reenter", key_path),
            "force": source.read_flag(extensions, "force", meta_path),
            "clear_stack": source.read_flag(extensions, "clear_stack", meta_path),
            "not_before": source.parse_seconds(extensions.get("not_before", 0.0), (*meta_path, "not_before")),
            "cooldown": self._read_cooldown(extensions, meta_path),
            "xstate": edge_type not in ("when", "allow") and not extensions.get("native"),
            "origin": source.get_origin(key_path),
        }

    def _read_cooldown(self, extensions: dict[str, Any], meta_path: KeyPath) -> Cooldown | None:
        key_path = (*meta_path, "cooldown")
        seconds = self._source.parse_seconds(extensions.get("cooldown", 0), key_path)
        if not seconds and "cooldown_group" not in extensions:
            return None
        with self._source.locate_errors(key_path):
            cooldown = Cooldown(seconds)
        if "cooldown_group" in extensions:
            group = self._source.require_string(extensions["cooldown_group"], (*meta_path, "cooldown_group"))
            cooldown = self._cooldowns.setdefault(group, cooldown)
            if cooldown.seconds != seconds or not seconds:
                raise self._source.create_error(
                    key_path, f"each edge of the group {group!r} needs the same `cooldown`."
                )
        return cooldown

    def _read_delay(self, key: Any, extensions: dict[str, Any], key_path: KeyPath) -> float | Function:
        try:
            return float(key) / 1000
        except (TypeError, ValueError, OverflowError):
            return self._names.resolve_delay(
                self._source.require_string(key, key_path), key_path, extensions.get("seconds", False)
            )

    def _read_targets(
        self, config_state: ConfigState, table: dict[str, Any], extensions: dict[str, Any], key_path: KeyPath
    ) -> tuple[str | None, list[tuple[ConfigState | None, Any]]]:
        target = self._tree.resolve_target(config_state, table.get("target"), (*key_path, "target"))
        picks = [key for key in ("choice", "best") if key in extensions]
        if not picks:
            return None, [(target, None)]
        if target is not None or len(picks) > 1:
            raise self._source.create_error(
                key_path, "a transition has only one of `target`, `choice` and `best`."
            )
        key_path, options = (*key_path, "meta", picks[0]), []
        for raw_value, value in self._source.require_table(extensions[picks[0]], key_path).items():
            if isinstance(value, str | dict):
                value = self._names.resolve_function(value, (*key_path, raw_value), OWNER_PARAMETERS)
            options.append(
                (self._tree.resolve_target(config_state, raw_value, (*key_path, raw_value)), value)
            )
        return picks[0], options
