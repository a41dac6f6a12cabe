"""A data directory, a manifest with its clone, and what `download_assets` would write, all drawn."""

import argparse
import importlib
import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from PIL import ImageFont

from storefront.geometry import quads
from storefront.synthetic.artwork import Typeface, generate_emblem, render_text
from tools.training import assets
from tools.training.options import parse_options
from tools.training.splits import is_held_out

REPOSITORY_ROOT = Path(__file__).parents[2]
PHOTO_TEXT = "MARKET"
PHOTO_SIZE = (320, 224)
WORD_BOX, LOGO_BOX = (60, 40, 230, 72), (120, 120, 180, 180)
CJK_CHARACTERS = {
    "chinese-simplified": "一二三大小",
    "chinese-traditional": "一二門東",
    "japanese": assets.KANA + "一円",
    "korean": "가나다라",
}


@dataclass(frozen=True)
class Workspace:
    directory: Path

    def list_arguments(self, *extra_arguments):
        directories = (f"--{name}={self.directory / name}" for name in ("work", "output", "clones"))
        files = f"--manifest={self.directory / 'manifest.jsonl'}", f"--words={self.directory / 'words.txt'}"
        return [str(self.directory / "data"), *directories, *files, "--workers=2", *map(str, extra_arguments)]

    def parse_options(self, *extra_arguments) -> argparse.Namespace:
        with mock.patch("sys.argv", ["stage", *self.list_arguments(*extra_arguments)]):
            return parse_options(None)

    def call_stage(self, stage, *extra_arguments):
        """Run `stage` in this process."""
        with mock.patch("sys.argv", [stage, *self.list_arguments(*extra_arguments)]):
            importlib.import_module(f"tools.training.{stage}").main()

    def run_stage(self, stage, *extra_arguments):
        """Run `stage` in a new process, as a stage that forks requires. Return its standard output."""
        command = [sys.executable, "-m", f"tools.training.{stage}", *self.list_arguments(*extra_arguments)]
        result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels)


def draw_photo(design_index):
    """Return a light photo with `PHOTO_TEXT` in `WORD_BOX`, and one emblem in `LOGO_BOX`."""
    photo = np.full((*PHOTO_SIZE[::-1], 3), 220, np.uint8)
    emblem = generate_emblem(np.random.default_rng(design_index))
    for artwork, (x1, y1, x2, y2) in ((render_text(PHOTO_TEXT, Typeface()), WORD_BOX), (emblem, LOGO_BOX)):
        alpha = cv2.resize(artwork.pixels[..., 3], (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA)
        photo[y1:y2, x1:x2] -= (alpha[..., None] * 0.8).astype(np.uint8)
    return photo


def create_workspace(directory):
    word_quad = quads.expand_quad(quads.make_rectangle(*WORD_BOX), 0.01, 0.08).tolist()
    _write_data_directory(directory / "data", word_quad)
    _write_downloads(directory / "work")
    _write_manifest(directory, word_quad)
    (directory / "words.txt").write_text("market\nhouse\ngarden\ncoffee\nVelomar\nBrixton\n")
    return Workspace(directory)


def _write_data_directory(directory, word_quad):
    rng, mall_rows = np.random.default_rng(0), []
    for index in range(5):
        write_image(directory / "gallery" / f"logo{index}.png", generate_emblem(rng).pixels)
        write_image(directory / "backgrounds" / f"{index}.png", draw_photo(index))
        write_image(directory / assets.MALL_DIRECTORY / f"{index}.png", draw_photo(index))
        mall_rows.append({"image": f"{index}.png", "words": [{"text": PHOTO_TEXT, "quad": word_quad}]})
    write_rows(directory / assets.MALL_DIRECTORY / "words.jsonl", mall_rows)


def _write_downloads(directory):
    font_directories = [
        *(f"{assets.FONT_DIRECTORY}/latin/{category}" for category in set(assets.FONT_CATEGORIES)),
        *(f"{assets.FONT_DIRECTORY}/{script}/serif" for script in ("cyrillic", assets.SIMPLIFIED_CHINESE)),
        *(f"{assets.CJK_FONT_DIRECTORY}/{script}" for script in list(CJK_CHARACTERS)[1:]),
    ]
    for font_directory in font_directories:  # this font draws a box for any character that is not Latin
        (directory / font_directory).mkdir(parents=True)
        font_path = directory / font_directory / f"{Path(font_directory).name}.ttf"
        font_path.write_bytes(ImageFont.load_default(20).font_bytes)
    rng = np.random.default_rng(1)
    for name in ("game-icons-first", "game-icons-second", "simple-icons-velomar"):
        write_image(directory / assets.ICON_DIRECTORY / f"{name}.png", generate_emblem(rng).pixels)
    words = {"latin": ["größe", "café", "tienda"], "cyrillic": ["аптека"], "korean": ["가나", "다라"]}
    text_assets = {"characters": CJK_CHARACTERS, "missing_characters": {"korean.ttf": "라"}, "words": words}
    (directory / assets.TEXT_ASSETS_FILE).write_text(json.dumps(text_assets))


def _write_manifest(directory, word_quad):
    """Write a git repository, and a manifest with training and held-out photos of most sources."""
    clone_directory = directory / "clones" / "owner+photos"
    for design_index in range(2):  # twice the size that the labels refer to
        write_image(
            clone_directory / f"{design_index}.png", cv2.resize(draw_photo(design_index), None, fx=2, fy=2)
        )
    write_image(clone_directory / "word.png", draw_photo(0)[36:76, 55:235])
    git = ["git", "-C", clone_directory, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Add photos"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    defaults = {"scale": 0.5, "quality": 90, "words": None, "logos": [], "ignored": []}
    words = [{"text": PHOTO_TEXT, "polygon": word_quad}]
    rows = [
        defaults
        | {"image": "mall-0000.webp", "source": "mall", "scale": 1, "words": words}
        | {"origin": [None, None, f"{assets.MALL_DIRECTORY}/0.png"]}
    ]
    photo_counts = {"total_text": 1, "iiit5k": 1, "shop": 1, "logo": 4}  # in each split
    for (source, count), is_validation in itertools.product(photo_counts.items(), (False, True)):
        names = (f"{source}-{index:04d}.webp" for index in itertools.count())
        split_names = (name for name in names if is_held_out(name) == is_validation)
        for index, name in enumerate(itertools.islice(split_names, count)):
            labels = {
                "total_text": {"words": words},
                "iiit5k": {"words": [{"text": PHOTO_TEXT, "polygon": []}], "scale": 1},
                "shop": {"ignored": [LOGO_BOX]},
                "logo": {"logos": [{"class": f"design{index % 2}", "box": LOGO_BOX}]},
            }[source]
            origin = ["owner/photos", commit, "word.png" if source == "iiit5k" else f"{index % 2}.png"]
            rows.append(defaults | {"image": name, "source": source, "origin": origin} | labels)
    write_rows(directory / "manifest.jsonl", rows)
