"""The network of `text_recognizer.onnx`, a CTC text recognizer, and its tables in `text_recognizer.npz`.

For every 4 pixels of a strip, the network outputs the logits of the CTC blank, of "any CJK character", of a
space and of each Latin and Cyrillic letter, followed by an embedding that identifies the CJK character. It
also recognizes letters rotated by 90°, which is how a stacked line appears in its strip.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from storefront.arrays import Array, Image, Quad
from storefront.geometry import quads, warps
from storefront.ocr.ctc import BLANK, collapse_labels
from storefront.ocr.normalization import is_chinese, normalize_character, normalize_text, split_words
from storefront.ocr.rectification import (
    CHARACTER_WIDTH,
    HORIZONTAL_MARGIN,
    STRIP_HEIGHT,
    VERTICAL_MARGIN,
)
from storefront.ocr.text_recognizer import ANY_CHINESE_CLASS
from storefront.synthetic import signs
from storefront.synthetic.artwork import concatenate_artwork, generate_emblem
from tools.training import compositing, validation
from tools.training.assets import CYRILLIC, TrainingAssets, count_letters, remove_label_margins
from tools.training.augmentation import augment_colors, augment_strokes
from tools.training.exclusions import is_excluded
from tools.training.layers import ResidualBlock, create_conv_block, normalize_pixels
from tools.training.logos import LogoGenerator, compute_letter_count, concatenate_logos
from tools.training.real_photos import MAX_WORD_LENGTH, RealPhotos, TranscribedWord
from tools.training.task import Losses, Sample, Task, Tensors

STRIP_WIDTH = 144  # pixels
MAX_LABEL_LENGTH = 20
REAL_FRACTION, EMPTY_FRACTION = 0.22, 0.04  # of the strips; the others are synthetic
CJK_PROBABILITY = 0.3  # of a synthetic strip
WORD_WEIGHTS = {"mall": 8, "iiit5k": 1}  # sampling weights by source; the others have `DEFAULT_WORD_WEIGHT`
DEFAULT_WORD_WEIGHT = 2
LETTERS = sorted(set(map(normalize_character, "abcdefghijklmnopqrstuvwxyz0123456789&" + CYRILLIC)))
ALPHABET = ["", "?", " ", *LETTERS]  # starts with `BLANK`, `ANY_CHINESE_CLASS` and `SPACE_CLASS`
SPACE_CLASS = ALPHABET.index(" ")
ARCHITECTURES = {  # the first arguments of `TextRecognizer`
    "large": ((48, 96, 160, 224, 352), (2, 5), 128),
    "medium": ((32, 64, 96, 128, 224), (1, 4), 96),
    "small": ((32, 48, 64, 96, 160), (1, 3), 64),
}


class TextRecognizer(nn.Module):
    """Maps `(n, STRIP_HEIGHT, width, 3)` uint8 strips to `(n, columns, class logits + embedding)`."""

    def __init__(
        self,
        channel_counts: tuple[int, ...],
        block_counts: tuple[int, ...],
        embedding_size: int,
        cjk_count: int,
    ) -> None:
        """`channel_counts` are for the vertical strides 2 to 32, and `block_counts` for 8 and 32."""
        super().__init__()
        channels2, channels4, channels8, channels16, channels32 = channel_counts
        self.layers = nn.Sequential(
            create_conv_block(3, channels2, 4, 2),
            create_conv_block(channels2, channels4, 3, 2),
            create_conv_block(channels4, channels8, 3, (2, 1)),
            create_conv_block(channels8, channels8),
            *(ResidualBlock(channels8) for _ in range(block_counts[0])),
            create_conv_block(channels8, channels16, 3, (2, 1)),
            nn.Conv2d(channels16, channels32, (2, 1), bias=False),  # merges the last two rows
            nn.BatchNorm2d(channels32),
            nn.ReLU(),
            *(ResidualBlock(channels32, (1, 3), (1, 1 + index % 3)) for index in range(block_counts[1])),
            nn.Conv2d(channels32, len(ALPHABET) + embedding_size, 1),
        )
        # Stored in the `.npz` file rather than in the ONNX model, because few columns need it.
        self.cjk_classifier = nn.Linear(embedding_size, cjk_count, bias=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers(normalize_pixels(pixels))[:, :, 0].transpose(1, 2)


def is_recognizable(word: TranscribedWord, cjk_indices: Mapping[str, int]) -> bool:
    """Return whether `word` fits in a strip, is high enough, and has only characters that have a class."""
    has_known_characters = all(
        character in cjk_indices
        if is_chinese(character)
        else normalize_character(character) in ("", *LETTERS)
        for character in word.text
    )
    return (
        has_known_characters
        and bool(normalize_text(word.text))
        and 1 < count_letters(word.text) <= MAX_WORD_LENGTH
        and quads.compute_size(word.quad)[1] > 8
        and not quads.is_degenerate(quads.expand_quad(word.quad, 0.1, 0.3))
    )


def pad_strip(strip: Image) -> Image:
    """Return `strip` standardized, and padded on the right to `STRIP_WIDTH` with the mean value."""
    padding, color = STRIP_WIDTH - strip.shape[1], (warps.STANDARD_MEAN,) * 3
    standardized = warps.standardize_image(strip)
    return cv2.copyMakeBorder(standardized, 0, 0, 0, padding, cv2.BORDER_CONSTANT, value=color)


def encode_labels(text: str, cjk_indices: Mapping[str, int]) -> tuple[Array, Array]:
    """Return the `ALPHABET` classes of `text`, and the `cjk_indices` of its CJK characters.

    They are padded to `MAX_LABEL_LENGTH` with `BLANK` and -1. Apostrophes are dropped, and other
    punctuation becomes a space.
    """
    normalized = " ".join(split_words(text))[:MAX_LABEL_LENGTH]
    classes = [
        ANY_CHINESE_CLASS if is_chinese(character) else ALPHABET.index(character) for character in normalized
    ]
    indices = [cjk_indices[character] for character in normalized if is_chinese(character)]
    return (
        np.array(classes + [BLANK] * (MAX_LABEL_LENGTH - len(classes))),
        np.array(indices + [-1] * (MAX_LABEL_LENGTH - len(indices))),
    )


class StripGenerator:
    """Renders strips with the detector's localization errors: loose or tight, rotated and sheared."""

    def __init__(self, logo_generator: LogoGenerator, real_words: list[TranscribedWord]) -> None:
        self.logo_generator, self.assets, self.rng = logo_generator, logo_generator.assets, logo_generator.rng
        self._backgrounds = [compositing.sample_background(self.assets, (256, 48)) for _ in range(2000)]
        self._emblems = [logo_generator.generate_emblem() for _ in range(500)]
        self._real_words = [
            word
            for word in real_words
            for _ in range(WORD_WEIGHTS.get(word.photo.source, DEFAULT_WORD_WEIGHT))
        ]

    def sample_line_quad(self, letter_count: float, error_scale: float) -> tuple[Quad, int]:
        """Return the quad of a line of `letter_count` letters within its strip, and the strip's width.

        `error_scale` multiplies the localization errors; 0 gives the nominal position.
        """
        rng = self.rng
        height = STRIP_HEIGHT / (1 + 2 * VERTICAL_MARGIN) * np.exp(rng.normal(0, 0.11 * error_scale))
        margins = HORIZONTAL_MARGIN * CHARACTER_WIDTH + rng.normal(0, 5 * error_scale, 2)
        left_margin, right_margin = np.maximum(margins, -1)
        length = letter_count * CHARACTER_WIDTH * np.exp(rng.normal(0, 0.25 * error_scale))
        length = min(length, STRIP_WIDTH - left_margin - right_margin)
        top, bottom = (STRIP_HEIGHT - height) / 2, (STRIP_HEIGHT + height) / 2
        quad = quads.make_rectangle(left_margin, top, left_margin + length, bottom)
        quad[:, 1] += (rng.normal(0, 1.4, 2)[[0, 1, 1, 0]] + rng.normal(0, 0.5, 4)) * error_scale
        quad[:, 0] += np.array([1, 1, -1, -1]) * rng.normal(0, 1.9 * error_scale)
        return quad, int(np.clip(left_margin + length + right_margin, 12, STRIP_WIDTH))

    def render_synthetic_strip(self) -> tuple[Image, str]:
        """Return a strip of rendered text, and that text."""
        rng, assets, generator = self.rng, self.assets, self.logo_generator
        text_style = generator.sample_style(stacked=assets.sample_bool(0.06))
        text = generator.sample_text(text_style, CJK_PROBABILITY)
        while compute_letter_count(text, text_style) > STRIP_WIDTH / CHARACTER_WIDTH - 0.5:
            text = text[:-1].rstrip()
        if not text.isascii():
            text_style = replace(text_style, weight=min(text_style.weight, 2))
        line = generator.render_line(text, text_style)
        artwork, source_quad, letter_count = line.artwork, line.artwork.lines[0], line.letter_counts[0]
        if assets.sample_bool(0.08) and not text_style.stacked:  # an emblem in the line, with no label
            emblem = assets.choose_item(self._emblems)
            logos = [emblem.scale_by(artwork.size[1] * rng.uniform(0.9, 1.4) / emblem.artwork.size[1]), line]
            if assets.choose_item([False, True]):
                logos.reverse()
            artwork = concatenate_logos(logos, vertical=False, gap=int(rng.integers(4, 14))).artwork
            letter_count *= artwork.size[0] / line.artwork.size[0]
            source_quad = quads.get_image_quad(artwork.pixels)
        quad, width = self.sample_line_quad(letter_count, 1.0)

        # Render at a lower resolution, and at a still lower one along the line, as in an oblique view.
        min_scale_x, min_scale_y = (0.47, 0.4) if text.isascii() else (0.6, 0.6)
        scale_y = min(1.2, assets.sample_log_uniform(min_scale_y, 1.9))
        scale_x = max(scale_y * min(1.2, assets.sample_log_uniform(0.6, 1.6)), min_scale_x)
        scene_width, scene_height = max(6, round(width * min(scale_x, 1.3))), round(STRIP_HEIGHT * scale_y)
        strip_to_scene = quads.make_scaling(scene_width / width, scene_height / STRIP_HEIGHT)
        homography = strip_to_scene @ quads.compute_homography(source_quad, quad)
        scene = assets.choose_item(self._backgrounds)[:scene_height, :scene_width].copy()
        sign_style = compositing.sample_sign_style(assets, artwork)
        compositing.composite_sign(assets, scene, artwork, homography, sign_style, 0.14)
        if assets.sample_bool(0.2):  # the edge of an adjacent line
            offset = rng.normal(0, 25), assets.choose_item([-1, 1]) * rng.uniform(26, 30)
            adjacent_quad = quad[[1, 0, 3, 2]] if assets.sample_bool(0.5) else quad
            to_adjacent = quads.compute_homography(source_quad, adjacent_quad)
            homography = strip_to_scene @ quads.make_translation(*offset) @ to_adjacent
            adjacent_style = signs.SignStyle(sign_style.foreground_color, board_color=None)
            signs.draw_sign(scene, artwork, homography, adjacent_style)
        if assets.sample_bool(0.04):  # a thin vertical occluder
            x = int(rng.integers(scene_width))
            scene[:, x : x + int(rng.integers(1, 4))] = signs.sample_color(rng)
        severity = rng.uniform(0.1, 1.4) * min(scale_y, scale_x, 1) ** 1.5
        return cv2.resize(compositing.degrade_image(assets, scene, severity), (width, STRIP_HEIGHT)), text

    def rectify_word(self, word: TranscribedWord, error_scale: float) -> Image:
        """Return the strip of `word`, with localization errors multiplied by `error_scale`."""
        quad, width = self.sample_line_quad(count_letters(word.text), error_scale)
        homography = quads.compute_homography(remove_label_margins(word.quad), quad)
        return warps.warp_image(word.get_image(), homography, (width, STRIP_HEIGHT))

    def render_real_strip(self) -> tuple[Image, str]:
        """Return the strip of a word in a photo, and its text. A sharp word is degraded more."""
        assets = self.assets
        word = assets.choose_item(self._real_words)
        strip = self.rectify_word(word, 0.9)
        is_sharp = (
            word.photo.source != "mall" and quads.compute_size(word.quad)[1] > 20 and word.text.isascii()
        )
        if assets.sample_bool(0.75 if is_sharp else 0.4):
            scale = assets.sample_log_uniform(0.42 if is_sharp else 0.6, 1)
            downscaled = warps.resize_image(strip, scale)
            degraded = compositing.degrade_image(assets, downscaled, self.rng.uniform(0, scale))
            strip = cv2.resize(degraded, strip.shape[1::-1])
        return strip, word.text

    def render_background_strip(self) -> Image:
        """Return a photo crop without text, like the detector's false positives."""
        while True:
            width = int(self.rng.integers(40, STRIP_WIDTH))
            pixels, text_mask = self.assets.sample_photo_crop((width, STRIP_HEIGHT))
            if not text_mask.any():
                return pixels

    def render_icon_strip(self) -> Image:
        """Return a row of one to four pictograms or abstract emblems, which must not be read as letters."""
        assets, rng = self.assets, self.rng
        icons = [
            assets.choose_item(assets.pictograms) if assets.sample_bool(0.7) else generate_emblem(rng)
            for _ in range(assets.choose_item([1, 1, 2, 3, 4]))
        ]
        icons = [icon.scale_by(44 / max(icon.size)) for icon in icons]
        row = concatenate_artwork(icons, vertical=False, gap=int(rng.integers(4, 20)))
        quad, width = self.sample_line_quad(len(icons) * assets.sample_log_uniform(1.4, 3.5), 1.0)
        strip = assets.choose_item(self._backgrounds)[:STRIP_HEIGHT, :width].copy()
        homography = quads.compute_homography(quads.get_image_quad(row.pixels), quad)
        compositing.composite_sign(
            assets, strip, row, homography, compositing.sample_sign_style(assets, row), 0.2
        )
        return compositing.degrade_image(assets, strip, rng.uniform(0.1, 1.0))

    def render_strip(self) -> tuple[Image, str]:
        """Return a real, an empty or a synthetic strip, and its text."""
        selector = self.rng.random()
        if selector < EMPTY_FRACTION:
            return self.render_background_strip() if self.assets.sample_bool(
                0.55
            ) else self.render_icon_strip(), ""
        if selector < EMPTY_FRACTION + REAL_FRACTION and self._real_words:
            return self.render_real_strip()
        return self.render_synthetic_strip()


def _compute_log_probabilities(output: Tensor) -> Tensor:
    return output[..., : len(ALPHABET)].log_softmax(2)


class TextRecognizerTask(Task):
    name = "text_recognizer"
    sizes = tuple(ARCHITECTURES)
    learning_rate = 2e-3
    cpu_batch_size = 96
    buffer_capacity = 800_000
    dynamic_axes = (2,)
    worker_share = 5

    def __init__(self, assets: TrainingAssets, photos: RealPhotos) -> None:
        super().__init__(assets, photos)
        characters = dict.fromkeys("".join(assets.script_characters.values()))  # the scripts share many
        self.cjk_indices = {character: index for index, character in enumerate(characters)}
        words = [
            word
            for word in photos.words
            if is_recognizable(word, self.cjk_indices) and not is_excluded(word.text)
        ]
        self.strip_generator = StripGenerator(self.logo_generator, words)

    def create_model(self, size: str) -> nn.Module:
        return TextRecognizer(*ARCHITECTURES[size], len(self.cjk_indices))

    def generate_sample(self) -> Sample:
        """Return a padded strip, and the two arrays of `encode_labels`."""
        strip, text = self.strip_generator.render_strip()
        return pad_strip(strip), *encode_labels(text, self.cjk_indices)

    def prepare_batch(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        strips, classes, cjk_indices = batch
        label_lengths = (classes != BLANK).sum(1).cpu()
        return augment_colors(augment_strokes(strips, jitter_scale=1), 0.3), [
            classes,
            cjk_indices,
            label_lengths,
        ]

    def compute_losses(self, model: nn.Module, output: Tensor, targets: Tensors) -> Losses:
        assert isinstance(model, TextRecognizer)
        (classes, cjk_indices, label_lengths), log_probabilities = targets, _compute_log_probabilities(output)
        ctc_loss = functional.ctc_loss(
            log_probabilities.transpose(0, 1),
            classes,
            torch.full_like(label_lengths, output.shape[1]),
            label_lengths,
            blank=BLANK,
            reduction="sum",
            zero_infinity=True,
        )
        # The embedding is trained where inference reads it: at the first column of each CJK character.
        # Only strips in which the number of predicted characters matches the label's are used.
        is_cjk_column = log_probabilities.argmax(2) == ANY_CHINESE_CLASS
        is_first_column = is_cjk_column & ~functional.pad(is_cjk_column, (1, -1))
        has_expected_count = (is_first_column.sum(1) == (cjk_indices >= 0).sum(1))[:, None]
        cjk_logits = model.cjk_classifier(output[is_first_column & has_expected_count][:, len(ALPHABET) :])
        cjk_targets = cjk_indices[(cjk_indices >= 0) & has_expected_count]
        cjk_loss = functional.cross_entropy(cjk_logits, cjk_targets, reduction="sum")
        return {
            "ctc": ctc_loss / int(label_lengths.sum()),
            "cjk": 0.15 * cjk_loss / max(len(cjk_logits), len(output) / 8),
        }

    def compute_distillation_loss(self, output: Tensor, teacher_output: Tensor, targets: Tensors) -> Tensor:
        *_, label_lengths = targets
        student, teacher = map(_compute_log_probabilities, (output, teacher_output))
        divergence = functional.kl_div(student, teacher, reduction="sum", log_target=True)
        return 0.3 * divergence / int(label_lengths.sum())

    def extract_inputs(self, sample: Sample) -> Array:
        return sample[0][None]

    def validate_model(self, predict: validation.Predictor, photos: RealPhotos) -> validation.Figures:
        """Return by source how many words have exactly their letters recognized. Spaces are ignored."""
        figures = validation.Figures()
        for word in photos.words:
            if is_recognizable(word, self.cjk_indices):
                strip = pad_strip(self.strip_generator.rectify_word(word, error_scale=0))
                predicted = collapse_labels(predict(strip[None])[0, :, : len(ALPHABET)].argmax(1))
                expected, _ = encode_labels(word.text, self.cjk_indices)
                is_correct = np.array_equal(
                    predicted[predicted > SPACE_CLASS], expected[expected > SPACE_CLASS]
                )
                figures.add_result(f"words read ({word.photo.source})", is_correct)
        return figures

    def write_tables(self, model: nn.Module, path: Path) -> None:
        assert isinstance(model, TextRecognizer)
        vectors = model.cjk_classifier.weight.detach().numpy().astype(np.float16)
        np.savez(path, alphabet=np.array([*ALPHABET, *self.cjk_indices]), vectors=vectors)
