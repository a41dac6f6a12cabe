"""The labelled shop photos with their cached OCR results, and the targets of their lines and candidates."""

import pickle
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path

from rapidfuzz import fuzz

from storefront.detection.text_lines import TextLine
from storefront.io.images import read_image
from storefront.ocr.normalization import normalize_text
from storefront.ocr.text_recognizer import OcrResult, recognize_line_with_ppocr
from storefront.recognizer import Recognizer
from storefront.runtime.models import CacheKey
from storefront.unlisted.readings import Reading
from storefront.unlisted.shop_names import FrameText
from storefront.unlisted.vocabulary import profile_text
from tools.training.shop_labels import ShopLabel

OCR_CACHE_KEY = CacheKey(
    1, ("detector.onnx", "text_recognizer.onnx", "text_recognizer.npz", "ppocr_recognizer")
)
LABELLED_LINE_COUNT = 6  # PP-OCR reads this many lines of a photo, to find those that show its name
MIN_SAME_NAME_RATIO = 85  # out of 100
MAX_DESCRIPTOR_LENGTH = 12  # characters

_read_cached_image = lru_cache(1)(read_image)


@dataclass
class ShopPhoto:
    """A labelled photo. PP-OCR's results are computed on demand, and `write_cache` stores them."""

    path: Path
    label: ShopLabel
    cache_path: Path
    frame_text: FrameText
    ppocr_results: dict[TextLine, OcrResult] = field(default_factory=dict)

    @staticmethod
    def from_file(path: Path, label: ShopLabel, cache_directory: Path) -> "ShopPhoto":
        """Load the photo's OCR results from `cache_directory`, or else run the pipeline on it."""
        cache_path = cache_directory / OCR_CACHE_KEY.compute_digest() / f"{path.stem}.pickle"
        if cache_path.exists():
            return ShopPhoto(path, label, cache_path, *pickle.loads(cache_path.read_bytes()))
        result = _create_recognizer().pipeline(_read_cached_image(path))
        photo = ShopPhoto(path, label, cache_path, FrameText.from_pipeline_result(result))
        photo.write_cache()
        return photo

    def write_cache(self) -> None:
        # `replace` omits the cached properties, which depend on the vocabulary.
        frame_text = replace(self.frame_text, readings=list(map(replace, self.frame_text.readings)))
        self.cache_path.parent.mkdir(parents=True, exist_ok=True)
        staging_path = self.cache_path.with_suffix(".partial")
        staging_path.write_bytes(pickle.dumps((frame_text, self.ppocr_results)))
        staging_path.replace(self.cache_path)

    def recognize_lines(self, lines: list[TextLine]) -> list[OcrResult]:
        """Return PP-OCR's result for each of `lines`."""
        if new_lines := [line for line in lines if line not in self.ppocr_results]:
            image = _read_cached_image(self.path)
            self.ppocr_results |= {line: recognize_line_with_ppocr(image, line) for line in new_lines}
            self.write_cache()
        return [self.ppocr_results[line] for line in lines]

    def compute_line_targets(self) -> list[bool]:
        """Return for each of `frame_text.readings` whether it shows a part of one of the photo's names."""
        readings = self.frame_text.readings
        texts = {reading.line: [reading.text] for reading in readings}
        if self.label.name:
            for result in self.recognize_lines(_select_prominent_lines(readings)):
                texts[result.line].append(result.text)
        return [
            any(_is_part_of_name(text, name) for text in texts[reading.line] for name in self.label.names)
            for reading in readings
        ]

    def compute_name_target(self, text: str) -> float | None:
        """Return the target for a candidate with `text`, or None if it is another business's name.

        The labels do not tell a neighboring shop from a product's brand, so those are not fitted.
        """
        if self.label.name and (target := _rate_name(text, self.label.name)):
            return target
        return None if any(is_same_name(text, name) for name in self.label.other_names) else 0.0


def is_same_name(text: str, name: str) -> bool:
    """Return True if `text` nearly equals `name`, or one is the other with a descriptor added."""
    text, name = normalize_text(text), normalize_text(name)
    return bool(name) and (
        fuzz.ratio(text, name) >= MIN_SAME_NAME_RATIO
        or (name in text and len(text) <= len(name) + MAX_DESCRIPTOR_LENGTH)
        or (name.startswith(text) and len(text) >= max(4, 0.4 * len(name)))
    )


def _rate_name(text: str, name: str) -> float:
    """Return 1 if `text` is `name`, and less if it is a variant, so that the exact candidate wins."""
    if not is_same_name(text, name):
        return 0.0
    if normalize_text(text) == normalize_text(name):
        return 1.0
    length_difference = abs(profile_text(text).distinctive_length - profile_text(name).distinctive_length)
    return 0.9 if length_difference == 0 else 0.8 if length_difference <= 2 else 0.65


def _is_part_of_name(text: str, name: str) -> bool:
    text, name = normalize_text(text), normalize_text(name)
    return min(len(name), 3) <= len(text) <= len(name) + 14 and fuzz.partial_ratio(text, name) >= 80


def _select_prominent_lines(readings: list[Reading]) -> list[TextLine]:
    def compute_prominence(reading: Reading) -> float:
        line, character_count = reading.line, min(sum(reading.result.confidences), 5)
        confidence = line.confidence + 0.1 * (line.threshold_index == 2)  # the last threshold lowers it
        return (
            line.height**0.8 * confidence**3 * min(line.character_count, 6) ** 0.5 * (2.5 + character_count)
        )

    eligible = [
        reading
        for reading in readings
        if reading.line.character_count < 32 and not reading.profile.is_watermark
    ]
    ranked = sorted(eligible, key=compute_prominence, reverse=True)[:LABELLED_LINE_COUNT]
    return [
        reading.line
        for reading in ranked
        if compute_prominence(reading) > 0.2 * compute_prominence(ranked[0])
    ]


@cache
def _create_recognizer() -> Recognizer:
    return Recognizer(unlisted=True, threads=1)
