"""PyInstaller hooks, which it finds through the `pyinstaller40` entry point."""


def get_hook_dirs() -> list[str]:
    """Return the directories that contain the hooks."""
    return list(__path__)
