"""Detecting and embedding the text lines, emblems and silhouettes of the logo in a crop."""

import math

import cv2
import numpy as np

from storefront.arrays import Array, Image, Quad
from storefront.detection.detector import EmbeddedRegions, PyramidLevel, Regions, detect_regions
from storefront.detection.embedding import embed_regions
from storefront.detection.silhouettes import detect_silhouettes, mirror_silhouettes
from storefront.detection.text_lines import TextLine
from storefront.geometry import overlaps, quads, warps

DETECTION_SIZES = (170, 80)  # pixels: the square root of the logo's area at each pyramid level
PADDING = 16  # pixels
MIN_REGION_FRACTION = 0.08  # of the logo's area; a smaller region is not a main region
MAX_EMBLEM_ASPECT = 2.6  # up to this aspect ratio, the detector may report a whole logo as an emblem
ROLL_ANGLES = (0, -18, 18, -38, 38, -62, 62, -90, 90)  # degrees
SILHOUETTE_PIXEL_COUNTS = (12_000, 1500)  # image sizes for detection; the second simulates a distant sign
MIN_SILHOUETTE_FRACTION = 0.12  # of the logo's area
DUPLICATE_SILHOUETTE_COSINE = 0.98
MAX_SILHOUETTE_COUNT = 12


def detect_logo_regions(crop: Image, logo_quad: Quad) -> Regions:
    """Return the text lines and emblems of `crop` that lie in `logo_quad`, best first.

    A wide logo is also added as one text line, because the detector can fail on a tight crop.
    """
    logo_area = quads.compute_area(logo_quad)
    levels = []
    for size in DETECTION_SIZES:
        resized = warps.resize_image(crop, min(3.0, size / math.sqrt(logo_area)))
        padded = cv2.copyMakeBorder(resized, PADDING, PADDING, PADDING, PADDING, cv2.BORDER_REPLICATE)
        to_crop = warps.compute_resize_transform(resized, crop) @ quads.make_translation(-PADDING, -PADDING)
        levels.append(PyramidLevel.from_image(padded, to_crop))
    regions = detect_regions(levels)
    width, height = quads.compute_size(logo_quad)
    if width > 1.5 * height:
        regions = Regions([*regions.lines, TextLine(logo_quad, 0.3, 1.5 * width / height)], regions.emblems)
    regions = regions.suppress_duplicates()
    lines = [
        line
        for line in regions.lines
        if overlaps.compute_overlap(line.quad, logo_quad) > 0.5
        and quads.compute_area(line.quad) > MIN_REGION_FRACTION / 3 * logo_area
    ]
    emblems = [
        emblem
        for emblem in regions.emblems[:3]
        if emblem.confidence > 0.3
        and overlaps.compute_intersection_area(emblem.quad, logo_quad) > MIN_REGION_FRACTION * logo_area
    ]
    return Regions(lines[:8], emblems)


def select_main_quads(regions: Regions, logo_quad: Quad) -> list[Quad]:
    """Return the quads of the `regions` above `MIN_REGION_FRACTION`, except emblems that overlap text."""
    emblems = [emblem for emblem in regions.emblems if not _overlaps_text(emblem.quad, regions)]
    min_area = MIN_REGION_FRACTION * quads.compute_area(logo_quad)
    region_quads = (region.quad for region in Regions(regions.lines, emblems).all_regions)
    return [quad for quad in region_quads if quads.compute_area(quad) > min_area]


def _overlaps_text(quad: Quad, regions: Regions) -> bool:
    lines = (line for line in regions.lines if line.confidence > 0.6 and line.character_count > 2)
    return any(overlaps.compute_overlap(quad, line.quad) >= 0.7 for line in lines)


def extract_main_silhouettes(
    crop: Image, logo_quad: Quad, regions: Regions, include_mirrored: bool
) -> EmbeddedRegions:
    """Return the distinct silhouettes above `MIN_SILHOUETTE_FRACTION` that are not text, largest first.

    With `include_mirrored`, their mirror images are appended: an emblem faces forward on both sides of a
    shoe or a vehicle, so one side is mirrored.
    """
    silhouettes = EmbeddedRegions.concatenate(
        [detect_silhouettes(crop, pixel_count, max_orientations=3) for pixel_count in SILHOUETTE_PIXEL_COUNTS]
    )
    logo_area = quads.compute_area(logo_quad)
    fractions = [
        overlaps.compute_intersection_area(quad, logo_quad) / logo_area for quad in silhouettes.quads
    ]
    indices = [
        index
        for index, fraction in enumerate(fractions)
        if fraction > MIN_SILHOUETTE_FRACTION and not _overlaps_text(silhouettes.quads[index], regions)
    ]
    indices.sort(key=lambda index: -fractions[index])
    selected = _deduplicate_silhouettes(silhouettes[indices])[:MAX_SILHOUETTE_COUNT]
    if not include_mirrored:
        return selected
    return _deduplicate_silhouettes(EmbeddedRegions.concatenate([selected, mirror_silhouettes(selected)]))


def _deduplicate_silhouettes(silhouettes: EmbeddedRegions) -> EmbeddedRegions:
    is_duplicate = silhouettes.vectors @ silhouettes.vectors.T > DUPLICATE_SILHOUETTE_COSINE
    return silhouettes[overlaps.apply_nms(range(len(is_duplicate)), is_duplicate)]


def embed_logo_regions(
    crop: Image, logo_quad: Quad, regions: Regions, foreground_points: Array
) -> EmbeddedRegions:
    """Return embeddings of the logo's main text lines and emblems, or of the whole logo if it has none.

    `foreground_points` is `(n, 2)`. The detector fits a rotated quad to a text line but an axis-aligned box
    to an emblem, so each emblem is also embedded with the box that it would get at each of `ROLL_ANGLES`.
    """
    region_quads = select_main_quads(Regions(regions.lines), logo_quad)[:3]
    emblem_quads = [
        emblem.quad for emblem in regions.emblems if overlaps.compute_iou(emblem.quad, logo_quad) < 0.7
    ][:1]
    logo_size = quads.compute_size(logo_quad)
    if max(logo_size) < MAX_EMBLEM_ASPECT * min(logo_size):
        emblem_quads.append(logo_quad)
    for emblem_quad in emblem_quads:
        x1, y1, x2, y2 = quads.compute_bounds(emblem_quad)
        points = foreground_points[((foreground_points >= (x1, y1)) & (foreground_points <= (x2, y2))).all(1)]
        region_quads.append(emblem_quad)
        if len(points) > 8:
            region_quads += [_compute_rotated_box(angle, points, emblem_quad) for angle in ROLL_ANGLES]
    region_quads = region_quads or [logo_quad]
    return EmbeddedRegions(embed_regions(crop, region_quads), overlaps.stack_quads(region_quads))


def _compute_rotated_box(angle: float, points: Array, emblem_quad: Quad) -> Quad:
    """Return the box around `(n, 2)` `points` that is axis-aligned after a rotation by `angle` degrees.

    Each side is at least a third of the shorter side of `emblem_quad`.
    """
    rotated_points = quads.project_points(quads.make_rotation(angle), points)
    lower, upper = np.quantile(rotated_points, [0.005, 0.995], axis=0)
    half_size = np.maximum(upper - lower, min(quads.compute_size(emblem_quad)) / 3) / 2
    center = (lower + upper) / 2
    box = quads.make_rectangle(*center - half_size, *center + half_size)
    return quads.project_points(quads.make_rotation(-angle), box)
