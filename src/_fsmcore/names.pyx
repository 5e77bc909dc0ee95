"""The default `name` of a state. It is compiled because applications and the profiler read it often."""

cimport cython

cdef extern from "Python.h":
    object PyType_GetName(type cls)


def is_dataclass_being_built(cls):
    """Return whether `dataclass` is currently processing `cls`, and so reading its fields' defaults."""
    return "__dataclass_params__" in vars(cls) and "__dataclass_fields__" not in vars(cls)


@cython.final
cdef class ClassName:
    """A non-data descriptor that returns the class name, unless an instance has its own `name`."""

    def __get__(self, state, cls):
        if state is None and is_dataclass_being_built(cls):
            raise AttributeError("name")  # Otherwise `dataclass` would use the name as the field's default.
        return PyType_GetName(<type>cls) if isinstance(cls, type) else type(state).__name__

    def __reduce__(self):
        return ClassName, ()
