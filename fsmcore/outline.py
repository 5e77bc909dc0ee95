"""Pickles and snapshots of 0.2.0 name the class of `ANY` by this module."""

from fsmcore.graph.builder import _Any

__all__ = ["_Any"]
