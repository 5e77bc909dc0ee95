"""The files in tests/saved/ were written by releases and are never regenerated. Each must load completely.

They pin the names of the classes and graphs that they use, but not their behaviour.
"""

import json
import pickle

import pytest
import random_game
import saved_game
from project_paths import TESTS_DIRECTORY

from fsmcore import (
    ANY,
    EdgeInfo,
    Entity,
    Graph,
    SnapshotError,
    State,
    StateInfo,
    TargetInfo,
    TimerInfo,
    World,
)

SAVED_DIRECTORY = TESTS_DIRECTORY / "saved"


def load_format_1(suffix):
    path = SAVED_DIRECTORY / f"format-1.{suffix}"
    return random_game.load_world(path.read_text()) if suffix == "json" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_1_resumes_as_recorded(suffix):
    """Compare with `format-1-sequel.json`.

    Run this file as a script to regenerate it when the runtime semantics or `random_game` change.
    """
    expected = json.loads((SAVED_DIRECTORY / "format-1-sequel.json").read_text())
    assert random_game.run_frames(load_format_1(suffix), 12) == expected


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_1_loads_completely(suffix):
    old = json.loads((SAVED_DIRECTORY / "format-1.json").read_text())
    # Format 1 stored this Enum as a plain string in JSON, but as an Enum member in the pickle.
    news = json.dumps({"$enum": ["random_game:Kind", "NEWS"]})
    new = json.loads(random_game.save_world(load_format_1(suffix)).replace(news, '"news"'))
    for saved in (old, new):
        inline_state_table(saved["world"])
    world = new["world"]
    assert (old["world"].pop("format"), world["format"]) == (1, 2)
    used_slots = {machine["slot"] for machine in world["machines"]}
    world["free_slots"] = sorted(set(range(world["capacity"])) - used_slots)
    assert find_differences(old, new) == []


def inline_state_table(snapshot):
    """Replace state indexes in `snapshot` with table entries, and paths with leaf names, as in format 1."""
    table = [{key: get_leaf_name(value) for key, value in entry.items()} for entry in snapshot.pop("states")]
    for machine in snapshot["machines"]:
        activations = [*machine["active"], *machine.get("stack", ()), *machine.get("own", ())]
        for record in filter(None, [*activations, machine.get("global")]):
            record["state"] = table[record["state"]]
        if machine.get("previous") is not None:
            machine["previous"] = table[machine["previous"]]


def get_leaf_name(value):
    return value.rpartition("/")[2] if isinstance(value, str) else value


OMITTED_DEFAULTS = {
    "status": "running",
    "previous": None,
    "data": None,
    "spent": [],
    "carry": 0,
    "handled": False,
}


def find_differences(old, new, key_path=""):
    """Return (key path, old value, new value) for each value in `old` that is missing or differs in `new`."""
    if isinstance(old, dict) and isinstance(new, dict):
        new = OMITTED_DEFAULTS | {get_leaf_name(key): value for key, value in new.items()} | new
        return [
            difference
            for key in old
            for difference in find_differences(old[key], new.get(key, ...), f"{key_path}.{key}")
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [
            difference
            for index, item in enumerate(old)
            for difference in find_differences(item, new[index], f"{key_path}[{index}]")
        ]
    return [] if old in (new, get_leaf_name(new)) else [(key_path, old, new)]


class Counting(State):
    shared = False


def create_format_1_snapshot(data):
    return {
        "format": 1,
        "type": "world",
        "clock": {"now": 0, "carry": 0.0, "frame": 0, "paced": 0},
        "states": [{"class": f"{__name__}:Counting", "name": "Counting"}],
        "machines": [
            {
                "id": 0,
                "slot": 1,
                "status": "running",
                "active": [{"state": 0, "entered": 0}],
                "previous": None,
                "own": [{"state": 0, "attributes": {"data": data}}],
            }
        ],
        "messages": [],
        "message_count": 0,
        "time_scale": 1.0,
        "fixed_dt": None,
        "lag": 0.0,
        "next_id": 1,
        "free_slots": [2],
        "freed_slots": [0],
        "posted": [],
        "subscriptions": [],
    }


def test_format_1_data_is_not_decoded_as_tags_or_mutated():
    saved, world = create_format_1_snapshot([{"$tuple": [1]}, 2.0, 2**70]), World()
    world.restore(saved, {0: Entity()})
    assert repr(world[0].fsm.current.data) == repr([{"$tuple": [1]}, 2.0, 2**70])
    assert saved == create_format_1_snapshot([{"$tuple": [1]}, 2.0, 2**70])
    assert [world.add(Entity()).fsm.slot for _ in range(2)] == [2, 3]


def test_pickled_format_1_snapshot_keeps_objects_and_references():
    entity = b"cfsmcore\n_Reference\n(Ventity\nI0\ntR."
    state = b"cfsmcore\n_Reference\n(Vstate\n(I0\n((Vclass\nV%b:Counting\nt(Vname\nVCounting\nttttR."
    data = (pickle.loads(entity), pickle.loads(state % __name__.encode()), 1j)
    world, unit = World(), Entity()
    world.restore(create_format_1_snapshot(data), {0: unit})
    assert unit.fsm.current.data == (unit, unit.fsm.current, 1j)


@pytest.mark.parametrize("key", create_format_1_snapshot(None))
def test_format_1_with_missing_key_is_rejected(key):
    saved = create_format_1_snapshot(None)
    del saved[key]
    with pytest.raises(SnapshotError, match=key):
        World().restore(saved, {0: Entity()})


def load_format_2(name):
    path = SAVED_DIRECTORY / f"format-2{name}"
    if "swarm" in name:
        pytest.importorskip("numpy")
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return saved_game.load_world(json.loads(path.read_text()))


@pytest.mark.parametrize("name", ["", "-swarm"])
@pytest.mark.parametrize("suffix", [".json", ".pickle"])
def test_format_2_loads_completely(name, suffix):
    world = load_format_2(name + suffix)
    old = json.loads((SAVED_DIRECTORY / f"format-2{name}.json").read_text())
    assert find_differences(old, json.loads(json.dumps(world.snapshot()))) == []
    assert repr(world[0].fsm.current.values) == repr(saved_game.SAMPLE_VALUES)


@pytest.mark.parametrize("name", ["", "-swarm"])
def test_format_2_json_and_pickle_resume_identically(name):
    worlds = [load_format_2(name + suffix) for suffix in (".json", ".pickle")]
    before = worlds[0].checksum()
    for _ in range(40):
        for world in worlds:
            world.update(0.125)
        assert before != worlds[0].checksum() == worlds[1].checksum()
    assert worlds[0][0].heard == worlds[1][0].heard != []


@pytest.mark.parametrize(("name", "checksum"), [("", 0x0CCFC089887E32A3), ("-swarm", 0xC065E12B1F9E0968)])
def test_format_2_checksum_is_platform_independent(name, checksum):
    """Check the recorded checksums, which change with the hash function.

    Peers on different releases then disagree, so record such a change in the changelog.
    """
    assert load_format_2(f"{name}.json").checksum() == checksum


def check_public_records(records):
    assert records["timers"] == [TimerInfo("after", 5, "Open", 4.99, None, False)]
    assert [(edge.target, edge.clear_stack) for edge in records["edges"]] == [
        ("Shut", False),
        (None, False),
        ("Open", False),
    ]
    assert [state.path for state in records["states"]] == ["Open", "Shut"]
    assert records["constants"][0] is ANY


def test_pickle_of_public_records_loads():
    """It names classes by the modules and names that they had in 0.2.0."""
    records = pickle.loads((SAVED_DIRECTORY / "format-2-records.pickle").read_bytes())
    check_public_records(records)
    assert [status.target for status in records["explanation"]] == ["Shut", "Shut"]
    assert (records["mail"][0].sent, records["flippers"][0].flips) == (40, 39)
    assert records["constants"][1] is Graph


def test_snapshot_of_public_records_loads():
    messages = []
    world = World(on_undelivered=messages.append)
    statistics = pickle.loads((SAVED_DIRECTORY / "format-2-records.pickle").read_bytes())["mail"]
    types = [TimerInfo, EdgeInfo, StateInfo, TargetInfo, type(statistics[0])]
    world.restore(json.loads((SAVED_DIRECTORY / "format-2-records.json").read_bytes()), types=types)
    world.update(1)
    check_public_records(messages[0].data)
    assert messages[0].data["mail"] == statistics


if __name__ == "__main__":
    (SAVED_DIRECTORY / "format-1-sequel.json").write_text(
        json.dumps(random_game.run_frames(load_format_1("json"), 12)) + "\n"
    )
