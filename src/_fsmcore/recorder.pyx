"""The extension that collects data for the profiler and the inspector. It is loaded on first use."""

import gc
import sys
from bisect import bisect_left
from enum import Enum
from functools import partial
from operator import attrgetter, itemgetter
from types import CodeType

cimport cython
from cpython.exc cimport PyErr_SetInterrupt
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.method cimport PyMethod_Check, PyMethod_GET_FUNCTION
from cpython.object cimport Py_TYPE
from cpython.pystate cimport PyThreadState, PyThreadState_Get
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.tuple cimport PyTuple_GET_ITEM
from cpython.weakref cimport PyWeakref_NewRef
from libc.string cimport memset

from _fsmcore.platform.capi cimport *
from _fsmcore.platform.cycle_counter cimport get_elapsed_ticks, measure_seconds_per_tick, read_timer_ticks
from _fsmcore.core cimport *

from _fsmcore.state import get_state_name, name_to_string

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

# Statistics.
include "instrumentation/statistics.pxi"
include "instrumentation/call_stacks.pxi"
include "instrumentation/timeline.pxi"
include "instrumentation/frame_gaps.pxi"
include "instrumentation/transition_log.pxi"

# The profiler's recorder.
include "instrumentation/populations.pxi"
include "instrumentation/profile_recorder.pxi"

# The inspector's data.
include "instrumentation/standalone_registry.pxi"
include "instrumentation/inspector_listener.pxi"
include "instrumentation/inspector_queries.pxi"

# The listener that the core calls.
include "instrumentation/event_listener.pxi"
