"""The webcam driver, tested against a fake of OpenCV's V4L2 and AVFoundation backends."""

import subprocess
import sys
import threading
import time
import types

import cv2
import numpy as np
import pytest

from storefront import Camera, CameraOptions, StorefrontError
from storefront.io import cameras, devices, webcam
from tests.scenes import mark_corner, wait_until

YUYV, MJPG = cv2.VideoWriter.fourcc(*"YUYV"), cv2.VideoWriter.fourcc(*"MJPG")


class FakeVideoCapture:
    """Fills each frame with `instance_number`, starting at 1. The first instance calls `fault`, if set."""

    sizes = types.MappingProxyType({YUYV: [(640, 480)], MJPG: [(640, 480), (1280, 720)]})
    instance_count, fault = 0, None

    def __init__(self, device_index):
        type(self).instance_count += 1
        self.instance_number, self.read_count = self.instance_count, 0
        self.format, self.size, self.requested_properties = YUYV, (640, 480), {}

    def isOpened(self):
        return True

    def set(self, property_id, value):
        if property_id == cv2.CAP_PROP_FOURCC:
            self.format = value if value in self.sizes else self.format
            return value in self.sizes
        self.requested_properties[property_id] = value
        # Once both width and height are set, the driver selects the nearest supported size.
        if len(self.requested_properties) == 2:
            width = self.requested_properties[cv2.CAP_PROP_FRAME_WIDTH]
            self.size = min(self.sizes[self.format], key=lambda size: abs(size[0] - width))
        return True

    def read(self):
        time.sleep(0.005)
        self.read_count += 1
        image = mark_corner(np.full((*self.size[::-1], 3), self.instance_number, np.uint8))
        if self.fault and self.instance_number == 1 and self.read_count > 5:
            return self.fault(image)
        image[70, 70] = self.read_count % 256
        return True, image

    def release(self):
        pass


@pytest.fixture
def install_webcam(monkeypatch):
    def install_webcam(platform="linux", **attributes):
        monkeypatch.setattr(webcam, "sys", types.SimpleNamespace(platform=platform))
        monkeypatch.setattr(cv2, "VideoCapture", type("VideoCapture", (FakeVideoCapture,), attributes))

    return install_webcam


@pytest.mark.parametrize(
    "fault",
    [lambda _, image: (False, None), lambda _, image: (True, image), lambda _, image: time.sleep(30)],
    ids=["unplugged", "frozen", "blocked"],
)
def test_failed_webcam_is_logged_and_reopened(install_webcam, monkeypatch, caplog, fault):
    monkeypatch.setattr(devices, "TIMEOUT", 0.5)
    monkeypatch.setattr(cameras, "RETRY_DELAYS", (0.01,))
    install_webcam(fault=fault)
    times = []

    def is_reopened():
        if not (frame := camera.read()):
            return False
        times.append(frame.time)
        return frame.image[-1, -1, 0] > 1

    with Camera(0) as camera:
        wait_until(is_reopened)
    assert times == sorted(times) and "Reopening" in caplog.text


def test_failure_before_first_frame_raises():
    with Camera(97) as camera, pytest.raises(StorefrontError, match="97: cannot be opened"):
        next(iter(camera))


def test_large_size_and_rotation_are_applied(install_webcam):
    install_webcam()
    with Camera(0, CameraOptions((1280, 720), rotate=90)) as camera:
        image = wait_until(camera.read).image
    assert image.shape == (1280, 720, 3) and image[0, -1, 0] == 255


def test_unsupported_size_is_logged(install_webcam, caplog):
    caplog.set_level("INFO")
    install_webcam(sizes={YUYV: [(640, 480)]})
    with Camera(0, CameraOptions((1280, 720))) as camera:
        assert wait_until(camera.read).image.shape == (480, 640, 3) and "only 640x480" in caplog.text


@pytest.mark.parametrize("is_granted", [True, False])
def test_macos_permission_is_requested_on_main_thread_and_awaited(install_webcam, monkeypatch, is_granted):
    request_count = 0

    def is_opened(_):
        nonlocal request_count
        if threading.current_thread() is threading.main_thread():
            request_count += 1
        return is_granted and request_count > 2

    monkeypatch.setattr(webcam, "PERMISSION_TIMEOUT", 5.0 if is_granted else 0.2)
    install_webcam("darwin", isOpened=is_opened)
    with Camera(0) as camera:
        if is_granted:
            assert wait_until(camera.read).image.shape == (480, 640, 3)
        else:
            with pytest.raises(StorefrontError, match="Privacy & Security"):
                wait_until(camera.read)


def test_hardware_transforms_are_disabled_before_opencv_loads(monkeypatch):
    monkeypatch.delenv(variable := "OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS")
    script = f"import os, sys, storefront; print(os.environ['{variable}'], 'cv2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["0", "False"]
