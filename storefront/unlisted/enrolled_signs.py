"""The tests that keep the sign of an enrolled brand from being reported as an unlisted shop too."""

from weakref import WeakKeyDictionary

from storefront.arrays import Quad
from storefront.geometry import overlaps, quads
from storefront.ocr.normalization import normalize_text
from storefront.recognition.gallery import Gallery

MIN_OVERLAP = 0.2
MIN_HEIGHT_RATIO = 0.6  # a lower logo beside a name is a supplier's or a payment card's

_NAMES_BY_GALLERY: WeakKeyDictionary[Gallery, frozenset[str]] = WeakKeyDictionary()


def is_on_brand_sign(name_quad: Quad, brand_quad: Quad) -> bool:
    """Return True if the text at `name_quad` is the logo at `brand_quad`, or its tagline or translation."""
    if overlaps.compute_overlap(name_quad, brand_quad) > MIN_OVERLAP:
        return True
    brand_height, name_height = (min(quads.compute_size(quad)) for quad in (brand_quad, name_quad))
    return brand_height > MIN_HEIGHT_RATIO * name_height and overlaps.is_adjacent(name_quad, brand_quad)


def is_enrolled_name(text: str, gallery: Gallery) -> bool:
    """Return True if `text` is a name of a brand in `gallery`, apart from case, accents and punctuation."""
    if gallery not in _NAMES_BY_GALLERY:
        names = [*gallery.brands, *(name.text for name in gallery.metadata.names)]
        _NAMES_BY_GALLERY[gallery] = frozenset(map(normalize_text, names))
    return normalize_text(text) in _NAMES_BY_GALLERY[gallery]
