"""The `repr` of machines, worlds, messages and tasks."""

from fsmcore import Entity, Graph, Message, State, Task, World, sleep


class Guard(Entity):
    pass


class Menu(State):
    def on_message(self, guard, msg):
        return True


def test_machine_repr_shows_lifecycle_status():
    graph = Graph("guard", ["combat", Menu], strict=False)
    graph.nest("combat", ["chase"])
    world, guard = World(), Guard(graph=graph)
    assert repr(guard.fsm) == "<StateMachine of a standalone Guard: not started>"
    world.add(guard, 7).fsm.push_state(Menu)
    assert repr(guard.fsm) == "<StateMachine of entity 7 (Guard): in Menu over combat, chase>"
    world.remove(guard)
    assert repr(guard.fsm) == "<StateMachine of entity 7 (Guard): removed>"


def test_world_and_message_reprs():
    world = World()
    world.add(Guard(Menu))
    repeating_msg = world.send(0, "hit", 3, sender=0, delay=0.5, repeat=True)
    world.update(0.5)
    assert repr(world) == "<World at 0.5s, frame 1: 1 entity, 1 pending>"
    assert repr(repeating_msg) == "<Message 'hit' data=3 from 0 to 0 due at 1s every 0.5s handled>"
    assert repr(Message(Guard)) == "<Message Guard at 0s>"


def test_task_repr():
    async def script():
        await sleep(1)

    task: Task[None] = World().start(script())
    assert repr(task) == "<Task test_task_repr.<locals>.script running>"
    task.cancel()
    assert (repr(task), repr(Task[None])) == ("<Task cancelled>", "fsmcore.Task[None]")
