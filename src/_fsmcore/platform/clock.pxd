# Game time in integer nanoseconds. The rounding remainder is carried forward so that the clock never drifts.

from cpython.float cimport PyFloat_AS_DOUBLE
from libc.stdint cimport int64_t

cdef enum:
    TIME_TOLERANCE_NS = 1000  # An event counts as due this long before its due time.
    MIN_SAME_FRAME_DELAY_NS = 1_000_000  # A shorter delay always expires in a later frame.

cdef extern from * nogil:
    const int64_t INFINITE_TIME_NS "(INT64_MAX / 2)"


cdef struct Clock:
    int64_t now
    double carry_ns


cdef inline int64_t seconds_to_ns(double seconds) noexcept nogil:
    return <int64_t>(seconds * 1e9 + 0.5)


cdef inline int64_t seconds_to_ns_with_carry(double seconds, double* carry) noexcept nogil:
    cdef double exact = seconds * 1e9 + carry[0]
    cdef int64_t rounded = <int64_t>(exact + 0.5)
    carry[0] = exact - rounded
    return rounded


cdef inline int64_t compute_due_time(Clock* clock, double seconds, double* carry) noexcept nogil:
    """Return the time at which a delay of `seconds` expires, and store the rounding remainder in `carry`.

    Rounding only once keeps equal due times equal, regardless of the frame in which they were computed.
    """
    carry[0] = clock.carry_ns
    return clock.now + seconds_to_ns_with_carry(seconds, carry)


cdef inline double parse_seconds(object value, str label) except? -1:
    """Validate a user-supplied time, which may be negative. `label` names it in error messages."""
    cdef double seconds
    if type(value) is float:
        seconds = PyFloat_AS_DOUBLE(value)
    else:
        try:
            seconds = value
        except TypeError:
            raise TypeError(f"{label} must be a number of seconds, not {value!r}.") from None
        except OverflowError:
            raise ValueError(f"{label} must be within 10**9 seconds.") from None
    if not -1e9 <= seconds <= 1e9:
        raise ValueError(f"{label} must be a finite time within 10**9 seconds, not {value!r}.")
    return seconds


cdef inline double parse_duration(object value, str label) except -1:
    cdef double seconds = parse_seconds(value, label)
    if seconds < 0:
        raise ValueError(f"{label} must be 0 or more, not {value!r}: game time only runs forwards.")
    return seconds


cdef inline int64_t parse_duration_ns(object value, str label) except -1:
    """Convert a duration in seconds to nanoseconds, mapping `math.inf` to `INFINITE_TIME_NS`."""
    return (
        INFINITE_TIME_NS
        if type(value) is float and value == float("inf")
        else seconds_to_ns(parse_duration(value, label))
    )


cdef inline double parse_time_scale(object scale, double max_scale, str max_scale_text) except -1:
    if not hasattr(scale, "__float__"):
        raise TypeError(f"time_scale must be a number, not {scale!r}.")
    if not 0 <= scale <= max_scale:
        raise ValueError(f"time_scale must be from 0 to {max_scale_text}, not {scale!r}.")
    return scale


cdef inline int check_clock_limit(Clock* clock, double seconds) except -1:
    if clock.now + seconds * 1e9 > 1e18:
        raise ValueError(f"A step of {seconds!r} s would take the clock past its limit of 10**9 seconds.")
    return 0
