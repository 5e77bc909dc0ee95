@cython.final
cdef class Subscription:
    cdef object listener  # a Machine or a callable; None after it unsubscribes
    cdef list kinds  # all compare equal, but may be members of different Enums


@cython.final
cdef class Topic:
    cdef dict subscriptions  # in subscription order
    cdef tuple subscription_snapshot  # the values of `subscriptions`, cached by the next publication
