"""`storefront index`: incremental creation and update of an index."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from storefront.config.settings import AnyPath, ConfigOverrides
from storefront.errors import ErrorHandler, StorefrontError, UsageError, describe_error, raise_error
from storefront.io import file_discovery, images, pages, video
from storefront.io.locking import has_content
from storefront.records import ProgressCallback, ignore_progress
from storefront.retrieval.feature_extraction import EntryExtractor
from storefront.retrieval.index_file import EntryData, Index, IndexedFile, IndexHeader
from storefront.retrieval.methods import create_entry_extractor
from storefront.retrieval.missing_files import MissingFileClassifier, find_mount_points
from storefront.runner.cluster import FileProcessor, Spread, process_file, process_on_cluster
from storefront.runtime.thread_pool import ThreadPool, limit_library_threads

COMMIT_INTERVAL = 1.0  # seconds; the maximum amount of work that is lost if the process is killed

log = logging.getLogger("storefront")


class _StoredFile(NamedTuple):
    file_id: int
    file: IndexedFile


class _InputFile(NamedTuple):
    path: Path
    size: int
    mtime_ns: int


# Both are keyed by the result of `Index.encode_path`.
_StoredFiles = dict[bytes, _StoredFile]
_InputFiles = dict[bytes, _InputFile]


@dataclass
class IndexChanges:
    """The numbers of files that one call of `build_index` added, changed, removed and left unchanged."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    unchanged: int = 0


def build_index(
    photos: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    documents: bool = False,
    preset: str | None = None,
    config: AnyPath | None = None,
    *,
    forget: AnyPath | Iterable[AnyPath] = (),
    threads: int | None = None,
    spread: Spread | None = None,
    progress: ProgressCallback = ignore_progress,
    on_error: ErrorHandler = raise_error,
) -> IndexChanges:
    """Create or update the index `output` from `photos` (files or directories), and return the file counts.

    New and modified files are indexed. Deleted files, and the files and directories in `forget`, are removed.
    Other files from earlier runs are kept, also if their drive is unmounted. With `documents`, the logos on
    each page are indexed instead of whole images. `preset` and the YAML file `config` select the settings.
    `threads` limits the thread count, and `spread` distributes the files over worker processes. `progress`
    receives the number of finished files and the total, and `on_error` each per-file error.
    """
    limit_library_threads(threads)
    roots, excluded_roots = file_discovery.as_paths(photos), file_discovery.as_paths(forget)
    if not roots and not excluded_roots:
        raise UsageError("Specify the photos to index, or a directory to forget.")
    paths_by_root = {root: _list_indexable_files(root, documents, on_error) for root in roots}
    paths = [
        path for group in paths_by_root.values() for path in group if not _is_under(path, excluded_roots)
    ]
    if not paths and not has_content(Path(output)):
        raise StorefrontError(f"{output}: not created, as there is nothing to index.")
    initial_overrides = ConfigOverrides().with_overrides(preset, config)
    initial_key = create_entry_extractor(initial_overrides.resolve_settings(), documents).cache_key
    with Index.open_for_writing(
        Path(output), IndexHeader(initial_overrides, documents, initial_key)
    ) as index:
        if roots and index.header.is_document_index != documents:
            content, action = ("photos", "Omit") if documents else ("documents", "Add")
            raise UsageError(
                f"{output}: is an index of {content}. {action} --documents, or choose another name."
            )
        overrides = index.header.config_overrides.with_overrides(preset, config)
        extractor = create_entry_extractor(overrides.resolve_settings(), index.header.is_document_index)
        stored_files = {
            index.encode_path(index.resolve_path(file)): _StoredFile(file_id, file)
            for file_id, file, _ in index.iter_files()
        }
        input_files = _read_file_stats(index, paths, on_error)

        removed_keys = _find_excluded_files(index, stored_files, excluded_roots, on_error)
        nonempty_roots = [root for root in roots if paths_by_root[root]]
        removed_keys |= _find_deleted_files(index, stored_files, input_files, nonempty_roots, removed_keys)
        for key in removed_keys:
            index.remove_file(stored_files.pop(key).file_id)

        is_stale = extractor.cache_key != index.header.cache_key
        if is_stale:
            log.info(f"{output}: was built with other settings or another release. Recomputing all features.")
        stored_files = _migrate_files(index, stored_files, extractor if is_stale else None)
        mount_points = tuple(sorted({*index.header.mount_points, *find_mount_points(paths)}))
        index.commit_changes(
            config_overrides=overrides, cache_key=extractor.cache_key, mount_points=mount_points
        )

        pending_files = {
            key: input_file
            for key, input_file in input_files.items()
            if _is_outdated(stored_files.get(key), input_file)
        }
        changes = IndexChanges(removed=len(removed_keys), unchanged=len(input_files) - len(pending_files))
        pending_paths = [input_file.path for input_file in pending_files.values()]
        results = _extract_entries(pending_paths, extractor, overrides, threads, spread)
        last_commit_time = time.monotonic()
        for done_count, (entries, key) in enumerate(zip(results, pending_files, strict=True), 1):
            if entries and isinstance(entries[-1], StorefrontError):
                on_error(entries[-1])  # the file's stored entries are kept, and the next run retries it
            else:
                if key in stored_files:
                    index.remove_file(stored_files[key].file_id)
                    changes.changed += 1
                else:
                    changes.added += 1
                valid_entries = [entry for entry in entries if isinstance(entry, EntryData)]
                index.add_file(key, pending_files[key].size, pending_files[key].mtime_ns, valid_entries)
            if time.monotonic() - last_commit_time > COMMIT_INTERVAL:
                index.commit_changes()
                last_commit_time = time.monotonic()
            progress(done_count, len(pending_files))
        index.commit_changes()
    return changes


def _list_indexable_files(root: Path, is_document_index: bool, on_error: ErrorHandler) -> list[Path]:
    """Return the supported files under `root`, and report the number of skipped videos and PDFs."""
    suffixes = pages.SUFFIXES if is_document_index else images.SUFFIXES
    media_paths = file_discovery.expand_paths(root, pages.SUFFIXES | video.SUFFIXES, on_error)
    indexable_paths = [path for path in media_paths if path == root or path.suffix.lower() in suffixes]
    if skipped_count := len(media_paths) - len(indexable_paths):
        file_types = "videos" if is_document_index else "videos or PDFs (for those, use --documents)"
        message = f"{root}: an index takes no {file_types}. Files skipped: {skipped_count}."
        if indexable_paths:
            log.info(message)
        else:
            on_error(StorefrontError(message))
    return indexable_paths


def _is_under(path: Path, roots: list[Path]) -> bool:
    return any((path.parent.resolve() / path.name).is_relative_to(root.resolve()) for root in roots)


def _is_outdated(stored: _StoredFile | None, input_file: _InputFile) -> bool:
    return stored is None or (stored.file.size, stored.file.mtime_ns) != (
        input_file.size,
        input_file.mtime_ns,
    )


def _read_file_stats(index: Index, paths: list[Path], on_error: ErrorHandler) -> _InputFiles:
    input_files = {}
    for path in paths:
        try:
            stat = path.stat()
        except OSError as error:
            on_error(StorefrontError(f"{path}: {describe_error(error)}."))
        else:
            input_files[index.encode_path(path)] = _InputFile(path, stat.st_size, stat.st_mtime_ns)
    return input_files


def _find_excluded_files(
    index: Index, stored_files: _StoredFiles, excluded_roots: list[Path], on_error: ErrorHandler
) -> set[bytes]:
    """Return the keys of the stored files under `excluded_roots`. A root without any is an error."""
    excluded_keys: set[bytes] = set()
    for root in excluded_roots:
        keys = {
            key for key, stored in stored_files.items() if _is_under(index.resolve_path(stored.file), [root])
        }
        if not keys:
            on_error(StorefrontError(f"{root}: {index.path} contains no files from this path."))
        excluded_keys |= keys
    return excluded_keys


def _find_deleted_files(
    index: Index,
    stored_files: _StoredFiles,
    input_files: _InputFiles,
    roots: list[Path],
    excluded_keys: set[bytes],
) -> set[bytes]:
    """Return the keys of the stored files that were deleted, and warn of those that are only inaccessible."""
    paths = {
        key: index.resolve_path(stored.file)
        for key, stored in stored_files.items()
        if key not in excluded_keys
    }
    missing_keys = {key for key, path in paths.items() if key not in input_files and not os.path.exists(path)}
    if not missing_keys:
        return set()
    classifier = MissingFileClassifier(
        roots=[root.resolve() for root in roots],
        existing_paths=(path for key, path in paths.items() if key not in missing_keys),
        new_files={
            (file.path.name, file.size, file.mtime_ns)
            for key, file in input_files.items()
            if key not in stored_files
        },
        mount_points=index.header.mount_points,
    )
    deleted_keys = {key for key in missing_keys if classifier.is_deleted(paths[key], stored_files[key].file)}
    file_counts = Counter(classifier.find_missing_ancestor(paths[key]) for key in missing_keys - deleted_keys)
    for ancestor, file_count in sorted(file_counts.items()):
        noun = "file" if file_count == 1 else "files"
        log.warning(
            f"{ancestor}: is absent or empty, so the index keeps its {file_count} {noun}. "
            "Use --forget to remove this path from the index."
        )
    return deleted_keys


def _extract_entries(
    paths: list[Path],
    extractor: EntryExtractor,
    overrides: ConfigOverrides,
    thread_count: int | None,
    spread: Spread | None,
) -> Iterator[list[EntryData | StorefrontError]]:
    """Yield each file's entries, in order. If a file fails, the last element of its list is the error."""
    if spread and paths:
        create_processor = partial(_create_worker_processor, overrides, extractor.is_document_index)
        return process_on_cluster(spread, create_processor, None, paths)
    return ThreadPool(thread_count).map_lazily(
        lambda path: list(process_file(extractor, path, file_discovery.format_path(path))), paths
    )


def _migrate_files(
    index: Index, stored_files: _StoredFiles, new_extractor: EntryExtractor | None
) -> _StoredFiles:
    """Rewrite all files if a relative path has changed or `new_extractor` is given. Return the stored files.

    New features are computed from the thumbnails, so that the index is consistent immediately, also for
    unmounted drives. The mtimes are then set to 0, so that accessible files are reindexed from the originals.
    """
    if new_extractor is None and all(key == stored.file.path for key, stored in stored_files.items()):
        return stored_files
    old_features = {} if new_extractor else {file_id: data for file_id, _, data in index.iter_files()}
    for key, (file_id, file) in stored_files.items():
        entries = []
        for entry_index, entry in enumerate(file.entries):
            jpeg = index.read_thumbnail(file_id, entry_index, entry.checksum)
            if new_extractor:
                features = new_extractor.extract_features(images.read_image(jpeg))
                keypoint_count, feature_bytes = len(features), features.tobytes()
            else:  # a file's features are stored concatenated, so its first entry can carry all of them
                keypoint_count = entry.keypoint_count
                feature_bytes = old_features[file_id] if entry_index == 0 else b""
            entries.append(
                EntryData(entry.page, entry.size, entry.to_source_affine, keypoint_count, feature_bytes, jpeg)
            )
        index.add_file(key, file.size, 0 if new_extractor else file.mtime_ns, entries)
        index.remove_file(file_id)
    index.commit_changes(cache_key=new_extractor.cache_key if new_extractor else index.header.cache_key)
    return {file.path: _StoredFile(file_id, file) for file_id, file, _ in index.iter_files()}


def _create_worker_processor(
    overrides: ConfigOverrides, is_document_index: bool, db: Path | None, thread_count: int
) -> FileProcessor[EntryData]:
    limit_library_threads(thread_count)
    return create_entry_extractor(overrides.resolve_settings(), is_document_index)
