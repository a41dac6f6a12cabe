"""Liu and Chen's method: a k-d tree for each crop, scored by the fraction of it that one window matches."""

from functools import partial

import numpy as np

from storefront.arrays import Array, Box
from storefront.features.descriptors import QUANTIZATION_SCALE
from storefront.features.extractor import Features
from storefront.features.scale_space import SCALE, X, Y
from storefront.geometry import quads
from storefront.recognition.candidates import Candidate
from storefront.recognition.frame import Frame
from storefront.recognition.frame_features import ViewKeypoints
from storefront.recognition.pipeline import Pipeline, PipelineResult
from storefront.recognition.timing import StageTimer
from storefront.runtime.kernels import kernel

MIN_MATCH_COUNT = 3
NEIGHBOR_COUNT = 4
DUPLICATE_DISTANCE = 6  # logo pixels; neighbors within this distance are one feature in two views
STEPS_PER_WINDOW = 4  # window positions per window width, and per window height


class SlidingWindowPipeline(Pipeline):
    """The paper's pipeline. It uses no OCR and no tiles, and ignores stored false alarms."""

    def process_frame(self, frame: Frame, use_ocr: bool, use_tiles: bool) -> PipelineResult:
        """Return the best window of each brand in `frame`. `use_ocr` and `use_tiles` have no effect."""
        timer = StageTimer()
        with timer.measure_stage("keypoints"):
            features = self._extract_features(frame)
        with timer.measure_stage("windows"):
            crop_indices = range(len(self.gallery.forests))
            windows = self.thread_pool.map(
                partial(self._find_primary_window, features, frame.size), crop_indices
            )
            best_by_brand: dict[int, Candidate] = {}
            for window in sorted(filter(None, windows), key=lambda window: -window.score):
                best_by_brand.setdefault(window.brand_index, window)
        detections = list(best_by_brand.values())
        return PipelineResult(
            frame=frame,
            gallery=self.gallery,
            keypoint_features=features,
            candidates=detections,
            detections=detections,
            stage_ms=timer.stage_ms,
        )

    def _extract_features(self, frame: Frame) -> Features:
        settings, view_features = self.settings.frame, []
        for view in frame.get_base_views():
            image, to_frame_transform = view.extract_image(frame.image)
            keypoints = ViewKeypoints.from_image(image, to_frame_transform, self.extractor, settings)
            view_features.append(keypoints.compute_descriptors(self.extractor, settings.min_logo_probability))
        return Features.concatenate(view_features)

    def _find_primary_window(
        self, features: Features, image_size: tuple[int, int], crop_index: int
    ) -> Candidate | None:
        """Return the window with the most matches of one crop, or None if the crop has too few matches."""
        gallery = self.gallery
        start, end = gallery.keypoint_offsets[crop_index : crop_index + 2]
        anchors = gallery.anchors[start:end].astype(np.float32)
        if len(anchors) < MIN_MATCH_COUNT:
            return None
        frame_indices, anchor_indices = self._match_features(features, crop_index, anchors[:, :2])
        if len(frame_indices) < MIN_MATCH_COUNT:
            return None
        keypoints = features.keypoints[frame_indices]
        if self.settings.proposals.method == "sliding":
            logo_size = gallery.get_logo_size(crop_index)
            match_count, box = _find_best_window(keypoints, anchors[anchor_indices], logo_size, image_size)
        else:
            match_count, box = len(frame_indices), quads.compute_bounds(keypoints[:, [X, Y]])
        return Candidate(
            brand_index=int(gallery.crop_to_brand[crop_index]),
            score=match_count / len(anchors),
            quad=quads.make_rectangle(*box),
            crop_index=crop_index,
            reasons=(("matches", match_count),),
        )

    def _match_features(self, features: Features, crop_index: int, positions: Array) -> tuple[Array, Array]:
        """Return the indices of the frame's features and of the crop's that pass the ratio test, pairwise.

        `positions` is `(n, 2)`: the crop's keypoints in logo coordinates.
        """
        settings = self.settings.proposals
        neighbors, squared_distances = self.gallery.forests[crop_index].find_neighbors(
            features.descriptors, NEIGHBOR_COUNT, settings.max_leaves
        )
        is_distinct = np.abs(positions[neighbors] - positions[neighbors[:, :1]]).max(2) > DUPLICATE_DISTANCE
        is_distinct[:, -1] = True
        nearest = squared_distances[:, 0]
        second_nearest = squared_distances[np.arange(len(neighbors)), is_distinct.argmax(1)]
        is_accepted = nearest < settings.ratio_threshold**2 * second_nearest
        is_accepted &= nearest < (settings.max_distance * QUANTIZATION_SCALE) ** 2
        ranked_indices = np.flatnonzero(is_accepted)[np.argsort(nearest[is_accepted], kind="stable")]
        # Each feature of the crop counts once; otherwise a brick wall would match one a thousand times.
        anchor_indices, first_indices = np.unique(neighbors[ranked_indices, 0], return_index=True)
        return ranked_indices[first_indices], anchor_indices


def _find_best_window(
    keypoints: Array, anchors: Array, logo_size: tuple[int, int], image_size: tuple[int, int]
) -> tuple[int, Box]:
    """Return the highest match count of any window, and that window's box.

    The paper does not specify the window size. Here each match implies a logo size, and counts in the
    windows within half an octave of it.
    """
    width, height = logo_size
    xx, xy, yx, yy = anchors[:, 2:].T
    implied_sides = np.sqrt(np.abs(xx * yy - xy * yx) * width * height) * keypoints[:, SCALE]
    size_levels = np.rint(np.log2(implied_sides) * 2)
    points = np.ascontiguousarray(keypoints[:, [X, Y]])
    match_count, x1, y1, x2, y2 = max(
        find_densest_window(
            points[np.abs(size_levels - level) <= 1], width / height, *image_size, 2 ** (level / 2)
        )
        for level in np.unique(size_levels).tolist()
    )
    return match_count, (x1, y1, x2, y2)


@kernel
def find_densest_window(
    points: Array, aspect_ratio: float, image_width: int, image_height: int, side: float
) -> tuple[int, float, float, float, float]:
    """Return `(count, x1, y1, x2, y2)` of the window that contains the most `(n, 2)` `points` (equation 1).

    Every window has `aspect_ratio` and the area `side**2`.
    """
    stride_x = side * np.sqrt(aspect_ratio) / STEPS_PER_WINDOW
    stride_y = side / np.sqrt(aspect_ratio) / STEPS_PER_WINDOW
    counts = np.zeros((int(image_height / stride_y) + 1, int(image_width / stride_x) + 1), np.int32)
    max_count, best_row, best_column = 0, 0, 0
    for index in range(len(points)):
        last_row = min(int(points[index, 1] / stride_y), len(counts) - 1)
        last_column = min(int(points[index, 0] / stride_x), counts.shape[1] - 1)
        for row in range(max(last_row - STEPS_PER_WINDOW + 1, 0), last_row + 1):
            for column in range(max(last_column - STEPS_PER_WINDOW + 1, 0), last_column + 1):
                counts[row, column] += 1
                if counts[row, column] > max_count:
                    max_count, best_row, best_column = counts[row, column], row, column
    return (
        max_count,
        best_column * stride_x,
        best_row * stride_y,
        (best_column + STEPS_PER_WINDOW) * stride_x,
        (best_row + STEPS_PER_WINDOW) * stride_y,
    )
