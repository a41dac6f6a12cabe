"""An index loaded into memory: all features in one array, and thumbnails read on demand."""

import logging
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from storefront.arrays import Array, Image, Transform
from storefront.io.file_discovery import format_path
from storefront.io.images import read_image
from storefront.retrieval.feature_extraction import EntryExtractor
from storefront.retrieval.index_file import Index, IndexedFile, IndexEntry
from storefront.runtime.thread_pool import ThreadPool

log = logging.getLogger("storefront")


class _EntryReference(NamedTuple):
    file_id: int
    entry_index: int
    file: IndexedFile

    @property
    def entry(self) -> IndexEntry:
        return self.file.entries[self.entry_index]


@dataclass(frozen=True)
class Occurrence:
    """A candidate location of a query logo in one image of a collection."""

    image_index: int
    score: float
    quad: Array
    """`(4, 2)`, in thumbnail pixels."""
    visible_fraction: float = 1.0


class Collection:
    """The entries of all files in `index`, numbered consecutively by `image_index`.

    `features` has the dtype `extractor.feature_dtype`, and `feature_offsets[image_index]` is an image's first
    row. If the index was built with another cache key, the features are recomputed from the thumbnails.
    """

    def __init__(self, index: Index, extractor: EntryExtractor, pool: ThreadPool) -> None:
        self._index, self.extractor = index, extractor
        self._references: list[_EntryReference] = []
        # Caching a bound method would create a reference cycle, which would keep all features in memory.
        self.load_thumbnail = lru_cache(200)(
            partial(_load_thumbnail, index, self._references, threading.Lock())
        )
        # The file size bounds the features' size. Pages that are never written use no physical memory.
        buffer, length = np.empty(index.path.stat().st_size, np.uint8), 0
        for file_id, file, feature_bytes in index.iter_files():
            self._references += [_EntryReference(file_id, i, file) for i in range(len(file.entries))]
            if length + len(feature_bytes) > len(buffer):  # another process has extended the index
                buffer = np.resize(buffer, 2 * (length + len(feature_bytes)))
            buffer.data[length : length + len(feature_bytes)] = feature_bytes
            length += len(feature_bytes)
        if index.header.cache_key == extractor.cache_key:
            self.features = buffer[:length].view(extractor.feature_dtype)
            feature_counts = [reference.entry.keypoint_count for reference in self._references]
        else:
            log.info(
                f"{index.path}: was built with other settings or another release. Recomputing features from "
                "its thumbnails for this run; storefront index would store them."
            )
            recomputed = pool.map(
                lambda image_index: extractor.extract_features(self.load_thumbnail(image_index)),
                range(len(self)),
            )
            self.features = np.concatenate([np.zeros(0, extractor.feature_dtype), *recomputed])
            feature_counts = list(map(len, recomputed))
        self.feature_offsets = np.cumsum([0, *feature_counts])

    def __len__(self) -> int:
        return len(self._references)

    def get_entry(self, image_index: int) -> IndexEntry:
        return self._references[image_index].entry

    def get_features(self, image_index: int) -> Array:
        return self.features[self.feature_offsets[image_index] : self.feature_offsets[image_index + 1]]

    def find_image_indices(self, feature_indices: Array) -> Array:
        """Return the `image_index` of each of these rows of `features`."""
        return np.searchsorted(self.feature_offsets, feature_indices, "right") - 1

    def get_source(self, image_index: int) -> str:
        """Return the path of the image's file, relative to the working directory if it is inside that."""
        path = self._index.resolve_path(self._references[image_index].file)
        return format_path(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)

    def get_source_transform(self, image_index: int) -> Transform:
        """Return the `(3, 3)` transform from the image's thumbnail to its photo or page."""
        return np.array([*self.get_entry(image_index).to_source_affine, 0, 0, 1]).reshape(3, 3)


def _load_thumbnail(
    index: Index, references: list[_EntryReference], lock: AbstractContextManager[Any], image_index: int
) -> Image:
    reference = references[image_index]
    with lock:
        jpeg = index.read_thumbnail(reference.file_id, reference.entry_index, reference.entry.checksum)
    return read_image(jpeg, str(index.path))
