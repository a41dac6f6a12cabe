"""Sampling of the patch around each keypoint, and orientation assignment."""

import numpy as np

from storefront.arrays import Array
from storefront.features.scale_space import ANGLE, OCTAVE, RESPONSE, SCALE, ScaleSpace, X, Y
from storefront.runtime.kernels import kernel

PATCH_SIZE = 16  # samples per side
SAMPLE_SPACING = 1.05  # in units of the keypoint's scale
_SAMPLE_COUNT = PATCH_SIZE * PATCH_SIZE
_CENTER = (PATCH_SIZE - 1) / 2
_BIN_COUNT = 36  # of the orientation histogram


def extract_patches(scale_space: ScaleSpace, keypoints: Array) -> Array:
    """Return `(n, PATCH_SIZE**2)` patches around `(n, 6)` `keypoints`, with mean 0 and variance near 1.

    Each patch is multiplied by the sign of its keypoint's response, so light on dark matches dark on light.
    """
    return _sample_patches(scale_space.pixels, scale_space.octaves, keypoints)


def assign_orientations(scale_space: ScaleSpace, keypoints: Array) -> Array:
    """Return a copy of the upright `keypoints` with `ANGLE` at the peak of each orientation histogram."""
    oriented_keypoints = keypoints.copy()
    oriented_keypoints[:, ANGLE] = _compute_dominant_angles(extract_patches(scale_space, keypoints))
    return oriented_keypoints


@kernel
def _sample_patches(pixels: Array, octaves: Array, keypoints: Array) -> Array:
    """Implement `extract_patches` by bilinear interpolation. `pixels` and `octaves` are a `ScaleSpace`'s."""
    patches = np.empty((len(keypoints), _SAMPLE_COUNT), np.float32)
    # Addressing, gathering and interpolation are separate loops, so that all but the gather vectorize.
    indices, weights = np.empty(_SAMPLE_COUNT, np.uint32), np.empty((2, _SAMPLE_COUNT), np.float32)
    corners = np.empty((_SAMPLE_COUNT, 4), np.float32)
    grid_x = (np.arange(_SAMPLE_COUNT) % PATCH_SIZE - _CENTER).astype(np.float32)
    grid_y = (np.arange(_SAMPLE_COUNT) // PATCH_SIZE - _CENTER).astype(np.float32)
    zero, column_stride = np.float32(0), np.uint32(1)
    for i in range(len(keypoints)):
        keypoint, patch = keypoints[i], patches[i]
        offset, height, width = octaves[int(keypoint[OCTAVE])]
        if min(height, width) < 2:
            patch[:] = 0
            continue
        level, octave_scale, row_stride = pixels[offset:], 0.5 ** keypoint[OCTAVE], np.uint32(width)
        center_x = np.float32(keypoint[X] * octave_scale - 0.5)
        center_y = np.float32(keypoint[Y] * octave_scale - 0.5)
        step = keypoint[SCALE] * octave_scale * SAMPLE_SPACING
        cos, sin = np.float32(step * np.cos(keypoint[ANGLE])), np.float32(step * np.sin(keypoint[ANGLE]))
        max_x, max_y = np.float32(width - 1.01), np.float32(height - 1.01)
        for k in range(_SAMPLE_COUNT):
            x = min(max(center_x + cos * grid_x[k] - sin * grid_y[k], zero), max_x)
            y = min(max(center_y + sin * grid_x[k] + cos * grid_y[k], zero), max_y)
            indices[k] = np.int32(y) * np.int32(width) + np.int32(x)
            weights[0, k], weights[1, k] = x - np.floor(x), y - np.floor(y)
        for k in range(_SAMPLE_COUNT):
            index = indices[k]
            corners[k, 0], corners[k, 1] = level[index], level[index + column_stride]
            corners[k, 2] = level[index + row_stride]
            corners[k, 3] = level[index + row_stride + column_stride]
        values, total, squared_total = corners.ravel(), zero, zero
        for k in range(_SAMPLE_COUNT):
            upper = values[4 * k] + weights[0, k] * (values[4 * k + 1] - values[4 * k])
            lower = values[4 * k + 2] + weights[0, k] * (values[4 * k + 3] - values[4 * k + 2])
            patch[k] = upper + weights[1, k] * (lower - upper)
            total += patch[k]
        mean = total / np.float32(_SAMPLE_COUNT)
        for k in range(_SAMPLE_COUNT):
            squared_total += (patch[k] - mean) * (patch[k] - mean)
        gain = np.float32(np.sign(keypoint[RESPONSE]) / np.sqrt(squared_total / _SAMPLE_COUNT + 1))
        for k in range(_SAMPLE_COUNT):
            patch[k] = (patch[k] - mean) * gain
    return patches


@kernel
def _compute_dominant_angles(patches: Array) -> Array:
    """Return the `(n,)` dominant gradient orientations, in radians, of upright `patches`."""
    angles = np.empty(len(patches), np.float32)
    for i in range(len(patches)):
        patch, histogram = patches[i].reshape(PATCH_SIZE, PATCH_SIZE), np.zeros(_BIN_COUNT)
        for y in range(2, PATCH_SIZE - 2):
            for x in range(2, PATCH_SIZE - 2):
                dx, dy = patch[y, x + 1] - patch[y, x - 1], patch[y + 1, x] - patch[y - 1, x]
                weight = np.hypot(dx, dy) * np.exp(-((x - _CENTER) ** 2 + (y - _CENTER) ** 2) / 12.5)
                nearest_bin = round(np.arctan2(dy, dx) / (2 * np.pi) * _BIN_COUNT)
                for k in range(-2, 3):
                    histogram[(nearest_bin + k) % _BIN_COUNT] += weight * (3 - abs(k))
        peak = histogram.argmax()
        left, right = histogram[(peak - 1) % _BIN_COUNT], histogram[(peak + 1) % _BIN_COUNT]
        peak_offset = (left - right) / (2 * (left + right - 2 * histogram[peak]) - 1e-9)  # parabolic fit
        angles[i] = (peak + peak_offset) * 2 * np.pi / _BIN_COUNT
    return angles
