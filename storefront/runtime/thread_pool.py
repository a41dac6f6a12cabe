"""Thread-based parallelism.

Kernels and networks release the GIL, so Python threads run them in parallel. Each `ThreadPool` has an
executor, and each `map_lazily` call creates another for its duration. Unlike numba's threading layers,
they are safe to call from several threads at once.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from storefront.errors import UsageError

_THREAD_STATE = threading.local()


def get_cpu_count() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


@contextmanager
def run_single_threaded(enabled: bool = True) -> Iterator[None]:
    """If `enabled`, make the current thread's `ThreadPool.map` calls serial within this context.

    Use it when the other cores are already busy.
    """
    _THREAD_STATE.is_single_threaded = enabled
    try:
        yield
    finally:
        _THREAD_STATE.is_single_threaded = False


class ThreadPool:
    """The calling thread and `thread_count - 1` workers. The CPU count is the default and the maximum."""

    def __init__(self, thread_count: int | None = None) -> None:
        if thread_count is not None and thread_count < 1:
            raise UsageError(f"The thread count must be 1 or more; got {thread_count}.")
        self.thread_count = min(thread_count or get_cpu_count(), get_cpu_count())
        self._executor = ThreadPoolExecutor(max(1, self.thread_count - 1), "storefront")

    @property
    def available_thread_count(self) -> int:
        """The threads that the caller may use: 1 inside `map_lazily` or `run_single_threaded`."""
        return 1 if getattr(_THREAD_STATE, "is_single_threaded", False) else self.thread_count

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply `function` to `items` in parallel and return the results in order.

        Nested calls cannot deadlock, because the caller never waits for a task that has not started.
        """
        if self.available_thread_count == 1:
            return list(map(function, items))
        results: list[Any] = [None] * len(items)
        indices = itertools.count()

        def process_items() -> None:
            while (index := next(indices)) < len(items):
                results[index] = function(items[index])

        worker_count = min(self.thread_count, len(items)) - 1
        futures = [self._executor.submit(process_items) for _ in range(worker_count)]
        try:
            process_items()
        finally:
            indices = itertools.count(len(items))  # stops the workers after an exception
        for future in futures:
            if not future.cancel():
                future.result()
        return results

    def run_pair[A, B](self, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
        """Call `first` and `second` in parallel and return both results."""
        results: list[Any] = self.map(lambda task: task(), [first, second])
        return results[0], results[1]

    def map_lazily[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` in order, with about `2 * thread_count` of the `items` in flight."""
        remaining_items = iter(items)
        first_items = list(itertools.islice(remaining_items, self.thread_count))
        if len(first_items) < 2:
            yield from map(function, itertools.chain(first_items, remaining_items))
            return
        executor = ThreadPoolExecutor(
            self.thread_count, "storefront", setattr, (_THREAD_STATE, "is_single_threaded", True)
        )
        pending: deque[Future[R]] = deque()
        try:
            for item in itertools.chain(first_items, remaining_items):
                pending.append(executor.submit(function, item))
                if len(pending) > 2 * self.thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)


SINGLE_THREAD = ThreadPool(1)


def limit_library_threads(thread_count: int | None) -> None:
    """Limit the process-wide thread pools of OpenCV and BLAS to `thread_count`, if it is positive."""
    if thread_count and thread_count > 0:
        import cv2
        from threadpoolctl import threadpool_limits

        cv2.setNumThreads(thread_count)
        threadpool_limits(thread_count)
