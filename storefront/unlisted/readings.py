"""`Reading`: the text of one line, less the symbols and contact details that are no part of a name."""

import re
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from storefront.arrays import Image
from storefront.detection.text_lines import TextLine
from storefront.geometry import warps
from storefront.ocr.normalization import is_chinese
from storefront.ocr.text_recognizer import OcrResult
from storefront.unlisted.vocabulary import TextProfile, profile_text

COLOR_SAMPLE_SIZE = (48, 12)  # pixels
_CONTACT_PATTERN = re.compile(
    r"(?:\b(?:tel|ph|phone|fax)\b\W*)?[+(]?\d(?:[\s().-]{0,2}\d){5,}|\bwww\.\S+|\S+@\S+\.\S+|\bhttps?:\S+",
    re.IGNORECASE,
)
# PP-OCR omits the spaces in "BAR & GRILL". Initials, as in "B&B", have none.
_AMPERSAND_PATTERN = re.compile(r"(?<=\w{3}) ?& ?(?=\w{3})")
# PP-OCR reads an emblem or a border next to the text as a symbol.
_END_SYMBOLS_PATTERN = re.compile(r"^[\W_]+|(?:[^\w!?.'’)]|_|(?<!\w)[!?.'’)])+$")


@dataclass(frozen=True, eq=False)
class Reading:
    """One text line with the result of one text recognizer."""

    result: OcrResult
    fast_text: str
    """The fast recognizer's text for the same line."""
    contrast: float
    """The standard deviation of the line's gray levels, from 0 to 1."""
    color: tuple[float, float, float]
    """The line's mean BGR color, from 0 to 1."""

    @staticmethod
    def from_fast_result(image: Image, result: OcrResult) -> "Reading":
        """Return the reading for the fast recognizer's `result`, with its colors sampled from `image`."""
        means, deviations = cv2.meanStdDev(warps.rectify_quad(image, result.line.quad, COLOR_SAMPLE_SIZE))
        blue, green, red = (means.ravel() / 255).tolist()
        return Reading(result, result.text, float(deviations.max()) / 255, (blue, green, red))

    @property
    def line(self) -> TextLine:
        return self.result.line

    @cached_property
    def text(self) -> str:
        """The cleaned text. The fast recognizer gives no case, so its text is in capitals, as most signs."""
        return clean_text(self.result.text if self.result.raw_text else self.result.text.upper())

    @cached_property
    def profile(self) -> TextProfile:
        return profile_text(self.text)

    @cached_property
    def confidence(self) -> float:
        """The mean probability of the characters, or 0 if there are none."""
        return float(np.mean(self.result.confidences or [0]))

    @cached_property
    def legibility(self) -> float:
        """A weight from 0 to 1 that is low for windows, railings and single characters."""
        return self.confidence**2 * min(self.profile.length / 4, 1)


def clean_text(text: str) -> str:
    """Return `text` without phone numbers, web addresses, and symbols at its ends."""
    text = _AMPERSAND_PATTERN.sub(" & ", _CONTACT_PATTERN.sub(" ", text))
    # A single Chinese character in Latin text is an emblem, such as a pharmacy's cross.
    if sum(map(is_chinese, text)) == 1 and len(text) > 3:
        text = "".join(" " if is_chinese(character) else character for character in text)
    return _END_SYMBOLS_PATTERN.sub("", " ".join(text.split()))
