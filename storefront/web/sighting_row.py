"""One row of the page's sighting list."""

from collections import deque
from dataclasses import dataclass, field
from time import time
from typing import Any, NamedTuple

from storefront.arrays import Box, Image
from storefront.records import Detection, Event, Sighting
from storefront.web.brand_history import BrandHistory, BrandKey
from storefront.web.sources import ImageKey, Source

BOX_SAMPLE_INTERVAL = 0.2  # seconds
MAX_BOX_SAMPLES = 3000


class Correction(NamedTuple):
    """A user's correction of a sighting."""

    change_id: int
    """Identifies the database edit in the undo history."""
    brand: BrandKey | None
    """The correct brand, or None for a false alarm."""


@dataclass(eq=False, kw_only=True)
class SightingRow:
    """Times are seconds in the source, or the index of a still image."""

    id: int
    source: Source
    history: BrandHistory
    score: float
    snapshot: Image
    start_time: float
    end_time: float
    confirmation_time: float
    """The source time of the first frame in which the sign was outlined."""
    is_replayed: bool
    """True if only a replay after an enrollment detected the sign, so that it is in no output."""
    image: ImageKey | None = None
    """None for a video or a camera."""
    track_id: int | None = None
    """The event ID of the track that updates the row; None after its `leave` event."""
    track_label: tuple[str | None, str | None] = (None, None)
    """The brand and the text of that track, which no edit changes."""
    brand: BrandKey | None = None
    text: str | None = None
    alternatives: tuple[BrandKey, ...] = ()
    correction: Correction | None = None
    enrolled_brand: BrandKey | None = None
    """A brand that was enrolled later and then matched this sign."""
    undo_time: float | None = None
    """The time of a camera's latest frame when the row's false alarm was undone."""
    snapshot_version: int = 0
    """Incremented whenever the snapshot is replaced."""
    created_at: float = field(default_factory=time)
    _is_label_fixed: bool = False
    _box_samples: deque[tuple[float, Box]] = field(default_factory=lambda: deque(maxlen=MAX_BOX_SAMPLES))

    @property
    def detected_brand(self) -> str | None:
        """The current name of the brand without the user's correction; None for an unlisted shop."""
        key = self.enrolled_brand or self.brand
        return self.history.get_name(key) if key else None

    @property
    def corrected_brand(self) -> str | None:
        key = self.correction.brand if self.correction else None
        return self.history.get_name(key) if key else None

    @property
    def label(self) -> str:
        return self.corrected_brand or self.detected_brand or self.text or ""

    def apply_sign(self, sign: Detection | Event | Sighting, sign_time: float) -> None:
        """Store the box of `sign` at `sign_time`, and its label, as an unlisted shop's text can change."""
        if not self._box_samples or sign_time - self._box_samples[-1][0] >= BOX_SAMPLE_INTERVAL:
            self._box_samples.append((sign_time, sign.box))
        self.track_label = sign.brand, sign.text
        if not self._is_label_fixed:
            if sign.brand != (self.brand and self.brand.name):
                self.brand = self.history.get_key(sign.brand) if sign.brand else None
            self.text = sign.text
            self.alternatives = tuple(map(self.history.get_key, sign.alternatives or ()))

    def close_track(self, event: Event) -> None:
        """Apply the `leave` event of the row's track."""
        self.apply_sign(event, event.until)
        self.track_id = None
        self.end_time = max(self.end_time, event.until)
        if event.snapshot is not None and event.score >= self.score and not self.correction:
            self.score, self.snapshot = event.score, event.snapshot
            self.snapshot_version += 1

    def merge_row(self, later_row: "SightingRow") -> None:
        """Continue with the track of `later_row`, the same sign. A replay extends no recorded row."""
        self.correction = self.correction or later_row.correction
        if later_row.is_replayed == self.is_replayed:
            self.track_id, self.track_label, self.undo_time = later_row.track_id, later_row.track_label, None
            self._is_label_fixed = True
            self.start_time = min(self.start_time, later_row.start_time)
            self.end_time = max(self.end_time, later_row.end_time)
            self._box_samples.extend(later_row._box_samples)

    def copy_label(self, other: "SightingRow") -> None:
        """Replace the detected brand or text by that of `other`."""
        self.brand, self.text, self.enrolled_brand = other.brand, other.text, other.enrolled_brand
        self._is_label_fixed = True

    def get_box(self, source_time: float) -> Box:
        """Return the stored box that is nearest to `source_time`."""
        return min(self._box_samples, key=lambda sample: abs(sample[0] - source_time))[1]

    def as_json(self, is_in_view: bool) -> dict[str, Any]:
        correction = self.correction
        alternatives = [] if self.enrolled_brand else map(self.history.get_name, self.alternatives)
        return {
            "id": self.id,
            "source_id": self.source.id,
            "source_name": self.source.name,
            "file": self.image and self.image.file,
            "label": self.label,
            "brand": self.detected_brand,
            "text": self.text,
            "alternatives": [name for name in dict.fromkeys(alternatives) if name != self.label],
            "in_view": is_in_view,
            "position": self.start_time,
            "seek_position": self.confirmation_time if self.source.kind in ("video", "slideshow") else None,
            "timestamp": self.created_at if self.source.camera else None,
            "duration": self.end_time - self.start_time if self.track_id is None else None,
            "snapshot_version": self.snapshot_version,
            "correction": correction and {"change_id": correction.change_id, "brand": self.corrected_brand},
        }
