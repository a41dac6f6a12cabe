"""The start time of a GoPro chapter. The camera splits a long recording into such files.

Recent models write the start of the recording into the header of every chapter.
"""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from storefront.errors import StorefrontError
from storefront.io import decoding, video

DAY = 86400  # seconds
MAX_TIMECODE_ERROR = 5.0  # seconds between the timecode and the header of a file that starts at that time
_NAME_PATTERN = re.compile(r"(.*G([HXSLP]))(\d\d)(\d{4}\.(?:MP4|LRV|360))", re.IGNORECASE)


class _Header(NamedTuple):
    creation_time: str | None
    duration: float


def compute_start_offset(
    path: Path, *, chapter_number: int | None, timecode_offset: float | None, time_lapse: float
) -> float | None:
    """Return the seconds from the creation time of the video at `path` to its first frame.

    That is the duration of the earlier chapters in its directory, or else `timecode_offset`. Return None if
    neither is available. `chapter_number` is from the file's settings; only recent models write it.
    """
    earlier_paths = _list_earlier_chapters(path)
    if not earlier_paths and (chapter_number or 1) == 1:
        return 0.0
    headers = list(filter(None, map(_read_header, earlier_paths)))
    if headers and (header := _read_header(path)) and header.creation_time != headers[-1].creation_time:
        return 0.0  # an older model, which writes each chapter's own time
    if headers and len(headers) == len(earlier_paths):
        return sum(header.duration for header in headers) * time_lapse
    shares_creation_time = bool(headers or chapter_number)
    return None if time_lapse != 1 or (timecode_offset == 0 and shares_creation_time) else timecode_offset


def _read_header(path: Path) -> _Header | None:
    with suppress(StorefrontError), video.open_video(path) as container:
        stream = decoding.select_video_stream(container)
        duration = float((stream.duration or 0) * stream.time_base)
        return _Header(container.metadata.get("creation_time"), duration)
    return None


def _list_earlier_chapters(path: Path) -> list[Path]:
    """Return the paths that the chapters before `path` have, in order, whether or not they exist.

    Chapters are named GX01nnnn, GX02nnnn and so on; up to the HERO5, GOPRnnnn, GP01nnnn and so on.
    """
    if not (match := _NAME_PATTERN.fullmatch(path.name)):
        return []
    prefix, letter, chapter_number, suffix = match.groups()
    names = [f"{prefix}{number:02}{suffix}" for number in range(1, int(chapter_number))]
    if letter in "Pp":
        names.insert(0, prefix[:-1] + ("OPR" if letter == "P" else "opr") + suffix)
    return [path.with_name(name) for name in names]


def compute_timecode_offset(timecode: str, frame_rate: float, creation_time: datetime) -> float | None:
    """Return the seconds from `creation_time`, in the camera's zone, to `timecode`, or None if it is invalid.

    A GoPro's timecode counts the frames since midnight. Unless it is a drop-frame timecode, which has a ";",
    it runs 0.1% slower than the clock at 29.97 frames per second.
    """
    if not (match := re.fullmatch(r"(\d\d):(\d\d):(\d\d)([:;])\d+", timecode)) or frame_rate < 1:
        return None
    seconds: float = 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3])
    if match[4] == ":":
        seconds *= round(frame_rate) / frame_rate
    midnight = creation_time.replace(hour=0, minute=0, second=0, microsecond=0)
    offset = (seconds - (creation_time - midnight).total_seconds() + MAX_TIMECODE_ERROR) % DAY
    if offset > DAY / 2:
        return None
    return offset - MAX_TIMECODE_ERROR if offset > 2 * MAX_TIMECODE_ERROR else 0.0
