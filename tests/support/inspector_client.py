"""A WebSocket client that stands in for the inspector's page, and a sample world to inspect.

The client updates the world itself, so frames run on the test's thread.
"""

import asyncio
import gc
import json
import time
from contextlib import contextmanager

import pytest

from fsmcore import ANY, Choice, Entity, Graph, Inspector, World

pytest.importorskip("pygraphviz")
websocket = pytest.importorskip("tornado.websocket")


class Guard(Entity):
    hp: float = 10.0


def is_dead(guard):
    return guard.hp <= 0


def build_guard_graph():
    graph = Graph("guard", ["Patrol", "Fight", "Dead"], strict=False)
    graph.nest("Fight", ["Chase", "Swing"])
    graph.on("Patrol", "noise", Choice({"Fight": 1}))
    graph.after("Chase", 5, "Swing")
    graph.on("Fight", "calm", "Patrol", not_before=9)
    graph.when(ANY, is_dead, "Dead")
    return graph


class InspectorClient:
    def __init__(self, inspector, world):
        self.world, self.view, self.loop = world, {}, asyncio.new_event_loop()
        self.socket = self.run_async(lambda: websocket.websocket_connect(f"ws{inspector.url[4:]}socket"))

    def run_async(self, make_awaitable):
        """Call `make_awaitable` inside the event loop and return the awaited result."""

        async def await_with_timeout():
            return await asyncio.wait_for(make_awaitable(), 30)

        return self.loop.run_until_complete(await_with_timeout())

    def send_text(self, text):
        """Send `text` and return the raw response."""
        self.run_async(lambda: self.socket.write_message(text))
        return self.run_async(self.socket.read_message)

    def poll(self, command=None):
        """Send the requested view and an optional `command`, and return the decoded response."""
        response = json.loads(self.send_text(json.dumps({"view": self.view, "order": command})))
        self.diagram = response.get("picture") or getattr(self, "diagram", None)
        return response

    def wait_for_view(self, **changes):
        """Apply `changes` to the requested view, and update with dt=0 until a response has that view."""
        self.view |= changes
        self.poll()
        for _ in range(2000):
            self.world.update(0)
            response = self.poll()
            if response["sight"] and self.view.items() <= response["sight"]["view"].items():
                self.worlds = response["worlds"]
                return response["sight"]
            time.sleep(0.002)
        raise AssertionError(f"no response had the requested view {self.view!r} after 2000 frames")

    def wait_for_diagram(self):
        """Poll until the layout of the selected graph has finished, and return its diagram."""
        while self.diagram.get("note", "").startswith("Laying out"):
            time.sleep(0.02)
            self.poll()
        return self.diagram

    def close(self):
        self.loop.call_soon(self.socket.close)  # Closing the socket requires a running event loop.
        self.run_async(lambda: asyncio.sleep(0))
        while self.socket.close_code is None and self.run_async(self.socket.read_message) is not None:
            pass
        self.loop.close()


@contextmanager
def connect_client(world, subject=None):
    if subject is None:
        gc.collect()  # The inspector would otherwise find unreachable worlds of earlier tests.
    with Inspector(subject) as inspector:
        client = InspectorClient(inspector, world)
        del world  # This frame must not keep the world alive after a test releases it.
        client.inspector = inspector
        try:
            client.wait_for_view()
            yield client
        finally:
            if not client.loop.is_closed():
                client.close()


def create_guard_world(count):
    world, graph = World(), build_guard_graph()
    return world, [world.add(Guard(graph=graph)) for _ in range(count)]
