"""Conversion between a `StreetMap` and an RFC 7946 feature collection, which orders `[lon, lat]`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from storefront.arrays import Array
from storefront.config.settings import AnyPath
from storefront.errors import StorefrontError, describe_error
from storefront.geo import geodesy
from storefront.geo.geodesy import Position
from storefront.geo.street_map import Place, StreetMap
from storefront.records import format_timestamp

MAX_FILE_SIZE = 200_000_000  # bytes
OUTLINE_SPACING, MAX_OUTLINE_POINTS = (
    5.0,
    200,
)  # meters between the points of `Place.outline`, and their count
# An OpenStreetMap element with a name is a shop if it has one of these keys, or is not a street or an area.
_SHOP_KEYS = frozenset({"shop", "amenity", "brand", "craft", "office", "healthcare", "tourism", "leisure"})
_NON_SHOP_KEYS = frozenset(
    {"highway", "railway", "waterway", "boundary", "place", "landuse", "natural", "route"}
)
_SHOP_PROPERTIES = (
    *("text", "accuracy_m", "at_camera", "seen_from", "score", "sightings"),
    *("source", "time", "time_of_day", "info", "alternatives"),
)


def to_geojson(street_map: StreetMap) -> dict[str, Any]:
    """Return a feature collection with a `Point` for each shop and a `LineString` for each route polyline.

    The map's other fields are in the foreign member `survey`, so that every `Point` is a shop.
    """
    points = [
        _create_feature("Point", [shop.lon, shop.lat], **_serialize_shop(shop)) for shop in street_map.places
    ]
    line_strings = [
        _create_feature("LineString", [[lon, lat] for lat, lon in polyline], kind="route")
        for polyline in street_map.route
    ]
    survey = {
        "viewpoints": [[lon, lat] for lat, lon in street_map.viewpoints],
        "unlisted": street_map.unlisted,
        "brands": street_map.brands,
    }
    return {"type": "FeatureCollection", "features": points + line_strings, "survey": survey}


def _serialize_shop(shop: Place) -> dict[str, Any]:
    properties = {name: value for name in _SHOP_PROPERTIES if (value := getattr(shop, name)) is not None}
    if shop.seen_from:
        properties["seen_from"] = list(shop.seen_from[::-1])
    if shop.time_of_day:
        properties["time_of_day"] = format_timestamp(shop.time_of_day)
    return {"kind": "shop", "brand": shop.brand} | properties


def _create_feature(geometry_type: str, coordinates: list[Any], **properties: Any) -> dict[str, Any]:
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def read_geojson(path: AnyPath) -> StreetMap:
    """Return the map in a file that `run --geojson` wrote, or in an Overpass export of OpenStreetMap's shops.

    A GIS may have saved the file again. Raise `StorefrontError` if `path` is unreadable or invalid.
    """
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_SIZE + 1)
        if len(content) > MAX_FILE_SIZE:
            raise StorefrontError(
                f"{path}: is larger than {MAX_FILE_SIZE // 10**6} MB. Export a smaller area."
            )
        return _parse_collection(json.loads(content))
    except OSError as error:
        raise StorefrontError(f"{path}: {describe_error(error)}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else describe_error(error)
        raise StorefrontError(
            f"{path}: not a GeoJSON feature collection ({reason}). "
            "Create one with storefront run --geojson, or in Overpass Turbo with Export, GeoJSON."
        ) from None


def _parse_collection(collection: dict[str, Any]) -> StreetMap:
    shops, route, survey = list[Place](), list[list[Position]](), collection.get("survey") or {}
    viewpoints = list(map(_parse_position, survey.get("viewpoints", ())))
    for feature in collection["features"]:
        geometry, properties = feature["geometry"] or {}, feature.get("properties") or {}
        osm_id = _parse_osm_id(feature, properties)
        has_osm_tags = "kind" not in properties and ("name" in properties or "tags" in properties)
        if osm_id or (has_osm_tags and "LineString" not in geometry.get("type", "")):
            shops += _parse_osm_shop(geometry, properties, osm_id)
        elif geometry.get("type") == "Point":
            shops += _parse_surveyed_shop(geometry, properties)
        elif geometry.get("type") in ("LineString", "MultiLineString"):
            for polyline in _parse_paths(geometry):
                if len(set(polyline)) > 1:
                    route.append(polyline)
                else:  # the first release wrote a lone photo's position twice
                    viewpoints += polyline[:1]
    if not survey:  # a GIS drops foreign members
        viewpoints += [shop.seen_from for shop in shops if shop.at_camera and shop.seen_from]
    brands, unlisted = survey.get("brands"), survey.get("unlisted")
    return StreetMap(shops, route, viewpoints, None if brands is None else list(map(str, brands)), unlisted)


def _parse_surveyed_shop(geometry: dict[str, Any], properties: dict[str, Any]) -> list[Place]:
    """Return a shop if the point has a `brand` or a `text` property."""
    brand, text = (str(properties[name]) if properties.get(name) else None for name in ("brand", "text"))
    if not (brand or text):
        return []
    lat, lon = _parse_position(geometry["coordinates"])
    accuracy, seen_from, info, alternatives = map(
        properties.get, ("accuracy_m", "seen_from", "info", "alternatives")
    )
    shop = Place(
        brand=brand,
        text=None if brand else text,
        lat=lat,
        lon=lon,
        accuracy_m=None if accuracy is None else float(accuracy),
        at_camera=bool(properties.get("at_camera")),
        seen_from=_parse_position(seen_from) if isinstance(seen_from, list) else None,
        info=info if isinstance(info, dict) else None,
        alternatives=tuple(map(str, alternatives)) if isinstance(alternatives, list) else None,
    )
    return [shop]


def _parse_osm_id(feature: dict[str, Any], properties: dict[str, Any]) -> str | None:
    """Overpass Turbo writes `node/123` as the feature's `id` and as the property `@id`."""
    osm_id = str(properties.get("@id") or feature.get("id") or properties.get("id"))
    return osm_id if osm_id.startswith(("node/", "way/", "relation/")) else None


def _parse_osm_shop(geometry: dict[str, Any], properties: dict[str, Any], osm_id: str | None) -> list[Place]:
    """Return a shop if the element has a name or a brand. Its tags are `properties`, or nested in them."""
    tags = properties["tags"] if isinstance(properties.get("tags"), dict) else properties
    brand, name = (str(tags[key]) if tags.get(key) else None for key in ("brand", "name"))
    paths = [path for path in _parse_paths(geometry) if path]
    if not ((brand or name) and paths) or (
        _SHOP_KEYS.isdisjoint(tags) and not _NON_SHOP_KEYS.isdisjoint(tags)
    ):
        return []
    origin = paths[0][0]
    outline = np.concatenate(
        [_resample_path(geodesy.compute_offset(origin, np.array(path))) for path in paths]
    )
    lat, lon = geodesy.apply_offset(origin, outline.mean(0))
    shop = Place(
        brand=brand,
        text=None if brand else name,
        lat=round(lat, 7),
        lon=round(lon, 7),
        info={"tags": {key: value for key, value in tags.items() if not key.startswith("@")}},
        osm_id=osm_id,
        outline=tuple(geodesy.apply_offset(origin, point) for point in outline) if len(outline) > 1 else (),
    )
    return [shop]


def _resample_path(points: Array) -> Array:
    """Return `(m, 2)` evenly spaced points along the polyline of `(n, 2)` `points`, in meters."""
    if len(points) == 1:
        return points
    arc_lengths = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    point_count = min(int(arc_lengths[-1] / OUTLINE_SPACING) + 4, MAX_OUTLINE_POINTS)
    samples = np.linspace(0, arc_lengths[-1], point_count, endpoint=False)
    return np.stack([np.interp(samples, arc_lengths, column) for column in points.T], 1)


def _parse_paths(geometry: dict[str, Any]) -> list[list[Position]]:
    """Return the lines or the outer rings of `geometry`. A point is a path of length 1."""
    coordinates = geometry.get("coordinates", [])
    match geometry.get("type"):
        case "Point":
            paths = [[coordinates]]
        case "LineString":
            paths = [coordinates]
        case "MultiLineString":
            paths = coordinates
        case "Polygon":
            paths = coordinates[:1]
        case "MultiPolygon":
            paths = [ring for polygon in coordinates for ring in polygon[:1]]
        case _:
            paths = []
    return [list(map(_parse_position, path)) for path in paths]


def _parse_position(coordinates: list[Any]) -> Position:
    lon, lat = map(float, coordinates[:2])
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise ValueError(f"the coordinates [{lon:g}, {lat:g}] are not a longitude and a latitude")
    return lat, lon
