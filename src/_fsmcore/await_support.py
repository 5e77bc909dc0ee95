"""The Python part of awaiting: only a generator can return a value without raising StopIteration."""

from collections.abc import Generator


def yield_once(wait: object) -> Generator[object, object, object]:
    """Yield `wait` once, and return the value that resumes the coroutine."""
    return (yield wait)
