"""Parsing, validation and normalization of an SVG document for resvg."""

import base64
import gzip
import io
import re
from contextlib import suppress
from urllib.parse import unquote_to_bytes
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import PIL.Image

from storefront.io.svg_styles import NAMESPACE, resolve_styles, strip_namespace

MAX_DEPTH = 400  # nested elements; Python's recursion limit allows little more
_XLINK_NAMESPACE = "http://www.w3.org/1999/xlink"
_DATA_URI_PATTERN = re.compile(r"\s*data:(?:image|img)/[\w+.-]+((?:;[^,]*)?),")


class SvgNormalizer:
    """Rewrites a document, and the SVG documents that it embeds, so that resvg draws it as a browser does."""

    def __init__(self, max_pixels: int) -> None:
        """`max_pixels` limits the total size of the embedded raster images."""
        self.missing_urls: list[str] = []
        """The removed references to other files that affect the rendering."""
        self.invalid_colors: list[str] = []
        self.has_text = False
        self._max_pixels, self._pixel_count = max_pixels, 0

    def normalize_document(self, data: bytes) -> str:
        """Return the rewritten document. Raise `ValueError` or `ParseError` if `data` is unacceptable."""
        root = _parse_xml(data)
        if root.tag not in ("svg", f"{{{NAMESPACE}}}svg"):
            raise ValueError("it is XML or HTML, but not SVG. Download the image file itself")
        _check_depth(root)
        lacks_namespace = root.tag == "svg"  # as when it is copied from HTML
        for element in root.iter():
            if lacks_namespace and "{" not in element.tag:
                element.tag = f"{{{NAMESPACE}}}{element.tag}"
            self.has_text |= strip_namespace(element.tag) == "text"
            self._normalize_references(element)
        root, invalid_colors = resolve_styles(root)
        self.invalid_colors += invalid_colors
        return ElementTree.tostring(root, encoding="unicode")

    def _normalize_references(self, element: Element) -> None:
        """Delete external `href` attributes, which resvg would load, and check the embedded images."""
        for attribute, url in element.items():
            if strip_namespace(attribute) != "href" or url.strip().startswith("#"):
                continue
            if match := _DATA_URI_PATTERN.match(url):
                data = unquote_to_bytes(url[match.end() :])
                if document := self._normalize_embedded_image(data, "base64" in match[1].lower()):
                    element.set(attribute, f"data:image/svg+xml;base64,{base64.b64encode(document).decode()}")
            else:
                del element.attrib[attribute]
                if strip_namespace(element.tag) in ("image", "feImage", "use"):
                    self.missing_urls.append(url)

    def _normalize_embedded_image(self, data: bytes, is_base64: bool) -> bytes | None:
        """Return an embedded SVG document, normalized. For a raster image, only count its pixels."""
        try:
            data = base64.b64decode(data + b"==") if is_base64 else data
            with PIL.Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
                self._pixel_count += image.width * image.height
        except PIL.UnidentifiedImageError:
            with suppress(ElementTree.ParseError, expat.ExpatError):
                is_compressed = data.startswith(b"\x1f\x8b")
                return self.normalize_document(gzip.decompress(data) if is_compressed else data).encode()
        except (OSError, ValueError):  # Like a browser, resvg omits a corrupt image.
            pass
        if self._pixel_count > self._max_pixels:
            raise ValueError(
                f"its embedded images are larger than the limit of {self._max_pixels // 10**6} megapixels"
            )
        return None


def _parse_xml(data: bytes) -> Element:
    try:
        return ElementTree.fromstring(data)
    except ElementTree.ParseError as error:
        if error.code != expat.errors.codes[expat.errors.XML_ERROR_UNBOUND_PREFIX]:
            raise
    # HTML needs no namespace declarations, so SVG that is copied from it lacks them. Parse it without
    # namespace processing, and declare every prefix on the root.
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(data, True)
    root = builder.close()
    _check_depth(root)
    names = {name for element in root.iter() for name in (element.tag, *element.attrib)}
    for prefix in {name.partition(":")[0] for name in names if ":" in name} - {"xml", "xmlns"}:
        namespace = {"xlink": _XLINK_NAMESPACE, "svg": NAMESPACE}.get(prefix, f"urn:undeclared:{prefix}")
        root.attrib.setdefault(f"xmlns:{prefix}", namespace)
    return ElementTree.fromstring(ElementTree.tostring(root, encoding="unicode"))


def _check_depth(root: Element) -> None:
    elements = [root]
    for _ in range(MAX_DEPTH):
        if not (elements := [child for element in elements for child in element]):
            return
    raise ValueError(f"its elements are nested deeper than the limit of {MAX_DEPTH} levels")
