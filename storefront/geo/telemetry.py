"""Reading of GPS fixes from a video's data stream. `gopro.py` and `camm.py` parse the packets."""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from storefront.arrays import Array
from storefront.geo import geodesy


class GpsSample(NamedTuple):
    timestamp: float
    """Seconds by the GPS clock, or NaN if the sample has no time."""
    lat: float
    lon: float
    has_fix: bool


class GpsFixes(NamedTuple):
    video_times: Array
    """`(n,)` seconds of playback."""
    timestamps: Array
    """`(n,)` values of `GpsSample.timestamp`."""
    positions: Array
    """`(n, 2)` latitudes and longitudes."""


def read_fixes(container: Any, stream: Any, parse_packet: Callable[[bytes], list[GpsSample]]) -> GpsFixes:
    """Return the valid fixes in the data `stream` of a PyAV container. Corrupt packets are skipped."""
    import av

    for other_stream in container.streams:
        if other_stream.index != stream.index:
            other_stream.discard = av.stream.Discard.all  # otherwise the whole video is read from disk
    video_times, timestamps, positions = [], [], []
    for packet in container.demux(stream):
        with suppress(KeyError, ValueError, struct.error):
            samples = parse_packet(bytes(packet)) if packet.size and packet.pts is not None else []
            for index, sample in enumerate(samples):
                pts = packet.pts + (packet.duration or 0) * index / len(samples)
                if sample.has_fix and geodesy.is_valid_position(sample.lat, sample.lon):
                    video_times.append(pts * float(stream.time_base))
                    timestamps.append(sample.timestamp if 0 < sample.timestamp < 2**32 else math.nan)
                    positions.append((sample.lat, sample.lon))
    return GpsFixes(np.array(video_times), np.array(timestamps), np.array(positions).reshape(-1, 2))
