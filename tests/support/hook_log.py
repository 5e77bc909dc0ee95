"""States that log their hook calls, so that a test can assert the exact order."""

from fsmcore import State

HOOK_NAMES = {
    "enter",
    "exit",
    "update",
    "fixed_update",
    "on_message",
    "pause",
    "resume",
    "update_batch",
    "restored",
}


class HookLog(list):
    """A list of entries of the form "State.hook", such as "A.enter"."""

    def drain(self):
        """Remove and return all entries."""
        entries = self[:]
        self.clear()
        return entries

    def make_state(self, name, hooks="enter exit", **overrides):
        """Return a state class that logs each hook in the space-separated string `hooks`.

        A key of `overrides` that is in `HOOK_NAMES` is logged too, and its value is then called without
        `self`. Any other key becomes a class attribute unchanged, so a `run` coroutine does take `self`.
        """
        logged_hooks = {*hooks.split(), *(key for key in overrides if key in HOOK_NAMES)}
        methods = {hook: self._make_hook(f"{name}.{hook}", overrides.get(hook)) for hook in logged_hooks}
        return type(name, (State,), overrides | methods)

    def _make_hook(self, entry, callback):
        def hook(state, *args):
            self.append(entry)
            return callback(*args) if callback else None

        return hook
