"""The input features of the two shop name networks. Their names must match those stored in the models."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from rapidfuzz import fuzz

from storefront.arrays import Array
from storefront.detection.emblems import Emblem
from storefront.geometry import overlaps, quads
from storefront.ocr.normalization import is_chinese, normalize_text
from storefront.ocr.word_frequency import compute_text_surprisal
from storefront.recognition.candidate_features import DECREASING, INCREASING, UNCONSTRAINED
from storefront.unlisted.candidates import NameCandidate
from storefront.unlisted.readings import Reading
from storefront.unlisted.vocabulary import compute_generic_similarity

# Each feature with the direction in which it may move the score. `FrameContext` defines them.
FEATURE_CONSTRAINTS = {
    "relative_height": INCREASING,
    "pixel_height": INCREASING,
    "relative_width": INCREASING,
    "vertical_position": UNCONSTRAINED,
    "side_margin": INCREASING,
    "vertical_margin": INCREASING,
    "tilt": UNCONSTRAINED,
    "contrast": INCREASING,
    "saturation": UNCONSTRAINED,
    "line_count": UNCONSTRAINED,
    "row_count": UNCONSTRAINED,
    "height_uniformity": INCREASING,
    "distinctive_height_uniformity": INCREASING,
    "max_gap": DECREASING,
    "max_misalignment": DECREASING,
    "color_difference": DECREASING,
    "detector_confidence": INCREASING,
    "is_alternative_line": UNCONSTRAINED,
    "mean_confidence": INCREASING,
    "min_confidence": INCREASING,
    "min_line_confidence": INCREASING,
    "recognizer_agreement": INCREASING,
    "unread_fraction": DECREASING,
    "is_fast_result": UNCONSTRAINED,
    "length": UNCONSTRAINED,
    "word_count": UNCONSTRAINED,
    "distinctive_length": INCREASING,
    "shortest_line_length": INCREASING,
    "trade_fraction": UNCONSTRAINED,
    "has_trade_word": UNCONSTRAINED,
    "notice_fraction": DECREASING,
    "street_fraction": DECREASING,
    "watermark_fraction": DECREASING,
    "function_fraction": UNCONSTRAINED,
    "digit_fraction": DECREASING,
    "generic_similarity": DECREASING,
    "common_fraction": UNCONSTRAINED,
    "surprisal": UNCONSTRAINED,
    "capital_fraction": UNCONSTRAINED,
    "starts_in_lower_case": UNCONSTRAINED,
    "case_change_count": DECREASING,
    "symbol_count": DECREASING,
    "has_possessive": INCREASING,
    "chinese_fraction": UNCONSTRAINED,
    "mixes_scripts": DECREASING,
    "rival_height": DECREASING,
    "generic_height": UNCONSTRAINED,
    "rival_count": DECREASING,
    "neighbor_height": DECREASING,
    "neighbor_count": DECREASING,
    "trade_neighbor_height": UNCONSTRAINED,
    "uncovered_length": DECREASING,
    "alternative_agreement": INCREASING,
    "alternative_advantage": DECREASING,
    "repeat_count": UNCONSTRAINED,
    "frame_text_count": UNCONSTRAINED,
    "frame_has_watermark": UNCONSTRAINED,
    "emblem_confidence": INCREASING,
}
MAX_PIXEL_HEIGHT = 32  # a taller line is no more legible
MAX_HEIGHT_RATIO = 3
MIN_DISTANT_RIVAL_RATIO = 1.5  # of heights
MIN_ALTERNATIVE_OVERLAP = 0.5  # above it, two lines cover the same characters
MIN_REPEAT_RATIO = 80  # out of 100, between two texts


class FrameContext:
    """The text lines and emblems of one frame, relative to which a candidate's features are computed."""

    def __init__(
        self, readings: Sequence[Reading], emblems: Sequence[Emblem], image_size: tuple[int, int]
    ) -> None:
        self._readings, self._emblems, self._image_size = readings, emblems, image_size
        x_coordinates = overlaps.stack_quads(reading.line.quad for reading in readings)[..., 0]
        self._x_ranges = np.column_stack([x_coordinates.min(1), x_coordinates.max(1)])
        self._indices = {reading: index for index, reading in enumerate(readings)}
        self._texts = [normalize_text(reading.text) for reading in readings]
        self._heights = np.array([reading.line.height for reading in readings])
        self._legibilities = np.array([reading.legibility for reading in readings])
        self._is_generic = np.array([reading.profile.is_generic for reading in readings], bool)
        self._is_trade = np.array([reading.profile.get_fraction("trade") > 0.5 for reading in readings], bool)
        self._has_watermark = any(reading.profile.is_watermark for reading in readings)
        line_quads = overlaps.stack_quads(reading.line.quad for reading in readings)
        # Each line with a margin of 1.5 heights at its ends, and one height above and below.
        self._surroundings = overlaps.stack_quads(
            quads.expand_quad(reading.line.quad, 1.5 * reading.line.height / reading.line.length, 1)
            for reading in readings
        )
        self._is_alternative = (
            overlaps.compute_overlap_matrix(line_quads, line_quads) > MIN_ALTERNATIVE_OVERLAP
        )
        self._is_neighbor = overlaps.compute_overlap_matrix(self._surroundings, line_quads) > 0.02
        emblem_quads = overlaps.stack_quads(emblem.quad for emblem in emblems)
        self._is_near_emblem = overlaps.compute_overlap_matrix(self._surroundings, emblem_quads) > 0.02

    def compute_features(self, candidates: Sequence[NameCandidate]) -> Array:
        """Return the `(len(candidates), len(FEATURE_CONSTRAINTS))` float32 features of `candidates`."""
        rows = []
        for candidate in candidates:
            features = (
                _compute_layout_features(candidate, self._image_size)
                | _compute_ocr_features(candidate)
                | _compute_text_features(candidate)
                | self._compute_context_features(candidate)
            )
            rows.append([features[name] for name in FEATURE_CONSTRAINTS])
        return np.array(rows, np.float32).reshape(-1, len(FEATURE_CONSTRAINTS))

    def _compute_context_features(self, candidate: NameCandidate) -> dict[str, float]:
        """Compare `candidate` with the other lines.

        A rival is a distinctive line above or below it, or a clearly taller one anywhere. A line of similar
        height beside it may be the next shop's name.
        """
        indices = [self._indices[reading] for reading in candidate.readings]
        is_alternative = self._is_alternative[indices].any(0)
        is_neighbor = self._is_neighbor[indices].any(0) & ~is_alternative
        height_ratios = np.minimum(self._heights / _get_name_height(candidate), MAX_HEIGHT_RATIO)
        is_stacked = (self._x_ranges[:, 0] < candidate.quad[:, 0].max()) & (
            self._x_ranges[:, 1] > candidate.quad[:, 0].min()
        )
        is_competing = is_stacked | is_neighbor | (height_ratios > MIN_DISTANT_RIVAL_RATIO)
        is_rival = ~is_alternative & ~self._is_generic & is_competing
        weighted_heights = height_ratios * self._legibilities
        text = normalize_text(candidate.text)
        is_repeat = np.array([fuzz.ratio(text, other) >= MIN_REPEAT_RATIO for other in self._texts])
        alternatives = [index for index in np.flatnonzero(is_alternative).tolist() if index not in indices]
        confidence = min(reading.confidence for reading in candidate.readings)
        near_emblems = np.flatnonzero(self._is_near_emblem[indices].any(0)).tolist()
        return {
            "rival_height": weighted_heights[is_rival & ~is_repeat].max(initial=0),
            "generic_height": weighted_heights[~is_alternative & self._is_generic].max(initial=0),
            "rival_count": math.log1p(self._legibilities[is_rival & (height_ratios > 0.7)].sum()),
            "neighbor_height": weighted_heights[is_neighbor & is_rival].max(initial=0),
            "neighbor_count": math.log1p(self._legibilities[is_neighbor].sum()),
            "trade_neighbor_height": height_ratios[is_neighbor & self._is_trade].max(initial=0),
            "uncovered_length": max(
                (
                    self._legibilities[index] * math.log(max(len(self._texts[index]) / max(len(text), 1), 1))
                    for index in alternatives
                ),
                default=0,
            ),
            "alternative_agreement": any(
                len(self._texts[index]) > 2 and self._texts[index] in text for index in alternatives
            ),
            "alternative_advantage": max(
                [0, *(self._legibilities[index] ** 0.5 - confidence for index in alternatives)]
            ),
            "repeat_count": math.log1p(np.count_nonzero(is_repeat & ~is_alternative)),
            "frame_text_count": math.log1p(self._legibilities.sum()),
            "frame_has_watermark": self._has_watermark,
            "emblem_confidence": max((self._emblems[index].confidence for index in near_emblems), default=0),
        }


def _get_name_height(candidate: NameCandidate) -> float:
    """Return the height of the tallest line that is not generic, or of the tallest if all are."""
    return max((not reading.profile.is_generic, reading.line.height) for reading in candidate.readings)[1]


def _compute_layout_features(candidate: NameCandidate, image_size: tuple[int, int]) -> dict[str, float]:
    readings, links, (width, height) = candidate.readings, candidate.links, image_size
    image_side, name_height = math.sqrt(width * height), _get_name_height(candidate)
    heights = [reading.line.height for reading in readings]
    distinctive_heights = [reading.line.height for reading in readings if not reading.profile.is_generic]
    x1, y1, x2, y2 = quads.compute_bounds(candidate.quad)
    axis_x, axis_y = candidate.quad[1] - candidate.quad[0]
    colors = np.array([reading.color for reading in readings])
    return {
        "relative_height": math.log(name_height / image_side),
        "pixel_height": math.log(min(name_height, MAX_PIXEL_HEIGHT)),
        "relative_width": math.log(math.hypot(axis_x, axis_y) / image_side),
        "vertical_position": (y1 + y2) / height - 1,
        "side_margin": min(max(min(x1, width - x2) / name_height, 0), 1.5),
        "vertical_margin": min(max(min(y1, height - y2) / name_height, 0), 1.5),
        "tilt": math.sqrt(abs(math.atan2(axis_y, axis_x))),
        "contrast": math.log(min(reading.contrast for reading in readings) + 0.02),
        "saturation": 3 * np.ptp(colors.mean(0)),
        "line_count": len(readings),
        "row_count": 1 + sum(not link.is_same_row for link in links),
        "height_uniformity": min(heights) / max(heights),
        "distinctive_height_uniformity": min(distinctive_heights or heights) / max(heights),
        "max_gap": max([0, *(link.gap for link in links)]),
        "max_misalignment": min(max([0, *(link.misalignment for link in links)]), 3),
        "color_difference": 3 * np.ptp(colors, axis=0).max(),
    }


def _compute_ocr_features(candidate: NameCandidate) -> dict[str, float]:
    readings = candidate.readings
    confidences = [confidence for reading in readings for confidence in reading.result.confidences] or [0]
    fast_text = normalize_text("".join(reading.fast_text for reading in readings))
    expected_count = sum(reading.line.character_count for reading in readings)
    return {
        "detector_confidence": 3 * min(reading.line.confidence for reading in readings),
        "is_alternative_line": max(reading.line.threshold_index for reading in readings),
        "mean_confidence": -math.log(1.01 - sum(confidences) / len(confidences)),
        "min_confidence": min(confidences),
        "min_line_confidence": -math.log(1.01 - min(reading.confidence for reading in readings)),
        "recognizer_agreement": fuzz.ratio(fast_text, normalize_text(candidate.text)) / 100,
        "unread_fraction": max(1 - len(candidate.text) / expected_count, 0),
        "is_fast_result": any(not reading.result.is_from_ppocr for reading in readings),
    }


def _compute_text_features(candidate: NameCandidate) -> dict[str, float]:
    text, profile = candidate.text, candidate.profile
    character_count, letter_count = max(len(text), 1), max(sum(map(str.isalpha, text)), 1)
    surprisal, common_fraction = compute_text_surprisal(text)
    chinese_count = sum(map(is_chinese, text))
    return {
        "length": math.log1p(profile.length),
        "word_count": min(len(text.split()), 8),
        "distinctive_length": math.log1p(min(profile.distinctive_length, 8)),
        "shortest_line_length": min(5, *(reading.profile.length for reading in candidate.readings)),
        "trade_fraction": profile.get_fraction("trade"),
        "has_trade_word": profile.get_fraction("trade") > 0,
        "notice_fraction": math.sqrt(profile.get_fraction("notice")),
        "street_fraction": math.sqrt(profile.get_fraction("street")),
        "watermark_fraction": profile.get_fraction("watermark") + profile.get_fraction("credit"),
        "function_fraction": profile.get_fraction("function"),
        "digit_fraction": math.sqrt(sum(map(str.isdigit, text)) / character_count),
        "generic_similarity": 2 * max(compute_generic_similarity(text), 0.55),
        "common_fraction": common_fraction,
        "surprisal": math.log1p(surprisal),
        "capital_fraction": sum(map(str.isupper, text)) / letter_count,
        "starts_in_lower_case": text[:1].islower(),
        "case_change_count": min(sum(a.islower() and b.isupper() for a, b in pairwise(text)), 3),
        "symbol_count": min(sum(not (character.isalnum() or character in " '’&") for character in text), 3),
        "has_possessive": "'s" in text.lower().replace("’", "'"),
        "chinese_fraction": chinese_count / character_count,
        "mixes_scripts": 0 < chinese_count < letter_count,
    }
