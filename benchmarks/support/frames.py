"""The frame types that test_public_api.py times.

Each `build_*` function populates `game` with `agent_count` agents and returns a function that runs one frame.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import fsmcore
from benchmarks.support import baseline
from benchmarks.support.game import Agent, Game, Idle, Listening, Moving

DT = 1 / 60
FrameFunction = Callable[[], object]


def bind_world_update(game: Game) -> FrameFunction:
    return partial(game.world.update, DT)


def build_update_hooks(game: Game, agent_count: int) -> FrameFunction:
    game.populate([game.create_state(Moving)] * agent_count)
    return bind_world_update(game)


def build_global_states(game: Game, agent_count: int) -> FrameFunction:
    game.populate([game.create_state(Moving)] * agent_count, global_state=game.create_state(Moving))
    return bind_world_update(game)


def build_unshared_states(game: Game, agent_count: int) -> FrameFunction:
    state = game.create_state(Moving, shared=False)
    game.populate(state if game.uses_fsmcore else type(state)() for _ in range(agent_count))
    return bind_world_update(game)


def build_fixed_steps(game: Game, agent_count: int) -> FrameFunction:
    class Falling:
        fixed_update = Moving.update

    game.populate([game.create_state(Falling)] * agent_count)
    machines, accumulator = [agent.fsm for agent in game.agents], 0.0

    def run_baseline_frame() -> None:
        nonlocal accumulator
        accumulator += DT
        while accumulator >= DT:
            accumulator -= DT
            for fsm in machines:
                fsm.current.fixed_update(fsm.owner, DT)

    return bind_world_update(game) if game.uses_fsmcore else run_baseline_frame


def build_standalone_machines(game: Game, agent_count: int) -> FrameFunction:
    state = game.create_state(Moving)
    game.agents = [Agent(game.library.StateMachine, state) for _ in range(agent_count)]
    machines = [agent.fsm for agent in game.agents]
    for fsm in machines:
        fsm.start()

    def run_frame() -> None:
        for fsm in machines:
            fsm.update(DT)

    return run_frame


def build_timers(game: Game, agent_count: int) -> FrameFunction:
    game.populate_resting(agent_count)
    return bind_world_update(game)


def build_intervals(game: Game, agent_count: int) -> FrameFunction:
    game.populate([game.create_state(Moving, interval=2 * DT)] * agent_count)
    if game.uses_fsmcore:
        return bind_world_update(game)
    halves = [[agent.fsm for agent in game.agents[start::2]] for start in range(2)]

    def run_baseline_frame() -> None:
        halves.reverse()
        for fsm in halves[0]:
            fsm.update(2 * DT)

    return run_baseline_frame


def build_when_conditions(game: Game, agent_count: int) -> FrameFunction:
    def has_negative_work(agent: Agent) -> bool:
        return agent.work < 0.0

    class Checking:
        def update(self, agent: Agent, dt: float) -> None:
            if agent.work < 0.0:
                agent.fsm.change_state(None)
            else:
                agent.work += dt

    if game.uses_fsmcore:
        moving = game.create_state(Moving)
        graph = fsmcore.Graph("when", [moving, "dead"])
        graph.when(moving, has_negative_work, "dead")
        game.populate([None] * agent_count, graph=graph)
    else:
        game.populate([game.create_state(Checking)] * agent_count)
    return bind_world_update(game)


def build_holds_with_functions(game: Game, agent_count: int) -> FrameFunction:
    def has_landed(agent: Agent) -> bool:
        agent.work += 1.0
        return agent.work < 0.0

    class Rolling:
        def update(self, agent: Agent, dt: float) -> None:
            if has_landed(agent):
                agent.countdown = 0.0

    if game.uses_fsmcore:
        graph = fsmcore.Graph("held", ["roll", "stand"])
        graph.on("roll", "go", "stand")
        graph.hold("roll", until=has_landed)
        game.populate([None] * agent_count, graph=graph)
    else:
        game.populate([game.create_state(Rolling)] * agent_count)
    return bind_world_update(game)


def build_parallel_regions(game: Game, agent_count: int) -> FrameFunction:
    legs, arms = game.create_state(Moving), game.create_state(Moving)
    if game.uses_fsmcore:
        graph = fsmcore.Graph("regions", ["body"])
        graph.nest("body", ["legs", "arms"], parallel=True)
        graph.nest("legs", [legs])
        graph.nest("arms", [arms])
        game.populate([None] * agent_count, graph=graph)
    else:
        for id, agent in enumerate(game.populate([legs] * agent_count)):
            game.world.machines[agent_count + id] = baseline.StateMachine(agent, arms)
    return bind_world_update(game)


def build_next_frame_coroutines(game: Game, agent_count: int) -> FrameFunction:
    class Stepping:
        async def run(self, agent: Agent) -> None:
            while True:
                agent.work += await fsmcore.next_frame()

    def accumulate_dt(agent: Agent) -> Iterator[None]:
        while True:
            agent.work += yield

    return _build_coroutines(game, agent_count, Stepping, accumulate_dt)


def build_until_coroutines(game: Game, agent_count: int) -> FrameFunction:
    def has_negative_work(agent: Agent) -> bool:
        agent.work += 1.0
        return agent.work < 0.0

    class Watching:
        async def run(self, agent: Agent) -> None:
            await fsmcore.until(partial(has_negative_work, agent))

    def poll_condition(agent: Agent) -> Iterator[None]:
        yield
        while not has_negative_work(agent):
            yield

    return _build_coroutines(game, agent_count, Watching, poll_condition)


def _build_coroutines(
    game: Game, agent_count: int, mixin: type, generator_function: Callable[[Agent], Any]
) -> FrameFunction:
    agents = game.populate([game.create_state(mixin if game.uses_fsmcore else Idle)] * agent_count)
    if game.uses_fsmcore:
        return bind_world_update(game)
    generators = [generator_function(agent) for agent in agents]
    for generator in generators:
        next(generator)

    def run_baseline_frame() -> None:
        for generator in generators:
            generator.send(DT)

    return run_baseline_frame


def build_entity_churn(game: Game, agent_count: int) -> FrameFunction:
    """In each frame, remove the oldest 1% of the agents, each with a pending message, and add as many."""
    state, world, machine_class = game.create_state(Moving, Listening), game.world, game.library.StateMachine
    game.populate([state] * agent_count)
    oldest_id = 0

    def run_frame() -> None:
        nonlocal oldest_id
        for id in range(oldest_id, oldest_id := oldest_id + max(1, agent_count // 100)):
            world.send(id, "hit", delay=0.1)
            world.remove(id)
            world.add(Agent(machine_class, state))
        world.update(DT)

    game.get_work = lambda: sum(world.get(id).work for id in range(oldest_id, oldest_id + agent_count))
    return run_frame


FRAME_BUILDERS = [
    build_update_hooks,
    build_global_states,
    build_unshared_states,
    build_fixed_steps,
    build_standalone_machines,
    build_timers,
    build_intervals,
    build_when_conditions,
    build_holds_with_functions,
    build_parallel_regions,
    build_next_frame_coroutines,
    build_until_coroutines,
    build_entity_churn,
]
