"""Restoring a corrupt snapshot raises `SnapshotError` and leaves the world unchanged."""

import json
import os
import subprocess
import sys
from functools import cache

import pytest
import random_combat
from hypothesis import given, settings
from hypothesis import strategies as st
from random_game import create_game, load_world, run_frames, save_world
from snapshot_mutation import mutate_snapshot
from value_types import ALLOWED_TYPES, Hit, Mood, Ping, Point, create_world_with_value

from fsmcore import SnapshotError, StateMachine, World


@cache
def get_valid_game_save(seed):
    world = create_game(seed)
    run_frames(world, 5 + 7 * seed)
    return save_world(world)


@pytest.mark.slow
@settings(max_examples=500)
@given(seed=st.integers(0, 7), random=st.randoms(use_true_random=True), mutation_count=st.integers(1, 2))
def test_mutated_snapshot_is_rejected_or_runs(seed, random, mutation_count):
    saved = json.loads(get_valid_game_save(seed))
    for _ in range(mutation_count):
        mutate_snapshot(saved["world"], random)
    world = load_world(get_valid_game_save(0))
    modules = set(sys.modules)
    try:
        load_world(json.dumps(saved), world)
    except SnapshotError:
        assert save_world(world) == get_valid_game_save(0)
    else:
        world.on_error = lambda fsm, error: None  # User hooks may raise on the mutated data.
        world.time_scale = 1
        run_frames(world, 3)
        assert all(world[actor.id] is actor for actor in world)
    assert set(sys.modules) == modules


@cache
def get_valid_combat_save(seed):
    world = random_combat.create_game(seed)
    random_combat.run_frames(world, 5 + 7 * seed)
    return save_world(world)


@pytest.mark.slow
@settings(max_examples=500)
@given(seed=st.integers(0, 7), random=st.randoms(use_true_random=True))
def test_mutated_combat_snapshot_is_rejected_or_runs(seed, random):
    saved = json.loads(get_valid_combat_save(seed))
    mutate_snapshot(saved["world"], random)
    world = random_combat.load_world(get_valid_combat_save(0))
    try:
        random_combat.load_world(json.dumps(saved), world)
    except SnapshotError:
        assert save_world(world) == get_valid_combat_save(0)
    else:
        world.on_error = lambda fsm, error: None
        random_combat.run_frames(world, 3)
        assert all(world[fighter.id] is fighter for fighter in world)


@pytest.mark.parametrize("key", World().snapshot())
def test_every_top_level_key_is_required(key):
    saved = json.loads(get_valid_game_save(1))
    del saved["world"][key]
    with pytest.raises(SnapshotError, match=key):
        load_world(json.dumps(saved))


@pytest.mark.parametrize("key", ["machines", "messages", "states"])
def test_truncated_list_is_rejected(key):
    saved = json.loads(get_valid_game_save(1))
    saved["world"][key].pop()
    with pytest.raises(SnapshotError):
        load_world(json.dumps(saved))


@pytest.mark.parametrize("snapshot", [None, [], "{}", 1, {}])
def test_non_snapshot_value_is_rejected(snapshot):
    with pytest.raises(SnapshotError, match="Cannot load the world"):
        World().restore(snapshot)


def test_newer_format_error_suggests_upgrade():
    with pytest.raises(SnapshotError, match=r"format 3.*Upgrade"):
        World().restore(World().snapshot() | {"format": 3})


def test_error_names_invalid_field_and_key_path():
    saved = json.loads(get_valid_game_save(1))
    saved["world"]["messages"][2]["due"] = "soon"
    with pytest.raises(SnapshotError, match=r"messages\[2\]: 'due' must be an int"):
        load_world(json.dumps(saved))


def create_small_snapshot():
    world = World()
    for _ in range(2):
        world.add(StateMachine())
    world[0].set_timer("timer", 1)
    world.publish("news", delay=2)
    world.post(0, "posted")
    return world.snapshot()


@pytest.mark.parametrize(
    ("get_record", "change", "pattern"),
    [
        (lambda save: save["machines"][1], {"id": 0}, "two ids"),
        (lambda save: save["machines"][1], {"slot": 0}, "slot 0 is used twice"),
        (lambda save: save["machines"][0], {"status": "stopped"}, "machine that is not running"),
        (lambda save: save["machines"][0], {"procedure": {}}, "saved from a Procedure"),
        (lambda save: save["messages"][1], {"period": 1}, "cannot repeat"),
        (lambda save: save["posted"][0], {"role": "publication"}, "posted message must have"),
        (lambda save: save, {"next_id": 1}, "above every id"),
    ],
)
def test_inconsistent_records_are_rejected(get_record, change, pattern):
    snapshot = create_small_snapshot()
    World().restore(snapshot, {0: StateMachine(), 1: StateMachine()})
    get_record(snapshot).update(change)
    entities = {record["id"]: StateMachine() for record in snapshot["machines"]}
    with pytest.raises(SnapshotError, match=pattern):
        World().restore(snapshot, entities)


@settings(max_examples=300)
@given(random=st.randoms(use_true_random=True))
def test_mutated_tags_are_rejected_or_load(random):
    route = [1.0, 2**70, b"x", {(1, 2): {3}}, frozenset("a"), Hit(Mood.CALM), Point(Ping), "\ud800"]
    world = create_world_with_value([route, route])
    world[0].route = route
    world[0].fsm.current.parts = [world, world[0], world[0].fsm.current, world.send(0, "over")]
    before, saved = world.snapshot(), json.loads(json.dumps(world.snapshot()))
    mutate_snapshot([saved["shared"], saved["machines"][0]["own"]], random)
    try:
        world.restore(saved, types=ALLOWED_TYPES)
    except SnapshotError:
        assert world.snapshot() == before
    else:
        world.rollback(world.checkpoint())


RESOURCE_LIMITED_SCRIPT = """
import dataclasses, resource, numpy
from fsmcore import *
Box = dataclasses.make_dataclass("Box", [])
world = World()
world.add(StateMachine())
world.send(0, "payload", [], delay=1)
before = world.snapshot()
def nest(wrap, value=None):
    for _ in range(100_000): value = wrap(value)
    return value
nested_tuples = [{{"$tuple": []}}] + [{{"$tuple": [{{"$shared": n}}] * 2}} for n in range(150)]
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 100 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for change in {}:
    saved = world.snapshot()
    msg, machine = saved["messages"][0], saved["machines"][0]
    exec(change)
    try:
        world.restore(saved, types=[Box])
    except SnapshotError as error:
        assert "MemoryError" not in str(error) and world.snapshot() == before, change
    else:
        raise AssertionError(change)
"""

OVERSIZED_MUTATIONS = [
    "saved['capacity'] = 2**31 - 2",
    "saved['capacity'], saved['freed_slots'] = 10**6, [[1, 10**6]] * 10**5",
    "saved['freed_slots'] = [[0, 2**40]]",
    "machine['slot'] = 2**30",
    "machine['levels'] = 2**40",
    "saved['next_id'] = '9' * 10**7",
    "msg['data'] = nest(lambda inner: [inner])",
    "msg['data'] = nest(lambda inner: {'$tuple': [inner]})",
    "msg['data'] = nest(lambda inner: {'$dataclass': ['__main__:Box', inner]})",
    "saved['shared'] = [{'$tuple': [{'$shared': 0}]}]",
    "saved['shared'] = [{'$alias': [0, [], {'$shared': 0}]}]",
    "saved['shared'] = [[{'$shared': n + 1}] for n in range(100_000)] + [[]]",
    "saved['shared'], msg['data'] = nested_tuples, {'$set': [{'$shared': 150}]}",
    "msg['data'] = {'$array': ['<f8', [2**20, 2**20], '']}",
    "msg['data'] = {'$array': ['|V0', [2**40], '']}",
    "msg['data'] = {'$array': ['|O', [1], 'AAAAAAAAAAE=']}",
    "saved['format'], msg['data'] = 1, nest(lambda x: [x])\nmachine.update(status='running', previous=None)",
]


@pytest.mark.skipif(sys.platform != "linux", reason="limits memory with RLIMIT_AS and /proc")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer cannot run under RLIMIT_AS")
def test_oversized_snapshot_is_rejected_atomically_within_resource_limits():
    pytest.importorskip("numpy")
    script = RESOURCE_LIMITED_SCRIPT.format(OVERSIZED_MUTATIONS)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
