"""Protection of a camera's outputs, which no later run can reproduce."""

import csv
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from storefront.errors import StorefrontError
from storefront.io import images, video
from storefront.io.file_types import detect_file_type
from storefront.io.source_urls import is_live_address
from storefront.output.overwrite_check import OutputFormat, is_stream

CAMERA_ORIGIN = "camera"
"""The origin tag of a recording that `--save` writes as a single file."""
CAMERA_REPORT_MARKER = '<meta name="storefront-source" content="camera">'


def is_camera_source(source: str) -> bool:
    """Return True if `source`, the name in a record that has a `time`, is a camera's and not a file's.

    A camera can have any name, so every name counts unless it is that of a media file.
    """
    if is_live_address(source):
        return True
    if Path(source).suffix.lower() in video.SUFFIXES | images.SUFFIXES:
        return False
    return not (os.path.isfile(source) and detect_file_type(Path(source)) in ("video", "animation"))


def check_not_camera_output(output_path: str, output_format: OutputFormat) -> None:
    """Raise `StorefrontError` if the existing output at `output_path` has results from a camera."""
    path = Path(output_path)
    is_camera_report = output_format == "document" and CAMERA_REPORT_MARKER.encode() in path.read_bytes()
    sources = (source for source, _ in itertools.groupby(_read_timed_sources(path, output_format)))
    if is_camera_report or any(map(is_camera_source, sources)):
        raise create_camera_output_error(path)


def create_camera_output_error(path: Path) -> StorefrontError:
    """Return the error for a run that would replace the camera output at `path`."""
    return StorefrontError(
        f"{path}: contains a camera's results, which cannot be reproduced. Choose another name, or delete it."
    )


def find_unused_path(output_path: str) -> str:
    """Return `output_path`, or the first unused of `NAME-2.EXT`, `NAME-3.EXT` etc. if it is a used file."""
    path = Path(output_path)
    if is_stream(output_path) or not path.is_file() or not path.stat().st_size:
        return output_path
    candidates = (path.with_stem(f"{path.stem}-{counter}") for counter in itertools.count(2))
    return str(next(candidate for candidate in candidates if not os.path.lexists(candidate)))


def _read_timed_sources(path: Path, output_format: OutputFormat) -> Iterator[str]:
    """Yield the source of each frame, event or row that comes from a video or a camera."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        if output_format in ("csv", "totals"):
            rows = csv.DictReader(file)
            yield from (row["source"] for row in rows if row.get("start") or row.get("seconds"))
            return
        for line in file:
            # Skip HTML, XML, and a line that a power failure truncated.
            with suppress(ValueError, AttributeError, KeyError, TypeError):
                content = json.loads(line)
                records = content.get("images", [content])  # a COCO data set has its records in `images`
                yield from (str(record["source"]) for record in records if "time" in record)
