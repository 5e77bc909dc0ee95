# Encoding of user data as the tagged values of format 2.

cdef extern from "Python.h":
    Py_UCS4 PyUnicode_MAX_CHAR_VALUE(object text) noexcept

cdef dict DEFAULT_FACTORIES = {cls.__name__: cls for cls in (bool, int, float, str, list, set, dict)}


cdef class Encoder(StateTableBuilder):
    """An encoder of user data.

    Repeated objects are known only at the end of a pass, so a save that has any takes a second pass.
    """

    cdef set seen_ids, repeated_ids  # the ids of the objects visited at least once, and more than once
    cdef dict shared_indices  # id -> index in `shared_records`
    cdef list shared_records
    cdef bint tracks_aliases
    cdef SnapshotCopier fallback_copier  # set if any value has no tagged encoding; all data is then copied

    def __cinit__(self):
        self.seen_ids, self.repeated_ids, self.shared_indices, self.shared_records = set(), set(), {}, []


@cython.final
cdef class SnapshotCopier(Copier):
    """A copier of user data into a snapshot that is not JSON-serializable."""

    cdef Encoder encoder

    cdef object substitute_object(self, object obj, ValueCategory category):
        reference = build_reference(self.encoder, obj, category)
        return MISSING if reference is None else Reference(*reference)

    cdef object substitute_alias(self, tuple entry):
        cdef Encoder encoder = self.encoder
        if not self.tracks_aliases:
            return MISSING
        if not entry[1]:
            return Reference("entity", encode_entity_id(self.capture, entry[0]))
        if id(entry[2]) not in encoder.shared_indices:
            shared_index = encoder.shared_indices[id(entry[2])] = len(encoder.shared_records)
            encoder.shared_records.append(None)
            contents = {"$copy": copy_value(create_snapshot_copier(encoder, False), entry[2])}
            encoder.shared_records[shared_index] = write_alias(encoder, entry, contents)
        return Reference("shared", encoder.shared_indices[id(entry[2])])


cdef SnapshotCopier create_snapshot_copier(Encoder encoder, bint tracks_aliases):
    cdef SnapshotCopier copier = SnapshotCopier.__new__(SnapshotCopier)
    copier.encoder, copier.capture, copier.tracks_aliases = encoder, encoder.capture, tracks_aliases
    if not tracks_aliases:
        copier.aliases = {}
    return copier


cdef dict write_alias(Encoder encoder, tuple entry, object contents):
    return {"$alias": [encode_entity_id(encoder.capture, entry[0]), list(entry[1]), contents]}


cdef inline bint needs_float_tag(double number) noexcept:
    """Return whether `number` is non-finite, which JSON lacks, or integral, which parsers may make an int."""
    return number == floor(number) or number != number


cdef bint is_json_safe_string(str text) except -1:
    """Return whether `text` has no surrogates. A JSON round trip would merge a pair into one character."""
    cdef Py_UCS4 character
    if PyUnicode_MAX_CHAR_VALUE(text) > 0xFF:
        for character in text:
            if 0xD800 <= <unsigned int>character <= 0xDFFF:
                return False
    return True


cdef object encode_value(Encoder encoder, object value):
    cdef int overflow = 0
    cls = type(value)
    if value is None or cls is bool or encoder.is_pickling:
        return value
    if cls is str:
        return (
            value
            if is_json_safe_string(value)
            else {"$text": encode_base64(value.encode("utf-8", "surrogatepass"))}
        )
    if cls is int:
        if (
            -MAX_SAFE_INTEGER <= PyLong_AsLongLongAndOverflow(value, &overflow) <= MAX_SAFE_INTEGER
            and not overflow
        ):
            return value
        return {"$int": hex(value)}
    if cls is float:
        return {"$float": repr(value)} if needs_float_tag(value) else value
    if encoder.fallback_copier is not None:
        return {"$copy": copy_value(encoder.fallback_copier, value)}
    cdef TypeInfo type_info = get_type_info(encoder, value)
    if type_info.category <= CATEGORY_OPAQUE_CONSTANT:
        return encode_constant(encoder, value, type_info.category)
    if type_info.category >= CATEGORY_DATACLASS:
        reference = build_reference(encoder, value, type_info.category)
        if reference is not None:
            return {f"${reference[0]}": list(reference[1]) if type(reference[1]) is tuple else reference[1]}
        if type_info.category > CATEGORY_DATACLASS:
            raise UnserializableError(value)
    if (
        type_info.category < CATEGORY_LIST
        and not type_info.compares_by_identity
        and is_small_constant(encoder, value)
    ):
        return encode_contents(encoder, value, type_info)
    return encode_with_identity(encoder, value, type_info)


cdef object encode_constant(Encoder encoder, object value, ValueCategory category):
    if category == CATEGORY_BYTES:
        return {"$bytes": encode_base64(value)}
    if category == CATEGORY_CLASS:
        return {"$class": encode_class_name(encoder, value, value)}
    if category == CATEGORY_ENUM_MEMBER:
        return {
            "$enum": [
                encode_class_name(encoder, type(value), value),
                encode_value(encoder, get_enum_member_key(value)),
            ]
        }
    if category == CATEGORY_NUMPY_SCALAR:
        return {"$scalar": encode_array(encoder, value)}
    raise UnserializableError(value)


cdef object get_enum_member_key(object member):
    """Return the name of `member`, or its bits if it is a combination of flags."""
    if type(member)._member_map_.get(member._name_) is member:
        return member._name_
    if isinstance(member, Flag) and type(member._value_) is int:
        return member._value_
    raise UnserializableError(member)


cdef object encode_class_name(Encoder encoder, object cls, object value):
    path = get_class_type_info(encoder, cls).class_path
    # A load could not distinguish two classes with the same path.
    if encoder.named_classes.setdefault((path, None), cls) is not cls:
        raise UnserializableError(value)
    name = encoder.table_indices.get(path)
    if name is None:
        name = encoder.table_indices[path] = known(path, cls)
    return name


cdef list encode_array(Encoder encoder, object array):
    if array.dtype.hasobject:
        raise UnserializableError(array)
    description, dimensions, data = decompose_array(array)
    return [encode_value(encoder, description), dimensions, encode_base64(data)]


cdef object encode_with_identity(Encoder encoder, object value, TypeInfo type_info):
    """Encode `value`, preserving its identity: in "shared" if it is repeated or an alias, or else inline."""
    key = id(value)
    alias = get_owner_aliases(encoder).get(key) if encoder.tracks_aliases else None
    if alias is not None and not alias[1]:
        return {"$entity": encode_entity_id(encoder.capture, alias[0])}
    if key in encoder.seen_ids:
        encoder.repeated_ids.add(key)
        return {"$shared": encoder.shared_indices.get(key)}
    cdef bint is_shared = alias is not None or key in encoder.repeated_ids
    if is_shared:
        encoder.shared_indices[key] = len(encoder.shared_records)
        encoder.shared_records.append(None)
    # A tuple is decoded after its contents, so a reference cycle must be broken at one of its contents.
    if is_shared or type_info.category >= CATEGORY_FROZEN_DATACLASS:
        encoder.seen_ids.add(key)
    encoder.visited_objects.append(value)
    contents = encode_contents(encoder, value, type_info)
    encoder.seen_ids.add(key)
    if not is_shared:
        return contents
    if alias is not None:
        contents = write_alias(encoder, alias, contents)
    encoder.shared_records[encoder.shared_indices[key]] = contents
    return {"$shared": encoder.shared_indices[key]}


cdef object encode_contents(Encoder encoder, object value, TypeInfo type_info):
    cdef ValueCategory category = type_info.category
    increment_depth(encoder)
    if category == CATEGORY_LIST:
        encoded = encode_items(encoder, value)
    elif category == CATEGORY_DICT:
        encoded = encode_dict(encoder, value)
    elif category == CATEGORY_TUPLE:
        encoded = {"$tuple": encode_items(encoder, value)}
    elif category == CATEGORY_SET or category == CATEGORY_FROZEN_SET:
        encoded = {
            "$set" if category == CATEGORY_SET else "$frozenset": sorted(
                encode_items(encoder, value), key=repr
            )
        }
    elif category == CATEGORY_NAMED_TUPLE:
        encoded = {
            "$namedtuple": [encode_class_name(encoder, type(value), value), encode_items(encoder, value)]
        }
    elif category == CATEGORY_MAPPING:
        encoded = {f"${get_mapping_tag(value)}": encode_pairs(encoder, value)}
    elif category == CATEGORY_BYTE_ARRAY:
        encoded = {"$bytearray": encode_base64(value)}
    elif category == CATEGORY_ARRAY:
        encoded = {"$array": encode_array(encoder, value)}
    else:
        name = encode_class_name(encoder, type(value), value)
        encoded = {
            "$dataclass": [name, encode_dict(encoder, strip_orig_class(get_object_fields(value, type_info)))]
        }
    encoder.depth -= 1
    return encoded


cdef str get_mapping_tag(object mapping):
    if getattr(mapping, "__dict__", None):
        raise UnserializableError(mapping)
    if type(mapping) is not defaultdict:
        return type(mapping).__name__
    name = getattr(mapping.default_factory, "__name__", None)
    if name is None or DEFAULT_FACTORIES.get(name) is not mapping.default_factory:
        raise UnserializableError(mapping)
    return f"defaultdict_{name}"


cdef list encode_items(Encoder encoder, object items):
    return [encode_value(encoder, item) for item in items]


cdef list encode_pairs(Encoder encoder, object mapping):
    return [[encode_value(encoder, key), encode_value(encoder, item)] for key, item in mapping.items()]


cdef dict encode_dict(Encoder encoder, dict value):
    """Encode `value`. Use `$dict` pairs for keys that are unsafe in JSON, resemble tags, or are numeric.

    JavaScript would move numeric keys to the front.
    """
    cdef Py_UCS4 first_character
    for key in value:
        if type(key) is not str or not is_json_safe_string(key):
            return {"$dict": encode_pairs(encoder, value)}
        first_character = (<str>key)[0] if key else " "
        if first_character == "$" or "0" <= first_character <= "9":
            return {"$dict": encode_pairs(encoder, value)}
    return {key: encode_value(encoder, item) for key, item in value.items()}


cdef object encode_attributes(Encoder encoder, object state):
    try:
        attributes = borrow_state_attributes(encoder, state)
        if encoder.fallback_copier is not None:
            return {"$copy": copy_attributes(encoder.fallback_copier, state, attributes)}
        return encode_value(encoder, attributes) if has_setstate(state) else encode_dict(encoder, attributes)
    except Exception as error:
        raise wrap_attribute_error(error, state)
