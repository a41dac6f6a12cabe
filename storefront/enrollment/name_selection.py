"""Selecting a brand's lexicon entries from its name, its given spellings and the text on its crops."""

import re
from difflib import SequenceMatcher

import numpy as np

from storefront.enrollment.crop_text import split_by_script
from storefront.geometry import quads
from storefront.items import QuadPoints
from storefront.ocr.normalization import list_spelling_variants, normalize_text
from storefront.recognition.gallery import BrandName, CropMetadata, CropText

MIN_WORD_ASPECT = 2  # width / height above which a region may be a word
MIN_SIMILARITY = 0.6  # of a crop's text to a name, from which it is an occurrence of that name
# The names that cameras, operating systems and `discover` give, and those that people type for want of one.
PLACEHOLDER_PATTERN = re.compile(
    r"(logo|brand|shop|store|sign|crop|image|img|photo|pic|picture|pxl|dsc[nf]?|screenshot|group|class|test"
    r"|sample|untitled|unknown|unread sign|(new|untitled) folder)?s?([\W_]*\d+)*[\W_]*",
    re.IGNORECASE,
)

type Occurrence = tuple[int, QuadPoints]


def select_names(
    brand_index: int, brand_name: str | None, crops: dict[int, CropMetadata], user_texts: list[str]
) -> list[BrandName]:
    """Return a brand's lexicon entries. `crops` is keyed by crop index.

    `user_texts` get confidence 1, and so does the `brand_name` of a brand with crops, unless it is None or a
    placeholder that no crop shows. The confidence of a text that was read on the crops grows with the number
    of crops that show it, because a text on one crop may be a neighboring sign or an OCR error.
    """
    groups = _group_crop_texts(crops)
    names = _select_crop_names(brand_index, groups, len(crops))
    brand_texts = split_by_script(brand_name) if brand_name and crops else []
    if PLACEHOLDER_PATTERN.fullmatch(brand_name or ""):
        brand_texts = [text for text in brand_texts if normalize_text(text) in groups]
    for text in brand_texts + [text for user_text in user_texts for text in split_by_script(user_text)]:
        key = normalize_text(text)
        similar_keys = [
            other_key
            for other_key in groups
            if len(other_key) <= len(key) + 1
            and SequenceMatcher(None, key, other_key).ratio() >= MIN_SIMILARITY
        ]
        occurrences = [
            (crop_index, crop_text.quad)
            for similar_key in similar_keys
            for crop_index, crop_text in groups[similar_key]
        ]
        for similar_key in similar_keys:
            # A similar text is an OCR error, unless several crops show it and none shows the exact name.
            is_ocr_error = len(groups[similar_key]) == 1 or key in groups
            if is_ocr_error and abs(len(similar_key) - len(key)) <= 1:
                names.pop(similar_key, None)
        for variant in list_spelling_variants(text):
            names[normalize_text(variant)] = BrandName(
                brand_index, variant, 1.0, occurrences or _find_unread_words(crops)
            )
    return list(names.values())


def _group_crop_texts(crops: dict[int, CropMetadata]) -> dict[str, list[tuple[int, CropText]]]:
    """Return the `(crop index, text)` pairs by normalized text, the most confident first."""
    pairs = [(crop_index, text) for crop_index, metadata in crops.items() for text in metadata.texts]
    groups: dict[str, list[tuple[int, CropText]]] = {}
    for crop_index, crop_text in sorted(pairs, key=lambda pair: -pair[1].confidence):
        groups.setdefault(normalize_text(crop_text.text), []).append((crop_index, crop_text))
    return groups


def _select_crop_names(
    brand_index: int, groups: dict[str, list[tuple[int, CropText]]], crop_count: int
) -> dict[str, BrandName]:
    names = {}
    for key, group in groups.items():
        if len(group) == 1 and any(key in other_key for other_key in groups if other_key != key):
            continue  # a substring of the name, from a truncated crop
        support = min(2 * len(group) / min(crop_count, 4), 1) ** 2
        _, best_text = group[0]
        occurrences = [(crop_index, crop_text.quad) for crop_index, crop_text in group]
        confidence = round(best_text.confidence * support, 3)
        names[key] = BrandName(brand_index, best_text.text, confidence, occurrences)
    return names


def _find_unread_words(crops: dict[int, CropMetadata]) -> list[Occurrence]:
    """Return the widest word-shaped region of each crop on which no text was read.

    It may show the name in characters too blurred or stylized for OCR.
    """
    occurrences = []
    for crop_index, metadata in crops.items():
        sizes = ((quads.compute_size(np.array(quad)), quad) for quad in metadata.region_quads)
        wide_regions = [(width, quad) for (width, height), quad in sizes if width > MIN_WORD_ASPECT * height]
        if wide_regions and not metadata.texts:
            occurrences.append((crop_index, max(wide_regions)[1]))
    return occurrences
