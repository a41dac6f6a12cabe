"""Reading of a photo's XMP properties."""

import re
from collections import defaultdict

EXIF_NAMESPACE = "http://ns.adobe.com/exif/1.0/"
PANORAMA_NAMESPACE = "http://ns.google.com/photos/1.0/panorama/"
DJI_NAMESPACE = "http://www.dji.com/drone-dji/1.0/"
_CONVENTIONAL_PREFIXES = {"exif": EXIF_NAMESPACE, "GPano": PANORAMA_NAMESPACE, "drone-dji": DJI_NAMESPACE}
# Cameras write packets that are not well-formed XML, so the simple properties are matched as text.
_PROPERTY_PATTERN = re.compile(
    r"""[\s<]([\w.-]{1,40}):([\w.-]{1,60})(?:\s{0,9}=\s{0,9}["']([^"'<]{0,200})|>([^<]{1,200}))"""
)


def parse_properties(packet: bytes | str) -> dict[str, dict[str, str]]:
    """Return the simple properties, which are attributes or elements, by namespace and local name."""
    text = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
    matches = _PROPERTY_PATTERN.findall(text)
    namespaces = _CONVENTIONAL_PREFIXES | {name: uri for prefix, name, uri, _ in matches if prefix == "xmlns"}
    properties: dict[str, dict[str, str]] = defaultdict(dict)
    for prefix, name, attribute_value, element_value in matches:
        properties[namespaces.get(prefix, prefix)][name] = (attribute_value or element_value).strip()
    return properties
