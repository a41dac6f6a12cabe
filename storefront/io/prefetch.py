"""Prefetching on a background thread, so that decoding overlaps with recognition."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[T](items: Generator[T], buffer_size: int) -> Generator[T]:
    """Yield `items` in order, while a thread produces up to `buffer_size` in advance. No item may be None."""
    executor = ThreadPoolExecutor(1, "storefront-reader")
    try:
        futures = deque(executor.submit(next, items, None) for _ in range(buffer_size))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, items, None))
            yield item
    finally:
        executor.shutdown(cancel_futures=True)
        items.close()
