"""`Procedure`, a machine that runs its steps in order."""

from concurrent.futures import Future
from functools import partial

import pytest
from hook_log import HookLog
from machine_modes import make_driver_fixture

from fsmcore import Procedure, State, TransitionLoopError, UnknownStateError, World, services, sleep, wait_for

driver = make_driver_fixture([(membership, "flat") for membership in ("standalone", "world", "adopted")])


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def procedure_factory(driver, log):
    def start_procedure(steps, **options):
        options.setdefault("on_finished", lambda owner: log.append("finished"))
        return driver.start(Procedure(steps, **options))

    return start_procedure


@pytest.fixture
def steps(log):
    return [log.make_state(name) for name in "ABC"]


def test_next_advances_through_steps_and_finishes_once(procedure_factory, log, steps):
    procedure = procedure_factory(steps)
    progress = []
    for _ in range(5):
        progress.append((procedure.index, procedure.finished))
        procedure.next()
    assert progress == [(0, False), (1, False), (2, False), (3, True), (3, True)]
    assert log == ["A.enter", "A.exit", "B.enter", "B.exit", "C.enter", "C.exit", "finished"]
    assert (procedure.current, procedure.running, procedure.back()) == (None, False, False)


def test_back_enters_previous_step_and_retry_reenters_current(procedure_factory, log, steps):
    procedure = procedure_factory(steps)
    assert not procedure.back()
    procedure.next()
    log.clear()
    procedure.retry()
    assert procedure.back()
    assert (log, procedure.index) == (["B.exit", "B.enter", "B.exit", "A.enter"], 0)


def test_change_state_jumps_to_step_by_name(procedure_factory, steps):
    procedure = procedure_factory(steps)
    procedure.change_state("C")
    assert procedure.index == 2
    procedure.back()
    assert procedure.current.name == "B"
    with pytest.raises(UnknownStateError):
        procedure.change_state("D")
    assert procedure.index == 1


def test_next_from_non_step_state_continues_after_last_step(procedure_factory, log, steps):
    procedure = procedure_factory(steps)
    procedure.change_state("B")
    procedure.change_state(log.make_state("Detour"))
    procedure.next()
    assert procedure.current.name == "C"


def test_same_state_can_be_used_for_several_steps(procedure_factory, log):
    repeated_step = log.make_state("Again", "enter")
    between = log.make_state("Between", "enter", exit=lambda procedure: log.append(procedure.index))
    procedure = procedure_factory([repeated_step, between, repeated_step, repeated_step])
    for _ in range(4):
        procedure.next()
    assert log == [
        "Again.enter",
        "Between.enter",
        "Between.exit",
        1,
        "Again.enter",
        "Again.enter",
        "finished",
    ]


def test_function_and_coroutine_steps_advance_on_return(driver, procedure_factory, log):
    async def slow(owner):
        await sleep(1)
        log.append("slow")

    async def run(self, owner):
        await sleep(1)

    procedure = procedure_factory(
        [lambda owner: log.append("plain"), slow, log.make_state("A", run=run), lambda owner: sleep(1)]
    )
    frames = [log.drain()]
    assert procedure.current.name == "slow"
    for _ in range(3):
        driver.update()
        frames.append(log.drain())
    assert frames == [["plain"], ["slow", "A.enter"], ["A.exit"], ["finished"]]


def test_steps_and_callbacks_receive_owner():
    async def append_word(word, owner):
        owner.append(word)

    owner = []
    Procedure(
        [partial(append_word, "step")], owner, on_finished=lambda owner: owner.append("finished")
    ).start()
    assert owner == ["step", "finished"]


@pytest.mark.parametrize("hook", ["enter", "update", "on_message"])
def test_step_can_call_next_from_hooks(driver, procedure_factory, log, hook):
    procedure = procedure_factory(
        [log.make_state("A", **{hook: lambda procedure, *args: procedure.next()}), log.make_state("B")]
    )
    driver.update()
    procedure.send("hello")
    assert (log[-2:], procedure.index) == (["A.exit", "B.enter"], 1)


def test_function_step_that_calls_next_advances_only_once(procedure_factory, steps):
    assert procedure_factory([lambda procedure: procedure.next(), *steps]).index == 1


def test_function_step_can_jump_to_later_step(procedure_factory, log, steps):
    procedure_factory([lambda procedure: procedure.change_state("C"), *steps])
    assert log == ["C.enter"]


def test_next_closes_suspended_step(driver, procedure_factory, steps):
    procedure = procedure_factory([lambda owner: sleep(1), *steps])
    procedure.next()
    driver.update(frames=3)
    assert procedure.index == 1


def test_empty_procedure_finishes_immediately(procedure_factory, log):
    procedure = procedure_factory([])
    assert (log, procedure.finished, procedure.index) == (["finished"], True, 0)


@pytest.mark.parametrize("step_count", [5_000, 12_000])
def test_thousands_of_steps_can_finish_in_one_call(procedure_factory, log, step_count):
    procedure_factory([lambda procedure: log.append(procedure.index)] * step_count)
    assert log == [*range(step_count), "finished"]


def test_5000_states_can_each_call_next_in_enter(procedure_factory, log):
    class Skip(State):
        def enter(self, procedure):
            procedure.next()

    assert procedure_factory([Skip() for _ in range(5_000)]).index == 5_000
    assert log == ["finished"]


@pytest.mark.parametrize("hook", ["enter", "update", "run"])
def test_failing_step_stays_current_and_calls_on_failed(driver, procedure_factory, log, hook):
    async def run(self, owner):
        if hook == "run":
            raise KeyError
        await sleep(9)

    def raise_key_error(*args):
        raise KeyError

    failures = []
    step = log.make_state("A", **({"run": run} | ({} if hook == "run" else {hook: raise_key_error})))
    procedure = procedure_factory(
        [step], on_failed=lambda owner, error: failures.append((owner, type(error)))
    )
    driver.update()
    assert (failures, procedure.current.name, procedure.finished) == ([(procedure, KeyError)], "A", False)


def test_failure_without_on_failed_propagates_and_step_can_be_retried(driver, procedure_factory, log):
    futures = [Future(), Future()]
    futures[0].set_exception(OSError())
    futures[1].set_result(None)
    procedure = procedure_factory([lambda owner: wait_for(futures.pop(0))])
    with pytest.raises(OSError):
        driver.update()
    driver.update()
    assert (procedure.index, log) == (0, [])
    procedure.retry()
    driver.update()
    assert log == ["finished"]


@pytest.mark.parametrize(("recovery_method", "attempt_count"), [("retry", 3), ("next", 1)])
def test_on_failed_can_retry_or_skip_step(procedure_factory, log, recovery_method, attempt_count):
    def fail_twice(owner):
        log.append("attempt")
        if len(log) < 3:
            raise OSError

    procedure_factory([fail_twice], on_failed=lambda procedure, error: getattr(procedure, recovery_method)())
    assert log == ["attempt"] * attempt_count + ["finished"]


def test_infinite_retry_raises_transition_loop_error():
    procedure = Procedure([lambda owner: 1 / 0], on_failed=lambda procedure, error: procedure.retry())
    with pytest.raises(TransitionLoopError):
        procedure.start()


def test_keyboard_interrupt_bypasses_on_failed(log):
    def raise_interrupt(owner):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Procedure([raise_interrupt], on_failed=lambda owner, error: log.append(error)).start()
    assert log == []


def test_procedure_finishes_if_last_exit_hook_raises(procedure_factory, log):
    procedure = procedure_factory([log.make_state("A", exit=lambda owner: 1 / 0)])
    with pytest.raises(ZeroDivisionError):
        procedure.next()
    assert (log, procedure.finished) == (["A.enter", "A.exit", "finished"], True)


def test_start_restarts_finished_procedure(driver, procedure_factory, log):
    procedure_factory(
        [log.make_state("A"), lambda owner: sleep(1)], on_finished=lambda procedure: procedure.start()
    ).next()
    driver.update()
    assert log == ["A.enter", "A.exit", "A.enter"]
    assert (driver.fsm.index, driver.fsm.finished) == (0, False)


def test_start_accepts_step_name(log, steps):
    procedure = Procedure(steps)
    procedure.next()
    procedure.start("B")
    assert (log, procedure.index) == (["B.enter"], 1)


def test_stop_does_not_finish_procedure(procedure_factory, log, steps):
    procedure = procedure_factory(steps)
    procedure.stop()
    procedure.next()
    procedure.retry()
    assert (log, procedure.finished) == (["A.enter", "A.exit"], False)


def test_step_that_removes_procedure_stops_it(log, steps):
    world = World()
    procedure = world.add(Procedure([world.remove, *steps], on_finished=log.append))
    assert (log, procedure.running, procedure.finished) == ([], False, False)


def test_pushed_state_pauses_current_step(driver, procedure_factory, log, steps):
    async def run(self, owner):
        pass

    procedure = procedure_factory([lambda owner: sleep(2), *steps])
    driver.update()
    procedure.push_state(log.make_state("Menu", run=run))
    driver.update(frames=5)
    assert procedure.index == 0
    procedure.pop_state()
    driver.update()
    assert log == ["Menu.enter", "Menu.exit", "A.enter"]


def test_next_exits_states_pushed_over_step(procedure_factory, log, steps):
    procedure = procedure_factory(steps)
    procedure.push_state("C")
    procedure.next()
    assert (log, procedure.stack) == (["A.enter", "C.enter", "C.exit", "A.exit", "B.enter"], [])


def generator_function(owner):
    yield


@pytest.mark.parametrize("step", ["name", 3, None, dict, generator_function])
def test_invalid_step_raises_type_error(step):
    with pytest.raises(TypeError, match="step"):
        Procedure([step])


@pytest.mark.parametrize("option", ["on_finished", "on_failed"])
def test_async_callback_is_rejected(option):
    async def handle_call(*args):
        pass

    with pytest.raises(TypeError, match=option):
        Procedure([], **{option: handle_call})


def test_step_created_by_registered_factory_is_recognized():
    log = HookLog()
    first, second = log.make_state("First", shared=False), log.make_state("Second", shared=False)
    services.register(first, type("Made", (first,), {}))
    procedure = Procedure([log.make_state("Intro"), first, second])
    procedure.start(second)
    procedure.change_state(first)
    assert procedure.index == 1
