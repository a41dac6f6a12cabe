"""The surprisal of street text under a unigram model of common words."""

import zlib
from functools import lru_cache

import numpy as np

from storefront.ocr.normalization import is_chinese, split_words
from storefront.runtime import models


def hash_word(word: str) -> int:
    """Return the key of the normalized `word` in `word_frequencies.npz`."""
    return zlib.crc32(word.encode())


@lru_cache(16384)
def get_word_surprisal(word: str) -> float | None:
    """Return `-ln(frequency)` of the normalized `word`, or None if it is not a common word."""
    table, key = models.load_arrays("word_frequencies"), np.uint32(hash_word(word))
    row = min(int(table["keys"].searchsorted(key)), len(table["keys"]) - 1)
    return float(table["surprises"][row]) if table["keys"][row] == key else None


@lru_cache(16384)
def compute_word_surprisal(word: str) -> float:
    """Return the surprisal of the normalized `word`. An unknown word costs a constant and each character."""
    unknown_cost, latin_cost, chinese_cost = models.load_arrays("word_frequencies")["unknown"].tolist()
    character_costs = (chinese_cost if is_chinese(character) else latin_cost for character in word)
    return get_word_surprisal(word) or unknown_cost + sum(character_costs)


@lru_cache(4096)
def compute_text_surprisal(text: str) -> tuple[float, float]:
    """Return the surprisal of `text` in nats, and the fraction of its characters that are in common words."""
    words = split_words(text)
    common_length = sum(len(word) for word in words if get_word_surprisal(word) is not None)
    return sum(map(compute_word_surprisal, words)), common_length / max(sum(map(len, words)), 1)
