"""Statements and library calls whose result in Numba would differ from Python's."""

import ast
import math
import sys
import warnings
from pathlib import Path

import pytest
from subprocesses import run_command
from swarm_helpers import (
    Ant,
    create_ant_swarm,
    get_column,
    make_update_state,
    parametrize_compiled,
    spawn_ant_swarm,
)

import fsmcore
from fsmcore import Entity, Graph, GraphError, World

np = pytest.importorskip("numpy")
numba = pytest.importorskip("numba")

CASES = []


def register_case(function):
    """Add `function` to `CASES`. Its parameters are the state, an int `n` and a float `x`."""
    CASES.append(function)
    return function


@register_case
def use_accumulator(self, n, x):
    total = 0
    for _ in range(n):
        total += x
    return 7 // total if n < 1 else total


@register_case
def use_clamp(self, n, x):
    return max(0, min(x, 2)) + max((n, x)) + min([x, 1.0])


@register_case
def use_float_list(self, n, x):
    force = [0.0] * 2
    force[n] += self.grid[1, 1]
    force.append(x)
    return sum(force) + force.pop(n)


@register_case
def use_growing_list(self, n, x):
    items, total = [], 0
    for _ in range(3):
        total += x
        items.append(total)
    return max(items)


@register_case
def use_list_methods(self, n, x):
    items = sorted([x, 2.0, -1.0])
    items += [x]
    return items.index(x) + items.count(x) + items[::-1][n]


@register_case
def use_tuples(self, n, x):
    a, b = divmod(n, 2)
    return ((a, b) < (1, x)) + (1, 2.5, n)[1:][n] + len(divmod(a, 1) + divmod(b, x + 2))


@register_case
def use_iteration(self, n, x):
    return sum([i * a - b for i, (a, b) in enumerate(zip(self.bytes, reversed((1, 2.5)), strict=False), 1)])


@register_case
def use_narrow_items(self, n, x):
    total = 0
    for item in self.bytes:
        total += item
    return total + self.bytes.sum()


@register_case
def use_rounding(self, n, x):
    return round(x * 1.07, 2) + round(2.675, 2) + round(x) + round(n, 1) + np.round(x / 3, 1)


@register_case
def use_math(self, n, x):
    return math.hypot(x, 0.1, n) + math.log(8, 2) + math.cbrt(27) + math.isqrt(n) + math.lcm(n, 6)


@register_case
def use_handler(self, n, x):
    try:
        return 7 // n + self.bytes[n]
    except Exception:
        return 1 % (n - 3)


@register_case
def use_handler_in_loop(self, n, x):
    total = 0
    for i in range(3):
        try:
            if i == n:
                raise KeyError("i")
            total += [1, 2][i] + int(np.ones(n).min())
        except Exception:
            total += 100
    return total + 1 // n


@register_case
def use_unused_result(self, n, x):
    def get_item(i):
        return self.bytes[i]

    get_item(n)
    7 // n
    return 1


@register_case
def use_flat(self, n, x):
    self.grid.flat[n * 2] = x
    return self.grid.flat[n] + sum([item / 2 for item in self.grid.flat])


@register_case
def use_fancy_index(self, n, x):
    self.bytes[np.array([0, n])] += 200
    return self.grid[np.arange(n)].sum()


@register_case
def use_mask(self, n, x):
    self.bytes[self.bytes > 100] = n
    return self.bytes[self.grid[0] > x].sum()


@register_case
def use_slices(self, n, x):
    self.grid[1:] = self.grid[:-1] * x
    self.grid[:, n] += 1
    self.bytes[::n] = 9
    return self.grid.T[0, 1]


@register_case
def use_broadcast(self, n, x):
    return (self.grid + np.ones(n)).mean() + np.where(self.grid > x, 1, n).sum()


@register_case
def use_reshape(self, n, x):
    return self.grid.reshape(n, -1).shape[1] + self.grid.ravel().argmax() + np.zeros((n, 2)).size


@register_case
def use_read_only(self, n, x):
    self.frozen[::2][0] = n
    return 0


@register_case
def use_reductions(self, n, x):
    return self.noise.sum() + self.noise[:n].min() + np.mean(self.noise) + np.cumsum(self.bytes)[1]


@register_case
def use_searching(self, n, x):
    return np.searchsorted(np.sort(self.noise), x) + np.flatnonzero(self.bytes)[n] + (self.bytes > n).all()


@register_case
def use_vectors(self, n, x):
    v = np.array([x, n])
    return np.dot(v, v) + np.linalg.norm(v) + np.diff(np.concatenate((v, v)))[1]


@register_case
def use_matrix(self, n, x):
    return np.array([[x, 1], [n, 2]])[1, 0] + np.full(2, n, np.float32).clip(0, 1)[0]


@register_case
def use_records(self, n, x):
    self.units[n]["hp"] = 5
    self.units["hp"][0] += 1
    return self.units[0]["hp"] * 100


@register_case
def use_complex(self, n, x):
    z = complex(x, n) * 1j / (2 - 1j)
    return z.conjugate().imag + (z == 0)


@register_case
def use_axes(self, n, x):
    columns = (self.noise.reshape(20, 15) * x).sum(axis=0)
    return columns[n] + np.max(self.grid, 1)[1] + self.noise.reshape(15, 20).sum(axis=1)[n]


@register_case
def use_statistics(self, n, x):
    normal = np.cross(self.grid[0], self.grid[1] * x)
    return self.noise.std() + np.interp(x / 3, self.grid[0], self.bytes) + normal[1] + max(range(n))


@register_case
def use_float_to_int_cast(self, n, x):
    self.bytes[n] = self.grid[1, 2] * x * 30
    return (self.grid * x).astype(np.int32)[1, 1]


@register_case
def use_formatted_error(self, n, x):
    if n < 0:
        raise KeyError(f"n is {n}")
    return n


def get_outcome(state, graph, argument, is_member):
    """Run one update, and return the result or the error types, and the final contents of the arrays."""
    arrays = {"grid": np.arange(6.0).reshape(2, 3), "bytes": np.array([200, 100, 7], np.uint8)}
    arrays |= {
        "noise": np.random.default_rng(0).random(300),
        "units": np.zeros(2, [("a", "u1"), ("hp", "i1")]),
    }
    arrays["frozen"] = np.broadcast_to(np.zeros(1), 4)
    vars(state).update(arrays)
    errors = []
    world = World(on_error=lambda fsm, error: errors.append(type(error)))
    if is_member:
        create_ant_swarm(world, graph=graph)[0].spawn(1)
    else:
        world.add(Ant(graph=graph))
    world[0].friend, world[0].rest = argument
    with warnings.catch_warnings(action="ignore"):
        world.update(1)
    return errors or float(world[0].x), [array.tolist() for array in arrays.values()]


@pytest.mark.slow
@pytest.mark.parametrize("compute", CASES)
def test_member_matches_entity(compute):
    def update(self, ant, dt):
        ant.x = compute(self, ant.friend, ant.rest)

    state = make_update_state(update)()
    graph = Graph("g", [state])
    for argument in [(0, 0.5), (1, 2.5), (2, -1.0), (3, 4.0), (-1, 0.0), (-7, 1.5)]:
        actual = get_outcome(state, graph, argument, is_member=True)
        assert actual == get_outcome(state, graph, argument, is_member=False), argument


@parametrize_compiled
def test_narrow_field_raises_for_out_of_range_value(compiled):
    class Counter(Entity):
        count: np.int8 = 126

    def update(self, counter, dt):
        counter.count += 1

    counters, world = spawn_ant_swarm(make_update_state(update), entity=Counter, compiled=compiled)
    world.update(1)
    with pytest.raises(OverflowError, match=r"Counter\.count holds int8"):
        world.update(1)
    assert get_column(counters, "count") == [127]


def test_captured_number_keeps_its_type_when_reassigned():
    def update(self, ant, dt):
        ant.x = self.step + self.bytes[0]

    state = make_update_state(update, step=1.0, bytes=np.array([255], np.uint8))()
    ants, world = spawn_ant_swarm(state)
    results = []
    with warnings.catch_warnings(action="ignore"):
        for state.step in (1.0, 1, np.int64(1), 2.0, 2):
            world.update(1)
            results += get_column(ants, "x")
    assert results == [256, 0, 256, 257, 1]


def test_unsupported_call_in_jitted_helper_is_rejected():
    take = numba.njit(lambda array, index: np.lib.stride_tricks.as_strided(array, (index,), (8,))[-1])
    with pytest.raises(GraphError, match="as_strided"):
        spawn_ant_swarm(
            make_update_state(lambda self, ant, dt: take(self.cells, ant.friend), cells=np.zeros(2))
        )


PROGRAM = """
import numba, numpy as np
from fsmcore import Entity, Graph, State, Swarm, World

class Ant(Entity):
    index: int = 0

@numba.njit(boundscheck=False)
def write_item(array, index):
    array[index] = 1.0

class Write(State):
    cells = np.zeros(2)

    def update(self, ant, dt):
        if ant.id == 0:
            self.cells[ant.index] = 1.0
        elif ant.id == 1:
            self.cells.flat[ant.index] = 1.0
        elif ant.id == 2:
            self.cells[np.array([ant.index])] = 1.0
        elif ant.id == 3:
            write_item(self.cells, ant.index)
        else:
            ant.index = [1, 2][ant.index]

world = World(on_error=lambda fsm, error: print(type(error).__name__))
Swarm(world, Ant, Graph("g", [Write]), capacity=5).spawn(5, index=10**10)
world.update(1)
"""


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["NUMBA_BOUNDSCHECK=0", "NUMBA_DISABLE_JIT=1"])
def test_indexes_are_checked_under_any_setting(setting, monkeypatch):
    monkeypatch.setenv(*setting.split("="))
    assert run_command(sys.executable, "-c", PROGRAM).stdout.split() == ["IndexError"] * 5


def test_swarm_created_after_field_change_uses_new_columns():
    class Bee(Entity):
        unused: float = 0.0
        x: float = 0.0

    def update(self, bee, dt):
        bee.x += dt

    graph = Graph("g", [make_update_state(update)])
    create_ant_swarm(graph=graph, entity=Bee)
    Bee.__annotations__ = {"x": float, "unused": float}
    bees, world = create_ant_swarm(graph=graph, entity=Bee)
    bees.spawn(1)
    world.update(1)
    assert (get_column(bees, "x"), get_column(bees, "unused")) == ([1], [0])


def test_private_numba_apis_and_typed_pointers_are_in_one_module():
    private_names = {"as_pointer", "pointee", "bitcast", "gep", "call_conv", "nrt", "fndesc", "inttoptr"}
    matching_files = set()
    for path in Path(fsmcore.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                modules = [node.module or ""]
            is_private = any(name.startswith("numba.") and name != "numba.extending" for name in modules)
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("emitter", "self.emitter"):
                is_access = node.attr in ("load", "store") and ast.unparse(node.value).endswith("builder")
                is_private = node.attr in private_names or is_access
            if is_private:
                matching_files.add(path.name)
    assert matching_files == {"numba_backend.py"}
