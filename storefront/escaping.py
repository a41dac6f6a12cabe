"""Escaping of user-supplied text for terminals, tables, JSON, CSV cells and file names."""

import json
import re

# C0 and C1 controls, line and paragraph separators, Unicode's Bidi_Control characters, and surrogates. The
# joiners U+200C and U+200D are excluded, because Persian, Indic scripts and emoji require them.
_CONTROL_CHARACTERS = r"\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_CONTROL_PATTERN = re.compile(f"[{_CONTROL_CHARACTERS}]")
_INVALID_FILE_NAME_PATTERN = re.compile(rf'[{_CONTROL_CHARACTERS}<>:"/\\|?*]+')
_WINDOWS_DEVICE_PATTERN = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]) *(\.|$)", re.IGNORECASE)
_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")
MAX_FILE_STEM_BYTES = 150


def escape_control_characters(value: object) -> str:
    r"""Return `value` as text that cannot move the cursor, start a line or reorder the text around it.

    Each control or bidi character becomes its Python escape sequence, such as `\n` or `\u202e`.
    """
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], str(value))


def serialize_json(value: object) -> str:
    """Return `value` as one line of JSON. Only control and bidi characters are escaped, losslessly."""
    text = json.dumps(value, ensure_ascii=False)
    return _CONTROL_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def format_csv_cell(value: object) -> str:
    """Return the text of a CSV cell: empty for None, and JSON for a number, boolean, list or dictionary.

    In a string, control characters are escaped, and a spreadsheet formula gets a leading apostrophe.
    """
    if not isinstance(value, str):
        return "" if value is None else serialize_json(value)
    text = escape_control_characters(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def sanitize_file_stem(text: str) -> str:
    """Return `text` as a file name that is valid on Linux, macOS and Windows, and is not hidden.

    Control, bidi and reserved characters become `_`. The result is truncated to `MAX_FILE_STEM_BYTES`.
    """
    stem = _INVALID_FILE_NAME_PATTERN.sub("_", text).strip(". ")
    if _WINDOWS_DEVICE_PATTERN.match(stem):
        stem = f"_{stem}"
    return stem.encode()[:MAX_FILE_STEM_BYTES].decode(errors="ignore").rstrip(". ") or "_"
