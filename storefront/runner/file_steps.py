"""Recognition in a single image, multi-page file, animation or video."""

import copy
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter

import msgspec

from storefront.arrays import Box, Image
from storefront.errors import StorefrontError
from storefront.geo.panoramas import is_equirectangular, recognize_panorama
from storefront.geo.photo_metadata import PanoramaExtent, read_photo_metadata
from storefront.geo.video_metadata import VideoMetadata, read_video_metadata
from storefront.io import images
from storefront.io.animations import read_animation
from storefront.io.decoding import VideoFrame
from storefront.io.file_types import FileType, detect_file_type
from storefront.io.images import AnyImage
from storefront.io.pages import read_pages
from storefront.io.video import read_video
from storefront.recognition.pipeline import PipelineResult
from storefront.recognizer import Recognizer, select_detections
from storefront.records import Detection, Event
from storefront.runner.steps import Step, create_record
from storefront.tracking.tracker import Tracker


@dataclass(frozen=True)
class FileRecognizer:
    """Runs `recognizer` on files and in-memory images. Videos are limited to [`start`, `end`) seconds."""

    recognizer: Recognizer
    start: float
    end: float
    fov: float | None = None
    """For files without panorama metadata: 360 means a panorama, and None enables automatic detection."""
    time_lapse: float | None = None
    """Seconds of capture for each second of playback. None selects each video's own factor."""
    stop: threading.Event = field(default_factory=threading.Event)

    def __call__(self, source: AnyImage, name: str) -> Iterator[Step]:
        """Yield the steps of `source`. Records and errors refer to it as `name`."""
        file_type = detect_file_type(source)
        frames = self.read_frames(source, file_type, name)
        if file_type in ("video", "animation"):
            yield from self._track_frames(source, file_type, frames, name)
            return
        for frame in frames:
            page_number = frame.index + 1 if file_type == "pages" else None
            yield self.recognize_photo(source, frame.image, name, page_number)
            if self.stop.is_set():
                return

    def read_frames(self, source: AnyImage, file_type: FileType, name: str) -> Iterator[VideoFrame]:
        """Return the frames of `source`, with this object's time range and thread count."""
        thread_count = self.recognizer.thread_pool.thread_count
        return read_frames(source, file_type, name, self.start, self.end, thread_count)

    def recognize_photo(self, source: object, image: Image, name: str, page_number: int | None) -> Step:
        """Return the step of `image`, decoded from `source`, whose metadata may mark a panorama."""
        extent = read_photo_metadata(source).panorama or self._infer_panorama_extent(image)
        start_time = perf_counter()
        if extent:
            detections, result = self._search_panorama(image, extent, self.recognizer.min_score, True)
        else:
            result = self.recognizer.examine(image)
            detections = select_detections(result, self.recognizer.min_score)
        record = create_record(start_time, name, detections, image=image)
        return Step(replace(record, page=page_number, fov=_get_fov(extent)), [], image, result)

    def _search_panorama(
        self, image: Image, extent: PanoramaExtent, min_score: float, high_resolution: bool
    ) -> tuple[list[Detection], PipelineResult]:
        """Return the detections and, for `explain`, the last view with a sign or else the first view."""
        retained_results: list[PipelineResult] = []

        def recognize_view(view: Image) -> list[Detection]:
            result = self.recognizer.examine(view, (), high_resolution)
            detections = select_detections(result, min_score)
            if not retained_results or (detections and detections[0].score >= self.recognizer.min_score):
                retained_results[:] = [result]
            return detections

        detections = recognize_panorama(image, extent, recognize_view)
        # The search regions are relative to the panorama, not to its views.
        if regions := self.recognizer.regions:
            detections = [
                detection for detection in detections if _is_center_in_regions(detection, regions, image)
            ]
        return detections, retained_results[0]

    def _infer_panorama_extent(self, image: Image) -> PanoramaExtent | None:
        if self.fov == 360 or (self.fov is None and is_equirectangular(image)):
            vertical_fov = min(360 * image.shape[0] / image.shape[1], 180)
            return PanoramaExtent(top=vertical_fov / 2, height=vertical_fov)
        return None

    def _track_frames(
        self, source: object, file_type: FileType, frames: Iterable[VideoFrame], name: str
    ) -> Iterator[Step]:
        """Yield a step per frame and a final step with the `leave` events, even if decoding fails.

        The tracker runs on the capture time, while records and events have the playback time.
        """
        recognizer, metadata = self.recognizer, VideoMetadata(time_lapse=self.time_lapse or 1.0)
        if file_type == "animation":
            recognizer = _with_search_on_every_frame(recognizer)
        elif isinstance(source, Path):
            with suppress(StorefrontError):  # Decoding reports the error, with the file's name.
                metadata = read_video_metadata(source, self.time_lapse)
        extent, time_lapse = metadata.panorama, metadata.time_lapse
        panorama_result: PipelineResult | None = None

        def search_panorama(image: Image) -> list[Detection]:
            nonlocal panorama_result
            assert extent
            detections, panorama_result = self._search_panorama(image, extent, 0, False)
            return detections

        tracker, deferred_error = None, None
        try:
            for frame in frames:
                if tracker is None:
                    extent = extent or self._infer_panorama_extent(frame.image)
                    tracker = Tracker(recognizer, name, search=search_panorama if extent else None)
                start_time, panorama_result = perf_counter(), None
                detections, events = tracker.update(frame.image, frame.time * time_lapse)
                record = create_record(
                    start_time, name, detections, frame.index, frame.time, image=frame.image
                )
                yield Step(
                    replace(record, fov=_get_fov(extent)),
                    _to_playback_time(events, time_lapse),
                    frame.image,
                    panorama_result or tracker.pipeline_result,
                )
                if self.stop.is_set():
                    break
        except StorefrontError as error:
            deferred_error = error
        yield Step(
            None, _to_playback_time(tracker.close() if tracker else [], time_lapse), finished_source=name
        )
        if deferred_error:
            raise deferred_error


def read_frames(
    source: AnyImage, file_type: FileType, name: str, start: float, end: float, threads: int
) -> Iterator[VideoFrame]:
    """Yield a frame for each record of `source`. Still images and pages have the time 0.

    `start` and `end` limit videos and animations, in seconds. A PDF raises `StorefrontError`.
    """
    if file_type == "pdf":
        raise StorefrontError(f"{name}: is a PDF. Read it with storefront documents.")
    if not isinstance(source, Path | bytes):
        yield VideoFrame(images.as_image(source), 0, 0)
    elif file_type == "video" and isinstance(source, Path):
        yield from read_video(source, start, end, threads, name)
    elif file_type == "animation":
        yield from read_animation(source, name, start, end)
    elif file_type == "pages":
        for index, page in enumerate(read_pages(source, name)):
            yield VideoFrame(images.as_image(page), index, 0)
    else:
        yield VideoFrame(images.read_image(source, name), 0, 0)


def _get_fov(extent: PanoramaExtent | None) -> float | None:
    return round(extent.width, 1) if extent else None


def _to_playback_time(events: list[Event], time_lapse: float) -> list[Event]:
    return [
        replace(
            event,
            time=round(event.time / time_lapse, 4),
            since=round(event.since / time_lapse, 4),
            until=round(event.until / time_lapse, 4),
        )
        for event in events
    ]


def _is_center_in_regions(detection: Detection, regions: list[Box], image: Image) -> bool:
    left, top, right, bottom = detection.box
    x, y = (left + right) / 2 / image.shape[1], (top + bottom) / 2 / image.shape[0]
    return any(x1 <= x <= x2 and y1 <= y <= y2 for x1, y1, x2, y2 in regions)


def _with_search_on_every_frame(recognizer: Recognizer) -> Recognizer:
    """Return a copy with `search_interval` 0, because an animation may show a sign in only one frame."""
    recognizer_copy = copy.copy(recognizer)
    tracking_settings = msgspec.structs.replace(recognizer.settings.tracking, search_interval=0)
    recognizer_copy.settings = msgspec.structs.replace(recognizer.settings, tracking=tracking_settings)
    return recognizer_copy
