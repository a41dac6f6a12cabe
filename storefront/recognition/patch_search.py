"""Finds a region of one image in another that is a scaled or cropped copy of the same photo."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from storefront.arrays import Image, Quad
from storefront.geometry import quads, warps

PATCH_PIXELS = 1200  # the area at which a region is compared
PATCH_INSET = 0.06  # of the region's width and height, so that a tight crop still contains the patch
MIN_PATCH_SIDE = 4  # pixels
SEARCH_MARGIN = 3  # patch pixels around a region's position in a copy of the whole photo
# The fractions of a crop's width or height that the patch may span, in steps of 5%.
CROP_FILL_FRACTIONS = np.geomspace(0.3, 1.0, 26)
MIN_COARSE_CORRELATION = 0.5  # below it, a position is not refined
BLUR_SIGMA = 1.0  # patch pixels; it hides the differences between resampling methods
ERROR_WINDOW = 7  # patch pixels: about one character, so that a single different one is noticed
MAX_RELATIVE_ERROR = 0.5  # the RMS pixel difference in any window, over the patch's standard deviation


class _Position(NamedTuple):
    correlation: float
    corner: tuple[int, int]
    """The patch's top left corner in `search_image`."""
    search_image: Image


def locate_region(image: Image, quad: Quad, copy: Image) -> Quad | None:
    """Return the quad in `copy` that has the same pixels as the center of `quad` in `image`, or None.

    `copy` may be all of `image` at any scale, or a crop around `quad`. Another photo of the same sign
    usually does not match, because brightness, color and perspective must all be equal.
    """
    region_quad = np.clip(quads.make_rectangle(*quads.compute_bounds(quad)), 0, image.shape[1::-1])
    patch_quad = quads.expand_quad(region_quad, -PATCH_INSET, -PATCH_INSET).round()
    if min(quads.compute_size(patch_quad)) < MIN_PATCH_SIDE:
        return None
    patch_scale = min(math.sqrt(PATCH_PIXELS / quads.compute_area(patch_quad)), 1.0)
    patch = _extract_patch(image, patch_quad, patch_scale)
    frame_scale = copy.shape[1] / image.shape[1]
    if abs(image.shape[0] * frame_scale - copy.shape[0]) <= 1.5:  # the same aspect ratio
        margin = SEARCH_MARGIN / patch_scale
        search_quad = (patch_quad + quads.make_rectangle(-margin, -margin, margin, margin)) * frame_scale
        position = _find_position(patch, _extract_patch(copy, search_quad, patch_scale / frame_scale))
        if position and _is_copy(patch, position):
            return patch_quad * frame_scale
    positions = (_find_position(patch, search_image) for search_image in _iter_scaled_copies(copy, patch))
    position = max(filter(None, positions), key=lambda position: position.correlation, default=None)
    if position and _is_copy(patch, position):
        to_copy = warps.compute_resize_transform(position.search_image, copy)
        return quads.project_points(to_copy, quads.get_image_quad(patch) + position.corner)
    return None


def _resize_by_area(image: Image, scale: float) -> Image:
    """Unlike `warps.resize_image`, this does not alias, which would make two copies differ."""
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    return warps.to_bgr(cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def _extract_patch(image: Image, rectangle: Quad, scale: float) -> Image:
    x1, y1, x2, y2 = map(round, quads.compute_bounds(np.maximum(rectangle, 0)))
    x1, y1 = min(x1, image.shape[1] - 1), min(y1, image.shape[0] - 1)
    return _resize_by_area(image[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)], scale)


def _iter_scaled_copies(copy: Image, patch: Image) -> Iterator[Image]:
    """Yield `copy` at each scale at which `patch` spans one of `CROP_FILL_FRACTIONS`."""
    scales = max(patch.shape[0] / copy.shape[0], patch.shape[1] / copy.shape[1]) / CROP_FILL_FRACTIONS
    reduced_copy = warps.resize_image(copy, min(2 * scales.max(), 1.0))
    for scale in scales:
        yield _resize_by_area(reduced_copy, scale * copy.shape[1] / reduced_copy.shape[1])


def _find_position(patch: Image, search_image: Image) -> _Position | None:
    if patch.shape[0] > search_image.shape[0] or patch.shape[1] > search_image.shape[1]:
        return None
    correlations = cv2.matchTemplate(warps.to_gray(search_image), warps.to_gray(patch), cv2.TM_CCOEFF_NORMED)
    _, correlation, _, corner = cv2.minMaxLoc(correlations)
    return _Position(correlation, corner, search_image) if correlation > MIN_COARSE_CORRELATION else None


def _is_copy(patch: Image, position: _Position) -> bool:
    """Return True if the pixels at `position` equal those of `patch`, after subpixel alignment."""
    transform = quads.make_translation(*position.corner)[:2].astype(np.float32)
    try:
        _, transform = cv2.findTransformECC(
            warps.to_gray(patch),
            warps.to_gray(position.search_image),
            transform,
            cv2.MOTION_AFFINE,
            (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4),
            None,
            1,
        )
    except cv2.error:  # it did not converge
        return False
    aligned = cv2.warpAffine(
        position.search_image,
        transform,
        patch.shape[1::-1],
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    expected, actual = (
        cv2.GaussianBlur(image.astype(np.float32), (0, 0), BLUR_SIGMA) for image in (patch, aligned)
    )
    local_errors = cv2.blur(((actual - expected) ** 2).mean(2), (ERROR_WINDOW, ERROR_WINDOW))
    return bool(local_errors.max() < MAX_RELATIVE_ERROR**2 * expected.var(axis=(0, 1)).mean())
