"""Text normalization: characters that signs do not distinguish map to one symbol."""

import re
import unicodedata
from functools import cache

MAX_TEXT_LENGTH = 64  # characters after normalization
FIRST_CHINESE_CODE_POINT = 0x2E80
# The last thirteen are Cyrillic homoglyphs of Latin letters and a digit. NFKD decomposes none of these.
_HOMOGLYPHS = str.maketrans("01l$ıłøđðßœæавекмнорстухз", "oiisiioddsoaabekmhopctyx3")
_HOMOGLYPHS |= str.maketrans("ーロカニエタトハ", "一口力二工夕卜八")  # katakana homoglyphs of kanji
DIGRAPHS = {"ß": "ss", "ä": "ae", "ö": "oe", "ü": "ue", "œ": "oe", "æ": "ae", "ø": "oe", "å": "aa"}
"""Lower-case letters that signs also spell with two."""
_DIGRAPH_TABLE = str.maketrans(
    DIGRAPHS | {key.upper(): value for key, value in DIGRAPHS.items() if key != "ß"}
)
_CONJUNCTION_PATTERN = re.compile(r"(?<=\w) *& *(?=\w)|(?<=\w) and (?=\w)", re.IGNORECASE)


@cache
def normalize_character(character: str) -> str:
    """Return `character` with case, accents and homoglyphs (O and 0) folded, or "" for punctuation."""
    if is_chinese(character) and ord(character) < 0xFF00:
        base = character
    else:
        base = unicodedata.normalize("NFKD", character)[0]
    return base.lower()[0].translate(_HOMOGLYPHS) if base.isalnum() or base == "&" else ""


def is_chinese(character: str) -> bool:
    """Return True if `character` is in or above the CJK blocks of Unicode."""
    return ord(character) >= FIRST_CHINESE_CODE_POINT


def normalize_text(text: str) -> str:
    """Return up to `MAX_TEXT_LENGTH` normalized characters of `text`, without spaces or punctuation."""
    return text[: 4 * MAX_TEXT_LENGTH].translate(_NORMALIZATION_TABLE)[:MAX_TEXT_LENGTH]


def split_words(text: str) -> list[str]:
    """Return the normalized words of `text`. An apostrophe does not separate words."""
    characters = (normalize_character(character) or ("" if character in "'’" else " ") for character in text)
    return "".join(characters).split()


def list_spelling_variants(text: str) -> list[str]:
    """Return `text`, then its distinct spellings with `DIGRAPHS`, and with "&" or "and"."""
    if text.isascii() and not _CONJUNCTION_PATTERN.search(text):
        return [text]
    variants: dict[str, str] = {}
    for spelling in (text, unicodedata.normalize("NFC", text).translate(_DIGRAPH_TABLE)):
        for variant in (spelling, *(_CONJUNCTION_PATTERN.sub(word, spelling) for word in (" & ", " and "))):
            variants.setdefault(normalize_text(variant), variant)
    return list(variants.values())


class _NormalizationTable(dict[int, str]):
    """A lazily filled table for `str.translate`."""

    def __missing__(self, code_point: int) -> str:
        return self.setdefault(code_point, normalize_character(chr(code_point)))


_NORMALIZATION_TABLE = _NormalizationTable()
