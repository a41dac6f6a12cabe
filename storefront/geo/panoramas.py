"""Recognition in an equirectangular photo, through upright rectilinear views that keep lines straight."""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from storefront.arrays import Array, Image
from storefront.geo import geodesy
from storefront.geo.photo_metadata import PanoramaExtent
from storefront.geometry import overlaps, warps
from storefront.records import Detection, round_box_and_quad

VIEW_STEP, VIEW_FOV = 45.0, 85.0  # degrees; a sign up to 40° wide is entirely within at least one view
MAX_ELEVATION, MIN_ELEVATION = 50.0, -30.0  # degrees; signs are above the camera, and the road is below it
MAX_WIDTH = 6400  # pixels per 360°, which gives views of about 3 megapixels
MIN_UNTAGGED_WIDTH = 1600  # pixels
SEAM_TOLERANCE = 8  # gray levels by which compression may separate a panorama's left and right edges
DUPLICATE_OVERLAP = 0.4  # intersection over the smaller area, for detections of different brands


def is_equirectangular(image: Image) -> bool:
    """Return True if `image` has a 2:1 aspect ratio and is continuous across its left and right edges.

    This identifies panoramas whose metadata an editor or a download has removed.
    """
    height, width = image.shape[:2]
    if width < MIN_UNTAGGED_WIDTH or abs(width - 2 * height) > 1:
        return False
    seam_columns = warps.to_gray(image[:, [1, 0, -1, -2]]).astype(np.int16)  # (height, 4)
    left_step, seam_step, right_step = np.abs(np.diff(seam_columns)).T
    is_continuous = np.mean(seam_step > 2 * np.maximum(left_step, right_step) + SEAM_TOLERANCE) < 0.1
    # A uniform border is continuous too, whereas a panorama's edge varies from the sky to the ground.
    return bool(is_continuous and np.ptp(seam_columns[:, 1]) > 3 * SEAM_TOLERANCE)


def recognize_panorama(
    image: Image, extent: PanoramaExtent, recognize: Callable[[Image], list[Detection]]
) -> list[Detection]:
    """Call `recognize` on each view, and return the detections in `image` pixels by descending score.

    `extent` is the angular range of `image`. A sign on the seam is reported once: its quad extends past the
    edge that is nearer to its center.
    """
    size, wraps_around = (image.shape[1], image.shape[0]), extent.width > 359.5
    downscaled = warps.resize_image(image, min(1.0, MAX_WIDTH * extent.width / 360 / size[0]))
    focal_length = downscaled.shape[1] / math.radians(extent.width)
    half_width = focal_length * math.tan(math.radians(VIEW_FOV / 2))
    top, bottom = (focal_length * math.tan(math.radians(angle)) for angle in (MAX_ELEVATION, MIN_ELEVATION))

    def to_panorama(x: Array, y: Array, yaw: float, panorama_size: tuple[int, int]) -> tuple[Array, Array]:
        """Map view pixels to panorama pixels. `yaw` is the view's degrees from the panorama's left edge."""
        right, up = x - half_width, top - y
        longitude = yaw + np.degrees(np.arctan2(right, focal_length))
        latitude = np.degrees(np.arctan2(up, np.hypot(right, focal_length)))
        return (
            longitude * (panorama_size[0] / extent.width),
            (extent.top - latitude) * (panorama_size[1] / extent.height),
        )

    centers = (np.arange(round(side), dtype=np.float32) + 0.5 for side in (2 * half_width, top - bottom))
    columns, rows = np.meshgrid(*centers)
    map_x, map_y = to_panorama(columns, rows, 0.0, downscaled.shape[1::-1])
    # OpenCV puts pixel centers at integer coordinates.
    map_y = np.clip(map_y - 0.5, 0, len(downscaled) - 1).astype(np.float32)
    border_mode = cv2.BORDER_WRAP if wraps_around else cv2.BORDER_REPLICATE
    view_count = math.ceil(extent.width / VIEW_STEP - 0.01)
    candidates = []
    for yaw in (np.arange(view_count) + (0 if wraps_around else 0.5)) * extent.width / view_count:
        shifted_x = (map_x + (yaw * downscaled.shape[1] / extent.width - 0.5)).astype(np.float32)
        view = cv2.remap(downscaled, shifted_x, map_y, cv2.INTER_LINEAR, borderMode=border_mode)
        for detection in recognize(view):
            xs, ys = np.array(detection.quad).T
            quad = np.stack(to_panorama(xs, ys, yaw, size), 1)
            if wraps_around:
                quad[:, 0] -= size[0] * (quad[:, 0].mean() // size[0])
            box, corners = round_box_and_quad(quad, size)
            is_within_view = xs.min() >= 0 and xs.max() <= 2 * half_width
            candidates.append((is_within_view, replace(detection, box=box, quad=corners)))
    kept: list[Detection] = []
    for _, detection in sorted(candidates, key=lambda pair: (not pair[0], -pair[1].score)):
        if not any(_is_duplicate(detection, other, size[0] * 360 / extent.width) for other in kept):
            kept.append(detection)
    return sorted(kept, key=lambda detection: -detection.score)


def _is_duplicate(first: Detection, second: Detection, circumference: float) -> bool:
    """Return True if both detections show the same sign. `circumference` is the pixel count of 360°.

    For one name any overlap suffices, as two views may detect different regions of a sign.
    """
    first_quad, second_quad = np.array(first.quad), np.array(second.quad)
    offset_x = (second_quad - first_quad)[:, 0].mean()
    # Shift by whole turns, to the shorter of the two distances around the panorama.
    second_quad[:, 0] += geodesy.wrap_angle(offset_x * 360 / circumference) * circumference / 360 - offset_x
    threshold = 0 if first.label == second.label else DUPLICATE_OVERLAP
    return overlaps.compute_overlap(first_quad, second_quad) > threshold
