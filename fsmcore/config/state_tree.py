"""The validated state tree of a config, and resolution of transition targets in it."""

from __future__ import annotations

import re
from typing import Any

from _fsmcore.errors import format_name_suggestion
from fsmcore.config import schema
from fsmcore.config.line_numbers import KeyPath
from fsmcore.config.source import NESTING_ERROR_MESSAGE, ConfigSource, enumerate_items, format_value
from fsmcore.graph.builder import MAX_NESTING_DEPTH

STATE_TYPES = ("atomic", "compound", "parallel", "final", "history")


class ConfigState:
    """One state of a config, or the root machine. `substates` includes history states."""

    def __init__(
        self, key: str, config: dict[str, Any], key_path: KeyPath, parent: ConfigState | None
    ) -> None:
        self.key, self.config, self.key_path, self.parent = key, config, key_path, parent
        self.substates: dict[str, ConfigState] = {}
        self.extensions: dict[str, Any] = {}
        implied_type = (
            "compound" if config.get("states") else "history" if config.get("history") else "atomic"
        )
        self.type = config.get("type", implied_type)

    @property
    def children(self) -> list[ConfigState]:
        """The substates that are not history states."""
        return [state for state in self.substates.values() if state.type != "history"]


class StateTree:
    """All the states of a config, in document order."""

    def __init__(self, source: ConfigSource) -> None:
        self._source = source
        self.states: list[ConfigState] = []
        self._states_by_id: dict[str, ConfigState] = {}
        config = source.require_table(source.config, ())
        self.root = self._add_state(
            source.require_string(config.get("id", "(machine)"), ("id",)), config, (), None
        )
        if not self.root.children:
            raise source.create_error((), "the machine has no `states`. List at least one.")

    def resolve_target(
        self, config_state: ConfigState, raw_value: object, key_path: KeyPath
    ) -> ConfigState | None:
        """Return the state that the target `raw_value` names relative to `config_state`, or None if empty."""
        targets = [] if raw_value is None or raw_value == "" else enumerate_items(raw_value, key_path)
        if len(targets) > 1:
            raise self._source.create_error(
                key_path, "several targets are not supported. Give each region a transition of its own."
            )
        if not targets:
            return None
        text = self._source.require_string(*targets[0])
        if text.startswith("#"):
            return self._resolve_id_target(text, key_path)
        if text.startswith("."):
            return self._follow_path(config_state, "", _split_target(text)[1:], text, key_path)
        if config_state.parent is None:
            candidates = [f".{escape_key(key)}" for key in config_state.substates]
            raise self._source.create_error(
                key_path, f"the machine has no sibling {text!r}. {format_name_suggestion(text, candidates)}"
            )
        return self._follow_path(config_state.parent, None, _split_target(text), text, key_path)

    def get_initial(self, config_state: ConfigState) -> ConfigState | None:
        """Return the initial child of `config_state`, or None if it has no `initial`."""
        raw_value, key_path = config_state.config.get("initial"), (*config_state.key_path, "initial")
        if isinstance(raw_value, dict):
            schema.check_keys(self._source, raw_value, schema.INITIAL_KEYS, key_path)
            raw_value, key_path = raw_value.get("target"), (*key_path, "target")
        if raw_value is None:
            return None
        key = self._source.require_string(raw_value, key_path)
        if key not in config_state.substates:
            hint = format_name_suggestion(key, config_state.substates)
            raise self._source.create_error(key_path, f"{config_state.key!r} has no child {key!r}. {hint}")
        return config_state.substates[key]

    def _add_state(
        self, key: str, config: dict[str, Any], key_path: KeyPath, parent: ConfigState | None
    ) -> ConfigState:
        source, config_state = self._source, ConfigState(key, config, key_path, parent)
        if len(key_path) > 2 * MAX_NESTING_DEPTH:
            raise source.create_error(key_path[:2], NESTING_ERROR_MESSAGE)
        if config_state.type not in STATE_TYPES:
            hint = format_name_suggestion(str(config_state.type), STATE_TYPES)
            raise source.create_error(
                (*key_path, "type"), f"there is no type {format_value(config_state.type)}. {hint}"
            )
        allowed_keys = (
            schema.MACHINE_KEYS
            if parent is None
            else schema.HISTORY_KEYS
            if config_state.type == "history"
            else schema.STATE_KEYS
        )
        config_state.extensions = schema.check_keys(source, config, allowed_keys, key_path)
        if config.get("history", "shallow") not in ("shallow", "deep", True, False):
            raise source.create_error(
                (*key_path, "history"),
                f'`history` must be "shallow" or "deep", not {format_value(config["history"])}.',
            )
        if parent is None or "id" in config:
            id = key if parent is None else source.require_string(config["id"], (*key_path, "id"))
            if self._states_by_id.setdefault(id, config_state) is not config_state:
                raise source.create_error(
                    (*key_path, "id"), f"the id {id!r} is taken by {self._states_by_id[id].key!r}."
                )
        self.states.append(config_state)
        for name, child_config in source.require_table(
            config.get("states", {}), (*key_path, "states")
        ).items():
            child_path = (*key_path, "states", name)
            config_state.substates[name] = self._add_state(
                source.require_string(name, child_path),
                source.require_table(child_config, child_path),
                child_path,
                config_state,
            )
        if config_state.substates and config_state.type not in ("compound", "parallel"):
            raise source.create_error(
                (*key_path, "states"), f"a state of type {config_state.type!r} cannot have `states`."
            )
        if config_state.substates and not config_state.children:
            raise source.create_error(
                (*key_path, "states"), "it has only history states. Add a child that is not a history."
            )
        return config_state

    def _resolve_id_target(self, text: str, key_path: KeyPath) -> ConfigState:
        if text[1:] in self._states_by_id:
            return self._states_by_id[text[1:]]
        id, *rest = _split_target(text[1:])
        if id not in self._states_by_id:
            hint = format_name_suggestion(f"#{id}", [f"#{known_id}" for known_id in self._states_by_id])
            raise self._source.create_error(key_path, f"no state has the id {id!r}. {hint}")
        return self._follow_path(self._states_by_id[id], f"#{escape_key(id)}", rest, text, key_path)

    def _follow_path(
        self, config_state: ConfigState, prefix: str | None, path: list[str], text: str, key_path: KeyPath
    ) -> ConfigState:
        """Follow `path` down from `config_state`, whose own target string is `prefix`."""
        for key in filter(None, path):
            if key not in config_state.substates:
                raise self._source.create_error(
                    key_path, f"there is no state {text!r}. {self._suggest_target(config_state, prefix, key)}"
                )
            config_state, prefix = config_state.substates[key], _join_target(prefix, key)
        return config_state

    def _suggest_target(self, parent: ConfigState, prefix: str | None, key: str) -> str:
        match = next((state for state in self.states[1:] if state.key == key), None)
        if match is None:
            candidates = [_join_target(prefix, child_key) for child_key in parent.substates]
            return format_name_suggestion(_join_target(prefix, key), candidates)
        path = ".".join(escape_key(str(part)) for part in (self.root.key, *match.key_path[1::2]))
        return f"Did you mean '#{path}'?"


def escape_key(key: str) -> str:
    """Escape `key` for use as one segment of a target string."""
    return re.sub(r"[.\\]|^#", r"\\\g<0>", key)


def _join_target(prefix: str | None, key: str) -> str:
    return escape_key(key) if prefix is None else f"{prefix}.{escape_key(key)}"


def _split_target(text: str) -> list[str]:
    """Split the target string `text` into keys at each dot that is not escaped by a backslash."""
    segments = [""]
    for escape, piece in re.findall(r"(\\?)(\.|.[^.\\]*)", text, re.DOTALL):
        if piece == "." and not escape:
            segments.append("")
        else:
            segments[-1] += piece
    return segments
