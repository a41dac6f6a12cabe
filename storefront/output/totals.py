"""Totals of a run by source and brand: sighting count, time in view and share of the image."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from storefront.config.settings import AnyPath
from storefront.escaping import format_csv_cell
from storefront.geometry import overlaps, quads
from storefront.output import csv_format
from storefront.output.text_files import write_document
from storefront.records import Record, Sighting
from storefront.runner.steps import Step

# A camera's outage ends confirmed sightings with `leave` events. A frame without a confirmed sighting is
# followed by no event, so its duration is limited to this many seconds.
MAX_UNCONFIRMED_DURATION = 1.0

type _Name = tuple[str | None, str | None]
"""A brand and a text. One of them is None."""
type _Key = _Name | int
"""A name, or the id of an unlisted shop's sighting, whose text is final only in its `leave` event."""


@dataclass
class BrandTotal:
    """The totals of one brand, or of one unlisted shop, whose `brand` is None."""

    brand: str | None = None
    text: str | None = None
    info: dict[str, Any] = field(default_factory=dict)
    sighting_count: int = 0
    intervals: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    """The start and end times of the periods in view, by video or camera."""
    weight_sum: float = 0.0
    """The seconds of the frames that show the brand, plus 1 for each photo."""
    weighted_area_sum: float = 0.0
    max_area_fraction: float = 0.0

    @property
    def screen_time(self) -> float:
        """The seconds in view: the length of the union of `intervals`, so simultaneous signs count once."""
        seconds = 0.0
        for intervals in self.intervals.values():
            max_end = -math.inf
            for start, end in sorted(intervals):
                seconds += max(end - max(start, max_end), 0)
                max_end = max(max_end, end)
        return seconds

    @property
    def mean_area_fraction(self) -> float:
        """The mean fraction of the image that the brand covers while it is in view."""
        return self.weighted_area_sum / self.weight_sum if self.weight_sum else self.max_area_fraction


@dataclass(frozen=True)
class _Frame:
    time: float
    previous_interval: float
    """The seconds since the source's previous frame, or 0 if there is none."""
    max_duration: float
    area_fractions: dict[_Key, float]


class Totals:
    """Accumulates the steps of a run. A frame's detections are in view until its source's next frame."""

    def __init__(self) -> None:
        self._by_source: dict[str, dict[_Key, BrandTotal]] = defaultdict(lambda: defaultdict(BrandTotal))
        self._last_frames: dict[str, _Frame] = {}  # by source; their duration is not known yet

    def add(self, step: Step) -> None:
        """Add the record and the completed sightings of `step`."""
        if step.record:
            self._add_record(step.record)
        for sighting in step.sightings:
            # Without a record, the source has ended or stalled. Its last frame lasts as long as the previous.
            if step.record is None and (frame := self._last_frames.pop(sighting.source, None)):
                self._add_frame(sighting.source, frame, frame.time + frame.previous_interval)
            self._add_sighting(sighting)

    def rank_brands(self, source: str | None = None) -> list[tuple[str, BrandTotal]]:
        """Return the label and total of each brand and unlisted shop, by descending `sighting_count`.

        The totals are those of `source`, or by default of all sources.
        """
        parts_by_name: dict[_Name, list[BrandTotal]] = defaultdict(list)
        for source_totals in (
            self._by_source.values() if source is None else [self._by_source.get(source, {})]
        ):
            for key, part in source_totals.items():
                parts_by_name[(part.brand, part.text) if isinstance(key, int) else key].append(part)
        totals = [_sum_totals(name, parts) for name, parts in parts_by_name.items()]
        totals.sort(key=lambda total: -total.sighting_count)
        return [(total.brand or total.text or "", total) for total in totals if total.sighting_count]

    def write(self, path: AnyPath) -> None:
        """Write a CSV file with a row for each source and each brand or unlisted shop in it."""
        rows = [
            _format_cells(source, total)
            for source in self._by_source
            for _, total in self.rank_brands(source)
        ]
        columns = list(dict.fromkeys([*csv_format.TOTALS_COLUMNS, *(key for row in rows for key in row)]))
        lines = [
            "" if str(path) == "-" else csv_format.BYTE_ORDER_MARK,
            csv_format.format_header(columns, csv_format.TOTALS_COLUMNS),
            *(csv_format.format_row(row.get(column, "") for column in columns) for row in rows),
        ]
        write_document(path, "".join(lines))

    def _add_sighting(self, sighting: Sighting) -> None:
        total = self._by_source[sighting.source][_make_key(sighting.brand, sighting.text, sighting.id)]
        total.brand, total.text, total.info = sighting.brand, sighting.text, sighting.info
        total.sighting_count += 1

    def _add_record(self, record: Record) -> None:
        area_fractions = _compute_area_fractions(record)
        if record.time is None:
            self._add_area_fractions(record.source, area_fractions, weight=1)
            return
        interval = 0.0
        if frame := self._last_frames.get(record.source):
            interval = max(record.time - frame.time, 0)  # the time restarts if a file is given twice
            end_time = min(max(record.time, frame.time), frame.time + frame.max_duration)
            self._add_frame(record.source, frame, end_time)
        is_confirmed = any(detection.id for detection in record.detections)
        max_duration = math.inf if is_confirmed else MAX_UNCONFIRMED_DURATION
        self._last_frames[record.source] = _Frame(record.time, interval, max_duration, area_fractions)

    def _add_frame(self, source: str, frame: _Frame, end_time: float) -> None:
        self._add_area_fractions(source, frame.area_fractions, weight=end_time - frame.time)
        for key in frame.area_fractions:
            intervals = self._by_source[source][key].intervals[source]
            is_continued = bool(intervals) and intervals[-1][1] == frame.time
            intervals.append((intervals.pop()[0] if is_continued else frame.time, end_time))

    def _add_area_fractions(self, source: str, area_fractions: dict[_Key, float], weight: float) -> None:
        for key, fraction in area_fractions.items():
            total = self._by_source[source][key]
            total.weight_sum += weight
            total.weighted_area_sum += weight * fraction
            total.max_area_fraction = max(total.max_area_fraction, fraction)


def _make_key(brand: str | None, text: str | None, sighting_id: int | None) -> _Key:
    return (brand, None) if brand else sighting_id or (None, text)


def _compute_area_fractions(record: Record) -> dict[_Key, float]:
    """Return the fraction of the image that each brand or unlisted shop in `record` covers."""
    fractions: dict[_Key, float] = defaultdict(float)
    for detection in record.detections:
        key, fraction = _make_key(detection.brand, detection.text, detection.id), 0.0
        if record.size:
            image_quad = quads.make_rectangle(0, 0, *record.size)
            area = overlaps.compute_intersection_area(np.array(detection.quad), image_quad)
            fraction = float(area) / math.prod(record.size)
        fractions[key] = min(fractions[key] + fraction, 1)
    return fractions


def _sum_totals(name: _Name, parts: list[BrandTotal]) -> BrandTotal:
    total = BrandTotal(*name)
    for part in parts:
        total.info = part.info or total.info
        total.sighting_count += part.sighting_count
        total.weight_sum += part.weight_sum
        total.weighted_area_sum += part.weighted_area_sum
        total.max_area_fraction = max(total.max_area_fraction, part.max_area_fraction)
        for source, intervals in part.intervals.items():
            total.intervals[source] += intervals
    return total


def _format_cells(source: str, total: BrandTotal) -> dict[str, str]:
    values = {
        "source": source,
        "brand": total.brand,
        "sightings": total.sighting_count,
        "seconds": round(total.screen_time, 3) if total.intervals else None,
        "screen_share": round(total.mean_area_fraction, 5),
        "text": total.text,
    }
    cells = {column: format_csv_cell(value) for column, value in values.items()}
    return cells | csv_format.format_info_cells(total.info, csv_format.TOTALS_COLUMNS)
