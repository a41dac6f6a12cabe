"""Greedy CTC decoding (Graves et al., 2006)."""

import numpy as np

from storefront.arrays import Array
from storefront.runtime.kernels import kernel

BLANK = 0


@kernel
def mark_emissions(labels: Array) -> Array:
    """Return a mask of the `(n,)` `labels` that are neither `BLANK` nor a repeat of the previous label."""
    is_emitted = np.empty(len(labels), np.bool_)
    for t in range(len(labels)):
        is_emitted[t] = labels[t] != BLANK and (t == 0 or labels[t] != labels[t - 1])
    return is_emitted


def collapse_labels(labels: Array) -> Array:
    """Return the `(n,)` integer `labels` with repeats merged and blanks removed."""
    return labels[mark_emissions(labels)]
