"""The state behind one tile of the page: a camera, a file player or a still image."""

import base64
import math
from collections import deque
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

from storefront.arrays import Image
from storefront.geometry import warps
from storefront.io import images
from storefront.io.cameras import Camera
from storefront.playback.player import Player
from storefront.playback.sources import SlideshowSource
from storefront.records import Record
from storefront.tracking.motion import diagnose_image_quality
from storefront.web.signs import TrackedSigns, describe_sign

STALL_TIMEOUT = 3.0  # seconds without a frame after which a camera's detections are stale
QUALITY_CHECK_INTERVAL = 1.0  # seconds between checks of a running source, so the warning does not flicker


class ImageKey(NamedTuple):
    """Identifies a still image within its source."""

    file: str
    page: int | None
    position: float
    """The index in a slideshow, or among the uploaded images."""


def get_image_key(record: Record, position: float | None) -> ImageKey:
    """Return the key of the still image of `record`, at the playback position `position` if it has one."""
    return ImageKey(record.source, record.page, position or 0.0)


@dataclass(frozen=True)
class DisplayFrame:
    """An image and its recognition record. `id` increases with each frame of any source."""

    id: int
    record: Record
    image: Image
    position: float | None
    """The playback position in seconds, or None if the source is not a file."""
    _base64_by_size: dict[int, str] = field(default_factory=dict)

    def encode_jpeg(self, max_side: int, quality: int = 80) -> bytes:
        """Return the image as a JPEG of `quality`, downscaled to at most `max_side` pixels on each side."""
        scale = min(1.0, max_side / max(self.image.shape))
        return images.encode_jpeg(warps.resize_image(self.image, scale), quality)

    def as_json(self, max_side: int) -> dict[str, Any]:
        """Return the JPEG of at most `max_side` pixels together with its detections, to keep them in sync."""
        if max_side not in self._base64_by_size:
            self._base64_by_size[max_side] = base64.b64encode(self.encode_jpeg(max_side)).decode()
        return {
            "frame_id": self.id,
            "position": self.position,
            "size": self.image.shape[1::-1],
            "jpeg": self._base64_by_size[max_side],
            "detections": self.record.as_json()["detections"],
        }


@dataclass(eq=False)
class Source:
    """A named input and its latest frame. With no `camera` or `player`, its frames are pushed to it."""

    id: int
    name: str
    camera: Camera | None = None
    player: Player | None = None
    frame: DisplayFrame | None = None
    tracked_signs: TrackedSigns = field(default_factory=TrackedSigns)
    _arrival_times: deque[float] = field(default_factory=lambda: deque(maxlen=30))
    _quality_issue: str | None = None
    _quality_frame_id: int = 0
    _quality_check_time: float = 0.0

    def set_frame(self, frame: DisplayFrame) -> None:
        self.frame = frame
        self._arrival_times.append(monotonic())

    def clear_frame(self) -> None:
        self.frame = None

    @property
    def kind(self) -> str:
        """`slideshow`, `image`, `video`, `device`, `camera`, or `external` for frames of `LivePage.show`."""
        if self.player and isinstance(self.player.source, SlideshowSource):
            return "slideshow" if len(self.player.source.paths) > 1 else "image"
        if self.player:
            return "video"
        if self.camera:
            return "device" if self.camera.is_browser else "camera"
        return "image" if self.frame and self.frame.record.time is None else "external"

    @property
    def status(self) -> str:
        """The player's status, or `disconnected`, `starting`, `live`, `stalled`, `ended` or `idle`."""
        if self.player:
            return self.player.status
        if self.camera is None:
            return "live" if self._compute_fps() else "idle"
        if self.camera.is_closed:
            return "ended"
        if self.camera.is_vacant:
            return "disconnected"
        if self.frame is None:
            return "starting"
        timeout = STALL_TIMEOUT + 1 / (self.camera.options.max_fps or math.inf)
        is_stalled = self.camera.error_message or monotonic() - self._arrival_times[-1] > timeout
        return "stalled" if is_stalled else "live"

    def as_json(self) -> dict[str, Any]:
        status, frame, producer = self.status, self.frame, self.player or self.camera
        current_frame = frame if self.camera is None or status == "live" else None
        content = {
            "id": self.id,
            "name": self.name,
            "kind": self.kind,
            "status": status,
            "frame_id": frame.id if frame else None,
            "file": frame.record.source if frame and self.kind == "slideshow" else None,
            "has_current_frame": current_frame is not None,
            "signs": _list_signs(current_frame) if current_frame else [],
            "tracked_signs": self.tracked_signs.as_json() if current_frame else [],
            "error": producer.error_message if producer else None,
            "quality_issue": self._check_quality(current_frame, status) if current_frame else None,
            "fps": round(self._compute_fps()),
        }
        if player := self.player:
            content |= {
                "start": player.source.start,
                "position": player.position,
                "end": player.last_position,
            }
        return content

    def _compute_fps(self) -> float:
        recent_times = [arrival for arrival in self._arrival_times if monotonic() - arrival < STALL_TIMEOUT]
        duration = recent_times[-1] - recent_times[0] if recent_times else 0.0
        return (len(recent_times) - 1) / duration if duration else 0.0

    def _check_quality(self, frame: DisplayFrame, status: str) -> str | None:
        """Return `dark`, `blurred` or None. While frames are arriving, checks are rate-limited."""
        is_running = status in ("live", "playing") and frame.record.time is not None
        is_throttled = is_running and monotonic() - self._quality_check_time < QUALITY_CHECK_INTERVAL
        if frame.id != self._quality_frame_id and not is_throttled:
            self._quality_issue = diagnose_image_quality(frame.image)
            self._quality_frame_id, self._quality_check_time = frame.id, monotonic()
        return self._quality_issue


def _list_signs(frame: DisplayFrame) -> list[dict[str, Any]]:
    """Return the JSON of each detection in `frame`, from left to right."""
    height, width = frame.image.shape[:2]
    detections = sorted(frame.record.detections, key=lambda detection: detection.box)
    return [describe_sign(detection, (width, height)) for detection in detections]
