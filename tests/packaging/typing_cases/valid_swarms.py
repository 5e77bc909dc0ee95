"""A swarm, its columns and its members."""

from typing import assert_type

import numpy as np
from numpy.typing import NDArray

from fsmcore import Batch, Entity, Graph, Message, State, Swarm, World


class Ant(Entity):
    x: float = 0.0
    friend: int = 0


class Seek(State[Ant]):
    def update(self, ant: Ant, dt: float) -> None:
        ant.x += dt * ant.fsm.random()
        ant.tell(ant.friend, "hello", ant.x, delay=ant.fsm.time_in())

    def on_message(self, ant: Ant, msg: Message) -> bool:
        ant.world.remove(ant)
        return True

    def update_batch(self, batch: Batch[Ant], dt: float) -> None:
        batch.swarm["x"][np.asarray(batch.slots)] += dt


world = World()
ants = Swarm(world, Ant, Graph[Ant]("ant", [Seek]), capacity=10, compiled=False)
assert_type(ants, Swarm[Ant])
ids = ants.spawn(4, Seek, x=np.arange(4.0), friend=3)
assert_type(ids, NDArray[np.int64])
assert_type(ants.states[0], State[Ant])
ants["x"] += 1
ants["x"][ants.mask(Seek)] = 2
ant: Ant = world[ids[0]]
assert ants.rows(ids)[0] == ants.rows([ant], missing=-1)[0] == 0
world.send(ids[1], "hello")
world.send_many(ids, "hello", each=ants["x"][:4], delay=np.ones(4))
world.change_states(ants.ids[ants.mask(Seek)], Seek)
world.update(0.5)
world.remove_many(ids)
