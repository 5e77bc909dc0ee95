# The profiler's per-thread state: the calls in progress, and the current frame's totals.

# A call in progress.
cdef struct CallSpan:
    PyObject* site  # a CallTotals borrowed from ProfileTotals; NULL if the call is not being recorded
    int64_t start_ticks
    int64_t child_ticks  # ticks spent in nested recorded calls
    int64_t gc_ticks  # ticks spent in garbage collections during the call
    int64_t entity_id  # for a garbage collection, the generation


# One call site's totals for the current frame.
cdef struct SiteFrameTotals:
    int64_t call_count
    int64_t own_ticks
    uint32_t next_link  # 1 + the index of the next site in the frame's linked list, or 0 at the end


# Cumulative garbage collection totals. They cover all threads, because a collection pauses all threads.
cdef struct GcTotals:
    int64_t count
    int64_t total_ticks


@cython.final
@cython.no_gc
cdef class CallStack:
    """One thread's stack of calls in progress, and the totals of its current frame."""

    cdef uint64_t thread_id
    cdef CallSpan* spans
    cdef Py_ssize_t depth, span_capacity
    cdef PyObject* context  # the context of the outermost update in progress, or NULL; never dereferenced
    # The standalone context that last updated a world. Before any has, the context that last ran a frame.
    # It is never dereferenced.
    cdef PyObject* driver_context
    cdef int64_t driver_frame_count  # the number of consecutive frames run by `driver_context`
    cdef int64_t frame_start
    cdef int64_t frame_number  # the `frame_count` of `context` when its update began
    cdef bint has_world  # whether the current update is a world update or contains one
    cdef int64_t max_pending  # the maximum pending message count of the contexts in the current update
    cdef int64_t fixed_step_ticks  # ticks spent in fixed steps, which are attributed to the next frame
    cdef int64_t idle_since  # the tick at which the last update ended, or 0
    cdef GcTotals gc_at_gap_start  # the garbage collection totals at `idle_since`
    cdef int64_t gap_ticks, gap_gc_count, gap_gc_ticks  # totals outside updates since the last frame
    cdef Py_ssize_t bulk_depth  # the value of `depth` inside the outermost bulk call, or 0
    cdef int64_t bulk_transition_count  # the number of transitions so far in that bulk call
    cdef SiteFrameTotals* site_totals  # indexed by `CallTotals.index`
    cdef Py_ssize_t site_capacity
    cdef uint32_t first_link  # the head of the list linked by `SiteFrameTotals.next_link`

    def __dealloc__(self):
        PyMem_Free(self.spans)
        PyMem_Free(self.site_totals)

    cdef int ensure_capacity(self, Py_ssize_t site_count) except -1:
        if self.depth == self.span_capacity:
            self.spans = <CallSpan*>grow_zeroed_array(
                self.spans, &self.span_capacity, self.depth + 1, sizeof(CallSpan)
            )
        if site_count > self.site_capacity:
            self.site_totals = <SiteFrameTotals*>grow_zeroed_array(
                self.site_totals, &self.site_capacity, site_count, sizeof(SiteFrameTotals)
            )
        return 0

    cdef bint is_recording(self) noexcept:
        """Return whether a frame or a call is being recorded."""
        cdef Py_ssize_t index
        for index in range(self.depth):
            if self.spans[index].site != NULL:
                return True
        return self.context != NULL

    cdef void exclude_gc_time(self, int64_t duration) noexcept:
        """Exclude a finished garbage collection of `duration` ticks from the calls that it interrupted."""
        cdef Py_ssize_t index
        for index in range(self.depth):
            self.spans[index].gc_ticks += duration
        if self.depth:
            self.spans[self.depth - 1].child_ticks -= duration

    cdef list get_frame_breakdown(self):
        """Return (own ticks, site index, call count) for each site in the frame, in descending order."""
        cdef list breakdown = []
        cdef uint32_t link = self.first_link
        while link:
            breakdown.append(
                (self.site_totals[link - 1].own_ticks, link - 1, self.site_totals[link - 1].call_count)
            )
            link = self.site_totals[link - 1].next_link
        breakdown.sort(reverse=True)
        return breakdown

    cdef void clear_frame(self) noexcept:
        cdef SiteFrameTotals* frame_totals
        while self.first_link:
            frame_totals = &self.site_totals[self.first_link - 1]
            self.first_link = frame_totals.next_link
            frame_totals[0] = SiteFrameTotals(0, 0, 0)
        self.fixed_step_ticks = 0


cdef void* grow_zeroed_array(
    void* items, Py_ssize_t* capacity, Py_ssize_t min_capacity, size_t item_size
) except NULL:
    cdef Py_ssize_t new_capacity = 2 * min_capacity + 8
    cdef char* new_items = <char*>PyMem_Realloc(items, new_capacity * item_size)
    if new_items == NULL:
        raise MemoryError()
    memset(new_items + capacity[0] * item_size, 0, (new_capacity - capacity[0]) * item_size)
    capacity[0] = new_capacity
    return new_items


cdef inline PyObject* get_current_site(CallStack stack) noexcept:
    return stack.spans[stack.depth - 1].site if stack.depth else NULL


cdef inline PyObject* get_requesting_site(CallStack stack) noexcept:
    """Return the site of the hook that requested a transition, skipping an intervening bulk call."""
    cdef Py_ssize_t depth = stack.depth - (stack.depth == stack.bulk_depth)
    return stack.spans[depth - 1].site if depth > 0 else NULL


cdef inline CallSpan* push_call(CallStack stack, CallTotals site, int64_t entity_id) except NULL:
    cdef Py_ssize_t site_count = 0 if site is None else site.index + 1
    if stack.depth == stack.span_capacity or site_count > stack.site_capacity:
        stack.ensure_capacity(site_count)
    cdef CallSpan* span = &stack.spans[stack.depth]
    span.site = NULL if site is None else <PyObject*>site
    span.child_ticks, span.gc_ticks, span.entity_id = 0, 0, entity_id
    stack.depth += 1
    return span


cdef inline void accumulate_call(CallStack stack, CallSpan* span, int64_t duration) noexcept:
    """Add the just-popped `span` to the totals of its site, its caller and the frame."""
    cdef int64_t own_ticks = max(duration - span.child_ticks, 0), total_ticks = duration
    cdef SiteFrameTotals* frame_totals = &stack.site_totals[(<CallTotals>span.site).index]
    cdef Py_ssize_t outer_index
    if stack.depth:
        stack.spans[stack.depth - 1].child_ticks += duration
        for outer_index in range(stack.depth):
            if stack.spans[outer_index].site == span.site:  # the outer call's total will include this one
                total_ticks = 0
                break
    (<CallTotals>span.site).calls += 1
    (<CallTotals>span.site).total += total_ticks
    (<CallTotals>span.site).own_ticks += own_ticks
    (<CallTotals>span.site).max_ticks = max((<CallTotals>span.site).max_ticks, duration)
    if stack.context != NULL:
        if frame_totals.call_count == 0:
            frame_totals.next_link, stack.first_link = stack.first_link, (<CallTotals>span.site).index + 1
        frame_totals.call_count += 1
        frame_totals.own_ticks += own_ticks
