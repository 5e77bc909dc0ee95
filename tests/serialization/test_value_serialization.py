"""Values round-trip through JSON snapshots with equal value and type. Unsupported values raise an error."""

import copy
import json
import pickle
import shutil
import subprocess
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum, Flag, IntEnum, StrEnum

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from value_types import (
    ALLOWED_TYPES,
    Bag,
    Hit,
    Mood,
    Ping,
    Point,
    Slotted,
    ValueHolder,
    create_world_with_value,
)

from fsmcore import Entity, SnapshotError, World


class Key(IntEnum):
    JUMP = 1


class Word(StrEnum):
    GO = "go"


class Layer(Flag):
    GROUND = 1
    AIR = 2


def get_stored_values(world):
    received = []
    world.subscribe(received.append, "payload")
    world.update(1)
    return world[0].fsm.current.value, received[0].data


def load_snapshot(snapshot, types=ALLOWED_TYPES):
    world = World()
    world.restore(snapshot, {0: Entity(ValueHolder)}, types=types)
    return world


def round_trip_json(world, **options):
    return load_snapshot(json.loads(json.dumps(world.snapshot(), allow_nan=False)), **options)


def get_comparison_key(value):
    """Return a comparison key that covers the value and type of `value` recursively. NaN equals itself."""
    if isinstance(value, dict):
        contents = [getattr(value, "default_factory", None), *map(get_comparison_key, value.items())]
    elif isinstance(value, set | frozenset):
        contents = sorted(map(repr, map(get_comparison_key, value)))
    elif isinstance(value, list | tuple):
        contents = list(map(get_comparison_key, value))
    elif is_dataclass(value) and not isinstance(value, type):
        contents = [get_comparison_key(getattr(value, field_info.name)) for field_info in fields(value)]
    else:
        contents = hex(value) if type(value) is int else repr(value)
    return type(value), contents


TAGS = st.sampled_from(
    ["$tuple", "$dict", "$shared", "$entity", "$copy", "$float", "$", "7", "1", "__proto__"]
)
TEXT = st.text(st.characters(), max_size=4) | TAGS | st.just("\ud83d\ude00")
CONSTANTS = [
    *Mood,
    Key.JUMP,
    Word.GO,
    Layer.AIR,
    ~Layer(0),
    Layer(0),
    Ping,
    Ping.Inner,
    Bag,
    ValueHolder,
    int,
]
ATOMS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**53 - 1, 2**53, -(2**53), 2**63, 1e21, 1e20, -0.0, 1.0, *CONSTANTS]),
    st.floats(),
    TEXT,
    st.binary(max_size=4),
)
KEYS = st.recursive(
    ATOMS.filter(lambda atom: atom == atom),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3).map(tuple),
        st.frozensets(inner, max_size=3),
        *[st.builds(cls, inner) for cls in (Hit, Slotted, Point)],
    ),
    max_leaves=4,
)
VALUES = st.recursive(
    ATOMS | KEYS | st.sets(KEYS, max_size=3) | st.binary(max_size=3).map(bytearray),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(TEXT, inner, max_size=3),
        st.dictionaries(TAGS, inner, min_size=1, max_size=1),
        st.dictionaries(KEYS, inner, max_size=3),
        st.dictionaries(TEXT, inner, max_size=2).map(OrderedDict),
        st.dictionaries(TEXT, inner, max_size=2).map(lambda items: defaultdict(list, items)),
        st.lists(KEYS, max_size=3).map(Counter),
        *[st.builds(cls, inner) for cls in ALLOWED_TYPES],
    ),
    max_leaves=8,
)


@pytest.mark.slow
@settings(max_examples=250)
@given(VALUES)
@example({"$tuple": [1, 2]})
@example([{"$shared": 0}, {"$dict": [[1, 2]]}, {7: 50, "7": 51}])
def test_nested_values_round_trip_with_equal_value_and_type(value):
    world = create_world_with_value(value)
    checkpoint, checksum = world.checkpoint(), world.checksum()
    restored_worlds = [round_trip_json(world), load_snapshot(world.snapshot(), types=())]
    world.update(1)
    world.rollback(checkpoint)
    for restored_world in [*restored_worlds, world]:
        assert restored_world.checksum() == checksum
        assert (
            list(map(get_comparison_key, get_stored_values(restored_world)))
            == [get_comparison_key(value)] * 2
        )


def rewrite_with_node(text):
    node = shutil.which("node") or pytest.skip("needs Node")
    script = "process.stdout.write(JSON.stringify(JSON.parse(require('fs').readFileSync(0, 'utf8'))))"
    return subprocess.run([node, "-e", script], input=text.encode(), capture_output=True, check=True).stdout


def test_values_round_trip_through_node_json():
    values = [10**5000]

    @settings(max_examples=100, database=None)
    @given(VALUES)
    def collect_value(value):
        values.append(value)

    collect_value()
    restored_world = load_snapshot(
        json.loads(rewrite_with_node(json.dumps(create_world_with_value(values).snapshot())))
    )
    assert get_comparison_key(get_stored_values(restored_world)[1]) == get_comparison_key(values)


def rewrite_ints_as_floats(text):
    return json.dumps(json.loads(text, parse_int=float))


@pytest.mark.parametrize("rewrite", [rewrite_with_node, rewrite_ints_as_floats])
def test_large_ids_times_and_seeds_survive_other_json_encoders(rewrite):
    ids = [0, 2**53 + 1, 2**63 - 1]
    world = World(seed=2**64 - 1)
    world.run_until(9e8 + 1e-7)
    for id in ids:
        unit = world.add(Entity(ValueHolder), id)
        unit.fsm.current.data = [unit, id, 3, 3.0]
        unit.fsm.time_scale = 0.5
        unit.fsm.set_timer(2**60 + 1, 1e8 / 3, repeat=True)
        world.subscribe(unit, 7)
        world.send(ids[1], 7, 2.0, sender=id, delay=1)
    restored_world = World()
    restored_world.restore(
        json.loads(rewrite(json.dumps(world.snapshot()))), {id: Entity(ValueHolder) for id in ids}
    )
    assert (restored_world.snapshot(), restored_world.checksum()) == (world.snapshot(), world.checksum())
    assert get_comparison_key(restored_world[ids[1]].fsm.current.data[1:]) == get_comparison_key(
        [ids[1], 3, 3.0]
    )


def test_numpy_arrays_and_scalars_round_trip():
    np = pytest.importorskip("numpy")
    record = np.dtype([("id", "u1"), ("at", "f8", (2,))], align=True)
    values = [
        np.arange(6, dtype=">i4").reshape(2, 3).T,
        np.array([np.nan, -0.0, np.inf], "f4"),
        np.array([1 + 2j]),
        np.array(["ab", "é"]),
        np.array(5),
        np.zeros((0, 3), bool),
        np.ones(2, record),
        np.array(["2020-01-01"], "M8[D]"),
        *(np.float64(2), np.float32(0.1), np.int8(-3), np.bool_(True), np.str_("")),
    ]
    world = create_world_with_value(values)
    restored_world = round_trip_json(world)
    assert restored_world.checksum() == world.checksum()
    for old, new in zip(values, get_stored_values(restored_world)[1], strict=True):
        assert (type(new), new.dtype, repr(new.tolist())) == (type(old), old.dtype, repr(old.tolist()))
        assert np.isscalar(new) or new.flags.writeable


def round_trip_checkpoint(world):
    world.rollback(world.checkpoint())
    return world


parametrize_round_trip = pytest.mark.parametrize(
    "round_trip", [round_trip_json, round_trip_checkpoint, lambda world: load_snapshot(world.snapshot())]
)


@parametrize_round_trip
def test_shared_and_cyclic_references_keep_identity(round_trip):
    route, bag, cycle = [1], Bag(None), ([],)
    bag.item = bag
    cycle[0].append(cycle)
    route.append(route)
    attribute, payload = get_stored_values(
        round_trip(create_world_with_value([route, {"again": route}, bag, cycle]))
    )
    assert attribute is payload
    new_route, alias, new_bag, new_cycle = payload
    assert new_route is alias["again"] is new_route[1] is not route
    assert new_bag.item is new_bag is not bag
    assert new_cycle[0][0][0] is new_cycle[0] is not cycle[0]


@parametrize_round_trip
def test_nested_shared_tuples_are_processed_in_linear_time(round_trip):
    nested_tuples = ()
    for _ in range(100):
        nested_tuples = (nested_tuples, nested_tuples)
    world = round_trip(create_world_with_value(nested_tuples))
    assert world.checksum() == create_world_with_value(nested_tuples).checksum()
    top = get_stored_values(world)[1]
    assert top[0] is top[1]


class Path(list):
    pass


class Metres(float):
    pass


@dataclass
class Failure(Exception):
    code: int


@pytest.mark.parametrize(
    "value", [Ping(), Path([1]), Metres(2.5), deque([1]), defaultdict(Ping), Failure(1), len], ids=type
)
def test_unsupported_value_is_copied_in_memory_and_rejected_in_json(value):
    world = create_world_with_value([value, (1, 2)])
    name = type(value).__name__
    with pytest.raises(TypeError, match=f"type {name} is not JSON"):
        json.dumps(world.snapshot())
    with pytest.raises(SnapshotError, match="lost in writing"):
        load_snapshot(json.loads(json.dumps(world.snapshot(), default=str)))
    with pytest.raises(SnapshotError, match=f"cannot write this {name}"):
        world.checksum()
    for restored_world in (
        load_snapshot(pickle.loads(pickle.dumps(world.snapshot()))),
        round_trip_checkpoint(world),
    ):
        attribute, payload = get_stored_values(restored_world)
        assert (type(payload[0]), payload[1], attribute is payload) == (type(value), (1, 2), True)
        assert payload[0] is not value or value is len


def test_classes_with_same_name_load_from_memory_but_not_json():
    members = [Enum("Twin", "A").A for _ in range(2)]
    snapshot = create_world_with_value(members).snapshot()
    assert get_stored_values(load_snapshot(snapshot))[1] == members
    with pytest.raises(TypeError, match="Twin"):
        json.dumps(snapshot)


def test_dataclass_must_be_listed_in_types_to_load_from_json():
    world = create_world_with_value(Hit(Bag(1)))
    text = json.dumps(world.snapshot())
    for snapshot in (copy.deepcopy(world.snapshot()), pickle.loads(pickle.dumps(world.snapshot()))):
        assert get_stored_values(load_snapshot(snapshot, types=()))[1] == Hit(Bag(1))
    with pytest.raises(SnapshotError, match=r"types=\[Bag\]"):
        world.restore(json.loads(text), types=[Hit])
    for invalid_types in (Hit, [Hit(1)]):
        with pytest.raises(TypeError, match="list of classes"):
            world.restore(json.loads(text), types=invalid_types)


def test_patched_dataclass_gets_defaults_without_running_init():
    def create_snapshot_with_class(cls):
        text = json.dumps(create_world_with_value(Bag(1)).snapshot())
        return json.loads(text.replace("value_types:Bag", f"{cls.__module__}:{cls.__qualname__}"))

    @dataclass
    class Extended:
        item: int
        more: list = field(default_factory=list)
        size: int = 3

        def __post_init__(self):
            raise AssertionError

    @dataclass
    class Changed:
        other: int

    assert vars(get_stored_values(load_snapshot(create_snapshot_with_class(Extended), [Extended]))[1]) == {
        "item": 1,
        "more": [],
        "size": 3,
    }
    with pytest.raises(SnapshotError, match=r"'other'.*default"):
        load_snapshot(create_snapshot_with_class(Changed), [Changed])


def test_generic_dataclass_with_type_arguments_round_trips():
    world = create_world_with_value(Bag[int](1))
    restored_world = round_trip_json(world)
    assert (restored_world.checksum(), get_stored_values(restored_world)[1]) == (world.checksum(), Bag(1))


def test_local_enums_and_classes_resolve_among_loaded_classes():
    class Local(Enum):
        ONLY = 1

    class Event:
        pass

    assert get_stored_values(round_trip_json(create_world_with_value([Local.ONLY, Event])))[1] == [
        Local.ONLY,
        Event,
    ]


def create_snapshot_with_attributes(attributes):
    snapshot = json.loads(json.dumps(create_world_with_value(None).snapshot()))
    snapshot["machines"][0]["own"][0]["attributes"] = attributes
    return snapshot


@pytest.mark.parametrize(
    ("attributes", "pattern"),
    [
        ({"x": {"$class": "this:s"}}, "no class this:s is loaded"),
        ({"x": {"$class": "lazy_module:Anything"}}, "is loaded"),
        ({"x": {"$class": "json:loads"}}, "is loaded"),
        ({"x": {"$enum": ["value_types:Ping", "A"]}}, "not an Enum"),
        ({"x": {"$enum": ["value_types:Mood", "GONE"]}}, "no longer has the member 'GONE'"),
        ({"x": {"$dataclass": [f"{__name__}:Failure", {}]}}, "types="),
        ({"x": {"$dataclass": ["value_types:Point", {}]}}, "type of class"),
        ({"x": {"$dataclass": ["value_types:Bag", {"__class__": 1}]}}, "not the name of an attribute"),
        ({"x": {"$copy": 1}}, "not a tag"),
        ({"x": {"$tuple": [], "y": 1}}, "not a key"),
        ({"x": {"$entity": 9}}, "does not contain"),
        ({"run": {"$class": "value_types:Ping"}}, "hide a method"),
    ],
)
def test_snapshot_cannot_import_modules_or_select_code(attributes, pattern, monkeypatch):
    lazy = types.ModuleType("lazy_module")
    lazy.__getattr__ = lambda name: pytest.fail(f"restore accessed lazy_module.{name}")
    monkeypatch.setitem(sys.modules, "lazy_module", lazy)
    snapshot, modules = create_snapshot_with_attributes(attributes), set(sys.modules)
    with pytest.raises(SnapshotError, match=pattern):
        load_snapshot(snapshot)
    assert set(sys.modules) == modules


def test_snapshot_cannot_instantiate_function_step():
    snapshot = create_snapshot_with_attributes({})
    snapshot["states"] = [
        {"made": "fsmcore.procedure:FunctionStep", "name": "FunctionStep", "attributes": {}}
    ]
    with pytest.raises(SnapshotError, match="cannot instantiate the library class FunctionStep"):
        load_snapshot(snapshot)


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {1: inner}, Bag])
def test_data_at_maximum_nesting_depth_round_trips(wrap):
    value = None
    for _ in range(199):
        value = wrap(value)
    world = create_world_with_value(value)
    assert round_trip_json(world).checksum() == world.checksum()
    for save in (World.snapshot, World.checkpoint, World.checksum):
        with pytest.raises(SnapshotError, match="nested more than 200"):
            save(create_world_with_value(wrap(wrap(value))))
