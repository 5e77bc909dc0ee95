"""`time_in`, `revert` and timers in one parallel region are not affected by the other regions."""

import copy
import json
from random import Random

import pytest
from graph_harness import make_body_harness

from fsmcore import Entity, Graph, Push, State, StateMachine, World, sleep


class Scripted(State):
    """A state that calls `msg.data(owner)` if `msg.kind` is its name, and records any other message."""

    def __init__(self, name):
        self.name = name

    def on_message(self, owner, msg):
        if msg.kind == self.name:
            msg.data(owner)
            return True
        owner.received.append((self.name, msg.kind))


class Hero(Entity):
    def __init__(self, graph, **options):
        self.received = []
        super().__init__(graph=graph, **options)


def create_graph(weapon_states=("Ready", "Reload", "Aim")):
    graph = Graph("hero", [Scripted("Alive"), "Menu"], strict=False)
    graph.nest("Alive", [Scripted("Movement"), Scripted("Weapon")], parallel=True)
    graph.nest("Movement", [Scripted(name) for name in ("Idle", "Run", "Dash")])
    graph.nest("Weapon", [Scripted(name) for name in weapon_states])
    graph.on("Alive", "menu", Push("Menu"))
    return graph


def create_hero(graph=None, **options):
    return World().add(Hero(graph or create_graph(), **options))


def call_in_hook(hero, state_name, function):
    results = []
    hero.world.send(hero, state_name, lambda owner: results.append(function(owner)))
    hero.received.clear()
    return results[0]


def get_leaves(hero):
    return [state.name for state in hero.fsm.active][2::2]


def test_time_in_measures_leaf_of_hook_region():
    hero = create_hero()
    for state_name in ("Run", "Reload"):
        hero.world.update(1)
        hero.change_state(state_name)
    hero.world.update(2)
    times = {
        name: call_in_hook(hero, name, lambda owner: owner.fsm.time_in()) for name in get_active_names(hero)
    }
    assert times == {"Alive": 3, "Movement": 3, "Run": 3, "Weapon": 2, "Reload": 2}
    assert hero.fsm.time_in() == 3
    assert call_in_hook(hero, "Reload", lambda owner: owner.change_state("Aim") or owner.fsm.time_in()) == 0


def get_active_names(hero):
    return [state.name for state in hero.fsm.active]


def test_time_in_uses_region_of_guard_condition_and_coroutine():
    times = []

    async def run(self, fsm):
        await sleep(1)
        times.append(fsm.time_in())

    harness = make_body_harness(overrides={"Block": {"run": run}}, strict=False)
    harness.graph.when("Block", lambda fsm: times.append(fsm.time_in()), "Rest")
    harness.graph.on("Block", "go", "Rest", guard=lambda fsm, msg: times.append(fsm.time_in()))
    harness.start()
    harness.update(5)
    harness.change_state("Block")
    harness.update(2)
    harness.send("go")
    assert times == [1, 2, 2]


def test_revert_changes_only_region_of_hook():
    hero = create_hero()
    for state_name in ("Aim", "Reload", "Reload", "Run", "Dash"):
        hero.change_state(state_name)
    assert call_in_hook(hero, "Reload", Hero.revert) and get_leaves(hero) == ["Dash", "Aim"]
    assert call_in_hook(hero, "Movement", Hero.revert) and get_leaves(hero) == ["Run", "Aim"]
    assert call_in_hook(hero, "Weapon", Hero.revert) and get_leaves(hero) == ["Run", "Reload"]
    assert hero.revert() and get_leaves(hero) == ["Run", "Aim"]


def test_revert_returns_false_in_region_that_has_not_changed():
    hero = create_hero()
    hero.change_state("Run")
    assert call_in_hook(hero, "Ready", Hero.revert) is False
    assert get_leaves(hero) == ["Run", "Ready"]


def test_revert_in_initial_leaf_returns_to_state_before_parallel_state():
    hero = create_hero(initial="Menu")
    hero.change_state("Alive")
    hero.change_state("Run")
    assert call_in_hook(hero, "Ready", Hero.revert) and hero.fsm.path == "Menu"


def test_deferred_revert_uses_region_of_hook():
    harness = make_body_harness(
        overrides={"Block": {"enter": lambda fsm: [fsm.change_state("Walk"), fsm.revert()]}}, strict=False
    )
    harness.start()
    assert (
        harness.change_state("Block") == "Rest.exit Block.enter Stand.exit Walk.enter Block.exit Rest.enter"
    )


def push_and_pop(world):
    world.send(0, "menu")
    world.restore(json.loads(json.dumps(world.snapshot())))
    world[0].fsm.pop_state()


def roll_back(world):
    checkpoint = world.checkpoint()
    world[0].change_state("Menu")
    world.rollback(checkpoint)


def restore_into_new_world(world):
    hero = create_hero(world[0].fsm.graph)
    hero.world.restore(json.loads(json.dumps(world.snapshot())))
    return hero.world


def replace_graph(world):
    world[0].fsm.graph.replace(create_graph(["Extra", "Aim", "Reload", "Ready"]))
    world.update(0)


LOAD_FUNCTIONS = [push_and_pop, roll_back, restore_into_new_world, copy.deepcopy, replace_graph]


@pytest.mark.parametrize("load", LOAD_FUNCTIONS)
def test_region_previous_survives_restore_rollback_copy_and_replace(load):
    hero = create_hero()
    for state_name in ("Aim", "Reload", "Run"):
        hero.change_state(state_name)
    hero = (load(hero.world) or hero.world)[0]
    assert call_in_hook(hero, "Reload", Hero.revert) and get_leaves(hero) == ["Run", "Aim"]


def test_region_previous_is_dropped_if_removed_from_graph():
    hero = create_hero()
    for state_name in ("Aim", "Reload", "Run"):
        hero.change_state(state_name)
    loaded = create_hero(create_graph(["Ready", "Reload"]))
    loaded.world.restore(json.loads(json.dumps(hero.world.snapshot())))
    hero.fsm.graph.replace(loaded.fsm.graph)
    hero.world.update(0)
    assert [call_in_hook(entity, "Reload", Hero.revert) for entity in (hero, loaded)] == [False, False]


def test_save_without_region_previous_derives_it_from_machine():
    hero = create_hero()
    hero.change_state("Run")
    snapshot = json.loads(json.dumps(hero.world.snapshot()))
    for activation in snapshot["machines"][0]["active"]:
        activation.pop("previous", None)
    hero.world.restore(snapshot)
    assert [call_in_hook(hero, name, Hero.revert) for name in ("Ready", "Run")] == [False, True]


def test_checksum_covers_region_previous():
    def compute_checksum(*state_names):
        hero = create_hero()
        for state_name in state_names:
            hero.change_state(state_name)
        return hero.world.checksum()

    assert compute_checksum("Aim", "Reload", "Run") != compute_checksum("Reload", "Run")
    assert compute_checksum("Aim", "Ready", "Reload", "Run") == compute_checksum("Reload", "Run")


@pytest.mark.parametrize(
    ("owner_name", "expected"),
    [
        ("Idle", "Idle Movement Alive Global"),
        ("Ready", "Ready Weapon Alive Global"),
        ("Weapon", "Ready Weapon Alive Global"),
        ("Alive", "Idle Movement Alive Ready Weapon Global"),
        ("Global", "Idle Movement Alive Ready Weapon Global"),
    ],
)
def test_timer_skips_sibling_regions_of_its_state(owner_name, expected):
    hero = create_hero(global_state=Scripted("Global"))
    call_in_hook(hero, owner_name, lambda owner: owner.fsm.set_timer("tick", 1, repeat=True))
    hero.world.update(2)
    assert [name for name, _ in hero.received] == expected.split() * 2


def test_timer_set_after_change_belongs_to_new_leaf_of_region():
    hero = create_hero()
    call_in_hook(hero, "Ready", lambda owner: [owner.change_state("Aim"), owner.fsm.set_timer("tick", 1)])
    assert [timer.state for timer in hero.fsm.timers] == ["Alive/Weapon/Aim"]


@pytest.mark.parametrize("load", [lambda world: None, *LOAD_FUNCTIONS])
def test_buffered_timer_skips_sibling_regions(load):
    hero = create_hero()
    hero.fsm.buffer("tick", 10)
    hero.fsm.set_timer("tick", 1, state="Ready")
    hero.world.update(1)
    hero = (load(hero.world) or hero.world)[0]
    hero.received.clear()
    hero.change_state("Run")
    hero.change_state("Aim")
    assert hero.received == [("Aim", "tick")]


def test_parallel_state_from_config_handles_timer_of_first_region():
    config = {
        "states": {
            "Alive": {"type": "parallel", "on": {"tick": "Dead"}, "states": {"First": {}, "Second": {}}},
            "Dead": {},
        }
    }
    fsm = StateMachine(graph=Graph.from_dict(config))
    fsm.start()
    fsm.set_timer("tick", 1, state="First")
    fsm.update(1)
    assert fsm.path == "Dead"


@pytest.mark.parametrize("seed", range(10))
def test_random_region_behaves_as_machine_without_siblings(seed):
    random, hero = Random(seed), create_hero()
    regions = [("Idle", "Run", "Dash"), ("Ready", "Reload", "Aim")]
    references = [
        hero.world.add(Hero(Graph("reference", [Scripted(name) for name in names], strict=False)))
        for names in regions
    ]
    for _ in range(100):
        index = random.randrange(2)
        target, delay = random.choice(regions[index]), random.randrange(1, 4)
        function = random.choice(
            [
                Hero.revert,
                lambda owner: owner.fsm.time_in(),
                lambda owner, target=target: owner.change_state(target),
                lambda owner, delay=delay: owner.fsm.set_timer("tick", delay).time,
            ]
        )
        leaf = get_leaves(hero)[index]
        assert call_in_hook(hero, leaf, function) == call_in_hook(references[index], leaf, function)
        references[1 - index].received.clear()
        hero.world.update(random.randrange(2))
        assert get_leaves(hero) == [reference.fsm.path for reference in references]
        for names, reference in zip(regions, references, strict=True):
            assert [entry for entry in hero.received if entry[0] in names] == reference.received
