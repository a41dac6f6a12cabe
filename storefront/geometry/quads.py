"""Quadrilaterals and the transforms between them."""

import math

import cv2
import numpy as np

from storefront.arrays import Array, Box, Quad, Transform


def make_rectangle(x1: float, y1: float, x2: float, y2: float) -> Quad:
    """Return the axis-aligned quad from the top left `(x1, y1)` to the bottom right `(x2, y2)`."""
    return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], np.float64)


UNIT_SQUARE = make_rectangle(0, 0, 1, 1)


def get_image_quad(image: Array) -> Quad:
    """Return the quad that covers all of `image`."""
    return make_rectangle(0, 0, image.shape[1], image.shape[0])


def compute_bounds(points: Array) -> Box:
    """Return the bounding box of `(n, 2)` `points`."""
    xs, ys = points.T.tolist()
    return min(xs), min(ys), max(xs), max(ys)


def compute_size(quad: Quad) -> tuple[float, float]:
    """Return the width and height of `quad`, each the mean length of two opposite sides."""
    a, b, c, d = quad.tolist()
    return (math.dist(a, b) + math.dist(d, c)) / 2, (math.dist(a, d) + math.dist(b, c)) / 2


def compute_area(quad: Quad) -> float:
    """Return the signed area of `quad`: negative if it is mirrored (counterclockwise)."""
    (ax, ay), (bx, by), (cx, cy), (dx, dy) = quad.tolist()
    return float((cx - ax) * (dy - by) - (cy - ay) * (dx - bx)) / 2


def make_clockwise(quad: Quad) -> Quad:
    """Return `quad` with its corners in clockwise order."""
    return quad if compute_area(quad) >= 0 else quad[[1, 0, 3, 2]]


def is_degenerate(quad: Quad) -> bool:
    """Return True if `quad` is mirrored, not strictly convex or not finite, unlike a view of a rectangle."""
    a, b, c, d = quad.tolist()
    cross_products = (
        (q[0] - p[0]) * (r[1] - q[1]) - (q[1] - p[1]) * (r[0] - q[0])
        for p, q, r in ((a, b, c), (b, c, d), (c, d, a), (d, a, b))
    )
    return not all(0 < cross_product < math.inf for cross_product in cross_products)


def contains_point(quad: Quad, point: tuple[float, float]) -> bool:
    """Return True if `point` is inside `quad` or on its boundary."""
    return cv2.pointPolygonTest(quad.astype(np.float32), point, False) >= 0


def make_translation(x: float, y: float) -> Transform:
    """Return the translation by `(x, y)`."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def make_scaling(x: float, y: float | None = None) -> Transform:
    """Return the scaling by the factors `x` and `y`. `y` defaults to `x`."""
    return np.diag([x, x if y is None else y, 1.0])


def make_rotation(degrees: float) -> Transform:
    """Return the rotation about the origin by `degrees`, clockwise on the screen."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def make_shear(slope: float) -> Transform:
    """Return the vertical shear `y += slope * x`, as on a sign viewed from below and from one side."""
    return np.array([[1, 0, 0], [slope, 1, 0], [0, 0, 1]], np.float64)


def compute_homography(source: Quad, target: Quad) -> Transform:
    """Return the homography that maps the corners of `source` to those of `target`."""
    return cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))


def fit_affine(source: Quad, target: Quad) -> Transform:
    """Return the least-squares affine map from `source` to `target`.

    Unlike a homography, it extrapolates stably far outside the quad.
    """
    homogeneous = np.column_stack([source, np.ones(4)])
    solution = cv2.solve(homogeneous, target.astype(np.float64), flags=cv2.DECOMP_SVD)[1]
    return np.vstack([solution.T, (0, 0, 1)])


def project_points(transform: Transform, points: Array) -> Array:
    """Return the `(n, 2)` `points` mapped by `transform`."""
    if not len(points):
        return np.zeros((0, 2))
    return cv2.perspectiveTransform(np.ascontiguousarray(points, np.float64)[None], transform)[0]


def invert_transform(transform: Transform) -> Transform:
    """Return the inverse of `transform`. This is several times as fast as `np.linalg.inv`."""
    return cv2.invert(transform)[1]


def expand_quad(quad: Quad, margin_x: float, margin_y: float) -> Quad:
    """Return `quad` with margins on every side, given as fractions of its width and height."""
    expanded_square = make_rectangle(-margin_x, -margin_y, 1 + margin_x, 1 + margin_y)
    return project_points(compute_homography(UNIT_SQUARE, quad), expanded_square)


def compute_enclosing_quad(quads: list[Quad]) -> Quad:
    """Return the smallest quad that contains all `quads` and has the axes of the largest."""
    if len(quads) == 1:
        return quads[0]
    axes = fit_affine(UNIT_SQUARE, max(quads, key=compute_area))
    bounds = compute_bounds(project_points(invert_transform(axes), np.concatenate(quads)))
    return project_points(axes, make_rectangle(*bounds))
