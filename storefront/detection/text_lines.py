"""Decoding of text lines from the detector's output maps."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from storefront.arrays import Array, Quad, Transform
from storefront.detection.curves import MIN_STRAIGHT_DEVIATION, Curve, fit_curve
from storefront.detection.output_maps import (
    AXIS,
    BAND,
    BAND_INSET,
    BAND_STRIDE,
    CHANNEL_COUNT,
    DIRECTION,
    EMBLEM,
    PITCH,
    REFERENCE_LINE_HEIGHT,
    SLANT,
    THICKNESS,
)
from storefront.geometry import quads
from storefront.runtime.kernels import kernel

# Pairs of the logit that binarizes the band map and the minimum confidence of a resulting line. The second
# pair separates rows that the first merges. The third detects faint lines and joins fragmented ones.
BAND_THRESHOLDS = ((-0.2, 0.5), (0.8, 0.5), (-1.8, 0.3))
MIN_DIRECTION_CONFIDENCE = 0.55  # above it, a line is recognized in one orientation only
MIN_CURVE_CHARACTERS = 3
# The columns of a fitted line. Its 8 corner coordinates come first.
_CONFIDENCE, _CHARACTER_COUNT, _DIRECTION_CONFIDENCE, _DEVIATION, _COLUMN_COUNT = range(8, 13)


@dataclass(frozen=True, eq=False)
class TextLine:
    quad: Quad
    """Tight around the characters, from the top left in reading order. Vertical text reads downwards."""
    confidence: float
    character_count: float
    """The estimated length, in characters of average width."""
    is_directed: bool = True
    """False if the line may be rotated by 180°."""
    threshold_index: int = 0
    """The index into `BAND_THRESHOLDS`. Lines with an index above 0 are alternatives to those with 0."""
    curve: Curve | None = None
    """The edges of a curved line, whose `quad` then encloses them."""

    @cached_property
    def length(self) -> float:
        return self.curve.length if self.curve else quads.compute_size(self.quad)[0]

    @cached_property
    def height(self) -> float:
        """Measured perpendicular to the reading direction."""
        return self.curve.height if self.curve else quads.compute_area(self.quad) / self.length

    @property
    def orientations(self) -> list["TextLine"]:
        """The line, followed by its 180° rotation unless it `is_directed`."""
        if self.is_directed:
            return [self]
        curve = self.curve and self.curve.rotate_half_turn()
        return [self, replace(self, quad=self.quad[[2, 3, 0, 1]], curve=curve)]

    def compute_span_quad(self, start: float, end: float) -> Quad:
        """Return the quad around the span between the fractions `start` and `end` of the line's length."""
        if self.curve:
            return self.curve.compute_quad(start, end)
        to_image_transform = quads.compute_homography(quads.UNIT_SQUARE, self.quad)
        return quads.project_points(to_image_transform, quads.make_rectangle(start, 0, end, 1))


def decode_text_lines(
    output_maps: Array, to_image_transform: Transform, threshold_count: int = 1
) -> list[TextLine]:
    """Return the lines in `output_maps`, mapped by `to_image_transform`.

    The band map is binarized at each of the first `threshold_count` of `BAND_THRESHOLDS`.
    """
    band_logits, lines = _unpack_band_logits(output_maps), []
    for threshold_index, (logit_threshold, min_confidence) in enumerate(BAND_THRESHOLDS[:threshold_count]):
        band_mask = (band_logits > logit_threshold).view(np.uint8)
        label_count, labels = cv2.connectedComponents(band_mask, connectivity=4)
        rows = _fit_lines(labels, label_count, band_logits, output_maps)
        min_characters = 2.5 if threshold_index else 1.2
        is_kept = (rows[:, _CONFIDENCE] > min_confidence) & (rows[:, _CHARACTER_COUNT] > min_characters)
        corners = quads.project_points(to_image_transform, rows[is_kept, :_CONFIDENCE].reshape(-1, 2))
        for index, quad in zip(np.flatnonzero(is_kept).tolist(), corners.reshape(-1, 4, 2), strict=True):
            confidence, character_count, direction_confidence, deviation = rows[index, _CONFIDENCE:].tolist()
            curve = None
            if deviation > MIN_STRAIGHT_DEVIATION and character_count > MIN_CURVE_CHARACTERS:
                y, x = np.divmod(np.flatnonzero(labels == index + 1), labels.shape[1])
                points = (np.column_stack([x, y]) + 0.5) * BAND_STRIDE
                if fit := fit_curve(points, output_maps[y // 2, x // 2], deviation):
                    curve = fit.curve.project_edges(to_image_transform)
                    quad, character_count = curve.compute_quad(), fit.character_count
                    direction_confidence = fit.direction_confidence
            if not quads.is_degenerate(quad):
                is_directed = direction_confidence > MIN_DIRECTION_CONFIDENCE
                lines.append(TextLine(quad, confidence, character_count, is_directed, threshold_index, curve))
    return lines


def _unpack_band_logits(output_maps: Array) -> Array:
    """Interleave the four `BAND` channels into one `(2 * rows, 2 * columns)` map."""
    rows, columns = output_maps.shape[:2]
    band_logits = np.empty((2 * rows, 2 * columns), np.float32)
    for quadrant in range(4):
        band_logits[quadrant // 2 :: 2, quadrant % 2 :: 2] = output_maps[..., BAND + quadrant]
    return band_logits


@kernel
def _fit_lines(labels: Array, label_count: int, band_logits: Array, output_maps: Array) -> Array:
    """Return `(label_count - 1, _COLUMN_COUNT)`: one fitted line for each connected component.

    `labels` has the shape of `band_logits`, and 0 is its background. A component under 3 points gives zeros.
    """
    starts = np.zeros(label_count + 1, np.int64)
    for label in labels.ravel():
        starts[label + 1] += label > 0
    for label in range(label_count):
        starts[label + 1] += starts[label]
    points, cursors = np.empty((starts[label_count], 2), np.int64), starts.copy()
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            if label:
                points[cursors[label], 0], points[cursors[label], 1] = x, y
                cursors[label] += 1
    lines = np.zeros((label_count - 1, _COLUMN_COUNT))
    for label in range(1, label_count):
        if starts[label + 1] - starts[label] >= 3:
            _fit_line(points[starts[label] : starts[label + 1]], band_logits, output_maps, lines[label - 1])
    return lines


@kernel
def _fit_line(points: Array, band_logits: Array, output_maps: Array, line: Array) -> None:
    """Fill `line`, a row of `_fit_lines`, from one component's `(n, 2)` `points` in the band map."""
    weights, means = np.empty(len(points)), np.zeros(CHANNEL_COUNT)
    total_weight = confidence = center_x = center_y = 0.0
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        weight = 1 / (1 + math.exp(-band_logits[y, x]))
        weights[i] = weight
        total_weight, confidence = total_weight + weight, confidence + weight * weight
        center_x = center_x + weight * (x + 0.5) * BAND_STRIDE
        center_y = center_y + weight * (y + 0.5) * BAND_STRIDE
        for channel in range(DIRECTION, EMBLEM):
            means[channel] += weight * output_maps[y // 2, x // 2, channel]
    means /= total_weight
    center_x, center_y = center_x / total_weight, center_y / total_weight
    height = REFERENCE_LINE_HEIGHT * math.exp(means[THICKNESS])

    # The principal axis, as a double-angle vector. The predicted axis is a prior that dominates short bands.
    axis_cos, axis_sin = 0.3 * height**2 * means[AXIS], 0.3 * height**2 * means[AXIS + 1]
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        dx, dy = (x + 0.5) * BAND_STRIDE - center_x, (y + 0.5) * BAND_STRIDE - center_y
        axis_cos += weights[i] / total_weight * (dx * dx - dy * dy)
        axis_sin += weights[i] / total_weight * 2 * dx * dy
    angle = math.atan2(axis_sin, axis_cos) / 2
    direction = math.cos(angle) * means[DIRECTION] + math.sin(angle) * means[DIRECTION + 1]
    cos, sin = math.cos(angle) * math.copysign(1, direction), math.sin(angle) * math.copysign(1, direction)
    slant = math.tan(min(max(means[SLANT], -1.1), 1.1))

    # The extent along the axis, and a regression of log height on position, which models perspective.
    start, end, covariance, variance = 0.0, 0.0, 0.0, height**2 * total_weight
    squared_deviation = 0.0
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        dx, dy = (x + 0.5) * BAND_STRIDE - center_x, (y + 0.5) * BAND_STRIDE - center_y
        position = dx * cos + dy * sin - slant * (dx * sin - dy * cos)
        start, end = min(start, position), max(end, position)
        covariance += weights[i] * position * (output_maps[y // 2, x // 2, THICKNESS] - means[THICKNESS])
        variance += weights[i] * position * position
        squared_deviation += (dx * sin - dy * cos) ** 2
    padding = 0.35 * BAND_STRIDE + BAND_INSET * height
    for corner in range(4):
        position = end + padding if corner in (1, 2) else start - padding
        rise = (0.5 if corner < 2 else -0.5) * height * math.exp(covariance / variance * position)
        line[2 * corner] = center_x + (position + slant * rise) * cos + rise * sin
        line[2 * corner + 1] = center_y + (position + slant * rise) * sin - rise * cos
    line[_CONFIDENCE] = confidence / total_weight
    line[_CHARACTER_COUNT] = (end - start + 2 * padding) / height / math.exp(means[PITCH])
    line[_DIRECTION_CONFIDENCE] = abs(direction)
    line[_DEVIATION] = math.sqrt(squared_deviation / len(points)) / height
