"""The driver for webcams, based on OpenCV."""

import logging
import math
import sys
import threading
import time

import cv2
import numpy as np

from storefront.errors import StorefrontError
from storefront.io import devices
from storefront.io.devices import CameraOptions, FrameGenerator

MAX_RAW_PIXELS = 640 * 480  # the largest uncompressed frame that USB 2 can transfer at 30 fps
PERMISSION_TIMEOUT = 20.0  # seconds to wait for the user's response to the macOS permission prompt

log = logging.getLogger("storefront")


def request_permission(device_index: int) -> None:
    """On macOS, trigger the permission prompt for webcam `device_index` and wait for the user's response.

    OpenCV can show the prompt only from the main thread, and cannot open the device until access is granted.
    """
    if sys.platform == "darwin" and threading.current_thread() is threading.main_thread():
        deadline = time.monotonic() + PERMISSION_TIMEOUT
        if not _can_open(device_index):
            log.info("Waiting for the camera. If macOS asks, allow access to it.")
            while time.monotonic() < deadline and not _can_open(device_index):
                time.sleep(PERMISSION_TIMEOUT / 20)


def _can_open(device_index: int) -> bool:
    capture = cv2.VideoCapture(device_index)
    is_open = capture.isOpened()
    capture.release()
    return is_open


def read_frames(device_index: int, options: CameraOptions) -> FrameGenerator:
    """Open webcam `device_index` and yield `(image, timestamp)`. Raise `StorefrontError` on failure."""
    capture = cv2.VideoCapture(device_index)
    try:
        if not capture.isOpened():
            hint = " in System Settings > Privacy & Security > Camera" if sys.platform == "darwin" else ""
            raise StorefrontError(
                f"cannot be opened. Is it plugged in, allowed{hint}, and not in use by another program?"
            )
        # On Linux, OpenCV prefers uncompressed formats. A camera without Motion JPEG ignores this request.
        if sys.platform == "linux" and math.prod(options.size) > MAX_RAW_PIXELS:
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, options.size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, options.size[1])
        last_sample, last_change_time = None, time.monotonic()
        while True:
            success, image = capture.read()
            now = time.monotonic()
            if not success:
                raise StorefrontError("returned no frame")
            if last_sample is None and math.prod(image.shape[:2]) < math.prod(options.size):
                log.info(f"Webcam {device_index} provides only {image.shape[1]}x{image.shape[0]} pixels.")
            # An unplugged device can keep returning its last frame. Sensor noise makes real frames differ.
            if last_sample is None or not np.array_equal(image[::7, ::7], last_sample):
                last_sample, last_change_time = image[::7, ::7].copy(), now
            elif now - last_change_time > devices.TIMEOUT:
                raise StorefrontError(f"returned identical frames for {devices.TIMEOUT:g} s")
            yield image, now
    finally:
        capture.release()
