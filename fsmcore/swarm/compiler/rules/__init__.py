"""The operations that a compiled hook may use. Importing this package registers them with `dispatch`."""

from fsmcore.swarm.compiler.rules import (
    arithmetic,
    array_access,
    array_creation,
    array_functions,
    comparisons,
    containers,
    conversions,
    elementwise,
    math_functions,
)

__all__ = [
    "arithmetic",
    "array_access",
    "array_creation",
    "array_functions",
    "comparisons",
    "containers",
    "conversions",
    "elementwise",
    "math_functions",
]
