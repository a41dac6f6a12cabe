"""Blur estimation and sharpening of frames (Liu and Chen, section 3.2.3)."""

import cv2
import numpy as np

from storefront.arrays import Image


def estimate_blur(gray: Image) -> float:
    """Return the blur of the image `gray`, from 0 (sharp) to 1, independent of its contrast.

    It compares the intensity differences over 1 and 3 pixels. Their ratio is 1 across a step edge
    and 1/3 on a ramp.
    """
    ratios = []
    for scanlines in (gray[::8], np.ascontiguousarray(gray[:, ::8].T)):
        if scanlines.shape[1] > 4:
            short_difference, long_difference = (
                cv2.norm(scanlines[:, step:], scanlines[:, :-step], cv2.NORM_L2) for step in (1, 3)
            )
            ratios.append(short_difference / long_difference if long_difference else 1.0)
    return float(np.clip((0.48 - min(ratios, default=1.0)) / (0.48 - 1 / 3), 0, 1))


def sharpen_image(gray: Image, amount: float) -> Image:
    """Return `gray` with an unsharp mask of strength `amount`, or unchanged if `amount` is 0.1 or less."""
    if amount > 0.1:
        return cv2.addWeighted(gray, 1 + amount, cv2.GaussianBlur(gray, (0, 0), 2.0), -amount, 0)
    return gray
