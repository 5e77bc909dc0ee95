"""Loading a graph from a file, and reloading it whenever the file changes.

There is no watcher thread. The core polls the files at the start of a frame, at most ten times a second.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Generic
from weakref import ref

from _fsmcore.core import set_file_watcher
from _fsmcore.errors import GraphError
from fsmcore.config.loader import GraphT, build_graph
from fsmcore.config.name_resolution import NameResolver
from fsmcore.config.source import parse_config, read_file

DEBOUNCE_SECONDS = 0.1  # A file is assumed to be completely written after this long without a write.
MAX_MTIME_RESOLUTION = 2.0  # On some file systems, writes this many seconds apart can have the same mtime.

_watched_files: list[_WatchedFile[Any]] = []
_lock = threading.RLock()


def load_graph(
    cls: type[GraphT],
    path: str | os.PathLike[str],
    names: Mapping[str, Any] | ModuleType | None,
    on_change: Callable[[GraphT, GraphT], None] | None,
) -> GraphT:
    """Build a `cls` from `path`. If `on_change` is given, call it as `(graph, new_graph)` on each edit."""
    data = read_file(Path(path))
    source = parse_config(Path(path), data)
    graph = build_graph(cls, source, NameResolver(source, names))
    if on_change is not None:
        graph._watched = True
        with _lock:
            _watched_files.append(_WatchedFile(graph, Path(path).absolute(), data, names, on_change))
            set_file_watcher(_poll_files)
    return graph


def _poll_files() -> None:
    if not _lock.acquire(blocking=False):  # Another thread is already polling.
        return
    try:
        for watched_file in _watched_files[:]:
            if (graph := watched_file.graph()) is None:
                _watched_files.remove(watched_file)
            else:
                watched_file.poll(graph)
        if not _watched_files:
            set_file_watcher(None)
    finally:
        _lock.release()


class _WatchedFile(Generic[GraphT]):
    """The polling state of one watched file. It references `graph` weakly."""

    def __init__(
        self,
        graph: GraphT,
        file: Path,
        data: bytes,
        names: Mapping[str, Any] | ModuleType | None,
        on_change: Callable[[GraphT, GraphT], None],
    ) -> None:
        self.graph, self._file, self._names = ref(graph), file, names
        self._on_change = on_change
        self._contents: bytes | str = data  # The bytes last read, or the message of the read error.
        self._stat_signature: object = None
        # True if the last read was so long after the write that any later write changes the signature.
        self._is_signature_reliable = False

    def poll(self, graph: GraphT) -> None:
        try:
            status = os.stat(self._file)
            signature: object = status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
            age = abs(time.time() - status.st_mtime)
        except OSError:  # An editor may have deleted the file and not yet renamed its temporary copy.
            signature, age = "missing", 0
        is_unchanged, self._stat_signature = signature == self._stat_signature, signature
        if not is_unchanged:
            self._is_signature_reliable = False
        if not self._is_signature_reliable and (is_unchanged or age > DEBOUNCE_SECONDS):
            self._reload(graph)
            self._is_signature_reliable = age > MAX_MTIME_RESOLUTION and isinstance(self._contents, bytes)

    def _reload(self, graph: GraphT) -> None:
        name = graph._compiled_graph.name
        previous_contents, logger = self._contents, logging.getLogger("fsmcore")
        try:
            self._contents = read_file(self._file)
        except OSError as error:  # `str(error)` would double the backslashes of a Windows path.
            self._contents = f"Cannot read {self._file}: {error.strerror}."
        except GraphError as error:
            self._contents = str(error)
        if self._contents == previous_contents:
            return
        try:
            if isinstance(self._contents, str):
                raise GraphError(self._contents)
            source = parse_config(self._file, self._contents)
            # The temporary graph gets another name, because pickles identify a graph by its index among
            # the graphs of the same name.
            new_graph = build_graph(type(graph), source, NameResolver(source, self._names), "(an edit)")
            self._on_change(graph, new_graph)
        except Exception as error:
            is_unexpected = not isinstance(error, GraphError)
            logger.error("Graph %r stays as it was. %s", name, error, exc_info=is_unexpected)
        else:
            logger.info("Graph %r was reloaded from %s.", name, self._file)
