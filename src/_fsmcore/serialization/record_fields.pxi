# Helpers for the records of a save: encoding of integers, and validated reading of untrusted fields.

cdef enum:
    SAVE_FORMAT_VERSION = 2
    MAX_UNLISTED_SLOTS = 1 << 21  # the maximum number of empty slots that a save may omit from "free_slots"

# The saved name of each MessageRole, in enum order.
cdef tuple ROLE_NAMES = ("mail", "publication", "timer", "after", "tick", "wake", "retry", "thaw")
cdef tuple MESSAGE_FLAG_KEYS = (
    ("handled", MESSAGE_HANDLED),
    ("short", MESSAGE_SHORT_DELAY),
    ("from_run", MESSAGE_FROM_PREVIOUS_RUN),
)
# The maximum value of a machine's clock plus the maximum delay.
cdef int64_t MAX_TIMESTAMP_NS = 3_100_000_000_000_000_000
cdef int64_t MAX_SAFE_INTEGER = 9_007_199_254_740_991  # the largest integer that all JSON parsers preserve
cdef object MISSING = object()


cdef inline dict check_record(object record):
    if not isinstance(record, dict):
        raise SnapshotError(f"expected a dict, not {type(record).__name__}")
    return record if type(record) is dict else dict(record)


cdef object read_optional_field(object record, str key, type expected):
    """Return `record[key]`, which must have the type `expected`, or None if it is absent or null."""
    value = check_record(record).get(key)
    if value is None or expected is object or type(value) is expected:
        return value
    raise SnapshotError(f"{key!r} must be a {expected.__name__}, not {type(value).__name__}")


cdef object read_field(object record, str key, type expected):
    value = read_optional_field(record, key, expected)
    if value is None and (expected is not object or key not in record):
        raise SnapshotError(f"{key!r} is missing")
    return value


cdef inline object encode_int64(int64_t value):
    """Return `value` for a record: as an int, or as a string if JavaScript would round it."""
    return value if -MAX_SAFE_INTEGER <= value <= MAX_SAFE_INTEGER else str(value)


cdef object encode_uint64(uint64_t value):
    return value if value <= <uint64_t>MAX_SAFE_INTEGER else str(value)


cdef object decode_int(object value):
    """Convert an `encode_int64` string or an integral float to an int. Return other values unchanged."""
    if type(value) is float and -MAX_SAFE_INTEGER <= <double>value <= MAX_SAFE_INTEGER and value.is_integer():
        return int(value)
    if type(value) is str and 16 <= len(<str>value) <= 20 and value.removeprefix("-").isdecimal():
        return int(value)
    return value


cdef int64_t parse_int(object value, str field_name, int64_t minimum, int64_t maximum) except? -1:
    cdef int overflow = 1
    if type(value) is not int:
        value = decode_int(value)
    cdef int64_t result = PyLong_AsLongLongAndOverflow(value, &overflow) if type(value) is int else 0
    if overflow or not minimum <= result <= maximum:
        actual = type(value).__name__ if type(value) is not int else "one that large" if overflow else value
        raise SnapshotError(f"{field_name!r} must be an int from {minimum} to {maximum}, not {actual}")
    return result


cdef uint64_t read_uint_field(object record, str key, uint64_t maximum) except? 0:
    value = decode_int(read_field(record, key, object))
    if type(value) is not int or not 0 <= value <= <object>maximum:
        raise SnapshotError(f"{key!r} must be an int from 0 to {maximum}")
    return value


cdef int64_t read_int_field(object record, str key, int64_t minimum, int64_t maximum) except? -1:
    return parse_int(read_field(record, key, object), key, minimum, maximum)


cdef int64_t parse_timestamp(object value, str field_name) except? -1:
    """Return `value` as a time in nanoseconds. It is negative if it precedes the world's time origin."""
    return parse_int(value, field_name, -MAX_TIMESTAMP_NS, MAX_TIMESTAMP_NS)


cdef int64_t read_timestamp_field(object record, str key) except? -1:
    return parse_timestamp(read_field(record, key, object), key)


cdef double read_float_field(object record, str key, double minimum, double maximum) except? -1:
    value = read_field(record, key, object)
    if (type(value) is not float and type(value) is not int) or not minimum <= value <= maximum:
        raise SnapshotError(f"{key!r} must be a number from {minimum:g} to {maximum:g}")
    return value


cdef object wrap_snapshot_error(object error, str prefix):
    """Return `error` as a SnapshotError whose message starts with `prefix`, the location of the failure."""
    if isinstance(error, SnapshotError):
        error.args = (f"{prefix}: {error}",)
        return error
    wrapped = SnapshotError(f"{prefix}: {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


cdef inline object encode_optional_time(int64_t time):
    return None if time == INFINITE_TIME_NS else encode_int64(time)


cdef int64_t read_optional_time(object record, str key) except? -1:
    """Return the time or duration `record[key]`, or INFINITE_TIME_NS if it is null."""
    return INFINITE_TIME_NS if read_field(record, key, object) is None else read_timestamp_field(record, key)
