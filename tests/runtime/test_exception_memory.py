"""Tests that deferred exceptions use bounded memory.

The first exception is raised, the others are counted, and `on_error` receives all of them.
"""

import gc

import pytest

from fsmcore import Entity, Graph, State, Swarm, World, sleep

EXCEPTION_COUNT = 5000
MAX_LIVE_COUNT = 1000


@pytest.fixture
def failure_class():
    class Failure(Exception):
        """An exception whose argument is its sequence number. `peak_count` is the peak of live instances."""

        created_count = live_count = peak_count = 0

        def __init__(self):
            super().__init__(Failure.created_count)
            Failure.created_count += 1
            Failure.live_count += 1
            Failure.peak_count = max(Failure.peak_count, Failure.live_count)

        def __del__(self):
            Failure.live_count -= 1

    gc.disable()  # The instance counts must not depend on when the garbage collector runs.
    yield Failure
    gc.enable()


def create_timer_graph(failure_class, *other_states):
    class Fail(State):
        def exit(self, owner):
            raise failure_class

    graph = Graph("failing", [Fail, *other_states])
    graph.after(Fail, 1, Fail)
    return graph


def run_entity_timers(world, failure_class):
    world.add(Entity(graph=create_timer_graph(failure_class)))
    world.run_until(EXCEPTION_COUNT)


def run_member_timers(world, failure_class):
    pytest.importorskip("numpy")
    Swarm(world, Entity, create_timer_graph(failure_class), capacity=1, compiled=False).spawn(1)
    world.run_until(EXCEPTION_COUNT)


def add_failing_entities(world, failure_class):
    class Fail(State):
        def update(self, owner, argument):
            raise failure_class

        on_message = update

    return [world.add(Entity(Fail)) for _ in range(EXCEPTION_COUNT)]


def run_frame(world, failure_class):
    add_failing_entities(world, failure_class)
    world.update(1)


def run_swarm_frame(world, failure_class):
    class Fail(State):
        def update(self, owner, dt):
            raise failure_class

    pytest.importorskip("numpy")
    graph = Graph("failing", [Fail])
    Swarm(world, Entity, graph, capacity=EXCEPTION_COUNT, compiled=False).spawn(EXCEPTION_COUNT)
    world.update(1)


def run_bulk_call(world, failure_class):
    world.send_many(add_failing_entities(world, failure_class), "hit")


def run_publication(world, failure_class):
    for entity in add_failing_entities(world, failure_class):
        world.subscribe(entity, "hit")
    world.publish("hit", delay=1)
    world.run_until(1)


FRAME_SCENARIOS = [run_entity_timers, run_member_timers, run_frame, run_swarm_frame, run_publication]


@pytest.mark.parametrize("scenario", [*FRAME_SCENARIOS, run_bulk_call])
def test_first_exception_is_raised_and_others_are_counted(scenario, failure_class):
    with pytest.raises(
        failure_class, match=f"; {EXCEPTION_COUNT - 1} other exceptions were raised too"
    ) as caught:
        scenario(World(), failure_class)
    assert caught.value.args == (0,)
    assert failure_class.peak_count < MAX_LIVE_COUNT


@pytest.mark.parametrize("scenario", FRAME_SCENARIOS)
def test_on_error_receives_every_exception(scenario, failure_class):
    received = []
    scenario(World(on_error=lambda fsm, error: received.append(error.args[0])), failure_class)
    assert received == list(range(EXCEPTION_COUNT))


def test_on_error_receives_member_exceptions_promptly_after_idle_period(failure_class):
    pytest.importorskip("numpy")
    graph = create_timer_graph(failure_class, "Idle")
    graph.after("Idle", 1e6, "Fail")
    world = World(on_error=lambda fsm, error: None)
    Swarm(world, Entity, graph, capacity=1, compiled=False).spawn(1, "Idle")
    world.run_until(1e6 + EXCEPTION_COUNT)
    assert failure_class.created_count == EXCEPTION_COUNT
    assert failure_class.peak_count < MAX_LIVE_COUNT


def test_exceptions_raised_by_on_error_use_bounded_memory(failure_class):
    def reraise_error(fsm, error):
        try:
            raise error
        finally:
            del error  # Otherwise the traceback would form a reference cycle through this frame.

    with pytest.raises(failure_class, match=f"{EXCEPTION_COUNT - 1} other"):
        run_entity_timers(World(on_error=reraise_error), failure_class)
    assert failure_class.peak_count < MAX_LIVE_COUNT


def test_interrupt_after_many_exceptions_is_raised(failure_class):
    class Interrupt(State):
        def on_message(self, owner, msg):
            raise KeyboardInterrupt

    world = World()
    with pytest.raises(KeyboardInterrupt, match=f"{EXCEPTION_COUNT} other"):
        world.send_many([*add_failing_entities(world, failure_class), world.add(Entity(Interrupt))], "hit")


def test_run_until_releases_exceptions_that_scripts_catch(failure_class):
    async def raise_failure():
        await sleep(1)
        raise failure_class

    async def catch_failures():
        for _ in range(4 * EXCEPTION_COUNT):
            try:
                await world.start(raise_failure())
            except failure_class as error:
                error.__traceback__ = None  # A reference cycle would persist until the next collection.

    world = World()
    task = world.start(catch_failures())
    world.run_until(4 * EXCEPTION_COUNT + 1)
    assert (task.done, failure_class.created_count) == (True, 4 * EXCEPTION_COUNT)
    assert failure_class.peak_count < MAX_LIVE_COUNT


def test_outer_on_error_receives_count_discarded_by_inner_world(failure_class):
    class Nested(State):
        def update(self, owner, dt):
            run_frame(World(), failure_class)

    received = []
    world = World(on_error=lambda fsm, error: received.append(error))
    world.add(Entity(Nested))
    world.update(1)
    (summary,) = [error for error in received if type(error) is not failure_class]
    assert str(summary).startswith(f"{EXCEPTION_COUNT - len(received) + 1:,} more exceptions were discarded")
