"""Options and types shared by camera drivers. A driver opens a device, yields frames and raises on error."""

from collections.abc import Generator
from dataclasses import dataclass
from os import PathLike

from storefront.arrays import Image
from storefront.errors import UsageError

TIMEOUT = 5.0  # seconds without a new frame

FrameGenerator = Generator[tuple[Image, float]]
"""Yields each BGR image with its timestamp, in seconds on the device's clock."""


@dataclass(frozen=True)
class CameraOptions:
    """Capture settings of a `Camera`. Invalid values raise `UsageError`."""

    size: tuple[int, int] = (640, 480)
    """The `(width, height)` to request from a webcam or a Pi camera."""
    rotate: int = 0
    """Clockwise rotation in degrees, a multiple of 90. It does not apply to browser cameras."""
    max_fps: float | None = None
    """Frames in excess of this rate are dropped."""
    focus: float | None = None
    """Focus distance of a Pi camera in metres, or `inf`. None selects continuous autofocus, if supported."""
    max_exposure: float | None = None
    """Maximum exposure time of a Pi camera, in milliseconds."""
    trust: tuple[str | PathLike[str], ...] = ()
    """Certificates to accept in addition to the system's CAs, as file paths or SHA-256 fingerprints."""
    password_file: str | PathLike[str] | None = None
    """The password for URLs that have only a user name: a file, or a directory with one per camera name."""

    def __post_init__(self) -> None:
        if self.rotate % 90:
            raise UsageError(f"`rotate` must be a multiple of 90 degrees; got {self.rotate}.")
        for name in ("max_fps", "focus", "max_exposure"):
            value = getattr(self, name)
            if value is not None and not value > 0:  # Also rejects NaN.
                raise UsageError(f"`{name}` must be greater than 0; got {value}.")
        if not all(side > 0 for side in self.size):
            raise UsageError(f"The width and height in `size` must be greater than 0; got {self.size}.")
