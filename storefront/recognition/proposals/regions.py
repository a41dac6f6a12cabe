"""Proposals from text lines, emblems and silhouettes whose embeddings match those of a crop."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from storefront.arrays import Array, Image
from storefront.detection.background import (
    BackgroundKind,
    compute_background_similarity,
    compute_log_similarity,
)
from storefront.detection.detector import EmbeddedRegions, Region
from storefront.detection.embedding import embed_regions
from storefront.detection.silhouettes import detect_silhouettes
from storefront.geometry import overlaps
from storefront.recognition.candidates import Proposal, RegionMatch
from storefront.recognition.gallery import Gallery
from storefront.runtime.kernels import kernel
from storefront.runtime.simd import LANES, dot
from storefront.runtime.top_k import insert_top_k

CROPS_PER_REGION = 2
MIN_SILHOUETTE_COSINE = 0.85
MIN_DISTINCTIVENESS = 0.4
MAX_MATCH_COUNT = 40  # distinctiveness is computed only for this many of the best matches
SAME_SILHOUETTE_IOU = 0.7  # one shape is detected in several color channels, and at several thresholds


def propose_from_regions(
    image: Image, regions: list[Region], gallery: Gallery, min_cosine: float
) -> Iterator[Proposal]:
    """Yield proposals for the `regions` that match a crop's above `min_cosine`, most distinctive first."""
    region_quads = overlaps.stack_quads(region.quad for region in regions)
    queries = EmbeddedRegions(embed_regions(image, list(region_quads)), region_quads)
    for match, proposal in _match_embeddings(queries, "parts", gallery, min_cosine):
        yield replace(proposal, region_match=match)


def propose_from_silhouettes(image: Image, gallery: Gallery, max_count: int) -> list[Proposal]:
    """Return proposals for the `max_count` best-matching silhouettes in `image`.

    Each gets up to `CROPS_PER_REGION` crops, as the crop with the nearest shape may differ in all else.
    """
    groups: list[list[Proposal]] = []

    def is_same_sign(first: Proposal, second: Proposal) -> bool:
        return (
            gallery.crop_to_brand[first.crop_index] == gallery.crop_to_brand[second.crop_index]
            and overlaps.compute_iou(first.quad, second.quad) > SAME_SILHOUETTE_IOU
        )

    silhouettes = detect_silhouettes(image)
    for match, proposal in _match_embeddings(silhouettes, "silhouettes", gallery, MIN_SILHOUETTE_COSINE):
        proposal = replace(proposal, silhouette_match=match)
        group = next((group for group in groups if is_same_sign(group[0], proposal)), None)
        if group is None:
            if len(groups) < max_count:
                groups.append([proposal])
        elif len(group) < CROPS_PER_REGION and all(
            member.crop_index != proposal.crop_index for member in group
        ):
            group.append(proposal)
    return [proposal for group in groups for proposal in group]


def _match_embeddings(
    queries: EmbeddedRegions, kind: BackgroundKind, gallery: Gallery, min_cosine: float
) -> Iterator[tuple[RegionMatch, Proposal]]:
    """Yield the matches by descending distinctiveness, omitting shapes as similar to the background."""
    references = gallery.silhouette_embeddings if kind == "silhouettes" else gallery.region_embeddings
    nearest_rows, cosines = _find_nearest_crops(queries.vectors, references.vectors, references.crop_indices)
    match_count = min(np.count_nonzero(cosines > min_cosine), MAX_MATCH_COUNT)
    flat_indices = np.argsort(-cosines.ravel(), kind="stable")[:match_count]

    @cache
    def compute_background_level(query_index: int) -> float:
        return compute_log_similarity(compute_background_similarity(queries.vectors[query_index], kind))

    matches = []
    for query_index, rank in zip(*np.divmod(flat_indices, CROPS_PER_REGION), strict=True):
        cosine = float(cosines[query_index, rank])
        distinctiveness = compute_log_similarity(cosine) - compute_background_level(query_index)
        matches.append((RegionMatch(distinctiveness, cosine), query_index, nearest_rows[query_index, rank]))
    for match, query_index, row in sorted(matches, reverse=True):
        if match.distinctiveness > MIN_DISTINCTIVENESS:
            crop_index = int(references.crop_indices[row])
            yield (
                match,
                gallery.create_proposal(crop_index, references.quads[row], queries.quads[query_index]),
            )


@kernel
def _find_nearest_crops(queries: Array, vectors: Array, crop_indices: Array) -> tuple[Array, Array]:
    """Return, for each query, the best row of `vectors` in each of its nearest crops, and the cosines.

    `queries` is `(n, dimensions)` and `vectors` is `(m, dimensions)`, both float32. The rows of each crop
    are contiguous. Both results are `(n, CROPS_PER_REGION)`.
    """
    query_count, dimensions = queries.shape
    nearest_rows = np.zeros((query_count, CROPS_PER_REGION), np.int64)
    cosines = np.full((query_count, CROPS_PER_REGION), -1, np.float32)
    crop_best_rows = np.zeros(query_count, np.int64)
    crop_best_cosines = np.full(query_count, -1, np.float32)
    for row in range(len(vectors)):
        is_last_of_crop = row + 1 == len(vectors) or crop_indices[row + 1] != crop_indices[row]
        for query in range(query_count):
            cosine = np.float32(0)
            for offset in range(0, dimensions, LANES):
                cosine += dot(queries, query * dimensions + offset, vectors, row * dimensions + offset)
            if cosine > crop_best_cosines[query]:
                crop_best_cosines[query], crop_best_rows[query] = cosine, row
            if is_last_of_crop:
                best_row, best_cosine = crop_best_rows[query], crop_best_cosines[query]
                insert_top_k(nearest_rows[query], cosines[query], best_row, best_cosine)
                crop_best_cosines[query] = -1
    return nearest_rows, cosines
