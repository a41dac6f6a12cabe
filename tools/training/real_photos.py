"""The photos that `extract_photos.py` wrote, with their labels in the form that the networks train on."""

import argparse
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image

from storefront.arrays import Array, Image, Quad
from storefront.geometry import quads
from storefront.ocr.normalization import normalize_text
from tools.training.assets import LABEL_MARGINS, LogoLabel, Photo, Row, Word, count_letters, read_rows
from tools.training.options import require_output
from tools.training.splits import is_held_out

PHOTO_DIRECTORY, PSEUDO_LABELS_FILE = "photos", "pseudo-labels.jsonl"  # in the `--work` directory
LABELS_FILE = "labels.jsonl"  # in `PHOTO_DIRECTORY`
HELD_OUT_MALL_SOURCE = "held_out_mall"
WORD_CROP_SOURCE = "iiit5k"  # each image is one word
SOURCE_WEIGHTS = {"mall": 0.3, "facade": 0.07, "street": 0.13, "total_text": 0.16, "shop": 0.17, "logo": 0.17}
MAX_WORD_LENGTH = 13  # in Latin letters
# PP-OCR's confidence from which a line is a target of the detector, and of the text recognizer.
MIN_LINE_CONFIDENCE, MIN_TEXT_CONFIDENCE = 0.5, 0.9
MIN_FILL_RATIO = 0.6  # a line that fills less of its rectangle is curved, or merged with another


class CurvedOutline(NamedTuple):
    """The `(n, 2)` top and bottom polylines of a curved word, in reading order."""

    top: Array
    bottom: Array

    def compute_size(self) -> tuple[Array, float]:
        """Return the `(n,)` strictly increasing distances along the center line, and the mean height."""
        steps = np.linalg.norm(np.diff((self.top + self.bottom) / 2, axis=0), axis=1) + 1e-3
        return np.r_[0, steps.cumsum()], float(np.linalg.norm(self.top - self.bottom, axis=1).mean())

    def compute_straightened_quad(self) -> Quad:
        """Return the word's quad in the result of `straighten_image`."""
        distances, height = self.compute_size()
        return quads.make_rectangle(height, 0.6 * height, height + distances[-1], 1.6 * height)

    def straighten_image(self, image: Image) -> Image:
        """Return the word in `image` unwarped, with margins of 1 height beside it and 0.6 above and below."""
        distances, height = self.compute_size()
        columns = np.arange(-height, distances[-1] + height)
        indices = np.clip(np.searchsorted(distances, columns) - 1, 0, len(distances) - 2)
        fractions = ((columns - distances[indices]) / np.diff(distances)[indices])[:, None]
        top, bottom = (points[indices] + fractions * np.diff(points, axis=0)[indices] for points in self)
        rows = np.arange(-0.6 * height, 1.6 * height)[:, None, None] / height
        grid = (top * (1 - rows) + bottom * rows).astype(np.float32)
        return cv2.remap(image, grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@dataclass(frozen=True)
class TranscribedWord:
    """A word that the text recognizer can be trained or validated on."""

    photo: Photo
    text: str
    quad: Quad
    """In the result of `get_image`. It includes `LABEL_MARGINS`."""
    outline: CurvedOutline | None = None

    def get_image(self) -> Image:
        """Return the photo, or for a curved word its straightened surroundings."""
        return self.outline.straighten_image(self.photo.pixels) if self.outline else self.photo.pixels


class LogoInstance(NamedTuple):
    photo: Photo
    quad: Quad


@dataclass
class RealPhotos:
    """The training or the validation split. Each photo is decoded when its pixels are first used."""

    photos: list[Photo] = field(default_factory=list)
    """Without the word crops."""
    words: list[TranscribedWord] = field(default_factory=list)

    def decode_photos(self, thread_count: int) -> None:
        """Decode all photos now, so that processes that are forked later share their memory."""
        photos = {*self.photos, *(word.photo for word in self.words)}
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(lambda photo: photo.text_mask, photos))

    def repeat_by_source(self) -> list[Photo]:
        """Return `photos` with repetitions, so that uniform sampling follows `SOURCE_WEIGHTS`."""
        repeated: list[Photo] = []
        for source, weight in SOURCE_WEIGHTS.items():
            if photos := [photo for photo in self.photos if photo.source == source]:
                repeated += (photos[index % len(photos)] for index in range(int(40_000 * weight)))
        return repeated

    def group_logos_by_design(self) -> list[list[LogoInstance]]:
        """Return the instances that are large enough to embed, for each design that has any."""
        instances = defaultdict(list)
        for photo in self.photos:
            for design, quad in photo.logos:
                short_side, long_side = sorted(quads.compute_size(quad))
                if short_side > 14 and long_side > 22:
                    instances[design].append(LogoInstance(photo, quad))
        return list(instances.values())


def read_photo_rows(options: argparse.Namespace, is_validation: bool) -> list[Row]:
    """Return every `options.photo_step`-th row of the validation split, or of the training split."""
    rows = read_rows(require_output(options.work / PHOTO_DIRECTORY / LABELS_FILE, "extract_photos"))
    return [
        row
        for row in rows
        if is_validation == (row["source"] == HELD_OUT_MALL_SOURCE or is_held_out(row["image"]))
    ][:: options.photo_step]


def load_real_photos(options: argparse.Namespace, is_validation: bool) -> RealPhotos:
    """Return the validation split, which has no pseudo-labels, or the training split."""
    rows, real_photos, pseudo_labels = read_photo_rows(options, is_validation), RealPhotos(), {}
    if not is_validation:
        labels_path = require_output(options.work / PSEUDO_LABELS_FILE, "pseudo_labels")
        pseudo_labels = {row["image"]: row for row in read_rows(labels_path)}
    for row in rows:
        path = options.work / PHOTO_DIRECTORY / row["image"]
        if row["source"] == WORD_CROP_SOURCE:
            real_photos.words.append(_load_word_crop(path, row["words"][0]["text"]))
            continue
        logos = (LogoLabel(logo["class"], quads.make_rectangle(*logo["box"])) for logo in row["logos"])
        photo = Photo(
            path,
            row["source"],
            logos=[logo for logo in logos if min(quads.compute_size(logo.quad)) > 2],
            ignored_emblems=[quads.make_rectangle(*box) for box in row["ignored"]],
        )
        real_photos.photos.append(photo)
        if row["words"] is not None:
            for word in row["words"]:
                real_photos.words += _add_labeled_word(photo, np.array(word["polygon"], float), word["text"])
        elif not is_validation:
            if path.name not in pseudo_labels:
                raise SystemExit(f"{path} has no text labels. Run tools.training.pseudo_labels first.")
            photo.ignored_text.extend(map(np.array, pseudo_labels[path.name]["uncertain"]))
            for line in pseudo_labels[path.name]["lines"]:
                real_photos.words += _add_pseudo_labeled_line(photo, line)
    return real_photos


def _load_word_crop(path: Path, text: str) -> TranscribedWord:
    with PIL.Image.open(path) as image:  # reads only the header
        quad = quads.expand_quad(quads.make_rectangle(0, 0, *image.size), -0.01, -0.04)
    return TranscribedWord(Photo(path, WORD_CROP_SOURCE), text, quad)


def _add_labeled_word(photo: Photo, polygon: Array, text: str | None) -> list[TranscribedWord]:
    """Add the word in the `(n, 2)` `polygon` to `photo`. Return it as a list, which is empty if illegible.

    The polygon runs along the top of the word and back along its bottom. A curved word is added in segments.
    """
    if len(polygon) < 3:
        return []
    top, bottom = polygon[: len(polygon) // 2], polygon[len(polygon) // 2 :][::-1]
    quad = np.array([top[0], top[-1], bottom[-1], bottom[0]])
    if len(polygon) % 2 == 0 and not quads.is_degenerate(quads.expand_quad(quad, 0.05, 0.1)):
        (width, height), centers = quads.compute_size(quad), (top + bottom) / 2
        chord_x, chord_y = (centers[-1] - centers[0]) / (np.linalg.norm(centers[-1] - centers[0]) + 1e-6)
        max_deviation = np.abs((centers - centers[0]) @ [chord_y, -chord_x]).max()
        if text and height > 5 and max_deviation > 0.22 * height:
            for segment in np.stack([top[:-1], top[1:], bottom[1:], bottom[:-1]], 1):
                if not quads.is_degenerate(segment):
                    overlap = min(0.15 * height / quads.compute_size(segment)[0], 0.3)
                    photo.words.append(Word(quads.expand_quad(segment, overlap, 0), None, weight=0.7))
            outline = CurvedOutline(top, bottom)
            return [TranscribedWord(photo, text, outline.compute_straightened_quad(), outline)]
        if text and width > 0.9 * height:
            photo.words.append(Word(quad, text, letter_count=len(text)))
            return [TranscribedWord(photo, text, quad)]
        if width > 1.5 * height > 16:
            photo.words.append(Word(quad, None, weight=0.5))
            return []
    photo.ignored_text.append(cv2.boxPoints(cv2.minAreaRect(polygon.astype(np.float32))).astype(float))
    return []


def _add_pseudo_labeled_line(photo: Photo, line: Row) -> list[TranscribedWord]:
    """Add a `line` from `pseudo_labels.py` to `photo`, and return its confidently transcribed words."""
    quad, text = np.array(line["quad"]), line["text"]
    if quads.is_degenerate(quad):
        return []
    (width, height), is_straight = quads.compute_size(quad), line["fill_ratio"] > MIN_FILL_RATIO
    if is_straight and line["confidence"] > MIN_LINE_CONFIDENCE and len(normalize_text(text)) > 1:
        photo.words.append(Word(_add_label_margins(quad), None, count_letters(text), weight=0.8))
    elif is_straight and width > 3 * height and height < 14:  # too small to transcribe
        photo.words.append(Word(_add_label_margins(quad), None, weight=0.4))
    else:
        photo.ignored_text.append(quads.expand_quad(quad, 0.05, 0.1))
    if not (is_straight and line["confidence"] > MIN_TEXT_CONFIDENCE and height >= 11):
        return []
    if count_letters(text) <= MAX_WORD_LENGTH:
        return [TranscribedWord(photo, text, _add_label_margins(quad))]
    positions, half_pitch, words = line["positions"], 0.5 / len(text), []
    to_photo = quads.compute_homography(quads.UNIT_SQUARE, quad)
    for match in re.finditer(r"\S{3,}", text):
        start, end = positions[match.start()] - half_pitch, positions[match.end() - 1] + half_pitch
        word_quad = quads.project_points(to_photo, quads.make_rectangle(start, 0, end, 1))
        words.append(TranscribedWord(photo, match[0], _add_label_margins(word_quad)))
    return words


def _add_label_margins(quad: Quad) -> Quad:
    """Return the tight `quad` with the margins that `remove_label_margins` removes."""
    return quads.expand_quad(quad, *(margin / (1 - 2 * margin) for margin in LABEL_MARGINS))
