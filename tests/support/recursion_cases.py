"""One function for each call path that can recurse without bound.

`python recursion_cases.py STACK_KIB [NAME ...]` runs the named cases, or all registered ones, and prints the
exception type that ended each. They run on a thread with that stack size, or on the main thread if it is 0.
"""

import sys
import threading
from functools import partial

import fsmcore
from fsmcore import (
    Choice,
    Entity,
    Graph,
    Procedure,
    Profiler,
    SnapshotError,
    State,
    StateMachine,
    World,
    next_frame,
    until,
)

RECURSION_CASES = {}


def register_case(function):
    RECURSION_CASES[function.__name__] = function
    return function


def make_state(**hooks):
    return type("Loop", (State,), {name: staticmethod(hook) for name, hook in hooks.items()})


def make_graph():
    return Graph("loop", ["a", "b"])


@register_case
def recurse_via_tell(world):
    world.send(world.add(Entity(make_state(on_message=lambda entity, msg: entity.tell(entity, "x")))), "x")


@register_case
def recurse_via_profiled_tell(world):
    with Profiler():
        recurse_via_tell(world)


@register_case
def recurse_via_publish(world):
    world.subscribe(world.add(Entity(make_state(on_message=lambda entity, msg: world.publish("x")))), "x")
    world.publish("x")


@register_case
def recurse_via_c_listener(world):
    world.subscribe(partial(world.publish, "x"), "x")
    world.publish("x")


@register_case
def recurse_via_send_many(world):
    world.add(Entity(make_state(on_message=lambda entity, msg: world.send_many([0], "x"))))
    world.send(0, "x")


@register_case
def recurse_via_handle_message(world):
    class EchoEntity(Entity):
        def handle_message(self, msg):
            self.tell(self, "x")

    world.send(world.add(EchoEntity()), "x")


@register_case
def recurse_via_on_undelivered(world):
    world.on_undelivered = lambda msg: world.send(99, "x")
    world.send(99, "x")


@register_case
def recurse_via_add(world):
    Spawn = make_state(enter=lambda entity: world.add(Entity(Spawn)))
    world.add(Entity(Spawn))


@register_case
def recurse_via_stop(world):
    RestartOnExit = make_state(exit=lambda fsm: start_machine(RestartOnExit).stop())
    start_machine(RestartOnExit).stop()


def start_machine(initial=None, **options):
    fsm = StateMachine(initial=initial, **options)
    fsm.start()
    return fsm


@register_case
def recurse_via_update(world):
    NestedUpdate = make_state(update=lambda fsm, dt: start_machine(NestedUpdate).update(dt))
    start_machine(NestedUpdate).update(0.1)


@register_case
def recurse_via_update_batch(world):
    def run_frame(world):
        world.add(Entity(NestedUpdate))
        world.update(0.1)

    NestedUpdate = make_state(update_batch=lambda batch, dt: run_frame(World()))
    run_frame(world)


@register_case
def recurse_via_guard(world):
    graph = make_graph()
    graph.on("a", "x", "b", guard=lambda fsm, msg: start_machine(graph=graph).send("x"))
    start_machine(graph=graph).send("x")


@register_case
def recurse_via_can_take(world):
    graph = make_graph()
    graph.on("a", "x", "b", guard=lambda fsm, msg: fsm.can_take("x"))
    start_machine(graph=graph).can_take("x")


@register_case
def recurse_via_weight(world):
    graph = make_graph()
    graph.always("a", Choice({"b": lambda fsm: start_machine(graph=graph)}))
    start_machine(graph=graph)


@register_case
def recurse_via_observer(world):
    world.observe(lambda *_: world.add(Entity(make_state())))
    world.add(Entity(make_state()))


@register_case
def recurse_via_on_error(world):
    def run_frame(*_):
        inner = World(on_error=run_frame)
        inner.add(Entity(Fail))
        inner.update(0.1)

    Fail = make_state(update=lambda entity, dt: 1 / 0)
    run_frame()


@register_case
def recurse_via_procedure(world):
    Procedure([], on_finished=lambda procedure: procedure.start()).start()


@register_case
def recurse_via_script(world):
    async def start_script():
        world.start(start_script())

    world.start(start_script())


@register_case
def recurse_via_predicate(world):
    async def wait_for_predicate():
        await until(lambda: run_frame(World()))

    def run_frame(world):
        world.start(wait_for_predicate())
        world.update(0.1)

    run_frame(world)


@register_case
def recurse_via_cancel(world):
    async def restart_on_cancel():
        try:
            await next_frame()
        finally:
            world.start(restart_on_cancel()).cancel()

    world.start(restart_on_cancel()).cancel()


@register_case
def recurse_via_constructor(world, shared=False):
    def create_nested_machine(self):
        start_machine(type("Inner", (State,), {"__init__": create_nested_machine, "shared": shared}))

    create_nested_machine(None)


@register_case
def recurse_via_shared_state_constructor(world):
    recurse_via_constructor(world, shared=True)


def create_deep_snapshot():
    data, world = [], World()
    for _ in range(190):
        data = [data]
    world.send(0, "payload", data, delay=1)
    return world, world.snapshot()


DEEP_SNAPSHOT = create_deep_snapshot()  # This runs on the main thread, whose stack is large enough.


@register_case
def recurse_via_tell_while_serializing(world):
    (saved_world, snapshot), depth = DEEP_SNAPSHOT, 0

    def serialize_and_recurse(entity, msg):
        nonlocal depth
        depth += 1
        if depth % 20 == 0:
            for operation in (
                saved_world.checksum,
                saved_world.checkpoint,
                saved_world.snapshot,
                partial(saved_world.restore, snapshot),
            ):
                try:
                    operation()
                except SnapshotError as error:
                    assert "stack" in str(error).lower() or "recursion" in str(error)
        entity.tell(entity, "x")

    world.send(world.add(Entity(make_state(on_message=serialize_and_recurse))), "x")


def send_to_member(world, graph):
    ants = fsmcore.Swarm(world, type("Ant", (Entity,), {}), graph, capacity=1, compiled=False)
    world.send(ants.spawn(1)[0], "x")


def recurse_via_swarm_member(world):
    class Echo(State):
        def on_message(self, ant, msg):
            ant.tell(ant.id, "x")

    send_to_member(world, Graph("echo", [Echo]))


def recurse_via_nested_swarms(world):
    class Echo(State):
        def on_message(self, ant, msg):
            send_to_member(World(), echo)

    echo = Graph("echo", [Echo])
    send_to_member(world, echo)


def run_cases(names):
    for name in names:
        print(name, end=" ", flush=True)
        try:
            globals()[name](World())
        except Exception as error:
            print(type(error).__name__, end="")
        print(flush=True)


if __name__ == "__main__":
    sys.setrecursionlimit(10**6)
    stack_bytes, names = int(sys.argv[1]) * 1024, sys.argv[2:] or list(RECURSION_CASES)
    if "recurse_via_swarm_member" in names:
        # The first swarm imports modules, which needs more stack than the thread has.
        send_to_member(World(), make_graph())
    if stack_bytes:
        threading.stack_size(stack_bytes)
        threading.Thread(target=run_cases, args=(names,)).start()
    else:
        run_cases(names)
