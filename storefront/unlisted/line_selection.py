"""Selection of the text lines that may belong to a shop's name, and their recognition with PP-OCR."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from storefront.detection.text_lines import TextLine
from storefront.geometry import overlaps
from storefront.ocr.rectification import clamp_character_count
from storefront.ocr.text_recognizer import OcrResult, is_cyrillic
from storefront.unlisted.readings import Reading

RecognizeLines = Callable[[list[TextLine]], list[OcrResult]]
"""Returns PP-OCR's result for each line."""

MIN_PRIORITY = 0.03  # the probability that a line belongs to a name, below which it is not re-read
LINE_COST = 4  # characters that a line costs in addition to its own, for its margins
MIN_ALTERNATIVE_OVERLAP = 0.5
CERTAIN_CONFIDENCE = 0.9  # if every character reaches it, the line's shorter alternatives are not re-read
MIN_CYRILLIC_CONFIDENCE = 0.85


def reread_lines(
    readings: Sequence[Reading],
    priorities: Sequence[float],
    recognize_lines: RecognizeLines,
    character_budget: float,
    min_priority: float = MIN_PRIORITY,
) -> dict[Reading, Reading]:
    """Re-read the `readings` with the highest `priorities`. Return the new reading for each of them.

    The first pass reads lines that do not overlap. The second reads their alternatives where necessary.
    """
    ranked_pairs = sorted(zip(priorities, readings, strict=True), key=lambda pair: -pair[0])
    pending = [reading for priority, reading in ranked_pairs if priority >= min_priority]
    new_readings: dict[Reading, Reading] = {}
    for _ in range(2):
        batch: list[Reading] = []
        for reading in pending:
            if character_budget > 0 and not any(_is_alternative(reading, other) for other in batch):
                batch.append(reading)
                character_budget -= clamp_character_count(reading.line) + LINE_COST
        results = recognize_lines([reading.line for reading in batch])
        new_readings |= {
            reading: _select_reading(reading, result) for reading, result in zip(batch, results, strict=True)
        }
        pending = [
            reading
            for reading in pending
            if reading not in new_readings
            and not any(_is_redundant(reading, other) for other in new_readings.values())
        ]
    return new_readings


def _is_alternative(first: Reading, second: Reading) -> bool:
    return overlaps.compute_overlap(first.line.quad, second.line.quad) > MIN_ALTERNATIVE_OVERLAP


def _is_redundant(reading: Reading, other: Reading) -> bool:
    """Return True if `other` is a certain reading of the characters that `reading` covers."""
    return (
        min(other.result.confidences, default=0) > CERTAIN_CONFIDENCE
        and other.line.length > 0.85 * reading.line.length
        and other.line.height < 1.5 * reading.line.height
        and _is_alternative(reading, other)
    )


def _select_reading(fast_reading: Reading, ppocr_result: OcrResult) -> Reading:
    """Return the reading with `ppocr_result`, unless the text is Cyrillic, which PP-OCR does not support."""
    ppocr_reading = replace(fast_reading, result=ppocr_result)
    is_unsupported = (
        is_cyrillic(fast_reading.result.text)
        and fast_reading.confidence > max(MIN_CYRILLIC_CONFIDENCE, ppocr_reading.confidence - 0.05)
        and fast_reading.profile.length >= ppocr_reading.profile.length - 1
    )
    return fast_reading if is_unsupported else ppocr_reading
