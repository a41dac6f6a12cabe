"""Export a map as GeoJSON."""

from storefront.config.settings import AnyPath
from storefront.geo.geojson import to_geojson
from storefront.geo.street_map import StreetMap
from storefront.output.text_files import write_json


def write_geojson(path: AnyPath, street_map: StreetMap) -> None:
    """Write the shops and the route of `street_map` to `path` as a GeoJSON feature collection."""
    write_json(path, to_geojson(street_map))
