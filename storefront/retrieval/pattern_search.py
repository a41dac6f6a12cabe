"""Chu and Lin's search: LSH matching, outlier filtering, mean-shift regions, visual words and patterns."""

from functools import lru_cache

import numpy as np

from storefront.arrays import Array, Image
from storefront.config.settings import PatternSettings
from storefront.features.descriptors import QUANTIZATION_SCALE, normalize_rows
from storefront.features.scale_space import SCALE
from storefront.geometry import quads, warps
from storefront.papers.candidate_regions import LshFamily, cluster_by_mean_shift, select_large_clusters
from storefront.papers.visual_patterns import compute_edge_labels, extract_patterns
from storefront.retrieval.collection import Collection, Occurrence
from storefront.retrieval.feature_extraction import unpack_keypoints
from storefront.runtime.thread_pool import ThreadPool

SIFT_DIMENSIONS = 128
PAPER_SIFT_NORM = 512  # the descriptor norm that the paper's epsilon assumes
QUERY_SIDE = 150  # pixels; the query is resized to an area of this value squared
MAX_VERTICES = 60  # the largest keypoints of a logo or region; the pattern count is cubic in this number


class PatternSearch:
    """Searches a `collection` of SIFT features by the distance in the paper's equation 9."""

    def __init__(self, collection: Collection, settings: PatternSettings, pool: ThreadPool) -> None:
        self._collection, self._settings, self._pool = collection, settings, pool
        radius = settings.epsilon * QUANTIZATION_SCALE / PAPER_SIFT_NORM
        self._lsh = LshFamily(SIFT_DIMENSIONS, radius, settings.table_count, settings.hash_count)
        self._get_hash_keys = lru_cache(2000)(
            lambda image_index: self._lsh.compute_keys(collection.get_features(image_index)["descriptor"])
        )

    def __call__(self, logo: Image) -> list[Occurrence]:
        """Return the candidate regions for `logo` in all images, each scored as 1 minus its distance."""
        settings, logo = self._settings, warps.resize_image(logo, warps.compute_scale(logo, QUERY_SIDE**2))
        query, logo_extent = self._collection.extractor.extract_features(logo), max(logo.shape[:2])
        if not len(query):
            return []
        query_keys = self._lsh.compute_keys(query["descriptor"])
        query_histogram, query_patterns = self._describe_region(query)

        def search_image(image_index: int) -> list[Occurrence]:
            features = self._collection.get_features(image_index)
            nearest = self._lsh.find_neighbors(
                features["descriptor"], self._get_hash_keys(image_index), query["descriptor"], query_keys
            )
            is_matched = nearest >= 0
            if is_matched.sum() < max(3, settings.min_match_fraction * len(query)):
                return []
            keypoints, matches = unpack_keypoints(features), nearest[is_matched]
            points = keypoints[:, :2]
            scale = np.median(keypoints[matches, SCALE] / unpack_keypoints(query)[is_matched, SCALE])
            bandwidth = float(settings.bandwidth * logo_extent * scale)
            labels = cluster_by_mean_shift(points[matches].astype(float), bandwidth)
            unique_labels, sizes = np.unique(labels, return_counts=True)
            occurrences = []
            for label in unique_labels[select_large_clusters(sizes, settings.tau) & (sizes >= 3)]:
                box = quads.compute_bounds(points[matches[labels == label]])
                is_inside = ((points >= box[:2]) & (points <= box[2:])).all(1)
                histogram, patterns = self._describe_region(features[is_inside])
                shared_count = len(np.intersect1d(patterns, query_patterns, assume_unique=True))
                word_distance = np.linalg.norm(histogram - query_histogram)  # equation 7
                pattern_distance = 1 / (shared_count + 1)  # equation 8
                distance = settings.alpha * word_distance + (1 - settings.alpha) * pattern_distance
                score = max(0.0, 1 - float(distance))
                occurrences.append(Occurrence(image_index, score, quads.make_rectangle(*box)))
            return occurrences

        results = self._pool.map(search_image, range(len(self._collection)))
        return [occurrence for occurrences in results for occurrence in occurrences]

    def _describe_region(self, features: Array) -> tuple[Array, Array]:
        """Return the L2-normalized histogram of visual words, and the visual patterns."""
        settings, vertices = self._settings, features[:MAX_VERTICES]
        edges = compute_edge_labels(
            unpack_keypoints(vertices),
            vertices["word"],
            settings.bin_count,
            (settings.min_distance, settings.max_distance),
            settings.min_scale_ratio,
        )
        histogram = np.bincount(vertices["word"], minlength=len(self._collection.extractor.visual_words))
        return normalize_rows(histogram), extract_patterns(vertices["word"], edges)
