"""Atomic creation of an output directory: after a kill it is complete, or as it was before."""

import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from storefront.errors import StorefrontError, describe_error
from storefront.io.atomic_write import TEMPORARY_PREFIX

# Its standard input closes when the parent exits, even by SIGKILL.
_CLEANUP_SCRIPT = """
import shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def create_directory_atomically(output_directory: Path) -> Iterator[Path]:
    """Yield a hidden staging directory, and rename it to `output_directory` if the block succeeds.

    A child process deletes the staging directory if this one is killed; after a power failure, the next call
    does. A directory that cannot be replaced, such as the working directory or a mount point, receives the
    finished entries one by one.

    Raise `StorefrontError` if `output_directory` cannot be written, or another process is staging it.
    """
    from filelock import FileLock

    target = output_directory.resolve()
    prefix = f"{TEMPORARY_PREFIX}{zlib.crc32(os.fsencode(target.name)):08x}-"
    try:
        parent = target.parent if _is_replaceable(target) else target
        parent.mkdir(parents=True, exist_ok=True)
        _delete_stale_directories(parent, prefix, output_directory)
        with _create_temporary_directory(parent, prefix) as directory, FileLock(directory / "lock"):
            (staging_directory := directory / "content").mkdir()
            yield staging_directory
            if parent == target:
                _move_entries(staging_directory, target)
            else:
                _replace_directory(staging_directory, target)
    except OSError as error:
        raise StorefrontError(f"{output_directory}: cannot be written: {describe_error(error)}.") from None


def _is_replaceable(directory: Path) -> bool:
    """Return True if `directory` is absent, or if replacing it loses nothing and strands no shell in it."""
    if not directory.exists():
        return True
    is_pinned = os.path.ismount(directory) or directory.samefile(os.curdir)
    return not is_pinned and os.access(directory.parent, os.W_OK) and not any(directory.iterdir())


def _delete_stale_directories(parent: Path, prefix: str, output_directory: Path) -> None:
    from filelock import FileLock, Timeout

    for directory in list(parent.glob(f"{prefix}*")):
        try:
            with FileLock(directory / "lock", timeout=0):
                pass
        except Timeout:
            raise StorefrontError(f"{output_directory}: another process is writing it.") from None
        except OSError:  # The cleanup process has just deleted it, or it belongs to another user.
            pass
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _create_temporary_directory(parent: Path, prefix: str) -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as directory,
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, directory],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # It must survive a signal to the parent's process group.
        ) as cleanup_process,
    ):
        try:
            yield Path(directory)
        finally:
            cleanup_process.kill()  # A forked process may hold its standard input open.


def _replace_directory(source: Path, target: Path) -> None:
    if target.exists():
        shutil.copymode(target, source)
        if os.name == "nt":  # Windows does not rename onto an empty directory.
            target.rmdir()
    source.rename(target)


def _move_entries(source: Path, target: Path) -> None:
    """Move all entries of `source` to `target`, or none after an exception."""
    with ExitStack() as rollback:
        for path in list(source.iterdir()):
            rollback.callback(path.rename(target / path.name).rename, path)
        rollback.pop_all()
