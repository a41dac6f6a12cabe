"""A spatial hash of positions, which works at any latitude and across the antimeridian."""

import itertools
import math
from collections import defaultdict

from storefront.geo import geodesy
from storefront.geo.geodesy import Position

EARTH_RADIUS = math.degrees(geodesy.METERS_PER_DEGREE)  # meters

_Point = tuple[float, float, float]
"""Earth-centered Cartesian coordinates in meters."""


class SpatialIndex:
    """Finds the keys that have a position within `radius` meters. A key may have several positions."""

    def __init__(self, radius: float) -> None:
        self._radius = radius
        # The cells are cubes of twice the radius, so a query intersects at most 8.
        self._cells: dict[tuple[int, ...], list[tuple[int, _Point]]] = defaultdict(list)

    def add(self, key: int, position: Position) -> None:
        point = _to_point(position)
        self._cells[tuple(map(self._to_cell, point))].append((key, point))

    def find_neighbors(self, position: Position) -> dict[int, float]:
        """Return the meters from `position` to the nearest position of each key within the radius."""
        point, radius, distances = _to_point(position), self._radius, dict[int, float]()
        axes = ({self._to_cell(value - radius), self._to_cell(value + radius)} for value in point)
        for cell in itertools.product(*axes):
            for key, other_point in self._cells.get(cell, ()):
                distance = math.dist(point, other_point)
                if distance <= distances.get(key, radius):
                    distances[key] = distance
        return distances

    def _to_cell(self, coordinate: float) -> int:
        return math.floor(coordinate / (2 * self._radius))


def _to_point(position: Position) -> _Point:
    lat, lon = map(math.radians, position)
    parallel_radius = EARTH_RADIUS * math.cos(lat)
    return parallel_radius * math.cos(lon), parallel_radius * math.sin(lon), EARTH_RADIUS * math.sin(lat)
