"""A fuzzer that calls random API operations, also from inside hooks, and checks the world against a model.

`python tests/support/api_fuzzer.py OPERATION_COUNT [FIRST_SEED]` runs a longer soak test.
"""

import gc
import random
import sys
from dataclasses import dataclass

from api_fuzzer_serialization import SerializationMixin
from api_fuzzer_states import (
    STATE_ATTRIBUTES,
    FuzzedState,
    GraphBuilderMixin,
    InjectedError,
    Payload,
    Unit,
    update,
    update_batch,
)

from fsmcore import FsmError, State, Task, World, next_frame, sleep, until


class ApiFuzzer(GraphBuilderMixin, SerializationMixin):
    """Each `do_*` method is one operation. A seed selects them by index in alphabetical order."""

    def __init__(self, seed):
        self.random, self.operation_budget, self.operation_count = random.Random(seed), 0, 0
        self.log, self.violations = [], []
        # A running coroutine prevents checkpoints, so only half of the seeds use coroutines.
        self.uses_coroutines = seed % 2
        # A restore detects patched hooks, which can change the checksum, so only some seeds patch them.
        self.patches_hooks = seed % 3 == 0
        self.states = {
            name: type(
                name, (FuzzedState,), attributes if self.uses_coroutines or "run" not in attributes else {}
            )
            for name, attributes in STATE_ATTRIBUTES.items()
        }
        self.payload_class = dataclass(frozen=True)(type("BoundPayload", (Payload,), {"fuzzer": self}))
        self.graphs = [
            None,
            None,
            self.build_flat_graph(),
            self.build_nested_graph(),
            *self.build_combat_graphs(),
        ]
        self.graphs.append(self.build_loaded_graph())
        self.world = World(fixed_dt=0.04, on_undelivered=self.on_undelivered, seed=seed)
        self.other_world = World()
        self.units, self.tasks, self.observer_removers = [], [], []
        self.sent_messages, self.outcomes, self.delayed_serials, self.last_due = {}, {}, set(), None
        self.removal_depth, self.saves, self.latest_time = 0, [], 0
        self.operations = [getattr(self, name) for name in dir(ApiFuzzer) if name.startswith("do_")]
        self.operations += [self.do_change, self.do_send, self.do_add] * 2

    # The model and its invariants

    def expect(self, condition, description):
        if not condition:
            self.violations.append(description)

    def check_clock(self):
        self.expect(self.latest_time <= self.world.time, "world.time decreased")
        self.latest_time = self.world.time

    def on_undelivered(self, msg):
        self.record_outcome(msg, "undelivered", self.world.get(msg.receiver))

    def record_outcome(self, msg, outcome, unit):
        if not isinstance(msg.data, Payload):
            return
        serial = msg.data.serial
        self.log.append((serial, outcome))
        self.expect(
            serial not in self.outcomes,
            f"message {serial} was {outcome} after being {self.outcomes.get(serial)}",
        )
        self.outcomes[serial] = outcome
        if serial not in self.delayed_serials or (outcome == "undelivered" and self.removal_depth):
            return
        self.expect(msg.time <= self.world.time + 1.1e-6, f"message {serial} was delivered before it was due")
        # A freeze postpones delivery, so the order is checked only for units that were never frozen.
        if unit is not None and not unit.was_frozen:
            due = (self.world.frame, msg.time, serial)
            self.expect(
                self.last_due is None or self.last_due < due, f"message {serial} was delivered out of order"
            )
            self.last_due = due

    def check_invariants(self):
        for unit in self.units:
            self.expect(
                +unit.entry_counts == unit.count_entered_states(), "enter and exit calls are unbalanced"
            )
            self.expect(all(timer.left >= 0 for timer in unit.fsm.timers), "timer.left is negative")
            self.expect(unit.fsm.path is None or unit.fsm.time_in() >= 0, "time_in() is negative")
        due = self.world.next_due
        self.expect(due is None or due >= self.world.time, "next_due is before world.time")
        for state in self.states.values():
            units_in_state = [unit for unit in self.world if unit.fsm.is_in(state)]
            self.expect(self.world.count(state) == len(units_in_state), "world.count differs from fsm.is_in")
            self.expect(
                sum(self.world.is_in(range(16), state)) == sum(unit.id < 16 for unit in units_in_state),
                "world.is_in differs from fsm.is_in",
            )
        for serial, msg in list(self.sent_messages.items()):
            if not msg.pending:
                cancelled = msg.data is None
                self.expect(cancelled != (serial in self.outcomes), f"message {serial} was lost")
                operation_budget, self.operation_budget = self.operation_budget, 0
                del self.sent_messages[serial], msg
                self.operation_budget = operation_budget
        self.units = [unit for unit in self.units if unit.fsm.running or self.random.random() < 0.7]
        assert not self.violations, self.violations

    def shut_down(self):
        self.operation_budget, self.saves = 0, []
        self.world.time_scale = 1
        for task in self.tasks:
            task.cancel()
        for world in (self.world, self.other_world):
            self.run_removal(world.clear)
            world.update(100)
        for unit in self.units:
            unit.fsm.stop()
        self.check_invariants()
        assert (self.world.pending, self.sent_messages) == (0, {})
        assert not any(+unit.entry_counts for unit in self.units)

    # Running operations

    def call_and_log_errors(self, function, *args):
        try:
            function(*args)
        except (InjectedError, FsmError, KeyboardInterrupt) as error:
            self.log.append(type(error).__name__)
        except Exception as error:
            self.violations.append(repr(error))

    def run_top_level(self, function, *args):
        """Call `function` from outside any hook, with a new budget for nested operations."""
        self.operation_budget = 12
        self.operation_count += 1
        self.call_and_log_errors(function, *args)
        self.operation_budget = 0

    def run_nested_operations(self, unit, one_in=3):
        """Run random operations while the budget lasts, continuing with probability 1 / `one_in`."""
        while self.operation_budget and self.random.randrange(one_in) == 0:
            self.operation_budget -= 1
            self.operation_count += 1
            self.run_random_operation(unit if unit and self.random.randrange(3) else None)

    def run_random_operation(self, unit=None):
        if not self.units:
            return self.do_add(None)
        self.random.choice(self.operations)(unit or self.random.choice(self.units))

    def run_frame(self, dt):
        self.world.on_error = self.random.choice([None, self.on_error])
        self.world.update(dt)

    def advance_time(self, seconds):
        self.world.run_until(self.world.time + seconds)

    def run_removal(self, remove, *args):
        """Call `remove`, during which pending messages may be reported undelivered before they are due."""
        self.removal_depth += 1
        try:
            return remove(*args)
        finally:
            self.removal_depth -= 1

    def on_error(self, fsm, error):
        self.expect(isinstance(error, InjectedError | FsmError), repr(error))
        self.run_nested_operations(None)

    def pick_state(self):
        return self.random.choice(list(self.states.values()))

    def pick_awaitable(self, *others):
        awaitables = [sleep(0.05), next_frame(), until(lambda: self.evaluate_random_guard(None)), *others]
        chosen = self.random.choice(awaitables)
        for awaitable in awaitables:
            if awaitable is not chosen and not isinstance(awaitable, Task):
                awaitable.close()
        return chosen

    def pick_id(self):
        return self.random.randrange(16)

    def make_payload(self, serial):
        return self.payload_class(serial, self.operation_count)

    def send_tracked(self, send, delay):
        serial = self.operation_count
        if delay:
            self.delayed_serials.add(serial)
        self.sent_messages[serial] = send(self.random.choice("abc"), self.make_payload(serial))

    # Operations

    def do_add(self, _):
        if len(self.world) < 10:
            graph, id = self.random.choice(self.graphs), self.pick_id()
            options = {"initial": None if graph else self.pick_state(), "graph": graph}
            self.units.append(
                Unit(self, global_state=self.random.choice([None, self.pick_state()]), **options)
            )
            self.world.add(self.units[-1], None if id in self.world else id)

    def do_add_again(self, unit):
        try:
            self.random.choice([self.world, self.world, self.other_world]).add(unit)
        except ValueError:
            self.log.append("rejected")

    def do_remove(self, unit):
        self.run_removal(self.world.remove, unit) or self.other_world.remove(unit)

    def do_clear(self, _):
        self.random.randrange(4) or self.run_removal(self.world.clear)

    def do_change(self, unit):
        unit.change_state(self.pick_state(), clear_stack=self.random.randrange(4) == 0)

    def do_change_to_instance(self, unit):
        unit.change_state(self.pick_state()())

    def do_change_by_path(self, unit):
        if unit.fsm.graph is not None:
            unit.change_state(self.random.choice(unit.fsm.graph.states).path)

    def do_api_queries(self, unit):
        fsm = unit.fsm
        self.log.append((fsm.path, fsm.random(), [timer.left for timer in fsm.timers]))
        self.log.append((fsm.can_take(self.random.choice("abc")), [row.reason for row in fsm.explain()]))

    def do_remove_many(self, _):
        self.run_removal(self.world.remove_many, [self.pick_id(), self.pick_id()])

    def do_send_many(self, _):
        ids, payloads = [self.pick_id() for _ in range(3)], [[self.make_payload(None)] for _ in range(3)]
        self.world.send_many(ids, self.random.choice(["a", "buffered"]), each=payloads, delay=[0, 0.02, 0.3])

    def do_change_many(self, _):
        self.world.change_states([self.pick_id() for _ in range(4)], self.pick_state())

    def do_revert(self, unit):
        unit.revert()

    def do_push(self, unit):
        unit.fsm.push_state(self.pick_state())

    def do_pop(self, unit):
        unit.fsm.pop_state()

    def do_stop_or_start(self, unit):
        self.random.choice([unit.fsm.stop, unit.fsm.start, unit.fsm.start])()

    def do_set_global(self, unit):
        unit.fsm.global_state = self.random.choice([None, self.pick_state()])

    def do_send(self, _):
        id, delay = self.pick_id(), self.random.choice([0, 0, 0.001, 0.1, 0.1, 2])
        self.send_tracked(lambda kind, data: self.world.send(id, kind, data, delay=delay), delay)

    def do_send_and_discard_handle(self, _):
        """Discard the message handle, so that the payload is finalized in the middle of a frame."""
        self.world.send(
            self.pick_id(), "c", [self.make_payload(None)], delay=self.random.choice([0.01, 0.05])
        )

    def do_set_timer(self, unit):
        if unit.fsm.running:
            self.send_tracked(lambda kind, data: unit.fsm.set_timer(kind, 0.1, data), 0)

    def do_repeat_timer(self, unit):
        unit.fsm.set_timer("a", 0.03, repeat=True)

    def do_post(self, _):
        self.world.post(self.pick_id(), "a")

    def do_cancel(self, _):
        if self.sent_messages:
            self.random.choice(list(self.sent_messages.values())).cancel()

    def do_subscribe(self, unit):
        listener = unit if unit in self.world else self.on_publication
        self.random.choice([self.world.subscribe, self.world.unsubscribe])(listener, "b")

    def on_publication(self, msg):
        self.run_nested_operations(None)

    def do_publish(self, _):
        self.world.publish("b", delay=self.random.choice([0, 0.1]))

    def do_observe(self, unit):
        if len(self.observer_removers) > 2:
            self.observer_removers.pop(0)()
        self.observer_removers.append(
            self.random.choice([self.world, unit.fsm]).observe(lambda *_: self.run_nested_operations(None, 6))
        )

    def do_script(self, _):
        async def script():
            try:
                await self.pick_awaitable(*self.tasks[-1:])
            finally:
                self.run_nested_operations(None)

        self.tasks = [task for task in self.tasks if not task.done]
        if self.tasks and self.random.randrange(2):
            self.random.choice(self.tasks).cancel()
        elif self.uses_coroutines:
            self.tasks.append(self.world.start(script()))

    def do_raise(self, _):
        raise KeyboardInterrupt if self.random.randrange(5) == 0 else InjectedError

    def do_collect(self, _):
        gc.collect(0)

    def do_patch(self, _):
        hook, function = self.random.choice([("update", update), ("update_batch", update_batch)])
        if self.patches_hooks:
            setattr(self.states["Idle"], hook, self.random.choice([function, getattr(State, hook)]))

    def do_update(self, unit):
        self.random.choice([self.other_world.update, self.world.update, unit.fsm.update])(0.05)

    def do_scale_time(self, _):
        self.world.time_scale = self.random.choice([0, 1, 1, 1, 3])

    def do_scale_local_time(self, unit):
        unit.fsm.time_scale = self.random.choice([0, 0.3, 1, 1, 4])

    def do_freeze(self, unit):
        unit.fsm.freeze(self.random.choice([0, 1e-4, 0.05, 0.3]))
        unit.was_frozen = True

    def do_run_until(self, _):
        self.advance_time(self.random.choice([0, 0.05, 0.5]))

    def do_press_input(self, unit):
        unit.fsm.send("buffered", [self.make_payload(None)])

    def do_buffer(self, unit):
        unit.fsm.buffer("buffered", self.random.choice([0, 0.1, float("inf")]))


def run_seed(seed):
    """Run `seed` twice, assert that the logs are equal, and return the operation count of one run."""
    logs = []
    for fuzzer in (ApiFuzzer(seed), ApiFuzzer(seed)):
        for _ in range(300):
            fuzzer.run_top_level(fuzzer.run_random_operation)
            fuzzer.run_top_level(
                fuzzer.random.choice([fuzzer.do_save, fuzzer.do_load, *[fuzzer.run_random_operation] * 14]),
                None,
            )
            fuzzer.run_top_level(fuzzer.run_frame, fuzzer.random.choice([0, 0.016, 0.1]))
            fuzzer.check_invariants()
        fuzzer.shut_down()
        logs.append(fuzzer.log)
    assert logs[0] == logs[1], f"two runs of seed {seed} differ"
    return fuzzer.operation_count


def run_soak_test(operation_count, seed=0):
    completed = 0
    while completed < operation_count:
        # The output is flushed so that the seed is known after a crash.
        print(f"seed {seed}, after {completed:,} operations", flush=True)
        completed, seed = completed + run_seed(seed), seed + 1


if __name__ == "__main__":
    run_soak_test(*map(int, sys.argv[1:]))
