"""`storefront.run`: recognition in images, videos and live cameras."""

import itertools
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from storefront.errors import ErrorHandler, StorefrontError, UsageError, raise_error
from storefront.geo.geotagger import Geotagger, Timeline, tag_event
from storefront.io import images, video
from storefront.io.cameras import Camera, is_live
from storefront.io.devices import CameraOptions
from storefront.io.file_discovery import expand_paths, format_path
from storefront.io.file_types import detect_file_type
from storefront.io.images import AnyImage
from storefront.io.source_urls import redact_url
from storefront.recognizer import Recognizer
from storefront.records import ProgressCallback, ignore_progress
from storefront.runner.camera_workers import process_cameras
from storefront.runner.cluster import FileProcessor, Spread, process_file, process_on_cluster
from storefront.runner.file_steps import FileRecognizer
from storefront.runner.steps import Step

type Source = AnyImage | int | Camera
type _NamedSource = tuple[Any, str]
"""A file path or an in-memory image, and its name in records and messages."""
_IN_MEMORY_TYPES = (np.ndarray, PIL.Image.Image, bytes, bytearray, memoryview)


def run(
    sources: Source | Iterable[Source],
    recognizer: Recognizer,
    *,
    start: float = 0.0,
    end: float = math.inf,
    camera: CameraOptions | None = None,
    geotagger: Geotagger | None = None,
    spread: Spread | None = None,
    with_images: bool = False,
    stop: threading.Event | None = None,
    progress: ProgressCallback = ignore_progress,
    on_error: ErrorHandler = raise_error,
) -> Generator[Step]:
    """Yield a `Step` per image, page or frame: for files and images in order, then for all cameras at once.

    Args:
        sources: Paths of files or directories, in-memory images, live addresses or `Camera` objects.
        recognizer: The recognizer for all sources.
        start: The time in seconds at which videos start.
        end: The time in seconds at which videos and cameras stop.
        camera: The options for live sources that are given as addresses.
        geotagger: Adds positions and times of day to the records and events of files.
        spread: Processes files on Dask workers. Their steps have no `pipeline_result`.
        with_images: With `spread`, decode each file locally too, so that its steps have an `image`.
        stop: Setting it ends the run after the `leave` events of all open sightings.
        progress: Called after each file with the finished count and the total count.
        on_error: Called with the error of each source that fails. The default raises it.
    """
    source_list = _normalize_sources(sources)
    stop, sighting_ids = stop or threading.Event(), itertools.count(1)
    if not 0 <= start < end:
        raise UsageError(f"The start ({start} s) must be at least 0 and less than the end ({end} s).")
    if spread and not all(map(_is_path, source_list)):
        raise UsageError("Workers take files, not cameras, streams or in-memory images.")
    named_sources, geotagger = _expand_sources(source_list, on_error), geotagger or Geotagger()
    file_recognizer = FileRecognizer(recognizer, start, end, geotagger.fov, geotagger.time_lapse, stop)
    # Matching a GPS track reads the metadata of all photos, so videos must be excluded first. Without a
    # track, no file is opened before it is processed.
    photo_indices = [
        index
        for index, (source, _) in enumerate(named_sources)
        if not geotagger.track or detect_file_type(source) in ("image", "pages")
    ]
    get_photo_state = geotagger.create_photo_lookup([named_sources[i] for i in photo_indices], on_error)
    source_to_photo_index = {source_index: index for index, source_index in enumerate(photo_indices)}

    def create_timeline(source_index: int, is_photo: bool) -> Timeline:
        if is_photo:
            return lambda time: get_photo_state(source_to_photo_index[source_index])
        return geotagger.create_video_timeline(*named_sources[source_index], on_error)

    for index, steps in enumerate(_process_files(named_sources, file_recognizer, spread, with_images)):
        yield from _finalize_steps(steps, partial(create_timeline, index), sighting_ids, on_error)
        progress(index + 1, len(named_sources))
        if stop.is_set():
            return
    if live_sources := [source for source in source_list if is_live(source)]:
        recognizer.warm_up()
        cameras = [
            source if isinstance(source, Camera) else Camera(str(source), camera) for source in live_sources
        ]
        yield from _add_time_of_day(process_cameras(cameras, recognizer, sighting_ids, end, stop, on_error))


def list_source_files(sources: Iterable[Source], on_error: ErrorHandler) -> list[Path]:
    """Return the files among `sources`, with directories expanded to their images and videos.

    Live sources and in-memory images are ignored. A URL with an unsupported scheme raises `UsageError`.
    """
    paths = [source for source in sources if isinstance(source, str | PathLike) and not is_live(source)]
    for path in paths:
        if "://" in str(path):
            raise UsageError(f"{redact_url(str(path))}: streams are read over RTSP, HTTP, RTMP, TCP or UDP.")
    return expand_paths(paths, images.SUFFIXES | video.SUFFIXES, on_error)


def _is_path(source: object) -> bool:
    return isinstance(source, str | PathLike) and not is_live(source)


def _normalize_sources(sources: Any) -> list[Any]:
    """Return `sources` as a list, and validate the type of each. A 4-D array is a batch of images."""
    source_types = (str, int, PathLike, Camera, *_IN_MEMORY_TYPES)
    is_batch = isinstance(sources, np.ndarray) and sources.ndim == 4
    is_single = isinstance(sources, source_types) or not isinstance(sources, Iterable)
    source_list = [sources] if is_single and not is_batch else list(sources)
    for source in source_list:
        if not isinstance(source, source_types) or (isinstance(source, int) and not is_live(source)):
            raise UsageError(
                "A source is a path, a camera, a NumPy array, a PIL image or an encoded image's bytes, "
                f"not {type(source).__name__}."
            )
    return source_list


def _expand_sources(sources: list[Any], on_error: ErrorHandler) -> list[_NamedSource]:
    """Return the files and in-memory images in `sources`. An in-memory image is named by its index."""
    named_sources: list[_NamedSource] = []
    for index, source in enumerate(sources):
        if isinstance(source, _IN_MEMORY_TYPES):
            image = bytes(source) if isinstance(source, bytearray | memoryview) else source
            named_sources.append((image, f"image {index}"))
        else:
            named_sources += [(path, format_path(path)) for path in list_source_files([source], on_error)]
    return named_sources


def _process_files(
    named_sources: list[_NamedSource],
    file_recognizer: FileRecognizer,
    spread: Spread | None,
    with_images: bool,
) -> Iterator[Iterable[Step | StorefrontError]]:
    """Yield the steps of each source, computed in this process or on the workers of `spread`."""
    if not spread or not named_sources:
        for source, name in named_sources:
            yield process_file(file_recognizer, source, name)
        return
    recognizer = file_recognizer.recognizer
    create_recognizer = partial(
        Recognizer,
        min_score=recognizer.min_score,
        preset=recognizer.config_overrides,
        regions=recognizer.regions,
        unlisted=recognizer.unlisted,
    )
    create_processor = partial(
        _create_worker_processor,
        create_recognizer,
        file_recognizer.start,
        file_recognizer.end,
        file_recognizer.fov,
        file_recognizer.time_lapse,
    )
    paths = [path for path, _ in named_sources]
    results = process_on_cluster(spread, create_processor, recognizer.path, paths)
    for steps, (path, name) in zip(results, named_sources, strict=True):
        frames = file_recognizer.read_frames(path, detect_file_type(path), name) if with_images else None
        yield (
            replace(step, image=next(frames).image)
            if frames and isinstance(step, Step) and step.record
            else step
            for step in steps
        )


def _finalize_steps(
    steps: Iterable[Step | StorefrontError],
    create_timeline: Callable[[bool], Timeline],
    sighting_ids: Iterator[int],
    on_error: ErrorHandler,
) -> Iterator[Step]:
    """Add positions and times of day to the steps of one source, and make its IDs unique within the run."""
    timeline, id_mapping = None, defaultdict[int, int](sighting_ids.__next__)
    for step in steps:
        if isinstance(step, StorefrontError):
            on_error(step)
            continue
        if record := step.record:
            timeline = timeline or create_timeline(record.time is None)
            record = timeline(record.time or 0).tag_record(record)
        events = [tag_event(event, timeline) for event in step.events if timeline]
        step = replace(step, record=record, events=events)
        if timeline:  # In a time lapse, the time of day does not advance with the playback time.
            times_of_day = {event.since: timeline(event.since).time_of_day for event in events}
            step = replace(step, start_times_of_day=times_of_day)
        yield step.remap_ids(id_mapping.__getitem__)


def _add_time_of_day(steps: Iterator[Step]) -> Iterator[Step]:
    """Set `time_of_day` in the records and events of camera steps, from the capture times of the frames."""
    # The wall-clock time at each camera's time 0. It is updated per frame, because the two clocks drift.
    clock_origins: dict[str, datetime] = {}
    for step in steps:
        if (record := step.record) and record.time is not None and step.capture_time is not None:
            time_of_day = datetime.now().astimezone() - timedelta(
                seconds=time.monotonic() - step.capture_time
            )
            clock_origins[record.source] = time_of_day - timedelta(seconds=record.time)
            record = replace(record, time_of_day=time_of_day)
        events = [
            replace(event, time_of_day=clock_origins[event.source] + timedelta(seconds=event.time))
            for event in step.events
        ]
        yield replace(step, record=record, events=events)


def _create_worker_processor(
    create_recognizer: Callable[..., Recognizer],
    start: float,
    end: float,
    fov: float | None,
    time_lapse: float | None,
    db: Path | None,
    threads: int,
) -> FileProcessor[Step]:
    """Return a processor for a Dask worker. Its steps omit the large `image` and `pipeline_result`."""
    file_recognizer = FileRecognizer(create_recognizer(db, threads=threads), start, end, fov, time_lapse)
    return lambda path, name: (
        replace(step, image=None, pipeline_result=None) for step in file_recognizer(path, name)
    )
