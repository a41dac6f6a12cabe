"""The scorer's features for a text match."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from storefront.geometry import overlaps
from storefront.ocr.normalization import is_chinese, split_words
from storefront.ocr.text_recognizer import OcrResult
from storefront.ocr.word_frequency import compute_text_surprisal, compute_word_surprisal, get_word_surprisal
from storefront.recognition.candidate_features import (
    MAX_NAME_SURPRISAL,
    MAX_WORD_SURPRISAL,
    CandidateFeatures,
    compute_size_feature,
)
from storefront.recognition.gallery import Gallery
from storefront.recognition.proposals.text import MatchedBlock, TextMatch, align_names

MIN_TEXT_OVERLAP = 0.5  # above this overlap, text belongs to a proposal or to another text
# A shorter list scores as one of this length does. It names the chains of the user's own streets, where
# similar text is more frequent than the random sublists that the name scorer is fitted to suggest.
MIN_NAME_COUNT = 600
MIN_LEGIBILITY = 0.6  # of a line that counts as the frame's tallest text
RAREST_WORD_SURPRISAL = 17  # nats: above every word in `word_frequencies.npz`


def compute_legibility(result: OcrResult) -> float:
    """Return the fraction of the line, from 0 to 1, that was read with high confidence."""
    confident_count = sum(confidence**3 for confidence in result.confidences)
    return confident_count / max(len(result.confidences), 0.45 * result.line.character_count, 2)


@dataclass(frozen=True)
class TextFeatureExtractor:
    """Describes the text matches of one frame."""

    image_size: tuple[int, int]
    text_blocks: list[MatchedBlock]
    gallery: Gallery

    @cached_property
    def matches(self) -> list[TextMatch]:
        return [match for block in self.text_blocks for match in block.matches]

    @cached_property
    def _max_text_height(self) -> float:
        results = (result for block in self.text_blocks for result in block.texts[-1].ocr_results)
        legible_results = (result for result in results if compute_legibility(result) > MIN_LEGIBILITY)
        return max((result.line.height for result in legible_results), default=0)

    def add_features(self, features: CandidateFeatures, match: TextMatch) -> CandidateFeatures:
        """Return a copy of `features` with those that `match` determines."""
        alignment, name, lines = match.alignment, match.name, match.lines
        name_words, height = split_words(name.text), max(line.height for line in lines)
        name_surprisal, common_word_fraction = compute_text_surprisal(name.text)
        ppocr_usage, disagreement = self._compare_recognizers(match)
        cropped_before, cropped_after = self._count_characters_outside(match)
        word_surprisals = list(map(compute_word_surprisal, name_words))
        matched = _compute_word_coverage(name_words, alignment.occluded_before, alignment.occluded_after)
        explained = _compute_word_coverage(
            name_words, alignment.occluded_before - cropped_before, alignment.occluded_after - cropped_after
        )
        matched_surprisals = [nats * share for nats, share in zip(word_surprisals, matched, strict=True)]
        missing_surprisal = name_surprisal - math.sumprod(word_surprisals, explained)
        is_exact = "".join(match.decoded_words) == "".join(name_words)
        decoded_surprisal = math.inf if is_exact else _get_common_text_surprisal(match.decoded_words)
        occluded_count = alignment.occluded_within + cropped_before + cropped_after
        return replace(
            features,
            has_text_match=1,
            log_name_count=compute_size_feature(max(len(self.gallery.brands), MIN_NAME_COUNT)),
            is_exact_match=is_exact,
            alignment_score=math.log1p(max(alignment.score, 0)),
            alignment_loss=math.log1p(alignment.loss),
            max_character_loss=math.log1p(alignment.max_loss),
            text_confidence=alignment.confidence,
            matched_fraction=match.matched_fraction,
            dropped_characters=math.log1p(alignment.deleted_count),
            occluded_fraction=occluded_count / match.character_count,
            missing_words=math.log1p(explained.count(0)),
            missing_surprisal=_compress_count(missing_surprisal, MAX_NAME_SURPRISAL),
            extra_spaces=math.log1p(max(alignment.space_count - len(name_words) + 1, 0)),
            common_word_advantage=_compress_count(name_surprisal + 4 - decoded_surprisal, 20),
            decoded_word_frequency=_compress_count(
                RAREST_WORD_SURPRISAL - decoded_surprisal / max(len(match.decoded_words), 1), 20
            ),
            ppocr_usage=ppocr_usage,
            recognizer_disagreement=_compress_count(disagreement, 30),
            second_name_score=math.log1p(self._find_second_name_score(match)),
            line_confidence=min(line.confidence for line in lines),
            is_alternative_line=any(line.threshold_index for line in lines),
            log_text_height=math.log(min(lines[0].height, 48)),
            log_height_deficit=math.log(min(max(self._max_text_height / height, 1), 8)),
            is_chinese=is_chinese(name.text[0]),
            name_surprisal=_compress_count(sum(matched_surprisals), MAX_NAME_SURPRISAL),
            rarest_word_surprisal=min(max(matched_surprisals), MAX_WORD_SURPRISAL) / 10,
            common_word_fraction=common_word_fraction,
            name_confidence=name.confidence,
            name_has_crop=bool(name.occurrences),
            attached_characters=_compress_count(alignment.adjoining_count, 6),
            substituted_characters=_compress_count(alignment.displaced_count, 6),
            line_context_characters=_compress_count(alignment.same_line_count, 30),
            block_context_characters=_compress_count(alignment.other_line_count, 80),
        )

    def _compare_recognizers(self, match: TextMatch) -> tuple[int, float]:
        """Return the feature `ppocr_usage`, and the nats by which the other recognizer's score is lower."""
        block = next(block for block in self.text_blocks if match.block_text in block.texts)
        latest_results = block.texts[-1].ocr_results
        if not any(result.is_from_ppocr and result.line in match.lines for result in latest_results):
            return 0, 0.0
        recognizer_matches = align_names(block, [match.alignment.name_index], self.gallery)
        lowest_score = min(other.alignment.score for other in recognizer_matches)
        return 1 if match.block_text is block.texts[0] else 2, match.alignment.score - lowest_score

    def _find_second_name_score(self, match: TextMatch) -> float:
        """Return the best alignment score of another name of the brand adjacent to `match`, or 0."""
        return max(
            (
                other.alignment.score
                for other in self.matches
                if other.brand_index == match.brand_index
                and other.name is not match.name
                and overlaps.compute_overlap(other.quad, match.quad) < MIN_TEXT_OVERLAP
                and overlaps.is_adjacent(other.quad, match.quad)
            ),
            default=0,
        )

    def _count_characters_outside(self, match: TextMatch) -> tuple[float, float]:
        """Count the name's missing characters at each end that is within a line height of the border."""

        def is_at_border(corner_indices: list[int]) -> bool:
            end_point = match.quad[corner_indices].mean(0)
            return min(*end_point, *(self.image_size - end_point)) < match.lines[0].height

        before, after = match.alignment.occluded_before, match.alignment.occluded_after
        return before and before * is_at_border([0, 3]), after and after * is_at_border([1, 2])


def _compress_count(value: float, max_value: float) -> float:
    """Return `log(1 + value)`, after clamping `value` to the range from 0 to `max_value`."""
    return math.log1p(min(max(value, 0), max_value))


def _compute_word_coverage(words: list[str], missing_before: float, missing_after: float) -> list[float]:
    """Return the fraction of each word that remains when characters are missing at both ends of `words`."""
    end, offset, fractions = sum(map(len, words)) - missing_after, 0, []
    for word in words:
        fractions.append(max(min(offset + len(word), end) - max(offset, missing_before), 0) / len(word))
        offset += len(word)
    return fractions


def _get_common_text_surprisal(words: list[str]) -> float:
    """Return the total surprisal of `words`, or infinity unless all are common words."""
    surprisals = [get_word_surprisal(word) or math.inf for word in words]
    return sum(surprisals) if words else math.inf
