"""GPS fixes and camera settings from a GoPro's GPMF telemetry (github.com/gopro/gpmf-parser).

The parsers on PyPI have no ARM wheels, and PyAV demuxes the packets, so the few fields are parsed here.
"""

import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import numpy as np

from storefront.geo import mp4_boxes
from storefront.geo.lens import Lens, Projection
from storefront.geo.telemetry import GpsSample

Settings = dict[bytes, bytes]
"""The camera's settings, by four-character key."""

MAX_DOP = 10.0  # dilution of precision; under 5 is good, and a receiver without a fix reports 99
GPS5_SAMPLE_RATE = 18  # Hz
_GPS9_EPOCH = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_GPS9_DTYPE = np.dtype([("values", ">i4", 7), ("dop", ">u2"), ("fix", ">u2")])
# Degrees along the long side in the wide, superview, medium, linear and narrow modes, for files without ZFOV.
_FOV_BY_LENS_MODE = {b"W": 118.0, b"S": 122.0, b"M": 94.0, b"L": 86.0, b"N": 64.0}


def find_stream(container: Any) -> Any | None:
    """Return the GPMF data stream of a PyAV container, or None."""
    streams = container.streams.data
    return next(
        (stream for stream in streams if "GoPro MET" in stream.metadata.get("handler_name", "")), None
    )


def read_settings(container: Any, path: Path) -> Settings:
    """Return the settings of a PyAV container that was opened from `path`. Other cameras' are empty."""
    is_mp4 = container.format.name.startswith("mov")
    return parse_settings(b"".join(mp4_boxes.read_boxes(path, b"moov", b"udta", b"GPMF")) if is_mp4 else b"")


def parse_settings(payload: bytes) -> Settings:
    """Parse a video's `GPMF` box or a photo's APP6 segment. Of a repeated key, the first value is used."""
    return {key: value for group in reversed(list(_parse_groups(payload))) for key, value in group.items()}


def parse_lens(settings: Settings) -> Lens | None:
    """Return the lens, or None if unknown. The camera removes the distortion only in its linear mode."""
    lens_mode = settings.get(b"VFOV", b"")[:1] or settings.get(b"PRES", b"").rstrip(b"\0")[-1:]
    projection: Projection = "pinhole" if lens_mode == b"L" else "fisheye"
    if len(settings.get(b"ZFOV", b"")) == 4 and 10 < (fov := struct.unpack(">f", settings[b"ZFOV"])[0]) < 200:
        return Lens(fov, "diagonal", projection)
    if lens_mode in _FOV_BY_LENS_MODE:
        return Lens(_FOV_BY_LENS_MODE[lens_mode], "long_side", projection)
    return None


def parse_chapter_number(settings: Settings) -> int | None:
    """Return the file's number within its recording, from 1, or None if the camera does not write it."""
    return int.from_bytes(settings.get(b"CPIN", b"")) or None


def parse_time_lapse(settings: Settings, frame_rate: float) -> float:
    """Return the seconds of capture for each second of playback that `RATE` states, or 1.

    An ordinary video, whose media type is 0, has a `RATE` too.
    """
    rate = settings.get(b"RATE", b"").rstrip(b"\0") if any(settings.get(b"MTYP", b"")) else b""
    if match := re.fullmatch(rb"(\d{1,3})X", rate):
        return float(match[1])
    if match := re.fullmatch(rb"(?:(\d{1,2})_)?(\d{1,4})SEC", rate):  # frames per seconds, but 0_5 is 0.5
        frame_count = int(match[1] or 1)
        return frame_rate * (int(match[2]) / frame_count if frame_count else float(b"0." + match[2]))
    return 1.0


def localize_creation_time(creation_time: datetime, settings: Settings) -> datetime:
    """Return the header's `creation_time` in the camera's zone, or naive if the camera has no zone.

    Older models label their local time as UTC. Those that write `TZON` store UTC, unless the header equals
    the local time in `CDAT`.
    """
    zone_minutes = int.from_bytes(settings.get(b"TZON", b""), signed=True)
    if b"TZON" not in settings or abs(zone_minutes) > 14 * 60:
        return creation_time.replace(tzinfo=None)
    zone = timezone(timedelta(minutes=zone_minutes))
    is_local = abs(int.from_bytes(settings.get(b"CDAT", b"")[:8]) - creation_time.timestamp()) < 120
    return creation_time.replace(tzinfo=zone) if is_local else creation_time.astimezone(zone)


def parse_gps_samples(payload: bytes) -> list[GpsSample]:
    """Parse one packet. HERO11 and later models write GPS9, and earlier models GPS5."""
    groups = list(_parse_groups(payload))
    for group in groups:
        if b"GPS9" in group:
            rows, scales = np.frombuffer(group[b"GPS9"], _GPS9_DTYPE), np.frombuffer(group[b"SCAL"], ">i4")
            lats, lons, _, _, _, days, seconds = (rows["values"] / scales[:7]).T
            fix_mask = (rows["fix"] >= 2) & (rows["dop"] <= MAX_DOP * 100)
            return list(map(GpsSample, _GPS9_EPOCH + 86400 * days + seconds, lats, lons, fix_mask))
    for group in groups:
        if b"GPS5" in group:
            rows = np.frombuffer(group[b"GPS5"], ">i4").reshape(-1, 5) / np.frombuffer(group[b"SCAL"], ">i4")
            start_time = datetime.strptime(group[b"GPSU"].decode(), "%y%m%d%H%M%S.%f").replace(tzinfo=UTC)
            dop = int.from_bytes(group.get(b"GPSP", b"")) / 100
            has_fix = int.from_bytes(group[b"GPSF"]) >= 2 and dop <= MAX_DOP
            return [
                GpsSample(start_time.timestamp() + index / GPS5_SAMPLE_RATE, lat, lon, has_fix)
                for index, (lat, lon, *_) in enumerate(rows)
            ]
    return []


def _parse_groups(payload: bytes, depth: int = 0) -> Iterator[dict[bytes, bytes]]:
    """Yield the values by key of each nested container, and then those of `payload` itself.

    An item is a key, a type (0 for a container), a sample size, a sample count, and data padded to 4 bytes.
    """
    values, offset = {}, 0
    while offset + 8 <= len(payload):
        key, value_type, sample_size, sample_count = struct.unpack_from(">4sBBH", payload, offset)
        data = payload[offset + 8 : offset + 8 + sample_size * sample_count]
        if value_type:
            values[key] = data
        elif depth < 2:  # devices contain streams, and streams contain values
            yield from _parse_groups(data, depth + 1)
        offset += 8 + (sample_size * sample_count + 3) // 4 * 4
    yield values
