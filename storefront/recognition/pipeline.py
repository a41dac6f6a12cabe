"""The recognition pipeline for one frame.

frame ─┬─ keypoints ─ k-d forest ─ voting ─┬─ verification ─┬─ scoring ─ PP-OCR on uncertain lines ─ scoring
       ├─ silhouettes ─────────────────────┤                │
       └─ regions ─┬─ embedding ───────────┤                │
                   └─ OCR ─ lexicon ───────┴────────────────┘

Each stage takes its inputs and returns its result, so concurrent stages share no mutable state.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import structs

from storefront.arrays import Box, Image
from storefront.config.settings import Settings
from storefront.detection.detector import Regions
from storefront.detection.text_lines import TextLine
from storefront.features.extractor import Features
from storefront.geometry import overlaps
from storefront.ocr.text_blocks import BlockText, group_lines
from storefront.ocr.text_recognizer import OcrResult, recognize_line, recognize_line_with_ppocr
from storefront.recognition import budgets
from storefront.recognition.candidate_builder import NEAR_FULL_MATCH, CandidateBuilder
from storefront.recognition.candidates import Candidate, Proposal, apply_nms
from storefront.recognition.frame import FULL_FRAME, Frame
from storefront.recognition.frame_features import FrameFeatures, extract_frame_features
from storefront.recognition.gallery import Gallery, create_extractor
from storefront.recognition.proposal_verification import VerifiedProposal, trim_outline, verify_proposals
from storefront.recognition.proposals.keypoints import (
    KeypointMatches,
    match_keypoints,
    propose_from_keypoints,
)
from storefront.recognition.proposals.regions import propose_from_regions, propose_from_silhouettes
from storefront.recognition.proposals.text import (
    MatchedBlock,
    TextMatch,
    match_lexicon,
    project_crop_lines,
    propose_from_text,
)
from storefront.recognition.text_features import MIN_TEXT_OVERLAP
from storefront.recognition.timing import StageTimer
from storefront.runtime.thread_pool import ThreadPool

MIN_LINE_HEIGHT_RATIO = 0.45  # within a block; lower than at enrollment, so a name's lines are always grouped
# OCR runs inside a verified proposal if its match logit or its embedding cosine exceeds these.
PROPOSAL_OCR_LOGIT = -4.5
PROPOSAL_OCR_COSINE = 0.7


@dataclass(frozen=True, kw_only=True)
class PipelineResult:
    """The output of every stage for one frame. `--explain` visualizes it."""

    frame: Frame
    gallery: Gallery
    regions: Regions = field(default_factory=Regions)
    """The detected emblems, and the text lines that were selected for OCR."""
    keypoint_features: Features | None = None
    keypoint_matches: KeypointMatches | None = None
    ocr_results: dict[TextLine, OcrResult] = field(default_factory=dict)
    """From the fast text recognizer. PP-OCR's results are in `text_blocks`."""
    text_blocks: list[MatchedBlock] = field(default_factory=list)
    proposals: list[Proposal] = field(default_factory=list)
    verified_proposals: list[VerifiedProposal] = field(default_factory=list)
    initial_candidates: list[Candidate] = field(default_factory=list)
    """The candidates before PP-OCR re-read any line."""
    candidates: list[Candidate]
    detections: list[Candidate]
    """The candidates after non-maximum suppression. No score threshold is applied."""
    stage_ms: dict[str, float]
    """Wall-clock milliseconds by stage. Concurrent stages overlap."""


@dataclass(frozen=True)
class DetectorStageResult:
    frame_features: FrameFeatures
    selected_regions: Regions
    """All emblems, and the text lines within the OCR budget."""
    stage_ms: dict[str, float]


@dataclass(frozen=True)
class ProposalStageResult:
    """The output of one proposal source. The defaults describe a disabled source."""

    proposals: list[Proposal] = field(default_factory=list)
    stage_ms: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class KeypointStageResult(ProposalStageResult):
    features: Features | None = None
    matches: KeypointMatches | None = None


@dataclass(frozen=True)
class TextStageResult(ProposalStageResult):
    text_blocks: list[MatchedBlock] = field(default_factory=list)
    ocr_results: dict[TextLine, OcrResult] = field(default_factory=dict)


class Pipeline:
    """Recognizes the brands of `gallery` in frames. It keeps no state between frames."""

    def __init__(self, gallery: Gallery, settings: Settings, thread_pool: ThreadPool) -> None:
        self.gallery = gallery
        self.settings = settings
        self.thread_pool = thread_pool
        self.extractor = create_extractor(settings.features)
        self._has_crops = bool(gallery.metadata.crops)
        self._uses_silhouettes = settings.proposals.max_silhouettes > 0 and gallery.has_emblem_only_brands

    def __call__(
        self, image: Image, search_regions: Sequence[Box] = FULL_FRAME, high_resolution: bool = True
    ) -> PipelineResult:
        """Process the `search_regions` of `image`, given as fractions of its size.

        `high_resolution` suits photos: it tiles large images, and upscales small ones for emblems.
        """
        frame_settings = self.settings.frame
        if high_resolution and self._uses_silhouettes:
            min_megapixels = max(frame_settings.min_megapixels, frame_settings.emblem_megapixels)
            frame_settings = structs.replace(frame_settings, min_megapixels=min_megapixels)
        frame = Frame.from_image(image, frame_settings, search_regions)
        return self.process_frame(frame, self.settings.enrollment.ocr_enabled, use_tiles=high_resolution)

    def find_candidates_without_ocr(self, image: Image) -> list[Candidate]:
        """Return the candidates in `image` before non-maximum suppression, with no OCR and no resizing."""
        return self.process_frame(Frame(image, 1.0), use_ocr=False, use_tiles=False).candidates

    def process_frame(self, frame: Frame, use_ocr: bool, use_tiles: bool) -> PipelineResult:
        """Run every stage on `frame`, and return their outputs."""
        image, timer = frame.image, StageTimer()
        detector_stage, silhouette_stage = self._detect_regions_and_silhouettes(frame, use_tiles)
        text_stage, keypoint_stage, region_stage = self._generate_proposals(image, detector_stage, use_ocr)
        proposal_stages = (text_stage, keypoint_stage, region_stage, silhouette_stage)
        proposals = _interleave_proposals(proposal_stages)
        regions = detector_stage.selected_regions
        create_builder = partial(CandidateBuilder, frame.size, regions, has_ocr=use_ocr, gallery=self.gallery)

        with timer.measure_stage("verification"):
            verified, proposal_blocks = self._verify_proposals(
                image, proposals, text_stage.text_blocks, use_ocr
            )
        text_blocks = text_stage.text_blocks + proposal_blocks
        ocr_results = text_stage.ocr_results | _collect_ocr_results(proposal_blocks)

        with timer.measure_stage("scoring"):
            initial_candidates = create_builder(text_blocks).build_candidates(verified)
            candidates, detections = initial_candidates, apply_nms(initial_candidates)

        megapixels = detector_stage.frame_features.megapixels
        if lines := budgets.select_lines_for_ppocr(
            detections, ocr_results, self.settings.ocr, megapixels, self.gallery.has_name_only_brands
        ):
            with timer.measure_stage("ppocr"):
                text_blocks, text_matches = self._reread_lines(image, lines, text_blocks, ocr_results)
            with timer.measure_stage("verification"):
                new_proposals = self._propose_uncovered_matches(text_matches, proposals, len(lines))
                newly_verified, _ = self._verify_proposals(image, new_proposals, text_blocks, use_ocr=False)
            proposals, verified = proposals + new_proposals, verified + newly_verified
            with timer.measure_stage("scoring"):
                candidates = create_builder(text_blocks).build_candidates(verified)

        # False alarms apply last, so that they do not change which lines PP-OCR reads.
        with timer.measure_stage("scoring"):
            candidates = self.gallery.false_alarm_filter.suppress_candidates(candidates, image)
            if candidates is not initial_candidates:
                detections = apply_nms(candidates)

        concurrent_ms = {
            name: ms for stage in (detector_stage, *proposal_stages) for name, ms in stage.stage_ms.items()
        }
        return PipelineResult(
            frame=frame,
            gallery=self.gallery,
            regions=regions,
            keypoint_features=keypoint_stage.features,
            keypoint_matches=keypoint_stage.matches,
            ocr_results=ocr_results,
            text_blocks=text_blocks,
            proposals=proposals,
            verified_proposals=verified,
            initial_candidates=initial_candidates,
            candidates=candidates,
            detections=self._finalize_detections(frame, detections),
            stage_ms=concurrent_ms | timer.stage_ms,
        )

    def _detect_regions_and_silhouettes(
        self, frame: Frame, use_tiles: bool
    ) -> tuple[DetectorStageResult, ProposalStageResult]:
        """Run the two stages that need only the frame, concurrently."""
        if not self._uses_silhouettes:
            return self._run_detector_stage(frame, use_tiles), ProposalStageResult()
        return self.thread_pool.run_pair(
            partial(self._run_detector_stage, frame, use_tiles),
            partial(self._run_silhouette_stage, frame.image),
        )

    def _run_detector_stage(self, frame: Frame, use_tiles: bool) -> DetectorStageResult:
        timer = StageTimer()
        with timer.measure_stage("frame features"):
            extractor = self.extractor if self._has_crops else None
            frame_features = extract_frame_features(
                frame, extractor, self.settings.frame, self.thread_pool, use_tiles
            )
            character_budget = self.settings.ocr.fast_character_budget * frame_features.megapixels
            lines = budgets.select_lines_for_ocr(frame_features.regions.lines, character_budget)
        return DetectorStageResult(
            frame_features, Regions(lines, frame_features.regions.emblems), timer.stage_ms
        )

    def _run_silhouette_stage(self, image: Image) -> ProposalStageResult:
        timer = StageTimer()
        with timer.measure_stage("silhouettes"):
            proposals = propose_from_silhouettes(image, self.gallery, self.settings.proposals.max_silhouettes)
        return ProposalStageResult(proposals, timer.stage_ms)

    def _generate_proposals(
        self, image: Image, detector_stage: DetectorStageResult, use_ocr: bool
    ) -> tuple[TextStageResult, KeypointStageResult, ProposalStageResult]:
        """Run the text, keypoint and region stages concurrently. A disabled stage's result is empty."""
        frame_features, regions = detector_stage.frame_features, detector_stage.selected_regions
        megapixels = frame_features.megapixels
        max_count = budgets.scale_budget(self.settings.proposals.max_proposals, megapixels)

        def run_text_stage() -> TextStageResult:
            return self._run_text_stage(image, regions.lines, max_count) if use_ocr else TextStageResult()

        if not self._has_crops:
            return run_text_stage(), KeypointStageResult(), ProposalStageResult()
        tasks: list[Callable[[], Any]] = [
            run_text_stage,
            partial(self._run_keypoint_stage, frame_features, max_count),
            partial(self._run_region_stage, image, regions, megapixels, max_count),
        ]
        text_stage, keypoint_stage, region_stage = self.thread_pool.map(operator.call, tasks)
        return text_stage, keypoint_stage, region_stage

    def _run_text_stage(self, image: Image, lines: list[TextLine], max_count: int) -> TextStageResult:
        timer = StageTimer()
        with timer.measure_stage("ocr"):
            recognize = partial(recognize_line, image)
            results = self.thread_pool.map(recognize, [line for line in lines if not line.threshold_index])
            results += self.thread_pool.map(recognize, budgets.select_alternative_lines(results, lines))
            ocr_results = {result.line: result for result in results}
        with timer.measure_stage("lexicon"):
            blank_blocks = [[result.line] for result in results if not result.confidences]
            legible_lines = [result.line for result in results if result.confidences]
            text_blocks = [
                match_lexicon(block, [BlockText([ocr_results[line] for line in block])], self.gallery)
                for block in blank_blocks + group_lines(legible_lines, MIN_LINE_HEIGHT_RATIO)
            ]
            name_matches = [match for block in text_blocks for match in block.matches]
            proposals = self._propose_text_matches(name_matches, max_count)
        return TextStageResult(proposals, timer.stage_ms, text_blocks, ocr_results)

    def _run_keypoint_stage(self, frame_features: FrameFeatures, max_count: int) -> KeypointStageResult:
        timer, settings = StageTimer(), self.settings.proposals
        with timer.measure_stage("descriptors"):
            features = frame_features.describe_keypoints(self.extractor, self.settings.frame)
        with timer.measure_stage("forest"):
            matches = match_keypoints(features, self.gallery, settings.max_leaves, self.thread_pool)
        with timer.measure_stage("voting"):
            proposals = propose_from_keypoints(features, matches, self.gallery, settings.min_votes, max_count)
        return KeypointStageResult(proposals, timer.stage_ms, features, matches)

    def _run_region_stage(
        self, image: Image, regions: Regions, megapixels: float, max_count: int
    ) -> ProposalStageResult:
        timer, settings = StageTimer(), self.settings.proposals
        with timer.measure_stage("embedding"):
            max_regions = budgets.scale_budget(settings.max_regions, megapixels)
            selected = budgets.select_regions_for_embedding(regions, max_regions)
            ranked_proposals = propose_from_regions(image, selected, self.gallery, settings.min_cosine)
            proposals = list(itertools.islice(ranked_proposals, max_count))
        return ProposalStageResult(proposals, timer.stage_ms)

    def _propose_text_matches(self, text_matches: list[TextMatch], max_count: int) -> list[Proposal]:
        """Return the proposals of the best `max_count` text matches."""
        selected = budgets.select_matches_for_proposals(text_matches, max_count)
        return [proposal for match in selected for proposal in propose_from_text(match, self.gallery)]

    def _verify_proposals(
        self, image: Image, proposals: list[Proposal], text_blocks: list[MatchedBlock], use_ocr: bool
    ) -> tuple[list[VerifiedProposal], list[MatchedBlock]]:
        """Return the verified proposals and, if `use_ocr`, the new text blocks that were read inside them."""
        max_passes = self.settings.proposals.alignment_passes

        def verify_group(group: list[Proposal]) -> tuple[list[VerifiedProposal], list[MatchedBlock]]:
            verified_group = verify_proposals(image, group, self.gallery, max_passes)
            new_blocks = []
            if use_ocr:
                for verified in verified_group:
                    new_blocks += self._recognize_proposal_text(image, verified, text_blocks)
            return verified_group, new_blocks

        results = self.thread_pool.map(verify_group, budgets.group_proposals(proposals, self.gallery))
        return (
            [verified for verified_group, _ in results for verified in verified_group],
            [block for _, new_blocks in results for block in new_blocks],
        )

    def _recognize_proposal_text(
        self, image: Image, verified: VerifiedProposal, text_blocks: list[MatchedBlock]
    ) -> list[MatchedBlock]:
        """Run OCR where a likely proposal predicts its name, unless `text_blocks` match most of it there."""
        proposal, comparison = verified
        if comparison.logit <= PROPOSAL_OCR_LOGIT and comparison.embedding_cosine <= PROPOSAL_OCR_COSINE:
            return []
        brand_index = self.gallery.crop_to_brand[proposal.crop_index]
        if any(
            match.brand_index == brand_index
            and match.matched_fraction >= NEAR_FULL_MATCH
            and overlaps.compute_overlap(match.quad, comparison.quad) >= MIN_TEXT_OVERLAP
            for block in text_blocks
            for match in block.matches
        ):
            return []
        return [
            match_lexicon(lines, [BlockText([recognize_line(image, line) for line in lines])], self.gallery)
            for lines in project_crop_lines(proposal.crop_index, comparison, self.gallery)
        ]

    def _reread_lines(
        self,
        image: Image,
        lines: list[TextLine],
        text_blocks: list[MatchedBlock],
        ocr_results: Mapping[TextLine, OcrResult],
    ) -> tuple[list[MatchedBlock], list[TextMatch]]:
        """Re-read `lines` with PP-OCR, and match the blocks that contain them against the lexicon again.

        Return all blocks in their original order, and the text matches of the updated blocks.
        """
        results = self.thread_pool.map(partial(recognize_line_with_ppocr, image), lines)
        ppocr_results = dict(zip(lines, results, strict=True))
        updated_blocks, text_matches = [], []
        for block in text_blocks:
            if ppocr_results.keys().isdisjoint(block.lines):
                updated_blocks.append(block)
                continue
            ppocr_text = BlockText([ppocr_results.get(line, ocr_results[line]) for line in block.lines])
            updated_block = match_lexicon(block.lines, [*block.texts, ppocr_text], self.gallery)
            updated_blocks.append(updated_block)
            text_matches += updated_block.matches
        return updated_blocks, text_matches

    def _propose_uncovered_matches(
        self, text_matches: list[TextMatch], proposals: list[Proposal], max_count: int
    ) -> list[Proposal]:
        """Return new proposals for the text matches that overlap none of their brand's `proposals`."""

        def is_covered(match: TextMatch) -> bool:
            return any(
                self.gallery.crop_to_brand[proposal.crop_index] == match.brand_index
                and overlaps.compute_overlap(proposal.quad, match.quad) > MIN_TEXT_OVERLAP
                for proposal in proposals
            )

        uncovered_matches = [match for match in text_matches if not is_covered(match)]
        return self._propose_text_matches(uncovered_matches, max_count)

    def _finalize_detections(self, frame: Frame, detections: list[Candidate]) -> list[Candidate]:
        """Drop the detections centered outside the search regions, and trim the outlines of the others."""
        return [
            trim_outline(detection, self.gallery)
            for detection in detections
            if frame.search_regions is FULL_FRAME or frame.is_in_search_region(detection.quad.mean(0))
        ]


def _interleave_proposals(stages: Sequence[ProposalStageResult]) -> list[Proposal]:
    """Merge the stages' proposals round-robin, so that the best of each source are verified first."""
    by_rank = itertools.zip_longest(*(stage.proposals for stage in stages))
    return [proposal for same_rank in by_rank for proposal in same_rank if proposal is not None]


def _collect_ocr_results(text_blocks: list[MatchedBlock]) -> dict[TextLine, OcrResult]:
    return {result.line: result for block in text_blocks for result in block.texts[0].ocr_results}
