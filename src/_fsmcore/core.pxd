# Declarations of the core's types, shared with the lazily loaded extension modules.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from _fsmcore.containers.bitset cimport Bitset
from _fsmcore.platform.clock cimport Clock
from _fsmcore.containers.heap cimport QueueEntry, Heap
from _fsmcore.containers.id_table cimport IdTable

include "platform/gc_guard.pxd"

include "containers/identity_map.pxd"

include "hooks/hook_cache.pxd"
include "hooks/hook_invocation.pxd"

include "messaging/message.pxd"
include "messaging/message_queue.pxd"

include "runtime/entity_table.pxd"
include "runtime/update_schedule.pxd"
include "runtime/context.pxd"
include "runtime/tasks.pxd"

include "graph/state_index.pxd"
include "graph/compiled_graph.pxd"
include "graph/edge.pxd"
include "graph/graph_migration.pxd"

include "machine/types.pxd"

include "world/id_array.pxd"
include "world/bulk_values.pxd"
include "world/swarm_registry.pxd"
include "world/world_data.pxd"
include "world/batch.pxd"
include "world/routing.pxd"

include "exports.pxd"
