"""Learned, PCA-SIFT and SIFT descriptors of keypoint patches, quantized to int8."""

from collections.abc import Callable

import numpy as np

from storefront.arrays import Array, sigmoid
from storefront.features.patches import PATCH_SIZE
from storefront.runtime.kernels import kernel

QUANTIZATION_SCALE = 200.0  # the norm of a unit vector after quantization to int8

# The output channels of `descriptor.onnx`: the descriptor, then the logit that the patch lies on a logo.
DESCRIPTOR_DIMENSIONS = 32
LOGO_CHANNEL = DESCRIPTOR_DIMENSIONS
DESCRIPTOR_CHANNEL_COUNT = DESCRIPTOR_DIMENSIONS + 1

Describer = Callable[[Array], tuple[Array, Array]]
"""Maps `(n, PATCH_SIZE**2)` patches to `(n, dimensions)` int8 descriptors and `(n,)` logo probabilities."""


def make_learned_describer(network: Callable[[Array], Array]) -> Describer:
    """Return a describer that runs `network`, which has the inputs and outputs of `descriptor.onnx`."""

    def describe_patches(patches: Array) -> tuple[Array, Array]:
        outputs = network(patches) if len(patches) else np.zeros((0, DESCRIPTOR_CHANNEL_COUNT), np.float32)
        descriptors = quantize_vectors(normalize_rows(outputs[:, :DESCRIPTOR_DIMENSIONS]))
        return descriptors, sigmoid(outputs[:, LOGO_CHANNEL])

    return describe_patches


def make_pca_sift_describer(mean: Array, basis: Array) -> Describer:
    """Return a PCA-SIFT describer (Ke and Sukthankar, 2004), whose logo probabilities are all 1.

    It subtracts `mean` from the normalized gradient patch and projects the result on `basis`.
    """

    def describe_patches(patches: Array) -> tuple[Array, Array]:
        descriptors = quantize_vectors((compute_gradients(patches) - mean) @ basis)
        return descriptors, np.ones(len(patches), np.float32)

    return describe_patches


def describe_sift(patches: Array) -> tuple[Array, Array]:
    """Return SIFT descriptors (Lowe, 2004) of `patches`, clipped at 0.2, and logo probabilities of 1."""
    clipped_histograms = np.minimum(normalize_rows(compute_sift_histograms(patches)), 0.2)
    return quantize_vectors(normalize_rows(clipped_histograms)), np.ones(len(patches), np.float32)


def compute_gradients(patches: Array) -> Array:
    """Return the L2-normalized x and y gradients of `patches`, `(n, 2 * (PATCH_SIZE - 2) ** 2)`."""
    squares = patches.reshape(-1, PATCH_SIZE, PATCH_SIZE)
    dx, dy = squares[:, 1:-1, 2:] - squares[:, 1:-1, :-2], squares[:, 2:, 1:-1] - squares[:, :-2, 1:-1]
    return normalize_rows(np.stack([dx, dy], 1).reshape(len(patches), 2 * (PATCH_SIZE - 2) ** 2))


def normalize_rows(vectors: Array) -> Array:
    """Return `vectors` L2-normalized along the last axis."""
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-12)[..., None]


def quantize_vectors(vectors: Array) -> Array:
    """Return `vectors` times `QUANTIZATION_SCALE`, rounded and clipped to int8."""
    return np.clip(np.rint(vectors * QUANTIZATION_SCALE), -127, 127).astype(np.int8)


@kernel
def compute_sift_histograms(patches: Array) -> Array:
    """Return `(n, 128)`: 4 by 4 histograms of 8 gradient orientations for `(n, PATCH_SIZE**2)` `patches`."""
    histograms = np.zeros((len(patches), 4, 4, 8), np.float32)
    for i in range(len(patches)):
        patch = patches[i].reshape(PATCH_SIZE, PATCH_SIZE)
        for y in range(1, PATCH_SIZE - 1):
            for x in range(1, PATCH_SIZE - 1):
                dx, dy = patch[y, x + 1] - patch[y, x - 1], patch[y + 1, x] - patch[y - 1, x]
                u = (x + 0.5) * 4 / PATCH_SIZE - 0.5
                v = (y + 0.5) * 4 / PATCH_SIZE - 0.5
                angle_bin = np.arctan2(dy, dx) * 4 / np.pi + 8
                magnitude = np.sqrt(dx * dx + dy * dy) * np.exp(-((u - 1.5) ** 2 + (v - 1.5) ** 2) / 8)
                for row in range(max(int(np.floor(v)), 0), min(int(v + 2), 4)):
                    for column in range(max(int(np.floor(u)), 0), min(int(u + 2), 4)):
                        weight = magnitude * (1 - abs(v - row)) * (1 - abs(u - column))
                        histograms[i, row, column, int(angle_bin) % 8] += weight * (1 - angle_bin % 1)
                        histograms[i, row, column, (int(angle_bin) + 1) % 8] += weight * (angle_bin % 1)
    return histograms.reshape(len(patches), 128)
