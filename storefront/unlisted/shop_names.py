"""Finds the shop names in a `PipelineResult`.

lines ─ priority network ─ PP-OCR ─ candidates ─ name network ─ non-maximum suppression ─ shop names
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from storefront.arrays import Array, Quad, sigmoid
from storefront.detection.emblems import Emblem
from storefront.detection.text_lines import TextLine
from storefront.errors import StorefrontError
from storefront.geometry import overlaps
from storefront.ocr.text_recognizer import OcrResult, recognize_line_with_ppocr
from storefront.recognition import budgets
from storefront.recognition.pipeline import PipelineResult
from storefront.recognition.timing import StageTimer
from storefront.runtime import models
from storefront.runtime.thread_pool import ThreadPool
from storefront.unlisted.candidates import NameCandidate, build_candidates
from storefront.unlisted.enrolled_signs import is_enrolled_name, is_on_brand_sign
from storefront.unlisted.features import FEATURE_CONSTRAINTS, FrameContext
from storefront.unlisted.line_selection import MIN_PRIORITY, RecognizeLines, reread_lines
from storefront.unlisted.readings import Reading

PRIORITY_MODEL, NAME_MODEL = "shop_line_priority", "shop_name_score"
CHARACTER_BUDGET = 60  # of PP-OCR, for an image of up to 0.3 megapixels
MAX_BUDGET_MEGAPIXELS = 2.0
MIN_VIDEO_PRIORITY = 0.3
# The sign of a brand with the first score is no unlisted shop, whatever the threshold. On video the second
# suffices, because later frames may confirm the brand.
LIKELY_BRAND_SCORE, POSSIBLE_BRAND_SCORE = 0.5, 0.25
MAX_LINE_COUNT = 150  # the tallest lines of a frame; it bounds the time for a page of text


@dataclass(frozen=True, eq=False)
class ShopName:
    text: str
    score: float
    """The probability that `text` is a shop's name."""
    quad: Quad


@dataclass(frozen=True, kw_only=True)
class UnlistedResult(PipelineResult):
    """A `PipelineResult` with the shop names of its frame."""

    shop_names: list[ShopName]
    """By descending score. No score threshold is applied."""


@dataclass(frozen=True)
class FrameText:
    """The brand-independent content of a frame, as the fast text recognizer read it."""

    readings: list[Reading]
    emblems: list[Emblem]
    image_size: tuple[int, int]

    @staticmethod
    def from_pipeline_result(result: PipelineResult) -> "FrameText":
        lines = [line for line in result.regions.lines if line in result.ocr_results]
        lines = sorted(lines, key=lambda line: -line.height)[:MAX_LINE_COUNT]
        readings = [Reading.from_fast_result(result.frame.image, result.ocr_results[line]) for line in lines]
        return FrameText(readings, result.regions.emblems, result.frame.size)

    def compute_line_features(self) -> Array:
        """Return the `(len(readings), feature count)` inputs of the priority network."""
        context = FrameContext(self.readings, self.emblems, self.image_size)
        return context.compute_features([NameCandidate((reading,)) for reading in self.readings])

    def propose_names(
        self, priorities: Array, recognize_lines: RecognizeLines, min_priority: float = MIN_PRIORITY
    ) -> tuple[list[NameCandidate], Array]:
        """Re-read the lines with the highest `priorities`. Return the candidates and their features."""
        megapixels = min(self.image_size[0] * self.image_size[1] / 1e6, MAX_BUDGET_MEGAPIXELS)
        budget = budgets.scale_budget(CHARACTER_BUDGET, megapixels)
        new_readings = reread_lines(self.readings, priorities.tolist(), recognize_lines, budget, min_priority)
        candidates = build_candidates(list(new_readings.values()))
        readings = [new_readings.get(reading, reading) for reading in self.readings]
        return candidates, FrameContext(readings, self.emblems, self.image_size).compute_features(candidates)


def add_shop_names(
    result: PipelineResult, thread_pool: ThreadPool, skipped_quads: Sequence[Quad], is_video_frame: bool
) -> UnlistedResult:
    """Return `result` with one name for each sign, except those of brands and those on `skipped_quads`.

    Fewer lines are read if `is_video_frame`, because other frames will show the same sign.
    """
    timer = StageTimer()
    brand_quads = [candidate.quad for candidate in result.detections if candidate.score >= LIKELY_BRAND_SCORE]
    min_priority = MIN_VIDEO_PRIORITY if is_video_frame else MIN_PRIORITY
    with timer.measure_stage("shop names"):
        names = _find_shop_names(result, thread_pool, [*skipped_quads, *brand_quads], min_priority)
    timed_result = replace(result, stage_ms=result.stage_ms | timer.stage_ms)
    return UnlistedResult(**vars(timed_result), shop_names=names)


def select_unlisted_names(result: PipelineResult, min_score: float) -> list[ShopName]:
    """Return the shop names of `result` that reach `min_score`, and are not on the sign of a brand.

    A `min_score` of 0 selects every brand candidate, as the tracker does; then only possible ones count.
    """
    if not isinstance(result, UnlistedResult):
        return []
    min_brand_score = min(min_score, LIKELY_BRAND_SCORE) or POSSIBLE_BRAND_SCORE
    brand_quads = [candidate.quad for candidate in result.detections if candidate.score >= min_brand_score]
    return [
        name
        for name in result.shop_names
        if name.score >= min_score and not any(is_on_brand_sign(name.quad, quad) for quad in brand_quads)
    ]


def _find_shop_names(
    result: PipelineResult, thread_pool: ThreadPool, skipped_quads: Sequence[Quad], min_priority: float
) -> list[ShopName]:
    frame_text = FrameText.from_pipeline_result(result)
    line_quads = overlaps.stack_quads(reading.line.quad for reading in frame_text.readings)
    is_skipped = (overlaps.compute_overlap_matrix(line_quads, overlaps.stack_quads(skipped_quads)) > 0.5).any(
        1
    )
    if is_skipped.all():
        return []
    priorities = predict_scores(PRIORITY_MODEL, frame_text.compute_line_features()) * ~is_skipped
    recognize_lines = partial(_recognize_lines, result, thread_pool)
    candidates, features = frame_text.propose_names(priorities, recognize_lines, min_priority)
    return [
        name
        for name in select_names(candidates, predict_scores(NAME_MODEL, features))
        if result.frame.is_in_search_region(name.quad.mean(0))
        and not is_enrolled_name(name.text, result.gallery)
    ]


def select_names(candidates: Sequence[NameCandidate], scores: Array) -> list[ShopName]:
    """Return the highest-scoring of each sign's `candidates`, by descending score."""
    names: list[ShopName] = []
    for index in np.argsort(-scores, kind="stable").tolist():
        candidate = candidates[index]
        if not any(overlaps.is_adjacent(name.quad, candidate.quad) for name in names):
            names.append(ShopName(candidate.text, float(scores[index]), candidate.quad))
    return names


def predict_scores(model_name: str, features: Array) -> Array:
    """Return the `(n,)` probabilities of the network `model_name` for `(n, feature count)` `features`."""
    _check_feature_names(model_name)
    return sigmoid(models.predict_logits(model_name, features).astype(float))


@cache
def _check_feature_names(model_name: str) -> None:
    if models.load_arrays(model_name)["feature_names"].tolist() != list(FEATURE_CONSTRAINTS):
        raise StorefrontError(
            f"{model_name}.npz was fitted to other features than FEATURE_CONSTRAINTS. "
            "Reinstall Storefront, or refit it with tools.training.shop_name_scorer."
        )


def _recognize_lines(
    result: PipelineResult, thread_pool: ThreadPool, lines: list[TextLine]
) -> list[OcrResult]:
    """Return PP-OCR's result for each of `lines`, from `result` if the pipeline has already read it."""
    known_results = {
        ocr_result.line: ocr_result
        for block in result.text_blocks
        for text in block.texts
        for ocr_result in text.ocr_results
        if ocr_result.is_from_ppocr
    }
    return thread_pool.map(
        lambda line: known_results.get(line) or recognize_line_with_ppocr(result.frame.image, line), lines
    )
