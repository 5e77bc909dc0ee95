"""A small game that runs on fsmcore or on the baseline, so that both variants call identical hooks."""

from collections.abc import Iterable
from random import Random
from typing import Any

import fsmcore
from benchmarks.support import baseline

DT = 1 / 64  # Exact in binary and in nanoseconds, so both clocks agree on which messages are due.


class Agent:
    """A state machine owner with no base class. Hooks increment its `work` counter."""

    def __init__(self, machine_factory: Any, initial: Any = None, **options: Any) -> None:
        self.fsm = machine_factory(self, initial, **options)
        self.work = 0.0
        self.countdown = 0.0


class Idle:
    pass


class Moving:
    def update(self, agent: Agent, dt: float) -> None:
        agent.work += dt


class Listening:
    def on_message(self, agent: Agent, msg: Any) -> bool:
        agent.work += 1.0
        return True


class Hooked:
    def enter(self, agent: Agent) -> None:
        agent.work += 1.0

    def exit(self, agent: Agent) -> None:
        agent.work += 1.0

    pause = exit
    resume = enter


class Game:
    """A world and its agents, built on `library`, which is the `fsmcore` or the `baseline` module."""

    def __init__(self, library: Any = fsmcore) -> None:
        self.library = library
        self.uses_fsmcore = library is fsmcore
        self.world = library.World()
        self.agents: list[Any] = []
        self.random = Random(1)
        self._state_count = 0

    def create_state(self, *mixins: type, **attributes: Any) -> Any:
        """Return a new state with the hooks of `mixins`: a class for fsmcore, or a baseline instance."""
        self._state_count += 1
        name = f"{mixins[0].__name__}{self._state_count}"
        cls = type(name, (*mixins, self.library.State), attributes)
        return cls if self.uses_fsmcore else cls()

    def populate(self, states: Iterable[Any], machine_factory: Any = None, **options: Any) -> list[Agent]:
        """Add an agent in each of `states`, and return the new agents."""
        add, machine_factory = self.world.add, machine_factory or self.library.StateMachine
        agents = [add(Agent(machine_factory, state, **options)) for state in states]
        self.agents += agents
        return agents

    def populate_entities(self, agent_count: int, state: Any) -> None:
        """Add `agent_count` agents that derive from the library's `Entity`."""

        class Actor(self.library.Entity):
            def __init__(self, initial: Any) -> None:
                super().__init__(initial)
                self.work = 0.0

        for id in range(agent_count):
            actor = Actor(state)
            if not self.uses_fsmcore:
                actor.id, actor.world = id, self.world
            self.agents.append(self.world.add(actor))

    def populate_ring(self, agent_count: int, states: list[Any]) -> None:
        """Add `agent_count` agents that advance cyclically through `states` on each "go" message.

        fsmcore uses graph edges, and the baseline uses a transition table.
        """
        transitions = list(zip(states, states[1:] + states[:1], strict=True))
        if self.uses_fsmcore:
            graph = fsmcore.Graph("ring", states)
            for source, target in transitions:
                graph.on(source, "go", target)
            self.populate([None] * agent_count, graph=graph)
        else:
            for source, target in transitions:
                source.edges = {"go": target}
                type(source).on_message = _follow_edge
            self.populate(states[:1] * agent_count)

    def populate_resting(self, agent_count: int) -> None:
        """Add `agent_count` agents that repeatedly rest for 1 to 4 s and then act for one frame.

        fsmcore uses a timer, and the baseline decrements a countdown in `update`.
        """
        uniform = self.random.uniform

        class Acting:
            def update(self, agent: Agent, dt: float) -> None:
                agent.work += 1.0
                agent.fsm.change_state(resting)

        class OnTimer:
            def enter(self, agent: Agent) -> None:
                agent.fsm.set_timer("wake", uniform(min_rest, max_rest))

            def on_message(self, agent: Agent, msg: Any) -> bool:
                agent.fsm.change_state(acting)
                return True

        class CountingDown:
            def enter(self, agent: Agent) -> None:
                agent.countdown = uniform(min_rest, max_rest)

            def update(self, agent: Agent, dt: float) -> None:
                agent.countdown -= dt
                if agent.countdown <= 0.0:
                    agent.fsm.change_state(acting)

        acting, resting = (
            self.create_state(Acting),
            self.create_state(OnTimer if self.uses_fsmcore else CountingDown),
        )
        # The first rest is shorter, so that agents wake at the steady-state rate from the start.
        min_rest, max_rest = 0.0, 2.5
        self.populate([resting] * agent_count)
        min_rest, max_rest = 1.0, 4.0

    def run_frames(self, frame_count: int, dt: float = DT) -> None:
        """Update the world `frame_count` times by `dt` seconds."""
        world = self.world
        for _ in range(frame_count):
            world.update(dt)

    def get_work(self) -> float:
        """Return the sum of the agents' `work` counters."""
        return sum(agent.work for agent in self.agents)


def create_game_pair() -> tuple[Game, Game]:
    """Return a game on fsmcore and a game on the baseline, in that order."""
    return Game(fsmcore), Game(baseline)


def _follow_edge(state: Any, agent: Agent, msg: Any) -> bool:
    agent.fsm.change_state(state.edges[msg.kind])
    return True
