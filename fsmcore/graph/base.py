"""`GraphBase`: the part of `Graph` that the modules below it depend on."""

from __future__ import annotations

from typing import Any, Generic
from weakref import WeakSet

from _fsmcore.core import CompiledGraph
from _fsmcore.state import Owner
from fsmcore.graph.builder import GraphBuilder


class GraphBase(Generic[Owner]):
    """The identity of a graph, which persists when a replacement swaps its builder.

    The loader, the file watcher and replacement use this class, so that `Graph` can import them.
    """

    _builder: GraphBuilder[Owner]
    _includers: WeakSet[GraphBase[Any]]  # The graphs that include this one directly.
    _address: tuple[str, str, int]  # The module, name and serial number by which a pickle refers to it.
    _watched = False  # If True, a replacement that a swarm cannot apply is logged instead of raised.

    @property
    def _compiled_graph(self) -> CompiledGraph:
        return self._builder.compiled_graph
