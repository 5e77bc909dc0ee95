@cython.final
cdef class GraphMigration:
    cdef CompiledGraph old_graph, new_graph
    cdef dict node_map, edge_maps
