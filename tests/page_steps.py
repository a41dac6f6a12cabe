"""Scripted steps for the tests of the live page, which need no recognition."""

import itertools

import numpy as np

from storefront.geometry import quads
from storefront.records import Detection, Event, Record
from storefront.runner.steps import Step

BLANK_IMAGE = np.full((480, 640, 3), 128, np.uint8)
LEFT_BOX, CENTER_BOX, RIGHT_BOX = ((left, 100, left + 120, 130) for left in (20, 260, 500))


class StepScript:
    """Creates the steps of one pass over the source `name`, with events as its signs appear and disappear."""

    def __init__(self, name="camera", image=BLANK_IMAGE):
        self._name, self._image = name, image
        self._enter_events, self._event_ids = {}, itertools.count(1)
        self._last_time = 0.0

    def create_step(self, time, boxes_by_label, **fields):
        """Return the frame at `time`. A label `?TEXT` is an unlisted shop. `fields` apply to every sign."""
        events, detections = [], []
        for label in self._enter_events.keys() - boxes_by_label.keys():
            changes = {"event": "leave", "time": time, "until": self._last_time}
            events.append(Event(**vars(self._enter_events.pop(label)) | changes))
        for label, box in boxes_by_label.items():
            brand, text = (None, label[1:]) if label.startswith("?") else (label, None)
            sign_fields = {"brand": brand, "text": text, "score": 0.9, "box": box, **fields}
            if label not in self._enter_events:
                events.append(self._create_enter_event(time, sign_fields))
                self._enter_events[label] = events[-1]
            quad = tuple(map(tuple, quads.make_rectangle(*box).tolist()))
            detections.append(Detection(quad=quad, id=self._enter_events[label].id, **sign_fields))
        self._last_time = time
        return Step(Record(source=self._name, time=time, ms=1, detections=detections), events, self._image)

    def _create_enter_event(self, time, sign_fields):
        x1, y1, x2, y2 = map(int, sign_fields["box"])
        return Event(
            event="enter",
            id=next(self._event_ids),
            source=self._name,
            info={},
            bearing="ahead",
            snapshot=self._image[y1:y2, x1:x2].copy(),
            **dict.fromkeys(("time", "since", "until"), time),
            **sign_fields,
        )
