"""The profiler, its reports, and transition logging."""

from fsmcore.profiler.profiler import Profiler
from fsmcore.profiler.transition_logging import log_transitions

__all__ = ["Profiler", "log_transitions"]
