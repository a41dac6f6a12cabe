"""The components of the retrieval papers' methods, their claimed invariances, and the feature scan."""

from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from storefront.features.descriptors import QUANTIZATION_SCALE
from storefront.features.scale_space import ANGLE, SCALE
from storefront.geometry import quads
from storefront.papers.candidate_regions import LshFamily, cluster_by_mean_shift, select_large_clusters
from storefront.papers.moments import compute_row_moments
from storefront.papers.visual_patterns import compute_edge_labels, extract_patterns
from storefront.retrieval.scan import MIN_COSINE, _scan_features


def generate_features(seed):
    rng, keypoints = np.random.default_rng(seed), np.zeros((24, 6))
    keypoints[:, :2] = rng.uniform(0, 100, (24, 2))
    keypoints[:, SCALE] = rng.uniform(2, 4, 24)
    keypoints[:, ANGLE] = rng.uniform(-3, 3, 24)
    return keypoints, rng.integers(0, 50, 24)


def compute_pattern_set(keypoints, words):
    return set(extract_patterns(words, compute_edge_labels(keypoints, words, 8, (2, 30), 0.6)))


@given(st.integers(0, 99), st.floats(-180, 180), st.floats(0.2, 8), st.floats(-999, 999))
def test_patterns_are_invariant_to_similarity_transforms_and_order(seed, angle, scale, offset):
    keypoints, words = generate_features(seed)
    transformed, order = keypoints.copy(), np.random.default_rng(seed).permutation(24)
    transform = quads.make_translation(offset, 3) @ quads.make_rotation(angle) @ quads.make_scaling(scale)
    transformed[:, :2] = quads.project_points(transform, keypoints[:, :2])
    transformed[:, SCALE] *= scale
    transformed[:, ANGLE] += np.radians(angle)
    expected = compute_pattern_set(keypoints, words)
    assert compute_pattern_set(transformed[order], words[order]) == expected != set()


@given(st.integers(0, 99))
def test_patterns_tolerate_jitter_but_not_permuted_positions(seed):
    keypoints, words = generate_features(seed)
    original, jittered, permuted = compute_pattern_set(keypoints, words), keypoints.copy(), keypoints.copy()
    jittered[:, :2] += np.random.default_rng(seed).normal(0, 0.4, (24, 2))
    permuted[:, :2] = np.roll(keypoints[:, :2], 1, 0)
    assert len(original & compute_pattern_set(jittered, words)) > 0.7 * len(original)
    assert 10 * len(original & compute_pattern_set(permuted, words)) < 0.7 * len(original)


def test_pattern_count_equals_connected_triple_count():
    keypoints, words = generate_features(0)[0], np.arange(24)
    edges = compute_edge_labels(keypoints, words, 8, (2, 12), 0.6)
    assert len(extract_patterns(words, edges)) == sum(
        sum(edges[i, j] > 0 for i, j in combinations(triple, 2)) >= 2 for triple in combinations(words, 3)
    )


def test_lsh_finds_neighbors_only_within_radius():
    rng, lsh = np.random.default_rng(0), LshFamily(128, 100, 24, 8)
    points = rng.integers(0, 60, (100, 128))
    queries = np.vstack([points + rng.normal(0, 7, points.shape), points + rng.normal(0, 12, points.shape)])
    nearest = lsh.find_neighbors(points, lsh.compute_keys(points), queries, lsh.compute_keys(queries))
    assert np.mean(nearest[:100] == np.arange(100)) > 0.95
    assert (nearest[100:] == -1).all()


def test_mean_shift_separates_clusters_and_selection_keeps_large_clusters():
    centers = np.repeat([[0, 0], [100, 0], [0, 100]], [30, 26, 4], 0)
    points = np.random.default_rng(0).normal(0, 3, (60, 2)) + centers
    _, sizes = np.unique(cluster_by_mean_shift(points, 20.0), return_counts=True)
    assert sizes.tolist() == [30, 26, 4]
    assert select_large_clusters(sizes, 1.5).tolist() == [True, True, False]
    assert select_large_clusters(np.array([90, 20, *[1] * 20]), 1.5).tolist() == [True] + [False] * 21


def test_scan_equals_brute_force_search_within_each_word():
    rng = np.random.default_rng(0)
    descriptors = rng.normal(0, 35, (600, 32)).clip(-127, 127).astype(np.int8)
    word_offsets = np.arange(0, 601, 2)
    stored = np.zeros(600, [("descriptor", "i1", 32), ("keypoint", "<f2", 4), ("word", "<u2")])
    stored["descriptor"], stored["word"] = descriptors, np.arange(600) // 2
    stored["word"][::3] = 0
    is_same_word = stored["word"][:, None] == np.arange(600) // 2
    products = np.where(is_same_word, stored["descriptor"].astype(int) @ descriptors.T, 0)
    expected = [
        [5 + row, products[row].argmax(), products[row].max()]
        for row in range(600)
        if products[row].max() > MIN_COSINE * QUANTIZATION_SCALE**2
    ]
    assert (
        _scan_features(stored.view(np.int8).reshape(600, -1), 5, word_offsets, descriptors).tolist()
        == expected
    )


def test_row_moments_match_known_values():
    component = np.array([[1, 1, 1, 1, 1], [1, 0, 0, 0, 1], [0, 0, 1, 0, 0]])
    assert compute_row_moments(component).tolist() == [18, 16, 0]
