"""Tests that `bool(world)` is true while the world has entities or swarm members."""

import pytest

from fsmcore import Entity, Graph, State, Swarm, World


def test_world_is_true_while_it_has_entities():
    world = World()
    assert not world
    entity = world.add(Entity(State))
    assert world
    world.remove(entity)
    assert not world


def test_world_is_true_while_any_swarm_has_members():
    pytest.importorskip("numpy")
    world = World()
    swarms = [Swarm(world, Entity, Graph("ant", ["Idle"]), capacity=4, compiled=False) for _ in range(2)]
    assert not world
    ids = swarms[1].spawn(2)
    assert (bool(world), len(world)) == (True, 0)
    world.remove_many(ids)
    assert not world
