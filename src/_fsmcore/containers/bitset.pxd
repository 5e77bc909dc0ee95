# A growable set of slots. One summary bit per word lets iteration skip 4,096 absent slots at a time.

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from _fsmcore.platform.capi cimport find_lowest_set_bit, raise_memory_error


cdef struct Bitset:
    uint64_t* words
    uint64_t* summary  # Stored after `words`, in the same allocation.
    Py_ssize_t word_count  # Always a multiple of 64.


cdef inline uint64_t get_bit_mask(Py_ssize_t index) noexcept:
    return (<uint64_t>1) << (index & 63)


cdef inline void bitset_free(Bitset* bits) noexcept:
    PyMem_Free(bits.words)
    bits.words = bits.summary = NULL
    bits.word_count = 0


cdef inline void bitset_clear(Bitset* bits) noexcept:
    if bits.word_count:
        memset(bits.words, 0, (bits.word_count + (bits.word_count >> 6)) * 8)


cdef inline int bitset_reserve(Bitset* bits, Py_ssize_t slot_count) except -1:
    if slot_count <= bits.word_count * 64:
        return 0
    cdef Py_ssize_t word_count = max(bits.word_count * 2, ((slot_count + 4095) >> 12) * 64)
    cdef uint64_t* words = <uint64_t*>PyMem_Calloc(word_count + (word_count >> 6), 8)
    if words == NULL:
        raise_memory_error()
    if bits.word_count:
        memcpy(words, bits.words, bits.word_count * 8)
        memcpy(words + word_count, bits.summary, (bits.word_count >> 6) * 8)
    PyMem_Free(bits.words)
    bits.words, bits.summary, bits.word_count = words, words + word_count, word_count
    return 0


cdef inline int bitset_shift(Bitset* bits, Py_ssize_t offset) except -1:
    """Add `offset`, which must be a multiple of 4,096, to every member."""
    cdef Bitset shifted = Bitset(NULL, NULL, 0)
    if bits.word_count == 0:
        return 0
    bitset_reserve(&shifted, bits.word_count * 64 + offset)
    memcpy(shifted.words + (offset >> 6), bits.words, bits.word_count * 8)
    memcpy(shifted.summary + (offset >> 12), bits.summary, (bits.word_count >> 6) * 8)
    bitset_free(bits)
    bits[0] = shifted
    return 0


cdef inline void bitset_add(Bitset* bits, Py_ssize_t slot) noexcept:
    bits.words[slot >> 6] |= get_bit_mask(slot)
    bits.summary[slot >> 12] |= get_bit_mask(slot >> 6)


cdef inline void bitset_discard(Bitset* bits, Py_ssize_t slot) noexcept:
    bits.words[slot >> 6] &= ~get_bit_mask(slot)
    if bits.words[slot >> 6] == 0:
        bits.summary[slot >> 12] &= ~get_bit_mask(slot >> 6)


cdef inline bint bitset_contains(Bitset* bits, Py_ssize_t slot) noexcept:
    return slot >> 6 < bits.word_count and bits.words[slot >> 6] & get_bit_mask(slot) != 0


cdef inline Py_ssize_t bitset_find_next_word(Bitset* bits, Py_ssize_t word) noexcept:
    """Return the index of the first nonzero word at or after `word`, or -1."""
    cdef uint64_t remaining_bits
    while word < bits.word_count:
        remaining_bits = bits.summary[word >> 6] >> (word & 63)
        if remaining_bits:
            return word + find_lowest_set_bit(remaining_bits)
        word = (word | 63) + 1
    return -1


cdef inline Py_ssize_t bitset_find_next(Bitset* bits, Py_ssize_t slot) noexcept:
    """Return the smallest member that is at least `slot`, or -1."""
    cdef Py_ssize_t word = slot >> 6
    if word >= bits.word_count:
        return -1
    cdef uint64_t remaining_bits = bits.words[word] >> (slot & 63)
    if remaining_bits & 1:
        return slot  # This branch is predictable in a dense set, so iteration does not stall on the bit scan.
    if remaining_bits:
        return slot + find_lowest_set_bit(remaining_bits)
    word = bitset_find_next_word(bits, word + 1)
    return -1 if word < 0 else word * 64 + find_lowest_set_bit(bits.words[word])
