"""Lay out the run report's map from positions alone. Its scripts add zoom, label placement and tiles."""

import re
from dataclasses import dataclass

import numpy as np

from storefront.arrays import Array
from storefront.errors import UsageError
from storefront.geo import geodesy
from storefront.geo.geodesy import Position
from storefront.geo.street_map import Place, StreetMap

MIN_EXTENT_METERS = 120.0  # so that the map of a single photo shows its surroundings
MARGIN_FACTOR = 1.25
VIEW_BOX_SIZE = 1000  # side of the SVG view box in which the route is drawn


@dataclass(frozen=True)
class Marker:
    """A shop on the map. `x` and `y` are fractions of the map square's side."""

    label: str
    is_unlisted: bool
    x: float
    y: float
    at_camera: bool
    tooltip: str
    anchor: str


@dataclass(frozen=True)
class MapLayout:
    """The map square. `left`, `top` and `side` are in Web Mercator coordinates, where the world is 1 wide."""

    left: float
    top: float
    side: float
    side_meters: float
    content_width: float
    content_height: float
    """The extent of the route and the shops, with margins, as fractions of `side`."""
    route_path: str
    viewpoints_path: str
    """SVG path data."""
    is_single_point: bool
    """True if the shops and the camera are all within a meter, as for a lone photo."""
    markers: list[Marker]
    view_box_size: int = VIEW_BOX_SIZE


def check_tile_url(url: str) -> None:
    """Raise `UsageError` unless `url` is an HTTP URL with placeholders for a tile's zoom, column and row."""
    if not re.match(r"https?://[^/\s{}@]+/", url) or not all(f"{{{name}}}" in url for name in "zxy"):
        raise UsageError(
            "The tile URL must start with http:// or https:// and a host name, and contain {z}, {x} and {y}, "
            "as in https://tiles.example.org/{z}/{x}/{y}.png."
        )


def list_positions(street_map: StreetMap) -> list[Position]:
    """Return the distinct positions of the camera and the shops."""
    route_positions = (position for polyline in street_map.route for position in polyline)
    shop_positions = (shop.position for shop in street_map.places)
    return list(dict.fromkeys([*route_positions, *street_map.viewpoints, *shop_positions]))


def compute_map_layout(street_map: StreetMap, anchors: list[str]) -> MapLayout:
    """Fit a square around `street_map`, which must have a position. `anchors` has each shop's link target."""
    positions = list_positions(street_map)
    lat, lon = positions[0]
    points = _project_to_mercator(np.array(positions), lon)
    world_width_meters = 360 * geodesy.METERS_PER_DEGREE * np.cos(np.radians(lat))
    extent = np.maximum(np.ptp(points, axis=0) * MARGIN_FACTOR, MIN_EXTENT_METERS / world_width_meters)
    side = extent.max()
    top_left = (points.min(0) + points.max(0) - side) / 2

    def project_to_square(positions: list[Position]) -> list[list[float]]:
        return ((_project_to_mercator(np.array(positions).reshape(-1, 2), lon) - top_left) / side).tolist()

    def format_path(polylines: list[list[Position]]) -> str:
        return "".join(
            "M" + "L".join(f"{x * VIEW_BOX_SIZE:.3f} {y * VIEW_BOX_SIZE:.3f}" for x, y in polyline)
            for polyline in map(project_to_square, polylines)
        )

    shop_points = project_to_square([shop.position for shop in street_map.places])
    return MapLayout(
        left=float(top_left[0]),
        top=float(top_left[1]),
        side=float(side),
        side_meters=float(side * world_width_meters),
        content_width=float(extent[0] / side),
        content_height=float(extent[1] / side),
        route_path=format_path(street_map.route),
        viewpoints_path=format_path([[viewpoint, viewpoint] for viewpoint in street_map.viewpoints]),
        is_single_point=bool(np.ptp(points, axis=0).max() * world_width_meters < 1),
        markers=list(map(_create_marker, street_map.places, shop_points, anchors)),
    )


def _create_marker(shop: Place, point: list[float], anchor: str) -> Marker:
    x, y = point
    accuracy = "at the camera" if shop.at_camera else f"within about {shop.accuracy_m:.0f} m"
    tooltip = f"{shop.label}: {shop.lat:.6f}, {shop.lon:.6f}, {accuracy}"
    return Marker(shop.label, shop.brand is None, x, y, shop.at_camera, tooltip, anchor)


def _project_to_mercator(positions: Array, reference_lon: float) -> Array:
    """Convert `(n, 2)` latitudes and longitudes to `(n, 2)` Web Mercator x and y, from 0 to 1.

    Longitudes are unwrapped around `reference_lon`, so x is continuous across the 180th meridian.
    """
    latitudes, longitudes = positions.T
    lat = np.radians(latitudes.clip(-85, 85))
    lon = reference_lon + geodesy.wrap_angle(longitudes - reference_lon)
    return np.stack([lon / 360 + 0.5, 0.5 - np.arcsinh(np.tan(lat)) / (2 * np.pi)], 1)
