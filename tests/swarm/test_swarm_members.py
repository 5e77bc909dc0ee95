"""Spawning, columns, ids, member views, and `World` methods applied to swarm members."""

import gc
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Final, NewType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from swarm_helpers import (
    ANT_GRAPH,
    Alive,
    Ant,
    Dead,
    Listener,
    Rest,
    Seek,
    create_ant_swarm,
    get_column,
    make_update_state,
    parametrize_compiled,
    spawn_ant_swarm,
)

from fsmcore import (
    Entity,
    Graph,
    GraphError,
    Swarm,
    TransitionError,
    UnknownEntityError,
    UnknownStateError,
    UsageError,
    World,
)

np = pytest.importorskip("numpy")


@parametrize_compiled
def test_spawn_sets_fields_and_enters_initial_state(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    ids = ants.spawn(3, x=np.array([1, 2, 3]), hp=80, brave=[True, False, True])
    assert (ids.tolist(), ids.dtype, len(ants)) == ([0, 1, 2], np.int64, 3)
    assert [get_column(ants, name) for name in ("x", "hp", "rest", "brave", "hook_trace")] == [
        [1, 2, 3],
        [80] * 3,
        [1] * 3,
        [True, False, True],
        [1] * 3,
    ]
    assert (world.count(Seek), world.count(Alive), world.count(Rest)) == (3, 3, 0)
    assert repr(ants) == "<Swarm of Ant: 3 of 100>"


@pytest.mark.parametrize("state", [Rest, "Rest", "Alive/Rest"])
def test_spawn_accepts_initial_state(state):
    ants, _ = create_ant_swarm()
    ants.spawn(2, state, x=5)
    assert (get_column(ants, "hook_trace"), get_column(ants, "x")) == ([3, 3], [0, 0])


@pytest.mark.parametrize(
    ("count", "arguments", "error", "pattern"),
    [
        (99, {}, ValueError, "capacity for 98 more members, not 99"),
        (10**30, {}, ValueError, "capacity for 98 more"),
        (-1, {}, ValueError, "0 or more"),
        (1.5, {}, TypeError, "integer"),
        (2, {"hpp": 1}, TypeError, "no field 'hpp'.*'hp'"),
        (2, {"x": [1, 2, 3]}, ValueError, r"Ant.x needs a scalar or 2 values, not the shape \(3,\)"),
        (2, {"x": "far"}, TypeError, "Ant.x holds numbers"),
        (2, {"x": None}, TypeError, "Ant.x holds numbers"),
        (2, {"friend": 1.5}, TypeError, "Ant.friend holds integers"),
        (2, {"friend": 2**63}, ValueError, "Ant.friend holds int64, from"),
        (2, {"brave": 2}, TypeError, "Ant.brave holds booleans"),
        (2, {"state": "Nap"}, UnknownStateError, "'Nap'"),
    ],
)
def test_invalid_spawn_adds_no_members(count, arguments, error, pattern):
    ants, world = create_ant_swarm()
    ants.spawn(2)
    with pytest.raises(error, match=pattern):
        ants.spawn(count, **arguments)
    assert (len(ants), world.count(Alive), ants.spawn(1).tolist()) == (2, 2, [2])


def test_spawn_accepts_zero_count():
    ants, _ = create_ant_swarm()
    assert ants.spawn(0, x=[], friend=[]).tolist() == []


def test_spawn_values_can_alias_destination_columns():
    ants, world = create_ant_swarm()
    ants.spawn(3, x=[1, 2, 3], hp=[4, 5, 6])
    world.remove_many([0, 1, 2])
    world.update(0)
    ants.spawn(3, x=ants["hp"][:3], hp=ants["x"][:3])
    assert (get_column(ants, "x"), get_column(ants, "hp")) == ([4, 5, 6], [1, 2, 3])


@pytest.mark.parametrize(
    ("options", "error"),
    [({"capacity": 0}, ValueError), ({"capacity": 10**30}, ValueError), ({"capacity": 1e3}, TypeError)]
    + [({"threads": threads}, ValueError) for threads in (0, 1000)],
)
def test_invalid_options_are_rejected(options, error):
    with pytest.raises(error, match=next(iter(options))):
        create_ant_swarm(**options)


def test_arguments_in_wrong_order_are_rejected():
    with pytest.raises(TypeError, match="a World, an entity class and a Graph, in that order"):
        Swarm(World(), ANT_GRAPH, Ant, capacity=1)


def test_column_is_writable_and_never_reallocated():
    ants, world = create_ant_swarm(capacity=5000)
    x, ids, state = ants["x"], ants.ids, ants.state
    ants.spawn(5000)
    x[0] = 5
    ants["x"] += 1
    world.update(0.25)
    assert (len(x), x[0], x[-1], ids[-1], state[-1]) == (5000, 7, 2, 4999, 0)
    for array in ids, state:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    with pytest.raises(KeyError, match="no field 'z'"):
        ants["z"]
    with pytest.raises(TypeError, match=r"use world\[id\]"):
        ants[0]


def test_column_outlives_swarm():
    ants, world = create_ant_swarm()
    ants.spawn(2, x=3)
    x, ids = ants["x"], ants.ids
    del ants, world
    gc.collect()
    assert (x[:3].tolist(), ids[:3].tolist()) == ([3, 3, 0], [0, 1, -1])


def test_rows_states_and_masks_describe_members():
    ants, world = create_ant_swarm(capacity=4)
    ordinary = world.add(Listener())
    seeking, resting, dead = (ants.spawn(1, state)[0] for state in (Seek, Rest, Dead))
    assert [type(state) for state in ants.states] == [Seek, Rest, Dead]
    assert (ants.ids.tolist(), ants.state.tolist()) == ([1, 2, 3, -1], [0, 1, 2, -1])
    assert ants.mask(Alive).tolist() == [True, True, False, False]
    world.remove(seeking)
    rows = ants.rows([dead, world[resting], seeking, ordinary.id, 99], missing=-1)
    assert rows.tolist() == [2, 1, -1, -1, -1]
    assert ants.mask("Alive").tolist() == [False, True, False, False]
    with pytest.raises(UnknownStateError):
        ants.mask("Nap")


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 9), st.sets(st.integers(0, 60)), st.booleans()), max_size=12))
def test_rows_are_reused_but_ids_are_not(operations):
    (ants, world), expected_hp, used_ids = create_ant_swarm(capacity=120), {}, set()
    for count, removed_ids, adds_ordinary in operations:
        hp = np.arange(count) + len(used_ids)
        ids = ants.spawn(count, hp=hp).tolist()
        assert not used_ids & {*ids}
        used_ids |= {*ids, world.add(Listener()).id} if adds_ordinary else {*ids}
        expected_hp |= zip(ids, hp.tolist(), strict=True)
        world.remove_many([id for id in removed_ids if expected_hp.pop(id, None) is not None])
        world.update(0)
        assert dict(zip(ants.ids[ants.ids >= 0].tolist(), get_column(ants, "hp"), strict=True)) == expected_hp
        assert ants["hp"][ants.rows(list(expected_hp))].tolist() == [*expected_hp.values()]


def test_removal_frees_capacity_of_full_swarm():
    ants, world = create_ant_swarm(capacity=3)
    world.remove_many(ants.spawn(3, hp=1))
    assert ants.spawn(3).tolist() == [3, 4, 5]
    assert (get_column(ants, "hp"), get_column(ants, "hook_trace")) == ([100] * 3, [1] * 3)


@parametrize_compiled
def test_view_is_entity_instance_backed_by_row(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    ant = world[ants.spawn(2, x=[1, 2])[1]]
    world.update(0.5)
    assert isinstance(ant, Ant)
    assert (ant.id, ant.world, ant.x, type(ant.x), type(ant.brave)) == (1, world, 4, float, bool)
    assert ant == world.get(1) != world[0] and len({ant, world[1]}) == 1
    assert (ant.fsm.path, ant.fsm.time_in(), ant.fsm.time_in(Alive)) == ("Alive/Seek", 0.5, 0.5)
    assert [type(state) for state in (ant.fsm.current, *ant.fsm.active)] == [Seek, Alive, Seek]
    assert ant.fsm.is_in(Alive) and not ant.fsm.is_in("Rest")
    ant.hp -= 1
    ant.record(9)
    ant.change_state(Rest)
    assert ant.fsm.send("hit", 4).handled
    assert (get_column(ants, "hp"), get_column(ants, "hook_trace")) == ([100, 95], [1, 1923])


def test_view_rejects_unsupported_values_and_operations():
    ants, world = create_ant_swarm()
    ant = world[ants.spawn(1)[0]]
    with pytest.raises(AttributeError, match="no field 'name'"):
        ant.name = "Z"
    for name, value in ("friend", 1.5), ("x", "far"), ("brave", 3):
        with pytest.raises(TypeError, match=f"Ant.{name} holds"):
            setattr(ant, name, value)
    for name in "push_state", "set_timer", "stop", "freeze", "previous", "time_scale", "observe":
        with pytest.raises(UsageError, match=f"no fsm.{name}"):
            getattr(ant.fsm, name)
    with pytest.raises(UsageError, match="no previous state"):
        ant.revert()
    with pytest.raises((UsageError, TypeError, ValueError), match=r"member|already"):
        World().add(ant)


def test_removed_member_view_does_not_alias_reused_row():
    ants, world = create_ant_swarm(capacity=1)
    ant = world[ants.spawn(1)[0]]
    assert world.remove(ant) and not world.remove(ant)
    world.update(0)
    ants.spawn(1)
    assert (ant in world, world.get(0), ant.fsm.current, ant.id) == (False, None, None, 0)
    ant.change_state(Rest)
    for access in lambda: ant.x, lambda: setattr(ant, "x", 1), lambda: world[0]:
        with pytest.raises(UnknownEntityError):
            access()
    assert (get_column(ants, "hook_trace"), get_column(ants, "x")) == ([1], [0])


def test_member_random_sequence_matches_entity_with_same_id():
    def update(self, ant, dt):
        ant.x = ant.fsm.random()

    ants, world = spawn_ant_swarm(make_update_state(update), world=World(seed=5))
    entity_with_same_id = World(seed=5).add(Listener())
    world.update(1)
    assert [ants["x"][0], world[0].fsm.random()] == [
        entity_with_same_id.fsm.random(),
        entity_with_same_id.fsm.random(),
    ]


@parametrize_compiled
def test_world_methods_accept_mixed_members_and_entities(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    ordinary = world.add(Ant(graph=ANT_GRAPH))
    ids = [*ants.spawn(3).tolist(), ordinary.id, 99]
    assert (len(world), list(world), [id in world for id in ids]) == (1, [ordinary], [True] * 4 + [False])
    assert world.change_states(ids[1:], Rest) == 3
    assert world.change_states(np.array(ids[1:]), Rest) == 0
    assert list(world.is_in(ids, Rest)) == [False, True, True, True, False]
    assert sorted(ant.id for ant in world.in_state(Rest)) == [0, 2, 3]
    assert [*get_column(ants, "hook_trace"), ordinary.hook_trace] == [1, 123, 123, 123]
    assert world.remove_many(ids[2:]) == 2
    assert (len(ants), world.count(Alive)) == (2, 2)
    world.clear()
    assert (len(ants), world.count(Alive), world.pending, ants["hook_trace"][0]) == (0, 0, 0, 12)


def test_entity_cannot_reuse_member_id():
    ants, world = create_ant_swarm()
    ants.spawn(3)
    with pytest.raises(ValueError, match="1"):
        world.add(Listener(), id=1)
    world.add(Listener(), id=2**53)
    with pytest.raises(ValueError, match=r"below 2\*\*53"):
        ants.spawn(1)


def test_strict_graph_rejects_transition_without_edge():
    ants, world = create_ant_swarm(graph=Graph("g", ["a", "b"]))
    ids = ants.spawn(2)
    with pytest.raises(TransitionError):
        world.change_states(ids, "b")
    assert world.count("a") == 2


class Narrow(Entity):
    level: np.uint8 = np.uint8(250)
    depth: np.float32
    size: "Annotated[int, 'cells']" = 3
    tag: str = "plain"
    MAXIMUM: ClassVar[int] = 7
    MINIMUM: Final = 1


@parametrize_compiled
def test_narrow_fields_are_widened_for_arithmetic_and_keep_their_dtype(compiled):
    def update(self, cell, dt):
        cell.size = cell.level * cell.MAXIMUM + cell.MINIMUM
        cell.level = (cell.level + 10) % 256
        cell.depth += 0.1

    cells, world = spawn_ant_swarm(make_update_state(update), entity=Narrow, compiled=compiled)
    world.update(1)
    assert [(cells[name].dtype, cells[name][0]) for name in ("level", "depth", "size")] == [
        (np.uint8, 4),
        (np.float32, np.float32(0.1)),
        (np.int64, 1751),
    ]
    assert world[0].tag == "plain"
    with pytest.raises(KeyError):
        cells["MAXIMUM"]
    with pytest.raises(ValueError, match="from 0 to 255"):
        cells.spawn(1, level=256)


@parametrize_compiled
@pytest.mark.parametrize("slots", [False, True])
def test_dataclass_entity_is_spawned_without_calling_init(compiled, slots):
    @dataclass(slots=slots)
    class Spark:
        heat: float
        glow: float = 2.0
        life: int = field(default_factory=lambda: 7)

        def __post_init__(self):
            raise AssertionError

    def update(self, spark, dt):
        spark.heat += spark.glow * spark.life

    sparks, world = create_ant_swarm(
        graph=Graph("spark", [make_update_state(update)]), entity=Spark, compiled=compiled
    )
    sparks.spawn(1, heat=0)
    world.update(1)
    assert repr(world[0]).endswith("Spark(heat=14.0, glow=2.0, life=7)")


def test_string_and_alias_annotations_resolve_without_module():
    annotations = {"x": "float", "level": "np.uint8", "wait": NewType("Seconds", float), "map": "Unimported"}
    cells, _ = spawn_ant_swarm(
        Dead, entity=type("Cell", (), {"__annotations__": annotations, "__module__": "gone"})
    )
    assert [cells[name].dtype for name in ("x", "level", "wait")] == [float, np.uint8, float]


@pytest.mark.parametrize(
    ("namespace", "pattern"),
    [
        ({"__annotations__": {"state": int}}, "uses the name 'state' itself"),
        ({"__annotations__": {"x": float}, "x": None}, "Odd.x holds numbers"),
        ({"__annotations__": {"x": np.float16}}, "Odd.x is a float16"),
        ({"handle_message": lambda self, msg: True}, "overrides handle_message"),
        ({"__setattr__": lambda self, name, value: None}, "has a __setattr__.*Use a property"),
    ],
)
def test_unsupported_entity_class_is_rejected(namespace, pattern):
    with pytest.raises(GraphError, match=pattern):
        spawn_ant_swarm(Dead, entity=type("Odd", (Entity,), namespace))


def test_view_from_another_world_is_rejected():
    (ants, world), (other_ants, other_world) = create_ant_swarm(), create_ant_swarm()
    view = other_world[other_ants.spawn(1)[0]]
    assert ants.spawn(1)[0] == view.id
    assert (view in world, view.fsm in world, view in other_world) == (False, False, True)
    for call in (world.remove, world.get, lambda view: world.send(view, "hit")):
        with pytest.raises(ValueError, match="another world"):
            call(view)
    assert len(ants) == len(other_ants) == 1


def test_world_contains_propagates_user_exception():
    class Broken:
        @property
        def fsm(self):
            raise ValueError("raised by user code")

    with pytest.raises(ValueError, match="raised by user code"):
        _ = Broken() in create_ant_swarm()[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_bulk_spawns_keep_rows_half_occupied_and_repeat_after_rollback(seed):
    rng = np.random.default_rng(seed)
    ants, world = create_ant_swarm(capacity=3000, compiled=False)
    expected_rows = {}
    for _ in range(60):
        count = int(rng.integers(1, min(300, 3001 - len(ants)) + 1))
        checkpoint, highest_row = world.checkpoint(), np.flatnonzero(ants.ids >= 0).max(initial=0)
        rows = ants.rows(ants.spawn(count))
        world.rollback(checkpoint)
        ids = ants.spawn(count, hp=rows)
        assert ants.rows(ids).tolist() == rows.tolist() and rows.max() <= max(highest_row, 2 * len(ants))
        expected_rows |= dict(zip(ids.tolist(), rows.tolist(), strict=True))
        assert ants["hp"][ants.rows(expected_rows)].tolist() == [*expected_rows.values()]
        first = int(rng.integers(len(expected_rows)))
        for id in [*expected_rows][first : first + int(rng.integers(400)) : int(rng.integers(1, 3))]:
            world.remove(id)
            del expected_rows[id]


@pytest.mark.parametrize("container", [list, iter, np.array])
def test_rows_raises_for_id_of_removed_or_non_member(container):
    ants, world = create_ant_swarm(capacity=3, compiled=False)
    ants.spawn(3)
    ordinary, other_member = world.add(Listener()).id, create_ant_swarm(world, compiled=False)[0].spawn(1)[0]
    checkpoint = world.checkpoint()
    world.remove(0)
    for id in (0, -1, ordinary, other_member, 99):
        with pytest.raises(UnknownEntityError, match=f"The id {id} is not a living member.*missing=-1"):
            ants.rows(container([2, id, 98]))
        for missing in (-1, 7):
            assert ants.rows(container([2, id]), missing=missing).tolist() == [2, missing]
    world.rollback(checkpoint)
    assert ants.rows(container([2, 0])).tolist() == [2, 0]
    assert ants.rows([]).size == 0
