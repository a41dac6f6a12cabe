"""Collection of the signs in many images and videos."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from storefront.arrays import Image
from storefront.config.settings import AnyPath, ConfigOverrides
from storefront.discovery.sign_extraction import SignObservation, extract_signs
from storefront.errors import ErrorHandler, StorefrontError, UsageError
from storefront.io.cameras import is_live
from storefront.io.file_discovery import format_path
from storefront.io.file_types import detect_file_type
from storefront.recognizer import Recognizer
from storefront.records import ProgressCallback
from storefront.runner.cluster import process_file
from storefront.runner.file_steps import read_frames
from storefront.runner.run import list_source_files
from storefront.runtime.thread_pool import ThreadPool

SAMPLE_INTERVAL = 0.5  # seconds between the processed frames of a video

_SampledFrame = tuple[Image, str, float | None]
"""The image, its source name, and its time in a video."""


def collect_signs(
    sources: list[AnyPath],
    recognizer: Recognizer | None,
    pool: ThreadPool,
    progress: ProgressCallback,
    on_error: ErrorHandler,
) -> list[SignObservation]:
    """Return the signs in `sources`, in order. Those that `recognizer` detects have `is_enrolled` set."""
    if any(map(is_live, sources)):
        raise UsageError("discover takes images and videos, not cameras or streams. Record a video first.")
    paths, settings = list_source_files(sources, on_error), ConfigOverrides().resolve_settings().frame
    if not paths:
        raise StorefrontError("The sources contain no image or video.")

    def iter_frames() -> Iterator[_SampledFrame]:
        for done_count, path in enumerate(paths, 1):
            for result in process_file(_sample_frames, path, format_path(path)):
                if isinstance(result, StorefrontError):
                    on_error(result)
                else:
                    yield result
            progress(done_count, len(paths))

    def process_frame(frame: _SampledFrame) -> list[SignObservation]:
        image, source, time = frame
        detections = recognizer.recognize(image) if recognizer else []
        return extract_signs(image, source, time, settings, [np.array(item.quad) for item in detections])

    return [sign for signs in pool.map_lazily(process_frame, iter_frames()) for sign in signs]


def _sample_frames(path: Path, name: str) -> Iterator[_SampledFrame]:
    """Yield every page of a still image, or one frame per SAMPLE_INTERVAL of a video or an animation."""
    file_type, next_time = detect_file_type(path), 0.0
    for frame in read_frames(path, file_type, name, 0, math.inf, 1):
        if file_type not in ("video", "animation"):
            yield frame.image, name, None
        elif frame.time >= next_time:
            next_time = frame.time + SAMPLE_INTERVAL
            yield frame.image, name, frame.time
