"""Normalization and validation of brand names, and their conversion to directory names."""

import itertools
import re
import unicodedata

from storefront.errors import UsageError
from storefront.escaping import escape_control_characters, sanitize_file_stem
from storefront.io.file_discovery import is_system_file

FALSE_ALARM_DIRECTORY = "_not"
MAX_NAME_LENGTH = 200  # characters
_COLOR_CODE_PATTERN = re.compile(r"\x1b\[[0-9;]*m")  # in text that was copied from a terminal
_UNDECODABLE_BYTE_PATTERN = re.compile("[\udc80-\udcff]")  # from the `surrogateescape` error handler


def normalize_brand_name(text: str) -> str:
    """Return `text` stripped, in Unicode NFC, and without control and bidi characters.

    Undecodable file name bytes are escaped. NFC is needed because macOS stores file names with decomposed
    accents, and other systems do not.
    """
    if text.isascii() and text.isprintable():
        return text.strip()
    escaped_text = _UNDECODABLE_BYTE_PATTERN.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)
    return unicodedata.normalize("NFC", _remove_invisible_characters(escaped_text)).strip()


def _remove_invisible_characters(text: str) -> str:
    """Remove control, bidi and zero-width space characters. A tab or a line break becomes a space."""
    if text.isprintable():
        return text
    return "".join(
        character if _is_visible(character) else " " * character.isspace()
        for character in _COLOR_CODE_PATTERN.sub("", text).replace("\r\n", "\n")
    )


def _is_visible(character: str) -> bool:
    return character not in "\ufeff\u200b" and escape_control_characters(character) == character


def is_valid_brand_name(name: str) -> bool:
    """Return False if the normalized `name` is empty, too long or reserved."""
    return 0 < len(name) <= MAX_NAME_LENGTH and name.lower() != FALSE_ALARM_DIRECTORY


def validate_brand_name(text: str, error_prefix: str = "") -> str:
    """Return `text` normalized. Raise `UsageError` if it is empty, too long or reserved."""
    name = normalize_brand_name(text)
    if not is_valid_brand_name(name):
        raise UsageError(
            f"{error_prefix}A brand's name must have 1 to {MAX_NAME_LENGTH} characters, "
            f"and must not be {FALSE_ALARM_DIRECTORY}."
        )
    return name


def compute_brand_key(brand: str) -> str:
    """Return the key that identifies `brand` regardless of case, spacing and apostrophe style."""
    brand = _remove_invisible_characters(brand)  # earlier releases stored them
    return " ".join(unicodedata.normalize("NFKC", brand).casefold().replace("’", "'").split())


def allocate_directory_name(brand: str, used_keys: set[str]) -> str:
    """Return a directory name for `brand` whose brand key is not in `used_keys`, and add that key to it.

    The name is valid on every file system, and is not one that `build_db` skips.
    """
    name = sanitize_file_stem(normalize_brand_name(brand))
    if name.lower() == FALSE_ALARM_DIRECTORY or is_system_file(name):
        name = f"_{name}_"
    candidates = (f"{name} {number}" if number > 1 else name for number in itertools.count(1))
    name = next(candidate for candidate in candidates if compute_brand_key(candidate) not in used_keys)
    used_keys.add(compute_brand_key(name))
    return name
