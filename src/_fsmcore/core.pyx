"""The compiled core. Its files are included in layers, and none uses a name from a later layer."""

import copyreg
import gc
from collections import deque
from collections.abc import Coroutine, Mapping, Sequence, Set
from copyreg import __newobj__ as new_object
from enum import Enum, EnumType
from functools import partial
from itertools import count as count_from
from itertools import islice
from types import GenericAlias, MemberDescriptorType, NoneType

cimport cython
from cpython.buffer cimport (
    PyBUF_FORMAT,
    PyBUF_RECORDS_RO,
    PyBuffer_FillInfo,
    PyBuffer_Release,
    PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from cpython.dict cimport PyDict_GetItem
from cpython.exc cimport PyErr_CheckSignals, PyErr_Fetch, PyErr_NormalizeException, PyErr_Restore
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t, PyNumber_Index
from cpython.object cimport Py_TYPE, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.time cimport monotonic
from cpython.type cimport PyType_IsSubtype
from cpython.weakref cimport PyWeakref_NewRef
from libc.limits cimport INT_MAX, UINT_MAX
from libc.math cimport INFINITY, ceil, floor
from libc.stdint cimport INT32_MAX, INT64_MAX, UINT64_MAX, int8_t, int16_t
from libc.string cimport memcpy, memset

from _fsmcore.containers.bitset cimport *
from _fsmcore.platform.c_stack cimport check_stack, check_stack_noexcept
from _fsmcore.platform.capi cimport *
from _fsmcore.platform.clock cimport *
from _fsmcore.containers.heap cimport *
from _fsmcore.containers.id_table cimport *
from _fsmcore.platform.random_stream cimport select_weighted_index, get_random_value
from _fsmcore.native cimport NativeState

from _fsmcore.introspection_types import EdgeRuntimeInfo, Explanation, TimerInfo
from _fsmcore.errors import (
    AmbiguousStateError,
    FsmError,
    GraphError,
    NotInWorldError,
    SharedStateError,
    SnapshotError,
    TaskCancelledError,
    TransitionError,
    TransitionLoopError,
    UndeclaredStateError,
    UnknownEntityError,
    UnknownStateError,
    UsageError,
    format_name_list,
    format_name_suggestion,
)
from _fsmcore.hook_frames import find_running_hook
from _fsmcore.names import is_dataclass_being_built
from _fsmcore.serialization.pickle_support import register_state, load_saving_module, stable_pickle_name
from _fsmcore.state_copy import copy_prototype, apply_prototype_changes
from _fsmcore.services import MISSING, Services, guard_shared_instances, occupancy_trackers
from _fsmcore.state import (
    HOOK_NAMES,
    History,
    NamedState,
    State,
    check_callback,
    check_method,
    get_state_name,
    name_to_string,
)
from _fsmcore.await_support import yield_once

# The names that the Python modules import.
__all__ = [
    "Batch", "CompiledGraph", "Cooldown", "StateIndex", "Edge", "Entity", "Message", "Node", "ProcedureBase",
    "Checkpoint", "cached_hooks", "Reference", "StateMachine", "Task", "World", "get_active_nodes",
    "check_state_ref", "check_unsubscripted", "is_state_ref", "next_frame", "receive", "services",
    "shared_state", "sleep", "until", "wait_for", "replace_compiled_graph", "set_file_watcher",
]

include "platform/gc_guard.pxi"

include "containers/identity_map.pxi"

include "hooks/state_refs.pxi"
include "hooks/deferred_errors.pxi"
include "hooks/hook_cache.pxi"
include "hooks/shared_states.pxi"
include "hooks/hook_invocation.pxi"

include "messaging/message_kinds.pxi"
include "messaging/message.pxi"
include "messaging/mailbox.pxi"
include "messaging/entry_sort.pxi"
include "messaging/timing_wheel.pxi"
include "messaging/message_queue.pxi"

include "runtime/entity_table.pxi"
include "runtime/update_schedule.pxi"
include "runtime/context.pxi"
include "runtime/awaitables.pxi"
include "runtime/tasks.pxi"

include "graph/state_index.pxi"
include "graph/compiled_graph.pxi"
include "graph/edge.pxi"
include "graph/edge_tables.pxi"
include "graph/node_lookup.pxi"
include "graph/transition_plan.pxi"
include "graph/xstate.pxi"
include "graph/graph_matching.pxi"
include "graph/graph_migration.pxi"

include "machine/types.pxi"
include "machine/locks.pxi"
include "machine/occupancy.pxi"
include "machine/hook_calls.pxi"
include "machine/regions.pxi"
include "machine/state_resolution.pxi"
include "machine/matching.pxi"
include "machine/setup.pxi"
include "machine/timers.pxi"
include "machine/local_clock.pxi"
include "machine/intervals.pxi"
include "machine/coroutines.pxi"
include "machine/schedule_registration.pxi"
include "machine/lifecycle.pxi"
include "machine/observers.pxi"
include "machine/strict_mode.pxi"
include "machine/transition.pxi"
include "machine/nested_transition.pxi"
include "machine/stack.pxi"
include "machine/edge_constraints.pxi"
include "machine/choices.pxi"
include "machine/edges.pxi"
include "machine/message_buffering.pxi"
include "machine/deferred_operations.pxi"
include "machine/dispatch.pxi"
include "machine/bubbling.pxi"

include "world/swarm_registry.pxi"
include "world/world_data.pxi"
include "world/thread_ownership.pxi"
include "world/routing.pxi"
include "world/shared_config.pxi"
include "world/machine_migration.pxi"
include "world/entity_lifecycle.pxi"
include "world/cycle_breaking.pxi"
include "world/id_array.pxi"
include "world/bulk_values.pxi"
include "world/prefetching.pxi"
include "world/update.pxi"
include "world/batch.pxi"
include "world/timer_dispatch.pxi"
include "world/frame.pxi"
include "world/bulk_operations.pxi"

include "api/introspection.pxi"
include "api/state_machine.pxi"
include "api/checkpoint.pxi"
include "api/world.pxi"
include "api/entity.pxi"
include "api/procedure.pxi"
include "api/reference.pxi"
