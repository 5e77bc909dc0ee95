"""Tests that unbounded recursion and transition loops raise an exception instead of crashing or hanging.

Cases that could crash the interpreter run in a subprocess.
"""

import subprocess
import sys
import textwrap

import pytest

from fsmcore import Entity, State, TransitionLoopError, World

PROGRAM_TEMPLATE = """
import os, sys
from fsmcore import *

call_count = 0

def count_call():
    global call_count
    call_count += 1
    if call_count > {max_calls}:
        os._exit(9)

def make_state(**hooks):
    def wrap_hook(hook):
        return lambda self, *args: count_call() or hook(*args)
    return type("Loop", (State,), {{name: wrap_hook(hook) for name, hook in hooks.items()}})

world = World()
try:
{case}
except {error}:
    updates = []
    world.on_undelivered = None
    world.add(Entity(type("Healthy", (State,), dict(update=lambda *args: updates.append(1)))))
    world.update(0.1)
    print("usable" if updates else "unusable")
"""

MESSAGE_LOOPS = {
    "to itself": """
        fsm = world.add(StateMachine(None, make_state(on_message=lambda fsm, _: fsm.send("x"))))
        StateMachine.send(fsm, "x")
    """,
    "back and forth": """
        Echo = make_state(on_message=lambda entity, msg: entity.tell(1 - entity.id, "x"))
        world.add(Entity(Echo)), world.add(Entity(Echo))
        world.send(0, "x")
    """,
    "in a frame": """
        world.add(Entity(make_state(on_message=lambda entity, msg: entity.tell(entity, "x"))))
        world.send(0, "x", delay=0.5)
        world.update(1)
    """,
    "published to several": """
        Relay = make_state(on_message=lambda entity, msg: world.publish("x"))
        for _ in range(3):
            world.subscribe(world.add(Entity(Relay)), "x")
        world.publish("x")
    """,
    "through a listener with no Python frame": """
        import functools
        world.subscribe(functools.partial(world.publish, "x"), "x")
        world.publish("x")
    """,
    "through on_undelivered with no Python frame": """
        import functools
        world.on_undelivered = functools.partial(world.send, 99, "x")
        world.send(99, "x")
    """,
    "through handle_message": """
        class SelfSender(Entity):
            def handle_message(self, msg):
                self.tell(self, "x")
        world.send(world.add(SelfSender()), "x")
    """,
}


def assert_raises_in_subprocess(case, error, prelude="", max_calls=200_000):
    body = textwrap.indent(f"{prelude}\n{textwrap.dedent(case)}", "    ")
    program = PROGRAM_TEMPLATE.format(case=body, error=error, max_calls=max_calls)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert result.returncode != 9, f"the loop did not terminate within max_calls={max_calls:,} hook calls"
    assert (result.returncode, result.stdout.strip()) == (0, "usable"), result.stderr[-2000:]


@pytest.mark.parametrize("case", MESSAGE_LOOPS)
def test_unbounded_message_recursion_raises_recursion_error(case):
    assert_raises_in_subprocess(MESSAGE_LOOPS[case], "RecursionError")


@pytest.mark.parametrize("case", ["back and forth", "through a listener with no Python frame"])
def test_high_recursion_limit_does_not_overflow_c_stack(case):
    assert_raises_in_subprocess(MESSAGE_LOOPS[case], "RecursionError", "sys.setrecursionlimit(10**6)")


def test_unbounded_spawning_raises_recursion_error():
    case = """
        Spawn = make_state(enter=lambda entity: world.add(Entity(Spawn)))
        world.add(Entity(Spawn))
    """
    assert_raises_in_subprocess(case, "RecursionError")


def test_unbounded_branching_spawning_raises_recursion_error():
    case = """
        Spawn = make_state(enter=lambda entity: world.add(Entity(Spawn, global_state=Spawn)))
        world.add(Entity(Spawn))
    """
    assert_raises_in_subprocess(case, "RecursionError", "sys.setrecursionlimit(60)", max_calls=5000)


@pytest.mark.parametrize("entity_count", [1, 2, 20])
def test_transition_loop_across_machines_raises_loop_error(entity_count):
    case = f"""
        Alert = make_state(
            enter=lambda entity: world.publish("alarm"),
            on_message=lambda entity, _: entity.change_state(Alert),
        )
        for entity in [world.add(Entity(Alert)) for _ in range({entity_count})]:
            world.subscribe(entity, "alarm")
        world.publish("alarm")
    """
    assert_raises_in_subprocess(case, "TransitionLoopError")


@pytest.mark.parametrize("error", [RecursionError, TransitionLoopError])
def test_infinite_loop_in_listener_does_not_skip_other_listeners(error):
    class Spin(State):
        def enter(self, entity):
            entity.change_state(Spin)

    class Listen(State):
        def on_message(self, entity, msg):
            entity.tell(entity, "again") if error is RecursionError else entity.change_state(Spin)

    world, received = World(), []
    for listener in (world.add(Entity(Listen)), world.add(Entity(Listen)), received.append):
        world.subscribe(listener, "news")
    with pytest.raises(error):
        world.publish("news")
    assert len(received) == 1
