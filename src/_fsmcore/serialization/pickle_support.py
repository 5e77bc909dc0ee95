"""Pickling by reference of shared states, graphs, and the class names in a snapshot.

Released pickles call these functions by their names in `fsmcore`, so the names and arguments must not change.
"""

import sys
from _thread import RLock
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cache
from importlib import import_module
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from _fsmcore.errors import SnapshotError

F = TypeVar("F", bound=Callable[..., Any])

_graphs_by_address: WeakValueDictionary[tuple[str, str, int], Any] = WeakValueDictionary()
_graph_counts: dict[tuple[str, str], int] = {}  # (module, name) -> number of graphs built so far
_registry_lock = RLock()
_module_specs: WeakKeyDictionary[Any, object] = WeakKeyDictionary()  # graph -> its module's `__spec__`
# graph -> the `_graph_counts` value for its module and name before each reload
_counts_before_reload: WeakKeyDictionary[Any, set[int]] = WeakKeyDictionary()
# id(state) -> the graph that declares the state
_graphs_by_state_id: WeakValueDictionary[int, Any] = WeakValueDictionary()


@cache
def load_saving_module() -> Any:
    """Import `_fsmcore.saving` lazily, so that applications that never save avoid its import time."""
    return import_module("_fsmcore.saving")


def stable_pickle_name(function: F) -> F:
    """Make pickles refer to `function` as `fsmcore._<name>`, the name under which the package exports it."""
    function.__module__, function.__qualname__ = "fsmcore", f"_{function.__name__}"
    return function


def normalize_module_name(name: str) -> str:
    """Return `name`, mapping `__mp_main__`, multiprocessing's name for the main script, to `__main__`."""
    return "__main__" if name == "__mp_main__" else name


def register_graph(graph: Any) -> None:
    """Register `graph` under the module that is building it, and set its `_address` for `find_graph`."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    namespace = {} if frame is None else frame.f_globals
    module = normalize_module_name(namespace.get("__name__", "__main__"))
    with _registry_lock:
        serial = _graph_counts.get((module, graph.name), 0)
        _graph_counts[module, graph.name] = serial + 1
        graph._address = (module, graph.name, serial)
        _graphs_by_address[graph._address], _module_specs[graph] = graph, namespace.get("__spec__")


def count_graphs(module: ModuleType) -> dict[str, int]:
    """Return the number of graphs built under the name of `module`, by graph name."""
    with _registry_lock:
        return {
            name: count
            for (module_name, name), count in _graph_counts.items()
            if module_name == module.__name__
        }


def find_module_graphs(module: ModuleType, counts: Mapping[str, int]) -> list[Any]:
    """Return the live graphs that `module` has built since `count_graphs` returned `counts`.

    Graphs from an earlier import under the same module name are excluded.
    """
    with _registry_lock:
        return [
            graph
            for (module_name, name, serial), graph in _graphs_by_address.items()
            if module_name == module.__name__
            and serial >= counts.get(name, 0)
            and _module_specs[graph] is module.__spec__
        ]


def unregister_graphs(module: ModuleType, counts: Mapping[str, int]) -> None:
    """Undo the registration of the graphs that `module` has built since `count_graphs` returned `counts`."""
    with _registry_lock:
        graphs = set(find_module_graphs(module, counts))
        for graph in graphs:
            del _graphs_by_address[graph._address]
        for state_id in [
            state_id for state_id, declaring_graph in _graphs_by_state_id.items() if declaring_graph in graphs
        ]:
            del _graphs_by_state_id[state_id]
        for name in count_graphs(module):
            _graph_counts[module.__name__, name] = counts.get(name, 0)


def record_reload(graph: Any, count: int) -> None:
    """Record that a reload has replaced `graph`, when its module had built `count` graphs of its name."""
    _counts_before_reload.setdefault(graph, set()).add(count)


def register_state(state: object, graph: object) -> None:
    """Record that `graph` declares the instance `state`, so that `state` is pickled by reference."""
    _graphs_by_state_id.setdefault(id(state), graph)


def reregister_states(graph: object, old: Iterable[object], new: Iterable[object]) -> None:
    """Record that the replaced `graph` declares the instances `new` instead of `old`."""
    for state in old:
        if _graphs_by_state_id.get(id(state)) is graph:
            del _graphs_by_state_id[id(state)]
    _graphs_by_state_id.update({id(state): graph for state in new if not isinstance(state, type)})


def reduce_state(state: object) -> tuple[Any, ...] | None:
    """Return the reduce value that pickles `state` by reference, or None if no graph declares it."""
    graph = _graphs_by_state_id.get(id(state))
    return (
        None
        if graph is None
        else (graph_state, (graph, graph._compiled_graph.state_index.find_all(state)[0].path))
    )


def compute_digest(value: object) -> str:
    """Return the CRC-32 of `ascii(value)` as eight hexadecimal digits."""
    from binascii import crc32

    return f"{crc32(ascii(value).encode()):08x}"


def build_fingerprint(obj: object, depth: int = 3) -> object:
    """Return plain data that distinguishes the state or function `obj`, and is stable across processes."""
    if obj is None or type(obj) in (bool, int, float, str):
        return hex(obj) if type(obj) is int else obj
    if isinstance(obj, type):
        return obj.__qualname__
    parts: list[Any] = []
    if isinstance(obj, FunctionType):
        cells = [cell for cell in obj.__closure__ or () if cell != CellType()]  # Skip empty cells.
        parts = [obj.__code__, obj.__defaults__, *[cell.cell_contents for cell in cells]]
    elif isinstance(obj, CodeType):
        parts = [
            obj.co_name,
            *obj.co_names,
            *[constant for constant in obj.co_consts if constant is not None],
        ]
    elif isinstance(obj, Enum):
        parts = [obj.name]
    elif isinstance(obj, tuple | list):
        parts = list(obj[:16])
    elif depth == 3:
        parts = [value for _, value in sorted(getattr(obj, "__dict__", {}).items())]
    return type(obj).__name__, [build_fingerprint(part, depth - 1) for part in parts] if depth else ()


def _hash_graph_structure(graph: Any) -> str:
    nodes, structure = [graph._compiled_graph.root], []
    for node in nodes:
        nodes += node.children
        structure += [
            node.path,
            build_fingerprint(node.declared),
            build_fingerprint(node.hold),
            build_fingerprint(node.buffers),
        ]
        for edge in node.edges:
            structure += [edge.edge_type, *[target.path for target in edge.targets], edge.not_before]
            structure += map(
                build_fingerprint,
                (edge.trigger, edge.guard, edge.action, edge.cooldown and edge.cooldown.seconds),
            )
    return compute_digest(structure)


def _get_module_globals(module: str) -> dict[str, Any]:
    return dict(getattr(sys.modules.get(module), "__dict__", {}))


def reduce_graph(graph: Any) -> tuple[Any, ...]:
    """Return the reduce value of `graph`: its address, and the data that `find_graph` verifies it with."""
    module, name, _ = graph._address
    variable = next((key for key, value in _get_module_globals(module).items() if value is graph), None)
    return find_graph, (*graph._address, _hash_graph_structure(graph), variable, _graph_counts[module, name])


@stable_pickle_name
def find_graph(
    module: str,
    name: str,
    serial: int,
    structure_hash: str | None = None,
    variable: str | None = None,
    built_count: int = 0,
) -> Any:
    """Return the graph that a pickle refers to.

    `serial` is its index among the `built_count` graphs called `name` that `module` had built, and `variable`
    is the module global that held it. A graph with a different `structure_hash` is accepted only if it is
    unambiguously a newer version of the saved graph. Format 1 pickles have no `structure_hash`.
    """
    if (module, name, serial) not in _graphs_by_address and module not in sys.modules:
        try:
            import_module(module)
        except ModuleNotFoundError as error:  # Code executed from a string has no importable module.
            if error.name != module:
                raise
    graph_at_address = _graphs_by_address.get((module, name, serial))
    if graph_at_address is not None and structure_hash is None:
        return graph_at_address
    same_name_graphs = [graph for address, graph in _graphs_by_address.items() if address[1] == name]
    value = _get_module_globals(module).get(variable or "")
    graph_in_variable = next((graph for graph in same_name_graphs if graph is value), None)
    for graph in (graph_in_variable, graph_at_address):
        if graph is not None and _hash_graph_structure(graph) == structure_hash:
            return graph
    candidates = [graph for graph in same_name_graphs if graph._address[0] == module] or same_name_graphs
    matches = [graph for graph in candidates if structure_hash in (None, _hash_graph_structure(graph))]
    current_count = _graph_counts.get((module, name), 0)
    # The variable was rebound to a graph built after the save, and the saved graph has been collected.
    is_rebound = (
        graph_at_address is None
        and graph_in_variable is not None
        and graph_in_variable._address[2] >= built_count
    )
    if not matches and graph_in_variable is not None and not is_rebound:
        matches = [graph_in_variable]
    elif (
        not matches
        and graph_at_address is not None
        and built_count in (current_count, *_counts_before_reload.get(graph_at_address, ()))
    ):
        matches = [graph_at_address]
    elif not matches and built_count == 1 and not current_count:  # The graph has moved to another module.
        matches = candidates
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise SnapshotError(
            f"{len(matches)} graphs are named {name!r}. Give each its own name, and save again."
        )
    if same_name_graphs:
        raise SnapshotError(
            f"The pickle needs a graph {name!r}, and none of that name is the one that was saved. "
            "Build that one before loading, and give each graph a name of its own."
        )
    raise SnapshotError(
        f"The pickle needs the graph {name!r}, and importing {module} did not build it. "
        "Build it at the top level of a module, or before loading."
    )


@stable_pickle_name
def graph_state(graph: Any, path: str) -> Any:
    """Return the state instance that `graph` declares at `path`."""
    return graph._compiled_graph.find_saved_node(path).declared


@stable_pickle_name
def world_with_swarms(cls: Any, constructor_args: list[tuple[Any, ...]]) -> Any:
    """Return an uninitialized world with empty swarms, so that the rest of the pickle can refer to them."""
    world = cls.__new__(cls)
    for swarm_class, entity, graph, options in constructor_args:
        swarm_class.__new__(swarm_class)._initialize(world, entity, graph, **options)
    return world


@stable_pickle_name
def find_swarm(world: Any, index: int) -> Any:
    """Return the swarm of `world` at `index`, in creation order."""
    return load_saving_module().get_swarm_by_index(world, index)


@stable_pickle_name
def find_member_machine(swarm: Any, row: int, id: int) -> Any:
    """Return the machine of the member of `swarm` with `row` and `id`. The member may have been removed."""
    return swarm._get_member_view(row, id).fsm


class BoundName(str):
    """A string in a snapshot that references the class or machine it names, until it is written as text."""

    target: object

    def __reduce__(self) -> tuple[Any, ...]:
        return (known, (str(self), self.target)) if isinstance(self.target, type) else (str, (str(self),))

    def __deepcopy__(self, memo: object) -> "BoundName":
        return self


@stable_pickle_name
def known(name: str, target: object) -> str:
    """Return `name` as a `BoundName` that references `target`."""
    text = BoundName(name)
    text.target = target
    return text


def get_name_target(name: object) -> object:
    """Return the target of `name` if it is a `BoundName`, and otherwise None."""
    return name.target if type(name) is BoundName else None


class NonJsonMarker:
    """A marker in a snapshot that contains copied objects. It makes `json.dumps` raise an error."""

    def __reduce__(self) -> tuple[Any, ...]:
        return not_json, (type(self).__name__,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NonJsonMarker)

    def __hash__(self) -> int:
        return 0


@stable_pickle_name
def not_json(type_name: str) -> NonJsonMarker:
    """Return a marker whose class is named `type_name`, so that the error from `json` names that type."""
    marker: NonJsonMarker = type(type_name, (NonJsonMarker,), {})()
    return marker
