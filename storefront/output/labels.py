"""Render text labels with a system font that covers their characters."""

import logging
from functools import cache, lru_cache

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from storefront.arrays import Image
from storefront.escaping import escape_control_characters

Color = tuple[int, int, int]
"""Blue, green and red, from 0 to 255."""

MAX_LABEL_LENGTH = 80  # characters
# Substrings of font file paths, in order of preference.
_PREFERRED_FONTS = (
    "notosanscjk-regular",
    "dejavusans.",
    "notosans-regular",
    "arial.",
    "msyh",
    "pingfang",
    "sans",
)

log = logging.getLogger("storefront")


@lru_cache(512)
def render_label(text: str, height: int, background: Color) -> Image:
    """Return a BGR image, `height` pixels high, of `text` in black on `background`."""
    text = escape_control_characters(" ".join(text.split()))[:MAX_LABEL_LENGTH]
    font_path = find_font(frozenset(text) - set(map(chr, range(128))))
    font_size = 0.72 * height
    font = ImageFont.truetype(font_path, font_size) if font_path else ImageFont.load_default(font_size)
    label = PIL.Image.new("RGB", (int(font.getlength(text) + 0.5 * height), height), background)
    ImageDraw.Draw(label).text((0.25 * height, 0.76 * height), text, (0, 0, 0), font, "ls")
    return np.asarray(label)


@lru_cache(512)
def find_font(characters: frozenset[str]) -> str | None:
    """Return the path of a system font that covers `characters`, Latin letters and digits.

    Return None if `characters` is empty or no font covers them. The latter logs a warning, once.
    """
    if not characters:
        return None
    required = {ord(character) for character in characters | {"A", "0"}}
    font_path = next((path for path in _list_system_fonts() if required <= _read_code_points(path)), None)
    if font_path is None:
        _warn_missing_font()
    return font_path


@cache
def _warn_missing_font() -> None:
    log.warning(
        "No installed font covers all characters of a label, so some are drawn as boxes. "
        "Install the Noto fonts."
    )


@cache
def _list_system_fonts() -> list[str]:
    from find_system_fonts_filename import FindSystemFontsFilenameException, get_system_fonts_filename

    try:
        paths = sorted(get_system_fonts_filename())
    except FindSystemFontsFilenameException:  # fontconfig is not installed
        return []
    return sorted(paths, key=lambda path: [name not in path.lower() for name in _PREFERRED_FONTS])


@lru_cache(16)
def _read_code_points(font_path: str) -> frozenset[int]:
    from fontTools.ttLib import TTFont, TTLibError

    logging.getLogger("fontTools").setLevel(logging.ERROR)
    try:
        with TTFont(font_path, fontNumber=0, lazy=True) as font:
            # Use indices as glyph names: parsing the real names takes about a second.
            font.setGlyphOrder([str(index) for index in range(font["maxp"].numGlyphs)])
            return frozenset(font.getBestCmap() or ())
    except (TTLibError, OSError, KeyError):
        return frozenset()
