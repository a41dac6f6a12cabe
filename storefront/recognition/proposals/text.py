"""Matches recognized text against the brands' names, and generates proposals from the matches."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from storefront.arrays import Quad
from storefront.detection.text_lines import TextLine
from storefront.geometry import overlaps, quads
from storefront.ocr.ctc import collapse_labels
from storefront.ocr.lexicon import ADJOINING_COST, MAX_ADJOINING_COUNT, Alignment
from storefront.ocr.normalization import is_chinese, normalize_text
from storefront.ocr.text_blocks import BlockText, TextBlock
from storefront.ocr.text_recognizer import SPACE
from storefront.recognition.candidates import Proposal
from storefront.recognition.gallery import BrandName, Gallery
from storefront.verification.comparison import Comparison

MIN_ALIGNMENT_SCORE = 3.5  # nats
# Thresholds on a match's mean character confidence. Blurred text aligns weakly with every name.
MIN_LATIN_CONFIDENCE = 0.36
MIN_CHINESE_CONFIDENCE = 0.15
MIN_TOTAL_CONFIDENCE = 1.0  # summed over the characters of a block
MIN_MATCHED_FRACTION = 0.45  # of a name
SUPPRESSION_MARGIN = 9.0  # nats by which a match must lead to suppress another brand's on the same columns
MAX_MATCHES_PER_BLOCK = 6
MIN_EXTRA_DIGIT_CONFIDENCE = 0.5
MAX_CROPS_PER_NAME = 2
MAX_LOG_ASPECT_ERROR = 1.4  # between the text in the frame and the same text on a crop


@dataclass(frozen=True, eq=False)
class TextMatch:
    """The alignment of one name with the text of one block."""

    name: BrandName
    alignment: Alignment
    block_text: BlockText

    @property
    def brand_index(self) -> int:
        return self.name.brand_index

    @property
    def character_count(self) -> float:
        """The length of the entire name."""
        alignment = self.alignment
        return (
            alignment.matched_count
            + alignment.occluded_before
            + alignment.occluded_after
            + alignment.occluded_within
            + alignment.deleted_count
        )

    @property
    def matched_fraction(self) -> float:
        return self.alignment.matched_count / self.character_count

    @property
    def priority(self) -> float:
        """Ranks matches for proposals. Adjoining characters cost half, as a line often includes a tagline."""
        refund = ADJOINING_COST / 2 * min(self.alignment.adjoining_count, MAX_ADJOINING_COUNT)
        return (self.alignment.score + refund) * self.matched_fraction

    @cached_property
    def spelling(self) -> str:
        """The normalized name."""
        return normalize_text(self.name.text)

    @cached_property
    def decoded_words(self) -> list[str]:
        """The greedy decoding of the matched columns, extended to whole words."""
        labels = self.block_text.symbols[:, 0]
        start, end = self.alignment.start, self.alignment.end
        while start and labels[start - 1] != SPACE:
            start -= 1
        while labels[end] != SPACE:
            end += 1
        return "".join(map(chr, collapse_labels(labels[start:end]).tolist())).split()

    @cached_property
    def lines(self) -> list[TextLine]:
        """The lines that contain the matched characters."""
        return self.block_text.get_lines(self.alignment.start, self.alignment.end)

    @cached_property
    def quad(self) -> Quad:
        """The outline of the matched characters."""
        return self.block_text.compute_quad(self.alignment.start, self.alignment.end)


@dataclass(frozen=True, eq=False)
class MatchedBlock:
    """A text block of the frame, with its matches in the lexicon."""

    lines: TextBlock
    texts: list[BlockText]
    """The fast recognizer's text; then, if PP-OCR re-read any line, the text with those lines replaced."""
    matches: list[TextMatch]
    """By descending alignment score."""


def match_lexicon(lines: TextBlock, texts: list[BlockText], gallery: Gallery) -> MatchedBlock:
    """Return the block of `lines` with the best matches of its `texts` among the gallery's names."""
    all_matches = []
    for block_text in texts:
        if sum(sum(result.confidences) for result in block_text.ocr_results) <= MIN_TOTAL_CONFIDENCE:
            continue
        for alignment in gallery.lexicon.match_text(block_text, MIN_ALIGNMENT_SCORE):
            name = gallery.metadata.names[alignment.name_index]
            min_confidence = MIN_CHINESE_CONFIDENCE if is_chinese(name.text[0]) else MIN_LATIN_CONFIDENCE
            if alignment.confidence > min_confidence:
                all_matches.append(TextMatch(name, alignment, block_text))

    def get_rank(match: TextMatch) -> tuple[float, bool]:
        """Among brands that share a spelling, the one that is named so comes first."""
        return -match.alignment.score, match.name.text != gallery.brands[match.brand_index]

    matches: list[TextMatch] = []
    for match in sorted(all_matches, key=get_rank):
        if (
            match.matched_fraction >= MIN_MATCHED_FRACTION
            and not any(_is_suppressed_by(match, better_match) for better_match in matches)
            and not _has_longer_number(match)
            and not quads.is_degenerate(match.quad)
        ):
            matches.append(match)
            if len(matches) == MAX_MATCHES_PER_BLOCK:
                break
    return MatchedBlock(lines, texts, matches)


def align_names(block: MatchedBlock, name_indices: list[int], gallery: Gallery) -> list[TextMatch]:
    """Return the best match among `name_indices` for each text of `block`, with no score threshold."""
    matches = []
    for block_text in block.texts:
        if alignments := gallery.lexicon.align_names(block_text, np.array(name_indices)):
            name = gallery.metadata.names[alignments[0].name_index]
            matches.append(TextMatch(name, alignments[0], block_text))
    return matches


def propose_from_text(match: TextMatch, gallery: Gallery) -> list[Proposal]:
    """Return proposals that map the name on a crop onto `match`, the nearest in aspect ratio first."""
    width, height = quads.compute_size(match.quad)
    start = match.alignment.occluded_before / match.character_count
    end = 1 - match.alignment.occluded_after / match.character_count
    occurrences = []
    for crop_index, points in match.name.occurrences:
        name_quad = np.array(points)
        name_width, name_height = quads.compute_size(name_quad)
        aspect_error = abs(math.log(name_width * (end - start) / name_height * height / width))
        if aspect_error < MAX_LOG_ASPECT_ERROR:
            occurrences.append((aspect_error, crop_index, name_quad))
    occurrences.sort(key=lambda occurrence: occurrence[:2])
    proposals = []
    for _, crop_index, name_quad in occurrences[:MAX_CROPS_PER_NAME]:
        to_crop_transform = quads.compute_homography(quads.UNIT_SQUARE, name_quad)
        matched_quad = quads.project_points(to_crop_transform, quads.make_rectangle(start, 0, end, 1))
        proposals.append(gallery.create_proposal(crop_index, matched_quad, match.quad))
    return proposals


def project_crop_lines(crop_index: int, comparison: Comparison, gallery: Gallery) -> list[TextBlock]:
    """Return the crop's text lines, projected into the frame by `comparison`, with confidence 0.

    They locate text that the detector missed or split.
    """
    to_frame_transform, blocks = comparison.crop_to_image, []
    crop_texts = gallery.metadata.crops[crop_index].texts
    for index, crop_text in enumerate(crop_texts):
        if any(crop_text.lines == previous.lines for previous in crop_texts[:index]):
            continue
        block = []
        for points, character_count in crop_text.lines:
            quad = quads.project_points(to_frame_transform, np.array(points))
            if not quads.is_degenerate(quad) and overlaps.compute_overlap(quad, comparison.quad) > 0.5:
                block.append(TextLine(quad, 0, character_count))
        if block:
            blocks.append(block)
    return blocks


def _has_longer_number(match: TextMatch) -> bool:
    """Return True if the sign extends a number in the name, as "Shop 1234" does for "Shop 123"."""
    if match.alignment.adjoining_count < MIN_EXTRA_DIGIT_CONFIDENCE:
        return False
    # Normalization maps 0 to o and 1 to i.
    decoded_numbers = [word for word in match.decoded_words if re.fullmatch(r"[oi\d]+", word)]
    return any(
        number in decoded_number and number not in decoded_numbers
        for number in map(normalize_text, re.findall(r"\b\d+\b", match.name.text))
        for decoded_number in decoded_numbers
    )


def _is_suppressed_by(match: TextMatch, better_match: TextMatch) -> bool:
    alignment, better_alignment = match.alignment, better_match.alignment
    if better_match.block_text is not match.block_text:
        return better_alignment.name_index == alignment.name_index
    has_shared_columns = better_alignment.start < alignment.end and alignment.start < better_alignment.end
    return has_shared_columns and (
        better_match.brand_index == match.brand_index
        or better_alignment.score - alignment.score > SUPPRESSION_MARGIN
    )
