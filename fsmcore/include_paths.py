"""Include paths for compiling an application's Cython code against fsmcore."""

from os.path import dirname

import _fsmcore


def get_include() -> list[str]:
    """Return the directories for `cythonize(include_path=...)` that `from fsmcore cimport ...` needs."""
    return [dirname(dirname(path)) for path in (__file__, _fsmcore.__file__)]
