"""Proposals, scored candidates and non-maximum suppression."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from storefront.arrays import Box, Quad, Transform, logit, sigmoid
from storefront.detection.text_lines import TextLine
from storefront.geometry import overlaps
from storefront.recognition.candidate_features import CandidateFeatures
from storefront.verification.comparison import Comparison

# The overlap above which two candidates are on the same sign.
SAME_BRAND_OVERLAP = 0.3
OTHER_BRAND_OVERLAP = 0.55
MAX_ALTERNATIVE_DEFICIT = 1.0  # the logit by which a brand with the same spelling may trail, and be reported


class RegionMatch(NamedTuple):
    """A match between a region or silhouette of the frame and one of a crop."""

    distinctiveness: float
    """The log similarity to the crop, minus the log similarity to the street background sample."""
    cosine: float


@dataclass(frozen=True, eq=False)
class Proposal:
    """A location to verify. `transform` maps the crop's logo into the frame, and may mirror it."""

    crop_index: int
    transform: Transform
    quad: Quad
    votes: float = 0.0
    """The total weight of the keypoint matches that voted for it."""
    region_match: RegionMatch | None = None
    silhouette_match: RegionMatch | None = None

    @property
    def source(self) -> Literal["silhouettes", "keypoints", "regions", "text"]:
        """The stage that generated it."""
        if self.silhouette_match:
            return "silhouettes"
        if self.votes:
            return "keypoints"
        return "regions" if self.region_match else "text"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A brand at a location in the frame, with its score."""

    brand_index: int
    score: float
    quad: Quad
    visible_fraction: float = 1.0
    crop_index: int | None = None
    comparison: Comparison | None = None
    features: CandidateFeatures | None = None
    text_lines: tuple[TextLine, ...] = ()
    """The lines that contain its name."""
    reasons: tuple[tuple[str, float | str], ...] = ()
    """Labels and values that `--explain` prints after the feature attributions."""
    box: Box | None = None
    """The bounds of its foreground, if known. The bounds of a rotated quad are often much larger."""
    spelling: str | None = None
    """The normalized name that matched the text here."""
    alternative_indices: tuple[int, ...] = ()
    """Other brands with the same `spelling` that fit the sign as well."""


def apply_nms(candidates: list[Candidate]) -> list[Candidate]:
    """Return the `candidates` that survive non-maximum suppression, by descending score.

    A survivor's score is lowered by the candidates of other brands that it suppresses, except for those
    with the same spelling, which may become its alternatives.
    """
    ranked = sorted(candidates, key=lambda candidate: -candidate.score)
    ranked_quads = overlaps.stack_quads(candidate.quad for candidate in ranked)
    brand_indices = np.array([candidate.brand_index for candidate in ranked])
    is_same_brand = brand_indices == brand_indices[:, None]
    thresholds = np.where(is_same_brand, SAME_BRAND_OVERLAP, OTHER_BRAND_OVERLAP)
    is_same_sign = overlaps.compute_overlap_matrix(ranked_quads, ranked_quads) > thresholds
    for index, other_index in np.argwhere(np.triu(is_same_brand & ~is_same_sign)).tolist():
        is_same_sign[index, other_index] = _is_split_sign(ranked[index], ranked[other_index])
    detections = []
    for index in overlaps.apply_nms(range(len(ranked)), is_same_sign):
        competitor_indices = np.flatnonzero(is_same_sign[index] & ~is_same_brand[index]).tolist()
        competitors: dict[int, Candidate] = {}  # the best candidate of each brand
        for other_index in competitor_indices:
            if other_index > index:
                competitors.setdefault(ranked[other_index].brand_index, ranked[other_index])
        detections.append(_resolve_competitors(ranked[index], list(competitors.values())))
    return sorted(detections, key=lambda detection: -detection.score)


def _is_split_sign(first: Candidate, second: Candidate) -> bool:
    """Return whether both are adjacent regions of one sign, such as two scripts, or an emblem and a name."""
    has_partial_match = any(
        candidate.comparison is None or candidate.visible_fraction < 0.6 for candidate in (first, second)
    )
    return has_partial_match and overlaps.is_adjacent(first.quad, second.quad)


def _resolve_competitors(candidate: Candidate, competitors: list[Candidate]) -> Candidate:
    """Apply a softmax over the candidate's brand, brands spelled otherwise and "no brand", with logit 0."""
    if not competitors or candidate.features is None:
        return candidate
    competitor_odds, alternative_indices = 0.0, []
    for competitor in competitors:
        if not candidate.spelling or competitor.spelling != candidate.spelling:
            competitor_odds += math.exp(logit(competitor.score))
        elif logit(candidate.score) - logit(competitor.score) < MAX_ALTERNATIVE_DEFICIT:
            alternative_indices.append(competitor.brand_index)
    candidate = replace(candidate, alternative_indices=tuple(alternative_indices))
    if (penalty := math.log1p(competitor_odds)) < 0.05:
        return candidate
    score = float(sigmoid(logit(candidate.score) - penalty))
    return replace(candidate, score=score, reasons=(*candidate.reasons, ("competing brands", -penalty)))
