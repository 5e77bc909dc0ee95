"""Tests that a world rejects other threads while one updates, saves or loads it, or uses its swarms."""

import copy
import os
import pickle
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fsmcore import Entity, FsmError, Graph, SnapshotError, State, Swarm, UsageError, World

np = pytest.importorskip("numpy")

# Set FSMCORE_STRESS=100 for the long version of the stress test.
CALL_COUNT = 300 * int(os.environ.get("FSMCORE_STRESS", 1))


class Ant(Entity):
    x: float = 0.0


class Callback:
    """Calls `function` once, from a hook or when a save copies this object as a message's `data`."""

    function = None

    @classmethod
    def run(cls):
        function, cls.function = cls.function, None
        if function is not None:
            function()

    def __deepcopy__(self, memo):
        self.run()
        return self


class Interrupted(State):
    def enter(self, ant, *_):
        Callback.run()

    exit = update = on_message = restored = enter


class Talk(State):
    def update(self, ant, dt):
        ant.x += dt
        if ant.fsm.random() < 0.02:
            ant.change_state("Rest")
        if ant.fsm.random() < 0.02:
            ant.tell(ant.id + 1, "ping", delay=0.01)


INTERRUPTED_GRAPH = Graph("interrupted", [Interrupted, "Rest"], strict=False)
TALK_GRAPH = Graph("talk", [Talk, "Rest"], strict=False)
TALK_GRAPH.after("Rest", 0.02, Talk)
TALK_GRAPH.on(Talk, "ping", "Rest")


class Game:
    def __init__(self, graph, member_count, **options):
        self.world = World()
        self.swarm = Swarm(self.world, Ant, graph, capacity=member_count + 64, **options)
        self.swarm.spawn(member_count)
        self.entities = [self.world.add(Ant(graph=graph)) for _ in range(8)]
        self.member = self.world[1]
        self.world.update(0.01)
        self.checkpoint, self.snapshot = self.world.checkpoint(), self.world.snapshot()


SAVING_CALLS = {
    "checkpoint": lambda game: game.world.checkpoint(),
    "rollback": lambda game: game.world.rollback(game.checkpoint),
    "snapshot": lambda game: game.world.snapshot(),
    "restore": lambda game: game.world.restore(
        game.snapshot, {entity.id: entity for entity in game.entities}
    ),
    "checksum": lambda game: game.world.checksum(),
    "pickle": lambda game: pickle.dumps(game.world),
    "deepcopy": lambda game: copy.deepcopy(game.world),
}
OTHER_CALLS = {
    "update": lambda game: game.world.update(0.01),
    "run_until": lambda game: game.world.run_until(game.world.time + 0.05),
    "send": lambda game: game.world.send(2, "ping"),
    "send_many": lambda game: game.world.send_many([0, 1, 2], "ping"),
    "change_states": lambda game: game.world.change_states([0, 1, 2], "Rest"),
    "remove": lambda game: game.world.remove(3),
    "remove_many": lambda game: game.world.remove_many([3, 4]),
    "add": lambda game: game.world.remove(game.world.add(Ant())),
    "spawn": lambda game: len(game.swarm) < game.swarm.capacity - 8 and game.swarm.spawn(2),
    "mask": lambda game: game.swarm.mask("Rest"),
    "member change_state": lambda game: game.member.change_state("Rest"),
    "member tell": lambda game: game.member.tell(2, "ping", delay=0.01),
    "member random": lambda game: game.member.fsm.random(),
    "member path": lambda game: game.member.fsm.path,
    "count": lambda game: game.world.count("Rest"),
    "is_in": lambda game: game.world.is_in([0, 1], "Rest"),
    "pending": lambda game: game.world.pending,
    "next_due": lambda game: game.world.next_due,
}
CALLS = SAVING_CALLS | OTHER_CALLS
INTERRUPTIBLE_CALL_NAMES = [
    *(
        "update",
        "send",
        "send_many",
        "change_states",
        "remove",
        "remove_many",
        "spawn",
        "member change_state",
    ),
    *("checkpoint", "snapshot", "rollback", "restore"),
]


@pytest.mark.parametrize("first_name", INTERRUPTIBLE_CALL_NAMES)
def test_second_thread_is_rejected_until_first_call_returns(first_name):
    game, errors = Game(INTERRUPTED_GRAPH, 8, compiled=False), {}
    game.world.send(game.entities[0], "copied", Callback(), delay=100)

    def try_calls(pool):
        for name, call in (CALLS | {"clear": lambda game: game.world.clear()}).items():
            errors[name] = type(pool.submit(call, game).exception())
        assert "in use by another thread" in pool.submit(repr, game.world).result()
        assert "in use by another thread" in pool.submit(repr, game.member.fsm).result()
        pool.submit(game.world.post, 0, "ping").result()

    with ThreadPoolExecutor(1) as pool:
        Callback.function = lambda: try_calls(pool)
        CALLS[first_name](game)
        expected = dict.fromkeys(SAVING_CALLS, SnapshotError) | dict.fromkeys(
            [*OTHER_CALLS, "clear"], UsageError
        )
        assert errors == expected
        assert len(game.world) == len(game.entities)
        pool.submit(game.world.rollback, game.checkpoint).result()
        assert pool.submit(game.world.snapshot).result() == game.snapshot


def test_world_is_released_after_exception():
    game = Game(INTERRUPTED_GRAPH, 8, compiled=False)
    with ThreadPoolExecutor(1) as pool:
        for name in INTERRUPTIBLE_CALL_NAMES:
            game.world.send(game.entities[0], "copied", Callback(), delay=100)
            Callback.function = lambda: 1 / 0
            with pytest.raises((ZeroDivisionError, SnapshotError)):
                CALLS[name](game)
            pool.submit(game.world.rollback, game.checkpoint).result()
            assert game.world.snapshot() == game.snapshot


@pytest.mark.parametrize(
    ("member_count", "options"),
    [(100, {"compiled": False}), (9000, {"threads": 2})],
    ids=["python", "threads"],
)
def test_random_calls_from_three_threads_leave_world_consistent(member_count, options):
    if "threads" in options:
        pytest.importorskip("numba")
    game, barrier = Game(TALK_GRAPH, member_count, **options), threading.Barrier(3)
    # `deepcopy` is excluded because every copy would compile the swarm again.
    calls = [call for name, call in CALLS.items() if name != "deepcopy"]
    calls += [
        lambda game: [entity.change_state("Rest") for entity in game.entities],
        lambda game: [entity.fsm.set_timer("ping", 0.01) for entity in game.entities],
    ]

    def call_randomly(seed):
        generator, completed_count = random.Random(seed), 0
        barrier.wait()
        while completed_count < CALL_COUNT:
            try:
                generator.choice(calls)(game)
                completed_count += 1
            except FsmError:
                continue
            except ValueError as error:  # Another thread advanced the clock past the `run_until` target.
                if "time cannot go back" not in str(error):
                    raise

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(call_randomly, range(3)))
    finally:
        sys.setswitchinterval(interval)
    ids = game.swarm.ids[game.swarm.ids >= 0]
    assert len(np.unique(ids)) == len(ids) == len(game.swarm)
    assert game.world.count(Talk) + game.world.count("Rest") == len(ids) + len(game.entities)
    checksum = game.world.checksum()
    game.world.restore(game.world.snapshot())
    assert game.world.checksum() == checksum
    game.world.rollback(game.checkpoint)
    assert game.world.snapshot() == game.snapshot
