"""Distances and azimuths between nearby positions, in a local equirectangular approximation."""

from typing import Any

import numpy as np

from storefront.arrays import Array

Position = tuple[float, float]
"""`(lat, lon)` in degrees."""

METERS_PER_DEGREE = 111_195  # on a sphere of the Earth's mean radius


def wrap_angle(degrees: Any) -> Any:
    """Wrap an angle, or an array of angles, to [-180, 180) degrees."""
    return (degrees + 180) % 360 - 180


def is_valid_position(lat: float, lon: float) -> bool:
    """Return True if the coordinates are in range and not (0, 0), which receivers write without a fix."""
    return abs(lat) <= 90 and abs(lon) <= 180 and (lat, lon) != (0, 0)


def compute_offset(origin: Array | Position, target: Array | Position) -> Array:
    """Return the `(..., 2)` meters east and north from `origin` to `target`, both `(..., 2)` positions."""
    origin, target = np.asarray(origin), np.asarray(target)
    east = wrap_angle(target[..., 1] - origin[..., 1]) * np.cos(np.radians(origin[..., 0]))
    return np.stack([east, target[..., 0] - origin[..., 0]], -1) * METERS_PER_DEGREE


def apply_offset(origin: Position, offset: Array) -> Position:
    """Return the position at `offset`, `(east, north)` in meters, from `origin`."""
    east, north = offset / METERS_PER_DEGREE
    return float(origin[0] + north), float(wrap_angle(origin[1] + east / np.cos(np.radians(origin[0]))))


def compute_distance(origin: Array | Position, target: Array | Position) -> Any:
    """Return the distance in meters between `(..., 2)` positions."""
    return np.linalg.norm(compute_offset(origin, target), axis=-1)


def compute_azimuth(offset: Array) -> Any:
    """Return the azimuth, in [0, 360) degrees, of `(..., 2)` east and north offsets."""
    return np.degrees(np.arctan2(offset[..., 0], offset[..., 1])) % 360
