"""Creating a swarm rejects unsupported features with an error that names the state, source line and fix."""

import random
import re
import sys
import time
from functools import cache
from inspect import getsourcelines
from random import uniform

import pytest
from subprocesses import run_command
from swarm_helpers import Ant, Dead, Seek, create_ant_swarm, make_update_state, spawn_ant_swarm

from fsmcore import Graph, GraphError, History, Message, State, World, sleep

np = pytest.importorskip("numpy")

TABLE, HEIGHTS, RNG = {"a": 1}, np.ones(3), np.random.default_rng(1)


def forever(n):
    return forever(n - 1)


@cache
def cached(n):
    return n


def set_unknown_field(ant):
    ant.name = 1


def imports_module(self, ant, dt):
    import os  # noqa: F401


def assigns_state_attribute(self, ant, dt):
    self.count = 1


def divides_int_field(self, ant, dt):
    ant.friend /= 2


def stores_float_in_int_list(self, ant, dt):
    force = [0, 0]
    force[0] += 0.75


def uses_finally(self, ant, dt):
    try:
        ant.x = (1.0, 2.0)[ant.friend + 5]
    finally:
        ant.friend += 1


def nests_try(self, ant, dt):
    try:
        try:
            ant.x = 1 // ant.friend
        except Exception:
            ant.x = 1 // ant.hook_trace
    except Exception:
        ant.x = 0


def calls_super(self, ant, dt):
    super().update(ant, dt)


UNSUPPORTED_HOOKS = [
    (lambda self, ant, dt: random.random(), r"random.random would differ.*owner.fsm.random\(\)"),
    (lambda self, ant, dt: uniform(0, 1), "uniform would differ"),
    (lambda self, ant, dt: np.random.rand(), "np.random.rand would differ"),
    (lambda self, ant, dt: RNG.random(), "RNG.random would differ"),
    (lambda self, ant, dt: time.time(), "time.time is not a function written in Python"),
    (lambda self, ant, dt: cached(1), "cached is not a function written in Python"),
    (lambda self, ant, dt: TABLE.get("a"), "TABLE.get is not a function written in Python"),
    (lambda self, ant, dt: TABLE["a"], "TABLE is a dict. Use numbers, tuples or a state's arrays"),
    (lambda self, ant, dt: HEIGHTS[0], "HEIGHTS is an array that is global.*attribute of a state"),
    (lambda self, ant, dt: ant.speed, "Ant has no field 'speed'. Annotate it"),
    (lambda self, ant, dt: self.speed, "self.speed does not exist yet"),
    (lambda self, ant, dt: ant.record(), "the call of Ant.record is wrong: missing.*'digit'"),
    (lambda self, ant, dt: ant.change_state("Nap"), "no state named 'Nap'"),
    (lambda self, ant, dt: ant.change_state(Seek), "Seek"),
    (lambda self, ant, dt: ant.change_state(Dead()), "makes an instance of Dead. Use the class itself"),
    (lambda self, ant, dt: ant.revert(), "a member has no `revert`"),
    (lambda self, ant, dt: ant.fsm.set_timer("x", 1), "no owner.fsm.set_timer. Use an `after` edge"),
    (lambda self, ant, dt: ant.fsm.push_state(Dead), "Its owner.fsm has change_state, is_in"),
    (lambda self, ant, dt: ant.world.send(0, "x"), "no owner.world.send. Use owner.tell"),
    (lambda self, ant, dt: ant.world[0].x, "cannot look up another entity"),
    (lambda self, ant, dt: ant.world.remove(ant.friend), "can remove only itself"),
    (lambda self, ant, dt: ant.tell(0, "x", (1, 2)), "tell takes an id, a kind, and a number"),
    (lambda self, ant, dt: sum(x for x in (1, 2)), "generator expression. Use a loop"),
    (lambda self, ant, dt: print(f"{ant.x:.1f}"), "cannot format a number"),
    (lambda self, ant, dt: print(f"{ant.x}"), "cannot format a number. Pass it on, as in"),
    (lambda self, ant, dt: len(ant.x), r"`len\(float\)` is not among the operations that compile. Convert"),
    (lambda self, ant, dt: hasattr(self, "x"), "hasattr looks at an object as the hook runs"),
    (lambda self, ant, dt: isinstance(ant, Ant), "passes the owner to isinstance. Pass its fields"),
    (lambda self, ant, dt: cached(lambda: TABLE), "inner function that names a global"),
    (lambda self, ant, dt: {1: 2}[ant.friend], "creates a dict. Use tuples"),
    (lambda self, ant, dt: np.sqrt(np.uint8(ant.friend)), "would compute in float16. Convert"),
    (lambda self, ant, dt: np.take(np.ones(2), ant.friend), r"`take\(1-D float64 array, int\)` is not among"),
    (lambda self, ant, dt: ant.x is ant.hp, "`float is float` is not among"),
    (lambda self, ant, dt: ant.friend + 2**64, "needs more than 64 bits"),
    (stores_float_in_int_list, r"stores a float.* in a list\[int.*as in \[0.0, 0.0\]"),
    (uses_finally, "has `finally`.*Use `except Exception`"),
    (imports_module, "Move the import to the top"),
    (assigns_state_attribute, "assigns to 'count' of what is not its owner. Use a field"),
    (divides_int_field, "Ant.friend holds int64, and is given float. Convert it"),
]


def get_compile_error(*states, **options):
    world = World()
    with pytest.raises(GraphError) as exc_info:
        spawn_ant_swarm(*states, world=world, **options)
    assert world.count(states[0]) == 0
    return str(exc_info.value)


def format_last_line(function):
    lines, first_line_number = getsourcelines(function)
    return f'File "{__file__}", line {first_line_number + len(lines) - 1}\n    {lines[-1].strip()}\n'


@pytest.mark.parametrize(
    ("update", "pattern"), UNSUPPORTED_HOOKS, ids=[pattern[:30] for _, pattern in UNSUPPORTED_HOOKS]
)
def test_unsupported_hook_error_names_cause_line_and_fix(update, pattern):
    text = get_compile_error(make_update_state(update), Dead)
    assert text.startswith("Act.update in graph 'g' cannot be compiled for a swarm: ")
    assert re.search(pattern, text.splitlines()[0])
    assert format_last_line(update) in text
    assert text.endswith("`update_batch`, which stays Python; or pass compiled=False.")


def test_error_in_helper_names_helper():
    assert format_last_line(set_unknown_field) in get_compile_error(
        make_update_state(lambda self, ant, dt: set_unknown_field(ant))
    )
    assert "forever calls itself" in get_compile_error(make_update_state(lambda self, ant, dt: forever(1)))


def test_super_outside_class_is_rejected_with_fix():
    assert "Write super().name, with no arguments, in a method" in get_compile_error(
        make_update_state(calls_super)
    )


def test_nested_try_is_rejected():
    assert "a `try` with another, an inner function" in get_compile_error(make_update_state(nests_try))


def is_missing(value):
    return value is None


@pytest.mark.parametrize(
    "guard",
    [
        lambda ant, msg: msg.data is None,
        lambda ant, msg: msg.sender != None,  # noqa: E711
        lambda ant, msg: msg.data in (None, 1.0),
        lambda ant, msg: is_missing(msg.sender if ant.brave else None),
    ],
)
def test_comparing_message_data_or_sender_with_none_is_rejected(guard):
    graph = Graph("g", ["a", "b"])
    graph.on("a", "x", "b", guard=guard)
    with pytest.raises(GraphError, match=r"msg\.(data|sender) is never None for a member. Compare it with"):
        create_ant_swarm(graph=graph)


def test_message_class_pattern_is_rejected_with_fix():
    class Listen(State):
        def on_message(self, ant, msg):
            match msg:
                case Message("hit", damage):
                    ant.hp -= damage

    assert re.search(r"Listen.on_message.*Match on msg.kind.\n.*\n +case Message", get_compile_error(Listen))
    spawn_ant_swarm(Listen, compiled=False)


@pytest.mark.parametrize(
    ("configure_graph", "pattern"),
    [
        (lambda graph: graph.when("a", lambda ant: (ant.x, 1), "b"), "The condition at 'a'.*Return a bool"),
        (lambda graph: graph.after("a", lambda ant: None, "b"), "The delay at 'a'.*Return a number"),
        (lambda graph: graph.when("a", callable, "b"), "The condition at 'a'"),
        (
            lambda graph: graph.on("a", "x", "b", guard=lambda ant, msg: msg.time),
            "guard.*kind, sender and data",
        ),
        (
            lambda graph: graph.on("a", "x", "b", cooldown=1),
            "'a' of graph 'g' has an edge with a cooldown.*guard",
        ),
        (lambda graph: graph.hold("a", until=1), "has a hold.*not_before"),
        (lambda graph: graph.buffer("x", 1), "has a buffer.*field"),
        (lambda graph: graph.nest("a", ["c", "d"], parallel=True), "has parallel regions"),
        (lambda graph: (graph.nest("a", ["c"]), graph.on("b", "x", History("a"))), "has a History target"),
    ],
)
def test_unsupported_graph_feature_is_rejected(configure_graph, pattern):
    graph = Graph("g", ["a", "b"])
    configure_graph(graph)
    with pytest.raises(GraphError, match=pattern):
        create_ant_swarm(graph=graph)


class Scripted(State):
    async def run(self, ant):
        await sleep(1)


@pytest.mark.parametrize(
    ("state", "pattern"),
    [
        (Scripted, r"'Scripted'.*`run` \(.*test_swarm_diagnostics.py, line \d+\).*`after` edges"),
        (make_update_state(lambda self, ant, dt: None, interval=1), "'Act'.*an `interval`.*`after` edge"),
        (type("Own", (State,), {"shared": False}), "'Own'.*`shared = False`.*fields"),
    ],
)
@pytest.mark.parametrize("compiled", [True, False])
def test_unsupported_state_feature_is_rejected(state, pattern, compiled):
    assert re.search(pattern, get_compile_error(state, compiled=compiled))


def increment_first_cell(cells):
    cells[0] += 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "update",
    [
        lambda self, ant, dt: increment_first_cell(self.cells),
        lambda self, ant, dt: self.cells[1:].fill(0),
        lambda self, ant, dt: np.add(self.cells, 1, self.cells),
        lambda self, ant, dt: np.add(self.cells, 1, out=self.cells),
        lambda self, ant, dt: increment_first_cell(np.asarray(self.cells).reshape(2, 1).T[0]),
        lambda self, ant, dt: increment_first_cell(self.cells if ant.brave else np.zeros(2)),
        lambda self, ant, dt: [increment_first_cell(cells) for cells in [self.cells]],
        lambda self, ant, dt: self.cells.sort(),
    ],
    ids=["helper", "fill", "out", "out keyword", "views", "either", "list", "sort"],
)
def test_threads_are_rejected_if_hook_writes_state_array(update):
    assert "threads cannot share. Use threads=1" in get_compile_error(
        make_update_state(update, cells=np.zeros(2)), threads=2
    )


def test_threads_are_allowed_if_hook_writes_copy_of_state_array():
    def update(self, ant, dt):
        local_cells = self.cells.copy()
        local_cells[0] += 2
        ant.x = local_cells[0]

    ants, world = spawn_ant_swarm(make_update_state(update, cells=np.ones(2)), threads=2, entity=Ant)
    world.update(1)
    assert ants["x"][0] == 3


def test_numpy_and_numba_are_imported_lazily_with_install_hint():
    program = """
import sys, fsmcore
print("numpy" in sys.modules, "numba" in sys.modules)
sys.modules["numba"] = None
for compiled in False, True:
    try:
        graph = fsmcore.Graph("g", ["a"])
        print(fsmcore.Swarm(fsmcore.World(), fsmcore.Entity, graph, capacity=1, compiled=compiled))
    except ImportError as error:
        print(error)
"""
    assert run_command(sys.executable, "-c", program).stdout.splitlines() == [
        "False False",
        "<Swarm of Entity: 0 of 1>",
        "A Swarm needs NumPy and Numba. Install them with: pip install 'fsmcore[swarm]'",
    ]
