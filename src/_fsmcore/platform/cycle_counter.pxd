# The profiler's high-resolution timer. It counts ticks, whose duration is calibrated at run time.

from cpython.time cimport perf_counter_ns
from libc.stdint cimport int64_t

cdef extern from *:
    """
    #if defined(_MSC_VER) && defined(_M_X64) && !defined(_M_ARM64EC)
      #include <intrin.h>
      #define FSM_HAS_CYCLE_COUNTER 1
      #define fsm_read_cycle_counter() __rdtsc()
    #elif defined(__GNUC__) && defined(__x86_64__)
      #define FSM_HAS_CYCLE_COUNTER 1
      #define fsm_read_cycle_counter() __builtin_ia32_rdtsc()
    #else
      #define FSM_HAS_CYCLE_COUNTER 0
      #define fsm_read_cycle_counter() 0
    #endif
    """
    const bint HAS_CYCLE_COUNTER "FSM_HAS_CYCLE_COUNTER"
    int64_t read_cycle_counter "fsm_read_cycle_counter" () noexcept nogil


cdef inline int64_t read_timer_ticks() noexcept nogil:
    """Read the CPU cycle counter if there is one, and otherwise the system clock, which is slower."""
    return read_cycle_counter() if HAS_CYCLE_COUNTER else perf_counter_ns()


cdef inline int64_t get_elapsed_ticks(int64_t start, int64_t end) noexcept:
    return max(end - start, 0)  # The counters of two cores may differ slightly.


cdef inline int64_t sample_ticks_and_clock(int64_t* nanoseconds) noexcept:
    """Return a tick count, and store the simultaneous system time in `nanoseconds`.

    Of 16 samples, the one with the shortest read latency is used.
    """
    cdef int64_t ticks_before, clock, latency, min_latency = -1, best_ticks = 0
    for _ in range(16):
        ticks_before, clock = read_timer_ticks(), perf_counter_ns()
        latency = get_elapsed_ticks(ticks_before, read_timer_ticks())
        if min_latency < 0 or latency < min_latency:
            min_latency, best_ticks, nanoseconds[0] = latency, ticks_before + latency // 2, clock
    return best_ticks


cdef inline double measure_seconds_per_tick() noexcept:
    """Calibrate the tick duration against the system clock. The measurement takes 2 ms."""
    cdef int64_t start_ns = 0, end_ns = 0
    cdef int64_t start_ticks = sample_ticks_and_clock(&start_ns), end_ticks = start_ticks
    while end_ns - start_ns < 2_000_000 or end_ticks <= start_ticks:
        end_ticks = sample_ticks_and_clock(&end_ns)
    return (end_ns - start_ns) / 1e9 / (end_ticks - start_ticks)
