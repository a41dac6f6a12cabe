"""Playback sources: one for each video, and one slideshow for all still images."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from storefront.errors import ErrorHandler
from storefront.io import video
from storefront.io.file_discovery import format_path
from storefront.io.file_types import detect_file_type
from storefront.records import ignore_progress
from storefront.runner.steps import Step

SEEK_TOLERANCE = 1e-3  # seconds; a record's time is rounded, so it can exceed the frame's exact time

RunFunction = Callable[..., Generator[Step]]
"""`storefront.run` with the recognizer and the options already bound."""
PositionedSteps = Generator[tuple[float, Step]]
"""Yields each step with its playback position."""


@dataclass(frozen=True)
class VideoSource:
    """The interval [`start`, `end`) of a video or an animation. Positions are in seconds."""

    run_function: RunFunction
    path: Path
    start: float
    end: float

    @property
    def name(self) -> str:
        return format_path(self.path)

    def get_last_position(self) -> float:
        """Return the duration, limited to `end`, or `start` if the file declares no duration."""
        return max(self.start, min(self.end, video.read_duration(self.path) or 0.0))

    def iter_steps(self, position: float, stop: Event, on_error: ErrorHandler) -> PositionedSteps:
        """Yield `(position, step)` from `position` on, until the video ends or `stop` is set."""
        start = max(self.start, position - SEEK_TOLERANCE)
        for step in self.run_function(
            [self.path], start=start, end=self.end, stop=stop, progress=ignore_progress, on_error=on_error
        ):
            if step.record and step.record.time is not None:
                position = step.record.time
            yield position, step


@dataclass(frozen=True)
class SlideshowSource:
    """A sequence of still images. A position is an index into `paths`, shared by all pages of a file."""

    run_function: RunFunction
    paths: list[Path]
    start: float = 0.0

    @property
    def name(self) -> str:
        return format_path(self.paths[0]) if len(self.paths) == 1 else "Pictures"

    def get_last_position(self) -> float:
        """Return the index of the last file."""
        return len(self.paths) - 1.0

    def iter_steps(self, position: float, stop: Event, on_error: ErrorHandler) -> PositionedSteps:
        """Yield `(position, step)` from `position` on, until the last file or until `stop` is set."""
        paths = self.paths[round(position) :]
        name_to_index = {format_path(path): index for index, path in enumerate(paths, round(position))}
        for step in self.run_function(paths, stop=stop, progress=ignore_progress, on_error=on_error):
            if step.record:
                position = name_to_index[step.record.source]
            yield position, step


PlaybackSource = VideoSource | SlideshowSource


def create_playback_sources(
    paths: list[Path], run_function: RunFunction, start: float, end: float
) -> list[PlaybackSource]:
    """Return a slideshow of the still images in `paths`, if any, followed by a source for each video."""
    image_paths: list[Path] = []
    sources: list[PlaybackSource] = []
    for path in paths:
        if detect_file_type(path) in ("video", "animation"):
            sources.append(VideoSource(run_function, path, start, end))
        else:
            image_paths.append(path)
    if image_paths:
        sources.insert(0, SlideshowSource(run_function, image_paths))
    return sources
