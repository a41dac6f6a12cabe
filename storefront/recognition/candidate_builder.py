"""Combines verified proposals and text matches into candidates, and computes their features."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from storefront.arrays import Array, Quad
from storefront.detection.background import compute_log_similarity
from storefront.detection.detector import Regions
from storefront.detection.text_lines import BAND_THRESHOLDS
from storefront.geometry import overlaps, quads
from storefront.ocr.text_recognizer import OcrResult
from storefront.recognition.candidate_features import (
    MAX_MATCH_LOGIT,
    MIN_MATCH_LOGIT,
    CandidateFeatures,
    compute_size_feature,
)
from storefront.recognition.candidates import Candidate, Proposal
from storefront.recognition.gallery import Gallery
from storefront.recognition.proposal_verification import VerifiedProposal
from storefront.recognition.proposals.text import MIN_ALIGNMENT_SCORE, MatchedBlock, TextMatch, align_names
from storefront.recognition.scorer import compute_scores
from storefront.recognition.text_features import MIN_TEXT_OVERLAP, TextFeatureExtractor, compute_legibility
from storefront.verification.comparison import REJECT_LOGIT, Comparison

# Above either of these, a proposal becomes a candidate regardless of its match logit.
STRONG_VOTES = 4
STRONG_EMBEDDING_COSINE = 0.55
NEAR_FULL_MATCH = 0.8  # matched fraction of a name
MAX_SUBSTITUTED_CHARACTERS = 2  # with more in place of a name's missing characters, the text is another word


def compute_comparison_features(comparison: Comparison, votes: float) -> CandidateFeatures:
    """Return the features that `comparison` and the keypoint `votes` determine; the others are defaults."""
    return CandidateFeatures(
        has_comparison=1,
        match_logit=min(max(comparison.logit, MIN_MATCH_LOGIT), MAX_MATCH_LOGIT),
        mean_cell_cosine=comparison.mean_cell_cosine,
        embedding_cosine=comparison.embedding_cosine,
        background_similarity=comparison.template.background_similarity,
        keypoint_votes=math.log1p(min(votes, 30)),
        cell_agreement=comparison.agreement,
        max_conflict=comparison.max_conflict,
        outside_fraction=comparison.outside_fraction,
        hue_similarity=comparison.hue_similarity,
        log_cell_count=math.log(len(comparison.template.cell_positions)),
    )


@dataclass(frozen=True)
class CandidateBuilder:
    """Builds the candidates of one frame from its detected regions and its text."""

    image_size: tuple[int, int]
    regions: Regions
    text_blocks: list[MatchedBlock]
    has_ocr: bool
    gallery: Gallery

    def build_candidates(self, verified_proposals: list[VerifiedProposal]) -> list[Candidate]:
        """Return a scored candidate for each plausible proposal, and for each text match outside them."""
        text_matches = [
            match for match in self._text_matches if not _is_superseded(match, self._text_matches)
        ]
        candidates, assigned_matches = [], set()
        for proposal, comparison in verified_proposals:
            brand_index = self.gallery.crop_to_brand[proposal.crop_index]
            inner_match = _select_best_match(
                match
                for match in text_matches
                if match.brand_index == brand_index
                and overlaps.compute_overlap(match.quad, comparison.quad) > MIN_TEXT_OVERLAP
            )
            if inner_match or _is_plausible(proposal, comparison):
                candidates.append(self._build_proposal_candidate(proposal, comparison, inner_match))
                assigned_matches.add(inner_match)
        candidates += [
            self._build_text_candidate(match) for match in text_matches if match not in assigned_matches
        ]
        scores = compute_scores([candidate.features for candidate in candidates if candidate.features])
        return [replace(candidate, score=score) for candidate, score in zip(candidates, scores, strict=True)]

    def _build_text_candidate(self, match: TextMatch) -> Candidate:
        features = self._text_features.add_features(
            CandidateFeatures(has_detector_output=1, has_ocr=1), match
        )
        candidate = Candidate(match.brand_index, 0, match.quad, match.matched_fraction, features=features)
        return _attach_text_match(candidate, match)

    def _build_proposal_candidate(
        self, proposal: Proposal, comparison: Comparison, inner_match: TextMatch | None
    ) -> Candidate:
        """`inner_match` is the brand's best text match inside the proposal, if the lexicon found one."""
        crop_index, quad = proposal.crop_index, comparison.quad
        brand_index = int(self.gallery.crop_to_brand[crop_index])
        crop = self.gallery.metadata.crops[crop_index]

        inner_results = self._find_ocr_results(quad) if crop.texts else {}
        if inner_match:
            match: TextMatch | None = inner_match
        elif inner_results:
            match = self._align_brand_names(inner_results, brand_index)
        else:
            match = self._find_adjacent_match(quad, brand_index)
        unexplained_fraction = 1 - (match.matched_fraction * match.alignment.confidence if match else 0)
        if crop.texts:
            text_legibility = max(map(compute_legibility, inner_results), default=0)
        else:
            text_legibility = self._compute_character_confidence(quad)

        detector_support, line_overhang = self._measure_detector_support(quad)
        if match and not crop.texts:  # the line that continues from an emblem may be the brand's own name
            line_overhang *= unexplained_fraction
        template_fraction = self.gallery.compute_template_fraction(crop_index, comparison.template)
        silhouette_match, region_match = proposal.silhouette_match, proposal.region_match
        features = replace(
            compute_comparison_features(comparison, proposal.votes),
            has_detector_output=1,
            log_crop_count=compute_size_feature(len(self.gallery.metadata.crops)),
            detector_support=detector_support,
            line_overhang=line_overhang,
            has_silhouette=silhouette_match is not None,
            silhouette_similarity=compute_log_similarity(silhouette_match.cosine) if silhouette_match else 0,
            silhouette_distinctiveness=silhouette_match.distinctiveness if silhouette_match else 0,
            region_cosine=region_match.cosine if region_match else 0,
            region_distinctiveness=max(region_match.distinctiveness, 0) if region_match else 0,
            text_fraction=crop.text_fraction,
            uncompared_fraction=1 - template_fraction,
            has_ocr=self.has_ocr,
            ppocr_usage=any(result.is_from_ppocr for result in inner_results),
            text_contradiction=unexplained_fraction * text_legibility,
        )
        if match:
            features = self._text_features.add_features(features, match)
            if comparison.logit < 0 and (inner_match or match.priority > 2 * MIN_ALIGNMENT_SCORE):
                quad = match.quad  # the crop's layout does not fit this sign

        inner_lines = (result.line for result in inner_results)
        lines_by_iou = sorted(inner_lines, key=lambda line: -overlaps.compute_iou(line.quad, quad))
        candidate = Candidate(
            brand_index=brand_index,
            score=0,
            quad=quad,
            visible_fraction=comparison.visible_fraction * template_fraction,
            crop_index=crop_index,
            comparison=comparison,
            features=features,
            text_lines=tuple(lines_by_iou[:1]),
        )
        return _attach_text_match(candidate, match) if match else candidate

    @cached_property
    def _text_features(self) -> TextFeatureExtractor:
        return TextFeatureExtractor(self.image_size, self.text_blocks, self.gallery)

    @cached_property
    def _text_matches(self) -> list[TextMatch]:
        return self._text_features.matches

    @cached_property
    def _region_quads(self) -> Array:
        """`(n, 4, 2)`: the lines, then the emblems."""
        return overlaps.stack_quads(region.quad for region in self.regions.all_regions)

    @cached_property
    def _latest_results(self) -> list[tuple[OcrResult, MatchedBlock]]:
        """The latest OCR result of each line, with its block."""
        return [(result, block) for block in self.text_blocks for result in block.texts[-1].ocr_results]

    @cached_property
    def _latest_result_quads(self) -> Array:
        return overlaps.stack_quads(result.line.quad for result, _ in self._latest_results)

    def _measure_detector_support(self, quad: Quad) -> tuple[float, float]:
        """Return the features `detector_support` and `line_overhang` of `quad`."""
        regions, lines, area = self.regions.all_regions, self.regions.lines, quads.compute_area(quad)
        region_overlaps = overlaps.compute_overlap_matrix(quad[None], self._region_quads)[0]
        emblem_support, overhang = 0.0, 0.0
        line_support = [0.0] * len(BAND_THRESHOLDS)  # the lines of different thresholds are alternatives
        for index in np.flatnonzero(region_overlaps > 0.2).tolist():
            region_area = quads.compute_area(regions[index].quad)
            intersection = region_overlaps[index] * min(area, region_area)
            support = regions[index].confidence * intersection / area * intersection / region_area
            if index >= len(lines):
                emblem_support = max(emblem_support, support)
                continue
            line = lines[index]
            line_support[line.threshold_index] += support
            # A much taller line is not a word around the proposal, but background such as a fence.
            if (
                not line.threshold_index
                and intersection > 0.4 * area
                and line.height < 2 * min(quads.compute_size(quad))
            ):
                outside_fraction = 1 - intersection / region_area
                overhang = max(overhang, line.confidence * line.character_count * outside_fraction)
        return min(emblem_support + max(line_support), 1), math.log1p(min(overhang, 20))

    def _find_ocr_results(self, quad: Quad) -> dict[OcrResult, MatchedBlock]:
        """Return the latest OCR results of the lines that overlap `quad`, each with its block."""
        line_overlaps = overlaps.compute_overlap_matrix(quad[None], self._latest_result_quads)[0]
        indices = np.flatnonzero(line_overlaps > MIN_TEXT_OVERLAP).tolist()
        return dict(self._latest_results[index] for index in indices)

    def _compute_character_confidence(self, quad: Quad) -> float:
        """Return the confidence, from 0 to 1, that the emblem at `quad` is a character of a longer word."""
        return max(
            (
                probability * compute_legibility(result)
                for result in self._find_ocr_results(quad)
                if result.line.length > 2 * quads.compute_size(quad)[0]
                for center, probability in result.word_characters
                if quads.contains_point(quad, tuple(center))
            ),
            default=0,
        )

    def _align_brand_names(
        self, ocr_results: dict[OcrResult, MatchedBlock], brand_index: int
    ) -> TextMatch | None:
        """Return the best match of the brand's names with `ocr_results`, with no score threshold."""
        name_indices = self.gallery.get_name_indices(brand_index)
        if not name_indices:
            return None
        lines = {result.line for result in ocr_results}
        return _select_best_match(
            match
            for block in dict.fromkeys(ocr_results.values())
            for match in align_names(block, name_indices, self.gallery)
            if not lines.isdisjoint(match.lines)
        )

    def _find_adjacent_match(self, quad: Quad, brand_index: int) -> TextMatch | None:
        return _select_best_match(
            match
            for match in self._text_matches
            if match.brand_index == brand_index and overlaps.is_adjacent(match.quad, quad)
        )


def _is_plausible(proposal: Proposal, comparison: Comparison) -> bool:
    return (
        comparison.logit > REJECT_LOGIT
        or comparison.embedding_cosine > STRONG_EMBEDDING_COSINE
        or proposal.silhouette_match is not None
        or proposal.votes > STRONG_VOTES
    )


def _is_superseded(match: TextMatch, text_matches: list[TextMatch]) -> bool:
    """Return whether `match` is on a line projected from a crop, and a detected line supersedes it.

    A projected line, which has confidence 0, excludes the neighboring words that a detected line includes.
    """
    if match.lines[0].confidence:
        return False
    return any(
        other.name is match.name
        and other.lines[0].confidence
        and (
            other.matched_fraction >= NEAR_FULL_MATCH
            or other.alignment.displaced_count > MAX_SUBSTITUTED_CHARACTERS
        )
        and overlaps.compute_overlap(other.quad, match.quad) > MIN_TEXT_OVERLAP
        for other in text_matches
    )


def _select_best_match(text_matches: Iterable[TextMatch]) -> TextMatch | None:
    return max(text_matches, key=lambda match: match.alignment.score, default=None)


def _attach_text_match(candidate: Candidate, match: TextMatch) -> Candidate:
    reasons = (("read", match.block_text.text[:40]),)
    return replace(candidate, text_lines=tuple(match.lines), reasons=reasons, spelling=match.spelling)
