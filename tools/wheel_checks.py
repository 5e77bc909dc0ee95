"""Validation of a wheel's contents, and a test run against the installed wheel."""

import os
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

from scratch import CHECKOUT, create_scratch_directory, make_venv, pip_install, run_command

PUBLIC_FILES = ["fsmcore/py.typed", "fsmcore/__init__.pxd", "_fsmcore/py.typed", "_fsmcore/native.pxd"]


def check_contents(wheel: Path, private_paths: list[Path]) -> None:
    """Exit unless the wheel has the stubs and the public .pxd, and no symbols, C source or private path."""
    with ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    stubs = [f"_fsmcore/{source.stem}.pyi" for source in CHECKOUT.glob("src/_fsmcore/*.pyx")]
    errors = [f"{name} is missing" for name in [*PUBLIC_FILES, *stubs] if name not in files]
    for name, content in files.items():
        if name.endswith((".c", ".pyx")):
            errors.append(f"{name} is a source file")
        if name.endswith(".so"):
            errors += [f"{name} contains {path}" for path in private_paths if os.fsencode(path) in content]
            if b".symtab" in content:
                errors.append(f"{name} is not stripped")
    if errors:
        sys.exit("\n  ".join([f"{wheel.name} failed validation:", *errors]))


def run_tests(wheel: Path, interpreter: str, sdist: Path) -> None:
    """Install `wheel` in a new environment, and run the tests from `sdist` without the package source."""
    with create_scratch_directory() as directory:
        python = make_venv(directory, interpreter)
        # This PATH and `--no-index` ensure that the install needs neither a compiler nor Cython.
        pip_install(python, "--no-index", wheel, PATH=str(python.parent))
        run_command(python.with_name("fsmcore"), "--version", cwd=directory, PATH=str(python.parent))

        run_command("tar", "--extract", "--strip-components=1", "--file", sdist, cwd=directory)
        for source in ["fsmcore", "fsmcore.egg-info", "src"]:
            shutil.rmtree(directory / source)
        pip_install(python, f"{wheel}[test]")
        run_command(python.with_name("pytest"), "--quiet", cwd=directory)
