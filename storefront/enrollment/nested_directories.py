"""Detecting directories that contain several brands: `Food/{Subway,Starbucks}`, or the parent of `logos`.

`Kappa/{day,night}` has the same layout but is one brand, so the decision depends on the crops' content.

Throughout this module, `items` are the items under one directory or file, and `depth` is the index of that
directory or file among the path components of their origins.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import combinations, product
from pathlib import PurePosixPath

from msgspec import structs

from storefront.enrollment.brand_names import FALSE_ALARM_DIRECTORY, normalize_brand_name
from storefront.enrollment.source_contents import SourceContents
from storefront.geometry import quads
from storefront.items import Item
from storefront.ocr.normalization import is_chinese, normalize_text
from storefront.recognition.gallery import Gallery
from storefront.verification.comparison import compare_template
from storefront.verification.template import TEMPLATE_MARGIN

NAME_SIMILARITY_THRESHOLD = 0.7  # the `SequenceMatcher` ratio from which two texts are the same name
MAX_COMPARED_CROPS = 4  # for each subdirectory
MAX_COMPARED_SUBDIRECTORIES = 6

log = logging.getLogger("storefront")


class NestedBrandResolver:
    """`gallery` must contain the sources' crops, with every top-level directory enrolled as one brand."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._crop_index_by_jpeg = {crop.jpeg: index for index, crop in enumerate(gallery.database.crops)}

    def reassign_brands(self, source: SourceContents) -> SourceContents:
        """Return `source` with each directory that clearly contains several brands split into them.

        An ambiguous directory remains one brand, and a warning is logged.
        """
        if not source.path.endswith("/"):
            return source
        new_brands = {
            id(item): brand
            for child_items in _group_by_component(source.items, 1).values()
            for item, brand in self._iter_reassignments(child_items, 1)
        }
        items = [
            structs.replace(item, brand=new_brands[id(item)]) if id(item) in new_brands else item
            for item in source.items
        ]
        return replace(source, items=items) if new_brands else source

    def _iter_reassignments(self, items: list[Item], depth: int) -> Iterator[tuple[Item, str | None]]:
        """Yield `(item, new brand)` pairs. A later pair for the same item overrides an earlier one."""
        directory = "/".join(_split_origin(items[0])[: depth + 1])
        if not self._contains_brands(items, depth):
            if self._has_unrelated_subdirectories(items, depth):
                names = list(_group_crops_by_subdirectory(items, depth))[:5]
                log.warning(
                    f"{directory}: enrolled as one brand, but its subdirectories "
                    f"({', '.join(names)}) show different logos. "
                    f"If each is a brand, pass {directory} to build_db. "
                    "If they are one brand, add a brand.yaml next to them."
                )
            return
        log.info(
            f"{directory}: its crops show several brands, so each subdirectory or image in it is enrolled as "
            "a brand. To enroll it as one brand, add a brand.yaml to it."
        )
        for name, child_items in _group_by_component(items, depth + 1).items():
            brand = None if name.lower() == FALSE_ALARM_DIRECTORY else name
            yield from ((item, brand) for item in child_items)
            yield from self._iter_reassignments(child_items, depth + 1)

    def _contains_brands(self, items: list[Item], depth: int) -> bool:
        """Return True if the directory is not a brand, and contains two different brands at any depth."""
        if self._is_brand(items, depth):
            return False
        children = _group_by_component(items, depth + 1)
        brands = [name for name, child_items in children.items() if self._is_brand(child_items, depth + 1)]
        has_different_brands = any(
            is_chinese(first[0]) == is_chinese(second[0]) and not _is_similar_name(first, second)
            for first, second in combinations(brands[:20], 2)
        )
        return has_different_brands or any(
            self._contains_brands(child_items, depth + 1) for child_items in children.values()
        )

    def _is_brand(self, items: list[Item], depth: int) -> bool:
        """Return True if the directory has a brand.yaml, or its name was recognized on one of its crops."""
        has_brand_file = any(item.kind == "info" and len(_split_origin(item)) == depth + 2 for item in items)
        name = _get_component_name(items[0], depth)
        return has_brand_file or any(_is_similar_name(name, text) for text in self._get_crop_texts(items))

    def _has_unrelated_subdirectories(self, items: list[Item], depth: int) -> bool:
        """Return True if fewer than a third of the pairs of subdirectories have a text or logo in common."""
        groups = list(_group_crops_by_subdirectory(items, depth).values())[:MAX_COMPARED_SUBDIRECTORIES]
        if len(groups) < 2 or self._is_brand(items, depth):
            return False
        pair_matches = [self._has_common_logo(*pair) for pair in combinations(groups, 2)]
        return sum(pair_matches) < len(pair_matches) / 3

    def _has_common_logo(self, first_items: list[Item], second_items: list[Item]) -> bool:
        text_pairs = product(self._get_crop_texts(first_items), self._get_crop_texts(second_items))
        if any(_is_similar_name(*pair) for pair in text_pairs):
            return True
        templates = (
            map(self._gallery.get_template, self._get_crop_indices(items)[:MAX_COMPARED_CROPS])
            for items in (first_items, second_items)
        )
        for first, second in product(*templates):
            transform = quads.compute_homography(first.outline, second.outline + TEMPLATE_MARGIN)
            comparison = compare_template(second.image, first, transform, max_passes=3)
            if comparison and comparison.logit > 0:
                return True
        return False

    def _get_crop_indices(self, items: list[Item]) -> list[int]:
        return [
            self._crop_index_by_jpeg[item.jpeg] for item in items if item.jpeg in self._crop_index_by_jpeg
        ]

    def _get_crop_texts(self, items: list[Item]) -> set[str]:
        crops = self._gallery.metadata.crops
        return {crop_text.text for index in self._get_crop_indices(items) for crop_text in crops[index].texts}


def _split_origin(item: Item) -> list[str]:
    return item.origin.split("/")


def _get_component_name(item: Item, depth: int) -> str:
    """Return the directory name, or the file name without its suffix, at `depth` in the item's origin."""
    components = _split_origin(item)
    is_directory = depth + 1 < len(components)
    return normalize_brand_name(components[depth] if is_directory else PurePosixPath(components[depth]).stem)


def _group_by_component(items: list[Item], depth: int) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = {}
    for item in items:
        if depth < len(_split_origin(item)) and (name := _get_component_name(item, depth)):
            groups.setdefault(name, []).append(item)
    return groups


def _group_crops_by_subdirectory(items: list[Item], depth: int) -> dict[str, list[Item]]:
    nested_crops = [item for item in items if item.kind == "crop" and len(_split_origin(item)) > depth + 2]
    return _group_by_component(nested_crops, depth + 1)


def _is_similar_name(first: str, second: str) -> bool:
    """Return True if the texts are similar, or one is a prefix or suffix of the other ("Kappa Store")."""
    shorter, longer = sorted((normalize_text(first), normalize_text(second)), key=len)
    min_affix_length = 3 if shorter.isascii() else 2
    if len(shorter) >= min_affix_length and (longer.startswith(shorter) or longer.endswith(shorter)):
        return True
    return len(shorter) > 1 and SequenceMatcher(None, shorter, longer).ratio() >= NAME_SIMILARITY_THRESHOLD
