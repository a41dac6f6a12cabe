"""An input image, and the views of it that are searched, each at its own scale."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from storefront.arrays import Array, Box, Image, Transform
from storefront.config.settings import FrameSettings
from storefront.detection.text_lines import TextLine
from storefront.geometry import quads, warps

# In pixels after scaling.
TILE_SIZE = 1024
TILE_OVERLAP = 160
SMALL_TEXT_HEIGHT = 14  # lower lines are searched again in a tile
FULL_FRAME = ((0.0, 0.0, 1.0, 1.0),)


@dataclass(frozen=True)
class View:
    """A box of the image, and the scale at which it is searched."""

    box: tuple[int, int, int, int]
    scale: float
    is_tile: bool = False

    @property
    def megapixels(self) -> float:
        """The area after scaling."""
        x1, y1, x2, y2 = self.box
        return (x2 - x1) * (y2 - y1) * self.scale**2 / 1e6

    def extract_image(self, image: Image) -> tuple[Image, Transform]:
        """Return the view's pixels, and the transform from them to the coordinates of `image`."""
        x1, y1, x2, y2 = self.box
        cropped = image[y1:y2, x1:x2]
        resized = warps.resize_image(cropped, self.scale)
        transform = quads.make_translation(x1, y1) @ warps.compute_resize_transform(resized, cropped)
        return np.ascontiguousarray(resized), transform


@dataclass(frozen=True)
class Frame:
    """An image to search."""

    image: Image
    """At full size. All coordinates refer to it."""
    scale: float
    search_regions: Sequence[Box] = FULL_FRAME
    """The boxes to search, as fractions of the image's width and height."""

    @staticmethod
    def from_image(
        image: Image, settings: FrameSettings, search_regions: Sequence[Box] = FULL_FRAME
    ) -> "Frame":
        """Return a frame whose scale brings `image` within the size limits of `settings`."""
        megapixels = image.shape[0] * image.shape[1] / 1e6
        upscaled = max(megapixels * settings.min_upscale**2, min(settings.min_megapixels, 4 * megapixels))
        scale = math.sqrt(min(upscaled, settings.max_megapixels) / megapixels)
        return Frame(image, 1.0 if 0.97 < scale < 1.1 else scale, search_regions)

    @property
    def size(self) -> tuple[int, int]:
        """`(width, height)` of the full-size image."""
        return self.image.shape[1], self.image.shape[0]

    def get_base_views(self) -> list[View]:
        """Return one view of each search region, at the frame's scale."""
        width, height = self.size
        boxes = (
            (int(x1 * width), int(y1 * height), math.ceil(x2 * width), math.ceil(y2 * height))
            for x1, y1, x2, y2 in self.search_regions
        )
        return [View(box, self.scale) for box in boxes]

    def select_tiles(self, lines: list[TextLine], settings: FrameSettings) -> list[View]:
        """Return higher-resolution tiles of a downscaled frame: all, or those with the most small `lines`."""
        scale = 1.0 if settings.tile_entire_image else min(1.0, self.scale * settings.tile_scale)
        if scale < 1.25 * self.scale:
            return []
        tiles = [tile for view in self.get_base_views() for tile in _split_into_tiles(view.box, scale)]
        if settings.tile_entire_image:
            return tiles
        small_lines = [line for line in lines if line.height * self.scale < SMALL_TEXT_HEIGHT]
        centers = np.array([line.quad.mean(0) for line in small_lines]).reshape(-1, 2)
        weights = np.array([line.confidence for line in small_lines])
        selected: list[View] = []
        while (
            tiles
            and weights.any()
            and sum(tile.megapixels for tile in selected) < settings.max_tile_megapixels
        ):
            best_tile = max(tiles, key=lambda tile: weights @ _contains_points(tile.box, centers))
            tiles.remove(best_tile)
            selected.append(best_tile)
            weights = weights * ~_contains_points(best_tile.box, centers)
        return selected

    def is_in_search_region(self, point: Array) -> bool:
        """Return whether `point`, clamped to the image, lies in a search region."""
        normalized = np.clip(point / self.size, 0, 1)[None]
        return any(_contains_points(region, normalized)[0] for region in self.search_regions)


def _contains_points(box: Box, points: Array) -> Array:
    return ((points >= box[:2]) & (points <= box[2:])).all(1)


def _split_into_tiles(box: tuple[int, int, int, int], scale: float) -> list[View]:
    def split_range(start: int, end: int) -> list[tuple[int, int]]:
        overlap = TILE_OVERLAP / scale
        tile_count = max(1, math.ceil((end - start - overlap) * scale / (TILE_SIZE - TILE_OVERLAP)))
        stride = (end - start - overlap) / tile_count
        return [
            (int(start + index * stride), min(math.ceil(start + (index + 1) * stride + overlap), end))
            for index in range(tile_count)
        ]

    left, top, right, bottom = box
    ranges = itertools.product(split_range(top, bottom), split_range(left, right))
    return [View((x1, y1, x2, y2), scale, is_tile=True) for (y1, y2), (x1, x2) in ranges]
