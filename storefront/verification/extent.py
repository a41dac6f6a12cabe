"""Localization of the logo within a loose crop."""

import cv2
import numpy as np

from storefront.arrays import Array, Image, Quad, sigmoid
from storefront.detection.output_maps import BAND, DIRECTION, LOGO, STRIDE, compute_output_maps
from storefront.geometry import quads, warps
from storefront.verification.cells import CELL_SIZE, compute_cell_features

# The crop is resized to an area of `side**2` pixels for each of these sides.
CELL_NETWORK_SIDES = (104, 150, 210)
DETECTOR_SIDES = (56, 220)
PADDING_CELLS = 2
FOREGROUND_THRESHOLD = 0.45  # a fraction of the maximum foreground probability
LOGO_THRESHOLD, TEXT_THRESHOLD = 0.3, 0.9  # on the detector's probabilities
MIN_LOGO_FRACTION = 0.6  # if less of the foreground passes `LOGO_THRESHOLD`, the rest is clutter
SLOPE_COUNT = 41  # candidate slopes from -1 to 1; odd, so that the middle one is 0


def estimate_logo_quad(crop: Image) -> Quad:
    """Return the quad of the logo in `crop`; see `estimate_logo_extent`."""
    return estimate_logo_extent(crop)[0]


def estimate_logo_extent(crop: Image) -> tuple[Quad, Array]:
    """Return the quad of the logo in the BGR `crop`, and `(n, 2)` points on its foreground.

    The quad is an axis-aligned box, or a parallelogram if the logo clearly slopes, or the whole crop if under
    1% of it is foreground.
    """
    mask = _select_main_components(_remove_clutter(_estimate_foreground(crop), crop))
    rows, columns = np.nonzero(mask)
    cell_size = np.divide(crop.shape[1::-1], mask.shape[::-1])
    points = (np.column_stack([columns, rows]) + 0.5) * cell_size
    if len(rows) < 0.01 * mask.size:
        return quads.get_image_quad(crop), points
    candidates = _fit_parallelograms(points, np.linspace(-1, 1, SLOPE_COUNT), cell_size / 2)
    upright, tightest = candidates[SLOPE_COUNT // 2], min(candidates, key=quads.compute_area)
    width, height = quads.compute_size(tightest)
    if quads.compute_area(tightest) < 0.85 * quads.compute_area(upright) and width > 1.3 * height:
        return tightest, points
    return np.clip(upright, 0, crop.shape[1::-1]), points


def _estimate_foreground(crop: Image) -> Array:
    """Return the foreground probability map of `crop`, averaged over `CELL_NETWORK_SIDES`."""
    unpadded = slice(PADDING_CELLS, -PADDING_CELLS)
    foregrounds = [
        compute_cell_features(_resize_to_grid(crop, side, CELL_SIZE)).foreground[unpadded, unpadded]
        for side in CELL_NETWORK_SIDES
    ]
    return np.mean([cv2.resize(foreground, foregrounds[-1].shape[::-1]) for foreground in foregrounds], 0)


def _remove_clutter(foreground: Array, crop: Image) -> Array:
    """Return `foreground` without structures such as slats and lamps, which the cell network responds to.

    The detector's logo map masks it, but only if the detector finds text and rejects much of the foreground.
    """
    logo_probabilities, has_text = np.zeros_like(foreground), False
    for side in DETECTOR_SIDES:
        padded = _resize_to_grid(crop, side, STRIDE)
        rows, columns = (
            slice(PADDING_CELLS, length // STRIDE - PADDING_CELLS) for length in padded.shape[:2]
        )
        probabilities = sigmoid(compute_output_maps(padded)[rows, columns])
        logo_map = cv2.resize(probabilities[..., LOGO], foreground.shape[::-1])
        logo_probabilities = np.maximum(logo_probabilities, logo_map)
        has_text |= probabilities[..., BAND:DIRECTION].max() > TEXT_THRESHOLD
    is_logo = logo_probabilities > LOGO_THRESHOLD
    is_foreground = foreground >= FOREGROUND_THRESHOLD * foreground.max()
    if has_text and np.mean(is_logo[is_foreground]) < MIN_LOGO_FRACTION:
        return foreground * is_logo
    return foreground


def _resize_to_grid(crop: Image, side: int, stride: int) -> Image:
    """Resize `crop` to about `side**2` pixels in whole cells of `stride`, and pad it by `PADDING_CELLS`."""
    scale = warps.compute_scale(crop, side**2)
    width, height = (max(2, round(length * scale / stride)) * stride for length in crop.shape[1::-1])
    resized = warps.resize_image(crop, width / crop.shape[1], height / crop.shape[0])
    padding = PADDING_CELLS * stride
    return cv2.copyMakeBorder(resized, padding, padding, padding, padding, cv2.BORDER_REPLICATE)


def _select_main_components(foreground: Array) -> Array:
    """Return a mask of the connected components with over 22% of the heaviest one's weight.

    This drops lamps and the edges of neighboring signs.
    """
    mask = (foreground > FOREGROUND_THRESHOLD * foreground.max()).astype(np.uint8)
    label_count, labels = cv2.connectedComponents(cv2.dilate(mask, np.ones((4, 7))))
    weights = np.bincount(labels.ravel(), (mask * foreground**3).ravel(), label_count)
    return mask & (weights[labels] > 0.22 * weights.max())


def _fit_parallelograms(points: Array, slopes: Array, margin: Array) -> list[Quad]:
    """Return the bounding parallelogram of `points` for each of `slopes`, expanded by the `(x, y)` `margin`.

    The outermost 0.3% of the points on each side are ignored as outliers.
    """
    outlier_count = int(0.003 * len(points))
    extreme_ranks = [outlier_count, -1 - outlier_count]
    left, right = np.sort(points[:, 0])[extreme_ranks] + (-margin[0], margin[0])
    intercepts = np.sort(points[:, 1] - slopes[:, None] * points[:, 0], axis=1)[:, extreme_ranks]
    return [
        quads.project_points(
            quads.make_shear(slope), quads.make_rectangle(left, top - margin[1], right, bottom + margin[1])
        )
        for slope, (top, bottom) in zip(slopes, intercepts, strict=True)
    ]
