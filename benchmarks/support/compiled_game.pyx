# cython: language_level=3, freethreading_compatible=True
"""Cython versions of `Agent` and `Moving` from game.py. test_bulk_operations.py compiles this module."""

from fsmcore cimport NativeState

from fsmcore import StateMachine


cdef class Agent:
    cdef public object fsm
    cdef public double work

    def __init__(self, initial):
        self.fsm = StateMachine(self, initial)


cdef class Moving(NativeState):
    cdef int c_update(self, object owner, double dt) except -1:
        (<Agent>owner).work += dt
        return 0
