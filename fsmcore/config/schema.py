"""The keys that a config may have, and the errors and warnings for other keys."""

from __future__ import annotations

import logging
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from _fsmcore.errors import format_name_suggestion
from fsmcore.config.line_numbers import KeyPath
from fsmcore.config.source import ConfigSource


class TableSchema(NamedTuple):
    """The valid keys of one type of table: XState's, extensions under `meta`, flags under `meta.fsmcore`."""

    description: str
    standard: frozenset[str]
    extensions: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()


def _create_schema(description: str, *groups: str) -> TableSchema:
    return TableSchema(description, *(frozenset(group.split()) for group in groups))


_COMMON_KEYS = "id type description tags meta"
_STATE_BODY_KEYS = f"{_COMMON_KEYS} initial states on after always entry exit"

MACHINE_KEYS = _create_schema(
    "the machine", f"{_STATE_BODY_KEYS} version types schemas $schema", "when allow hold buffer kinds"
)
STATE_KEYS = _create_schema(
    "a state", f"{_STATE_BODY_KEYS} onDone", "when allow hold buffer args state_class", "native included"
)
HISTORY_KEYS = _create_schema("a history state", f"{_COMMON_KEYS} history target")
INITIAL_KEYS = _create_schema("`initial`", "target description meta")
FUNCTION_KEYS = _create_schema("a guard or an action", "type params")
TRANSITION_KEYS = _create_schema(
    "a transition",
    "target guard actions reenter description meta",
    "not_before cooldown cooldown_group force choice best push pop clear_stack",
    "native any seconds",
)

EXTENSION_KEYS = MACHINE_KEYS.extensions | STATE_KEYS.extensions | TRANSITION_KEYS.extensions
UNSUPPORTED_KEY_HINTS = {
    "invoke": "Give the state a class with `async def run`: `onDone` is taken when that returns.",
    "context": "Keep the data on the owner.",
    "output": "Keep the result on the owner.",
    "activities": "Give the state a class with an `update`.",
    "cond": "XState 5 calls it `guard`.",
    "internal": "XState 5 has `reenter` in its place.",
    "in": "Use a guard that asks `fsm.is_in`.",
}


def check_keys(
    source: ConfigSource, table: dict[Any, Any], keys: TableSchema, key_path: KeyPath
) -> dict[str, Any]:
    """Raise for a key of `table` that `keys` does not allow. Return the table's extensions and flags."""
    for key, value in table.items():
        if key in keys.standard or (key in (*UNSUPPORTED_KEY_HINTS, "actions") and value in (None, {}, [])):
            continue
        if key in UNSUPPORTED_KEY_HINTS:
            raise source.create_error(
                (*key_path, key), f"{key!r} is not supported. {UNSUPPORTED_KEY_HINTS[key]}"
            )
        hint = (
            "Put it under `meta`."
            if key in keys.extensions
            else format_name_suggestion(str(key), sorted(keys.standard))
        )
        raise source.create_error((*key_path, key), f"{key!r} is not supported in {keys.description}. {hint}")
    meta = table.get("meta")
    if not isinstance(meta, dict):
        return {}
    for key in meta.keys() - keys.extensions:
        if key in EXTENSION_KEYS:
            raise source.create_error(
                (*key_path, "meta", key), f"{key!r} has no meaning for {keys.description}."
            )
        if suggestion := _find_close_match(str(key), keys.extensions):
            warning = source.format_message(
                (*key_path, "meta", key), f"{key!r} is ignored. Did you mean {suggestion!r}?"
            )
            logging.getLogger("fsmcore").warning("%s", warning)
    flags_path = (*key_path, "meta", "fsmcore")
    flags = source.require_table(meta.get("fsmcore", {}), flags_path)
    check_keys(source, flags, TableSchema("`meta.fsmcore`", keys.flags), flags_path)
    extensions = {key: value for key, value in meta.items() if key in keys.extensions}
    return extensions | {key: source.read_flag(flags, key, flags_path) for key in flags}


@lru_cache(maxsize=256)
def _find_close_match(key: str, extensions: frozenset[str]) -> str | None:
    """Return the extension that `key` probably misspells. Other tools use `meta` too, so it is no error."""
    return next(iter(get_close_matches(key, extensions, n=1, cutoff=0.85)), None)
