"""Candidate features and candidate regions (Chu and Lin, sections 2.2 and 2.3)."""

import numpy as np

from storefront.arrays import Array
from storefront.runtime.kernels import kernel


class LshFamily:
    """Locality-sensitive hashing with 2-stable projections (Datar et al., 2004).

    It finds neighbors within `radius`, using `table_count` tables of `hash_count` projections each.
    """

    def __init__(self, dimensions: int, radius: float, table_count: int, hash_count: int) -> None:
        rng, bucket_width = np.random.default_rng(0), 4 * radius  # the width that Datar et al. recommend
        self._radius, self._table_count = radius, table_count
        projections = rng.normal(size=(dimensions, table_count * hash_count))
        self._projections = (projections / bucket_width).astype(np.float32)
        self._offsets = rng.random(table_count * hash_count)
        self._multipliers = rng.integers(1, 2**24, hash_count)

    def compute_keys(self, vectors: Array) -> Array:
        """Return the `(table_count, n)` bucket keys of `(n, dimensions)` vectors."""
        buckets = np.floor(vectors.astype(np.float32) @ self._projections + self._offsets).astype(np.int64)
        keys = buckets.reshape(len(vectors), self._table_count, len(self._multipliers)) @ self._multipliers
        return np.ascontiguousarray(keys.T, np.int32)

    def find_neighbors(self, points: Array, point_keys: Array, queries: Array, query_keys: Array) -> Array:
        """Return for each query the index of the nearest point in a shared bucket within `radius`, or -1."""
        order = np.argsort(point_keys, axis=1, kind="stable")
        return _search_buckets(
            points.astype(np.float32),
            np.take_along_axis(point_keys, order, 1),
            order,
            queries.astype(np.float32),
            query_keys,
            self._radius**2,
        )


@kernel
def _search_buckets(
    points: Array, sorted_keys: Array, order: Array, queries: Array, query_keys: Array, squared_radius: float
) -> Array:
    """`points` and `queries` are `(n, dimensions)`. Their keys and `order` are `(table_count, n)`."""
    nearest, last_visitor = np.full(len(queries), -1), np.full(len(points), -1)
    for query in range(len(queries)):
        min_squared_distance = squared_radius
        for table in range(len(order)):
            slot = np.searchsorted(sorted_keys[table], query_keys[table, query])
            while slot < len(points) and sorted_keys[table, slot] == query_keys[table, query]:
                point, slot = order[table, slot], slot + 1
                if last_visitor[point] != query:
                    last_visitor[point], squared_distance = query, np.float32(0)
                    for axis in range(queries.shape[1]):
                        squared_distance += (queries[query, axis] - points[point, axis]) ** 2
                    if squared_distance <= min_squared_distance:
                        min_squared_distance, nearest[query] = squared_distance, point
    return nearest


@kernel
def cluster_by_mean_shift(points: Array, bandwidth: float) -> Array:
    """Cluster `(n, 2)` points with a flat kernel. Return `(n,)` labels: each cluster's first point index."""
    modes, labels = points.copy(), np.arange(len(points))
    for i in range(len(points)):
        for _ in range(30):
            sum_x = sum_y = count = 0.0
            for point in points:
                if (point[0] - modes[i, 0]) ** 2 + (point[1] - modes[i, 1]) ** 2 <= bandwidth**2:
                    sum_x, sum_y, count = sum_x + point[0], sum_y + point[1], count + 1
            shift = abs(sum_x / count - modes[i, 0]) + abs(sum_y / count - modes[i, 1])
            modes[i, 0], modes[i, 1] = sum_x / count, sum_y / count
            if shift < 0.01 * bandwidth:
                break
        for j in range(i):
            if np.hypot(modes[i, 0] - modes[j, 0], modes[i, 1] - modes[j, 1]) < bandwidth / 2:
                labels[i] = labels[j]
                break
    return labels


def select_large_clusters(sizes: Array, tau: float) -> Array:
    """Return a mask over the cluster `sizes`, by the algorithm in the paper's figure 2.

    Clusters under 0.9 of the mean size are dropped repeatedly, while the mean grows by a factor over `tau`.
    """
    mask, mean = np.ones(len(sizes), bool), sizes.mean()
    while True:
        mask &= sizes >= 0.9 * mean
        previous_mean, mean = mean, sizes[mask].mean()
        if mean / previous_mean <= max(tau, 1):
            return mask
