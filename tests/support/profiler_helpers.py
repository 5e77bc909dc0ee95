"""Helpers for the profiler tests."""

import gc
import time
from collections import Counter
from contextlib import contextmanager

from fsmcore import Entity, Profiler, State, World


def get_call_counts(profiler):
    """Return a dict from "State.hook" to its call count."""
    counts = Counter()
    for row in profiler.stats():
        counts[f"{row.state}.{row.hook}"] += row.calls
    return dict(counts)


@contextmanager
def disable_automatic_gc():
    """Disable automatic garbage collection, so that a profile's rows and events are deterministic."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Stopwatch:
    """Times a block with `time.perf_counter`.

    `min_seconds` and `max_seconds` bound the duration with a 1% tolerance for the profiler's own clock.
    """

    def __enter__(self):
        self.start_time = time.perf_counter()
        return self

    def __exit__(self, *exception):
        seconds = time.perf_counter() - self.start_time
        self.min_seconds, self.max_seconds = seconds * 0.99, seconds * 1.01


def profile_named_states(names):
    """Profile two entities that cycle through states with `names`, each also used as a message kind."""

    class NamedState(State):
        def __init__(self, name):
            self.name = name

        def update(self, entity, dt):
            entity.tell(entity, self.name, delay=0.3)
            entity.change_state(states[(states.index(self) + 1) % len(states)])

    states, world = [NamedState(name) for name in names], World()
    with disable_automatic_gc(), Profiler(world) as profiler:
        for state in states[:2]:
            world.add(Entity(state))
        for _ in range(2 * len(names)):
            world.update(0.1)
    return profiler


# Names that an output format could misinterpret as markup, a template or a date, or fail to encode.
EDGE_CASE_NAMES = [
    "</script><script>x=1</script>",
    "<img src=x onerror=x=1>",
    "<b>bold</b> &amp; co",
    "<a href='#x'>link</a>",
    '"quoted" {{ 7 * 7 }} %{z}',
    "<!--",
    "巡逻",
    "2024-01-01",
]
