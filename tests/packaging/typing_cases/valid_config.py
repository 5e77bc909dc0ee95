"""A loaded graph keeps its owner type, and its introspection results are typed."""

import math
from pathlib import Path
from typing import Any, assert_type

from fsmcore import EdgeInfo, Entity, Graph, StateInfo


class Guard(Entity):
    hp = 10


def load_graph() -> Graph[Guard]:
    graph = Graph[Guard].load(Path("guard.toml"), math, watch=True)
    graph.when("Idle", lambda guard: guard.hp < 5, "Flee")
    graph.replace(Graph[Guard].from_dict(graph.to_dict(), {"low": min}))
    assert_type(graph.to_dict(), dict[str, Any])
    assert_type(graph.check(), list[str])
    assert_type(graph.states, tuple[StateInfo, ...])
    assert_type(graph.edges, tuple[EdgeInfo, ...])
    assert_type(graph.edges[0].target, str | None)
    return graph
