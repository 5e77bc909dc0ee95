"""Scenarios for the calls that involve local clocks, holds, choices, paths and states with arguments."""

from typing import Any

import fsmcore
from benchmarks.support import baseline
from benchmarks.support.game import Agent, Game, Hooked, Idle
from benchmarks.support.scenarios import Namespace

LONG_DELAY = 1e8


def build_pending_timers(game: Game, agent_count: int) -> Namespace:
    """Add agents that each have a pending timer. The baseline stores time scale and buffers on the owner."""
    agents: list[Any] = game.populate([game.create_state(Idle)] * agent_count)
    for id, agent in enumerate(agents):
        if game.uses_fsmcore:
            agent.fsm.set_timer("ring", LONG_DELAY + id)
        else:
            game.world.send(id, "ring", delay=LONG_DELAY + id)
            agent.scale, agent.buffers = 1.0, {}
    return {}


def build_held_state(game: Game, agent_count: int) -> Namespace:
    """Add agents in a held state, in which the hold blocks "go" and "hit" forces a re-entry."""

    class Rolling(Hooked):
        def enter(self, agent: Agent) -> None:
            agent.work += 1.0
            agent.countdown = game.world.time + LONG_DELAY

        def on_message(self, agent: Agent, msg: Any) -> bool:
            if msg.kind == "go" and game.world.time < agent.countdown:
                return False
            agent.fsm.change_state(self)
            return True

    roll = game.create_state(Hooked if game.uses_fsmcore else Rolling)
    if game.uses_fsmcore:
        graph = fsmcore.Graph("held", [roll])
        graph.hold(roll, until=LONG_DELAY)
        graph.on(roll, "go", roll)
        graph.on(roll, "hit", roll, force=True)
        game.populate([roll] * agent_count, graph=graph)
    else:
        game.populate([roll] * agent_count)
    return {}


def build_scored_choice(game: Game, agent_count: int) -> Namespace:
    """Add agents with three states, where "go" enters the state with the highest score."""

    class Scoring(Hooked):
        def on_message(self, agent: Agent, msg: Any) -> bool:
            best_state, best_score = None, 0.0
            for state, get_score in options:
                if (value := get_score(agent)) > best_score:
                    best_state, best_score = state, value
            agent.fsm.change_state(best_state)
            return True

    states = [game.create_state(Hooked if game.uses_fsmcore else Scoring) for _ in range(3)]
    score_functions = [
        lambda agent: agent.work % 3,
        lambda agent: agent.work % 5,
        lambda agent: agent.countdown + 1,
    ]
    options = list(zip(states, score_functions, strict=True))
    if game.uses_fsmcore:
        graph = fsmcore.Graph("scoring", states)
        graph.on(states, "go", fsmcore.Best(dict(options)))
        game.populate([None] * agent_count, graph=graph)
    else:
        game.populate(states[:1] * agent_count)
    return {}


def build_computed_delay(game: Game, agent_count: int) -> Namespace:
    """Add agents in a state that re-enters itself every second, after a delay that a function computes."""

    def get_windup_delay(agent: Agent) -> float:
        return agent.countdown + 1.0

    class Winding(Hooked):
        def enter(self, agent: Any) -> None:
            agent.work += 1.0
            game.world.send(agent.id, "done", delay=get_windup_delay(agent))

        def on_message(self, agent: Agent, msg: Any) -> bool:
            agent.fsm.change_state(self)
            return True

    state = game.create_state(Hooked if game.uses_fsmcore else Winding)
    if game.uses_fsmcore:
        graph = fsmcore.Graph("delayed", [state])
        graph.after(state, get_windup_delay, state)
        game.populate([None] * agent_count, graph=graph)
    else:
        game.agents = [Agent(baseline.StateMachine, state) for _ in range(agent_count)]
        for id, agent in enumerate(game.agents):
            agent.id = id
            game.world.add(agent)
    return {}


def build_included_graph(game: Game, agent_count: int) -> Namespace:
    """Add agents whose graph includes a subgraph twice. The baseline uses an outer and an inner machine."""

    class Toggling(Hooked):
        def on_message(self, agent: Agent, msg: Any) -> bool:
            agent.fsm.change_state(b if self.name == "A" else a)
            return True

    a, b = (game.create_state(Toggling, name=name) for name in "AB")
    if game.uses_fsmcore:
        combat = fsmcore.Graph("combat", [a, b], strict=False)
        graph = fsmcore.Graph("included", ["Rest"], strict=False)
        graph.include("Melee", combat)
        graph.include("Ranged", combat)
        game.populate(["Melee"] * agent_count, graph=graph)
    else:
        melee = game.create_state(Idle, name="Melee")
        for agent in game.populate([a] * agent_count):
            agent.outer = baseline.StateMachine(agent, melee)
    return {"states_by_name": {"Melee/A": a, "Melee/B": b}}


def build_parameterized_state(game: Game, agent_count: int) -> Namespace:
    """Add agents whose graph declares `Knockback`, a state class that is instantiated per transition."""

    class Knockback(Hooked, game.library.State):
        def __init__(self, dx: float = 0.0) -> None:
            self.dx = dx

    a = game.create_state(Hooked)
    if game.uses_fsmcore:
        game.populate([a] * agent_count, graph=fsmcore.Graph("arguments", [a, Knockback], strict=False))
    else:
        game.populate([a] * agent_count)
    return {"a": a, "Knockback": Knockback}
