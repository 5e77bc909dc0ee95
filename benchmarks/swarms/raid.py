"""`raid`: looters are shot at while they loot. Each hook is one subtraction, which is NumPy's best case.

Each frame spawns one arrow per 200 looters. An arrow flies, sends its damage to its target, and is removed.
"""

from typing import Any

import numpy as np

from benchmarks.support.game import DT
from benchmarks.swarms.simulation import Columns, SwarmSimulation, compute_state_checksum, jit_compile
from fsmcore import Entity, Graph, Message, State, Swarm

CAMP, ADVANCE, LOOT, WITHDRAW, HIDE, DOWN = range(6)
LOOT_CAPACITY, MAX_FLIGHT_FRAMES = 30.0, 40


def generate_columns(count: int) -> Columns:
    """Return random field values for `count` looters."""
    rng = np.random.default_rng(12)
    speed, greed, distance = (rng.uniform(*bounds, count) for bounds in [(48, 82), (50, 90), (12, 48)])
    return {"speed": speed, "greed": greed, "distance": distance, "pause": rng.integers(12, 48, count) * DT}


class Archers:
    """A seeded arrow generator, so that every implementation gets the same arrows."""

    def __init__(self, target_count: int) -> None:
        self.rng, self.target_count = np.random.default_rng(13), target_count
        self.count = max(target_count // 200, 1)

    def shoot(self) -> tuple[Any, Any, Any]:
        """Return the target indices, damage and flight times in frames of one frame's arrows."""
        draw_integers, count = self.rng.integers, self.count
        return (
            draw_integers(self.target_count, size=count),
            draw_integers(20, 120, count) * 1.0,
            draw_integers(20, MAX_FLIGHT_FRAMES, count),
        )


class Looter(Entity):
    health: float = 100.0
    loot: float
    remaining: float
    speed: float
    greed: float
    distance: float
    pause: float


class Arrow(Entity):
    target: int
    damage: float
    flight_time: float


class Standing(State[Looter]):
    def on_message(self, looter: Looter, msg: Message) -> None:
        looter.health -= msg.data
        if looter.health < 50:
            looter.change_state(Hide if looter.health > 0 else Down)


class Camp(State[Looter]):
    def enter(self, looter: Looter) -> None:
        looter.loot = 0


class Advance(State[Looter]):
    def enter(self, looter: Looter) -> None:
        looter.remaining = looter.distance

    def update(self, looter: Looter, dt: float) -> None:
        looter.remaining -= looter.speed * dt


class Loot(State[Looter]):
    def update(self, looter: Looter, dt: float) -> None:
        looter.loot += looter.greed * dt


class Withdraw(Advance):
    pass


class Hide(State[Looter]):
    pass


class Down(State[Looter]):
    pass


class Strike(State[Arrow]):
    def enter(self, arrow: Arrow) -> None:
        arrow.tell(arrow.target, "arrow", arrow.damage)
        arrow.world.remove(arrow)


def restore_health(looter: Looter, msg: Message | None) -> None:
    """Restore the health of `looter`. This is the action of the edges from `Hide` and `Down` to `Camp`."""
    looter.health = 100


def create_looter_graph() -> Graph[Looter]:
    """Return a new graph with six leaf states, for which no kernel is compiled yet."""
    graph = Graph[Looter]("looter", [Standing, Down], strict=False)
    graph.nest(Standing, [Camp, Advance, Loot, Withdraw, Hide])
    graph.after(Camp, lambda looter: looter.pause, Advance)
    graph.when(Advance, lambda looter: looter.remaining <= 0, Loot)
    graph.when(Loot, lambda looter: looter.loot >= LOOT_CAPACITY, Withdraw)
    graph.when(Withdraw, lambda looter: looter.remaining <= 0, Camp)
    graph.after([Hide, Down], lambda looter: looter.pause, Camp, action=restore_health)
    return graph


class SwarmImplementation(SwarmSimulation):
    def __init__(self, columns: Columns) -> None:
        super().__init__(Looter, create_looter_graph(), columns)
        self.archers, graph = Archers(len(self.ids)), Graph[Arrow]("arrow", ["flying", Strike])
        graph.after("flying", lambda arrow: arrow.flight_time, Strike)
        self.arrows = Swarm(self.world, Arrow, graph, capacity=self.archers.count * MAX_FLIGHT_FRAMES)

    def run_frame(self) -> None:
        targets, damage, flight_frames = self.archers.shoot()
        self.arrows.spawn(
            len(targets), target=self.ids[targets], damage=damage, flight_time=flight_frames * DT
        )
        self.world.update(DT)


class NumpyImplementation:
    def __init__(self, columns: Columns) -> None:
        speed, greed, self.distance, self.pause = columns.values()
        self.step_distance, self.step_loot, count = speed * DT, greed * DT, len(speed)
        self.health, self.loot, self.remaining = np.full(count, 100.0), np.zeros(count), np.zeros(count)
        self.state, self.ready_times, self.frame_count = np.zeros(count, np.int8), self.pause.copy(), 0
        self.archers = Archers(count)
        self.targets, self.landing_frames = np.zeros((2, MAX_FLIGHT_FRAMES, self.archers.count), np.int64)
        self.damage = np.zeros(self.targets.shape)

    def advance_arrows(self) -> tuple[Any, Any]:
        """Start a frame, and return the target indices and damage of the arrows that land in it."""
        slot = self.frame_count % MAX_FLIGHT_FRAMES
        self.targets[slot], self.damage[slot], flights = self.archers.shoot()
        self.landing_frames[slot] = self.frame_count + flights
        self.frame_count += 1
        landing = np.flatnonzero(self.landing_frames == self.frame_count)
        return self.targets.take(landing), self.damage.take(landing)

    def run_frame(self) -> None:
        targets, damage = self.advance_arrows()
        state, health, time = self.state, self.health, self.frame_count * DT
        due_rows = np.flatnonzero(self.ready_times == time)
        leaving_rows, healed_rows = due_rows[state[due_rows] == CAMP], due_rows[state[due_rows] >= HIDE]
        state[leaving_rows], self.remaining[leaving_rows] = ADVANCE, self.distance[leaving_rows]
        state[healed_rows], health[healed_rows], self.loot[healed_rows] = CAMP, 100, 0
        self.ready_times[healed_rows] = time + self.pause[healed_rows]
        standing = state[targets] != DOWN
        np.subtract.at(health, targets[standing], damage[standing])
        hurt = targets[standing & (health[targets] < 50)]
        state[hurt], self.ready_times[hurt] = np.where(health[hurt] > 0, HIDE, DOWN), time + self.pause[hurt]
        walking = (state == ADVANCE) | (state == WITHDRAW)
        done_rows = np.flatnonzero(
            (walking & (self.remaining <= 0)) | ((state == LOOT) & (self.loot >= LOOT_CAPACITY))
        )
        state[done_rows] = next_states = (state[done_rows] + 1) & 3
        loaded_rows, returned_rows = done_rows[next_states == WITHDRAW], done_rows[next_states == CAMP]
        self.remaining[loaded_rows] = self.distance[loaded_rows]
        self.loot[returned_rows], self.ready_times[returned_rows] = 0, time + self.pause[returned_rows]
        walking[done_rows] = next_states == WITHDRAW
        self.remaining -= self.step_distance * walking
        self.loot += self.step_loot * (state == LOOT)

    def get_checksum(self) -> float:
        return compute_state_checksum(self.state)


class NumbaImplementation(NumpyImplementation):
    def run_frame(self) -> None:
        arrows = self.advance_arrows()
        fields = self.health, self.loot, self.remaining, self.ready_times
        parameters = self.step_distance, self.step_loot, self.distance, self.pause
        _run_frame_kernel(self.frame_count * DT, arrows, self.state, fields, parameters)


@jit_compile
def _run_frame_kernel(time: float, arrows: Any, states: Any, fields: Any, parameters: Any) -> None:
    (health, loot, remaining, ready_times), (step_distance, step_loot, distance, pause) = fields, parameters
    for row, damage in zip(*arrows):  # noqa: B905
        if states[row] >= HIDE and ready_times[row] <= time:
            states[row], health[row], loot[row], ready_times[row] = CAMP, 100.0, 0.0, time + pause[row]
        if states[row] != DOWN:
            health[row] -= damage
            if health[row] < 50:
                states[row], ready_times[row] = HIDE if health[row] > 0 else DOWN, time + pause[row]
    for row in range(len(states)):
        state = states[row]
        if state == CAMP:
            if ready_times[row] <= time:
                state, remaining[row] = ADVANCE, distance[row]
        elif state == LOOT:
            if loot[row] >= LOOT_CAPACITY:
                state, remaining[row] = WITHDRAW, distance[row]
        elif state >= HIDE:
            if ready_times[row] <= time:
                state, health[row], loot[row], ready_times[row] = CAMP, 100.0, 0.0, time + pause[row]
        elif remaining[row] <= 0:
            state = (state + 1) & 3
            if state == CAMP:
                loot[row], ready_times[row] = 0.0, time + pause[row]
        states[row] = state
        if state == LOOT:
            loot[row] += step_loot[row]
        elif state in (ADVANCE, WITHDRAW):
            remaining[row] -= step_distance[row]
