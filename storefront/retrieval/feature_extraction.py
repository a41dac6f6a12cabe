"""Extraction of the features and thumbnails that an index stores for a photo or a document."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from storefront.arrays import Array, Image, Transform
from storefront.config.settings import Settings
from storefront.documents.layout import detect_layout, detect_layout_by_moments
from storefront.errors import StorefrontError
from storefront.features import descriptors
from storefront.features.extractor import Extractor
from storefront.features.scale_space import ANGLE, SCALE, X, Y
from storefront.geometry import quads, warps
from storefront.io import images, pages
from storefront.io.file_types import detect_file_type
from storefront.retrieval.index_file import EntryData
from storefront.runtime import models

PHOTO_CACHE_KEY = models.CacheKey(1, ("descriptor.onnx", "visual_words.npz", "sift.npz"))
DOCUMENT_CACHE_KEY = models.CacheKey(PHOTO_CACHE_KEY.version, (*PHOTO_CACHE_KEY.models, "page_layout.onnx"))
MIN_PIXEL_COUNT = 60_000  # a smaller image is upscaled, by a factor of at most 2
THUMBNAIL_JPEG_QUALITY = 55
MAX_ANIMATION_FRAMES = 10  # indexed per animation, evenly spaced

_STORED_KEYPOINT_COLUMNS = [X, Y, SCALE, ANGLE]


class EntryExtractor:
    """Converts files to index entries with the learned descriptor: whole photos, or logos on documents."""

    oversampling_factor = 2.5  # keypoints described for each keypoint that is stored

    def __init__(self, settings: Settings, is_document_index: bool) -> None:
        self.settings, self.is_document_index = settings, is_document_index
        self.keypoint_extractor, self.visual_words = self._load_models()
        self.feature_dtype = np.dtype(
            [("descriptor", "i1", self.visual_words.shape[1]), ("keypoint", "<f2", 4), ("word", "<u2")]
        )

    def _load_models(self) -> tuple[Extractor, Array]:
        """Return the keypoint extractor, and the `(n, dimensions)` visual words for its descriptors."""
        extractor = Extractor(
            descriptors.make_learned_describer(models.load_network("descriptor")), False, 1.2
        )
        return extractor, models.load_arrays("visual_words")["words"].astype(np.float32)

    def _extract_logo_crops(self, page: Image) -> list[tuple[Image, Transform]]:
        """Return a crop of each logo on `page`, with the transform from the crop to `page`."""
        return [region.extract_crop(page, 0.4) for region in detect_layout(page).regions]

    @property
    def cache_key(self) -> str:
        """A digest of the models and settings that determine the stored entries."""
        search = self.settings.search
        common_settings = self.keypoint_extractor.is_oriented, search.megapixels, search.max_keypoints
        if not self.is_document_index:
            return PHOTO_CACHE_KEY.compute_digest(*common_settings)
        layout_settings = msgspec.to_builtins(self.settings.documents)
        layout_settings.pop("dimensions")  # applies only at search time
        return DOCUMENT_CACHE_KEY.compute_digest(*common_settings, layout_settings)

    def __call__(self, path: Path, name: str) -> Iterator[EntryData]:
        """Yield the entries of the file at `path`, which error messages call `name`."""
        file_type = detect_file_type(path)
        if file_type == "video":
            raise StorefrontError(f"{name}: is a video, which cannot be indexed. Use storefront run.")
        if self.is_document_index:
            yield from self._extract_logo_entries(path, name)
        elif file_type == "pdf":
            raise StorefrontError(f"{name}: is a PDF. Add it to a separate index, with --documents.")
        elif file_type == "image":
            image, source_size = images.read_downscaled(path, self.settings.search.megapixels * 1e6, name)
            yield self._create_photo_entry(image, source_size, None)
        else:
            with images.open_image(path, name) as pil_image:
                frame_count = 1 if file_type == "pages" else getattr(pil_image, "n_frames", 1)
            stride = math.ceil(frame_count / MAX_ANIMATION_FRAMES)
            numbered_pages = enumerate(pages.read_pages(path, name), 1)
            for page_number, page in itertools.islice(numbered_pages, 0, None, stride):
                yield self._create_photo_entry(
                    warps.to_bgr(page), (page.shape[1], page.shape[0]), page_number
                )

    def _create_photo_entry(
        self, image: Image, source_size: tuple[int, int], page_number: int | None
    ) -> EntryData:
        """`source_size` is the original `(width, height)`; `image` may already be downscaled."""
        max_pixel_count = self.settings.search.megapixels * 1e6
        image = warps.resize_image(image, warps.compute_downscale(image, max_pixel_count))
        thumbnail = warps.resize_image(image, warps.compute_downscale(image, max_pixel_count / 2))
        to_source = quads.make_scaling(
            source_size[0] / thumbnail.shape[1], source_size[1] / thumbnail.shape[0]
        )
        return self._create_entry(image, thumbnail, page_number, source_size, to_source)

    def _extract_logo_entries(self, path: Path, name: str) -> Iterator[EntryData]:
        for page_number, page in enumerate(pages.read_pages(path, name), 1):
            for crop, to_page in self._extract_logo_crops(page):
                yield self._create_entry(crop, crop, page_number, (page.shape[1], page.shape[0]), to_page)

    def _create_entry(
        self,
        image: Image,
        thumbnail: Image,
        page_number: int | None,
        source_size: tuple[int, int],
        to_source: Transform,
    ) -> EntryData:
        features = self.extract_features(image, thumbnail.shape[1] / image.shape[1])
        return EntryData(
            page=page_number,
            size=source_size,
            to_source_affine=tuple(to_source[:2].ravel().tolist()),
            keypoint_count=len(features),
            feature_bytes=features.tobytes(),
            jpeg=images.encode_jpeg(thumbnail, THUMBNAIL_JPEG_QUALITY),
        )

    def extract_features(self, image: Image, scale: float = 1.0) -> Array:
        """Return up to `search.max_keypoints` features of `image`, as an `(n,)` array of `feature_dtype`.

        They are ranked by logo probability and size. Their coordinates and sizes are multiplied by `scale`.
        """
        max_count = self.settings.search.max_keypoints
        upscale = np.clip(warps.compute_scale(image, MIN_PIXEL_COUNT), 1, 2)
        gray = warps.resize_image(warps.to_gray(image), upscale)
        detected = self.keypoint_extractor(gray, int(max_count * self.oversampling_factor))
        priorities = detected.logo_probabilities * np.sqrt(detected.keypoints[:, SCALE])
        selected = detected[np.argsort(-priorities, kind="stable")[:max_count]]
        features = np.zeros(len(selected), self.feature_dtype)
        features["descriptor"] = selected.descriptors
        features["word"] = self.find_nearest_words(selected.descriptors, 1)[:, 0]
        factor = scale / upscale
        column_factors = np.array([factor, factor, factor, 1])  # the angle is not scaled
        features["keypoint"] = selected.keypoints[:, _STORED_KEYPOINT_COLUMNS] * column_factors
        return features

    def find_nearest_words(self, vectors: Array, count: int) -> Array:
        """Return the `(n, count)` indices of the visual words nearest to `(n, dimensions)` vectors."""
        # Minimizing |v - w|² over the words w is maximizing v·w - |w|² / 2.
        similarities = vectors.astype(np.float32) @ self.visual_words.T
        similarities -= (self.visual_words**2).sum(1) / 2
        nearest = np.empty((len(vectors), count), np.int64)
        for rank in range(count):
            nearest[:, rank] = similarities.argmax(1)
            similarities[np.arange(len(vectors)), nearest[:, rank]] = -np.inf
        return nearest


class SiftEntryExtractor(EntryExtractor):
    """The variant for both retrieval papers: SIFT descriptors, and logo detection by moments."""

    oversampling_factor = 1

    def _load_models(self) -> tuple[Extractor, Array]:
        return Extractor(descriptors.describe_sift, True, 2.5), models.load_arrays("sift")["words"]

    def _extract_logo_crops(self, page: Image) -> list[tuple[Image, Transform]]:
        settings = self.settings.documents
        regions = detect_layout_by_moments(page, settings.moment_fraction).regions
        return [region.extract_crop(page, 0.05) for region in regions if region.score >= settings.min_score]


def unpack_keypoints(features: Array) -> Array:
    """Return the `(n, 6)` keypoints of stored features, with the columns of `features.scale_space`."""
    keypoints = np.zeros((len(features), 6), np.float32)
    keypoints[:, _STORED_KEYPOINT_COLUMNS] = features["keypoint"]
    return keypoints
