"""`run --report`: an HTML page with a map, totals by brand, timelines and a snapshot of each sighting."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import PurePath

from storefront.config.settings import AnyPath
from storefront.geo.street_map import SightingKey, StreetMap, make_sighting_key
from storefront.geo.survey import Survey
from storefront.output import html_report
from storefront.output.report_map import MapLayout, check_tile_url, compute_map_layout, list_positions
from storefront.output.totals import Totals
from storefront.records import Record, Sighting
from storefront.runner.steps import Step

MAX_IMAGES = 3000  # about 60 MB, which a phone can still open; further sightings have no image
MAX_SUBTITLE_SOURCES = 3


@dataclass(frozen=True)
class _Entry:
    anchor: str
    sighting: Sighting
    data_url: str
    """The encoded snapshot, or "" if there is none."""
    photo_number: int
    """The number of photos processed so far, including this sighting's."""

    @property
    def key(self) -> SightingKey:
        sighting = self.sighting
        return make_sighting_key(sighting.source, sighting.id, sighting.box, sighting.label)


@dataclass(frozen=True)
class _Interval:
    """An entry's range on its timeline: seconds for a video, photo indices for photos."""

    start: float
    end: float
    entry: _Entry


@dataclass(frozen=True)
class _Bar:
    """`offset` and `width` are fractions of the timeline's length."""

    anchor: str
    tooltip: str
    offset: float
    width: float


@dataclass(frozen=True)
class _Timeline:
    title: str
    bars_by_label: dict[str, list[_Bar]]
    tick_labels: list[str]


@dataclass(frozen=True)
class _Card:
    anchor: str
    label: str
    data_url: str
    details: list[str]


class Report:
    """Collects the steps of a run and writes them as one HTML page.

    `survey` receives their records. `tile_url` is a template such as `https://example.org/{z}/{x}/{y}.png`,
    which replaces OpenStreetMap's tiles. `gpx` is the run's track, which is named if it gave no position.
    """

    def __init__(
        self, survey: Survey | None = None, *, tile_url: str | None = None, gpx: AnyPath | None = None
    ) -> None:
        if tile_url is not None:
            check_tile_url(tile_url)
        self.survey, self._tile_url, self._gpx = survey or Survey(), tile_url, gpx
        self._totals = Totals()
        self._entries: list[_Entry] = []
        self._time_ranges: dict[str, tuple[float, float]] = {}  # first and last processed time, by video
        self._sources: dict[str, None] = {}  # an ordered set
        self._photo_count = 0
        self._has_files = False
        self._first_timestamp: datetime | None = None

    def add(self, step: Step) -> None:
        """Add the record and the completed sightings of `step`."""
        self._totals.add(step)
        if step.record:
            self._add_record(step.record)
            self._has_files |= step.capture_time is None
        for sighting in step.sightings:
            index, data_url = len(self._entries), ""
            if sighting.snapshot is not None and index < MAX_IMAGES:
                data_url = html_report.encode_data_url(sighting.snapshot)
            entry = _Entry(f"sighting-{index}", replace(sighting, snapshot=None), data_url, self._photo_count)
            self._entries.append(entry)

    def write(self, path: AnyPath) -> None:
        """Write the report of all steps added so far to `path`."""
        common_directory = html_report.find_common_directory(self._sources)
        source_names = {source: source.removeprefix(common_directory) for source in self._sources}
        video_seconds = sum(end - start for start, end in self._time_ranges.values())
        street_map = self.survey.map()
        positions = list_positions(street_map)
        has_map = bool(street_map.places) or len(positions) > 1
        html_report.write_html(
            path,
            "output/run_report.html",
            title="Storefront report",
            subtitle=self._format_subtitle(list(source_names.values())),
            video_duration=_format_duration(video_seconds) if self._time_ranges else None,
            photo_count=self._photo_count,
            video_sources=list(self._time_ranges),
            map_layout=self._build_map_layout(street_map) if has_map else None,
            no_map_reason=None if has_map else self._explain_missing_map(street_map),
            first_position=positions[0] if positions else None,
            tile_url=self._tile_url or "",
            unlocated_count=sum(entry.sighting.lat is None for entry in self._entries),
            shop_indices=self._list_shop_indices(street_map),
            brand_totals=sorted(
                self._totals.rank_brands(), key=lambda item: (-item[1].sighting_count, -item[1].screen_time)
            ),
            first_anchors={entry.sighting.label: entry.anchor for entry in reversed(self._entries)},
            timelines=self._build_timelines(source_names),
            cards=self._build_cards(source_names),
            max_images=MAX_IMAGES,
        )

    def _add_record(self, record: Record) -> None:
        self.survey.add(record)
        self._sources[record.source] = None
        self._first_timestamp = self._first_timestamp or record.time_of_day
        if record.time is None:
            self._photo_count += 1
        else:
            start, end = self._time_ranges.get(record.source, (record.time, record.time))
            self._time_ranges[record.source] = min(start, record.time), max(end, record.time)

    def _format_subtitle(self, source_names: list[str]) -> str:
        sources = ", ".join(source_names[:MAX_SUBTITLE_SOURCES])
        if len(source_names) > MAX_SUBTITLE_SOURCES:
            sources += f" and {len(source_names) - MAX_SUBTITLE_SOURCES:,} more"
        return " · ".join(filter(None, (sources, _format_timestamp(self._first_timestamp))))

    def _build_map_layout(self, street_map: StreetMap) -> MapLayout:
        anchors = {entry.key: entry.anchor for entry in self._entries}
        shop_anchors = [anchors.get(shop.sighting_keys[0], "map") for shop in street_map.places]
        return compute_map_layout(street_map, shop_anchors)

    def _list_shop_indices(self, street_map: StreetMap) -> dict[str, list[int]]:
        """Return the indices into `street_map.places` of each label's sightings."""
        labels = {entry.key: entry.sighting.label for entry in self._entries}
        indices_by_label: dict[str, list[int]] = defaultdict(list)
        for index, shop in enumerate(street_map.places):
            for label in {labels[key] for key in shop.sighting_keys if key in labels}:
                indices_by_label[label].append(index)
        return dict(indices_by_label)

    def _explain_missing_map(self, street_map: StreetMap) -> str:
        if street_map.has_positions:
            return "no shop was seen from the camera's only position."
        if not self._has_files:
            return "a live camera has no GPS position." if self._sources else "no source was read."
        if self._gpx:
            return (
                f"the track {PurePath(self._gpx).name} gave no position for the capture times. "
                "Check that it is the right track, or correct the camera's clock with --gpx-offset."
            )
        return (
            "no photo or video has a GPS position. Pass a track that was recorded at the same time to --gpx."
        )

    def _build_timelines(self, source_names: dict[str, str]) -> list[_Timeline]:
        """Return a timeline for each video, in seconds, and one for all photos, in input order."""
        video_intervals: dict[str, list[_Interval]] = defaultdict(list)
        photo_intervals = []
        for entry in self._entries:
            sighting = entry.sighting
            if sighting.start is None or sighting.end is None:
                photo_intervals.append(_Interval(entry.photo_number - 1, entry.photo_number, entry))
            else:
                video_intervals[sighting.source].append(_Interval(sighting.start, sighting.end, entry))
        timelines = []
        for source, intervals in video_intervals.items():
            start, end = self._time_ranges[source]
            tick_labels = list(map(_format_duration, (start, (start + end) / 2, end)))
            timelines.append(_Timeline(source_names[source], _build_bars(intervals, start, end), tick_labels))
        if photo_intervals:
            bars_by_label = _build_bars(photo_intervals, 0, self._photo_count)
            timelines.append(_Timeline("Photos, in order", bars_by_label, ["1", str(self._photo_count)]))
        return timelines

    def _build_cards(self, source_names: dict[str, str]) -> list[_Card]:
        """Return a card for each sighting, sorted by label. The source is omitted if there is only one."""
        cards = []
        for entry in sorted(self._entries, key=lambda entry: entry.sighting.label.casefold()):
            sighting = entry.sighting
            source_name = source_names.get(sighting.source, "") if len(source_names) > 1 else ""
            page = f"page {sighting.page}" if sighting.page else ""
            details = [
                "unlisted" if sighting.brand is None else "",
                _format_interval(sighting),
                _format_timestamp(sighting.time_of_day),
                ", ".join(filter(None, (source_name, page))),
                f"score {sighting.score:.2f}",
            ]
            cards.append(_Card(entry.anchor, sighting.label, entry.data_url, details))
        return cards


def _build_bars(intervals: list[_Interval], axis_start: float, axis_end: float) -> dict[str, list[_Bar]]:
    bars_by_label: dict[str, list[_Bar]] = defaultdict(list)
    axis_length = max(axis_end - axis_start, 1e-3)
    for interval in sorted(intervals, key=lambda interval: interval.start):
        entry, label = interval.entry, interval.entry.sighting.label
        position = _format_interval(entry.sighting) or f"photo {entry.photo_number}"
        offset = (interval.start - axis_start) / axis_length
        width = (interval.end - interval.start) / axis_length
        bars_by_label[label].append(_Bar(entry.anchor, f"{label}, {position}", offset, width))
    return bars_by_label


def _format_interval(sighting: Sighting) -> str:
    if sighting.start is None or sighting.end is None:
        return ""
    return f"{_format_duration(sighting.start)} for {sighting.end - sighting.start:.1f} s"


def _format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _format_timestamp(timestamp: datetime | None) -> str:
    return f"{timestamp:%Y-%m-%d %H:%M:%S %Z}".strip() if timestamp else ""
