"""The outputs of `run`: files, the MQTT broker and the terminal table. Its handler imports this lazily."""

import logging
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import storefront
from storefront.cli.console import Console
from storefront.cli.tables import SCORE_WIDTH, DetectionTable, compute_name_width, format_name
from storefront.errors import StorefrontError
from storefront.geo.street_map import StreetMap
from storefront.geo.survey import Survey
from storefront.output.coco import write_coco
from storefront.output.exports import write_geojson
from storefront.output.osm import write_osm
from storefront.output.run_report import Report
from storefront.output.saving import AnnotatedMediaWriter, OutputDirectory
from storefront.output.sightings_csv import SightingsCsvWriter
from storefront.output.snapshots import SnapshotWriter
from storefront.output.text_files import JsonLinesWriter
from storefront.output.totals import Totals
from storefront.records import Record
from storefront.runner.steps import Step

log = logging.getLogger("storefront")


class RunOutputs:
    """Writes the outputs that `options` request. `stack` closes them.

    The constructor only validates the paths. No file changes before the first record.
    """

    def __init__(
        self,
        options: Namespace,
        stack: ExitStack,
        recognizer: "storefront.Recognizer",
        files: list[Path],
        camera_count: int,
    ) -> None:
        self._options, self._recognizer = options, recognizer
        self._media_writer = None
        if options.save:
            self._media_writer = AnnotatedMediaWriter(options.save, files, camera_count, options.threads or 0)
        # "explained" is hashed into the origin tags of existing sheets, so it must not change.
        self._explain_directory = (
            OutputDirectory(options.explain, files, "explained") if options.explain else None
        )
        self._snapshot_writer = (
            SnapshotWriter(options.snapshots, options.snapshots_limit) if options.snapshots else None
        )
        append = camera_count > 0  # a camera's results cannot be reproduced, so a restart keeps them
        self._record_writer = JsonLinesWriter(options.jsonl, append) if options.jsonl else None
        self._event_writer = JsonLinesWriter(options.events, append) if options.events else None
        brand_infos = map(recognizer.get_brand_info, recognizer.brands)
        self._csv_writer = SightingsCsvWriter(options.csv, append, brand_infos) if options.csv else None
        self._log_writers = [
            writer for writer in (self._record_writer, self._event_writer, self._csv_writer) if writer
        ]
        for writer in filter(None, [self._media_writer, *self._log_writers]):
            stack.enter_context(closing(writer))
        self._publisher = None
        if options.mqtt:
            publisher = storefront.MqttPublisher(
                options.mqtt, trust=options.trust, discovery=options.discovery
            )
            self._publisher = stack.enter_context(closing(publisher))
        self._survey = Survey(recognizer.brands, recognizer.unlisted)
        self._report = (
            Report(self._survey, tile_url=options.tiles, gpx=options.gpx) if options.report else None
        )
        self._writes_map = bool(options.geojson or options.osm)
        self.totals = Totals()
        self._coco_records: list[Record] = []
        self._has_records = False
        self._sighting_count = self._unlocated_count = 0
        self._id_offset = max((writer.read_max_id() for writer in self._log_writers), default=0)

    def shift_ids(self, step: Step) -> Step:
        """Return `step` with sighting ids that follow the highest id in the resumed logs."""
        return step.remap_ids(lambda sighting_id: sighting_id + self._id_offset) if self._id_offset else step

    def write_step(self, step: Step) -> None:
        """Pass the record, events and sightings of `step` to every output."""
        if step.record:
            self._write_record(step, step.record)
        snapshot_paths: dict[int | None, Path] = {}  # by sighting id
        for event in step.events:
            event_json = event.as_json()
            if self._snapshot_writer:
                snapshot_paths[event.id] = self._snapshot_writer.write(event)
                event_json["snapshot"] = str(snapshot_paths[event.id])
            if self._event_writer:
                self._event_writer.write_record(event_json)
            if self._publisher:
                self._publisher.publish(event_json)
        if self._csv_writer or self._snapshot_writer or self._writes_map:
            for sighting in step.sightings:
                if self._snapshot_writer and sighting.id is None:  # a photo has no events
                    snapshot_paths[None] = self._snapshot_writer.write(sighting)
                if self._csv_writer:
                    self._csv_writer.write_sighting(sighting, snapshot_paths.get(sighting.id))
                self._sighting_count += 1
                if sighting.lat is None:
                    self._unlocated_count += 1
        self.totals.add(step)
        if self._report:
            self._report.add(step)
        if self._media_writer and step.finished_source:
            self._media_writer.finish_source(step.finished_source)

    def write_documents(self, console: Console) -> None:
        """Write the end-of-run outputs. A failure goes to `console`, and the rest are written."""
        if not self._has_records:
            return
        options, report = self._options, self._report
        writers = [
            (options.coco, lambda: write_coco(options.coco, self._coco_records, self._recognizer.brands)),
            (options.totals, lambda: self.totals.write(options.totals)),
            (options.geojson, lambda: self._write_map(options.geojson, write_geojson, console)),
            (options.osm, lambda: self._write_map(options.osm, write_osm, console)),
            (options.report, lambda: report.write(options.report) if report else None),
        ]
        for path, write in writers:
            try:
                if path:
                    write()
            except StorefrontError as error:
                console.report_error(error)

    def _write_record(self, step: Step, record: Record) -> None:
        if not self._has_records:
            self._has_records = True
            for writer in self._log_writers:
                writer.open()
            if self._writes_map and not self._options.gpx and record.lat is None:
                log.warning(f"{record.source}: has no GPS position. To map it, pass its track to --gpx.")
        if self._record_writer:
            self._record_writer.write_record(record.as_json())
        if self._media_writer and step.image is not None:
            self._media_writer.write(record, storefront.annotate(step.image, record.detections))
        if self._explain_directory and step.pipeline_result:
            sheet = storefront.explain(step.pipeline_result, self._recognizer.min_score)
            suffix = ".jpg" if record.frame is None else f"-{record.frame:06d}.jpg"
            self._explain_directory.write_image(record, sheet, suffix)
        if self._writes_map and not self._report:  # a report adds the record to the survey itself
            self._survey.add(record)
        if self._options.coco:
            self._coco_records.append(record)

    def _write_map(self, path: str, write_map: Callable[[str, StreetMap], None], console: Console) -> None:
        street_map = self._survey.map()
        if not street_map.has_positions and Path(path).is_file() and Path(path).stat().st_size:
            raise StorefrontError(f"{path}: was not replaced, because no source has a position.")
        write_map(path, street_map)
        if self._unlocated_count:
            log.warning(
                f"{path}: {self._unlocated_count} of {self._sighting_count} sightings have no position."
            )
        summary = f"{path}: {len(street_map.places)} on the map"
        if at_camera_count := sum(shop.at_camera for shop in street_map.places):
            summary += f", of which {at_camera_count} lie at the camera, as no lines of sight cross"
        console.print_line()
        console.print_line(summary)


class RunTable:
    """Prints a row for each detection in an image and each event in a video, then totals by brand."""

    def __init__(self, console: Console, files: list[Path], brands: list[str], has_unlisted: bool) -> None:
        self._console, self._has_unlisted = console, has_unlisted
        self._detection_table = DetectionTable(console, files, brands, has_unlisted=has_unlisted)
        self._widths = [8, 5, 4, compute_name_width(brands, has_unlisted), SCORE_WIDTH]
        self._has_video = False

    def print_step(self, step: Step) -> None:
        """Print the detections of `step` if it is a still image, and its events otherwise."""
        if step.record and step.record.time is None:
            self._detection_table.print_record(step.record)
            return
        if step.record and not self._has_video:
            self._has_video = True
            self._console.print_row(("time", "event", "id", "brand", "score", "source"), self._widths)
        for event in step.events:
            time, score = f"{event.time:.2f}", f"{event.score:.3f}"
            name = format_name(event.brand, event.text, event.alternatives)
            self._console.print_row((time, event.event, event.id, name, score, event.source), self._widths)

    def print_totals(self, totals: Totals) -> None:
        """Print each brand's sighting count and time in view, if the run had a video or a camera."""
        if not self._has_video:
            return
        rows = [
            (format_name(total.brand, total.text), total.sighting_count, f"{total.screen_time:.1f}")
            for _, total in totals.rank_brands()
        ]
        if rows:
            self._console.print_line()
            self._console.print_table([("brand", "sightings", "seconds"), *rows])
        else:
            self._console.print_line(f"No {'shop' if self._has_unlisted else 'enrolled'} sign was seen.")
