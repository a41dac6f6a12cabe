"""Conversion of HDR pixels to sRGB, with the transfer functions of ITU-R BT.2100.

FFmpeg's own conversion takes seconds to initialize, and clips everything above reference white, including
lit signs.
"""

from functools import cache

import cv2
import numpy as np

from storefront.arrays import Array, Image

PQ, HLG = HDR_TRANSFERS = 16, 18  # transfer characteristics of ITU-T H.273
REFERENCE_WHITE = 203.0  # cd/m², from ITU-R BT.2408
HLG_PEAK, HLG_GAMMA = 1000.0, 1.2  # cd/m², and the system gamma for that display
KNEE = 0.5  # fraction of `REFERENCE_WHITE` above which highlights are compressed
# From linear RGB to linear BT.709 RGB, by the color primaries of ITU-T H.273.
_BT2020_TO_BT709 = ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187))
_GAMUT_MATRICES = {
    1: np.eye(3),
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),  # Display P3
}


def convert_to_srgb(pixels: Array, transfer: int, primaries: int) -> Image:
    """Tone-map `(h, w, 3)` BGR `pixels`, of type uint8 or uint16, to 8-bit sRGB.

    `transfer` is one of `HDR_TRANSFERS`. Unknown `primaries` are taken as BT.2020.
    """
    linear_pixels = cv2.LUT(pixels, _create_tone_table(transfer, 256**pixels.itemsize))
    bgr_matrix = np.flip(np.array(_GAMUT_MATRICES.get(primaries, _BT2020_TO_BT709))).copy()
    return cv2.LUT(cv2.transform(linear_pixels, bgr_matrix), _create_srgb_table())


@cache
def _create_tone_table(transfer: int, level_count: int) -> Array:
    """Return a `(level_count,)` table from the signal to tone-mapped linear light, as uint16."""
    signal = np.linspace(0, 1, level_count)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        luminance = 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
    else:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        luminance = HLG_PEAK * np.where(signal <= 0.5, signal**2 / 3, highlights) ** HLG_GAMMA
    light = luminance / REFERENCE_WHITE
    excess = (light - KNEE).clip(0) / (1 - KNEE)
    return np.rint(65535 * (np.minimum(light, KNEE) + (1 - KNEE) * excess / (1 + excess))).astype(np.uint16)


@cache
def _create_srgb_table() -> Array:
    """Return a `(65536,)` table from linear light to the sRGB signal, as uint8."""
    light = np.linspace(0, 1, 65536)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)
