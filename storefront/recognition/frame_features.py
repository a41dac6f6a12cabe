"""The brand-independent features of a frame: its text lines, emblems and keypoints."""

from dataclasses import dataclass, replace

import numpy as np

from storefront.arrays import Array, Image, Transform, logit
from storefront.config.settings import FrameSettings
from storefront.detection.detector import PyramidLevel, Regions, build_coarser_levels, detect_regions
from storefront.features.extractor import Extractor, Features
from storefront.features.high_pass import estimate_blur, sharpen_image
from storefront.features.scale_space import SCALE, ScaleSpace, X, Y, detect_keypoints
from storefront.geometry import quads, warps
from storefront.recognition.frame import Frame, View
from storefront.runtime.thread_pool import ThreadPool

MIN_BUDGET_MEGAPIXELS = 0.25  # smaller images get the budgets of this size
MAX_DETECTOR_THREADS = 4  # the detector is the slowest stage, and the other stages wait for it
LARGE_KEYPOINT_SCALE = 6.0  # pixels; larger keypoints are so few that none is filtered out


@dataclass(frozen=True)
class ViewKeypoints:
    """The keypoints of one view, in its own coordinates, before their descriptors are computed."""

    keypoints: Array
    """`(n, 6)`, with the columns that `features.scale_space` names."""
    scale_space: ScaleSpace
    to_frame_transform: Transform

    @staticmethod
    def from_image(
        image: Image, to_frame_transform: Transform, extractor: Extractor, settings: FrameSettings
    ) -> "ViewKeypoints":
        """Detect keypoints in a view's `image`, whose pixels `to_frame_transform` maps to the frame."""
        min_scale = warps.compute_downscale(image, settings.min_keypoint_megapixels * 1e6)
        scale = max(settings.keypoint_scale, min_scale)
        gray = warps.resize_image(warps.to_gray(image), scale)
        strength = settings.sharpen_strength * (1 if settings.sharpen_always else estimate_blur(gray))
        megapixels = max(gray.size / 1e6, MIN_BUDGET_MEGAPIXELS * scale**2)
        max_count = round(settings.keypoints_per_megapixel * megapixels)
        keypoints, scale_space = detect_keypoints(
            sharpen_image(gray, strength), max_count, extractor.contrast_threshold
        )
        transform = to_frame_transform @ warps.compute_resize_transform(gray, image)
        return ViewKeypoints(keypoints, scale_space, transform)

    def remove_background(self, levels: list[PyramidLevel], min_probability: float) -> "ViewKeypoints":
        """Drop small keypoints where the detector's logo probability is below `min_probability`."""
        points = quads.project_points(self.to_frame_transform, self.keypoints[:, [X, Y]])
        logits = np.max([level.sample_logo_logits(points) for level in levels], 0)
        keep_mask = (logits > logit(min_probability)) | (self.keypoints[:, SCALE] > LARGE_KEYPOINT_SCALE)
        return replace(self, keypoints=self.keypoints[keep_mask])

    def compute_descriptors(self, extractor: Extractor, min_probability: float) -> Features:
        """Return the features whose logo probability reaches `min_probability`, in frame coordinates."""
        features = extractor.describe_keypoints(self.keypoints, self.scale_space)
        features = features[features.logo_probabilities >= min_probability]
        keypoints = features.keypoints
        keypoints[:, [X, Y]] = quads.project_points(self.to_frame_transform, keypoints[:, [X, Y]])
        keypoints[:, SCALE] *= self.to_frame_transform[0, 0]
        return features


@dataclass(frozen=True)
class FrameFeatures:
    """The result of `extract_frame_features`."""

    regions: Regions
    view_keypoints: list[ViewKeypoints]
    tile_features: list[Features]
    """A tile's descriptors are computed immediately, so that its scale space can be freed."""
    megapixels: float
    """The total searched area after scaling. Budgets grow with it."""

    def describe_keypoints(self, extractor: Extractor, settings: FrameSettings) -> Features:
        """Return the keypoints and descriptors of all views and tiles, in frame coordinates."""
        view_features = [
            keypoints.compute_descriptors(extractor, settings.min_logo_probability)
            for keypoints in self.view_keypoints
        ]
        return Features.concatenate(view_features + self.tile_features)


def extract_frame_features(
    frame: Frame,
    extractor: Extractor | None,
    settings: FrameSettings,
    thread_pool: ThreadPool,
    use_tiles: bool,
) -> FrameFeatures:
    """Detect the regions of `frame`, and its keypoints unless `extractor` is None.

    With `use_tiles`, a downscaled frame is also searched in higher-resolution tiles.
    """

    def process_view(view: View) -> tuple[Regions, ViewKeypoints | None]:
        return _process_view(frame, view, extractor, settings, thread_pool)

    def process_tile(tile: View) -> tuple[Regions, Features | None]:
        regions, keypoints = process_view(tile)
        if extractor is None or keypoints is None:
            return regions, None
        return regions, keypoints.compute_descriptors(extractor, settings.min_logo_probability)

    views = frame.get_base_views()
    view_results = [process_view(view) for view in views]
    regions = sum((view_regions for view_regions, _ in view_results), Regions())
    tiles = frame.select_tiles(regions.lines, settings) if use_tiles else []
    tile_results = thread_pool.map(process_tile, tiles)
    if len(views + tiles) != 1:
        regions = sum((tile_regions for tile_regions, _ in tile_results), regions).suppress_duplicates()
    return FrameFeatures(
        regions,
        [keypoints for _, keypoints in view_results if keypoints is not None],
        [features for _, features in tile_results if features is not None],
        max(sum(view.megapixels for view in views + tiles), MIN_BUDGET_MEGAPIXELS),
    )


def _process_view(
    frame: Frame, view: View, extractor: Extractor | None, settings: FrameSettings, thread_pool: ThreadPool
) -> tuple[Regions, ViewKeypoints | None]:
    """Run the detector on `view`; then decode its regions and detect keypoints concurrently."""
    image, to_frame_transform = view.extract_image(frame.image)
    detector_input = warps.resize_image(image, settings.detector_scale)
    input_transform = to_frame_transform @ warps.compute_resize_transform(detector_input, image)
    thread_count = 1 if view.is_tile else min(thread_pool.available_thread_count, MAX_DETECTOR_THREADS)
    finest_level = PyramidLevel.from_image(detector_input, input_transform, thread_count)

    def detect_view_regions() -> tuple[Regions, list[PyramidLevel]]:
        levels = [finest_level]
        if not view.is_tile:
            levels += build_coarser_levels(detector_input, input_transform)
        return detect_regions(levels, settings.binarization_threshold_count).suppress_duplicates(), levels

    def detect_view_keypoints() -> ViewKeypoints | None:
        return ViewKeypoints.from_image(image, to_frame_transform, extractor, settings) if extractor else None

    detector_output, keypoints = thread_pool.run_pair(detect_view_regions, detect_view_keypoints)
    regions, levels = detector_output
    if keypoints is None:
        return regions, None
    return regions, keypoints.remove_background(levels, settings.min_region_probability)
