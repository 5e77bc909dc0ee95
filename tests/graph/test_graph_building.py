"""Validation of graph declarations: each error names its cause and leaves the graph unchanged."""

import enum
import math

import pytest

from fsmcore import ANY, Choice, Graph, GraphError, History, Procedure, State, StateMachine


class Patrol(State):
    pass


class Wait(State):
    def __init__(self, name):
        self.name = name


class Undeclared(State):
    pass


async def async_callback(*_):
    pass


def create_sample_graph():
    graph = Graph("guard", [Patrol, "Combat", "Dead", Wait("short"), Wait("long")])
    graph.nest("Combat", ["Chase", "Attack"])
    graph.final("Dead")
    graph.on(Patrol, "spotted", "Combat")
    return graph


INVALID_CALLS = [
    (
        lambda graph: graph.on("Patrl", "x", "Dead"),
        GraphError,
        "'guard'.*'Patrl' is not declared.*mean 'Patrol'",
    ),
    (lambda graph: graph.on(Patrol, "x", Undeclared), GraphError, "'Undeclared' is not declared"),
    (lambda graph: graph.on(Patrol, "x", Wait("short")), GraphError, "Another state has that name"),
    (lambda graph: graph.on(Patrol, "x", Wait), GraphError, "several instances of Wait"),
    (lambda graph: graph.on(Patrol, "x", ANY), GraphError, "ANY is not a state"),
    (lambda graph: graph.on(Patrol, "x", 3), TypeError, "A state is"),
    (lambda graph: graph.on(None, "x", "Dead"), TypeError, "A state is"),
    (lambda graph: graph.on(History("Combat"), "x", "Dead"), TypeError, "A state is"),
    (lambda graph: graph.on(Patrol, ["x"], "Dead"), TypeError, "message kind"),
    (lambda graph: graph.on(Patrol, ["x"], History("Dead")), TypeError, "message kind"),
    (lambda graph: graph.on(Patrol, "x", "Dead", guard=True), TypeError, "guard.* must be a.* function"),
    (
        lambda graph: graph.on(Patrol, "x", "Dead", guard=async_callback),
        TypeError,
        "guard.* must be a.* function",
    ),
    (lambda graph: graph.on(Patrol, "x", "Dead", action=async_callback), TypeError, "action.*plain function"),
    (lambda graph: graph.on(Patrol, "x", History("Nowhere")), GraphError, "'Nowhere' is not declared"),
    (lambda graph: graph.on(Patrol, "x", History("Combat", default="Dead")), GraphError, "inside 'Combat'"),
    (lambda graph: graph.on(Patrol, "x", History("Combat", default="Combat")), GraphError, "inside 'Combat'"),
    (lambda graph: graph.allow(Patrol), GraphError, "names no target"),
    (lambda graph: graph.allow(Patrol, None), TypeError, "A state is"),
    (
        lambda graph: graph.allow(Patrol, "Dead", History("Dead"), "Nowhere"),
        GraphError,
        "'Nowhere' is not declared",
    ),
    (
        lambda graph: graph.after(ANY, 1, "Dead"),
        GraphError,
        "only as the source of allow, on, when or always",
    ),
    (lambda graph: graph.after(Patrol, -1, "Dead"), ValueError, "delay of `after`"),
    (lambda graph: graph.after(Patrol, math.nan, "Dead"), ValueError, "delay of `after`"),
    (lambda graph: graph.after(Patrol, 1e10, "Dead"), ValueError, "delay of `after`"),
    (lambda graph: graph.after(Patrol, "1", "Dead"), TypeError, "delay of `after`"),
    (lambda graph: graph.when(Patrol, False, "Dead"), TypeError, "The condition of `when` must be"),
    (lambda graph: graph.when(Patrol, None, "Dead"), TypeError, "The condition of `when` must be"),
    (lambda graph: graph.when(Patrol, async_callback, "Dead"), TypeError, "The condition of `when` must be"),
    (lambda graph: graph.done(ANY, "Dead"), GraphError, "ANY is not a state"),
    (lambda graph: graph.final("Chase", "Combat"), GraphError, "'Combat' has children"),
    (lambda graph: graph.final("Chase", "Nowhere"), GraphError, "'Nowhere' is not declared"),
    (lambda graph: graph.nest("Nowhere", ["New"]), GraphError, "'Nowhere' is not declared"),
    (lambda graph: graph.nest("Combat", ["New"]), GraphError, "has its children already"),
    (lambda graph: graph.nest("Dead", ["New"]), GraphError, "'Dead' is final"),
    (lambda graph: graph.nest(Patrol, [], parallel=True), GraphError, "'Patrol' has no states"),
    (lambda graph: graph.nest(Patrol, ["Chase", "Chase"]), GraphError, "'Chase' is used twice"),
    (lambda graph: graph.nest(Patrol, ["New", "New"], initial="New"), GraphError, "'New' is used twice"),
    (lambda graph: graph.nest(Patrol, ["New", Patrol, Patrol]), GraphError, "'Patrol' is used twice"),
    (lambda graph: graph.nest(Patrol, ["New", ANY]), GraphError, "ANY is not a state"),
    (lambda graph: graph.nest(Patrol, ["New", int]), TypeError, "A state is"),
    (lambda graph: graph.nest(Patrol, "New"), TypeError, "list of states, not the single 'New'"),
    (lambda graph: graph.nest(Patrol, Undeclared), TypeError, "list of states, not the single 'Undeclared'"),
    (lambda graph: graph.nest(Patrol, {"New", "Old"}), TypeError, "not a set"),
    (lambda graph: graph.nest(Patrol, ["New"], initial=3), TypeError, "A state is"),
    (lambda graph: graph.nest(Patrol, ["New"], initial=History("New", default=3)), TypeError, "A state is"),
    (
        lambda graph: graph.nest(Patrol, ["New"], initial="Dead"),
        GraphError,
        "of 'Patrol' must be inside.*'Dead'",
    ),
    (lambda graph: graph.nest(Patrol, ["New"], initial=Patrol), GraphError, "of 'Patrol' must be inside"),
    (lambda graph: graph.nest(Patrol, ["New"], initial=History("Combat")), GraphError, "must be inside"),
    (lambda graph: graph.nest(Patrol, ["New"], initial=ANY), GraphError, "ANY is not a state"),
    (
        lambda graph: graph.nest(Patrol, ["New"], initial="New", parallel=True),
        GraphError,
        "takes no `initial`",
    ),
]


@pytest.mark.parametrize(("invalid_call", "error_type", "pattern"), INVALID_CALLS)
def test_invalid_declaration_raises_immediately_and_leaves_graph_unchanged(invalid_call, error_type, pattern):
    graph, reference_graph = create_sample_graph(), create_sample_graph()
    with pytest.raises(error_type, match=pattern):
        invalid_call(graph)
    for candidate in (graph, reference_graph):
        candidate.nest(Patrol, ["First", "New"])
    assert graph.to_mermaid() == reference_graph.to_mermaid()
    fsm = StateMachine(graph=graph)
    fsm.start()
    assert [state.name for state in fsm.active] == ["Patrol", "First"]


@pytest.mark.parametrize(
    ("arguments", "error_type", "pattern"),
    [
        (([Patrol], "guard"), TypeError, "name comes first"),
        (("guard", []), GraphError, "the graph has no states"),
        (("guard", [Patrol, Patrol()]), GraphError, "'Patrol' is used twice"),
        (("guard", ["A", enum.Enum("Mode", "A").A]), GraphError, "'A' is used twice"),
    ],
)
def test_constructor_rejects_invalid_arguments(arguments, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        Graph(*arguments)


def test_states_argument_accepts_enum_class_or_generator():
    Mode = enum.Enum("Mode", "WALK RUN")
    graph = Graph("g", Mode, initial=Mode.RUN)
    graph.nest(Mode.RUN, (name for name in "ab"))
    fsm = StateMachine(graph=graph)
    fsm.start()
    assert [state.name for state in fsm.active] == ["RUN", "a"]


def nest_with_initial_outside_parent(graph):
    graph.nest(Patrol, ["Walk"], initial="Lunge")
    graph.nest("Attack", ["Lunge"])


@pytest.mark.parametrize(
    ("invalid_call", "pattern"),
    [
        (lambda graph: graph.nest(Patrol, ["Walk"], initial="Wlak"), "'Wlak' is not declared.*mean 'Walk'"),
        (nest_with_initial_outside_parent, "of 'Patrol' must be inside.*'Lunge'"),
        (lambda graph: graph.nest(Patrol, ["Walk"], initial=History("Walk")), "a state without children"),
        (
            lambda graph: graph.on("Chase", "x", History(Patrol)),
            r"History\(Patrol\) refers to a state without children",
        ),
    ],
)
def test_unresolved_forward_reference_raises_at_first_use(invalid_call, pattern):
    graph = create_sample_graph()
    invalid_call(graph)
    with pytest.raises(GraphError, match=pattern):
        StateMachine(graph=graph)


def test_graph_stays_editable_after_error_at_first_use():
    graph = Graph("g", ["P", "Out"], initial="inner")
    with pytest.raises(GraphError, match="'inner' is not declared"):
        StateMachine(graph=graph)
    graph.nest("Out", ["inner"])
    fsm = StateMachine(graph=graph)
    fsm.start()
    assert fsm.current.name == "inner"


def test_done_edge_is_valid_on_state_that_only_some_machines_complete():
    class Casting(State):
        async def run(self, owner):
            pass

    graph = Graph("g", ["Casting", "Out"])
    graph.done("Casting", "Out")
    plain_fsm, casting_fsm = StateMachine(graph=graph), StateMachine(graph=graph)
    casting_fsm.add_state(Casting)
    plain_fsm.start()
    casting_fsm.start()
    assert (plain_fsm.current.name, casting_fsm.current.name) == ("Casting", "Out")


@pytest.mark.parametrize(
    "edit",
    [
        lambda graph: graph.nest(Patrol, ["New"]),
        lambda graph: graph.final("Chase"),
        lambda graph: graph.allow(ANY, "Dead"),
        lambda graph: graph.on(ANY, "x", None),
        lambda graph: graph.after(Patrol, 1, "Dead"),
        lambda graph: graph.when(Patrol, bool, "Dead"),
        lambda graph: graph.done("Combat", "Dead"),
    ],
)
def test_graph_freezes_at_first_use(edit):
    graph = create_sample_graph()
    StateMachine(graph=graph)
    with pytest.raises(GraphError, match="frozen"):
        edit(graph)
    assert graph.to_mermaid() == create_sample_graph().to_mermaid()


def test_nesting_depth_is_limited_to_64():
    graph = Graph("g", ["1"])
    for depth in range(1, 64):
        graph.nest(str(depth), [str(depth + 1)])
    with pytest.raises(GraphError, match="64 deep"):
        graph.nest("64", ["65"])


def test_graph_exposes_name_strict_and_repr():
    assert (create_sample_graph().name, create_sample_graph().strict, repr(create_sample_graph())) == (
        "guard",
        True,
        "<Graph 'guard'>",
    )
    assert not Graph("g", ["A"], strict=False).strict


@pytest.mark.parametrize(
    ("declare", "arguments"),
    [
        (lambda graph, function: graph.on("A", "go", "B", guard=function), "owner, msg"),
        (lambda graph, function: graph.done("A", "B", action=function), "owner, msg"),
        (lambda graph, function: graph.when("A", function, "B"), "owner"),
        (lambda graph, function: graph.after("A", function, "B"), "owner"),
        (lambda graph, function: graph.hold("A", until=function), "owner"),
        (lambda graph, function: graph.always("A", Choice({"B": function})), "owner"),
        (lambda graph, function: Procedure([function]), "owner"),
        (lambda graph, function: Procedure([], on_finished=function), "owner"),
        (lambda graph, function: Procedure([], on_failed=function), "owner, exc"),
    ],
)
def test_callback_with_wrong_signature_raises_at_declaration(declare, arguments):
    graph = Graph("signatures", ["A", "B"])
    for function in (lambda: 1, lambda first, second, third: 1):
        with pytest.raises(TypeError, match=rf"is called with \({arguments}\)"):
            declare(graph, function)
    assert graph.edges == () and graph.states[0].hold is None
    declare(graph, lambda first, second=None, *, option=0: 1)
