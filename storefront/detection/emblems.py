"""Decoding of emblem boxes from the detector's output maps."""

from dataclasses import dataclass

import cv2
import numpy as np

from storefront.arrays import Array, Quad, Transform, sigmoid
from storefront.detection.output_maps import BOX, EMBLEM, REFERENCE_EMBLEM_SIZE, STRIDE
from storefront.geometry import quads

MIN_LOGIT = -3.2
MAX_EMBLEMS = 100  # per pyramid level


@dataclass(frozen=True, eq=False)
class Emblem:
    quad: Quad
    """An axis-aligned box."""
    confidence: float


def decode_emblems(output_maps: Array, to_image_transform: Transform) -> list[Emblem]:
    """Return the emblems in `output_maps` by descending confidence, mapped by `to_image_transform`."""
    logits = np.ascontiguousarray(output_maps[..., EMBLEM])
    peaks = np.flatnonzero((logits > MIN_LOGIT) & (logits >= cv2.dilate(logits, np.ones((3, 3), np.uint8))))
    peaks = peaks[np.argsort(-logits.ravel()[peaks], kind="stable")[:MAX_EMBLEMS]]
    rows, columns = np.divmod(peaks, logits.shape[1])
    boxes = output_maps[rows, columns, BOX : BOX + 4]
    offsets, log_sizes = boxes[:, :2], boxes[:, 2:]
    sizes = REFERENCE_EMBLEM_SIZE * np.exp(log_sizes)
    centers = (np.column_stack([columns, rows]) + 0.5) * STRIDE
    centers += offsets * np.sqrt(sizes[:, :1] * sizes[:, 1:]) / 2
    corners = centers[:, None] + (quads.UNIT_SQUARE - 0.5) * sizes[:, None]
    image_quads = quads.project_points(to_image_transform, corners.reshape(-1, 2)).reshape(-1, 4, 2)
    return list(map(Emblem, image_quads, sigmoid(logits[rows, columns]).tolist()))
