"""`Tracker`: runs the full pipeline on some frames (a search), and optical flow on the frames between."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from storefront.arrays import Image
from storefront.geometry import quads
from storefront.io.images import as_image
from storefront.recognition.pipeline import PipelineResult
from storefront.recognizer import Recognizer, select_detections
from storefront.records import Detection, Event
from storefront.tracking.motion import Thumbnail, propagate_quads
from storefront.tracking.sightings import TrackSet

STATIC_SEARCH_COUNT = 3  # after this many repeated searches of a static scene, the tracker is idle
STATIC_SCENE_INTERVAL = 30.0  # seconds between searches while idle
# Multipliers of `search_interval`.
UNCERTAIN_INTERVAL_FACTOR = 0.5  # while a track is tentative or was just lost
SAME_SCENE_INTERVAL_FACTOR = 2  # while little new content is in view
BUSY_INTERVAL_FACTOR = 5  # while other cameras are being searched
MIN_PATCH_CORRELATION = 0.35  # below this, a sign is occluded or gone


class TrackerUpdate(NamedTuple):
    """The result of `Tracker.update` for one frame."""

    detections: list[Detection]
    events: list[Event]


class Tracker:
    """Tracks the signs of one source. The same frames and times always give the same events."""

    def __init__(
        self,
        recognizer: Recognizer,
        source: str = "",
        ids: Iterator[int] | None = None,
        search: Callable[[Image], list[Detection]] | None = None,
    ) -> None:
        """`source` labels the events. Trackers that share the iterator `ids` never assign the same id.

        `search` replaces the recognizer's search of a frame, as for a panorama. It returns the detections of
        every score, by descending score. `pipeline_result` then stays None.
        """
        self._search = search
        settings = recognizer.settings.tracking
        self._search_interval = settings.search_interval
        self._track_set = TrackSet(
            source, recognizer.min_score, settings.leave_timeout, recognizer.get_brand_info, ids
        )
        self._recognizer = recognizer
        self._pipeline = recognizer.pipeline
        self._last_thumbnail: Thumbnail | None = None
        self._last_time = 0.0
        self._search_thumbnail: Thumbnail | None = None
        self._search_time = -math.inf
        self._static_search_count = 0
        self.pipeline_result: PipelineResult | None = None
        """The result for the latest frame, or None if that frame was not searched."""

    def update(self, image: Image, time: float, busy: bool = False) -> TrackerUpdate:
        """Process the next frame, `image`, at `time` seconds, and return its detections and events.

        `busy` indicates that other work occupies the CPU, and lengthens the interval between searches.
        """
        image = as_image(image)
        thumbnail = Thumbnail.from_image(image)
        events: list[Event] = []
        if time < self._last_time or self._pipeline is not self._recognizer.pipeline:
            events += self._reset_tracks(time)
        is_static = self._search_thumbnail is not None and thumbnail.is_unchanged_from(self._search_thumbnail)
        has_lost_track = False
        if not is_static:
            has_lost_track = self._propagate_tracks(thumbnail, time)
        self._last_time, self._last_thumbnail, self.pipeline_result = time, thumbnail, None

        is_idle = is_static and self._static_search_count >= STATIC_SEARCH_COUNT and self._search_interval > 0
        elapsed = time - self._search_time + 1e-3  # frame times are rounded
        if is_idle:
            is_search_due = elapsed >= STATIC_SCENE_INTERVAL
        else:
            is_search_due = self._is_search_due(elapsed, thumbnail, has_lost_track, busy)
        if is_search_due:
            events += self._search_frame(image, thumbnail, time)
            self._static_search_count = self._static_search_count + 1 if is_static else 0
        elif is_idle:
            self._repeat_last_search(time)
        events += self._track_set.expire_tracks(time)
        return TrackerUpdate(self._track_set.get_detections(), events)

    def close(self) -> list[Event]:
        """End all tracks, and return the `leave` events of the signs that are still in view."""
        self._search_thumbnail = None
        return self._track_set.expire_tracks(self._last_time, lambda track: True)

    def _is_search_due(self, elapsed: float, thumbnail: Thumbnail, has_lost_track: bool, busy: bool) -> bool:
        """Return whether to search this frame, `elapsed` seconds after the last search."""
        interval = self._search_interval
        if busy:
            return elapsed >= interval * BUSY_INTERVAL_FACTOR
        if self._track_set.has_tentative_track or has_lost_track:
            return elapsed >= interval * UNCERTAIN_INTERVAL_FACTOR
        if interval <= elapsed < interval * SAME_SCENE_INTERVAL_FACTOR:
            return not (self._search_thumbnail and thumbnail.is_same_scene(self._search_thumbnail))
        return elapsed >= interval

    def _search_frame(self, image: Image, thumbnail: Thumbnail, time: float) -> list[Event]:
        if self._search:
            identified_tracks, detections = [], self._search(image)
        else:
            identified_tracks = self._track_set.select_identified_tracks(time)
            skipped_quads = [track.quad for track in identified_tracks]
            self.pipeline_result = self._recognizer.examine(
                image, high_resolution=False, skipped_quads=skipped_quads
            )
            detections = select_detections(self.pipeline_result, 0)
        events = self._track_set.add_detections(detections, image, time)
        for track in self._track_set.tracks:
            if not track.miss_count and not quads.is_degenerate(track.quad):
                track.patch = thumbnail.extract_patch(track.quad)
        for track in identified_tracks:
            if track.brand is None:  # its text was not read, but its patch matches
                track.miss_count, track.last_detection_time = 0, time
        self._search_thumbnail, self._search_time = thumbnail, time
        return events

    def _repeat_last_search(self, time: float) -> None:
        """Update the tracks as if the unchanged scene were searched at `time`, with the same outcome."""
        for track in self._track_set.tracks:
            if track.miss_count:
                track.miss_count += 1
            else:
                track.last_detection_time = time

    def _propagate_tracks(self, thumbnail: Thumbnail, time: float) -> bool:
        """Move each track by optical flow and verify its patch. Return True if a visible brand was lost."""
        tracks = [track for track in self._track_set.tracks if not track.is_lost]
        if not tracks or self._last_thumbnail is None:
            return False
        moved_quads = propagate_quads(self._last_thumbnail, thumbnail, [track.quad for track in tracks])
        has_lost_track = False
        for track, quad in zip(tracks, moved_quads, strict=True):
            if quad is None:
                has_lost_track |= track.is_visible and track.brand is not None
                track.is_lost, track.is_visible = True, False
            else:
                track.quad = quad
            if track.patch is None or quads.is_degenerate(track.quad):
                continue
            if not track.is_lost:
                track.is_visible = thumbnail.correlate_patch(track.quad, track.patch) > MIN_PATCH_CORRELATION
            if track.miss_count and thumbnail.has_glare(track.quad, track.patch):
                track.glare_end_time = time
        self._track_set.record_visible_boxes()
        return has_lost_track

    def _reset_tracks(self, time: float) -> list[Event]:
        """Handle a reloaded database or a `time` before the last frame's. Return the `leave` events."""
        self._pipeline = self._recognizer.pipeline
        self._search_thumbnail, self._search_time = None, -math.inf
        for track in self._track_set.tracks:
            track.accumulated_logit = 0  # a detection at MIN_TRACKED_MARGIN no longer sustains the track
        valid_brands = {None, *self._recognizer.brands} if time >= self._last_time else set()
        return self._track_set.expire_tracks(self._last_time, lambda track: track.brand not in valid_brands)
