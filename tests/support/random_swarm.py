"""Differential testing of swarms: random compilable graphs, simulated in several execution modes.

Every hook hashes its id and its inputs into its owner's `trace`. Two members with equal fields have
therefore run the same hooks in the same order, with the same inputs.

`python tests/support/random_swarm.py FIRST_SEED END_SEED` compares the modes for a range of seeds.
"""

import json
import random
import sys
from contextlib import suppress

import numpy as np

from fsmcore import ANY, Best, Choice, Entity, Graph, State, Swarm, World

MESSAGE_KINDS = ("ping", "pong", 7)
DELAYS = (0.0, 0.0004, 1 / 64, 1 / 32, 0.05, 0.125, 0.3)
FIELD_NAMES = ("trace", "x", "request_budget", "condition_enabled")


class Unit(Entity):
    trace: int = 0
    x: float = 0.0
    request_budget: int = 0  # Limits the operations that hooks request, so that every loop terminates.
    condition_enabled: bool = False

    def get_sender(self, msg):
        return msg.sender


class OrdinaryUnit(Unit):
    def get_sender(self, msg):
        """Return -1 for a message without a sender, as a swarm member does."""
        return -1 if msg.sender is None else msg.sender


def update_trace(unit, hook_id):
    time_hash = int(unit.world.time * 1e9 + 0.5) + 3 * int(unit.fsm.time_in() * 1e9 + 0.5)
    unit.trace = (unit.trace * 31 + hook_id + time_hash) % 1_000_000_007


def trace_message(unit, hook_id, msg):
    if msg is not None:
        sender = unit.get_sender(msg)
        kind = 1 if msg.kind == "ping" else 2 if msg.kind == 7 else 3
        hook_id += 1000 * (kind + 5 * sender + int(7 * (msg.data or 0.0)))
    update_trace(unit, hook_id)


def make_requests(unit, target, other_target, delay, immediate_messages):
    """Randomly request a removal, a state change or a message.

    This must be a hook's last call, because only there do requests behave identically for ordinary entities
    and swarm members.
    """
    sample = unit.fsm.random()
    if unit.request_budget <= 0 or sample > 0.3:
        return
    unit.request_budget -= 1
    if sample < 0.002:
        unit.world.remove(unit)
    elif sample < 0.1:
        unit.change_state(target)
    elif sample < 0.13:
        unit.tell(unit.id, "pong", 2)
        unit.change_state(other_target if sample < 0.12 else target)
    elif sample < 0.2:
        unit.tell(unit.id, "ping", sample, delay=delay)
    elif sample < 0.25:
        unit.tell(unit.id + 1, 7, delay=0.0123457 + sample)
    elif immediate_messages:
        unit.tell(unit.trace % 50, "ping", 1.5)


def make_requests_without_messages(unit, target, other_target, delay, immediate_messages):
    """Like `make_requests`, but without messages, so that a swarm may process its timers in any order."""
    sample = unit.fsm.random()
    if unit.request_budget > 0 and sample < 0.15:
        unit.request_budget -= 1
        if sample < 0.002:
            unit.world.remove(unit)
        else:
            unit.change_state(other_target if sample < 0.05 else target)


class GraphGenerator:
    def __init__(self, seed, immediate_messages, state_count):
        self.rng, self.hook_id = random.Random(seed), 0
        self.immediate_messages, self.state_count = immediate_messages, state_count
        self.make_requests = make_requests_without_messages if self.rng.random() < 0.3 else make_requests
        self.paths = [f"S{index}" for index in range(state_count)]

    def draw_hook_parameters(self, request_probability):
        """Return a new hook id, whether the hook makes requests, and the arguments of those requests."""
        self.hook_id += 1
        choose = self.rng.choice
        has_requests = self.rng.random() < request_probability
        return (
            self.hook_id,
            has_requests,
            choose(self.paths),
            choose(self.paths),
            choose(DELAYS),
            self.immediate_messages,
        )

    def make_lifecycle_hook(self):
        hook_id, has_requests, target, other_target, delay, immediate_messages = self.draw_hook_parameters(
            0.5
        )
        make_requests = self.make_requests

        def hook(self, unit):
            update_trace(unit, hook_id)
            if has_requests:
                make_requests(unit, target, other_target, delay, immediate_messages)

        return hook

    def make_update_hook(self):
        hook_id, has_requests, target, other_target, delay, immediate_messages = self.draw_hook_parameters(
            0.5
        )

        def update_with_requests(self, unit, dt):
            unit.x += dt
            update_trace(unit, hook_id)
            if unit.trace % 50 == 0:
                raise ValueError("injected error")
            make_requests(unit, target, other_target, delay, immediate_messages)

        def vectorizable_update(self, unit, dt):  # This hook can be vectorized across rows.
            unit.x = unit.x * 0.99 + dt * hook_id
            if unit.x > 0.4 and unit.request_budget > 0:
                unit.x, unit.request_budget = 0.0, unit.request_budget - 1
                unit.change_state(target)

        return update_with_requests if has_requests else vectorizable_update

    def make_message_hook(self):
        hook_id, has_requests, target, other_target, delay, immediate_messages = self.draw_hook_parameters(
            0.5
        )
        make_requests = self.make_requests

        def on_message(self, unit, msg):
            trace_message(unit, hook_id, msg)
            handled = unit.trace % 3 == 0
            if has_requests:
                make_requests(unit, target, other_target, delay, immediate_messages)
            return handled

        return on_message

    def make_state(self, name):
        hook_factories = {
            "enter": self.make_lifecycle_hook,
            "exit": self.make_lifecycle_hook,
            "on_message": self.make_message_hook,
        }
        hook_factories |= {"update": self.make_update_hook, "fixed_update": self.make_update_hook}
        hooks = {hook: factory() for hook, factory in hook_factories.items() if self.rng.random() < 0.35}
        return type(name, (State,), hooks)

    def make_guard(self, rarely_true=False):
        hook_id = self.draw_hook_parameters(0)[0]

        def guard(unit, msg):
            trace_message(unit, hook_id, msg)
            if rarely_true:
                unit.request_budget -= unit.trace % 4 == 0
                return unit.trace % 4 == 0 and unit.request_budget > 0
            return unit.trace % 4 != 0

        return guard

    def make_action(self):
        hook_id, has_requests, target, other_target, delay, immediate_messages = self.draw_hook_parameters(
            0.3
        )
        make_requests = self.make_requests

        def action(unit, msg):
            trace_message(unit, hook_id, msg)
            if has_requests:
                make_requests(unit, target, other_target, delay, immediate_messages)

        return action

    def make_condition(self):
        hook_id, updates_trace = self.draw_hook_parameters(0.5)[:2]

        def tracing_condition(unit):
            update_trace(unit, hook_id)
            return unit.trace % 9 == 0

        return (
            tracing_condition
            if updates_trace
            else lambda unit: unit.condition_enabled and unit.x > 0.01 * hook_id
        )

    def pick_target(self, names):
        sample, options = self.rng.random(), self.rng.sample(names, min(3, len(names)))
        if sample < 0.1:
            return Choice(dict(zip(options, [2, lambda unit: unit.trace % 3, 0.5], strict=False)))
        if sample < 0.15:
            return Best(dict(zip(options, [lambda unit: unit.trace % 3 - 1, 0.0, 0.0], strict=False)))
        return None if sample < 0.22 else options[0]

    def add_edges(self, graph, names, count):
        rng = self.rng
        for _ in range(count):
            edge_type = rng.choice(["on", "on", "after", "after", "after", "when", "always", "done"])
            source = (
                ANY if edge_type in ("on", "when", "always") and rng.random() < 0.2 else rng.choice(names)
            )
            options = {
                "action": self.make_action() if rng.random() < 0.3 else None,
                "reenter": rng.random() < 0.15,
            }
            if source is not ANY and rng.random() < 0.25:
                options["not_before"] = rng.choice(DELAYS)
            if edge_type != "when" and (edge_type in ("always", "done") or rng.random() < 0.3):
                options["guard"] = self.make_guard(rarely_true=edge_type in ("always", "done"))
            trigger = {
                "on": lambda: [rng.choice(MESSAGE_KINDS)],
                "after": lambda: [rng.choice([*DELAYS, lambda unit: unit.trace % 8 / 64])],
                "when": lambda: [self.make_condition()],
            }.get(edge_type, list)()
            getattr(graph, edge_type)(source, *trigger, self.pick_target(names), **options)

    def build_graph(self):
        rng = self.rng
        states, flat = [self.make_state(name) for name in self.paths], rng.random() < 0.3
        children = {None: states[:2]}
        for state in states[2:]:
            parent = None if flat else rng.choice([None, *states[: states.index(state)]])
            children.setdefault(parent, []).append(state)
        graph = Graph("random", children.pop(None), strict=False)
        for parent in [state for state in states if state in children]:
            graph.nest(parent, children[parent])
        graph.final(*[state for state in states[2:] if state not in children and rng.random() < 0.2])
        names = self.paths[:]
        if not flat and rng.random() < 0.4:
            inner = Graph("inner", [self.make_state("In"), self.make_state("Out"), "End"], strict=False)
            inner.final("End")
            self.add_edges(inner, ["In", "Out", "End"], 4)
            graph.include("Part", inner)
            names += ["Part", "Part", "Part/Out"]
        self.add_edges(graph, names, 2 * self.state_count)
        return graph


def update_position(self, unit, dt):
    unit.x = (unit.x + dt * (1 + (unit.trace & 3))) * (unit.x < 0.5)


def is_past_threshold(unit):
    return unit.x > 0.3 or unit.trace & 15 == 0


class BatchableGraphGenerator(GraphGenerator):
    """Generates graphs with no edge constraints and few requests, so that transitions can be batched."""

    def make_lifecycle_hook(self):
        hook_id, has_requests, target, other_target, delay, immediate_messages = self.draw_hook_parameters(
            0.3
        )
        make_requests = self.make_requests

        def hook_without_clock(self, unit):
            unit.trace = (unit.trace * 31 + hook_id) % 1_000_000_007
            if unit.trace % 97 == 0 and unit.x > 0:  # x is 0 at spawn, so spawning never raises.
                raise ValueError("injected error")

        def hook_with_requests(self, unit):
            unit.trace = (unit.trace * 31 + hook_id) % 1_000_000_007
            make_requests(unit, target, other_target, delay, immediate_messages)

        return (
            hook_with_requests
            if has_requests
            else hook_without_clock
            if self.rng.random() < 0.7
            else lambda self, unit: update_trace(unit, hook_id)
        )

    def make_update_hook(self):
        return update_position if self.rng.random() < 0.5 else super().make_update_hook()

    def make_condition(self):
        return is_past_threshold if self.rng.random() < 0.5 else super().make_condition()

    def make_state(self, name):
        probabilities = {"enter": 0.7, "exit": 0.15, "on_message": 0.2, "update": 0.6}
        hook_factories = {"on_message": self.make_message_hook, "update": self.make_update_hook}
        hooks = {
            hook: hook_factories.get(hook, self.make_lifecycle_hook)()
            for hook in probabilities
            if self.rng.random() < probabilities[hook]
        }
        return type(name, (State,), hooks)

    def add_edges(self, graph, names, count):
        rng = self.rng
        for _ in range(count * 2 // 3):
            target, reenter = self.pick_target(names), rng.random() < 0.15
            options = {"action": self.make_action() if rng.random() < 0.1 else None, "reenter": reenter}
            if rng.random() < 0.5:
                graph.when(
                    ANY if rng.random() < 0.1 else rng.choice(names), self.make_condition(), target, **options
                )
            else:
                delay = rng.choice([*DELAYS, *[lambda unit: unit.trace % 8 / 64] * 3])
                graph.after(rng.choice(names), delay, target, **options)


class Simulation:
    """A world in one mode: "ordinary", "python", "compiled", "threads", "observed" or "reloaded"."""

    def __init__(self, graph, mode, capacity):
        self.errors = []
        self.world = World(
            seed=5, fixed_dt=0.02, on_error=lambda fsm, error: self.errors.append((fsm.id, type(error)))
        )
        self.graph, self.mode, self.swarm, self.ids = graph, mode, None, []
        if mode != "ordinary":
            options = {
                "compiled": mode not in ("python", "reloaded"),
                "threads": 2 if mode == "threads" else 1,
            }
            self.swarm = Swarm(self.world, Unit, graph, capacity=capacity, **options)
        if mode == "observed":  # An observer disables batched transitions.
            self.world.observe(lambda fsm, source, target: None)

    def spawn(self, count):
        first_id = len(self.ids)
        self.ids += range(first_id, first_id + count)
        traces, condition_enabled = np.arange(first_id, first_id + count), np.arange(count) % 2 == 0
        if self.swarm is not None:
            return self.swarm.spawn(
                count, trace=traces, request_budget=40, condition_enabled=condition_enabled
            )
        for trace, enabled in zip(traces.tolist(), condition_enabled.tolist(), strict=True):
            unit = OrdinaryUnit(graph=self.graph)
            unit.trace, unit.request_budget, unit.condition_enabled = trace, 40, enabled
            self.world.add(unit)

    def run_step(self, rng, entity_count):
        world, sample = self.world, rng.random()
        if self.mode == "reloaded":
            world.restore(json.loads(json.dumps(world.snapshot())))
        chosen = rng.sample(self.ids, min(len(self.ids), 1 + entity_count // 4))
        if sample < 0.5:
            world.update(rng.choice([1 / 64, 1 / 64, 1 / 60, 0.0, 0.11]))
        elif sample < 0.56:
            world.run_until(world.time + rng.choice([0.05, 0.125]))
        elif sample < 0.68:
            world.send(chosen[0], rng.choice(MESSAGE_KINDS), 3.0, delay=rng.choice(DELAYS))
        elif sample < 0.8:
            delays = np.array([rng.choice(DELAYS) for _ in chosen])
            world.send_many(chosen, rng.choice(MESSAGE_KINDS), each=np.arange(len(chosen)), delay=delays)
        elif sample < 0.92:
            world.change_states(chosen, f"S{rng.randrange(3)}")
        elif sample < 0.95:
            world.remove_many(chosen[: 1 + entity_count // 50])
        else:
            self.spawn(1 + entity_count // 50)

    def get_observable_state(self):
        """Return the errors so far, and the state and fields of a sample of the entities."""
        units = [self.world.get(id) for id in self.ids[:200] + self.ids[200::37]]
        return sorted(map(str, self.errors)), [
            unit and (unit.fsm.path, unit.fsm.time_in(), *[getattr(unit, name) for name in FIELD_NAMES])
            for unit in units
        ]


def compare_modes(
    seed,
    modes,
    entity_count=12,
    step_count=60,
    immediate_messages=False,
    state_count=7,
    graph=None,
    generator_class=GraphGenerator,
):
    """Run one random simulation in each of `modes`, and assert that they agree after every step."""
    graph = graph or generator_class(seed, immediate_messages, state_count).build_graph()
    simulations = [Simulation(graph, mode, 2 * entity_count + 2 * step_count) for mode in modes]
    for simulation in simulations:
        simulation.spawn(entity_count)
    for step in range(step_count):
        for simulation in simulations:
            with suppress(ValueError):  # A hook's injected error propagates from calls between frames.
                simulation.run_step(random.Random(seed * 1000 + step), entity_count)
        expected, *results = [simulation.get_observable_state() for simulation in simulations]
        for mode, actual in zip(modes[1:], results, strict=True):
            assert actual == expected, f"seed {seed}, step {step}: {mode} differs from {modes[0]}"
    return simulations


def compare_batched_transitions(seed, state_count=5):
    """Compare batched transitions with ordinary entities, an observed swarm and a threaded swarm."""
    reference = compare_modes(
        seed,
        ["ordinary", "compiled"],
        entity_count=150,
        step_count=40,
        state_count=state_count,
        generator_class=BatchableGraphGenerator,
    )[0]
    for modes, entity_count in (["compiled", "observed"], 300), (["compiled", "threads"], 9000):
        baseline, variant = compare_modes(
            seed, modes, entity_count=entity_count, step_count=25, graph=reference.graph
        )
        assert baseline.swarm.state.tolist() == variant.swarm.state.tolist()
        assert baseline.swarm["trace"].tolist() == variant.swarm["trace"].tolist()
        assert baseline.world.checksum() == variant.world.checksum()
    assert baseline.errors == variant.errors


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        compare_batched_transitions(seed)
        compare_modes(seed, ["ordinary", "python", "reloaded", "compiled"], entity_count=60)
        compare_modes(
            seed, ["compiled", "threads"], entity_count=9000, step_count=30, immediate_messages=True
        )
