"""The Pi camera driver, tested against a fake of picamera2 0.3.38 and of libcamera's exposure control."""

import contextlib
import itertools
import sys
import time
import types
from collections import deque

import numpy as np
import pytest

from storefront import Camera, CameraOptions, StorefrontError
from storefront.io import cameras, picamera
from tests.scenes import wait_until

# Each dictionary maps the output size of a sensor mode to the size of its sensor crop.
MODULE_1 = {(640, 480): (2560, 1920), (1296, 972): (2592, 1944), (1920, 1080): (1928, 1080)}
MODULE_2 = {
    (640, 480): (1280, 960),
    (1640, 1232): (3280, 2464),
    (1920, 1080): (1920, 1080),
    (3280, 2464): (3280, 2464),
}
MODULE_3 = {(1536, 864): (3072, 1728), (2304, 1296): (4608, 2592), (4608, 2592): (4608, 2592)}
CONTROL_LATENCY = 6 + 3  # frames: the buffers of the video configuration plus the sensor's pipeline
LINE_DURATION_US = 19  # An exposure time is a multiple of this.
MIN_GAIN, MAX_GAIN = 1.12, 16.0
# (max_exposure_us, max_gain) per stage. Automatic exposure increases the time first, then the gain.
EXPOSURE_STAGES = ((10_000, 1.5), (30_000, 2.0), (33_333, MAX_GAIN))


class FakePicamera2:
    """`required_exposures` yields exposure time × gain for each frame. None or its end causes a timeout."""

    modes, required_exposures, instances = MODULE_3, None, None

    def __init__(self):
        if not all(camera.is_closed for camera in self.instances):
            raise RuntimeError("Camera __init__ sequence did not complete.")
        self.camera_controls = {"ExposureTime": (26, 10**8, None), "AnalogueGain": (MIN_GAIN, 16.0, None)}
        if self.modes is MODULE_3:
            self.camera_controls |= {"AfMode": (0, 2, 0), "LensPosition": (0.0, 32.0, 1.0)}
        self.controls, self.pending_controls, self.history, self.smoothed_exposure = {}, {}, [], None
        self.pending_job_count, self.is_started, self.is_closed = 0, False, False
        self.instances.append(self)

    @staticmethod
    def global_camera_info():
        return [{"Model": "imx708", "Num": 0}]

    @property
    def sensor_modes(self):
        modes = [
            {"size": size, "bit_depth": bit_depth, "crop_limits": (0, 0, *crop_size)}
            for bit_depth in (8, 10)
            for size, crop_size in self.modes.items()
        ]
        for mode in modes:  # picamera2 probes each mode, which overwrites the current configuration.
            self.configure(
                self.create_video_configuration({"size": (640, 480)}, {"output_size": mode["size"]})
            )
        return modes

    def create_video_configuration(self, main, sensor=None, controls=None, queue=True):
        return {"main": {"format": "XBGR8888"} | main, "sensor": sensor or {}, "controls": controls or {}}

    def configure(self, configuration):
        assert not self.is_started, "Camera must be stopped before configuring"
        self.main, self.pending_controls = configuration["main"], {}
        width, height = configuration["sensor"].get("output_size", self.main["size"])

        def compute_penalty(requested, actual):
            return max(2 * (requested - actual), (actual - requested) / 4)

        def compute_distance(size):
            aspect_penalty = compute_penalty(width / height, size[0] / size[1])
            return compute_penalty(width, size[0]) + compute_penalty(height, size[1]) + 1500 * aspect_penalty

        self.mode = min(self.modes, key=compute_distance)
        self.set_controls(configuration["controls"])

    def set_controls(self, controls):
        assert controls.keys() <= self.camera_controls.keys(), "Control is not advertised by libcamera"
        self.pending_controls |= controls

    def start(self):
        self.controls, self.pending_controls, self.is_started = self.pending_controls, {}, True
        self.requests = deque({} for _ in range(CONTROL_LATENCY))

    @contextlib.contextmanager
    def captured_request(self, wait=None):
        assert self.is_started and wait
        if (required_exposure := next(self.required_exposures, None)) is None:
            self.pending_job_count += 1
            raise TimeoutError
        self.controls |= self.requests.popleft()
        self.smoothed_exposure = 0.8 * (self.smoothed_exposure or required_exposure) + 0.2 * required_exposure
        exposure, gain = self.split_exposure(self.smoothed_exposure)
        self.history.append((exposure, exposure * gain / required_exposure))
        metadata = {"SensorTimestamp": time.monotonic_ns(), "ExposureTime": exposure, "AnalogueGain": gain}
        blue = {"RGB888": (255, 0, 0), "BGR888": (0, 0, 255)}[self.main["format"]]
        yield types.SimpleNamespace(
            make_array=lambda name: np.broadcast_to(np.uint8(blue), (*self.main["size"][::-1], 3)),
            get_metadata=lambda: metadata,
        )
        self.requests.append(self.pending_controls)  # Releasing a request sends the pending controls.
        self.pending_controls = {}

    def split_exposure(self, total_exposure):
        """Return the exposure time and the gain whose product approximates `total_exposure`."""
        if not (exposure := min(self.controls.get("ExposureTime", 0), 33_333)):
            gain = MIN_GAIN
            for max_exposure, max_gain in EXPOSURE_STAGES:
                exposure, gain = min(total_exposure / gain, max_exposure), max_gain
                if exposure * max_gain >= total_exposure:
                    break
        exposure = max(1, exposure // LINE_DURATION_US) * LINE_DURATION_US
        return exposure, float(np.clip(total_exposure / exposure, MIN_GAIN, MAX_GAIN))

    def cancel_all_and_flush(self):
        self.pending_job_count = 0

    def stop(self):
        assert not self.pending_job_count, "stop() would block on the pending job"

    def close(self):
        self.is_closed = True


@pytest.fixture
def install_camera(monkeypatch):
    """A function that installs a fake `picamera2` module and returns the list of its camera instances."""

    def install_camera(required_exposures, modes=MODULE_3):
        attributes = {"required_exposures": iter(required_exposures), "modes": modes, "instances": []}
        camera_class = type("Picamera2", (FakePicamera2,), attributes)
        monkeypatch.setitem(sys.modules, "picamera2", types.SimpleNamespace(Picamera2=camera_class))
        return camera_class.instances

    return install_camera


def capture_until_timeout(instances, **options):
    with pytest.raises(StorefrontError, match="Check its cable"):
        for _ in picamera.read_frames(CameraOptions(**options)):
            pass
    assert instances[0].is_closed
    return instances[0]


@pytest.mark.parametrize(
    ("modes", "size", "expected_mode"),
    [
        (MODULE_1, (640, 480), (640, 480)),
        (MODULE_1, (1920, 1080), (1296, 972)),
        (MODULE_2, (640, 480), (1640, 1232)),
        (MODULE_2, (1920, 1080), (3280, 2464)),
        (MODULE_3, (640, 480), (2304, 1296)),
    ],
)
def test_sensor_mode_has_the_full_field_of_view(install_camera, modes, size, expected_mode):
    assert capture_until_timeout(install_camera([5000], modes), size=size).mode == expected_mode


@pytest.mark.parametrize("max_exposure", [2, 8, 20])
@pytest.mark.parametrize("exposure_ratio", [0.1, 0.9, 1.1, 1.15, 1.3, 2, 10])
def test_max_exposure_is_never_exceeded_in_constant_light(install_camera, max_exposure, exposure_ratio):
    required_exposures = max_exposure * 1000 * exposure_ratio * np.random.default_rng(0).normal(1, 0.005, 300)
    camera = capture_until_timeout(install_camera(required_exposures), max_exposure=max_exposure)
    exposures, brightness = np.transpose(camera.history)
    assert exposures.max() <= max_exposure * 1030
    assert np.abs(brightness[30:] - 1).max() < 0.05


def test_exposure_limiter_adapts_to_alternating_light_levels(install_camera):
    camera = capture_until_timeout(install_camera(([500] * 100 + [60_000] * 100) * 3), max_exposure=8)
    exposures, brightness = np.transpose(camera.history)
    assert 0 < np.count_nonzero(exposures > 8240) <= 3 * CONTROL_LATENCY
    assert np.abs(brightness[99::100] - 1).max() < 0.05


def test_max_exposure_above_frame_duration_sets_no_control(install_camera):
    assert capture_until_timeout(install_camera([500] * 3), max_exposure=50).controls == {"AfMode": 2}


def test_capture_timeout_is_logged_and_camera_is_reopened(install_camera, monkeypatch, caplog):
    monkeypatch.setattr(cameras, "RETRY_DELAYS", (0.01,))
    required_exposures = itertools.chain([9000] * 5, [None], iter(lambda: time.sleep(0.005) or 9000, None))
    instances = install_camera(required_exposures)
    with Camera("picamera", CameraOptions((64, 48), focus=4, max_exposure=5)) as camera:
        wait_until(lambda: len(instances) == 2 and instances[1].history)
        image = wait_until(camera.read).image
    assert image.shape == (48, 64, 3) and image[0, 0].tolist() == [255, 0, 0] and "cable" in caplog.text
    assert instances[1].controls == {"AfMode": 0, "LensPosition": 0.25, "ExposureTime": 5000}
    wait_until(lambda: instances[1].is_closed)


def test_busy_camera_is_reported(install_camera):
    install_camera([5000]).append(types.SimpleNamespace(is_closed=False))
    with Camera("picamera") as camera, pytest.raises(StorefrontError, match="another program"):
        wait_until(camera.read)
