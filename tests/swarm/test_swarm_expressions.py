"""Generated expressions evaluate identically for an entity, an uncompiled member and a compiled member.

FSMCORE_EXPRESSION_BATCHES sets the number of hooks, and FSMCORE_EXPRESSION_SEED the seed.
"""

import ast
import enum
import math
import os
import re
import warnings

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from fsmcore import Entity, Graph, GraphError, State, Swarm, World

np = pytest.importorskip("numpy")
pytest.importorskip("numba")

BATCH_COUNT = int(os.environ.get("FSMCORE_EXPRESSION_BATCHES", 6))
SEED = int(os.environ.get("FSMCORE_EXPRESSION_SEED", 0))
EXPRESSIONS_PER_HOOK, MEMBER_COUNT = 25, 1000


class Team(enum.IntEnum):
    RED = 1
    BLUE = 200


class Status(enum.IntFlag):
    BURNING = 1
    FROZEN = 4


def create_boundary_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        values = [0.0, -0.0, 0.1, 0.5, -0.5, 1.0, -1.0, 2.5, 2.675, -7.25, 255.5, 300.0, 2.0**53, 2.0**63]
        return np.array([*values, -(2.0**63), 1e-30, 1e30, math.inf, -math.inf, math.nan], dtype)
    limits = np.iinfo(dtype)
    values = [
        0,
        1,
        2,
        3,
        7,
        8,
        63,
        64,
        65,
        200,
        -1,
        -2,
        -7,
        2**53 + 1,
        2**63 + 7,
        limits.min + 1,
        limits.max - 1,
    ]
    return np.array([limits.min, limits.max, *(v for v in values if limits.min <= v <= limits.max)], dtype)


TYPE_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64"
VALUES = {name: create_boundary_values(np.dtype(name)) for name in TYPE_NAMES.split()}
FIELDS = {f"{name}_{copy}": values for name, values in VALUES.items() for copy in "ab"}
INPUTS = {
    name: np.random.default_rng(index).choice(values, MEMBER_COUNT)
    for index, (name, values) in enumerate(FIELDS.items())
}
OUTPUTS = {"selector": int, "number": float, "low_bits": int, "is_numpy": bool}
Unit = type("Unit", (Entity,), {"__annotations__": OUTPUTS | {n: v.dtype.type for n, v in FIELDS.items()}})
ARRAYS = {f"{name}_{copy}": INPUTS[f"{name}_{copy}"][::-1].copy() for name in VALUES for copy in "ab"}
SCALARS = {f"{name}_scalar": values[1] for name, values in VALUES.items()}

LEAVES = st.one_of(
    st.sampled_from([f"unit.{name}" for name in FIELDS]),
    st.sampled_from(["unit.int64_a", "unit.int8_b", "unit.float64_a", "unit.uint64_b"]),
    st.sampled_from([f"self.{name}[row]" for name in ARRAYS]),
    st.sampled_from(
        [
            *("0", "1", "3", "(-2)", "65", "300", "0.5", "(-1.5)", "True", "0xFFFFFFFFFFFFFFFF"),
            *("Team.BLUE", "Status.FROZEN", "(~Status.BURNING)", *(f"self.{name}" for name in SCALARS)),
        ]
    ),
)
OPERATORS = "+ - * / // % >> & | ^ < <= == != > >= and or"
FUNCTIONS = """abs int float bool round math.floor math.ceil math.trunc math.fabs math.isnan math.sqrt np.abs
    np.sign np.floor np.square np.sqrt np.isfinite np.uint8 np.int16 np.int64 np.float32 np.float64"""
PAIR_FUNCTIONS = "min max math.copysign math.fmod math.remainder math.gcd np.minimum np.maximum np.add"
TEMPLATES = [
    *(f"({{0}} {symbol} {{1}})" for symbol in OPERATORS.split() * 2),
    *(f"{name}({{0}})" for name in FUNCTIONS.split()),
    *(f"{name}({{0}}, {{1}})" for name in PAIR_FUNCTIONS.split()),
    *(
        "(-{0})",
        "(~{0})",
        "(+{0})",
        "(not {0})",
        "({0} ** 2)",
        "({0} ** 3)",
        "({0} << ({1} % 70))",
        "({0} << unit.int8_a)",
    ),
    *("(({0} % 4) ** (unit.int8_a % 5 - 1))", "round({0}, 2)", "divmod({0}, {1})[1]", "({0} in (1, 2.5))"),
    *("({0} if row % 2 else {1})", "({0}, {1})[unit.int8_a]", "[{0}, {1}][row % 2]", "sum(({0}, {1}))"),
    *(
        "self.uint8_a[{0}]",
        "np.array([{0}, {1}])[row % 2]",
        "np.clip({0}, -3, 100)",
        "store(self.uint8_a, {0})",
    ),
    *("store(self.int32_a, {0})", "store(self.float32_a, {0})", "(self.uint8_a[row : row + 3] + {0}).max()"),
    *("(self.float32_a[row : row + 9] * {0}).sum()", "len(self.int8_a[{0} : {1}])"),
]


def apply_template(template, first, second):
    """Return the expression, and all its subexpressions."""
    expression = template.format(first[0], second[0])
    return expression, *first, *(second if "{1}" in template else ())


ATOMS = LEAVES.map(lambda leaf: (leaf,))
SIMPLE_EXPRESSIONS = st.builds(apply_template, st.sampled_from(TEMPLATES), ATOMS, ATOMS)
OPERANDS = st.one_of(ATOMS, SIMPLE_EXPRESSIONS)
EXPRESSIONS = st.builds(apply_template, st.sampled_from(TEMPLATES), OPERANDS, OPERANDS)


def store(array, value):
    copy = array[:2].copy()
    copy[1] = value
    return copy[1]


def record(unit, value):
    """Store enough of `value` to show any difference, including one of type."""
    unit.number = float(value)
    if isinstance(value, (int, np.integer)):
        unit.low_bits = int(value) & 0xFFFFFFFF
    unit.is_numpy = isinstance(value, np.generic)
    if isinstance(value, np.generic):
        unit.low_bits += (int(value + value) & 0xFFFF) << 32 if abs(unit.number) < 1e15 else 0


NAMESPACE = {"math": math, "np": np, "Team": Team, "Status": Status, "record": record, "store": store}


def create_graph(expressions):
    lines = ["def update(self, unit, dt):", "    row = unit.id"]
    lines += [f"    if unit.selector == {i}: record(unit, {parts[0]})" for i, parts in enumerate(expressions)]
    namespace = dict(NAMESPACE)
    exec(compile("\n".join(lines), "generated_hook.py", "exec"), namespace)
    return Graph("g", [type("Compute", (State,), {"update": namespace["update"], **ARRAYS, **SCALARS})])


def create_world(graph, member_count, compiled=None):
    """Return a world, its units, and a dict that collects the type of each hook error by entity id.

    The units are ordinary entities if `compiled` is None, and swarm members otherwise.
    """
    errors = {}
    world = World(on_error=lambda fsm, error: errors.__setitem__(fsm.id, type(error)))
    columns = {name: values[:member_count] for name, values in INPUTS.items()}
    if compiled is not None:
        swarm = Swarm(world, Unit, graph, capacity=member_count, compiled=compiled)
        swarm.spawn(member_count, **columns)
    else:
        for row in range(member_count):
            unit = world.add(Unit(graph=graph))
            vars(unit).update({name: column.item(row) for name, column in columns.items()})
    return world, [world[row] for row in range(member_count)], errors


def get_outcomes(world, units, errors, selectors):
    errors.clear()
    for unit, selector in zip(units, selectors, strict=False):
        unit.selector, unit.number, unit.low_bits, unit.is_numpy = selector, 0.0, 0, False
    world.update(1)
    return [errors.get(unit.id) or (repr(unit.number + 0.0), unit.low_bits, unit.is_numpy) for unit in units]


FLOAT_ERRORS = r"in cast|math domain|expected a|Numerical result"


def evaluate_expression(source, unit):
    return eval(source, NAMESPACE, {"unit": unit, "self": unit.fsm.current, "row": unit.id})


def has_float_operand(source, unit):
    """Return whether the operation in `source` that divides by zero has a float operand."""
    for node in reversed([*ast.walk(ast.parse(source, mode="eval"))]):  # operands come first
        if isinstance(node, ast.BinOp | ast.Call):
            try:
                evaluate_expression(ast.unparse(node), unit)
            except ZeroDivisionError:
                operands = node.args if isinstance(node, ast.Call) else [node.left, node.right]
                values = [evaluate_expression(ast.unparse(operand), unit) for operand in operands]
                return any(isinstance(value, float) for value in values)
    return False


def is_exempt(parts, unit):
    """Return whether the expression `parts` is allowed to give a different result when compiled.

    The two documented differences are ints that exceed 64 bits, and float arithmetic that raises in Python.
    A float cast whose result NumPy reports as undefined is also exempt.
    """
    has_unsigned_operand = False
    for part in reversed(parts):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "invalid value encountered in cast")
                value = evaluate_expression(part, unit)
        except ZeroDivisionError as error:
            # From Python 3.14, the message no longer says whether an operand was a float.
            return "negative power" in str(error) or has_float_operand(part, unit)
        except Exception as error:
            return bool(re.search(FLOAT_ERRORS, str(error)))
        is_leaf = "(" not in part
        has_unsigned_operand |= is_leaf and isinstance(value, int | np.uint64) and value >= 2**63
        if isinstance(value, int) and not -(2**63) <= value < 2 ** (64 if has_unsigned_operand else 63):
            return True
    return False


def remove_unsupported(expressions):
    """Remove the items of `expressions` that do not compile, and return a graph for the remaining ones."""
    while True:
        graph = create_graph(expressions)
        try:
            create_world(graph, 1, compiled=True)
        except GraphError as error:
            line = re.search(r'generated_hook.py", line (\d+)', str(error))
            assert line and "Numba" not in str(error), (str(error), expressions)
            expressions.pop(int(line[1]) - 3)
        else:
            return graph


def is_valid_python(parts):
    """Return whether the expression has valid operand types, so that invalid ones are never compiled."""
    unit = type("Ones", (), {name: values.dtype.type(1).item() for name, values in FIELDS.items()})
    try:
        value = eval(parts[0], NAMESPACE, {"unit": unit, "self": type("S", (), ARRAYS | SCALARS), "row": 0})
    except (ArithmeticError, ValueError):
        return True
    except (TypeError, IndexError):
        return False
    return not isinstance(value, np.ndarray | np.float16)


@pytest.mark.slow
@seed(SEED)
@settings(
    max_examples=BATCH_COUNT,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(EXPRESSIONS, min_size=EXPRESSIONS_PER_HOOK, max_size=EXPRESSIONS_PER_HOOK, unique=True))
def test_generated_expressions_match_entity(expressions):
    with warnings.catch_warnings(action="ignore"):
        expressions = [*filter(is_valid_python, expressions)]
        valid_count, graph = len(expressions), remove_unsupported(expressions)
        assert len(expressions) >= valid_count // 2
        differences = {}
        for member_count in (1, MEMBER_COUNT):
            worlds = [create_world(graph, member_count, compiled) for compiled in (None, False, True)]
            for shift in range(len(expressions)):
                selectors = [(row + shift) % len(expressions) for row in range(member_count)]
                outcomes = [get_outcomes(*world, selectors) for world in worlds]
                for unit, selector, *results in zip(worlds[0][1], selectors, *outcomes, strict=True):
                    parts = expressions[selector]
                    if results[0] != results[1] or (results[0] != results[2] and not is_exempt(parts, unit)):
                        inputs = {name: getattr(unit, name) for name in FIELDS if f"unit.{name}" in parts[0]}
                        inputs |= {
                            name: array[unit.id]
                            for name, array in ARRAYS.items()
                            if f"self.{name}" in parts[0]
                        }
                        differences.setdefault(parts[0], (inputs, results))
    assert not differences, "\n".join(
        f"{expression}: {details}" for expression, details in differences.items()
    )
