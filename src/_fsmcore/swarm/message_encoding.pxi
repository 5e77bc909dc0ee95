# Encodes message kinds and payloads as numbers. The codes are shared by all swarms in the process.

cdef dict kind_keys = {}  # Enum class, or kind other than a plain int -> a number from 1
cdef dict kinds_by_code = {}  # (key, family) -> kind
cdef dict codes_by_kind = {}  # (class, kind) -> (key, family)
cdef dict codes_by_string = {}  # str -> (key, family); a fast path for the most common kinds


def get_kind_code(kind):
    """Return the `(key, family)` code of the message kind `kind`."""
    code = codes_by_kind.get((type(kind), kind))
    if code is not None:
        return code
    cdef bint is_int = isinstance(kind, int) and -INT64_MAX <= kind <= INT64_MAX
    if is_int and not isinstance(kind, Enum):
        return int(kind), 1
    with cython.critical_section(kind_keys):
        family = 2 * kind_keys.setdefault(type(kind), len(kind_keys) + 1) if isinstance(kind, Enum) else 0
        code = (int(kind), family + 1) if is_int else (kind_keys.setdefault(kind, len(kind_keys) + 1), family)
        kinds_by_code.setdefault(code, kind)
    codes_by_kind[type(kind), kind] = code
    if type(kind) is str:
        codes_by_string[kind] = code
    return code


cdef KindCode encode_kind(object kind) except *:
    code = codes_by_string.get(kind) if type(kind) is str else None
    key, family = code or get_kind_code(kind)
    return KindCode(key, family)


cdef object decode_kind(KindCode kind):
    return kind.key if kind.family == 1 else kinds_by_code[kind.key, kind.family]


cdef inline bint kind_codes_match(KindCode left, KindCode right) noexcept nogil:
    """Return whether two kinds match. A plain int or str can match an Enum member; two Enums never match."""
    if left.key != right.key or (left.family ^ right.family) & 1:
        return False
    return left.family == right.family or left.family < 2 or right.family < 2


cdef int set_message_payload(SwarmMessage* message, object data) except -1:
    if type(data) is float:
        message.payload_type = PAYLOAD_FLOAT
    elif data is None:
        message.payload_type, data = PAYLOAD_NONE, 0.0
    elif isinstance(data, (bool, np.bool_)):
        message.payload_type = PAYLOAD_BOOL
    elif isinstance(data, (int, np.integer)):
        message.payload_type = PAYLOAD_INT
    elif isinstance(data, (float, np.floating)):
        message.payload_type = PAYLOAD_FLOAT
    else:
        raise TypeError(
            f"data for a swarm's member must be a number or None, not {type(data).__name__}. "
            "Store other data in the member's fields, or in an array that the number indexes."
        )
    message.data = data
    return 0


cdef SwarmMessage create_swarm_message(object kind, object data, int64_t sender, int64_t receiver) except *:
    cdef SwarmMessage message = SwarmMessage(KindCode(0, 0), sender, 0, receiver, 0, 0, 0, PAYLOAD_NONE, 0)
    set_message_payload(&message, data)
    message.kind = encode_kind(kind)
    return message


cdef Message create_message_object(SwarmMessage* message):
    data = None
    if message.payload_type == PAYLOAD_FLOAT:
        data = message.data
    elif message.payload_type != PAYLOAD_NONE:
        data = int(message.data) if message.payload_type == PAYLOAD_INT else message.data != 0
    cdef Message msg = create_message(decode_kind(message.kind), data, message.sender, message.receiver)
    msg.due_time, msg.carry_ns = message.due, message.carry
    return msg
