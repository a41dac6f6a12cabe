"""Flat BGRA artwork: rendered text, abstract emblems, and logos that combine the two."""

from dataclasses import dataclass

import cv2
import numpy as np
import PIL.Image
from numpy.random import Generator
from PIL import ImageDraw, ImageFont

from storefront.arrays import Array, Quad
from storefront.geometry import quads, warps

EM_SIZE = 56  # pixels


@dataclass(frozen=True)
class Artwork:
    """A BGRA image with the quads of its text lines."""

    pixels: Array
    """`(height, width, 4)` uint8 BGRA. Text is white."""
    lines: tuple[Quad, ...] = ()
    """The quad of each text line. A quad that is taller than wide holds stacked characters."""

    @property
    def size(self) -> tuple[int, int]:
        """`(width, height)` in pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def scale_by(self, scale_x: float, scale_y: float | None = None) -> "Artwork":
        """Return a resized copy, with its line quads. `scale_y` defaults to `scale_x`."""
        pixels = warps.resize_image(self.pixels, scale_x, scale_y)
        transform = warps.compute_resize_transform(self.pixels, pixels)
        return Artwork(pixels, tuple(quads.project_points(transform, line) for line in self.lines))


@dataclass(frozen=True)
class Typeface:
    """A font file and the distortions that `render_text` applies to it."""

    file: str | None = None
    """None selects Pillow's bundled font, which renders the same on every machine."""
    weight: int = 1
    """Extra stroke width in pixels."""
    spacing: float = 0.03
    """Extra character spacing in ems."""
    stretch: float = 1.0
    """Horizontal scale factor."""
    italic: float = 0.0
    """Horizontal shear factor."""

    @staticmethod
    def create_random(rng: Generator, file: str | None = None) -> "Typeface":
        """Return the font `file` with a random weight, spacing, stretch and shear."""
        spacing = rng.uniform(0, 0.1) if rng.random() < 0.8 else rng.uniform(0.1, 0.6)
        return Typeface(
            file,
            weight=int(rng.choice([0, 0, 1, 1, 2, 3])),
            spacing=spacing,
            stretch=rng.uniform(0.75, 1.3),
            italic=0.22 if rng.random() < 0.15 else 0.0,
        )

    def load_font(self, size: float = EM_SIZE) -> ImageFont.FreeTypeFont:
        """Return the Pillow font with an em of `size` pixels."""
        font = ImageFont.truetype(self.file, size) if self.file else ImageFont.load_default(size)
        assert isinstance(font, ImageFont.FreeTypeFont)
        return font


def generate_word(rng: Generator, syllable_count: int | None = None) -> str:
    """Return a pronounceable lower-case word of `syllable_count` syllables, by default 2 to 4."""
    onsets = [*"bcdfghjklmnprstvwyz", "br", "ch", "cl", "fr", "gr", "qu", "sh", "st", "tr", ""]
    syllables = (
        rng.choice(onsets) + rng.choice([*"aeiou"]) + rng.choice([*"nrslxm", *[""] * 9])
        for _ in range(syllable_count or rng.integers(2, 5))
    )
    return "".join(syllables)


def render_text(text: str, typeface: Typeface, stacked: bool = False) -> Artwork:
    """Return `text` as one white line. If `stacked`, upright characters run from top to bottom."""
    font, length = typeface.load_font(), 2 * EM_SIZE * (len(text) + 2)
    canvas = PIL.Image.new("L", (3 * EM_SIZE, length) if stacked else (length, 3 * EM_SIZE))
    draw, offset = ImageDraw.Draw(canvas), float(EM_SIZE)
    for character in text:
        if stacked:
            position, anchor, advance = (1.5 * EM_SIZE, offset + EM_SIZE), "ms", float(EM_SIZE)
        else:
            position, anchor, advance = (offset, 2 * EM_SIZE), "ls", font.getlength(character)
        draw.text(position, character, 255, font, anchor, stroke_width=typeface.weight)
        offset += advance + typeface.weight + typeface.spacing * EM_SIZE
    mask = np.asarray(canvas)
    if typeface.italic and not stacked:
        shear = np.array([[1, -typeface.italic, 2 * EM_SIZE * typeface.italic], [0, 1, 0]])
        mask = cv2.warpAffine(mask, shear, canvas.size)
    pixels = from_mask(mask).scale_by(typeface.stretch, 1.0).pixels
    return Artwork(pixels, (quads.get_image_quad(pixels),))


def from_mask(mask: Array) -> Artwork:
    """Return trimmed white artwork whose alpha channel is the `(height, width)` uint8 `mask`."""
    return trim_transparent_border(np.dstack([np.full((*mask.shape, 3), 255, np.uint8), mask]))


def trim_transparent_border(pixels: Array) -> Artwork:
    """Return the BGRA `pixels` cropped to the bounding box of their non-zero alpha, at least 1 × 1."""
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(pixels[..., 3]))
    return Artwork(np.ascontiguousarray(pixels[y : y + max(height, 1), x : x + max(width, 1)]))


def generate_emblem(rng: Generator, shape_count: int | None = None) -> Artwork:
    """Return an abstract emblem of `shape_count` overlaid shapes, by default 2 to 6.

    With one or two shapes it has few corners, like a swoosh.
    """
    size = 144
    mask = np.zeros((size, size), np.uint8)
    for index in range(shape_count or rng.integers(2, 7)):
        angles = np.linspace(0, 2 * np.pi, 64 if rng.random() < 0.65 else rng.integers(4, 8))
        radii = 1 + sum(
            rng.uniform(0, 0.9 / harmonic) * np.cos(harmonic * angles + rng.uniform(0, 7))
            for harmonic in range(2, 6)
        )
        circle = np.stack([np.cos(angles), np.sin(angles)], 1)
        curve = circle * np.reshape(radii, (-1, 1)) * rng.uniform(0.5, 1, 2)
        center = size / 2 + rng.uniform(-18, 18, 2)
        points = (center + curve * rng.uniform(26, 38) * 0.85**index).astype(np.int32)
        layer = np.zeros_like(mask)
        if rng.random() < 0.65:
            cv2.fillPoly(layer, [points], (255,), cv2.LINE_AA)
        else:
            arc = points[: len(points) * 3 // 4 + 1]
            cv2.polylines(layer, [arc], False, (255,), int(rng.integers(5, 13)), cv2.LINE_AA)
        mask = cv2.absdiff(mask, layer)
    if rng.random() < 0.3:  # mirror or point symmetry
        mask = np.maximum(mask, mask[:, ::-1] if rng.random() < 0.5 else mask[::-1, ::-1])
    return from_mask(mask)


def concatenate_artwork(artworks: list[Artwork], vertical: bool, gap: int) -> Artwork:
    """Return `artworks` centered in a row, or in a column if `vertical`, `gap` pixels apart."""
    sizes, axis = np.array([artwork.size for artwork in artworks]), int(vertical)
    total_size = sizes.max(0)
    total_size[axis] = sizes[:, axis].sum() + gap * (len(artworks) - 1)
    pixels = np.full((total_size[1], total_size[0], 4), (255, 255, 255, 0), np.uint8)
    lines, offset = [], 0
    for artwork, size in zip(artworks, sizes, strict=True):
        corner = (total_size - size) // 2
        corner[axis] = offset
        pixels[corner[1] : corner[1] + size[1], corner[0] : corner[0] + size[0]] = artwork.pixels
        lines += [line + corner for line in artwork.lines]
        offset += size[axis] + gap
    return Artwork(pixels, tuple(lines))


def render_logo(
    name: str, typeface: Typeface, emblem: Artwork | None = None, vertical: bool = False
) -> Artwork:
    """Return a wordmark with one text line for each line of `name`.

    `emblem`, if given, is drawn to the left of the wordmark, or above it if `vertical`.
    """
    lines = [render_text(line, typeface) for line in name.splitlines()]
    wordmark = concatenate_artwork(lines, vertical=True, gap=EM_SIZE // 5)
    if emblem is None:
        return wordmark
    emblem_height = (1.9 if vertical else 1.25) * EM_SIZE
    emblem = emblem.scale_by(emblem_height / emblem.size[1])
    return concatenate_artwork([emblem, wordmark], vertical, gap=EM_SIZE // 4)
