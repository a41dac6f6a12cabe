"""Interpolation of a camera's position and course from GPS fixes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from storefront.arrays import Array
from storefront.geo import geodesy, outliers
from storefront.geo.geodesy import Position

SAMPLE_INTERVAL = 0.25  # seconds between the samples of a smoothed segment
SMOOTHING_SIGMA = 1.0  # seconds; a larger value would round off corners at a car's speed
MAX_GAP = 30.0  # seconds without a fix across which positions are interpolated
# In a sparser track, this multiple of the typical interval applies instead, up to MAX_SPARSE_GAP seconds.
SPARSE_GAP_FACTOR, MAX_SPARSE_GAP = 2.5, 150.0
MAX_STATIONARY_GAP = 3600.0  # seconds; applies instead if the receiver resumes within STATIONARY_RADIUS
STATIONARY_RADIUS = 50.0  # meters
# A route is smoothed in windows of this many seconds, on demand. The margin exceeds the longest half-span.
WINDOW_DURATION, WINDOW_MARGIN = 600.0, 30.0
MIN_SPEED = 0.5  # meters per second; a stationary receiver drifts more slowly than this
# The course is the azimuth of a chord centered on the sample. A short chord follows turns, and a long one
# suppresses noise. The first of these half-spans, in seconds, whose chord reaches TARGET_CHORD is used.
CHORD_HALF_SPANS = (1.5, 2, 3, 4, 6, 8)
TARGET_CHORD, MIN_CHORD = 25.0, 6.0  # meters
# These longer chords replace that one while they deviate from it by less than MAX_STRAIGHT_DEVIATION.
STRAIGHT_HALF_SPANS = (6, 10, 16)
MAX_STRAIGHT_DEVIATION = 4.5  # degrees


@dataclass(frozen=True)
class Fix:
    position: Position
    course: float | None
    """The direction of travel; None while stationary."""


class Route:
    """A receiver's fixes, in any order: `(n,)` `times` in seconds on any clock, and `(n, 2)` `positions`.

    Outliers are discarded.
    """

    def __init__(self, times: Array, positions: Array) -> None:
        times, first_indices = np.unique(times, return_index=True)
        positions = positions[first_indices]
        inlier_mask = outliers.select_inliers(times, positions)
        times, positions = times[inlier_mask], positions[inlier_mask]
        gaps, distances = np.diff(times), geodesy.compute_distance(positions[:-1], positions[1:])
        max_gaps = np.clip(SPARSE_GAP_FACTOR * outliers.compute_rolling_median(gaps), MAX_GAP, MAX_SPARSE_GAP)
        is_continuous = (gaps <= max_gaps) & ~outliers.detect_jumps(times, positions)
        is_continuous |= (gaps <= MAX_STATIONARY_GAP) & (distances <= STATIONARY_RADIUS)
        splits = np.flatnonzero(~is_continuous) + 1
        self._times, self._positions = times, positions
        self._first_indices, self._last_indices = np.append(0, splits), np.append(splits, len(times)) - 1
        # A logger that writes once per second may miss up to one second at either end.
        margins = np.minimum(gaps[splits - 1] / 2, 1)
        self._segment_starts = times[self._first_indices] - np.append(1, margins)
        self._segment_ends = times[self._last_indices] + np.append(margins, 1)
        self._get_window = lru_cache(16)(self._create_window)
        self.median_interval = float(np.median(gaps)) if len(gaps) else 0.0
        self.start_time, self.end_time = float(times[0]), float(times[-1])
        self.start_longitude = float(positions[0, 1])

    def contains_times(self, times: Array) -> Array:
        """Return an `(n,)` mask of the `times` for which the route has a position."""
        indices = np.searchsorted(self._segment_starts, times, "right") - 1
        return (indices >= 0) & (times <= self._segment_ends[indices])

    def interpolate_fix(self, time: float) -> Fix | None:
        """Return the smoothed position and the course at `time`, or None outside the route or in a gap."""
        index = int(np.searchsorted(self._segment_starts, time, "right")) - 1
        if index < 0 or time > self._segment_ends[index]:
            return None
        window_index = int(max(time - self._times[self._first_indices[index]], 0) // WINDOW_DURATION)
        return self._get_window(index, window_index).interpolate_fix(time)

    def _create_window(self, segment_index: int, window_index: int) -> "_Window":
        """A segment is a range of fixes without a gap."""
        segment = slice(self._first_indices[segment_index], self._last_indices[segment_index] + 1)
        times, (lats, lons) = self._times[segment], self._positions[segment].T
        start = times[0] + window_index * WINDOW_DURATION
        end = min(start + WINDOW_DURATION + WINDOW_MARGIN, times[-1])
        sample_times = np.arange(max(start - WINDOW_MARGIN, times[0]), end + SAMPLE_INTERVAL, SAMPLE_INTERVAL)
        columns = [np.interp(sample_times, times, degrees) for degrees in (lats, np.unwrap(lons, period=360))]
        return _Window(sample_times[0], np.stack(columns, 1))


@dataclass(frozen=True)
class _Window:
    """`(m, 2)` `positions`, one per SAMPLE_INTERVAL from `start_time`, with unwrapped longitudes."""

    start_time: float
    positions: Array

    def interpolate_fix(self, time: float) -> Fix:
        samples = self._smoothed_positions
        fractional_index = min(max((time - self.start_time) / SAMPLE_INTERVAL, 0), len(samples) - 1)
        before, after = samples[int(fractional_index)], samples[int(np.ceil(fractional_index))]
        lat, lon = (before + (after - before) * (fractional_index % 1)).tolist()
        course = float(self._courses[round(fractional_index)])
        return Fix((lat, geodesy.wrap_angle(lon)), None if np.isnan(course) else course)

    @cached_property
    def _smoothed_positions(self) -> Array:
        """`(m, 2)` Gaussian-smoothed positions."""
        radius = round(3 * SMOOTHING_SIGMA / SAMPLE_INTERVAL)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) * SAMPLE_INTERVAL / SMOOTHING_SIGMA) ** 2)
        columns = []
        for degrees in self.positions.T:
            # Odd reflection extrapolates the velocity, so that smoothing does not shorten the segment.
            padded = np.pad(degrees, radius, "reflect", reflect_type="odd")
            columns.append(np.convolve(padded, weights / weights.sum(), "valid"))
        return np.stack(columns, 1)

    @cached_property
    def _courses(self) -> Array:
        """`(m,)` directions of travel; NaN while stationary."""
        chords, _ = self._compute_chords(CHORD_HALF_SPANS[-1])
        for half_span in reversed(CHORD_HALF_SPANS[:-1]):
            shorter_chords, _ = self._compute_chords(half_span)
            is_long_enough = np.linalg.norm(shorter_chords, axis=1, keepdims=True) >= TARGET_CHORD
            chords = np.where(is_long_enough, shorter_chords, chords)
        displacements, durations = self._compute_chords(2)
        is_moving = np.linalg.norm(displacements, axis=1) > MIN_SPEED * durations
        has_course = is_moving & (np.linalg.norm(chords, axis=1) >= MIN_CHORD)
        courses = local_courses = geodesy.compute_azimuth(chords)
        is_straight = has_course
        for half_span in STRAIGHT_HALF_SPANS:
            long_courses = geodesy.compute_azimuth(self._compute_chords(half_span)[0])
            deviations = np.abs(geodesy.wrap_angle(long_courses - local_courses))
            is_straight = is_straight & (deviations < MAX_STRAIGHT_DEVIATION)
            courses = np.where(is_straight, long_courses, courses)
        return np.where(has_course, courses, np.nan)

    def _compute_chords(self, half_span: float) -> tuple[Array, Array]:
        """Return each sample's chord over ±`half_span` seconds: `(m, 2)` meters and `(m,)` seconds."""
        samples = self._smoothed_positions
        indices, radius = np.arange(len(samples)), round(half_span / SAMPLE_INTERVAL)
        first, last = np.maximum(indices - radius, 0), np.minimum(indices + radius, indices[-1])
        return geodesy.compute_offset(samples[first], samples[last]), (last - first) * SAMPLE_INTERVAL
