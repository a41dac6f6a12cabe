"""GPS fixes from a Camera Motion Metadata track (developers.google.com/streetview/publish/camm-spec)."""

import math
import struct
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from storefront.geo import mp4_boxes, telemetry
from storefront.geo.gpx_reader import to_timestamp
from storefront.geo.telemetry import GpsFixes, GpsSample

GPS_EPOCH_OFFSET = 315_964_800 - 18  # Unix time minus GPS time, with the leap seconds since 2017
_MIN_GPS_TYPE, _GPS_TYPE = 5, 6
_PAYLOAD_SIZES = {0: 12, 1: 8, 2: 12, 3: 12, 4: 12, _MIN_GPS_TYPE: 24, _GPS_TYPE: 56, 7: 12}  # bytes, by type


def find_stream(container: Any, path: Path) -> Any | None:
    """Return the CAMM stream of a PyAV container that was opened from `path`, or None."""
    if not container.streams.data or not container.format.name.startswith("mov"):
        return None
    # PyAV has no codec tag for a data stream. FFmpeg numbers the streams in the order of their tracks.
    descriptions = mp4_boxes.read_boxes(path, b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")
    indices = {index for index, description in enumerate(descriptions) if description[12:16] == b"camm"}
    return next((stream for stream in container.streams.data if stream.index in indices), None)


def read_fixes(container: Any, stream: Any, creation_time: datetime | None) -> GpsFixes:
    """Return the fixes in `stream`, with Unix timestamps.

    The specification prescribes GPS time, but many writers use Unix time. The two are ten years apart, so
    `creation_time` decides, or else whether the result would be in the future.
    """
    fixes = telemetry.read_fixes(container, stream, _parse_gps_samples)
    if np.isnan(fixes.timestamps).all():
        return fixes
    timestamp = np.nanmedian(fixes.timestamps)
    is_gps_time = timestamp + GPS_EPOCH_OFFSET < time.time()
    if creation_time:
        is_gps_time = to_timestamp(creation_time) - timestamp > GPS_EPOCH_OFFSET / 2
    return fixes._replace(timestamps=fixes.timestamps + GPS_EPOCH_OFFSET) if is_gps_time else fixes


def _parse_gps_samples(payload: bytes) -> list[GpsSample]:
    """Parse one packet. Each record is 2 reserved bytes, a 16-bit type and its little-endian values."""
    samples, offset = [], 0
    while offset + 4 <= len(payload):
        (record_type,) = struct.unpack_from("<H", payload, offset + 2)
        if record_type == _MIN_GPS_TYPE:
            lat, lon = struct.unpack_from("<2d", payload, offset + 4)
            samples.append(GpsSample(math.nan, lat, lon, has_fix=True))
        elif record_type == _GPS_TYPE:
            timestamp, fix_type, lat, lon = struct.unpack_from("<di2d", payload, offset + 4)
            samples.append(GpsSample(timestamp, lat, lon, has_fix=fix_type > 0))
        offset += 4 + _PAYLOAD_SIZES.get(record_type, len(payload))
    return samples
