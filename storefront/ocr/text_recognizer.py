"""Recognition of one text line, with the fast `text_recognizer.onnx` or the more accurate PP-OCR."""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from storefront.arrays import Array, Image
from storefront.detection.text_lines import TextLine
from storefront.geometry import warps
from storefront.ocr.ctc import BLANK, collapse_labels, mark_emissions
from storefront.ocr.normalization import DIGRAPHS, normalize_character
from storefront.ocr.rectification import STRIP_HEIGHT, rectify_line
from storefront.runtime import models
from storefront.runtime.kernels import kernel
from storefront.runtime.simd import LANES, dot
from storefront.runtime.top_k import insert_top_k

TOP_K = 6  # symbols kept per column
SPACE = ord(" ")
ANY_CHINESE_CLASS = 1  # the class of `text_recognizer.onnx` that stands for all Chinese characters
PPOCR_HEIGHT = 48  # pixels: PP-OCR's fixed input height
PPOCR_WIDTH_SCALE = 0.78  # PP-OCR is as accurate on characters this narrow, and faster
PPOCR_MARGIN = 1.4  # character widths at each end, in case the detector truncated the line
PPOCR_PIXEL_MEAN = 127.5  # PP-OCR's input is `(pixel - mean) / mean`
_TO_CYRILLIC = str.maketrans("abekmhopctyx3", "авекмнорстухз")  # each homoglyph pair shares one symbol


@dataclass(frozen=True, eq=False)
class OcrResult:
    """A recognizer's top `TOP_K` CTC symbols for each column of a line's strip."""

    line: TextLine
    symbols: Array
    """`(columns, TOP_K)` int32, most probable first: `BLANK`, `SPACE` or a normalized code point."""
    probabilities: Array
    """`(columns, TOP_K)` float32."""
    margin: float
    """How far the strip extends beyond each end of the line, as a fraction of the line's length."""
    raw_text: str | None = None
    """The text with case and punctuation, which only PP-OCR provides."""

    @property
    def is_from_ppocr(self) -> bool:
        return self.raw_text is not None

    @cached_property
    def _emission_columns(self) -> Array:
        """The columns at which greedy decoding emits a character or a space."""
        return np.flatnonzero(mark_emissions(self.symbols[:, 0]))

    @cached_property
    def confidences(self) -> list[float]:
        """The probability of each character: the maximum over the first two columns that it spans."""
        columns = self._emission_columns[self.symbols[self._emission_columns, 0] != SPACE]
        next_columns = np.minimum(columns + 1, len(self.symbols) - 1)
        is_repeated = self.symbols[next_columns, 0] == self.symbols[columns, 0]
        repeat_probabilities = self.probabilities[next_columns, 0] * is_repeated
        return np.maximum(self.probabilities[columns, 0], repeat_probabilities).tolist()

    @cached_property
    def word_characters(self) -> list[tuple[Array, float]]:
        """The center point and probability of each character in a word of two or more characters."""
        is_character = np.pad(self.symbols[self._emission_columns, 0] != SPACE, 1)
        columns = self._emission_columns[is_character[1:-1] & (is_character[:-2] | is_character[2:])]
        fractions = (columns + 0.5) * (1 + 2 * self.margin) / len(self.symbols) - self.margin
        start, end = self.line.quad[[0, 3]].mean(0), self.line.quad[[1, 2]].mean(0)
        centers = start + fractions[:, None] * (end - start)
        return list(zip(centers, self.probabilities[columns, 0].tolist(), strict=True))

    @cached_property
    def text(self) -> str:
        text = self.raw_text or "".join(map(chr, self.symbols[self._emission_columns, 0].tolist()))
        return " ".join((text.translate(_TO_CYRILLIC) if is_cyrillic(text) else text).split())

    @property
    def confidence_score(self) -> float:
        """A sum to which a character adds if its confidence is above about 0.74, and subtracts otherwise."""
        return sum(confidence**3 - 0.4 for confidence in self.confidences)


def is_cyrillic(text: str) -> bool:
    """Return True if over 12% of `text` is Cyrillic, and it has no fewer Cyrillic than Latin-only letters."""
    cyrillic_count = 0 if text.isascii() else sum("\u0400" <= character <= "\u04ff" for character in text)
    return cyrillic_count > 0.12 * len(text) and cyrillic_count >= sum(
        character in "dfgijnqrsuvwz" for character in text
    )


def is_supported_by_ppocr(text: str) -> bool:
    """Return False if `text` is mostly Cyrillic or Hangul, which PP-OCR's alphabet lacks."""
    hangul_count = sum("\uac00" <= character <= "\ud7a3" for character in text)
    return not is_cyrillic(text) and 2 * hangul_count <= len(text)


def recognize_line(image: Image, line: TextLine) -> OcrResult:
    """Return the result of `text_recognizer.onnx` for `line` in the BGR `image`."""
    strip, margin = rectify_line(image, line, STRIP_HEIGHT)
    outputs = models.load_network("text_recognizer")(warps.standardize_image(strip)[None])[0]
    return OcrResult(line, *_decode_top_symbols(outputs, *_load_class_tables()), margin)


def recognize_line_with_ppocr(image: Image, line: TextLine) -> OcrResult:
    """Return PP-OCR's result for `line` in the BGR `image`."""
    strip, margin = rectify_line(image, line, PPOCR_HEIGHT, PPOCR_WIDTH_SCALE, PPOCR_MARGIN)
    strip = cv2.normalize(strip, strip, 0, 255, cv2.NORM_MINMAX)
    inputs = cv2.dnn.blobFromImage(strip, 1 / PPOCR_PIXEL_MEAN, mean=(PPOCR_PIXEL_MEAN,) * 3)
    classes, class_probabilities = _select_top_classes(models.load_network("ppocr_recognizer")(inputs)[0])
    alphabet = _load_ppocr_alphabet()
    symbols, probabilities = np.zeros(classes.shape, np.int32), np.zeros(classes.shape, np.float32)
    for column, candidates in enumerate(zip(classes.tolist(), class_probabilities.tolist(), strict=True)):
        totals: dict[int, float] = {}  # sums the classes that normalize to the same symbol
        for class_index, probability in zip(*candidates, strict=True):
            symbol = _to_symbol(alphabet[class_index])
            totals[symbol] = totals.get(symbol, 0) + probability
        ranked = sorted(totals.items(), key=lambda item: -item[1])
        symbols[column, : len(ranked)], probabilities[column, : len(ranked)] = zip(*ranked, strict=True)
    for column in np.flatnonzero((symbols[:-1, 0] != BLANK) & (symbols[1:, 0] == BLANK)).tolist():
        if digraph := DIGRAPHS.get(alphabet[classes[column, 0]].lower()):  # Müller also matches Mueller
            symbols[column + 1, 1], probabilities[column + 1, 1] = (
                ord(digraph[1]),
                probabilities[column + 1, 0],
            )
    raw_text = "".join(alphabet[class_index] for class_index in collapse_labels(classes[:, 0]).tolist())
    return OcrResult(line, symbols, probabilities, margin, raw_text)


def _to_symbol(character: str) -> int:
    return BLANK if character in ("", "'", "’") else ord(normalize_character(character) or " ")


@cache
def _load_class_tables() -> tuple[Array, Array]:
    """Return the symbol of each class of `text_recognizer.onnx`, and each Chinese character's embedding."""
    arrays = models.load_arrays("text_recognizer")
    return arrays["alphabet"].view(np.int32), arrays["vectors"].astype(np.float32)


@cache
def _load_ppocr_alphabet() -> list[str]:
    characters = models.load_network("ppocr_recognizer").metadata["character"].rstrip("\n").split("\n")
    return ["", *characters, " "]


def supports_character(character: str) -> bool:
    """Return True if `text_recognizer.onnx` or PP-OCR has a class for the normalized `character`."""
    return ord(character) in _load_supported_symbols() or character in _load_ppocr_symbols()


@cache
def _load_ppocr_symbols() -> frozenset[str]:
    return frozenset(normalize_character(character) for character in _load_ppocr_alphabet()[1:])


@cache
def _load_supported_symbols() -> frozenset[int]:
    return frozenset(_load_class_tables()[0].tolist())


@kernel
def _select_top_classes(probabilities: Array) -> tuple[Array, Array]:
    """Return the top classes and their probabilities, both `(columns, TOP_K)`, from `(columns, classes)`."""
    top_classes = np.zeros((len(probabilities), TOP_K), np.int32)
    top_probabilities = np.zeros((len(probabilities), TOP_K), np.float32)
    for column in range(len(probabilities)):
        for class_index in range(probabilities.shape[1]):
            probability = probabilities[column, class_index]
            if probability > 1e-6:
                insert_top_k(top_classes[column], top_probabilities[column], class_index, probability)
    return top_classes, top_probabilities


@kernel
def _apply_softmax(logits: Array) -> None:
    """Replace `logits` with their softmax. Those 16 or more below the maximum become 0."""
    max_logit, total = logits.max(), np.float32(0)
    for i in range(len(logits)):
        logits[i] = np.exp(logits[i] - max_logit) if logits[i] > max_logit - 16 else 0
        total += logits[i]
    logits /= total


@kernel
def _decode_top_symbols(outputs: Array, class_symbols: Array, embeddings: Array) -> tuple[Array, Array]:
    """Return `OcrResult.symbols` and `OcrResult.probabilities`.

    `outputs` is `(columns, base classes + dimensions)`: the base classes' logits, then a vector to compare
    with the `(characters, dimensions)` `embeddings` of the Chinese characters.
    """
    dimensions = embeddings.shape[1]
    base_count = outputs.shape[1] - dimensions
    symbols = np.zeros((len(outputs), TOP_K), np.int32)
    probabilities = np.zeros((len(outputs), TOP_K), np.float32)
    chinese_scores, was_chinese = np.empty(len(embeddings), np.float32), False
    for column in range(len(outputs)):
        base_scores = outputs[column, :base_count].copy()
        _apply_softmax(base_scores)
        for i in range(base_count):
            if i != ANY_CHINESE_CLASS:
                insert_top_k(symbols[column], probabilities[column], class_symbols[i], base_scores[i])
        chinese_probability = base_scores[ANY_CHINESE_CLASS]
        if chinese_probability > 0.1:
            if not was_chinese:  # a character is classified at its first column only
                offset = column * outputs.shape[1] + base_count
                for i in range(len(embeddings)):
                    chinese_scores[i] = 0
                    for d in range(0, dimensions, LANES):
                        chinese_scores[i] += dot(outputs, offset + d, embeddings, i * dimensions + d)
                _apply_softmax(chinese_scores)
            for i in range(len(embeddings)):
                if chinese_scores[i] > 1e-5:
                    symbol = class_symbols[base_count + i]
                    probability = chinese_probability * chinese_scores[i]
                    insert_top_k(symbols[column], probabilities[column], symbol, probability)
        was_chinese = chinese_probability > 0.5
    return symbols, probabilities
