"""Estimation of a sign's position from its azimuths.

Each point of a polar grid in front of the nearest observation is weighted by the likelihood of all observed
azimuths. The weighted mean is the estimate, and the weighted covariance its uncertainty. Unlike an
intersection of rays, the estimate is never behind the camera, and parallel rays are not a special case.
The change of a sign's apparent size is not used, as its quad jumps whenever another crop matches best.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from storefront.arrays import Array
from storefront.geo import geodesy
from storefront.geo.geodesy import Position

# Standard deviations.
GPS_ERROR = 2.5  # meters, common to all observations of one sequence
HEADING_ERROR = 6.0  # degrees, common to one sequence: compass bias or a misaligned camera
MIN_AZIMUTH_NOISE = 0.5  # degrees, between the observations of one sequence
BASELINE_ERROR = 0.08  # a fraction of the distance traveled, and so of the estimated range
UNTRIANGULATED_ERROR = 20.0  # meters around the camera, if the range or the azimuth is unknown

PRIOR_RANGE, PRIOR_LOG_RANGE_SIGMA = 15.0, 0.9  # log-normal prior: signs are detected at about 3 to 90 meters
# A building line is the median lateral offset of at least 3 signs within 80 meters and 20° of course.
MIN_NEIGHBOR_COUNT, MAX_NEIGHBOR_DISTANCE, MAX_COURSE_DIFFERENCE = 3, 80.0, 20.0
BUILDING_LINE_SIGMA = 0.15  # a fraction of the building line's distance from the route
OUTLIER_LIKELIHOOD = 0.02  # of any other lateral offset, relative to that of the building line
MAX_LOG_RANGE_SIGMA = 0.5  # with a wider posterior, the position does not count as triangulated
MAX_INDEPENDENT_OBSERVATIONS = 10  # the effective sample size of one sequence, whose errors are correlated

_GRID_RANGES, _GRID_ANGLES = (
    grid.ravel() for grid in np.meshgrid(np.geomspace(2, 150, 96), np.linspace(-24, 24, 25))
)
_GRID = _GRID_RANGES[:, None] * np.stack(
    [np.sin(np.radians(_GRID_ANGLES)), np.cos(np.radians(_GRID_ANGLES))], 1
)
"""`(points, 2)` meters east and north, for an azimuth of 0."""
_LOG_RANGES = np.log(_GRID_RANGES)
_PRIOR_COSTS = ((_LOG_RANGES - np.log(PRIOR_RANGE)) / PRIOR_LOG_RANGE_SIGMA) ** 2


@dataclass(frozen=True)
class Observation:
    """A detection of a sign in one photo or frame."""

    camera_position: Position
    course: float | None
    azimuth: float | None
    """From the camera to the sign."""
    relative_height: float
    """The sign's height as a fraction of the image width. It is largest for the nearest observation."""


@dataclass(frozen=True)
class ObservationSequence:
    """The observations of one sign while the camera passed it once. A photo gives a sequence of length 1."""

    observations: tuple[Observation, ...]
    """Either all have an azimuth, or none has."""
    building_line: float | None = None
    """The lateral offset of neighboring signs from the route, in meters; positive to the right."""

    @cached_property
    def nearest(self) -> Observation:
        return max(self.observations, key=lambda observation: observation.relative_height)

    def compute_lateral_offset(self, offsets: Array) -> Array:
        """Return the meters to the right of the route for `(..., 2)` offsets from the nearest observation."""
        assert self.nearest.course is not None
        course = np.radians(self.nearest.course)
        return offsets @ (np.cos(course), -np.sin(course))


@dataclass(frozen=True)
class PositionEstimate:
    position: Position
    covariance: Array
    """`(2, 2)` square meters, east and north."""
    is_triangulated: bool
    """Whether the observations determine the range. If False, only `camera_position` is reliable."""
    camera_position: Position
    """That of the nearest observation."""


def triangulate_position(sequences: Sequence[ObservationSequence]) -> PositionEstimate:
    """Return the estimated position of the sign that all `sequences` observe."""
    usable = [sequence for sequence in sequences if sequence.nearest.azimuth is not None]
    nearest = max(
        (sequence.nearest for sequence in usable or sequences),
        key=lambda observation: observation.relative_height,
    )
    origin = nearest.camera_position
    if nearest.azimuth is None:
        return PositionEstimate(origin, UNTRIANGULATED_ERROR**2 * np.eye(2), False, origin)
    cos, sin = np.cos(np.radians(nearest.azimuth)), np.sin(np.radians(nearest.azimuth))
    rotation = np.array([[cos, sin], [-sin, cos]])  # from `_GRID` to east and north
    if len(usable) == len(usable[0].observations) == 1 and usable[0].building_line is None:
        mean, covariance, log_range_sigma = _compute_single_ray_moments()
    else:
        grid, costs = (rotation @ _GRID.T).T, _PRIOR_COSTS.copy()  # -2 log(posterior)
        for sequence in usable:
            points = grid + geodesy.compute_offset(sequence.nearest.camera_position, origin)
            costs += _compute_azimuth_cost(points, sequence, GPS_ERROR if len(usable) > 1 else 0)
            costs += _compute_building_line_cost(points, sequence) / len(usable)
        mean, covariance, log_range_sigma = _compute_moments(costs)
    mean, covariance = rotation @ mean, rotation @ covariance @ rotation.T
    return PositionEstimate(
        geodesy.apply_offset(origin, mean),
        covariance + GPS_ERROR**2 / 2 * np.eye(2) + BASELINE_ERROR**2 * np.outer(mean, mean),
        bool(log_range_sigma < MAX_LOG_RANGE_SIGMA and np.sqrt(np.trace(covariance)) < UNTRIANGULATED_ERROR),
        origin,
    )


def _compute_moments(costs: Array) -> tuple[Array, Array, float]:
    """Return `_GRID`'s `(2,)` mean and `(2, 2)` covariance, and the log range's standard deviation."""
    weights = np.exp(np.maximum(costs.min() - costs, -200) / 2)
    weights /= weights.sum()
    log_range_sigma = np.sqrt(weights @ (_LOG_RANGES - weights @ _LOG_RANGES) ** 2)
    # Parallax measures inverse range, so that is averaged. The arithmetic mean would overestimate the range.
    weights /= _GRID_RANGES
    weights /= weights.sum()
    mean = weights @ _GRID
    return mean, (_GRID.T * weights) @ _GRID - np.outer(mean, mean), float(log_range_sigma)


@cache
def _compute_single_ray_moments() -> tuple[Array, Array, float]:
    """The posterior of a single observation is always the same, relative to its azimuth."""
    return _compute_moments(_PRIOR_COSTS + (_GRID_ANGLES / HEADING_ERROR) ** 2)


def assign_building_lines(sequences: list[ObservationSequence]) -> list[ObservationSequence]:
    """Return `sequences` with `building_line` set where enough neighbors are on the same side of the street.

    All sequences must be from one video and have a course.
    """
    estimates = [triangulate_position([sequence]) for sequence in sequences]
    camera_positions = np.array([sequence.nearest.camera_position for sequence in sequences])
    courses = np.array([sequence.nearest.course for sequence in sequences])
    is_triangulated = np.array([estimate.is_triangulated for estimate in estimates])
    offsets = geodesy.compute_offset(
        camera_positions, np.array([estimate.position for estimate in estimates])
    )
    lateral_offsets = np.array(
        [sequence.compute_lateral_offset(offset) for sequence, offset in zip(sequences, offsets, strict=True)]
    )
    results = []
    for index, sequence in enumerate(sequences):
        distances = geodesy.compute_distance(camera_positions[index], camera_positions)
        course_differences = np.abs(geodesy.wrap_angle(courses - courses[index]))
        is_same_street = (distances < MAX_NEIGHBOR_DISTANCE) & (course_differences < MAX_COURSE_DIFFERENCE)
        is_same_side = lateral_offsets * lateral_offsets[index] > 0
        neighbor_offsets = lateral_offsets[is_triangulated & is_same_street & is_same_side]
        if len(neighbor_offsets) >= MIN_NEIGHBOR_COUNT:
            results.append(replace(sequence, building_line=float(np.median(neighbor_offsets))))
        else:
            results.append(sequence)
    return results


def _compute_building_line_cost(points: Array, sequence: ObservationSequence) -> Array | float:
    """Penalize `points` off the building line. The cost is bounded, so precise azimuths override it."""
    if sequence.building_line is None:
        return 0.0
    deviations = (sequence.compute_lateral_offset(points) / sequence.building_line - 1) / BUILDING_LINE_SIGMA
    return -2 * np.log(np.exp(-(deviations**2) / 2) + OUTLIER_LIKELIHOOD)


def _compute_azimuth_cost(points: Array, sequence: ObservationSequence, gps_error: float) -> Array:
    """Return the `(n,)` squared normalized errors of a sign at `(n, 2)` offsets from `sequence.nearest`.

    `gps_error` is relative to other sequences. It translates a sequence as a whole, so it is 0 for one alone.
    """
    observations = sequence.observations
    camera_offsets = geodesy.compute_offset(
        sequence.nearest.camera_position,
        np.array([observation.camera_position for observation in observations]),
    )
    # (observations, n) each, in float32, whose arctan2 is vectorized
    east, north = (points.T[:, None] - camera_offsets.T[..., None]).astype(np.float32, order="C")
    azimuths = np.radians(np.array([[observation.azimuth] for observation in observations], np.float32))
    sin, cos = np.sin(azimuths), np.cos(azimuths)
    residuals = np.arctan2(east * cos - north * sin, east * sin + north * cos) * (180 / np.pi)
    mean_ranges = np.sqrt(east**2 + north**2).mean(0)
    bias = residuals.mean(0)
    bias_variance = HEADING_ERROR**2 + (gps_error * 180 / np.pi / np.maximum(mean_ranges, 10)) ** 2
    if len(observations) == 1:
        return bias**2 / bias_variance
    residual_variance = ((residuals - bias) ** 2).mean(0)
    # With an unknown noise variance, the sum of squared errors becomes this logarithm. A steady camera thus
    # gives a narrow posterior, and a swaying one a wide posterior.
    effective_count = min(len(observations), MAX_INDEPENDENT_OBSERVATIONS)
    return bias**2 / bias_variance + effective_count * np.log1p(residual_variance / MIN_AZIMUTH_NOISE**2)
