"""Line numbers of the keys in JSON or TOML text, which the standard parsers do not report."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator
from typing import TypeAlias

KeyPath: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead from the root of a config to one value."""

_TOKEN = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}'
    r"|'''.*?'{3,5}"
    r'|"(?:[^"\\]|\\.)*+"'
    r"|'[^']*'"
    r"|#[^\n]*"
    r"|[\w+-]+|\S",
    re.DOTALL,
)

# These run on text that has not been parsed. Closing quotes are optional, or an unterminated string would
# be scanned again from each quote inside it.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"?+|'[^'\n]*+'?+)"""
_NEXT_KEY_PART = rf"(?:[ \t]*+\.[ \t]*+{_KEY_PART})"
_MULTILINE_STRING_OR_COMMENT = (
    r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r"|#[^\n]*+"
)


def find_key_lines(text: str, is_toml: bool, max_depth: int) -> dict[KeyPath, int]:
    """Return the first line of each key path in `text`, down to `max_depth`. `text` must be valid."""
    return _Scanner(text, is_toml, max_depth).lines


def find_long_key(text: str, max_parts: int) -> int | None:
    """Return the line of the first dotted key or table header in TOML `text` with over `max_parts` parts."""
    key = rf"{_KEY_PART}{_NEXT_KEY_PART}{{0,{max_parts - 1}}}+({_NEXT_KEY_PART})?"
    for match in re.finditer(f"{_MULTILINE_STRING_OR_COMMENT}|{key}", text):
        if match[1] is not None:
            return text.count("\n", 0, match.start()) + 1
    return None


def _tokenize(text: str) -> Iterator[tuple[str, int]]:
    line, counted_offset = 1, 0
    for match in _TOKEN.finditer(text):
        line, counted_offset = line + text.count("\n", counted_offset, match.start()), match.start()
        if match[0][0] != "#":
            yield match[0], line


class _Scanner:
    def __init__(self, text: str, is_toml: bool, max_depth: int) -> None:
        self.lines: dict[KeyPath, int] = {(): 1}
        self._is_toml, self._max_depth, self._tokens = is_toml, max_depth, _tokenize(text)
        self._last_indexes: dict[KeyPath, int] = {}  # The latest index of each TOML array of tables.
        self._token, self._line = next(self._tokens, ("", 0))
        if not is_toml:
            self._scan_value(())
        table: KeyPath = ()
        while self._token:
            if self._token == "[":
                table = self._scan_header()
            else:
                self._scan_pair(table)

    def _consume_token(self) -> str:
        token = self._token
        self._token, self._line = next(self._tokens, ("", 0))
        return token

    def _scan_header(self) -> KeyPath:
        self._consume_token()
        is_array = self._token == "[" and self._consume_token()
        line, key_path = self._line, self._scan_key(())
        if is_array:
            self._consume_token()
            self._last_indexes[key_path] = self._last_indexes.get(key_path, -1) + 1
            key_path = (*key_path, self._last_indexes[key_path])
            self.lines[key_path] = line
        return key_path

    def _scan_key(self, key_path: KeyPath) -> KeyPath:
        """Consume a plain or dotted key and its delimiter, and return `key_path` extended by it."""
        while True:
            line, key = self._line, self._consume_token()
            if "\\" in key:
                key = tomllib.loads(f"key = {key}")["key"] if self._is_toml else json.loads(key)
            elif key[0] in "\"'":
                key = key[1:-1]
            key_path = (
                (*key_path, self._last_indexes[key_path], key)
                if key_path in self._last_indexes
                else (*key_path, key)
            )
            self.lines.setdefault(key_path, line)
            if self._consume_token() != ".":
                return key_path

    def _scan_pair(self, table: KeyPath) -> None:
        self._scan_value(self._scan_key(table))

    def _scan_value(self, key_path: KeyPath) -> None:
        line, first_token = self._line, self._consume_token()
        if first_token not in ("{", "["):
            # Consume the remaining tokens of a number or a date.
            while self._line == line and self._token not in (",", "]", "}"):
                self._consume_token()
            return
        if len(key_path) > self._max_depth:
            self._skip_container()
            return
        index = 0
        while self._token not in ("}", "]"):
            if first_token == "{":
                self._scan_pair(key_path)
            else:
                self.lines[*key_path, index] = self._line
                self._scan_value((*key_path, index))
            index += 1
            if self._token == ",":
                self._consume_token()
        self._consume_token()

    def _skip_container(self) -> None:
        """Skip past the bracket that closes the one just read, without recursion."""
        depth = 1
        while depth:
            token = self._consume_token()
            depth += (token in ("{", "[")) - (token in ("}", "]"))
