"""Concurrent processing of cameras, with a thread and a tracker for each and a shared recognizer."""

import math
import queue
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from time import monotonic, perf_counter

from storefront.errors import ErrorHandler, StorefrontError
from storefront.io.cameras import Camera, LiveFrame, deduplicate_names
from storefront.recognizer import Recognizer
from storefront.runner.steps import Step, create_record
from storefront.runtime.thread_pool import get_cpu_count, run_single_threaded
from storefront.tracking.tracker import Tracker, TrackerUpdate

POLL_INTERVAL = 0.1  # seconds; on Windows, Ctrl-C does not interrupt a blocking wait


def process_cameras(
    cameras: list[Camera],
    recognizer: Recognizer,
    sighting_ids: Iterator[int],
    end: float,
    stop: threading.Event,
    on_error: ErrorHandler,
) -> Iterator[Step]:
    """Yield the steps of `cameras` until all have closed or reached `end` seconds, or `stop` is set.

    Each device that attaches to a browser camera is processed as a separate source. New sightings take their
    IDs from `sighting_ids`. A camera's `StorefrontError` is passed to `on_error`.
    """
    # A `Camera` in the queue signals that its worker thread has finished.
    results: queue.Queue[Step | Exception | Camera] = queue.Queue(2 * len(cameras))
    active_cameras: set[Camera] = set()
    cancelled = threading.Event()
    thread_count = recognizer.thread_pool.thread_count
    # This semaphore makes a tracking-only frame wait for a search, so it is used only to enforce `threads`.
    concurrency_limit = threading.Semaphore(thread_count) if thread_count < get_cpu_count() else nullcontext()
    # More than `thread_count` concurrent searches would delay every search and the frames after it.
    search_slots = threading.Semaphore(thread_count)

    def update_tracker(tracker: Tracker, frame: LiveFrame) -> TrackerUpdate:
        with concurrency_limit, run_single_threaded(len(active_cameras) > thread_count):
            has_slot = search_slots.acquire(blocking=False)
            try:
                return tracker.update(frame.image, frame.time, busy=not has_slot)
            finally:
                if has_slot:
                    search_slots.release()

    def process_camera(camera: Camera) -> None:
        tracker, last_frame_time = Tracker(recognizer, camera.name, sighting_ids), monotonic()
        min_frame_period = 1 / (camera.options.max_fps or math.inf)
        idle_timeout = 2 * max(recognizer.settings.tracking.leave_timeout, min_frame_period)
        try:
            while not (camera.is_closed or stop.is_set() or cancelled.is_set()):
                if (frame := camera.read()) is None:
                    is_idle = monotonic() - last_frame_time > idle_timeout
                    if (is_idle or camera.is_vacant) and (leave_events := tracker.close()):
                        results.put(Step(None, leave_events))
                    continue
                if frame.time >= end:
                    break
                start_time = perf_counter()
                detections, events = update_tracker(tracker, frame)
                record = create_record(
                    start_time, camera.name, detections, frame.index, frame.time, image=frame.image
                )
                results.put(Step(record, events, frame.image, tracker.pipeline_result, frame.capture_time))
                last_frame_time = monotonic()
        except Exception as error:
            results.put(error)
        finally:
            results.put(Step(None, tracker.close()))
            camera.close()
            results.put(camera)

    def start_workers(candidate_cameras: list[Camera]) -> None:
        for camera in candidate_cameras:
            if camera not in active_cameras:
                active_cameras.add(camera)
                threading.Thread(target=process_camera, args=(camera,), daemon=True).start()

    def poll_result() -> Step | Exception | None:
        try:
            result = results.get(timeout=POLL_INTERVAL)
        except queue.Empty:
            return None
        if isinstance(result, Camera):
            active_cameras.remove(result)
            return None
        return result

    try:
        deduplicate_names(cameras)
        start_workers(cameras)
        while active_cameras:
            start_workers([child for camera in cameras for child in camera.child_cameras])
            result = poll_result()
            if isinstance(result, StorefrontError):
                on_error(result)
            elif isinstance(result, Exception):
                raise result
            elif result:
                yield result
    finally:
        cancelled.set()
        while active_cameras:
            poll_result()
