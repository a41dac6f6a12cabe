"""Similarity of a region to generic street background, such as lamps, letters and shadows."""

import math
from functools import cache
from typing import Literal

import numpy as np

from storefront.arrays import Array
from storefront.runtime import models

type BackgroundKind = Literal["parts", "silhouettes"]
"""The keys of `background.npz`: embeddings of detected regions, and silhouette descriptors."""

NEIGHBOR_COUNT = 5
BACKGROUND_QUANTIZATION_SCALE = 127  # the unit vectors are stored as int8


def compute_background_similarity(vector: Array, kind: BackgroundKind) -> float:
    """Return the mean cosine of the unit `vector` with its nearest background samples of this `kind`.

    The samples come from photos of streets and malls.
    """
    cosines = np.einsum("nd,d->n", _load_samples(kind), vector)  # a matrix product would wake BLAS threads
    return float(np.partition(cosines, -NEIGHBOR_COUNT)[-NEIGHBOR_COUNT:].mean())


def compute_log_similarity(cosine: float) -> float:
    """Return `-log(1 - cosine)`, with the cosine distance clamped to at least 0.005."""
    return -math.log(max(1 - cosine, 0.005))


@cache
def _load_samples(kind: BackgroundKind) -> Array:
    return models.load_arrays("background")[kind] / np.float32(BACKGROUND_QUANTIZATION_SCALE)
