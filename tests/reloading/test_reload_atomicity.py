"""A `reload` that raises leaves the module, its graphs and the services unchanged."""

import pickle

import pytest
from editable_modules import provide_import_source  # noqa: F401

from fsmcore import Entity, Graph, GraphError, ServiceError, SharedStateError, World, services

FAILING_EDIT = ("# end", "raise ValueError")


@pytest.mark.parametrize("included_variable", ["FIRST", "SECOND"])
def test_error_from_including_graph_replaces_no_graph(import_source, included_variable):
    module = import_source("FIRST = Graph('first', ['Old'])\nSECOND = Graph('second', ['Old'])")
    outer = Graph("outer", ["Start"])
    outer.include("Inner", vars(module)[included_variable])
    outer.on("Start", "go", "Inner/Old")
    world = World()
    entities = [world.add(Entity(graph=graph)) for graph in (module.FIRST, module.SECOND)]
    with pytest.raises(GraphError, match="the replacement removes it"):
        module.edit("Old", "New")
    world.update(0)
    assert [entity.fsm.path for entity in entities] == ["Old", "Old"]


def test_graph_that_includes_two_reloaded_graphs_is_updated_for_both(import_source):
    module = import_source("FIRST = Graph('first', ['Old'])\nSECOND = Graph('second', ['Old'])")
    outer = Graph("outer", ["Start"])
    outer.include("A", module.FIRST)
    outer.include("B", module.SECOND)
    for old, new in ("Old", "New"), ("New", "Newer"):
        module.edit(old, new)
        assert [state.path for state in outer.states] == ["Start", "A", f"A/{new}", "B", f"B/{new}"]


def test_added_attributes_are_removed(import_source):
    module = import_source("""
        class Move(State):
            def __init__(self):
                self.speed = 1
        SLOW = Move()
        # end
    """)
    with pytest.raises(ValueError):
        module.edit(
            "speed = 1", "speed = self.reach = 2", "# end", "SLOW.a = Move.b = 1\n# end", *FAILING_EDIT
        )
    assert vars(module.SLOW) == {"speed": 1} and not hasattr(module.Move, "b")


def test_services_are_restored(import_source):
    library = import_source("class Idle(State): pass", "library")
    module = import_source("""
        class Audio: volume = 1
        @dataclass
        class Move(State):
            speed: int
        services.register(Audio)
        services.register(Move, lambda: Move(1))
        # end
    """)
    keys = module.Audio, module.Move, library.Idle
    before = [services.get(key) for key in keys]
    added = "import library\nservices.register(library.Idle)\nservices.register((Audio, 2), Audio)\n"
    with pytest.raises(ValueError):
        module.edit("Move(1)", "Move(2)", "# end", added + "services.get(Move)\n# end", *FAILING_EDIT)
    assert all(services.get(key) is service for key, service in zip(keys, before, strict=True))
    with pytest.raises(SharedStateError):
        before[1].speed = 0
    with pytest.raises(ServiceError):
        services.get((module.Audio, 2))
    assert before[1].speed == 1


def test_unused_factory_is_restored(import_source):
    module = import_source("class Audio: pass\nservices.register(Audio, lambda: 'old')\n# end")
    with pytest.raises(ValueError):
        module.edit("old", "new", *FAILING_EDIT)
    assert services.get(module.Audio) == "old"


def test_services_of_newly_imported_module_stay_registered(import_source, tmp_path):
    (tmp_path / "sound.py").write_text("from fsmcore import *\nclass Audio: pass\nservices.register(Audio)")
    module = import_source("# end")
    with pytest.raises(ValueError):
        module.edit("# end", "import sound\n# end", *FAILING_EDIT)
    module.edit("raise ValueError", "AUDIO = services.get(sound.Audio)")
    assert type(module.AUDIO) is module.sound.Audio


def test_discarded_graphs_affect_no_pickle_or_replace(import_source):
    library = import_source("INNER = Graph('inner', ['Old'])", "library")
    module = import_source("""
        from library import INNER
        class Move(State): pass
        SLOW = Move()
        GRAPH = Graph("guard", ["Idle"])
        # end
    """)
    before = pickle.dumps((module.GRAPH, module.SLOW))
    added = "GRAPH.include('In', INNER)\nGRAPH.on('In/Old', 'go', 'Idle')\n# end"
    with pytest.raises(ValueError) as exc_info:
        module.edit('["Idle"]', '["Idle", SLOW]', "# end", added, *FAILING_EDIT)
    assert pickle.dumps((module.GRAPH, module.SLOW)) == before
    library.INNER.replace(Graph("inner", ["New"]))
    assert library.INNER.states[0].path == "New"
    assert exc_info.traceback  # The traceback keeps the discarded graph alive up to this line.
