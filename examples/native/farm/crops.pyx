"""A seed falls, grows for a season, is harvested and grows again."""

from fsmcore cimport NativeState

from fsmcore import State, StateMachine

cdef double GRAVITY = 9.8


cdef class Crop:
    """An entity (any object with an `fsm` is one) whose fields are C numbers, also accessible from Python."""

    cdef readonly object fsm
    cdef public double season, age, height, speed
    cdef public int harvests

    def __init__(self, initial=None, *, double season, double height=0.0, graph=None):
        self.fsm = StateMachine(self, initial, graph=graph)
        self.season = season
        self.height = height


cdef class Falling(NativeState):
    """The state that applies gravity to the crop in each physics step."""

    cdef int c_fixed_update(self, object owner, double dt) except -1:
        cdef Crop crop = owner  # This cast is checked: any other owner type raises TypeError.
        crop.speed += GRAVITY * dt
        crop.height -= crop.speed * dt
        if crop.height <= 0:
            crop.height = crop.speed = 0
            crop.fsm.change_state(Growing)
        return 0


cdef class Growing(NativeState):
    """The state that ages the crop in each frame. Only `c_update` is a C method; `enter` is a Python one."""

    def enter(self, Crop crop not None):
        crop.age = 0

    cdef int c_update(self, object owner, double dt) except -1:
        cdef Crop crop = owner
        crop.age += dt
        if crop.age >= crop.season:
            crop.fsm.change_state(Ripe)
        return 0


class Ripe(State):
    """The harvest state. It has no per-frame work, so it would gain nothing from `NativeState`."""

    def enter(self, crop):
        crop.harvests += 1
        crop.fsm.revert()
