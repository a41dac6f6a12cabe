"""Classification of missing indexed files as deleted, or as being on an unmounted drive."""

import os
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from storefront.io.file_discovery import list_directory
from storefront.retrieval.index_file import IndexedFile


def find_mount_points(paths: Iterable[Path]) -> set[bytes]:
    """Return the mount points among the ancestors of the files at `paths`."""
    directories = {directory.resolve() for directory in {path.parent for path in paths}}
    ancestors = {ancestor for directory in directories for ancestor in (directory, *directory.parents)}
    return {os.fsencode(ancestor) for ancestor in ancestors if os.path.ismount(ancestor)}


class MissingFileClassifier:
    """Treats a file as deleted only on evidence, because its thumbnail may be the only accessible copy.

    `roots` are the directories and files given to this run, and `existing_paths` the indexed files that still
    exist. `new_files` holds `(name, size, mtime_ns)` of each file that is new to the index. `mount_points`
    are those under which files have ever been indexed.
    """

    def __init__(
        self,
        roots: Collection[Path],
        existing_paths: Iterable[Path],
        new_files: Collection[tuple[str, int, int]],
        mount_points: Iterable[bytes],
    ) -> None:
        self._roots, self._new_files = roots, new_files
        self._populated_directories = {path.parent for path in existing_paths}
        former_mounts = (Path(os.fsdecode(mount)) for mount in mount_points if not os.path.ismount(mount))
        # A former mount point that still contains indexed files has become a regular directory.
        self._unmounted_directories = [
            mount
            for mount in former_mounts
            if not any(directory.is_relative_to(mount) for directory in self._populated_directories)
        ]
        self._is_empty = cache(_is_empty)

    def is_deleted(self, path: Path, file: IndexedFile) -> bool:
        """Return True if the missing `path` was deleted, or moved and so is indexed again as a new file."""
        if os.path.lexists(path):  # a dangling symlink to an unmounted drive
            return False
        if path.parent in self._populated_directories:
            return True
        if any(map(path.is_relative_to, self._unmounted_directories)):
            return False
        is_under_root = any(map(path.is_relative_to, self._roots))
        has_moved = (path.name, file.size, file.mtime_ns) in self._new_files
        # While a drive is unmounted, its mount point is an empty directory and symlinks into it dangle.
        nearest_ancestor = next((parent for parent in path.parents if os.path.lexists(parent)), path.parent)
        if self._is_empty(nearest_ancestor):
            return is_under_root and has_moved
        return is_under_root or has_moved

    def find_missing_ancestor(self, path: Path) -> Path:
        """Return the outermost ancestor of `path` that is missing or empty, or else `path` itself."""
        return next((parent for parent in reversed(path.parents) if self._is_empty(parent)), path)


def _is_empty(directory: Path) -> bool:
    """Return True if `directory` is empty, missing or unreadable."""
    return not list_directory(directory, lambda error: None)
