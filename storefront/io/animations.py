"""Decoding of animated GIF, WebP, PNG and AVIF files as video frames."""

import math
from collections.abc import Iterator
from pathlib import Path

import PIL.ImageSequence

from storefront.io import images
from storefront.io.decoding import TIME_TOLERANCE, VideoFrame
from storefront.io.video import check_start_time


def read_animation(
    source: Path | bytes, name: str, start: float = 0, end: float = math.inf
) -> Iterator[VideoFrame]:
    """Yield the frames of `source` with a time in [`start`, `end`) seconds. Errors refer to it as `name`."""
    elapsed_ms, time = 0.0, 0.0
    with images.open_image(source, name) as pil_image:
        for index, frame in enumerate(PIL.ImageSequence.Iterator(pil_image)):
            if (time := elapsed_ms / 1000) >= end:
                return
            frame.load()  # The duration of a WebP frame is available only after loading.
            if time >= start - TIME_TOLERANCE:
                yield VideoFrame(images.as_image(frame), index, time)
            duration_ms = frame.info.get("duration") or 0
            # Like browsers, treat a duration of 10 ms or less as 100 ms.
            elapsed_ms += duration_ms if duration_ms > 10 else 100
    check_start_time(name, start, time)
