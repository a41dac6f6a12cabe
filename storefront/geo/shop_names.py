"""Comparison of shop names that OCR may read slightly differently each time."""

from functools import lru_cache

from rapidfuzz.distance import Levenshtein

from storefront.ocr.normalization import normalize_text, split_words

# All in normalized characters.
MIN_FUZZY_LENGTH = 5  # shorter names must be equal
CHARACTERS_PER_EDIT = 4  # of the words that differ
MIN_PARTIAL_LENGTH = 5  # of a name that is contained in the other
MIN_PARTIAL_FRACTION = 0.7  # of the other name, unless it starts with the same words


@lru_cache(1 << 16)
def normalize_name(name: str) -> str:
    """Return `name` without case, accents, spaces and punctuation, unless nothing would remain."""
    return normalize_text(name) or name


@lru_cache(1 << 16)
def _split_name(name: str) -> tuple[str, ...]:
    return tuple(split_words(name))


def is_similar_name(first: str, second: str) -> bool:
    """Return True if both may be readings of one sign: equal but for a few characters, or one is a part."""
    shorter, longer = sorted(map(normalize_name, (first, second)), key=len)
    if shorter == longer:
        return True
    if Levenshtein.distance(shorter, longer) > max(len(longer) // CHARACTERS_PER_EDIT, 1):
        return _is_partial_name(first, second) or _is_partial_name(second, first)
    # Shared words are no evidence: "Ali Supermarket" is not a misreading of "Ace Supermarket".
    first_words, second_words = _split_name(first), _split_name(second)
    first_rest = "".join(word for word in first_words if word not in second_words)
    second_rest = "".join(word for word in second_words if word not in first_words)
    max_edit_count = max(max(len(first_rest), len(second_rest)) // CHARACTERS_PER_EDIT, 1)
    is_misread = (
        len(longer) >= MIN_FUZZY_LENGTH
        and Levenshtein.distance(first_rest, second_rest) <= max_edit_count
        and (len(first_rest), len(second_rest)) != (1, 1)  # "Studio 5" and "Studio 6"
    )
    return is_misread or _is_partial_name(first, second) or _is_partial_name(second, first)


def _is_partial_name(part: str, name: str) -> bool:
    """Return True if `part` is the first words of `name`, or most of it with one end cut off."""
    normalized_part, normalized_name = normalize_name(part), normalize_name(name)
    if len(normalized_part) < MIN_PARTIAL_LENGTH or normalized_part not in normalized_name:
        return False
    part_words = _split_name(part)
    return part_words == _split_name(name)[: len(part_words)] or len(
        normalized_part
    ) > MIN_PARTIAL_FRACTION * len(normalized_name)
