"""Color conversion, and anti-aliased resizing and warping of images."""

import math

import cv2
import numpy as np

from storefront.arrays import Array, Image, Quad, Transform
from storefront.geometry import quads

ANTIALIAS_RATIO = 2.5  # source pixels per target pixel above which the source is downsampled first
MAX_SIDE = 32_000  # OpenCV cannot remap an image with a side over 32,767 pixels
STANDARD_MEAN = 128  # of each channel after `standardize_image`
# OpenCV puts integer coordinates at pixel centers; Storefront puts them at pixel corners.
_FROM_OPENCV, _TO_OPENCV = quads.make_translation(0.5, 0.5), quads.make_translation(-0.5, -0.5)


def to_gray(image: Image) -> Image:
    """Return a BGR or grayscale `image` as grayscale."""
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def to_bgr(image: Image) -> Image:
    """Return a BGR or grayscale `image` as BGR."""
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


def standardize_image(image: Image) -> Image:
    """Return the BGR `image` with channel means of `STANDARD_MEAN` and a fixed contrast, as network input."""
    mean, deviation = cv2.meanStdDev(image)
    gain = 36 / (deviation.sum() / 3 + 4)
    color_matrix = np.zeros((3, 4))
    color_matrix[0, 0] = color_matrix[1, 1] = color_matrix[2, 2] = gain
    color_matrix[:, 3:] = STANDARD_MEAN - gain * mean
    return cv2.transform(image, color_matrix)


def compute_scale(image: Array, pixel_count: float) -> float:
    """Return the scale factor at which `image` has `pixel_count` pixels."""
    return math.sqrt(pixel_count / (image.shape[0] * image.shape[1]))


def compute_downscale(image: Array, pixel_count: float) -> float:
    """Return the largest scale factor, at most 1, at which `image` has at most `pixel_count` pixels."""
    return min(1.0, compute_scale(image, pixel_count))


def resize_image(image: Array, scale_x: float, scale_y: float | None = None) -> Array:
    """Return `image` scaled by `scale_x` and `scale_y` (default: `scale_x`), to at least one pixel."""
    size = max(1, round(image.shape[1] * scale_x)), max(1, round(image.shape[0] * (scale_y or scale_x)))
    # INTER_AREA is fast only for a factor of exactly 2, so halve the image as often as possible first.
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)
    if size == image.shape[1::-1]:
        return image
    needs_antialiasing = min(size[0] / image.shape[1], size[1] / image.shape[0]) < 0.5
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if needs_antialiasing else cv2.INTER_LINEAR)


def compute_resize_transform(source: Array, target: Array) -> Transform:
    """Return the transform from the coordinates of the image `source` to those of its resized `target`."""
    return quads.make_scaling(target.shape[1] / source.shape[1], target.shape[0] / source.shape[0])


def warp_image(
    image: Array, transform: Transform, size: tuple[int, int], border: int = cv2.BORDER_REPLICATE
) -> Array:
    """Return `image` mapped by `transform` to a `(width, height)` `size`, with OpenCV's mode `border`."""
    source_quad = quads.make_clockwise(
        quads.project_points(quads.invert_transform(transform), quads.make_rectangle(0, 0, *size))
    )
    if max(image.shape) > MAX_SIDE or quads.compute_area(source_quad) > ANTIALIAS_RATIO * size[0] * size[1]:
        image, transform = _downsample_source(image, transform, source_quad, size)
    matrix = _TO_OPENCV @ transform @ _FROM_OPENCV
    if not matrix[2, :2].any():
        return cv2.warpAffine(image, matrix[:2] / matrix[2, 2], size, borderMode=border)
    return cv2.warpPerspective(image, matrix, size, borderMode=border)


def rectify_quad(image: Array, quad: Quad, size: tuple[int, int]) -> Array:
    """Return the region `quad` of `image`, warped to a rectangle of the `(width, height)` `size`."""
    return warp_image(image, quads.compute_homography(quad, quads.make_rectangle(0, 0, *size)), size)


def sample_grid(image: Array, grid: Array, scale: float) -> Array:
    """Return the pixels of `image` at the `(height, width, 2)` points of `grid`.

    The covered region is first resampled by `scale`, if that is below 1, to prevent aliasing.
    """
    left, top, right, bottom = quads.compute_bounds(grid.reshape(-1, 2))
    scale = min(scale, 1.0)
    transform = quads.make_scaling(scale) @ quads.make_translation(-math.floor(left), -math.floor(top))
    size = int((right - left) * scale) + 3, int((bottom - top) * scale) + 3
    points = quads.project_points(_TO_OPENCV @ transform, grid.reshape(-1, 2)).reshape(grid.shape)
    region = warp_image(image, transform, size)
    return cv2.remap(region, points.astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _downsample_source(
    image: Array, transform: Transform, source_quad: Quad, size: tuple[int, int]
) -> tuple[Array, Transform]:
    """Crop `image` to `source_quad` and downsample it to about `size`. Return it and its new transform."""
    if quads.is_degenerate(source_quad):  # the target contains the homography's horizon
        source_quad = quads.get_image_quad(image)
    width, height = quads.compute_size(source_quad)
    left, top, right, bottom = quads.compute_bounds(source_quad)
    x1, y1 = int(min(max(left - 2, 0), image.shape[1] - 1)), int(min(max(top - 2, 0), image.shape[0] - 1))
    crop = image[y1 : int(max(bottom + 3, y1 + 1)), x1 : int(max(right + 3, x1 + 1))]
    scale = min(1.0, 1.2 * max(size[0] / width, size[1] / height), MAX_SIDE / max(crop.shape))
    resized = resize_image(crop, scale)
    return resized, transform @ quads.make_translation(x1, y1) @ compute_resize_transform(resized, crop)
