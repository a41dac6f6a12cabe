"""Per-frame compute budgets: which lines are read, which regions embedded and which proposals verified."""

from collections.abc import Iterable, Mapping

import numpy as np

from storefront.config.settings import OcrSettings
from storefront.detection.detector import Region, Regions
from storefront.detection.text_lines import TextLine
from storefront.geometry import overlaps, quads
from storefront.ocr.rectification import clamp_character_count
from storefront.ocr.text_recognizer import OcrResult, is_supported_by_ppocr
from storefront.recognition.candidates import Candidate, Proposal
from storefront.recognition.gallery import Gallery
from storefront.recognition.proposals.text import TextMatch

# The detector confidence above which a region is embedded.
MIN_LINE_CONFIDENCE = 0.55
MIN_EMBLEM_CONFIDENCE = 0.1
MIN_LINE_HEIGHT = 6  # pixels
MIN_LINE_PRIORITY = (0.15, 0.17, 0.06)  # for OCR, by threshold index; the last threshold finds dim lines
# The priority, in nats, and the character confidence above which a text match generates proposals.
MIN_MATCH_PRIORITY = 4.5
MIN_MATCH_CONFIDENCE = 0.42
# PP-OCR re-reads a line that matches no name if its priority times its uncertainty exceeds this, and the fast
# recognizer decoded enough characters. Only OCR can find a brand without crops, so such a brand relaxes both.
MIN_REREAD_PRIORITY, MIN_REREAD_CHARACTERS = 0.3, 3
NAME_ONLY_REREAD_PRIORITY = 0.08
PROPOSAL_GROUP_IOU = 0.4


def scale_budget(base_count: int, megapixels: float) -> int:
    """Return the budget for a frame of `megapixels`, given `base_count` for frames up to 0.3 megapixels."""
    return round(base_count * max(megapixels / 0.3, 1) ** 0.75)


def select_lines_for_ocr(lines: list[TextLine], character_budget: float) -> list[TextLine]:
    """Return the highest-priority `lines` within `character_budget`.

    A line of unknown reading direction needs twice the priority, and is returned in both orientations.
    """
    eligible_lines = [
        line
        for line in lines
        if line.height >= MIN_LINE_HEIGHT
        and _compute_line_priority(line)
        > MIN_LINE_PRIORITY[line.threshold_index] * (1 if line.is_directed else 2)
    ]
    ranked_lines = sorted(eligible_lines, key=_compute_line_priority, reverse=True)
    oriented_lines = (oriented for line in ranked_lines for oriented in line.orientations)
    return _take_within_budget(oriented_lines, character_budget)


def select_alternative_lines(ocr_results: list[OcrResult], lines: list[TextLine]) -> list[TextLine]:
    """Return the `lines` of the secondary thresholds, except those that a confident OCR result covers."""
    confident_lines = [
        result.line for result in ocr_results if len(result.confidences) > 2 and min(result.confidences) > 0.9
    ]
    return [
        line
        for line in lines
        if line.threshold_index
        and all(
            overlaps.compute_intersection_area(line.quad, confident_line.quad)
            < 0.6 * quads.compute_area(line.quad)
            for confident_line in confident_lines
        )
    ]


def select_regions_for_embedding(regions: Regions, max_count: int) -> list[Region]:
    """Return up to `max_count` confident lines and as many emblems. `regions` must be sorted best first."""
    lines = [line for line in regions.lines if line.confidence > MIN_LINE_CONFIDENCE]
    emblems = [emblem for emblem in regions.emblems if emblem.confidence > MIN_EMBLEM_CONFIDENCE]
    return Regions(lines[:max_count], emblems[:max_count]).all_regions


def select_matches_for_proposals(text_matches: list[TextMatch], max_count: int) -> list[TextMatch]:
    """Return the `max_count` highest-priority `text_matches` among those whose name occurs on a crop."""
    eligible_matches = (
        match
        for match in text_matches
        if match.name.occurrences
        and match.alignment.confidence > MIN_MATCH_CONFIDENCE
        and match.priority > MIN_MATCH_PRIORITY
    )
    return sorted(eligible_matches, key=lambda match: -match.priority)[:max_count]


def select_lines_for_ppocr(
    detections: list[Candidate],
    ocr_results: Mapping[TextLine, OcrResult],
    settings: OcrSettings,
    megapixels: float,
    has_name_only_brands: bool,
) -> list[TextLine]:
    """Return the lines of the `detections` with uncertain scores, within PP-OCR's character budget.

    `settings.reread_unmatched_lines` adds, at a lower priority, other lines with uncertain `ocr_results`.
    """
    certain_score = 1 - 4 * settings.uncertainty_margin
    priorities: dict[TextLine, float] = {}
    for detection in detections:
        if settings.uncertainty_margin < detection.score < certain_score:
            for line in detection.text_lines:
                priorities.setdefault(line, 1 + detection.score * (1 - detection.score))
    if settings.reread_unmatched_lines:
        certain_quads = [detection.quad for detection in detections if detection.score >= certain_score]
        for line, result in ocr_results.items():
            expected_count = max(len(result.confidences), 0.7 * line.character_count)
            uncertainty = 1 - sum(result.confidences) / expected_count
            priority = uncertainty * _compute_line_priority(line)
            if has_name_only_brands:
                is_eligible = priority > NAME_ONLY_REREAD_PRIORITY
            else:
                is_eligible = (
                    priority > MIN_REREAD_PRIORITY and len(result.confidences) >= MIN_REREAD_CHARACTERS
                )
            if is_eligible and all(overlaps.compute_overlap(line.quad, quad) < 0.5 for quad in certain_quads):
                priorities.setdefault(line, priority)
    ranked_lines = sorted(priorities, key=lambda line: -priorities[line])
    supported_lines = (line for line in ranked_lines if is_supported_by_ppocr(ocr_results[line].text))
    budget = settings.ppocr_character_budget
    if has_name_only_brands:
        budget = max(budget, settings.name_only_character_budget)
    selected_lines = _take_within_budget(supported_lines, budget * megapixels)
    return sorted(selected_lines, key=clamp_character_count, reverse=True)  # longest first, to balance load


def group_proposals(proposals: list[Proposal], gallery: Gallery) -> list[list[Proposal]]:
    """Group the overlapping `proposals` of each brand. Each group keeps their order."""
    if not proposals:
        return []
    proposal_quads = overlaps.stack_quads(proposal.quad for proposal in proposals)
    brand_indices = gallery.crop_to_brand[[proposal.crop_index for proposal in proposals]]
    is_same_sign = overlaps.compute_iou_matrix(proposal_quads, proposal_quads) > PROPOSAL_GROUP_IOU
    is_same_sign &= brand_indices == brand_indices[:, None]
    np.fill_diagonal(is_same_sign, True)
    groups: dict[int, list[Proposal]] = {}
    for proposal, first_index in zip(proposals, is_same_sign.argmax(1).tolist(), strict=True):
        groups.setdefault(first_index, []).append(proposal)
    return sorted(groups.values(), key=len, reverse=True)  # largest first, to balance load


def _take_within_budget(lines: Iterable[TextLine], character_budget: float) -> list[TextLine]:
    """Return the leading `lines` until `character_budget` is spent. The last line may exceed it."""
    selected_lines = []
    for line in lines:
        if character_budget <= 0:
            break
        selected_lines.append(line)
        character_budget -= clamp_character_count(line)
    return selected_lines


def _compute_line_priority(line: TextLine) -> float:
    """Return a priority from 0 to 1 that grows with the line's confidence, height and length."""
    priority = line.confidence**2 * min(line.height / 20, 1) * min(line.character_count / 3, 1)
    return priority / 2 if line.threshold_index else priority
