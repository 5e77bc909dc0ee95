"""Helpers for tests of `Graph.load(..., watch=True)`."""

import json
import time

TIMEOUT_SECONDS = 30


def make_config_json(state_name):
    """Return the JSON text of a graph with a single state."""
    return json.dumps({"initial": state_name, "states": {state_name: {}}})


def update_until(world_or_machine, condition):
    """Update `world_or_machine` until `condition()` is true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        world_or_machine.update(0.01)
        time.sleep(0.005)
