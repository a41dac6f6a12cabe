"""A video's clock, lens and GPS route, from its container metadata and its GoPro or CAMM telemetry."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from storefront.arrays import Array
from storefront.geo import camm, geodesy, gopro, gopro_chapters, telemetry
from storefront.geo.geodesy import Position
from storefront.geo.lens import Lens
from storefront.geo.photo_metadata import PanoramaExtent
from storefront.geo.routes import Route
from storefront.geo.telemetry import GpsFixes
from storefront.io import decoding, video

MIN_TIME_LAPSE, MAX_TIME_LAPSE = 1e-3, 1e6
REAL_TIME_TOLERANCE = 1.4  # a time lapse within this factor of 1 is a measurement error
# Frames per second. A lower capture rate is a nominal one, which a phone does not reach in dim light.
MIN_SLOW_MOTION_RATE = 100.0
MAX_CLOCK_ERROR = 3.0  # seconds; a receiver's clock jumps when it learns the leap seconds
MAX_LOCATION_ERROR = 200.0  # meters; an iPhone's less accurate location comes from a cell tower
_EQUIRECTANGULAR_PROJECTIONS = (0, 2)  # of FFmpeg's AVSphericalProjection: whole, and with cropped bounds


@dataclass(frozen=True)
class VideoMetadata:
    duration: float = 0.0
    """Seconds of playback."""
    start_time: datetime | None = None
    is_orphan_chapter: bool = False
    """True if `start_time` is None because earlier chapters of a GoPro recording are missing."""
    time_lapse: float = 1.0
    """Seconds of capture for each second of playback. It is less than 1 in slow motion."""
    lens: Lens | None = None
    panorama: PanoramaExtent | None = None
    location: Position | None = None
    """The single position that a phone stores with a video."""
    route: Route | None = None
    """From the camera's receiver, with times as `to_capture_time` returns them."""
    clock_drift: Array | None = None
    """`(2, n)`: playback times, and the seconds by which the GPS clock is ahead of `time_lapse` at each.

    It is None unless the rate varies, as in a GoPro's TimeWarp.
    """

    def to_capture_time(self, time: Any) -> Any:
        """Convert seconds of playback, or an array of them, to seconds since the start of the capture."""
        drift = 0.0 if self.clock_drift is None else np.interp(time, *self.clock_drift)
        return time * self.time_lapse + drift

    def get_time_of_day(self, time: float) -> datetime | None:
        """Return the wall-clock time at `time` seconds of playback, or None without a `start_time`."""
        return self.start_time and self.start_time + timedelta(seconds=float(self.to_capture_time(time)))


def read_video_metadata(path: Path, time_lapse: float | None = None) -> VideoMetadata:
    """Return the metadata of the video at `path`. Raise `StorefrontError` if it cannot be opened.

    `time_lapse` overrides the factor that the file states.
    """
    with video.open_video(path) as container:
        tags, stream = container.metadata, decoding.select_video_stream(container)
        gopro_stream, settings = gopro.find_stream(container), gopro.read_settings(container, path)
        creation_time, fixes = _parse_creation_time(tags), None
        if gopro_stream is not None:
            fixes = telemetry.read_fixes(container, gopro_stream, gopro.parse_gps_samples)
        elif (camm_stream := camm.find_stream(container, path)) is not None:
            fixes = camm.read_fixes(container, camm_stream, creation_time)
        is_gopro = gopro_stream is not None or bool(settings)
        if creation_time and is_gopro:
            creation_time = gopro.localize_creation_time(creation_time, settings)
        frame_rate = 1 / decoding.get_frame_period(stream)
        metadata = VideoMetadata(
            duration=(container.duration or 0) / 1e6,
            time_lapse=time_lapse or _select_time_lapse(container, frame_rate, settings, fixes),
            lens=gopro.parse_lens(settings),
            panorama=_parse_panorama_extent(stream),
            location=None if is_gopro else _parse_location(tags),  # without a fix, a GoPro's is stale
        )
        timecode = stream.metadata.get("timecode", "")
        start_offset: float | None = 0.0
        if "com.android.version" in tags:  # Android writes the header when the recording ends
            start_offset = -metadata.duration * metadata.time_lapse
        elif creation_time:
            start_offset = gopro_chapters.compute_start_offset(
                path,
                chapter_number=gopro.parse_chapter_number(settings),
                timecode_offset=gopro_chapters.compute_timecode_offset(timecode, frame_rate, creation_time),
                time_lapse=metadata.time_lapse,
            )
    if start_offset is None:
        metadata = replace(metadata, is_orphan_chapter=True)
    elif creation_time:
        metadata = replace(metadata, start_time=creation_time + timedelta(seconds=start_offset))
    return _add_route(metadata, fixes) if fixes and len(fixes.positions) else metadata


def _add_route(metadata: VideoMetadata, fixes: GpsFixes) -> VideoMetadata:
    """Return `metadata` with the route of `fixes`. Their clock, if they have one, replaces the header's."""
    video_times, timestamps = _select_clock_samples(fixes)
    if len(timestamps):
        implied_starts = timestamps - video_times * metadata.time_lapse
        is_steady = np.ptp(np.percentile(implied_starts, [10, 90])) <= MAX_CLOCK_ERROR
        start = float(np.median(implied_starts) if is_steady else implied_starts[0])
        metadata = replace(
            metadata,
            start_time=datetime.fromtimestamp(start, UTC),
            is_orphan_chapter=False,
            clock_drift=None if is_steady else np.stack([video_times, implied_starts - start]),
        )
    return replace(metadata, route=Route(metadata.to_capture_time(fixes.video_times), fixes.positions))


def _select_clock_samples(fixes: GpsFixes) -> tuple[Array, Array]:
    """Return the `(n,)` playback times at which the GPS clock advances, and the `(n,)` timestamps."""
    is_valid = ~np.isnan(fixes.timestamps)
    video_times, timestamps = fixes.video_times[is_valid], fixes.timestamps[is_valid]
    is_new = np.diff(timestamps, prepend=0) != 0  # some writers repeat a fix until the next one
    return video_times[is_new], timestamps[is_new]


def _select_time_lapse(
    container: Any, frame_rate: float, gopro_settings: gopro.Settings, fixes: GpsFixes | None
) -> float:
    """Return the factor that the GPS clock, Android's tag or a GoPro's settings give, or else 1."""
    video_times, timestamps = _select_clock_samples(fixes) if fixes else np.empty((2, 0))
    factor = 1.0
    if len(timestamps) > 1 and np.ptp(timestamps) > 2 * MAX_CLOCK_ERROR:
        lag = len(timestamps) // 2  # the median slope is robust against a few wrong timestamps
        video_intervals = np.maximum(video_times[lag:] - video_times[:-lag], 1e-9)
        factor = float(np.median((timestamps[lag:] - timestamps[:-lag]) / video_intervals))
    elif "com.android.capture.fps" in container.metadata:
        with suppress(ValueError, ZeroDivisionError):
            capture_rate = float(container.metadata["com.android.capture.fps"].partition(";")[0])
            if capture_rate < frame_rate or capture_rate >= MIN_SLOW_MOTION_RATE:
                factor = frame_rate / capture_rate
    elif not container.streams.audio:
        factor = gopro.parse_time_lapse(gopro_settings, frame_rate)
    is_real_time = 1 / REAL_TIME_TOLERANCE < factor < REAL_TIME_TOLERANCE
    return factor if MIN_TIME_LAPSE <= factor <= MAX_TIME_LAPSE and not is_real_time else 1.0


def _parse_creation_time(tags: dict[str, Any]) -> datetime | None:
    # An export overwrites `creation_time` but preserves Apple's tag.
    text = tags.get("com.apple.quicktime.creationdate") or tags.get("creation_time", "")
    with suppress(ValueError):
        creation_time = datetime.fromisoformat(text.partition(";")[0])  # FFmpeg joins repeated tags with ";"
        if 1980 < creation_time.year < 2200:  # an unset clock gives 1904 or 1970
            return creation_time
    return None


def _parse_location(tags: dict[str, Any]) -> Position | None:
    """Parse Apple's or Android's location, which is in ISO 6709, as in `+52.2000+000.1200+012.5/`."""
    text = tags.get("com.apple.quicktime.location.ISO6709") or tags.get("location", "")
    if not (match := re.match(r"([+-]\d{1,2}(?:\.\d+)?)([+-]\d{1,3}(?:\.\d+)?)(?![\d.])", text)):
        return None
    with suppress(KeyError, ValueError):
        if float(tags["com.apple.quicktime.location.accuracy.horizontal"]) > MAX_LOCATION_ERROR:
            return None
    lat, lon = float(match[1]), float(match[2])
    return (lat, lon) if geodesy.is_valid_position(lat, lon) else None


def _parse_panorama_extent(stream: Any) -> PanoramaExtent | None:
    """Parse FFmpeg's AVSphericalMapping: a projection, 3 angles, and the cropped fraction of each side."""
    mapping = stream.codec_context and stream.codec_context.coded_side_data.get("spherical")
    if not mapping:
        return None
    projection, _, _, _, *bounds = struct.unpack_from("=4i4I", mapping)
    left, top, right, bottom = (bound / 2**32 for bound in bounds)
    if projection not in _EQUIRECTANGULAR_PROJECTIONS or max(left + right, top + bottom) > 0.9:
        return None
    return PanoramaExtent(
        360 * left - 180, 360 * (1 - left - right), 90 - 180 * top, 180 * (1 - top - bottom)
    )
