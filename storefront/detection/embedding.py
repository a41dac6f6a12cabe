"""Embeddings of whole text lines, emblems and logos, from `embedder.onnx`."""

from collections.abc import Sequence

import numpy as np

from storefront.arrays import Array, Image, Quad
from storefront.features.descriptors import normalize_rows
from storefront.geometry import quads, warps
from storefront.runtime.models import load_network

INPUT_SIZE = (64, 48)  # pixels; warping every region to this size also removes foreshortening
INPUT_MARGIN = 0.1  # on each side, as a fraction of the region's size
EMBEDDING_DIMENSIONS = 128

_INSET = np.array(INPUT_SIZE) * INPUT_MARGIN / (1 + 2 * INPUT_MARGIN)
_TARGET_QUAD = quads.make_rectangle(*_INSET, *INPUT_SIZE - _INSET)


def embed_regions(image: Image, region_quads: Sequence[Quad]) -> Array:
    """Return the unit-norm `(n, EMBEDDING_DIMENSIONS)` float32 embeddings of `region_quads` in `image`."""
    if not len(region_quads):
        return np.zeros((0, EMBEDDING_DIMENSIONS), np.float32)
    crops = [
        warps.warp_image(image, quads.compute_homography(quad, _TARGET_QUAD), INPUT_SIZE)
        for quad in region_quads
    ]
    inputs = np.array([warps.standardize_image(crop) for crop in crops])
    return normalize_rows(load_network("embedder")(inputs))
