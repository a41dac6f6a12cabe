"""The network of `descriptor.onnx`, which maps a keypoint's patch to a descriptor and a logo logit."""

import itertools

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from storefront.arrays import Array, Transform
from storefront.features.descriptors import DESCRIPTOR_CHANNEL_COUNT, DESCRIPTOR_DIMENSIONS, LOGO_CHANNEL
from storefront.features.patches import PATCH_SIZE, extract_patches
from storefront.features.scale_space import SCALE, X, Y, detect_keypoints
from storefront.geometry import quads, warps
from storefront.synthetic import signs
from tools.training import view_pairs
from tools.training.logos import LogoGenerator
from tools.training.task import Losses, Sample, Task, Tensors

IMAGE_SIZE = (208, 144)  # width and height in pixels
PATCH_LENGTH = PATCH_SIZE * PATCH_SIZE
PAIR_COUNT, BACKGROUND_PATCH_COUNT = 12, 4  # in one sample
TEMPERATURE = 0.06  # of the contrastive loss


class DescriptorNetwork(nn.Sequential):
    """Maps `(n, PATCH_LENGTH)` patches to `(n, DESCRIPTOR_CHANNEL_COUNT)`."""

    def __init__(self) -> None:
        hidden_layers = (
            nn.Sequential(nn.Linear(in_size, out_size, bias=False), nn.BatchNorm1d(out_size), nn.ReLU())
            for in_size, out_size in itertools.pairwise((PATCH_LENGTH, 384, 256, 128))
        )
        super().__init__(*hidden_layers, nn.Linear(128, DESCRIPTOR_CHANNEL_COUNT))


def _match_keypoints(first: Array, second: Array, first_to_second: Transform) -> tuple[Array, Array]:
    """Match keypoints as mutual nearest neighbors in position and scale, under a known homography.

    Return the matched indices into `first`, and for every keypoint of `first` its nearest in `second`.
    """
    projected_image = quads.project_points(first_to_second, quads.make_rectangle(0, 0, *IMAGE_SIZE))
    scale_ratio = np.sqrt(quads.compute_area(projected_image) / np.prod(IMAGE_SIZE))
    offsets = quads.project_points(first_to_second, first[:, [X, Y]])[:, None] - second[:, [X, Y]]
    position_errors = np.linalg.norm(offsets, axis=2) / second[:, SCALE]
    scale_errors = np.log(first[:, None, SCALE] * scale_ratio / second[:, SCALE])
    errors = np.hypot(position_errors / 1.1, scale_errors / 0.33)
    nearest_indices = errors.argmin(1)
    is_mutual = errors.argmin(0)[nearest_indices] == np.arange(len(first))
    return np.flatnonzero((errors.min(1) < 1) & is_mutual), nearest_indices


def generate_sign_patches(logo_generator: LogoGenerator) -> tuple[Array, Array, Array]:
    """Render one sign in two views, and extract the patches of its keypoints.

    Return `(n, 2, PATCH_LENGTH)` matching pairs, `(n,)` flags of the pairs that are known to be on a
    logo, and `(m, PATCH_LENGTH)` background patches.
    """
    assets, rng = logo_generator.assets, logo_generator.rng
    is_photo = assets.sample_bool(0.15)
    if is_photo:
        artwork = view_pairs.sample_photo_artwork(assets)
    else:
        artwork = view_pairs.sample_logo_artwork(logo_generator)
    scale = np.exp(rng.uniform(np.log(45), np.log(130))) / np.sqrt(np.prod(artwork.size))
    yaw, pitch, roll = np.clip(rng.normal(0, 22), -55, 55), rng.uniform(0, 30), rng.normal(0, 5)
    homography = signs.compute_sign_homography(artwork, np.array(IMAGE_SIZE) / 2, scale, yaw, pitch, roll)
    views, logo_keypoints, scale_spaces, background_batches = [], [], [], []
    for view_scale in (1.0, np.exp(rng.uniform(-0.8, 0))):
        size = round(IMAGE_SIZE[0] * view_scale), round(IMAGE_SIZE[1] * view_scale)
        jitter = view_pairs.sample_jitter(assets, IMAGE_SIZE, 0.9)
        view_homography = quads.make_scaling(view_scale) @ jitter @ homography
        view = view_pairs.render_view(assets, artwork, view_homography, size, 1.0, 0.06, is_photo)
        keypoints, scale_space = detect_keypoints(warps.to_gray(view.pixels), 300, 1.0)
        x, y = np.minimum(keypoints[:, [X, Y]].astype(int), np.subtract(size, 1)).T
        # In units of the keypoint's scale.
        edge_distances = (
            cv2.distanceTransform(255 - view.edge_mask, cv2.DIST_L2, 3)[y, x] / keypoints[:, SCALE]
        )
        is_background = (edge_distances > 5) & (view.ignore_mask[y, x] < 20)
        background_batches.append(extract_patches(scale_space, keypoints[is_background][::3]))
        views.append(view)
        logo_keypoints.append(keypoints[edge_distances < 2.2])
        scale_spaces.append(scale_space)
    background_patches = np.concatenate(background_batches).astype(np.float16)
    first, second = logo_keypoints
    if not len(first) or not len(second):
        return np.zeros((0, 2, PATCH_LENGTH), np.float16), np.zeros(0, bool), background_patches
    first_to_second = views[1].homography @ np.linalg.inv(views[0].homography)
    matched_indices, nearest_indices = _match_keypoints(first, second, first_to_second)
    matched_indices = rng.permutation(matched_indices)[:30]
    first_patches = extract_patches(scale_spaces[0], first[matched_indices])
    second_patches = extract_patches(scale_spaces[1], second[nearest_indices[matched_indices]])
    is_correlated = (first_patches * second_patches).mean(1) > 0  # otherwise the match is a coincidence
    pairs = np.stack([first_patches, second_patches], 1)[is_correlated]
    return pairs.astype(np.float16), np.full(len(pairs), not is_photo), background_patches


class DescriptorTask(Task):
    name = "descriptor"
    learning_rate = 4e-3
    cpu_batch_size = 64
    buffer_capacity = 200_000
    dynamic_axes = (0,)
    worker_share = 2
    time_fraction = 0.4

    def create_model(self, size: str) -> nn.Module:
        return DescriptorNetwork()

    def generate_sample(self) -> Sample:
        """Return the arrays of `generate_sign_patches`, each with a fixed number of rows."""
        generator = self.logo_generator
        pairs, is_on_logo, background = generate_sign_patches(generator)
        while len(pairs) < PAIR_COUNT or len(background) < BACKGROUND_PATCH_COUNT:
            columns = zip((pairs, is_on_logo, background), generate_sign_patches(generator), strict=True)
            pairs, is_on_logo, background = map(np.concatenate, columns)
        background = generator.rng.permutation(background)
        return pairs[:PAIR_COUNT], is_on_logo[:PAIR_COUNT], background[:BACKGROUND_PATCH_COUNT]

    def prepare_batch(self, batch: Tensors) -> tuple[Tensor, Tensors]:
        pairs, is_on_logo, background = (column.flatten(0, 1) for column in batch)
        patches = torch.cat([pairs[:, 0], pairs[:, 1], background]).view(-1, PATCH_SIZE, PATCH_SIZE)
        patches = patches.flip([axis for axis in (1, 2) if self.assets.sample_bool(0.25)])
        return patches.flatten(1).float(), [is_on_logo]

    def compute_losses(self, model: nn.Module, output: Tensor, targets: Tensors) -> Losses:
        (is_on_logo,) = targets
        pair_count, background_count = len(is_on_logo), len(output) - 2 * len(is_on_logo)
        descriptors = functional.normalize(output[:, :DESCRIPTOR_DIMENSIONS])
        indices = torch.arange(len(output), device=output.device)
        match_logits = (descriptors[:pair_count] / TEMPERATURE) @ descriptors[pair_count:].T
        background_weights = output.new_full((background_count,), 2 * PAIR_COUNT / BACKGROUND_PATCH_COUNT)
        logo_loss = functional.binary_cross_entropy_with_logits(
            output[:, LOGO_CHANNEL],
            (indices < 2 * pair_count).float(),
            torch.cat([is_on_logo, is_on_logo, background_weights]),
        )
        contrastive_loss = functional.cross_entropy(match_logits, indices[:pair_count])
        return {"contrastive": contrastive_loss, "logo": 0.5 * logo_loss}

    def extract_inputs(self, sample: Sample) -> Array:
        return sample[0][:, 0].astype(np.float32)
