"""Benchmarks of the profiler's overhead, against the overhead of cProfile on the same game."""

import cProfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import pytest

from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from fsmcore import Entity, Message, Profiler, State, World

FRAME_COUNT = 16
DT = 1 / 64


class Agent(Entity):
    def __init__(self, initial: type[State["Agent"]], frame_phase: int) -> None:
        super().__init__(initial)
        self.work, self.call_count, self.frame_phase = 0.0, 0, frame_phase

    def step(self, dt: float) -> None:
        self.work += min(dt, 1.0)


class Move(State[Agent]):
    def update(self, agent: Agent, dt: float) -> None:
        agent.call_count += 1


class UnsharedMove(Move):
    shared = False


class Work(State[Agent]):
    """A state that calls a method in each frame, and triggers a transition every `FRAME_COUNT` frames."""

    def enter(self, agent: Agent) -> None:
        agent.call_count += 1

    def update(self, agent: Agent, dt: float) -> None:
        agent.call_count += 1
        agent.step(dt)
        agent.frame_phase = (agent.frame_phase + 1) % FRAME_COUNT
        if not agent.frame_phase:
            agent.tell(agent, "switch")

    def on_message(self, agent: Agent, msg: Message) -> bool:
        agent.call_count += 1
        agent.change_state(Rest if type(self) is Work else Work)
        return True


class Rest(Work):
    pass


def make_profiled_variant(
    agent_count: int,
    initial: type[State[Agent]],
    create_recorder: Callable[[World], AbstractContextManager[object]],
) -> Variant:
    """Return a variant that runs `FRAME_COUNT` frames inside `create_recorder(world)`, timed per hook."""
    world = World()
    agents = [world.add(Agent(initial, index)) for index in range(agent_count)]
    recorder = create_recorder(world)

    def run_frames() -> None:
        with recorder:
            for _ in range(FRAME_COUNT):
                world.update(DT)

    def count_calls() -> int:
        return sum(agent.call_count for agent in agents)

    initial_calls = count_calls()
    run_frames()
    return Variant(run_frames, count_calls() - initial_calls, count_calls)


@pytest.mark.benchmark(group="The profiler")
@pytest.mark.parametrize(
    ("case", "initial"),
    [
        pytest.param("one-line hooks", Move, id="shared"),
        pytest.param("one-line hooks, shared = False", UnsharedMove, id="unshared", marks=pytest.mark.slow),
        pytest.param("hooks with calls, messages and transitions", Work, id="game"),
    ],
)
def test_profiling_overhead(bench: Bench, case: str, initial: type[State[Agent]]) -> None:
    agent_count = bench.scale_size(2_000)
    unprofiled = make_profiled_variant(agent_count, initial, lambda world: nullcontext())
    profiled = make_profiled_variant(agent_count, initial, Profiler)
    cprofiled = make_profiled_variant(agent_count, initial, lambda world: cProfile.Profile())
    bench.time_variants(unprofiled, profiled, cprofiled)
    overhead = profiled.best_time - unprofiled.best_time
    bench.record_result(f"added to a call: {case}", overhead, target=80e-9)
    bench.record_result(
        f"added to a call: {case}",
        overhead,
        against="cProfile",
        other=cprofiled.best_time - unprofiled.best_time,
        target=2,
    )
