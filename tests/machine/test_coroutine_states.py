"""The lifetime of a state's `async def run`, and the operations that it may call on its own machine."""

import gc
import subprocess
import sys
import weakref

import pytest
from hook_log import HookLog
from machine_modes import MACHINE_MODES, get_state_names, make_driver_fixture

from fsmcore import (
    Entity,
    Graph,
    State,
    StateMachine,
    TransitionLoopError,
    UsageError,
    World,
    next_frame,
    receive,
    sleep,
    until,
)

driver = make_driver_fixture()
world_driver = make_driver_fixture([mode for mode in MACHINE_MODES if mode[0] != "standalone"])


@pytest.fixture
def log():
    return HookLog()


def make_coroutine_state(log, body, name="A", hooks="enter exit", **overrides):
    """Return a state class whose `run` awaits `body(fsm)` and logs "<name>.finally" when it ends."""

    async def run(self, fsm):
        try:
            await body(fsm)
        finally:
            log.append(f"{name}.finally")

    return log.make_state(name, hooks, run=run, **overrides)


def test_run_starts_after_enter_and_closes_before_exit(driver, log):
    async def run_body(fsm):
        log.append("began")
        await sleep(5)
        log.append("never")

    fsm = driver.create_machine(make_coroutine_state(log, run_body), log.make_state("B"))
    assert log.drain() == ["A.enter", "began"]
    fsm.change_state("B")
    driver.update(10)
    assert log == ["A.finally", "A.exit", "B.enter"]


def test_state_stays_active_after_run_returns(driver, log):
    fsm = driver.create_machine(make_coroutine_state(log, lambda fsm: sleep(1), hooks="enter exit update"))
    driver.update(frames=2)
    assert (log, fsm.current.name) == (["A.enter", "A.finally", "A.update", "A.update"], "A")


def test_reentering_state_restarts_run(driver, log):
    fsm = driver.create_machine(make_coroutine_state(log, lambda fsm: sleep(2)))
    driver.update()
    fsm.change_state("A")
    driver.update()
    assert log.drain() == ["A.enter", "A.finally", "A.exit", "A.enter"]
    driver.update()
    assert log == ["A.finally"]


def test_run_that_changes_state_continues_until_next_await(driver, log):
    async def run_body(fsm):
        await next_frame()
        fsm.change_state("B")
        log.append(f"still in {fsm.current.name}")
        await next_frame()
        log.append("never")

    driver.create_machine(make_coroutine_state(log, run_body), log.make_state("B"))
    driver.update()
    assert log == ["A.enter", "still in A", "A.finally", "A.exit", "B.enter"]


def test_run_can_stop_own_machine(driver, log):
    async def run_body(fsm):
        await next_frame()
        fsm.stop()
        await sleep(1)

    fsm = driver.create_machine(make_coroutine_state(log, run_body))
    driver.update(frames=3)
    assert (log, fsm.running) == (["A.enter", "A.finally", "A.exit"], False)


def test_run_can_remove_own_entity(world_driver, log):
    async def run_body(fsm):
        await next_frame()
        log.append(fsm.world.remove(fsm))
        await next_frame()
        log.append("never")

    world_driver.create_machine(make_coroutine_state(log, run_body, hooks="enter exit update"))
    world_driver.update(frames=3)
    assert log == ["A.enter", True, "A.finally", "A.exit"]
    assert (len(world_driver.world), world_driver.world.pending) == (0, 0)


def test_run_can_remove_own_entity_before_first_await(log):
    async def run_body(fsm):
        fsm.world.remove(fsm)
        await sleep(1)

    world = World()
    world.add(StateMachine(None, make_coroutine_state(log, run_body)))
    assert (log, len(world)) == (["A.enter", "A.finally", "A.exit"], 0)


def test_run_closes_when_message_receiver_removes_its_entity(world_driver, log):
    async def run_body(fsm):
        await next_frame()
        fsm.world.send(trap, "step")
        log.append(fsm in fsm.world)
        await receive()

    world = world_driver.world
    trap = world.add(
        StateMachine(None, log.make_state("Trap", "", on_message=lambda *_: world.remove(victim)))
    )
    victim = world_driver.create_machine(make_coroutine_state(log, run_body, hooks="exit"))
    world_driver.update()
    assert log == ["Trap.on_message", False, "A.finally", "A.exit"]


def test_run_can_add_standalone_machine_to_world(log):
    async def run_body(fsm):
        fsm.set_timer("bell", 2, repeat=True)
        await receive("bell")
        world.add(fsm)
        await sleep(1)
        log.append(world.time)
        await receive("bell")
        log.append(world.time)

    world = World()
    world.update(100)
    fsm = StateMachine(None, make_coroutine_state(log, run_body, hooks=""))
    fsm.start()
    fsm.update(2)
    for _ in range(3):
        world.update(1)
    assert log == [101, 102, "A.finally"]


def test_keyboard_interrupt_in_run_propagates_and_preserves_other_wakeups(log):
    async def raise_interrupt(fsm):
        await sleep(1)
        raise KeyboardInterrupt

    world = World(on_error=lambda fsm, error: log.append(error))
    world.add(StateMachine(None, make_coroutine_state(log, raise_interrupt, "A", "")))
    world.add(StateMachine(None, make_coroutine_state(log, lambda fsm: sleep(1), "B", "")))
    with pytest.raises(KeyboardInterrupt):
        world.update(1)
    world.update(0)
    assert log == ["A.finally", "B.finally"]


def test_run_is_suspended_after_push_until_pop(driver, log):
    async def run_body(fsm):
        fsm.push_state("B")
        await next_frame()
        log.append("back")

    fsm = driver.create_machine(
        make_coroutine_state(log, run_body, hooks="pause resume"), log.make_state("B")
    )
    driver.update(frames=3)
    assert log.drain() == ["A.pause", "B.enter"]
    fsm.pop_state()
    driver.update()
    assert log == ["B.exit", "A.resume", "back", "A.finally"]


def test_stop_closes_runs_of_paused_states(driver, log):
    fsm = driver.create_machine(*[make_coroutine_state(log, lambda fsm: sleep(9), name) for name in "AB"])
    fsm.push_state("B")
    log.clear()
    fsm.stop()
    assert log == ["B.finally", "B.exit", "A.finally", "A.exit"]


def test_global_state_run_continues_after_push(driver, log):
    global_state = make_coroutine_state(log, lambda fsm: sleep(2), "G", "")
    fsm = driver.create_machine(log.make_state("A", ""), log.make_state("B", ""), global_state=global_state)
    driver.update()
    fsm.push_state("B")
    driver.update()
    assert log == ["G.finally"]


def test_reply_during_run_is_delivered_to_next_receive(world_driver, log):
    async def run_body(fsm):
        await next_frame()
        fsm.world.send(shop, "price?", sender=fsm)
        log.append("asked")
        log.append((await receive("price")).data)

    world = world_driver.world
    shop_state = log.make_state("Shop", "", on_message=lambda fsm, msg: world.send(msg.sender, "price", 7))
    shop = world.add(StateMachine(None, shop_state))
    world_driver.create_machine(make_coroutine_state(log, run_body, hooks="on_message"))
    world_driver.update()
    assert log == ["Shop.on_message", "asked", 7, "A.finally"]


def test_message_to_self_is_deferred_until_next_await(driver, log):
    async def run_body(fsm):
        log.append(fsm.send("note").pending)
        await sleep(1)

    driver.create_machine(make_coroutine_state(log, run_body, hooks="on_message"))
    assert log == [True, "A.on_message"]


def test_infinite_self_messaging_raises_transition_loop_error(driver, log):
    async def run_body(fsm):
        while True:
            await receive("again")
            fsm.send("again")

    fsm = driver.create_machine(make_coroutine_state(log, run_body))
    with pytest.raises(TransitionLoopError):
        fsm.send("again")


def test_timer_set_in_run_is_owned_by_its_state(driver, log):
    timers = []

    async def run_body(fsm):
        await next_frame()
        timers.append(fsm.set_timer("bell", 5))

    fsm = driver.create_machine(make_coroutine_state(log, run_body), log.make_state("B"))
    driver.update()
    assert timers[0].pending
    fsm.change_state("B")
    assert not timers[0].pending


def test_run_can_read_triggering_message_until_first_await(driver, log):
    async def run_body(fsm):
        log.append(fsm.message.data)
        await next_frame()
        log.append(fsm.message)

    initial_state = log.make_state("A", "", on_message=lambda fsm, msg: fsm.change_state("B"))
    driver.create_machine(initial_state, make_coroutine_state(log, run_body, "B", "")).send("go", 42)
    driver.update()
    assert log == ["A.on_message", 42, None, "B.finally"]


def test_run_exception_propagates_like_hook_exception(driver, log):
    async def run_body(fsm):
        await next_frame()
        raise KeyError("lost")

    fsm = driver.create_machine(make_coroutine_state(log, run_body, hooks="exit update"))
    with pytest.raises(KeyError, match="lost") as raised:
        driver.update()
    assert "A.run" in raised.value.__notes__[0]
    driver.update()
    fsm.stop()
    assert log == ["A.finally", "A.update", "A.update", "A.exit"]


def test_run_exception_goes_to_on_error_and_other_runs_continue(log):
    async def raise_key_error(fsm):
        await sleep(1)
        raise KeyError

    world = World(on_error=lambda fsm, error: log.append((fsm.id, type(error))))
    world.add(StateMachine(None, make_coroutine_state(log, raise_key_error, "A", "")))
    world.add(StateMachine(None, make_coroutine_state(log, lambda fsm: sleep(1), "B", "")))
    world.update(1)
    assert log == ["A.finally", (0, KeyError), "B.finally"]


def test_exception_in_finally_does_not_abort_transition(driver, log):
    async def run_body(fsm):
        try:
            await sleep(5)
        finally:
            raise KeyError

    fsm = driver.create_machine(make_coroutine_state(log, run_body), log.make_state("B"))
    with pytest.raises(KeyError):
        fsm.change_state("B")
    assert log == ["A.enter", "A.finally", "A.exit", "B.enter"]


def test_await_in_finally_during_exit_raises_usage_error(driver, log):
    async def run_body(fsm):
        try:
            await sleep(5)
        finally:
            await sleep(1)
            log.append("never")

    fsm = driver.create_machine(make_coroutine_state(log, run_body), log.make_state("B"))
    with pytest.raises(UsageError, match=r"world\.start"):
        fsm.change_state("B")
    driver.update(10)
    assert log == ["A.enter", "A.finally", "A.exit", "B.enter"]


def test_await_in_finally_is_allowed_on_normal_completion(driver, log):
    async def run_body(fsm):
        try:
            await sleep(1)
        finally:
            await sleep(1)

    driver.create_machine(make_coroutine_state(log, run_body, hooks=""))
    driver.update()
    assert log == []
    driver.update()
    assert log == ["A.finally"]


def test_change_state_in_finally_is_deferred_until_transition_ends(driver, log):
    async def run_body(fsm):
        try:
            await sleep(5)
        finally:
            fsm.change_state("C")

    driver.create_machine(
        make_coroutine_state(log, run_body), log.make_state("B"), log.make_state("C")
    ).change_state("B")
    assert log == ["A.enter", "A.finally", "A.exit", "B.enter", "B.exit", "C.enter"]


def test_run_cannot_update_own_machine_or_world(driver, log):
    async def run_body(fsm):
        await receive("go")
        driver.update()

    with pytest.raises(UsageError, match="game loop"):
        driver.create_machine(make_coroutine_state(log, run_body)).send("go")


def test_run_locals_are_per_entity():
    class Counting(State):
        async def run(self, counter):
            total = 0
            while True:
                total += (await receive("add")).data
                counter.total = total

    world = World()
    first, second = world.add(Entity(Counting)), world.add(Entity(Counting))
    for entity, amount in [(first, 1), (second, 10), (first, 2), (second, 20)]:
        world.send(entity, "add", amount)
    assert (first.total, second.total) == (3, 30)


def test_each_active_nested_state_has_own_run(log):
    body, legs, arms = [
        make_coroutine_state(log, lambda fsm: sleep(9), name) for name in ("Body", "Legs", "Arms")
    ]
    graph = Graph("hero", [body])
    graph.nest(body, [legs, arms], parallel=True)
    fsm = StateMachine(graph=graph)
    fsm.start()
    log.clear()
    fsm.stop()
    assert log == [f"{name}.{hook}" for name in ("Arms", "Legs", "Body") for hook in ("finally", "exit")]


def test_parent_run_can_switch_child_states(log):
    async def switch_children(fsm):
        for child in ("two", "one"):
            await sleep(1)
            fsm.change_state(child)
        await sleep(1)

    parent = make_coroutine_state(log, switch_children, "Boss")
    graph = Graph("boss", [parent, "dead"], strict=False)
    graph.nest(parent, ["one", "two"])
    graph.done(parent, "dead")
    fsm = StateMachine(graph=graph)
    fsm.start()
    active_names = []
    for _ in range(3):
        fsm.update(1)
        active_names.append(get_state_names(fsm.active))
    assert active_names == [["Boss", "two"], ["Boss", "one"], ["dead"]]


@pytest.mark.parametrize("ending", ["raises", "changes state"])
def test_done_edge_does_not_fire_if_run_raises_or_changes_state(log, ending):
    async def run_body(fsm):
        await next_frame()
        if ending == "raises":
            raise KeyError
        fsm.change_state("other")

    state = make_coroutine_state(log, run_body)
    graph = Graph("done", [state, "other", "end"], strict=False)
    graph.done(state, "end")
    world = World(on_error=lambda fsm, error: None)
    fsm = world.add(StateMachine(graph=graph))
    world.update(1)
    assert fsm.current.name == ("A" if ending == "raises" else "other")


def test_interpreter_exits_without_warnings_with_live_coroutines(tmp_path):
    program = """
from fsmcore import Entity, State, World, sleep

class Nap(State):
    async def run(self, entity):
        await sleep(99)

world = World()
world.add(Entity(Nap))
world.start(Nap().run(None))
"""
    command = [sys.executable, "-X", "dev", "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


class Payload:
    pass


@pytest.mark.parametrize("in_world", [True, False])
def test_discarded_live_coroutines_do_not_leak_or_warn(in_world, capfd):
    live_objects = weakref.WeakSet()

    async def retain_payload(wait, *cycle):
        payload = Payload()
        live_objects.add(payload)
        await wait

    class Retaining(State):
        async def run(self, entity):
            await retain_payload(entity.wait, entity)

    def create_unreferenced_world():
        world = World()
        for wait in (lambda: sleep(99), next_frame, receive, lambda: until(lambda: world is None)):
            for pushes in range(2):
                entity = Entity(Retaining)
                entity.wait = wait()
                live_objects.add(entity)
                world.add(entity) if in_world else entity.fsm.start()
                if pushes:
                    entity.fsm.push_state(State())
        world.start(retain_payload(world.start(retain_payload(sleep(99), world))))
        world.update(1)
        return len(live_objects)

    assert create_unreferenced_world() >= 2
    gc.collect()
    assert (len(live_objects), capfd.readouterr().err) == (0, "")


def test_change_state_in_finally_is_safe_during_world_collection(log):
    async def run_body(fsm):
        try:
            await sleep(9)
        finally:
            fsm.change_state(State())

    World().add(StateMachine(None, make_coroutine_state(log, run_body, hooks="")))
    gc.collect()
    assert log == ["A.finally"]
