"""Templates: the precomputed features of a crop, against which proposals are verified.

Logo coordinates are the pixels of the logo rectified to an area of `TEMPLATE_SIDE**2`. Anchors and proposal
transforms use them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from storefront.arrays import Array, Image, Quad, Transform
from storefront.detection.background import compute_background_similarity
from storefront.detection.embedding import embed_regions
from storefront.geometry import quads, warps
from storefront.verification.cells import CELL_SIZE, compute_cell_features

TEMPLATE_SIDE = 72  # pixels
TEMPLATE_MARGIN = 8  # pixels of context on each side of the rectified logo


def compute_logo_size(quad: Quad) -> tuple[int, int]:
    """Return the `(width, height)` of the logo in `quad` in logo coordinates, rounded to whole cells."""
    width, height = quads.compute_size(quad)
    stretch = np.sqrt(np.clip(width / max(height, 1e-6), 1 / 25, 25))
    columns, rows = round(TEMPLATE_SIDE * stretch / CELL_SIZE), round(TEMPLATE_SIDE / stretch / CELL_SIZE)
    return columns * CELL_SIZE, rows * CELL_SIZE


def compute_logo_transform(quad: Quad) -> Transform:
    """Return the homography from image coordinates to those of the logo that fills `quad`."""
    return quads.compute_homography(quad, quads.make_rectangle(0, 0, *compute_logo_size(quad)))


def rectify_proposal(image: Image, transform: Transform, size: tuple[int, int]) -> Image:
    """Return the rectified region of `image` to which `transform` maps a logo of `size`, with a margin."""
    return warps.warp_image(
        image,
        quads.make_translation(TEMPLATE_MARGIN, TEMPLATE_MARGIN) @ quads.invert_transform(transform),
        (size[0] + 2 * TEMPLATE_MARGIN, size[1] + 2 * TEMPLATE_MARGIN),
    )


@dataclass(frozen=True)
class Template:
    size: tuple[int, int]
    """The logo's `(width, height)` in logo coordinates."""
    to_logo: Transform
    """From crop coordinates to logo coordinates."""
    area: float
    """The logo's area in crop pixels."""
    image: Image
    """The rectified logo with its margin."""
    cell_positions: Array
    """`(n, 2)`: the column and row of each foreground cell."""
    vectors: Array
    """`(n, CELL_DIMENSIONS)`: the descriptors of those cells."""
    weights: Array
    """`(n,)`: their relative foreground probabilities, at most 1."""
    background_logits: Array
    """`(n,)`: see `CellFeatures.background_logits`."""
    background_mask: Array
    """`(rows, columns)` float32: 1 for cells within the logo with a foreground probability under 0.1."""
    embedding: Array
    """The embedding of the whole logo."""

    @staticmethod
    def from_crop(crop: Image, quad: Quad) -> "Template":
        """Return the template of the logo that fills `quad` in the BGR `crop`."""
        size, to_logo = compute_logo_size(quad), compute_logo_transform(quad)
        to_crop = quads.invert_transform(to_logo)
        image = rectify_proposal(crop, to_crop, size)
        cells = compute_cell_features(image)
        positions = np.argwhere(np.ones_like(cells.foreground))[:, ::-1]
        centers = (positions + 0.5) * CELL_SIZE - TEMPLATE_MARGIN
        crop_points = quads.project_points(to_crop, centers)
        is_inside = (
            (centers > 0) & (centers < size) & (crop_points > 0) & (crop_points < crop.shape[1::-1])
        ).all(1)
        foreground = cells.foreground.ravel() * is_inside
        weights = np.minimum(foreground / max(np.quantile(foreground, 0.9), 1e-3), 1).astype(np.float32)
        is_foreground = weights > 0.3
        is_background = (cells.foreground.ravel() < 0.1) & is_inside
        return Template(
            size=size,
            to_logo=to_logo,
            area=quads.compute_area(quad),
            image=image,
            cell_positions=np.ascontiguousarray(positions[is_foreground]),
            vectors=cells.vectors.reshape(len(positions), -1)[is_foreground],
            weights=weights[is_foreground],
            background_logits=cells.background_logits.ravel()[is_foreground],
            background_mask=is_background.reshape(cells.foreground.shape).astype(np.float32),
            embedding=embed_regions(crop, [quad])[0],
        )

    @cached_property
    def background_similarity(self) -> float:
        return compute_background_similarity(self.embedding, "parts")

    @cached_property
    def outline(self) -> Quad:
        """The logo's rectangle in logo coordinates."""
        return quads.make_rectangle(0, 0, *self.size)
