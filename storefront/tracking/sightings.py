"""Associates intermittent detections with tracks, so that each physical sign gets one id."""

import itertools
import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from storefront.arrays import Box, Image, Quad, logit
from storefront.geometry import overlaps, quads, warps
from storefront.recognition.candidates import SAME_BRAND_OVERLAP
from storefront.records import Detection, Event, round_box_and_quad
from storefront.tracking.name_votes import NameVotes
from storefront.unlisted.enrolled_signs import is_on_brand_sign

# Each search multiplies a track's accumulated logit by LOGIT_DECAY, and adds LOGIT_BIAS plus the margin of
# the detection's logit over the score threshold. The track is confirmed at CONFIRMATION_LOGIT: in one frame
# at a high score, or over several at a score near the threshold. Intermittent detections do not reach it.
LOGIT_BIAS = 1.3
LOGIT_DECAY = 0.7
CONFIRMATION_LOGIT = 4.0
MIN_TRACKED_MARGIN = -3.0  # the lowest margin that updates a track at its predicted position
REFERENCE_INTERVAL = 0.2  # seconds between searches; after a longer interval a margin counts up to double
MIN_MISS_COUNT = 2  # failed searches before a track expires, regardless of their interval
TIMEOUT_MULTIPLIER = 3  # of `leave_timeout`, for a sign under glare or one whose patch still matches
MIN_INSIDE_FRACTION = 0.2  # of a sign's quad in the image, for it to be in view
MAX_SNAPSHOT_SIDE = 640  # pixels
# An unlisted shop's text is settled when this many frames agree on it. It is then read only at an interval.
SETTLED_AGREEMENT_COUNT = 2
SETTLED_READ_INTERVAL = 1.0  # seconds


@dataclass(eq=False)
class Track:
    """The state of one physical sign."""

    brand: str | None
    """None for an unlisted shop."""
    quad: Quad
    first_detection_time: float
    last_detection_time: float
    score: float = 0.0
    best_score: float = -1.0
    alternatives: tuple[str, ...] | None = None
    """Those of the detection with `best_score`."""
    visible_fraction: float = 1.0
    last_visible_box: Box = (0, 0, 0, 0)
    """The box of its last detection, or of the last later frame that showed it."""
    accumulated_logit: float = 0.0
    id: int | None = None
    """Assigned when the track is confirmed."""
    is_visible: bool = True
    """Whether the sign currently appears in `quad`."""
    is_lost: bool = False
    """Whether motion estimation failed, so that the sign's position is unknown."""
    miss_count: int = 0
    """Searches since its last detection."""
    glare_end_time: float = -math.inf
    patch: Image | None = None
    """A small grayscale image of the sign, which verifies it between searches."""
    snapshot: Image | None = None
    snapshot_quality: float = -1.0
    name_votes: NameVotes = field(default_factory=NameVotes)
    """The readings of an unlisted shop."""
    last_read_time: float = -math.inf
    is_at_border: bool = False
    """Whether its last detection reached the image border, which may truncate its text."""

    @property
    def text(self) -> str | None:
        return self.name_votes.text or None

    @property
    def is_text_settled(self) -> bool:
        return self.name_votes.agreement_count >= SETTLED_AGREEMENT_COUNT

    def has_label(self, brand: str | None, text: str | None) -> bool:
        """Return whether the track has `brand`, or for an unlisted shop a reading related to `text`."""
        return self.brand == brand and (text is None or self.name_votes.is_related(text))


class TrackSet:
    """The tracks of one source."""

    def __init__(
        self,
        source: str,
        min_score: float,
        leave_timeout: float,
        get_brand_info: Callable[[str], dict[str, Any]],
        ids: Iterator[int] | None = None,
    ) -> None:
        """`leave_timeout` is in seconds. `ids` supplies the track ids; by default they count from 1."""
        self.source = source
        self.min_score = min_score
        self.leave_timeout = leave_timeout
        self.tracks: list[Track] = []
        self._get_brand_info = get_brand_info
        self._ids = ids or itertools.count(1)
        self._image_size = (0, 0)
        self._last_search_time = -math.inf

    @property
    def has_tentative_track(self) -> bool:
        """Whether an unconfirmed track of a brand has accumulated a significant logit."""
        return any(
            track.brand and track.id is None and track.accumulated_logit > LOGIT_BIAS / 2
            for track in self.tracks
        )

    def select_identified_tracks(self, time: float) -> list[Track]:
        """Return the confirmed tracks in view whose text a search at `time` need not read."""
        return [
            track
            for track in self.tracks
            if track.id is not None
            and self._is_in_view(track)
            and (
                track.brand
                or (
                    track.is_text_settled
                    and not track.miss_count
                    and time - track.last_read_time < SETTLED_READ_INTERVAL
                )
            )
        ]

    def add_detections(self, detections: list[Detection], image: Image, time: float) -> list[Event]:
        """Update the tracks from a search of `image` at `time`, and return the `enter` events.

        `detections` must include those below the threshold, and be sorted by descending score.
        """
        weight = 1.0
        if self._last_search_time > -math.inf:
            weight = min(max((time - self._last_search_time) / REFERENCE_INTERVAL, 1), 2)
        associations = self._associate_detections(
            [
                detection
                for detection in detections
                if detection.brand
                or (detection.text and not self._is_on_brand_track(np.array(detection.quad)))
            ]
        )
        self._image_size, self._last_search_time = (image.shape[1], image.shape[0]), time
        for track in self.tracks:
            track.accumulated_logit *= LOGIT_DECAY
            track.miss_count += 1
        updated_tracks: list[Track] = []
        for detection, matched_track in associations:
            margin, quad = logit(detection.score) - logit(self.min_score), np.array(detection.quad)
            is_at_predicted_position = (
                matched_track
                and matched_track.accumulated_logit
                and overlaps.compute_overlap(matched_track.quad, quad) > SAME_BRAND_OVERLAP
            )
            min_margin = MIN_TRACKED_MARGIN if is_at_predicted_position else -LOGIT_BIAS
            if margin < min_margin:
                continue
            if matched_track is None:
                if any(
                    other.brand == detection.brand and overlaps.is_adjacent(other.quad, quad)
                    for other in updated_tracks
                ):
                    continue  # another region of that sign
                matched_track = Track(detection.brand, quad, time, time)
                self.tracks.append(matched_track)
            _update_track(matched_track, detection, image, time, margin * weight if margin > 0 else margin)
            updated_tracks.append(matched_track)
        return self._confirm_tracks(updated_tracks, time)

    def expire_tracks(self, time: float, should_expire: Callable[[Track], bool] | None = None) -> list[Event]:
        """Remove the tracks that timed out at `time` or satisfy `should_expire`; return `leave` events.

        An unlisted shop's track also ends as soon as its sign is confirmed as a brand.
        """
        expired_tracks = [
            track
            for track in self.tracks
            if self._has_timed_out(track, time)
            or (should_expire and should_expire(track))
            or (track.brand is None and not track.is_lost and self._is_on_brand_track(track.quad))
        ]
        self.tracks = [track for track in self.tracks if track not in expired_tracks]
        return [self._create_event("leave", track, time) for track in expired_tracks if track.id is not None]

    def get_detections(self) -> list[Detection]:
        """Return a detection for each visible track that is confirmed or reaches `min_score`, best first."""
        detections = [
            Detection(
                track.brand,
                track.score if track.score >= self.min_score else track.best_score,
                *round_box_and_quad(track.quad, self._image_size),
                track.visible_fraction,
                track.id,
                text=track.text,
                info=self._copy_info(track) or None,
                alternatives=track.alternatives,
            )
            for track in self.tracks
            if self._is_in_view(track) and (track.id or track.score >= self.min_score)
        ]
        return sorted(detections, key=lambda detection: -detection.score)

    def record_visible_boxes(self) -> None:
        """Update `last_visible_box` of the tracks in view. Call it after moving their quads."""
        for track in filter(self._is_in_view, self.tracks):
            track.last_visible_box, _ = round_box_and_quad(track.quad, self._image_size)

    def _is_in_view(self, track: Track) -> bool:
        return track.is_visible and self._compute_inside_fraction(track) > MIN_INSIDE_FRACTION

    def _is_on_brand_track(self, quad: Quad) -> bool:
        """Return whether the text at `quad` is on the sign of a confirmed brand."""
        return any(
            track.brand and track.id is not None and not track.is_lost and is_on_brand_sign(quad, track.quad)
            for track in self.tracks
        )

    def _copy_info(self, track: Track) -> dict[str, Any]:
        return deepcopy(self._get_brand_info(track.brand)) if track.brand else {}

    def _associate_detections(self, detections: list[Detection]) -> list[tuple[Detection, Track | None]]:
        """Pair each detection with a track, greedily: first with nearby tracks, then with hidden ones."""
        assignments: dict[int, Track] = {}
        # A track that was leaving the image is not searched for elsewhere in it.
        hidden_tracks = [
            track
            for track in self.tracks
            if not track.is_visible and self._compute_inside_fraction(track) > 0.7
        ]
        for is_wide_search in (False, True):
            for index, detection in enumerate(detections):
                if index in assignments:
                    continue
                quad = np.array(detection.quad)
                unassigned_tracks = [
                    track
                    for track in self.tracks
                    if _may_show(track, detection) and track not in assignments.values()
                ]
                eligible_tracks = [
                    track
                    for track in unassigned_tracks
                    if _is_near(track, quad, 2.5 if is_wide_search and track in hidden_tracks else 1)
                ]
                if not eligible_tracks and is_wide_search and detection.score >= self.min_score:
                    eligible_tracks = [
                        track for track in unassigned_tracks if track.is_lost and track in hidden_tracks
                    ]
                if eligible_tracks:
                    assignments[index] = min(
                        eligible_tracks,
                        key=lambda track: (track.id is None, _compute_center_distance(track.quad, quad)),
                    )
        return [(detection, assignments.get(index)) for index, detection in enumerate(detections)]

    def _confirm_tracks(self, updated_tracks: list[Track], time: float) -> list[Event]:
        """Assign ids to the tracks that reached `CONFIRMATION_LOGIT`, and return their `enter` events."""
        confirmed_tracks = [track for track in self.tracks if track.id is not None]
        events = []
        for track in updated_tracks:
            if track.id is not None or any(_is_duplicate(track, other) for other in self.tracks):
                continue
            # A brand's second sign is often a region or a reflection of the first, so it must persist.
            is_second_sign = any(other.has_label(track.brand, track.text) for other in confirmed_tracks)
            if is_second_sign and time - track.first_detection_time < self.leave_timeout:
                continue
            if track.brand is None and track.is_at_border and not track.is_text_settled:
                continue
            if track.accumulated_logit >= CONFIRMATION_LOGIT:
                track.id = next(self._ids)
                events.append(self._create_event("enter", track, time))
        return events

    def _has_timed_out(self, track: Track, time: float) -> bool:
        has_recent_glare = time - track.glare_end_time < self.leave_timeout / 2
        has_matching_patch = (
            track.is_visible and track.patch is not None and self._compute_inside_fraction(track) > 0.9
        )
        timeout = self.leave_timeout * (TIMEOUT_MULTIPLIER if has_recent_glare or has_matching_patch else 1)
        return track.miss_count >= MIN_MISS_COUNT and time - track.last_detection_time > timeout

    def _compute_inside_fraction(self, track: Track) -> float:
        """Return the fraction of the track's quad that lies inside the image."""
        return overlaps.compute_overlap(track.quad, quads.make_rectangle(0, 0, *self._image_size))

    def _create_event(self, kind: Literal["enter", "leave"], track: Track, time: float) -> Event:
        assert track.id is not None
        box = track.last_visible_box
        return Event(
            event=kind,
            id=track.id,
            source=self.source,
            time=round(time, 4),
            brand=track.brand,
            score=track.best_score,
            box=box,
            text=track.text,
            info=self._copy_info(track),
            alternatives=track.alternatives,
            bearing=compute_bearing(box, self._image_size[0]),
            since=round(track.first_detection_time, 4),
            until=round(track.last_detection_time, 4),
            snapshot=track.snapshot,
        )


def compute_bearing(box: Box, image_width: int) -> Literal["left", "ahead", "right"]:
    """Return the horizontal zone that contains the center of `box` in an image of `image_width`."""
    x1, _, x2, _ = box
    relative_x = (x1 + x2) / 2 / image_width
    return "left" if relative_x < 0.38 else "right" if relative_x > 0.62 else "ahead"


def _update_track(track: Track, detection: Detection, image: Image, time: float, margin: float) -> None:
    """Record `detection` in `track`. `margin` is its weighted logit margin over the score threshold."""
    track.quad = np.array(detection.quad)
    track.last_detection_time = time
    track.score = detection.score
    track.last_visible_box, _ = round_box_and_quad(track.quad, (image.shape[1], image.shape[0]))
    if detection.score > track.best_score:
        track.best_score, track.alternatives = detection.score, detection.alternatives
    track.visible_fraction = detection.visible
    track.is_visible, track.is_lost, track.miss_count = True, False, 0
    track.accumulated_logit += min(max(margin + LOGIT_BIAS, 0), 2 * CONFIRMATION_LOGIT)
    track.is_at_border = _is_at_border(detection, image)
    quality = _compute_frame_quality(detection, track.is_at_border)
    if quality > track.snapshot_quality:
        track.snapshot, track.snapshot_quality = _crop_snapshot(image, track.quad), quality
    if detection.text:
        track.name_votes.add_reading(detection.text, quality)
        track.last_read_time = time


def _may_show(track: Track, detection: Detection) -> bool:
    """Return whether `detection` has the label of `track`, or is other text on that unlisted shop's sign."""
    return track.has_label(detection.brand, detection.text) or (
        track.brand is None
        and detection.brand is None
        and track.is_visible
        and overlaps.is_adjacent(track.quad, np.array(detection.quad))
    )


def _compute_center_distance(first: Quad, second: Quad) -> float:
    return float(np.hypot(*(first.mean(0) - second.mean(0))))


def _is_near(track: Track, quad: Quad, max_relative_distance: float) -> bool:
    """Return whether `quad` is within `max_relative_distance` sign sizes of `track`, or adjacent to it."""
    max_distance = max_relative_distance * max(*quads.compute_size(track.quad), *quads.compute_size(quad))
    return _compute_center_distance(track.quad, quad) < max_distance or overlaps.is_adjacent(track.quad, quad)


def _is_duplicate(track: Track, other: Track) -> bool:
    """Return whether `other` is confirmed, and `track` is a region of its sign or another brand on it."""
    if other.id is None or (track.brand and other.brand is None):
        return False
    if track.brand is None and other.is_lost:
        return False
    if other.brand == track.brand:
        return overlaps.is_adjacent(other.quad, track.quad)
    return (
        other.is_visible
        and other.accumulated_logit > track.accumulated_logit / 2
        and overlaps.compute_overlap(other.quad, track.quad) > 0.5
    )


def _is_at_border(detection: Detection, image: Image) -> bool:
    x1, y1, x2, y2 = detection.box
    # A name that the border truncates ends up to a character or a space before it.
    side_margin = (0.1 if detection.brand else 1.0) * min(y2 - y1, x2 - x1 if detection.text else math.inf)
    return min(x1, image.shape[1] - x2) <= side_margin or min(y1, image.shape[0] - y2) <= 0.1 * (y2 - y1)


def _compute_frame_quality(detection: Detection, is_at_border: bool) -> float:
    """Return a rating that favors a high score, a large box and distance from the image border."""
    x1, y1, x2, y2 = detection.box
    quality = detection.score**4 * detection.visible * math.sqrt((x2 - x1) * (y2 - y1))
    return quality * 0.1 if is_at_border else quality


def _crop_snapshot(image: Image, quad: Quad) -> Image:
    height, width = image.shape[:2]
    bounds = quads.compute_bounds(quads.expand_quad(quad, 0.2, 0.5))
    x1, y1, x2, y2 = np.clip(bounds, 0, (width, height, width, height)).astype(int)
    cropped = image[min(y1, height - 1) : y2 + 1, min(x1, width - 1) : x2 + 1]
    return warps.resize_image(cropped, min(1.0, MAX_SNAPSHOT_SIDE / max(cropped.shape))).copy()
