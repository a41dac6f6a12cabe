"""Synthetic business letters: a logo among distractors (text, signatures, stamps, tables, punch holes)."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
import PIL.Image
from numpy.random import Generator
from PIL import ImageDraw

from storefront.arrays import Array, Box, Image
from storefront.geometry import overlaps, quads, warps
from storefront.synthetic.artwork import Typeface, concatenate_artwork, from_mask, generate_word

PAGE_WIDTH, PAGE_HEIGHT = 1184, 1536  # pixels: US Letter at about 140 dpi

InkMask = Array
"""`(height, width)` uint8 ink coverage: 0 is white paper and 255 is black."""


def render_text_line(text: str, typeface: Typeface, font_size: float) -> InkMask:
    """Return `text` as one line, in the font file of `typeface` with an em of `font_size` pixels."""
    font = typeface.load_font(font_size)
    canvas = PIL.Image.new("L", (int(font.getlength(text)) + 4, int(1.35 * font_size)))
    ImageDraw.Draw(canvas).text((2, font_size), text, 255, font, "ls")
    return np.asarray(canvas)


def generate_handwriting(rng: Generator, height: float) -> InkMask:
    """Return cursive strokes about `height` pixels high, as of a signature or a margin note."""
    point_count = 300
    cycles = np.linspace(0, rng.uniform(3, 14), point_count)

    def sample_smooth_noise(knot_count: int) -> Array:
        knots = rng.normal(0, 1, (knot_count, 1))
        return cv2.resize(knots, (1, point_count), interpolation=cv2.INTER_CUBIC)[:, 0]

    amplitude = height * (
        0.12 + 0.1 * np.abs(sample_smooth_noise(12)) ** 1.5 + rng.uniform(0, 0.5) * np.exp(-cycles)
    )
    phase = 2 * np.pi * cycles + sample_smooth_noise(20)
    y = amplitude * np.sin(phase) + 0.06 * height * sample_smooth_noise(9)
    x = (
        cycles * height * rng.uniform(0.2, 0.45)
        + amplitude * rng.uniform(0.3, 0.9) * np.cos(phase + sample_smooth_noise(14))
        - rng.uniform(0, 0.7) * y
    )
    points = np.column_stack([x - x.min(), y - y.min()]) + 4
    mask = np.zeros(points.max(0).astype(int)[::-1] + 5, np.uint8)
    segments = np.split(points.astype(np.int32), np.sort(rng.integers(20, 280, rng.integers(0, 5))))
    strokes = [segment[:-9] for segment in segments if len(segment) > 10]
    cv2.polylines(mask, strokes, False, (255,), int(rng.choice([1, 1, 2, 2, 3])), cv2.LINE_AA)
    return mask


def rotate_mask(mask: InkMask, degrees: float) -> InkMask:
    """Return `mask` rotated clockwise by `degrees`, on a canvas that holds all of it."""
    rotation = quads.make_rotation(degrees)
    x1, y1, x2, y2 = quads.compute_bounds(quads.project_points(rotation, quads.get_image_quad(mask)))
    size = int(x2 - x1) + 1, int(y2 - y1) + 1
    return warps.warp_image(mask, quads.make_translation(-x1, -y1) @ rotation, size, cv2.BORDER_CONSTANT)


def paste_mask(page: InkMask, mask: InkMask, x: float, y: float) -> Box:
    """Draw `mask` on `page` in place, with its top left corner at `(x, y)`. Return the box drawn on.

    A negative coordinate is clamped to 0, and `mask` is clipped at the right and bottom edges.
    """
    left, top = max(int(x), 0), max(int(y), 0)
    region = page[top : top + mask.shape[0], left : left + mask.shape[1]]
    np.maximum(region, mask[: region.shape[0], : region.shape[1]], out=region)
    return left, top, left + region.shape[1], top + region.shape[0]


def paste_distractor(page: InkMask, mask: InkMask, x: float, y: float, logo_box: Box | None) -> None:
    """Draw `mask` on `page` at `(x, y)` like `paste_mask`, unless it would intersect `logo_box`."""
    quad = quads.get_image_quad(mask) + np.array([x, y])
    if logo_box is None or not overlaps.compute_intersection_area(quad, quads.make_rectangle(*logo_box)):
        paste_mask(page, mask, x, y)


@dataclass(frozen=True)
class TextGenerators:
    """The callbacks that render the text of a page."""

    render_body_line: Callable[[], InkMask]
    """Returns a long line of body text."""
    render_heading: Callable[[float], InkMask]
    """Takes a character height in pixels, and returns a few words."""
    render_note: Callable[[float], InkMask]
    """Takes a height in pixels, and returns handwriting."""

    @staticmethod
    def create_default(rng: Generator) -> "TextGenerators":
        """Return generators that render random words from `rng` in Pillow's bundled font."""

        def generate_text(word_count: int) -> str:
            return " ".join(generate_word(rng, int(rng.integers(1, 4))) for _ in range(word_count))

        return TextGenerators(
            lambda: render_text_line(generate_text(18).capitalize(), Typeface(), 21),
            lambda height: render_text_line(generate_text(2).upper(), Typeface(), 1.4 * height),
            lambda height: generate_handwriting(rng, height),
        )


def generate_page(
    rng: Generator, logo: InkMask | None, text_generators: TextGenerators | None = None
) -> tuple[InkMask, Box | None]:
    """Return a business letter with `logo` in its letterhead, and the logo's box (None without a logo)."""
    generators = text_generators or TextGenerators.create_default(rng)
    page = np.zeros((PAGE_HEIGHT, PAGE_WIDTH), np.uint8)
    logo_box, letterhead_bottom = _draw_letterhead(rng, page, logo, generators)
    body_left, body_bottom = _draw_body(rng, page, generators, letterhead_bottom)
    _draw_signature(rng, page, generators, body_left, body_bottom)
    _draw_annotations(rng, page, generators, logo_box)
    if rng.random() < 0.4:
        _draw_punch_holes(rng, page)
    return page, logo_box


def _draw_letterhead(
    rng: Generator, page: InkMask, logo: InkMask | None, generators: TextGenerators
) -> tuple[Box | None, float]:
    """Draw `logo` and up to five heading lines. Return the logo's box and the letterhead's bottom y."""
    logo_box, is_text_beside_logo = None, rng.random() < 0.45
    x = rng.choice([rng.uniform(40, 200), PAGE_WIDTH / 2 - 70, rng.uniform(40, 900)])
    bottom = y = rng.uniform(15, 150)
    if logo is not None:
        logo_box = paste_mask(page, logo, min(x, PAGE_WIDTH - logo.shape[1] - 20), y)
        left, _, right, bottom = logo_box
        if is_text_beside_logo:
            x, y = right + rng.uniform(6, 50), y + rng.uniform(0, 0.5) * len(logo)
        else:
            x, y = (left + right) / 2, bottom + rng.uniform(3, 40)
    text_height = rng.uniform(11, 32) if rng.random() < 0.75 else rng.uniform(32, 50)
    for row in range(rng.integers(0, 6)):
        if row and rng.random() < 0.5:
            text_height = rng.uniform(7, 12)
        line = generators.render_heading(text_height)
        *_, line_bottom = paste_mask(page, line, x if is_text_beside_logo else x - line.shape[1] / 2, y)
        y = line_bottom + rng.uniform(1, 8)
    bottom = max(bottom, y)
    if rng.random() < 0.3:  # a horizontal rule
        rule_left, rule_y = int(rng.uniform(40, 300)), int(bottom + 15)
        cv2.line(page, (rule_left, rule_y), (PAGE_WIDTH - 80, rule_y), (255,), int(rng.integers(1, 9)))
    return logo_box, bottom


def _draw_body(rng: Generator, page: InkMask, generators: TextGenerators, top: float) -> tuple[float, float]:
    """Draw paragraphs, short lines and tables below `top`. Return their left x and bottom y."""
    left, y = rng.uniform(90, 220), top + rng.uniform(20, 120)
    width = PAGE_WIDTH - left - rng.uniform(80, 200)
    line_pitch, end_y = rng.uniform(22, 34), rng.uniform(700, 1400)
    while y < end_y:
        row_count, selector = int(rng.integers(1, 8)), rng.random()
        is_table, is_paragraph = selector < 0.1, selector > 0.4
        if is_table:
            _draw_table(rng, page, generators, left, y, width, row_count + 1, line_pitch * 1.3)
        else:
            for row in range(row_count):
                is_full_line = is_paragraph and row < row_count - 1
                fraction = rng.uniform(0.9, 1) if is_full_line else rng.uniform(0.1, 0.5)
                line = generators.render_body_line()[:, : int(width * fraction)]
                paste_mask(page, line, left, y + row * line_pitch)
        y += (row_count + rng.integers(1, 3)) * line_pitch * (1.4 if is_table else 1)
    return left, y


def _draw_table(
    rng: Generator,
    page: InkMask,
    generators: TextGenerators,
    left: float,
    top: float,
    width: float,
    row_count: int,
    row_height: float,
) -> None:
    column_edges = np.linspace(left, left + width, rng.integers(3, 8))
    for row in range(row_count):
        y1, y2 = top + row * row_height, top + (row + 1) * row_height
        for x1, x2 in pairwise(column_edges):
            cv2.rectangle(page, (int(x1), int(y1)), (int(x2), int(y2)), (255,), 2)
            line = generators.render_body_line()[:, : int((x2 - x1) * rng.uniform(0.2, 0.8))]
            paste_mask(page, line, x1 + 6, y1 + 2)


def _draw_signature(rng: Generator, page: InkMask, generators: TextGenerators, left: float, y: float) -> None:
    x = rng.uniform(left, 700)
    paste_mask(page, rotate_mask(generators.render_note(rng.uniform(40, 100)), rng.normal(-3, 5)), x, y)
    paste_mask(page, generators.render_body_line()[:, :220], x, y + rng.uniform(40, 90))


def _draw_annotations(
    rng: Generator, page: InkMask, generators: TextGenerators, logo_box: Box | None
) -> None:
    """Draw up to four handwritten notes and stamps outside `logo_box`."""
    for _ in range(rng.integers(0, 5)):
        if rng.random() < 0.6:
            annotation = rotate_mask(generators.render_note(rng.uniform(25, 80)), rng.normal(-8, 12))
        else:
            annotation = _generate_stamp(rng, generators)
        x = rng.uniform(0, PAGE_WIDTH - 200)
        y = rng.uniform(0, 300 if rng.random() < 0.5 else PAGE_HEIGHT - 100)
        paste_distractor(page, annotation, x, y, logo_box)


def _generate_stamp(rng: Generator, generators: TextGenerators) -> InkMask:
    """Return one to four rotated text lines, sometimes inside a rectangle or a circle."""
    lines = []
    for _ in range(rng.integers(1, 5)):
        heading = generators.render_heading(rng.uniform(11, 24 if rng.random() < 0.8 else 42))
        lines.append(from_mask(heading[:, : rng.integers(110, 330)]))
    text = concatenate_artwork(lines, vertical=True, gap=int(rng.integers(5, 18)))
    mask = cv2.copyMakeBorder(text.pixels[..., 3], 12, 12, 12, 12, cv2.BORDER_CONSTANT)
    height, width = mask.shape
    if rng.random() < 0.45:
        cv2.rectangle(mask, (2, 2), (width - 3, height - 3), (255,), int(rng.integers(1, 4)))
    elif rng.random() < 0.3:
        radius = int(np.hypot(height, width) / 2) + 3
        pad_y, pad_x = radius - height // 2 + 3, radius - width // 2 + 3
        mask = cv2.copyMakeBorder(mask, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_CONSTANT)
        cv2.circle(mask, (radius + 3, radius + 3), radius - 2, (255,), int(rng.integers(2, 7)))
        mask = warps.resize_image(mask, min(1, 75 / radius))
    return rotate_mask(mask, rng.choice([rng.normal(0, 3), rng.normal(0, 20), rng.normal(0, 20), 90]))


def _draw_punch_holes(rng: Generator, page: InkMask) -> None:
    """Draw two holes along the top edge, or three along the left edge."""
    is_at_top, margin, radius = rng.random() < 0.5, int(rng.uniform(30, 70)), int(rng.uniform(14, 26))
    for fraction in np.array([0.38, 0.62] if is_at_top else [0.11, 0.5, 0.89]) + rng.normal(0, 0.01):
        center = (int(fraction * PAGE_WIDTH), margin) if is_at_top else (margin, int(fraction * PAGE_HEIGHT))
        cv2.circle(page, center, radius, (255,), int(rng.choice([cv2.FILLED, cv2.FILLED, 2])))


def simulate_scan(page: InkMask, rng: Generator) -> Image:
    """Return `page` as a black-on-white bilevel scan. Blur and noise thicken or break its strokes."""
    height, width = page.shape
    noise = cv2.resize(rng.integers(0, 256, (height // 2, width // 2), np.uint8), (width, height))
    fading = cv2.resize(rng.integers(0, 50, (6, 5), np.uint8), (width, height))
    noise_gain = rng.uniform(0.05, 0.6)
    faded = cv2.subtract(cv2.GaussianBlur(page, (0, 0), rng.uniform(0.4, 1.0)), fading)
    noisy = cv2.addWeighted(faded, 1, noise, noise_gain, -128 * noise_gain)
    return cv2.threshold(noisy, rng.uniform(45, 135), 255, cv2.THRESH_BINARY_INV)[1]
