"""Classification of a text's words: generic ones, as `vocabulary.yaml` lists them, and distinctive ones."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain

import yaml
from rapidfuzz import fuzz, process

from storefront.ocr.normalization import is_chinese, normalize_text, split_words

DISTINCTIVE = "distinctive"  # the class of a word that `vocabulary.yaml` does not list
CHINESE_CHARACTER_LENGTH = 2  # in Latin letters
# A word of at least this length may be misread, truncated or joined to another. A shorter one must be exact.
MIN_FUZZY_LENGTH = 5
MIN_FUZZY_RATIO = 82  # out of 100
_FUZZY_CLASSES = ("watermark", "trade", "notice")
# A token with no letters other than a unit, such as 20%, $5, 9am or 24h. A name may be a short number.
_NUMBER_PATTERN = re.compile(r"(?<!\w)\d+(?:[ap]m|h|hrs?|th|st|nd|rd)?(?!\w)", re.IGNORECASE)


@dataclass(frozen=True)
class TextProfile:
    """The length of a text in each word class, in letters."""

    class_lengths: Counter[str]
    distinctive_text: str
    """The normalized characters of the distinctive words."""

    @property
    def length(self) -> int:
        return self.class_lengths.total()

    @property
    def distinctive_length(self) -> int:
        return self.class_lengths[DISTINCTIVE]

    @property
    def is_watermark(self) -> bool:
        """Whether the text names a stock photo agency."""
        return self.class_lengths["watermark"] > 0

    @property
    def is_generic(self) -> bool:
        """Whether the text cannot identify a shop, as "PHARMACY", "Open 24 hours" and watermarks cannot."""
        return self.is_watermark or self.distinctive_length < 2

    def get_fraction(self, word_class: str) -> float:
        """Return the fraction of the text's length that is in `word_class`."""
        return self.class_lengths[word_class] / max(self.length, 1)


@lru_cache(4096)
def profile_text(text: str) -> TextProfile:
    """Return the lengths of `text` in the classes of `vocabulary.yaml`, "number" and `DISTINCTIVE`."""
    class_lengths = Counter(number=sum(map(len, _NUMBER_PATTERN.findall(text))))
    words = split_words(_NUMBER_PATTERN.sub(" ", text))
    # Letter spacing splits a word, as in "P H A R M A C Y" or "SUPER MARKET".
    if "".join(words) in _load_word_classes():
        words = ["".join(words)]
    portions = [portion for word in words for portion in _classify_word(word)]
    for portion, word_class in portions:
        class_lengths[word_class] += _compute_length(portion)
    distinctive_text = "".join(portion for portion, word_class in portions if word_class == DISTINCTIVE)
    return TextProfile(class_lengths, distinctive_text)


@lru_cache(4096)
def compute_generic_similarity(text: str) -> float:
    """Return the highest similarity, from 0 to 1, of the entire `text` to a long generic word."""
    match = process.extractOne(normalize_text(text), _list_fuzzy_words(), scorer=fuzz.ratio)
    return match[1] / 100 if match else 0.0


def _compute_length(word: str) -> int:
    return sum(CHINESE_CHARACTER_LENGTH if is_chinese(character) else 1 for character in word)


@lru_cache(16384)
def _classify_word(word: str) -> tuple[tuple[str, str], ...]:
    """Return each portion of the normalized `word` with its class. It may consist of several joined words."""
    word_classes = _load_word_classes()
    if word in word_classes:
        return ((word, word_classes[word]),)
    if _compute_length(word) < MIN_FUZZY_LENGTH:
        return ((word, DISTINCTIVE),)
    if similar_word := _find_similar_word(word):
        return ((word, word_classes[similar_word]),)
    for listed_word in _list_fuzzy_words():
        # A Latin word must be at one end: in the middle of a name it is a coincidence.
        start, match, end = word.partition(listed_word)
        if match and (is_chinese(match[0]) or not (start and end)):
            portions = [portion for portion in (start, match, end) if _compute_length(portion) > 1]
            classified = tuple(chain.from_iterable(map(_classify_word, portions)))
            # "Gettysburg" is no watermark, but "alamystockphoto" is.
            if not {"watermark", DISTINCTIVE} <= {word_class for _, word_class in classified}:
                return classified
    return ((word, DISTINCTIVE),)


def _find_similar_word(word: str) -> str | None:
    """Return the listed word of which `word` is a misreading or the greater part, if there is one."""
    match = process.extractOne(word, _list_fuzzy_words(), scorer=fuzz.ratio, score_cutoff=MIN_FUZZY_RATIO)
    if not match or len(word) > len(match[0]) + 1 or is_chinese(word[0]):
        return None
    # A short word is one edit from many names, such as "Baker" or "Alamo", so it must be a substring.
    return match[0] if len(word) > MIN_FUZZY_LENGTH + 1 or word in match[0][1:] else None


@cache
def _load_word_classes() -> dict[str, str]:
    """Return the class of each normalized word of `vocabulary.yaml`."""
    words_by_class = yaml.safe_load((files(__package__) / "vocabulary.yaml").read_text(encoding="utf-8"))
    return {
        normalize_text(word): word_class
        for word_class, words in words_by_class.items()
        for word in words.split()
    }


@cache
def _list_fuzzy_words() -> list[str]:
    """Return the Chinese words and the long words of `_FUZZY_CLASSES`, longest first."""
    words = (
        word
        for word, word_class in _load_word_classes().items()
        if word_class in _FUZZY_CLASSES and (len(word) >= MIN_FUZZY_LENGTH or is_chinese(word[0]))
    )
    return sorted(words, key=len, reverse=True)
