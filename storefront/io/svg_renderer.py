"""SVG rasterization with resvg, which executes no scripts and has no network access.

This module runs only in a child process: see `svg.py`.
"""

import io
import os
import tempfile
from pathlib import Path

import PIL.Image
import PIL.ImageFont
import resvg_py

from storefront.io.svg_document import SvgNormalizer

TARGET_SIDE = 800  # pixels; the longer side of the rendered content
MAX_CANVAS_SIDE = 4000  # pixels; limits the upscaling of a large canvas with small content
MARGIN_FRACTION = 0.03  # of the longer side of the content


def rasterize_svg(data: bytes, max_pixels: int) -> tuple[PIL.Image.Image, list[str]]:
    """Return the document `data` as an RGBA image that is trimmed to its content, and a list of warnings."""
    PIL.Image.MAX_IMAGE_PIXELS = None  # The normalizer applies `max_pixels`, and reads only headers.
    normalizer = SvgNormalizer(max_pixels)
    document = normalizer.normalize_document(data)
    image = _render_document(document, TARGET_SIDE, normalizer.has_text)
    content_side = max(_trim_to_content(image).size)
    if content_side < TARGET_SIDE / 2:
        canvas_side = min(MAX_CANVAS_SIDE, TARGET_SIDE * TARGET_SIDE // content_side)
        image = _render_document(document, canvas_side, normalizer.has_text)
    warnings = []
    if urls := normalizer.missing_urls:
        warnings.append(f"rendered without {urls[0][:200]}, as no other file or URL is loaded. Embed it.")
    if colors := normalizer.invalid_colors:
        warnings.append(f"rendered without the unreadable color {colors[0][:200]}. Write it as #RRGGBB.")
    return _trim_to_content(image), warnings


def _render_document(document: str, canvas_side: int, has_text: bool) -> PIL.Image.Image:
    with tempfile.TemporaryDirectory() as directory:
        # resvg omits text whose font is not installed, so Pillow's bundled font is the fallback.
        fallback_font = PIL.ImageFont.load_default(10)
        assert isinstance(fallback_font, PIL.ImageFont.FreeTypeFont)
        (font_file := Path(directory, "font.ttf")).write_bytes(fallback_font.font_bytes)
        family = fallback_font.getname()[0]
        png = resvg_py.svg_to_bytes(
            document,
            width=canvas_side,
            height=canvas_side,
            dpi=96,
            resources_dir=os.devnull,  # No relative path can be opened under it.
            skip_system_fonts=not has_text,
            font_files=[str(font_file)],
            font_family=family,
            serif_family=family,
            sans_serif_family=family,
        )
    return PIL.Image.open(io.BytesIO(png)).convert("RGBA")


def _trim_to_content(image: PIL.Image.Image) -> PIL.Image.Image:
    if (box := image.getchannel("A").getbbox()) is None:
        raise ValueError("it has no visible content. Export it again with its images embedded, or as PNG")
    left, top, right, bottom = box
    if box == (0, 0, *image.size) and image.getchannel("A").getextrema()[0] == 255:
        return image  # It has an opaque background, so no margin is added.
    margin = round(MARGIN_FRACTION * max(right - left, bottom - top))
    return image.crop((left - margin, top - margin, right + margin, bottom + margin))
