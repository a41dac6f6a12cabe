"""The network of `embedder.onnx`, which maps a whole text line or emblem to one embedding.

The embedding is invariant to color and material, but differs for the same word in another typeface.
"""

import itertools
import math
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from storefront.arrays import Array, Image, Quad
from storefront.detection.embedding import EMBEDDING_DIMENSIONS, INPUT_MARGIN, INPUT_SIZE
from storefront.geometry import quads, warps
from tools.training import compositing, validation
from tools.training.assets import TrainingAssets
from tools.training.augmentation import augment_colors, augment_strokes
from tools.training.layers import ResidualBlock, create_conv_block, normalize_pixels
from tools.training.logos import EMBLEM, UNLABELED, Logo, LogoGenerator, create_single_region_logo
from tools.training.real_photos import LogoInstance, RealPhotos
from tools.training.task import Losses, Sample, Task, Tensors

REAL_LOGO_PROBABILITY = 0.16
UNIQUE_DESIGN = -1  # the design index of a logo that is in no other sample
ARCHITECTURES = {  # the arguments of `Embedder`
    "large": ((32, 64, 128, 192, 384), (1, 3, 2)),
    "small": ((32, 48, 80, 128, 256), (0, 2, 1)),
}
LOGIT_SCALE = 16.0  # the inverse temperature of the contrastive loss


class Embedder(nn.Module):
    """Maps uint8 images of `INPUT_SIZE` to `(n, EMBEDDING_DIMENSIONS)` unnormalized embeddings."""

    def __init__(self, channel_counts: tuple[int, ...], block_counts: tuple[int, ...]) -> None:
        """`channel_counts` are for the strides 2 to 16 and the hidden layer, `block_counts` for 4 to 16."""
        super().__init__()
        width, height = INPUT_SIZE
        *stride_channels, hidden_channels = channel_counts
        layers = [create_conv_block(3, stride_channels[0], 4, 2)]
        for (in_channels, out_channels), block_count in zip(
            itertools.pairwise(stride_channels), block_counts, strict=True
        ):
            layers.append(create_conv_block(in_channels, out_channels, 3, 2))
            layers += (ResidualBlock(out_channels) for _ in range(block_count))
        self.layers = nn.Sequential(
            *layers,
            nn.Conv2d(stride_channels[-1], hidden_channels, (height // 16, width // 16), bias=False),
            nn.BatchNorm2d(hidden_channels),
            nn.ReLU(),
            nn.Conv2d(hidden_channels, EMBEDDING_DIMENSIONS, 1),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers(normalize_pixels(pixels)).flatten(1)


def sample_region_quad(assets: TrainingAssets, is_emblem: bool) -> Quad:
    """Return a region's quad in the embedder's input, with the detector's errors and viewpoint changes."""
    rng, size = assets.rng, np.array(INPUT_SIZE)
    inset = size * INPUT_MARGIN / (1 + 2 * INPUT_MARGIN)
    errors = rng.normal(0, (0.06, 0.06) if is_emblem else (0.03, 0.07), (2, 2)) * size
    quad = quads.make_rectangle(*inset + errors[0], *size - inset + errors[1])
    if is_emblem:
        distortion = quads.make_rotation(rng.normal(0, 8)) @ quads.make_shear(rng.normal(0, 0.13))
    else:
        distortion = np.eye(3)
    corner_noise = rng.normal(0, 1.3 if is_emblem else 0.8, (4, 2))
    return quads.project_points(distortion, quad - size / 2) + size / 2 + corner_noise


def render_region(assets: TrainingAssets, logo: Logo) -> Image:
    """Return the first region of `logo` as a degraded, standardized image of `INPUT_SIZE`."""
    rng, artwork, is_emblem = assets.rng, logo.artwork, logo.letter_counts[0] == EMBLEM
    if assets.sample_bool(0.4 if is_emblem else 0.15):
        artwork = compositing.perturb_artwork(assets, artwork, 0.025 if is_emblem else 0)
    height = assets.sample_log_uniform(22, 64) if is_emblem else assets.sample_log_uniform(14, 44)
    aspect_ratio = np.clip(np.divide(*quads.compute_size(artwork.lines[0])) * rng.uniform(0.5, 1), 0.7, 8)
    size = round(min(height * aspect_ratio, 100)), round(height)
    quad = sample_region_quad(assets, is_emblem) * np.divide(size, INPUT_SIZE)
    scene, style = compositing.sample_background(assets, size), compositing.sample_sign_style(assets, artwork)
    homography = quads.compute_homography(artwork.lines[0], quad)
    compositing.composite_sign(assets, scene, artwork, homography, style, 0.4 if is_emblem else 0.15)
    if assets.sample_bool(0.06):
        compositing.draw_occluder(assets, scene)
    scene = compositing.degrade_image(assets, scene, rng.uniform(0.1, 1.3) * min(height / 32, 1))
    return warps.standardize_image(cv2.resize(scene, INPUT_SIZE))


def render_photo_pair(assets: TrainingAssets) -> list[Image]:
    """Return two augmented crops of the same word or random rectangle of a photo."""
    rng, photo = assets.rng, assets.choose_item(assets.photos)
    is_word = bool(photo.words) and assets.sample_bool(0.4)
    corner = rng.uniform(0, 0.85, 2) * photo.pixels.shape[1::-1]
    size = assets.sample_log_uniform(24, 100) * np.exp(rng.normal(0, 0.3, 2))
    quad = assets.choose_item(photo.words).quad if is_word else quads.make_rectangle(*corner, *corner + size)
    images = []
    for _ in range(2):
        homography = quads.compute_homography(quad, sample_region_quad(assets, is_emblem=not is_word))
        crop = warps.warp_image(photo.pixels, homography, INPUT_SIZE)
        images.append(warps.standardize_image(compositing.degrade_image(assets, crop, rng.uniform(0, 1.2))))
    return images


def _generate_similar_lines(generator: LogoGenerator) -> list[Logo]:
    """Return a hard negative pair: one text in two styles, or two texts with one prefix and style."""
    style = generator.sample_style(stacked=generator.assets.sample_bool(0.03))
    text = generator.sample_text(style)[:14].strip()
    if generator.assets.sample_bool(0.5):
        other_style = replace(generator.sample_style(style.stacked), cjk_font=style.cjk_font)
        negative = generator.render_line(text, other_style)
        if not text.isascii():
            negative = generator.generate_line()
    else:
        other_text = text[: len(text) // 2] + generator.sample_text(style) * 2
        negative = generator.render_line(other_text[: len(text)].strip(), style)
    return [generator.render_line(text, style), negative]


def generate_view_pairs(generator: LogoGenerator) -> Array:
    """Return `(2, 2, height, width, 3)` uint8: two views each of two logos, which are often similar."""
    assets, selector = generator.assets, generator.rng.random()
    if selector < 0.14:
        return np.array([render_photo_pair(assets), render_photo_pair(assets)])
    if selector < 0.24:  # verification also compares the embeddings of whole logos
        logos = [create_single_region_logo(generator.generate_logo().artwork, UNLABELED) for _ in range(2)]
    elif selector < 0.64:
        emblem = generator.generate_emblem()
        logos = [
            emblem,
            generator.generate_emblem() if assets.sample_bool(0.7) else generator.choose_flat_logo(),
        ]
    else:
        logos = _generate_similar_lines(generator)
    return np.array([[render_region(assets, logo) for _ in range(2)] for logo in logos])


def render_instance_pair(assets: TrainingAssets, instances: list[LogoInstance]) -> list[Image]:
    """Return augmented crops of two random `instances` of one design, preferring similar aspect ratios."""

    def compute_aspect_ratio(instance: LogoInstance) -> float:
        width, height = quads.compute_size(instance.quad)
        return width / height

    first, *others = (assets.choose_item(instances) for _ in range(4))
    second = min(
        others, key=lambda other: abs(math.log(compute_aspect_ratio(other) / compute_aspect_ratio(first)))
    )
    images = []
    for instance in (first, second):
        quad = sample_region_quad(assets, is_emblem=compute_aspect_ratio(instance) < 2)
        crop = warps.warp_image(
            instance.photo.pixels, quads.compute_homography(instance.quad, quad), INPUT_SIZE
        )
        if assets.sample_bool(0.6):
            crop = warps.resize_image(crop, assets.sample_log_uniform(0.5, 1))
            crop = cv2.resize(compositing.degrade_image(assets, crop, assets.rng.uniform(0, 0.8)), INPUT_SIZE)
        images.append(warps.standardize_image(crop))
    return images


def compute_logit_offsets(design_indices: Tensor) -> Tensor:
    """Return `(2n, 2n)` offsets for the two views of n logos with the `(n,)` `design_indices`.

    They remove from an image's negatives the image itself, and the other logos of its design.
    """
    designs = design_indices.repeat_interleave(2)
    indices = torch.arange(len(designs), device=designs.device)
    is_same_design = (designs[:, None] == designs) & (designs != UNIQUE_DESIGN)
    is_other_logo = indices[:, None] // 2 != indices // 2
    return -1e4 * ((is_same_design & is_other_logo) | (indices[:, None] == indices))


def _compute_logits(output: Tensor, logit_offsets: Tensor) -> Tensor:
    embeddings = functional.normalize(output)
    return LOGIT_SCALE * embeddings @ embeddings.T + logit_offsets


class EmbedderTask(Task):
    name = "embedder"
    sizes = tuple(ARCHITECTURES)
    learning_rate = 2e-3
    cpu_batch_size = 48
    buffer_capacity = 250_000
    dynamic_axes = (0,)
    worker_share = 2

    def __init__(self, assets: TrainingAssets, photos: RealPhotos) -> None:
        super().__init__(assets, photos)
        self._designs = [instances for instances in photos.group_logos_by_design() if len(instances) > 1]
        # A design is sampled in proportion to the square root of its instance count.
        self._design_indices = [
            index for index, instances in enumerate(self._designs) for _ in range(math.isqrt(len(instances)))
        ]

    def create_model(self, size: str) -> nn.Module:
        return Embedder(*ARCHITECTURES[size])

    def generate_sample(self) -> Sample:
        """Return two views each of two logos, as from `generate_view_pairs`, and `(2,)` design indices."""
        assets = self.assets
        if self._designs and assets.sample_bool(REAL_LOGO_PROBABILITY):
            indices = [assets.choose_item(self._design_indices) for _ in range(2)]
            pairs = [render_instance_pair(assets, self._designs[index]) for index in indices]
            return np.array(pairs), np.array(indices)
        return generate_view_pairs(self.logo_generator), np.full(2, UNIQUE_DESIGN)

    def prepare_batch(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        view_pairs, design_indices = batch
        pixels = view_pairs.flatten(0, 2)
        if self.assets.sample_bool(0.3):  # mirroring the whole batch yields new artwork
            pixels = pixels.flip(self.assets.choose_item([1, 2]))
        pixels = augment_colors(augment_strokes(pixels, jitter_scale=0.7), 0.3)
        return pixels, [compute_logit_offsets(design_indices.flatten())]

    def compute_losses(self, model: nn.Module, output: Tensor, targets: Tensors) -> Losses:
        positive_indices = torch.arange(len(output), device=output.device) ^ 1
        return {"contrastive": functional.cross_entropy(_compute_logits(output, *targets), positive_indices)}

    def compute_distillation_loss(self, output: Tensor, teacher_output: Tensor, targets: Tensors) -> Tensor:
        teacher_probabilities = _compute_logits(teacher_output, *targets).softmax(1)
        return 0.5 * functional.cross_entropy(_compute_logits(output, *targets), teacher_probabilities)

    def extract_inputs(self, sample: Sample) -> Array:
        return sample[0][:, 0]

    def validate_model(self, predict: validation.Predictor, photos: RealPhotos) -> validation.Figures:
        return validation.measure_logo_retrieval(predict, photos)
