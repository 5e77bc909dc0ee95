"""Reading a class's annotations on every supported Python version."""

import sys
from inspect import get_annotations
from typing import Any

# From Python 3.14, annotations are evaluated on access, and may use names imported under TYPE_CHECKING.
_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _OPTIONS["format"] = Format.FORWARDREF


def get_class_annotations(cls: type) -> dict[str, Any]:
    """Return the annotations in the body of `cls`, excluding those of its bases."""
    return get_annotations(cls, **_OPTIONS)
