"""Atomic file replacement: a killed process, a power failure or a full disk leaves the old file intact."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_PREFIX = ".draft-"  # The leading dot excludes temporary files from file discovery.


@contextmanager
def replace_atomically(path: Path, *, mode: int | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename that file to `path` after an fsync if the block succeeds.

    The block must close the temporary file before it ends. If the block raises, the temporary file is
    deleted and `path` is unchanged. `OSError` propagates to the caller.

    If `path` is a symlink, its target is replaced. A pipe or a device cannot be replaced, so its own path is
    yielded. The temporary file has the same extension as the target and a fixed name, so that killed
    processes leave at most one. Concurrent writers of one `path` therefore need `acquire_write_lock`.

    `mode` gives the permission bits, which apply from the creation of the temporary file, subject to the
    umask. By default, the permissions of an existing file are preserved.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    target_path = path.resolve()
    temporary_path = target_path.with_name(TEMPORARY_PREFIX + target_path.name)
    try:
        temporary_path.unlink(missing_ok=True)  # A stale file would keep its permissions.
        temporary_path.touch(0o666 if mode is None else mode, exist_ok=False)
        yield temporary_path
        with temporary_path.open("r+b") as file:  # On Windows, fsync requires write access.
            os.fsync(file.fileno())
        if mode is None and target_path.exists():
            shutil.copymode(target_path, temporary_path)
        os.replace(temporary_path, target_path)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise


def write_bytes_atomically(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Write `data` to `path` through `replace_atomically`, which also describes `mode`."""
    with replace_atomically(path, mode=mode) as temporary_path:
        temporary_path.write_bytes(data)
