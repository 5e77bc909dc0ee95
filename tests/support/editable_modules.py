"""A fixture that imports temporary modules, whose source the tests of `reload` edit."""

import importlib
import sys
from textwrap import dedent

import pytest

from fsmcore import reload

MODULE_HEADER = """
import enum, functools
from dataclasses import dataclass, field
from fsmcore import *
"""


@pytest.fixture(name="import_source")
def provide_import_source(tmp_path, monkeypatch):
    """Provide `import_source(source, name)`, which writes a module and imports it.

    The module's `edit(old, new, ...)` replaces each `old` with `new` in the source, and reloads the module.
    """
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_source(source, name="edited"):
        path = tmp_path / f"{name}.py"

        def edit_source(*replacements):
            text = path.read_text()
            for old, new in zip(replacements[::2], replacements[1::2], strict=True):
                assert old in text
                text = text.replace(old, new)
            path.write_text(text)
            reload(module)

        path.write_text(MODULE_HEADER + dedent(source))
        importlib.invalidate_caches()
        sys.modules.pop(name, None)
        module = importlib.import_module(name)
        module.edit = edit_source
        return module

    yield import_source
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)
