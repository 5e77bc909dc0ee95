"""Capture, encoding and decoding of a world's swarms. It is imported only if the world has swarms."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from _fsmcore import swarming
from _fsmcore.core import World
from _fsmcore.errors import GraphError, SnapshotError
from _fsmcore.state import State
from _fsmcore.swarming import MESSAGE_DTYPE, TIMER_CONSTANTS

ArraysByName = dict[str, NDArray[Any]]
_MAX_TIMESTAMP_NS = 2_100_000_000_000_000_000  # the clock's maximum plus the maximum delay
# The minimum and maximum value of each message field.
_MESSAGE_FIELD_RANGES: dict[str, tuple[float, float]] = {
    "sender": (-1, 2**63 - 1),
    "receiver": (0, 2**63 - 1),
    "due": (0, _MAX_TIMESTAMP_NS),
    "carry": (-0.5, 0.5),
    "rank": (0, 2**63 - 1),
    "payload": (0, 3),
    "marks": (0, TIMER_CONSTANTS.all_flags),
}


class SwarmCapture(NamedTuple):
    """The swarm data that `swarming` captures from a world, or restores into one."""

    storages: Sequence[tuple[Any, ...]]  # (arrays, columns, id base, ...) for each swarm
    messages: NDArray[Any]
    sequences: NDArray[np.int64]
    compiled_graphs: Sequence[object] = ()


def capture_swarms(world: World, copy_arrays: bool) -> SwarmCapture:
    """Capture the swarms of `world`. Unless `copy_arrays` is true, the arrays are views of live storage."""
    storages = [swarming.capture_rows(swarm, copy_arrays) for swarm in swarming.get_swarms(world)]
    messages, sequences = swarming.capture_messages(world)
    return SwarmCapture(storages, messages, sequences, swarming.get_compiled_graphs(world))


def check_graphs_unchanged(world: World, swarms: SwarmCapture) -> None:
    """Raise SnapshotError if a swarm's graph has been replaced since `swarms` was captured."""
    if any(
        captured_graph is not current_graph
        for captured_graph, current_graph in zip(
            swarms.compiled_graphs, swarming.get_compiled_graphs(world), strict=False
        )
    ):
        raise SnapshotError(
            "a swarm's graph has been replaced since the checkpoint. Restore a snapshot instead."
        )


def restore_swarms(world: World, swarms: SwarmCapture | None) -> None:
    """Restore `swarms` into `world`, and empty any swarm that was created after the capture."""
    swarms = swarms or SwarmCapture([], np.empty(0, MESSAGE_DTYPE), np.empty(0, np.int64))
    for index, swarm in enumerate(swarming.get_swarms(world)):
        swarming.restore_rows(
            swarm, *(swarms.storages[index][:3] if index < len(swarms.storages) else ({}, {}, 0))
        )
    swarming.restore_messages(world, swarms.messages, swarms.sequences)


def iter_restored_hooks(world: World) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Yield `(machine, callback)` for each `restored` hook of each member's active states."""
    for swarm in swarming.get_swarms(world):
        for leaf, (_, states, _) in enumerate(swarming.describe_leaves(swarm)):
            hooks = [state.restored for state in states if type(state).restored is not State.restored]
            for row in np.flatnonzero(swarm.arrays["state"] == leaf).tolist() if hooks else ():
                if swarm.arrays["state"][row] == leaf:  # An earlier hook may have changed the member's state.
                    view = swarm.public_swarm._get_member_view(row, int(swarm.arrays["ids"][row]))
                    yield from ((view.fsm, partial(hook, view)) for hook in hooks)


def get_constructor_args(world: World) -> list[tuple[Any, ...]]:
    """Return the arguments from which unpickling recreates each swarm of `world`."""
    return [swarm.public_swarm._get_constructor_arguments() for swarm in swarming.get_swarms(world)]


def resolve_reference(world: World, reference_type: str, key: Any) -> Any:
    """Return the swarm, member or member's machine for a result of `swarming.get_reference_key`."""
    swarm_index, row, id = (key, 0, 0) if reference_type == "swarm" else key
    swarms = swarming.get_swarms(world)
    if any(type(part) is not int or part < 0 for part in (swarm_index, row, id)) or swarm_index >= len(
        swarms
    ):
        raise SnapshotError(f"the save refers to {reference_type} {key!r}, which the world does not have")
    if reference_type == "swarm":
        return swarms[swarm_index].public_swarm
    view = swarms[swarm_index].public_swarm._get_member_view(row, id)
    return view if reference_type == "member" else view.fsm


# Writing


def write_swarms(
    world: World, swarms: SwarmCapture, describe_timer: Callable[[Any], object], trim: bool
) -> dict[str, Any]:
    """Return `swarms` as plain values and arrays. `trim` drops the trailing zeros of unused rows."""
    records = []
    for swarm, (arrays, columns, *_) in zip(swarming.get_swarms(world), swarms.storages, strict=True):
        arrays = arrays | {"timers": _view_as_words(arrays["timers"])}
        # This array is allocated on demand, so an all-zero array is equivalent to none.
        if "drawn" in arrays and not arrays["drawn"].any():
            del arrays["drawn"]
        if trim:
            columns = {name: _trim_column(column, len(arrays["ids"])) for name, column in columns.items()}
        records.append(
            {
                "entity": swarm.public_swarm._entity.__name__,
                "leaves": _describe_leaves(swarm, describe_timer),
                "arrays": dict(sorted(arrays.items())),
                "columns": dict(sorted(columns.items())),
            }
        )
    return {"swarms": records} | ({"letters": _write_messages(swarms)} if len(swarms.messages) else {})


def _view_as_words(timers: NDArray[Any]) -> NDArray[np.uint32]:
    shape = (*timers.shape, 3)
    return timers.view(np.uint32).reshape(shape) if timers.size else np.zeros(shape, np.uint32)


def _trim_column(column: NDArray[Any], row_count: int) -> NDArray[Any]:
    extra_byte_count = len(column[row_count:].tobytes().rstrip(b"\0"))
    return column[: row_count + -(-extra_byte_count // column.itemsize)]


def _describe_leaves(swarm: Any, describe_timer: Callable[[Any], object]) -> list[dict[str, Any]]:
    return [
        {
            "nodes": [node.path for node in nodes],
            "timers": [
                timer if timer is None or timer == "retry" else describe_timer(timer) for timer in timers
            ],
        }
        for nodes, _, timers in swarming.describe_leaves(swarm)
    ]


def _write_messages(swarms: SwarmCapture) -> dict[str, Any]:
    """Return the messages in send order. Process-specific kind codes become indices into a list of kinds."""
    send_order = np.argsort(swarms.sequences)
    messages = swarms.messages[np.concatenate([send_order, np.arange(len(send_order), len(swarms.messages))])]
    codes = (
        np.unique(messages["key"], return_inverse=True)[1] * (messages["family"].max() + 1)
        + messages["family"]
    )
    _, first_indices, code_indices = np.unique(codes, return_index=True, return_inverse=True)
    kinds = [
        swarming.get_kind_by_code(messages["key"][index], messages["family"][index])
        for index in np.sort(first_indices)
    ]
    fields = {name: messages[name].copy() for name in ("data", *_MESSAGE_FIELD_RANGES)}
    kind_indices = np.argsort(np.argsort(first_indices))[code_indices].astype(np.int64)
    return {"kinds": kinds, "kind": kind_indices, "order": swarms.sequences[send_order], **fields}


# Reading


class ReadContext(NamedTuple):
    """The values from the rest of the save, and the Cython callbacks, that `read_swarms` needs."""

    now: int
    next_sequence: int
    next_id: int
    machine_ids: list[int]
    describe_timer: Callable[[Any], object]
    match_leaf: Callable[[Any, list[str], list[Any]], tuple[int, list[int], list[tuple[int, int]]]]
    check_kind: Callable[[Any], object]


def read_swarms(world: World, saved: dict[str, Any], context: ReadContext) -> SwarmCapture:
    """Validate the `write_swarms` result `saved` against the swarms of `world`, without modifying them."""
    records, world_swarms = _read_field(saved, "swarms", list), swarming.get_swarms(world)
    if len(records) > len(world_swarms):
        raise SnapshotError(
            f"the save contains {len(records)} swarms, and the world has {len(world_swarms)}. "
            "Create them first."
        )
    storages = []
    for index, (record, swarm) in enumerate(zip(records, world_swarms, strict=False)):
        try:
            _check_entity_class(record, swarm, world_swarms)
            storages.append(_read_swarm(record, swarm, context))
        except (SnapshotError, GraphError) as error:
            raise SnapshotError(f"in swarms[{index}]: {error}") from None
    ids = np.concatenate(
        [np.array(context.machine_ids, np.int64), *(storage[0]["ids"] for storage in storages)]
    )
    ids = np.sort(ids[ids >= 0])
    if (ids[1:] == ids[:-1]).any() or (len(ids) and int(ids[-1]) >= context.next_id):
        raise SnapshotError("a member's id is used twice, or is not below 'next_id'")
    if "letters" not in saved:
        return SwarmCapture(storages, np.empty(0, MESSAGE_DTYPE), np.empty(0, np.int64))
    return SwarmCapture(storages, *_read_messages(_read_field(saved, "letters", dict), context))


def _read_field(record: Any, key: str, expected: type) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(key), expected):
        raise SnapshotError(f"{key!r} is missing, or is not a {expected.__name__}")
    return record[key]


def _read_array(
    record: Any, key: str, dtype: Any, shape: tuple[int, ...], minimum: float, maximum: float
) -> NDArray[Any]:
    array: NDArray[Any] = _read_field(record, key, np.ndarray)
    if array.shape != shape or not np.can_cast(array.dtype, dtype, "equiv"):
        raise SnapshotError(f"{key!r} must have the dtype {np.dtype(dtype)} and the shape {shape}")
    if array.size and not minimum <= array.min().item() <= array.max().item() <= maximum:
        raise SnapshotError(f"{key!r} must be from {minimum} to {maximum}")
    return np.ascontiguousarray(array, dtype)


def _check_entity_class(record: Any, swarm: Any, world_swarms: list[Any]) -> None:
    """Check that `record` belongs to `swarm`. The entity class may change its name or fields, not both."""
    saved_name, name = _read_field(record, "entity", str), swarm.public_swarm._entity.__name__
    matches_other_swarm = any(
        other_swarm.public_swarm._entity.__name__ == saved_name for other_swarm in world_swarms
    )
    if saved_name != name and (
        matches_other_swarm or _read_field(record, "columns", dict).keys() != swarm.columns.keys()
    ):
        raise SnapshotError(
            f"the saved entity class is {saved_name}, but the world's is {name}. "
            "Create the swarms in the same order."
        )


def _read_swarm(
    record: dict[str, Any], swarm: Any, context: ReadContext
) -> tuple[ArraysByName, ArraysByName, int]:
    leaves = _read_field(record, "leaves", list)
    arrays = _read_arrays(_read_field(record, "arrays", dict), leaves, swarm.capacity)
    if leaves != _describe_leaves(swarm, context.describe_timer):
        arrays = _migrate_arrays(arrays, leaves, swarm, context)
    if arrays["timers"].size:
        arrays["timers"] = arrays["timers"].reshape(len(arrays["ids"]), -1).view(swarm.arrays["timers"].dtype)
    else:
        del arrays["timers"]
    live_rows = np.flatnonzero(arrays["ids"] >= 0)
    columns = _read_columns(_read_field(record, "columns", dict), swarm, len(arrays["ids"]), live_rows)
    # The id base is the median of `id - row`. Members with that offset need no hash table entry.
    offsets = np.sort(arrays["ids"][live_rows] - live_rows)
    return arrays, columns, int(offsets[len(offsets) // 2]) if len(offsets) else 0


def _read_arrays(saved: dict[str, Any], leaves: list[Any], capacity: int) -> ArraysByName:
    row_count = _read_field(saved, "ids", np.ndarray).size
    if row_count > capacity:
        raise SnapshotError(f"the save needs a capacity of {row_count:,}, and the swarm has {capacity:,}")
    depths = [len(_read_field(leaf, "nodes", list)) for leaf in leaves]
    timer_counts = {len(_read_field(leaf, "timers", list)) for leaf in leaves}
    if len(timer_counts) != 1 or not min(depths):
        raise SnapshotError("each entry of 'leaves' must have at least 1 node, and the same number of timers")
    shape = (row_count, timer_counts.pop())
    arrays = {
        "ids": _read_array(saved, "ids", np.int64, (row_count,), -1, 2**53 - 1),
        "state": _read_array(saved, "state", np.int16, (row_count,), -1, len(leaves) - 1),
        "due": _read_array(saved, "due", np.int64, shape, 0, TIMER_CONSTANTS.never),
        "timers": _read_array(saved, "timers", np.uint32, (*shape, 3), 0, 2**32),
    }
    for name in (f"entered {depth}" for depth in range(max(depths))):
        arrays[name] = _read_array(saved, name, np.int64, (row_count,), 0, _MAX_TIMESTAMP_NS // 2)
    if "drawn" in saved:
        arrays["drawn"] = _read_array(saved, "drawn", np.uint64, (row_count,), 0, 2**63)
    if ((arrays["ids"] < 0) != (arrays["state"] < 0)).any():
        raise SnapshotError("a row has an id and no state, or a state and no id")
    _check_timers(arrays, leaves)
    return arrays


def _check_timers(arrays: ArraysByName, leaves: list[Any]) -> None:
    # Free rows have the state -1, which indexes the extra last entry.
    slots = [leaf["timers"] for leaf in leaves] + [[None] * len(leaves[0]["timers"])]
    has_timer = np.array([[timer is not None for timer in timers] for timers in slots], bool)[arrays["state"]]
    is_retry = np.array([[timer == "retry" for timer in timers] for timers in slots], bool)[arrays["state"]]
    due, flags = arrays["due"], arrays["timers"][..., 2]
    is_disabled = (flags & TIMER_CONSTANTS.disabling_flags) != 0
    due_time = due - is_disabled * TIMER_CONSTANTS.disabled_offset
    is_valid = (
        has_timer & (due_time >= 0) & (due_time <= _MAX_TIMESTAMP_NS) & (flags <= TIMER_CONSTANTS.all_flags)
    )
    is_valid &= np.abs(arrays["timers"][..., 0].view(np.float32)) <= 0.5
    is_valid &= ~is_retry | ((flags & TIMER_CONSTANTS.overdue_flag) == 0)
    if not (is_valid | (due == TIMER_CONSTANTS.never)).all():
        raise SnapshotError("a member has a timer that its state cannot have")


def _migrate_arrays(
    old_arrays: ArraysByName, leaves: list[Any], swarm: Any, context: ReadContext
) -> ArraysByName:
    """Return `old_arrays`, which were saved with `leaves`, converted to the current graph of `swarm`."""
    row_count, current_leaves = len(old_arrays["ids"]), swarming.describe_leaves(swarm)
    new_arrays = {name: np.zeros(row_count, np.int64) for name in swarm.arrays if name.startswith("entered")}
    new_arrays |= {name: old_arrays[name].copy() for name in ("ids", "state", "drawn") if name in old_arrays}
    new_arrays["due"] = np.full((row_count, len(current_leaves[0][2])), TIMER_CONSTANTS.never, np.int64)
    new_arrays["timers"] = np.zeros((*new_arrays["due"].shape, 3), np.uint32)
    for saved_leaf in np.unique(old_arrays["state"][old_arrays["state"] >= 0]).tolist():
        members, paths = np.flatnonzero(old_arrays["state"] == saved_leaf), leaves[saved_leaf]["nodes"]
        leaf, depths, timers = context.match_leaf(current_leaves, paths, leaves[saved_leaf]["timers"])
        new_arrays["state"][members], entry_times = leaf, []
        for depth, saved_index in enumerate(depths, 1):
            entry_times.append(
                old_arrays[f"entered {saved_index % len(paths)}"][members] if saved_index else context.now
            )
            new_arrays[f"entered {depth % len(depths)}"][members] = entry_times[-1]
        for slot, (saved_index, delay) in enumerate(timers):
            if saved_index >= 0:
                new_arrays["due"][members, slot] = old_arrays["due"][members, saved_index]
                new_arrays["timers"][members, slot] = old_arrays["timers"][members, saved_index]
            elif delay >= 0:
                new_arrays["due"][members, slot] = (
                    entry_times[current_leaves[leaf][2][slot].source.depth - 1] + delay
                )
                new_arrays["timers"][members, slot] = (0, context.next_sequence % 2**32, 1)
    return new_arrays


def _read_columns(
    saved: dict[str, Any], swarm: Any, row_count: int, live_rows: NDArray[np.intp]
) -> ArraysByName:
    """Return the validated columns. A field added since the save gets its default; a removed one is lost."""
    columns, schema = {}, swarm.public_swarm._schema
    if schema.fields.keys() - saved.keys():
        schema.refresh_defaults()
    for name, field in schema.fields.items():
        if name not in saved:
            columns[name] = _create_column(field, row_count, live_rows)
            continue
        column = _read_field(saved, name, np.ndarray)
        if column.ndim != 1 or len(column) < row_count:
            raise SnapshotError(f"the column {name!r} must have a number for each row")
        column = column[: swarm.capacity]
        try:
            columns[name] = field.check(
                column.view(np.uint8) != 0 if column.dtype == bool else column, len(column)
            )
        except (TypeError, ValueError) as error:
            raise SnapshotError(str(error)) from None
    return columns


def _create_column(field: Any, row_count: int, live_rows: NDArray[np.intp]) -> NDArray[Any]:
    column = np.zeros(row_count, field.dtype)
    if len(live_rows) and field.is_required:
        raise SnapshotError(f"the save has no column for a required field. Give {field.name} a default")
    if len(live_rows):
        column[live_rows] = field.create_defaults(len(live_rows))
    return column


def _read_messages(saved: dict[str, Any], context: ReadContext) -> tuple[NDArray[Any], NDArray[np.int64]]:
    kinds = [swarming.get_kind_code(context.check_kind(kind)) for kind in _read_field(saved, "kinds", list)]
    messages = np.zeros(_read_field(saved, "kind", np.ndarray).size, MESSAGE_DTYPE)
    kind_indices = _read_array(saved, "kind", np.int64, messages.shape, 0, len(kinds) - 1)
    messages["key"], messages["family"] = np.array(kinds, np.int64).reshape(-1, 2)[kind_indices].T
    for name, (minimum, maximum) in _MESSAGE_FIELD_RANGES.items():
        messages[name] = _read_array(saved, name, MESSAGE_DTYPE[name], messages.shape, minimum, maximum)
    data = _read_field(saved, "data", np.ndarray)
    if (
        data.shape != messages.shape
        or data.dtype.kind != "f"
        or not np.isfinite(data[messages["payload"] > 1]).all()
    ):
        raise SnapshotError("'data' must be a float array with a valid payload for each swarm message")
    messages["data"] = data
    delayed_count = min(_read_field(saved, "order", np.ndarray).size, len(messages))
    return messages, _read_array(saved, "order", np.int64, (delayed_count,), 0, context.next_sequence - 1)
