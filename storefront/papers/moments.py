"""Sharath Kumar and Ranjith's logo detection (their sections 3.1 and 3.2).

Canny edges are closed and opened to remove small components. Each remaining component is scored by the
third central moments of its rows.
"""

import cv2
import numpy as np

from storefront.arrays import Array, Image, Quad
from storefront.geometry import quads, warps

# In pixels. The paper does not specify these three values.
PAGE_SIDE = 1100  # the page is resized to this longer side
CLOSING_SIZE = 5
OPENING_SIZE = 19  # greater than the height of a text line


def detect_logos_by_moments(page: Image, moment_fraction: float) -> list[tuple[Quad, float]]:
    """Return the quad, in `page` pixels, and the score of each candidate logo, by descending score.

    The score is the fraction of the component's rows whose moment exceeds `moment_fraction` of a full row's.
    """
    gray = warps.to_gray(page)
    resized = warps.resize_image(gray, PAGE_SIDE / max(gray.shape))
    edges = _remove_long_components(cv2.Canny(resized, 80, 200))
    closed = cv2.morphologyEx(edges, cv2.MORPH_CLOSE, np.ones((CLOSING_SIZE, CLOSING_SIZE), np.uint8))
    contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(closed, contours, -1, (255,), cv2.FILLED)
    opened = cv2.morphologyEx(closed, cv2.MORPH_OPEN, np.ones((OPENING_SIZE, OPENING_SIZE), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(closed)
    logos, scale = [], gray.shape[0] / resized.shape[0]
    for label in np.unique(labels[opened > 0]):
        x, y, width, height, _ = stats[label].tolist()
        box = np.s_[y : y + height, x : x + width]
        # Closing can merge the lines of a paragraph into one component.
        is_paragraph = (opened[box] > 0).mean() <= 0.2 or width >= resized.shape[1] / 2
        if not is_paragraph:
            threshold = moment_fraction * compute_row_moments(np.ones((1, width)))[0]
            score = float(np.mean(compute_row_moments(labels[box] == label) > threshold))
            logos.append((quads.make_rectangle(x, y, x + width, y + height) * scale, score))
    return sorted(logos, key=lambda logo: -logo[1])


def compute_row_moments(component: Array) -> Array:
    """Return the `(height,)` third central moments of a `(height, width)` mask (equation 2).

    Distances are absolute: with the paper's signed distances, the reference full row has a moment of 0.
    """
    x = np.arange(component.shape[1])
    center = (component * x).sum() / max(component.sum(), 1)
    return component @ np.abs(x - center) ** 3


def _remove_long_components(edges: Image) -> Image:
    """Remove the components that span over half of the page: frames, rules and scanner borders."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(edges)
    widths, heights = stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT]
    is_long = (widths > edges.shape[1] / 2) | (heights > edges.shape[0] / 2)
    return np.where(is_long[labels], 0, edges).astype(np.uint8)
