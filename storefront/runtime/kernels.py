"""JIT compilation of hot loops with numba, and the choice of the directory that caches the machine code."""

import logging
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.core.runtime.nrt import rtsys

_compile: Any = partial(numba.njit, nogil=True, fastmath=True, error_model="numpy")
_config: Any = numba.config


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Decorate `function` to compile on first use, cache its machine code and run without the GIL.

    numba caches beside the source file, or else in the home directory. If neither is writable and safe,
    the cache goes to a private temporary directory. If that fails too, nothing is cached.
    """
    with suppress(RuntimeError):  # numba found no writable cache directory
        dispatcher = _compile(function, cache=True)
        if _config.DISABLE_JIT or _is_safe_cache(dispatcher.stats.cache_path, function.__code__.co_filename):
            return cast(F, _enable_fast_loading(dispatcher))
    if directory := _create_temporary_cache():
        previous_directory, _config.CACHE_DIR = _config.CACHE_DIR, str(directory)
        try:
            with suppress(RuntimeError):
                dispatcher = _compile(function, cache=True)
                if Path(dispatcher.stats.cache_path).is_relative_to(directory):
                    return cast(F, _enable_fast_loading(dispatcher))
        finally:
            _config.CACHE_DIR = previous_directory
    return cast(F, _compile(function))


def _enable_fast_loading(dispatcher: Any) -> Any:
    """Patch `dispatcher` to load cached machine code without importing the compiler, and return it.

    By default numba imports the whole compiler before a cache lookup, which takes a quarter of a short
    command's run time. Cached code needs only numba's runtime; a cache miss still imports the rest.
    """

    def load_overload(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with suppress(OSError):
            return dispatcher._cache._load_overload(signature, context)

    if hasattr(getattr(dispatcher, "_cache", None), "_load_overload"):  # numba's private API
        dispatcher._cache.load_overload = load_overload
    return dispatcher


@cache
def _is_safe_cache(cache_directory: str, source_path: str) -> bool:
    """Return True if `cache_directory` is private or lies beside `source_path`.

    Cached code is executed, so it must be as trustworthy as the source. A user who can write beside the
    source file could modify the source too.
    """
    directory = Path(cache_directory).absolute()
    is_beside_source = directory.parent == Path(source_path).absolute().parent
    return is_beside_source or (_is_private(directory) and _is_private(directory.resolve()))


@cache
def _create_temporary_cache() -> Path | None:
    """Return a private per-user directory under the temporary directory, or None if there can be none."""
    with suppress(OSError):
        user_suffix = "" if sys.platform == "win32" else f"-{os.geteuid()}"
        directory = Path(tempfile.gettempdir()).resolve() / f"storefront-kernels{user_suffix}"
        directory.mkdir(0o700, exist_ok=True)
        if not directory.is_symlink() and _is_private(directory):
            return directory
    return None


def _is_private(directory: Path) -> bool:
    """Return True if no other user can write to `directory`, or replace it or any of its ancestors."""
    if sys.platform == "win32":  # the home and temporary directories are per-user on Windows
        return True
    for path in (*reversed(directory.parents), directory):
        status = path.lstat()
        is_symlink = stat.S_ISLNK(status.st_mode)  # a symlink's permission bits are ignored
        is_writable_by_others = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_symlink
        is_sticky_ancestor = status.st_mode & stat.S_ISVTX and path != directory  # such as /tmp
        if status.st_uid not in (0, os.geteuid()) or (is_writable_by_others and not is_sticky_ancestor):
            return False
    return True


class _CompilationListener(event.Listener):
    """Logs one message when the first Storefront kernel starts to compile."""

    has_logged = False

    def on_start(self, event: Any) -> None:
        dispatcher = event.data["dispatcher"]
        if not self.has_logged and dispatcher.py_func.__module__.startswith("storefront"):
            self.has_logged = True
            cache_hint = (
                "This happens once."
                if dispatcher.stats.cache_path
                else "To cache them, set NUMBA_CACHE_DIR to a directory that only you can write to."
            )
            logging.getLogger("storefront").info(f"Compiling kernels for this machine. {cache_hint}")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
