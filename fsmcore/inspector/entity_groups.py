"""Grouping of a world's entities by graph, with per-state counts and pagination."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

from _fsmcore.core import CompiledGraph, World
from _fsmcore.recorder import (
    StandaloneRegistry,
    count_machines_by_state,
    find_nonswarm_machine,
    get_swarm_populations,
    list_machines_in_state,
)
from fsmcore.graph.builder import get_descendants

MachineScope: TypeAlias = World | StandaloneRegistry

SCAN_CHUNK_SIZE = 65536  # The number of swarm rows that one NumPy operation scans.


class EntityGroup:
    """The machines and swarm members that share `graph`, which may be None. `counts[None]` is their total."""

    def __init__(self, graph: Any, machine_counts: dict[str | None, int]) -> None:
        self.graph, self._machine_counts, self.counts = graph, machine_counts, Counter(machine_counts)
        self._swarms: list[tuple[Any, CompiledGraph, dict[str | None, int]]] = []

    def add_swarm(self, swarm: Any, compiled_graph: CompiledGraph, populations: Iterator[int]) -> None:
        """Add `swarm`, consuming one count from `populations` for each of its states in declaration order."""
        counts: dict[str | None, int] = {
            node.path: next(populations) for node in get_descendants(compiled_graph.root)
        }
        counts[None] = len(swarm)
        self._swarms.append((swarm, compiled_graph, counts))
        self.counts.update(counts)

    def list_machines(self, world: MachineScope, path: str | None, offset: int, limit: int) -> list[Any]:
        """Return up to `limit` machines in state `path` from `offset` on. Swarm members are ordered last."""
        nonswarm_count = self._machine_counts.get(path, 0)
        machines = (
            list_machines_in_state(world, self.graph, path, offset, min(limit, nonswarm_count - offset))
            if offset < nonswarm_count
            else []
        )
        offset = max(offset - nonswarm_count, 0)
        for swarm, compiled_graph, counts in self._swarms:
            if offset < counts.get(path, 0) and len(machines) < limit:
                ids = _list_member_ids(swarm, compiled_graph, path, offset, limit - len(machines))
                machines += [find_machine(world, id) for id in ids]
            offset = max(offset - counts.get(path, 0), 0)
        return machines


def build_entity_groups(world: MachineScope) -> list[EntityGroup]:
    """Return an `EntityGroup` for each graph that is in use in `world`."""
    groups = {graph: EntityGroup(graph, counts) for graph, counts in count_machines_by_state(world).items()}
    if isinstance(world, StandaloneRegistry):
        return list(groups.values())
    populations = iter(get_swarm_populations(world))
    for swarm, compiled_graph in _list_swarms(world):
        groups.setdefault(swarm.graph, EntityGroup(swarm.graph, {})).add_swarm(
            swarm, compiled_graph, populations
        )
    return list(groups.values())


def count_entities(world: World) -> int:
    """Return the number of entities in `world`, including swarm members."""
    return World.__len__(world) + sum(len(swarm) for swarm, _ in _list_swarms(world))


def get_entity_id(world: MachineScope, machine: Any) -> int:
    """Return the entity id of `machine`, or its registry number if it is a standalone machine."""
    return world.get_machine_id(machine) if isinstance(world, StandaloneRegistry) else int(machine.id)


def find_machine(world: MachineScope, id: int | None) -> Any:
    """Return the machine of the entity or swarm member `id`, or None if `world` does not contain it."""
    if id is None or id not in world:
        return None
    if isinstance(world, StandaloneRegistry):
        return world.get(id)
    machine = find_nonswarm_machine(world, id)
    return world[id].fsm if machine is None else machine


def _list_swarms(world: World) -> list[tuple[Any, CompiledGraph]]:
    # `swarming` requires NumPy, so it is not imported here. It is already loaded if any swarm exists.
    swarming = sys.modules.get("_fsmcore.swarming")
    if swarming is None or not get_swarm_populations(world):
        return []
    return list(
        zip(
            [swarm_base.public_swarm for swarm_base in swarming.get_swarms(world)],
            swarming.get_compiled_graphs(world),
            strict=True,
        )
    )


def _list_member_ids(
    swarm: Any, compiled_graph: CompiledGraph, path: str | None, offset: int, limit: int
) -> list[int]:
    import numpy as np

    leaves = [node for node in get_descendants(compiled_graph.root) if not node.children]
    subtree_root = next(
        (node for node in get_descendants(compiled_graph.root) if node.path == path), compiled_graph.root
    )
    subtree = {subtree_root, *get_descendants(subtree_root)}
    codes = [
        code for code, leaf in enumerate(leaves) if leaf in subtree
    ]  # A subtree's codes are consecutive.
    states, ids = swarm.state, swarm.ids
    member_ids: list[int] = []
    for chunk_start in range(0, swarm.capacity, SCAN_CHUNK_SIZE):
        chunk = states[chunk_start : chunk_start + SCAN_CHUNK_SIZE]
        mask = (chunk >= codes[0]) & (chunk <= codes[-1])
        count = int(np.count_nonzero(mask))
        if offset < count:
            member_ids += ids[
                chunk_start + np.flatnonzero(mask)[offset : offset + limit - len(member_ids)]
            ].tolist()
        if len(member_ids) == limit:
            break
        offset = max(offset - count, 0)
    return member_ids
