"""The driver for Raspberry Pi camera modules, based on picamera2."""

import math
from typing import Any

from storefront.errors import StorefrontError
from storefront.io import devices
from storefront.io.devices import CameraOptions, FrameGenerator

MIN_FIELD_FRACTION = 0.95  # of the largest sensor crop area; full-field modes can differ by a thin border
FRAME_DURATION_US = 33_333  # in picamera2's video configuration; the upper bound of the exposure time
EXPOSURE_TOLERANCE = 1.03  # A sensor rounds the exposure time to whole lines and the gain to steps.
MIN_BRIGHT_FRAME_COUNT = 5  # consecutive frames, so that a passing headlight does not change the mode
MANUAL_FOCUS, CONTINUOUS_FOCUS = 0, 2  # values of libcamera's AfMode


def read_frames(options: CameraOptions) -> FrameGenerator:
    """Open the camera with `options` and yield `(image, timestamp)`. Raise `StorefrontError` on failure."""
    camera = _open_camera()
    try:
        camera.configure(
            camera.create_video_configuration(
                main={"size": options.size, "format": "RGB888"},  # RGB888 has BGR byte order.
                sensor=_select_sensor_mode(camera.sensor_modes, options.size),
                controls=_get_focus_controls(options.focus) if "AfMode" in camera.camera_controls else {},
                queue=False,
            )
        )
        max_exposure_us = (options.max_exposure or math.inf) * 1000
        limiter = None
        if max_exposure_us < FRAME_DURATION_US:
            limiter = _ExposureLimiter(camera, round(max_exposure_us))
        camera.start()
        while True:
            with camera.captured_request(wait=devices.TIMEOUT) as request:
                image, metadata = request.make_array("main"), request.get_metadata()
                if limiter:  # Must precede the release of the request, which sends the new controls.
                    limiter.update(metadata["ExposureTime"], metadata["AnalogueGain"])
            yield image, metadata["SensorTimestamp"] / 1e9
    except TimeoutError:
        raise StorefrontError(f"returned no frame within {devices.TIMEOUT:g} s. Check its cable.") from None
    finally:
        camera.cancel_all_and_flush()  # After a timeout, `stop` would block on the pending request.
        camera.stop()
        camera.close()


def _open_camera() -> Any:
    try:
        from picamera2 import Picamera2
    except ImportError:
        raise StorefrontError(
            "picamera2 is not installed. On Raspberry Pi OS, run scripts/pi-setup."
        ) from None
    except ValueError:
        raise StorefrontError(
            "picamera2 is incompatible with this NumPy. Run scripts/pi-setup, which uses the system's NumPy."
        ) from None
    if not Picamera2.global_camera_info():
        raise StorefrontError("no camera found. Check its cable with rpicam-hello.")
    try:
        return Picamera2()
    except RuntimeError:
        raise StorefrontError(
            "cannot be opened. Is another program using it, such as the storefront service?"
        ) from None


def _select_sensor_mode(modes: list[dict[str, Any]], size: tuple[int, int]) -> dict[str, Any]:
    """Return the configuration of the full-field sensor mode with the fewest pixels that covers `size`.

    By default, picamera2 selects the mode nearest to `size`, which is often a center crop of the sensor.
    """

    def get_crop_area(mode: dict[str, Any]) -> int:
        _, _, width, height = mode["crop_limits"]
        return width * height

    def compute_cost(mode: dict[str, Any]) -> tuple[float, int, int]:
        width, height = mode["size"]
        upscale_factor = max(1.0, size[0] / width, size[1] / height)
        return upscale_factor, width * height, -mode["bit_depth"]

    modes = [mode for mode in modes if "crop_limits" in mode]  # The modes of a USB camera lack this key.
    if not modes:
        return {}
    min_area = MIN_FIELD_FRACTION * max(map(get_crop_area, modes))
    best_mode = min((mode for mode in modes if get_crop_area(mode) >= min_area), key=compute_cost)
    return {"output_size": best_mode["size"], "bit_depth": best_mode["bit_depth"]}


def _get_focus_controls(distance_meters: float | None) -> dict[str, float]:
    if distance_meters is None:
        return {"AfMode": CONTINUOUS_FOCUS}
    return {"AfMode": MANUAL_FOCUS, "LensPosition": 1 / distance_meters}  # in dioptres


class _ExposureLimiter:
    """Emulates a maximum exposure time, which libcamera lacks, with a fixed exposure and automatic gain.

    Automatic exposure resumes only at minimum gain, where the required exposure is below the limit. A control
    takes effect after about nine frames, so a frame counts only if its metadata reflects the fixed exposure.
    """

    def __init__(self, camera: Any, max_exposure_us: int) -> None:
        self._camera = camera
        self._max_exposure_us = max(max_exposure_us, camera.camera_controls["ExposureTime"][0])
        self._min_gain = camera.camera_controls.get("AnalogueGain", (1.0,))[0]
        self._bright_frame_count = 0
        self._set_exposure_mode(is_fixed=True)

    def update(self, exposure_us: float, gain: float) -> None:
        """Switch between fixed and automatic exposure, given the metadata of the latest frame."""
        exposure_threshold = self._max_exposure_us * EXPOSURE_TOLERANCE
        if not self._is_fixed:
            if exposure_us > exposure_threshold:
                self._set_exposure_mode(is_fixed=True)
            return
        is_too_bright = exposure_us <= exposure_threshold and gain <= self._min_gain * 1.01
        self._bright_frame_count = self._bright_frame_count + 1 if is_too_bright else 0
        if self._bright_frame_count >= MIN_BRIGHT_FRAME_COUNT:
            self._set_exposure_mode(is_fixed=False)

    def _set_exposure_mode(self, is_fixed: bool) -> None:
        self._is_fixed, self._bright_frame_count = is_fixed, 0
        # An exposure time of 0 selects automatic exposure.
        self._camera.set_controls({"ExposureTime": self._max_exposure_us if is_fixed else 0})
