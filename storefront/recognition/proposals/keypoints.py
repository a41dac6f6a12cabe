"""Proposals from keypoint matches that vote for the same pose."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from storefront.arrays import Array
from storefront.features.descriptors import QUANTIZATION_SCALE
from storefront.features.extractor import Features
from storefront.geometry import overlaps, quads
from storefront.matching.voting import vote_for_poses
from storefront.recognition.candidates import Proposal
from storefront.recognition.gallery import Gallery
from storefront.runtime.kernels import kernel
from storefront.runtime.thread_pool import ThreadPool

NEIGHBOR_COUNT = 8
MIN_COSINE = 0.66  # a match has a positive weight only above this descriptor cosine
MAX_CROPS_PER_LOCATION = 2  # of each brand


@dataclass(frozen=True)
class KeypointMatches:
    """Pairs of a frame keypoint and a gallery keypoint, as three `(n,)` arrays."""

    frame_indices: Array
    """Rows of the frame's features."""
    gallery_indices: Array
    """Rows of `Gallery.descriptors`."""
    weights: Array


def match_keypoints(
    features: Features, gallery: Gallery, max_leaves: int, thread_pool: ThreadPool
) -> KeypointMatches:
    """Return the weighted matches of `features` in the gallery's k-d forest, visiting up to `max_leaves`."""
    max_squared_distance = 2 * (1 - MIN_COSINE) * QUANTIZATION_SCALE**2
    neighbors, squared_distances = gallery.forests[0].find_neighbors(
        features.descriptors, NEIGHBOR_COUNT, max_leaves, thread_pool, max_squared_distance
    )
    weights = _compute_match_weights(
        neighbors,
        squared_distances,
        features.logo_probabilities,
        gallery.keypoint_to_crop,
        gallery.crop_to_brand,
    )
    frame_indices, ranks = np.nonzero(weights)
    return KeypointMatches(frame_indices, neighbors[frame_indices, ranks], weights[frame_indices, ranks])


def propose_from_keypoints(
    features: Features, matches: KeypointMatches, gallery: Gallery, min_votes: float, max_count: int
) -> list[Proposal]:
    """Return up to `max_count` proposals that `matches` give at least `min_votes`, the best first.

    Each location is limited to a few crops and brands, so that weaker signs elsewhere are proposed too.
    """
    hypotheses = vote_for_poses(
        gallery.keypoint_to_crop[matches.gallery_indices],
        gallery.anchors[matches.gallery_indices],
        features.keypoints[matches.frame_indices],
        matches.weights,
        min_votes,
    )
    proposals: list[Proposal] = []
    for hypothesis in islice(hypotheses, 8 * max_count):
        crop_index, votes = hypothesis.group, hypothesis.votes
        logo_rectangle = quads.make_rectangle(0, 0, *gallery.get_logo_size(crop_index))
        quad = quads.project_points(hypothesis.transform, logo_rectangle)
        overlapping = [other for other in proposals if overlaps.compute_overlap(quad, other.quad) > 0.5]
        same_brand_count = sum(
            gallery.crop_to_brand[other.crop_index] == gallery.crop_to_brand[crop_index]
            for other in overlapping
        )
        is_competitive = all(votes > 0.3 * other.votes for other in overlapping)
        if same_brand_count < MAX_CROPS_PER_LOCATION and is_competitive:
            proposals.append(Proposal(crop_index, hypothesis.transform, quad, votes))
            if len(proposals) == max_count:
                break
    return proposals


@kernel
def _compute_match_weights(
    neighbors: Array,
    squared_distances: Array,
    logo_probabilities: Array,
    keypoint_to_crop: Array,
    crop_to_brand: Array,
) -> Array:
    """Weight each match by its cosine, and by its margin over the nearest neighbor of another brand.

    `neighbors`, `squared_distances` and the result are `(keypoint_count, NEIGHBOR_COUNT)`; a missing neighbor
    is -1. Only a keypoint's nearest neighbor in each crop gets a weight.
    """
    weights = np.zeros(neighbors.shape, np.float32)
    for index in range(len(neighbors)):
        for rank in range(neighbors.shape[1]):
            if neighbors[index, rank] < 0:
                break
            cosine = 1 - squared_distances[index, rank] / (2 * QUANTIZATION_SCALE**2)
            crop_index = keypoint_to_crop[neighbors[index, rank]]
            other_brand_cosine, is_nearest_in_crop = MIN_COSINE, True
            for other_rank in range(neighbors.shape[1]):
                if neighbors[index, other_rank] < 0:
                    continue
                other_crop_index = keypoint_to_crop[neighbors[index, other_rank]]
                is_nearest_in_crop &= other_rank >= rank or other_crop_index != crop_index
                if crop_to_brand[other_crop_index] != crop_to_brand[crop_index]:
                    other_cosine = 1 - squared_distances[index, other_rank] / (2 * QUANTIZATION_SCALE**2)
                    other_brand_cosine = max(other_brand_cosine, other_cosine)
            if is_nearest_in_crop:
                margin = max((cosine - MIN_COSINE) + 2 * (cosine - other_brand_cosine), 0)
                weights[index, rank] = margin * np.sqrt(logo_probabilities[index])
    return weights
