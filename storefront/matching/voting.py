"""Affine pose hypotheses from keypoint matches, by voting instead of RANSAC.

A single match determines a pose, because it pairs a keypoint's position, scale and angle with those in a
simulated view. Each of the strongest matches seeds a hypothesis. The matches that are consistent with it
vote for it, and a weighted least-squares fit to them refines it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from storefront.arrays import Array, Transform
from storefront.features.scale_space import ANGLE, SCALE, X, Y
from storefront.features.views import ANCHOR_A, ANCHOR_B, ANCHOR_C, ANCHOR_D, ANCHOR_X, ANCHOR_Y
from storefront.runtime.kernels import kernel

BASE_SEED_COUNT = 10  # seeds per group; one more is added for every 20 matches
MAX_SEED_COUNT = 60
# The columns of a correspondence: the logo point (U, V), the image point (X, Y), the local linear map
# [[A, B], [C, D]] from logo to image, and the keypoint's scale.
_U, _V, _X, _Y, _A, _B, _C, _D, _SCALE = range(9)
# The columns of a hypothesis. The top two rows of its transform begin at `_TRANSFORM`.
_GROUP, _VOTES, _TRANSFORM = range(3)


@dataclass(frozen=True)
class PoseHypothesis:
    group: int
    votes: float
    transform: Transform
    """From logo coordinates to image coordinates."""


@dataclass(frozen=True)
class PoseHypotheses:
    """Hypotheses by descending votes. There may be thousands, so the objects are created on access."""

    rows: Array
    """`(n, 8)`: the group, the votes and the top two rows of the transform."""

    @property
    def groups(self) -> Array:
        return self.rows[:, _GROUP].astype(np.int64)

    def __getitem__(self, index: int) -> PoseHypothesis:
        group, votes, *affine = self.rows[index].tolist()
        return PoseHypothesis(int(group), votes, np.array([affine[:3], affine[3:], [0, 0, 1]]))

    def __iter__(self) -> Iterator[PoseHypothesis]:
        return (self[index] for index in range(len(self.rows)))


def vote_for_poses(
    groups: Array, anchors: Array, keypoints: Array, weights: Array, min_votes: float
) -> PoseHypotheses:
    """Return the hypotheses with at least `min_votes`.

    Each array has one row per match: `groups` and `weights` are `(n,)`, `anchors` and `keypoints` `(n, 6)`.
    Only matches of the same group, which is a crop or a photo, vote together.
    """
    order = np.lexsort((-weights, groups))
    correspondences = _build_correspondences(anchors[order].astype(np.float32), keypoints[order])
    rows = _find_hypotheses(groups[order].astype(np.int64), correspondences, weights[order], min_votes)
    return PoseHypotheses(rows[np.argsort(-rows[:, _VOTES], kind="stable")])


@kernel
def _build_correspondences(anchors: Array, keypoints: Array) -> Array:
    """Return `(n, 9)` correspondences from the `(n, 6)` `anchors` and `keypoints` of the matches."""
    correspondences = np.empty((len(anchors), 9), np.float32)
    for i in range(len(anchors)):
        anchor, keypoint, match = anchors[i], keypoints[i], correspondences[i]
        cos, sin = keypoint[SCALE] * np.cos(keypoint[ANGLE]), keypoint[SCALE] * np.sin(keypoint[ANGLE])
        match[_U], match[_V] = anchor[ANCHOR_X], anchor[ANCHOR_Y]
        match[_X], match[_Y], match[_SCALE] = keypoint[X], keypoint[Y], keypoint[SCALE]
        a, b, c, d = anchor[ANCHOR_A], anchor[ANCHOR_B], anchor[ANCHOR_C], anchor[ANCHOR_D]
        match[_A], match[_B] = cos * a - sin * c, cos * b - sin * d
        match[_C], match[_D] = sin * a + cos * c, sin * b + cos * d
    return correspondences


@kernel
def _find_hypotheses(groups: Array, correspondences: Array, weights: Array, min_votes: float) -> Array:
    """Return unsorted `PoseHypotheses.rows`. The matches are sorted by group, then by descending weight."""
    hypotheses, count = np.empty((len(groups), _TRANSFORM + 6)), 0
    match_votes, is_used = np.zeros(len(groups), np.float32), np.zeros(len(groups), np.bool_)
    start = 0
    while start < len(groups):
        end, total_weight = start, 0.0
        while end < len(groups) and groups[end] == groups[start]:
            total_weight, end = total_weight + weights[end], end + 1
        seeds_left = 0
        if total_weight >= min_votes:
            seeds_left = min(BASE_SEED_COUNT + (end - start) // 20, MAX_SEED_COUNT)
        for seed in range(start, end):
            if seeds_left and not is_used[seed]:
                seeds_left -= 1
                votes = _refine_pose(
                    correspondences[start:end],
                    weights[start:end],
                    seed - start,
                    match_votes[start:end],
                    hypotheses[count, _TRANSFORM:],
                )
                new_votes = 0.0  # from matches that support no earlier hypothesis
                for i in range(start, end):
                    new_votes += match_votes[i] * (not is_used[i])
                    is_used[i] |= match_votes[i] > 0.3 * weights[i]
                if votes >= min_votes and new_votes > 0.4 * votes:
                    hypotheses[count, _GROUP], hypotheses[count, _VOTES] = groups[start], votes
                    count += 1
        start = end
    return hypotheses[:count]


@kernel
def _refine_pose(
    correspondences: Array, weights: Array, seed: int, match_votes: Array, affine: Array
) -> float:
    """Refine the pose of the match with index `seed`. Return its total votes, or 0 if it is degenerate.

    `correspondences` is `(n, 9)` and `weights` is `(n,)`. It writes each match's vote to `match_votes` and
    the top two rows of the transform to the `(6,)` `affine`.
    """
    seed_match = correspondences[seed]
    u, v, x, y = float(seed_match[_U]), float(seed_match[_V]), float(seed_match[_X]), float(seed_match[_Y])
    a, b, c, d = float(seed_match[_A]), float(seed_match[_B]), float(seed_match[_C]), float(seed_match[_D])
    votes = 0.0
    for relative_tolerance in (0.3, 0.14, 0.07):  # a fraction of the distance from the pose's center
        area_scale, sums = a * d - b * c, np.zeros(16)
        if area_scale <= 1e-6:
            return 0.0
        for i in range(len(correspondences)):
            match = correspondences[i]
            du, dv = match[_U] - u, match[_V] - v
            dx, dy = a * du + b * dv, c * du + d * dv
            tolerance = (
                1.5
                + 0.8 * match[_SCALE]
                + 1.5 * np.sqrt(area_scale)
                + relative_tolerance * np.sqrt(dx * dx + dy * dy)
            )
            position_error = ((match[_X] - x - dx) ** 2 + (match[_Y] - y - dy) ** 2) / tolerance**2
            shape_error = (
                (match[_A] - a) ** 2 + (match[_B] - b) ** 2 + (match[_C] - c) ** 2 + (match[_D] - d) ** 2
            ) / area_scale
            match_votes[i] = vote = (
                weights[i] * max(1 - position_error * position_error, 0) * min(max(2 - 2 * shape_error, 0), 1)
            )
            if vote > 0:
                ex, ey = match[_X] - x, match[_Y] - y
                terms = (1.0, du, dv, ex, ey, du * du, du * dv, dv * dv, du * ex, dv * ex, du * ey, dv * ey)
                for k in range(12):
                    sums[k] += vote * terms[k]
                for k in range(4):
                    sums[12 + k] += vote * match[_A + k]
        votes = sums[0]
        if votes <= 0:
            return 0.0
        # Weighted means of the offsets (m*), of their products, and of the matches' linear maps (p*).
        _, mu, mv, mx, my, uu, uv, vv, ux, vx, uy, vy, pa, pb, pc, pd = sums / votes
        # The mean linear map is the prior. It dominates when the points are few or collinear.
        prior_weight = 12.0 + 25.0 / (1 + votes)
        uu, uv, vv = uu - mu * mu + prior_weight, uv - mu * mv, vv - mv * mv + prior_weight
        ux = ux - mu * mx + prior_weight * pa
        vx = vx - mv * mx + prior_weight * pb
        uy = uy - mu * my + prior_weight * pc
        vy = vy - mv * my + prior_weight * pd
        determinant = uu * vv - uv * uv
        a, b = (vv * ux - uv * vx) / determinant, (uu * vx - uv * ux) / determinant
        c, d = (vv * uy - uv * vy) / determinant, (uu * vy - uv * uy) / determinant
        u, v, x, y = u + mu, v + mv, x + mx, y + my
    shift_x, shift_y = x - a * u - b * v, y - c * u - d * v
    affine[0], affine[1], affine[2], affine[3], affine[4], affine[5] = a, b, shift_x, c, d, shift_y
    return votes if a * d - b * c > 1e-6 else 0.0
