"""The training assets: fonts, word lists, icons, flat logos and photos."""

import argparse
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
from numpy.random import Generator

from storefront.arrays import Array, Image, Quad, Transform
from storefront.geometry import quads, warps
from storefront.ocr.normalization import is_chinese
from storefront.synthetic import signs
from storefront.synthetic.artwork import Artwork, trim_transparent_border
from tools.training import artwork_archive
from tools.training.options import require_output

_GB2312 = bytes(byte for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF) for byte in (row, cell))
HANZI = _GB2312.decode("gb2312", "ignore")[:3755]  # the common Chinese characters: level 1 of GB 2312
CYRILLIC = "абвгдежзиклмнопрстуфхцчшщыьэюяаеиоаеиорнт"  # frequent letters are repeated, as sampling weights
# Each category is repeated in proportion to its frequency on signs.
FONT_CATEGORIES = ["sans-serif"] * 12 + ["serif"] * 3 + ["display"] * 3 + ["handwriting"] * 2
SIMPLIFIED_CHINESE = "chinese-simplified"  # scripts are named as Fontsource's subsets
KANA = "".join(map(chr, [*range(0x3041, 0x3094), *range(0x30A1, 0x30F7), 0x30FC]))
BRAND_ICON_SETS = ("simple-icons", "token")  # Iconify sets of brand logos, which may contain letters
ICON_SIZE = 112  # pixels
LABEL_MARGINS = (0.01, 0.07)  # around the characters in a word's quad, as fractions of its width and height
MALL_DIRECTORY = "mall-lettering"  # in the data directory
# In the `--work` directory, written by `download_assets.py`:
FONT_DIRECTORY, CJK_FONT_DIRECTORY, ICON_DIRECTORY = "fonts", "cjk-fonts", "icons"
TEXT_ASSETS_FILE = "text-assets.json"
# In the `--work` directory, written by `pack_assets.py`:
ICONS_FILE, FLAT_LOGOS_FILE, ENGLISH_WORDS_FILE = "icons.npz", "gallery.npz", "english.txt"

type Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    """Return the rows of the JSON Lines file at `path`."""
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def count_letters(text: str) -> float:
    """Return the length of `text` in Latin letters. A CJK character counts 1.9."""
    return sum(1.9 if is_chinese(character) else 1.0 for character in text)


def remove_label_margins(quad: Quad) -> Quad:
    """Return a word's `quad` without `LABEL_MARGINS`."""
    return quads.expand_quad(quad, -LABEL_MARGINS[0], -LABEL_MARGINS[1])


def list_logo_files(data_directory: Path) -> list[Path]:
    """Return the sorted paths of the flat logos in `data_directory`."""
    return sorted((data_directory / "gallery").iterdir())


def is_in_sign_split(logo_name: str) -> bool:
    """Return whether the flat logo is in the half from which the scorer's signs are rendered.

    Only the first three characters of `logo_name` are hashed, so variants of a logo share a split.
    """
    return zlib.crc32(logo_name[:3].lower().encode()) % 2 == 0


def load_artwork(path: Path) -> Artwork:
    """Return the image at `path` as BGRA artwork without its transparent border."""
    rgba = np.asarray(PIL.Image.open(path).convert("RGBA"))
    return trim_transparent_border(cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA))


@dataclass(frozen=True)
class Word:
    """A labeled word, line or segment of a curved word in a photo."""

    quad: Quad
    text: str | None
    """None if the word is illegible or has no transcription."""
    letter_count: float | None = None
    """The length in Latin letters, if it is known."""
    weight: float = 1.0
    """The detector's loss weight, which is lower for a less reliable label."""

    @property
    def is_horizontal(self) -> bool:
        """Whether the quad is wide enough to assume that text runs from its first corner to its second."""
        width, height = quads.compute_size(self.quad)
        return width > 0.9 * height


class LogoLabel(NamedTuple):
    design: str
    """The brand, with `-text` or `-symbol` if only that part of its logo is shown."""
    quad: Quad


@dataclass(frozen=True, eq=False)
class Photo:
    """A real photo with its labels."""

    path: Path
    source: str
    """The data set, as named in the manifest."""
    words: list[Word] = field(default_factory=list)
    logos: list[LogoLabel] = field(default_factory=list)
    ignored_text: list[Quad] = field(default_factory=list)
    """Regions that may contain text, and are neither positives nor negatives."""
    ignored_emblems: list[Quad] = field(default_factory=list)
    """Regions that may contain emblems."""

    @cached_property
    def pixels(self) -> Image:
        pixels = cv2.imread(str(self.path))
        if pixels is None:
            raise OSError(f"Cannot read the photo {self.path}.")
        return pixels

    @property
    def text_quads(self) -> list[Quad]:
        """The quads of the words, the logos and the ignored text."""
        return [*(word.quad for word in self.words), *(logo.quad for logo in self.logos), *self.ignored_text]

    @cached_property
    def text_mask(self) -> Image:
        """`(height, width)` uint8: 255 inside `text_quads`, otherwise 0."""
        mask = np.zeros(self.pixels.shape[:2], np.uint8)
        for quad in self.text_quads:
            cv2.fillConvexPoly(mask, quad.astype(np.int32), (255,))
        return mask


def split_mall_rows(data_directory: Path) -> tuple[list[Row], list[Row]]:
    """Return the labels of the three fifths of the mall frames that networks train on, and of the others."""
    rows = read_rows(data_directory / MALL_DIRECTORY / "words.jsonl")
    return (
        [row for index, row in enumerate(rows) if index % 5 < 3],
        [row for index, row in enumerate(rows) if index % 5 >= 3],
    )


def _create_mall_photo(data_directory: Path, row: Row) -> Photo:
    """Return the mall frame of `row`, without degenerate word quads."""
    words = [Word(np.array(word["quad"], float), word["text"]) for word in row["words"]]
    words = [word for word in words if not quads.is_degenerate(quads.expand_quad(word.quad, 0.05, 0.1))]
    return Photo(data_directory / MALL_DIRECTORY / row["image"], "mall", words)


class CjkFont(NamedTuple):
    """A font for Chinese, Japanese or Korean."""

    path: str
    script: str
    missing_characters: str


class TrainingAssets:
    """The loaded assets, and methods that sample from them with `rng`. Each `size` is (width, height).

    The networks pass the manifest's `photos`, and then only `options.work` is read. Without `photos`, as for
    the scorer, the photos are those of `options.data`, and `flat_logos` are all of `list_logo_files`.
    """

    def __init__(
        self, options: argparse.Namespace, rng: Generator, photos: list[Photo] | None = None
    ) -> None:
        cv2.setNumThreads(1)
        self.rng = rng
        text_assets = json.loads(
            require_output(options.work / TEXT_ASSETS_FILE, "download_assets").read_bytes()
        )
        self.script_characters: dict[str, str] = text_assets["characters"]
        """The characters of each CJK script."""
        self.script_words: dict[str, list[str]] = text_assets["words"]
        """Frequent words, for `latin`, `cyrillic` and most CJK scripts."""
        self._load_fonts(options.work, text_assets["missing_characters"])
        self._icons_path = require_output(options.work / ICONS_FILE, "pack_assets")
        self.icons = artwork_archive.read_artworks(self._icons_path)
        word_list = (options.work / ENGLISH_WORDS_FILE).read_text(encoding="utf-8")
        self.english_words: list[str] = re.findall(r"^[A-Za-z]+$", word_list, re.MULTILINE)
        if photos is None:
            self._load_data_directory(options.data)
        else:
            self.photos = photos
            self.flat_logos = artwork_archive.read_artworks(options.work / FLAT_LOGOS_FILE)

    def _load_fonts(self, work_directory: Path, missing_characters: dict[str, str]) -> None:
        font_directory = work_directory / FONT_DIRECTORY
        self.latin_fonts = {
            category: sorted(map(str, font_directory.glob(f"latin/{category}/*")))
            for category in FONT_CATEGORIES
        }
        self.cyrillic_fonts = sorted(map(str, font_directory.glob("cyrillic/*/*")))
        paths = {path.name: list(path.iterdir()) for path in (work_directory / CJK_FONT_DIRECTORY).iterdir()}
        # Most Chinese signs resemble Noto, so those fonts get three times the sampling weight.
        noto_paths = list(font_directory.glob(f"{SIMPLIFIED_CHINESE}/*/noto-*"))
        paths[SIMPLIFIED_CHINESE] = [*font_directory.glob(f"{SIMPLIFIED_CHINESE}/*/*"), *noto_paths * 2]
        self.cjk_fonts = {
            script: [
                CjkFont(str(path), script, missing_characters.get(path.name, "")) for path in sorted(files)
            ]
            for script, files in paths.items()
        }

    def _load_data_directory(self, data_directory: Path) -> None:
        self.flat_logos = [load_artwork(path) for path in list_logo_files(data_directory)]
        facade_paths = sorted((data_directory / "backgrounds").iterdir())
        self.facade_photos = [Photo(path, "facade") for path in facade_paths]  # their text is unlabeled
        self.mall_photos, self.held_out_photos = (
            [_create_mall_photo(data_directory, row) for row in rows]
            for rows in split_mall_rows(data_directory)
        )
        self.photos = self.facade_photos + self.mall_photos
        for photo in self.photos + self.held_out_photos:
            _ = photo.pixels  # decoded now, so that forked workers share the memory

    @cached_property
    def pictograms(self) -> list[Artwork]:
        """The icons outside `BRAND_ICON_SETS`."""
        names = artwork_archive.read_names(self._icons_path)
        return [
            icon for icon, name in zip(self.icons, names, strict=True) if not name.startswith(BRAND_ICON_SETS)
        ]

    def choose_item[T](self, items: Sequence[T]) -> T:
        """Return a uniformly sampled element of `items`."""
        return items[int(self.rng.random() * len(items))]

    def sample_bool(self, probability: float) -> bool:
        """Return True with the given `probability`."""
        return self.rng.random() < probability

    def sample_log_uniform(self, low: float, high: float) -> float:
        """Return a value between `low` and `high` whose logarithm is uniformly distributed."""
        return low * (high / low) ** self.rng.random()

    def choose_latin_font(self) -> str:
        """Return the path of a Latin font, sampling its category from `FONT_CATEGORIES`."""
        return self.choose_item(self.latin_fonts[self.choose_item(FONT_CATEGORIES)])

    def sample_crop_transform(self, photo: Photo, size: tuple[int, int]) -> Transform:
        """Return an affine transform from `photo` to a random crop of `size`."""
        rng = self.rng
        center = rng.uniform(0.1, 0.9, 2) * photo.pixels.shape[1::-1]
        distortion = quads.make_rotation(rng.normal(0, 6)) @ quads.make_shear(rng.normal(0, 0.15))
        scaling = quads.make_scaling(self.sample_log_uniform(0.64, 2.0))
        to_crop_center = quads.make_translation(size[0] / 2, size[1] / 2)
        return to_crop_center @ distortion @ scaling @ quads.make_translation(*-center)

    def sample_photo_crop(self, size: tuple[int, int]) -> tuple[Image, Image]:
        """Return a color-augmented crop of `size` from a random photo, and the crop's text mask."""
        photo = self.choose_item(self.photos)
        transform = self.sample_crop_transform(photo, size)[:2]
        pixels, text_mask = (
            cv2.warpAffine(layer, transform, size, borderMode=cv2.BORDER_REFLECT)
            for layer in (photo.pixels, photo.text_mask)
        )
        channel_order = self.rng.permutation(3) if self.sample_bool(0.5) else np.arange(3)
        pixels = cv2.transform(pixels, np.eye(3)[channel_order] * self.rng.uniform(0.5, 1.3))
        return (255 - pixels if self.sample_bool(0.1) else pixels), text_mask

    def generate_texture(self, size: tuple[int, int]) -> Image:
        """Return an image of `size` like cloth, leather or glitter: one color, with folds and grain."""
        rng, (width, height) = self.rng, size
        grain_size = self.sample_log_uniform(1, 7)
        grain = rng.standard_normal((int(height / grain_size) + 2, int(width / grain_size) + 2), np.float32)
        if self.sample_bool(0.3):  # a checkerboard, as of woven fabric
            grain = 0.5 * grain + np.indices(grain.shape, np.float32).sum(0) % 2 * 2 - 1
        folds = cv2.resize(rng.standard_normal((4, 4), np.float32), size, interpolation=cv2.INTER_CUBIC)
        grain = cv2.resize(grain, size) * self.sample_log_uniform(1, 25)
        brightness = 100 + grain + folds * rng.uniform(0, 25)
        gray = warps.to_bgr(brightness.clip(0, 255).astype(np.uint8))
        return cv2.transform(gray, np.diag(signs.sample_color(rng)) / 100)

    def draw_clutter(self, scene: Image, group_count: int) -> Array:
        """Draw `group_count` groups of bars or ellipses (beams, slats, lamps). Return their uint8 mask."""
        rng, size = self.rng, np.array(scene.shape[1::-1])
        mask = np.zeros(scene.shape[:2], np.uint8)
        for _ in range(group_count):
            is_bar, origin = self.sample_bool(0.7), rng.uniform(0, 1, 2) * size
            direction, normal = quads.make_rotation(self.choose_item([0, 90]) + rng.normal(0, 18))[:2, :2]
            repeat_count, spacing = self.choose_item([1, 1, 1, 3, 7]), rng.uniform(6, 25)
            thickness = int(self.sample_log_uniform(1, 18))
            bar_width = thickness if repeat_count == 1 else 1 + thickness // 6
            radii = 2 + thickness // 2, 2 + thickness // 3
            for canvas, color in ((scene, signs.sample_color(rng)), (mask, (255,))):
                for index in range(repeat_count):
                    center = origin + normal * index * spacing
                    if is_bar:
                        ends = ((center + direction * offset).astype(int).tolist() for offset in (-400, 400))
                        cv2.line(canvas, *ends, color, bar_width, cv2.LINE_AA)
                    else:
                        point = center.astype(int).tolist()
                        cv2.ellipse(canvas, point, radii, 0, 0, 360, color, cv2.FILLED, cv2.LINE_AA)
        return mask
