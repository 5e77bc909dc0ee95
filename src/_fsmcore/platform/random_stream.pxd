# Counter-based random numbers: a stream's only state is its counter, and results are platform-independent.

from libc.stdint cimport int64_t, uint64_t


cdef inline uint64_t mix_splitmix64(uint64_t bits) noexcept nogil:
    """Apply the SplitMix64 output function to `bits`."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline double get_random_value(uint64_t seed, int64_t id, uint64_t counter) noexcept nogil:
    """Return the value in [0, 1) at index `counter` of the stream that `seed` and `id` identify."""
    cdef uint64_t increment = 0x9E3779B97F4A7C15ULL
    cdef uint64_t start = mix_splitmix64(mix_splitmix64(seed + increment) + <uint64_t>id * increment)
    return (mix_splitmix64(start + (counter + 1) * increment) >> 11) / 9007199254740992.0


cdef inline int select_weighted_index(double* values, int count, double threshold) noexcept nogil:
    """Return the first index at which the cumulative sum of the positive `values` exceeds `threshold`.

    If `threshold` is negative, return the index of the first maximum. At least one value must be positive.
    """
    cdef int index, selected_index = 0
    for index in range(count):
        if threshold < 0 and values[index] > values[selected_index]:
            selected_index = index
        elif threshold >= 0 and values[index] > 0:
            selected_index, threshold = index, threshold - values[index]
            if threshold < 0:
                break
    return selected_index
