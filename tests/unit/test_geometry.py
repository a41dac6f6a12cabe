import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront.geometry import overlaps, quads, warps
from storefront.matching.voting import vote_for_poses
from storefront.papers.sliding_windows import STEPS_PER_WINDOW, find_densest_window
from storefront.verification.alignment import CELL_COSINE, align_cells, solve_linear_system

transforms = st.builds(
    lambda x, y, degrees, scale, slope: (
        quads.make_translation(x, y)
        @ quads.make_rotation(degrees)
        @ quads.make_scaling(scale)
        @ quads.make_shear(slope)
    ),
    st.floats(100, 500),
    st.floats(100, 400),
    st.floats(-180, 180),
    st.floats(0.4, 3),
    st.floats(-0.6, 0.6),
)
LOGO_QUAD = quads.make_rectangle(0, 0, 120, 50)


@given(transforms)
def test_transform_is_recovered_from_corner_correspondences(transform):
    quad = quads.project_points(transform, LOGO_QUAD)
    assert np.allclose(quads.fit_affine(LOGO_QUAD, quad), transform, atol=1e-6)
    homography = quads.compute_homography(quad, LOGO_QUAD)
    assert np.allclose(quads.project_points(homography, quad), LOGO_QUAD, atol=1e-2)
    assert quads.compute_area(quad) == pytest.approx(6000 * np.linalg.det(transform))
    assert not quads.is_degenerate(quad)
    assert quads.is_degenerate(quad[::-1]) and quads.is_degenerate(quad[[0, 2, 1, 3]])


@given(transforms)
def test_overlap_and_iou_are_affine_invariant(transform):
    a = quads.project_points(transform, LOGO_QUAD)
    b = quads.project_points(transform, LOGO_QUAD + np.array([60, 10]))
    assert overlaps.compute_overlap(a, b) == pytest.approx(0.4, abs=1e-3)
    assert overlaps.compute_iou(a, b) == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize("scale", [0.12, 0.5, 1, 1.7])
def test_warp_moves_the_centroid_by_the_transform(scale):
    image = cv2.rectangle(np.zeros((400, 400), np.uint8), (180, 100), (219, 139), 255, -1)
    transform = (
        quads.make_translation(60, 50)
        @ quads.make_rotation(30)
        @ quads.make_scaling(scale)
        @ quads.make_translation(-200, -120)
    )
    moments = cv2.moments(warps.warp_image(image, transform, (130, 130)))
    centroid = moments["m10"] / moments["m00"] + 0.5, moments["m01"] / moments["m00"] + 0.5
    assert centroid == pytest.approx((60, 50), abs=0.5)


@given(transforms, st.integers(0, 99))
def test_voting_finds_the_least_squares_pose_among_outliers(transform, seed):
    rng = np.random.default_rng(seed)
    logo_points = rng.uniform(0, (120, 50), (60, 2))
    keypoints = np.zeros((60, 6), np.float32)
    keypoints[:, :2] = quads.project_points(transform, logo_points) + rng.normal(0, 0.4, (60, 2))
    keypoints[:, 2] = 2
    keypoints[25:, :2] = rng.uniform(-2000, 2000, (35, 2))
    frames = transform[:2, :2] @ (np.eye(2) + rng.normal(0, 0.05, (60, 2, 2))) / 2
    anchors = np.column_stack([logo_points, frames.reshape(-1, 4)])
    weights = rng.uniform(0.9, 1, 60).astype(np.float32)
    best = vote_for_poses(np.full(60, 7), anchors, keypoints, weights, 3)[0]
    inliers = np.column_stack([logo_points[:25], np.ones(25)])
    affine = np.linalg.lstsq(inliers, keypoints[:25, :2], rcond=None)[0]
    expected_quad = np.column_stack([LOGO_QUAD, np.ones(4)]) @ affine
    assert best.group == 7 and 21 < best.votes < 26.5
    assert np.abs(quads.project_points(best.transform, LOGO_QUAD) - expected_quad).max() < 2


@given(st.integers(0, 99), st.floats(0.3, 5))
def test_densest_window_matches_brute_force(seed, aspect):
    points = np.random.default_rng(seed).uniform(0, (640, 480), (80, 2))
    count, x1, y1, x2, y2 = find_densest_window(points, aspect, 640, 480, 166.0)
    size = np.array([x2 - x1, y2 - y1])
    corners = np.argwhere(np.ones((40, 40))) * size / STEPS_PER_WINDOW
    assert size[0] / size[1] == pytest.approx(aspect)
    assert count == ((points >= corners[:, None]) & (points < corners[:, None] + size)).all(2).sum(1).max()


@given(st.integers(-2, 2), st.integers(-2, 2))
def test_alignment_recovers_a_translation(dx, dy):
    proposal_vectors = np.random.default_rng(0).normal(size=(14, 30, 32)).astype(np.float32)
    proposal_vectors /= np.linalg.norm(proposal_vectors, axis=2, keepdims=True)
    positions = np.ascontiguousarray(np.argwhere(np.ones((10, 26)))[:, ::-1] + 2)
    vectors = proposal_vectors[positions[:, 1] + dy, positions[:, 0] + dx]
    flow, cell_scores, matched_positions = align_cells(
        positions, vectors, np.ones(len(positions), np.float32), proposal_vectors
    )
    assert np.array_equal(matched_positions, positions + np.array([dx, dy]))
    assert np.allclose(flow, [[dx, dy]] + [[0, 0]] * 5, atol=0.06)
    assert cell_scores[:, CELL_COSINE].min() > 0.98


def test_linear_solver_matches_numpy():
    rng, solution = np.random.default_rng(0), np.zeros((6, 2))
    matrix, right_hand_sides = np.cov(rng.normal(size=(6, 20))), rng.normal(size=(6, 2))
    solve_linear_system(np.hstack([matrix, right_hand_sides]), solution)
    assert np.allclose(solution, np.linalg.solve(matrix, right_hand_sides))
