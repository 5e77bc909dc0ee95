"""The layout rules of CONTRIBUTING.md: directory sizes, and independence of test modules."""

import ast
import shutil
import subprocess
from collections import Counter
from pathlib import PurePosixPath

import pytest
from project_paths import PROJECT_ROOT, TESTS_DIRECTORY

MAX_FILES_PER_DIRECTORY = 30
MODULE_PATHS = sorted(TESTS_DIRECTORY.rglob("*.py"))


def find_imported_test_modules(source):
    """Return the dotted names that `source` imports and that have a component starting with "test_"."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module or ''}.{alias.name}" for alias in node.names]
    return [name for name in names if any(part.startswith("test_") for part in name.split("."))]


@pytest.mark.parametrize(
    "source",
    [
        "import test_clock",
        "from test_clock import helper",
        "from world import test_clock",
        "from . import test_clock",
        "def helper():\n    import world.test_clock",
    ],
)
def test_import_of_test_module_is_detected(source):
    assert len(find_imported_test_modules(source)) == 1


def test_no_module_imports_a_test_module():
    imports = {path.name: find_imported_test_modules(path.read_bytes()) for path in MODULE_PATHS}
    assert {name: modules for name, modules in imports.items() if modules} == {}


def test_module_names_are_unique():
    """The test directories are not packages, so pytest imports each module by its file name alone."""
    counts = Counter(path.name for path in MODULE_PATHS if path.name != "conftest.py")
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.skipif(
    not (shutil.which("git") and (PROJECT_ROOT / ".git").exists()), reason="needs a git checkout"
)
def test_no_tracked_directory_exceeds_the_file_limit():
    output = subprocess.check_output(["git", "ls-files", "-z"], cwd=PROJECT_ROOT, encoding="utf-8")
    counts = Counter(str(PurePosixPath(path).parent) for path in output.split("\0") if path)
    assert {directory: count for directory, count in counts.items() if count > MAX_FILES_PER_DIRECTORY} == {}
