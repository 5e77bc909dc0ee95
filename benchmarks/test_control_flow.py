"""Benchmarks of coroutines, the state stack, and the per-frame cost of waiting machines."""

from collections.abc import Iterator

import pytest

from benchmarks.support.game import DT, Agent, Game, Hooked, Idle
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from benchmarks.support.variants import EQUAL_COST_TARGET, make_toggle_variant
from fsmcore import Graph, receive, sleep

pytestmark = pytest.mark.benchmark(group="Coroutines, the stack and waiting")
LONG_DELAY = 1e8


def test_sleep_against_simpy(bench: Bench) -> None:
    env, game = pytest.importorskip("simpy").Environment(), Game()
    # Durations are whole frames, so a frame-stepped clock wakes the coroutines as often as SimPy's does.
    durations = [game.random.randint(8, 64) * DT for _ in range(bench.scale_size(10_000))]
    get_next_duration = iter(durations).__next__

    class PeriodicSleep:
        async def run(self, agent: Agent) -> None:
            duration = get_next_duration()
            while True:
                await sleep(duration)
                agent.work += 1.0

    def run_simpy_process(agent: Agent, duration: float) -> Iterator[object]:
        while True:
            yield env.timeout(duration)
            agent.work += 1.0

    game.populate([game.create_state(PeriodicSleep)] * len(durations))
    simpy_agents = [Agent(lambda *_: None) for _ in durations]
    for agent, duration in zip(simpy_agents, durations, strict=True):
        env.process(run_simpy_process(agent, duration))
    env.run(until=DT / 2)  # Offset the clock, because SimPy excludes events that are due exactly at `until`.

    wakes_per_second = sum(1 / duration for duration in durations)
    subject = Variant(lambda: game.run_frames(64), wakes_per_second, game.get_work)
    reference = Variant(
        lambda: env.run(env.now + 1), wakes_per_second, lambda: sum(agent.work for agent in simpy_agents)
    )
    bench.compare("10,000 coroutines sleep and wake", subject, {"SimPy": reference}, {"SimPy": 3})


@pytest.mark.parametrize(("hooks", "mixin"), [("two", Hooked), ("no", Idle)], ids=["hooks", "bare"])
def test_push_and_pop(bench: Bench, hooks: str, mixin: type) -> None:
    repeat_count, push_game, change_game = bench.scale_size(20_000), Game(), Game()
    base_state, pushed_state = push_game.create_state(mixin), push_game.create_state(mixin)
    fsm = push_game.populate([base_state])[0].fsm

    def run() -> None:
        for _ in range(repeat_count):
            fsm.push_state(pushed_state)
            fsm.pop_state()

    name, reference = (
        "`change_state`",
        make_toggle_variant(
            change_game, change_game.populate([base_state])[0].fsm, base_state, pushed_state, repeat_count
        ),
    )
    subject = Variant(run, 2 * repeat_count, push_game.get_work)
    bench.compare(f"a push or pop, with {hooks} hooks", subject, {name: reference}, {name: 0.5})


class Sleeping:
    async def run(self, agent: Agent) -> None:
        await sleep(LONG_DELAY)


class Receiving:
    async def run(self, agent: Agent) -> None:
        await receive("go")


WAIT_TYPES = {
    "on": (Idle, lambda graph, state: graph.on(state, "go", "woken")),
    "after": (Idle, lambda graph, state: graph.after(state, LONG_DELAY, "woken")),
    "sleep": (Sleeping, lambda graph, state: graph.done(state, "woken")),
    "receive": (Receiving, lambda graph, state: graph.done(state, "woken")),
}


@pytest.mark.parametrize("wait", WAIT_TYPES)
def test_frame_with_waiting_machines(bench: Bench, wait: str) -> None:
    mixin, add_edge = WAIT_TYPES[wait]

    def make_waiting_variant(agent_count: int) -> Variant:
        game, frame_count = Game(), bench.scale_size(1_000)
        state = game.create_state(mixin)
        graph = Graph("waiting", [state, "woken"])
        add_edge(graph, state)
        game.populate([None] * agent_count, graph=graph)
        return Variant(
            lambda: game.run_frames(frame_count), frame_count, lambda: game.world.count(state) / agent_count
        )

    subject, name = make_waiting_variant(bench.scale_size(100_000)), "with one"
    bench.compare(
        f"a whole frame with 100,000 waiting on `{wait}`",
        subject,
        {name: make_waiting_variant(1)},
        {name: EQUAL_COST_TARGET},
    )
