"""A player that supports pause, seek and replay, and records every frame exactly once.

A player reads its source through cursors. The recording cursor reads sequentially from start to end, and only
its steps are recorded. It is also the display cursor until the first seek. A seek opens a separate display
cursor, whose steps are not recorded, and the recording cursor advances while the player is idle. When both
are at the same position with no open sighting, the recording cursor becomes the display cursor again.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Literal

from storefront.errors import ErrorHandler, StorefrontError
from storefront.playback.sources import PlaybackSource, PositionedSteps
from storefront.records import Event
from storefront.runner.steps import Step, StepCallback

MAX_LAG = 0.3  # seconds of delay that playback recovers by running faster after a slow search
SLIDE_DURATION = 1.0  # seconds for which a still image is displayed
INITIAL_SEEK_BACKOFF = 0.1  # seconds; a file's declared duration ends at least a frame after its last frame
STOP_POLL_INTERVAL = 0.1  # seconds

Status = Literal["waiting", "playing", "paused", "ended"]


class _Cursor:
    """A sequential reader of `steps` that tracks its position and its open sightings."""

    def __init__(self, steps: PositionedSteps, on_record: StepCallback = lambda step: None) -> None:
        self._steps, self._on_record = steps, on_record
        self.position, self.is_exhausted = -math.inf, False
        self.open_sightings: dict[int, Event] = {}

    def read_step(self) -> Step | None:
        """Return the next step after passing it to `on_record`, or None at the end."""
        if (positioned_step := next(self._steps, None)) is None:
            self.is_exhausted = True
            return None
        self.position, step = positioned_step
        _update_open_sightings(self.open_sightings, step.events)
        self._on_record(step)
        return step

    def close(self) -> None:
        self._steps.close()


class Player:
    """Plays `source` on a worker thread, which calls `on_display(player, step)` for each displayed step.

    It calls `on_recorded(player, step, position)` for each recorded step, but not before the step is due to
    be displayed. Any thread may call the public methods and read the public attributes.
    """

    def __init__(
        self,
        source: PlaybackSource,
        on_display: Callable[["Player", Step], None],
        on_recorded: Callable[["Player", Step, float], None] = lambda player, step, position: None,
    ) -> None:
        self.source, self._on_display, self._on_recorded = source, on_display, on_recorded
        self._unreported_steps: deque[tuple[Step, float]] = deque()
        self.status: Status = "waiting"
        self.position = self.last_position = source.start
        self.error_message: str | None = None
        self._wake_event = threading.Event()
        self._state_lock = threading.Lock()
        self._seek_position: float | None = None
        self._needs_refresh = self._is_closed = self._has_displayed = False
        self._worker_thread: threading.Thread | None = None
        self._displayed_sightings: dict[int, Event] = {}
        self._pending_step: Step | None = None
        self._presentation_time = 0.0  # of `_pending_step`, on the `monotonic` clock
        self._max_read_position = -math.inf  # The recording cursor catches up to this position.

    def connect_callbacks(
        self,
        on_record: StepCallback,
        on_error: ErrorHandler,
        on_done: Callable[[Exception | None], None],
        stop: threading.Event,
    ) -> None:
        """Open the recording cursor, which passes its steps to `on_record` and its errors to `on_error`.

        `on_done` is called once: with None when recording ends or `stop` is set, or with an exception.
        """

        def report_error(error: StorefrontError) -> None:
            self._store_error(error)
            on_error(error)

        def record_step(step: Step) -> None:
            self._unreported_steps.append((step, self._recording_cursor.position))
            on_record(step)

        steps = self.source.iter_steps(self.source.start, stop, report_error)
        self._recording_cursor: _Cursor = _Cursor(steps, record_step)
        self._display_cursor = self._recording_cursor
        self._stop, self._on_done = stop, on_done

    def play(self) -> None:
        """Start or resume playback. If it has ended, restart from the beginning."""
        with self._state_lock:
            if self.status == "ended":
                self._seek_position = self.source.start
            self.status, self._presentation_time = "playing", monotonic()
        self.wake_worker()

    def pause(self) -> None:
        """Pause playback if `status` is `playing`."""
        with self._state_lock:
            if self.status == "playing":
                self.status = "paused"

    def seek(self, position: float) -> None:
        """Display the frame at `position`, which is in seconds, or an image index for a slideshow."""
        with self._state_lock:
            self._seek_position = max(self.source.start, position)
            if self.status != "playing":
                self.status = "paused"
        self.wake_worker()

    def refresh(self) -> None:
        """After a database change, rerun recognition on the displayed frame if playback is paused or over."""
        if self.status in ("paused", "ended"):
            self._needs_refresh = True
            self.wake_worker()

    def wake_worker(self) -> None:
        """Signal the worker thread that the state has changed, and start the thread if necessary."""
        with self._state_lock:
            if self._worker_thread is None:
                self._worker_thread = threading.Thread(target=self._run_worker, daemon=True)
                self._worker_thread.start()
        self._wake_event.set()

    def close(self) -> None:
        """Stop the worker thread, and wait up to 5 s for it to exit."""
        self._is_closed = True
        self._wake_event.set()
        if self._worker_thread:
            self._worker_thread.join(5)

    def _run_worker(self) -> None:
        try:
            self.last_position = self.source.get_last_position()
            cursor = self._recording_cursor
            while not (cursor.is_exhausted or self._is_closed or self._stop.is_set()):
                self._run_next_task()
            # After `stop` is set, drain a started cursor to record the `leave` events of its open sightings.
            while cursor.position > -math.inf and not (cursor.is_exhausted or self._is_closed):
                cursor.read_step()
        except Exception as error:
            self._on_done(error)
            return
        self._on_done(None)
        while not (self._is_closed or self._stop.is_set()):
            self._run_next_task()
        self._display_cursor.close()
        self._recording_cursor.close()

    def _run_next_task(self) -> None:
        """Run the first task that applies: seek, read, display, advance the recording cursor, or wait."""
        self._wake_event.clear()
        with self._state_lock:
            seek_position, self._seek_position = self._seek_position, None
        is_playing, is_recording = self.status == "playing", not self._recording_cursor.is_exhausted
        if seek_position is not None or self._needs_refresh:
            self._needs_refresh = False
            self._apply_seek(
                self.position if seek_position is None else min(seek_position, self.last_position)
            )
        elif is_playing and self._pending_step is None:
            self._read_pending_step()
        elif is_playing and self._pending_step and monotonic() >= self._presentation_time:
            self._show_step(self._pending_step)
            self._advance_recording()  # even if playback leaves no idle time, as it supplies the sightings
        elif self._is_recording_behind():
            self._advance_recording()
        elif is_playing:
            self._wake_event.wait(min(STOP_POLL_INTERVAL, self._presentation_time - monotonic()))
        else:
            # Setting `stop` does not wake the worker, so it polls until recording is complete.
            self._wake_event.wait(STOP_POLL_INTERVAL if is_recording else None)

    def _is_recording_behind(self) -> bool:
        cursor = self._recording_cursor
        return not cursor.is_exhausted and cursor.position < self._max_read_position

    def _advance_recording(self) -> None:
        if self._is_recording_behind():
            self._recording_cursor.read_step()
            self._report_recorded_steps()

    def _report_recorded_steps(self) -> None:
        while self._unreported_steps:
            self._on_recorded(self, *self._unreported_steps.popleft())

    def _read_pending_step(self) -> None:
        if self._can_merge_cursors():
            self._display_cursor.close()
            self._display_cursor = self._recording_cursor
        self._pending_step = step = self._display_cursor.read_step()
        if step is None:
            self._end_playback()
            return
        self._max_read_position = max(self._max_read_position, self._display_cursor.position)
        if self._has_displayed:
            is_still_image = step.record is not None and step.record.time is None
            interval = SLIDE_DURATION if is_still_image else self._display_cursor.position - self.position
            self._presentation_time += interval
        self._presentation_time = max(self._presentation_time, monotonic() - MAX_LAG)

    def _can_merge_cursors(self) -> bool:
        recording_cursor, display_cursor = self._recording_cursor, self._display_cursor
        return (
            display_cursor is not recording_cursor
            and display_cursor.position == recording_cursor.position
            and not recording_cursor.is_exhausted
            and not (recording_cursor.open_sightings or display_cursor.open_sightings)
        )

    def _show_step(self, step: Step) -> None:
        self._pending_step, self._has_displayed, self.position = None, True, self._display_cursor.position
        self.last_position = max(self.last_position, self.position)
        _update_open_sightings(self._displayed_sightings, step.events)
        self._report_recorded_steps()
        self._on_display(self, step)

    def _apply_seek(self, position: float) -> None:
        """End the displayed sightings, and display the first frame at or after `position`."""
        leave_events = [
            replace(event, event="leave", time=self.position, until=self.position)
            for event in self._displayed_sightings.values()
        ]
        step = self._open_display_cursor(position)
        self._max_read_position = max(self._max_read_position, self._display_cursor.position)
        self._presentation_time = monotonic()
        if step:
            self._show_step(replace(step, events=[*leave_events, *step.events]))
        else:
            self._pending_step, self._displayed_sightings = None, {}
            self._on_display(self, Step(None, leave_events))
            self._end_playback()

    def _open_display_cursor(self, position: float) -> Step | None:
        """Open a display cursor at `position` and return its first step, or None if there is no frame.

        If `position` is after the last frame, retry at earlier positions with exponential backoff.
        """
        previous_error_message, backoff = self.error_message, INITIAL_SEEK_BACKOFF
        while True:
            if self._display_cursor is not self._recording_cursor:
                self._display_cursor.close()
            self._display_cursor = _Cursor(self.source.iter_steps(position, self._stop, self._store_error))
            if (step := self._display_cursor.read_step()) and step.record:
                self.error_message = previous_error_message
                return step
            if position <= self.source.start or self._stop.is_set():
                return None
            position, backoff = max(self.source.start, position - backoff), 2 * backoff

    def _end_playback(self) -> None:
        self._max_read_position = math.inf
        self._report_recorded_steps()
        with self._state_lock:
            if self._seek_position is None:
                self.status = "ended"
        self._on_display(self, Step(None))

    def _store_error(self, error: StorefrontError) -> None:
        self.error_message = str(error)


def _update_open_sightings(open_sightings: dict[int, Event], events: list[Event]) -> None:
    """Apply `events` to `open_sightings`, which maps each sighting ID to its `enter` event."""
    for event in events:
        if event.event == "enter":
            open_sightings[event.id] = event
        else:
            open_sightings.pop(event.id, None)
