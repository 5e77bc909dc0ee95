"""A restored world calls the same hooks as the original, in the same order and on the same frames."""

import copy
import json
import os
import pickle
import subprocess
import sys

import pytest
import random_combat
from hypothesis import given, settings
from hypothesis import strategies as st
from project_paths import SUPPORT_DIRECTORY
from random_game import create_game, load_world, run_frames, save_world


def copy_through_entity(world):
    """Copy `world` by pickling its last entity, so that the world is unpickled before that entity."""
    actors = list(world)
    return pickle.loads(pickle.dumps(actors[-1])).world if actors else copy.deepcopy(world)


COPY_METHODS = {
    "json": lambda world: load_world(save_world(world)),
    "pickle": lambda world: pickle.loads(pickle.dumps(world)),
    "pickle from an entity": copy_through_entity,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.slow
@pytest.mark.parametrize("method", COPY_METHODS)
@settings(max_examples=60)
@given(seed=st.integers(0, 10**6), frames=st.integers(0, 80))
def test_copied_world_resumes_identically(method, seed, frames):
    world = create_game(seed)
    run_frames(world, frames)
    copied_world = COPY_METHODS[method](world)
    assert (save_world(copied_world), copied_world.checksum()) == (save_world(world), world.checksum())
    assert run_frames(copied_world, 50) == run_frames(world, 50)
    assert (save_world(copied_world), copied_world.checksum()) == (save_world(world), world.checksum())


@pytest.mark.slow
@pytest.mark.parametrize("method", COPY_METHODS)
@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), frames=st.integers(0, 80))
def test_copied_world_with_freezes_cooldowns_and_buffers_resumes_identically(method, seed, frames):
    world = random_combat.create_game(seed)
    random_combat.run_frames(world, frames)
    copied_world = (
        random_combat.load_world(save_world(world)) if method == "json" else COPY_METHODS[method](world)
    )
    assert (save_world(copied_world), copied_world.checksum()) == (save_world(world), world.checksum())
    assert random_combat.run_frames(copied_world, 50) == random_combat.run_frames(world, 50)
    assert (save_world(copied_world), copied_world.checksum()) == (save_world(world), world.checksum())


def test_random_combat_saves_cover_every_feature():
    saves = ""
    for seed in range(10):
        world = random_combat.create_game(seed)
        for _ in range(20):
            random_combat.run_frames(world, 4)
            saves += save_world(world)
    keys = "seed drawn own_time thaw retry cooldowns buffers kept loose overdue released suspended earlier"
    assert [key for key in keys.split() if f'"{key}"' not in saves] == []


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), frames=st.integers(0, 60))
def test_snapshot_can_be_restored_repeatedly(seed, frames):
    world = create_game(seed)
    run_frames(world, frames)
    snapshot = world.snapshot()
    original_snapshot = copy.deepcopy(snapshot)
    actors = {actor.id: (actor, actor.luck) for actor in world}
    expected = run_frames(world, 40)
    for _ in range(2):
        world.restore(snapshot, {id: actor for id, (actor, _) in actors.items()})
        for actor, random_state in actors.values():
            actor.luck = random_state
        assert run_frames(world, 40) == expected
    assert snapshot == original_snapshot


CHILD_SCRIPT = """
import json, pickle, sys
import random_game
saves = pickle.load(sys.stdin.buffer)
worlds = [random_game.load_world(save) if isinstance(save, str) else pickle.loads(save) for save in saves]
json.dump([random_game.run_frames(world, 40) for world in worlds], sys.stdout)
"""


@pytest.mark.slow
@pytest.mark.parametrize("hash_seed", ["1", "77"])
def test_world_resumes_identically_in_another_process(hash_seed):
    saves, expected = [], []
    for seed in range(8):
        world = create_game(seed)
        run_frames(world, 10 * seed)
        saves += [save_world(world), pickle.dumps(world)]
        expected += [run_frames(world, 40)] * 2
    child = subprocess.run(
        [sys.executable, "-c", CHILD_SCRIPT],
        input=pickle.dumps(saves),
        capture_output=True,
        cwd=SUPPORT_DIRECTORY,
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
    )
    assert child.returncode == 0, child.stderr.decode()
    assert json.loads(child.stdout) == expected


def test_pickle_references_no_private_module():
    world = create_game(3)
    run_frames(world, 40)
    assert b"_fsmcore" not in pickle.dumps(world)
