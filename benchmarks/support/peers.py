"""Variants for other libraries, each in its fastest idiomatic form.

Every hook adds 1 to a counter, as the hooks in game.py do.
"""

from collections.abc import Callable
from typing import Any, Protocol

from pytest import importorskip

from benchmarks.support.timing import Variant


class WorkCounter:
    work = 0.0

    def add(self) -> None:
        self.work += 1.0


def make_repeating_variant(step: Callable[[], object], counter: Any, call_count: int) -> Variant:
    """Return a variant that calls `step` `call_count` times and reports its work per call."""
    initial_work = counter.work

    def run() -> None:
        for _ in range(call_count):
            step()

    return Variant(run, call_count, lambda: (counter.work - initial_work) / call_count)


# The flat variants have two states, and each transition runs one exit hook and one enter hook.


def make_automat_flat(call_count: int) -> Variant:
    automat = importorskip("automat")

    class Inputs(Protocol):
        def go(self) -> None: ...

    # Automat has no exit or enter hooks, so the transition function does the work of both.
    def go(inputs: Inputs, counter: WorkCounter) -> None:
        counter.work += 1.0
        counter.work += 1.0

    builder, counter = automat.TypeMachineBuilder(Inputs, WorkCounter), WorkCounter()
    a, b = builder.state("a"), builder.state("b")
    a.upon(Inputs.go).to(b)(go)
    b.upon(Inputs.go).to(a)(go)
    return make_repeating_variant(builder.build()(counter).go, counter, call_count)


def make_panda3d_flat(call_count: int) -> Variant:
    class Toggle(importorskip("direct.fsm.FSM").FSM):
        work = 0.0
        enterA = exitA = enterB = exitB = WorkCounter.add

    fsm = Toggle("toggle")
    fsm.request("A")
    initial_work = fsm.work

    # Requesting a state by name is faster than sending an input that a filter maps to a state.
    def run() -> None:
        for _ in range(call_count):
            fsm.request("B")
            fsm.request("A")

    return Variant(run, 2 * call_count, lambda: (fsm.work - initial_work) / (2 * call_count))


def make_transitions_flat(call_count: int) -> Variant:
    return _make_transitions_variant(importorskip("transitions").Machine, 1, call_count)


# The nested variants have two branches of depth 3, so each transition runs three exit and three enter hooks.


def make_transitions_nested(call_count: int) -> Variant:
    return _make_transitions_variant(
        importorskip("transitions.extensions").HierarchicalMachine, 3, call_count
    )


def _make_transitions_variant(machine_class: Any, depth: int, call_count: int) -> Variant:
    counter = WorkCounter()

    def build_branch(name: str, depth: int) -> dict[str, Any]:
        inner = {"children": [build_branch("inner", depth - 1)], "initial": "inner"} if depth > 1 else {}
        return {"name": name, "on_enter": counter.add, "on_exit": counter.add, **inner}

    states, edges = [build_branch("a", depth), build_branch("b", depth)], [["go", "a", "b"], ["go", "b", "a"]]
    machine_class(counter, states=states, transitions=edges, initial="a", auto_transitions=False)
    return make_repeating_variant(counter.go, counter, call_count)


def make_sismic_nested(call_count: int) -> Variant:
    model, counter = importorskip("sismic.model"), WorkCounter()
    hooks = {"on_entry": "counter.work += 1.0", "on_exit": "counter.work += 1.0"}
    statechart = model.Statechart("nested")
    statechart.add_state(model.CompoundState("root", initial="a1"), None)
    for name in "ab":
        statechart.add_state(model.CompoundState(f"{name}1", initial=f"{name}2", **hooks), "root")
        statechart.add_state(model.CompoundState(f"{name}2", initial=f"{name}3", **hooks), f"{name}1")
        statechart.add_state(model.BasicState(f"{name}3", **hooks), f"{name}2")
    statechart.add_transition(model.Transition("a3", "b3", event="go"))
    statechart.add_transition(model.Transition("b3", "a3", event="go"))
    interpreter = importorskip("sismic.interpreter").Interpreter(
        statechart, initial_context={"counter": counter}, ignore_contract=True
    )
    interpreter.execute_once()
    return make_repeating_variant(lambda: interpreter.queue("go").execute_once(), counter, call_count)


def make_statemachine_nested(call_count: int) -> Variant:
    library, counter = importorskip("statemachine"), WorkCounter()
    State, hooks = library.State, {"enter": counter.add, "exit": counter.add}

    class Nested(library.StateChart):
        catch_errors_as_events = False

        class a1(State.Compound, initial=True, **hooks):
            class a2(State.Compound, initial=True, **hooks):
                a3 = State(initial=True, **hooks)

        class b1(State.Compound, **hooks):
            class b2(State.Compound, initial=True, **hooks):
                b3 = State(initial=True, **hooks)

        go = a1.to(b1) | b1.to(a1)

    return make_repeating_variant(Nested().go, counter, call_count)
