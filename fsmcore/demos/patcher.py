"""A game patcher as a `Procedure`. It copies real files between temporary directories, on a thread pool.

It is the first part of `fsmcore demo flow`.
"""

from __future__ import annotations

import hashlib
import shutil
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from fsmcore import Procedure, wait_for

INSTALLED = {"version": "1.0", "music.pak": "lute", "town.map": "a well"}
RELEASED = INSTALLED | {"version": "1.1", "hero.png": "a cape", "quests.txt": "rats", "town.map": "a bell"}
MAX_ATTEMPTS = 3
FRAME_SECONDS = 1 / 60


class Server:
    """A mock download server backed by `directory`. The first download of `failing_file` raises."""

    def __init__(self, directory: Path, failing_file: str) -> None:
        self.directory = directory
        self.failing_files = {failing_file}

    def download(self, name: str, destination: Path) -> None:
        if name in self.failing_files:
            self.failing_files.remove(name)
            raise ConnectionError("the connection dropped")
        shutil.copy(self.directory / name, destination)


class Patcher:
    """The owner of the procedure. Each step receives it, and the next step starts when that step returns."""

    def __init__(self, server: Server, directory: Path, pool: Executor) -> None:
        self.server, self.directory, self.pool = server, directory, pool
        self.outdated: list[str] = []
        self.downloaded: list[str] = []
        self.failure_count = 0
        self.fsm = Procedure(
            [check_version, compare_manifests, download, start_game], self, on_failed=retry_or_raise
        )


def check_version(patcher: Patcher) -> None:
    installed, released = read_version(patcher.directory), read_version(patcher.server.directory)
    print_status(f"Version {installed} is installed, and the latest is {released}.")
    if installed == released:
        patcher.fsm.change_state("start_game")


def compare_manifests(patcher: Patcher) -> None:
    installed, released = build_manifest(patcher.directory), build_manifest(patcher.server.directory)
    patcher.outdated = [name for name in released if installed.get(name) != released[name]]
    print_status(f"To download: {', '.join(patcher.outdated)}.")


async def download(patcher: Patcher) -> None:
    futures = {
        name: patcher.pool.submit(patcher.server.download, name, patcher.directory)
        for name in patcher.outdated
        if name not in patcher.downloaded
    }
    for name, future in futures.items():
        try:
            await wait_for(future)  # Frames continue during the wait, so a window would stay responsive.
        except OSError as error:
            print_status(f"{format_progress(patcher)} {name} failed: {error}")
        else:
            patcher.downloaded.append(name)
            print_status(f"{format_progress(patcher)} {name}")
    if missing_count := len(patcher.outdated) - len(patcher.downloaded):
        raise ConnectionError(f"{missing_count} of {len(patcher.outdated)} files did not arrive")
    # The version file is written last, so that an interrupted patch is retried on the next run.
    await wait_for(patcher.pool.submit(patcher.server.download, "version", patcher.directory))


def start_game(patcher: Patcher) -> None:
    print_status(f"Starting version {read_version(patcher.directory)}.")


def retry_or_raise(patcher: Patcher, error: Exception) -> None:
    """Retry the failed step, which is still current, or re-raise `error` after `MAX_ATTEMPTS` failures."""
    patcher.failure_count += 1
    if patcher.failure_count == MAX_ATTEMPTS:
        raise error
    print_status(f"{error}. Trying again.")
    patcher.fsm.retry()


def read_version(directory: Path) -> str:
    return (directory / "version").read_text()


def build_manifest(directory: Path) -> dict[str, str]:
    assets = sorted(path for path in directory.iterdir() if path.name != "version")
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in assets}


def format_progress(patcher: Patcher) -> str:
    fraction = len(patcher.downloaded) / len(patcher.outdated)
    return f"[{'#' * round(12 * fraction):.<12}] {fraction:4.0%}"


def print_status(line: str) -> None:
    print(f"[ patch] {line}")


def write_files(directory: Path, files: dict[str, str]) -> Path:
    directory.mkdir()
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def main() -> None:
    """Update an outdated installation."""
    with TemporaryDirectory() as root, ThreadPoolExecutor() as pool:
        server = Server(write_files(Path(root, "server"), RELEASED), failing_file="quests.txt")
        patcher = Patcher(server, write_files(Path(root, "game"), INSTALLED), pool)
        patcher.fsm.start()
        while not patcher.fsm.finished:
            time.sleep(FRAME_SECONDS)  # Downloads take real time, so limit the frame rate.
            patcher.fsm.update(FRAME_SECONDS)  # A standalone machine is updated without a world.


if __name__ == "__main__":
    main()
