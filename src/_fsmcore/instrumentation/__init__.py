"""Data collection for the profiler and the inspector."""
