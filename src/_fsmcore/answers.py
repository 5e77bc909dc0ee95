"""Compatibility aliases: pickles and snapshots from 0.2.0 refer to these classes through this module."""

from _fsmcore.introspection_types import EdgeStatus, Explanation, TimerInfo

__all__ = ["EdgeStatus", "Explanation", "TimerInfo"]
