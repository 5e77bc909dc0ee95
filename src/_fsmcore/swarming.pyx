"""The storage, timers, messages and transitions of swarms: entities stored in columns. Loaded on first use.

Per-member code runs without the GIL. Hooks are C functions: compiled kernels, or a wrapper that calls Python.
"""

import numpy as np
import sys
from enum import Enum
from functools import partial
from logging import getLogger
from operator import itemgetter
from threading import Thread
from types import MethodType, SimpleNamespace
from weakref import WeakValueDictionary
from weakref import ref as weak_reference

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_RawCalloc, PyMem_RawFree, PyMem_RawMalloc, PyMem_RawRealloc
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, UINT64_MAX, int8_t, int16_t
from libc.string cimport memcpy, memmove, memset

from _fsmcore.containers.bitset cimport *
from _fsmcore.platform.c_stack cimport get_free_stack_bytes
from _fsmcore.platform.capi cimport *
from _fsmcore.platform.clock cimport (
    INFINITE_TIME_NS,
    MIN_SAME_FRAME_DELAY_NS,
    TIME_TOLERANCE_NS,
    parse_duration,
    parse_seconds,
    compute_due_time,
    seconds_to_ns,
)
from _fsmcore.containers.heap cimport *
from _fsmcore.containers.id_table cimport *
from _fsmcore.platform.random_stream cimport select_weighted_index, get_random_value, mix_splitmix64
from _fsmcore.platform.cycle_counter cimport read_timer_ticks
from _fsmcore.core cimport *

from _fsmcore.introspection_types import Explanation, TimerInfo
from _fsmcore.core import StateMachine
from _fsmcore.errors import (
    GraphError,
    TransitionError,
    TransitionLoopError,
    UndeclaredStateError,
    UnknownEntityError,
    UsageError,
)
from _fsmcore.serialization.pickle_support import find_member_machine
from _fsmcore.state import State, get_state_name

__all__ = [
    "ABI", "CapturedValue", "CapturedValueSet", "ColumnDescriptor", "MemberMachine", "MemberTracer",
    "SwarmBackend", "SwarmPlan", "get_kind_code", "get_member_machine",
]

if sys.byteorder != "little":  # row bitsets are read both as words and as bytes
    raise ImportError("Swarms need a little-endian processor.")

# Storage, and a graph as C tables.
include "swarm/executor/structs.pxi"
include "swarm/message_encoding.pxi"
include "swarm/captured_values.pxi"
include "swarm/plan.pxi"
include "swarm/data.pxi"
include "swarm/message_buckets.pxi"
include "swarm/member_trace.pxi"
include "swarm/executor/counters.pxi"
include "swarm/executor/transition_cache.pxi"

# Transitions and updates of members.
include "swarm/executor/prefetching.pxi"
include "swarm/executor/bit_indices.pxi"
include "swarm/executor/deadline_index.pxi"
include "swarm/executor/timers.pxi"
include "swarm/executor/hook_invocation.pxi"
include "swarm/executor/transition.pxi"
include "swarm/executor/edge_selection.pxi"
include "swarm/executor/requests.pxi"
include "swarm/executor/transition_batch.pxi"
include "swarm/executor/batch_executor.pxi"
include "swarm/executor/kernel_dispatch.pxi"
include "swarm/executor/kernel_fusion.pxi"
include "swarm/executor/update.pxi"

# Threads, messages and the event loop.
include "swarm/worker_pool.pxi"
include "swarm/reporting.pxi"
include "swarm/worker_context.pxi"
include "swarm/message_router.pxi"
include "swarm/executor/timer_dispatch.pxi"
include "swarm/event_loop.pxi"
include "swarm/binding.pxi"

# Operations on a whole swarm.
include "swarm/update_batch.pxi"
include "swarm/operations.pxi"
include "swarm/migration.pxi"

# The interfaces of the world, `Swarm` and views.
include "swarm/registry.pxi"
include "swarm/introspection.pxi"
include "swarm/member_machine.pxi"
include "swarm/backend.pxi"
include "swarm/serialization.pxi"

allocate_member = allocate_member_machine
