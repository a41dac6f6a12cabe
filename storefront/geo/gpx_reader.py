"""Streaming of the timed track points of a GPX file, within limits on its size."""

import math
import os
import re
from array import array
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from storefront.arrays import Array
from storefront.config.settings import AnyPath
from storefront.errors import StorefrontError, describe_error
from storefront.geo import geodesy

MAX_FILE_SIZE = 200_000_000  # bytes
MAX_POINT_COUNT = 500_000  # almost 6 days at one fix per second
MAX_UNTIMED_ELEMENTS = 2 * MAX_POINT_COUNT  # consecutive XML elements without a usable track point
MAX_DEPTH = 64
_CHUNK_SIZE = 1 << 20  # bytes


class TrackPoints(NamedTuple):
    times: Array
    """`(n,)` Unix times."""
    positions: Array
    """`(n, 2)` latitudes and longitudes."""
    has_zone: bool
    """Whether every time has a zone."""


def to_timestamp(time_of_day: datetime) -> float:
    """Return the Unix time. A naive datetime is interpreted as UTC."""
    return time_of_day.replace(tzinfo=time_of_day.tzinfo or UTC).timestamp()


def read_track_points(path: AnyPath) -> TrackPoints:
    """Return the track points that have a time and a fix.

    Raise `StorefrontError` if there are none, or if `path` is unreadable, invalid or exceeds a limit.
    """
    handler, parser = _GpxHandler(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = handler.start_element, handler.end_element
    parser.CharacterDataHandler, parser.EntityDeclHandler = handler.add_text, _reject_entity
    try:
        with open(path, "rb") as file:
            declared_size, bytes_read = os.fstat(file.fileno()).st_size, 0  # a pipe's size is 0
            while chunk := file.read(_CHUNK_SIZE):
                bytes_read += len(chunk)
                if max(declared_size, bytes_read) > MAX_FILE_SIZE:
                    raise _LimitError(f"{MAX_FILE_SIZE // 10**6} MB")
                parser.Parse(chunk)
            parser.Parse(b"", True)
    except OSError as error:
        raise StorefrontError(f"{path}: {describe_error(error)}.") from None
    except _LimitError as error:
        raise StorefrontError(f"{path}: has more than {error}. Export a shorter track.") from None
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise StorefrontError(f"{path}: not a GPX file, or damaged: {describe_error(error)}.") from None
    if not handler.values:
        raise StorefrontError(
            f"{path}: has no track points with a time. Export the recorded track, not a planned route."
        )
    rows = np.array(handler.values).reshape(-1, 3)
    return TrackPoints(rows[:, 0], rows[:, 1:], handler.has_zone)


class _LimitError(Exception):
    """The message is the limit that the file exceeds."""


class _GpxHandler:
    """Callbacks for expat. Elements are identified by their local names, whatever their namespace prefix."""

    def __init__(self) -> None:
        self.values = array("d")
        """The Unix time, the latitude and the longitude of each point."""
        self.has_zone = True
        self._open_names: list[str] = []
        self._point_fields: dict[str, str] = {}
        self._point_count = self._untimed_count = 0

    def start_element(self, qualified_name: str, attributes: dict[str, str]) -> None:
        self._open_names.append(name := qualified_name.rpartition(":")[2])
        self._untimed_count += 1
        if name == "trkpt":
            self._point_count += 1
            self._point_fields = {key.rpartition(":")[2]: value for key, value in attributes.items()}
        if len(self._open_names) > MAX_DEPTH:
            raise ValueError(f"elements are nested more than {MAX_DEPTH} deep")
        if self._point_count > MAX_POINT_COUNT:
            raise _LimitError(f"{MAX_POINT_COUNT:,} track points")
        if self._untimed_count > MAX_UNTIMED_ELEMENTS:
            raise _LimitError(f"{MAX_UNTIMED_ELEMENTS:,} consecutive elements without a timed track point")

    def add_text(self, text: str) -> None:
        if self._open_names[-2:] in (["trkpt", "time"], ["trkpt", "fix"]):
            name = self._open_names[-1]
            self._point_fields[name] = (self._point_fields.get(name, "") + text).lstrip()[:100]

    def end_element(self, qualified_name: str) -> None:
        if self._open_names.pop() != "trkpt":
            return
        fields = self._point_fields
        time_of_day = _parse_time(fields.get("time", "").strip())
        lat, lon = float(fields.get("lat") or math.nan), float(fields.get("lon") or math.nan)
        if time_of_day and fields.get("fix", "").strip() != "none" and geodesy.is_valid_position(lat, lon):
            self.values.extend((to_timestamp(time_of_day), lat, lon))
            self.has_zone &= time_of_day.tzinfo is not None
            self._untimed_count = 0


def _parse_time(text: str) -> datetime | None:
    """Parse an ISO 8601 time. Some loggers omit leading zeros."""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(ValueError):
        return datetime.fromisoformat(re.sub(r"(?<![\d.])\d(?!\d)", r"0\g<0>", text))
    return None


def _reject_entity(name: str, *declaration: object) -> None:
    raise ValueError(f"it declares the XML entity {name}")
