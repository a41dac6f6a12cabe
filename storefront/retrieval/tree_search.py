"""Sharath Kumar and Ranjith's retrieval: detected logos' SIFT features, reduced by PCA, in one k-d tree."""

import numpy as np

from storefront.arrays import Array, Image
from storefront.geometry import quads, warps
from storefront.matching.forest import Forest
from storefront.retrieval.collection import Collection, Occurrence
from storefront.runtime import models
from storefront.runtime.thread_pool import ThreadPool

NEIGHBOR_COUNT, MAX_LEAVES = 10, 32
QUERY_SIDE = 130  # pixels; the query is resized to an area of this value squared
MIN_SCORE = 0.2  # the default threshold; the paper only ranks, and specifies none


class TreeSearch:
    """Searches a `collection` of SIFT features, projected onto `dimensions` principal components."""

    def __init__(self, collection: Collection, dimensions: int, pool: ThreadPool) -> None:
        self._collection, self._dimensions, self._pool = collection, dimensions, pool
        self._tree = Forest.build(self._project_descriptors(collection.features), 1)

    def __call__(self, logo: Image) -> list[Occurrence]:
        """Return the indexed logos, scored by the fraction of `logo`'s features with a neighbor in each."""
        resized = warps.resize_image(logo, warps.compute_scale(logo, QUERY_SIDE**2))
        query = self._collection.extractor.extract_features(resized)
        neighbors, _ = self._tree.find_neighbors(
            self._project_descriptors(query), NEIGHBOR_COUNT, MAX_LEAVES, self._pool
        )
        query_indices, _ = np.nonzero(neighbors >= 0)
        image_indices = self._collection.find_image_indices(neighbors[neighbors >= 0])
        # Each query feature votes at most once for an image.
        _, voted_images = np.unique(np.column_stack([query_indices, image_indices]), axis=0).T
        matched_images, vote_counts = np.unique(voted_images, return_counts=True)
        return [
            Occurrence(
                index, vote_count / len(query), quads.get_image_quad(self._collection.load_thumbnail(index))
            )
            for index, vote_count in zip(matched_images.tolist(), vote_counts.tolist(), strict=True)
        ]

    def _project_descriptors(self, features: Array) -> Array:
        """Return the `(n, dimensions)` int8 PCA projections of the features' descriptors."""
        pca = models.load_arrays("sift")
        standardized = features["descriptor"] / pca["spread"] - pca["mean"]
        projections = standardized @ pca["basis"][:, : self._dimensions]
        return np.clip(np.rint(projections * 12), -127, 127).astype(np.int8)
