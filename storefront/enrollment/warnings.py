"""Warnings about crops and names that will be recognized poorly."""

import shlex
from collections.abc import Iterator

import numpy as np

from storefront.geometry import quads
from storefront.ocr.normalization import normalize_text
from storefront.ocr.text_recognizer import supports_character
from storefront.recognition.gallery import Gallery
from storefront.runtime.thread_pool import ThreadPool
from storefront.verification.comparison import compare_template
from storefront.verification.template import TEMPLATE_MARGIN

MIN_KEYPOINT_COUNT = 12
MIN_LOGO_SIZE = 24  # pixels: the square root of the logo's area
DUPLICATE_QUERY_COUNT = 40  # descriptors of each crop that are searched for among the other brands
DUPLICATE_AGREEMENT = 0.85  # the cell agreement above which two logos are duplicates
MAX_DUPLICATE_WARNINGS = 5  # more pairs than this are reported in a single warning
MAX_LISTED_NAMES = 20
MIN_READABLE_FRACTION = 0.5  # of a name's characters; a match needs more


def format_name_list(names: list[str]) -> str:
    """Return the first `MAX_LISTED_NAMES` of `names`, comma-separated, and the count of the rest."""
    suffix = f" and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix


def collect_warnings(gallery: Gallery, database_name: str, pool: ThreadPool) -> Iterator[str]:
    """Yield warnings about the unusable crops, duplicate brands and unusable names of `gallery`.

    `database_name` appears in the suggested commands.
    """
    for crop_index, crop in enumerate(gallery.database.crops):
        if problem := find_crop_problem(gallery, crop_index):
            yield f"{crop.origin if '/' in crop.origin else crop.brand}: {problem}"
    duplicate_pairs = _find_duplicate_logos(gallery, pool)
    pairs = [" and ".join(gallery.brands[index] for index in pair) for pair in sorted(duplicate_pairs)]
    if len(pairs) > MAX_DUPLICATE_WARNINGS:
        yield f"{len(pairs):,} pairs of brands cannot be distinguished: {format_name_list(pairs)}."
    else:
        for pair in pairs:
            yield (
                f"{pair} cannot be distinguished: their logos match. "
                "Merge them, or add crops in which they differ."
            )
    groups = [
        " / ".join(gallery.brands[index] for index in group)
        for group in sorted(_find_shared_spellings(gallery) - duplicate_pairs)
    ]
    if groups:
        yield (
            f"Brands that share a spelling: {format_name_list(groups)}. A sign with that text is reported as "
            "one of them, with the others in `alternatives`. Merge any that are one brand."
        )
    yield from collect_name_warnings(gallery, gallery.brands, database_name)


def collect_name_warnings(gallery: Gallery, brands: list[str], database_name: str) -> Iterator[str]:
    """Yield warnings, each with a remedy, about the `brands` that OCR cannot identify."""
    database, quoted_name = gallery.database, shlex.quote(database_name)
    brands_with_names = [brand for brand in brands if brand in database.spellings]
    preset, settings = database.config.preset, database.config.resolve_settings()
    if not settings.enrollment.ocr_enabled:
        if brands_with_names:
            yield (
                f"The preset {preset} disables OCR, "
                f"so {format_name_list(brands_with_names)} cannot be found by name. "
                "Run build_db with --preset balanced, or add crops."
            )
        return
    brands_with_crops = {crop.brand for crop in database.crops}
    name_only_brands = [brand for brand in brands_with_names if brand not in brands_with_crops]
    if name_only_brands and not settings.ocr.name_only_character_budget:
        yield (
            f"The preset {preset} uses only the fast text recognizer, so it will often miss brands without "
            f"crops: {format_name_list(name_only_brands)}. Run build_db with --preset balanced, or add crops."
        )
    yield from _collect_script_warnings(gallery, brands, quoted_name)
    lexicon_brands = {gallery.brands[name.brand_index] for name in gallery.metadata.names}
    textless_brands = [
        brand for brand in brands if brand in database.unnamed_brands and brand not in lexicon_brands
    ]
    if textless_brands:
        yield (
            f"{format_name_list(textless_brands)}: no text on any crop, so a sign that shows only the name "
            "will be missed. To match the name, delete `text: []` from brand.yaml, or run: "
            f"storefront db add {quoted_name} {shlex.quote(textless_brands[0])}"
        )


def _collect_script_warnings(gallery: Gallery, brands: list[str], quoted_name: str) -> Iterator[str]:
    """Yield warnings about the names of `brands` that are too short, or have characters that OCR lacks."""
    database = gallery.database
    brands_with_crops = {crop.brand for crop in database.crops}
    texts_by_brand: dict[str, list[str]] = {}
    for name in gallery.metadata.names:
        texts_by_brand.setdefault(gallery.brands[name.brand_index], []).append(name.text)
    unfindable_brands, crop_only_brands, partial_brands, unreadable_texts = [], [], [], []
    for brand in brands:
        texts = texts_by_brand.get(brand, [])
        fractions = list(map(_compute_readable_fraction, texts))
        best_fraction = max(fractions, default=0.0)
        if best_fraction == 1:
            spellings = database.spellings.get(brand, [])
            unreadable_texts += [text for text in spellings if not _compute_readable_fraction(text)]
        elif best_fraction > MIN_READABLE_FRACTION:
            characters = _list_unreadable_characters(texts[fractions.index(best_fraction)])
            partial_brands.append(f"{brand} ({' '.join(dict.fromkeys(characters))})")
        elif brand not in brands_with_crops:
            unfindable_brands.append(brand)
        elif brand in database.spellings or (
            brand not in database.unnamed_brands and _list_unreadable_characters(brand)
        ):
            crop_only_brands.append(brand)
    rule = "A name needs at least 2 characters, in a script that text recognition supports."
    if unfindable_brands:
        yield (
            f"{format_name_list(unfindable_brands)}: cannot be found by name. {rule} "
            f"Add a crop: storefront db add {quoted_name} BRAND IMAGE"
        )
    if crop_only_brands:
        yield f"{format_name_list(crop_only_brands)}: found only by crops, not by name. {rule}"
    if partial_brands:
        yield (
            f"{format_name_list(partial_brands)}: the characters in parentheses cannot be read, so the name "
            f"may be missed. Add a crop: storefront db add {quoted_name} BRAND IMAGE"
        )
    if unreadable_texts:
        yield (
            f"{format_name_list(unreadable_texts)}: these spellings cannot be read. "
            "Their brands are found by other spellings."
        )


def _list_unreadable_characters(text: str) -> list[str]:
    return [character for character in normalize_text(text) if not supports_character(character)]


def _compute_readable_fraction(text: str) -> float:
    """Return the fraction of the normalized characters of `text` that OCR supports; 0 if there are none."""
    length = len(normalize_text(text))
    return 1 - len(_list_unreadable_characters(text)) / length if length else 0.0


def find_crop_problem(gallery: Gallery, crop_index: int) -> str | None:
    """Return a message if the crop's logo is too small or has too few keypoints, or else None."""
    metadata, logo_quad = gallery.metadata.crops[crop_index], gallery.get_logo_quad(crop_index)
    if quads.compute_area(logo_quad) < MIN_LOGO_SIZE**2:
        width, height = quads.compute_size(logo_quad)
        return (
            f"a logo of only {width:.0f} by {height:.0f} pixels, too small to recognize reliably. "
            "Use a larger crop."
        )
    if metadata.keypoint_count < MIN_KEYPOINT_COUNT and not metadata.texts:
        return (
            f"only {metadata.keypoint_count} keypoints and no text, too plain to recognize. "
            "Use a larger crop, or one that includes the brand's text."
        )
    return None


def _find_shared_spellings(gallery: Gallery) -> set[tuple[int, ...]]:
    """Return the sorted indices of each group of brands that have the same normalized name."""
    brands_by_text: dict[str, set[int]] = {}
    for name in gallery.metadata.names:
        brands_by_text.setdefault(normalize_text(name.text), set()).add(name.brand_index)
    return {tuple(sorted(indices)) for indices in brands_by_text.values() if len(indices) > 1}


def _find_duplicate_logos(gallery: Gallery, pool: ThreadPool) -> set[tuple[int, int]]:
    """Return each pair of brand indices that have matching crops. Requires a single forest."""
    if len(gallery.forests) != 1:
        return set()
    crop_to_brand = gallery.crop_to_brand
    matches = pool.map(lambda index: _find_duplicate_crop(gallery, index), range(len(crop_to_brand)))
    brand_pairs = (
        (crop_to_brand[crop_index], crop_to_brand[match_index])
        for crop_index, match_index in enumerate(matches)
        if match_index is not None
    )
    return {(int(min(pair)), int(max(pair))) for pair in brand_pairs}


def _find_duplicate_crop(gallery: Gallery, crop_index: int) -> int | None:
    """Return the index of another brand's crop that shows the same logo, or None."""
    start, end = gallery.keypoint_offsets[crop_index : crop_index + 2]
    queries = gallery.descriptors[start:end][:DUPLICATE_QUERY_COUNT]
    neighbor_rows = gallery.forests[0].find_neighbors(queries, k=4, max_leaves=4)[0]
    neighbor_crops = gallery.keypoint_to_crop[neighbor_rows[neighbor_rows >= 0]]
    is_other_brand = gallery.crop_to_brand[neighbor_crops] != gallery.crop_to_brand[crop_index]
    other_crops, match_counts = np.unique(neighbor_crops[is_other_brand], return_counts=True)
    if not len(other_crops) or match_counts.max() < 0.3 * len(queries):
        return None
    match_index = int(other_crops[match_counts.argmax()])
    template, other_template = gallery.get_template(crop_index), gallery.get_template(match_index)
    transform = quads.compute_homography(template.outline, other_template.outline + TEMPLATE_MARGIN)
    comparison = compare_template(other_template.image, template, transform, max_passes=2)
    if comparison and comparison.agreement > DUPLICATE_AGREEMENT and comparison.logit > 0:
        return match_index
    return None
