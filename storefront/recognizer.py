"""`Recognizer`: opens a database and runs the recognition pipeline on images."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from storefront.arrays import Box, Image, Quad
from storefront.config.settings import AnyPath, ConfigOverrides, Settings, resolve_min_score
from storefront.database.archive import read_database
from storefront.enrollment.gallery_builder import build_gallery, load_or_build_gallery
from storefront.errors import UsageError
from storefront.io.images import AnyImage, as_image, read_image
from storefront.items import Database
from storefront.papers.sliding_windows import SlidingWindowPipeline
from storefront.recognition.candidates import Candidate
from storefront.recognition.frame import FULL_FRAME
from storefront.recognition.gallery import Gallery
from storefront.recognition.pipeline import Pipeline, PipelineResult
from storefront.records import Detection, round_box_and_quad
from storefront.runtime.thread_pool import ThreadPool, limit_library_threads
from storefront.unlisted.shop_names import add_shop_names, select_unlisted_names


class Recognizer:
    """Detects a database's brands, and optionally other shops. Several threads may call it at once."""

    def __init__(
        self,
        db: AnyPath | None = None,
        min_score: float | None = None,
        preset: str | ConfigOverrides | None = None,
        threads: int | None = None,
        config: AnyPath | None = None,
        regions: Sequence[Box] | None = None,
        unlisted: bool = False,
    ) -> None:
        """Open the database at the path `db`.

        `min_score` is the score threshold, from 0 to 1. `preset` and the YAML file `config` override the
        settings that the database stores. `threads` limits the thread count; the default is the CPU count.
        `regions` are the areas of each image to search, as `(x1, y1, x2, y2)` fractions from 0 to 1.
        `unlisted` also reports the shop names that match no brand; `db` is then optional.
        """
        if db is None and not unlisted:
            raise UsageError("Recognizer needs a database path as db, or unlisted=True.")
        self.unlisted = unlisted
        self.regions = _validate_regions(regions)
        limit_library_threads(threads)
        self.path = None if db is None else Path(db)
        self.thread_pool = ThreadPool(threads)
        database = Database(ConfigOverrides()) if self.path is None else read_database(self.path)
        self.config_overrides = database.config.with_overrides(preset, config)
        self.settings = self.config_overrides.resolve_settings()
        if unlisted and not (
            self.settings.enrollment.ocr_enabled and self.settings.proposals.method == "votes"
        ):
            raise UsageError(
                "Unlisted shops need OCR, which these settings disable. Use the preset fast, balanced or "
                "accurate, and leave enrolment.lettering and windows.method at their defaults."
            )
        self.min_score = resolve_min_score(min_score, self.settings.min_score)
        if self.path is None:
            gallery = build_gallery(database, self.settings, self.thread_pool)
        else:
            gallery = load_or_build_gallery(database, self.settings, self.thread_pool, str(db))
        self.pipeline = create_pipeline(gallery, self.settings, self.thread_pool)

    @property
    def brands(self) -> list[str]:
        """The names of the enrolled brands."""
        return self.pipeline.gallery.brands

    def get_brand_info(self, brand: str) -> dict[str, Any]:
        """Return the contents of the `brand.yaml` of `brand`, or an empty dictionary."""
        return self.pipeline.gallery.database.info.get(brand, {})

    def recognize(self, image: AnyImage) -> list[Detection]:
        """Return the detections that reach `min_score`, by descending score.

        `image` is a BGR or grayscale uint8 array, a PIL image, the bytes of an image file, or a path.
        """
        return select_detections(self.examine(image), self.min_score)

    def examine(
        self,
        image: AnyImage,
        regions: Sequence[Box] | None = None,
        high_resolution: bool = True,
        skipped_quads: Sequence[Quad] = (),
    ) -> PipelineResult:
        """Return the output of every pipeline stage for `image`, with no score threshold applied.

        `regions` override the recognizer's own; an empty sequence selects the entire image.
        `high_resolution=False` disables tiling and upscaling for emblems, which suits video frames.
        `skipped_quads` are signs that are already identified, on which no unlisted shop's name is read.
        """
        regions = self.regions if regions is None else _validate_regions(regions)
        result = self.pipeline(as_image(image), regions or FULL_FRAME, high_resolution)
        if self.unlisted:
            return add_shop_names(result, self.thread_pool, skipped_quads, is_video_frame=not high_resolution)
        return result

    def reload(self) -> None:
        """Re-read the database's items. Calls in progress finish with the previous ones."""
        if self.path is None:
            return
        gallery = load_or_build_gallery(
            read_database(self.path), self.settings, self.thread_pool, str(self.path), self.pipeline.gallery
        )
        self.pipeline = create_pipeline(gallery, self.settings, self.thread_pool)

    def warm_up(self) -> None:
        """Load the kernels and networks now, so that the first frame is as fast as later ones."""
        crops = self.pipeline.gallery.database.crops
        self.examine(read_image(crops[0].jpeg) if crops else np.zeros((64, 64, 3), np.uint8))
        if self.unlisted:
            self.examine(_render_warm_up_sign())


def create_pipeline(gallery: Gallery, settings: Settings, thread_pool: ThreadPool) -> Pipeline:
    """Return the pipeline that `settings.proposals.method` selects: the default one, or the paper's."""
    pipeline_class = Pipeline if settings.proposals.method == "votes" else SlidingWindowPipeline
    return pipeline_class(gallery, settings, thread_pool)


def select_detections(result: PipelineResult, min_score: float) -> list[Detection]:
    """Return the detections of `result` that reach `min_score` as public records, by descending score."""
    detections = [
        create_brand_detection(candidate, result.gallery, result.frame.size)
        for candidate in sorted(result.detections, key=lambda candidate: -candidate.score)
        if candidate.score >= min_score
    ]
    detections += [
        Detection(
            None, round(name.score, 7), *round_box_and_quad(name.quad, result.frame.size), text=name.text
        )
        for name in select_unlisted_names(result, min_score)
    ]
    return sorted(detections, key=lambda detection: -detection.score)


def create_brand_detection(candidate: Candidate, gallery: Gallery, image_size: tuple[int, int]) -> Detection:
    """Convert `candidate` to a `Detection` of its brand in `gallery`, with a copy of that brand's `info`."""
    brand = gallery.brands[candidate.brand_index]
    info = deepcopy(gallery.database.info.get(brand)) or None
    alternatives = tuple(gallery.brands[index] for index in candidate.alternative_indices) or None
    return replace(create_detection(candidate, brand, image_size), info=info, alternatives=alternatives)


def create_detection(candidate: Candidate, brand: str | None, image_size: tuple[int, int]) -> Detection:
    """Convert `candidate` to a `Detection` of `brand`, with its box clipped to `image_size`."""
    box, corners = round_box_and_quad(candidate.quad, image_size, candidate.box)
    visible_fraction = round(float(np.clip(candidate.visible_fraction, 0, 1)), 2)
    return Detection(brand, round(candidate.score, 7), box, corners, visible_fraction)


def _render_warm_up_sign() -> Image:
    """Return an image with a name on it, which runs every stage of `add_shop_names`."""
    image = np.full((160, 320, 3), 255, np.uint8)
    cv2.putText(image, "Storefront", (40, 80), cv2.FONT_HERSHEY_SIMPLEX, 1.4, (0, 0, 0), 3, cv2.LINE_AA)
    return image


def _validate_regions(regions: Sequence[Box] | None) -> list[Box]:
    for region in regions or ():
        if np.shape(region) != (4,) or not (
            0 <= region[0] < region[2] <= 1 and 0 <= region[1] < region[3] <= 1
        ):
            raise UsageError(
                "A region must be x1, y1, x2, y2 as fractions from 0 to 1, with x1 < x2 and y1 < y2; "
                f"got {region}."
            )
    return list(regions or ())
