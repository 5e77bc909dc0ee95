# A context manager that disables the cyclic garbage collector.

cdef extern from "Python.h":
    bint PyGC_Disable() noexcept
    bint PyGC_Enable() noexcept


@cython.final
cdef class GcDisableGuard:
    """A guard that prevents repeated GC scans during bulk allocation, and finalizers during an update."""

    def __enter__(self):
        self.was_enabled = PyGC_Disable()

    def __exit__(self, error_type, error, traceback):
        if self.was_enabled:
            PyGC_Enable()
