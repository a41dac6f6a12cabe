"""Motion estimation between frames, on grayscale thumbnails."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from storefront.arrays import Array, Image, Quad
from storefront.features.high_pass import estimate_blur
from storefront.geometry import quads, warps

THUMBNAIL_PIXELS = 320 * 240
MAX_STATIC_DIFFERENCE = 10  # gray levels, in any block of 4 by 4 thumbnail pixels
SAME_SCENE_CORRELATION = 0.55  # between the blocks of two frames
MAX_PAN_FRACTION = 0.16  # of the width, that may have entered at one side of the same scene
MIN_INLIER_FRACTION = 0.2  # a lower fraction of points with a common motion indicates a scene change
PATCH_SIZE = (32, 16)  # pixels of a sign's appearance patch
GLARE_LEVEL = 235  # gray level
_FLOW_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)


def _make_unit_grid(column_count: int, row_count: int) -> Array:
    return (np.argwhere(np.ones((column_count, row_count))) + 0.5) / (column_count, row_count)


_SCENE_GRID = _make_unit_grid(7, 5)
_SIGN_GRID = _make_unit_grid(6, 3)


class _Motion(NamedTuple):
    transform: Array | None
    """A `(2, 3)` similarity transform in thumbnail pixels, or None if the estimation failed."""
    inlier_fraction: float
    """Of the points that optical flow could track."""


@dataclass(frozen=True)
class Thumbnail:
    """A grayscale copy of a frame, downscaled by `scale`. Quads are given in frame coordinates."""

    gray: Image
    scale: float

    @staticmethod
    def from_image(image: Image) -> "Thumbnail":
        """Return the thumbnail of `image`, of at most about `THUMBNAIL_PIXELS` pixels."""
        scale = warps.compute_downscale(image, THUMBNAIL_PIXELS)
        return Thumbnail(warps.resize_image(warps.to_gray(image), scale), scale)

    @cached_property
    def blocks(self) -> Image:
        """The thumbnail at a quarter of its width and height."""
        return warps.resize_image(self.gray, 0.25)

    def is_unchanged_from(self, other: "Thumbnail") -> bool:
        """Return whether no block differs from `other` by more than `MAX_STATIC_DIFFERENCE`."""
        return (
            self.gray.shape == other.gray.shape
            and cv2.norm(self.blocks, other.blocks, cv2.NORM_INF) <= MAX_STATIC_DIFFERENCE
        )

    def is_same_scene(self, other: "Thumbnail") -> bool:
        """Return whether little content is new since `other`, as in forward motion or a slow pan."""
        if self.gray.shape != other.gray.shape:
            return False
        margin = int(MAX_PAN_FRACTION * other.blocks.shape[1])
        center = other.blocks[:, margin : -margin or None]
        correlation = cv2.matchTemplate(self.blocks, center, cv2.TM_CCOEFF_NORMED).max()
        return bool(correlation > SAME_SCENE_CORRELATION)

    def extract_patch(self, quad: Quad, border: int = 0) -> Image:
        """Return `quad` rectified to `PATCH_SIZE`, with `border` pixels of context on each side."""
        width, height = PATCH_SIZE
        target = quads.make_rectangle(border, border, width + border, height + border)
        transform = quads.compute_homography(quad * self.scale, target)
        return warps.warp_image(self.gray, transform, (width + 2 * border, height + 2 * border))

    def correlate_patch(self, quad: Quad, patch: Image) -> float:
        """Return the best correlation, from -1 to 1, of an earlier `patch` within 3 pixels of `quad`."""
        search_area = self.extract_patch(quad, border=3)
        # The normalized correlation with a uniform area is meaningless.
        if cv2.meanStdDev(search_area)[1] < 0.2 * cv2.meanStdDev(patch)[1]:
            return 0.0
        return float(cv2.matchTemplate(search_area, patch, cv2.TM_CCOEFF_NORMED).max())

    def has_glare(self, quad: Quad, patch: Image) -> bool:
        """Return whether the saturated fraction of `quad` exceeds that of an earlier `patch` by 0.25."""
        return bool(np.mean(self.extract_patch(quad) > GLARE_LEVEL) > np.mean(patch > GLARE_LEVEL) + 0.25)


def diagnose_image_quality(image: Image) -> str | None:
    """Return "dark" or "blurred" if that makes recognition in `image` unreliable, or else None."""
    gray = warps.to_gray(image)
    gray = warps.resize_image(gray, min(1.0, 640 / max(gray.shape)))
    if np.quantile(gray[::8, ::8], 0.99) < 50:
        return "dark"
    return "blurred" if estimate_blur(gray) > 0.8 else None


def propagate_quads(previous: Thumbnail, current: Thumbnail, sign_quads: list[Quad]) -> list[Quad | None]:
    """Move `sign_quads` from `previous` to `current`. A lost quad, as after a scene change, becomes None.

    A quad moves with its own points if they are consistent, as on a passing van, and otherwise with the
    scene, as behind a post.
    """
    if previous.gray.shape != current.gray.shape or min(previous.gray.shape) < 16:
        return [None] * len(sign_quads)
    point_groups = [_SCENE_GRID * previous.gray.shape[::-1]]
    for quad in sign_quads:
        to_thumbnail_transform = quads.compute_homography(quads.UNIT_SQUARE, quad * previous.scale)
        point_groups.append(quads.project_points(to_thumbnail_transform, _SIGN_GRID))
    scene_motion, *sign_motions = _estimate_motions(previous, current, point_groups, (0, 0))
    if scene_motion.inlier_fraction < 0.5:  # the displacement may exceed the range of optical flow
        shift, _ = cv2.phaseCorrelate(previous.blocks.astype(np.float32), current.blocks.astype(np.float32))
        if math.hypot(*shift) > 2:
            retried_motions = _estimate_motions(previous, current, point_groups, (4 * shift[0], 4 * shift[1]))
            if retried_motions[0].inlier_fraction > scene_motion.inlier_fraction:
                scene_motion, *sign_motions = retried_motions
    min_sign_inliers = 0.35 if scene_motion.transform is None else 0.6
    moved_quads: list[Quad | None] = []
    for quad, sign_motion in zip(sign_quads, sign_motions, strict=True):
        transform = (
            sign_motion if sign_motion.inlier_fraction > min_sign_inliers else scene_motion
        ).transform
        if transform is None:
            moved_quads.append(None)
        else:
            moved_quads.append(quad @ transform[:, :2].T + transform[:, 2] / previous.scale)
    return moved_quads


def _estimate_motions(
    previous: Thumbnail, current: Thumbnail, point_groups: list[Array], initial_shift: tuple[float, float]
) -> list[_Motion]:
    """Return the motion of each group of `(n, 2)` points, with optical flow started at `initial_shift`."""
    sources = np.concatenate(point_groups).astype(np.float32)
    targets, status, errors = cv2.calcOpticalFlowPyrLK(
        previous.gray,
        current.gray,
        sources,
        sources + np.float32(initial_shift),
        winSize=(16, 16),
        maxLevel=3,
        criteria=_FLOW_CRITERIA,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    is_tracked = status.ravel() > 0
    is_reliable = is_tracked & (errors.ravel() < 20)
    offsets = np.cumsum([0, *map(len, point_groups)])
    return [
        _fit_motion(sources[start:end], targets[start:end], is_reliable[start:end], is_tracked[start:end])
        for start, end in pairwise(offsets)
    ]


def _fit_motion(sources: Array, targets: Array, is_reliable: Array, is_tracked: Array) -> _Motion:
    """Fit a similarity transform to the reliable point pairs with RANSAC."""
    if np.count_nonzero(is_reliable) < 4:
        return _Motion(None, 0.0)
    transform, inlier_mask = cv2.estimateAffinePartial2D(
        sources[is_reliable], targets[is_reliable], ransacReprojThreshold=1.5, maxIters=40, refineIters=2
    )
    inlier_count, tracked_count = np.count_nonzero(inlier_mask), np.count_nonzero(is_tracked)
    if (
        transform is None
        or inlier_count < max(4, MIN_INLIER_FRACTION * tracked_count)
        or not 0.8 < math.hypot(*transform[0, :2]) < 1.25
    ):
        return _Motion(None, 0.0)
    return _Motion(transform, inlier_count / tracked_count)
