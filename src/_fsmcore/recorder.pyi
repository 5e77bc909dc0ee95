from collections.abc import Callable
from typing import Any, Self, TypedDict, TypeVar, final

from _fsmcore.core import Edge, Message, StateMachine, World
from _fsmcore.instrumentation.entity_trace import EntityTrace
from _fsmcore.introspection_types import Explanation

__all__ = [
    "CallTotals",
    "InspectorListener",
    "PauseController",
    "Recorder",
    "StandaloneRegistry",
    "TransitionLog",
    "connect_recorder",
    "count_machines_by_state",
    "disconnect_recorder",
    "explain_with_guard_results",
    "find_nonswarm_machine",
    "format_message_kind",
    "get_context_time",
    "get_state_paths",
    "get_swarm_populations",
    "list_buffered_messages",
    "list_idle_worlds",
    "list_machines_in_state",
    "measure_call_overhead",
    "set_listener_enabled",
]

@final
class CallTotals:
    calls: int
    total: int
    own_ticks: int
    max_ticks: int
    index: int
    state: str
    hook: str
    function: str | None
    file: str | None
    line: int | None

class _StateCounts(TypedDict):
    visits: int
    present: int
    peak: int
    dwell: float
    longest: float

@final
class StateTotals:
    name: str
    transitions_by_target: dict[str | None, TransitionTotals]
    counts: _StateCounts
    population: int

@final
class TransitionTotals:
    count: int
    flips: int

@final
class MessageTotals:
    kind: str
    sent: int
    handled: int
    unhandled: int
    undelivered: int

@final
class ProfileTotals:
    states_by_name: dict[str, StateTotals]
    sites: list[CallTotals]
    gc_site: CallTotals
    messages_by_kind: dict[str, MessageTotals]
    null_state: StateTotals
    merged_count: int

@final
class Timeline:
    count: int
    total: int
    max_ticks: int
    over_budget: int
    max_pending: int
    worst: list[tuple[int, int, list[tuple[int, int, int]]]]
    def get_duration_by_rank(self, rank: int) -> int: ...
    def get_points(self) -> list[tuple[int, int, int, int]]: ...

@final
class FrameGapTotals:
    count: int
    total: int
    max_ticks: int
    collections: int
    gc_ticks: int
    worst: list[tuple[int, int, int, int]]

@final
class TransitionLog:
    count: int
    flips: int
    id: int
    owner_type_name: str
    last_flip_source: StateTotals
    last_flip_target: StateTotals

@final
class TransitionLogTable:
    missed_count: int
    def get_oscillating_logs(self) -> list[TransitionLog]: ...

@final
class PopulationTracker:
    samples: list[tuple[int, int, dict[str, int]]]

_T = TypeVar("_T")

@final
class Recorder:
    is_active: bool
    totals: ProfileTotals
    timeline: Timeline
    gaps: FrameGapTotals
    transition_logs: TransitionLogTable
    populations: PopulationTracker
    seconds_per_tick: float
    origin_ticks: int
    frame_overhead_ticks: int
    sampled_overhead_ticks: int
    sampled_transition_count: int
    single_transition_count: int
    untimed_call_count: int
    def __new__(cls, target: object, budget: float, trace_capacity: int, step_class: type | None) -> Self: ...
    def read_synchronized(self, reader: Callable[[Recorder], _T]) -> _T: ...
    @property
    def duration(self) -> int: ...
    @property
    def overwritten_count(self) -> int: ...
    def get_events(self) -> list[tuple[CallTotals | str, int, int, int, int]]: ...
    def get_transitions(
        self, machine: StateMachine[Any, Any]
    ) -> list[tuple[int, str | None, str | None, str, object, CallTotals | None]]: ...

def measure_call_overhead(state: object, function: object) -> float: ...
def connect_recorder(recorder: Recorder) -> bool: ...
def disconnect_recorder(recorder: Recorder) -> None: ...

@final
class StandaloneRegistry:
    poll_requested: bool
    @property
    def registered_count(self) -> int: ...
    def set_paused(self, paused: bool, extra_steps: int) -> None: ...
    def get_machine_id(self, machine: StateMachine[Any, Any]) -> int: ...
    def get(self, machine_id: int) -> StateMachine[Any, Any] | None: ...
    def __contains__(self, machine_id: int, /) -> bool: ...

@final
class PauseController:
    def __new__(
        cls,
        update_filter: Callable[[World, str], bool],
        poll_callback: Callable[[StandaloneRegistry], None],
        target_ref: object,
    ) -> Self: ...

@final
class InspectorListener:
    def track_entity(
        self,
        world: World | StandaloneRegistry | None,
        machine: StateMachine[Any, Any] | None,
        entity_trace: EntityTrace | None,
    ) -> None: ...
    def drain_fired_edges(self) -> set[Edge | tuple[object, str, str]]: ...

def format_message_kind(kind: object) -> str: ...
def set_listener_enabled(listener: InspectorListener | PauseController, enabled: bool) -> None: ...
def count_machines_by_state(world: World | StandaloneRegistry) -> dict[Any, dict[str | None, int]]: ...
def list_idle_worlds() -> list[tuple[World, int]]: ...
def get_context_time(machine: StateMachine[Any, Any]) -> float: ...
def get_swarm_populations(world: World) -> list[int]: ...
def list_machines_in_state(
    world: World | StandaloneRegistry, graph: object, path: str | None, offset: int, limit: int
) -> list[StateMachine[Any, Any]]: ...
def find_nonswarm_machine(world: World, id: int) -> StateMachine[Any, Any] | None: ...
def get_state_paths(
    machine: StateMachine[Any, Any],
) -> tuple[list[tuple[str, float]], list[tuple[int, str]]]: ...
def list_buffered_messages(machine: StateMachine[Any, Any]) -> list[tuple[Message, float | None]]: ...
def explain_with_guard_results(
    machine: StateMachine[Any, Any], get_guard_result: Callable[[Edge, bool], object]
) -> Explanation: ...
