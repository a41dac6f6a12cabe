"""Recognizing the text on a brand's crops."""

import re
from typing import NamedTuple

import numpy as np

from storefront.arrays import Image, Quad
from storefront.detection.text_lines import TextLine
from storefront.geometry import overlaps, quads
from storefront.ocr import text_recognizer
from storefront.ocr.lexicon import Lexicon
from storefront.ocr.normalization import is_chinese, normalize_text
from storefront.ocr.text_blocks import BlockText, group_lines
from storefront.ocr.text_recognizer import OcrResult
from storefront.recognition.gallery import CropText

MIN_NAME_HEIGHT_RATIO = 0.6  # relative to the tallest text; smaller text is a tagline
MIN_TEXT_FRACTION = 0.07  # of the logo's area; smaller text is not a name
CHINESE_PATTERN = re.compile("[\u2e80-\U0010ffff]+")
MAX_TEXT_LENGTH = 40  # characters; longer text is not a name
LINE_CONFIDENCE_THRESHOLD = 0.6  # of the detector


class _LocatedText(NamedTuple):
    height: float
    """The height of its tallest line, in pixels."""
    crop_text: CropText


def recognize_crop_text(crop: Image, logo_quad: Quad, lines: list[TextLine]) -> list[CropText]:
    """Run OCR on the `lines` of `crop`. Return the most prominent Chinese and non-Chinese text, if any."""
    results = _select_legible_results(_recognize_lines(crop, lines))
    blocks = [
        BlockText([results[line] for line in block])
        for block in group_lines(list(results), MIN_NAME_HEIGHT_RATIO)
    ]
    min_area = MIN_TEXT_FRACTION * quads.compute_area(logo_quad)
    candidates = [
        located
        for block in blocks
        for text in split_by_script(block.text)
        if (located := _locate_text(text, block))
        and quads.compute_area(np.array(located.crop_text.quad)) > min_area
    ]
    candidates.sort(key=lambda located: -located.height * len(located.crop_text.text) ** 0.25)
    best_by_script: dict[bool, _LocatedText] = {}
    for located in candidates:
        if all(
            located.height >= 0.9 * MIN_NAME_HEIGHT_RATIO * best.height for best in best_by_script.values()
        ):
            best_by_script.setdefault(is_chinese(normalize_text(located.crop_text.text)[0]), located)
    return [located.crop_text for located in best_by_script.values()]


def _recognize_lines(crop: Image, lines: list[TextLine]) -> list[OcrResult]:
    """Recognize `lines` in order, skipping small lines and those that an earlier result makes redundant."""
    max_height = max(
        (line.height for line in lines if line.confidence > LINE_CONFIDENCE_THRESHOLD), default=0
    )
    results: list[OcrResult] = []
    for line in lines:
        if line.height >= 0.4 * max_height and not any(
            _is_line_covered(line, result) or _is_line_outscored(line, result, crop) for result in results
        ):
            results.append(recognize_line(crop, line))
    return results


def _select_legible_results(results: list[OcrResult]) -> dict[TextLine, OcrResult]:
    """Return the legible `results` by line, after non-maximum suppression."""
    selected: dict[TextLine, OcrResult] = {}
    for result in sorted(results, key=lambda result: -result.confidence_score * result.line.confidence**0.5):
        is_distinct = all(overlaps.compute_overlap(result.line.quad, line.quad) < 0.5 for line in selected)
        if is_distinct and is_legible(result):
            selected[result.line] = result
    return selected


def _is_line_covered(line: TextLine, result: OcrResult) -> bool:
    """Return True if `result` is confident in every character, overlaps `line` and is nearly as long."""
    return (
        min(result.confidences, default=0) > 0.9
        and result.line.length > 0.8 * line.length
        and overlaps.compute_overlap(result.line.quad, line.quad) > 0.5
    )


def _is_line_outscored(line: TextLine, result: OcrResult, crop: Image) -> bool:
    """Return True if `line` has low confidence (as the whole logo has) and overlaps a better `result`."""
    return (
        line.confidence < LINE_CONFIDENCE_THRESHOLD
        and overlaps.compute_overlap(result.line.quad, line.quad) > 0.5
        and result.confidence_score > max(text_recognizer.recognize_line(crop, line).confidence_score, 1)
    )


def recognize_line(crop: Image, line: TextLine) -> OcrResult:
    """Return the best OCR result for `line` of `crop`, over its orientations and both text recognizers.

    PP-OCR is preferred, because it preserves case and distinguishes l from i. It lacks some scripts.
    """
    fast_result = max(
        (text_recognizer.recognize_line(crop, oriented_line) for oriented_line in line.orientations),
        key=lambda result: result.confidence_score,
    )
    if not text_recognizer.is_supported_by_ppocr(fast_result.text) and fast_result.confidence_score > 1:
        return fast_result
    ppocr_result = text_recognizer.recognize_line_with_ppocr(crop, fast_result.line)
    is_same_text = normalize_text(ppocr_result.text) == normalize_text(fast_result.text)
    if is_same_text or ppocr_result.confidence_score > fast_result.confidence_score - 0.5:
        return ppocr_result
    return fast_result


def _locate_text(text: str, block: BlockText) -> _LocatedText | None:
    """Align `text` to `block`. Return None if it exceeds `MAX_TEXT_LENGTH` or has no valid quad."""
    if len(text) > MAX_TEXT_LENGTH:
        return None
    for alignment in Lexicon([text]).align_names(block, np.zeros(1, np.int64)):
        quad = block.compute_quad(alignment.start, alignment.end)
        if not quads.is_degenerate(quad):
            lines = block.get_lines(alignment.start, alignment.end)
            stored_lines = [(line.quad.round(2).tolist(), round(line.character_count, 2)) for line in lines]
            crop_text = CropText(text, round(alignment.confidence, 4), quad.round(2).tolist(), stored_lines)
            return _LocatedText(max(line.height for line in lines), crop_text)
    return None


def is_legible(result: OcrResult) -> bool:
    """Return True if `result` is confident, and is neither a phone number nor mostly one character.

    A row of dots or bars is recognized as one repeated character.
    """
    text = normalize_text(result.text)
    is_repetitive = len(text) > 4 and max(map(text.count, text)) > 0.7 * len(text)
    return result.confidence_score > 0 and not is_repetitive and not is_phone_number(result.text)


def is_phone_number(text: str) -> bool:
    """Return True if `text` is mostly digits. The letters o and i count, as 0 and 1 normalize to them."""
    normalized = normalize_text(text)
    digit_count = sum(character.isdigit() for character in normalized)
    ambiguous_count = normalized.count("o") + normalized.count("i")
    return digit_count >= 4 and digit_count + ambiguous_count >= max(6, len(normalized) / 2)


def split_by_script(text: str) -> list[str]:
    """Return the non-Chinese and the Chinese portion of `text`, because a sign may show only one of them.

    A portion needs at least 2 characters. Next to Chinese, the non-Chinese portion needs at least 3 letters.
    """
    if not CHINESE_PATTERN.search(text):
        return [text] if len(normalize_text(text)) > 1 else []
    latin_text = " ".join(CHINESE_PATTERN.sub(" ", text).split())
    chinese_text = "".join(CHINESE_PATTERN.findall(text))
    portions = []
    if sum(map(str.isalpha, latin_text)) > 2:
        portions.append(latin_text)
    if len(normalize_text(chinese_text)) > 1:
        portions.append(chinese_text)
    return portions
