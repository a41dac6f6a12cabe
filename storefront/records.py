"""The result types of the public API. Coordinates are pixels of the full-size image."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from storefront.arrays import Box, Image, Quad

Corners = tuple[tuple[float, float], ...]
ProgressCallback = Callable[[int, int], None]
"""Called with the number of completed items and the total number."""


def ignore_progress(completed_count: int, total_count: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def round_box_and_quad(
    quad: Quad, image_size: tuple[int, int], box: Box | None = None
) -> tuple[Box, Corners]:
    """Return a box and the corners of `quad` as records store them, rounded to 0.1 px.

    The box is `box` if given, or else the bounds of `quad`. It is clipped to `image_size`, which is
    `(width, height)`; the corners are not.
    """
    corners = tuple((round(x, 1), round(y, 1)) for x, y in quad.tolist())
    points = [(round(x, 1), round(y, 1)) for x, y in (box[:2], box[2:])] if box else corners
    xs, ys = (
        [min(max(value, 0.0), float(limit)) for value in values]
        for values, limit in zip(zip(*points, strict=True), image_size, strict=True)
    )
    return (min(xs), min(ys), max(xs), max(ys)), corners


def serialize_fields(record: object, *excluded_names: str) -> dict[str, Any]:
    """Return the fields of `record` as JSON values, omitting `excluded_names` and those that are None."""
    return {
        name: format_timestamp(value) if isinstance(value, datetime) else value
        for name, value in vars(record).items()
        if value is not None and name not in excluded_names
    }


def format_timestamp(timestamp: datetime) -> str:
    """Return `timestamp` in ISO 8601, with milliseconds."""
    return timestamp.isoformat(timespec="milliseconds")


class _Labeled:
    brand: str | None
    text: str | None

    @property
    def label(self) -> str:
        """The brand, or the text of an unlisted shop. Empty for an unidentified logo on a page."""
        return self.brand or self.text or ""


@dataclass(frozen=True)
class Detection(_Labeled):
    """One logo in one image."""

    brand: str | None
    """None for an unlisted shop, and for a logo on a document page that is not enrolled."""
    score: float
    box: Box
    quad: Corners
    visible: float = 1.0
    """The visible fraction of the logo."""
    id: int | None = None
    """On a video or camera, the id of the sign's events, from its `enter` event onwards."""
    compass: float | None = None
    """The direction from the camera to the sign, in degrees clockwise from north."""
    text: str | None = None
    """The name of an unlisted shop, as its sign spells it."""
    info: dict[str, Any] | None = field(default=None, hash=False)
    """The brand's `brand.yaml` or further list columns. None if there are none."""
    alternatives: tuple[str, ...] | None = None
    """The other brands that fit the sign as well. None if there are none."""

    def as_json(self) -> dict[str, Any]:
        """Return the JSON object that records contain. `brand` is present even if it is None."""
        return {"brand": self.brand} | serialize_fields(self)


@dataclass(frozen=True, kw_only=True)
class Record:
    """The detections in one image, video frame or document page."""

    source: str
    frame: int | None = None
    time: float | None = None
    page: int | None = None
    size: tuple[int, int] | None = None
    """`(width, height)` of the image that the boxes refer to."""
    time_of_day: datetime | None = None
    """The capture time. It is naive if the file specifies no time zone."""
    lat: float | None = None
    lon: float | None = None
    """The camera's position, in degrees of WGS 84."""
    course: float | None = None
    heading: float | None = None
    """The direction of travel and the direction of the image center, in degrees clockwise from north."""
    fov: float | None = None
    """The horizontal field of view in degrees (360 for a panorama). It accompanies a position."""
    ms: float
    detections: list[Detection]

    def as_json(self) -> dict[str, Any]:
        """Return the JSON object that `--jsonl` writes."""
        detections = [detection.as_json() for detection in self.detections]
        return serialize_fields(self) | {"detections": detections}


@dataclass(frozen=True, kw_only=True)
class Event(_Labeled):
    """A sign entered or left the view. `since` and `until` are the times of its first and last detection."""

    event: Literal["enter", "leave"]
    id: int
    source: str
    time: float
    brand: str | None
    text: str | None = None
    """The name of an unlisted shop, whose `brand` is None."""
    score: float
    box: Box
    info: dict[str, Any]
    alternatives: tuple[str, ...] | None = None
    """The other brands that fit the sign as well, in its highest-scoring detection."""
    bearing: Literal["left", "ahead", "right"]
    since: float
    until: float
    time_of_day: datetime | None = None
    """The wall-clock time at `time`."""
    lat: float | None = None
    lon: float | None = None
    """The camera's position at `until`."""
    snapshot: Image | None = field(default=None, repr=False, compare=False)
    """The best image of the sign so far."""

    def as_json(self) -> dict[str, Any]:
        """Return the JSON object that `--events` writes, without `snapshot`."""
        return serialize_fields(self, "snapshot") | {"brand": self.brand}


@dataclass(frozen=True, kw_only=True)
class Sighting(_Labeled):
    """One occurrence of a sign: on video from `start` to `end`, or in a photo, with no id and no times."""

    id: int | None = None
    source: str
    page: int | None = None
    brand: str | None
    text: str | None = None
    info: dict[str, Any] = field(default_factory=dict)
    alternatives: tuple[str, ...] | None = None
    start: float | None = None
    end: float | None = None
    score: float
    box: Box
    time_of_day: datetime | None = None
    """The wall-clock time at `start`."""
    lat: float | None = None
    lon: float | None = None
    """The camera's position at `end`."""
    snapshot: Image | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class Hit:
    """A photo or page that may show a query logo. `box` is that of the highest-scoring of `places`."""

    query: str
    source: str
    page: int | None = None
    score: float
    match: bool
    box: Box
    places: list[Detection]
    image_index: int = field(default=0, repr=False, compare=False)
    """Identifies the stored image, among those of the search index, that contains `box`."""

    def as_json(self) -> dict[str, Any]:
        """Return the JSON object that `search` writes."""
        places = [serialize_fields(detection, "brand") for detection in self.places]
        return serialize_fields(self, "image_index") | {"places": places}
