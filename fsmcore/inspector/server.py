"""The inspector's server thread, which serves the page and relays requests between clients and the `Session`.

This thread never accesses a world, and the application never blocks on it.
"""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import weakref
from contextlib import suppress
from importlib.resources import files
from threading import Thread
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from fsmcore.inspector.protocol import parse_request
from fsmcore.inspector.session import Session
from fsmcore.inspector.svg_renderer import LayoutCache

ADDRESS = "127.0.0.1"
FILES = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
    "diagram.js": ("diagram.js", "text/javascript"),
}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
MAX_REQUEST_SIZE = 65536
MAX_CLIENTS = 16
CLOSE_REPLACED, CLOSE_BAD_REQUEST = 4000, 4001  # WebSocket close codes.


class Server:
    """An HTTP server that starts on construction. Beyond `MAX_CLIENTS`, a new client evicts the oldest."""

    def __init__(self, subject: object, port: int) -> None:
        self.subject = None if subject is None else weakref.ref(subject)
        self.token, self._pid = secrets.token_urlsafe(16), os.getpid()
        self._sockets = bind_sockets(port, ADDRESS)
        port = self._sockets[0].getsockname()[1]
        self.allowed_hosts = {f"{name}:{port}" for name in (ADDRESS, "localhost")}
        self.url = f"http://{ADDRESS}:{port}/{self.token}/"
        self.connections: list[ClientSocketHandler] = []
        self.layout_cache = LayoutCache()
        self._loop = asyncio.SelectorEventLoop()  # Tornado requires a selector loop, even on Windows.
        self._closing = asyncio.Event()
        self._thread = Thread(target=self._run, name="fsmcore inspector", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Disconnect all clients, close the listening socket and cancel any running layout."""
        if self._thread.is_alive() and os.getpid() == self._pid:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
            self.layout_cache.close()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        handler_arguments = {"server": self}
        application = Application(
            [
                (r"/([^/]*)/socket", ClientSocketHandler, handler_arguments),
                (r"/([^/]*)/([^/]*)", PageFileHandler, handler_arguments),
            ],
            log_function=lambda handler: None,  # An access log would leak the token to the application's log.
            websocket_max_message_size=MAX_REQUEST_SIZE,
        )
        server = HTTPServer(application, max_body_size=MAX_REQUEST_SIZE)
        server.add_sockets(self._sockets)
        await self._closing.wait()
        server.stop()
        for connection in self.connections[:]:
            connection.disconnect(1001)
        await server.close_all_connections()


class AuthenticatedHandler(RequestHandler):
    """A handler that responds with 403 unless the token, the Host header and any Origin header are valid."""

    def initialize(self, server: Server) -> None:
        self.server = server

    def set_default_headers(self) -> None:
        for name, value in HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        host, origin = self.request.headers.get("Host"), self.request.headers.get("Origin")
        has_token = secrets.compare_digest(self.path_args[0].encode(), self.server.token.encode())
        if not has_token or host not in self.server.allowed_hosts or origin not in (None, f"http://{host}"):
            raise HTTPError(403)


class PageFileHandler(AuthenticatedHandler):
    """The handler for the static files in `FILES`."""

    def get(self, token: str, name: str) -> None:
        if name not in FILES:
            raise HTTPError(404)
        file_name, content_type = FILES[name]
        self.set_header("Content-Type", f"{content_type}; charset=utf-8")
        self.write(files("fsmcore.inspector").joinpath("page", file_name).read_bytes())


class ClientSocketHandler(AuthenticatedHandler, WebSocketHandler):
    """One client's WebSocket. Each request gets one response, so a slow client limits its own data rate."""

    def open(self, *token: str, **unused: str) -> None:
        connections = self.server.connections
        self.set_nodelay(True)
        self.session: Session = connections[0].session if connections else Session(self.server.subject)
        self.client = self.session.add_client()
        self.diagram_model: object = NotImplemented  # None cannot be the sentinel: it means "no graph".
        # The diagram's shape index and layout result, held until the layout finishes.
        self.pending_diagram: tuple[dict[str, Any], dict[str, str]] | None = None
        connections.append(self)
        if len(connections) > MAX_CLIENTS:
            connections[0].disconnect(CLOSE_REPLACED)

    def on_message(self, message: str | bytes) -> None:
        connection: Any = self.ws_connection
        if self not in self.server.connections or connection is None or connection.is_closing():
            return
        try:
            view, command = parse_request(message)
        except ValueError:
            return self.disconnect(CLOSE_BAD_REQUEST)
        if connection.stream.writing():  # The client is not reading, so responses would accumulate.
            return self.disconnect(CLOSE_BAD_REQUEST)
        worlds, world_view = self.session.handle_request(self.client, view, command)
        response: dict[str, Any] = {
            "worlds": worlds,
            "sight": None if world_view is None else world_view.data,
        }
        if world_view is not None and world_view.model is not self.diagram_model:
            self.diagram_model = world_view.model
            self.pending_diagram = self.server.layout_cache.request_layout(world_view.model)
            response["picture"] = {"note": "Laying out the graph…"}
        if self.pending_diagram is not None and self.pending_diagram[1]:
            response["picture"] = self.pending_diagram[0] | self.pending_diagram[1]
            self.pending_diagram = None
        with suppress(WebSocketClosedError):  # A client may disconnect at any time.
            self.write_message(json.dumps(response)).add_done_callback(_ignore_write_error)

    def disconnect(self, code: int) -> None:
        """Close the connection with `code` immediately, without waiting for the closing handshake."""
        connection: Any = self.ws_connection
        self.on_close()
        self.close(code)
        if connection is not None:
            connection.stream.close()

    def on_close(self) -> None:
        if self in self.server.connections:
            self.server.connections.remove(self)
            self.session.remove_client(self.client)


def _ignore_write_error(write_future: asyncio.Future[None]) -> None:
    if not write_future.cancelled():
        write_future.exception()
