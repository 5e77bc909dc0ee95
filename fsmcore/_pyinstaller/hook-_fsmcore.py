"""The imports of the compiled modules, which PyInstaller's analysis cannot detect."""

from pkgutil import walk_packages

import _fsmcore

STANDARD_LIBRARY = [
    "binascii",
    "bisect",
    "collections",
    "collections.abc",
    "copy",
    "copyreg",
    "enum",
    "functools",
    "gc",
    "importlib",
    "itertools",
    "math",
    "logging",
    "operator",
    "sys",
    "threading",
    "types",
    "weakref",
]

hiddenimports = [
    *STANDARD_LIBRARY,
    *(module.name for module in walk_packages(_fsmcore.__path__, "_fsmcore.")),
]
excludedimports = ["numpy"]  # It is bundled only if the application imports it or uses `Swarm`.
