# Conversion of an older save to the current format. The input is not modified.


cdef object upgrade_save_format(object saved, str save_type, bint is_pickle):
    version = read_int_field(saved, "format", 1, INT64_MAX)
    if version > SAVE_FORMAT_VERSION:
        raise SnapshotError(
            f"the save is in format {version}, newer than {SAVE_FORMAT_VERSION}. Upgrade fsmcore."
        )
    if read_field(saved, "type", str) != save_type:
        raise SnapshotError(f"the save's 'type' is {saved['type']!r}, not {save_type!r}")
    return upgrade_v1_save(saved, is_pickle) if version == 1 else saved


cdef dict upgrade_v1_save(object saved, bint is_pickle):
    """Return a format 1 save in format 2. Format 1 has no tags, so its values are wrapped in `$copy`."""
    cdef dict upgraded = dict(saved)
    cdef list machines = read_field(saved, "machines", list), messages = read_field(saved, "messages", list)
    upgraded["clock"] = read_field(saved, "clock", dict) | {"sent": len(messages)}
    upgraded["machines"] = [upgrade_v1_machine(item, is_pickle) for item in machines]
    upgraded["machine_count"] = len(machines)
    upgraded["messages"], upgraded["copied"] = (
        [upgrade_v1_values(item, is_pickle) for item in messages],
        not_json("object"),
    )
    if saved["type"] == "world":
        for key in ("posted", "subscriptions"):
            upgraded[key] = [upgrade_v1_values(item, is_pickle) for item in read_field(saved, key, list)]
        freed = [
            parse_int(slot, "freed_slots", 0, INT32_MAX) for slot in read_field(saved, "freed_slots", list)
        ]
        upgraded["free_slots"] = read_field(saved, "free_slots", list) + freed
        upgraded["freed_slots"] = [[slot, slot + 1] for slot in freed]
        upgraded["capacity"] = len(machines) + len(upgraded["free_slots"])
    return upgraded


cdef object upgrade_v1_values(object record, bint is_pickle):
    if is_pickle or not isinstance(record, dict):
        return record
    return record | {key: {"$copy": record[key]} for key in ("data", "attributes") if key in record} | {
        key: {"$copy": record[key]} for key in ("kind",) if not is_primitive(record.get(key))
    }


cdef dict upgrade_v1_machine(object record, bint is_pickle):
    status, previous = read_field(record, "status", str), read_field(record, "previous", object)
    cdef dict upgraded = record | {"status": status}
    if "levels" in record:  # Format 1 has a single `previous`, which every stack level receives.
        upgraded["earlier"] = [previous] * read_int_field(record, "levels", 1, MAX_STACK_LEVELS)
    if "own" in record:
        upgraded["own"] = [upgrade_v1_values(item, is_pickle) for item in read_field(record, "own", list)]
    for key in ("active", "stack"):
        if key in record:
            upgraded[key] = [upgrade_v1_activation(item) for item in read_field(record, key, list)]
    if record.get("global") is not None:
        upgraded["global"] = upgrade_v1_activation(record["global"])
    return upgraded


cdef object upgrade_v1_activation(object record):
    return record | {"done": 1} if read_optional_field(record, "done", bool) else record
