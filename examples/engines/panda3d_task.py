"""Panda3D: the task manager drives the world, and a NodePath is the owner. A door opens, waits and shuts."""

from direct.showbase.ShowBase import ShowBase
from direct.task.Task import Task
from panda3d.core import CardMaker, NodePath

from fsmcore import Graph, State, StateMachine, World

SHUT, OPEN, DEGREES_PER_SECOND = 0.0, 80.0, 120.0


class Swing(State[NodePath]):
    def __init__(self, name: str, heading: float) -> None:
        self.name, self.heading = name, heading

    def update(self, door: NodePath, dt: float) -> None:
        current_heading, step = door.get_h(), DEGREES_PER_SECOND * dt
        door.set_h(min(max(self.heading, current_heading - step), current_heading + step))


DOOR = Graph[NodePath]("door", ["shut", Swing("opening", OPEN), "open", Swing("shutting", SHUT)])
DOOR.on("shut", "push", "opening")
DOOR.when("opening", lambda door: door.get_h() >= OPEN, "open")
DOOR.after("open", 0.5, "shutting")
DOOR.when("shutting", lambda door: door.get_h() <= SHUT, "shut")


class Game(ShowBase):
    def __init__(self) -> None:
        super().__init__()
        door = self.render.attach_new_node(CardMaker("door").generate())
        door.set_pos(-0.5, 4, -0.5)

        # A NodePath that Panda3D created accepts no new attributes, so the machine itself is the entity.
        self.world = World()
        self.door = self.world.add(StateMachine(door, graph=DOOR))
        self.door.observe(
            lambda fsm, source, target: print(f"{target and target.name} at {door.get_h():.0f} degrees")
        )

        self.world.send(self.door, "push", delay=0.5)
        self.task_mgr.add(self.update_world, "fsmcore")

    def update_world(self, task: Task) -> int:
        self.world.update(self.clock.dt)
        if self.door.is_in("shut") and not self.world.pending:
            self.userExit()
        return task.cont


if __name__ == "__main__":
    Game().run()
