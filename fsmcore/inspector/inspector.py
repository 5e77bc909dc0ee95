"""`Inspector`. Its dependencies are imported lazily, so they add no import time unless it is used."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from operator import index
from typing import Any, Self

from _fsmcore.core import StateMachine, World
from _fsmcore.errors import NotInWorldError


class Inspector:
    """A server for a live page of `world` (a world, a standalone machine, or None for all) at `url`.

    It listens on 127.0.0.1 until closed, at `port`, or at any free port if that is 0. The world is read only
    at the start of an update, and only while a page is open. Requires the `inspect` extra.
    """

    def __init__(self, world: World | StateMachine[Any, Any] | None = None, *, port: int = 0) -> None:
        if world is not None and not isinstance(world, World | StateMachine):
            raise TypeError(f"world must be a World, a StateMachine or None, not {world!r}.")
        with suppress(NotInWorldError):
            if isinstance(world, StateMachine):
                raise ValueError(
                    f"This machine is in a world. Pass that world, and select entity {world.id}."
                )
        if not 0 <= index(port) <= 65535:
            raise ValueError(f"port must be from 0 to 65535, not {port!r}.")
        for name in ("pygraphviz", "tornado"):
            if find_spec(name) is None:
                raise ModuleNotFoundError(
                    'The inspector needs the extra "fsmcore[inspect]". Run: pip install pygraphviz tornado',
                    name=name,
                )
        # A dynamic import prevents tools such as PyInstaller from bundling Tornado with every application.
        self._server = import_module("fsmcore.inspector.server").Server(world, index(port))

    @property
    def url(self) -> str:
        """The page's URL. It contains a random token that grants access to view and pause the application."""
        return str(self._server.url)

    def close(self) -> None:
        """Stop the server, if it is running, and resume any world that a page paused."""
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
