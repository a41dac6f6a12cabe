"""Choose paths for annotated images, videos and explanation sheets, and write them."""

import hashlib
import itertools
import logging
import mimetypes
import os
import uuid
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from pathlib import Path

from storefront.arrays import Image
from storefront.config.settings import AnyPath
from storefront.errors import StorefrontError, UsageError
from storefront.escaping import sanitize_file_stem
from storefront.io import file_discovery, images, video
from storefront.io.file_types import detect_file_type
from storefront.output.camera_outputs import CAMERA_ORIGIN, create_camera_output_error
from storefront.output.overwrite_check import check_writable
from storefront.records import Record

_OPTIONS_BY_SUFFIX = {
    ".geojson": "--geojson",
    ".jsonl": "--jsonl",
    ".csv": "--csv",
    ".html": "--report",
    ".json": "--coco",
    ".osm": "--osm",
}
_FILE_SUFFIXES = {
    *_OPTIONS_BY_SUFFIX,
    *mimetypes.types_map,
    *video.SUFFIXES,
    *(".gpx", ".kml", ".xlsx", ".db", ".index"),
}

log = logging.getLogger("storefront")


def read_origin(path: Path) -> str | None:
    """Return the origin tag of the image or video at `path`, or None if Storefront did not write it."""
    return (video if path.suffix.lower() in video.SUFFIXES else images).read_origin(path)


def exclude_outputs(
    files: list[Path], inputs: Iterable[AnyPath], outputs: Iterable[AnyPath | None]
) -> list[Path]:
    """Return `files` without those that an earlier run wrote under `outputs`.

    `inputs` are the paths that were expanded to `files`. An output that is or contains one of them is
    not excluded, because the user selected it explicitly.
    """
    input_paths = [Path(source).resolve() for source in inputs]
    existing_outputs = [Path(output).resolve() for output in outputs if output and Path(output).exists()]
    excluded = [
        output for output in existing_outputs if not any(path.is_relative_to(output) for path in input_paths)
    ]
    return [
        file
        for file in files
        if not any(file.resolve().is_relative_to(output) for output in excluded) or read_origin(file) is None
    ]


def check_output_directory(path: AnyPath) -> None:
    """Raise if `path` is a file, is not writable, or is a new path that has a file's extension."""
    suffix = Path(path).suffix.lower()
    if Path(path).exists() and not Path(path).is_dir():
        raise StorefrontError(f"{path}: is a file, but a directory is required. Choose another name.")
    is_file_name = str(path) == "-" or suffix in _FILE_SUFFIXES
    if is_file_name and not Path(path).exists() and not str(path).endswith(("/", os.sep)):
        hint = f"For such a file, use {_OPTIONS_BY_SUFFIX[suffix]}. " if suffix in _OPTIONS_BY_SUFFIX else ""
        raise UsageError(f"{path}: would become a directory of images. {hint}For a directory, end it with /.")
    check_writable(Path(path))


class OutputDirectory:
    """Names output files after their sources. A file is replaced only by the same output of the same source.

    Each file is tagged with its origin: a hash of `purpose` and the source's absolute path. If a name is
    used by a file of another origin, a counter is appended. A camera's output cannot be reproduced, so
    its origin is different in every run.
    """

    def __init__(self, path: AnyPath, inputs: Collection[Path], purpose: str) -> None:
        self.path, self._purpose = Path(path), purpose
        check_output_directory(path)
        if self.path.resolve() in {directory.resolve() for directory in {file.parent for file in inputs}}:
            raise StorefrontError(
                f"{path}: contains the inputs, which could be replaced. Choose another directory."
            )
        self._input_paths = {file_discovery.format_path(file): file for file in inputs}
        self._run_id = uuid.uuid4().hex
        # Keyed by case-folded path, because the file systems of Windows and macOS ignore case.
        self._origins: dict[str, str | None] = {}

    def write_image(self, record: Record, image: Image, suffix: str, subdirectory: AnyPath = "") -> None:
        """Write `image` into `subdirectory`, named after the source and page of `record`.

        `suffix` ends the file name and includes the extension.
        """
        page_suffix = f"-p{record.page}" if record.page else ""
        path, origin = self._allocate_path(record, page_suffix + suffix, subdirectory)
        images.write_image(path, image, origin)

    def open_video(self, record: Record, threads: int) -> video.VideoWriter:
        """Return a writer, with `threads` encoder threads, for an MP4 named after the source of `record`."""
        path, origin = self._allocate_path(record, ".mp4", "")
        self._origins[str(path).casefold()] = origin  # the file is created only after several frames
        return video.VideoWriter(path, threads, origin)

    def _allocate_path(self, record: Record, suffix: str, subdirectory: AnyPath) -> tuple[Path, str]:
        """Return the first path that is unused or has the same origin, and that origin."""
        if input_path := self._input_paths.get(record.source):
            stem, source_id = Path(record.source).stem, os.fsencode(input_path.resolve())
        else:
            stem, source_id = record.source.rpartition("://")[2], f"{self._run_id} {record.source}".encode()
        origin = hashlib.sha256(self._purpose.encode() + source_id).hexdigest()[:16]
        for counter in itertools.count(1):
            name = sanitize_file_stem(stem) + (f"-{counter}" if counter > 1 else "") + suffix
            path = self.path / subdirectory / name
            if (key := str(path).casefold()) not in self._origins and path.exists() and path.stat().st_size:
                self._origins[key] = read_origin(path)
            if self._origins.get(key, origin) == origin:
                break
        return path, origin


class AnnotatedMediaWriter:
    """`--save`: writes one file if `path` has an image or video extension, and a directory otherwise."""

    def __init__(
        self, path: AnyPath, inputs: Collection[Path], camera_count: int = 0, threads: int = 0
    ) -> None:
        self._path, self._threads, suffix = Path(path), threads, Path(path).suffix.lower()
        self._video_writers: dict[str, video.VideoWriter] = {}
        self._origin = CAMERA_ORIGIN if camera_count else ""
        self._image_count = 0
        self._skipped_sources: set[str] = set()
        is_file = suffix in images.SUFFIXES | video.SUFFIXES and not str(path).endswith(("/", os.sep))
        # "marked" is hashed into the origin tags of existing outputs, so it must not change.
        self.directory = None if is_file else OutputDirectory(path, inputs, "marked")
        self._is_video = suffix in video.SUFFIXES
        if is_file:
            self._check_output_file(inputs, camera_count)

    def write(self, record: Record, annotated: Image) -> None:
        """Write `annotated`, the image or video frame that `record` describes."""
        if self.directory and record.time is None:
            suffix = Path(record.source).suffix.lower()
            self.directory.write_image(record, annotated, suffix if suffix in (".png", ".jpeg") else ".jpg")
        elif self.directory and record.time is not None:
            if record.source not in self._video_writers:
                self._video_writers[record.source] = self.directory.open_video(record, self._threads)
            self._video_writers[record.source].write(annotated, record.time)
        elif self._is_video:
            self._write_to_single_video(record, annotated)
        elif self._image_count:
            raise UsageError(f"{self._path}: an image file holds only one page. Pass a directory to --save.")
        else:
            images.write_image(self._path, annotated)
        self._image_count += 1

    def finish_source(self, source: str) -> None:
        """Close the output video of `source`, which has no more frames."""
        if self.directory and source in self._video_writers:
            self._video_writers.pop(source).close()

    def close(self) -> None:
        with ExitStack() as stack:  # closes every writer, even if one raises
            while self._video_writers:
                stack.callback(self._video_writers.popitem()[1].close)

    def _write_to_single_video(self, record: Record, annotated: Image) -> None:
        """Append a frame to the output file. Still images become a slideshow at one image a second."""
        source, time = ("", self._image_count) if record.time is None else (record.source, record.time)
        if not self._video_writers:
            self._video_writers[source] = video.VideoWriter(self._path, self._threads, self._origin)
        if source in self._video_writers:
            self._video_writers[source].write(annotated, time)
        elif source not in self._skipped_sources:  # a second device has connected to the live page
            self._skipped_sources.add(source)
            log.warning(
                f"{self._path}: holds one source, so {source} is not saved. Pass a directory to --save."
            )

    def _check_output_file(self, inputs: Collection[Path], camera_count: int) -> None:
        path, source_count = self._path, len(inputs) + camera_count
        if self._is_video and path.suffix.lower() not in video.WRITABLE_SUFFIXES:
            raise UsageError(f"{path}: videos are written as {', '.join(sorted(video.WRITABLE_SUFFIXES))}.")
        if path.exists() and any(path.samefile(file) for file in inputs):
            raise StorefrontError(f"{path}: is an input, and would be replaced. Choose another name.")
        origin = read_origin(path) if path.exists() and path.stat().st_size else ""
        if origin is None:
            raise StorefrontError(f"{path}: exists, and Storefront did not write it. Choose another name.")
        if origin == CAMERA_ORIGIN:
            raise create_camera_output_error(path)
        check_writable(path)
        has_video = camera_count or any(detect_file_type(file) in ("video", "animation") for file in inputs)
        if source_count > 1 and (has_video or not self._is_video):
            raise UsageError(
                f"{path}: one file cannot hold {source_count} sources. Pass a directory to --save."
            )
        if has_video and not self._is_video:
            raise UsageError(
                f"{path}: an image file cannot hold a video. Pass an .mp4 file or a directory to --save."
            )
