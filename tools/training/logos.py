"""Random logos: text lines in the styles of shop signs, emblems, and combinations of both."""

import itertools
import string
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import ImageFont

from storefront.arrays import Array, Quad
from storefront.geometry import quads, warps
from storefront.ocr.normalization import is_chinese
from storefront.synthetic.artwork import (
    Artwork,
    concatenate_artwork,
    from_mask,
    generate_emblem,
    generate_word,
    trim_transparent_border,
)
from tools.training.assets import CYRILLIC, HANZI, KANA, SIMPLIFIED_CHINESE, CjkFont, TrainingAssets

FONT_SIZE = 44  # pixels per em
EMBLEM, UNLABELED = 0.0, -1.0
"""Sentinels in `Logo.letter_counts`: a region that is an emblem, and one that may contain any text."""
CJK_SCRIPT_WEIGHTS = {SIMPLIFIED_CHINESE: 0.42, "chinese-traditional": 0.14, "japanese": 0.2, "korean": 0.24}
ACCENT_HEIGHT = 9  # pixels


@dataclass(frozen=True)
class Logo:
    """Artwork with a label for each of its regions."""

    artwork: Artwork
    letter_counts: tuple[float, ...]
    """For each quad in `artwork.lines`: its length in Latin letters, or `EMBLEM` or `UNLABELED`."""

    def scale_by(self, factor: float) -> "Logo":
        """Return a copy resized by `factor`."""
        return Logo(self.artwork.scale_by(factor), self.letter_counts)


@dataclass(frozen=True)
class TextStyle:
    """A font file for each script, and the distortions that `render_plain_line` applies."""

    latin_font: str
    cyrillic_font: str
    cjk_font: CjkFont
    weight: int
    """Extra stroke width in pixels."""
    spacing: float
    """Extra character spacing in ems."""
    stretch: float
    """Horizontal scale factor."""
    italic: float
    """Horizontal shear factor."""
    stacked: bool = False
    """Whether upright characters run from top to bottom."""

    def get_font(self, character: str) -> str:
        """Return the path of the font for the script of `character`."""
        if is_chinese(character):
            return self.cjk_font.path
        return self.cyrillic_font if character.lower() in CYRILLIC else self.latin_font


def concatenate_logos(logos: list[Logo], vertical: bool, gap: int) -> Logo:
    """Return `logos` centered in a row, or in a column if `vertical`, `gap` pixels apart."""
    artwork = concatenate_artwork([logo.artwork for logo in logos], vertical, gap)
    return Logo(artwork, tuple(count for logo in logos for count in logo.letter_counts))


def create_single_region_logo(artwork: Artwork, letter_count: float) -> Logo:
    """Return a logo whose only region covers all of `artwork` and is labeled `letter_count`."""
    return Logo(Artwork(artwork.pixels, (quads.get_image_quad(artwork.pixels),)), (letter_count,))


@cache
def _load_font(path: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)


@lru_cache(200_000)
def _render_glyph(font_path: str, character: str) -> tuple[Array, tuple[int, int], float]:
    """Return the glyph's uint8 mask, its offset from the baseline origin, and its advance in pixels."""
    font = _load_font(font_path)
    mask, offset = font.getmask2(character, "L", anchor="ls")
    return np.frombuffer(bytes(mask), np.uint8).reshape(mask.size[::-1]), offset, font.getlength(character)


def compute_letter_count(text: str, style: TextStyle) -> float:
    """Return the length of `text` in Latin letters, which sets the width of the text recognizer's strip.

    A CJK character counts 1.9 and a stacked letter 1.5, and the spacing of `style` is added.
    """
    count = sum(1.9 if is_chinese(character) else 1.5 if style.stacked else 1.0 for character in text)
    return count + max(style.spacing, 0) * (len(text) - 1)


def render_plain_line(text: str, style: TextStyle) -> Logo:
    """Return `text` as one line. A stacked line reads downward, so its quad starts at the top right."""
    canvas_width = int((len(text) * (1.3 + max(style.spacing, 0)) + 3) * FONT_SIZE)
    canvas, offset = np.zeros((3 * FONT_SIZE, canvas_width), np.uint8), float(FONT_SIZE)
    for character in text:
        glyph, (left, top), advance = _render_glyph(style.get_font(character), character)
        if style.stacked:
            glyph, left, top = np.rot90(glyph), 0, -glyph.shape[1] // 2
            advance = max(glyph.shape[1], 0.5 * FONT_SIZE) + 0.17 * FONT_SIZE
        x, y = max(int(offset) + left, 0), max(2 * FONT_SIZE + top, 0)
        region = canvas[y : y + len(glyph), x : x + glyph.shape[1]]
        np.maximum(region, glyph[: len(region), : region.shape[1]], out=region)
        offset += advance + style.weight + style.spacing * FONT_SIZE
    x, y, width, height = cv2.boundingRect(canvas)
    mask = canvas[max(y - 3, 0) : y + height + 3, max(x - 14, 0) : x + width + 14]
    if style.weight:
        mask = cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (style.weight + 1,) * 2))
    if style.italic and not style.stacked:
        shear = np.array([[1, -style.italic, style.italic * len(mask) / 2], [0, 1, 0]])
        mask = cv2.warpAffine(mask, shear, mask.shape[::-1])
    mask = warps.resize_image(mask, style.stretch, 1.0)
    pixels = from_mask(np.rot90(mask, -1) if style.stacked else mask).pixels
    quad = quads.get_image_quad(pixels)
    if style.stacked:
        quad = np.roll(quad, -1, 0)
    return Logo(Artwork(pixels, (quad,)), (compute_letter_count(text, style),))


def _is_compact(artwork: Artwork) -> bool:
    """Return whether `artwork` is narrow enough to be an emblem rather than a wordmark."""
    width, height = artwork.size
    return width < 1.8 * height


def _strip_accents(word: str) -> str:
    decomposed = unicodedata.normalize("NFKD", word)
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def _bend_line(
    line: Logo, offsets: Array, radius: float, side: int
) -> tuple[Array, list[tuple[Quad, float]]]:
    """Bend `line` onto a circle of `radius`: on its top if `side` is 1, and on its bottom if it is -1.

    `offsets` are the `(2, rows, columns)` y and x of each output pixel from the center. Return the uint8
    mask, and overlapping segments of the line: a quad relative to the center, and a letter count.
    """
    (y, x), (width, height) = offsets, line.artwork.size
    source_x = width / 2 + radius * np.arctan2(x, -side * y)
    source_y = height / 2 - side * (np.hypot(x, y) - radius)
    grid = (np.dstack([source_x, source_y]) - 0.5).astype(np.float32)
    mask = cv2.remap(np.ascontiguousarray(line.artwork.pixels[..., 3]), grid, None, cv2.INTER_LINEAR)
    segment_count, overlap, segments = max(2, round(width / height / 1.1)), 0.22 * height, []
    for start, end in itertools.pairwise(np.linspace(0, width, segment_count + 1)):
        left, right = max(start - overlap, 0), min(end + overlap, width)
        corners = quads.make_rectangle(left, 0, right, height)
        angles, radii = (corners[:, 0] - width / 2) / radius, radius - side * (corners[:, 1] - height / 2)
        quad = radii[:, None] * np.column_stack([np.sin(angles), -side * np.cos(angles)])
        segments.append((quad, line.letter_counts[0] * (right - left) / width))
    return mask, segments


class LogoGenerator:
    """Samples text, text styles, emblems and whole logos from `assets`."""

    def __init__(self, assets: TrainingAssets) -> None:
        self.assets, self.rng = assets, assets.rng
        self._pseudowords = [generate_word(self.rng, assets.choose_item([1, 2, 2, 3])) for _ in range(8000)]
        self._compact_logos = [artwork for artwork in assets.flat_logos if _is_compact(artwork)]
        latin_words, cyrillic_words = (assets.script_words[script] for script in ("latin", "cyrillic"))
        self._latin_words = [
            word for word in map(_strip_accents, latin_words) if len(word) > 2 and word.isascii()
        ]
        self._cyrillic_words = [word for word in cyrillic_words if len(word) > 2 and not word.strip(CYRILLIC)]
        self._cjk_scripts = [
            script for script, weight in CJK_SCRIPT_WEIGHTS.items() for _ in range(round(100 * weight))
        ]

    def sample_style(self, stacked: bool = False, cjk_script: str | None = None) -> TextStyle:
        """Return random fonts and distortions, for a line that is `stacked` or horizontal.

        `cjk_script` is the script of the CJK font, which is sampled from `CJK_SCRIPT_WEIGHTS` by default.
        """
        assets, rng = self.assets, self.rng
        return TextStyle(
            assets.choose_latin_font(),
            assets.choose_item(assets.cyrillic_fonts),
            assets.choose_item(assets.cjk_fonts[cjk_script or assets.choose_item(self._cjk_scripts)]),
            weight=assets.choose_item([0, 0, 0, 1, 1, 2, 2, 3, 4]),
            spacing=(
                rng.uniform(-0.05, 0.1) if assets.sample_bool(0.8) else assets.sample_log_uniform(0.1, 0.9)
            ),
            stretch=np.exp(rng.normal(0.03, 0.17)),
            italic=0.22 if assets.sample_bool(0.08) else 0.0,
            stacked=stacked,
        )

    def sample_word(self) -> str:
        """Return a possibly truncated word in Latin script, a pseudoword, or random characters."""
        assets, selector = self.assets, self.rng.random()
        if assets.sample_bool(0.15):
            return assets.choose_item(self._latin_words)[:12]
        if selector < 0.5:
            return assets.choose_item(assets.english_words)[: assets.choose_item([4, 6, 8, 12, 12])]
        if selector < 0.72:
            return self.sample_pseudoword()
        alphabet = string.ascii_lowercase
        if selector >= 0.93:
            alphabet = string.digits * 3 + "&&'.-%é" + alphabet
        return self.sample_characters(alphabet, self.rng.integers(2, 8))

    def sample_characters(self, alphabet: str, count: int) -> str:
        """Return `count` characters sampled uniformly from `alphabet`."""
        return "".join(self.assets.choose_item(alphabet) for _ in range(count))

    def sample_pseudoword(self) -> str:
        """Return a pronounceable generated word of at least 3 letters."""
        return self.assets.choose_item(self._pseudowords).ljust(3, "s")

    def sample_chinese_word(self) -> str:
        """Return 2 to 5 random simplified Chinese characters."""
        return self.sample_characters(HANZI, self.rng.integers(2, 6))

    def sample_cjk_text(self, font: CjkFont) -> str:
        """Return 2 to 6 characters that `font` has: frequent words of its script, or random characters."""
        assets, min_length, text = self.assets, self.rng.integers(2, 6), ""
        parts: Sequence[str] = assets.script_characters[font.script]
        if font.script == "japanese" and assets.sample_bool(0.3):
            parts = KANA
        elif font.script in assets.script_words and assets.sample_bool(0.4):
            parts = assets.script_words[font.script]
        while len(text) < min_length:
            part = assets.choose_item(parts)
            text += "".join(character for character in part if character not in font.missing_characters)
        return text[:6]

    def apply_random_case(self, text: str) -> str:
        """Return `text` in upper, title or lower case, in the ratio 3:2:1."""
        conversions = [str.upper, str.upper, str.upper, str.title, str.title, str.lower]
        return self.assets.choose_item(conversions)(text)

    def sample_text(self, style: TextStyle, cjk_probability: float = 0.2) -> str:
        """Return the text of one line in `style`: CJK, Cyrillic, or 1 to 3 Latin words."""
        assets = self.assets
        if assets.sample_bool(cjk_probability):
            cjk_text = self.sample_cjk_text(style.cjk_font)
            return f"{cjk_text} {self.sample_word().upper()}" if assets.sample_bool(0.1) else cjk_text
        if assets.sample_bool(0.03):
            return self.apply_random_case(assets.choose_item(self._cyrillic_words))
        if assets.sample_bool(0.07):
            return self.apply_random_case(self.sample_characters(CYRILLIC, self.rng.integers(3, 10)))
        word_count = 1 if style.stacked else assets.choose_item([1, 1, 1, 2, 2, 3])
        words = [self.sample_word() for _ in range(word_count)]
        separator = assets.choose_item([" "] * 12 + [" & ", "'s ", "-", "."])
        return self.apply_random_case(separator.join(words))

    def render_line(self, text: str, style: TextStyle) -> Logo:
        """Return `text` as one line in `style`, sometimes warped, stenciled, accented or in two colors."""
        assets, rng, logo = self.assets, self.rng, render_plain_line(text, style)
        pixels, (width, height) = logo.artwork.pixels, logo.artwork.size
        if assets.sample_bool(0.25):  # an elastic warp, as of brush strokes
            offsets = rng.normal(0, 1.2, (height // 12 + 2, width // 12 + 2, 2)).astype(np.float32)
            grid = cv2.resize(offsets, (width, height), interpolation=cv2.INTER_CUBIC)
            grid[..., 0] += np.arange(width)
            grid[..., 1] += np.arange(height)[:, None]
            if assets.sample_bool(0.25):
                arch = np.linspace(-1, 1, width) ** 2 * rng.uniform(-0.4, 0.4)
                grid[..., 1] = grid[..., 1] * (1 + np.ptp(arch)) - (arch - arch.min()) * height
            pixels[..., 3] = cv2.remap(np.ascontiguousarray(pixels[..., 3]), grid, None, cv2.INTER_LINEAR)
        if assets.sample_bool(0.04):  # horizontal stencil gaps
            pixels[rng.integers(height) :: assets.choose_item([5, 8, 99]), :, 3] = 0
        if assets.sample_bool(0.08):  # a second color
            left = rng.integers(width)
            if assets.sample_bool(0.3):
                region = pixels[height // 2 :]
            else:
                region = pixels[:, left : left + rng.integers(20, 200)]
            region[..., :3] = rng.uniform(110, 255, 3)
        if text.isascii() and not style.stacked and assets.sample_bool(0.06):
            return self._add_accent_marks(logo)
        return logo

    def generate_line(self, stacked: bool = False) -> Logo:
        """Return one line, `stacked` or horizontal, of up to 20 random characters in a random style."""
        style = self.sample_style(stacked)
        return self.render_line(self.sample_text(style)[:20].strip(), style)

    def generate_emblem(self) -> Logo:
        """Return a compact flat logo, an icon, an abstract shape, brush strokes or a monogram."""
        assets, rng, selector = self.assets, self.rng, self.rng.random()
        if selector < 0.6:
            pixels = assets.choose_item(self._compact_logos if selector < 0.25 else assets.icons).pixels
            pixels = warps.resize_image(pixels, min(1.0, 128 / max(pixels.shape)))
            pixels = np.rot90(pixels[:, :: assets.choose_item([1, -1])], assets.choose_item([0, 0, 1, 2, 3]))
            artwork = Artwork(np.ascontiguousarray(pixels))
        elif selector < 0.78:
            artwork = generate_emblem(rng, int(rng.integers(1, 5)))
        elif selector < 0.86:
            artwork = self._generate_brush_strokes()
        else:
            style = replace(self.sample_style(), spacing=rng.uniform(-0.35, 0))
            initials = self.sample_characters(string.ascii_uppercase, assets.choose_item([1, 2, 2]))
            artwork = render_plain_line(initials, style).artwork.scale_by(2.2)
        if 0.25 < selector < 0.78 and assets.sample_bool(0.3):  # elongated, like a leaping animal
            rotation = quads.make_rotation(rng.uniform(-40, 40))
            elongation = rotation @ quads.make_scaling(1, rng.uniform(0.35, 0.7))
            to_origin = quads.make_translation(-artwork.size[0] / 2, -artwork.size[1] / 2)
            transform = quads.make_translation(100, 100) @ elongation @ to_origin
            artwork = trim_transparent_border(cv2.warpAffine(artwork.pixels, transform[:2], (200, 200)))
        if selector > 0.45 and assets.sample_bool(0.2):
            artwork = self._add_frame(artwork)
        if min(artwork.size) > 8 and artwork.pixels[..., 3].mean() > 20:
            return create_single_region_logo(artwork, EMBLEM)
        return self.generate_emblem()

    def choose_flat_logo(self) -> Logo:
        """Return a real flat logo, labeled `EMBLEM` if it is compact and otherwise `UNLABELED`."""
        artwork = self.assets.choose_item(self.assets.flat_logos)
        return create_single_region_logo(artwork, EMBLEM if _is_compact(artwork) else UNLABELED)

    def generate_logo(self) -> Logo:
        """Return a round sign, a stacked line, a badge, a multi-line name, or a line with additions."""
        assets, rng, selector = self.assets, self.rng, self.rng.random()
        if assets.sample_bool(0.08):
            return self.generate_round_sign()
        if selector < 0.07:
            return self.generate_line(stacked=True)
        if selector < 0.14:
            return self._generate_badge()
        if selector < 0.22:
            return self._generate_multiline_name()
        logo = self.generate_line()
        while assets.sample_bool(0.27):
            tagline = self.generate_line().scale_by(rng.uniform(0.35, 1.1))
            logo = concatenate_logos([logo, tagline], vertical=True, gap=int(rng.integers(1, 18)))
        return self._attach_emblem(logo, self.generate_emblem()) if assets.sample_bool(0.25) else logo

    def generate_round_sign(self) -> Logo:
        """Return text on one or two arcs, often within rings and around an emblem."""
        assets, rng, style = self.assets, self.rng, self.sample_style()
        sides = assets.choose_item([(1, -1), (1, -1), (-1, 1)])[: 2 if assets.sample_bool(0.45) else 1]
        texts = [f"{self.sample_text(style, 0.08)} {self.sample_word()}" for _ in sides]
        lines = [render_plain_line(text[: rng.integers(6, 18)].strip(), style) for text in texts]
        width, height = np.max([line.artwork.size for line in lines], 0).tolist()
        arc_angle = np.radians(rng.uniform(50, 165 if len(lines) == 2 else 290))
        radius = min(max(width / arc_angle, 1.3 * height), 7 * height)
        half_side, inner_radius = int(radius + 0.5 * height + 14), radius - 0.5 * height - 7
        if width > (3 if len(lines) == 2 else 5.5) * radius or inner_radius < 8:  # the ends would overlap
            return self.generate_round_sign()
        offsets = np.indices((2 * half_side,) * 2, np.float32) + 0.5 - half_side
        mask, regions = np.zeros(offsets.shape[1:], np.uint8), []
        if assets.sample_bool(0.6):
            emblem = self.generate_emblem().artwork
            pixels = emblem.scale_by(rng.uniform(0.9, 1.4) * inner_radius / max(emblem.size)).pixels
            top, left = half_side - len(pixels) // 2, half_side - pixels.shape[1] // 2
            mask[top : top + len(pixels), left : left + pixels.shape[1]] = pixels[..., 3]
            regions.append((quads.get_image_quad(pixels) + np.array([left, top]) - half_side, EMBLEM))
        for line, side in zip(lines, sides, strict=True):
            line_mask, segments = _bend_line(line, offsets, radius, side)
            mask = np.maximum(mask, line_mask)
            regions += segments
        for ring_radius in (half_side - 5, inner_radius):
            if assets.sample_bool(0.5):
                mask[np.abs(np.hypot(*offsets) - ring_radius) < rng.uniform(1, 3)] = 255
        center = half_side - np.array(cv2.boundingRect(mask)[:2])  # after `from_mask` trims the border
        artwork = Artwork(from_mask(mask).pixels, tuple(quad + center for quad, _ in regions))
        return Logo(artwork, tuple(letter_count for _, letter_count in regions))

    def _add_accent_marks(self, line: Logo) -> Logo:
        """Return `line` with up to three strokes above it. The subset fonts have no accented letters."""
        rng, padding = self.rng, (ACCENT_HEIGHT, 0, 0, 0)
        pixels = cv2.copyMakeBorder(
            line.artwork.pixels, *padding, cv2.BORDER_CONSTANT, value=(255, 255, 255, 0)
        )
        for x in rng.integers(pixels.shape[1], size=rng.integers(1, 4)).tolist():
            end = x + int(rng.integers(-6, 7)), self.assets.choose_item([1, 5])
            cv2.line(pixels, (x, 5), end, (255,) * 4, 3)
        quad = line.artwork.lines[0] + (0, ACCENT_HEIGHT)
        return replace(line, artwork=Artwork(pixels, (quad,)))

    def _generate_brush_strokes(self) -> Artwork:
        """Return one to three tapered cubic Bézier strokes."""
        assets, rng, mask = self.assets, self.rng, np.zeros((200, 200), np.uint8)
        t = np.linspace(0, 1, 30)[:, None]
        basis = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
        control_points, stroke_offset = rng.uniform(30, 170, (4, 2)), rng.normal(0, 20, 2)
        for index in range(assets.choose_item([1, 1, 2, 3])):
            centerline = basis @ (control_points + index * stroke_offset + rng.normal(0, 5, (4, 2)))
            tangents = np.gradient(centerline, axis=0)
            normals = tangents[:, ::-1] * (1, -1) / (np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-6)
            taper = np.sin(np.pi * t ** assets.sample_log_uniform(0.4, 2.5)).clip(0) ** rng.uniform(0, 1.5)
            half_widths = normals * taper * rng.uniform(4, 16)
            outline = np.vstack([centerline + half_widths, (centerline - half_widths)[::-1]])
            cv2.fillPoly(mask, [outline.astype(np.int32)], (255,), cv2.LINE_AA)
        return from_mask(mask)

    def _add_frame(self, artwork: Artwork) -> Artwork:
        """Return `artwork` inside the outline of an ellipse or rectangle, or subtracted from a filled one."""
        width, height = artwork.size
        pad_x, pad_y = (int(side * 0.25) + 6 for side in artwork.size)
        mask = np.pad(artwork.pixels[..., 3], ((pad_y, pad_y), (pad_x, pad_x)))
        frame, thickness = np.zeros_like(mask), self.assets.choose_item([cv2.FILLED, 3, 6])
        center_x, center_y = width // 2 + pad_x, height // 2 + pad_y
        if self.assets.sample_bool(0.7):
            radii = center_x - 3, center_y - 3
            cv2.ellipse(frame, (center_x, center_y), radii, 0, 0, 360, (255,), thickness, cv2.LINE_AA)
        else:
            cv2.rectangle(frame, (3, 3), (2 * center_x - 3, 2 * center_y - 3), (255,), thickness)
        return from_mask(cv2.absdiff(frame, mask))

    def _attach_emblem(self, wordmark: Logo, emblem: Logo) -> Logo:
        assets, rng = self.assets, self.rng
        logos = [emblem.scale_by(rng.uniform(36, 100) / emblem.artwork.size[1]), wordmark]
        if assets.choose_item([False, False, True]):
            logos.reverse()
        return concatenate_logos(logos, vertical=assets.sample_bool(0.35), gap=int(rng.integers(4, 22)))

    def _generate_badge(self) -> Logo:
        """Return one or two short words in a frame, labeled both as an emblem and as text lines."""
        style, gap = replace(self.sample_style(), spacing=0.0), int(self.rng.integers(1, 9))
        lines = []
        for _ in range(self.assets.choose_item([1, 2])):
            line = render_plain_line(self.apply_random_case(self.sample_word()[:7]), style)
            lines.append(line.scale_by(120 / max(line.artwork.size[0], 80)))
        text = concatenate_logos(lines, vertical=True, gap=gap)
        badge = self._add_frame(text.artwork)
        inset = np.subtract(badge.size, text.artwork.size) / 2
        region_quads = (quads.get_image_quad(badge.pixels), *(quad + inset for quad in text.artwork.lines))
        return Logo(Artwork(badge.pixels, region_quads), (EMBLEM, *text.letter_counts))

    def _generate_multiline_name(self) -> Logo:
        """Return two or three closely spaced lines in one style."""
        style = self.sample_style()
        line_count = self.assets.choose_item([2, 2, 3])
        lines = [self.render_line(self.sample_text(style, 0.1)[:9].strip(), style) for _ in range(line_count)]
        return concatenate_logos(lines, vertical=True, gap=int(self.rng.integers(1, 12)))
