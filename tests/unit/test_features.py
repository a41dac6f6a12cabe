"""The feature kernels against NumPy and OpenCV reference implementations."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from storefront.features.descriptors import compute_sift_histograms, describe_sift
from storefront.features.high_pass import estimate_blur
from storefront.features.patches import PATCH_SIZE, SAMPLE_SPACING, assign_orientations, extract_patches
from storefront.features.scale_space import (
    ANGLE,
    OCTAVE,
    RESPONSE,
    SCALE,
    SIGMA,
    X,
    Y,
    compute_gaussian_taps,
    detect_keypoints,
)
from storefront.features.views import select_distinct_features
from storefront.runtime.thread_pool import ThreadPool
from tests import scenes

UNLIMITED = 10**6  # keypoints


def make_texture(seed=0, shape=(150, 131)):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), 1.6)
    return np.clip(128 + noise * 250, 0, 255).astype(np.uint8)


def compute_reference_levels(gray):
    """Return the Gaussian levels of the first octave, filtered by OpenCV."""
    filters = [
        np.r_[taps[radius:0:-1], taps[: radius + 1]]
        for taps, radius in zip(*compute_gaussian_taps(), strict=True)
    ]
    image = gray.astype(np.float32)
    return np.array(
        [cv2.sepFilter2D(image, -1, taps, taps, borderType=cv2.BORDER_REPLICATE) for taps in filters]
    )


def test_first_level_matches_opencv_gaussian_blur():
    gray = make_texture()
    expected = cv2.GaussianBlur(
        gray.astype(np.float32), (0, 0), (SIGMA**2 - 0.25) ** 0.5, borderType=cv2.BORDER_REPLICATE
    )
    _, scale_space = detect_keypoints(gray, 10, 1.0)
    assert np.allclose(scale_space.pixels[: gray.size].reshape(gray.shape), expected, atol=0.05)


def test_keypoints_match_numpy_extrema():
    gray, expected = make_texture(), []
    dog = np.diff(compute_reference_levels(gray), axis=0)
    for level in (1, 2, 3):
        for signed_dog in (dog, -dog):
            responses = signed_dog[level]
            for y, x in np.argwhere(
                (responses == cv2.dilate(responses, np.ones((3, 3))))
                & (responses > np.maximum(signed_dog[level - 1], signed_dog[level + 1]))
                & (responses > 2)
            ):
                if 0 < y < len(responses) - 1 and 0 < x < responses.shape[1] - 1:
                    patch = responses[y - 1 : y + 2, x - 1 : x + 2]
                    dxx = np.diff(patch[1], 2)[0]
                    dyy = np.diff(patch[:, 1], 2)[0]
                    dxy = (patch[0, 0] + patch[2, 2] - patch[0, 2] - patch[2, 0]) / 4
                    if (dxx + dyy) ** 2 * 12 < 169 * (dxx * dyy - dxy**2):
                        expected.append(dog[level, y, x])
    keypoints, _ = detect_keypoints(gray, UNLIMITED, 2.0)
    assert len(expected) > 100
    assert np.allclose(np.sort(keypoints[keypoints[:, OCTAVE] == 0, RESPONSE]), np.sort(expected), atol=1e-3)


@given(st.floats(40, 80), st.floats(40, 80), st.floats(2, 9))
@example(66, 57.5, 5.25)
def test_blob_is_detected_at_its_position_and_scale(x, y, sigma):
    rows, columns = np.indices((128, 128)) + 0.5
    blob = (30 + 200 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2))).astype(np.uint8)
    keypoints, _ = detect_keypoints(blob, 1000, 3.0)
    keypoints = keypoints[keypoints[:, RESPONSE] < 0]  # the ring around the blob has a positive response
    if len(keypoints):  # a blob whose scale is between two octaves may be missed
        strongest = keypoints[np.abs(keypoints[:, RESPONSE]).argmax()]
        assert np.hypot(strongest[X] - x, strongest[Y] - y) < 0.15 * sigma
        assert 0.7 < strongest[SCALE] / sigma < 1.1


def test_keypoints_are_independent_of_thread_count():
    gray = make_texture(shape=(500, 300))
    assert np.array_equal(
        detect_keypoints(gray, 500, 1.0)[0], detect_keypoints(gray, 500, 1.0, ThreadPool(4))[0]
    )


@pytest.mark.parametrize("angle", [0, 1.1])
def test_patches_match_opencv_remap(angle):
    gray = make_texture()
    keypoints, scale_space = detect_keypoints(gray, UNLIMITED, 2.0)
    keypoints = keypoints[keypoints[:, OCTAVE] == 0][::10].copy()
    keypoints[:, ANGLE] = angle
    grid = (np.indices((PATCH_SIZE, PATCH_SIZE))[::-1] - (PATCH_SIZE - 1) / 2).reshape(2, -1)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    first_level = compute_reference_levels(gray)[0]
    for keypoint, patch in zip(keypoints, extract_patches(scale_space, keypoints), strict=True):
        x, y = (rotation @ grid * SAMPLE_SPACING * keypoint[SCALE] + keypoint[:2, None] - 0.5).astype(
            np.float32
        )
        values = cv2.remap(first_level, x[None], y[None], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[
            0
        ]
        expected = np.sign(keypoint[RESPONSE]) * (values - values.mean()) / np.sqrt(values.var() + 1)
        assert np.allclose(patch, expected, atol=0.04)


def test_patches_are_invariant_to_contrast_inversion():
    def extract_all_patches(gray):
        keypoints, scale_space = detect_keypoints(gray, UNLIMITED, 3.0)
        return extract_patches(scale_space, keypoints)

    original, inverted = extract_all_patches(make_texture()), extract_all_patches(255 - make_texture())
    assert np.mean((original @ inverted.T).max(1) / PATCH_SIZE**2 > 0.99) > 0.99


def test_oriented_sift_is_invariant_to_90_degree_rotation():
    def describe_image(gray):
        keypoints, scale_space = detect_keypoints(np.ascontiguousarray(gray), 200, 2.0)
        patches = extract_patches(scale_space, assign_orientations(scale_space, keypoints))
        return describe_sift(patches)[0].astype(float)

    gray = make_texture(shape=(128, 128))
    original, rotated = describe_image(gray), describe_image(np.rot90(gray))
    assert np.mean(np.linalg.norm(original[:, None] - rotated, axis=2).min(1) < 15) > 0.9


def test_sift_histograms_match_numpy():
    patch = np.random.default_rng(0).normal(size=(PATCH_SIZE, PATCH_SIZE)).astype(np.float32)
    dy, dx = (2 * gradient[1:-1, 1:-1] for gradient in np.gradient(patch))
    v, u = (np.indices(dx.shape) + 1.5) / 4 - 0.5
    magnitudes = np.hypot(dx, dy) * np.exp(-((u - 1.5) ** 2 + (v - 1.5) ** 2) / 8)
    row_weights, column_weights = (np.maximum(1 - abs(axis[..., None] - np.arange(4)), 0) for axis in (v, u))
    angle_bins = np.arctan2(dy, dx)[..., None] * 4 / np.pi
    angle_weights = np.maximum(1 - abs((angle_bins - np.arange(8) + 4) % 8 - 4), 0)
    expected = np.einsum("yx,yxr,yxc,yxt->rct", magnitudes, row_weights, column_weights, angle_weights)
    assert np.allclose(compute_sift_histograms(patch.reshape(1, -1)), expected.ravel(), atol=1e-3)


def test_only_duplicates_at_the_same_position_are_dropped():
    descriptors = np.float32([[9, 0], [9, 1], [9, 0], [0, 9]])
    anchors = np.float32([[0, 0], [1, 1], [30, 0], [0, 0]])
    assert select_distinct_features(descriptors, anchors, 4.0, 9).tolist() == [0, 2, 3]


def test_blur_estimate_separates_sharp_from_blurred_images():
    gray = cv2.cvtColor(scenes.render_frame(scenes.make_shop("BRIXTON"))[0], cv2.COLOR_BGR2GRAY)
    assert estimate_blur(gray) < 0.35
    assert estimate_blur(cv2.GaussianBlur(gray, (0, 0), 3)) > 0.8
