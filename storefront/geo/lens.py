"""Conversion of image points to view angles."""

import math
from dataclasses import dataclass
from typing import Literal

MAX_PINHOLE_FOV = 110.0  # degrees; a wider lens of unknown projection is a fisheye
MAX_FISHEYE_FOV = 200.0  # degrees; a wider image is a panorama

Projection = Literal["pinhole", "fisheye", "panorama"]
"""A fisheye is equidistant: the angle from the axis is linear in the radius. A panorama's is linear in x."""


@dataclass(frozen=True)
class Lens:
    """A projection whose field of view is `fov` degrees along `axis`. Sizes are `(width, height)`."""

    fov: float
    axis: Literal["width", "long_side", "diagonal"] = "width"
    projection: Projection = "pinhole"

    def compute_horizontal_fov(self, size: tuple[int, int]) -> float:
        """Return the degrees across the width of an upright image of `size`."""
        return 2 * self.compute_view_angle((size[0], size[1] / 2), size)

    def compute_view_angle(self, point: tuple[float, float], size: tuple[int, int]) -> float:
        """Return the horizontal degrees from the image center to the pixel `point`, positive to the right."""
        length = {"width": size[0], "long_side": max(size), "diagonal": math.hypot(*size)}[self.axis]
        x, y = (point[0] - size[0] / 2) / length, (point[1] - size[1] / 2) / length
        if self.projection == "panorama":
            return x * self.fov
        if self.projection == "pinhole":
            return math.degrees(math.atan(2 * x * math.tan(math.radians(self.fov / 2))))
        radius = math.hypot(x, y)
        off_axis_angle = radius * math.radians(self.fov)
        return math.degrees(math.atan2(math.sin(off_axis_angle) * x, math.cos(off_axis_angle) * radius))

    def with_horizontal_fov(self, fov: float) -> "Lens":
        """Return a lens that is `fov` degrees wide, with this projection if it can cover that angle."""
        if fov > MAX_FISHEYE_FOV:
            return Lens(fov, projection="panorama")
        return Lens(fov, projection="fisheye" if fov > MAX_PINHOLE_FOV else self.projection)


DEFAULT_LENS = Lens(70.0, "long_side")  # about that of a phone's main camera
