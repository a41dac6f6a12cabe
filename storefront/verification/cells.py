"""Dense cell features of a small image, from `cells.onnx`. Training imports these constants."""

from dataclasses import dataclass

import numpy as np

from storefront.arrays import Array, Image
from storefront.geometry import warps
from storefront.runtime.kernels import kernel
from storefront.runtime.models import load_network

CELL_SIZE = 4  # pixels: the network's stride
COSINE_LOGIT_SCALE = 12.0  # converts a cosine to a logit: the inverse temperature of the training loss

# The output channels: the descriptor, the foreground logit and the background logit.
CELL_DIMENSIONS = 32
FOREGROUND_CHANNEL = CELL_DIMENSIONS
BACKGROUND_CHANNEL = CELL_DIMENSIONS + 1
CELL_CHANNEL_COUNT = CELL_DIMENSIONS + 2


@dataclass(frozen=True)
class CellFeatures:
    vectors: Array
    """`(rows, columns, CELL_DIMENSIONS)`, L2-normalized."""
    foreground: Array
    """`(rows, columns)`: the probability that the cell contains edges of any logo."""
    background_logits: Array
    """`(rows, columns)`: the predicted match logit of the cell against cells of unrelated logos."""


def compute_cell_features(image: Image) -> CellFeatures:
    """Return the cell features of the BGR `image`, whose sides must be multiples of `CELL_SIZE`."""
    outputs = load_network("cells")(warps.standardize_image(image)[None])[0]
    return CellFeatures(*_unpack_outputs(outputs))


@kernel
def _unpack_outputs(outputs: Array) -> tuple[Array, Array, Array]:
    """Return the fields of `CellFeatures` from the `(rows, columns, CELL_CHANNEL_COUNT)` `outputs`."""
    # `dimensions` is read at run time: a constant would change how the float32 sum is vectorized and rounded.
    rows, columns, dimensions = outputs.shape[0], outputs.shape[1], outputs.shape[2] - 2
    vectors = np.empty((rows, columns, dimensions), np.float32)
    foreground = np.empty((rows, columns), np.float32)
    background_logits = np.empty((rows, columns), np.float32)
    for y in range(rows):
        for x in range(columns):
            squared_norm = np.float32(1e-12)
            for d in range(dimensions):
                squared_norm += outputs[y, x, d] * outputs[y, x, d]
            scale = np.float32(1) / np.sqrt(squared_norm)
            for d in range(dimensions):
                vectors[y, x, d] = outputs[y, x, d] * scale
            foreground[y, x] = 1 / (1 + np.exp(min(-outputs[y, x, FOREGROUND_CHANNEL], 30)))
            background_logits[y, x] = outputs[y, x, BACKGROUND_CHANNEL]
    return vectors, foreground, background_logits
