"""A plain Python state machine and world, optimized with slots, locals and `heapq`, and without validation.

It has none of fsmcore's guarantees about exceptions, re-entrant transitions or clock rounding. A feature that
would slow down the others is in a subclass, so each case's baseline pays only for the features that it uses.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any


class State:
    def enter(self, owner: Any) -> None:
        pass

    def update(self, owner: Any, dt: float) -> None:
        pass

    def exit(self, owner: Any) -> None:
        pass

    def on_message(self, owner: Any, msg: Any) -> bool:
        return False


class Message:
    __slots__ = ("data", "kind", "receiver", "sender", "time")

    def __init__(self, kind: object, data: object, sender: int | None, receiver: Any, time: float) -> None:
        self.kind = kind
        self.data = data
        self.sender = sender
        self.receiver = receiver
        self.time = time

    def cancel(self) -> None:
        self.receiver = None  # The message stays in the heap, and is dropped when its receiver is not found.


class StateMachine:
    __slots__ = ("current", "global_state", "owner", "previous")

    def __init__(self, owner: Any, initial: Any, global_state: Any = None) -> None:
        self.owner = owner
        self.current = self.previous = initial
        self.global_state = global_state

    def start(self) -> None:
        self.current.enter(self.owner)

    def stop(self) -> None:
        self.current.exit(self.owner)

    def change_state(self, state: Any) -> None:
        source = self.previous = self.current
        source.exit(self.owner)
        self.current = state
        state.enter(self.owner)

    def revert(self) -> None:
        self.change_state(self.previous)

    def set_global_state(self, state: Any) -> None:
        if self.global_state is not None:
            self.global_state.exit(self.owner)
        self.global_state = state
        if state is not None:
            state.enter(self.owner)

    def update(self, dt: float) -> None:
        self.current.update(self.owner, dt)
        if self.global_state is not None:
            self.global_state.update(self.owner, dt)

    def dispatch_message(self, msg: Message) -> None:
        if not self.current.on_message(self.owner, msg) and self.global_state is not None:
            self.global_state.on_message(self.owner, msg)

    def send(self, kind: object, data: object = None) -> None:
        self.dispatch_message(Message(kind, data, None, None, 0.0))


class StackMachine(StateMachine):
    __slots__ = ("stack",)

    def __init__(self, owner: Any, initial: Any) -> None:
        super().__init__(owner, initial)
        self.stack: list[Any] = []

    def push_state(self, state: Any) -> None:
        self.current.pause(self.owner)
        self.stack.append(self.current)
        self.current = state
        state.enter(self.owner)

    def pop_state(self) -> None:
        self.current.exit(self.owner)
        self.current = self.stack.pop()
        self.current.resume(self.owner)


class ObservedMachine(StateMachine):
    __slots__ = ("observers",)

    def change_state(self, state: Any) -> None:
        source = self.previous = self.current
        source.exit(self.owner)
        self.current = state
        state.enter(self.owner)
        for observer in self.observers:
            observer(self, source, state)


class World:
    def __init__(self) -> None:
        self.time = 0.0
        self.entities: dict[int, Any] = {}
        self.machines: dict[int, Any] = {}
        self.heap: list[tuple[float, int, Message]] = []
        self.posted: deque[Message] = deque()
        self.listeners: dict[object, dict[Callable[[Message], object], None]] = {}
        self.next_id = self.serial = 0

    def add(self, entity: Any, id: int | None = None) -> Any:
        if id is None:
            id = self.next_id
            self.next_id += 1
        self.entities[id] = entity
        fsm = self.machines[id] = entity.fsm
        fsm.current.enter(entity)
        return entity

    def remove(self, id: int) -> None:
        self.machines.pop(id).current.exit(self.entities.pop(id))

    def clear(self) -> None:
        for fsm in self.machines.values():
            fsm.current.exit(fsm.owner)
        self.machines.clear()
        self.entities.clear()

    def get(self, id: int) -> Any:
        return self.entities.get(id)

    def send(
        self, receiver: int, kind: object, data: object = None, sender: int | None = None, delay: float = 0.0
    ) -> Message:
        msg = Message(kind, data, sender, receiver, self.time + delay)
        if delay > 0.0:
            self.serial += 1
            heappush(self.heap, (msg.time, self.serial, msg))
        elif (fsm := self.machines.get(receiver)) is not None:
            fsm.dispatch_message(msg)
        return msg

    def post(self, receiver: int, kind: object, data: object = None) -> None:
        self.posted.append(Message(kind, data, None, receiver, self.time))

    def subscribe(self, listener: Callable[[Message], object], kind: object) -> None:
        self.listeners.setdefault(kind, {})[listener] = None

    def unsubscribe(self, listener: Callable[[Message], object], kind: object) -> None:
        del self.listeners[kind][listener]

    def publish(self, kind: object, data: object = None) -> None:
        msg = Message(kind, data, None, None, self.time)
        for listener in self.listeners.get(kind, ()):
            listener(msg)

    def deliver_posted(self) -> None:
        posted, machines = self.posted, self.machines
        while posted:
            msg = posted.popleft()
            if (fsm := machines.get(msg.receiver)) is not None:
                fsm.dispatch_message(msg)

    def advance(self, dt: float) -> None:
        self.time = now = self.time + dt
        heap, machines = self.heap, self.machines
        while heap and heap[0][0] <= now:
            msg = heappop(heap)[2]
            if (fsm := machines.get(msg.receiver)) is not None:
                fsm.dispatch_message(msg)

    def update(self, dt: float) -> None:
        self.advance(dt)
        for fsm in self.machines.values():
            fsm.update(dt)


class Entity:
    id: int
    world: World

    def __init__(self, initial: Any) -> None:
        self.fsm = StateMachine(self, initial)

    def change_state(self, state: Any) -> None:
        self.fsm.change_state(state)

    def revert(self) -> None:
        self.fsm.change_state(self.fsm.previous)

    def tell(self, receiver: int, kind: object, data: object = None, delay: float = 0.0) -> Message:
        return self.world.send(receiver, kind, data, self.id, delay)
