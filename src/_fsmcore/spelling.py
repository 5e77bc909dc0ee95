"""Detection of misspelt hook names."""

from collections.abc import Iterable

# Names from other libraries, in lower case and without underscores.
_FOREIGN_HOOK_NAMES = {
    "onentry": "enter",
    "onleave": "exit",
    "onlogic": "update",
    "execute": "update",
    "onexecute": "update",
    "handlemessage": "on_message",
    "onmsg": "on_message",
}

# English words that are a hook's name with one more letter.
_EXTENDED_WORDS = frozenset(
    """
    center enters renter tenter exist exits updated updater updates paused pauser pauses presume resumed
    resumer resumes ruin rune rung runs runt fixed_updated fixed_updater fixed_updates on_messages
    """.split()  # noqa: SIM905
)

# The other English words that are one edit from a hook's name.
_SIMILAR_WORDS = frozenset(
    """
    eater ender inter edit emit cause parse bun dun fun gun nun pun sun ran rub rue rug rum rut urn
    restore restorer restores mixed_update in_message no_message
    update_bath update_catch update_hatch update_latch update_match update_patch update_watch
    """.split()  # noqa: SIM905
)


def is_one_edit_apart(first: str, second: str) -> bool:
    """Return whether the strings differ by one insertion, deletion, substitution or adjacent swap."""
    if len(first) > len(second):
        first, second = second, first
    if len(second) - len(first) > 1 or first == second:
        return False
    index = 0
    while index < len(first) and first[index] == second[index]:
        index += 1
    if len(first) < len(second):
        return first[index:] == second[index + 1 :]
    if first[index + 1 :] == second[index + 1 :]:
        return True
    return (
        first[index : index + 2] == second[index : index + 2][::-1]
        and first[index + 2 :] == second[index + 2 :]
    )


def build_alias_table(hook_names: Iterable[str]) -> dict[str, str]:
    """Map other libraries' spellings, in lower case and without underscores, to the hook that they mean."""
    return {
        alias: hook
        for hook in hook_names
        for stem in [hook.removeprefix("on_").replace("_", "")]
        for alias in (hook.replace("_", ""), f"on{stem}", f"{stem}state", f"onstate{stem}")
    } | _FOREIGN_HOOK_NAMES


def find_misspelt_hook(name: str, hook_names: Iterable[str]) -> str | None:
    """Return the hook that is one edit from `name`, unless `name` is a word that extends it."""
    if name not in _EXTENDED_WORDS:
        for hook in hook_names:
            if is_one_edit_apart(name, hook):
                return hook
    return None


def is_similar_word(name: str) -> bool:
    """Return whether `name` is an English word close to a hook name, and so may name a helper method."""
    return name in _SIMILAR_WORDS
