"""The `python` blocks of each page run in order as one program, which both type checkers accept."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from project_paths import PROJECT_ROOT

EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def extract_program(page):
    """Return the examples of `page` as one program, padded so that line numbers match the page's."""
    text, program = page.read_text(encoding="utf-8"), ""
    for example in EXAMPLE_PATTERN.finditer(text):
        program += "\n" * (text.count("\n", 0, example.start(1)) - program.count("\n")) + example[1]
    return program


PAGES = [
    page
    for page in sorted([*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/*.md")])
    if extract_program(page)
]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def get_script_name(page):
    return f"page_{page.stem.replace('-', '_')}.py"


@pytest.fixture(scope="module")
def scripts_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pages")
    for page in PAGES:
        (directory / get_script_name(page)).write_text(extract_program(page), encoding="utf-8")
    return directory


def run_checker(scripts_directory, checker, *options):
    """Run the type checker `checker` on every script, and return its stdout."""
    pytest.importorskip(checker)
    # Neither mypy nor pyright can follow the import hook of an editable install.
    roots = [str(Path(find_spec(name).origin).parent.parent) for name in ("fsmcore", "_fsmcore")]
    result = subprocess.run(
        [sys.executable, "-m", checker, *options, *map(get_script_name, PAGES)],
        cwd=scripts_directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(roots)},
        capture_output=True,
        text=True,
    )
    assert result.returncode in (0, 1) and (result.returncode == 0 or result.stdout), (
        result.stdout + result.stderr
    )
    return result.stdout


@pytest.fixture(scope="module")
def mypy_errors(scripts_directory):
    lines = run_checker(scripts_directory, "mypy", "--strict", "--output=json", "--config-file=").splitlines()
    return [
        (diagnostic["file"], diagnostic["line"], diagnostic["message"])
        for diagnostic in map(json.loads, filter(None, lines))
    ]


@pytest.fixture(scope="module")
def pyright_errors(scripts_directory):
    # With --outputjson, pyright does not check online for a newer version.
    report = json.loads(
        run_checker(scripts_directory, "pyright", "--outputjson", "--pythonpath", sys.executable)
    )
    assert report["summary"]["filesAnalyzed"] == len(PAGES)
    return [
        (diagnostic["file"], diagnostic["range"]["start"]["line"] + 1, diagnostic["message"])
        for diagnostic in report["generalDiagnostics"]
    ]


@pytest.mark.slow
@parametrize_pages
def test_page_examples_run_in_order(page, scripts_directory, tmp_path):
    result = subprocess.run(
        [sys.executable, "-W", "error", scripts_directory / get_script_name(page)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@parametrize_pages
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_page_examples_pass_type_checking(page, checker, request):
    errors = request.getfixturevalue(f"{checker}_errors")
    page_errors = [
        f"{page.name}:{line}: {text}"
        for file, line, text in errors
        if Path(file).name == get_script_name(page)
    ]
    assert not page_errors, "\n".join(page_errors)
