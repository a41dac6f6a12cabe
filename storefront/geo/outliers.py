"""Rejection of GPS fixes that imply an implausible speed."""

import bisect

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from storefront.arrays import Array
from storefront.geo import geodesy

MEDIAN_WINDOW = 9  # consecutive steps; one outlier affects two
POSITION_TOLERANCE = 15.0  # meters of receiver noise between two fixes
MAX_ACCELERATION = 3.0  # meters per second squared
MAX_SPEED_CHANGE, MAX_SPEED = 25.0, 100.0  # meters per second
MAX_OUTLIER_DURATION = 120.0  # seconds; a longer run of consistent fixes is kept, if it has more than 2


def compute_rolling_median(values: Array) -> Array:
    """Return the median of the MEDIAN_WINDOW entries around each of the `(n,)` `values`."""
    if not len(values):
        return values
    padded = np.pad(values, MEDIAN_WINDOW // 2, "constant", constant_values=np.median(values))
    return np.median(sliding_window_view(padded, MEDIAN_WINDOW), axis=1)


def detect_jumps(times: Array, positions: Array) -> Array:
    """Return an `(n - 1,)` mask of the steps that are too fast for the speed of the steps around them.

    `times` are `(n,)` strictly increasing seconds, and `positions` is `(n, 2)`.
    """
    intervals, distances = _measure_steps(times, positions)
    return distances > _compute_max_distance(compute_rolling_median(distances / intervals), intervals)


def select_inliers(times: Array, positions: Array) -> Array:
    """Return an `(n,)` mask of the fixes to keep. The arguments are those of `detect_jumps`.

    Jumps divide the fixes into runs. In order of decreasing length, a run is kept if the receiver could have
    traveled to it from the previous kept run, and from it to the next.
    """
    splits = (np.flatnonzero(detect_jumps(times, positions)) + 1).tolist()
    if not splits:
        return np.ones(len(times), bool)
    intervals, distances = _measure_steps(times, positions)
    speeds = compute_rolling_median(distances / intervals)

    def is_reachable(before: int, after: int) -> bool:
        max_distance = _compute_max_distance(
            max(speeds[before], speeds[after - 1]), times[after] - times[before]
        )
        return bool(geodesy.compute_distance(positions[before], positions[after]) <= max_distance)

    runs = [(first, end - 1) for first, end in zip([0, *splits], [*splits, len(times)], strict=True)]
    kept_runs: list[tuple[int, int]] = []
    mask = np.zeros(len(times), bool)
    for first, last in sorted(runs, key=lambda run: run[0] - run[1]):
        index = bisect.bisect(kept_runs, (first, last))
        is_long = last - first >= 2 and times[last] - times[first] > MAX_OUTLIER_DURATION
        if is_long or (
            (index == 0 or is_reachable(kept_runs[index - 1][1], first))
            and (index == len(kept_runs) or is_reachable(last, kept_runs[index][0]))
        ):
            kept_runs.insert(index, (first, last))
            mask[first : last + 1] = True
    return mask


def _measure_steps(times: Array, positions: Array) -> tuple[Array, Array]:
    """Return the `(n - 1,)` seconds and meters between consecutive fixes."""
    return np.diff(times), geodesy.compute_distance(positions[:-1], positions[1:])


def _compute_max_distance(speed: Array | float, interval: Array | float) -> Array:
    """Return the meters that a receiver with the typical `speed` can travel in `interval` seconds."""
    max_speed = 2 * speed + np.minimum(MAX_ACCELERATION * interval, MAX_SPEED_CHANGE)
    return POSITION_TOLERANCE + np.minimum(max_speed, MAX_SPEED) * interval
