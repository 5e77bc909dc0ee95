"""Benchmarks of two worlds on two threads, on free-threaded Python."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import fsmcore
from benchmarks.support.game import Agent, Game, Hooked, Moving
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant

pytestmark = pytest.mark.benchmark(group="Threads")


class Walking(Moving, fsmcore.State[Agent]):
    pass


class Patrolling(Hooked, fsmcore.State[Agent]):
    def update(self, agent: Agent, dt: float) -> None:
        agent.work += dt
        agent.fsm.set_timer("turn", dt)

    def on_message(self, agent: Agent, msg: object) -> bool:
        agent.fsm.change_state(type(self))
        return True


class Routed(Hooked, fsmcore.State[Agent]):
    def update(self, agent: Agent, dt: float) -> None:
        agent.fsm.send("turn")


class Hunting(Routed):
    pass


class Hiding(Routed):
    pass


class Restless(Hooked, fsmcore.State[Agent]):
    def update(self, agent: Agent, dt: float) -> None:
        agent.fsm.change_state(Roaming)


class Roaming(Hooked, fsmcore.State[Agent]):
    def update(self, agent: Agent, dt: float) -> None:
        agent.fsm.change_state(Restless)


ROUTE_GRAPH = fsmcore.Graph("route", [Routed])
ROUTE_GRAPH.on(Routed, "turn", Routed)

HUNT_GRAPH = fsmcore.Graph("hunt", ["Alive", Hiding])
HUNT_GRAPH.nest("Alive", [Routed, Hunting])
HUNT_GRAPH.on(Routed, "turn", Hunting, guard=lambda agent, msg: agent.work > 0)
HUNT_GRAPH.on(Hunting, "turn", Hiding)
HUNT_GRAPH.on(Hiding, "turn", "Alive")

# Both worlds share the state classes and the graph, as they would in a real application.
CASES = {
    "frame": ("every entity runs a hook", Walking, None),
    "busy": ("each also sets a timer and changes state", Patrolling, None),
    "graph": ("each takes an edge of one shared graph", Routed, ROUTE_GRAPH),
    "classes": ("each goes back and forth between two classes", Restless, None),
    "nested": ("each cycles through three states of one shared nested graph", Routed, HUNT_GRAPH),
}


@pytest.mark.parametrize("name", CASES)
def test_two_worlds(bench: Bench, name: str) -> None:
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        pytest.skip("needs free-threaded Python, with the GIL off")
    (description, state, graph), agent_count = CASES[name], bench.scale_size(2_000)

    def create_game() -> Game:
        game = Game()
        game.populate([state] * agent_count, graph=graph)
        return game

    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:

        def make_variant(concurrent: bool) -> Variant:
            games = {thread: thread.submit(create_game).result() for thread in (first_thread, second_thread)}

            def run() -> None:
                futures = (thread.submit(game.run_frames, 100) for thread, game in games.items())
                for future in list(futures) if concurrent else futures:
                    future.result()

            return Variant(
                run, 2 * 100 * agent_count, lambda: sum(game.get_work() for game in games.values())
            )

        reference_name = "one after the other"
        bench.compare(
            f"two worlds at once: {description}",
            make_variant(True),
            {reference_name: make_variant(False)},
            {reference_name: 1.7},
        )
