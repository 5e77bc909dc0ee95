"""`reload` applies a module's edited code to running machines."""

import json
import sys

import pytest
from editable_modules import provide_import_source  # noqa: F401

from fsmcore import Entity, SharedStateError, UsageError, World, reload, services


class Actor(Entity):
    def __init__(self, *args, **options):
        self.log = []
        super().__init__(*args, **options)


def run_frame(actor):
    actor.world.update(1)
    log, actor.log = actor.log, []
    return log


def test_running_machines_get_new_hooks_and_super_still_works(import_source):
    module = import_source("""
        def trace_hook(hook):
            @functools.wraps(hook)
            def wrapper(self, actor, dt):
                hook(self, actor, dt)
            return wrapper

        class Base(State):
            def update(self, actor, dt):
                actor.log.append("base 1")

        class Walk(Base):
            @trace_hook
            def update(self, actor, dt):
                super().update(actor, dt)
                actor.log.append("walk 1")
    """)
    walk, actor = module.Walk, World().add(Actor(module.Walk))
    for version in (2, 3):
        module.edit(f' {version - 1}"', f' {version}"')
        assert run_frame(actor) == [f"base {version}", f"walk {version}"]
    assert module.Walk is walk and actor.fsm.is_in(module.Walk)


def test_added_update_hook_schedules_machine_and_removal_unschedules_it(import_source):
    module = import_source("""
        class Idle(State):
            def _disabled(self, actor, dt):
                actor.log.append(super().update(actor, dt) or dt)
    """)
    actor = World().add(Actor(module.Idle))
    actor.fsm.set_timer("ring", 10)
    assert run_frame(actor) == []
    module.edit("_disabled", "update")
    assert run_frame(actor) == [1]
    module.edit("def update", "def _disabled")
    assert (run_frame(actor), actor.world.next_due, actor.fsm.time_in()) == ([], 10, 3)


def test_shared_instance_keeps_identity_and_gets_new_attributes(import_source):
    module = import_source("""
        class Patrol(State):
            def __init__(self, speed):
                self.speed = speed

        services.register(Patrol, lambda: Patrol(3))
    """)
    actor = World().add(Actor(module.Patrol))
    module.edit("Patrol(3)", "Patrol(5)", "self.speed = speed", "self.speed, self.reach = speed, 2")
    state = actor.fsm.current
    assert (state.speed, state.reach) == (5, 2) and services.get(module.Patrol) is state
    with pytest.raises(SharedStateError):
        state.speed = 0


def test_unshared_state_data_and_runtime_class_attributes_are_preserved(import_source):
    module = import_source("""
        class Count(State):
            shared = False
            total = 0

            def update(self, actor, dt):
                self.total += 1
    """)
    actor = World().add(Actor(module.Count))
    module.Count.sprite = "loaded"
    run_frame(actor)
    module.edit("+= 1", "+= 10")
    run_frame(actor)
    assert (actor.fsm.current.total, module.Count.sprite) == (11, "loaded")


GRAPH_SOURCE = """
    class Cue(enum.Enum):
        GO = 1

    @dataclass(frozen=True, slots=True)
    class Hit:
        damage: int

    @dataclass
    class Move(State):
        speed: int

    class Rest(State):
        def enter(self, actor):
            actor.change_state(SLOW)

    def log_note(actor, msg):
        actor.log.append("note 1")

    SLOW = Move(1)
    GRAPH = Graph("guard", [SLOW, Rest])
    GRAPH.allow(Rest, SLOW)
    GRAPH.on(SLOW, Cue.GO, Rest, action=log_note)
    GRAPH.on(SLOW, Hit, None, action=lambda actor, msg: actor.log.append("lambda 1"))
"""


def test_machines_of_module_level_graph_use_new_code(import_source):
    module, world = import_source(GRAPH_SOURCE), World()
    actors = [world.add(Actor(graph=module.GRAPH))]
    for version in (2, 3):
        module.edit(f' {version - 1}"', f' {version}"', f"Move({version - 1})", f"Move({version})")
        actors.append(world.add(Actor(graph=module.GRAPH)))
        world.update(0)
        for actor in actors:
            actor.fsm.send(module.Cue.GO)
            actor.fsm.send(module.Hit(1))
            assert (run_frame(actor), actor.fsm.current.speed) == (
                [f"note {version}", f"lambda {version}"],
                version,
            )
    saved = json.loads(json.dumps(world.snapshot()))
    world.restore(saved)
    assert world.snapshot() == saved


def test_running_machines_use_added_edge_from_next_frame(import_source):
    module, world = import_source(GRAPH_SOURCE), World()
    old = world.add(Actor(graph=module.GRAPH))
    first = 'GRAPH.on(SLOW, Hit, None, action=lambda actor, msg: actor.log.append("first"))\n'
    module.edit("GRAPH.allow", first + "GRAPH.allow")
    new = world.add(Actor(graph=module.GRAPH))
    world.send_many([old, new], module.Hit(1))
    assert (old.log, new.log) == (["lambda 1"], ["first"])
    world.update(0)
    world.send(old, module.Hit(1))
    assert old.log == ["lambda 1", "first"]


def test_graph_in_class_attribute_is_replaced(import_source):
    module = import_source("""
        class Guard:
            graph = Graph("guard", ["Idle", "Old"])
            graph.on("Idle", "go", "Old")
    """)
    actor = World().add(Actor(graph=module.Guard.graph))
    module.edit("Old", "New")
    run_frame(actor)
    actor.fsm.send("go")
    assert actor.fsm.path == "New"


def test_state_may_be_renamed_in_included_and_including_graphs(import_source):
    module = import_source("""
        INNER = Graph("inner", ["Chase", "Old"])
        OUTER = Graph("outer", ["Idle"])
        OUTER.include("Fight", INNER)
        OUTER.on("Idle", "go", "Fight/Old")
    """)
    actor = World().add(Actor(graph=module.OUTER))
    module.edit("Old", "New")
    module.edit("New", "Newer")
    run_frame(actor)
    actor.fsm.send("go")
    assert actor.fsm.path == "Fight/Newer"


def test_suspended_coroutine_finishes_with_old_code(import_source):
    module = import_source("""
        class Cast(State):
            async def run(self, actor):
                await sleep(1)
                actor.log.append("old")
                actor.change_state(Cast)
    """)
    actor = World().add(Actor(module.Cast))
    module.edit("old", "new")
    assert run_frame(actor) + run_frame(actor) == ["old", "new"]


def test_subscribed_bound_method_gets_new_code(import_source):
    module = import_source("""
        class Hud:
            def on_score(self, msg):
                self.text = "old"
    """)
    world, hud = World(), module.Hud()
    world.subscribe(hud.on_score, "score")
    module.edit("old", "new")
    world.publish("score")
    assert hud.text == "new" and world.unsubscribe(hud.on_score, "score")


def test_rebinding_variable_to_another_state_modifies_neither_state(import_source):
    module = import_source("""
        @dataclass
        class Move(State):
            speed: int

        SLOW, FAST = Move(1), Move(9)
        START = SLOW
    """)
    module.edit("START = SLOW", "START = FAST")
    assert (module.SLOW.speed, module.FAST.speed) == (1, 9) and module.START is module.FAST


@pytest.mark.parametrize(
    ("old", "new", "error_type"),
    [
        ("GRAPH.allow(", "GRAPH.allow((", SyntaxError),
        ("GRAPH.allow(", "EXTRA = 1\nGRAPH.alow(", AttributeError),
        ("def enter", "def on_enter", TypeError),
        ("GO = 1", "GO = 2", UsageError),
        ("damage: int", "damage: int\n    fire: bool", UsageError),
    ],
)
def test_failed_reload_changes_nothing(import_source, old, new, error_type):
    module = import_source(GRAPH_SOURCE)
    actor, before = World().add(Actor(graph=module.GRAPH)), vars(module).copy()
    with pytest.raises(error_type):
        module.edit("note 1", "note 2", "Move(1)", "Move(2)", old, new)
    actor.fsm.send(module.Cue.GO)
    assert (actor.log, actor.fsm.current.speed, vars(module)) == (["note 1"], 1, before)


@pytest.mark.parametrize(
    ("module", "error_type"), [("ai", TypeError), (sys, UsageError), (sys.modules["__main__"], UsageError)]
)
def test_reload_rejects_string_builtin_module_and_main(module, error_type):
    with pytest.raises(error_type):
        reload(module)
