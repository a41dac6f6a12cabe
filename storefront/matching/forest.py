"""Approximate nearest-neighbor search in a forest of k-d trees.

Each node splits along the principal axis of a random sample of its points, so the trees differ and fit the
data better than axis-aligned splits would. A tree is a complete binary heap with full leaves: node `i` has
the children `2i + 1` and `2i + 2`, and no pointers are stored. A leaf's points are contiguous in memory, and
each distance takes a few SIMD instructions.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from storefront.arrays import Array
from storefront.runtime.kernels import kernel
from storefront.runtime.simd import LANES, dot, squared_distance
from storefront.runtime.thread_pool import SINGLE_THREAD, ThreadPool
from storefront.runtime.top_k import insert_top_k

LEAF_SIZE = 32  # points
SAMPLE_SIZE = 48  # points from which a node's axis is estimated
UNLIMITED_DISTANCE = 1e30  # finite, because kernels are compiled with fastmath


@dataclass(frozen=True)
class Forest:
    points: Array
    """`(n, dimensions)` int8."""
    leaf_indices: Array
    """`(tree count, leaf count, LEAF_SIZE)`: indices into `points`. The last index repeats as padding."""
    axes: Array
    """`(tree count, leaf count - 1, dimensions)` int8 split axes, zero-padded to a multiple of `LANES`."""
    split_thresholds: Array
    """`(tree count, leaf count - 1)`: the projection on a node's axis at which its right child begins."""

    @staticmethod
    def build(points: Array, tree_count: int, pool: ThreadPool = SINGLE_THREAD) -> "Forest":
        """Return a forest of `tree_count` trees over `(n, dimensions)` int8 `points`. It is deterministic."""
        leaf_count = -(-len(points) // LEAF_SIZE)
        inner_count, padded_points = max(leaf_count - 1, 0), _pad_vectors(points)
        leaf_indices = np.zeros((tree_count, leaf_count, LEAF_SIZE), np.int32)
        axes = np.zeros((tree_count, inner_count, padded_points.shape[1]), np.int8)
        split_thresholds = np.zeros((tree_count, inner_count), np.float32)

        def build_tree(tree: int) -> None:
            random_values = np.random.default_rng(tree).random(4099)
            _fill_tree(padded_points, random_values, leaf_indices[tree], axes[tree], split_thresholds[tree])

        if leaf_count:
            pool.map(build_tree, range(tree_count))
        return Forest(points, leaf_indices, axes, split_thresholds)

    @cached_property
    def _leaf_points(self) -> Array:
        return np.take(_pad_vectors(self.points), self.leaf_indices, axis=0)

    def find_neighbors(
        self,
        queries: Array,
        k: int,
        max_leaves: int,
        pool: ThreadPool = SINGLE_THREAD,
        max_squared_distance: float = UNLIMITED_DISTANCE,
    ) -> tuple[Array, Array]:
        """Return the indices and squared distances of each query's `k` nearest points, both `(n, k)`.

        `queries` is `(n, dimensions)` int8, and each visits at most `max_leaves` leaves. The nearest point
        comes first. If fewer than `k` are under `max_squared_distance`, the remaining indices are -1.
        """
        indices = np.full((len(queries), k), -1, np.int32)
        scores = np.full((len(queries), k), -max_squared_distance, np.float32)
        if len(self.points):
            trees = (self._leaf_points, self.leaf_indices, self.axes, self.split_thresholds)

            def search_batch(batch: slice) -> None:
                _search_trees(*trees, _pad_vectors(queries[batch]), max_leaves, indices[batch], scores[batch])

            batch_size = -(-len(queries) // pool.thread_count) or 1
            starts = range(0, len(queries), batch_size)
            pool.map(search_batch, [slice(start, start + batch_size) for start in starts])
        return indices, 0 - scores  # unary minus would turn a distance of 0 into -0.0


def _pad_vectors(vectors: Array) -> Array:
    """Return contiguous `vectors`, with each row zero-padded to a multiple of `LANES`."""
    padding = -vectors.shape[1] % LANES
    return np.pad(vectors, ((0, 0), (0, padding))) if padding else np.ascontiguousarray(vectors)


@kernel
def _fill_tree(
    points: Array, random_values: Array, leaf_indices: Array, axes: Array, split_thresholds: Array
) -> None:
    """Fill one tree's rows of the `Forest` arrays `leaf_indices`, `axes` and `split_thresholds`."""
    inner_count = len(leaf_indices) - 1
    sizes, starts = np.full(2 * inner_count + 1, LEAF_SIZE), np.zeros(2 * inner_count + 1, np.int64)
    for node in range(inner_count - 1, -1, -1):
        sizes[node] = sizes[2 * node + 1] + sizes[2 * node + 2]
    order, projections = np.empty(sizes[0], np.int32), np.empty(sizes[0], np.float32)
    for i in range(len(order)):
        order[i] = min(i, len(points) - 1)
    for node in range(inner_count):
        indices, left_size = order[starts[node] : starts[node] + sizes[node]], sizes[2 * node + 1]
        random_offset = node * SAMPLE_SIZE % (len(random_values) - SAMPLE_SIZE)
        _estimate_principal_axis(points, indices, random_values[random_offset:], axes[node])
        for i in range(len(indices)):
            projections[i] = _compute_row_dot(points, indices[i], axes, node)
        _partition_by_key(projections, indices, left_size)
        split_thresholds[node] = projections[left_size]
        starts[2 * node + 1], starts[2 * node + 2] = starts[node], starts[node] + left_size
    for leaf in range(inner_count + 1):
        for slot in range(LEAF_SIZE):
            leaf_indices[leaf, slot] = order[starts[inner_count + leaf] + slot]


@kernel
def _compute_row_dot(a: Array, i: int, b: Array, j: int) -> float:
    """Return the dot product of row `i` of `a` and row `j` of `b`, both viewed as `(-1, dimensions)`."""
    dimensions, total = a.shape[-1], 0.0
    for d in range(0, dimensions, LANES):
        total += dot(a, i * dimensions + d, b, j * dimensions + d)
    return total


@kernel
def _estimate_principal_axis(points: Array, indices: Array, random_values: Array, output: Array) -> None:
    """Write the principal axis of `points[indices]` to `output`, with a norm of 127.

    It runs power iteration on the differences of point pairs, sampled by `random_values` in [0, 1).
    """
    differences, axis = np.empty((SAMPLE_SIZE, len(output)), np.float32), np.empty(len(output), np.float32)
    for i in range(SAMPLE_SIZE):
        a = points[indices[int(random_values[i] * len(indices))]]
        b = points[indices[int(random_values[i + 1] * len(indices))]]
        for d in range(len(output)):
            differences[i, d] = np.float32(a[d]) - np.float32(b[d])
    weights = np.zeros(SAMPLE_SIZE, np.float32)
    weights[0] = weights[3] = 1
    for _ in range(5):
        axis[:] = 1e-6
        for i in range(SAMPLE_SIZE):
            for d in range(len(output)):
                axis[d] += weights[i] * differences[i, d]
        norm = np.sqrt(_compute_row_dot(axis, 0, axis, 0))
        for i in range(SAMPLE_SIZE):
            weights[i] = _compute_row_dot(differences, i, axis, 0) / norm
    for d in range(len(output)):
        output[d] = round(127 * axis[d] / norm)


@kernel
def _partition_by_key(keys: Array, indices: Array, nth: int) -> None:
    """Quickselect: reorder `keys` and `indices` together so that `keys[:nth] <= keys[nth] <= keys[nth:]`."""
    low, high = 0, len(indices) - 1
    while low < high:
        pivot, i, j = keys[nth], low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j], indices[i], indices[j] = keys[j], keys[i], indices[j], indices[i]
                i, j = i + 1, j - 1
        low, high = (i if j < nth else low), (j if nth < i else high)


@kernel
def _search_trees(
    leaf_points: Array,
    leaf_indices: Array,
    axes: Array,
    split_thresholds: Array,
    queries: Array,
    max_leaves: int,
    indices: Array,
    scores: Array,
) -> None:
    """Best-bin-first search (Beis and Lowe, 1997), with one priority queue for all trees.

    The first four arguments are a `Forest`'s, and `queries` is `(n, dimensions)`. It updates the `(n, k)`
    arrays `indices` and `scores`, where a score is a negated squared distance.
    """
    tree_count, inner_count = split_thresholds.shape
    capacity = tree_count + 32 * max_leaves
    queue_costs = np.empty(capacity, np.float32)
    queue_nodes = np.empty(capacity, np.int64)
    queue_trees = np.empty(capacity, np.int64)
    dimensions, last_rank = queries.shape[1], indices.shape[1] - 1
    for query in range(len(queries)):
        query_indices, query_scores, query_offset = indices[query], scores[query], query * dimensions
        queue_size, max_distance = tree_count, -query_scores[last_rank]
        for tree in range(tree_count):
            queue_costs[tree], queue_nodes[tree], queue_trees[tree] = 0, 0, tree
        for _ in range(min(max_leaves, tree_count * (inner_count + 1))):
            best, cost = 0, queue_costs[0]
            for i in range(1, queue_size):
                if queue_costs[i] < cost:
                    best, cost = i, queue_costs[i]
            node, tree, queue_size = queue_nodes[best], queue_trees[best], queue_size - 1
            queue_costs[best] = queue_costs[queue_size]
            queue_nodes[best] = queue_nodes[queue_size]
            queue_trees[best] = queue_trees[queue_size]
            while node < inner_count:
                margin, axis_offset = -split_thresholds[tree, node], (tree * inner_count + node) * dimensions
                for d in range(0, dimensions, LANES):
                    margin += np.float32(dot(queries, query_offset + d, axes, axis_offset + d))
                is_right = margin >= 0
                queue_costs[queue_size] = cost + margin * margin
                queue_nodes[queue_size] = 2 * node + 2 - is_right
                queue_trees[queue_size] = tree
                node, queue_size = 2 * node + 1 + is_right, queue_size + 1
            leaf = node - inner_count
            for slot in range(LEAF_SIZE):
                point_offset = ((tree * (inner_count + 1) + leaf) * LEAF_SIZE + slot) * dimensions
                distance = 0
                for d in range(0, dimensions, LANES):
                    distance += squared_distance(queries, query_offset + d, leaf_points, point_offset + d)
                if distance < max_distance:
                    index, is_duplicate = leaf_indices[tree, leaf, slot], False
                    for rank in range(last_rank):
                        is_duplicate |= query_indices[rank] == index
                    if not is_duplicate:
                        insert_top_k(query_indices, query_scores, index, -distance)
                        max_distance = -query_scores[last_rank]
