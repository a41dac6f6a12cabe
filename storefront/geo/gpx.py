"""Validation of a camera's clock against a GPX track."""

from datetime import UTC, datetime

import numpy as np

from storefront.arrays import Array
from storefront.config.settings import AnyPath
from storefront.errors import StorefrontError
from storefront.geo.gpx_reader import read_track_points
from storefront.geo.routes import MAX_SPARSE_GAP, Route

HOUR = 3600  # seconds
_ZONE_OFFSETS = np.arange(-14 * HOUR, 14 * HOUR + 1, HOUR // 4)  # includes every time zone's UTC offset


class GpxTrack:
    """The timed track points of the GPX file at `path`.

    `offset` is the seconds to add to a camera's time to get the track's, or None if the user gave none.
    """

    def __init__(self, path: AnyPath, offset: float | None = None) -> None:
        self.path, self.offset = path, offset
        points = read_track_points(path)
        self._has_zone, self.route = points.has_zone, Route(points.times, points.positions)

    def check_coverage(self, name: str, times: Array, has_zone: bool, duration: float = 0.0) -> float:
        """Return the fraction of `times`, `(n,)` Unix times by the camera's clock, that the track covers.

        Raise `StorefrontError` for the source `name`, with a suggested offset, if the match is ambiguous.
        `has_zone` tells whether the camera's time has a zone. `duration` is a video's length in seconds,
        needed because some cameras store the end time of a recording.
        """
        coverage = self._compute_coverage(times, self.offset or 0)
        if self.offset is None and not (has_zone and self._has_zone):
            reason = f"{self.path} names no time zone" if has_zone else "the time has no zone"
        elif coverage < 0.9 and self._is_within_time_range(times + (self.offset or 0)):
            if coverage:
                return coverage
            raise StorefrontError(f"{name}: {self._describe_gap(times, duration)}")
        elif not coverage:
            reason = (
                f"taken {_format_time_range(times)} UTC, "
                f"but {self.path} runs {_format_time_range(self._time_range)} UTC"
            )
        elif self.offset is None and coverage < 0.9 and self._has_better_offset(times, duration):
            reason = f"{self.path} covers only {coverage:.0%} of it (if that is correct, pass --gpx-offset 0)"
        else:
            return coverage
        raise StorefrontError(
            f"{name}: {reason}, so the track gives no position. {self._format_offset_hint(times, duration)}"
        )

    @property
    def _time_range(self) -> Array:
        return np.array([self.route.start_time, self.route.end_time])

    def _compute_coverage(self, times: Array, offset: float) -> float:
        return float(self.route.contains_times(times + offset).mean())

    def _is_within_time_range(self, times: Array) -> bool:
        """Return True if `times` are between the first and the last fix, so the clock is not suspect."""
        return bool(self.route.start_time <= times.min() and times.max() <= self.route.end_time)

    def _describe_gap(self, times: Array, duration: float) -> str:
        if self.route.median_interval > MAX_SPARSE_GAP:
            return (
                f"{self.path} has a fix only every {self.route.median_interval:.0f} s, so it gives no "
                f"position. Record one at least every {MAX_SPARSE_GAP:.0f} s, and preferably every second."
            )
        time_range = _format_time_range(times + (self.offset or 0))
        message = f"taken {time_range} UTC, in a gap of {self.path}, so the track gives no position."
        if any(self._compute_coverage(times, offset) > 0.98 for offset in _ZONE_OFFSETS):
            return f"{message} {self._format_offset_hint(times, duration)}"
        return message

    def _has_better_offset(self, times: Array, duration: float) -> bool:
        """Return True if an end-of-recording timestamp or a wrong time zone explains a partial overlap.

        Zones are tried only if `times` span over half of the track, as many offsets fit into a long track.
        """
        offsets = [-duration]
        if np.ptp(times) > np.ptp(self._time_range) / 2:
            offsets.extend(_ZONE_OFFSETS)
        return any(self._compute_coverage(times, offset) > 0.98 for offset in offsets)

    def _format_offset_hint(self, times: Array, duration: float) -> str:
        solar_offset = -self.route.start_longitude / 15 * HOUR
        # Most probable first: whole hours, then by distance from the solar time at the track's longitude.
        zone_offsets = sorted(
            _ZONE_OFFSETS.tolist(), key=lambda offset: (offset % HOUR > 0, abs(offset - solar_offset))
        )
        end_time_offsets = [offset - round(duration) for offset in zone_offsets] if duration else []
        best_offset = max(
            zone_offsets + end_time_offsets,
            key=lambda offset: round(self._compute_coverage(times, offset), 2),
        )
        if not self._compute_coverage(times, best_offset):
            return (
                "Is it the right track? If both started at the same time, "
                f"try --gpx-offset {self.route.start_time - times.min():.0f}."
            )
        if best_offset not in zone_offsets:
            return f"If the camera stores the end time of a recording, try --gpx-offset {best_offset}."
        return (
            f"If the camera's clock is UTC{-best_offset / HOUR:+g} relative to the track's, "
            f"try --gpx-offset {best_offset}."
        )


def _format_time_range(times: Array) -> str:
    first, last = (datetime.fromtimestamp(time, UTC) for time in (times.min(), times.max()))
    end_text = f"{last:%H:%M:%S}" if last.date() == first.date() else f"{last:%Y-%m-%d %H:%M:%S}"
    return f"from {first:%Y-%m-%d %H:%M:%S} to {end_text}"
