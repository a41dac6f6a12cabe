"""Detection of a page's orientation and of its logo regions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from storefront.arrays import Array, Image, Quad, Transform, logit, sigmoid
from storefront.config.settings import DocumentSettings
from storefront.geometry import quads, warps
from storefront.papers.moments import detect_logos_by_moments
from storefront.runtime.models import load_network

INPUT_PIXEL_COUNT = 592 * 768  # the page area on which the network was trained; all pages are resized to it
SECOND_PASS_SCALE = 1.3  # the logits are averaged with those of a second pass at this relative scale
STRIDE = 4  # input pixels per output cell
# The network's output channels: the logo logit, and a logit for each of the four orientations.
LOGO_CHANNEL, ORIENTATION_CHANNELS = 0, slice(1, None)
MIN_PROBABILITY = 0.12  # the binarization threshold for candidate regions
MAX_REGION_COUNT = 12  # per page
CROP_SIDE = 130  # pixels; a logo is cropped at an area of this value squared


@dataclass(frozen=True)
class LogoRegion:
    quad: Quad
    """In input page pixels. The first corner is the logo's top left, also on a rotated page."""
    score: float

    def extract_crop(self, page: Image, margin: float, side: float = CROP_SIDE) -> tuple[Image, Transform]:
        """Return an upright BGR crop of the logo, and the transform from the crop to `page`.

        The logo is scaled to an area of `side` squared, with a border of `margin * side` pixels.
        """
        width, height = quads.compute_size(self.quad)
        scale, border = side / np.sqrt(width * height), margin * side
        to_crop = quads.fit_affine(
            self.quad, quads.make_rectangle(border, border, border + width * scale, border + height * scale)
        )
        size = max(1, round(width * scale + 2 * border)), max(1, round(height * scale + 2 * border))
        return warps.to_bgr(warps.warp_image(page, to_crop, size)), np.linalg.inv(to_crop)


@dataclass(frozen=True)
class PageLayout:
    upright_quad: Quad | None
    """The page's corners, from the top left of its content. None if the method detects no orientation."""
    regions: list[LogoRegion]
    """By descending score."""


def select_layout_detector(settings: DocumentSettings) -> Callable[[Image], PageLayout]:
    """Return the function that detects a page's layout by `settings.method`."""
    if settings.method == "network":
        return detect_layout
    return partial(detect_layout_by_moments, moment_fraction=settings.moment_fraction)


def detect_layout_by_moments(page: Image, moment_fraction: float) -> PageLayout:
    """Return the layout of `page` by Sharath Kumar and Ranjith's method; see `detect_logos_by_moments`."""
    logos = detect_logos_by_moments(page, moment_fraction)
    return PageLayout(None, [LogoRegion(quad, score) for quad, score in logos])


def detect_layout(page: Image) -> PageLayout:
    """Return the orientation and the logo regions of a gray or BGR `page`, from the layout network."""
    gray = warps.to_gray(page)
    ink = _compute_ink_density(gray)
    output_maps = _run_network(ink)
    quarter_turns = _estimate_orientation(ink, output_maps)
    unrotated_layout = _decode_layout(0, gray, ink, output_maps)
    if not quarter_turns:
        return unrotated_layout
    ink = np.ascontiguousarray(np.rot90(ink, -quarter_turns))
    # A rotated table can dominate the estimate under an upright letterhead, so the best logo score decides.
    return max(
        _decode_layout(quarter_turns, gray, ink, _run_network(ink)),
        unrotated_layout,
        key=lambda layout: max((region.score for region in layout.regions), default=0),
    )


def _estimate_orientation(ink: Array, output_maps: Array) -> int:
    """Return the number of clockwise quarter turns that make the page upright."""
    ink_mask = cv2.resize(ink, output_maps.shape[:0:-1], interpolation=cv2.INTER_AREA) > 0.06
    if not ink_mask.any():
        return 0
    logits = output_maps[ORIENTATION_CHANNELS, ink_mask]
    exponentials = np.exp(logits - logits.max(0))
    probabilities = (exponentials / exponentials.sum(0)).mean(1)
    return int(probabilities.argmax()) if probabilities.max() > 1.5 * probabilities[0] else 0


def _decode_layout(quarter_turns: int, gray: Image, ink: Array, output_maps: Array) -> PageLayout:
    """`ink` and its `output_maps` are already rotated by `quarter_turns`, and `gray` is not."""
    rotated_gray = np.ascontiguousarray(np.rot90(gray, -quarter_turns))
    second_logits = _run_network(_compute_ink_density(rotated_gray, SECOND_PASS_SCALE))[LOGO_CHANNEL]
    second_logits = cv2.resize(second_logits, output_maps.shape[:0:-1], interpolation=cv2.INTER_AREA)
    logits = (output_maps[LOGO_CHANNEL] + second_logits) / 2
    upright_quad = np.roll(quads.get_image_quad(gray), quarter_turns, 0)
    to_page = quads.fit_affine(quads.get_image_quad(ink), upright_quad)
    regions = [
        LogoRegion(quads.project_points(to_page, quad), score) for quad, score in _decode_regions(logits, ink)
    ]
    return PageLayout(upright_quad, regions)


def _compute_ink_density(gray: Image, relative_scale: float = 1.0) -> Array:
    """Return the network's input: 0 for paper to 1 for black, with sides that are multiples of 16."""
    scale = min(3.0, relative_scale * warps.compute_scale(gray, INPUT_PIXEL_COUNT))
    scale_x, scale_y = (max(1, round(side * scale / 16)) * 16 / side for side in gray.shape[::-1])
    resized = warps.resize_image(gray, scale_x, scale_y)
    paper_level = max(float(np.quantile(resized[::4, ::4], 0.7)), 100.0)
    return np.maximum(1 - resized * np.float32(1 / paper_level), 0)


def _run_network(ink: Array) -> Array:
    """Return `(5, height / STRIDE, width / STRIDE)` logits for a `(height, width)` ink density."""
    return load_network("page_layout")(ink[None, None])[0]


def _decode_regions(logits: Array, ink: Array) -> list[tuple[Quad, float]]:
    """Return the quads, in `ink` pixels, and the scores of the best connected components of `logits`."""
    probabilities = sigmoid(logits)
    label_count, labels, stats, _ = cv2.connectedComponentsWithStats(
        (probabilities > MIN_PROBABILITY).astype(np.uint8), connectivity=4
    )
    regions = []
    for label in range(1, label_count):
        x, y, width, height, area = stats[label].tolist()
        if area < 12:
            continue
        box = np.s_[y : y + height, x : x + width]
        component = np.where(labels[box] == label, probabilities[box], 0)
        peak_mask = component > 0.4 * component.max()
        left, top, width, height = cv2.boundingRect(peak_mask.astype(np.uint8))
        x1, y1, x2, y2 = (np.array([x + left, y + top, x + left + width, y + top + height]) * STRIDE).tolist()
        if min(width, height) > 2 and ink[y1:y2, x1:x2].max() > 0.1:
            region_logit = logit(float(np.quantile(component[peak_mask], 0.6)))
            region_logit += _compute_prior_logit((y1 + y2) / 2 / len(ink), np.sqrt(peak_mask.sum()) * STRIDE)
            quad = quads.make_rectangle(x1 - 1, y1 - 1, x2 + 1, y2 + 1)
            regions.append((quad, float(sigmoid(0.6 * region_logit))))
    return sorted(regions, key=lambda region: -region[1])[:MAX_REGION_COUNT]


def _compute_prior_logit(relative_y: float, side: float) -> float:
    """Return a penalty for regions below the page header and for small ones; the network models neither.

    `relative_y` is a fraction of the page height, and `side` the square root of the area in input pixels.
    """
    position_penalty = np.interp(relative_y, [0.18, 0.3, 0.85, 0.92], [0, -3, -3, -2])
    return float(position_penalty + np.interp(side, [14, 26], [-3, 0]))
