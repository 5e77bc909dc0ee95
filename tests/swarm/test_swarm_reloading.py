"""Swarms whose entity class or graph is reloaded."""

import copy
import json
import pickle

import pytest
from editable_modules import provide_import_source  # noqa: F401
from swarm_helpers import create_ant_swarm, get_column, parametrize_compiled

from fsmcore import Graph, GraphError, SnapshotError, State, UsageError

FIELDS = "hp: int = 3\n    x: float = 0.5"
SOURCE = f"""
class Bee(Entity):
    {FIELDS}

class Cue(enum.Enum):
    GO = 1

class Fly(State):
    def update(self, bee, dt):
        bee.x += dt

graph = Graph("bee", [Fly])
"""
COMPATIBLE_EDITS = {
    "added": "y: float = 7.0\n    " + FIELDS,
    "removed": "x: float = 0.5",
    "reordered": "x: float = 0.5\n    hp: int = 3",
    "narrowed": "hp: bool = True\n    x: float = 0.5",
}
DUPLICATORS = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


class Walk(State):
    def update(self, bee, dt):
        bee.x += dt


def start_swarm(module, graph=None, compiled=False):
    bees, world = create_ant_swarm(graph=graph or module.graph, entity=module.Bee, compiled=compiled)
    bees.spawn(1)
    return bees, world


@pytest.mark.slow
@parametrize_compiled
@pytest.mark.parametrize("fields", COMPATIBLE_EDITS.values(), ids=COMPATIBLE_EDITS)
def test_old_and_new_swarms_use_their_own_columns(import_source, fields, compiled):
    module, graph = import_source(SOURCE), Graph("bee", [Walk])
    old, old_world = start_swarm(module, graph, compiled)
    checkpoint, snapshot = old_world.checkpoint(), json.dumps(old_world.snapshot())
    module.edit(FIELDS, fields)
    new, new_world = start_swarm(module, graph, compiled)
    old_world.update(1)
    new_world.update(2)
    assert (get_column(old, "x"), get_column(old, "hp"), get_column(new, "x")) == ([1.5], [3], [2.5])
    old_world.rollback(checkpoint)
    assert (get_column(old, "x"), get_column(old, "hp")) == ([0.5], [3])
    old_world.update(1)
    old_world.restore(json.loads(snapshot))
    assert (get_column(old, "x"), get_column(old, "hp")) == ([0.5], [3])


@pytest.mark.parametrize("duplicate", DUPLICATORS, ids=["deepcopy", "pickle"])
def test_copy_of_old_swarm_has_current_fields(import_source, duplicate):
    module = import_source(SOURCE)
    bees, world = start_swarm(module)
    world.update(1)
    module.edit(FIELDS, "y: float = 7.0\n    x: float = 0.5")
    copied = duplicate(bees)
    copied.world.update(1)
    assert (get_column(copied, "x"), get_column(copied, "y"), get_column(bees, "x")) == ([2.5], [7], [1.5])
    module.edit("x: float = 0.5", "x: int = 0")
    with pytest.raises(SnapshotError, match=r"Bee\.x holds integers"):
        duplicate(bees)


@parametrize_compiled
@pytest.mark.parametrize(
    ("declaration", "description"), [("hp: float = 3.5", "float64"), ("hp = property(id)", "a property")]
)
def test_incompatible_column_raises_until_edit_is_reverted(import_source, declaration, description, compiled):
    module = import_source(SOURCE)
    bees, world = start_swarm(module, Graph("bee", [Walk]), compiled)
    module.edit("hp: int = 3", declaration)
    message = rf"Bee\.hp is now {description}, but the swarm stores it as int64"
    with pytest.raises(UsageError, match=message):
        world.update(1)
    with pytest.raises(GraphError, match=message):
        bees.spawn(1)
    assert get_column(bees, "x") == [0.5]
    module.edit(declaration, "hp: int = 3")
    world.update(1)
    assert (get_column(bees, "x"), get_column(bees, "hp")) == ([1.5], [3])


@parametrize_compiled
def test_new_swarm_replaces_emptied_swarm_after_field_type_change(import_source, compiled):
    module = import_source(SOURCE)
    _, world = start_swarm(module, compiled=compiled)
    module.edit("hp: int = 3", "hp: float = 3.5")
    world.remove(0)
    bees, _ = create_ant_swarm(world, graph=module.graph, entity=module.Bee, compiled=compiled)
    bees.spawn(1)
    world.update(1)
    assert (get_column(bees, "x"), get_column(bees, "hp")) == ([1.5], [3.5])


@parametrize_compiled
def test_old_swarm_reads_default_of_added_field_and_cannot_store_it(import_source, compiled):
    module = import_source(SOURCE)
    bees, world = start_swarm(module, compiled=compiled)
    module.edit(FIELDS, COMPATIBLE_EDITS["added"], "+= dt", "+= bee.y")
    world.update(1)
    assert get_column(bees, "x") == [7.5]
    with pytest.raises(TypeError, match=r"Bee\.y was added after this swarm was created"):
        bees.spawn(1, y=1)
    with pytest.raises(KeyError, match="was added after"):
        bees["y"]
    module.edit("bee.x += bee.y", "bee.y = 1.0")
    with pytest.raises((GraphError, AttributeError), match="'y'"):
        world.update(1)
    assert (get_column(bees, "x"), get_column(bees, "hp")) == ([7.5], [3])


def test_spawn_follows_reloaded_and_patched_defaults(import_source):
    module = import_source(SOURCE)
    bees, _ = create_ant_swarm(graph=module.graph, entity=type("Drone", (module.Bee,), {}), compiled=False)
    for edit in [
        ("hp: int = 3", "hp: int = 4"),
        ("hp: int = 4", "hp: int = field(default_factory=lambda: 5)", "class Bee", "@dataclass\nclass Bee"),
        ("field(default_factory=lambda: 5)", "6"),
    ]:
        module.edit(*edit)
        bees.spawn(1)
    with pytest.raises(NameError):
        module.edit("hp: int = 6", "hp: int = 99", "[Fly]", "[Typo]")
    bees.spawn(1)
    module.Bee.hp = 7
    bees.spawn(1)
    assert get_column(bees, "hp") == [4, 5, 6, 6, 7]


def test_class_without_remaining_annotations_has_no_fields(import_source):
    module = import_source(SOURCE)
    start_swarm(module)
    module.edit(FIELDS, "pass")
    with pytest.raises(KeyError, match="has no field 'hp'"):
        start_swarm(module)[0]["hp"]


@parametrize_compiled
def test_swarm_receives_added_enum_member(import_source, compiled):
    module = import_source(SOURCE + "graph.on(Fly, Cue.GO, Fly)")
    _, world = start_swarm(module, compiled=compiled)
    world.send(0, module.Cue.GO, delay=5)
    edge = "graph.on(Fly, Cue.STOP, 'Rest')\ngraph.on('Rest', Cue.GO, Fly)"
    module.edit(
        "GO = 1", "GO = 1\n    STOP = 2", "[Fly]", "[Fly, 'Rest']", "graph.on(Fly, Cue.GO, Fly)", edge
    )
    world.update(0)
    world.send(0, module.Cue.STOP)
    assert world[0].fsm.path == "Rest"
    world.update(5)
    assert world[0].fsm.path == "Fly"


def test_swarm_that_cannot_run_reloaded_graph_keeps_old_one(import_source):
    module = import_source(SOURCE)
    bees, world = start_swarm(module)
    module.edit("[Fly])", "[Fly])\ngraph.nest(Fly, ['A', 'B'], parallel=True)")
    with pytest.raises(GraphError, match="keeps its previous graph"):
        world.update(0)
    world.update(1)
    assert (world[0].fsm.path, get_column(bees, "x")) == ("Fly", [1.5])
