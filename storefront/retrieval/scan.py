"""Pose hypotheses for one query, from a linear scan over all stored features.

The inverted file is built over the query, not over the collection: each stored feature has a visual word,
and is compared only with the query features assigned to that word. The index thus needs no structure that
spans images, and adding or removing one image affects no other.
"""

import numpy as np

from storefront.arrays import Array
from storefront.features.descriptors import QUANTIZATION_SCALE
from storefront.features.views import ViewFeatures
from storefront.matching.voting import PoseHypotheses, vote_for_poses
from storefront.retrieval.collection import Collection
from storefront.retrieval.feature_extraction import unpack_keypoints
from storefront.runtime.kernels import kernel
from storefront.runtime.simd import LANES, dot
from storefront.runtime.thread_pool import ThreadPool

PROBE_COUNT = 4  # visual words to which each query feature is assigned
MIN_COSINE = 0.7
COMMON_MATCH_FRACTION = 4e-5  # a query feature that matches more of the stored features is down-weighted
CHUNK_SIZE = 1 << 16  # stored features per thread pool task
MAX_MATCHES = 60_000


def find_pose_hypotheses(query: ViewFeatures, collection: Collection, pool: ThreadPool) -> PoseHypotheses:
    """Return the poses of `query` for which matches vote. A hypothesis's `group` is its `image_index`."""
    words = collection.extractor.find_nearest_words(query.descriptors, PROBE_COUNT).ravel()
    postings = np.argsort(words, kind="stable") // PROBE_COUNT  # query feature indices, sorted by word
    word_counts = np.bincount(words, minlength=len(collection.extractor.visual_words))
    word_offsets = np.concatenate([[0], np.cumsum(word_counts)])
    posting_descriptors = query.descriptors[postings]
    stored = collection.features.view(np.int8).reshape(-1, collection.features.itemsize)
    chunk_matches = pool.map(
        lambda start: _scan_features(
            stored[start : start + CHUNK_SIZE], start, word_offsets, posting_descriptors
        ),
        range(0, max(len(stored), 1), CHUNK_SIZE),
    )
    stored_indices, posting_indices, dot_products = np.concatenate(chunk_matches).T
    query_indices, cosines = postings[posting_indices], dot_products / QUANTIZATION_SCALE**2
    soft_match_counts = np.bincount(query_indices, cosines - MIN_COSINE)[query_indices] / 0.06
    frequencies = soft_match_counts / (3 + COMMON_MATCH_FRACTION * len(stored))
    weights = ((cosines - MIN_COSINE + 0.02) * 5 / np.sqrt(1 + frequencies)).astype(np.float32)
    if len(stored_indices) > MAX_MATCHES:
        kept = np.sort(np.argpartition(-weights, MAX_MATCHES)[:MAX_MATCHES])
        stored_indices, query_indices, weights = stored_indices[kept], query_indices[kept], weights[kept]
    return vote_for_poses(
        collection.find_image_indices(stored_indices),
        query.anchors[query_indices],
        unpack_keypoints(collection.features[stored_indices]),
        weights,
        0.3,
    )


@kernel
def _scan_features(stored: Array, first_index: int, word_offsets: Array, posting_descriptors: Array) -> Array:
    """Return `(m, 3)` matches above MIN_COSINE: `first_index` + row, the best posting and the dot product.

    `stored` is `(n, bytes)`: the descriptor first, and the little-endian word in the last two bytes.
    `posting_descriptors` is `(postings, 32)`, with each word's postings starting at `word_offsets[word]`.
    """
    matches, count = np.empty((len(stored), 3), np.int64), 0
    for row in range(len(stored)):
        word = np.uint8(stored[row, -2]) + 256 * np.uint8(stored[row, -1])
        best_product, best_posting = int(MIN_COSINE * QUANTIZATION_SCALE**2), -1
        for posting in range(word_offsets[word], word_offsets[word + 1]):
            product = dot(stored, row * stored.shape[1], posting_descriptors, posting * LANES)
            if product > best_product:
                best_product, best_posting = product, posting
        if best_posting >= 0:
            matches[count, 0] = first_index + row
            matches[count, 1] = best_posting
            matches[count, 2] = best_product
            count += 1
    return matches[:count].copy()
