"""A common interface to all live sources, which returns the latest frame and reconnects after failures."""

import itertools
import logging
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from storefront.arrays import Image
from storefront.errors import StorefrontError, UsageError, describe_error
from storefront.io import devices, picamera, webcam
from storefront.io.decoding import VideoFrame
from storefront.io.devices import CameraOptions, FrameGenerator
from storefront.io.passwords import add_password
from storefront.io.source_urls import is_live_address, redact_url, split_name

RETRY_DELAYS = (0.5, 1, 2, 5)  # seconds between reconnection attempts; the last value repeats
MAX_BROWSER_DEVICES = 8  # concurrent devices; each needs as much processing as any other camera

log = logging.getLogger("storefront")


@dataclass(frozen=True)
class LiveFrame(VideoFrame):
    """A frame of a live source."""

    capture_time: float
    """The value of `time.monotonic` when the frame was received."""


class _Driver(NamedTuple):
    read_frames: Callable[[], FrameGenerator]
    timeout: float
    """Seconds without a frame after which `read_frames` raises, unless it is blocked in a native call."""


def is_live(source: object) -> bool:
    """Return True if `source` is a `Camera`, or a string or an integer that `Camera` accepts."""
    if isinstance(source, str | int):
        return is_live_address(split_name(str(source))[1])
    return isinstance(source, Camera)


def is_browser(source: str) -> bool:
    """Return True if `source` is `browser` or `NAME=browser`."""
    return split_name(source)[1] == "browser"


def deduplicate_names(cameras: Iterable["Camera"]) -> None:
    """Append ` (2)`, ` (3)` and so on to duplicate names, such as URLs that are equal after redaction."""
    used_names: set[str] = set()
    for camera in cameras:
        numbered_names = (f"{camera.name} ({number})" for number in itertools.count(2))
        candidate_names = itertools.chain([camera.name], numbered_names)
        camera.name = next(name for name in candidate_names if name not in used_names)
        used_names.add(camera.name)


class Camera:
    """A live source. Iterating over it yields `LiveFrame` objects.

    `source` is a webcam index, an address or `NAME=ADDRESS`. `name` overrides the name in `source`.
    With the address `browser`, each device gets a camera from `attach_device` and calls its `push_frame`.
    """

    def __init__(
        self, source: str | int, options: CameraOptions | None = None, name: str | None = None
    ) -> None:
        source_name, address = split_name(str(source))
        self.options = options or CameraOptions()
        self.name = name or source_name or redact_url(address)
        self.is_browser = address == "browser"
        self.is_vacant = self.is_browser
        """True for a browser camera to which no device is streaming."""
        self.error_message: str | None = None
        """The cause of the current failure, or None while frames are received."""
        self._child_cameras: list[Camera] = []
        self._is_child = self._has_device = False
        self._driver = None if self.is_browser else _create_driver(address, name or source_name, self.options)
        self._state_changed = threading.Condition()
        self._latest_frame: tuple[Image, float, float] | None = None  # image, time, capture time
        self._last_activity_time = time.monotonic()
        self._reader_thread = threading.Thread()
        self._has_received_frame = self._is_stopped = False
        self._clock_offset: float | None = None
        self._last_frame_time, self._frame_count = 0.0, 0
        self._start_time: float | None = None
        self._next_frame_time = 0.0
        self._start_reader_thread()

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[LiveFrame]:
        while not self.is_closed:
            if frame := self.read():
                yield frame

    @property
    def is_closed(self) -> bool:
        """True if the source has ended or was closed, and no unread frame remains."""
        return self._is_stopped and self._latest_frame is None

    def close(self) -> None:
        """Stop reading, discard the unread frame, and close all child cameras."""
        with self._state_changed:
            self._is_stopped, self._latest_frame = True, None
            self._state_changed.notify_all()
        for child in self.child_cameras:
            child.close()
        if self._reader_thread.is_alive():
            self._reader_thread.join(1.0)

    @property
    def child_cameras(self) -> list["Camera"]:
        """The cameras of the additional devices that are attached to this browser camera."""
        return [child for child in self._child_cameras if not child.is_closed]

    def attach_device(self, preferred_name: str | None = None) -> "Camera":
        """Return a camera for a new device: this one if it has none, else a child `NAME 2`, `NAME 3` etc.

        A device that reconnects gets the child with its `preferred_name`, if that is unused.
        """
        with self._state_changed:
            if self._is_stopped or not self.is_browser:
                raise StorefrontError(f"{self.name}: does not accept frames from a browser.")
            children = self.child_cameras
            child_names = (f"{self.name} {number}" for number in range(2, MAX_BROWSER_DEVICES + 1))
            unused_names = [name for name in child_names if all(name != other.name for other in children)]
            if not self._has_device and preferred_name not in unused_names:
                self._has_device, self.is_vacant = True, False
                return self
            if not unused_names:
                raise StorefrontError(
                    f"{MAX_BROWSER_DEVICES} devices are already streaming. Stop one of them first."
                )
            child_name = preferred_name if preferred_name in unused_names else unused_names[0]
            child = Camera("browser", self.options, child_name)
            child.is_vacant, child._is_child = False, True
            # All devices share a start time, so that frame times stay monotonic when a name is reused.
            child._start_time = self._start_time = self._start_time or time.monotonic()
            self._child_cameras = [*children, child]
            return child

    def detach_device(self) -> None:
        """Mark the attached device as disconnected, which ends its sightings and releases its name."""
        with self._state_changed:
            self._has_device, self.is_vacant, self._latest_frame = False, True, None
        if self._is_child:
            self.close()

    def read(self, timeout: float = 0.25) -> LiveFrame | None:
        """Return the latest unread frame, or None if there is none within `timeout` seconds.

        Raise `StorefrontError` if the source failed before its first frame.
        """
        with self._state_changed:
            self._state_changed.wait_for(lambda: self._latest_frame is not None or self._is_stopped, timeout)
            latest_frame, self._latest_frame = self._latest_frame, None
        if latest_frame is None:
            self._check_health()
            return None
        image, frame_time, capture_time = latest_frame
        # A browser sends upright frames, and draws the detections in the coordinates of the frames it sent.
        quarter_turns = 0 if self.is_browser else -self.options.rotate // 90
        self._frame_count += 1
        rotated_image = np.ascontiguousarray(np.rot90(image, quarter_turns))
        return LiveFrame(rotated_image, self._frame_count - 1, frame_time, capture_time)

    def push_frame(self, image: Image, timestamp: float | None = None) -> None:
        """Store `image` as the latest frame, unless that would exceed `options.max_fps`.

        `timestamp` is in seconds on the source's clock, and defaults to the current time.
        """
        now = time.monotonic()
        timestamp = now if timestamp is None else timestamp
        if self.error_message:
            log.info(f"{self.name}: reconnected.")
        self._last_activity_time, self._has_received_frame, self.error_message = now, True, None
        if self._start_time is None:
            self._start_time = now
        # The source's clock restarts when the source is reopened.
        if self._clock_offset is None or timestamp + self._clock_offset < self._last_frame_time:
            self._clock_offset = max(now - self._start_time, self._last_frame_time) - timestamp
        self._last_frame_time = timestamp + self._clock_offset
        if self.options.max_fps:
            period = 1 / self.options.max_fps
            if now < self._next_frame_time - period / 4:
                return
            self._next_frame_time = max(self._next_frame_time + period, now + period / 2)
        with self._state_changed:
            if not self._is_stopped:
                self._latest_frame, self.is_vacant = (image, self._last_frame_time, now), False
                self._state_changed.notify_all()

    def _start_reader_thread(self) -> None:
        if self._driver:
            self._reader_thread = threading.Thread(
                target=self._run_read_loop, args=(self._driver.read_frames,), daemon=True
            )
            self._reader_thread.start()

    def _check_health(self) -> None:
        """Replace a blocked reader thread, and raise if the source failed before its first frame."""
        idle_seconds = time.monotonic() - self._last_activity_time
        if (
            self._driver
            and not self._is_stopped
            and idle_seconds > self._driver.timeout + 2 * devices.TIMEOUT
        ):
            # A blocked native call cannot be interrupted, so its thread is abandoned.
            self._record_failure("does not respond")
            self._start_reader_thread()
        if self.error_message and not self._has_received_frame:
            self.close()
            raise StorefrontError(f"{self.name}: {self.error_message}")

    def _run_read_loop(self, read_frames: Callable[[], FrameGenerator]) -> None:
        failure_count = 0
        while self._is_active_reader():
            try:
                with closing(read_frames()) as frames:
                    for image, timestamp in frames:
                        if not self._is_active_reader():
                            return
                        self.push_frame(image, timestamp)
                        failure_count = 0
                self._is_stopped = True
            except Exception as error:  # Drivers raise many exception types.
                if self._is_active_reader():
                    self._record_failure(
                        re.sub(r"\w+://\S+", lambda url: redact_url(url[0]), describe_error(error))
                    )
                    time.sleep(RETRY_DELAYS[min(failure_count, len(RETRY_DELAYS) - 1)])
                    failure_count += 1

    def _is_active_reader(self) -> bool:
        return not self._is_stopped and self._reader_thread is threading.current_thread()

    def _record_failure(self, message: str) -> None:
        if self._has_received_frame and not self.error_message:
            log.warning(f"{self.name}: {message.rstrip('.')}. Reopening it.")
        self.error_message, self._clock_offset, self._last_activity_time = message, None, time.monotonic()


def _create_driver(address: str, name: str | None, options: CameraOptions) -> _Driver:
    if not is_live_address(address):
        raise UsageError(f"{redact_url(address)}: not a webcam index, picamera or a stream URL.")
    if address == "picamera":
        return _Driver(partial(picamera.read_frames, options), devices.TIMEOUT)
    if address.isdecimal():
        webcam.request_permission(int(address))
        return _Driver(partial(webcam.read_frames, int(address), options), devices.TIMEOUT)
    # Imported lazily, because the TLS and HTTP modules are slow to import.
    from storefront.io import streams
    from storefront.io.tls import TrustStore

    timeout = streams.PLAYLIST_TIMEOUT if address.lower().startswith("http") else devices.TIMEOUT
    url = add_password(address, name, options.password_file)
    return _Driver(partial(streams.read_frames, url, TrustStore(options.trust)), timeout)
