"""The checksum covers everything in a snapshot, and excludes data that differs between equivalent peers."""

import json
import os
import subprocess
import sys

import pytest
import random_combat
import random_game
from project_paths import SUPPORT_DIRECTORY

from fsmcore import Entity, SnapshotError, State, World, sleep


def iterate_leaves(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        if isinstance(value[key], dict | list):
            yield from iterate_leaves(value[key])
        else:
            yield value, key


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "create_game"),
    [(random_game, random_game.create_game), (random_combat, random_combat.create_game)],
)
def test_checksum_changes_whenever_snapshot_changes(game, create_game):
    attempts = {}
    for seed in range(30):
        world = create_game(seed)
        game.run_frames(world, 10 + seed)
        saved = json.loads(random_game.save_world(world))
        before = world.snapshot(), world.checksum()
        for container, key in list(iterate_leaves(saved["world"])):
            old = container[key]
            if old is None or attempts.get(key, 0) >= 4:
                continue
            container[key] = (
                not old if type(old) is bool else old + {int: 1, float: 1e-3, str: "x"}[type(old)]
            )
            try:
                loaded_world = game.load_world(json.dumps(saved))
            except SnapshotError:
                attempts[key] = attempts.get(key, 0) + 0.25
            else:
                attempts[key] = attempts.get(key, 0) + 1
                assert (loaded_world.snapshot() == before[0]) == (loaded_world.checksum() == before[1]), (
                    seed,
                    key,
                )
            container[key] = old
    assert len(attempts) > 40


def compute_payload_checksum(data):
    world = World()
    world.send(0, "payload", data, delay=1)
    return world.checksum()


def test_distinct_values_have_distinct_checksums():
    values = [
        *(None, False, True, 0, 1, -1, 2**64, 0.0, -0.0, 1.0, "", "\0", "1", "é", "a" * 40, "a" * 39 + "b"),
        *(b"", b"1", bytearray(b"1"), [], (), {}, set(), frozenset(), [[]], [[], []], [[[]]], [1, 2], [2, 1]),
        *((1, 2), {1, 2}, {1: 2}, {2: 1}, {1: 2, 3: 4}, {1: 4, 3: 2}, int, float, State),
    ]
    checksums = set(map(compute_payload_checksum, values))
    assert len(checksums) == len(values)
    assert all(0 <= checksum < 2**64 for checksum in checksums)


def test_checksum_ignores_differences_between_equivalent_peers():
    np = pytest.importorskip("numpy")
    assert compute_payload_checksum({0, 8}) == compute_payload_checksum({8, 0})
    assert compute_payload_checksum(float("nan")) == compute_payload_checksum(-float("nan"))
    assert compute_payload_checksum(np.array([np.nan, 1], "<f8")) == compute_payload_checksum(
        np.array([-np.nan, 1], ">f8")
    )
    peers = [World(), World()]
    peers[0].subscribe(print, "news")
    for world in peers:
        world.subscribe(world.add(Entity()), "news")
    peers[1][0].sprite = object()
    assert peers[0].checksum() == peers[1].checksum()


def test_checksum_rejects_tasks_unless_skipped():
    async def run_script():
        await sleep(1)

    world = World()
    task = world.start(run_script())
    with pytest.raises(SnapshotError, match="skip_tasks"):
        world.checksum()
    checksum_without_tasks = world.checksum(skip_tasks=True)
    task.cancel()
    assert world.checksum() == checksum_without_tasks


CHILD_SCRIPT = """
import random_combat
world = random_combat.create_game(3)
random_combat.run_frames(world, 40)
world.send(0, "payload", {"a", "b", "c", ("d", frozenset("efg"))}, delay=1)
print(world.checksum(), world.snapshot())
"""


def test_checksum_is_independent_of_process_hash_seed():
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", CHILD_SCRIPT],
            cwd=SUPPORT_DIRECTORY,
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in ("1", "2")
    }
    assert len(outputs) == 1
