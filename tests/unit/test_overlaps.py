import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront.geometry import overlaps, quads
from storefront.recognition.candidate_features import FEATURE_NAMES, MONOTONIC_CONSTRAINTS, CandidateFeatures
from storefront.recognition.scorer import compute_scores


def make_random_quad(rng):
    transform = quads.make_translation(*rng.uniform(0, 60, 2)) @ quads.make_rotation(rng.uniform(0, 360))
    return quads.project_points(transform, quads.make_rectangle(0, 0, *rng.uniform(5, 50, 2)))


@given(st.integers(0, 1000))
def test_overlap_and_iou_match_opencv(seed):
    rng = np.random.default_rng(seed)
    first, second = (overlaps.stack_quads(make_random_quad(rng) for _ in range(3)) for _ in range(2))
    overlap_matrix = overlaps.compute_overlap_matrix(first, second)
    iou_matrix = overlaps.compute_iou_matrix(first, second)
    for i, j in np.ndindex(3, 3):
        a, b = first[i], second[j]
        intersection = max(cv2.intersectConvexConvex(np.float32(a), np.float32(b))[0], 0)
        areas = quads.compute_area(a), quads.compute_area(b)
        expected_overlap = pytest.approx(intersection / min(areas), abs=1e-3)
        expected_iou = pytest.approx(intersection / (sum(areas) - intersection), abs=1e-3)
        assert overlap_matrix[i, j] == expected_overlap and overlaps.compute_overlap(a, b) == expected_overlap
        assert iou_matrix[i, j] == expected_iou and overlaps.compute_iou(a, b) == expected_iou


def test_intersection_area_of_mirrored_touching_and_empty_quads():
    square, shifted = quads.make_rectangle(0, 0, 10, 10), quads.make_rectangle(5, 0, 15, 10)
    assert overlaps.compute_intersection_area(square[::-1], shifted[::-1]) == 50
    assert overlaps.compute_intersection_area(square, quads.make_rectangle(10, 0, 20, 10)) == 0
    assert overlaps.compute_intersection_area(square, quads.make_rectangle(5, 5, 5, 5)) == 0


def test_suppressed_item_does_not_suppress_others():
    is_duplicate = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]], bool)
    assert overlaps.apply_nms("abc", is_duplicate) == ["a", "c"]


@given(st.integers(0, 1000))
def test_score_is_monotonic_in_constrained_features(seed):
    values = np.random.default_rng(seed).uniform(0, 1.5, len(FEATURE_NAMES))
    perturbed = [
        CandidateFeatures(*values + 0.5 * sign * np.eye(len(FEATURE_NAMES))[index])
        for index, sign in enumerate(MONOTONIC_CONSTRAINTS)
    ]
    assert min(compute_scores(perturbed)) >= compute_scores([CandidateFeatures(*values)])[0] * (1 - 1e-4)
