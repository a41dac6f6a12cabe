"""Fitting of curved text lines, such as a name on the rim of a round sign."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from storefront.arrays import Array, Quad, Transform
from storefront.detection.output_maps import (
    BAND_INSET,
    BAND_STRIDE,
    DIRECTION,
    PITCH,
    REFERENCE_LINE_HEIGHT,
    SLANT,
    THICKNESS,
)
from storefront.geometry import quads

VERTEX_COUNT = 17
# Deviations are the root mean square distance of a band's points from its center line, in line heights.
# A straight band has about 0.14, and two merged rows over 0.4.
MIN_STRAIGHT_DEVIATION = 0.18  # a band that is nearer to a straight line is not fitted
MAX_CURVE_DEVIATION = 0.22
MAX_DEVIATION_RATIO = 0.78  # of the curve's deviation to the straight line's


@dataclass(frozen=True, eq=False)
class Curve:
    """The two edges of a curved line: `(VERTEX_COUNT, 2)` polylines, evenly spaced in reading order."""

    top: Array
    bottom: Array

    @property
    def length(self) -> float:
        return float(np.linalg.norm(np.diff((self.top + self.bottom) / 2, axis=0), axis=1).sum())

    @property
    def height(self) -> float:
        return float(np.linalg.norm(self.top - self.bottom, axis=1).mean())

    def rotate_half_turn(self) -> "Curve":
        return Curve(self.bottom[::-1], self.top[::-1])

    def project_edges(self, transform: Transform) -> "Curve":
        return Curve(quads.project_points(transform, self.top), quads.project_points(transform, self.bottom))

    def interpolate_points(self, columns: Array, rows: Array) -> Array:
        """Return the `(len(rows), len(columns), 2)` points at these fractions of the length and the height.

        Fractions outside 0 to 1 are extrapolated.
        """
        positions = columns * (VERTEX_COUNT - 1)
        indices = np.clip(positions.astype(np.intp), 0, VERTEX_COUNT - 2)
        weights = (positions - indices)[:, None]
        top, bottom = (
            edge[indices] + weights * (edge[indices + 1] - edge[indices]) for edge in (self.top, self.bottom)
        )
        return top + rows[:, None, None] * (bottom - top)

    def compute_quad(self, start: float = 0.0, end: float = 1.0) -> Quad:
        """Return the rectangle, parallel to its chord, around the span between two length fractions."""
        edges = self.interpolate_points(np.linspace(start, end, VERTEX_COUNT), np.array([0.0, 1.0]))
        chord = (edges[:, -1] - edges[:, 0]).mean(0)
        rotation = quads.make_rotation(math.degrees(math.atan2(chord[1], chord[0])))
        bounds = quads.compute_bounds(quads.project_points(rotation.T, edges.reshape(-1, 2)))
        return quads.project_points(rotation, quads.make_rectangle(*bounds))


@dataclass(frozen=True)
class CurveFit:
    curve: Curve
    character_count: float
    direction_confidence: float


def fit_curve(points: Array, outputs: Array, straight_deviation: float) -> CurveFit | None:
    """Fit a curve to the `(n, 2)` pixel positions of one band, with their `(n, channels)` detector `outputs`.

    The radius about a least-squares circle's center is a polynomial of the angle, which also covers the
    ellipse of a round sign in perspective. Return None unless that fits clearly better than a straight line.
    """
    mean_point = points.mean(0)
    offsets = points - mean_point
    # Kåsa's fit. The offsets have a mean of 0, so its constant term drops out.
    center = np.linalg.lstsq(2 * offsets, np.square(offsets).sum(1), rcond=None)[0]
    positions = (offsets - center) @ (1, 1j)
    sorted_angles = np.sort(np.angle(positions))
    gaps = np.diff(sorted_angles, append=sorted_angles[0] + 2 * np.pi)
    middle_angle = sorted_angles[gaps.argmax()] + gaps.max() / 2 + np.pi
    angles, radii = np.angle(positions * np.exp(-1j * middle_angle)), np.abs(positions)

    basis = polynomial.polyvander(angles, 4 if np.ptp(angles) > 2 else 2)
    targets = np.column_stack([radii, outputs[:, THICKNESS], outputs[:, SLANT]])
    coefficients = np.linalg.lstsq(basis, targets, rcond=None)[0]
    height = REFERENCE_LINE_HEIGHT * math.exp(outputs[:, THICKNESS].mean())
    deviation = np.std(basis @ coefficients[:, 0] - radii) / height
    if deviation > min(MAX_CURVE_DEVIATION, MAX_DEVIATION_RATIO * straight_deviation):
        return None

    # Positive if the text runs clockwise, as on the top of a circle.
    directions = outputs[:, DIRECTION : DIRECTION + 2] @ (1, 1j)
    direction = float(np.mean((directions * np.exp(-1j * (angles + middle_angle))).imag))
    padding = (0.35 * BAND_STRIDE + BAND_INSET * height) / radii.mean()
    vertex_angles = np.linspace(angles.min() - padding, angles.max() + padding, VERTEX_COUNT)
    vertex_angles = vertex_angles if direction > 0 else vertex_angles[::-1]
    vertex_radii, log_heights, slants = polynomial.polyval(vertex_angles, coefficients)
    centers = (mean_point + center) @ (1, 1j) + vertex_radii * np.exp(1j * (vertex_angles + middle_angle))
    tangents = np.gradient(centers, edge_order=2)
    half_heights = REFERENCE_LINE_HEIGHT * np.exp(log_heights) / 2
    upward = (np.tan(slants.clip(-1, 1)) - 1j) * tangents / np.abs(tangents) * half_heights
    top, bottom = (np.column_stack([edge.real, edge.imag]) for edge in (centers + upward, centers - upward))
    curve = Curve(top, bottom)
    return CurveFit(curve, curve.length / height / math.exp(outputs[:, PITCH].mean()), abs(direction))
