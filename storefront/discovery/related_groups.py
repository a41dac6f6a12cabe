"""Finds the clusters that may be one brand, although their evidence was too weak to merge them."""

import numpy as np
from rapidfuzz import fuzz

from storefront.discovery.clustering import SignCluster, extract_distinctive_names

MAX_COMPARED_MEMBERS = 4  # the best of each cluster
MIN_NAME_RATIO = 75  # out of 100
MIN_CONTAINED_BYTES = (
    5  # in UTF-8, of a name that is a part of another: five letters or two Chinese characters
)
MIN_COSINE = 0.8  # between the mean embeddings of two clusters


def find_related_clusters(clusters: list[SignCluster]) -> list[list[int]]:
    """Return disjoint sets of indices into `clusters` whose names or designs are similar.

    Each set is in ascending order, and each of its clusters is similar to the first.
    """
    if not clusters:
        return []
    members = [cluster.members[:MAX_COMPARED_MEMBERS] for cluster in clusters]
    names = [{name for sign in signs for name in extract_distinctive_names(sign)} for signs in members]
    embeddings = np.array([np.mean([sign.embedding for sign in signs], 0) for signs in members])
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    has_similar_design = embeddings @ embeddings.T > MIN_COSINE
    remaining, related_sets = list(range(len(clusters))), []
    while remaining:
        first, *others = remaining
        related = [
            other
            for other in others
            if has_similar_design[first, other] or _has_similar_name(names[first], names[other])
        ]
        remaining = [other for other in others if other not in related]
        if related:
            related_sets.append([first, *related])
    return related_sets


def _has_similar_name(first_names: set[str], second_names: set[str]) -> bool:
    for first in first_names:
        for second in second_names:
            shorter, longer = sorted((first, second), key=len)
            is_contained = len(shorter.encode()) >= MIN_CONTAINED_BYTES and shorter in longer
            if is_contained or fuzz.ratio(first, second) >= MIN_NAME_RATIO:
                return True
    return False
