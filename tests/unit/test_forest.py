import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from storefront.matching.forest import Forest
from storefront.runtime.thread_pool import ThreadPool
from storefront.runtime.top_k import insert_top_k


@given(
    st.integers(0, 300),
    st.sampled_from([5, 16, 32]),
    st.integers(1, 3),
    st.sampled_from([1, 3, 127]),
    st.integers(0, 99),
)
def test_searching_all_leaves_matches_brute_force(point_count, dimensions, tree_count, max_value, seed):
    points, queries = (
        np.random.default_rng(seed + offset).integers(-max_value, max_value, (count, dimensions), np.int8)
        for offset, count in enumerate((point_count, 9))
    )
    indices, distances = Forest.build(points, tree_count).find_neighbors(queries, 4, 256)
    expected = ((queries[:, None].astype(float) - points) ** 2).sum(2)
    k = min(4, point_count)
    assert np.array_equal(distances[:, :k], np.sort(expected, 1)[:, :k])
    assert np.array_equal(np.take_along_axis(expected, indices[:, :k], 1), distances[:, :k])
    assert all(len(set(row[:k])) == k for row in indices)
    assert (indices[:, k:] == -1).all()


def test_recall_is_high_with_eight_leaves():
    rng = np.random.default_rng(0)
    points = rng.normal(0, 35, (20000, 32)).clip(-127, 127).astype(np.int8)
    queries = (points[:500] + rng.normal(0, 12, (500, 32))).clip(-127, 127).astype(np.int8)
    indices, _ = Forest.build(points, 2).find_neighbors(queries, 1, 8)
    assert np.mean(indices[:, 0] == np.arange(500)) > 0.85


def test_forest_is_independent_of_thread_count():
    points = np.random.default_rng(0).integers(-99, 99, (3000, 32), np.int8)
    serial, parallel = Forest.build(points, 3), Forest.build(points, 3, ThreadPool(4))
    assert np.array_equal(
        serial.find_neighbors(points[::7], 3, 4), parallel.find_neighbors(points[::7], 3, 4, ThreadPool(4))
    )


@given(st.lists(st.integers(0, 5), min_size=4, max_size=20), st.integers(1, 4))
def test_top_k_insertion_matches_stable_sort(values, k):
    indices, scores = np.full(k, -1), np.full(k, -1.0)
    for index, value in enumerate(values):
        insert_top_k(indices, scores, index, float(value))
    assert indices.tolist() == np.argsort(np.negative(values), kind="stable")[:k].tolist()
    assert scores.tolist() == sorted(values, reverse=True)[:k]
