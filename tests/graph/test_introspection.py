"""`fsm.explain`, `fsm.can_take` and `fsm.timers`."""

import json
import math
import random
import sys

import pytest

from fsmcore import ANY, Best, Choice, Entity, Graph, Profiler, State, StateMachine, Swarm, World, sleep


class Hero(Entity):
    hp: float = 10.0
    landed: bool = False


def is_dead(hero):
    return hero.hp <= 0


def is_heavy(hero, msg):
    return msg.data > 5


def spawn_hero(graph):
    world = World()
    return world, world.add(Hero(graph=graph))


def get_edge_reasons(entity):
    return [(status.trigger, status.open, status.reason) for status in entity.fsm.explain()]


def test_explain_reports_each_constraint_with_remaining_time():
    graph = Graph("hero", ["Stand", "Roll", "Hurt"])
    line = sys._getframe().f_lineno + 1
    graph.on(["Stand", "Roll"], "dodge", "Roll", cooldown=1.0)
    graph.on("Roll", "rise", "Stand", not_before=0.5)
    graph.on(ANY, "hit", "Hurt", force=True)
    graph.after("Roll", 0.2, "Stand")
    graph.hold("Roll", until=0.4)
    world, hero = spawn_hero(graph)
    world.send(hero, "dodge")
    world.update(0.25)
    assert get_edge_reasons(hero) == [
        ("dodge", False, "cooling down, 0.75 s left; held by Roll, 0.15 s left"),
        ("rise", False, "too early, 0.25 s left; held by Roll, 0.15 s left"),
        ("after 0.2 s", False, "held by Roll, 0.15 s left"),
        ("hit", True, "waits for its message"),
    ]
    first = hero.fsm.explain()[0]
    assert (first.source, first.target, first.where) == ("Roll", "Roll", f"{__file__}:{line}")
    assert [hero.fsm.can_take(kind) for kind in ("dodge", "rise", "hit", "hti")] == [
        False,
        False,
        True,
        False,
    ]


def test_explain_evaluates_guards_conditions_and_weights():
    graph = Graph("hero", ["Stand", "Dead"])
    graph.when("Stand", is_dead, "Dead")
    graph.when("Stand", lambda hero: hero.mana, "Dead")
    graph.on("Stand", "hit", "Dead", guard=is_heavy)
    graph.on("Stand", "pick", Choice({"Dead": lambda hero: hero.hp - 10, "Stand": 0}))
    graph.on("Stand", "rank", Best({"Dead": 1, "Stand": 0}))
    graph.after("Stand", 1, "Dead", guard=lambda hero, msg: hero.landed)
    graph.allow("Stand", "Dead")
    world, hero = spawn_hero(graph)
    edge_reasons = get_edge_reasons(hero)
    assert edge_reasons[0] == ("when is_dead", False, "condition is_dead is false")
    assert not edge_reasons[1][1] and edge_reasons[1][2].startswith(
        "condition hero.mana raised AttributeError"
    )
    assert edge_reasons[2][1] and edge_reasons[2][2].startswith(
        "guard is_heavy decides; with no data it raised TypeError"
    )
    assert edge_reasons[3:] == [
        ("pick", False, "no weight is above 0"),
        ("rank", True, "waits for its message"),
        ("after 1 s", False, "guard hero.landed is false"),
        ("allow", True, "waits for change_state"),
    ]
    assert hero.fsm.explain()[3].target == "Dead | Stand"
    assert hero.fsm.can_take("hit", 6) and not hero.fsm.can_take("hit", 5) and not hero.fsm.can_take("pick")
    with pytest.raises(TypeError):
        hero.fsm.can_take("hit")
    hero.mana = 0
    world.update(2)
    assert get_edge_reasons(hero)[5] == ("after 1 s", False, "its time has passed, and it was not taken")


def test_explain_lists_inner_edges_first_and_only_blocking_holds():
    melee = Graph("melee", ["Chase", "Swing"])
    melee.on("Chase", "near", "Swing")
    melee.on(ANY, "parry", "Swing")
    graph = Graph("hero", ["Dead"])
    graph.include("Melee", melee)
    graph.on("Melee", "die", "Dead")
    graph.allow("Dead", "Melee")
    graph.hold("Melee", until=lambda hero: hero.landed)
    _, hero = spawn_hero(graph)
    hero.change_state("Melee")
    assert [(status.source, status.target, status.reason) for status in hero.fsm.explain()] == [
        ("Melee/Chase", "Melee/Swing", "waits for its message"),
        ("Melee/ANY", "Melee/Swing", "waits for its message"),
        ("Melee", "Dead", "held by Melee until hero.landed"),
    ]


def test_explain_reports_paused_hold_and_freeze():
    graph = Graph("hero", ["Roll", "Menu", "Dead"], strict=False)
    graph.on(ANY, "die", "Dead")
    graph.on("Menu", "ping", None)
    graph.hold("Roll", until=1)
    world, hero = spawn_hero(graph)
    hero.fsm.push_state("Menu")
    world.update(5)
    assert get_edge_reasons(hero)[1] == ("die", False, "held by Roll, which is paused")
    assert hero.fsm.can_take("ping")
    hero.fsm.freeze(0.5)
    assert get_edge_reasons(hero)[0] == ("ping", False, "frozen, 0.5 s left") and not hero.fsm.can_take(
        "ping"
    )


def test_explain_reports_why_machine_has_no_edges():
    graph = Graph("hero", ["Dead"])
    graph.final("Dead")
    graph.on(ANY, "revive", "Dead")
    world, hero = spawn_hero(graph)
    assert "final state" in str(hero.fsm.explain()) and not hero.fsm.can_take("revive")
    world.remove(hero)
    assert "removed" in str(hero.fsm.explain()) and list(hero.fsm.explain()) == []
    standalone = StateMachine()
    assert (
        "no graph" in str(standalone.explain()) and not standalone.can_take("x") and standalone.timers == []
    )


def test_explain_table_is_aligned_and_escapes_control_characters():
    graph = Graph("hero", ["Stand", "巡逻"])
    graph.on("Stand", "a\x1b[2J", "巡逻")
    lines = str(spawn_hero(graph)[1].fsm.explain()).splitlines()
    assert lines[:2] == [
        "entity 0 (Hero): in Stand",
        "  from   trigger   to    open  reason                 where",
    ]
    assert lines[2].startswith(
        r"  Stand  a\x1b[2J  巡逻  yes   waits for its message  test_introspection.py:"
    )


class Cook(State):
    def enter(self, hero):
        hero.fsm.set_timer("stir", 1.0, repeat=True)

    async def run(self, hero):
        await sleep(3)


def test_timers_report_remaining_time_on_local_clock():
    graph = Graph("cook", [Cook, "Menu"], strict=False)
    graph.after(Cook, 2, "Menu")
    graph.after("Menu", 9, Cook)
    world, hero = spawn_hero(graph)
    world.send(hero, "delayed", delay=1)
    hero.fsm.time_scale = 0.5
    world.update(0.5)
    expected = [
        ("timer", "stir", "Cook", 0.75, 1.0, False),
        ("after", 2, "Cook", 1.75, None, False),
        ("sleep", 3, "Cook", 2.75, None, False),
    ]
    assert hero.fsm.timers == expected
    hero.fsm.freeze(1)
    world.update(1)
    assert hero.fsm.timers == expected
    hero.fsm.push_state("Menu")
    world.update(2)
    assert hero.fsm.timers == [
        ("after", 9, "Menu", 8, None, False),
        *[(*timer[:5], True) for timer in expected],
    ]


def create_random_graph(rng, for_swarm):
    names = ["A", "B", "C", "D", "E"]
    graph = Graph("random", names[:2] if (nested := rng.random() < 0.5) else names)
    if nested:
        graph.nest("B", names[2:])
    for _ in range(12):
        source = rng.choice([*names, ANY])
        edge_options = {} if source is ANY else {"not_before": rng.choice([0, 0, 0.3])}
        if not for_swarm:
            edge_options |= {"cooldown": rng.choice([0, 0.5, math.inf]), "force": rng.random() < 0.2}
        guard = rng.choice([None, lambda hero, msg: hero.fsm.random() < 2, lambda hero, msg: hero.hp > 5])
        graph.on(source, rng.choice("xyz"), rng.choice(names), guard=guard, **edge_options)
    graph.after(rng.choice(names), 0.25, rng.choice(names), not_before=rng.choice([0, 0.45]))
    if not for_swarm:
        graph.hold(rng.choice(names), until=0.35)
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_can_take_predicts_send_without_side_effects(seed):
    rng = random.Random(seed)
    world, hero = spawn_hero(create_random_graph(rng, False))
    with Profiler(world):
        for _ in range(40):
            hero.hp, kind, checksum = rng.choice([0, 10]), rng.choice("xyz"), world.checksum()
            predicted, statuses, timers = hero.fsm.can_take(kind), list(hero.fsm.explain()), hero.fsm.timers
            assert world.checksum() == checksum
            world.restore(json.loads(json.dumps(world.snapshot())))
            assert (list(hero.fsm.explain()), hero.fsm.timers) == (statuses, timers)
            assert predicted == any(status.open for status in statuses if status.trigger == kind)
            assert predicted == world.send(hero, kind).handled
            world.update(0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_explain_is_equal_for_swarm_member_and_entity(seed):
    pytest.importorskip("numpy")
    rng = random.Random(seed)
    graph = create_random_graph(rng, True)
    world, hero = spawn_hero(graph)
    member = world[Swarm(world, Hero, graph, capacity=4, compiled=False).spawn(2)[1]]
    member.fsm.random()
    for _ in range(40):
        hero.hp = member.hp = rng.choice([0, 10])
        checksum = world.checksum()
        assert list(member.fsm.explain()) == list(hero.fsm.explain())
        assert world.checksum() == checksum
        world.send_many([hero.id, member.id], rng.choice("xyz"))
        world.update(0.1)
    world.remove(member)
    assert str(member.fsm.explain()) == "member 2 (Hero): removed"


def test_explain_names_higher_priority_condition_with_active_target():
    conditions = {"hurt": True}

    def is_hurt(owner):
        return conditions["hurt"]

    graph = Graph("mood", ["Flee", "Eat"])
    graph.when(ANY, is_hurt, "Flee")
    graph.when(ANY, lambda owner: True, "Eat")
    fsm = StateMachine(graph=graph)
    fsm.start()
    fsm.update(0.1)
    assert (fsm.path, *fsm.explain()[1][3:5]) == (
        "Flee",
        False,
        "outranked by when is_hurt, whose target is active",
    )
    conditions["hurt"] = False
    assert fsm.explain()[1].open


def test_always_edge_reports_when_it_is_next_evaluated():
    graph = Graph("hero", ["Alive", "Dead"])
    graph.always("Alive", "Dead", guard=lambda owner, msg: owner["hp"] <= 0)
    fsm = StateMachine({"hp": 1}, graph=graph)
    fsm.start()
    fsm.owner["hp"] = -9
    fsm.update(1)
    [status] = fsm.explain()
    assert status.reason == 'waits for the next transition or message; guard owner["hp"] <= 0 is true'
    fsm.send("ping")
    assert fsm.path == "Dead"
