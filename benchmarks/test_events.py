"""Benchmarks of discrete-event simulation, local clocks and random numbers."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import Any

import pytest

from benchmarks.support.game import DT, Agent, Game, Moving
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from benchmarks.support.variants import EQUAL_COST_TARGET

pytestmark = pytest.mark.benchmark(group="Events and local clocks")


class EventLoop:
    """A minimal hand-written event loop, with a heap of `(time, sequence_number, handler, agent)`."""

    def __init__(self) -> None:
        self.now, self.sequence = 0.0, count()
        self.heap: list[tuple[float, int, Any, Agent]] = []

    def schedule(self, delay: float, handler: Any, agent: Agent) -> None:
        heappush(self.heap, (self.now + delay, next(self.sequence), handler, agent))

    def run_until(self, time: float) -> None:
        heap = self.heap
        while heap and heap[0][0] <= time:
            self.now, _, handler, agent = heappop(heap)
            handler(agent)
        self.now = time


@pytest.mark.parametrize("base_size", [100, 100_000], ids=["small", "large"])
def test_run_until(bench: Bench, base_size: int) -> None:
    env, loop, game = pytest.importorskip("simpy").Environment(), EventLoop(), Game()
    # Each agent's `countdown` holds its delay, which is a binary fraction so that all three clocks agree.
    delays = [game.random.randint(2**8, 2**10) / 2**9 for _ in range(bench.scale_size(base_size))]
    duration = max(2, bench.scale_size(200_000) // len(delays))

    class Working:
        def on_message(self, agent: Agent, msg: Any) -> None:
            agent.work += 1.0
            agent.fsm.set_timer("done", agent.countdown)

    def handle_event(agent: Agent) -> None:
        agent.work += 1.0
        loop.schedule(agent.countdown, handle_event, agent)

    def run_process(agent: Agent) -> Iterator[object]:
        while True:
            yield env.timeout(agent.countdown)
            agent.work += 1.0

    fsmcore_agents = game.populate([game.create_state(Working)] * len(delays))
    heap_agents, simpy_agents = ([Agent(lambda *_: None) for _ in delays] for _ in range(2))
    for delay, *agents in zip(delays, fsmcore_agents, heap_agents, simpy_agents, strict=True):
        for agent in agents:
            agent.countdown = delay
        agents[0].fsm.set_timer("done", delay)
        loop.schedule(delay, handle_event, agents[1])
        env.process(run_process(agents[2]))
    env.run(until=2**-10)  # Offset the clock, because SimPy excludes events that are due exactly at `until`.

    event_count = duration * sum(1 / delay for delay in delays)
    references = {
        "`heapq`": Variant(
            lambda: loop.run_until(loop.now + duration),
            event_count,
            lambda: sum(agent.work for agent in heap_agents),
        ),
        "SimPy": Variant(
            lambda: env.run(env.now + duration),
            event_count,
            lambda: sum(agent.work for agent in simpy_agents),
        ),
    }
    variant = Variant(lambda: game.world.run_until(game.world.time + duration), event_count, game.get_work)
    bench.compare(
        f"an event of `run_until`, among {base_size:,}", variant, references, {"`heapq`": 3, "SimPy": 5}
    )


def test_frame_with_scaled_and_frozen_machines(bench: Bench) -> None:
    size, game, manual_game = bench.scale_size(10_000), Game(), Game()

    class Scaling:
        def update(self, agent: Any, dt: float) -> None:
            if agent.countdown > 0:
                agent.countdown -= dt
            else:
                agent.work += dt * agent.scale

    agents = game.populate([game.create_state(Moving)] * size)
    manual_agents: list[Any] = manual_game.populate([manual_game.create_state(Scaling)] * size)
    for index, (agent, manual_agent) in enumerate(zip(agents, manual_agents, strict=True)):
        agent.fsm.time_scale = manual_agent.scale = 0.5 if index % 2 else 1.0
        if index % 10 == 0:
            manual_agent.countdown = 1e8
            agent.fsm.freeze(1e8)

    name = "scaling in the hook"
    subject = Variant(lambda: game.world.update(DT), size, game.get_work)
    reference = Variant(lambda: manual_game.world.update(DT), size, manual_game.get_work)
    bench.compare(
        "an update, with half slowed and a tenth frozen",
        subject,
        {name: reference},
        {name: EQUAL_COST_TARGET},
    )


def test_random(bench: Bench) -> None:
    size, game = bench.scale_size(100_000), Game()

    def make_random_variant(source: Any) -> Variant:
        def run() -> None:
            for _ in range(size):
                source.random()

        return Variant(run, size)

    name, fsm = "`random.Random`", game.populate([None])[0].fsm
    bench.compare(
        "`fsm.random()`",
        make_random_variant(fsm),
        {name: make_random_variant(Random(1))},
        {name: EQUAL_COST_TARGET},
    )
