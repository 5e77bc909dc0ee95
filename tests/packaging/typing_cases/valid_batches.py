"""A batched state over NumPy arrays that the application owns."""

from typing import assert_type

import numpy as np

from fsmcore import Batch, Entity, State, World

x = np.zeros(4)


class Ant(Entity):
    pass


class March(State[Ant]):
    def update_batch(self, batch: Batch[Ant], dt: float) -> None:
        slots, ids = np.asarray(batch.slots), np.asarray(batch.ids)
        x[slots] += dt
        assert_type(batch.owners[0], Ant)
        batch.world.send_many(batch.ids, "step")
        batch.world.change_states(ids[x[slots] >= 1], Rest)


class Rest(State[Ant]):
    interval = 0.25


world = World()
for id in np.arange(4):
    world.add(Ant(March), id=id)
world.update(1)
world.send(np.int64(2), "hello")
resting: list[Ant] = world.in_state(Rest)
assert len(resting) == world.count(Rest) == 4
