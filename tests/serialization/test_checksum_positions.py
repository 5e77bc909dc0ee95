"""A checksum depends on the position of each value, and equal worlds have equal checksums."""

import itertools
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fsmcore import Entity, Graph, State, StateMachine, Swarm, World

np = pytest.importorskip("numpy")


@dataclass
class Point:
    x: int
    y: int
    z: int


class Vector(NamedTuple):
    x: int
    y: int
    z: int


class Counter(State):
    shared = False


class Ant(Entity):
    x: float = 0.0
    hp: int = 0
    ammo: int = 0


GRAPH = Graph("ant", ["Idle", "Walk", "Rest"], strict=False)


def send_data(create_data):
    return lambda world, a, b, c: world.send(0, "data", create_data(a, b, c), delay=1)


def add_entity(world, id=None):
    return world.add(Entity(Counter), id)


def create_swarm(world):
    return Swarm(world, Ant, GRAPH, capacity=8, compiled=False)


def draw_random_numbers(world, *counts):
    for id, count in ((counts[0], counts[1] % 50), (2**41, counts[2] % 50)):
        fsm = add_entity(world, id).fsm
        for _ in range(count):
            fsm.random()
    world.send(0, "quotients", (counts[1] // 50, counts[2] // 50), delay=1)


def send_between_members(world, a, b, c):
    create_swarm(world).spawn(2)
    world.send_many([0], a, b, delay=1)
    world.send_many([1], "hit", c, delay=1)


def set_attributes_of_two_states(world, a, b, c):
    vars(add_entity(world).fsm.current).update(x=a, y=b)
    vars(add_entity(world).fsm.current).update(x=c)


# Each scenario stores three integers at three different positions in a world.
SCENARIOS = {
    "kind, data and receiver": lambda world, a, b, c: world.send(a, b, c, delay=1),
    "sender and receiver": lambda world, a, b, c: world.send(a, "hit", c, sender=b, delay=1),
    "delay": lambda world, a, b, c: world.send(0, a, b, delay=1 + c / 1e6),
    "posted": lambda world, a, b, c: world.post(a, b, c),
    "publication": lambda world, a, b, c: world.publish(a, b, sender=c, delay=1),
    "message order": lambda world, *values: [world.send(0, value, delay=1) for value in values],
    "posting order": lambda world, *values: [world.post(0, value) for value in values],
    "timer": lambda world, a, b, c: add_entity(world, a).fsm.set_timer(b, 1, c),
    "timers of entities": lambda world, *values: [add_entity(world).fsm.set_timer(v, 1) for v in values],
    "ids": lambda world, *values: [add_entity(world, value) for value in values],
    "random counts": draw_random_numbers,
    "subscriptions": lambda world, *values: [world.subscribe(add_entity(world), v) for v in values],
    "state attributes": set_attributes_of_two_states,
    "list": send_data(lambda *values: list(values)),
    "nested": send_data(lambda a, b, c: (a, [b, (c,)])),
    "dict": send_data(lambda a, b, c: {a: b, "key": c}),
    "ordered dict": send_data(lambda *values: OrderedDict.fromkeys(values)),
    "set of tuples": send_data(lambda a, b, c: {(a, b), (c,)}),
    "dataclass": send_data(Point),
    "named tuple": send_data(Vector),
    "floats": send_data(lambda *values: [float(value) for value in values]),
    "text": send_data(lambda *values: "".join(f"{value:16}" for value in values)),
    "array": send_data(lambda *values: np.array([*values, 0, 0, 0, 0, 0], np.int64)),
    "array stride": send_data(lambda *values: np.array([[value, 0, 0, 0] for value in values], float)),
    "swarm rows": lambda world, *values: create_swarm(world).spawn(3, hp=np.array(values)),
    "swarm columns": lambda world, a, b, c: create_swarm(world).spawn(1, x=a, hp=b, ammo=c),
    "swarms": lambda world, *values: [create_swarm(world).spawn(1, hp=value) for value in values],
    "swarm messages": send_between_members,
}


def compute_checksum(scenario, values):
    world = World()
    scenario(world, *values)
    return world.checksum()


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
@seed(1)
@settings(max_examples=20, deadline=None, database=None)
@given(values=st.lists(st.integers(0, 8) | st.integers(0, 2**40), min_size=3, max_size=3, unique=True))
def test_each_permutation_of_values_has_its_own_checksum(name, values):
    checksums = [compute_checksum(SCENARIOS[name], order) for order in itertools.permutations(values)]
    assert len(set(checksums)) == 6
    assert compute_checksum(SCENARIOS[name], values) == checksums[0]


@pytest.mark.parametrize("name", ["kind, data and receiver", "sender and receiver", "timer", "list", "dict"])
def test_small_values_do_not_collide(name):
    triples = list(itertools.product(range(12), repeat=3))
    assert len({compute_checksum(SCENARIOS[name], triple) for triple in triples}) == len(triples)


def test_position_of_sign_bits_changes_checksum():
    arrays = [np.array(signs * 2) for signs in itertools.product([1.0, -1.0], repeat=8)]
    assert len({compute_checksum(send_data(lambda a, b, c: a), (array, 0, 0)) for array in arrays}) == 256


def test_assignment_of_states_to_entities_changes_checksum():
    def add_machines(world, *names):
        for name in names:
            world.add(StateMachine(None, name, graph=GRAPH))

    orders = itertools.permutations(["Idle", "Walk", "Rest"])
    assert len({compute_checksum(add_machines, names) for names in orders}) == 6


def test_target_of_cyclic_reference_changes_checksum():
    def create_cycle(target_depth, *_):
        levels = [[], [], []]
        for level, child in zip(levels, [*levels[1:], levels[target_depth]], strict=True):
            level.append(child)
        return levels[0]

    assert len({compute_checksum(send_data(create_cycle), (depth, 0, 0)) for depth in range(3)}) == 3
