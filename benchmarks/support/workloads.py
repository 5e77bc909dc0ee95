"""Large workloads. Each function does the unmeasured setup and returns the function to measure."""

from collections.abc import Callable
from typing import Any, TypeAlias

import fsmcore
from benchmarks.support import baseline
from benchmarks.support.game import Agent, Game, Idle, Listening

Workload: TypeAlias = Callable[[int], Callable[[], Any]]


def prepare_machines(item_count: int, library: Any = fsmcore) -> Callable[[], Any]:
    """Prepare to create and register `item_count` flat machines for owners that already exist."""
    game = Game(library)
    state, owners = game.create_state(Idle), [Agent(lambda *_: None) for _ in range(item_count)]

    def build_variant() -> Any:
        for owner in owners:
            owner.fsm = library.StateMachine(owner, state)
            game.world.add(owner)
        return game.world

    return build_variant


def prepare_baseline_machines(item_count: int) -> Callable[[], Any]:
    """Prepare the workload of `prepare_machines` on the baseline."""
    return prepare_machines(item_count, baseline)


def prepare_messages(item_count: int) -> Callable[[], Any]:
    """Prepare to send `item_count` delayed messages that are due at random times within 10 s."""
    game = Game()
    game.populate([game.create_state(Listening)] * 50)
    world, random = game.world, game.random.random

    def build_variant() -> Any:
        for index in range(item_count):
            world.send(index % 50, "hit", delay=0.01 + 10.0 * random())
        return world

    return build_variant


def prepare_states(item_count: int) -> Callable[[], Any]:
    """Prepare to build a ring graph of `item_count` states and move one machine through all of them."""

    def build() -> Any:
        game = Game()
        game.populate_ring(1, [f"state {index}" for index in range(item_count)])
        for _ in range(item_count):
            game.world.send(0, "go")
        return game.world

    return build


class Waking:
    def enter(self, owner: Any) -> None:
        owner.fsm.set_timer("wake", 60.0)


def prepare_timed_entities(item_count: int, timer_is_global: bool = False) -> Callable[[], Any]:
    """Prepare to create `item_count` entities, owners included, each with a global state and a timer."""
    game = Game()
    state, global_state = game.create_state(Waking), game.create_state(Listening)
    if timer_is_global:
        state, global_state = global_state, state

    def build_variant() -> Any:
        for _ in range(item_count):
            game.world.add(fsmcore.Entity(state, global_state=global_state))
        return game.world

    return build_variant
