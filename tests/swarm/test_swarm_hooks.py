"""Python features that compiled hooks support. Each test checks that the result matches Python's."""

import math
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import partial, wraps
from typing import NamedTuple

import pytest
from swarm_helpers import (
    Ant,
    Dead,
    Rest,
    Seek,
    create_ant_swarm,
    get_column,
    make_update_state,
    parametrize_compiled,
    spawn_ant_swarm,
)

from fsmcore import Graph, State, World

np = pytest.importorskip("numpy")
numba = pytest.importorskip("numba")


class Team(IntEnum):
    RED = 1
    BLUE = 2


class Trait(IntFlag):
    FAST = 1
    TOUGH = 2


class Point(NamedTuple):
    x: float
    y: float


@dataclass(frozen=True)
class Tuning:
    speed: float = 3.0
    home: Point = Point(1.0, 2.0)  # noqa: RUF009


TUNING, STEPS = Tuning(), ((1, 0), (0, 1), (-1, 0))


class Soldier(Ant):
    REACH = 4.0

    @property
    def wounds(self):
        return 100 - self.hp

    @wounds.setter
    def wounds(self, value):
        self.hp = 100 - value

    @staticmethod
    def square(value):
        return value * value

    @classmethod
    def get_reach(cls):
        return cls.REACH

    def step(self, dx, dy=0.5, *, scale=2.0):
        self.x += (dx + dy) * scale
        return self.x, self.hp


def clamp(value, low=0.0, high=1.0):
    return max(low, min(value, high))


def apply_twice(function, value):
    return function(function(value))


def get_if_positive(value):
    if value > 0:
        return value


def add_one_to_result(function):
    @wraps(function)
    def call_wrapped(*args):
        return function(*args) + 1

    return call_wrapped


clamp_to_half, clamp_plus_one, jitted_increment = (
    partial(clamp, high=0.5),
    add_one_to_result(clamp),
    numba.njit(lambda value: value + 1),
)


def use_methods(self, ant, dt):
    ant.wounds += ant.square(ant.get_reach()) + Soldier.REACH
    ant.step(1, scale=3.0)
    ant.step(*STEPS[ant.friend])
    ant.rest, _ = ant.step(dx=2)


def use_helpers(self, ant, dt):
    def run_inner(value):
        return value * ant.hp

    ant.rest = (
        apply_twice(clamp_to_half, ant.x)
        + clamp_plus_one(ant.x)
        + jitted_increment(ant.x)
        + clamp(ant.x, high=2)
        + run_inner(dt)
    )
    if (doubled_x := get_if_positive(ant.x * 2)) is not None:
        ant.hp = doubled_x
    if (tripled_x := ant.x * 3) > 1:
        ant.x = tripled_x


def use_math(self, ant, dt):
    ant.hp = math.hypot(ant.x, 4) + math.hypot(1, 2, ant.x) + math.dist((ant.x, 1.0), TUNING.home)
    ant.rest = math.fmod(ant.x, 2) + math.remainder(ant.x, 2) + math.modf(ant.x)[0] + np.clip(ant.x, 0, 1)
    ant.hook_trace = (
        math.floor(ant.x) + round(ant.x) + math.isqrt(ant.friend + 16) + math.prod((2, ant.friend))
    )
    ant.brave = (
        math.isclose(ant.x, 3, abs_tol=0.1) or any((ant.x > 9, ant.x < 0)) or all((dt > 0, ant.x == 0))
    )
    ant.x = math.atan2(ant.x, 1) * math.tau + math.cbrt(ant.x) + abs(complex(ant.x, 1) * 1j)


def use_constants(self, ant, dt):
    for index, (dx, dy) in enumerate(STEPS):
        ant.x += index * dx + dy * TUNING.speed
    ant.hp = Point(ant.x, TUNING.home.y).x + sum([coordinate * dt for coordinate in TUNING.home])
    ant.brave = ant.friend in {0, 2} and self.name == "Act"
    if self.limit is not None:
        ant.x = self.limit


def use_enums(self, ant, dt):
    match ant.friend:
        case Team.RED:
            ant.hook_trace = Team.BLUE
        case 0:
            ant.hook_trace |= Trait.TOUGH
        case _:
            ant.hook_trace = int(Team.RED) + Team.BLUE.value + STEPS[Team.BLUE][0]
    ant.brave = ant.friend in (Team.RED, Team.BLUE) and ant.hook_trace > Team.RED
    ant.x = self.grid[ant.friend, Team.BLUE] + self.grid[Team.RED][0]


def use_arrays(self, ant, dt):
    ant.x = self.grid[ant.friend, -1] + self.grid[:, 1].sum() + len(self.grid) + self.kinds[0]["size"]
    vector = np.array([ant.x, ant.hp])
    ant.hp = np.sqrt((vector * vector).sum())
    try:
        ant.rest = self.grid[ant.friend * 2, 0]
    except Exception:
        ant.rest = -1


@pytest.mark.slow
@pytest.mark.parametrize("update", [use_methods, use_helpers, use_math, use_constants, use_enums, use_arrays])
def test_compiled_hook_matches_python(update):
    state = make_update_state(
        update, limit=None, grid=np.arange(9.0).reshape(3, 3), kinds=np.ones(1, [("size", int)])
    )
    graph, initial_values = Graph("g", [state]), [(-2.5, 0), (0.0, 1), (3.0, 2), (7.25, 1)]
    ants, world = create_ant_swarm(graph=graph, entity=Soldier)
    ants.spawn(4, x=[x for x, _ in initial_values], friend=[friend for _, friend in initial_values])
    entities = [world.add(Soldier(graph=graph)) for _ in initial_values]
    for ant, values in zip(entities, initial_values, strict=True):
        ant.x, ant.friend = values
    world.update(0.5)
    for field in Ant.__annotations__:
        assert [*map(float, get_column(ants, field))] == pytest.approx(
            [float(getattr(ant, field)) for ant in entities], rel=1e-14
        ), field


def test_floats_do_not_raise_and_ints_wrap_at_64_bits():
    def update(self, ant, dt):
        ant.x, ant.hp = 1 / ant.x, ant.x / ant.x
        ant.friend = ant.friend * 2**62 * 4 + 7

    ants, world = spawn_ant_swarm(make_update_state(update))
    world.update(1)
    assert (ants["x"][0], np.isnan(ants["hp"][0]), ants["friend"][0]) == (math.inf, True, 7)


class ExceedsLimit:
    def __init__(self, limit):
        self.limit = limit

    def __call__(self, ant):
        return ant.x > self.limit

    def exceeds_double(self, ant):
        return ant.x > 2 * self.limit


def exceeds_limit(limit, ant, *, margin=0):
    return ant.x > limit + margin


def test_condition_accepts_any_python_callable():
    conditions = [
        ExceedsLimit(1),
        ExceedsLimit(1).exceeds_double,
        partial(exceeds_limit, 2, margin=1),
        lambda ant, limit=4: ant.x > limit,
        numba.njit(lambda ant: ant.x > 5),
        Soldier.wounds.fget,
    ]
    graph = Graph("chain", [str(index) for index in range(7)])
    for index, condition in enumerate(conditions):
        graph.when(str(index), condition, str(index + 1))
    ants, world = create_ant_swarm(graph=graph)
    ants.spawn(7, x=np.arange(7) + 0.5, hp=[100] * 6 + [99])
    for _ in range(7):
        world.update(1)
    assert ants.state[:7].tolist() == list(range(7))


def record_calls(hook):
    @wraps(hook)
    def call_wrapped(self, ant, dt):
        ant.record(7)
        hook(self, ant, dt)

    return call_wrapped


class Sprint(Seek):
    @record_calls
    def update(self, ant, dt):
        Seek.update(self, ant, dt * self.get_boost())

    def get_boost(self):
        return self.factor

    @property
    def factor(self):
        return 2


@pytest.mark.slow
def test_hook_supports_decorators_base_calls_and_state_methods():
    ants, world = spawn_ant_swarm(Sprint, Rest)
    world.update(1)
    assert (get_column(ants, "x"), get_column(ants, "hook_trace")) == ([8], [17])


def test_target_state_accepts_any_reference_chosen_at_runtime():
    class Branch(State):
        def __init__(self, next_state):
            self.next_state = next_state

        def update(self, ant, dt):
            if ant.friend < 2:
                ant.change_state((Rest, Dead)[ant.friend])
            elif ant.friend < 4:
                ant.fsm.change_state("named" if ant.friend == 2 else self.next_state)
            elif ant.fsm.is_in(Branch) and not ant.fsm.is_in("named") and ant.fsm.time_in(self) == dt:
                ant.world.remove(ant.id)

    branch = Branch("other")
    ants, world = create_ant_swarm(graph=Graph("g", [branch, Rest, Dead, "named", "other"], strict=False))
    ants.spawn(5, friend=range(5))
    world.update(1)
    branch.next_state = "named"
    ants.spawn(1, friend=3)
    world.update(1)
    assert ants.state[:5].tolist() == [1, 2, 3, 4, 3]


@parametrize_compiled
def test_timed_edge_action_receives_no_message(compiled):
    def action(ant, msg):
        ant.record(1 if msg is None else int(msg.data))

    graph = Graph("g", ["a"])
    graph.after("a", 1, "a", action=action)
    graph.on("a", "go", "a", guard=lambda ant, msg: msg.sender == -1, action=action)
    ants, world = create_ant_swarm(graph=graph, compiled=compiled)
    ants.spawn(1)
    world.update(1)
    world.send(0, "go", 5)
    world.send(0, "go", 6, sender=0)
    assert get_column(ants, "hook_trace") == [15]


@parametrize_compiled
def test_index_error_is_raised_and_earlier_writes_persist(compiled):
    def update(self, ant, dt):
        ant.x += 1
        self.counts[ant.friend] += STEPS[ant.hook_trace][0]
        if ant.brave:
            self.counts[Team.BLUE] = 1

    errors, state = [], make_update_state(update, counts=np.zeros(2))
    world = World(on_error=lambda fsm, error: errors.append((fsm.id, type(error))))
    ants, _ = spawn_ant_swarm(state, count=0, world=world, compiled=compiled)
    ants.spawn(6, friend=[0, 2, -3, -1, 0, 0], hook_trace=[0, 0, 0, 0, 3, 0], brave=np.arange(6) == 5)
    world.update(1)
    assert errors == [(id, IndexError) for id in (1, 2, 4, 5)]
    assert (get_column(ants, "x"), state.counts.tolist()) == ([1] * 6, [2, 1])


def test_hook_reads_other_members_through_column_stored_on_state():
    def update(self, ant, dt):
        ant.x += 1
        ant.hp = self.xs[ant.friend]

    state = make_update_state(update)()
    state.xs = np.zeros(0)
    ants, world = spawn_ant_swarm(state, count=0)
    state.xs = ants["x"]
    ants.spawn(3, x=[10, 20, 30], friend=[2, 0, 2])
    world.update(1)
    assert get_column(ants, "hp") == [30, 11, 31]


@pytest.mark.slow
def test_print_shows_numbers_and_text(capsys):
    def update(self, ant, dt):
        print("ant", ant.id, ant.x, f"friend {ant.friend}")

    spawn_ant_swarm(make_update_state(update))[1].update(1)
    assert capsys.readouterr().out == "ant 0 0.0 friend -1\n"


@parametrize_compiled
def test_overridden_change_state_is_called(compiled):
    class RecordingAnt(Ant):
        def change_state(self, state):
            self.record(8)
            self.fsm.change_state(state)

    _, world = spawn_ant_swarm(
        make_update_state(lambda self, ant, dt: ant.change_state(Rest)),
        Rest,
        entity=RecordingAnt,
        compiled=compiled,
    )
    world.update(1)
    world[0].change_state(Rest)
    assert world[0].hook_trace == 8383


@pytest.mark.slow
@parametrize_compiled
def test_super_follows_mro_of_each_state(compiled):
    class Walk(State):
        STRIDE = 2.0

        def enter(self, ant):
            super().enter(ant)
            ant.record(1)

        def update(self, ant, dt):
            ant.x += self.STRIDE * dt

    class Limp(Walk):
        def enter(self, ant):
            super().enter(ant)
            ant.record(2)

    class Run(Walk):
        STRIDE = 8.0

        def enter(self, ant):
            ant.record(3)
            super().enter(ant)

        def update(self, ant, dt):
            if ant.hp > 0:
                super().update(ant, dt=dt / 2)
            ant.hp -= super().STRIDE

    class Hobble(Run, Limp):
        STRIDE = 4.0

    swarm, world = spawn_ant_swarm(Run, Hobble, compiled=compiled)
    swarm.spawn(1, Hobble)
    world.update(1)
    assert (get_column(swarm, "hook_trace"), get_column(swarm, "x"), get_column(swarm, "hp")) == (
        [31, 312],
        [4, 2],
        [98, 98],
    )
    Walk.update = lambda self, ant, dt: ant.record(9)
    world.update(1)
    assert get_column(swarm, "hook_trace") == [319, 3129]


@parametrize_compiled
def test_super_works_in_owner_method(compiled):
    class DoubleRecordingAnt(Ant):
        def record(self, digit):
            super().record(digit)
            super().record(digit + 1)

        def change_state(self, state):
            self.record(5)
            super().change_state(state)

    swarm, world = spawn_ant_swarm(
        make_update_state(lambda _, ant, dt: ant.change_state(Dead)),
        Dead,
        entity=DoubleRecordingAnt,
        compiled=compiled,
    )
    world.update(1)
    assert (get_column(swarm, "hook_trace"), world.count(Dead)) == ([56], 1)


@parametrize_compiled
def test_owner_super_supports_properties_class_methods_and_patching(compiled):
    class Scout(Ant):
        SPEED = 1.0

        @classmethod
        def get_speed(cls):
            return cls.SPEED

        @property
        def vigour(self):
            return self.hp / 100

        def step(self):
            self.x += self.get_speed() * self.vigour

    class Veteran(Scout):
        pass

    class Captain(Veteran):
        SPEED = 5.0

        @classmethod
        def get_speed(cls):
            return super().get_speed() + 1

        @property
        def vigour(self):
            return super().vigour * 2

        def step(self):
            super().step()
            self.x += super().get_speed()

    swarm, world = spawn_ant_swarm(
        make_update_state(lambda _, ant, dt: ant.step()), entity=Captain, compiled=compiled
    )
    world.update(1)
    assert get_column(swarm, "x") == [6 * 2 + 5]
    Veteran.step = lambda ant: ant.record(7)
    world.update(1)
    assert (get_column(swarm, "x"), get_column(swarm, "hook_trace")) == ([22], [7])


@parametrize_compiled
def test_hook_accepts_star_args(compiled):
    def forward_arguments(hook):
        @wraps(hook)
        def call_wrapped(*args):
            return hook(*args)

        return call_wrapped

    class Walk(State):
        STRIDES = np.array([1.0, 3.0])

        @forward_arguments
        def enter(self, ant):
            ant.record(1)

        def update(self, ant, dt):
            ant.x += dt

        @forward_arguments
        def on_message(self, ant, msg):
            ant.hp -= msg.data

    class Run(Walk):
        BOOST = 4.0

        def enter(self, *args):
            super().enter(*args)

        def update(self, ant, *args):
            def apply_boost(stride):
                return stride * self.BOOST

            super().update(ant, *args)
            ant.x += apply_boost(super().STRIDES[1])

    swarm, world = spawn_ant_swarm(Run, compiled=compiled)
    world.send(0, "hit", 7)
    world.update(0.5)
    assert [get_column(swarm, field) for field in ("hook_trace", "x", "hp")] == [[1], [12.5], [93]]
