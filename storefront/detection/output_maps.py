"""The output maps of `detector.onnx`. Training imports these strides and channel indices."""

import cv2

from storefront.arrays import Array, Image
from storefront.runtime.models import load_network

STRIDE = 8  # pixels per output cell
BAND_STRIDE = STRIDE // 2  # pixels per point of the band map, which has 2 by 2 points per cell
MAX_STRIDE = 32  # of the network's deepest layer; the input is padded to a multiple of it
# In pixels. A size is predicted as the log of its ratio to the reference.
REFERENCE_LINE_HEIGHT, REFERENCE_EMBLEM_SIZE = 20.0, 48.0
BAND_INSET = 0.15  # in line heights: how far a line's center band is shortened at each end

BAND = 0  # 4 channels: for each quadrant of the cell, the logit of lying on a line's center band
DIRECTION = 4  # 2 channels: the reading direction; its norm is small if a 180° rotation is ambiguous
AXIS = 6  # 2 channels: the cosine and sine of twice the line's angle, invariant to a 180° rotation
THICKNESS = 8  # the log of the line's height over `REFERENCE_LINE_HEIGHT`
SLANT = 9  # of the characters' vertical strokes, in radians
PITCH = 10  # the log of the character width over the line's height
EMBLEM = 11  # the logit of lying at an emblem's center
BOX = 12  # 4 channels: the offset to that center, in halves of the emblem's size; its log width and height
LOGO = 16  # the logit of lying on text or an emblem
CHANNEL_COUNT = 17


def compute_output_maps(image: Image, thread_count: int = 1) -> Array:
    """Run the detector on the BGR `image`. Return `(rows, columns, CHANNEL_COUNT)`, aligned top left."""
    pad_bottom, pad_right = -image.shape[0] % MAX_STRIDE, -image.shape[1] % MAX_STRIDE
    if pad_bottom or pad_right:
        image = cv2.copyMakeBorder(image, 0, pad_bottom, 0, pad_right, cv2.BORDER_REPLICATE)
    return load_network("detector", thread_count)(image[None])[0]
