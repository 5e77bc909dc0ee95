# Measures the gaps between frames: application logic, rendering, waiting and garbage collection.

cdef enum:
    MAX_SLOW_GAPS = 10


@cython.final
cdef class FrameGapTotals:
    """Gap totals, in ticks. A gap is attributed to the frame that follows it, and excludes fixed steps."""

    cdef readonly int64_t count, total, max_ticks, collections, gc_ticks
    cdef readonly list worst  # (gap + frame ticks, frame number, gap ticks, GC ticks), longest first
    cdef int64_t slow_gap_threshold

    def __cinit__(self):
        self.worst = []

    cdef int add_gap(self, CallStack stack, int64_t frame_number, int64_t frame_duration) except -1:
        self.count += 1
        self.total += stack.gap_ticks
        self.max_ticks = max(self.max_ticks, stack.gap_ticks)
        self.collections += stack.gap_gc_count
        self.gc_ticks += stack.gap_gc_ticks
        if stack.gap_ticks + frame_duration >= self.slow_gap_threshold:
            entry = (stack.gap_ticks + frame_duration, frame_number, stack.gap_ticks, stack.gap_gc_ticks)
            self.worst = sorted([entry, *self.worst], reverse=True)[:MAX_SLOW_GAPS]
            if len(self.worst) == MAX_SLOW_GAPS:
                self.slow_gap_threshold = self.worst[MAX_SLOW_GAPS - 1][0] + 1
        return 0


cdef inline void begin_frame_gap(CallStack stack, GcTotals gc_totals, int64_t now) noexcept:
    stack.idle_since, stack.gc_at_gap_start = now, gc_totals


cdef inline void end_frame_gap(CallStack stack, GcTotals gc_totals, int64_t now) noexcept:
    if stack.idle_since:
        stack.gap_ticks += get_elapsed_ticks(stack.idle_since, now)
        stack.gap_gc_count += gc_totals.count - stack.gc_at_gap_start.count
        stack.gap_gc_ticks += gc_totals.total_ticks - stack.gc_at_gap_start.total_ticks
