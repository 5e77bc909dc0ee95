# The placeholder for a live object in snapshot data. Pickles refer to it, so it is defined in the core.


@cython.final
cdef class Reference:
    """A placeholder in copied data for a world, or for one of its entities, machines, states or messages."""

    cdef readonly str sort
    cdef readonly object key

    def __init__(self, str sort not None, key):
        self.sort, self.key = sort, key

    def __reduce__(self):
        return Reference, (self.sort, self.key)

    def __deepcopy__(self, memo):
        # `restore` stores the function that resolves references in `memo[Reference]`.
        return memo[Reference](self.sort, self.key) if Reference in memo else self

    def __eq__(self, other):
        return type(other) is Reference and self.__reduce__() == other.__reduce__()

    def __hash__(self):
        return hash((self.sort, self.key))

    def __repr__(self):
        return f"<saved {self.sort}>" if self.key is None else f"<saved {self.sort} {self.key}>"


set_public_name(Reference, b"fsmcore._Reference")
