"""Intersection, overlap and IoU of convex quads, and non-maximum suppression.

The overlap of two quads is their intersection area divided by the area of the smaller one.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from storefront.arrays import Array, Quad
from storefront.geometry import quads
from storefront.runtime.kernels import kernel

_MAX_VERTICES = 16  # capacity of the clipping buffers


def stack_quads(quad_list: Iterable[Quad]) -> Array:
    """Return the quads of `quad_list` as one `(n, 4, 2)` array; `n` may be 0."""
    return np.array(list(quad_list), np.float64).reshape(-1, 4, 2)


def compute_intersection_area(a: Quad, b: Quad) -> float:
    """Return the area that the quads `a` and `b` share. Either may be mirrored."""
    return _intersect_quads(_prepare_quad(a), _prepare_quad(b))


def compute_overlap(a: Quad, b: Quad) -> float:
    """Return the fraction of the smaller of `a` and `b` that the other covers."""
    return _compute_ratio(_prepare_quad(a), _prepare_quad(b), False)


def compute_iou(a: Quad, b: Quad) -> float:
    """Return the intersection over union of `a` and `b`."""
    return _compute_ratio(_prepare_quad(a), _prepare_quad(b), True)


def compute_overlap_matrix(first: Array, second: Array) -> Array:
    """Return the `(n, m)` overlaps of the clockwise quads `first`, `(n, 4, 2)`, and `second`, `(m, 4, 2)`."""
    return _compute_ratio_matrix(first, second, False)


def compute_iou_matrix(first: Array, second: Array) -> Array:
    """Return the `(n, m)` IoUs of the clockwise quads `first`, `(n, 4, 2)`, and `second`, `(m, 4, 2)`."""
    return _compute_ratio_matrix(first, second, True)


def is_adjacent(a: Quad, b: Quad) -> bool:
    """Return True if the gap between `a` and `b` is under 1.4 times the mean of their shorter sides."""
    width, height = quads.compute_size(a)
    max_gap = 0.7 * (min(width, height) + min(quads.compute_size(b)))
    return compute_intersection_area(quads.expand_quad(a, max_gap / width, max_gap / height), b) > 0


def apply_nms[T](ranked_items: Sequence[T], is_duplicate: Array) -> list[T]:
    """Apply greedy non-maximum suppression to `ranked_items`, the best first, and return those kept.

    `is_duplicate` is `(n, n)` bool: item `i`, if kept, suppresses each item `j` with `is_duplicate[i, j]`.
    """
    is_suppressed, kept_items = np.zeros(len(ranked_items), bool), []
    for index, item in enumerate(ranked_items):
        if not is_suppressed[index]:
            kept_items.append(item)
            is_suppressed |= is_duplicate[index]
    return kept_items


def _prepare_quad(quad: Quad) -> Quad:
    """Return a contiguous float64 copy of `quad`, so that the kernels need only one specialization."""
    return np.array(quad, np.float64, order="C")


@kernel
def _normalize_intersection(intersection: float, area_a: float, area_b: float, by_union: bool) -> float:
    """Divide `intersection` by the area of the union if `by_union`, or else by the smaller area."""
    return intersection / max(area_a + area_b - intersection if by_union else min(area_a, area_b), 1e-6)


@kernel
def _intersect_quads(a: Quad, b: Quad) -> float:
    """Return the intersection area of two quads of either orientation."""
    area_a, area_b = _compute_polygon_area(a, 4), _compute_polygon_area(b, 4)
    # A clip polygon that has collapsed to a point would clip nothing.
    if area_b == 0 or not _has_intersecting_bounds(a, b):
        return 0.0
    if area_a < 0:
        a = a[::-1].copy()
    if area_b < 0:
        b = b[::-1].copy()
    return _compute_clipped_area(a, b, np.empty((_MAX_VERTICES, 2)), np.empty((_MAX_VERTICES, 2)))


@kernel
def _compute_ratio(a: Quad, b: Quad, by_union: bool) -> float:
    """Return the IoU of `a` and `b` if `by_union`, or else their overlap."""
    area_a, area_b = _compute_polygon_area(a, 4), _compute_polygon_area(b, 4)
    return _normalize_intersection(_intersect_quads(a, b), area_a, area_b, by_union)


@kernel
def _compute_ratio_matrix(first: Array, second: Array, by_union: bool) -> Array:
    """Return `(n, m)` IoUs if `by_union`, or else overlaps, of `(n, 4, 2)` and `(m, 4, 2)` quads."""
    ratios = np.zeros((len(first), len(second)))
    polygon, clipped = np.empty((_MAX_VERTICES, 2)), np.empty((_MAX_VERTICES, 2))
    for i in range(len(first)):
        for j in range(len(second)):
            if _has_intersecting_bounds(first[i], second[j]):
                intersection = _compute_clipped_area(first[i], second[j], polygon, clipped)
                area_a, area_b = _compute_polygon_area(first[i], 4), _compute_polygon_area(second[j], 4)
                ratios[i, j] = _normalize_intersection(intersection, area_a, area_b, by_union)
    return ratios


@kernel
def _has_intersecting_bounds(a: Quad, b: Quad) -> bool:
    for axis in range(2):
        a_values = a[0, axis], a[1, axis], a[2, axis], a[3, axis]
        b_values = b[0, axis], b[1, axis], b[2, axis], b[3, axis]
        if max(a_values) < min(b_values) or min(a_values) > max(b_values):
            return False
    return True


@kernel
def _compute_clipped_area(a: Quad, b: Quad, polygon: Array, clipped: Array) -> float:
    """Clip `a` by `b` (Sutherland-Hodgman) and return the remaining area.

    `polygon` and `clipped` are `(_MAX_VERTICES, 2)` scratch buffers.
    """
    vertex_count = 4
    for i in range(4):
        polygon[i, 0], polygon[i, 1] = a[i, 0], a[i, 1]
    for edge in range(4):
        x, y = b[edge, 0], b[edge, 1]
        dx, dy, clipped_count = b[(edge + 1) % 4, 0] - x, b[(edge + 1) % 4, 1] - y, 0
        for i in range(min(vertex_count, _MAX_VERTICES // 2)):
            start, end = polygon[i], polygon[(i + 1) % vertex_count]
            # Scaled signed distances from the edge, positive on its inner side.
            start_distance = dx * (start[1] - y) - dy * (start[0] - x)
            end_distance = dx * (end[1] - y) - dy * (end[0] - x)
            if start_distance >= 0:
                clipped[clipped_count, 0], clipped[clipped_count, 1] = start[0], start[1]
                clipped_count += 1
            if start_distance * end_distance < 0:
                for axis in range(2):
                    offset = (end[axis] - start[axis]) * start_distance / (start_distance - end_distance)
                    clipped[clipped_count, axis] = start[axis] + offset
                clipped_count += 1
        polygon, clipped, vertex_count = clipped, polygon, clipped_count
    return max(_compute_polygon_area(polygon, vertex_count), 0.0)


@kernel
def _compute_polygon_area(vertices: Array, vertex_count: int) -> float:
    """Return the signed area of the polygon `vertices[:vertex_count]`, by the shoelace formula."""
    doubled_area = 0.0
    for i in range(vertex_count):
        j = (i + 1) % vertex_count
        doubled_area += vertices[i, 0] * vertices[j, 1] - vertices[i, 1] * vertices[j, 0]
    return doubled_area / 2
