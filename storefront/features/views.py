"""Features of simulated viewpoints of a logo, mapped to logo coordinates (Morel and Yu's ASIFT)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from storefront.arrays import Array, Image, Transform
from storefront.features.descriptors import QUANTIZATION_SCALE
from storefront.features.extractor import Extractor
from storefront.features.scale_space import ANGLE, SCALE, detect_keypoints
from storefront.geometry import quads, warps
from storefront.runtime.kernels import kernel
from storefront.runtime.thread_pool import SINGLE_THREAD, ThreadPool

VIEW_MARGIN = 8  # pixels around the logo in each view
MAX_KEYPOINTS_PER_VIEW = 400
DUPLICATE_COSINE = 0.94  # above it, two descriptors at the same position are duplicates

ANCHOR_X, ANCHOR_Y, ANCHOR_A, ANCHOR_B, ANCHOR_C, ANCHOR_D = range(6)
"""The columns of an anchor: its position on the logo, then the matrix `[[A, B], [C, D]]` from logo
coordinates to the keypoint's frame."""


@dataclass(frozen=True)
class ViewFeatures:
    descriptors: Array
    """`(n, dimensions)` int8."""
    anchors: Array
    """`(n, 6)` float16, with the `ANCHOR_` columns."""


def make_view_transforms(
    stretches: Sequence[float], shears: Sequence[float], rolls: Sequence[float]
) -> list[Transform]:
    """Return a transform for each pair of horizontal stretch and shear, then one for each roll in degrees."""
    tilts = [
        quads.make_shear(slope) @ quads.make_scaling(stretch, 1) for stretch in stretches for slope in shears
    ]
    return tilts + [quads.make_rotation(roll) for roll in rolls]


def extract_view_features(
    image: Image,
    to_logo: Transform,
    logo_size: tuple[int, int],
    views: Sequence[Transform],
    extractor: Extractor,
    view_side: float,
    max_count: int,
    pool: ThreadPool = SINGLE_THREAD,
) -> ViewFeatures:
    """Return the best `max_count` distinct features of the logo in `image` over all `views`.

    `to_logo` maps `image` to an upright logo of the `(width, height)` `logo_size`. A frontal view has an
    area of `view_side**2` pixels.
    """
    logo_quad, gray = quads.make_rectangle(0, 0, *logo_size), warps.to_gray(image)

    def extract_view(index: int) -> tuple[Array, Array, Array]:
        # The scale varies slightly, so that the views also sample the scales between two levels.
        scale = view_side / np.sqrt(logo_size[0] * logo_size[1]) * 2 ** (-(index % 3) / 9)
        logo_to_view = quads.make_scaling(scale) @ views[index]
        x1, y1, x2, y2 = quads.compute_bounds(quads.project_points(logo_to_view, logo_quad))
        logo_to_view = quads.make_translation(VIEW_MARGIN - x1, VIEW_MARGIN - y1) @ logo_to_view
        view_size = int(x2 - x1) + 2 * VIEW_MARGIN, int(y2 - y1) + 2 * VIEW_MARGIN
        view_image = warps.warp_image(gray, logo_to_view @ to_logo, view_size)
        keypoints, scale_space = detect_keypoints(
            view_image, MAX_KEYPOINTS_PER_VIEW, extractor.contrast_threshold
        )
        view_to_logo = quads.invert_transform(logo_to_view)
        positions = quads.project_points(view_to_logo, keypoints[:, :2])
        is_on_logo = ((positions > -2) & (positions < np.add(logo_size, 2))).all(1)
        features = extractor.describe_keypoints(keypoints[is_on_logo], scale_space)
        positions = quads.project_points(view_to_logo, features.keypoints[:, :2])
        angles, scales = features.keypoints[:, ANGLE], features.keypoints[:, SCALE]
        cos, sin = np.cos(angles) / scales, np.sin(angles) / scales
        frames = np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2) @ logo_to_view[:2, :2]
        # Large keypoints rank higher, because only they are detected on a small sign.
        priorities = features.logo_probabilities * np.sqrt(scales)
        return features.descriptors, np.column_stack([positions, frames.reshape(-1, 4)]), priorities

    view_results = pool.map(extract_view, range(len(views)))
    descriptors, anchors, priorities = map(np.concatenate, zip(*view_results, strict=True))
    order = np.argsort(-priorities, kind="stable")
    descriptors, anchors = descriptors[order], anchors[order].astype(np.float32)
    min_squared_distance = 2 * (1 - DUPLICATE_COSINE) * QUANTIZATION_SCALE**2
    rows = select_distinct_features(descriptors.astype(np.float32), anchors, min_squared_distance, max_count)
    return ViewFeatures(descriptors[rows], anchors[rows].astype(np.float16))


@kernel
def select_distinct_features(
    descriptors: Array, anchors: Array, min_squared_distance: float, max_count: int
) -> Array:
    """Return the indices of the first `max_count` features that do not duplicate an earlier selected one.

    Two features are duplicates if their `(n, 6)` `anchors` are under 4 pixels apart (L1) and the squared
    distance of their `(n, dimensions)` `descriptors` is under `min_squared_distance`.
    """
    selected, count = np.empty(max_count, np.int64), 0
    for i in range(len(descriptors)):
        is_duplicate = False
        for j in selected[:count]:
            dx, dy = anchors[j, ANCHOR_X] - anchors[i, ANCHOR_X], anchors[j, ANCHOR_Y] - anchors[i, ANCHOR_Y]
            if abs(dx) + abs(dy) < 4:
                squared_distance = np.float32(0)
                for d in range(descriptors.shape[1]):
                    squared_distance += (descriptors[j, d] - descriptors[i, d]) ** 2
                is_duplicate |= squared_distance < min_squared_distance
        if not is_duplicate and count < max_count:
            selected[count] = i
            count += 1
    return selected[:count]
