"""`reload` matches each graph, state, class and function to its own earlier version, and to no other."""

import pickle
from textwrap import dedent

import pytest
from editable_modules import provide_import_source  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st

from fsmcore import Entity, SharedStateError, World, services

PRELUDE = """
@dataclass
class Move(State):
    speed: int
    name: str = "Move"

def create_graph(name, speed):
    return Graph(name, [Move(speed)])
"""


@pytest.fixture
def import_with_prelude(import_source):
    return lambda source: import_source(PRELUDE + dedent(source))


def start_entities(*graphs):
    world = World()
    for graph in graphs:
        world.add(Entity(graph=graph))
    return world


def get_speeds(world):
    world.update(0)
    return [entity.fsm.current.speed for entity in world]


# Graphs


@pytest.mark.parametrize("names", [("easy", "hard"), ("guard", "guard")])
def test_rebound_graph_alias_migrates_no_machine(import_with_prelude, names):
    module = import_with_prelude(
        "EASY = create_graph({!r}, 1)\nHARD = create_graph({!r}, 8)\nDEFAULT = EASY".format(*names)
    )
    world = start_entities(module.EASY, module.HARD)
    module.edit("DEFAULT = EASY", "DEFAULT = HARD", "8)", "9)")
    assert get_speeds(world) == [1, 9]
    module.edit("DEFAULT = HARD", f"DEFAULT = create_graph({names[0]!r}, 5)", " 1)", " 2)")
    assert get_speeds(world) == [2, 9]


def test_graph_is_matched_by_name_when_variables_are_swapped_or_renamed(import_with_prelude):
    module = import_with_prelude("A = create_graph('easy', 1)\nB = create_graph('hard', 8)")
    world = start_entities(module.A, module.B)
    module.edit("A = ", "C = ", "B = ", "A = ", " 1)", " 2)", "8)", "9)")
    assert get_speeds(world) == [2, 9]


def test_graph_with_another_name_replaces_nothing(import_with_prelude):
    module = import_with_prelude("GRAPH = create_graph('easy', 1)")
    world = start_entities(module.GRAPH)
    module.edit("'easy', 1", "'hard', 9")
    assert get_speeds(world) == [1]
    module.edit("'hard', 9", "'easy', 2")
    assert get_speeds(world) == [2]


@pytest.mark.parametrize(
    ("source", "expression"),
    [
        ("GRAPHS = [create_graph('easy', 1)]", "GRAPHS[0]"),
        ("GRAPHS = {'a': {'b': create_graph('easy', 1)}}", "GRAPHS['a']['b']"),
        ("class Outer:\n    class Inner:\n        graph = create_graph('easy', 1)", "Outer.Inner.graph"),
        ("get_graph = functools.cache(lambda: create_graph('easy', 1))\nget_graph()", "get_graph()"),
    ],
)
def test_graph_in_container_class_or_cache_is_replaced(import_with_prelude, source, expression):
    module = import_with_prelude(source)
    world = start_entities(eval(expression, vars(module)))
    for speed in (2, 3):
        module.edit(f" {speed - 1})", f" {speed})")
        assert get_speeds(world) == [speed]


@pytest.mark.parametrize("name", ["key", "'guard'"])
def test_graphs_built_in_loop_survive_reordering(import_with_prelude, name):
    module = import_with_prelude(f"""
        GRAPHS = {{}}
        for key, speed in [('a', 1), ('b', 8)]:
            graph = GRAPHS[key] = create_graph({name}, speed)
    """)
    world = start_entities(*module.GRAPHS.values())
    module.edit("[('a', 1), ('b', 8)]", "[('b', 9), ('c', 5), ('a', 2)]")
    assert get_speeds(world) == [2, 9]


def test_graphs_of_one_name_in_list_are_unmatched_and_logged(import_with_prelude, caplog):
    module = import_with_prelude(
        "GRAPHS = [create_graph('guard', speed) for speed in (1, 9)]\nDEFAULT = GRAPHS[0]"
    )
    world = start_entities(*module.GRAPHS)
    module.edit("(1, 9)", "(9, 1)", "GRAPHS[0]", "GRAPHS[1]")
    assert get_speeds(world) == [1, 9]
    assert "several graphs named 'guard'" in caplog.text


def test_graph_of_another_module_or_import_is_not_replaced(import_source, import_with_prelude):
    library = import_source(PRELUDE + "GRAPH = create_graph('guard', 7)", "library")
    earlier = import_with_prelude("GRAPH = create_graph('guard', 1)")
    module = import_with_prelude("from library import GRAPH")
    world = start_entities(library.GRAPH, earlier.GRAPH)
    module.edit("from library import GRAPH", "GRAPH = create_graph('guard', 5)")
    assert get_speeds(world) == [7, 1]


def test_rollback_and_pickle_from_before_reload_use_new_graph(import_with_prelude):
    module = import_with_prelude("GRAPHS = [create_graph('easy', 1), create_graph('hard', 8)]")
    world = start_entities(*module.GRAPHS)
    checkpoint, pickled = world.checkpoint(), pickle.dumps(world)
    module.edit("[create", "[create_graph('new', 5), create", " 1)", " 2)")
    assert get_speeds(world) == [2, 8]
    world.rollback(checkpoint)
    assert get_speeds(world) == get_speeds(pickle.loads(pickled)) == [2, 8]


# States


@pytest.mark.parametrize(
    "source",
    [
        "SLOW = Move(1)",
        "SLOW: Move\nSLOW: Move = Move(1)",
        "SLOW = START = Move(1)",
        "SLOW, FAST = Move(1), Move(9)",
        "SLOW, FAST = [Move(speed) for speed in [(1), 9]]",
        "SLOW = (lambda: Move(1))()",
        "if True:\n    SLOW = Move(1)\nelse:\n    SLOW = Move(9)",
        "ALL = []\nSLOW = Move(1)\nALL.append(SLOW)",
        "for state in 'ab': pass\nSLOW = Move(1)\nfor state in [SLOW]: pass",
        "Move.__post_init__ = lambda self: setattr(self, 'cycle', [self])\n"
        "Move.__init__ = lambda self, speed: setattr(self, 'speed', speed) or self.__post_init__()\n"
        "SLOW = Move(1)",
    ],
)
def test_state_that_one_assignment_creates_is_updated_in_place(import_with_prelude, source):
    module = import_with_prelude(source)
    state = module.SLOW
    for speed in (2, 3):
        module.edit(f"({speed - 1})", f"({speed})")
        assert module.SLOW is state and state.speed == speed
        assert getattr(module, "START", state) is state


ALIASES = [
    "SLOW",
    "FAST",
    "STATES[3]",
    "STATES.get(4)",
    "library.IMPORTED",
    "library.TABLE.get(7)",
    "TABLE[7]",
]


@pytest.mark.parametrize("reload_count", [0, 1])
@pytest.mark.parametrize("after", [*ALIASES, "Move(5)"])
@pytest.mark.parametrize("before", ALIASES)
def test_rebound_state_alias_changes_no_state(import_source, before, after, reload_count):
    library = import_source(PRELUDE + "IMPORTED = Move(6)\nTABLE = {7: Move(7)}", "library")
    module = import_source(f"""
        import library
        from library import Move, TABLE
        SLOW, FAST = Move(1), Move(2)
        STATES = {{speed: Move(speed) for speed in (3, 4)}}
        START = {before}
    """)
    for _ in range(reload_count):
        module.edit()
    states = [module.SLOW, module.FAST, *module.STATES.values(), library.IMPORTED, library.TABLE[7]]
    module.edit(f"START = {before}", f"START = {after}")
    assert [state.speed for state in states] == [1, 2, 3, 4, 6, 7]
    assert eval(after, vars(module)) == module.START
    assert module.SLOW is states[0] and module.FAST is states[1]


@pytest.mark.parametrize(
    "source",
    [
        "for speed in (1, 9):\n    state = Move(speed)\n    STATES.append(state)",
        "state = Move(1)\nSTATES.append(state)\nstate = Move(9)\nSTATES.append(state)",
        "while len(STATES) < 2:\n    state = Move(1 + 8 * len(STATES))\n    STATES.append(state)",
        "for speed in (1, 9):\n    class Run(State):\n        speed = speed\n    STATES.append(Run)",
        "class Run(State): speed = 1\nSTATES.append(Run)\nclass Run(State): speed = 9\nSTATES.append(Run)",
    ],
)
def test_reused_variable_changes_no_state(import_with_prelude, source):
    module = import_with_prelude("STATES = []\n" + source)
    world = World()
    for _ in range(3):
        for state in module.STATES:
            world.add(Entity(state))
        module.edit()
    assert get_speeds(world) == [1, 9] * 3


def test_swapped_variables_of_named_states_change_neither(import_with_prelude):
    module = import_with_prelude("A = Move(1, 'walk')\nB = Move(9, 'run')")
    first, second = module.A, module.B
    module.edit("A = Move(1", "B = Move(1", "B = Move(9", "A = Move(9")
    assert [first.name, second.name, module.A.name, module.B.name] == ["walk", "run", "run", "walk"]


def test_renamed_state_is_updated_under_new_variable(import_with_prelude):
    module = import_with_prelude("OLD = Move(1)")
    module.edit("OLD = Move(1)", "NEW = Move(1)\nOLD = NEW")
    state = module.NEW
    module.edit("Move(1)", "Move(2)")
    assert module.OLD is state and state.speed == 2


def test_alias_on_class_changes_no_state(import_with_prelude):
    module = import_with_prelude("STATES = [Move(1), Move(9)]\nclass Guard:\n    start = STATES[0]")
    states = module.STATES
    module.edit("STATES[0]", "STATES[1]")
    assert ([state.speed for state in states], module.Guard.start.speed) == ([1, 9], 9)


def test_variable_that_holds_shared_instance_keeps_it(import_with_prelude):
    module = import_with_prelude("services.register(Move, lambda: Move(1))\nSHARED = services.get(Move)")
    state = module.SHARED
    module.edit("Move(1)", "Move(2)")
    assert module.SHARED is services.get(module.Move) is state and state.speed == 2
    with pytest.raises(SharedStateError):
        state.speed = 0


# Classes and functions


def test_rebound_class_and_function_aliases_change_no_definition(import_source):
    module = import_source("""
        class Walk(State): speed = 1
        class Run(State): speed = 9
        def walk(): return 1
        def run(): return 9
        Start, move = Walk, walk
        GUARDS = []
        for limit in (1, 9):
            def guard(limit=limit): return limit
            GUARDS.append(guard)
    """)
    classes, functions = [module.Walk, module.Run], [module.walk, module.run, *module.GUARDS]
    module.edit("Walk, walk", "Run, run")
    assert [cls.speed for cls in classes] + [function() for function in functions] == [1, 9] * 3
    assert (module.Start, module.move) == (classes[1], functions[1])


def test_overloaded_function_and_rebound_class_are_updated(import_source):
    module = import_source("""
        from typing import overload
        @overload
        def get_speed(scale: int) -> int: ...
        def get_speed(scale): return 1 * scale
        class Walk(State): speed = 1
        Walk = dataclass(Walk)
    """)
    get_speed, walk = module.get_speed, module.Walk
    module.edit(" 1", " 2")
    assert (get_speed(1), walk.speed) == (2, 2)


# Random edits

KEYS = "abc"
VERSIONS = st.tuples(st.permutations(KEYS), st.permutations(KEYS), st.sampled_from(KEYS), st.booleans())


def format_source(number, order, variables, alias, fails):
    lines = [
        f"{key}_state = Move({number * 10 + KEYS.index(key)})\n"
        f"{variable}_graph = create_graph('{key}', {number * 10 + KEYS.index(key)})\n"
        for key, variable in zip(order, variables, strict=True)
    ]
    return "".join(lines) + (
        f"START, DEFAULT, LOOPED = {alias}_state, {alias}_graph, {{}}\n"
        f"for key in {order}:\n    state = Move(ord(key))\n    LOOPED[key] = state\n"
        f"{'raise ValueError' if fails else 'pass'}\n"
    )


@pytest.mark.slow
@settings(max_examples=25)
@given(versions=st.lists(VERSIONS, min_size=1, max_size=4))
def test_machines_use_only_their_own_definitions_across_random_edits(import_source, versions):
    source = format_source(0, list(KEYS), KEYS, "a", False)
    module, applied_version = import_source(PRELUDE + source), 0
    world = start_entities(*(vars(module)[f"{key}_graph"] for key in KEYS))
    for state in [*(vars(module)[f"{key}_state"] for key in KEYS), *module.LOOPED.values()]:
        world.add(Entity(state))
    for number, version in enumerate(versions, 1):
        previous, source = source, format_source(number, *version)
        if version[-1]:
            with pytest.raises(ValueError):
                module.edit(previous, source)
        else:
            module.edit(previous, source)
            applied_version = number
        assert get_speeds(world) == [applied_version * 10 + index for index in range(3)] * 2 + [
            *map(ord, KEYS)
        ]


@pytest.mark.parametrize(
    "assignment", ["X = register(Move(111))", "X = Cyclic.create(111)", "X = DEFAULT = create_move(111)"]
)
def test_state_that_one_assignment_creates_through_call_is_updated(import_with_prelude, assignment):
    module = import_with_prelude(f"""
        class Cyclic(Move):
            @classmethod
            def create(cls, speed):
                state = cls(speed)
                state.callback = state.enter
                return state

        def register(state):
            REGISTERED.append(state)
            return state

        def create_move(speed):
            return Move(speed)

        REGISTERED = []
        {assignment}
    """)
    state = module.X
    module.edit("111", "222")
    assert module.X is state and state.speed == 222


def test_annotated_class_attribute_assigned_at_run_time_is_kept(import_with_prelude):
    module = import_with_prelude("class Settings:\n    gravity: float")
    module.Settings.gravity = 9.8
    module.edit()
    assert module.Settings.gravity == 9.8


def test_class_attribute_keeps_member_of_nested_enum(import_with_prelude):
    module = import_with_prelude(
        "class Door:\n    class Mode(enum.Enum):\n        SHUT = 1\n    mode = Mode.SHUT"
    )
    module.edit()
    assert module.Door.mode is module.Door.Mode.SHUT
