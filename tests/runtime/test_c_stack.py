"""Tests that unbounded recursion raises `RecursionError` for any C stack size and recursion limit."""

import sys

import pytest
import recursion_cases
from subprocesses import run_command


def run_recursion_cases(stack_kib, *names):
    """Run the cases `names` (default: all) in a subprocess, and return each one's outcome by name."""
    return dict(
        map(
            str.split,
            run_command(sys.executable, recursion_cases.__file__, str(stack_kib), *names).stdout.splitlines(),
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize("stack_kib", [512, 1024, 0], ids=["512 KiB", "1 MiB", "main thread"])
def test_every_recursion_case_raises_recursion_error(stack_kib):
    assert run_recursion_cases(stack_kib) == dict.fromkeys(recursion_cases.RECURSION_CASES, "RecursionError")


def test_swarm_recursion_raises_recursion_error():
    pytest.importorskip("numba")
    names = ["recurse_via_swarm_member", "recurse_via_nested_swarms"]
    assert run_recursion_cases(160, *names) == dict.fromkeys(names, "RecursionError")


# AddressSanitizer makes each C stack frame several times larger, so the program quadruples the stack size.
BOUNDED_RECURSION_SOURCE = """
import os, sys, threading
from fsmcore import Entity, State, World

class Relay(State):
    def on_message(self, entity, msg):
        entity.tell(entity, "x", msg.data - 1) if msg.data else print("completed")

def send_nested(depth):
    world = World()
    try:
        world.send(world.add(Entity(Relay)), "x", depth)
    except RecursionError:
        print("rejected")

sys.setrecursionlimit(10**6)
for stack_kib, depth in (8192, 400), (1024, 10**5), (1024, 200), (8192, 10**5), (512, 10**5), (8192, 400):
    threading.stack_size(stack_kib * 1024 * (4 if "libasan" in os.environ.get("LD_PRELOAD", "") else 1))
    thread = threading.Thread(target=send_nested, args=(depth,))
    thread.start()
    thread.join()
"""


def test_recursion_depth_limit_follows_each_thread_stack_size():
    outcomes = run_command(sys.executable, "-c", BOUNDED_RECURSION_SOURCE).stdout.split()
    assert outcomes == ["completed", "rejected", "completed", "rejected", "rejected", "completed"]
