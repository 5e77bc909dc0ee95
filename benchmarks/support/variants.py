"""Variants and targets that several benchmark modules share."""

from typing import Any

from benchmarks.support.game import Game, Listening
from benchmarks.support.timing import Variant

BASELINE_LABEL = "plain Python"
# The target ratio for two operations that should cost the same, within 25%.
EQUAL_COST_TARGET = 0.8
# The target ratio for the cost per item at a larger size, which exceeds the CPU caches.
LINEAR_SCALING_TARGET = 0.5


def make_frame_variant(game: Game, frame_count: int = 8) -> Variant:
    """Return a variant that runs `frame_count` frames and is timed per entity and frame."""
    return Variant(lambda: game.run_frames(frame_count), frame_count * len(game.agents), game.get_work)


def make_toggle_variant(game: Game, machine: Any, first: Any, second: Any, repeat_count: int) -> Variant:
    """Return a variant that changes `machine` from `first` to `second` and back, `repeat_count` times.

    `machine` is a state machine or an entity, and must be in state `first`.
    """

    def run() -> None:
        for _ in range(repeat_count):
            machine.change_state(second)
            machine.change_state(first)

    return Variant(run, 2 * repeat_count, game.get_work)


def make_go_variant(game: Game, message_count: int) -> Variant:
    """Return a variant that sends `message_count` "go" messages to the first agent.

    It reports its work per message, so it can be compared with a slower variant that sends fewer.
    """
    world, initial_work = game.world, game.get_work()

    def run() -> None:
        for _ in range(message_count):
            world.send(0, "go")

    return Variant(run, message_count, lambda: (game.get_work() - initial_work) / message_count)


def make_delayed_variant(
    game: Game, delays: list[float], time_steps: list[float], cancelled_fraction: float = 0.0
) -> Variant:
    """Return a variant that sends, cancels and delivers delayed messages.

    It sends one message for each of `delays`, cancels `cancelled_fraction` of them, and then runs one frame
    for each of `time_steps`.
    """
    listening = game.create_state(Listening)
    game.populate([listening] * 50)
    messages = list(zip(game.random.choices(range(50), k=len(delays)), delays, strict=True))
    cancelled_indices = game.random.sample(range(len(messages)), int(cancelled_fraction * len(messages)))

    def reset_clock_if_large() -> None:
        if game.world.time > 1e8:
            game.world = game.library.World()
            game.populate([listening] * 50)

    def run() -> None:
        world = game.world
        if cancelled_indices:
            sent = [world.send(id, "hit", delay=delay) for id, delay in messages]
            for index in cancelled_indices:
                sent[index].cancel()
            del sent
        else:
            for id, delay in messages:
                world.send(id, "hit", delay=delay)
        for dt in time_steps:
            world.update(dt)

    return Variant(run, len(messages), game.get_work, reset_clock_if_large)


def get_uniform_time_steps(message_count: int) -> list[float]:
    """Return equal time steps that cover 10 s: 640, or fewer so that message delivery dominates the cost."""
    frame_count = min(640, max(1, message_count // 500))
    return [10.5 / frame_count] * frame_count


def make_uniform_delay_variant(game: Game, message_count: int) -> Variant:
    """Return a variant that delivers `message_count` messages, due at uniformly random times within 10 s."""
    return make_delayed_variant(
        game,
        [game.random.uniform(0.01, 10.0) for _ in range(message_count)],
        get_uniform_time_steps(message_count),
    )
