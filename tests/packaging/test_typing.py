"""Valid programs pass `mypy --strict` and pyright without casts, and a mismatched owner type fails."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.slow

pytest.importorskip("mypy")
pytest.importorskip("numpy")

CASES_DIRECTORY = Path(__file__).parent / "typing_cases"
INVALID_PROGRAM = CASES_DIRECTORY / "invalid_owner.py"
INVALID_PROGRAM_LINES = INVALID_PROGRAM.read_text(encoding="utf-8").splitlines()
EXPECTED_ERROR_LINES = {
    line_number: line
    for line_number, line in enumerate(INVALID_PROGRAM_LINES, 1)
    if line.endswith("# expect-error")
}
TYPE_MISMATCH_CODES = {
    "arg-type",
    "assignment",
    "list-item",
    "misc",
    "override",
    "union-attr",
    "attr-defined",
}
TYPE_MISMATCH_CODES |= {"reportArgumentType", "reportAttributeAccessIssue", "reportCallIssue"}
TYPE_MISMATCH_CODES |= {"reportIncompatibleMethodOverride"}

parametrize_valid_programs = pytest.mark.parametrize(
    "program", sorted(CASES_DIRECTORY.glob("valid_*.py")), ids=lambda path: path.stem
)


class Diagnostic(NamedTuple):
    program: str
    line: int
    code: str
    message: str


def run_checker(command, directory):
    # Neither mypy nor pyright can follow the import hook of an editable install.
    roots = [str(Path(find_spec(name).origin).parent.parent) for name in ("fsmcore", "_fsmcore")]
    result = subprocess.run(
        [sys.executable, "-m", *command, *CASES_DIRECTORY.glob("*.py")],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(roots)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1, result.stdout + result.stderr
    return result.stdout


def run_mypy(directory):
    output = run_checker(["mypy", "--strict", "--output=json", "--config-file="], directory)
    return [
        Diagnostic(Path(entry["file"]).stem, entry["line"], entry["code"], entry["message"])
        for entry in map(json.loads, output.splitlines())
        if entry["severity"] == "error"
    ]


def run_pyright(directory):
    pytest.importorskip("pyright")
    output = run_checker(["pyright", "--outputjson", "--pythonpath", sys.executable], directory)
    return [
        Diagnostic(
            Path(entry["file"]).stem, entry["range"]["start"]["line"] + 1, entry["rule"], entry["message"]
        )
        for entry in json.loads(output)["generalDiagnostics"]
        if entry["severity"] == "error"
    ]


@pytest.fixture(scope="module", params=[run_mypy, run_pyright], ids=["mypy", "pyright"])
def errors(request, tmp_path_factory):
    """The errors that one type checker reports for all the programs."""
    return request.param(tmp_path_factory.mktemp("typing"))


def filter_errors(errors, program):
    return [error for error in errors if error.program == program]


@parametrize_valid_programs
def test_valid_program_type_checks_without_casts(errors, program):
    assert not re.search(r"\bcast\b|type: ignore", program.read_text(encoding="utf-8"))
    assert filter_errors(errors, program.stem) == []


@parametrize_valid_programs
def test_valid_program_runs(program):
    result = subprocess.run([sys.executable, "-W", "error", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "line_number",
    EXPECTED_ERROR_LINES,
    ids=lambda line_number: EXPECTED_ERROR_LINES[line_number].split("#")[0].strip(),
)
def test_mismatched_owner_type_is_reported(errors, line_number):
    codes = {error.code for error in filter_errors(errors, INVALID_PROGRAM.stem) if error.line == line_number}
    assert codes
    assert codes <= TYPE_MISMATCH_CODES


def test_unmarked_lines_have_no_errors(errors):
    assert [
        error
        for error in filter_errors(errors, INVALID_PROGRAM.stem)
        if error.line not in EXPECTED_ERROR_LINES
    ] == []
