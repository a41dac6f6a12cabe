"""Handle standard output or error being closed during a run, as by `head` or a closed terminal."""

import errno
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

_CLOSED_STREAM_ERRNOS = (errno.EPIPE, errno.EIO, errno.EINVAL)  # a pipe, a terminal, a pipe on Windows

stdout_closed = threading.Event()
"""Set once standard output has no reader. A command that writes no file may then stop."""


@contextmanager
def ignore_broken_pipe(stream: TextIO) -> Iterator[None]:
    """If a write in the block fails because `stream` has no reader, redirect `stream` to the null device."""
    try:
        yield
    except OSError as error:
        if error.errno not in _CLOSED_STREAM_ERRNOS:
            raise
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
        if stream is sys.stdout:
            stdout_closed.set()
