"""Graceful shutdown on SIGINT (Ctrl-C), SIGTERM (a service stop) and SIGHUP (a closed terminal)."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _install_handler(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` on each stop signal within the block. SIGHUP stays ignored under `nohup`."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # only the main thread may set handlers
        for signum in _STOP_SIGNALS:
            if signum.name != "SIGHUP" or signal.getsignal(signum) is not signal.SIG_IGN:
                previous_handlers[signum] = signal.signal(signum, lambda received, frame: handler(received))
    try:
        yield
    finally:
        for signum, previous_handler in previous_handlers.items():
            signal.signal(signum, previous_handler)


@contextmanager
def interrupt_on_signal() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on the first stop signal. Only SIGINT can then interrupt the cleanup."""
    stop_event = threading.Event()

    def handle_signal(signum: int) -> None:
        if not stop_event.is_set() or signum == signal.SIGINT:
            stop_event.set()
            raise KeyboardInterrupt

    with _install_handler(handle_signal):
        yield


@contextmanager
def set_event_on_signal() -> Iterator[threading.Event]:
    """Yield an event that the first stop signal sets, so that a run can end between two frames.

    A second signal, other than SIGHUP, raises `KeyboardInterrupt`.
    """
    stop_event = threading.Event()

    def handle_signal(signum: int) -> None:
        # Closing a terminal sends SIGHUP twice: once from the kernel and once from the shell.
        if stop_event.is_set() and signal.Signals(signum).name != "SIGHUP":
            raise KeyboardInterrupt
        stop_event.set()

    with _install_handler(handle_signal):
        yield stop_event
