"""An ant colony: a quarter of a million state machines that harvest, carry, fight and flee.

    pip install pygame-ce ".[swarm]"
    python examples/colony.py
    python examples/colony.py --headless --frames 600 --seed 7

Click to plant food, and see how large the colony can grow. Right-click to drop a beetle on it.
Esc pauses, F5 saves and F9 loads.

The ants are a swarm: their states are written for one ant, and compiled to run over all. The queen, her
captains and the beetles are ordinary entities in the same world. Their positions are complex numbers, so
`abs(a - b)` is a distance, and multiplication rotates a direction.
"""

from __future__ import annotations

import argparse
import cmath
import hashlib
import itertools
import json
import math
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar

import numba
import numpy as np
import pygame
from numpy.typing import NDArray

from fsmcore import ANY, Batch, Entity, Graph, Message, State, StateMachine, Swarm, World

WIDTH, HEIGHT = 1280, 720
NEST = complex(WIDTH * 0.56, HEIGHT * 0.5)
DT = 1 / 60

INITIAL_ANTS, MAX_ANTS = 260_000, 320_000
CAPTAINS, MAX_BEETLES = 4, 8
PATCHES, PATCH_FOOD = 9, 70_000
BEETLE_HEALTH = 30_000.0

SOIL, TEXT, MUTED_TEXT, GOLD = "#14110f", "#ece4d8", "#94897c", "#ffc247"


# The ants


class Ant(Entity):
    """A swarm member. Each field is a column of the swarm."""

    x: float
    y: float
    vx: float
    vy: float
    pace: float
    veer: float  # The sideways steering bias, which spreads out the trails.
    lifespan: float
    patch: int
    food_x: float
    food_y: float
    foe_x: float
    foe_y: float

    def get_distance(self, x: float, y: float) -> float:
        return math.sqrt((x - self.x) ** 2 + (y - self.y) ** 2)

    def steer(self, x: float, y: float, speed: float, dt: float) -> None:
        dx, dy, scale = x - self.x, y - self.y, speed / (self.get_distance(x, y) + 1)
        self.vx += ((dx * self.pace - dy * self.veer) * scale - self.vx) * 4 * dt
        self.vy += ((dy * self.pace + dx * self.veer) * scale - self.vy) * 4 * dt


class Alive(State[Ant]):
    def update(self, ant: Ant, dt: float) -> None:
        ant.x += ant.vx * dt
        ant.y += ant.vy * dt


class Seek(State[Ant]):
    def update(self, ant: Ant, dt: float) -> None:
        ant.steer(ant.food_x, ant.food_y, 85, dt)


class Harvest(State[Ant]):
    def update(self, ant: Ant, dt: float) -> None:
        ant.steer(ant.food_x, ant.food_y, 15, dt)


class Carry(State[Ant]):
    def update(self, ant: Ant, dt: float) -> None:
        ant.steer(NEST.real, NEST.imag, 65, dt)


class Fight(State[Ant]):
    def update(self, ant: Ant, dt: float) -> None:
        ant.steer(ant.foe_x + 160 * ant.fsm.random() - 80, ant.foe_y + 160 * ant.fsm.random() - 80, 120, dt)


class Flee(State[Ant]):
    def update(self, ant: Ant, dt: float) -> None:
        ant.steer(ant.foe_x, ant.foe_y, -90, dt)


class Dead(State[Ant]):
    def enter(self, ant: Ant) -> None:
        ant.world.remove(ant)


class Taste(State[Ant]):
    """A batch state, because the food is shared: one Python call handles all ants that reached a patch."""

    def update_batch(self, batch: Batch[Ant], dt: float) -> None:
        colony, ids, rows = batch.world, np.asarray(batch.ids), np.asarray(batch.slots)
        assert isinstance(colony, Colony)
        patches, positions = colony.ants["patch"][rows], colony.ants["x"][rows] + 1j * colony.ants["y"][rows]
        has_food = (colony.food[patches] > 0) & (abs(colony.patches[patches] - positions) < 90)
        colony.food -= np.bincount(patches[has_food], minlength=PATCHES)
        colony.change_states(ids[has_food], Harvest)
        colony.assign_food_targets(ids[~has_food])


class Unload(State[Ant]):
    def update_batch(self, batch: Batch[Ant], dt: float) -> None:
        assert isinstance(batch.world, Colony)
        batch.world.store += len(batch)
        batch.world.assign_food_targets(batch.ids)


COLOURS = {Seek: 0x4F9BD9, Harvest: 0x9BF06B, Carry: 0xFFC247, Fight: 0xFF4D3D, Flee: 0xD9A0FF}

ant_graph = Graph[Ant]("ant", [Alive, Dead])
ant_graph.nest(Alive, ["working", Fight, Flee])
ant_graph.nest("working", [Seek, Taste, Harvest, Carry, Unload])
ant_graph.after(Alive, lambda ant: ant.lifespan, Dead)
ant_graph.when(Seek, lambda ant: ant.get_distance(ant.food_x, ant.food_y) < 12, Taste)
ant_graph.allow(Taste, Harvest)
ant_graph.after(Harvest, 1.5, Carry)
ant_graph.when(Carry, lambda ant: ant.get_distance(NEST.real, NEST.imag) < 24, Unload)
ant_graph.allow([Taste, Unload], Seek)
ant_graph.on("working", "alarm", Flee)
ant_graph.on([Seek, Flee], "rally", Fight)  # Ants that harvest or carry food ignore a rally.
ant_graph.after([Flee, Fight], lambda ant: 0.8 + ant.fsm.random(), Seek)


# The leaders, and their enemies


class Creature(Entity):
    """An ordinary entity. There are few enough for per-entity Python calls and instance attributes."""

    graph: ClassVar[Graph[Any]]

    def __init__(self, colony: Colony, pos: complex = NEST) -> None:
        super().__init__(graph=self.graph)
        self.colony = colony
        self.pos = self.goal = pos
        self.heading = 1 + 0j
        self.health = BEETLE_HEALTH

    def walk(self, speed: float, dt: float) -> None:
        angle = cmath.phase((self.goal - self.pos) / self.heading)
        self.heading *= cmath.rect(1, angle * 4 * dt)
        self.pos += self.heading * speed * dt

    def roam(self, speed: float, dt: float) -> None:
        """Walk from one patch of food to another."""
        if abs(self.goal - self.pos) < 30:
            self.goal = complex(self.colony.patches[self.colony.pick_patches(1)[0]])
        self.walk(speed, dt)

    def notify_nearby_ants(self, kind: str, foe: complex, radius: float) -> None:
        """Send `kind` to the ants within `radius`, and set their foe position. Their graph handles it."""
        ants, rows = self.colony.ants, self.colony.find_rows_near(self.pos, radius)
        ants["foe_x"][rows], ants["foe_y"][rows] = to_xy(foe)
        self.world.send_many(ants.ids[rows], kind)

    def find_nearest_beetle(self) -> Beetle | None:
        """Return the nearest beetle within 260 pixels, or None."""
        in_sight = (beetle for beetle in self.colony.beetles if abs(beetle.pos - self.pos) < 260)
        return min(in_sight, key=lambda beetle: abs(beetle.pos - self.pos), default=None)


class Reign(State[Creature]):
    """The queen's state. It has only timers and no `update`, so it has no per-frame cost."""

    def enter(self, queen: Creature) -> None:
        queen.fsm.set_timer("lay", 0.05, repeat=True)
        queen.fsm.set_timer("sprout", 0.5, repeat=True)
        queen.fsm.set_timer("raid", 5, repeat=True)

    def on_message(self, queen: Creature, msg: Message) -> bool:
        colony = queen.colony
        match msg.kind:
            case "lay":
                cost = 1 + len(colony.ants) // 70_000  # A larger colony needs closer food to keep growing.
                eggs = min(colony.store // cost, MAX_ANTS - len(colony.ants))
                colony.store -= eggs * cost
                colony.hatch_ants(eggs, Seek)
            case "sprout" if colony.food.min() <= 0:
                colony.plant_food(colony.sample_point(0.55, 0.95))
            case "raid":
                colony.drop_beetle(colony.sample_point(1.3, 1.4))
        return True


class Queen(Creature):
    graph = Graph[Creature]("queen", [Reign])


class Patrol(State[Creature]):
    def update(self, captain: Creature, dt: float) -> None:
        captain.roam(70, dt)


class Charge(State[Creature]):
    def enter(self, captain: Creature) -> None:
        captain.fsm.set_timer("rally", 0.5, repeat=True)

    def update(self, captain: Creature, dt: float) -> None:
        if beetle := captain.find_nearest_beetle():
            captain.goal = beetle.pos
            captain.walk(min(110, abs(beetle.pos - captain.pos) - 55), dt)
        else:
            captain.change_state(Patrol)

    def on_message(self, captain: Creature, msg: Message) -> bool:
        captain.notify_nearby_ants("rally", captain.goal, 60)
        return True


class Captain(Creature):
    graph = Graph[Creature]("captain", [Patrol, Charge, "resting"])
    graph.when(Patrol, Creature.find_nearest_beetle, Charge)
    graph.allow(Charge, Patrol)
    graph.after(Charge, 7, "resting")
    graph.after("resting", 3, Patrol)


class Hunt(State[Creature]):
    """A beetle's attack. Scanning all ants is expensive, so it runs every `interval`, on staggered frames."""

    interval = 0.25

    def update(self, beetle: Creature, dt: float) -> None:
        ants, rows = beetle.colony.ants, beetle.colony.find_rows_near(beetle.pos, 30)
        beetle.health -= np.count_nonzero(ants.mask(Fight)[rows]) * 4 * dt
        beetle.world.remove_many(ants.ids[rows[:100]])
        beetle.notify_nearby_ants("alarm", beetle.pos, 48)


class Prowl(State[Creature]):
    def update(self, beetle: Creature, dt: float) -> None:
        beetle.roam(20 + 30 * beetle.health / BEETLE_HEALTH, dt)


class Slain(State[Creature]):
    def enter(self, beetle: Creature) -> None:
        beetle.colony.remove_beetle(beetle)


class Beetle(Creature):
    graph = Graph[Creature]("beetle", [Hunt, Slain])
    graph.nest(Hunt, [Prowl])
    graph.when(ANY, lambda beetle: beetle.health <= 0, Slain)


# The colony


class Colony(World):
    """The complete state of a saved game: the world, and the data that its states use."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed=seed)
        self.rng = np.random.default_rng(seed)
        self.ants = Swarm(self, Ant, ant_graph, capacity=MAX_ANTS, threads=2)
        self.creatures: list[Creature] = []
        self.patches = np.zeros(PATCHES, np.complex64)
        self.food = np.zeros(PATCHES, np.int64)
        self.store = self.hatched = 0
        self.ground = pygame.Surface((WIDTH, HEIGHT), depth=32)  # Accumulates the stains of dead beetles.

    @classmethod
    def create(cls, seed: int) -> Colony:
        """Create a new game whose ants are already distributed along their trails."""
        colony = cls(seed)
        grain = pygame.surfarray.make_surface(colony.rng.integers(7, size=(64, 36, 1)).repeat(3, axis=2))
        pygame.transform.smoothscale(grain, (WIDTH, HEIGHT), colony.ground)
        colony.ground.fill(SOIL, special_flags=pygame.BLEND_RGB_ADD)
        for _ in range(PATCHES):
            colony.plant_food(colony.sample_point(0.55, 0.95))
        colony.food = colony.rng.integers(PATCH_FOOD // 4, PATCH_FOOD, PATCHES)
        for creature_class in [Queen] + [Captain] * CAPTAINS:
            colony.creatures.append(colony.add(creature_class(colony)))
        for patch in colony.patches[:2].tolist():
            colony.drop_beetle(patch)
        ants = colony.ants
        for job in Seek, Carry:
            rows = ants.rows(colony.hatch_ants(INITIAL_ANTS // 2, job, min_lifespan=1))
            along, curvature = colony.rng.random(len(rows)), ants["veer"][rows] * (1 if job is Seek else -1)
            offset = (
                (colony.patches[ants["patch"][rows]] - NEST) * along * (1 + 1.5j * curvature * (1 - along))
            )
            ants["x"][rows] += offset.real
            ants["y"][rows] += offset.imag
        return colony

    @property
    def beetles(self) -> list[Beetle]:
        return [creature for creature in self.creatures if isinstance(creature, Beetle)]

    def sample_offsets(self, count: int, radius: float) -> NDArray[np.complex64]:
        """Return `count` normally distributed offsets, with a standard deviation of `radius / 2`."""
        return (self.rng.standard_normal(2 * count, np.float32) * (radius / 2)).view(np.complex64)

    def sample_point(self, min_distance: float, max_distance: float) -> complex:
        """Return a random point around the nest. A distance of 1 is the edge of the screen."""
        point = cmath.rect(self.rng.uniform(min_distance, max_distance), self.rng.uniform(0, cmath.tau))
        return NEST + complex(point.real * (WIDTH - NEST.real), point.imag * NEST.imag)

    def pick_patches(self, count: int) -> NDArray[np.intp]:
        """Return `count` random patch indices, weighted by each patch's remaining food."""
        cumulative_food = np.maximum(self.food, 1).cumsum()
        picked: NDArray[np.intp] = np.searchsorted(
            cumulative_food, self.rng.random(count) * cumulative_food[-1]
        )
        return picked

    def plant_food(self, point: complex) -> None:
        """Replace the patch that has the least food with a full patch at `point`."""
        emptiest_index = self.food.argmin()
        self.patches[emptiest_index], self.food[emptiest_index] = point, PATCH_FOOD

    def find_rows_near(self, point: complex, radius: float) -> NDArray[np.intp]:
        """Return the rows of the ants within `radius` of `point`."""
        x, y = self.ants["x"], self.ants["y"]
        rows = np.flatnonzero((x > point.real - radius) & (x < point.real + radius) & (self.ants.state >= 0))
        inside: NDArray[np.bool_] = (x[rows] - point.real) ** 2 + (y[rows] - point.imag) ** 2 < radius**2
        return rows[inside]

    def sample_food_targets(self, count: int) -> dict[str, Any]:
        """Return `count` random food targets, as arrays keyed by `Ant` field name."""
        patches = self.pick_patches(count)
        positions = self.patches[patches] + self.sample_offsets(count, 30)
        return {"patch": patches, "food_x": positions.real, "food_y": positions.imag}

    def assign_food_targets(self, ids: Any) -> None:
        rows = self.ants.rows(ids)
        for field, values in self.sample_food_targets(len(rows)).items():
            self.ants[field][rows] = values
        self.change_states(ids, Seek)

    def hatch_ants(self, count: int, job: type[State[Ant]], min_lifespan: float = 50) -> NDArray[np.int64]:
        """Add ants at the nest, and return their ids."""
        pos = NEST + self.sample_offsets(count, 16)
        gait = cmath.rect(1, 0.3) + self.sample_offsets(count, 0.26)
        body_fields = {"x": pos.real, "y": pos.imag, "pace": gait.real, "veer": gait.imag}
        self.hatched += count
        return self.ants.spawn(
            count,
            job,
            lifespan=self.rng.uniform(min_lifespan, 90, count),
            **body_fields,
            **self.sample_food_targets(count),
        )

    def drop_beetle(self, point: complex) -> None:
        if len(self.beetles) < MAX_BEETLES:
            self.creatures.append(self.add(Beetle(self, point)))

    def remove_beetle(self, beetle: Creature) -> None:
        self.remove(beetle)
        self.creatures.remove(beetle)
        for splash in self.sample_offsets(40, 26).tolist():
            pygame.draw.aacircle(self.ground, "#33201f", to_xy(beetle.pos + splash), 40 / (5 + abs(splash)))

    # Saving. The world's snapshot has the states, the timers and the ants. The application saves the rest.

    def get_arrays(self) -> dict[str, Any]:
        ground = pygame.surfarray.pixels3d(self.ground)
        return {"patches": self.patches, "food": self.food, "ground": ground}

    def serialize_state(self) -> list[Any]:
        creatures = [
            [
                creature.id,
                type(creature).__name__,
                str(creature.pos),
                str(creature.goal),
                str(creature.heading),
                creature.health,
            ]
            for creature in self.creatures
        ]
        return [creatures, [self.store, self.hatched], self.rng.bit_generator.state]

    def save(self, path: Path) -> None:
        temporary_path = path.with_suffix(".new.npz")  # A failed write must leave the previous save intact.
        record = json.dumps([self.snapshot(), *self.serialize_state()]).encode()
        np.savez(temporary_path, record=record, **self.get_arrays())
        temporary_path.replace(path)

    @classmethod
    def load(cls, path: Path) -> Colony:
        colony = cls(seed=0)
        with np.load(path) as saved:
            snapshot, creatures, counts, rng = json.loads(saved["record"].item())
            for name, array in colony.get_arrays().items():
                array[:] = saved[name]
        colony.store, colony.hatched = counts
        colony.rng.bit_generator.state = rng
        entities: dict[int, Entity] = {}
        classes = {creature_class.__name__: creature_class for creature_class in (Queen, Captain, Beetle)}
        for id, class_name, *points, health in creatures:
            entities[id] = creature = classes[class_name](colony)
            creature.pos, creature.goal, creature.heading = map(complex, points)
            creature.health = health
            colony.creatures.append(creature)
        colony.restore(snapshot, entities)
        return colony

    def format_summary(self) -> str:
        """Return one line with the ant counts and a hash of the complete game state."""
        digest = hashlib.sha256(json.dumps([self.checksum(), *self.serialize_state()]).encode())
        for array in self.get_arrays().values():
            digest.update(array.tobytes())
        jobs = ", ".join(f"{job.__name__} {self.count(job)}" for job in COLOURS)
        return f"{len(self.ants)} ants ({jobs}), {self.hatched} hatched, {digest.hexdigest()[:16]}"


# Drawing


def to_xy(point: complex) -> tuple[float, float]:
    return point.real, point.imag


def draw_colony(canvas: pygame.Surface, colony: Colony) -> None:
    canvas.blit(colony.ground)
    for patch, food in zip(colony.patches.tolist(), colony.food.tolist(), strict=True):
        for berry in range(food // 1000):  # The berries form a golden-angle spiral.
            position = patch + cmath.rect(4.6 * berry**0.5, 2.4 * berry)
            pygame.draw.aacircle(canvas, "#2f7040", to_xy(position), 3.4)
    ants = colony.ants
    palette = np.array([COLOURS.get(type(state), COLOURS[Seek]) for state in ants.states])
    draw_ants(pygame.surfarray.pixels2d(canvas), palette, ants.state, ants["x"], ants["y"])
    for radius, colour in (30, "#4a3725"), (24, "#2e2218"), (17, "#0b0908"):
        pygame.draw.aacircle(canvas, colour, to_xy(NEST), radius)
    for creature in colony.creatures:
        if isinstance(creature, Beetle):
            draw_insect(canvas, creature, 15, "#35c4b0")
            bar = pygame.FRect(to_xy(creature.pos - 20 - 38j), (40 * creature.health / BEETLE_HEALTH, 3))
            pygame.draw.rect(canvas, "#35c4b0", bar)
        else:
            draw_insect(canvas, creature, 7, GOLD if isinstance(creature, Queen) else TEXT)
        if creature.fsm.is_in(Charge):
            ripple = creature.fsm.time_in() % 0.5 * 2
            fading = pygame.Color(TEXT).lerp(SOIL, ripple)
            pygame.draw.aacircle(canvas, fading, to_xy(creature.pos), 10 + 50 * ripple, 1)


def plot_ants(pixels: Any, palette: Any, states: Any, xs: Any, ys: Any) -> None:
    """Draw each ant as a pixel in its state's colour. Columns are NumPy arrays, so Numba accepts them."""
    for row, state in enumerate(states):
        if state >= 0 and 0 <= xs[row] < WIDTH and 0 <= ys[row] < HEIGHT:
            pixels[int(xs[row]), int(ys[row])] = palette[state]


draw_ants = numba.njit(plot_ants)


def draw_insect(canvas: pygame.Surface, creature: Creature, size: float, colour: str) -> None:
    def transform_point(offset: complex) -> tuple[float, float]:
        return to_xy(creature.pos + offset * creature.heading * size)

    stride = 0.25 * cmath.sin((creature.pos.real + creature.pos.imag) / 3).real
    for leg, side in itertools.product((-1, 0, 1), (-1, 1)):
        foot = complex(leg + stride * side * (-1) ** leg, 1.4 * side)
        pygame.draw.aaline(canvas, colour, transform_point(0.3 * leg), transform_point(foot), 2)
    for shade, rim in (SOIL, 1.5), (colour, 0):
        for along, girth in (-0.6, 0.8), (0.35, 0.55), (1.1, 0.38):
            pygame.draw.aacircle(canvas, shade, transform_point(along), girth * size + rim)


# The screens, which use a standalone machine


class Screen(State["Game"]):
    def draw(self, game: Game) -> None:
        raise NotImplementedError


class Playing(Screen):
    def update(self, game: Game, dt: float) -> None:
        start_time = perf_counter()
        game.colony.update(dt)
        game.update_time += (perf_counter() - start_time - game.update_time) / 20

    def on_message(self, game: Game, msg: Message) -> bool:
        match msg:
            case Message("key", pygame.K_ESCAPE):
                game.fsm.push_state(Paused)
            case Message("click", (pygame.BUTTON_LEFT, point)):
                game.colony.plant_food(point)
            case Message("click", (pygame.BUTTON_RIGHT, point)):
                game.colony.drop_beetle(point)
            case _:
                return False
        return True

    def draw(self, game: Game) -> None:
        colony = game.colony
        draw_colony(game.canvas, colony)
        game.darken_area(pygame.Rect(16, 16, 224, 244))
        game.draw_text(f"{len(colony.ants):,} ants", game.large_font, TEXT, topleft=(32, 30))
        for y, (job, colour) in zip(itertools.count(78, 24), COLOURS.items()):
            game.draw_text(job.__name__, game.small_font, colour << 8 | 0xFF, topleft=(32, y))
            game.draw_text(f"{colony.count(job):,}", game.small_font, TEXT, topright=(224, y))
        game.draw_text("world.update", game.small_font, MUTED_TEXT, topleft=(32, 212))
        game.draw_text(f"{game.update_time * 1000:.1f} ms", game.small_font, TEXT, topright=(224, 212))
        pygame.draw.rect(game.canvas, "#3a332c", (32, 238, 192, 5))  # The full width represents `DT`.
        pygame.draw.rect(game.canvas, GOLD, (32, 238, 192 * min(game.update_time / DT, 1), 5))
        game.draw_text(game.notice, game.small_font, MUTED_TEXT, bottomleft=(20, HEIGHT - 14))


class Paused(Screen):
    shared = False  # Each machine needs its own instance, which stores `selected_index`.
    menu_items = "resume", "save", "load", "quit"

    def enter(self, game: Game) -> None:
        self.selected_index = 0

    def on_message(self, game: Game, msg: Message) -> bool:
        match msg:
            case Message("key", pygame.K_UP | pygame.K_DOWN as key):
                self.selected_index = (self.selected_index + (1 if key == pygame.K_DOWN else -1)) % len(
                    self.menu_items
                )
            case Message("key", pygame.K_RETURN):
                game.fsm.pop_state()
                game.fsm.send(self.menu_items[self.selected_index])
            case Message("key", pygame.K_ESCAPE):
                game.fsm.pop_state()
            case _:
                return False
        return True

    def draw(self, game: Game) -> None:
        game.darken_area(game.canvas.get_rect())
        for index, item in enumerate(self.menu_items):
            colour = GOLD if index == self.selected_index else MUTED_TEXT
            game.draw_text(
                item.title(), game.large_font, colour, center=(WIDTH // 2, HEIGHT // 2 - 78 + 52 * index)
            )


class Commands(State["Game"]):
    """The global state, which handles the commands that are available on every screen."""

    def on_message(self, game: Game, msg: Message) -> bool:
        match msg:
            case Message("save") | Message("key", pygame.K_F5):
                game.save()
            case Message("load") | Message("key", pygame.K_F9):
                game.load()
            case Message("hint"):
                game.notice = game.hint
            case Message("quit"):
                game.fsm.stop()
        return True


class Game:
    """The window, and the colony that it shows."""

    hint = "Click: plant food     Right-click: drop a beetle     Esc: pause     F5: save     F9: load"

    def __init__(self, colony: Colony, save_file: Path) -> None:
        pygame.display.init()
        pygame.font.init()
        pygame.display.set_caption("Colony")
        self.window = pygame.display.set_mode((WIDTH, HEIGHT))
        self.canvas = colony.ground.copy()
        self.small_font, self.large_font = pygame.Font(size=24), pygame.Font(size=42)
        self.colony, self.save_file = colony, save_file
        self.notice = self.hint
        self.update_time = 0.0  # A moving average of the seconds spent in `world.update`.
        self.fsm = StateMachine[Game, Screen](self, Playing, global_state=Commands)
        self.fsm.start()

    def run_frame(self) -> None:
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                self.fsm.send("quit")
            elif event.type == pygame.KEYDOWN:
                self.fsm.send("key", event.key)
            elif event.type == pygame.MOUSEBUTTONDOWN:
                self.fsm.send("click", (event.button, complex(*event.pos)))
        self.fsm.update(DT)
        for screen in self.fsm.stack + self.fsm.active:
            screen.draw(self)
        self.window.blit(self.canvas)
        pygame.display.flip()

    def save(self) -> None:
        try:
            self.colony.save(self.save_file)
            self.show_notice(f"Saved {self.save_file}")
        except OSError as error:
            self.show_notice(f"Could not save: {error}")

    def load(self) -> None:
        try:
            self.colony = Colony.load(self.save_file)
            self.show_notice(f"Loaded {self.save_file}")
        except Exception as error:  # The current game continues after any error in the file.
            self.show_notice(f"Could not load: {error}")

    def show_notice(self, text: str) -> None:
        self.notice = text
        self.fsm.set_timer("hint", 3)

    def draw_text(self, text: str, font: pygame.Font, colour: str | int, **anchor: tuple[int, int]) -> None:
        image = font.render(text, True, colour)
        self.canvas.blit(image, image.get_rect(**anchor))

    def darken_area(self, area: pygame.Rect) -> None:
        self.canvas.fill("#484848", area, pygame.BLEND_RGB_MULT)


def main() -> None:
    parser = argparse.ArgumentParser(description="An ant colony of 250,000 state machines.")
    parser.add_argument("--headless", action="store_true", help="play with no window, at full speed")
    parser.add_argument("--frames", type=int, help="stop after this many (default: never, or 600 headless)")
    parser.add_argument("--seed", type=int, default=1, help="the same seed gives the same game")
    parser.add_argument("--save-file", type=Path, default=Path("colony.npz"), help="where F5 saves")
    args = parser.parse_args()
    if args.seed < 0:
        parser.error("--seed must be 0 or more")

    colony = Colony.create(args.seed)
    if args.headless:
        for _ in range(600 if args.frames is None else args.frames):
            colony.update(DT)
        print(colony.format_summary())
        return
    game, clock = Game(colony, args.save_file), pygame.Clock()
    for _ in itertools.count() if args.frames is None else range(args.frames):
        game.run_frame()
        if not game.fsm.running:
            break
        clock.tick(1 / DT)


if __name__ == "__main__":
    main()
