"""Source code for every public call and its plain Python equivalent, which test_public_api.py times.

`per_entity` runs for each entity of a new random sample of the scenario, bound to `agent` with id `i`. Then
`once` runs, with the sample's ids in `sample_ids`. `before` and `after` are not timed. Where the variants
differ, the source is a pair: (fsmcore, plain Python). A call must leave its scenario usable by the next call,
and both variants must assign the same `result`, if any.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from benchmarks.support import combat_scenarios, scenarios

Source: TypeAlias = str | tuple[str, str]


@dataclass
class Call:
    name: str
    per_entity: Source = ""
    once: Source = ""
    before: Source = ""
    after: Source = ""
    calls_per_entity: int = 1  # The number of API calls for each sampled entity.
    distinct: bool = False  # If true, the sample is drawn without replacement.
    covers_all_entities: bool = False  # If true, `once` processes every entity and is timed per entity.


def make_toggle_call(
    name: str, fsmcore_source: str, baseline_source: str = "", states: Sequence[str] = "ba"
) -> Call:
    """Return a `Call` that runs its source twice, with `{0}` replaced by each of the two `states`."""
    sources = (
        "\n".join(map(source.format, states))
        for source in (fsmcore_source, baseline_source or fsmcore_source)
    )
    return Call(name, tuple(sources), calls_per_entity=2)


def make_query_call(name: str, fsmcore_source: str, baseline_source: str = "") -> Call:
    return Call(name, (f"result = {fsmcore_source}", f"result = {baseline_source or fsmcore_source}"))


DELIVER_SOURCE = ("world.update(2.0)", "world.advance(2.0)")
RE_ADD_SOURCE = "for i, agent in sample: world.add(agent, i)"

CALLS: dict[Callable[..., scenarios.Namespace], list[Call]] = {
    scenarios.build_flat_machines: [
        make_query_call("world.get(id)", "world.get(i)"),
        make_query_call("world[id]", "world[i]", "world.entities[i]"),
        make_query_call("id in world", "i in world", "i in world.entities"),
        make_query_call("len(world)", "len(world)", "len(world.entities)"),
        make_query_call("world.time", "world.time"),
        make_query_call("world.pending", "world.pending", "len(world.heap)"),
        make_query_call("fsm.current", "agent.fsm.current"),
        make_query_call("fsm.owner", "agent.fsm.owner"),
        make_query_call("fsm.is_in", "agent.fsm.is_in(A)", "isinstance(agent.fsm.current, A)"),
        Call(
            "fsm.time_in",
            ("result = agent.fsm.time_in()", "result = world.time - agent.entered"),
            before="for i, agent in sample: agent.entered = 0.0",
        ),
        make_query_call("Entity.id", "agent.id"),
        make_query_call("Entity.world", "agent.world is world"),
        make_query_call("services.get", "services.get(A)", "states_by_name['A']"),
        Call(
            "iteration",
            once=("for result in world: pass", "for result in world.entities.values(): pass"),
            covers_all_entities=True,
        ),
        Call(
            "world.count",
            once=(
                "result = world.count(a)",
                "result = len([1 for fsm in world.machines.values() if fsm.current is a])",
            ),
            covers_all_entities=True,
        ),
        Call(
            "world.in_state",
            once=(
                "result = len(world.in_state(a))",
                "result = len([fsm.owner for fsm in world.machines.values() if fsm.current is a])",
            ),
            covers_all_entities=True,
        ),
        make_toggle_call("change_state to a class", "agent.fsm.change_state({0})"),
        make_toggle_call("Entity.change_state", "agent.change_state({0})"),
        Call(
            "change_state, then revert", "agent.fsm.change_state(b)\nagent.fsm.revert()", calls_per_entity=2
        ),
        Call("Entity.change_state, then revert", "agent.change_state(b)\nagent.revert()", calls_per_entity=2),
        Call(
            "stop and start",
            ("agent.fsm.stop()\nagent.fsm.start(a)", "agent.fsm.stop()\nagent.fsm.start()"),
            calls_per_entity=2,
        ),
        make_toggle_call(
            "setting global_state",
            "agent.fsm.global_state = {0}",
            "agent.fsm.set_global_state({0})",
            ("b", "None"),
        ),
        Call(
            "change_states",
            once=(
                "world.change_states(sample_ids, b)\nworld.change_states(sample_ids, a)",
                "for target in b, a:\n for i in sample_ids:\n"
                "  if (fsm := world.machines.get(i)) is not None and fsm.current is not target:\n"
                "   fsm.change_state(target)",
            ),
            calls_per_entity=2,
        ),
        Call("fsm.send", "agent.fsm.send('hit')"),
        Call("send to an id", "world.send(i, 'hit')"),
        Call("send to an entity", ("world.send(agent, 'hit')", "world.send(agent.id, 'hit')")),
        Call("send with data and a sender", "world.send(i, 'hit', 5, sender=0)"),
        Call("send an Enum kind", "world.send(i, Signal.HIT)"),
        Call(
            "send an event object",
            ("world.send(i, event)", "world.send(i, Hit, event)"),
            before="event = Hit()",
        ),
        Call("Entity.tell", "agent.tell(i, 'hit')"),
        Call(
            "send_many",
            once=("world.send_many(sample_ids, 'hit')", "for i in sample_ids: world.send(i, 'hit')"),
        ),
        Call("post and deliver", "world.post(i, 'hit')", ("world.update(0.0)", "world.deliver_posted()")),
        Call("delay and deliver", "world.send(i, 'hit', delay=1.0)", DELIVER_SOURCE),
        Call(
            "set_timer and deliver",
            ("agent.fsm.set_timer('hit', 1.0)", "world.send(i, 'hit', delay=1.0)"),
            DELIVER_SOURCE,
        ),
        Call(
            "repeat twice and cancel",
            once=(
                "sent = [world.send(i, 'hit', delay=1.0, repeat=True) for i in sample_ids]\n"
                "world.update(1.0)\nworld.update(1.0)\nfor msg in sent: msg.cancel()",
                "for i in sample_ids: world.send(i, 'hit', delay=1.0)\n"
                "heap, now = world.heap, world.time + 2.0\n"
                "while heap[0][0] <= now:\n"
                " due, serial, msg = heap[0]\n"
                " heapreplace(heap, (due + 1.0, serial, msg))\n"
                " world.machines[msg.receiver].dispatch_message(msg)\n"
                "heap.clear()",
            ),
        ),
        Call(
            "cancel",
            once=(
                "for msg in sent: msg.cancel()\n" + DELIVER_SOURCE[0],
                "for msg in sent: msg.cancel()\n" + DELIVER_SOURCE[1],
            ),
            before="sent = [world.send(i, 'hit', delay=1.0) for i in sample_ids]",
        ),
        Call(
            "world.start, sleep and finish",
            (
                "world.start(script(agent))",
                "task = script(agent)\nheappush(tasks, (next(task), next(serial), task))",
            ),
            (DELIVER_SOURCE[0], "while tasks: next(heappop(tasks)[2], None)"),
            before=(
                "async def script(agent):\n await sleep(1.0)\n agent.work += 1.0",
                "def script(agent):\n yield world.time + 1.0\n agent.work += 1.0\n"
                "tasks, serial = [], count()",
            ),
        ),
        Call("publish to a function", "world.publish('news')", before="world.subscribe(listener, 'news')"),
        Call(
            "subscribe and unsubscribe",
            (
                "world.subscribe(agent, 'topic')\nworld.unsubscribe(agent, 'topic')",
                "world.subscribe(agent.fsm.dispatch_message, 'topic')\n"
                "world.unsubscribe(agent.fsm.dispatch_message, 'topic')",
            ),
            calls_per_entity=2,
        ),
        Call("creating a machine", "library.StateMachine(agent, a)"),
        Call("creating an Entity", "library.Entity(a)"),
        Call(
            "publish to every entity",
            once="world.publish('alarm')",
            before=(
                "for agent in agents: world.subscribe(agent, 'alarm')",
                "for agent in agents: world.subscribe(agent.fsm.dispatch_message, 'alarm')",
            ),
            after=("for agent in agents: world.unsubscribe(agent, 'alarm')", "world.listeners.clear()"),
            covers_all_entities=True,
        ),
        Call("remove", "world.remove(i)", after=RE_ADD_SOURCE, distinct=True),
        Call(
            "add",
            "world.add(agent, i)",
            before=(
                "for i in sample_ids: world.remove(i)\nworld.update(0.0)",
                "for i in sample_ids: world.remove(i)",
            ),
            distinct=True,
        ),
        Call(
            "clear",
            once="world.clear()",
            after="for i, agent in enumerate(agents): world.add(agent, i)",
            covers_all_entities=True,
        ),
    ],
    scenarios.build_sparse_ids: [
        make_query_call("world.get, sparse ids", "world.get(i)"),
        Call("send, sparse ids", "world.send(i, 'hit')"),
        Call(
            "remove and add, sparse ids",
            "world.remove(i)\nworld.add(agent, i)",
            after=("world.update(0.0)", ""),
            calls_per_entity=2,
        ),
    ],
    scenarios.build_named_states: [
        make_toggle_call(
            "change_state to a name",
            "agent.fsm.change_state('{0}')",
            "agent.fsm.change_state(states_by_name['{0}'])",
            "BA",
        ),
        make_toggle_call(
            "change_state to an Enum",
            "agent.fsm.change_state(Mode.{0})",
            "agent.fsm.change_state(states_by_mode[Mode.{0}])",
            "BA",
        ),
        Call(
            "change_state to an instance",
            "agent.fsm.change_state(second)\nagent.fsm.change_state(first)",
            before=("first, second = services.get(a), services.get(b)", "first, second = a, b"),
            calls_per_entity=2,
        ),
    ],
    scenarios.build_unshared_states: [
        make_toggle_call(
            "change_state, shared = False", "agent.fsm.change_state({0})", "agent.fsm.change_state(agent.{0})"
        ),
    ],
    scenarios.build_observed_world: [
        make_toggle_call("change_state with an observer", "agent.fsm.change_state({0})")
    ],
    scenarios.build_stack_machines: [
        Call("push and pop", "agent.fsm.push_state(b)\nagent.fsm.pop_state()", calls_per_entity=2)
    ],
    scenarios.build_strict_graph: [
        make_query_call("can_change", "agent.fsm.can_change(b)", "b in agent.fsm.current.allowed"),
        make_toggle_call(
            "change_state in a strict graph",
            "agent.fsm.change_state({0})",
            "if {0} in agent.fsm.current.allowed: agent.fsm.change_state({0})",
        ),
        Call("a guarded edge", "world.send(i, 'go')"),
    ],
    scenarios.build_history_graph: [
        Call("an edge out of a parent or back by history", "world.send(i, 'go')")
    ],
    scenarios.build_parallel_regions: [
        Call(
            "an edge in one of two regions",
            (
                "agent.fsm.send('go')",
                "msg = Message('go', None, None, i, 0.0)\n"
                "agent.legs.dispatch_message(msg)\nagent.fsm.dispatch_message(msg)",
            ),
        ),
        Call("fsm.active", ("agent.fsm.active", "[agent.legs.current, agent.fsm.current]")),
    ],
    scenarios.build_filtering_entities: [
        Call(
            "send through handle_message",
            (
                "world.send(i, 'hit')",
                "msg, target = Message('hit', None, None, i, world.time), world.entities[i]\n"
                "if not target.handle_message(msg): target.fsm.dispatch_message(msg)",
            ),
        ),
    ],
    scenarios.build_procedures: [
        Call("Procedure.next and back", "agent.fsm.next()\nagent.fsm.back()", calls_per_entity=2),
        Call("send to a standalone machine", "agent.fsm.send('hit')"),
    ],
    combat_scenarios.build_pending_timers: [
        make_query_call("world.next_due", "world.next_due", "world.heap[0][0]"),
        Call(
            "cancel the first, then world.next_due",
            (
                "world.send(i, 'hit', delay=1.0).cancel()\nresult = world.next_due",
                "world.send(i, 'hit', delay=1.0)\nheappop(world.heap)\nresult = world.heap[0][0]",
            ),
        ),
        make_query_call("fsm.frozen", "agent.fsm.frozen", "agent.countdown > world.time"),
        make_query_call("fsm.time_scale", "agent.fsm.time_scale", "agent.scale"),
        make_toggle_call(
            "setting time_scale", "agent.fsm.time_scale = {0}", "agent.scale = {0}", ("0.5", "1.0")
        ),
        Call(
            "freeze and resume",
            (
                "agent.fsm.freeze(0.5)",
                "agent.countdown = world.time + 0.5\nworld.send(i, 'resume', delay=0.5)",
            ),
            ("world.update(1.0)", "world.advance(1.0)"),
        ),
        Call("fsm.buffer", ("agent.fsm.buffer('jump', 0.25)", "agent.buffers['jump'] = 0.25")),
    ],
    combat_scenarios.build_held_state: [
        Call("an edge that a hold closes", "world.send(i, 'go')"),
        Call("an edge forced out of a hold", "world.send(i, 'hit')"),
    ],
    combat_scenarios.build_scored_choice: [Call("an edge to the Best of three", "world.send(i, 'go')")],
    combat_scenarios.build_computed_delay: [
        Call(
            "an after edge whose delay is a function",
            once=("world.update(1.0)", "world.advance(1.0)"),
            covers_all_entities=True,
        ),
    ],
    combat_scenarios.build_included_graph: [
        make_query_call(
            "fsm.path", "agent.fsm.path", "f'{agent.outer.current.name}/{agent.fsm.current.name}'"
        ),
        make_query_call(
            "fsm.is_in a path", "agent.fsm.is_in('Melee/A')", "agent.fsm.current is states_by_name['Melee/A']"
        ),
        make_toggle_call(
            "change_state to a path",
            "agent.fsm.change_state('Melee/{0}')",
            "agent.fsm.change_state(states_by_name['Melee/{0}'])",
            "BA",
        ),
        Call(
            "change_state from a hook, to the nearest",
            "world.send(i, 'go')\nworld.send(i, 'go')",
            calls_per_entity=2,
        ),
    ],
    combat_scenarios.build_parameterized_state: [
        Call(
            "change_state to an instance with arguments, and back",
            "agent.fsm.change_state(Knockback(3.0))\nagent.fsm.change_state(a)",
            calls_per_entity=2,
        ),
    ],
}
