"""Shared helpers that run commands, and build in a temporary copy to leave the checkout's build intact."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).resolve().parent.parent


def run_command(*command: str | Path, cwd: Path | None = None, **variables: str) -> None:
    """Run `command` with `variables` added to the environment, and exit if it fails."""
    if status := subprocess.run(command, cwd=cwd, env=os.environ | variables).returncode:
        sys.exit(f"Failed with status {status}: {' '.join(map(str, command))}")


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    with TemporaryDirectory(prefix="fsmcore-") as directory:
        yield Path(directory).resolve()


def copy_checkout(directory: Path) -> Path:
    """Copy the working tree's non-ignored files to `directory`/checkout, and return that path."""
    listing = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=CHECKOUT, text=True
    )
    checkout_copy = directory / "checkout"
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (checkout_copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, checkout_copy / name)
    return checkout_copy


def make_venv(directory: Path, interpreter: str = sys.executable) -> Path:
    """Create an empty virtual environment in `directory`/venv, and return the path of its interpreter."""
    run_command(interpreter, "-m", "venv", directory / "venv")
    return directory / "venv" / "bin" / "python"


def pip_install(python: Path, *arguments: str | Path, **variables: str) -> None:
    pip = python.with_name("pip")
    run_command(
        pip, "install", "--quiet", "--disable-pip-version-check", *arguments, cwd=python.parent, **variables
    )
