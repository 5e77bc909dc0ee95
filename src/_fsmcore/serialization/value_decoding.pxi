# Decoding of tagged user data. It imports no module and calls no user-defined constructor.

cdef enum:
    # The limit on values hashed for keys. A shared tuple is rehashed at each use, which can be exponential.
    MAX_HASH_COST = 20_000_000

cdef dict MAPPING_FACTORIES = {"$OrderedDict": OrderedDict, "$Counter": Counter} | {
    f"$defaultdict_{name}": partial(defaultdict, factory) for name, factory in DEFAULT_FACTORIES.items()
}


cdef class Decoder(ObjectTraversal):
    """A decoder of the values of one save."""

    cdef bint is_pickle
    cdef object class_finder
    cdef list shared_records, shared_values
    cdef list shared_hash_costs  # for each shared value, the number of values that hashing it visits
    cdef double total_hash_cost, shared_hash_cost  # the cost of all decoded values, and of the shared ones
    cdef double key_hash_cost
    cdef dict memo  # the `deepcopy` memo; None unless the save contains copied objects

    cdef object resolve_reference(self, str reference_type, object key):
        """Return the live object that `reference_type` and `key` identify."""
        raise NotImplementedError


cdef object decode_value(Decoder decoder, object encoded, Py_ssize_t shared_index=-1):
    """Decode `encoded`. `shared_index` is its index in the save's "shared" list, or -1."""
    cls = type(encoded)
    decoder.total_hash_cost += 1
    if cls is float:
        return decode_int(encoded)  # An untagged integral float was an int, since such floats are tagged.
    if decoder.is_pickle or is_primitive(encoded):
        return encoded
    increment_depth(decoder)
    if cls is list:
        value = decode_items(decoder, register_shared_container(decoder, [], shared_index), encoded)
    elif cls is not dict:
        raise SnapshotError(f"a {cls.__name__} is not a value that a snapshot holds")
    elif (tag := find_value_tag(encoded)) is not None:
        value = decode_tagged(decoder, tag, (<dict>encoded)[tag], shared_index)
    else:
        value = register_shared_container(decoder, {}, shared_index)
        for key, item in (<dict>encoded).items():
            if type(key) is not str or is_tag(key):
                raise SnapshotError(f"{key!r} is not a key that an untagged dict can have")
            (<dict>value)[key] = decode_value(decoder, item)
    decoder.depth -= 1
    return value


cdef object decode_at_same_depth(Decoder decoder, object encoded, Py_ssize_t shared_index):
    """Decode the contents of a wrapper without counting a nesting level. `encoded` must not be a wrapper."""
    decoder.depth -= 1
    value = decode_value(decoder, encoded, shared_index)
    decoder.depth += 1
    return value


cdef str find_value_tag(object encoded):
    if type(encoded) is dict and len(<dict>encoded) == 1:
        for key in <dict>encoded:
            if is_tag(key):
                return key
    return None


cdef inline bint is_tag(object key) except -1:
    return type(key) is str and (<str>key).startswith("$")


cdef inline object register_shared_container(Decoder decoder, object container, Py_ssize_t shared_index):
    """Register a shared `container` before its contents are decoded, so that they can refer to it."""
    if shared_index >= 0:
        decoder.shared_values[shared_index] = container
    return container


cdef list decode_items(Decoder decoder, list items, object encoded):
    for item in check_list(encoded, -1):
        items.append(decode_value(decoder, item))
    return items


cdef list check_list(object body, Py_ssize_t count):
    if type(body) is not list or (count >= 0 and len(<list>body) != count):
        raise SnapshotError(f"expected a list{f' of {count}' * (count >= 0)}, not this {type(body).__name__}")
    return body


cdef object decode_key(Decoder decoder, object encoded):
    cdef double initial_shared_cost = decoder.shared_hash_cost
    key = decode_value(decoder, encoded)
    decoder.key_hash_cost += decoder.shared_hash_cost - initial_shared_cost
    if decoder.key_hash_cost > MAX_HASH_COST:
        raise SnapshotError("the save's dict keys and set members are too large to hash")
    return key


cdef object decode_tagged(Decoder decoder, str tag, object body, Py_ssize_t shared_index):
    if tag == "$float":
        return float(<str?>body)
    if tag == "$tuple":
        return tuple(decode_items(decoder, [], body))
    if tag == "$dataclass":
        return decode_dataclass(decoder, check_list(body, 2)[0], body[1], shared_index)
    if tag == "$enum":
        return decoder.class_finder.find_enum_member(check_list(body, 2)[0], decode_value(decoder, body[1]))
    if tag == "$class":
        return decoder.class_finder.find_class(body)
    if tag == "$dict" or tag in MAPPING_FACTORIES:
        mapping = register_shared_container(decoder, MAPPING_FACTORIES.get(tag, dict)(), shared_index)
        for pair in check_list(body, -1):
            key = decode_key(decoder, check_list(pair, 2)[0])
            mapping[key] = decode_value(decoder, pair[1])
        return mapping
    if tag == "$set" or tag == "$frozenset":
        members = register_shared_container(decoder, set(), shared_index if tag == "$set" else -1)
        for item in check_list(body, -1):
            members.add(decode_key(decoder, item))
        return members if tag == "$set" else frozenset(members)
    if tag == "$shared":
        return decode_shared(decoder, body)
    if tag == "$int":
        return int(<str?>body, 16)
    if tag == "$bytes" or tag == "$bytearray":
        return decode_base64(body) if tag == "$bytes" else bytearray(decode_base64(body))
    if tag == "$text":
        return decode_base64(body).decode("utf-8", "surrogatepass")
    if tag == "$namedtuple":
        cls = decoder.class_finder.require_allowed_class(check_list(body, 2)[0], is_named_tuple)
        return decode_named_tuple(decoder, cls, body[1])
    if tag == "$array" or tag == "$scalar":
        array = create_array(
            decode_value(decoder, check_list(body, 3)[0]), read_array_shape(body[1]), decode_base64(body[2])
        )
        return array if tag == "$array" else array.reshape(())[()]
    if tag == "$alias" and shared_index >= 0:
        return decode_alias(decoder, check_list(body, 3), shared_index)
    if tag == "$copy" and decoder.memo is not None:
        return deepcopy(body, decoder.memo)
    return decoder.resolve_reference(tag[1:], body)


cdef list read_array_shape(object lengths):
    return [parse_int(length, "shape", 0, INT64_MAX) for length in check_list(lengths, -1)]


cdef object decode_dataclass(Decoder decoder, object name, object encoded, Py_ssize_t shared_index):
    cls = decoder.class_finder.require_allowed_class(name, is_plain_dataclass)
    obj = register_shared_container(decoder, object.__new__(cls), shared_index)
    cdef TypeInfo type_info = get_type_info(decoder, obj)
    cdef double initial_total_cost = decoder.total_hash_cost, initial_shared_cost = decoder.shared_hash_cost
    if find_value_tag(encoded) not in (None, "$dict"):
        raise SnapshotError(f"the fields of a {cls.__name__} must be a dict")
    fields = decode_at_same_depth(decoder, encoded, -1)
    set_object_fields(obj, type_info, decoder.class_finder.fill_default_fields(cls, fields))
    if type_info.compares_by_identity:  # Hashing the object then does not visit its fields.
        decoder.total_hash_cost, decoder.shared_hash_cost = initial_total_cost, initial_shared_cost
    return obj


cdef object decode_named_tuple(Decoder decoder, object cls, object encoded):
    """Decode an instance of `cls`. Trailing fields that were added since the save get their defaults."""
    added_fields = cls._fields[len(encoded):] if type(encoded) is list else ()
    defaults = [cls._field_defaults[name] for name in added_fields if name in cls._field_defaults]
    items = decode_items(decoder, [], check_list(encoded, len(cls._fields) - len(defaults)))
    return tuple.__new__(cls, items + defaults)


cdef object decode_alias(Decoder decoder, list body, Py_ssize_t shared_index):
    """Return the owner attribute that an `$alias` refers to, or the saved contents if the owner lacks it."""
    machine = decoder.resolve_reference("machine", body[0])
    if find_value_tag(body[2]) in ("$alias", "$shared"):
        raise SnapshotError("the contents of an '$alias' must not be another '$alias' or '$shared'")
    contents = decode_at_same_depth(decoder, body[2], shared_index)
    return resolve_alias_path(decoder, machine, check_list(body[1], -1), contents)


cdef object decode_shared(Decoder decoder, object encoded_index):
    cdef Py_ssize_t shared_index = parse_int(encoded_index, "$shared", 0, len(decoder.shared_values) - 1)
    cdef double initial_total_cost = decoder.total_hash_cost, initial_shared_cost = decoder.shared_hash_cost
    if decoder.shared_values[shared_index] is MISSING:
        record = decoder.shared_records[shared_index]
        if find_value_tag(record) == "$shared":
            raise SnapshotError("an entry of 'shared' must not be another '$shared' reference")
        value = decode_at_same_depth(decoder, record, shared_index)
        if decoder.shared_values[shared_index] is MISSING or find_value_tag(record) == "$alias":
            decoder.shared_values[shared_index] = value
        decoder.shared_hash_costs[shared_index] = min(
            decoder.total_hash_cost - initial_total_cost, <double>MAX_HASH_COST + 1
        )
        decoder.total_hash_cost, decoder.shared_hash_cost = initial_total_cost, initial_shared_cost
    decoder.total_hash_cost += <double>decoder.shared_hash_costs[shared_index]
    decoder.shared_hash_cost += <double>decoder.shared_hash_costs[shared_index]
    return decoder.shared_values[shared_index]


cdef object decode_kind(Decoder decoder, object record):
    kind = read_field(record, "kind", object)
    return kind if type(kind) is str else check_message_kind(decode_value(decoder, kind))
