"""The entities, states and graphs of the API fuzzer. Every hook and guard can run nested operations."""

from collections import Counter
from dataclasses import dataclass

from fsmcore import ANY, Best, Choice, Entity, Graph, History, State, receive


class InjectedError(Exception):
    pass


@dataclass(frozen=True)
class Payload:
    """Message data whose finalizer runs nested operations, for example while the core cancels a message."""

    serial: int | None
    created_at: int
    fuzzer = None  # Each fuzzer sets this on its own subclass.

    def __del__(self):
        # A saved payload may be in a reference cycle, so the time of its finalization is not deterministic.
        if self.created_at > self.fuzzer.saved_at:
            self.fuzzer.call_and_log_errors(self.fuzzer.run_nested_operations, None, 8)


class Unit(Entity):
    was_frozen = False

    def __init__(self, fuzzer, **options):
        super().__init__(**options)
        self.fuzzer, self.entry_counts = fuzzer, Counter()

    def count_entered_states(self):
        """Count by name the states that the machine reports as entered and not yet exited."""
        fsm = self.fsm
        states = [*fsm.active, *fsm.stack, fsm.global_state if fsm.running else None]
        # A state that is declared only by name has no hooks to count its entries.
        return Counter(state.name for state in states if isinstance(state, FuzzedState))

    def handle_message(self, msg):
        self.fuzzer.record_outcome(msg, "delivered", self)
        self.fuzzer.expect(not self.fsm.frozen, "a message was delivered to a frozen machine")
        self.fuzzer.run_nested_operations(self)
        return False


class FuzzedState(State):
    restart_on_load = True

    def enter(self, unit):
        unit.entry_counts[self.name] += 1
        self.run_hook(unit, "enter")

    def exit(self, unit):
        try:
            self.run_hook(unit, "exit")
        finally:
            unit.entry_counts[self.name] -= 1

    def run_hook(self, unit, name):
        unit.fuzzer.log.append((self.name, name, unit.fuzzer.world.frame))
        unit.fuzzer.check_clock()
        unit.fuzzer.expect(
            unit.entry_counts[self.name] > 0, f"{self.name}.{name} ran outside its enter and exit"
        )
        unit.fuzzer.run_nested_operations(unit)

    def restored(self, unit):
        unit.fuzzer.restore_model()
        self.run_hook(unit, "restored")

    def pause(self, unit):
        self.run_hook(unit, "pause")

    def resume(self, unit):
        self.run_hook(unit, "resume")

    def on_message(self, unit, msg):
        self.run_hook(unit, "on_message")
        return unit.fuzzer.random.random() < 0.3


def update(self, unit, dt):
    unit.fuzzer.expect(dt >= 0 and not unit.fsm.frozen, "a frozen machine was updated")
    self.run_hook(unit, "update")


def update_batch(self, batch, dt):
    for unit in batch.owners[:3]:
        unit.fuzzer.run_nested_operations(unit)
    unit.fuzzer.log.append((list(batch.ids), len(list(batch.owners))))


async def run(self, unit):
    try:
        while unit.fuzzer.random.random() < 0.8:
            self.run_hook(unit, "run")
            await unit.fuzzer.pick_awaitable(receive(timeout=0.2))
    finally:
        self.run_hook(unit, "finally")


STATE_ATTRIBUTES = {
    "Idle": {},
    "Walk": {"update": update},
    "Fall": {"fixed_update": update},
    "Think": {"update": update, "interval": 0.07},
    "Unshared": {"update": update, "shared": False},
    "Batched": {"update_batch": update_batch},
    "Cast": {"run": run},
    "Body": {"update": update},
    "Legs": {"run": run},
    "Arms": {"update_batch": update_batch},
    "Done": {},
}


class GraphBuilderMixin:
    """The methods of `ApiFuzzer` that build graphs."""

    def evaluate_random_guard(self, unit, msg=None):
        self.run_nested_operations(unit, 10)
        return self.random.random() < 0.3

    def build_flat_graph(self):
        graph = Graph(
            "flat", [self.states[name] for name in ("Idle", "Walk", "Cast", "Batched")], strict=False
        )
        graph.on("Idle", "a", "Cast", guard=self.evaluate_random_guard, action=self.evaluate_random_guard)
        graph.after("Walk", 0.1, "Batched", guard=self.evaluate_random_guard)
        graph.when("Batched", self.evaluate_random_guard, "Idle")
        graph.done("Cast", "Walk")
        graph.on(ANY, "b", "Walk")
        return graph

    def build_nested_graph(self):
        def get_states(*names):
            return [self.states[name] for name in names]

        graph = Graph("nested", get_states("Body", "Idle"), strict=False)
        graph.nest("Body", get_states("Legs", "Arms"), parallel=True)
        graph.nest("Legs", get_states("Walk", "Fall", "Done"))
        graph.nest("Arms", get_states("Cast", "Batched", "Think"))
        graph.final("Done")
        graph.on("Walk", "a", "Fall", action=self.evaluate_random_guard)
        graph.on("Cast", "a", "Batched", guard=self.evaluate_random_guard)
        graph.on("Body", "c", "Idle")
        graph.after("Fall", 0.1, "Done")
        graph.done("Legs", "Walk", guard=self.evaluate_random_guard)
        graph.when("Batched", self.evaluate_random_guard, "Think")
        graph.on(ANY, "b", History("Body", deep=True), reenter=True)
        graph.after("Idle", 0.05, History("Body"))
        return graph

    def pick_weight(self, unit):
        self.run_nested_operations(unit, 10)
        return self.random.choice([0, 0.05, 0.2])

    def build_combat_graphs(self):
        """Return a flat graph with edge constraints, and a graph that includes it twice."""
        idle, walk, cast, unshared = (self.states[name] for name in ("Idle", "Walk", "Cast", "Unshared"))
        combat = Graph("combat", [idle, walk, cast, unshared, "decide"], strict=False)
        combat.on([idle, walk], "a", cast, cooldown=0.3, action=self.evaluate_random_guard)
        combat.on(cast, "buffered", unshared, not_before=0.1, guard=self.evaluate_random_guard)
        combat.on(ANY, "b", walk, force=True)
        combat.buffer("buffered", 0.25)
        combat.hold(cast, until=0.15)
        combat.hold(unshared, until=self.evaluate_random_guard)
        combat.after([walk, unshared], self.pick_weight, "decide")
        combat.done(cast, "decide")
        combat.when(
            idle,
            self.evaluate_random_guard,
            Best({walk: self.pick_weight, unshared: self.pick_weight}),
            cooldown=0.2,
        )
        combat.always("decide", Choice({idle: 1, cast: self.pick_weight}), guard=self.evaluate_random_guard)
        combat.after("decide", 0.1, idle)
        boss = Graph("boss", ["calm"], strict=False)
        boss.include("melee", combat)
        boss.include("ranged", combat)
        boss.always("calm", Choice({"melee": 1, "ranged/Walk": 1}), not_before=0.05)
        boss.on("melee", "c", "ranged", cooldown=0.5)
        boss.after("ranged", 0.4, "calm")
        return combat, boss

    def build_loaded_graph(self):
        """Load a graph from a randomized config, so that replacing one with another changes the structure."""
        choose = self.random.choice
        legs = {
            "Walk": {"on": {"a": {"target": choose(["Unshared", "#loaded.Idle"]), "actions": "guard"}}},
            "Unshared": {"after": {choose(["50", "weight"]): [{"target": "Walk", "guard": "guard"}, "Done"]}},
            choose(["Fall", "Cast"]): {"meta": {"hold": 0.1, "when": {"target": "Walk", "guard": "guard"}}},
            "Done": {"type": "final"},
            "back": {"type": "history"},
        }
        arms = {name: {"entry": "guard"} for name in self.random.sample(["Batched", "Think", "Cast"], 2)}
        regions = {"Legs": {"states": legs, "onDone": ".Walk"}, choose(["Arms", "Hands"]): {"states": arms}}
        states = {
            "Body": {"type": choose(["parallel", "compound"]), "states": regions, "exit": "guard"},
            "Idle": {
                "on": {"buffered": {"target": "Body.Legs.back", "meta": {"not_before": 0.1}}},
                "always": {"guard": "guard", "meta": {"choice": {"Body": "weight"}, "cooldown": 0.2}},
            },
        }
        config = {
            "id": "loaded",
            "states": states,
            "on": {"c": ".Idle"},
            "meta": {"buffer": {"buffered": 0.3}},
        }
        return Graph.from_dict(
            config, self.states | {"guard": self.evaluate_random_guard, "weight": self.pick_weight}
        )

    def build_random_graph(self):
        builders = (
            self.build_flat_graph,
            self.build_nested_graph,
            self.build_loaded_graph,
            self.build_loaded_graph,
        )
        return self.random.choice([*builders, lambda: self.random.choice(self.build_combat_graphs())])()
