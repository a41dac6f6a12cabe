"""Detecting that a database already contains an item."""

import cv2
import numpy as np

from storefront.arrays import Image
from storefront.enrollment.brand_names import compute_brand_key
from storefront.enrollment.item_ids import get_item_content
from storefront.items import Item

MAX_REENCODING_ERROR = 10  # gray levels: how far re-encoding an image can move the mean of a 4x4 pixel block


class DuplicateIndex:
    """Looks up items by kind, brand and content. An image also matches a re-encoded copy of itself."""

    def __init__(self, items: list[Item]) -> None:
        self._indices_by_content: dict[tuple[str, str, str | bytes], list[int]] = {}
        self._jpegs_by_brand: dict[tuple[str, str], list[tuple[int, bytes]]] = {}
        self._thumbnails: dict[bytes, Image] = {}
        for index, item in enumerate(items):
            self.add_item(index, item)

    def add_item(self, index: int, item: Item) -> None:
        """Register `item`, which is at `index` in the database."""
        brand_key = compute_brand_key(item.brand or "")
        # A false alarm is also registered without a brand, so that its unbound original matches it.
        for key in {brand_key, ""} if item.kind == "false_alarm" else (brand_key,):
            self._indices_by_content.setdefault((item.kind, key, get_item_content(item)), []).append(index)
            if item.jpeg:
                self._jpegs_by_brand.setdefault((item.kind, key), []).append((index, item.jpeg))

    def find_duplicates(self, item: Item) -> list[int]:
        """Return the indices of the exact duplicates of `item` or else those of its re-encoded copies."""
        brand_key = compute_brand_key(item.brand or "")
        exact_indices = self._indices_by_content.get((item.kind, brand_key, get_item_content(item)), [])
        if exact_indices or not item.jpeg:
            return exact_indices
        candidates = self._jpegs_by_brand.get((item.kind, brand_key), [])
        return [index for index, jpeg in candidates if self._is_same_image(jpeg, item.jpeg)]

    def _is_same_image(self, first_jpeg: bytes, second_jpeg: bytes) -> bool:
        first, second = self._get_thumbnail(first_jpeg), self._get_thumbnail(second_jpeg)
        return bool(
            first.shape == second.shape and cv2.norm(first, second, cv2.NORM_INF) <= MAX_REENCODING_ERROR
        )

    def _get_thumbnail(self, jpeg: bytes) -> Image:
        if jpeg not in self._thumbnails:
            self._thumbnails[jpeg] = cv2.imdecode(
                np.frombuffer(jpeg, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_4
            )
        return self._thumbnails[jpeg]
