"""An inter-process lock that keeps two commands from writing the same output."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

from storefront.errors import StorefrontError
from storefront.output.overwrite_check import is_stream


@contextmanager
def lock_output(output_path: str) -> Iterator[None]:
    """Lock the file or directory `output_path` during the block, or raise `StorefrontError` if it is locked.

    The lock is a hidden file beside the resolved path, or in the user's state directory if it cannot be
    created there. The operating system releases it if the process is killed. Streams are not locked.
    """
    with ExitStack() as stack:
        for lock_path in _list_lock_paths(output_path):
            try:
                stack.enter_context(_hold_lock_file(lock_path))
                break
            except filelock.Timeout:
                raise StorefrontError(
                    f"{output_path}: is being written by another run. Stop that run, or choose another name."
                ) from None
            except OSError:
                continue
        yield


def _list_lock_paths(output_path: str) -> list[Path]:
    if is_stream(output_path):
        return []
    path = Path(output_path).resolve()
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    return [
        path.parent / f".{path.name}.output-lock",
        platformdirs.user_state_path("storefront") / "outputs" / digest,
    ]


@contextmanager
def _hold_lock_file(lock_path: Path) -> Iterator[None]:
    """Lock `lock_path`. On exit, delete it and the directories created for it that are still empty."""
    new_directories = [directory for directory in lock_path.parents if not directory.exists()]
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock_path, timeout=0, thread_local=False):
            try:
                yield
            finally:
                # Unlink before release: filelock rejects a lock on an unlinked inode, so there is no race.
                # On Windows this fails, and filelock deletes the file itself.
                with suppress(OSError):
                    lock_path.unlink()
    finally:
        with suppress(OSError):
            for directory in new_directories:
                directory.rmdir()
