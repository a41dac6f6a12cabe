"""Brand-agnostic extraction of the prominent signs in one image."""

import math
from dataclasses import dataclass

import numpy as np

from storefront.arrays import Array, Box, Image, Quad, Transform
from storefront.config.settings import FrameSettings
from storefront.detection.embedding import embed_regions
from storefront.detection.emblems import Emblem
from storefront.detection.text_lines import TextLine
from storefront.enrollment import crop_text
from storefront.geometry import overlaps, quads, warps
from storefront.io.images import encode_jpeg
from storefront.ocr import text_recognizer
from storefront.ocr.text_blocks import TextBlock, group_lines
from storefront.recognition.frame import Frame
from storefront.recognition.frame_features import extract_frame_features
from storefront.records import round_box_and_quad
from storefront.runtime.thread_pool import SINGLE_THREAD

MAX_TEXT_BLOCKS, MAX_EMBLEMS = 6, 2  # per image
MAX_PPOCR_LINES = 4  # per image
MIN_LINE_HEIGHT = 9  # pixels
MIN_EMBLEM_SIDE = 28  # pixels; the square root of an emblem's area
# Thresholds on the detector's confidence.
MIN_LINE_CONFIDENCE, MIN_ILLEGIBLE_LINE_CONFIDENCE, MIN_EMBLEM_CONFIDENCE = 0.6, 0.75, 0.65
# The `confidence_score` of one certain character. Windows are recognized as a few uncertain characters.
MIN_OCR_CONFIDENCE = 0.6
MAX_CHARACTER_COUNT = 36  # a longer text block is prose, not a name
CROP_PIXEL_COUNT = 220**2


@dataclass(frozen=True, eq=False)
class SignObservation:
    """A sign in one photo or frame."""

    source: str
    time: float | None
    box: Box
    texts: list[str]
    """The recognized text, split by script. Empty for an emblem or an illegible sign."""
    embedding: Array
    """That of the largest text line, or of the emblem."""
    quality: float
    """Higher if the sign is more suitable as an enrollment crop."""
    jpeg: bytes
    """The crop."""
    quad: Quad
    """That of the largest text line or the emblem, in crop pixels."""
    is_enrolled: bool
    """Whether the sign overlaps a detection of an enrolled brand."""


@dataclass(frozen=True)
class _SignCandidate:
    main_region: TextLine | Emblem
    outline: Quad
    texts: list[str]
    quality_weight: float


def extract_signs(
    image: Image, source: str, time: float | None, settings: FrameSettings, enrolled_quads: list[Quad]
) -> list[SignObservation]:
    """Return the prominent text blocks and standalone emblems in `image`.

    `source` and `time`, which is None for a photo, are copied to the results. `enrolled_quads` are the quads
    of the enrolled brands that were detected in `image`.
    """
    frame = Frame.from_image(image, settings)
    regions = extract_frame_features(frame, None, settings, SINGLE_THREAD, use_tiles=time is None).regions
    candidates = _find_text_signs(image, regions.lines)
    standalone_emblems = [
        emblem
        for emblem in regions.emblems
        if emblem.confidence > MIN_EMBLEM_CONFIDENCE
        and quads.compute_area(emblem.quad) > MIN_EMBLEM_SIDE**2
        and not any(overlaps.is_adjacent(emblem.quad, candidate.outline) for candidate in candidates)
    ]
    candidates += [
        _SignCandidate(emblem, emblem.quad, [], 1.0) for emblem in standalone_emblems[:MAX_EMBLEMS]
    ]
    embeddings = embed_regions(image, [candidate.main_region.quad for candidate in candidates])
    signs = []
    for candidate, embedding in zip(candidates, embeddings, strict=True):
        outline = candidate.outline
        crop, to_crop = _extract_crop(image, outline)
        signs.append(
            SignObservation(
                source=source,
                time=time,
                box=round_box_and_quad(outline, (image.shape[1], image.shape[0]))[0],
                texts=candidate.texts,
                embedding=embedding,
                quality=_compute_quality(image, candidate),
                jpeg=encode_jpeg(crop, 92),
                quad=quads.project_points(to_crop, candidate.main_region.quad),
                is_enrolled=any(overlaps.compute_overlap(outline, quad) > 0.3 for quad in enrolled_quads),
            )
        )
    return signs


def _find_text_signs(image: Image, detected_lines: list[TextLine]) -> list[_SignCandidate]:
    """Group the confident lines into blocks, and recognize the text of the most prominent blocks."""
    fast_results = {
        line: text_recognizer.recognize_line(image, line)
        for line in detected_lines
        if line.confidence > MIN_LINE_CONFIDENCE
        and line.threshold_index == 0
        and line.height >= MIN_LINE_HEIGHT
    }
    lines = [line for line, result in fast_results.items() if not _is_window_artifact(result.text)]
    blocks = [
        block
        for block in group_lines(lines, crop_text.MIN_NAME_HEIGHT_RATIO)
        if sum(line.character_count for line in block) <= MAX_CHARACTER_COUNT
    ]
    candidates, ppocr_budget = [], MAX_PPOCR_LINES
    for block in sorted(blocks, key=_compute_prominence, reverse=True)[:MAX_TEXT_BLOCKS]:
        results = [
            crop_text.recognize_line(image, line) if index < ppocr_budget else fast_results[line]
            for index, line in enumerate(block)
        ]
        ppocr_budget -= sum(result.is_from_ppocr for result in results)
        legible_results = [
            result
            for result in results
            if crop_text.is_legible(result) and result.confidence_score > MIN_OCR_CONFIDENCE
        ]
        min_confidence = min((min(result.confidences) for result in legible_results), default=0.0)
        # Illegible lines are dropped where possible, as a row of windows may have joined the block.
        sign_lines = [result.line for result in legible_results] or block
        main_line = max(sign_lines, key=lambda line: quads.compute_area(line.quad))
        texts = crop_text.split_by_script(" ".join(result.text for result in legible_results))
        if legible_results or main_line.confidence > MIN_ILLEGIBLE_LINE_CONFIDENCE:
            outline = quads.compute_enclosing_quad([line.quad for line in sign_lines])
            candidates.append(_SignCandidate(main_line, outline, texts, 0.5 + min_confidence))
    return candidates


def _is_window_artifact(text: str) -> bool:
    """Return True if `text` consists mostly of the letters that rows of windows and railings resemble."""
    return not text.isascii() and sum(character in "пшщитнцюun" for character in text) > 0.6 * len(text)


def _compute_prominence(block: TextBlock) -> float:
    return max(line.confidence**2 * line.height * min(line.character_count, 5) for line in block)


def _compute_quality(image: Image, candidate: _SignCandidate) -> float:
    """Multiply the sign's size, confidence and legibility, with a penalty if it reaches the image border."""
    area = quads.compute_area(candidate.outline)
    padded_outline = quads.expand_quad(candidate.outline, 0.04, 0.1)
    is_inside = overlaps.compute_intersection_area(padded_outline, quads.get_image_quad(image)) > 1.25 * area
    quality = min(math.sqrt(area), 150) * candidate.main_region.confidence * candidate.quality_weight
    return quality if is_inside else quality * 0.3


def _extract_crop(image: Image, outline: Quad) -> tuple[Image, Transform]:
    """Return a rectified crop of `outline` with a margin, and the transform from `image` to the crop."""
    width, height = quads.compute_size(outline)
    scale = min(1.5, math.sqrt(CROP_PIXEL_COUNT / (width * height)))
    margin = 0.25 * min(width, height) * scale
    to_crop = quads.fit_affine(outline, quads.make_rectangle(0, 0, width * scale, height * scale) + margin)
    size = math.ceil(width * scale + 2 * margin), math.ceil(height * scale + 2 * margin)
    return np.ascontiguousarray(warps.warp_image(image, to_crop, size)), to_crop
