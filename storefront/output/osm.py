"""Export a map as OSM XML: new nodes that a person reviews in JOSM."""

from xml.etree import ElementTree

from storefront.config.settings import AnyPath
from storefront.escaping import escape_control_characters
from storefront.geo.street_map import Place, StreetMap
from storefront.output.overwrite_check import add_xml_checksum
from storefront.output.text_files import write_document

MAX_TAG_LENGTH = 255  # characters of a key or a value; the limit of OpenStreetMap's API
_NONCHARACTERS = dict.fromkeys((0xFFFE, 0xFFFF))  # XML cannot contain them


def write_osm(path: AnyPath, street_map: StreetMap) -> None:
    """Write a node for each shop of `street_map` to `path`, with its brand's tags, or else its `name` alone.

    Negative ids mark the nodes as new, and `upload="false"` makes JOSM warn before it uploads the layer.
    """
    root = ElementTree.Element("osm", version="0.6", generator="Storefront", upload="false")
    for number, shop in enumerate(street_map.places, 1):
        node = ElementTree.SubElement(
            root, "node", id=str(-number), visible="true", lat=f"{shop.lat:.7f}", lon=f"{shop.lon:.7f}"
        )
        for key, value in _build_tags(shop).items():
            ElementTree.SubElement(node, "tag", k=key, v=value)
    ElementTree.indent(root)
    write_document(path, add_xml_checksum(ElementTree.tostring(root, "UTF-8", xml_declaration=True) + b"\n"))


def _build_tags(shop: Place) -> dict[str, str]:
    tags = {"name": shop.label} | shop.tags
    pairs = ((_sanitize_text(key), _sanitize_text(value)) for key, value in tags.items())
    return {key: value for key, value in pairs if key and value}


def _sanitize_text(text: str) -> str:
    return escape_control_characters(" ".join(text.split())).translate(_NONCHARACTERS)[:MAX_TAG_LENGTH]
