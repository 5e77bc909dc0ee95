"""Tests that exceeding each documented limit raises an error immediately, within a 200 MiB memory cap."""

import os
import subprocess
import sys

import pytest

PROGRAM_TEMPLATE = """
import itertools, resource
from fsmcore import *
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 200 * 2**20,) * 2)
class Idle(State): pass
class Loop(State):
    def enter(self, fsm): fsm.change_state(Loop); fsm.change_state(Loop)
class Echo(State):
    def on_message(self, fsm, msg): fsm.send("again"); fsm.send("again")
world = World()
fsm = world.add(StateMachine(initial=Idle))
def nest_states():
    graph = Graph("deep", ["0"])
    for depth in itertools.count(): graph.nest(str(depth), [str(depth + 1)])
def push_states():
    while True: fsm.push_state(Idle)
def send_messages():
    for id in itertools.count(): world.send(0, "x", delay=1)
try:
    {}
except Exception as error:
    print(type(error).__name__)
world.clear()
world.add(StateMachine(initial=Idle), 1)
world.update(0.1)
"""

LIMITS = {
    "deferred operations": ("fsm.change_state(Loop)", "TransitionLoopError"),
    "message recursion": ("fsm.change_state(Echo); fsm.send('go')", "RecursionError"),
    "stack": ("push_states()", "TransitionError"),
    "nesting": ("nest_states()", "GraphError"),
    "id": ("world.add(StateMachine(), 2**63)", "ValueError"),
    "automatic id": ("world.add(StateMachine(), 2**63 - 1); world.add(StateMachine())", "ValueError"),
    "delay": ("world.send(0, 'x', delay=2e9)", "ValueError"),
    "repeat": ("world.send(0, 'x', delay=1e-4, repeat=True)", "ValueError"),
    "clock": (
        "world.send(0, 'x', delay=0.001, repeat=True); world.update(9e8); world.update(9e8)",
        "ValueError",
    ),
    "snapshot": ("world.restore(world.snapshot() | {'free_slots': [2**40]})", "SnapshotError"),
    "out of memory": ("send_messages()", "MemoryError"),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs /proc and RLIMIT_AS")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer cannot run under RLIMIT_AS")
@pytest.mark.parametrize(("call", "error"), LIMITS.values(), ids=LIMITS)
def test_exceeding_limit_raises_and_world_stays_usable(call, error):
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM_TEMPLATE.format(call)], capture_output=True, text=True
    )
    assert (result.stdout.strip(), result.stderr) == (error, "")
