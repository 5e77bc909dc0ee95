"""Reading and parsing config files, and errors that give the file, line and key path."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from _fsmcore.errors import GraphError
from fsmcore.config.line_numbers import KeyPath, find_key_lines, find_long_key
from fsmcore.graph.builder import MAX_NESTING_DEPTH, SourceLocation

SUFFIXES = (".json", ".toml")
MAX_FILE_BYTES = 10 * 2**20
# Each level of states uses two keys, and the deepest state's transitions use several more.
MAX_KEY_PATH_LENGTH = 3 * MAX_NESTING_DEPTH
NESTING_ERROR_MESSAGE = (
    f"it is nested more than {MAX_NESTING_DEPTH} levels deep, which is the limit. Flatten it."
)


class ConfigSource:
    """A private deep copy of a config, as plain dicts and lists, with the file that it came from."""

    def __init__(self, config: object, file: Path | None = None, text: str = "") -> None:
        self.file, self._text = file, text
        self.caller: SourceLocation | None = None  # The `from_dict` call, for a config without a file.
        self.config = self._copy_value(config, ())

    def get_origin(self, key_path: KeyPath) -> SourceLocation | LazySourceLocation:
        """Return the source location of the edge at `key_path`."""
        return self.caller or LazySourceLocation(self, key_path)

    def get_line(self, key_path: KeyPath) -> int:
        """Return the line of `key_path`, or of its longest prefix that is in the file."""
        while key_path not in self._lines:
            key_path = key_path[:-1]
        return self._lines[key_path]

    def create_error(self, key_path: KeyPath, problem: str) -> GraphError:
        """Return a `GraphError` for `problem`, prefixed with the location of `key_path`."""
        return GraphError(self.format_message(key_path, problem))

    def format_message(self, key_path: KeyPath, text: str) -> str:
        """Return `text`, prefixed with the location of `key_path`."""
        location = "the config" if self.file is None else f"{self.file}, line {self.get_line(key_path)}"
        suffix = f", at {_format_key_path(key_path)}" if key_path else ""
        return f"In {location}{suffix}: {text}"

    @contextmanager
    def locate_errors(self, key_path: KeyPath) -> Iterator[None]:
        """Re-raise the builder's validation errors as a `GraphError` located at `key_path`."""
        try:
            yield
        except (GraphError, TypeError, ValueError, OverflowError) as error:
            raise self.create_error(key_path, re.sub(r"^In graph .*?['\"]: ", "", str(error))) from None

    def require_table(self, value: object, key_path: KeyPath) -> dict[Any, Any]:
        """Return `value`, or raise if it is not a dict."""
        if not isinstance(value, dict):
            raise self.create_error(key_path, f"expected a table of keys, not {format_value(value)}.")
        return value

    def require_string(self, value: object, key_path: KeyPath) -> str:
        """Return `value`, or raise if it is not a string."""
        if not isinstance(value, str):
            raise self.create_error(key_path, f"expected a string, not {format_value(value)}.")
        return value

    def read_flag(self, table: dict[str, Any], key: str, key_path: KeyPath) -> bool:
        """Return the boolean `table[key]`, which defaults to False."""
        value = table.get(key, False)
        if not isinstance(value, bool):
            raise self.create_error((*key_path, key), f"expected true or false, not {format_value(value)}.")
        return value

    def parse_seconds(self, value: object, key_path: KeyPath) -> float:
        """Return the duration `value`, which must be non-negative seconds or "forever"."""
        if value == "forever":
            return float("inf")
        if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
            raise self.create_error(
                key_path, f'expected seconds, 0 or more, or "forever", not {format_value(value)}.'
            )
        return value

    @cached_property
    def _lines(self) -> dict[KeyPath, int]:
        return find_key_lines(self._text, self.file is not None and _is_toml(self.file), MAX_KEY_PATH_LENGTH)

    def _copy_value(self, value: object, key_path: KeyPath) -> Any:
        if len(key_path) > MAX_KEY_PATH_LENGTH:
            raise GraphError(f"In {self.file or 'the config'}: {NESTING_ERROR_MESSAGE}")
        if isinstance(value, _DuplicateKey):
            raise self.create_error(
                (*key_path, value.key), f"{value.key!r} is given twice, so one would be lost."
            )
        if isinstance(value, Mapping):
            return {key: self._copy_value(item, (*key_path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._copy_value(item, (*key_path, index)) for index, item in enumerate(value)]
        return value


class LazySourceLocation(NamedTuple):
    """The location of an edge in a config file. The line is rarely needed, so it is computed on demand."""

    source: ConfigSource
    key_path: KeyPath

    @property
    def file(self) -> str:
        """The file's path."""
        return str(self.source.file)

    @property
    def line(self) -> int:
        """The line number of `key_path`."""
        return self.source.get_line(self.key_path)


class _DuplicateKey(NamedTuple):
    """A marker that replaces a JSON object in which `key` occurs twice."""

    key: str


def read_file(file: Path) -> bytes:
    """Return the bytes of `file`, after checking its suffix and size."""
    if file.suffix.lower() not in SUFFIXES:
        raise GraphError(f"A graph is loaded from a .json or .toml file, and {file} is neither.")
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise GraphError(f"In {file}: it is over 10 MB, which is the limit.")
    return data


def parse_config(file: Path, data: bytes) -> ConfigSource:
    """Parse `data`, the contents of `file`, as JSON or TOML according to the suffix."""
    try:
        text = data.decode(json.detect_encoding(data))
        config = (
            _parse_toml(file, text)
            if _is_toml(file)
            else json.loads(text, object_pairs_hook=_create_json_object)
        )
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GraphError(f"In {file}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise GraphError(f"In {file}, line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except ValueError as error:  # tomllib's message has a line number, except at the end of the document.
        end = f"line {len(data.splitlines()) or 1}, the end of the file"
        raise GraphError(f"In {file}: {str(error).replace('at end of document', f'at {end}')}.") from None
    except RecursionError:
        raise GraphError(f"In {file}: {NESTING_ERROR_MESSAGE}") from None
    return ConfigSource(config, file, text)


def enumerate_items(value: object, key_path: KeyPath) -> list[tuple[Any, KeyPath]]:
    """Return `(item, key_path)` for each item of `value`, which is a list or a single item."""
    if isinstance(value, list):
        return [(item, (*key_path, index)) for index, item in enumerate(value)]
    return [(value, key_path)]


def format_value(value: object) -> str:
    """Return `repr(value)`, truncated to 60 characters for an error message."""
    try:
        text = repr(value)
    except ValueError:  # TOML's hexadecimal integers can exceed Python's limit on decimal digits
        return "an oversized integer"
    return text if len(text) <= 60 else text[:57] + "..."


def _is_toml(file: Path) -> bool:
    return file.suffix.lower() == ".toml"


def _parse_toml(file: Path, text: str) -> dict[str, Any]:
    # tomllib's time and memory are quadratic in the number of parts of a key.
    if (line := find_long_key(text, MAX_KEY_PATH_LENGTH)) is not None:
        raise GraphError(
            f"In {file}, line {line}: a key has more than {MAX_KEY_PATH_LENGTH} dotted parts, "
            "which is the limit."
        )
    return tomllib.loads(text)


def _create_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _DuplicateKey:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            return _DuplicateKey(key)
        table[key] = value
    return table


def _format_key_path(key_path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path).removeprefix(".")
