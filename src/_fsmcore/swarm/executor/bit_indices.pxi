# Converts a bit mask to a list of bit indices, with few unpredictable branches.
#
# Both functions write up to 8 items past the returned count, so `indices` needs that much extra capacity.

cdef enum:
    DENSE_ROW_THRESHOLD = BLOCK_ROWS // 16  # set bits per block above which the table lookup is faster

cdef int32_t byte_bit_indices[256][8]
cdef uint8_t byte_bit_counts[256]


cdef void fill_byte_tables() noexcept:
    cdef int byte, bit
    for byte in range(256):
        for bit in range(8):
            byte_bit_indices[byte][byte_bit_counts[byte]] = bit
            byte_bit_counts[byte] += (byte >> bit) & 1


fill_byte_tables()


cdef inline Py_ssize_t list_dense_bits(uint64_t* words, int32_t first, int32_t* indices) noexcept nogil:
    """Write the indices of a block's set bits, offset by `first`, to `indices`. Return their count."""
    cdef int32_t* end = indices
    cdef int32_t items[8]
    cdef Py_ssize_t word, byte_index, byte
    cdef int bit
    for word in range(BLOCK_WORDS):
        for byte_index in range(8):
            byte = (<uint8_t*>words)[8 * word + byte_index]
            for bit in range(8):
                items[bit] = first + byte_bit_indices[byte][bit]
            memcpy(end, items, sizeof(items))
            end, first = end + byte_bit_counts[byte], first + 8
    return end - indices


cdef inline Py_ssize_t list_sparse_bits(
    uint64_t* words, size_t word_count, int32_t first, int32_t* indices
) noexcept nogil:
    """Write the indices of the set bits, offset by `first`, to `indices`. Return their count.

    Nonzero words are processed three bits at a time. Few have more, so the loop branch is predictable.
    """
    cdef uint8_t occupied[BLOCK_WORDS + 1]
    cdef size_t index, occupied_count = 0, count = 0
    cdef uint64_t remaining_bits
    cdef int32_t start
    for index in range(word_count):
        occupied[occupied_count] = index
        occupied_count += words[index] != 0
    for index in range(occupied_count):
        remaining_bits, start = words[occupied[index]], first + 64 * occupied[index]
        while True:
            indices[count] = start + find_lowest_set_bit(remaining_bits)
            count, remaining_bits = count + 1, remaining_bits & (remaining_bits - 1)
            for _ in range(2):
                indices[count] = start + find_lowest_set_bit(remaining_bits | <uint64_t>1 << 63)
                count, remaining_bits = count + (remaining_bits != 0), remaining_bits & (remaining_bits - 1)
            if not unlikely(remaining_bits != 0):
                break
    return count
