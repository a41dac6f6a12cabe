"""Inter-process write locks for files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from storefront.errors import StorefrontError, describe_error

log = logging.getLogger("storefront")


@contextmanager
def acquire_write_lock(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path` during the block, which prevents lost updates.

    The lock is a hidden file beside the resolved `path`, and is released when the process exits. An `OSError`
    in the block becomes a `StorefrontError`.
    """
    from filelock import FileLock, Timeout

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        target_path = path.resolve()
        lock = FileLock(target_path.with_name(f".{target_path.name}.lock"))
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            log.info(f"{path}: waiting for another process to release the write lock.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise StorefrontError(
            f"{path}: cannot be written: {describe_error(error)}. Its content is unchanged."
        ) from None


def has_content(path: Path) -> bool:
    """Return True if `path` exists and its size is greater than 0."""
    return path.exists() and path.stat().st_size > 0
