"""Type aliases for the arrays that pass between layers, and the logistic function with its inverse.

Except in array indexing, a point is `(x, y)`, with x to the right, y down and `(0, 0)` at the top left
corner of the top left pixel.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Image = NDArray[Any]
"""uint8, `(h, w, 3)` BGR or `(h, w)` grayscale."""
type Box = tuple[float, float, float, float]
"""`(x1, y1, x2, y2)`."""
type Quad = NDArray[Any]
"""`(4, 2)` corners, clockwise from the top left."""
type Transform = NDArray[Any]
"""`(3, 3)` homography on column vectors `(x, y, 1)`."""


def sigmoid(logits: Any) -> Any:
    """Convert `logits`, a scalar or an array, to probabilities."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def logit(probability: float) -> float:
    """Convert `probability` to a logit. It is clamped first, so the result is finite at 0 and 1."""
    clamped = min(max(probability, 1e-7), 1 - 1e-7)
    return float(np.log(clamped / (1 - clamped)))
