"""Handling of an output pipe that its reader closes early, as `| head` does."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

BROKEN_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


@contextmanager
def suppress_broken_pipe(stream: TextIO) -> Iterator[None]:
    """Exit the block without an error if `stream` is a closed pipe."""
    try:
        yield
        stream.flush()
    except OSError as error:
        if error.errno not in BROKEN_PIPE_ERRNOS or error.filename is not None:
            raise
        # Otherwise the interpreter's flush at exit would also fail, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
