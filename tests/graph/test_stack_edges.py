"""`Push`, `Pop` and `clear_stack` on the edges of a graph."""

import copy
import json
from random import Random

import pytest
from graph_harness import GraphHarness, make_body_harness, raise_zero_division
from hook_log import HookLog

from fsmcore import (
    ANY,
    Best,
    Choice,
    Entity,
    Graph,
    GraphError,
    History,
    Pop,
    Profiler,
    Push,
    State,
    StateMachine,
    Swarm,
    TransitionError,
    World,
    sleep,
)

HOOKS = "enter exit pause resume"


@pytest.fixture(params=["flat", "nested"])
def harness(request):
    """A harness with two menus. If nested, an unused parent state disables the flat fast path."""
    nesting = {"Unused": "Child"} if request.param == "nested" else {}
    harness = GraphHarness("Play Pause Options Title Unused", hooks=HOOKS, **nesting)
    harness.graph.on("Play", "open", Push("Pause"), action=harness.make_callback("push!"))
    harness.graph.on("Pause", "open", Push("Options"))
    return harness


def get_stack(fsm):
    return [state.name for state in fsm.stack]


def open_both_menus(harness):
    harness.start()
    harness.send("open")
    harness.send("open")


def test_push_and_pop_run_action_between_levels(harness):
    harness.graph.on("Pause", "back", Pop(), action=harness.make_callback("pop!"))
    harness.start()
    harness.fsm.observe(lambda fsm, source, target: harness.log.append(f"{source.name}>{target.name}"))
    assert harness.send("open") == "Play.pause push! Pause.enter Play>Pause"
    assert get_stack(harness.fsm) == ["Play"]
    assert harness.send("back") == "Pause.exit pop! Play.resume Pause>Play"
    assert (get_stack(harness.fsm), harness.fsm.previous) == ([], None)


@pytest.mark.parametrize(
    ("target", "expected_log", "expected_stack"),
    [
        ("Title", "Options.exit Pause.exit Play.exit action Title.enter", []),
        (Pop(), "Options.exit Pause.exit action Play.resume", []),
        (Push("Title"), "Pause.exit Play.exit Options.pause action Title.enter", ["Options"]),
        (None, "Pause.exit Play.exit action", []),
        (Choice({"Title": 1}), "Options.exit Pause.exit Play.exit action Title.enter", []),
    ],
)
def test_clear_stack_with_each_target(harness, target, expected_log, expected_stack):
    harness.graph.on("Options", "quit", target, clear_stack=True, action=harness.make_callback("action"))
    open_both_menus(harness)
    assert harness.send("quit") == expected_log
    assert get_stack(harness.fsm) == expected_stack
    assert harness.fsm.pop_state() is bool(expected_stack)


@pytest.mark.parametrize("edge_type", ["on", "after", "when", "always", "done"])
@pytest.mark.parametrize(
    ("target", "clear_stack", "expected"),
    [(Pop(), False, ["A"]), (Push("C"), False, ["A", "B", "C"]), ("C", True, ["C"])],
)
def test_every_edge_type_takes_stack_targets(edge_type, target, clear_stack, expected):
    class B(State):
        async def run(self, owner):
            await sleep(1)

    graph = Graph("stack", ["A", B, "C"])
    graph.on("A", "open", Push(B))
    trigger = {"on": ["go"], "after": [1], "when": [lambda owner: True]}.get(edge_type, [])
    getattr(graph, edge_type)(B, *trigger, target, clear_stack=clear_stack)
    fsm = StateMachine(graph=graph)
    fsm.start()
    fsm.send("open")
    fsm.update(1)
    fsm.send("go")
    assert [*get_stack(fsm), fsm.path] == expected


def test_pop_is_closed_while_nothing_is_paused(harness):
    harness.graph.on(["Play", "Pause"], "back", Pop())
    harness.graph.on("Play", "back", "Title")
    harness.graph.on("Play", "choose", Best({Pop(): 9, "Options": 1}))
    harness.graph.on("Play", "close", Pop())
    harness.start()
    assert not harness.fsm.can_take("close") and not harness.fsm.send("close").handled
    status = harness.fsm.explain()[1]
    assert (status.target, status.open, status.reason) == ("Pop()", False, "no state is paused")
    assert harness.fsm.explain()[0].target == "Push(Pause)"
    assert harness.send("back") == "Play.exit Title.enter"
    harness.start()
    assert harness.send("choose") == "Play.exit Options.enter"


def test_push_from_any_keeps_stack_and_does_not_repeat(harness):
    is_stunned = [True]
    harness.graph.when(ANY, lambda owner: is_stunned[0], Push("Title"))
    harness.graph.when(ANY, lambda owner: not is_stunned[0], Pop())
    open_both_menus(harness)
    assert [harness.update(), harness.update()] == ["Options.pause Title.enter", ""]
    assert get_stack(harness.fsm) == ["Play", "Pause", "Options"]
    is_stunned[0] = False
    assert [harness.update().split()[-1] for _ in range(3)] == [
        "Options.resume",
        "Pause.resume",
        "Play.resume",
    ]
    assert harness.update() == ""


def test_any_edge_with_clear_stack_reenters_paused_target(harness):
    harness.graph.on(ANY, "restart", "Play", clear_stack=True)
    open_both_menus(harness)
    assert harness.send("restart") == "Options.exit Pause.exit Play.exit Play.enter"
    assert harness.send("restart") == ""


def test_hold_closes_only_edges_that_exit_held_state(harness):
    harness.graph.hold("Play", until=5)
    harness.graph.hold("Pause", until=1)
    harness.graph.on("Pause", "back", Pop())
    harness.graph.on("Pause", "quit", "Title", clear_stack=True)
    harness.graph.on("Pause", "forget", None, clear_stack=True)
    harness.start()
    assert harness.send("open") == "Play.pause push! Pause.enter"
    assert harness.send("back") == ""
    harness.update(1)
    assert harness.send("quit") == harness.send("forget") == ""
    assert harness.send("back") == "Pause.exit Play.resume"


def test_timer_set_by_action_belongs_to_state_that_becomes_active(harness):
    def set_timer(fsm, msg):
        fsm.set_timer(msg.kind, 9)

    harness.graph.on("Play", "in", Push("Title"), action=set_timer)
    harness.graph.on("Title", "out", Pop(), action=set_timer)
    harness.start()
    harness.send("in")
    assert [(timer.trigger, timer.state) for timer in harness.fsm.timers] == [("in", "Title")]
    harness.send("out")
    assert [(timer.trigger, timer.state) for timer in harness.fsm.timers] == [("out", "Play")]


def test_action_that_raises_does_not_stop_pop(harness):
    harness.graph.on("Pause", "back", Pop(), action=raise_zero_division)
    harness.start()
    harness.send("open")
    with pytest.raises(ZeroDivisionError):
        harness.send("back")
    assert harness.log == ["Pause.exit", "Play.resume"]


def test_push_past_level_limit_raises_and_changes_nothing(harness):
    harness.graph.on("Play", "again", Push("Play"))
    harness.start()
    for _ in range(1024):
        harness.send("again")
    with pytest.raises(TransitionError, match="1,024 paused levels"):
        harness.send("again")
    assert (harness.log, len(harness.fsm.stack)) == ([], 1024)


def test_push_enters_ancestors_of_target_and_its_history():
    harness = GraphHarness("Play Menu", Menu="Audio Video", hooks=HOOKS)
    harness.graph.on("Play", "open", Push(History("Menu")))
    harness.graph.on("Audio", "next", "Video")
    harness.graph.on("Video", "more", Push("Audio"))
    harness.graph.on("Menu", "close", Pop(), clear_stack=True)
    harness.start()
    assert harness.send("open") == "Play.pause Menu.enter Audio.enter"
    harness.send("next")
    assert harness.send("more") == "Video.pause Menu.pause Menu.enter Audio.enter"
    assert harness.send("close") == "Audio.exit Menu.exit Video.exit Menu.exit Play.resume"
    assert harness.send("open") == "Play.pause Menu.enter Video.enter"


def test_push_in_one_region_follows_transitions_of_others():
    harness = make_body_harness(hooks="enter exit")
    harness.graph.on("Stand", "go", Push("Out"))
    harness.graph.on("Rest", "go", "Block")
    harness.graph.on("Stand", "both", Push("Out"))
    harness.graph.on("Block", "both", Push("Dead"))
    harness.start()
    assert harness.send("go") == "Rest.exit Block.enter Out.enter"
    assert get_stack(harness.fsm) == ["Body", "Legs", "Stand", "Arms", "Block"]
    harness.fsm.pop_state()
    assert harness.send("both") == "Out.enter"


def test_pop_conflicts_with_transitions_of_other_regions():
    harness = make_body_harness(hooks="exit")
    harness.graph.on("Out", "open", Push("Body"))
    harness.graph.on("Body", "back", Pop())
    harness.graph.on("Rest", "back", "Block")
    harness.graph.on(["Stand", "Block"], "close", Pop())
    harness.start(initial="Out")
    harness.fsm.push_state("Body")
    assert harness.send("back") == "Rest.exit"  # The edge with the deeper source has priority.
    assert harness.send("close") == "Block.exit Arms.exit Stand.exit Legs.exit Body.exit"
    assert harness.active == "Out"


def create_menu_graph():
    graph = Graph("menus", ["Play", "Pause", "Title"])
    graph.on("Play", "open", Push("Pause"))
    graph.on("Pause", "more", Push("Pause"))
    graph.after("Pause", 2, Pop())
    graph.on("Pause", "quit", "Title", clear_stack=True)
    graph.allow("Title", Push("Play"), Pop())
    return graph


MENU_GRAPH = create_menu_graph()


def describe_edges(graph):
    return [(edge.source, edge.targets, edge.clear_stack, edge.reenter) for edge in graph.edges]


def test_stack_edges_survive_include_replace_and_config():
    outer, replaced = Graph("outer", ["Game"]), Graph("replaced", ["Play"])
    outer.include("Game", MENU_GRAPH)
    replaced.replace(MENU_GRAPH)
    loaded = Graph.from_dict(json.loads(json.dumps(MENU_GRAPH.to_dict())))
    assert sorted(describe_edges(loaded), key=repr) == sorted(describe_edges(MENU_GRAPH), key=repr)
    for graph in (outer, replaced, loaded):
        fsm = StateMachine(graph=graph)
        fsm.start()
        for kind in ("open", "more", "more"):
            fsm.send(kind)
        fsm.update(2)
        assert [name for name in get_stack(fsm) if name != "Game"] == ["Play", "Pause"]
        fsm.send("quit")
        assert (fsm.current.name, fsm.stack) == ("Title", [])


def test_pending_pop_survives_rollback_restore_copy_and_replace():
    graph, world = create_menu_graph(), World()
    player = world.add(Entity(graph=graph))
    world.send(player, "open")
    world.update(1)
    checkpoint, snapshot = world.checkpoint(), json.dumps(world.snapshot())
    for load in (
        lambda: copy.deepcopy(world),
        lambda: world.restore(json.loads(snapshot)),
        lambda: graph.replace(create_menu_graph()),
    ):
        world.rollback(checkpoint)
        loaded = load() or world
        assert loaded[0].fsm.path == "Pause"
        loaded.update(1)
        assert (loaded[0].fsm.path, loaded[0].fsm.stack) == ("Play", [])


def test_profiler_counts_stack_edges_as_transitions():
    world = World()
    player = world.add(Entity(graph=MENU_GRAPH))
    with Profiler(world) as profiler:
        world.send(player, "open")
        world.update(2)
    counts = {(row.source, row.target): row.count for row in profiler.report().transitions}
    assert counts == {("Play", "Pause"): 1, ("Pause", "Play"): 1}


def test_check_and_diagrams_describe_stack_edges():
    graph = create_menu_graph()
    graph.after("Play", 1, Push("Pause"))
    graph.after("Play", 2, "Title")  # The push does not exit Play, so this edge can still fire.
    graph.on("Title", "back", Pop())
    graph.on("Title", "back", "Play")  # Reachable, because the pop is closed while the stack is empty.
    assert graph.check() == []
    for diagram in (graph.to_mermaid(), graph.to_dot()):
        assert all(word in diagram for word in ("push", "pop", "clear stack"))


@pytest.mark.parametrize(
    ("transition", "message"),
    [
        ({"meta": {"push": True}}, "needs a `target`"),
        ({"target": "A", "meta": {"pop": True}}, "has no `target`"),
    ],
)
def test_config_with_inconsistent_stack_keys_raises(transition, message):
    with pytest.raises(GraphError, match=message):
        Graph.from_dict({"states": {"A": {"on": {"go": transition}}}})


def test_invalid_stack_targets_raise():
    graph = Graph("menus", ["A"])
    with pytest.raises(TypeError, match=r"Write Pop\(\)"):
        graph.on("A", "go", Pop)
    with pytest.raises(TypeError):
        graph.on("A", "go", Push(None))
    with pytest.raises(GraphError, match="'B' is not declared"):
        graph.on("A", "go", Push("B"))
    graph.on("A", "go", Choice({Pop(): 1}))
    with pytest.raises(GraphError, match="cannot be Push or Pop"):
        graph.to_dict()


@pytest.mark.parametrize("target", [Push("B"), Pop(), Choice({"B": 1, Pop(): 1})])
def test_swarm_rejects_push_and_pop(target):
    pytest.importorskip("numpy")
    graph = Graph("ant", ["A", "B"])
    graph.on("A", "go", target)
    with pytest.raises(GraphError, match="a Push or Pop target"):
        Swarm(World(), Entity, graph, capacity=1, compiled=False)


def test_swarm_accepts_clear_stack():
    pytest.importorskip("numpy")
    graph, world = Graph("ant", ["A", "B"]), World()
    graph.on("A", "go", "B", clear_stack=True)
    [member_id] = Swarm(world, Entity, graph, capacity=1, compiled=False).spawn(1)
    world.send(member_id, "go")
    assert world[member_id].fsm.path == "B"


@pytest.mark.parametrize("seed", range(20))
def test_random_stack_edges_match_equivalent_calls(seed):
    random, logs, machines = Random(seed), (HookLog(), HookLog()), []
    names = ["A", "B", "x", "y", "p", "q"]
    for log in logs:
        states = {name: log.make_state(name, HOOKS) for name in names}
        graph = Graph("random", [states["A"], states["B"]], strict=False)
        graph.nest("A", [states["x"], states["y"]])
        graph.nest("B", [states["p"], states["q"]], parallel=True)
        graph.on(["A", "B"], "pop", Pop())
        for name in names:
            graph.on(["A", "B"], f"push {name}", Push(name))
        for name in "AB":
            graph.on(["A", "B"], f"clear {name}", name, clear_stack=True)
        machines.append(StateMachine(graph=graph))
        machines[-1].start()
    declared, called = machines
    for _ in range(60):
        operation = random.choice(["push", "push", "pop", "pop", "clear"])
        name = random.choice(names[:2] if operation == "clear" else names)
        declared.send("pop" if operation == "pop" else f"{operation} {name}")
        if operation == "pop":
            called.pop_state()
        elif operation == "push":
            called.push_state(name)
        else:
            called.change_state(name, clear_stack=True)
        assert logs[0].drain() == logs[1].drain()
        assert repr(declared.previous) == repr(called.previous)


def test_timer_set_by_pop_action_reaches_every_resumed_region():
    harness = make_body_harness()
    harness.graph.on("Body", "open", Push("Out"))
    harness.graph.on("Out", "back", Pop(), action=lambda fsm, msg: fsm.set_timer("block", 1))
    harness.graph.on("Rest", "block", "Block")
    harness.start()
    harness.send("open")
    harness.send("back")
    assert harness.update(1) == "Rest.exit Block.enter"
