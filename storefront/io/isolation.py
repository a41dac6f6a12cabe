"""Execution of native renderers in child processes, where a crash or a runaway input harms only the child.

The parent sends a pickled generator function, and then one request for each item. A watchdog thread in the
parent kills a child that exceeds its memory or CPU time limit, as `setrlimit` cannot on macOS or Windows.
`multiprocessing` is unsuitable: it imports the user's main module again, and fails in a daemonic worker.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import IO, Any

MAX_MEMORY_BYTES = 1_500_000_000
MAX_IDLE_MEMORY_BYTES = 300_000_000  # A larger child is not reused.
STACK_BYTES = 128 * 2**20  # resvg recurses on nested elements, and overflows a default stack at about 300.
POLL_INTERVAL = 0.02  # seconds
# The child exits after this multiple of its CPU time limit in wall-clock time, even if the parent has died.
WALL_TIME_FACTOR = 10


class RendererError(Exception):
    """The child process crashed or exceeded a limit. The message gives the cause, without a file name."""


class _ChildProcess:
    """A Python process that runs `_run_child`."""

    def __init__(self) -> None:
        import psutil

        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__}; {__name__}._run_child()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C must reach only the parent, which may want to finish the current file.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert self._popen.stdin and self._popen.stdout
        self._requests, self._responses = self._popen.stdin, self._popen.stdout
        self._exceeded_limit: str | None = None
        try:
            # In a virtual environment on Windows, `Popen.pid` is that of a launcher.
            self._process = psutil.Process(pickle.load(self._responses))
        except (EOFError, pickle.UnpicklingError, psutil.Error):
            self.close()
            raise RendererError(f"the renderer cannot be started with {sys.executable}") from None

    def send_request(self, generator_call: Any, max_cpu_seconds: float) -> tuple[str, Any]:
        """Return the child's response. `generator_call` starts a generator, and None resumes it."""
        finished = threading.Event()
        watchdog = threading.Thread(
            target=self._enforce_limits, args=(max_cpu_seconds, finished), daemon=True
        )
        watchdog.start()
        try:
            _send_message(self._requests, (generator_call, max_cpu_seconds * WALL_TIME_FACTOR))
            return pickle.load(self._responses)
        except (EOFError, OSError, pickle.UnpicklingError):
            if self._exceeded_limit:
                raise RendererError(f"rendering exceeds the limit of {self._exceeded_limit}") from None
            raise RendererError("the renderer crashed on it") from None
        finally:
            finished.set()
            watchdog.join()

    def is_reusable(self) -> bool:
        """Return True if the process is running and retains little memory."""
        import psutil

        with suppress(psutil.Error):
            return self._popen.poll() is None and self._process.memory_info().rss < MAX_IDLE_MEMORY_BYTES
        return False

    def close(self) -> None:
        """Kill the process and close its pipes."""
        self._popen.kill()
        self._popen.wait()
        for pipe in (self._requests, self._responses):
            with suppress(OSError):
                pipe.close()

    def _enforce_limits(self, max_cpu_seconds: float, finished: threading.Event) -> None:
        import psutil

        with suppress(psutil.Error):
            cpu_deadline = sum(self._process.cpu_times()[:2]) + max_cpu_seconds
            while not finished.wait(POLL_INTERVAL):
                if self._process.memory_info().rss > MAX_MEMORY_BYTES:
                    self._exceeded_limit = f"{MAX_MEMORY_BYTES / 1e9:g} GB of memory"
                elif sum(self._process.cpu_times()[:2]) > cpu_deadline:
                    self._exceeded_limit = f"{max_cpu_seconds:g} s of CPU time"
                if self._exceeded_limit:
                    self._process.kill()
                    return


_idle_children: list[_ChildProcess] = []  # `append` and `pop` are atomic, so this needs no lock.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_children.clear)


def iterate_in_child_process[T](
    function: Callable[..., Iterator[T]], *arguments: Any, max_cpu_seconds: float
) -> Generator[T]:
    """Yield the items of `function(*arguments)`, which runs in a child process, and re-raise its exception.

    Raise `RendererError` if the child dies, or exceeds `MAX_MEMORY_BYTES` or `max_cpu_seconds` for one item.
    """
    child, status = _acquire_child(), "item"
    try:
        status, value = child.send_request((function, arguments), max_cpu_seconds)
        while status == "item":
            yield value
            status, value = child.send_request(None, max_cpu_seconds)
        if status == "error":
            raise value
    finally:
        if status != "item" and child.is_reusable():
            _idle_children.append(child)
        else:
            child.close()


def _acquire_child() -> _ChildProcess:
    with suppress(IndexError):
        while not (child := _idle_children.pop()).is_reusable():
            child.close()
        return child
    return _ChildProcess()


@atexit.register
def _close_idle_children() -> None:
    while _idle_children:
        _idle_children.pop().close()


def _send_message(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _run_child() -> None:
    threading.stack_size(STACK_BYTES)
    (thread := threading.Thread(target=_serve_requests)).start()
    thread.join()


def _serve_requests() -> None:
    """Answer the parent's requests until it closes the pipe."""
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A native library's prints must not corrupt the responses.
    _send_message(responses, os.getpid())
    items: Iterator[Any] = iter(())
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            generator_call, timeout = pickle.load(sys.stdin.buffer)
            faulthandler.dump_traceback_later(timeout, exit=True)  # Its thread does not need the GIL.
            if generator_call:
                function, arguments = generator_call
                items = function(*arguments)
            response = "item", next(items)
        except StopIteration:
            response = "end", None
        except Exception as error:
            response = "error", error
        faulthandler.cancel_dump_traceback_later()
        _send_message(responses, response)
        del response
