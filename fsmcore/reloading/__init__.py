"""`reload`: running a module's edited source in a running application."""

from __future__ import annotations

from types import ModuleType

from _fsmcore.errors import UsageError


def reload(module: ModuleType) -> None:
    """Re-execute the source of `module`, so that running machines continue with the new code.

    Its classes and functions keep their identity, and so does a state that one top-level assignment
    creates. Each graph that it builds replaces the earlier one of that name. If the source raises, or makes
    a change that cannot be applied at run time, they are all left unchanged.
    """
    from fsmcore.reloading.namespace import execute_source  # Imported lazily, to keep `import fsmcore` fast.

    if not isinstance(module, ModuleType):
        raise TypeError(f"reload takes an imported module, not {module!r}.")
    if module.__name__ == "__main__":
        raise UsageError(
            "Reloading the main script would restart the application. Move the states to a module."
        )
    get_source = getattr(module.__loader__, "get_source", None)
    # Cached bytecode is not used, because its timestamp check misses a second edit within one second.
    source = get_source and get_source(module.__name__)
    if source is None:
        raise UsageError(f"{module.__name__} has no Python source, so it cannot be reloaded.")
    execute_source(module, source)
