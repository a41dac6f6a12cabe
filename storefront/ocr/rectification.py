"""Rectification of a text line to a horizontal strip, the input of a text recognizer."""

import numpy as np

from storefront.arrays import Image
from storefront.detection.text_lines import TextLine
from storefront.geometry import quads, warps

STRIP_HEIGHT = 32  # pixels: the input height of `text_recognizer.onnx`
COLUMN_STRIDE = 4  # strip pixels per output column of `text_recognizer.onnx`
CHARACTER_WIDTH = 14  # pixels per character at `STRIP_HEIGHT`, whatever its width on the sign
HORIZONTAL_MARGIN = 0.7  # at each end, in character widths
VERTICAL_MARGIN = 0.17  # above and below, in line heights
MAX_CHARACTER_COUNT = 60  # a longer line is compressed to this width


def clamp_character_count(line: TextLine) -> float:
    """Return the character count of `line`, clamped to the range from 1.5 to `MAX_CHARACTER_COUNT`."""
    return min(max(line.character_count, 1.5), MAX_CHARACTER_COUNT)


def rectify_line(
    image: Image, line: TextLine, height: int, width_scale: float = 1.0, margin: float = HORIZONTAL_MARGIN
) -> tuple[Image, float]:
    """Return the strip of `line` in `image`, and its margin at each end as a fraction of the line's length.

    The strip is `height` pixels high and stretched by `width_scale`. `margin` is in character widths.
    """
    character_count = clamp_character_count(line)
    padded_count = character_count + 2 * margin
    width = 8 * round(padded_count * CHARACTER_WIDTH * width_scale * height / STRIP_HEIGHT / 8)
    margin_x, margin_y = width * margin / padded_count, height * VERTICAL_MARGIN / (1 + 2 * VERTICAL_MARGIN)
    if line.curve:
        columns = (np.arange(width) + 0.5 - margin_x) / (width - 2 * margin_x)
        rows = (np.arange(height) + 0.5 - margin_y) / (height - 2 * margin_y)
        strip = warps.sample_grid(image, line.curve.interpolate_points(columns, rows), height / line.height)
        return strip, margin / character_count
    target_quad = quads.make_rectangle(margin_x, margin_y, width - margin_x, height - margin_y)
    strip = warps.warp_image(image, quads.compute_homography(line.quad, target_quad), (width, height))
    return strip, margin / character_count
