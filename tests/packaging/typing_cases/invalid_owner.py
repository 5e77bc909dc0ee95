"""Passes a `State[Dog]` wherever a `State[Miner]` is expected. Exactly the marked lines must be errors."""

from fsmcore import ANY, Batch, Best, Choice, Entity, Graph, History, Message, Procedure, State, StateMachine


class Dog(Entity):
    pass


class Bark(State[Dog]):
    pass


class Miner(Entity):
    def __init__(self) -> None:
        super().__init__(Bark)  # expect-error
        super().__init__(Bark())  # expect-error
        super().__init__(global_state=Bark)  # expect-error
        super().__init__(graph=dog_graph)  # expect-error
        self.change_state(Bark)  # expect-error
        self.fsm.change_state(Bark)  # expect-error


class Dig(State[Miner]):
    pass


class MismatchedHooks(State[Miner]):
    def enter(self, dog: Dog) -> None: ...  # expect-error
    def update_batch(self, batch: Batch[Dog], dt: float) -> None: ...  # expect-error


class Cart:
    def __init__(self) -> None:
        self.fsm = StateMachine(self, Bark)  # expect-error


def fetch(dog: Dog) -> None: ...


dog_graph = Graph[Dog]("dog", [Bark])
bob = Miner()
fsm = bob.fsm

Dog(Dig)  # expect-error
Entity(Dig)  # expect-error
bob.change_state(Bark)  # expect-error
bob.change_state(Bark())  # expect-error
bob.change_state(History(Bark))  # expect-error

StateMachine(bob, Bark)  # expect-error
StateMachine(bob, Bark())  # expect-error
StateMachine(bob, global_state=Bark)  # expect-error
StateMachine(bob, graph=dog_graph)  # expect-error
StateMachine[Miner](bob, Bark)  # expect-error
fsm.start(Bark)  # expect-error
fsm.change_state(Bark)  # expect-error
fsm.change_state(Bark())  # expect-error
fsm.change_state(History(Bark))  # expect-error
fsm.push_state(Bark)  # expect-error
fsm.add_state(Dig, Bark)  # expect-error
fsm.global_state = Bark  # expect-error
fsm.can_change(Bark)  # expect-error
fsm.is_in(Bark)  # `is_in` accepts a state of any owner type.
fsm.time_in(Bark)  # expect-error
fsm.set_timer("ring", 1, state=Bark)  # expect-error

ai = Graph[Miner]("miner", [Dig])
Graph[Miner]("miner", [Dig, Bark])  # expect-error
Graph[Miner]("miner", [Dig], initial=Bark)  # expect-error
ai.nest(Bark, [Dig])  # expect-error
ai.nest(Dig, [Bark])  # expect-error
ai.nest(Dig, ["deep"], initial=Bark)  # expect-error
ai.allow(Bark, Dig)  # expect-error
ai.allow(ANY, Bark)  # expect-error
ai.allow(Dig, History(Dig, default=Bark))  # expect-error
ai.on(Bark, "x", Dig)  # expect-error
ai.on(Dig, "x", Bark)  # expect-error
ai.after(Bark, 1, Dig)  # expect-error
ai.after(Dig, 1, Bark)  # expect-error
ai.when(Bark, bool, Dig)  # expect-error
ai.when(Dig, bool, Bark)  # expect-error
ai.when(Dig, fetch, Dig)  # expect-error
ai.done(Bark, Dig)  # expect-error
ai.done(Dig, Bark)  # expect-error
ai.final(Bark)  # expect-error
ai.on([Dig, Bark], "x", Dig)  # expect-error
ai.always(Bark, Dig)  # expect-error
ai.always(Dig, Bark)  # expect-error
ai.hold(Bark, until=1)  # expect-error
ai.hold(Dig, until=fetch)  # expect-error
ai.include("kennel", dog_graph)  # expect-error
ai.after(Dig, lambda miner: miner.naps, Dig)  # expect-error
ai.always(Dig, Choice({Dig: lambda miner: miner.naps}))  # expect-error
ai.on(Dig, "x", Best({Dig: lambda miner: miner.naps}))  # expect-error


class Hit:
    damage = 1


def parry(miner: Miner, msg: Message[int]) -> None: ...


ai.on(Dig, Hit, Dig, action=parry)  # expect-error
ai.on(Dig, "x", Dig, guard=lambda miner, msg: msg.knd)  # expect-error
ai.on(Dig, "x", Dig, guard=lambda miner, msg: miner.naps)  # expect-error
ai.on(Dig, Hit, Dig, guard=lambda miner, msg: msg.data.damge)  # expect-error
ai.on(Dig, Hit, Dig, action=lambda miner, msg: msg.data.damge)  # expect-error

Procedure([Dig, Bark], bob)  # expect-error
Procedure([Bark()], bob)  # expect-error
Procedure([fetch], bob)  # expect-error
Procedure([Dig], bob).start(Bark)  # expect-error
Procedure([Dig], bob).change_state(Bark)  # expect-error


class Pose(State[Miner]):
    def draw(self) -> None: ...


posed = StateMachine[Miner, Pose](bob, Pose)
posed.change_state(Bark)  # expect-error
posed.change_state(Dig)  # expect-error
posed.current.paint()  # expect-error
