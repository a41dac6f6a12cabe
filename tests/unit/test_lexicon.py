import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront.detection.text_lines import TextLine
from storefront.enrollment.name_selection import select_names
from storefront.geometry import quads
from storefront.ocr.ctc import BLANK, collapse_labels
from storefront.ocr.lexicon import Lexicon
from storefront.ocr.normalization import normalize_character, normalize_text
from storefront.ocr.text_blocks import BlockText, group_lines
from storefront.ocr.text_recognizer import TOP_K, OcrResult
from storefront.ocr.word_frequency import compute_text_surprisal
from storefront.recognition.gallery import CropMetadata, CropText


def make_ocr_result(text, row=0, distributions=None, left=None):
    """Return a result with three columns per character of `text`: the character, then two blanks.

    `distributions` maps an ambiguous character to the probability of each of its symbols.
    """
    symbols = np.zeros((3 * len(text), TOP_K), np.int32)
    probabilities = np.zeros((3 * len(text), TOP_K), np.float32)
    probabilities[:, 0] = 1
    for index, character in enumerate(text):
        distribution = (distributions or {}).get(character, {normalize_character(character) or " ": 1})
        symbols[3 * index, : len(distribution)] = list(map(ord, distribution))
        probabilities[3 * index, : len(distribution)] = list(distribution.values())
    left = -8 * len(text) if left is None else left
    quad = quads.make_rectangle(left, 28 * row, left + 16 * len(text), 28 * row + 20)
    return OcrResult(TextLine(quad, 0.9, len(text)), symbols, probabilities, 0.0)


def make_block_text(*ocr_results):
    results_by_line = {result.line: result for result in ocr_results}
    (block,) = group_lines(list(results_by_line), 0.5)
    return BlockText([results_by_line[line] for line in block])


def align_with_block(name, block_text):
    return Lexicon([name]).align_names(block_text, np.array([0]))[0]


def align_with_rows(name, *rows, distributions=None):
    ocr_results = (make_ocr_result(text, row, distributions) for row, text in enumerate(rows))
    return align_with_block(name, make_block_text(*ocr_results))


@given(st.lists(st.integers(0, 3)))
def test_ctc_collapse_matches_groupby(labels):
    expected = [label for label, _ in itertools.groupby(labels) if label != BLANK]
    assert collapse_labels(np.array(labels, np.int32)).tolist() == expected


@pytest.mark.parametrize(
    "rows",
    [["AURORA COFFEE"], ["aurora c0ffee"], ["AURORA", "COFFEE"], ["AURORACOFFEE"], ["AURORA COFFEE咖啡"]],
)
def test_name_matches_completely(rows):
    alignment = align_with_rows("Auróra Coffee", *rows)
    assert (
        alignment.matched_count,
        alignment.loss,
        alignment.adjoining_count,
        alignment.same_line_count,
        alignment.other_line_count,
    ) == pytest.approx((12, 0, 0, 0, 0), abs=1e-3)


def test_occluded_characters_are_displaced_only_by_other_text():
    truncated = align_with_rows("AURORA COFFEE", "AURORA COF")
    different = align_with_rows("AURORA COFFEE", "AURORA BAKS")
    assert (truncated.occluded_after, truncated.displaced_count) == (3, 0)
    assert (different.occluded_after, different.displaced_count) == (6, 4)


def test_gap_between_lines_of_a_row_counts_as_occlusion():
    block_text = make_block_text(make_ocr_result("TON", left=80), make_ocr_result("BR", left=0))
    alignment = align_with_block("BRIXTON", block_text)
    assert (alignment.matched_count, alignment.occluded_within, alignment.deleted_count) == (5, 2, 0)


def test_only_characters_of_the_same_word_are_adjoining():
    texts = ("PURCHASE", "CHASER", "CHASE AVENUE")
    assert [align_with_rows("CHASE", text).adjoining_count for text in texts] == [3, 1, 0]
    assert align_with_rows("CHASE", "CHASE AVENUE").same_line_count == 6
    assert align_with_rows("CHASE", "CHASE", "AVENUE").other_line_count == 6


def test_loss_of_ambiguous_character_is_its_log_probability_ratio():
    alignment = align_with_rows("AURORA", "AURERA", distributions={"E": {"e": 0.6, "o": 0.4}})
    assert alignment.loss == pytest.approx(np.log(1.5), abs=1e-4)


def test_quad_of_a_word_within_its_line():
    block_text = make_block_text(make_ocr_result("MIND THE GAP", left=0))
    alignment = align_with_block("THE", block_text)
    quad = block_text.compute_quad(alignment.start, alignment.end)
    assert quads.compute_bounds(quad) == pytest.approx((80, 0, 128, 20), abs=8)


@given(st.text("abcdefghjkmnpqrstuvwxyz", min_size=4, max_size=12))
def test_shortlist_contains_the_correct_name_among_thousands(name):
    distractors = ["".join(characters) for characters in itertools.product("aenrst", repeat=5)]
    names = [*distractors, name]
    alignments = Lexicon(names).match_text(make_block_text(make_ocr_result(f"NEW {name} X1")), 0)
    assert name in [
        names[alignment.name_index]
        for alignment in alignments
        if alignment.loss < 1e-3 and alignment.matched_count == len(name)
    ]


def test_common_words_have_low_surprisal():
    surprisals = [compute_text_surprisal(word)[0] for word in ("the", "next", "chase", "Samsung")]
    assert surprisals == sorted(surprisals)
    common_fractions = [compute_text_surprisal(name)[1] for name in ("Subway", "Starbucks", "Steve's Qzx")]
    assert common_fractions[:2] == [1, 0]
    assert normalize_text("Café 1-0") == "cafeio"


def select_name_confidences(brand_name, *texts, user_names=()):
    """Return the confidence of each name selected for a brand that has one crop for each of `texts`."""
    crops = [CropMetadata([], texts=[CropText(text, 1.0, [])]) for text in texts]
    names = select_names(0, brand_name, dict(enumerate(crops)), list(user_names))
    return {name.text: name.confidence for name in names}


def test_text_of_a_single_crop_has_low_confidence():
    assert select_name_confidences("x", "KAPPA", "KAPPA", "SALE NOW", "KAP") == {"KAPPA": 1, "SALE NOW": 0.25}


def test_brand_name_joins_or_corrects_recognized_text():
    assert list(select_name_confidences("Velomar", "Vclomar")) == ["Velomar"]
    assert list(select_name_confidences("Apple", "THINK")) == ["THINK", "Apple"]
    assert list(select_name_confidences("logo1", "THINK")) == ["THINK"]
    assert list(select_name_confidences("AURORA", "AURORA COFFEE")) == ["AURORA COFFEE", "AURORA"]
    assert list(select_name_confidences("x", user_names=["Kappa 卡帕", "100円店"])) == [
        "Kappa",
        "卡帕",
        "円店",
    ]
