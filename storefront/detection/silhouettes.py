"""Detection and description of simple solid shapes, such as a swoosh, which the detector often misses.

A silhouette is a maximally stable extremal region (MSER; Matas et al., 2002). Whitening by its second moments
removes stretch and shear, and the direction of its farthest point fixes the rotation. A coarse polar
histogram of the normalized shape is therefore affine-invariant.
"""

import math

import cv2
import numpy as np

from storefront.arrays import Array, Image
from storefront.detection.detector import EmbeddedRegions
from storefront.geometry import warps
from storefront.runtime.kernels import kernel

MAX_PIXELS = 200_000  # the image is downscaled to this area
MIN_AREA = 24  # pixels of the downscaled image
CHROMA_SCALE = 0.45  # chroma is searched at a lower resolution, because cameras subsample it
MSER_DELTA, MSER_MAX_VARIATION = 2, 0.7  # the intensity step, and the maximum relative growth over it
# A region's area over that of the ellipse with the same moments. Wires are below, lamps and windows above.
MIN_FILL_RATIO, MAX_FILL_RATIO = 0.22, 0.8
MAX_ELONGATION = 8  # about the ratio of that ellipse's axes
RING_COUNT, SECTOR_COUNT = 8, 16  # of the polar histogram
HISTOGRAM_RADIUS = 3.2  # in standard deviations
DIMENSIONS = RING_COUNT * SECTOR_COUNT  # equal to `EMBEDDING_DIMENSIONS`
# From BGR to luma and two chroma channels. Chroma separates a shape from a background of equal luma.
_COLOR_MATRIX = (
    np.array([[0.114, 0.587, 0.299, 0], [0, -0.7, 0.7, 128], [-0.7, 0.35, 0.35, 128]], np.float32) / 4
)


def detect_silhouettes(
    image: Image, max_pixels: int = MAX_PIXELS, max_orientations: int = 1
) -> EmbeddedRegions:
    """Return the descriptor and the affine-covariant parallelogram of each silhouette in the BGR `image`.

    The search runs on at most `max_pixels`. A shape with several nearly farthest points is returned once for
    each, up to `max_orientations` times.
    """
    resized = warps.resize_image(image, warps.compute_downscale(image, max_pixels))
    luma, *chromas = cv2.split(cv2.transform(resized, _COLOR_MATRIX))
    batches = []
    for channel in (luma, *(warps.resize_image(chroma, CHROMA_SCALE) for chroma in chromas)):
        mser = cv2.MSER.create(MSER_DELTA, MIN_AREA, channel.size // 2, MSER_MAX_VARIATION)
        if min(channel.shape) > 3 and len(regions := mser.detectRegions(channel)[0]):
            starts = np.cumsum([0, *map(len, regions)])
            height, width = channel.shape
            vectors, corners = _describe_regions(
                np.concatenate(regions), starts, width, height, max_orientations
            )
            scale = warps.compute_resize_transform(channel, image).diagonal()[:2]
            batches.append(EmbeddedRegions(vectors, corners * scale))
    return EmbeddedRegions.concatenate(batches)


def mirror_silhouettes(silhouettes: EmbeddedRegions) -> EmbeddedRegions:
    """Return the descriptors of the mirrored `silhouettes`, with the same quads in reverse corner order."""
    histograms = silhouettes.vectors.reshape(-1, RING_COUNT, SECTOR_COUNT)[..., -np.arange(SECTOR_COUNT)]
    return EmbeddedRegions(histograms.reshape(-1, DIMENSIONS), silhouettes.quads[:, ::-1])


@kernel
def _describe_regions(
    points: Array, starts: Array, width: int, height: int, max_orientations: int
) -> tuple[Array, Array]:
    """Return the descriptors and quads. Region `i` has the pixels `points[starts[i] : starts[i + 1]]`."""
    vectors = np.zeros((len(starts) * max_orientations, DIMENSIONS), np.float32)
    corners, count = np.zeros((len(vectors), 4, 2)), 0
    for i in range(len(starts) - 1):
        region = points[starts[i] : starts[i + 1]]
        x, y, a, b, c, border_count = _compute_moments(region, width, height)
        # The Cholesky factor [[a, 0], [b, c]] maps the whitened shape to the image.
        fill_ratio, elongation = len(region) / (4 * math.pi * a * c), (a * a + b * b + c * c) / (a * c)
        if (
            not MIN_FILL_RATIO < fill_ratio < MAX_FILL_RATIO
            or elongation > MAX_ELONGATION
            or border_count > 0.7 * math.sqrt(len(region))
        ):
            continue
        region = region[:: len(region) // 600 + 1]
        whitened_x = (region[:, 0] - x) / a
        whitened_y = (region[:, 1] - y - b * whitened_x) / c
        radii, angles = np.hypot(whitened_x, whitened_y), np.arctan2(whitened_y, whitened_x)
        for angle in _find_orientations(radii, angles)[:max_orientations]:
            _fill_polar_histogram(radii, angles - angle, vectors[count])
            for corner in range(4):
                u = 2.5 * math.cos(angle + (corner - 1.5) * math.pi / 2)
                v = 2.5 * math.sin(angle + (corner - 1.5) * math.pi / 2)
                corners[count, corner, 0] = x + 0.5 + a * u
                corners[count, corner, 1] = y + 0.5 + b * u + c * v
            count += 1
    return vectors[:count], corners[:count]


@kernel
def _compute_moments(points: Array, width: int, height: int) -> tuple[float, float, float, float, float, int]:
    """Return the mean of `(n, 2)` `points`, their covariance's Cholesky factor and the border count."""
    x = y = xx = xy = yy = 0.0
    border_count = 0
    for i in range(len(points)):
        column, row = float(points[i, 0]), float(points[i, 1])
        x, y, xx, xy, yy = x + column, y + row, xx + column * column, xy + column * row, yy + row * row
        border_count += min(column, row, width - 1 - column, height - 1 - row) <= 1
    x, y = x / len(points), y / len(points)
    a = math.sqrt(xx / len(points) - x * x + 1 / 12)  # 1/12 is the variance within one pixel
    b = (xy / len(points) - x * y) / a
    return x, y, a, b, math.sqrt(yy / len(points) - y * y + 1 / 12 - b * b), border_count


@kernel
def _find_orientations(radii: Array, angles: Array) -> list[float]:
    """Return the directions of a shape's extremities, farthest first, from its `(n,)` polar coordinates."""
    weights = (radii / radii.max()) ** 4
    orientations, remaining_radii = [0.0][:0], radii.copy()  # the slice gives numba an empty list of floats
    while remaining_radii.max() > 0.75 * radii.max():
        is_near = np.cos(angles - angles[remaining_radii.argmax()]) > 0.85
        orientations.append(
            math.atan2((weights * np.sin(angles))[is_near].sum(), (weights * np.cos(angles))[is_near].sum())
        )
        remaining_radii[is_near] = 0
    return orientations


@kernel
def _fill_polar_histogram(radii: Array, angles: Array, vector: Array) -> None:
    """Accumulate `(n,)` polar coordinates bilinearly in the `(DIMENSIONS,)` `vector`, and normalize it."""
    for i in range(len(radii)):
        ring = min(radii[i] / HISTOGRAM_RADIUS * RING_COUNT, RING_COUNT - 1.001)
        sector = angles[i] / (2 * math.pi) * SECTOR_COUNT + 2 * SECTOR_COUNT
        for ring_step in range(2):
            for sector_step in range(2):
                weight = abs(1 - ring_step - ring % 1) * abs(1 - sector_step - sector % 1)
                index = (int(ring) + ring_step) * SECTOR_COUNT + (int(sector) + sector_step) % SECTOR_COUNT
                vector[index] += weight
    vector[:] = np.sqrt(vector)
    rings = vector.reshape(RING_COUNT, SECTOR_COUNT)
    for ring in range(RING_COUNT):  # a ring's mean is similar for all shapes, so it is not discriminative
        rings[ring] -= 0.7 * rings[ring].mean()
    vector /= math.sqrt((vector * vector).sum())
