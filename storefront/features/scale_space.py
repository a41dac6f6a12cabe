"""Keypoint detection: the extrema of a difference-of-Gaussians (DoG) scale space (Lowe, 2004).

Every level is blurred directly from its octave's base image, not from the previous level. That needs more
filter taps, but makes rows independent: bands of rows run on any thread with the same result, and only
three rows of each DoG level are in memory at a time.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from storefront.arrays import Array, Image
from storefront.runtime.kernels import kernel
from storefront.runtime.thread_pool import SINGLE_THREAD, ThreadPool

LEVELS_PER_OCTAVE = 3  # that are searched for extrema
SIGMA = 1.0  # of an octave's first level; Lowe's 1.6 needs 2x upsampling to detect small signs
CAMERA_SIGMA = 0.5  # the assumed blur of the input image
EDGE_RATIO = 12.0  # the maximum ratio of the principal curvatures
BLOCK_SIZE = 24  # pixels: responses are normalized by the maximum in a block of this size
BAND_HEIGHT = 120  # rows per parallel task

X, Y, SCALE, RESPONSE, OCTAVE, ANGLE = range(6)
"""The columns of a keypoint. The response is signed; the angle is in radians, 0 when upright."""


@dataclass(frozen=True)
class ScaleSpace:
    """The first level of each octave, from which patches are sampled."""

    pixels: Array
    """All octaves, flattened and concatenated."""
    octaves: Array
    """`(octave count, 3)`: offset into `pixels`, height and width."""


@cache
def compute_gaussian_taps() -> tuple[Array, Array]:
    """Return one half of each level's Gaussian filter, `(level count, max radius + 1)`, and the radii."""
    level_sigmas = SIGMA * 2 ** (np.arange(LEVELS_PER_OCTAVE + 3) / LEVELS_PER_OCTAVE)
    sigmas = np.sqrt(level_sigmas**2 - CAMERA_SIGMA**2)
    radii = np.ceil(3 * sigmas / 2).astype(np.int64) * 2  # even, because `_blur_row` applies two taps at once
    offsets = np.arange(radii.max() + 1)
    taps = np.exp(-0.5 * (offsets / sigmas[:, None]) ** 2) * (offsets <= radii[:, None])
    return (taps / (2 * taps.sum(1, keepdims=True) - 1)).astype(np.float32), radii


def detect_keypoints(
    gray: Image, max_count: int, contrast_threshold: float, pool: ThreadPool = SINGLE_THREAD
) -> tuple[Array, ScaleSpace]:
    """Return the `max_count` strongest keypoints of the image `gray`, `(n, 6)`, and its scale space.

    A keypoint's absolute response must exceed `contrast_threshold`, in gray levels.
    """
    bases = [gray.astype(np.float32)]
    while min(bases[-1].shape) >= 16:
        height, width = (side // 2 for side in bases[-1].shape)
        bases.append(
            cv2.resize(bases[-1][: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        )
    offsets = np.cumsum([0] + [base.size for base in bases])
    scale_space = ScaleSpace(
        np.empty(offsets[-1], np.float32), np.column_stack([offsets[:-1], [base.shape for base in bases]])
    )

    def search_band(band: tuple[int, int]) -> Array:
        octave, top = band
        base = bases[octave]
        bottom = min(top + BAND_HEIGHT, len(base))
        first_level = scale_space.pixels[offsets[octave] : offsets[octave + 1]].reshape(base.shape)
        taps, radii = compute_gaussian_taps()
        return _find_extrema(base, top, bottom, taps, radii, contrast_threshold, octave, first_level)

    bands = [(octave, top) for octave, base in enumerate(bases) for top in range(0, len(base), BAND_HEIGHT)]
    keypoints = np.concatenate(pool.map(search_band, bands))
    if len(keypoints) > max_count:
        scores = _score_keypoints(keypoints, *gray.shape)
        keypoints = keypoints[np.sort(np.argpartition(-scores, max_count)[:max_count])]
    return keypoints, scale_space


@kernel
def _score_keypoints(keypoints: Array, height: int, width: int) -> Array:
    """Return `(n,)` selection scores for the `(n, 6)` `keypoints` of a `height` by `width` image.

    The response is normalized by the maximum in its block, so that a low-contrast sign keeps keypoints next
    to a high-contrast facade. Large scales get a bonus: they are rare, and a simple logo has no others.
    """
    block_maxima = np.zeros((height // BLOCK_SIZE + 2, width // BLOCK_SIZE + 2), np.float32)
    scores = np.empty(len(keypoints), np.float32)
    for keypoint in keypoints:
        row, column = int(keypoint[Y]) // BLOCK_SIZE, int(keypoint[X]) // BLOCK_SIZE
        block_maxima[row, column] = max(block_maxima[row, column], abs(keypoint[RESPONSE]))
    for i, keypoint in enumerate(keypoints):
        scores[i] = (
            abs(keypoint[RESPONSE])
            * np.sqrt(keypoint[SCALE])
            / (block_maxima[int(keypoint[Y]) // BLOCK_SIZE, int(keypoint[X]) // BLOCK_SIZE] + 2) ** 0.7
        )
    return scores


@kernel
def _blur_row(base: Array, y: int, taps: Array, radius: int, padded: Array, output: Array) -> None:
    """Write row `y` of the blurred `(height, width)` image `base` to `output`, replicating the border.

    `taps` is one half of a Gaussian filter, and `padded` is a scratch buffer of `width + 2 * radius`.
    """
    height, width = base.shape
    row, center_row, center_tap = padded[radius : radius + width], base[y], taps[0]
    for x in range(width):
        row[x] = center_tap * center_row[x]
    for k in range(1, radius, 2):
        a, b = base[max(y - k, 0)], base[min(y + k, height - 1)]
        c, d = base[max(y - k - 1, 0)], base[min(y + k + 1, height - 1)]
        inner_tap, outer_tap = taps[k], taps[k + 1]
        for x in range(width):
            row[x] += inner_tap * (a[x] + b[x]) + outer_tap * (c[x] + d[x])
    for k in range(radius):
        padded[k], padded[radius + width + k] = row[0], row[width - 1]
    for x in range(width):
        output[x] = center_tap * row[x]
    for k in range(1, radius, 2):
        a = padded[radius - k :]
        b = padded[radius + k :]
        c = padded[radius - k - 1 :]
        d = padded[radius + k + 1 :]
        inner_tap, outer_tap = taps[k], taps[k + 1]
        for x in range(width):
            output[x] += inner_tap * (a[x] + b[x]) + outer_tap * (c[x] + d[x])


@kernel
def _find_extrema(
    base: Array,
    top: int,
    bottom: int,
    taps: Array,
    radii: Array,
    contrast_threshold: float,
    octave: int,
    first_level: Array,
) -> Array:
    """Return the `(n, 6)` keypoints in the rows `top:bottom` of `base`, and fill those rows of `first_level`.

    `base` and `first_level` are `(height, width)`. `taps` and `radii` are from `compute_gaussian_taps`.
    """
    height, width = base.shape
    padded = np.empty(width + 2 * radii[-1], np.float32)
    blurred = np.empty((LEVELS_PER_OCTAVE + 3, width), np.float32)
    dog_rows = np.zeros((3, LEVELS_PER_OCTAVE + 2, width), np.float32)  # ring buffer: row y is at y % 3
    peak_flags = np.zeros((width + 7) // 8 * 8, np.uint8)
    keypoints, count = np.empty(((bottom - top + 1) * width // 4 + 1, 6), np.float32), 0
    for y in range(max(top - 1, 0), min(bottom + 1, height)):
        for level in range(LEVELS_PER_OCTAVE + 3):
            is_stored = level == 0 and top <= y < bottom
            _blur_row(base, y, taps[level], radii[level], padded, blurred[level])
            if is_stored:
                source, target = blurred[0], first_level[y]
                for x in range(width):
                    target[x] = source[x]
        for level in range(LEVELS_PER_OCTAVE + 2):
            finer, coarser, difference = blurred[level], blurred[level + 1], dog_rows[y % 3, level]
            for x in range(width):
                difference[x] = coarser[x] - finer[x]
        if y <= max(top, 1):
            continue
        above, center, below = dog_rows[(y - 2) % 3], dog_rows[(y - 1) % 3], dog_rows[y % 3]
        for level in range(1, LEVELS_PER_OCTAVE + 1):
            _mark_peaks(above[level], center[level], below[level], np.float32(contrast_threshold), peak_flags)
            for group, packed_flags in enumerate(peak_flags.view(np.uint64)):  # tests 8 flags at once
                if not packed_flags:
                    continue
                for x in range(8 * group + 1, 8 * group + 9):
                    if (
                        peak_flags[x - 1]
                        and count < len(keypoints)
                        and _refine_peak(above, center, below, level, x, keypoints[count])
                    ):
                        keypoints[count, X] = (keypoints[count, X] + x + 0.5) * 2**octave
                        keypoints[count, Y] = (keypoints[count, Y] + y - 0.5) * 2**octave
                        keypoints[count, SCALE] *= 2**octave
                        keypoints[count, OCTAVE], keypoints[count, ANGLE] = octave, 0
                        count += 1
    return keypoints[:count].copy()


@kernel
def _mark_peaks(above: Array, center: Array, below: Array, threshold: np.float32, flags: Array) -> None:
    """Set `flags[x - 1]` if `center[x]` is an extremum among its 8 neighbors and beyond `±threshold`.

    The three rows are `(width,)`. The loop is branch-free, so that it vectorizes.
    """
    for x in range(len(center) - 2):
        value = center[x + 1]
        a, b, c = above[x], above[x + 1], above[x + 2]
        d, e = center[x], center[x + 2]
        f, g, h = below[x], below[x + 1], below[x + 2]
        # Ties, which are common in flat artwork, go to the first pixel in raster order.
        is_maximum = (value > threshold) & (value > a) & (value > b) & (value > c) & (value > d)
        is_minimum = (value < -threshold) & (value < a) & (value < b) & (value < c) & (value < d)
        is_maximum &= (value >= e) & (value >= f) & (value >= g) & (value >= h)
        is_minimum &= (value <= e) & (value <= f) & (value <= g) & (value <= h)
        flags[x] = is_maximum | is_minimum


@kernel
def _refine_peak(above: Array, center: Array, below: Array, level: int, x: int, keypoint: Array) -> bool:
    """Write the peak's subpixel offset, scale and response to the `(6,)` `keypoint`.

    Return False if the peak lies on an edge or is not an extremum in scale. The three rows are
    `(LEVELS_PER_OCTAVE + 2, width)`.
    """
    value, finer, coarser = center[level, x], center[level - 1, x], center[level + 1, x]
    # Compare only with the same pixel of the adjacent levels. Lowe's 18 neighbors would leave a small sign
    # too few keypoints.
    if (value - finer) * value <= 0 or (value - coarser) * value <= 0:
        return False
    dxx = center[level, x + 1] + center[level, x - 1] - 2 * value
    dyy = below[level, x] + above[level, x] - 2 * value
    dxy = (below[level, x + 1] - below[level, x - 1] - above[level, x + 1] + above[level, x - 1]) / 4
    determinant = dxx * dyy - dxy * dxy
    if (dxx + dyy) ** 2 * EDGE_RATIO >= (EDGE_RATIO + 1) ** 2 * determinant:
        return False
    dx, dy = (center[level, x + 1] - center[level, x - 1]) / 2, (below[level, x] - above[level, x]) / 2
    keypoint[X] = min(max((dxy * dy - dyy * dx) / determinant, -1.0), 1.0)
    keypoint[Y] = min(max((dxy * dx - dxx * dy) / determinant, -1.0), 1.0)
    level_offset = (finer - coarser) / (2 * (finer + coarser - 2 * value))
    keypoint[SCALE] = SIGMA * 2 ** ((level + level_offset) / LEVELS_PER_OCTAVE)
    keypoint[RESPONSE] = value
    return True
