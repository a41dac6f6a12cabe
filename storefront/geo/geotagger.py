"""Adding the camera's position, heading and time of day to records and events."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import numpy as np

from storefront.config.settings import AnyPath
from storefront.errors import ErrorHandler, StorefrontError, UsageError
from storefront.geo import geodesy
from storefront.geo.geodesy import Position
from storefront.geo.gpx import GpxTrack
from storefront.geo.gpx_reader import to_timestamp
from storefront.geo.lens import DEFAULT_LENS, Lens
from storefront.geo.photo_metadata import PhotoMetadata, read_photo_metadata
from storefront.geo.routes import Fix
from storefront.geo.video_metadata import MAX_TIME_LAPSE, MIN_TIME_LAPSE, VideoMetadata, read_video_metadata
from storefront.records import Detection, Event, Record

# Consecutive photos within these meters and seconds form a series, from which the course is estimated.
MAX_SERIES_DISTANCE, MAX_SERIES_INTERVAL = 40.0, 60.0
MAX_SERIES_NEIGHBORS = 4  # photos on each side
MIN_SERIES_STEP, MIN_SERIES_CHORD, TARGET_SERIES_CHORD = 1.0, 5.0, 15.0  # meters
MAX_GPX_OFFSET = 4e9  # seconds; enough for a video without a start time, whose clock starts in 1970
MAX_CLOCK_OFFSET = 1e9  # seconds; a larger `gpx_offset` is the Unix time at which a video starts
MAX_LOCATION_AGE = 30.0  # seconds of capture for which a video's single location is used

log = logging.getLogger("storefront")


@dataclass(frozen=True)
class CameraState:
    """The camera's time of day, position, course, heading and lens at one instant."""

    time_of_day: datetime | None = None
    position: Position | None = None
    course: float | None = None
    heading: float | None = None
    lens: Lens = DEFAULT_LENS

    def tag_record(self, record: Record) -> Record:
        """Return `record` with this state's fields, and with `compass` set on its detections.

        `record.fov`, which is already set for a panorama, takes precedence over `self.lens`.
        """
        if self.position is None and self.heading is None:
            return replace(record, time_of_day=self.time_of_day) if self.time_of_day else record
        assert record.size is not None
        (lat, lon), size = self.lat_lon, record.size
        lens = Lens(record.fov, projection="panorama") if record.fov else self.lens

        def with_compass(detection: Detection) -> Detection:
            if self.heading is None:
                return detection
            xs, ys = zip(*detection.quad, strict=True)
            angle = lens.compute_view_angle((sum(xs) / 4, sum(ys) / 4), size)
            return replace(detection, compass=_round_azimuth(self.heading + angle))

        return replace(
            record,
            time_of_day=self.time_of_day,
            lat=lat,
            lon=lon,
            course=_round_azimuth(self.course),
            heading=_round_azimuth(self.heading),
            fov=round(lens.compute_horizontal_fov(size), 1),
            detections=list(map(with_compass, record.detections)),
        )

    @property
    def lat_lon(self) -> tuple[float | None, float | None]:
        """The position rounded to 7 decimals, or `(None, None)`."""
        return (round(self.position[0], 7), round(self.position[1], 7)) if self.position else (None, None)


def _round_azimuth(azimuth: float | None) -> float | None:
    return None if azimuth is None else round(azimuth % 360, 1) % 360


Timeline = Callable[[float], CameraState]
"""Maps a time within a source, in seconds, to the camera's state."""


def tag_event(event: Event, timeline: Timeline) -> Event:
    """Return `event` with the time of day at `event.time` and the position at `event.until`."""
    lat, lon = timeline(event.until).lat_lon
    return replace(event, time_of_day=timeline(event.time).time_of_day, lat=lat, lon=lon)


class Geotagger:
    """Provides positions to `run`: from a photo's metadata, else from the `gpx` file, else from a video's.

    `gpx_offset` is the seconds to add to the camera's time to get the track's. `facing` is the camera's
    angle clockwise from the direction of travel, and `fov` its horizontal field of view, both in degrees.
    `time_lapse` is the seconds of capture for each second of playback. By default, each video states it.
    """

    def __init__(
        self,
        gpx: AnyPath | None = None,
        gpx_offset: float | None = None,
        facing: float = 0.0,
        fov: float | None = None,
        time_lapse: float | None = None,
    ) -> None:
        if gpx is None and gpx_offset is not None:
            raise UsageError("--gpx-offset requires a track. Specify one with --gpx.")
        if not abs(gpx_offset or 0) < MAX_GPX_OFFSET:
            raise UsageError(f"`gpx_offset` must be within ±{MAX_GPX_OFFSET:g} seconds; got {gpx_offset}.")
        if not math.isfinite(facing):
            raise UsageError(f"`facing` must be a finite number of degrees; got {facing}.")
        if fov is not None and not 0 < fov <= 360:
            raise UsageError(f"`fov` must be greater than 0 and at most 360 degrees; got {fov}.")
        if time_lapse is not None and not MIN_TIME_LAPSE <= time_lapse <= MAX_TIME_LAPSE:
            raise UsageError(
                f"`time_lapse` must be from {MIN_TIME_LAPSE} to {MAX_TIME_LAPSE:,.0f}; got {time_lapse}."
            )
        self.track = None if gpx is None else GpxTrack(gpx, gpx_offset)
        self.facing, self.fov, self.time_lapse = facing, fov, time_lapse

    def create_video_timeline(self, source: Path | bytes, name: str, on_error: ErrorHandler) -> Timeline:
        """Return the timeline of a video or an animation, which messages call `name`.

        If the GPX track does not match the video's time, `on_error` is called and the track is not used.
        """
        metadata = VideoMetadata(time_lapse=self.time_lapse or 1.0)
        if isinstance(source, Path):
            with suppress(StorefrontError):  # an animation has no video metadata
                metadata = read_video_metadata(source, self.time_lapse)
        track = self.track
        if track and not _check_video_coverage(track, metadata, name, on_error):
            track = None
        has_only_location = metadata.location and not (self.track or metadata.route)
        if has_only_location and metadata.to_capture_time(metadata.duration) > MAX_LOCATION_AGE + 1:
            log.warning(
                f"{name}: stores one location, which is used for its first {MAX_LOCATION_AGE:.0f} s. "
                "To map the rest, pass its track to --gpx."
            )

        def get_state(time: float) -> CameraState:
            time_of_day: datetime | None
            if track:
                time_of_day, fix = _locate_on_track(track, _get_camera_time(metadata, time))
            else:
                time_of_day, fix = metadata.get_time_of_day(time), None
                capture_time = metadata.to_capture_time(time)
                if metadata.route:
                    fix = metadata.route.interpolate_fix(capture_time)
                elif has_only_location and metadata.location and capture_time <= MAX_LOCATION_AGE:
                    fix = Fix(metadata.location, None)
            return self._create_state(time_of_day, fix, None, metadata.lens)

        return get_state

    def create_photo_lookup(
        self, photos: Sequence[tuple[object, str]], on_error: ErrorHandler
    ) -> Callable[[int], CameraState]:
        """Return a function from an index into `photos`, `(source, name)` pairs, to that photo's state.

        `on_error` is called for photos that need the GPX track and cannot be matched to it.
        """
        get_metadata = lru_cache(None if self.track else 64)(
            lambda index: read_photo_metadata(photos[index][0])
        )
        matched_indices = set[int]()
        if self.track:
            matched_indices = _match_photos(self.track, [name for _, name in photos], get_metadata, on_error)

        def get_state(index: int) -> CameraState:
            metadata, fix = get_metadata(index), None
            time_of_day = metadata.capture_time
            if self.track and time_of_day and index in matched_indices:
                time_of_day, fix = _locate_on_track(self.track, time_of_day)
            elif metadata.position:
                course = metadata.course
                if metadata.heading is None and course is None:
                    course = _estimate_series_course(index, len(photos), get_metadata)
                fix = Fix(metadata.position, course)
            return self._create_state(time_of_day, fix, metadata.heading, metadata.lens)

        return get_state

    def _create_state(
        self, time_of_day: datetime | None, fix: Fix | None, heading: float | None, lens: Lens | None
    ) -> CameraState:
        position, course = (fix.position, fix.course) if fix else (None, None)
        if heading is None and course is not None:
            heading = course + self.facing
        lens = lens or DEFAULT_LENS
        return CameraState(
            time_of_day, position, course, heading, lens.with_horizontal_fov(self.fov) if self.fov else lens
        )


def _match_photos(
    track: GpxTrack, names: list[str], get_metadata: Callable[[int], PhotoMetadata], on_error: ErrorHandler
) -> set[int]:
    """Return the indices of the photos that take their position from `track`.

    Photos that fail for the same reason are reported in one message.
    """
    untimed_indices: list[int] = []
    aware_times: dict[int, float] = {}
    naive_times: dict[int, float] = {}
    for index in range(len(names)):
        metadata = get_metadata(index)
        if metadata.position is not None:
            continue
        if metadata.capture_time is None:
            untimed_indices.append(index)
        elif metadata.capture_time.tzinfo:
            aware_times[index] = to_timestamp(metadata.capture_time)
        else:
            naive_times[index] = to_timestamp(metadata.capture_time)

    def format_names(indices: Sequence[int]) -> str:
        return names[indices[0]] + (f" and {len(indices) - 1} more" if len(indices) > 1 else "")

    if untimed_indices:
        on_error(
            StorefrontError(
                f"{format_names(untimed_indices)}: no time in EXIF, so the track gives no position."
            )
        )
    matched_indices: set[int] = set()
    for times_by_index, has_zone in ((aware_times, True), (naive_times, False)):
        if not times_by_index:
            continue
        indices, times = list(times_by_index), np.array(list(times_by_index.values()))
        try:
            track.check_coverage(format_names(indices), times, has_zone)
        except StorefrontError as error:
            on_error(error)
            continue
        matched_indices |= set(indices)
        covered_mask = track.route.contains_times(times + (track.offset or 0))
        uncovered = [index for index, is_covered in zip(indices, covered_mask, strict=True) if not is_covered]
        if uncovered:
            log.warning(f"{format_names(uncovered)}: no position, as {track.path} has no fix at that time.")
    return matched_indices


def _get_camera_time(metadata: VideoMetadata, time: float) -> datetime:
    """A video without a start time counts from the Unix epoch, so that `gpx_offset` can give its start."""
    return metadata.get_time_of_day(time) or datetime.fromtimestamp(metadata.to_capture_time(time), UTC)


def _check_video_coverage(
    track: GpxTrack, metadata: VideoMetadata, name: str, on_error: ErrorHandler
) -> bool:
    """Return True if `track` can be used for the video. Otherwise call `on_error` with the reason."""
    camera_times = [_get_camera_time(metadata, time) for time in np.linspace(0, metadata.duration, 200)]
    try:
        if metadata.is_orphan_chapter and abs(track.offset or 0) <= MAX_CLOCK_OFFSET:
            raise StorefrontError(
                f"{name}: is a later chapter of a GoPro recording, and its start time is unknown, so the "
                "track gives no position. Keep all chapters in one directory, under their original names."
            )
        if metadata.start_time is None and track.offset is None:
            raise StorefrontError(
                f"{name}: has no recording time, so the track gives no position. "
                f"If both started at the same time, try --gpx-offset {track.route.start_time:.0f}."
            )
        has_zone = camera_times[0].tzinfo is not None
        timestamps = np.array(list(map(to_timestamp, camera_times)))
        coverage = track.check_coverage(name, timestamps, has_zone, metadata.duration * metadata.time_lapse)
    except StorefrontError as error:
        on_error(error)
        return False
    if coverage < 1:
        log.warning(f"{name}: {track.path} covers {coverage:.0%} of it. The rest gets no position.")
    return True


def _locate_on_track(track: GpxTrack, camera_time: datetime) -> tuple[datetime, Fix | None]:
    """Return `camera_time` converted to the track's clock, and the fix at that time."""
    timestamp = to_timestamp(camera_time) + (track.offset or 0)
    is_synchronized = camera_time.tzinfo and not track.offset
    track_time = camera_time if is_synchronized else datetime.fromtimestamp(timestamp, UTC)
    return track_time, track.route.interpolate_fix(timestamp)


def _estimate_series_course(
    index: int, photo_count: int, get_metadata: Callable[[int], PhotoMetadata]
) -> float | None:
    """Return the course at photo `index` from its neighbors' positions, or None if they are too close."""

    def collect_positions(step: int) -> list[Position]:
        """Go from `index` by `step` until the series ends or half of TARGET_SERIES_CHORD is exceeded."""
        previous = get_metadata(index)
        positions = [previous.position or (0, 0)]
        for neighbor_index in range(index + step, index + step * (MAX_SERIES_NEIGHBORS + 1), step):
            if not 0 <= neighbor_index < photo_count:
                break
            neighbor = get_metadata(neighbor_index)
            if not neighbor.position:
                break
            interval = 0.0
            if neighbor.capture_time and previous.capture_time:
                interval = step * (to_timestamp(neighbor.capture_time) - to_timestamp(previous.capture_time))
            distance = geodesy.compute_distance(positions[-1], neighbor.position)
            if not 0 <= interval <= MAX_SERIES_INTERVAL or distance > MAX_SERIES_DISTANCE:
                break
            positions.append(neighbor.position)
            previous = neighbor
            if geodesy.compute_distance(positions[0], neighbor.position) > TARGET_SERIES_CHORD / 2:
                break
        return positions

    before, after = collect_positions(-1), collect_positions(1)
    is_moving = geodesy.compute_distance(before[:2][-1], after[:2][-1]) >= MIN_SERIES_STEP
    chord = geodesy.compute_offset(before[-1], after[-1])
    if is_moving and np.hypot(*chord) >= MIN_SERIES_CHORD:
        return float(geodesy.compute_azimuth(chord))
    return None
