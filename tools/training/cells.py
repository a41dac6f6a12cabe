"""The network of `cells.onnx`, the dense descriptor with which verification compares a proposal with a crop.

For each cell of 4 × 4 pixels it outputs a 32-dimensional descriptor, the logit that the cell contains a
logo's edges, and a background logit: the log of the cell's mean match odds with cells of other images.
"""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from storefront.arrays import Array
from storefront.geometry import quads, warps
from storefront.synthetic import signs
from storefront.verification.cells import (
    BACKGROUND_CHANNEL,
    CELL_CHANNEL_COUNT,
    CELL_DIMENSIONS,
    CELL_SIZE,
    COSINE_LOGIT_SCALE,
    FOREGROUND_CHANNEL,
)
from tools.training import view_pairs
from tools.training.augmentation import augment_colors
from tools.training.layers import ResidualBlock, create_conv_block, normalize_pixels
from tools.training.logos import LogoGenerator
from tools.training.task import Losses, Sample, Task, Tensors

IMAGE_SIZE = (112, 80)  # width and height in pixels
GRID_SIZE = (IMAGE_SIZE[0] // CELL_SIZE, IMAGE_SIZE[1] // CELL_SIZE)
ANCHOR_COUNT = 48  # point correspondences in each pair of views


class CellNetwork(nn.Module):
    """Maps `(n, height, width, 3)` uint8 images to `(n, rows, columns, CELL_CHANNEL_COUNT)`."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            create_conv_block(3, 16, 4, 2),
            create_conv_block(16, 48, 4, 2),
            *(ResidualBlock(48, dilation=dilation) for dilation in (1, 2, 1)),
            create_conv_block(48, 96, 1),
            nn.Conv2d(96, CELL_CHANNEL_COUNT, 1),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers(normalize_pixels(pixels)).permute(0, 2, 3, 1)


def generate_views(logo_generator: LogoGenerator) -> tuple[Array, ...]:
    """Return four arrays, each stacked over two views of one logo.

    They are the images, the cells' foreground labels, those labels' loss weights, and
    `(2, ANCHOR_COUNT, 2)` corresponding points.
    """
    assets, rng = logo_generator.assets, logo_generator.rng
    is_photo = assets.sample_bool(0.12)
    if is_photo:
        artwork = view_pairs.sample_photo_artwork(assets)
    else:
        artwork = view_pairs.sample_logo_artwork(logo_generator)
    scale = np.exp(rng.uniform(np.log(48), np.log(115))) / np.sqrt(np.prod(artwork.size))
    center = np.array(IMAGE_SIZE) * rng.normal(0.5, 0.13, 2)
    yaw, pitch, roll = np.clip(rng.normal(0, 25), -55, 55), rng.uniform(0, 20), rng.normal(0, 6)
    homography = signs.compute_sign_homography(artwork, center, scale, yaw, pitch, roll)
    views = []
    for resolution_scale in rng.permutation([rng.uniform(0.7, 1.2), np.exp(rng.uniform(-1.1, 0.1))]):
        jittered = view_pairs.sample_jitter(assets, IMAGE_SIZE, 0.7) @ homography
        views.append(
            view_pairs.render_view(assets, artwork, jittered, IMAGE_SIZE, resolution_scale, 0.2, is_photo)
        )

    edge_masks = [cv2.dilate(view.edge_mask, np.ones((3, 3))) for view in views]
    is_foreground = np.stack(
        [cv2.resize(mask, GRID_SIZE, interpolation=cv2.INTER_AREA) > 60 for mask in edge_masks]
    )
    is_adjacent = np.stack([cv2.dilate(mask.astype(np.uint8), np.ones((3, 3))) > 0 for mask in is_foreground])
    is_ignored = np.stack([cv2.resize(view.ignore_mask, GRID_SIZE) > 20 for view in views])
    weights = np.where(is_foreground, not is_photo, np.where(is_adjacent, 0.3, 1) * ~is_ignored)

    first_points = (rng.permutation(np.argwhere(is_foreground[0]))[:, ::-1] + 0.5) * CELL_SIZE
    first_to_second = views[1].homography @ np.linalg.inv(views[0].homography)
    second_points = quads.project_points(first_to_second, first_points)
    x, y = np.clip(second_points, 0, np.subtract(IMAGE_SIZE, 1)).astype(int).T
    is_inside = (second_points > 2).all(1) & (second_points < np.subtract(IMAGE_SIZE, 2)).all(1)
    visible_indices = np.flatnonzero(is_inside & (edge_masks[1][y, x] > 0))
    if len(visible_indices) < 12:
        return generate_views(logo_generator)
    points = np.stack([first_points, second_points])[:, np.resize(visible_indices, ANCHOR_COUNT)]
    return (
        np.stack([warps.standardize_image(view.pixels) for view in views]),
        is_foreground.astype(np.float32),
        weights.astype(np.float32),
        points.astype(np.float32),
    )


class CellsTask(Task):
    name = "cells"
    learning_rate = 2e-3
    cpu_batch_size = 12
    buffer_capacity = 100_000
    dynamic_axes = (1, 2)
    worker_share = 2

    def create_model(self, size: str) -> nn.Module:
        return CellNetwork()

    def generate_sample(self) -> Sample:
        return generate_views(self.logo_generator)

    def prepare_batch(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        if self.assets.sample_bool(0.5):  # swap the two views
            batch = [tensor.flip(1) for tensor in batch]
        pixels, *targets = batch
        return augment_colors(pixels.flatten(0, 1), 0.2), targets

    def compute_losses(self, model: nn.Module, output: Tensor, targets: Tensors) -> Losses:
        (foreground, weights, points), output = targets, output.permute(0, 3, 1, 2)
        batch_size, image_size = len(points), output.new_tensor(IMAGE_SIZE)
        rows, columns = (torch.arange(count, device=output.device) for count in GRID_SIZE[::-1])
        cell_centers = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * CELL_SIZE
        sample_indices = torch.arange(batch_size * ANCHOR_COUNT, device=output.device) // ANCHOR_COUNT
        same_sample_penalty = (sample_indices[:, None] == sample_indices) * -1e4
        sampling_grid = (points.flatten(0, 1) / image_size * 2 - 1)[:, None]
        sampled = functional.grid_sample(output, sampling_grid, align_corners=False)
        # (batch_size, 2, ANCHOR_COUNT, CELL_CHANNEL_COUNT)
        point_outputs = sampled[:, :, 0].transpose(1, 2).unflatten(0, (batch_size, 2))
        anchors, positives = functional.normalize(point_outputs[..., :CELL_DIMENSIONS], dim=-1).unbind(1)
        anchors = anchors * COSINE_LOGIT_SCALE
        # The negatives are the second view's cells, except those near the positive, and the
        # positives of the other samples.
        second_view_cells = functional.normalize(output[1::2, :CELL_DIMENSIONS]).flatten(2)
        is_near_positive = torch.cdist(points[:, 1], cell_centers[None]) < 5.5
        same_image_logits = anchors @ second_view_cells - 1e4 * is_near_positive
        other_image_logits = anchors.flatten(0, 1) @ positives.flatten(0, 1).T + same_sample_penalty
        other_image_log_sums = other_image_logits.logsumexp(1)
        positive_logits = (anchors * positives).sum(-1).flatten()
        log_sums = [positive_logits, same_image_logits.logsumexp(2).flatten(), other_image_log_sums]
        contrastive_losses = torch.stack(log_sums).logsumexp(0) - positive_logits
        foreground_loss = functional.binary_cross_entropy_with_logits(
            output[:, FOREGROUND_CHANNEL], foreground.flatten(0, 1), weights.flatten(0, 1)
        )
        background_targets = other_image_log_sums.detach() - np.log((batch_size - 1) * ANCHOR_COUNT)
        background_logits = point_outputs[:, 0, :, BACKGROUND_CHANNEL].flatten()
        return {
            "contrastive": contrastive_losses.mean(),
            "foreground": 2 * foreground_loss,
            "background": 0.2 * functional.mse_loss(background_logits, background_targets),
        }

    def extract_inputs(self, sample: Sample) -> Array:
        return sample[0][:1]
