"""The signs that a source currently displays, for speech and guidance."""

import itertools
from collections import Counter
from typing import Any

from storefront.records import Detection, Event
from storefront.runner.steps import Step
from storefront.tracking.sightings import compute_bearing


def describe_sign(sign: Detection | Event, image_size: tuple[int, int]) -> dict[str, Any]:
    """Return the JSON of `sign` in an image of `image_size` (width, height).

    `size` is the width and height of its box, as fractions of the image's longer side.
    """
    x1, y1, x2, y2 = sign.box
    return {
        "brand": sign.brand,
        "label": sign.label,
        "alternatives": sign.alternatives or (),
        "bearing": compute_bearing(sign.box, image_size[0]),
        "size": [round(length / max(image_size), 3) for length in (x2 - x1, y2 - y1)],
    }


class TrackedSigns:
    """The signs between their `enter` and `leave` events, even while occluded, or those of a still image.

    Each has a `key` that stays the same while it is in view, so that a client announces it once.
    """

    def __init__(self) -> None:
        self._signs: dict[int, dict[str, Any]] = {}  # by event ID, or by index in a still image
        self._keys = itertools.count(1)  # event IDs restart after each seek

    def apply_step(self, step: Step, position: float | None) -> None:
        """Update the signs from `step`, which is displayed at the playback position `position`."""
        record = step.record
        image_size = None if step.image is None else (step.image.shape[1], step.image.shape[0])
        for event in step.events:
            if event.event == "leave":
                self._signs.pop(event.id, None)
            elif image_size:
                self._signs[event.id] = describe_sign(event, image_size) | {"key": next(self._keys)}
        if record is None or image_size is None:
            return
        if record.time is not None:
            for detection in record.detections:
                if detection.id is not None and detection.id in self._signs:
                    self._signs[detection.id] |= describe_sign(detection, image_size)
            return
        self._signs, label_counts = {}, Counter[str]()
        for index, detection in enumerate(sorted(record.detections, key=lambda detection: detection.box)):
            label_counts[detection.label] += 1
            key = (
                f"{record.source}/{record.page}/{position}/{detection.label}/{label_counts[detection.label]}"
            )
            self._signs[index] = describe_sign(detection, image_size) | {"key": key}

    def as_json(self) -> list[dict[str, Any]]:
        return [dict(sign) for sign in self._signs.values()]
