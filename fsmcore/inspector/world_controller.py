"""Per-world inspector state: activity, pausing and single-stepping."""

from __future__ import annotations

import weakref
from collections import deque
from math import inf
from time import perf_counter
from typing import Any

from _fsmcore.core import World
from _fsmcore.recorder import StandaloneRegistry
from fsmcore.inspector.entity_groups import count_entities

IDLE_TIMEOUT = 1.0  # A world is idle after this many seconds without an update.
TRANSIENT_DURATION = 0.1  # A world that was updated for fewer seconds may be a temporary copy for look-ahead.


class WorldController:
    """The pause state and summary of one world, or of one thread's standalone machines.

    `predates_session` is true for a world that ran before any client connected.
    """

    def __init__(self, world: World | StandaloneRegistry, number: int, predates_session: bool) -> None:
        self.world, self.number = weakref.ref(world), number
        self.is_standalone = isinstance(world, StandaloneRegistry)
        self.last_update_time = perf_counter() - predates_session * IDLE_TIMEOUT
        self._first_update_time = -inf if predates_session else self.last_update_time
        self._last_count_time = -inf
        self.commands: deque[str] = deque()
        self.paused, self.pending_steps, self.next_capture_time, self._has_frames = False, 0, 0.0, False
        name = "Lone machines" if self.is_standalone else type(world).__name__
        self.summary: dict[str, Any] = {"number": number, "name": name, "frame": None, "paused": False}
        if isinstance(world, World):
            self._update_summary(world)

    @property
    def is_idle(self) -> bool:
        """Whether the application has stopped updating this world, for example in its own pause menu."""
        return not self.is_standalone and perf_counter() - self.last_update_time > IDLE_TIMEOUT

    @property
    def is_transient(self) -> bool:
        """Whether this world's updates so far span less than `TRANSIENT_DURATION` seconds."""
        return not self.is_standalone and self.last_update_time - self._first_update_time < TRANSIENT_DURATION

    def apply_command(self, world: World | StandaloneRegistry, command: str) -> None:
        """Apply `command`, which is "pause", "resume" or "step". A step pauses a world that is running."""
        is_step = command == "step" and self.paused
        self.paused, self.pending_steps = command != "resume", self.pending_steps + 1 if is_step else 0
        self.summary = self.summary | {"paused": self.paused}
        if isinstance(world, StandaloneRegistry):
            world.set_paused(self.paused, is_step)

    def begin_update(self, world: World, update_type: str) -> bool:
        """Record an update of type `update_type`, and return whether it may run.

        A step allows one frame and the physics steps before it. `run_until` is not a frame, and always runs.
        """
        self.last_update_time = perf_counter()
        self._has_frames |= update_type == "frame"
        self._update_summary(world)
        if not self.paused or update_type == "run":
            return True
        should_run = self.pending_steps > 0
        self.pending_steps -= should_run and (update_type == "frame" or not self._has_frames)
        return should_run

    def _update_summary(self, world: World) -> None:
        summary = self.summary | {"frame": world.frame, "time": world.time}
        if self.last_update_time - self._last_count_time > TRANSIENT_DURATION:
            summary["size"], self._last_count_time = count_entities(world), self.last_update_time
        self.summary = summary
