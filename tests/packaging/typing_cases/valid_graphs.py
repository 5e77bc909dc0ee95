"""Owner type inference in the guards and actions of a graph."""

from typing import assert_type

from fsmcore import ANY, Entity, Graph, History, Pop, Push, State, StateMachine, World


class Guard(Entity):
    hp = 10
    awake = True

    def __init__(self) -> None:
        super().__init__(graph=ai)

    def shout(self) -> None:
        pass


class Patrol(State[Guard]): ...


class Combat(State[Guard]): ...


class Chase(State[Guard]): ...


class Attack(State[Guard]): ...


class Dead(State[Entity]): ...


class Captain(Guard):
    def rally(self) -> None:
        StateMachine[Captain](self, graph=ai)


ai = Graph[Guard]("guard", [Patrol, Combat, Dead, "stunned"])
ai.nest(Combat, [Chase, Attack()], initial=Chase)
ai.allow(Chase, Attack, Patrol)
ai.on(
    Patrol, "spotted", Combat, guard=lambda guard, msg: guard.awake, action=lambda guard, msg: guard.shout()
)
ai.on(Combat, "flash", "stunned", guard=lambda guard, msg: msg.sender and msg.data.brightness)
ai.after("stunned", 2.0, History(Combat, deep=True, default=Chase))
ai.when(ANY, lambda guard: assert_type(guard, Guard).hp <= 0, Dead)
ai.final(Dead, Attack)
ai.done(Combat, Patrol)

world = World()
guard = world.add(Guard())
world.send(guard, "spotted")
assert guard.fsm.is_in(Chase)
world.add(Captain())
assert_type(StateMachine(guard, graph=ai).owner, Guard)


class Menu(State[Guard]):
    pass


menus = Graph[Guard]("menus", ["Play", Menu])
menus.on("Play", "open", Push(Menu))
menus.after("Play", 60, Push("Menu"), clear_stack=True)
menus.when(Menu, lambda guard: guard.awake, Pop())
menus.allow("Play", Push(Menu), Pop())
