"""The text of the `GraphError` for a hook that cannot be compiled: the cause, the line and an alternative."""

from __future__ import annotations

import operator
import re
from linecache import getline
from pathlib import Path
from typing import NamedTuple

import numba

from _fsmcore.errors import FsmError

_LIBRARY_PATHS = (str(Path(numba.__file__).parent), str(Path(__file__).parent), "<", "unknown")
_LOCATION = re.compile(r'File "(.*?)", line (\d+)|(?:Raised from|(?<!\w)at) (\S.*?) \((\d+)\)$', re.MULTILINE)

# Patterns in Numba's messages, and their replacements. Our own messages pass through Numba in brackets.
_REPLACEMENTS = {
    r"(?:^|TypingError: )\[(.*)\]$": r"\1",
    r"MATCH_CLASS": "Numba cannot match on a class. Match on msg.kind",
    r"MATCH_(SEQUENCE|MAPPING)": "Numba cannot match on a sequence or mapping. Use if and elif",
    r"IMPORT_NAME": "it imports a module. Move the import to the top of the file",
    r"STORE_GLOBAL|STORE_DEREF": "it assigns to a global or nonlocal. Use a field, or an array on the state",
    r"yield in a closure|code object of non-matching type": "it has a generator expression. Use a loop",
    r"format spec in f-strings|FORMAT_WITH_SPEC": "Numba cannot format a number. Pass it on as it is",
    r"exception_match": "Numba can catch only Exception itself. Test for the case beforehand",
    r"Cannot capture the non-constant value associated with variable '(\w+)'": (
        r"it passes on an inner function that uses \1. Make it a plain function with \1 as an argument"
    ),
    r"Cannot unify (.*) and (.*) for '": r"one variable may be \1 or \2. Use a variable for each",
    r"name '(\w+)' is not defined|Untyped global name '(\w+)'": r"Numba has no \1\2. Write it as a helper",
    r">>> (.*)": r"Numba has no \1",
}
_OPERATOR_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"},
    **{"lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^", "matmul": "@"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "is": "is", "is_not": "is not"},
}


class UnsupportedError(Exception):
    """Something in a hook that a swarm cannot do. Its text gives the cause and an alternative.

    Unless it `is_unconditional`, it becomes a run-time error where only a None operand would cause it.
    """

    def __init__(
        self, text: str, location: tuple[str, int] | None = None, is_unconditional: bool = False
    ) -> None:
        super().__init__(text)
        self.location, self.is_unconditional = location, is_unconditional


class Diagnostic(NamedTuple):
    """A problem, and the line of user code that it is on."""

    text: str
    file: str
    line: int

    def format_message(self, hook_name: str, graph_name: str) -> str:
        """The whole message of the error."""
        source = getline(self.file, self.line).strip()
        return (
            f"{hook_name} in graph {graph_name!r} cannot be compiled for a swarm: {self.text}.\n"
            + (f'  File "{self.file}", line {self.line}\n' if self.file else "")
            + (f"    {source}\n" if source else "")
            + "Work that cannot be compiled can go in `update_batch`, which stays Python; "
            "or pass compiled=False."
        )


def describe_unsupported_operation(key: object, operands: list[str]) -> str:
    """The message for an operation that no rule accepts. `operands` has the names of their types."""
    if key is operator.getitem and operands[0] == "owner":
        return "a hook cannot look up another entity. Keep its column on the state"
    name = str(getattr(key, "__name__", None) or getattr(key, "name", key)).rstrip("_")
    if key in (operator.getitem, operator.setitem):
        expression = " = ".join([f"{operands[0]}[{operands[1]}]", *operands[2:]])
    elif isinstance(key, tuple):  # an attribute or a method
        expression = f"{operands[0]}.{name}" + (f"({', '.join(operands[1:])})" if key[1] else "")
    elif getattr(key, "__module__", "") == "_operator" and name in _OPERATOR_SYMBOLS:
        expression = f" {_OPERATOR_SYMBOLS[name]} ".join(operands)
    else:
        expression = f"{name}({', '.join(operands)})"
    return (
        f"`{expression}` is not among the operations that compile. "
        "Convert the operands with int() or float(), or write it with operators and loops"
    )


def create_diagnostic(error: Exception, file: str, line: int) -> Diagnostic:
    """The cause in one of Numba's long messages, at the innermost line of user code that it names."""
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if isinstance(error, UnsupportedError | FsmError):
        return Diagnostic(text.rstrip("."), *(getattr(error, "location", None) or (file, line)))
    for match in _LOCATION.finditer(text):
        name = match[1] or match[3]
        path = str(Path(name).resolve()) if Path(name).is_file() else name  # Numba makes some relative
        if name == file or not path.startswith(_LIBRARY_PATHS):
            file, line = path, int(match[2] or match[4])
            break
    return Diagnostic(_summarize_error(text or type(error).__name__), file, line)


def _summarize_error(text: str) -> str:
    for pattern, replacement in _REPLACEMENTS.items():
        if match := re.search(pattern, text, re.MULTILINE):
            return match.expand(replacement)
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
    return f"Numba says: {''.join(lines[:1]).partition(' Raised from')[0].rstrip('.')}"
