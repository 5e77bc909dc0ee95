# A profile's fixed-memory history: a ring buffer of the latest events, and a summary of all frames.

# The types of trace event other than calls, which store a site index instead. In `MARKER_NAMES` order.
cdef enum TraceMarker:
    MARKER_FRAME = -1  # `value` is the frame number
    MARKER_UPDATE = -2  # an update that does not count as a frame
    MARKER_PENDING = -3  # `value` is the pending message count, and `duration` is the world's scope id
    MARKER_ENTITIES = -4  # `value` is the entity count, and `duration` is the world's scope id

cdef enum:
    HISTOGRAM_PRECISION_BITS = 8  # significant bits of a frame duration, after the leading bit
    HISTOGRAM_BUCKET_COUNT = (64 - HISTOGRAM_PRECISION_BITS) << HISTOGRAM_PRECISION_BITS
    MAX_TIMELINE_POINTS = 2048


cdef struct TraceEvent:
    int64_t start_ticks
    int64_t duration
    int64_t value  # for a call, the entity id
    int32_t site_or_marker
    uint32_t thread_id


# The totals of a range of consecutive frames.
cdef struct TimelinePoint:
    int64_t frame_count
    int64_t total_ticks
    int64_t max_ticks
    int64_t max_pending


cdef enum:
    MAX_SLOW_FRAMES = 10

cdef tuple MARKER_NAMES = ("frame", "update", "pending", "entities")


@cython.final
cdef class TraceBuffer:
    """A ring buffer of trace events."""

    cdef TraceEvent* events
    cdef Py_ssize_t capacity, write_index
    cdef int64_t write_count

    def __cinit__(self, Py_ssize_t capacity):
        self.capacity = max(capacity, 1)
        self.events = <TraceEvent*>PyMem_Calloc(self.capacity, sizeof(TraceEvent))
        if self.events == NULL:
            raise MemoryError(f"Cannot allocate a trace of {capacity:,} events. Pass a smaller event count.")

    def __dealloc__(self):
        PyMem_Free(self.events)

    cdef list get_events(self, list sites):
        """Return (site or marker, thread id, start, duration, value) for each event, ordered by end time."""
        cdef Py_ssize_t index, event_count = min(self.write_count, <int64_t>self.capacity)
        cdef Py_ssize_t first_index = self.write_index + self.capacity - event_count
        cdef TraceEvent event
        cdef list events = []
        for index in range(first_index, first_index + event_count):
            event = self.events[index % self.capacity]
            site_or_marker = (
                MARKER_NAMES[-1 - event.site_or_marker]
                if event.site_or_marker < 0
                else sites[event.site_or_marker]
            )
            events.append((site_or_marker, event.thread_id, event.start_ticks, event.duration, event.value))
        return events


@cython.final
cdef class Timeline:
    """Frame durations, in ticks. The number of frames per point doubles whenever `points` is full."""

    cdef readonly int64_t count, total, max_ticks, over_budget, max_pending
    cdef int64_t budget
    cdef readonly list worst  # (duration, frame number, breakdown), longest first
    cdef int64_t slow_frame_threshold  # the minimum duration for inclusion in `worst`
    cdef int64_t stride  # frames per point
    cdef TimelinePoint points[MAX_TIMELINE_POINTS]
    cdef int64_t histogram[HISTOGRAM_BUCKET_COUNT]

    def __cinit__(self, int64_t budget):
        self.budget, self.worst, self.stride = budget, [], 1

    cdef int add_frame(self, int64_t duration, int64_t pending_count, CallStack stack) except -1:
        if self.count == MAX_TIMELINE_POINTS * self.stride:
            self.halve_resolution()
        merge_timeline_point(
            &self.points[self.count // self.stride], TimelinePoint(1, duration, duration, pending_count)
        )
        self.histogram[get_histogram_bucket(duration)] += 1
        self.count += 1
        self.total += duration
        self.over_budget += duration > self.budget
        self.max_ticks, self.max_pending = max(self.max_ticks, duration), max(self.max_pending, pending_count)
        if duration >= self.slow_frame_threshold:
            entry = (duration, self.count, stack.get_frame_breakdown())
            self.worst = sorted([entry, *self.worst], reverse=True)[:MAX_SLOW_FRAMES]
            if len(self.worst) == MAX_SLOW_FRAMES:
                self.slow_frame_threshold = self.worst[MAX_SLOW_FRAMES - 1][0] + 1
        return 0

    cdef void halve_resolution(self) noexcept:
        cdef Py_ssize_t index, half_count = MAX_TIMELINE_POINTS // 2
        for index in range(half_count):
            self.points[index] = self.points[2 * index]
            merge_timeline_point(&self.points[index], self.points[2 * index + 1])
        memset(&self.points[half_count], 0, half_count * sizeof(TimelinePoint))
        self.stride *= 2

    def get_duration_by_rank(self, int64_t rank):
        """Return the duration of the frame with `rank`, to within 0.2%. The shortest frame has rank 1."""
        cdef int bucket, shift
        if rank >= self.count:
            return self.max_ticks
        for bucket in range(HISTOGRAM_BUCKET_COUNT):
            rank -= self.histogram[bucket]
            if rank <= 0:
                break
        shift = max((bucket >> HISTOGRAM_PRECISION_BITS) - 1, 0)
        cdef int64_t lower_bound = <int64_t>(bucket - (shift << HISTOGRAM_PRECISION_BITS)) << shift
        return min(lower_bound + (<int64_t>1 << shift) // 2, self.max_ticks)

    def get_points(self):
        """Return (frame count, total ticks, maximum ticks, maximum pending messages) for each point."""
        cdef TimelinePoint point
        return [
            (point.frame_count, point.total_ticks, point.max_ticks, point.max_pending)
            for point in self.points
            if point.frame_count
        ]


cdef inline void merge_timeline_point(TimelinePoint* point, TimelinePoint other) noexcept:
    point.frame_count += other.frame_count
    point.total_ticks += other.total_ticks
    point.max_ticks = max(point.max_ticks, other.max_ticks)
    point.max_pending = max(point.max_pending, other.max_pending)


cdef inline int get_histogram_bucket(int64_t duration) noexcept:
    cdef int shift = max(find_highest_set_bit(duration | 1) - HISTOGRAM_PRECISION_BITS, 0)
    return (shift << HISTOGRAM_PRECISION_BITS) + <int>(duration >> shift)


cdef inline void write_trace_event(
    TraceBuffer trace,
    CallStack stack,
    int32_t site_or_marker,
    int64_t start_ticks,
    int64_t duration,
    int64_t value,
) noexcept:
    trace.events[trace.write_index] = TraceEvent(
        start_ticks, duration, value, site_or_marker, <uint32_t>stack.thread_id
    )
    trace.write_index = 0 if trace.write_index + 1 == trace.capacity else trace.write_index + 1
    trace.write_count += 1
