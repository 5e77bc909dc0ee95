"""Restoration of state attributes, and matching of saved state instances that share a name."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from _fsmcore.core import services
from _fsmcore.errors import SnapshotError
from _fsmcore.serialization.class_codec import check_attribute
from _fsmcore.serialization.pickle_support import build_fingerprint, compute_digest
from _fsmcore.state import State
from _fsmcore.state_copy import get_state_attributes, set_state_attributes


def prepare_attribute_restore(state: State[Any], declared: object, attributes: Any) -> Collection[str]:
    """Validate the saved `attributes` by setting them on a scratch instance of the class of `state`.

    Return the attribute names of a newly constructed instance. The restore keeps these even if the save lacks
    them, because a later version of the application may have added them.
    """
    cls = type(state)
    scratch_state = (
        services._create_unshared_state(declared) if isinstance(declared, type) else cls.__new__(cls)
    )
    if hasattr(state, "__setstate__"):
        initial_names: Collection[str] = ()
    else:
        for name, value in attributes.items() if isinstance(attributes, dict) else ():
            check_attribute(cls, name, value)
        initial_names = _get_initial_attribute_names(
            state, scratch_state if isinstance(declared, type) else declared
        )
    if scratch_state is not state:  # They are the same object under `services.override`.
        set_state_attributes(scratch_state, attributes)
    return initial_names


def _get_initial_attribute_names(state: State[Any], prototype: Any) -> Collection[str]:
    if prototype is None:
        return ()
    if prototype is not state:
        return _get_attribute_names(prototype)
    # The application constructed this instance, so infer its initial attributes from the `__init__` code.
    constructors = [getattr(vars(base).get("__init__"), "__code__", None) for base in type(state).__mro__]
    return {name for code in constructors if code is not None for name in code.co_names}


def _get_attribute_names(state: State[Any]) -> set[str]:
    attributes: Any = get_state_attributes(state)
    return set(attributes)


def restore_attributes(state: State[Any], attributes: Any, preserved: Collection[str]) -> None:
    """Set `attributes` on `state`, and delete every other attribute whose name is not in `preserved`."""
    if not hasattr(state, "__setstate__"):
        for name in _get_attribute_names(state).difference(attributes, preserved):
            with suppress(AttributeError):  # `__getstate__` may return a name that is not an attribute.
                object.__delattr__(state, name)
    set_state_attributes(state, attributes)


def get_fingerprints(states: list[State[Any]], cache: dict[int, str]) -> list[str]:
    """Return a fingerprint for each of `states`, memoized by id in `cache`.

    An unshared state gets an empty fingerprint, because its attributes change at run time.
    """
    for state in states:
        if id(state) not in cache:
            cache[id(state)] = compute_digest(build_fingerprint(state)) if state.shared else ""
    return [cache[id(state)] for state in states]


def build_match_hints(fingerprints: list[str]) -> list[tuple[tuple[str, object], ...]]:
    """Return the table entry items that `InstanceMatcher` needs for each instance that shares a name."""
    group_digest = compute_digest(sorted(fingerprints))
    return [
        (("of", len(fingerprints)), ("like", fingerprint), ("then", next_fingerprint), ("all", group_digest))
        for fingerprint, next_fingerprint in zip(fingerprints, [*fingerprints[1:], ""], strict=True)
    ]


class InstanceMatcher:
    """A lookup from a saved instance to one of a machine's current instances with the same name."""

    def __init__(self, name: str, fingerprints: list[str]) -> None:
        self._name, self._fingerprints, self._group_digest = (
            name,
            [*fingerprints, ""],
            compute_digest(sorted(fingerprints)),
        )
        self._indices_by_fingerprint: dict[str, list[int]] = {}
        for index, fingerprint in enumerate(fingerprints):
            self._indices_by_fingerprint.setdefault(fingerprint, []).append(index)

    def find_index(self, saved_index: int, count: int, hints: Mapping[str, Any]) -> int:
        """Return the current index of the instance that was saved at `saved_index` among `count`."""
        indices = self._indices_by_fingerprint.get(hints.get("like", ""), [])
        if saved_index < count == len(self._fingerprints) - 1:
            # If the next instance has not moved either, this one was edited and not reordered.
            next_fingerprint = self._fingerprints[saved_index + 1]
            was_edited = self._group_digest != hints.get("all") and next_fingerprint == hints.get("then")
            return indices[0] if len(indices) == 1 and not was_edited else saved_index
        if len(indices) == 1:
            return indices[0]
        raise SnapshotError(
            f"the steps named {self._name!r} have changed, and the saved step has no unique match. "
            "Give each step a unique `name`."
        )
