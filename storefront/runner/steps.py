"""`Step`, the result that a run yields for each image, page or frame."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from time import perf_counter

import numpy as np

from storefront.arrays import Image
from storefront.geometry import quads, warps
from storefront.recognition.pipeline import PipelineResult
from storefront.records import Detection, Event, Record, Sighting

MAX_SNAPSHOT_SIDE = 640  # pixels


@dataclass(frozen=True)
class Step:
    """The result for one image, page or frame."""

    record: Record | None
    """None in a step that has only `leave` events, such as the last step of a video or camera."""
    events: list[Event] = field(default_factory=list)
    image: Image | None = None
    pipeline_result: PipelineResult | None = None
    """The intermediate results of the pipeline, for `explain`."""
    capture_time: float | None = None
    """For a camera's frame, the value of `time.monotonic` when it was received."""
    finished_source: str | None = None
    """In the last step of a video file, the name of that file."""
    start_times_of_day: dict[float, datetime | None] = field(default_factory=dict, repr=False)
    """For a video file, the wall-clock time at the `since` of each of `events`."""

    def remap_ids(self, map_id: Callable[[int], int]) -> "Step":
        """Return a copy in which `map_id` is applied to the sighting ID of each event and detection."""
        events, record = [replace(event, id=map_id(event.id)) for event in self.events], self.record
        if record:
            detections = [
                replace(detection, id=map_id(detection.id)) if detection.id else detection
                for detection in record.detections
            ]
            record = replace(record, detections=detections)
        return replace(self, record=record, events=events)

    @cached_property
    def sightings(self) -> list[Sighting]:
        """The sightings that end in this step: one per `leave` event, or one per detection in a photo."""
        if self.record is None or self.record.time is not None:
            return [
                _create_video_sighting(event, self.start_times_of_day.get(event.since))
                for event in self.events
                if event.event == "leave"
            ]
        return [
            _create_photo_sighting(self.record, detection, self.image) for detection in self.record.detections
        ]


StepCallback = Callable[[Step], None]


def create_record(
    start_time: float,
    source: str,
    detections: list[Detection],
    frame: int | None = None,
    time: float | None = None,
    *,
    image: Image | None = None,
) -> Record:
    """Return a `Record` with the size of `image` and the milliseconds elapsed since `start_time`.

    `start_time` is the value of `perf_counter` after decoding. `frame` and `time` are the index and the time
    in seconds of a video frame.
    """
    elapsed_ms = round((perf_counter() - start_time) * 1e3, 2)
    return Record(
        source=source,
        frame=frame,
        time=None if time is None else round(time, 4),
        size=None if image is None else (image.shape[1], image.shape[0]),
        ms=elapsed_ms,
        detections=detections,
    )


def _create_video_sighting(leave_event: Event, start_time_of_day: datetime | None) -> Sighting:
    if start_time_of_day is None and leave_event.time_of_day:
        start_time_of_day = leave_event.time_of_day - timedelta(seconds=leave_event.time - leave_event.since)
    return Sighting(
        id=leave_event.id,
        source=leave_event.source,
        brand=leave_event.brand,
        text=leave_event.text,
        info=leave_event.info,
        alternatives=leave_event.alternatives,
        start=leave_event.since,
        end=leave_event.until,
        score=leave_event.score,
        box=leave_event.box,
        time_of_day=start_time_of_day,
        lat=leave_event.lat,
        lon=leave_event.lon,
        snapshot=leave_event.snapshot,
    )


def _create_photo_sighting(record: Record, detection: Detection, image: Image | None) -> Sighting:
    return Sighting(
        source=record.source,
        page=record.page,
        brand=detection.brand,
        text=detection.text,
        info=detection.info or {},
        alternatives=detection.alternatives,
        score=detection.score,
        box=detection.box,
        time_of_day=record.time_of_day,
        lat=record.lat,
        lon=record.lon,
        snapshot=None if image is None else _crop_snapshot(image, detection, wraps_around=record.fov == 360),
    )


def _crop_snapshot(image: Image, detection: Detection, wraps_around: bool) -> Image:
    """Crop `detection` with a margin. With `wraps_around`, the crop can cross a 360° panorama's seam."""
    x1, y1, x2, y2 = map(int, quads.compute_bounds(quads.expand_quad(np.array(detection.quad), 0.2, 0.5)))
    height, width = image.shape[:2]
    rows = image[min(max(y1, 0), height - 1) : max(y2, 0) + 1]
    if wraps_around:
        crop = rows.take(range(x1, min(x2 + 1, x1 + width)), axis=1, mode="wrap")
    else:
        crop = rows[:, min(max(x1, 0), width - 1) : max(x2, 0) + 1]
    return warps.resize_image(crop, min(1.0, MAX_SNAPSHOT_SIDE / max(crop.shape))).copy()
