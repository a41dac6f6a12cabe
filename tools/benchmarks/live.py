"""Replay, latency, cameras and memory: live.py DATA, a directory of suites."""

import logging
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np

import storefront
from storefront.arrays import Image
from storefront.io.video import read_video
from tools.benchmarks import metrics
from tools.benchmarks.harness import TEMP_DIRECTORY, measure_baseline_ms, run_command

FPS = 15
SECONDS = 8


def measure_cameras(recognizer: storefront.Recognizer, frame_sequences: list[list[Image]]) -> str:
    """Push each sequence to one camera in real time. Return the frame rate, latency and CPU load."""
    sources = [storefront.Camera("browser") for _ in frame_sequences]
    stop = threading.Event()
    counts = Counter[str]()
    delays = []

    def feed_cameras(start: float) -> None:
        for n in range(FPS * SECONDS):
            for k, (camera, images) in enumerate(zip(sources, frame_sequences, strict=True)):
                time.sleep(max(0, start + (n + k / len(frame_sequences)) / FPS - time.monotonic()))
                camera.push_frame(images[n])
        stop.set()

    for n, camera in enumerate(sources):
        camera.name = str(n)
    threading.Thread(target=feed_cameras, args=(time.monotonic() + 0.5,)).start()
    cpu = time.process_time()
    for step in storefront.run(sources, recognizer, stop=stop):
        if step.record:
            counts[step.record.source] += 1
            delays.append(time.monotonic() - step.capture_time)
    load = (time.process_time() - cpu) / SECONDS
    slowest, delay = min(counts.values()) / SECONDS, np.quantile(delays, 0.95) * 1e3
    return f"slowest {slowest:.1f} fps, 95th percentile {delay:.0f} ms, {load:.2f} cores"


def report_memory_growth(recognizer: storefront.Recognizer, images: list[Image]) -> None:
    tracker, resident = storefront.Tracker(recognizer), {}
    for n in range(1, 50_001):
        tracker.update(images[n % len(images)], n / 30)
        if n in (5000, 50_000):
            resident[n] = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf(
                "SC_PAGE_SIZE"
            ) - sum(image.nbytes for image in images)
    print(
        f"memory, excluding the frames: {resident[5000] / 1e6:.0f} MB at frame 5,000, "
        f"and {resident[50_000] / resident[5000] - 1:+.1%} at 50,000"
    )


def main() -> None:
    logging.disable(logging.WARNING)
    data, events = Path(sys.argv[1]), TEMP_DIRECTORY / "events.jsonl"
    images, baseline = (
        [frame.image for frame in read_video(data / "walk/walk.mp4")],
        measure_baseline_ms(data / "street"),
    )
    for preset, threads in (("balanced", []), ("fast", ["--threads", 1])):
        storefront.build_db(data / "street/logos", db := TEMP_DIRECTORY / preset, preset)
        usage = run_command("run", data / "walk/walk.mp4", "--db", db, "--events", events, *threads)
        print(
            preset,
            *threads,
            metrics.score_events(data / "walk", metrics.read_records(events)),
            usage,
            f"{len(images) / usage.seconds * baseline / 1e3:.1f}×",
        )
        storefront.build_db(data / "clips/logos", clips := TEMP_DIRECTORY / "clips", preset)
        for clip in sorted(data.glob("clips/*.avi")):
            leave_events = [
                event
                for step in storefront.run(clip, storefront.Recognizer(clips))
                for event in step.events
                if event.event == "leave"
            ]
            print(
                " ",
                clip.name,
                [(event.brand, round(event.since, 1), round(event.until, 1)) for event in leave_events],
            )
    usage = run_command("run", ride := data / "ride/ride.mp4", "--db", TEMP_DIRECTORY / "balanced")
    frames, baseline = sum(1 for _ in read_video(ride)), measure_baseline_ms(data / "headcam")
    print("ride", usage, f"{frames / usage.seconds * baseline / 1e3:.1f}× the baseline on headcam")
    recognizer = storefront.Recognizer(TEMP_DIRECTORY / "balanced")
    for count in (1, 8, 12):
        print(count, "cameras:", measure_cameras(recognizer, [images[n * 100 :: 2] for n in range(count)]))
    print("a still scene:", measure_cameras(recognizer, [[images[30]] * FPS * SECONDS]))
    if "--memory" in sys.argv:
        report_memory_growth(recognizer, images)


if __name__ == "__main__":
    main()
