"""Synthetic streets: fictional shops, building facades, and scenes that combine them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from storefront.arrays import Box, Image
from storefront.geometry import quads
from storefront.synthetic import signs
from storefront.synthetic.artwork import Artwork, Typeface, generate_emblem, generate_word, render_logo
from storefront.synthetic.signs import Color, SignStyle

CAP_HEIGHT = 42  # pixels: the height of capital letters in unscaled artwork


@dataclass(frozen=True)
class Shop:
    """A fictional brand: its name, its logo, and the style of its sign."""

    name: str
    artwork: Artwork
    style: SignStyle

    @staticmethod
    def create_random(
        rng: Generator,
        name: str | None = None,
        has_emblem: bool | None = None,
        typeface: Typeface | None = None,
    ) -> "Shop":
        """Return a shop with random colors. `name`, `has_emblem` and `typeface` are random if None."""
        name = name or generate_word(rng, 3).upper()
        if has_emblem is None:
            has_emblem = rng.random() < 0.5
        typeface = typeface or Typeface(weight=int(rng.integers(1, 3)), spacing=rng.uniform(0.02, 0.12))
        artwork = render_logo(name, typeface, generate_emblem(rng) if has_emblem else None)
        board_color = signs.sample_color(rng)
        style = SignStyle(signs.sample_contrasting_color(rng, board_color, 110), board_color=board_color)
        return Shop(" ".join(name.split()), artwork, style)

    def render_crop(self, rng: Generator | None = None) -> Image:
        """Return an image of the sign: frontal and clean, or with `rng` oblique and with camera noise."""
        width, height = self.artwork.size[0] + 40, self.artwork.size[1] + 40
        image = np.full((height, width, 3), self.style.board_color or (128,) * 3, np.uint8)
        yaw, pitch = (rng.uniform(-25, 25), rng.uniform(0, 6)) if rng else (0, 0)
        center = np.array([width, height]) / 2
        homography = signs.compute_sign_homography(self.artwork, center, 0.95, yaw, pitch)
        signs.draw_sign(image, self.artwork, homography, self.style)
        return signs.apply_camera_noise(image, rng, 0.4) if rng else image

    def draw_sign(
        self,
        scene: Image,
        center: tuple[float, float],
        cap_height: float,
        yaw: float = 0,
        pitch: float = 0,
        roll: float = 0,
    ) -> Box:
        """Draw the sign on `scene` at `center`, with capitals `cap_height` pixels high. Return its box.

        The angles are those of `signs.compute_sign_homography`.
        """
        scale = cap_height / CAP_HEIGHT
        homography = signs.compute_sign_homography(self.artwork, np.array(center), scale, yaw, pitch, roll)
        signs.draw_sign(scene, self.artwork, homography, self.style)
        quad = quads.project_points(homography, quads.get_image_quad(self.artwork.pixels))
        return quads.compute_bounds(quad)


def render_facades(rng: Generator, size: tuple[int, int] = (640, 480), building_width: int = 320) -> Image:
    """Return an image of `size` (width, height) with a row of buildings, each `building_width` pixels wide.

    Each has two upper floors, an empty band for a sign at 0.55 of the height, and shop windows.
    """
    width, height = size
    scene, floor_height = np.empty((height, width, 3), np.uint8), height // 5
    for left in range(0, width, building_width):
        right = left + building_width
        wall_color = np.clip(rng.uniform(110, 215) + rng.normal(0, 14, 3) + (-12, 0, 12), 0, 255)
        frame_color = tuple(np.minimum(wall_color * 1.25, 255))
        cv2.rectangle(scene, (left, 0), (right, height), tuple(wall_color), cv2.FILLED)
        if rng.random() < 0.5:  # brick courses
            for y in range(0, height, max(4, height // 50)):
                cv2.line(scene, (left, y), (right, y), tuple(wall_color * 0.88))
        column_count = int(rng.integers(3, 5))
        for column in range(column_count):
            x = left + building_width * (column + 0.25) / column_count
            for top in (floor_height // 4, floor_height * 5 // 4):
                box = x, top, x + 0.5 * building_width / column_count, top + 0.72 * floor_height
                _draw_window(scene, rng, box, frame_color)
        for start, end, bottom in ((0.06, 0.62, 0.9), (0.7, 0.92, 0.95)):  # the shop window and the door
            x1, x2 = left + start * building_width, left + end * building_width
            _draw_window(scene, rng, (x1, 0.68 * height, x2, bottom * height), frame_color)
        cv2.line(scene, (left, 0), (left, height), tuple(wall_color * 0.5), 3)
    cv2.rectangle(scene, (0, int(0.95 * height)), (width, height), (120, 120, 122), cv2.FILLED)
    return scene


def _draw_window(scene: Image, rng: Generator, box: Box, frame_color: Color) -> None:
    x1, y1, x2, y2 = map(int, box)
    cv2.rectangle(scene, (x1, y1), (x2, y2), tuple(rng.uniform(30, 80) + np.array([28, 12, 0])), cv2.FILLED)
    for _ in range(3):  # curtains, goods and reflections
        left, top = int(rng.uniform(x1, x2 - 8)), int(rng.uniform(y1, y2 - 8))
        right = int(rng.uniform(left, (left + x2) / 2))
        cv2.rectangle(scene, (left, top), (right, y2), tuple(rng.uniform(50, 150, 3)), cv2.FILLED)
    cv2.rectangle(scene, (x1, y1), (x2, y2), frame_color, 3)
    cv2.line(scene, ((x1 + x2) // 2, y1), ((x1 + x2) // 2, y2), frame_color, 2)


def render_street(
    rng: Generator, shops: list[Shop], height: int = 480, building_width: int = 320
) -> tuple[Image, list[Box]]:
    """Return a scene `height` pixels high with one building for each of `shops`, and their signs' boxes."""
    scene = render_facades(rng, (building_width * len(shops), height), building_width)
    boxes = []
    for index, shop in enumerate(shops):
        max_cap_height = 0.74 * building_width * CAP_HEIGHT / shop.artwork.size[0]
        center = building_width * (index + 0.5), 0.56 * height
        boxes.append(shop.draw_sign(scene, center, min(max_cap_height, height / 15)))
    return scene, boxes
