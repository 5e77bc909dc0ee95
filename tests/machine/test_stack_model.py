"""Random stack operations, compared with a model in which each stack level has its own clock."""

from dataclasses import dataclass, field
from itertools import count

import pytest
from hook_log import HookLog
from hypothesis import given, settings
from hypothesis import strategies as st
from machine_modes import MACHINE_MODES, MachineDriver, get_state_names

from fsmcore import sleep

SLEEP_DURATION = 3
STATES = st.sampled_from("ABC")
STACK_OPERATIONS = st.one_of(
    st.tuples(st.sampled_from(["push", "change"]), STATES),
    st.tuples(st.just("push"), STATES),
    st.tuples(st.just("pop")),
    st.tuples(st.just("clear"), STATES),
)
CALLS = st.one_of(
    STACK_OPERATIONS,
    st.tuples(st.just("timer"), st.integers(1, 4), st.booleans(), st.lists(STACK_OPERATIONS, max_size=3)),
    st.tuples(st.just("cancel"), st.integers(0, 5)),
    st.tuples(st.just("wait"), st.integers(1, 4)),
)


@dataclass
class ModelTimer:
    label: object
    remaining: int
    period: int
    operations: tuple = ()


@dataclass
class StackLevel:
    name: str
    timers: list = field(default_factory=list)


class StackModel:
    """The reference model. Only the top level's timers count down. State C also sleeps in a loop."""

    def __init__(self):
        self.log, self.levels = HookLog(), []
        self.enter("A")

    def enter(self, name):
        self.levels.append(
            StackLevel(name, [ModelTimer("sleep", SLEEP_DURATION, SLEEP_DURATION)] if name == "C" else [])
        )
        self.log.append(f"{name}.enter")

    def exit(self):
        name = self.levels.pop().name
        self.log += ["C.finally"] * (name == "C") + [f"{name}.exit"]

    def push(self, name):
        self.log.append(f"{self.levels[-1].name}.pause")
        self.enter(name)

    def pop(self):
        if len(self.levels) > 1:
            self.exit()
            self.log.append(f"{self.levels[-1].name}.resume")

    def change(self, name):
        self.exit()
        self.enter(name)

    def clear(self, name):
        while self.levels:
            self.exit()
        self.enter(name)

    def cancel(self, label):
        for level in self.levels:
            level.timers = [timer for timer in level.timers if timer.label != label]

    def advance_clock(self):
        for timer in self.levels[-1].timers:
            timer.remaining -= 1

    def fire_timer(self, label):
        """Fire the timer `label`. The real machine picks it, because simultaneous timers have no order."""
        level = self.levels[-1]
        (timer,) = [timer for timer in level.timers if timer.label == label]
        assert timer.remaining <= 0
        timer.remaining = timer.period + (0 if label == "sleep" else timer.remaining)
        if not timer.period:
            level.timers.remove(timer)
        self.log.append((level.name, label))
        for call, *args in timer.operations:
            getattr(self, call)(*args)


def apply_operation(fsm, call, name=None):
    if call == "pop":
        fsm.pop_state()
    elif call == "push":
        fsm.push_state(name)
    else:
        fsm.change_state(name, clear_stack=call == "clear")


@pytest.mark.slow
@pytest.mark.parametrize("mode", MACHINE_MODES, ids="-".join)
@settings(max_examples=60)
@given(calls=st.lists(CALLS, min_size=15, max_size=50))
def test_stack_and_paused_timers_match_model(mode, calls):
    driver, log, model = MachineDriver(*mode), HookLog(), StackModel()
    timers, labels = {}, count()

    def on_message(self, fsm, msg):
        log.append((self.name, msg.kind))
        model.fire_timer(msg.kind)
        for operation in msg.data:
            apply_operation(fsm, *operation)

    async def run(self, fsm):
        try:
            while True:
                await sleep(SLEEP_DURATION)
                log.append(("C", "sleep"))
                model.fire_timer("sleep")
        finally:
            log.append("C.finally")

    states = [
        log.make_state(name, "enter exit pause resume", **({"run": run} if name == "C" else {}))
        for name in "ABC"
    ]
    for state in states:
        state.on_message = on_message
    fsm = driver.create_machine(*states)

    for call, *args in calls:
        if call == "timer":
            label, (delay, repeat, timer_operations) = next(labels), args
            timers[label] = fsm.set_timer(label, delay, timer_operations, repeat=repeat)
            model.levels[-1].timers.append(ModelTimer(label, delay, delay * repeat, timer_operations))
        elif call == "cancel":
            model.cancel(*args)
            if args[0] in timers:
                timers[args[0]].cancel()
        elif call == "wait":
            for _ in range(*args):
                model.advance_clock()
                top, log_length = model.levels[-1], len(log)
                driver.update()
                if model.levels[-1] is top and not any(isinstance(entry, str) for entry in log[log_length:]):
                    assert all(timer.remaining > 0 for timer in top.timers)
        else:
            getattr(model, call)(*args)
            apply_operation(fsm, call, *args)
        assert log.drain() == model.log.drain()
        assert get_state_names([*fsm.stack, fsm.current]) == [level.name for level in model.levels]
        pending_labels = {timer.label for level in model.levels for timer in level.timers} - {"sleep"}
        assert {label for label, timer in timers.items() if timer.pending} == pending_labels

    fsm.stop()
    while model.levels:
        model.exit()
    assert log == model.log
    assert driver.world is None or driver.world.pending == 0
