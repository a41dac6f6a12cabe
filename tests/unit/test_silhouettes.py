import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront.detection.silhouettes import detect_silhouettes, mirror_silhouettes
from storefront.geometry import quads
from tests.scenes import HOOK_OUTLINE

ARROW_OUTLINE = np.array([(-50, -8), (10, -8), (10, -35), (50, 0), (10, 35), (10, 8), (-50, 8)])


def render_shape(outline, distortion=None, foreground=(20, 20, 20), background=(200, 200, 200)):
    """Return an image of the filled `outline`, and the transform from `outline` to that image."""
    transform = quads.make_translation(120, 120) @ (np.eye(3) if distortion is None else distortion)
    corners = quads.project_points(transform, outline).round().astype(np.int32)
    image = np.full((240, 240, 3), background, np.uint8)
    return cv2.fillPoly(image, [corners], foreground, cv2.LINE_AA), transform


def find_best_match(crop, image):
    """Return the cosine of the best pair of silhouettes, and its affine map from `crop` to `image`."""
    enrolled, detected = detect_silhouettes(crop, max_orientations=3), detect_silhouettes(image)
    cosines = enrolled.vectors @ detected.vectors.T
    row, column = np.unravel_index(cosines.argmax(), cosines.shape)
    return cosines[row, column], quads.fit_affine(enrolled.quads[row], detected.quads[column])


@given(st.floats(-180, 180), st.floats(0.6, 1.3), st.floats(-0.4, 0.4))
def test_shape_is_matched_and_localized_under_affine_distortion(degrees, stretch, shear):
    distortion = quads.make_rotation(degrees) @ quads.make_shear(shear) @ quads.make_scaling(stretch, 1)
    crop, to_crop = render_shape(HOOK_OUTLINE)
    image, to_image = render_shape(HOOK_OUTLINE, distortion)
    cosine, crop_to_image = find_best_match(crop, image)
    expected = quads.project_points(to_image, HOOK_OUTLINE)
    assert cosine > 0.93
    assert quads.project_points(crop_to_image @ to_crop, HOOK_OUTLINE) == pytest.approx(expected, abs=14)


def test_shape_with_only_chroma_contrast_is_matched():
    image, _ = render_shape(HOOK_OUTLINE, foreground=(60, 60, 220), background=(60, 141, 60))
    assert np.ptp(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)) <= 2
    assert find_best_match(render_shape(HOOK_OUTLINE)[0], image)[0] > 0.93


def test_mirrored_descriptor_matches_descriptor_of_mirrored_image():
    image, _ = render_shape(HOOK_OUTLINE)
    actual, expected = mirror_silhouettes(detect_silhouettes(image)), detect_silhouettes(cv2.flip(image, 1))
    assert actual.vectors[0] @ expected.vectors[0] > 0.99
    assert actual.quads[0] * (-1, 1) + (240, 0) == pytest.approx(expected.quads[0], abs=2)


def test_different_shapes_do_not_match():
    assert find_best_match(render_shape(HOOK_OUTLINE)[0], render_shape(ARROW_OUTLINE)[0])[0] < 0.85


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (100, 100)])
def test_tiny_or_uniform_image_has_no_silhouettes(shape):
    assert len(detect_silhouettes(np.zeros((*shape, 3), np.uint8)).quads) == 0
