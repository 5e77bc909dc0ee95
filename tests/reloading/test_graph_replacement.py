"""`Graph.replace` while machines are running on the graph."""

import json
import pickle
import random
from collections import Counter
from dataclasses import dataclass

import pytest
from hook_log import HookLog
from random_configs import ScenarioRunner, generate_terminating_scenario

from fsmcore import (
    ANY,
    Entity,
    Graph,
    GraphError,
    History,
    Profiler,
    SnapshotError,
    State,
    StateMachine,
    World,
    sleep,
)


class ReplacementHarness:
    """Drives a machine, standalone or in a world, on graphs whose states log their hook calls."""

    def __init__(self, standalone):
        self.log, self.classes, self.world = HookLog(), {}, None if standalone else World()

    def get_state_class(self, name, **overrides):
        if name not in self.classes:
            self.classes[name] = self.log.make_state(name, "enter exit pause resume", **overrides)
        return self.classes[name]

    def create_graph(self, top_level, **children):
        graph = Graph("g", map(self.get_state_class, top_level.split()), strict=False)
        for parent, names in children.items():
            graph.nest(
                parent, map(self.get_state_class, names.removeprefix("|").split()), parallel="|" in names
            )
        return graph

    def start(self, graph, state=None):
        self.fsm = StateMachine(graph=graph, initial=state)
        self.fsm.start() if self.world is None else self.world.add(self.fsm)
        self.log.clear()

    def update(self, dt=0):
        (self.fsm if self.world is None else self.world).update(dt)
        return " ".join(self.log.drain())

    def replace(self, other):
        self.log.clear()
        self.fsm.graph.replace(other)
        assert self.log == []
        return self.update()


@pytest.fixture(params=["standalone", "world"])
def harness(request):
    return ReplacementHarness(request.param == "standalone")


@pytest.mark.parametrize(
    ("top_level", "children", "expected_log", "path"),
    [
        ("B P", {"P": "y x"}, "", "P/y"),
        ("A P", {"P": "z x"}, "y.exit z.enter", "P/z"),
        ("A P", {}, "y.exit", "P"),
        ("B A", {}, "y.exit P.exit B.enter", "B"),
        ("A P", {"P": "x y", "y": "z"}, "z.enter", "P/y/z"),
        ("A P", {"P": "| x y z"}, "x.enter z.enter", "P/x"),
        ("A Q", {"Q": "x y"}, "P.exit Q.enter", "Q/y"),
    ],
)
def test_removed_states_exit_and_added_states_enter(harness, top_level, children, expected_log, path):
    graph, other, transitions = (
        harness.create_graph("A P", P="x y"),
        harness.create_graph(top_level, **children),
        [],
    )
    harness.start(graph, "y")
    harness.fsm.observe(lambda fsm, source, target: transitions.append((source.name, target.name)))
    assert (harness.replace(other), harness.fsm.path, harness.fsm.graph) == (expected_log, path, graph)
    assert transitions == ([("y", path.split("/")[-1])] if expected_log else [])
    assert [state.path for state in graph.states] == [state.path for state in other.states]


def test_existing_state_with_same_name_is_not_treated_as_moved(harness):
    harness.start(harness.create_graph("P Q", P="x y", Q="y"), "P/y")
    assert harness.replace(harness.create_graph("P Q", P="x", Q="y")) == "y.exit x.enter"


def test_state_with_changed_class_is_reentered(harness):
    harness.start(Graph("g", ["B", "A"]), "A")
    assert harness.replace(harness.create_graph("B A")) == "A.enter"
    assert harness.replace(Graph("g", ["B", "A"])) == "A.exit"
    assert harness.fsm.path == "A"


@pytest.mark.parametrize("nestings", [({}, {}), ({}, {"B": "x"}), ({"B": "x"}, {}), ({"B": "x"}, {"B": "x"})])
def test_timers_and_runs_keep_deadlines_and_new_delay_applies_on_next_entry(harness, nestings):
    async def run(self, owner):
        await sleep(0.7)
        harness.log.append("slept")

    harness.get_state_class("A", run=run, on_message=lambda owner, msg: True)
    old, new = (harness.create_graph("A B C", **nesting) for nesting in nestings)
    old.after("A", 1, "C")
    old.after("A", 0.6, "B")
    new.after("A", 5, "C")
    harness.start(old)
    harness.fsm.set_timer("ring", 0.8)
    harness.update(0.5)
    assert (harness.replace(new), harness.fsm.time_in()) == ("", 0.5)
    assert harness.update(0.49) == "slept A.on_message"
    assert harness.update(0.01) == "A.exit C.enter"
    harness.fsm.change_state("A")
    assert "C.enter" not in harness.update(4.99) and harness.update(0.01) == "A.exit C.enter"


def test_added_after_edge_counts_from_entry_and_fired_edge_does_not_repeat(harness):
    old, new = harness.create_graph("A B"), harness.create_graph("A B")
    for graph in (old, new):
        graph.after("A", 0.1, None, action=lambda *_: harness.log.append("spent"))
    new.after("A", 1, "B")
    harness.start(old)
    assert harness.update(0.5) == "spent"
    assert (harness.replace(new), harness.update(0.49), harness.update(0.01)) == ("", "", "A.exit B.enter")


def test_history_cooldowns_previous_and_buffered_messages_are_migrated(harness):
    def build_graph(top_level, children):
        graph = harness.create_graph(top_level, P=children)
        graph.on("P", "out", "A", cooldown=1)
        graph.on("A", "back", History("P"))
        graph.buffer("out", 5)
        return graph

    harness.start(build_graph("P A", "x y"), "y")
    harness.fsm.send("out")
    harness.update(0.5)
    harness.replace(build_graph("B A P", "z y x"))
    assert harness.fsm.previous.name == "y"
    harness.fsm.send("back")
    buffered_message = harness.fsm.send("out")
    assert (harness.fsm.path, harness.replace(build_graph("P A", "y")), harness.update(0.49)) == (
        "P/y",
        "",
        "",
    )
    assert (harness.update(0.01), buffered_message.handled) == ("y.exit P.exit A.enter", True)


def test_overdue_edge_fires_when_replacement_removes_hold(harness):
    old, new = harness.create_graph("A B"), harness.create_graph("A B")
    for graph in (old, new):
        graph.after("A", 0.1, "B")
    old.hold("A", until=9)
    harness.start(old)
    harness.update(1)
    assert harness.replace(new) == "A.exit B.enter"


@pytest.mark.parametrize("edge_type", ["when", "always", "done"])
def test_idle_machine_fires_added_edge_that_is_enabled(harness, edge_type):
    new = harness.create_graph("P B", P="x")
    new.final("x")
    getattr(new, edge_type)("P", *[lambda owner: True] * (edge_type == "when"), "B")
    harness.start(harness.create_graph("P B", P="x"))
    harness.update(1)
    assert harness.replace(new) == "x.exit P.exit B.enter"


def test_paused_levels_are_migrated(harness):
    old, new = harness.create_graph("P Q Top", P="x y"), harness.create_graph("P Top", P="y")
    for graph in (old, new):
        graph.after("P", 1, "Top")
        graph.after("Top", 2, None, action=lambda *_: harness.log.append("ring"))
    harness.start(old)
    harness.update(0.5)
    harness.fsm.push_state("Top")
    assert harness.replace(new) == "x.exit y.enter y.pause"
    assert ([state.name for state in harness.fsm.stack], harness.update(2)) == (["P", "y"], "ring")
    harness.fsm.pop_state()
    assert harness.update(0.49) == "Top.exit P.resume y.resume"
    assert harness.update(0.01) == "y.exit P.exit Top.enter"


def test_standalone_machine_keeps_timers_if_added_to_world_during_migration():
    harness, world = ReplacementHarness(standalone=True), World()
    for id in range(100, 140):
        world.send(id, "later", delay=50)
    harness.get_state_class("y", enter=world.add)
    old, new = harness.create_graph("P Top", P="x"), harness.create_graph("P Top", P="y")
    for graph in (old, new):
        graph.after("Top", 2, None, action=lambda *_: harness.log.append("ring"))
    harness.start(old)
    harness.fsm.push_state("Top")
    assert harness.replace(new) == "x.exit y.enter y.pause"
    assert world.pending == 41
    world.update(2)
    assert (harness.log, world.pending) == (["ring"], 40)


def test_undeclared_state_stays_active_until_graph_becomes_strict(harness):
    harness.start(harness.create_graph("A"))
    harness.fsm.push_state(harness.get_state_class("Menu"))
    assert harness.replace(harness.create_graph("B")) == "A.exit B.enter B.pause"
    assert harness.replace(Graph("g", [harness.get_state_class("B")])) == "Menu.exit B.enter"


@pytest.mark.parametrize(
    ("requested_state", "expected_log"), [("B", "A.exit C.enter C.exit B.enter"), ("Gone", "A.exit C.enter")]
)
def test_change_state_in_exit_hook_resolves_in_new_graph(harness, requested_state, expected_log):
    harness.get_state_class("A", exit=lambda fsm: fsm.change_state(requested_state))
    harness.start(harness.create_graph("A Gone B"))
    assert harness.replace(harness.create_graph("C B")) == expected_log


def test_hook_may_replace_its_graph(harness):
    harness.get_state_class("B", enter=lambda fsm: fsm.graph.replace(harness.create_graph("C")))
    harness.start(harness.create_graph("A B"))
    harness.fsm.change_state("B")
    assert harness.update() == "A.exit B.enter B.exit C.enter"


def test_timers_of_frozen_machine_stay_suspended(harness):
    old, new = harness.create_graph("A B"), harness.create_graph("A B", B="x")
    for graph in (old, new):
        graph.after("A", 1, "B")
    harness.start(old)
    harness.fsm.freeze(1)
    assert (harness.replace(new), harness.update(1.99)) == ("", "")
    assert harness.update(0.01) == "A.exit B.enter x.enter"


def test_frozen_machine_fires_added_edge_when_freeze_ends(harness):
    new = harness.create_graph("A B")
    new.always("A", "B")
    harness.start(harness.create_graph("A B"))
    harness.fsm.freeze(1)
    assert (harness.replace(new), harness.update(0.9), harness.update(0.1)) == ("", "", "A.exit B.enter")


def test_machines_started_or_added_later_migrate_once_to_latest_graph():
    harness = ReplacementHarness(standalone=False)
    graph = harness.create_graph("A")
    idle, pooled, running = (StateMachine(graph=graph) for _ in range(3))
    running.start()
    graph.replace(harness.create_graph("B"))
    graph.replace(harness.create_graph("C"))
    harness.update()
    idle.start()
    harness.world.add(pooled)
    harness.world.add(running)
    assert harness.update() == "C.enter C.enter A.exit C.enter"


def test_exception_in_one_machine_does_not_stop_migration_of_others():
    harness = ReplacementHarness(standalone=False)
    harness.get_state_class("A", exit=lambda fsm: 1 / fsm.id)
    graph = harness.create_graph("A")
    machines = [harness.world.add(StateMachine(graph=graph)) for _ in range(2)]
    graph.replace(harness.create_graph("B"))
    with pytest.raises(ZeroDivisionError):
        harness.update()
    assert [fsm.path for fsm in machines] == ["B", "B"]


@dataclass
class Walk(State):
    speed: float
    interval: float = 0.0

    def update(self, owner, dt):
        owner.steps.append(self.speed)


class Count(State):
    shared = False

    def __init__(self, step):
        self.step, self.total = step, 0

    def update(self, owner, dt):
        self.total += self.step


class Walker(Entity):
    def __init__(self, graph):
        super().__init__(graph=graph)
        self.steps = []


def test_new_arguments_apply_to_active_states_and_unshared_data_is_preserved():
    def build_graph(number, interval):
        graph = Graph("walker", ["Both"])
        graph.nest("Both", [Walk(number, interval), Count(number)], parallel=True)
        return graph

    world, graph = World(), build_graph(1, 100)
    walker = world.add(Walker(graph))
    world.update(0.1)
    graph.replace(build_graph(5, 0))
    world.update(0.1)
    assert (walker.steps, walker.fsm.active[2].total, world.count(Walk)) == ([5], 6, 1)


def test_batch_keeps_members_after_replace():
    harness = ReplacementHarness(standalone=False)
    harness.get_state_class("A", update_batch=lambda batch, dt: harness.log.append(str(len(batch))))
    graph = harness.create_graph("A")
    for _ in range(3):
        harness.start(graph)
    assert harness.replace(harness.create_graph("P", P="A")) == "P.enter P.enter P.enter A.update_batch 3"


def create_walker_graph(speed, *extra_states):
    graph = Graph("saved walker", [*extra_states, Walk(speed), "Rest"], initial=Walk, strict=False)
    graph.after(Walk, speed, "Rest")
    return graph


SAVED_GRAPH = create_walker_graph(1)


def test_saves_load_across_replacements_and_profiler_records_migration():
    world = World()
    walker = world.add(Walker(SAVED_GRAPH))
    before = json.loads(json.dumps(world.snapshot()))
    SAVED_GRAPH.replace(create_walker_graph(2, "New"))
    assert pickle.loads(pickle.dumps(world))[walker.id].fsm.current.speed == 2
    world.update(0)
    walker.change_state("New")
    after = world.snapshot()

    SAVED_GRAPH.replace(create_walker_graph(3))
    with Profiler() as profiler:
        world.update(0)
    assert [(entry.source, entry.target, entry.cause) for entry in profiler.history(walker)] == [
        ("New", "Walk", "replace")
    ]
    SAVED_GRAPH.replace(create_walker_graph(4, "New"))
    world.restore(after)  # The snapshot is in "New", and the machine has not yet migrated to that graph.
    assert walker.fsm.path == "New"
    world.restore(before)
    world.update(1)
    assert walker.fsm.path == "Rest"


def test_rollback_to_checkpoint_before_replace_repeats_migration():
    harness = ReplacementHarness(standalone=False)
    old, new = harness.create_graph("A B"), harness.create_graph("P B", P="A")
    for graph in (old, new):
        graph.after("A", 1, "B")
    harness.start(old)
    before = harness.world.checkpoint()
    assert harness.replace(new) == "P.enter"
    after, checksum = harness.world.checkpoint(), harness.world.checksum()
    for checkpoint, expected_log in [(before, "P.enter"), (after, ""), (before, "P.enter")]:
        harness.world.rollback(checkpoint)
        assert harness.update(1) == f"{expected_log} A.exit P.exit B.enter".strip()
    harness.world.rollback(after)
    assert harness.world.checksum() == checksum


@pytest.mark.parametrize("save_format", ["snapshot", "pickle"])
def test_save_taken_immediately_after_replace_loads(harness, save_format):
    graph = Graph("saved at once", ["A"])
    harness.start(graph)
    graph.replace(Graph("edit", ["B"]))
    save_target = harness.fsm if harness.world is None else harness.world
    if save_format == "snapshot":
        save_target.restore(json.loads(json.dumps(save_target.snapshot())))
    assert (harness.fsm if save_format == "snapshot" else pickle.loads(pickle.dumps(harness.fsm))).path == "B"


def test_replace_keeps_name_copies_argument_and_rejects_invalid_graph():
    graph, other = Graph("mine", ["A"]), Graph("other", ["B", "C"], strict=False)
    graph.replace(other)
    other.on(ANY, "go", "C")
    assert (graph.name, graph.strict, graph.edges) == ("mine", False, ())
    with pytest.raises(GraphError, match="frozen"):
        graph.on(ANY, "go", "C")
    with pytest.raises(TypeError, match="takes a Graph"):
        graph.replace({"states": {}})
    with pytest.raises(GraphError, match="not declared"):
        graph.replace(Graph("broken", ["A"], initial="Z"))
    assert [state.name for state in graph.states] == ["B", "C"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_replace_with_identical_graph_changes_nothing(seed):
    scenario = generate_terminating_scenario(seed)
    reference, replaced = ScenarioRunner(scenario), ScenarioRunner(scenario)
    for step in scenario["steps"]:
        assert replaced.run_step(step) == reference.run_step(step)
        replaced.graph.replace(ScenarioRunner(scenario).graph)
        replaced.log = []
        replaced.fsm.update(0)
        assert replaced.log == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_enter_and_exit_calls_balance_across_random_replacements(seed):
    rng, world, activation_counts = random.Random(seed), World(), Counter()

    def make_counting_state(name):
        def enter(self, owner):
            activation_counts[name] += 1

        def exit(self, owner):
            activation_counts[name] -= 1

        return type(name, (State,), {"enter": enter, "exit": exit, "update": lambda *_: None})

    classes = {name: make_counting_state(name) for name in "abcd"}

    def build_graph():
        scenario = generate_terminating_scenario(rng.randrange(10**6))
        return Graph.from_dict(scenario["config"], ScenarioRunner(scenario).bindings | classes)

    graph, owner = build_graph(), ScenarioRunner(generate_terminating_scenario(0))
    fsm = world.add(StateMachine(owner, graph=graph))
    for _ in range(10):
        for _ in range(4):
            push = lambda: fsm.push_state("/" + rng.choice(graph.states).path)  # noqa: E731
            rng.choice([push, fsm.pop_state, fsm.revert, lambda: fsm.send(rng.choice("xyz"))])()
            world.update(0.005)
        graph.replace(build_graph())
        world.update(0)
        assert +activation_counts == Counter(
            state.name for state in fsm.active + fsm.stack if type(state) in classes.values()
        )
        assert [world.count(cls) for cls in classes.values()] == [fsm.is_in(cls) for cls in classes.values()]
        saved = json.loads(json.dumps(world.snapshot()))
        world.restore(saved)
        assert world.snapshot() == saved
    world.remove(fsm)
    assert not any(activation_counts.values()) and world.next_due is None


def test_restore_before_migration_runs_no_exit_or_enter(harness):
    graph = harness.create_graph("A B Gone")
    harness.start(graph)
    save_target = harness.fsm if harness.world is None else harness.world
    saved = save_target.snapshot()
    harness.fsm.change_state("Gone")
    snapshot_in_removed_state = save_target.snapshot()
    new = harness.create_graph("P B", P="A")
    new.after("A", 1, "B")
    graph.replace(new)
    harness.log.clear()

    with pytest.raises(SnapshotError, match="Gone"):
        save_target.restore(snapshot_in_removed_state)
    assert (harness.fsm.path, harness.log) == ("Gone", [])
    save_target.restore(saved)
    assert (harness.fsm.path, harness.update(0.5)) == ("P/A", "")
    assert harness.update(0.5) == "A.exit P.exit B.enter"


def test_restore_before_migration_keeps_state_data_timers_and_freeze(harness):
    class Counting(State):
        shared = False

        def __init__(self, **attributes):
            vars(self).update(attributes)

    first = Counting(count=0)
    graph = Graph("g", ["Other", first], strict=False)
    harness.start(graph, first)
    fsm, save_target = harness.fsm, harness.fsm if harness.world is None else harness.world
    fsm.current.count = 5
    fsm.set_timer("ring", 1, fsm)
    fsm.freeze(1)
    saved = save_target.snapshot()
    new, received = Graph("g", ["Other", Counting(count=0, step=2)], strict=False), []
    new.on("Counting", "ring", "Other", action=lambda _, msg: received.append(msg.data))
    graph.replace(new)

    save_target.restore(saved)
    assert (vars(fsm.current), fsm.frozen) == ({"count": 5, "step": 2}, True)
    harness.update(2)
    assert (fsm.path, received) == ("Other", [fsm])
    fsm.stop()
    fsm.start()
    assert (fsm.path, fsm.current.step) == ("Counting", 2)


class UnsharedCounter(State):
    shared = False
    count = 0


@pytest.mark.parametrize("exits_state", [False, True])
def test_snapshot_distinguishes_undeclared_and_declared_unshared_states(exits_state):
    world, including_graph = World(), Graph("g", ["Idle"], strict=False)
    for name in "ab":
        including_graph.include(name, Graph("inner", [UnsharedCounter]))
    fsm = world.add(StateMachine(graph=Graph("g", ["Idle"], strict=False)))
    fsm.change_state(UnsharedCounter)
    undeclared_state, undeclared_state.count = fsm.current, 1
    fsm.change_state("Idle")
    fsm.graph.replace(including_graph)
    world.update(0)
    fsm.change_state("a/UnsharedCounter")
    declared_state, declared_state.count = fsm.current, 2
    if exits_state:
        fsm.change_state("Idle")
    saved, checksum = json.loads(json.dumps(world.snapshot())), world.checksum()
    undeclared_state.count = declared_state.count = 9
    world.restore(saved, {fsm.id: fsm})
    assert (undeclared_state.count, declared_state.count, world.checksum()) == (1, 2, checksum)
