"""`Searcher`: queries against an open index."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import cv2
import numpy as np

from storefront.arrays import Image
from storefront.config.settings import AnyPath, resolve_min_score
from storefront.documents.layout import CROP_SIDE, select_layout_detector
from storefront.errors import StorefrontError, UsageError
from storefront.geometry import overlaps, quads, warps
from storefront.io import pages
from storefront.io.file_discovery import format_path
from storefront.io.images import AnyImage, as_image
from storefront.records import Detection, Hit, round_box_and_quad
from storefront.retrieval.collection import Collection, Occurrence
from storefront.retrieval.index_file import Index
from storefront.retrieval.methods import create_entry_extractor, create_search_function
from storefront.runtime.thread_pool import ThreadPool, limit_library_threads

MAX_QUERY_PIXEL_COUNT = 400**2


class Searcher:
    """Searches the index file at `index`, which stays open until `close` or the end of a `with` block.

    `min_score` overrides the score threshold, `preset` and the YAML file `config` override the index's
    settings, and `threads` limits the thread count.
    """

    def __init__(
        self,
        index: AnyPath,
        min_score: float | None = None,
        preset: str | None = None,
        threads: int | None = None,
        config: AnyPath | None = None,
    ) -> None:
        limit_library_threads(threads)
        self._index = Index.open(Path(index))
        self.thread_pool, self._is_open = ThreadPool(threads), True
        header = self._index.header
        self._settings = header.config_overrides.with_overrides(preset, config).resolve_settings()
        extractor = create_entry_extractor(self._settings, header.is_document_index)
        self._collection = Collection(self._index, extractor, self.thread_pool)
        self._find_occurrences, default_min_score = create_search_function(self._collection, self.thread_pool)
        self.min_score = resolve_min_score(min_score, default_min_score)

    def __enter__(self) -> "Searcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the index file and release the features in memory."""
        if self._is_open:
            self._is_open = False
            self._index.close()
            del self._collection, self._find_occurrences

    def _check_open(self) -> None:
        if not self._is_open:
            raise UsageError(f"{self._index.path}: this Searcher is closed. Create a new one.")

    def search(self, logo: AnyImage, top: int | None = None) -> list[Hit]:
        """Return a `Hit` for each photo or page that matches the image `logo`, by descending score.

        With `top`, return the best `top` candidates regardless of `min_score`; 0 returns all of them.
        """
        if top is not None and top < 0:
            raise UsageError(f"`top` must be 0 or more; got {top}.")
        query_image, collection = self.load_query(logo), self._collection
        query_name = format_path(logo) if isinstance(logo, str | PathLike) else "array"
        occurrences_by_page: dict[tuple[str, int | None], list[Occurrence]] = {}
        for occurrence in self._find_occurrences(query_image):
            image_index = occurrence.image_index
            source_quad = quads.project_points(collection.get_source_transform(image_index), occurrence.quad)
            key = collection.get_source(image_index), collection.get_entry(image_index).page
            occurrences_by_page.setdefault(key, []).append(replace(occurrence, quad=source_quad))
        hits = [
            self._create_hit(query_name, source, page, occurrences)
            for (source, page), occurrences in occurrences_by_page.items()
        ]
        hits.sort(key=lambda hit: (-hit.score, hit.source))
        return [hit for hit in hits if hit.match] if top is None else hits[: top or None]

    def load_query(self, logo: AnyImage) -> Image:
        """Return `logo` as a BGR image. For a document index, a page is cropped to its best logo."""
        self._check_open()
        is_document_index = self._collection.extractor.is_document_index
        path = Path(logo) if isinstance(logo, str | PathLike) else None
        is_pdf = is_document_index and path is not None and pages.is_pdf(path)
        image = next(pages.read_pages(path)) if is_document_index and path else as_image(logo)
        if is_pdf or (is_document_index and _is_page(image)):
            regions = select_layout_detector(self._settings.documents)(image).regions
            if regions:
                return regions[0].extract_crop(image, 0.03, 2 * CROP_SIDE)[0]
            raise StorefrontError(
                f"{path or 'The query'}: no logo was found on its first page. Search with a crop of the logo."
            )
        return warps.to_bgr(warps.resize_image(image, warps.compute_downscale(image, MAX_QUERY_PIXEL_COUNT)))

    def load_thumbnail(self, hit: Hit) -> tuple[Image, list[Detection]]:
        """Return the stored thumbnail of `hit`, and `hit.places` in thumbnail pixels."""
        self._check_open()
        thumbnail = self._collection.load_thumbnail(hit.image_index)
        to_thumbnail = np.linalg.inv(self._collection.get_source_transform(hit.image_index))
        size = thumbnail.shape[1], thumbnail.shape[0]
        detections = []
        for detection in hit.places:
            quad = quads.project_points(to_thumbnail, np.array(detection.quad))
            detections.append(Detection(None, detection.score, *round_box_and_quad(quad, size)))
        return thumbnail, detections

    def _create_hit(
        self, query_name: str, source: str, page: int | None, occurrences: list[Occurrence]
    ) -> Hit:
        """Keep the best occurrence, and those that reach `min_score` and do not overlap a better one."""
        best, *others = sorted(occurrences, key=lambda occurrence: -occurrence.score)
        kept = [best]
        for occurrence in others:
            if occurrence.score >= self.min_score and all(
                overlaps.compute_overlap(occurrence.quad, other.quad) < 0.4 for other in kept
            ):
                kept.append(occurrence)
        size = self._collection.get_entry(best.image_index).size
        detections = [
            Detection(
                None,
                round(occurrence.score, 7),
                *round_box_and_quad(occurrence.quad, size),
                round(occurrence.visible_fraction, 2),
            )
            for occurrence in kept
        ]
        return Hit(
            query=query_name,
            source=source,
            page=page,
            score=detections[0].score,
            match=best.score >= self.min_score,
            box=detections[0].box,
            places=detections,
            image_index=best.image_index,
        )


def _is_page(image: Image) -> bool:
    """Return True if `image` is large, has a paper's aspect ratio, and has sparse or fragmented ink."""
    short_side, long_side = sorted(image.shape[:2])
    resized = warps.resize_image(warps.to_gray(image), 600 / long_side)
    ink_mask = (resized < 0.75 * np.median(resized)).astype(np.uint8)
    label_count, _ = cv2.connectedComponents(ink_mask)
    return bool(
        short_side >= 550
        and 1.15 < long_side / short_side < 1.9
        and ink_mask.mean() < 0.25
        and (label_count > 40 or ink_mask.mean() < 0.02)
    )
