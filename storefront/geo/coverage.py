"""What a run could have found: the names that it searched for, and the positions that it passed."""

import itertools
import math
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from storefront.geo import geodesy
from storefront.geo.geodesy import Position
from storefront.geo.shop_names import normalize_name
from storefront.geo.spatial_index import SpatialIndex
from storefront.geo.street_map import Place, StreetMap

# All in meters.
MAX_ROUTE_DISTANCE = 25.0  # a route that passes at a greater distance is in another street
MAX_ENDPOINT_DISTANCE = 5.0  # applies instead if the route's nearest point is its start or its end
MAX_VIEWPOINT_DISTANCE = 20.0  # applies to a lone photo
INDEX_SPACING = 25.0  # between the indexed points of a segment
MAX_SEGMENT_LENGTH = 5000.0  # a longer segment is a jump, and covers nothing

MAX_SEGMENT_COUNT = 2  # of each polyline are measured exactly: those that meet at its nearest indexed point


class _Segment(NamedTuple):
    start: Position
    end: Position
    polyline_index: int
    meters_before: float
    meters_after: float
    """The lengths of the polyline before `start` and after `end`."""


class MapCoverage:
    """Tests whether the run that produced `street_map` could have found a shop of another map."""

    def __init__(self, street_map: StreetMap) -> None:
        self._map = street_map
        self._brands = None if street_map.brands is None else set(map(normalize_name, street_map.brands))
        self.has_route = bool(street_map.route or street_map.viewpoints)

    def includes_name(self, shop: Place, may_be_unlisted: bool = False) -> bool:
        """Return True if the run searched for `shop`, or if the map does not state what it searched for.

        With `may_be_unlisted`, a search for unlisted shops counts for a brand too.
        """
        if self._brands is not None and not self._brands.isdisjoint(map(normalize_name, shop.names)):
            return True
        if shop.brand is None:
            return self._map.unlisted is not False
        return self._brands is None or (may_be_unlisted and bool(self._map.unlisted))

    def includes_position(self, shop: Place) -> bool:
        """Return True if the camera passed `shop.seen_from`, or else the shop itself."""
        if shop.seen_from:
            return self._passes_position(shop.seen_from)
        return any(map(self._passes_position, (shop.position, *shop.outline)))

    def _passes_position(self, position: Position) -> bool:
        segments, index = self._indexed_segments
        distances = index.find_neighbors(position)
        nearest_by_polyline: dict[int, list[_Segment]] = defaultdict(list)
        for key in sorted(distances, key=distances.__getitem__):
            nearest_by_polyline[segments[key].polyline_index].append(segments[key])
        for nearest_segments in nearest_by_polyline.values():
            distance, max_distance = min(
                _measure_distance(position, segment) for segment in nearest_segments[:MAX_SEGMENT_COUNT]
            )
            if distance <= max_distance:
                return True
        return False

    @cached_property
    def _indexed_segments(self) -> tuple[list[_Segment], SpatialIndex]:
        """A viewpoint is a segment of length 0."""
        segments, index = list[_Segment](), SpatialIndex(MAX_ROUTE_DISTANCE + INDEX_SPACING / 2)
        polylines = [*self._map.route, *([viewpoint, viewpoint] for viewpoint in self._map.viewpoints)]
        for polyline_index, polyline in enumerate(polylines):
            offsets = geodesy.compute_offset(np.array(polyline[:-1]), np.array(polyline[1:]))
            lengths = np.linalg.norm(offsets, axis=1).tolist()
            total_length, meters_before = sum(lengths), 0.0
            for (start, end), offset, length in zip(
                itertools.pairwise(polyline), offsets, lengths, strict=True
            ):
                step_count = math.ceil(length / INDEX_SPACING) if length <= MAX_SEGMENT_LENGTH else 0
                inner_points = (
                    geodesy.apply_offset(start, offset * i / step_count) for i in range(1, step_count)
                )
                for point in (start, *inner_points, end):
                    index.add(len(segments), point)
                meters_after = total_length - meters_before - length
                segments.append(_Segment(start, end, polyline_index, meters_before, meters_after))
                meters_before += length
        return segments, index


def _measure_distance(position: Position, segment: _Segment) -> tuple[float, float]:
    """Return the meters from `position` to `segment`, and the maximum at which the camera passed it."""
    (x, y), (end_x, end_y) = geodesy.compute_offset(position, np.array([segment.start, segment.end])).tolist()
    dx, dy = end_x - x, end_y - y
    length = math.hypot(dx, dy)
    fraction = min(max(-(x * dx + y * dy) / max(length**2, 1e-9), 0), 1)  # of the nearest point
    is_interior = (
        min(segment.meters_before + fraction * length, segment.meters_after + (1 - fraction) * length) > 1
    )
    is_viewpoint = segment.meters_before + length + segment.meters_after == 0
    max_distance = MAX_ROUTE_DISTANCE if is_interior else MAX_ENDPOINT_DISTANCE
    return math.hypot(
        x + fraction * dx, y + fraction * dy
    ), MAX_VIEWPOINT_DISTANCE if is_viewpoint else max_distance
