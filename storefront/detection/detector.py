"""Multi-scale detection of regions: the text lines and emblems of which logos consist."""

from dataclasses import dataclass, field

import numpy as np

from storefront.arrays import Array, Image, Transform
from storefront.detection.embedding import EMBEDDING_DIMENSIONS
from storefront.detection.emblems import Emblem, decode_emblems
from storefront.detection.output_maps import LOGO, STRIDE, compute_output_maps
from storefront.detection.text_lines import TextLine, decode_text_lines
from storefront.geometry import quads, warps
from storefront.geometry.overlaps import apply_nms, compute_iou_matrix, compute_overlap_matrix, stack_quads

PYRAMID_FACTOR = 3  # the detector handles text up to about 90 pixels high; coarser levels cover larger text
MIN_LEVEL_SIDE = 40  # pixels
MAX_NMS_INPUTS = 1000  # of lines, and of emblems

Region = TextLine | Emblem


@dataclass(frozen=True)
class EmbeddedRegions:
    """Image regions with one embedding each."""

    vectors: Array
    """`(n, EMBEDDING_DIMENSIONS)` float32, L2-normalized."""
    quads: Array
    """`(n, 4, 2)`."""

    def __getitem__(self, rows: list[int] | slice) -> "EmbeddedRegions":
        return EmbeddedRegions(self.vectors[rows], self.quads[rows])

    @staticmethod
    def concatenate(batches: list["EmbeddedRegions"]) -> "EmbeddedRegions":
        """Return the regions of all `batches` in order. `batches` may be empty."""
        empty_vectors, empty_quads = np.zeros((0, EMBEDDING_DIMENSIONS), np.float32), np.zeros((0, 4, 2))
        return EmbeddedRegions(
            np.concatenate([empty_vectors, *(batch.vectors for batch in batches)]),
            np.concatenate([empty_quads, *(batch.quads for batch in batches)]),
        )


@dataclass
class Regions:
    lines: list[TextLine] = field(default_factory=list)
    emblems: list[Emblem] = field(default_factory=list)

    def __add__(self, other: "Regions") -> "Regions":
        return Regions(self.lines + other.lines, self.emblems + other.emblems)

    @property
    def all_regions(self) -> list[Region]:
        """The lines, then the emblems."""
        return [*self.lines, *self.emblems]

    def suppress_duplicates(self) -> "Regions":
        """Return the regions that survive non-maximum suppression, the best first."""
        return Regions(_suppress_duplicate_lines(self.lines), _suppress_duplicate_emblems(self.emblems))


def _suppress_duplicate_lines(lines: list[TextLine]) -> list[TextLine]:
    """Apply NMS. It prefers a lower `threshold_index`, and then confident, long lines."""
    lines = sorted(lines, key=lambda line: (line.threshold_index, -line.confidence * line.length**0.3))
    lines = lines[:MAX_NMS_INPUTS]
    log_heights = np.log2([line.height for line in lines])
    line_quads = stack_quads(line.quad for line in lines)
    has_similar_height = np.abs(log_heights - log_heights[:, None]) < 0.8
    is_duplicate = (compute_overlap_matrix(line_quads, line_quads) > 0.6) & has_similar_height
    threshold_indices = np.array([line.threshold_index for line in lines])
    if threshold_indices.any():  # lines from different thresholds are duplicates only if nearly identical
        has_same_threshold = threshold_indices == threshold_indices[:, None]
        is_nearly_identical = compute_iou_matrix(line_quads, line_quads) > 0.7
        is_duplicate = np.where(has_same_threshold, is_duplicate, is_nearly_identical)
    return apply_nms(lines, is_duplicate)


def _suppress_duplicate_emblems(emblems: list[Emblem]) -> list[Emblem]:
    emblems = sorted(emblems, key=lambda emblem: -emblem.confidence)[:MAX_NMS_INPUTS]
    emblem_quads = stack_quads(emblem.quad for emblem in emblems)
    return apply_nms(emblems, compute_iou_matrix(emblem_quads, emblem_quads) > 0.55)


@dataclass(frozen=True)
class PyramidLevel:
    """The detector's output for one scale of an image."""

    output_maps: Array
    """From `compute_output_maps`."""
    to_image_transform: Transform
    """From the level's pixels to the original image's."""

    @staticmethod
    def from_image(image: Image, to_image_transform: Transform, thread_count: int = 1) -> "PyramidLevel":
        """Run the detector on the scaled `image`, which `to_image_transform` maps to the original."""
        return PyramidLevel(compute_output_maps(image, thread_count), to_image_transform)

    def detect_regions(self, is_finest: bool, threshold_count: int) -> Regions:
        """Return this level's regions in image coordinates.

        The finest level uses the first `threshold_count` of `BAND_THRESHOLDS`. A coarser level uses only the
        first, and omits small regions, which a finer level detects better.
        """
        lines = decode_text_lines(
            self.output_maps, self.to_image_transform, threshold_count if is_finest else 1
        )
        emblems = decode_emblems(self.output_maps, self.to_image_transform)
        pixel_size = 0 if is_finest else self.to_image_transform[0, 0]
        return Regions(
            [line for line in lines if line.height > 13 * pixel_size],
            [emblem for emblem in emblems if quads.compute_area(emblem.quad) > (22 * pixel_size) ** 2],
        )

    def sample_logo_logits(self, points: Array) -> Array:
        """Return the `(n,)` logits that `(n, 2)` `points` of the original image lie on text or an emblem."""
        origin, scale = self.to_image_transform[:2, 2], self.to_image_transform.diagonal()[:2]
        cells = ((points - origin) / (scale * STRIDE)).astype(np.intp)
        columns, rows = np.clip(cells, 0, np.array(self.output_maps.shape[1::-1]) - 1).T
        return self.output_maps[rows, columns, LOGO]


def build_coarser_levels(image: Image, to_image_transform: Transform) -> list[PyramidLevel]:
    """Return the pyramid levels coarser than `image`, which `to_image_transform` maps to the original."""
    levels = []
    while min(image.shape[:2]) >= PYRAMID_FACTOR * MIN_LEVEL_SIDE:
        resized = warps.resize_image(image, 1 / PYRAMID_FACTOR)
        to_image_transform = to_image_transform @ warps.compute_resize_transform(resized, image)
        image = resized
        levels.append(PyramidLevel.from_image(image, to_image_transform))
    return levels


def detect_regions(levels: list[PyramidLevel], threshold_count: int = 1) -> Regions:
    """Return the regions of all `levels`, before NMS. The finest level must come first."""
    return sum((level.detect_regions(level is levels[0], threshold_count) for level in levels), Regions())
