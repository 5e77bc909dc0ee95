"""The state shared by all clients. Worlds are read and paused only from here, at the start of an update."""

from __future__ import annotations

import weakref
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

from _fsmcore.core import World
from _fsmcore.recorder import (
    InspectorListener,
    PauseController,
    StandaloneRegistry,
    list_idle_worlds,
    set_listener_enabled,
)
from fsmcore.inspector.protocol import View
from fsmcore.inspector.world_controller import WorldController
from fsmcore.inspector.world_view import WorldView, WorldViewBuilder

# The minimum interval between captures of a world, as a multiple of the previous capture's duration.
CAPTURE_INTERVAL_FACTOR = 30
MAX_CAPTURE_INTERVAL = 2.0  # seconds
MAX_WORLDS = 100
TRANSIENT_FRAME_LIMIT = 30  # A world with at most this many frames may be a temporary copy for look-ahead.


class Client:
    """One client's requested `view`, and the `WorldView` that the application thread captured for it."""

    def __init__(self) -> None:
        self.listener, self.view, self.world_number = InspectorListener(), View(), 0
        self.view_builder: WorldViewBuilder | None = None
        self.world_view: WorldView | None = None
        self.capture_requested, self.last_capture_time = False, 0.0


class Session:
    """The state that exists while any client is connected. The server thread calls the public methods."""

    def __init__(self, subject: weakref.ref[Any] | None) -> None:
        self._pause_controller = PauseController(self._should_run_update, self._poll_registry, subject)
        self._controllers: dict[int, WorldController] = {}  # Keyed by `id(world)`.
        self._world_numbers, self._subject = count(1), subject
        self._registries: dict[int, weakref.ref[StandaloneRegistry]] = {}  # Keyed by `id(registry)`.
        self.clients: tuple[Client, ...] = ()

    def add_client(self) -> Client:
        """Register and return a new client, and enable its listener and the pause controller."""
        client = Client()
        self.clients += (client,)
        set_listener_enabled(client.listener, True)
        set_listener_enabled(self._pause_controller, True)
        return client

    def remove_client(self, client: Client) -> None:
        """Unregister `client`. Removing the last client resumes any paused world."""
        self.clients = tuple(other for other in self.clients if other is not client)
        set_listener_enabled(self._pause_controller, bool(self.clients))
        set_listener_enabled(client.listener, False)
        client.listener.track_entity(None, None, None)
        client.view_builder = None

    def handle_request(
        self, client: Client, view: View, command: str | None
    ) -> tuple[list[dict[str, Any]], WorldView | None]:
        """Store the request of `client`. Return the world summaries and any newly captured `WorldView`."""
        controllers = [
            controller for controller in self._controllers.copy().values() if controller.world() is not None
        ]
        controllers.sort(key=lambda controller: (controller.is_standalone, controller.is_transient))
        controllers[1:] = [
            controller
            for controller in controllers[1:]
            if not controller.is_transient or controller.number == view.world
        ]
        selected = next((controller for controller in controllers if controller.number == view.world), None)
        if selected is None and controllers:  # If the requested world no longer exists, reset the view.
            selected, view = controllers[0], view if view.world is None else View()
        if selected is not None and command is not None:
            selected.commands.append(command)
        world_view, client.world_view = client.world_view, None
        client.view, client.world_number = view, 0 if selected is None else selected.number
        client.capture_requested = True
        for reference in self._registries.copy().values():
            if (registry := reference()) is not None:
                registry.poll_requested = True
        return [controller.summary | {"idle": controller.is_idle} for controller in controllers], world_view

    def _should_run_update(self, world: World, update_type: str) -> bool:
        controller = self._get_or_create_controller(world)
        if controller is None:
            return True
        self._service_world(controller, world)
        return controller.begin_update(world, update_type)

    def _poll_registry(self, registry: StandaloneRegistry) -> None:
        """Service the calling thread's standalone machines and idle worlds. Any update may trigger this."""
        is_new = id(registry) not in self._registries
        if is_new:
            self._registries[id(registry)] = weakref.ref(
                registry, partial(self._registries.pop, id(registry))
            )
        if registry.registered_count and (controller := self._get_or_create_controller(registry)) is not None:
            self._service_world(controller, registry)
        for world, frame_count in list_idle_worlds():
            if is_new and (
                frame_count > TRANSIENT_FRAME_LIMIT if self._subject is None else self._subject() is world
            ):
                self._get_or_create_controller(world, predates_session=True)
            controller = self._controllers.get(id(world))
            if controller is not None and controller.world() is world and controller.is_idle:
                self._service_world(controller, world)

    def _service_world(self, controller: WorldController, world: World | StandaloneRegistry) -> None:
        while controller.commands:
            controller.apply_command(world, controller.commands.popleft())
        pending_requests = []
        for client in self.clients:
            if client.world_number != controller.number:
                continue
            view, view_builder = client.view, client.view_builder
            if view_builder is None or view_builder.number != controller.number:
                view_builder = client.view_builder = WorldViewBuilder(client.listener, controller.number)
            if view_builder.track_entity(world, view):
                controller.apply_command(world, "pause")
            if client.capture_requested and client.world_view is None:
                pending_requests.append((client, view, view_builder))
        # Capture for one client at a time, least recently served first, so that all share one rate limit.
        if pending_requests and (start_time := perf_counter()) >= controller.next_capture_time:
            client, view, view_builder = min(pending_requests, key=lambda entry: entry[0].last_capture_time)
            client.capture_requested, client.last_capture_time = False, start_time
            client.world_view = view_builder.capture(world, view)
            controller.next_capture_time = start_time + min(
                CAPTURE_INTERVAL_FACTOR * (perf_counter() - start_time), MAX_CAPTURE_INTERVAL
            )

    def _get_or_create_controller(
        self, world: World | StandaloneRegistry, predates_session: bool = False
    ) -> WorldController | None:
        controller = self._controllers.get(id(world))
        if controller is not None and controller.world() is world:
            return controller
        is_full = len(self._controllers) >= MAX_WORLDS
        viewed_numbers = {client.world_number for client in self.clients}
        for address, other in self._controllers.copy().items():
            if other.world() is None or (is_full and other.is_idle and other.number not in viewed_numbers):
                self._controllers.pop(address, None)
        if len(self._controllers) >= MAX_WORLDS:
            return None
        controller = self._controllers[id(world)] = WorldController(
            world, next(self._world_numbers), predates_session
        )
        return controller
