"""`NativeState`: the base class for states whose updates are implemented in the application's Cython code."""

from _fsmcore.state import State


cdef class NativeBase:
    """Cython lets an extension type inherit from a Python class only as its second base."""


cdef class NativeState(NativeBase, State):
    """A state whose updates are C calls.

    In a .pyx file, `from fsmcore cimport NativeState`, subclass it, and override
    `cdef int c_update(self, object owner, double dt) except -1`, or `c_fixed_update`.
    """

    cdef int c_update(self, object owner, double dt) except -1:
        return 0

    cdef int c_fixed_update(self, object owner, double dt) except -1:
        return 0

    def update(self, owner, double dt, /):
        """Call `c_update`. A frame calls it directly, unless this method is overridden."""
        self.c_update(owner, dt)

    def fixed_update(self, owner, double dt, /):
        """Call `c_fixed_update`. A physics step calls it directly, unless this method is overridden."""
        self.c_fixed_update(owner, dt)
