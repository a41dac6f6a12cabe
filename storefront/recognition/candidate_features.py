"""The input features of the scorer. Their names and order must match those stored in `models/score.npz`."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

INCREASING, DECREASING, UNCONSTRAINED = 1, -1, 0
MIN_MATCH_LOGIT, MAX_MATCH_LOGIT = -8, 12
MAX_NAME_SURPRISAL, MAX_WORD_SURPRISAL = 40, 20  # nats
SMALL_DATABASE_SIZE = 30  # crops or names; a smaller database scores as this one does


def compute_size_feature(item_count: int) -> float:
    """Return the log of the ratio of `item_count` to `SMALL_DATABASE_SIZE`, or 0 if it is smaller."""
    return math.log(max(item_count / SMALL_DATABASE_SIZE, 1))


def _define_feature(constraint: int, group: str, default: float = 0.0) -> Any:
    """Declare a feature with a monotonic `constraint`. `--explain` sums the attributions by `group`."""
    return field(default=default, metadata={"constraint": constraint, "group": group})


@dataclass(frozen=True)
class CandidateFeatures:
    """The features of one candidate. Counts, and quantities in nats, are stored as `log(1 + x)`."""

    has_comparison: float = _define_feature(UNCONSTRAINED, "shape")
    """1 if a crop was compared with a proposal."""
    match_logit: float = _define_feature(INCREASING, "shape", MIN_MATCH_LOGIT)
    """The match classifier's logit, clipped to `MIN_MATCH_LOGIT` and `MAX_MATCH_LOGIT`."""
    mean_cell_cosine: float = _define_feature(INCREASING, "shape")
    """The mean cosine between the proposal's cells and the crop's."""
    embedding_cosine: float = _define_feature(INCREASING, "shape")
    """The cosine between the embeddings of the entire proposal and the crop."""
    region_cosine: float = _define_feature(INCREASING, "shape")
    """The cosine between the embeddings of a detected line or emblem and the crop's matching region."""
    background_similarity: float = _define_feature(DECREASING, "distinctive shape")
    """The logo's similarity to common street objects, such as a disc or three bars."""
    has_silhouette: float = _define_feature(UNCONSTRAINED, "silhouette")
    """1 if a silhouette in the frame matches one of the crop's."""
    silhouette_similarity: float = _define_feature(INCREASING, "silhouette")
    """`compute_log_similarity` of the two silhouettes' cosine."""
    silhouette_distinctiveness: float = _define_feature(INCREASING, "distinctive shape")
    region_distinctiveness: float = _define_feature(INCREASING, "distinctive shape")
    """`RegionMatch.distinctiveness` of the silhouette match and of the region match."""
    keypoint_votes: float = _define_feature(INCREASING, "keypoints")
    cell_agreement: float = _define_feature(INCREASING, "shape")
    """The fraction of the logo's cells that agree."""
    max_conflict: float = _define_feature(DECREASING, "conflicting cells")
    """The highest conflict in any span about one character wide."""
    outside_fraction: float = _define_feature(UNCONSTRAINED, "shape")
    """The fraction of the logo that lies outside the image."""
    uncompared_fraction: float = _define_feature(DECREASING, "shape")
    """The fraction of the logo that was not compared, because only one of its regions matches."""
    hue_similarity: float = _define_feature(INCREASING, "color")
    text_fraction: float = _define_feature(UNCONSTRAINED, "shape")
    """The fraction of the crop's logo that text lines cover."""
    log_cell_count: float = _define_feature(INCREASING, "shape")
    """The log of the number of the crop's foreground cells."""
    detector_support: float = _define_feature(INCREASING, "detector")
    """From 0 to 1: how closely the proposal coincides with detected lines and emblems."""
    line_overhang: float = _define_feature(DECREASING, "detector")
    """The characters by which a line extends beyond the proposal, as when a ring matches the O of a word."""
    is_on_page: float = _define_feature(UNCONSTRAINED, "page layout")
    layout_support: float = _define_feature(INCREASING, "page layout")
    """How closely the proposal coincides with a logo region of the page layout."""
    has_detector_output: float = _define_feature(UNCONSTRAINED, "detector")
    """1 if the detector ran on the image. A search index stores only keypoints."""

    log_crop_count: float = _define_feature(DECREASING, "database size")
    log_name_count: float = _define_feature(DECREASING, "database size")
    """`compute_size_feature` of the enrolled crops and brands. Each is one more chance of a false match."""

    has_ocr: float = _define_feature(UNCONSTRAINED, "text")
    """1 if OCR ran on the image."""
    has_text_match: float = _define_feature(UNCONSTRAINED, "text")
    """1 if one of the brand's names was aligned with text here. `Alignment` defines the next features."""
    is_exact_match: float = _define_feature(INCREASING, "text")
    """1 if the decoded words are the name."""
    alignment_score: float = _define_feature(INCREASING, "text")
    alignment_loss: float = _define_feature(DECREASING, "text")
    max_character_loss: float = _define_feature(DECREASING, "text")
    text_confidence: float = _define_feature(INCREASING, "text")
    matched_fraction: float = _define_feature(INCREASING, "text")
    """The fraction of the name's characters that were matched."""
    dropped_characters: float = _define_feature(DECREASING, "text")
    occluded_fraction: float = _define_feature(INCREASING, "text")
    """The fraction of the name that may be occluded in a gap, or lie beyond the image border."""
    missing_words: float = _define_feature(DECREASING, "text")
    missing_surprisal: float = _define_feature(DECREASING, "text")
    """The whole words, and the surprisal, of the ends of the name that are missing within the image."""
    extra_spaces: float = _define_feature(DECREASING, "text")
    common_word_advantage: float = _define_feature(DECREASING, "text")
    """Nats by which the common word that OCR decoded here is more probable than the name."""
    decoded_word_frequency: float = _define_feature(DECREASING, "text")
    """How frequent the decoded words are on signs, if they are common words and not the name."""
    text_contradiction: float = _define_feature(DECREASING, "text")
    """From 0 to 1: the confidence of other text that was read where the crop has its name or emblem."""
    ppocr_usage: float = _define_feature(UNCONSTRAINED, "text")
    """0 if PP-OCR did not read the text; 2 if the text match comes from its result; otherwise 1."""
    recognizer_disagreement: float = _define_feature(DECREASING, "text")
    """How much lower the other text recognizer's alignment score is, if both read the text."""
    second_name_score: float = _define_feature(INCREASING, "text")
    """The alignment score of another name of the brand that is adjacent, such as one in a second script."""
    line_confidence: float = _define_feature(INCREASING, "text")
    """The detector's confidence; 0 for a line that was projected from a crop."""
    is_alternative_line: float = _define_feature(UNCONSTRAINED, "text")
    """1 if the line comes from a secondary binarization threshold, and so is one of several attempts."""
    log_text_height: float = _define_feature(INCREASING, "text")
    """The log of the line's height in pixels."""
    log_height_deficit: float = _define_feature(DECREASING, "surrounding text")
    """The log of the ratio of the frame's tallest legible line to this one."""
    is_chinese: float = _define_feature(UNCONSTRAINED, "text")
    name_surprisal: float = _define_feature(INCREASING, "distinctive name")
    """The surprisal, as street text, of the matched fraction of the name."""
    rarest_word_surprisal: float = _define_feature(INCREASING, "distinctive name")
    """That of its rarest matched word, in tens of nats."""
    common_word_fraction: float = _define_feature(DECREASING, "distinctive name")
    """The fraction of the name that consists of common words."""
    name_confidence: float = _define_feature(INCREASING, "distinctive name")
    """`BrandName.confidence`."""
    name_has_crop: float = _define_feature(UNCONSTRAINED, "shape")
    """1 if the name occurs on a crop."""
    attached_characters: float = _define_feature(DECREASING, "surrounding text")
    """Other characters that adjoin the name with no space."""
    substituted_characters: float = _define_feature(DECREASING, "surrounding text")
    """Other characters at the positions of the name's occluded ones."""
    line_context_characters: float = _define_feature(DECREASING, "surrounding text")
    """Other characters in the name's lines."""
    block_context_characters: float = _define_feature(DECREASING, "surrounding text")
    """Characters in the other lines of its block."""


FEATURE_NAMES = [feature.name for feature in fields(CandidateFeatures)]
MONOTONIC_CONSTRAINTS = [feature.metadata["constraint"] for feature in fields(CandidateFeatures)]
FEATURE_GROUPS = [feature.metadata["group"] for feature in fields(CandidateFeatures)]
