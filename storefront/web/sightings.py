"""The page's sighting list.

Its rows come from the steps that the outputs get, so seeking cannot change them. Only a database edit does:
it ends a sign's track and starts one under another name, and the two rows are then merged. A replay adds a
row only for a brand that was enrolled since the recording.
"""

import math
from collections import defaultdict
from typing import Any

from storefront.arrays import Box
from storefront.items import Database
from storefront.records import Event, Sighting
from storefront.runner.steps import Step
from storefront.web.brand_history import BrandHistory
from storefront.web.sighting_row import SightingRow
from storefront.web.sources import Source, get_image_key

MAX_ROW_COUNT = 100
TIME_TOLERANCE = 1.0  # seconds by which a sighting's interval may differ between two playbacks of a file
MAX_EDIT_GAP = 5.0  # seconds between the track that an edit ends and the track that continues it


class SightingList:
    """At most MAX_ROW_COUNT rows, by ID and oldest first."""

    def __init__(self, database: Database) -> None:
        self.rows: dict[int, SightingRow] = {}
        self.history = BrandHistory(database)
        self._last_row_id = 0
        self._recorded_positions: dict[int, float] = {}  # by source ID
        self._last_row_id_at_enrollment: dict[str, int] = {}  # by brand

    def apply_recorded_step(self, source: Source, step: Step, position: float | None) -> None:
        """Apply a `step` of `source` that the outputs get. `position` is its playback position, if any."""
        if position is not None:
            self._recorded_positions[source.id] = position
        self._apply_step(source, step, position, is_replayed=False)

    def apply_replayed_step(self, source: Source, step: Step, position: float) -> None:
        """Apply a `step` of `source` that is displayed at `position`, whether or not it was recorded."""
        self._apply_step(source, step, position, is_replayed=True)

    def apply_database(self, database: Database) -> None:
        """Update the rows after an edit or an undo, of which `database` is the result."""
        self.history.apply_database(database)
        self._last_row_id_at_enrollment = {
            brand: self._last_row_id_at_enrollment.get(brand, self._last_row_id)
            for brand in self.history.enrolled_brands
        }
        for row in list(self.rows.values()):
            if row.detected_brand not in self.history.enrolled_brands:
                row.enrolled_brand = None
                if row.is_replayed and not row.correction:
                    del self.rows[row.id]
        self.merge_duplicate_rows()

    def undo_correction(self, change_id: int) -> None:
        """Remove the correction `change_id`. If its brand no longer exists, relabel that brand's rows."""
        for corrected_row in list(self.rows.values()):
            if corrected_row.correction and corrected_row.correction.change_id == change_id:
                brand, corrected_row.correction = corrected_row.corrected_brand, None
                if brand is None and corrected_row.source.frame and not corrected_row.source.player:
                    corrected_row.undo_time = corrected_row.source.frame.record.time
                if brand and brand not in self.history.active_brands:
                    for row in self.rows.values():
                        if row.detected_brand == brand:
                            row.copy_label(corrected_row)
        self.merge_duplicate_rows()

    def merge_duplicate_rows(self) -> None:
        """Merge the rows that an edit has split. Call this after setting a row's `correction`."""
        for row in list(self.rows.values()):
            self._merge_into_earlier_row(row)

    def as_json(self) -> list[dict[str, Any]]:
        """Return the rows, oldest first. The rows of each file are ordered by their start times."""
        rows_by_source = defaultdict[Source, list[SightingRow]](list)
        for row in self.rows.values():
            rows_by_source[row.source].append(row)
        iterators = {
            source: iter(sorted(rows, key=lambda row: row.start_time) if source.player else rows)
            for source, rows in rows_by_source.items()
        }
        ordered_rows = (next(iterators[row.source]) for row in self.rows.values())
        return [row.as_json(self._is_in_view(row)) for row in ordered_rows]

    def _apply_step(self, source: Source, step: Step, position: float | None, is_replayed: bool) -> None:
        record = step.record
        if record and record.time is None:
            self._apply_still_image(source, step, position, is_replayed)
            return
        open_rows = {
            row.track_id: row
            for row in self.rows.values()
            if row.source is source and row.track_id is not None and row.is_replayed == is_replayed
        }
        for event in step.events:
            if event.event == "leave":
                if row := open_rows.pop(event.id, None):
                    row.close_track(event)
                    self._merge_into_earlier_row(row)
            elif event.snapshot is not None and self._is_listed(source, event, position, is_replayed):
                row = self._create_row(source, event, event.time, is_replayed)
                row.track_id, row.start_time, row.end_time = event.id, event.since, event.until
                self._add_row(row)
        if record and record.time is not None:
            for detection in record.detections:
                if detection.id is not None and (row := open_rows.get(detection.id)):
                    row.apply_sign(detection, record.time)

    def _apply_still_image(
        self, source: Source, step: Step, position: float | None, is_replayed: bool
    ) -> None:
        assert step.record
        image = get_image_key(step.record, position)
        is_replayed |= any(row.source is source and row.image == image for row in self.rows.values())
        for sighting in step.sightings:
            if sighting.snapshot is not None and self._is_listed(source, sighting, position, is_replayed):
                row = self._create_row(source, sighting, image.position, is_replayed)
                row.image = image
                self._add_row(row)

    def _is_listed(
        self, source: Source, sign: Event | Sighting, position: float | None, is_replayed: bool
    ) -> bool:
        """Return False for a replayed `sign` that the recording has listed, or has yet to reach."""
        if not is_replayed:
            return True
        is_recorded = position is None or position <= self._recorded_positions.get(source.id, -math.inf)
        return is_recorded and sign.brand in self.history.enrolled_brands

    def _create_row(
        self, source: Source, sign: Event | Sighting, source_time: float, is_replayed: bool
    ) -> SightingRow:
        assert sign.snapshot is not None
        self._last_row_id += 1
        row = SightingRow(
            id=self._last_row_id,
            source=source,
            history=self.history,
            score=sign.score,
            snapshot=sign.snapshot,
            start_time=source_time,
            end_time=source_time,
            confirmation_time=source_time,
            is_replayed=is_replayed,
        )
        row.apply_sign(sign, source_time)
        return row

    def _add_row(self, row: SightingRow) -> None:
        self.rows[row.id] = row
        self._merge_into_earlier_row(row)
        if len(self.rows) > MAX_ROW_COUNT:  # evict the oldest row, preferring those whose track has ended
            del self.rows[min(self.rows.values(), key=lambda row: (row.track_id is not None, row.id)).id]

    def _merge_into_earlier_row(self, row: SightingRow) -> None:
        """If another row shows the sign of `row`, merge the two. A recorded row replaces a replayed one."""
        for other in list(self.rows.values()) if row.id in self.rows else ():
            if other is row or other.source is not row.source or other.image != row.image:
                continue
            first, second = sorted((row, other), key=lambda row: (row.is_replayed, row.id))
            if self._is_same_sign(first, second):
                if first.label != second.label:
                    first.enrolled_brand = second.brand
                first.merge_row(second)
                del self.rows[second.id]
                if second is row:
                    return

    def _is_same_sign(self, first: SightingRow, second: SightingRow) -> bool:
        """Return True if `second`, which is replayed or newer, duplicates `first` because of an edit."""
        gap = max(
            second.start_time - self._get_end_time(first), first.start_time - self._get_end_time(second)
        )
        if first.label != second.label:
            is_match = self._is_replacement(first, second, gap)
        elif second.is_replayed:
            is_match = gap <= TIME_TOLERANCE
            if gap <= 0 and not first.is_replayed and first.image is None:
                return True
        elif first.track_label != second.track_label and gap <= MAX_EDIT_GAP:
            is_match = True
        else:  # A false alarm suppresses its sign until the undo, however much later that is.
            is_match = (
                first.undo_time is not None
                and abs(second.confirmation_time - first.undo_time) <= MAX_EDIT_GAP
            )
        common_time = max(first.confirmation_time, second.confirmation_time)
        return is_match and _is_same_location(first.get_box(common_time), second.get_box(common_time))

    def _is_replacement(self, first: SightingRow, second: SightingRow, gap: float) -> bool:
        """Return True if an enrollment since `first` can have given its sign the label of `second`.

        `gap` is the time between their intervals, in seconds; it is negative if they overlap.
        """
        if (
            first.correction
            or second.correction
            or self._last_row_id_at_enrollment.get(second.label, 0) < first.id
        ):
            return False
        if second.is_replayed:
            return gap <= 0
        # Two brands can also follow each other at one location, so a brand needs a correction as evidence.
        has_correction = any(
            (row.detected_brand, row.corrected_brand) == (first.label, second.label)
            for row in self.rows.values()
        )
        return (
            gap <= MAX_EDIT_GAP if has_correction else first.detected_brand is None and gap <= TIME_TOLERANCE
        )

    def _get_end_time(self, row: SightingRow) -> float:
        """Return the end time, which for an open track is the position of the pass that tracks it."""
        if row.track_id is None:
            return row.end_time
        if row.is_replayed and row.source.frame:
            return max(row.end_time, row.source.frame.position or 0.0)
        return self._recorded_positions.get(row.source.id, math.inf)

    def _is_in_view(self, row: SightingRow) -> bool:
        frame, player = row.source.frame, row.source.player
        if row.image:
            return frame is not None and get_image_key(frame.record, frame.position) == row.image
        if player is None:
            return row.track_id is not None
        if frame is None or frame.position is None or player.status == "ended":
            return False
        tolerance = 0 if row.track_id is None else TIME_TOLERANCE  # the recording may lag behind the display
        return row.start_time <= frame.position <= self._get_end_time(row) + tolerance


def _is_same_location(first: Box, second: Box) -> bool:
    """Return True if the center of either box lies inside the other."""
    return any(
        x1 <= (other[0] + other[2]) / 2 <= x2 and y1 <= (other[1] + other[3]) / 2 <= y2
        for (x1, y1, x2, y2), other in ((first, second), (second, first))
    )
