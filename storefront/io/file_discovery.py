"""Expansion of input paths into files, and staging of output directories."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from storefront.config.settings import AnyPath
from storefront.errors import ErrorHandler, StorefrontError, describe_error, raise_error
from storefront.io.skipped_media import report_skipped_media
from storefront.io.staging import create_directory_atomically

_SYSTEM_FILE_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"}


def is_system_file(name: str) -> bool:
    """Return True if `name` is that of a hidden file or of metadata that an operating system creates."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILE_NAMES


def list_directory(directory: Path, on_error: ErrorHandler) -> list[Path]:
    """Return the sorted entries of `directory` without system files, or [] after calling `on_error`."""
    try:
        return sorted(path for path in directory.iterdir() if not is_system_file(path.name))
    except OSError as error:
        on_error(StorefrontError(f"{directory}: {describe_error(error)}."))
        return []


def walk_files(
    directory: Path,
    suffixes: Collection[str] | None,
    on_error: ErrorHandler,
    ancestors: frozenset[str] = frozenset(),
) -> Iterator[Path]:
    """Recursively yield the files in `directory` whose lowercase extension is in `suffixes`, or all for None.

    Symlinks are followed. `ancestors` contains the real paths of the parent directories, to detect cycles.
    """
    if (real_path := os.path.realpath(directory)) in ancestors:
        return
    for path in list_directory(directory, on_error):
        if path.is_dir():
            yield from walk_files(path, suffixes, on_error, ancestors | {real_path})
        elif suffixes is None or path.suffix.lower() in suffixes:
            yield path


def expand_paths(
    inputs: AnyPath | Iterable[AnyPath], suffixes: Collection[str], on_error: ErrorHandler
) -> list[Path]:
    """Return the files in `inputs`, with each directory replaced by its files that match `suffixes`.

    Explicit files are not filtered. Missing paths and directories without matches are passed to `on_error`.
    A warning counts each directory's other images and videos.
    """
    files = []
    for path in as_paths(inputs):
        if path.is_dir():
            all_files = list(walk_files(path, None, on_error))
            directory_files = [file for file in all_files if file.suffix.lower() in suffixes]
            report_skipped_media(path, (file for file in all_files if file.suffix.lower() not in suffixes))
            files += directory_files
            if not directory_files:
                suffix_list = ", ".join(sorted(suffixes))
                on_error(StorefrontError(f"{path}: contains no files of a supported type ({suffix_list})."))
        elif path.exists():
            files.append(path)
        else:
            on_error(StorefrontError(f"{path}: no such file or directory."))
    return files


def stage_directory(output_directory: Path) -> AbstractContextManager[Path]:
    """Return `create_directory_atomically(output_directory)`. Raise `StorefrontError` if it has content."""
    if output_directory.exists() and (
        not output_directory.is_dir() or list_directory(output_directory, raise_error)
    ):
        raise StorefrontError(
            f"{output_directory}: exists and is not empty. Specify a new or empty directory."
        )
    return create_directory_atomically(output_directory)


def as_paths(inputs: AnyPath | Iterable[AnyPath]) -> list[Path]:
    """Return a single path or an iterable of paths as a list of `Path` objects."""
    return [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]


def format_path(path: AnyPath) -> str:
    """Return `path` as a string that can be encoded as UTF-8, with invalid bytes backslash-escaped."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")
