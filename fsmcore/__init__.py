"""State machines for Python games, with a compiled core.

Write behaviour as `State` classes, give each entity a `StateMachine`, add them to a `World`, and call
`world.update(dt)` from your own loop.
"""

import fsmcore.graph as _graph_package
from _fsmcore.core import (
    Batch,
    Checkpoint,
    Entity,
    Message,
    StateMachine,
    Task,
    World,
    next_frame,
    receive,
    services,
    sleep,
    until,
    wait_for,
)
from _fsmcore.core import Reference as _Reference  # noqa: F401
from _fsmcore.core import shared_state as _shared_state  # noqa: F401
from _fsmcore.errors import (
    AmbiguousStateError,
    FsmError,
    GraphError,
    NotInWorldError,
    ServiceError,
    SharedStateError,
    SnapshotError,
    TaskCancelledError,
    TransitionError,
    TransitionLoopError,
    UndeclaredStateError,
    UnknownEntityError,
    UnknownStateError,
    UsageError,
)
from _fsmcore.introspection_types import EdgeStatus, Explanation, TimerInfo
from _fsmcore.native import NativeState
from _fsmcore.serialization import pickle_support as _pickle_support
from _fsmcore.services import Services
from _fsmcore.state import History, State, StateRef
from fsmcore import outline as _outline  # noqa: F401 (a snapshot finds only the modules that are imported)
from fsmcore.graph.graph import ANY, Graph
from fsmcore.graph.targets import Best, Choice, Pop, Push
from fsmcore.include_paths import get_include
from fsmcore.inspector import Inspector
from fsmcore.procedure import Procedure
from fsmcore.profiler import Profiler, log_transitions
from fsmcore.records import EdgeInfo, StateInfo, TargetInfo
from fsmcore.reloading import reload
from fsmcore.swarm import Swarm

__version__ = "0.2.0"

# Released pickles refer to these names, and to `_Reference` and `_shared_state`, so they must not change.
_find_graph = _pickle_support.find_graph
_find_member_machine = _pickle_support.find_member_machine
_find_swarm = _pickle_support.find_swarm
_graph_state = _pickle_support.graph_state
_known = _pickle_support.known
_not_json = _pickle_support.not_json
_world_with_swarms = _pickle_support.world_with_swarms
# A released pickle that contains the class `Graph` itself refers to it as `fsmcore.graph.Graph`.
vars(_graph_package)["Graph"] = Graph

__all__ = [
    "ANY",
    "AmbiguousStateError",
    "Batch",
    "Best",
    "Checkpoint",
    "Choice",
    "EdgeInfo",
    "EdgeStatus",
    "Entity",
    "Explanation",
    "FsmError",
    "Graph",
    "GraphError",
    "History",
    "Inspector",
    "Message",
    "NativeState",
    "NotInWorldError",
    "Pop",
    "Procedure",
    "Profiler",
    "Push",
    "ServiceError",
    "Services",
    "SharedStateError",
    "SnapshotError",
    "State",
    "StateInfo",
    "StateMachine",
    "StateRef",
    "Swarm",
    "TargetInfo",
    "Task",
    "TaskCancelledError",
    "TimerInfo",
    "TransitionError",
    "TransitionLoopError",
    "UndeclaredStateError",
    "UnknownEntityError",
    "UnknownStateError",
    "UsageError",
    "World",
    "get_include",
    "log_transitions",
    "next_frame",
    "receive",
    "reload",
    "services",
    "sleep",
    "until",
    "wait_for",
]
