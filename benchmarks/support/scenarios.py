"""The scenarios in which the calls of calls.py run.

Each `build_*` function populates `game` with `agent_count` agents, and returns the variables that the source
code of its calls uses.
"""

from enum import Enum
from typing import Any

import fsmcore
from benchmarks.support import baseline
from benchmarks.support.game import Agent, Game, Hooked, Idle, Listening

Namespace = dict[str, Any]


class Signal(Enum):
    HIT = 1


class Mode(Enum):
    A = 1
    B = 2


class Hit:
    pass


def create_state_pair(game: Game) -> Namespace:
    a, b = (game.create_state(Hooked, Listening, name=name) for name in "AB")
    return {"a": a, "b": b, "A": a if game.uses_fsmcore else type(a), "states_by_name": {"A": a, "B": b}}


def build_flat_machines(game: Game, agent_count: int) -> Namespace:
    """Add entities with flat machines in state `a`."""
    namespace = create_state_pair(game)
    game.populate_entities(agent_count, namespace["a"])

    def count_message(msg: object) -> None:
        game.agents[0].work += 1.0

    return namespace | {"listener": count_message, "Signal": Signal, "Hit": Hit}


def build_sparse_ids(game: Game, agent_count: int) -> Namespace:
    """Add agents with random 62-bit ids."""
    state, ids = game.create_state(Listening), game.random.sample(range(2**62), agent_count)
    game.agents = [game.world.add(Agent(game.library.StateMachine, state), id) for id in ids]
    return {"ids": ids}


def build_named_states(game: Game, agent_count: int) -> Namespace:
    """Add agents whose machines have states `a` and `b` registered by name."""
    namespace = create_state_pair(game)
    a, b = namespace["a"], namespace["b"]
    for agent in game.populate([a] * agent_count):
        if game.uses_fsmcore:
            agent.fsm.add_state(a, b)
    return namespace | {"Mode": Mode, "states_by_mode": {Mode.A: a, Mode.B: b}}


def build_stack_machines(game: Game, agent_count: int) -> Namespace:
    """Add agents whose machines support `push_state` and `pop_state`."""
    namespace = create_state_pair(game)
    game.populate([namespace["a"]] * agent_count, None if game.uses_fsmcore else baseline.StackMachine)
    return namespace


def build_observed_world(game: Game, agent_count: int) -> Namespace:
    """Add agents, and one observer of all their transitions."""
    namespace = create_state_pair(game)

    def count_transition(fsm: Any, source: object, target: object) -> None:
        fsm.owner.work += 1.0

    if game.uses_fsmcore:
        game.populate([namespace["a"]] * agent_count)
        game.world.observe(count_transition)
    else:
        observers = [count_transition]
        for agent in game.populate([namespace["a"]] * agent_count, baseline.ObservedMachine):
            agent.fsm.observers = observers
    return namespace


def build_unshared_states(game: Game, agent_count: int) -> Namespace:
    """Add agents with per-machine state instances. The baseline stores the instances on the owner."""
    a, b = (game.create_state(Hooked, shared=False) for _ in range(2))
    for agent in game.populate([a] * agent_count):
        if game.uses_fsmcore:
            agent.fsm.change_state(b)
            agent.fsm.change_state(a)
        else:
            agent.a, agent.b = type(a)(), type(b)()
        agent.work = 0.0
    return {"a": a, "b": b}


def build_strict_graph(game: Game, agent_count: int) -> Namespace:
    """Add agents with a strict graph that has a guarded edge in each direction. The baseline uses tables."""

    def guard(agent: Agent, msg: object) -> bool:
        return agent.work >= 0.0

    class Guarded(Hooked):
        def on_message(self, agent: Agent, msg: Any) -> bool:
            guard, target = self.edges[msg.kind]
            if guard(agent, msg):
                agent.fsm.change_state(target)
            return True

    a, b = (game.create_state(Hooked if game.uses_fsmcore else Guarded) for _ in range(2))
    if game.uses_fsmcore:
        graph = fsmcore.Graph("strict", [a, b])
        graph.on(a, "go", b, guard=guard)
        graph.on(b, "go", a, guard=guard)
        game.populate([a] * agent_count, graph=graph)
    else:
        a.edges, b.edges, a.allowed, b.allowed = {"go": (guard, b)}, {"go": (guard, a)}, {b}, {a}
        game.populate([a] * agent_count)
    return {"a": a, "b": b}


def build_history_graph(game: Game, agent_count: int) -> Namespace:
    """Add agents in a parent state that "go" exits, and then re-enters through its history.

    The baseline nests a second machine.
    """

    class Parent(Hooked):
        def enter(self, agent: Agent) -> None:
            agent.work += 1.0
            agent.inner.start()

        def exit(self, agent: Agent) -> None:
            agent.inner.stop()
            agent.work += 1.0

        def on_message(self, agent: Agent, msg: Any) -> bool:
            if not agent.inner.current.on_message(agent, msg) and msg.kind == "go":
                agent.fsm.change_state(stunned)
            return True

    class Stunned(Hooked):
        def on_message(self, agent: Agent, msg: Any) -> bool:
            if msg.kind == "go":
                agent.fsm.change_state(parent)
            return True

    first, second = game.create_state(Hooked), game.create_state(Hooked)
    if game.uses_fsmcore:
        parent, stunned = game.create_state(Hooked), game.create_state(Hooked)
        graph = fsmcore.Graph("history", [parent, stunned])
        graph.nest(parent, [first, second])
        graph.on(parent, "go", stunned)
        graph.on(stunned, "go", fsmcore.History(parent))
        game.populate([None] * agent_count, graph=graph)
    else:
        parent, stunned = game.create_state(Parent), game.create_state(Stunned)
        game.agents = [Agent(baseline.StateMachine, parent) for _ in range(agent_count)]
        for agent in game.agents:
            agent.inner = baseline.StateMachine(agent, first)
            game.world.add(agent)
    return {}


def build_parallel_regions(game: Game, agent_count: int) -> Namespace:
    """Add agents with parallel legs and arms, where "go" toggles the arms. The baseline uses two machines."""
    legs, arms = game.create_state(Idle), [game.create_state(Hooked), game.create_state(Hooked)]
    if game.uses_fsmcore:
        graph = fsmcore.Graph("regions", ["body"])
        graph.nest("body", ["legs", "arms"], parallel=True)
        graph.nest("legs", [legs])
        graph.nest("arms", arms)
        graph.on(arms[0], "go", arms[1])
        graph.on(arms[1], "go", arms[0])
        game.populate([None] * agent_count, graph=graph)
    else:
        game.populate_ring(agent_count, arms)
        for agent in game.agents:
            agent.legs = baseline.StateMachine(agent, legs)
    return {}


def build_filtering_entities(game: Game, agent_count: int) -> Namespace:
    """Add entities that override `handle_message`."""

    class Filtering(game.library.Entity):
        work = 0.0

        def handle_message(self, msg: Any) -> bool:
            return msg.kind == "ignored"

    state = game.create_state(Listening)
    game.agents = [game.world.add(Filtering(state)) for _ in range(agent_count)]
    return {}


def build_procedures(game: Game, agent_count: int) -> Namespace:
    """Create standalone procedures of two steps. The baseline stores an index into a list of steps."""
    namespace = create_state_pair(game)
    steps = [namespace["a"], namespace["b"]]

    class BaselineProcedure(baseline.StateMachine):
        __slots__ = ("index",)

        def start(self) -> None:
            self.index = 0
            super().start()

        def next(self) -> None:
            self.index += 1
            self.change_state(steps[self.index])

        def back(self) -> None:
            self.index -= 1
            self.change_state(steps[self.index])

    machine_factory = (
        (lambda agent, _: fsmcore.Procedure(steps, agent)) if game.uses_fsmcore else BaselineProcedure
    )
    game.agents = [Agent(machine_factory, steps[0]) for _ in range(agent_count)]
    for agent in game.agents:
        agent.fsm.start()
    return namespace
