"""Draw detection outlines and labels on an image."""

import colorsys
import zlib
from collections.abc import Iterable

import cv2
import numpy as np

from storefront.arrays import Array, Image
from storefront.io.images import AnyImage, as_image
from storefront.output.labels import Color, render_label
from storefront.records import Detection


def annotate(image: AnyImage, detections: Iterable[Detection]) -> Image:
    """Return a BGR copy of `image` with each of `detections` outlined and labeled with name and score."""
    annotated = as_image(image).copy()
    for detection in reversed(list(detections)):
        label = detection.label or "logo"
        draw_quad(
            annotated, np.array(detection.quad), f"{label} {detection.score:.2f}", get_brand_color(label)
        )
    return annotated


def get_brand_color(brand: str) -> Color:
    """Return a BGR color whose hue is a hash of `brand`, so that it is the same in every run."""
    red, green, blue = colorsys.hsv_to_rgb(zlib.crc32(brand.encode()) % 360 / 360, 0.6, 255)
    return int(blue), int(green), int(red)


def draw_quad(image: Image, quad: Array, text: str, color: Color, min_unit: float = 1.0) -> None:
    """Draw the outline of `quad` on `image` in place, with `text` as its label unless `text` is empty.

    The line is 2 units wide and the label 20 units high. A unit is 1/600 of the geometric mean of the
    image's sides, and at least `min_unit` pixels.
    """
    unit = max(min_unit, np.sqrt(image.shape[0] * image.shape[1]) / 600)
    cv2.polylines(image, [quad.round().astype(np.int32)], True, color, round(2 * unit), cv2.LINE_AA)
    if text:
        label = render_label(text, round(20 * unit), color)[: image.shape[0], : image.shape[1]]
        x = int(np.clip(quad[:, 0].min(), 0, image.shape[1] - label.shape[1]))
        y_above = quad[:, 1].min() - len(label) - unit
        y = int(np.clip(y_above if y_above >= 0 else quad[:, 1].max() + unit, 0, len(image) - len(label)))
        image[y : y + len(label), x : x + label.shape[1]] = label
