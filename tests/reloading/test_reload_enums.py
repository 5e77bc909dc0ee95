"""`reload` adds Enum members, and the existing ones keep their identity."""

import pickle

import pytest
from editable_modules import provide_import_source  # noqa: F401

from fsmcore import Entity, UsageError, World

BASES = ["Enum", "IntEnum", "StrEnum", "Flag", "IntFlag"]
SOURCE = """
    class Cue(enum.{}):
        GO = enum.auto()
        WAIT = enum.auto()
        # added
        DEFAULT = GO

        def describe(self):
            return "old " + self.name

    GRAPH = Graph("guard", ["Idle", "Moving"])
    GRAPH.on("Idle", Cue.GO, "Moving")
"""
ADD_STOP = ("# added", "STOP = enum.auto()")


@pytest.mark.parametrize("base", BASES)
def test_added_member_belongs_to_existing_class(import_source, base):
    module = import_source(SOURCE.format(base))
    cue, members, world = module.Cue, list(module.Cue), World()
    entity = world.add(Entity(graph=module.GRAPH))
    world.send(entity, cue.GO, delay=1)
    module.edit(*ADD_STOP, "old", "new", "GRAPH.on", 'GRAPH.on("Moving", Cue.STOP, "Idle")\nGRAPH.on')
    stop = cue.STOP
    module.edit()
    assert module.Cue is cue and type(stop) is cue
    assert list(map(id, cue)) == list(map(id, [*members, stop]))
    assert cue(stop.value) is cue["STOP"] is pickle.loads(pickle.dumps(stop)) is stop
    assert [cue.GO.describe(), stop.describe()] == ["new GO", "new STOP"]
    world.update(1)
    assert entity.fsm.path == "Moving"
    world.send(entity, stop)
    assert entity.fsm.path == "Idle"


@pytest.mark.parametrize("base", BASES)
def test_aliases_may_be_rebound_added_and_removed(import_source, base):
    module = import_source(SOURCE.format(base))
    go, wait = module.Cue
    module.edit("DEFAULT = GO", "DEFAULT = WAIT\n    START = GO")
    assert module.Cue.DEFAULT is wait and module.Cue.START is go and go.name == "GO"
    module.edit("START = GO", "")
    assert not hasattr(module.Cue, "START") and list(module.Cue.__members__) == ["GO", "WAIT", "DEFAULT"]


@pytest.mark.parametrize("base", ["Flag", "IntFlag"])
def test_flag_combinations_stay_equal_and_complements_include_added_flag(import_source, base):
    module = import_source(SOURCE.format(base).replace("DEFAULT = GO", "ALL = GO | WAIT"))
    cue = module.Cue
    both, empty = cue.GO | cue.WAIT, cue(0)
    assert ~cue.GO is cue.WAIT and ~empty is both
    table = {both: "both"}
    module.edit(*ADD_STOP, "GO | WAIT", "GO | WAIT | STOP")
    assert table[cue.GO | cue.WAIT] == "both" and cue(0) is empty
    assert list(~cue.GO) == [cue.WAIT, cue.STOP] and ~empty is cue.ALL and cue.ALL.value == 7


def test_members_with_attributes_and_unhashable_values_are_added(import_source):
    module = import_source("""
        class Weapon(enum.Enum):
            SWORD = [1]
            def __init__(self, value):
                self.damage = value[0] * 10
    """)
    sword = module.Weapon.SWORD
    module.edit("SWORD = [1]", "AXE = [2]\n    SWORD = [1]", "* 10", "* 20")
    assert module.Weapon([1]) is sword and module.Weapon([2]) is module.Weapon.AXE
    assert [weapon.damage for weapon in module.Weapon] == [40, 20]


@pytest.mark.parametrize(
    "new", ["", "STOP = enum.auto()\n    WAIT = enum.auto()"], ids=["removed", "shifted"]
)
def test_removed_or_renumbered_member_raises(import_source, new):
    module = import_source(SOURCE.format("Enum"))
    with pytest.raises(UsageError, match=r"Cue\.WAIT was removed, or no longer has the value 2"):
        module.edit("WAIT = enum.auto()", new)
    assert [(member.name, member.value) for member in module.Cue] == [("GO", 1), ("WAIT", 2)]


@pytest.mark.parametrize("base", BASES)
def test_failed_reload_adds_no_member(import_source, base):
    module = import_source(SOURCE.format(base))
    before = dict(module.Cue.__members__)
    with pytest.raises(AttributeError):
        module.edit(*ADD_STOP, "GRAPH.on", "GRAPH.typo")
    assert module.Cue.__members__ == before and not hasattr(module.Cue, "STOP")
    assert module.Cue(module.Cue.GO.value) is before["GO"]
    if "Flag" in base:
        assert ~module.Cue.GO is module.Cue.WAIT
