"""Visual patterns of order 3 (Chu and Lin, section 2.4.2)."""

import numpy as np

from storefront.arrays import Array
from storefront.features.scale_space import ANGLE, SCALE, X, Y
from storefront.runtime.kernels import kernel


def compute_edge_labels(
    keypoints: Array,
    words: Array,
    bin_count: int,
    distance_range: tuple[float, float],
    min_scale_ratio: float,
) -> Array:
    """Return the root graph of `(n, 6)` keypoints and their `(n,)` visual words, as `(n, n)` edge labels.

    A label encodes the pair's two headings, quantized to `bin_count` bins (equations 1 to 5). It is 0
    (equation 6) if the words are equal, the scale-normalized distance is outside `distance_range`, or the
    ratio of the scales is at most `min_scale_ratio`.
    """
    dx, dy = (keypoints[:, None, axis].astype(float) - keypoints[:, axis] for axis in (X, Y))
    scales = keypoints[:, SCALE].astype(float)
    distances = np.hypot(dx, dy) / np.hypot(scales[:, None], scales)
    scale_ratios = np.minimum(scales[:, None], scales) / np.maximum(scales[:, None], scales)
    angles = np.arctan2(dy, dx) - keypoints[:, ANGLE, None]
    headings = np.floor(angles / (2 * np.pi) * bin_count).astype(np.int64) % bin_count
    min_distance, max_distance = distance_range
    has_edge = (
        (words[:, None] != words)
        & (min_distance <= distances)
        & (distances <= max_distance)
        & (scale_ratios > min_scale_ratio)
    )
    return np.where(has_edge, 1 + headings * bin_count + headings.T, 0)


def extract_patterns(words: Array, edges: Array) -> Array:
    """Return the unique canonical labels of all connected three-vertex subgraphs of `(n, n)` `edges`.

    A pattern's vertices have distinct `words`, so its canonical (largest) string lists them descending.
    """
    order = np.argsort(-words.astype(np.int64), kind="stable")
    return np.unique(
        _encode_patterns(words[order].astype(np.int64), np.ascontiguousarray(edges[np.ix_(order, order)]))
    )


@kernel
def _encode_patterns(words: Array, edges: Array) -> Array:
    """Return one integer for each pattern, from `(n,)` words in descending order and `(n, n)` edges."""
    vertex_count = len(words)
    labels, count = np.empty(vertex_count * vertex_count * vertex_count // 6 + 1, np.int64), 0
    for i in range(vertex_count):
        for j in range(i + 1, vertex_count):
            for k in range(j + 1, vertex_count):
                is_connected = (edges[i, j] > 0) + (edges[i, k] > 0) + (edges[j, k] > 0) >= 2
                if is_connected and words[i] > words[j] > words[k]:
                    label = (words[i] * 64 + words[j]) * 64 + words[k]
                    labels[count] = ((label * 8192 + edges[i, j]) * 8192 + edges[i, k]) * 8192 + edges[j, k]
                    count += 1
    return labels[:count]
