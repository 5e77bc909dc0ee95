# cython: nonecheck=True, boundscheck=True
"""Snapshots, checkpoints, checksums, pickle and deepcopy. This module is imported on first use.

Copying runs user code, which may modify any object, so this module is compiled with None and bounds checks.
"""

import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from copy import deepcopy
from copyreg import __newobj__ as new_object
from enum import Enum, Flag
from functools import partial
from gc import get_referents
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, ModuleType
from weakref import WeakKeyDictionary, WeakValueDictionary

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_Clear
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport Py_TYPE, PyObject_TypeCheck, PyTypeObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.math cimport floor
from libc.stdint cimport INT32_MAX, INT64_MAX, UINT64_MAX
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memset

from _fsmcore.platform.c_stack cimport check_stack
from _fsmcore.platform.capi cimport (
    lookup_class_attribute,
    get_list_item,
    raise_memory_error,
    get_refcount,
    decref,
    get_type_version,
)
from _fsmcore.platform.clock cimport INFINITE_TIME_NS, seconds_to_ns
from _fsmcore.platform.random_stream cimport mix_splitmix64
from _fsmcore.core cimport *

from _fsmcore.core import Entity, Reference
from _fsmcore.errors import SnapshotError, UndeclaredStateError
from _fsmcore.serialization.pickle_support import (
    NonJsonMarker,
    known,
    not_json,
    get_name_target,
    world_with_swarms,
)
from _fsmcore.state_copy import get_state_attributes
from _fsmcore.serialization.array_codec import (
    decompose_array,
    decode_base64,
    create_array,
    canonicalize_array,
    encode_base64,
)
from _fsmcore.serialization.class_codec import (
    ClassFinder,
    check_types,
    is_instantiable,
    is_named_tuple,
    is_plain_dataclass,
    get_class_path,
    get_slot_names,
)
from _fsmcore.serialization.state_codec import (
    InstanceMatcher,
    build_match_hints,
    prepare_attribute_restore,
    restore_attributes,
    get_fingerprints,
)
from _fsmcore.state import State, get_state_name

__all__ = [
    "checksum_world", "load_machine", "load_world", "reduce_machine", "reduce_world", "restore_machine",
    "restore_world", "rollback_world", "snapshot_machine", "snapshot_world", "get_swarm_by_index",
    "create_checkpoint",
]

# Captures, and installing them.
include "serialization/record_fields.pxi"
include "serialization/graph_references.pxi"
include "serialization/capture.pxi"
include "serialization/swarm_support.pxi"
include "serialization/restore.pxi"

# Copying user data, and checkpoints.
include "serialization/type_info.pxi"
include "serialization/object_traversal.pxi"
include "serialization/exclusive_access.pxi"
include "serialization/deep_copy.pxi"
include "serialization/checkpoints.pxi"

# Writing and hashing.
include "serialization/state_table_writer.pxi"
include "serialization/checksum.pxi"
include "serialization/value_encoding.pxi"
include "serialization/snapshot_writer.pxi"

# Reading.
include "serialization/value_decoding.pxi"
include "serialization/state_table_reader.pxi"
include "serialization/machine_reader.pxi"
include "serialization/message_reader.pxi"
include "serialization/format_migration.pxi"
include "serialization/snapshot_reader.pxi"

# The functions that the core calls.
include "serialization/entry_points.pxi"
