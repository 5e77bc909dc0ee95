"""A callback that returns a coroutine or generator raises `TypeError`, even through a wrapper."""

import functools

import pytest
from message_recorder import MessageRecorder

from fsmcore import Choice, Entity, Graph, Procedure, State, StateMachine, World, sleep, until


def wrap_in_plain_function(function):
    return functools.wraps(function)(lambda *args: function(*args))


async def coroutine_function(*args):
    pass


def generator_function(*args):
    yield


async def async_generator_function(*args):
    yield


def make_hook_scenario(name):
    def run_scenario(function):
        world, state = World(), type("Hidden", (State,), {name: function})
        fsm = world.add(StateMachine(None, state))
        world.update(1)
        fsm.send("x")
        fsm.push_state(State())
        fsm.pop_state()
        world.restore(world.snapshot())
        fsm.stop()

    return run_scenario


def make_graph_scenario(declare):
    def run_scenario(function):
        graph = Graph("hiding", ["a", "b"])
        declare(graph, function)
        graph.on("a", "leave", "b")
        fsm = StateMachine(graph=graph)
        fsm.start()
        fsm.send("x")
        fsm.update(1)

    return run_scenario


def run_as_observer(function):
    world = World()
    world.observe(function)
    world.add(MessageRecorder())


def run_as_listener(function):
    world = World()
    world.subscribe(function, "x")
    world.publish("x")


def run_as_predicate(function):
    async def run_script():
        await until(function)

    world = World()
    world.start(run_script())
    world.update(1)


def run_as_handle_message(function):
    World().add(type("Screen", (Entity,), {"handle_message": function})()).fsm.send("x")


HOOK_NAMES = "enter exit update fixed_update on_message pause resume update_batch restored"
SCENARIOS = {
    **{name: make_hook_scenario(name) for name in HOOK_NAMES.split()},
    "guard": make_graph_scenario(lambda graph, function: graph.on("a", "x", "b", guard=function)),
    "action": make_graph_scenario(lambda graph, function: graph.on("a", "x", "b", action=function)),
    "condition": make_graph_scenario(lambda graph, function: graph.when("a", function, "b")),
    "delay": make_graph_scenario(lambda graph, function: graph.after("a", function, "b")),
    "hold": make_graph_scenario(lambda graph, function: graph.hold("a", until=function)),
    "weight": make_graph_scenario(lambda graph, function: graph.on("a", "x", Choice({"b": function}))),
    "observer": run_as_observer,
    "listener": run_as_listener,
    "predicate": run_as_predicate,
    "handle_message": run_as_handle_message,
    "on_undelivered": lambda function: World(on_undelivered=function).send(0, "x"),
    "on_finished": lambda function: Procedure([], on_finished=function).start(),
    "on_failed": lambda function: Procedure([lambda owner: 1 / 0], on_failed=function).start(),
}


@pytest.mark.parametrize("function", [coroutine_function, generator_function, async_generator_function])
@pytest.mark.parametrize("scenario_name", SCENARIOS)
def test_wrapped_coroutine_or_generator_callback_raises(scenario_name, function):
    with pytest.raises(TypeError, match="would never run"):
        SCENARIOS[scenario_name](wrap_in_plain_function(function))


def test_wrapped_run_coroutine_executes():
    class Sleeping(State):
        @wrap_in_plain_function
        async def run(self, fsm):
            await sleep(1)
            fsm.stop()

    fsm = StateMachine(None, Sleeping)
    fsm.start()
    assert fsm.running
    fsm.update(1)
    assert not fsm.running


def test_wrapped_run_generator_raises():
    with pytest.raises(TypeError, match="must be a coroutine"):
        StateMachine().start(type("Nap", (State,), {"run": wrap_in_plain_function(generator_function)}))


def test_listener_can_return_task():
    world = World()
    world.subscribe(lambda msg: tasks.append(world.start(coroutine_function())) or tasks[0], "x")
    tasks = []
    world.publish("x")
    assert tasks[0].done
