"""Maps the browsers that upload frames to camera sources."""

from time import monotonic

from storefront.arrays import Image
from storefront.errors import StorefrontError
from storefront.io.cameras import Camera
from storefront.web.sources import Source
from storefront.web.state import PageState

DEVICE_TIMEOUT = 15.0  # seconds without a frame until a device is disconnected; long enough for a reload
# After a reload, frames with the previous device ID may still be in flight, however late, and are dropped.
# If they arrive for longer than this many seconds, they come from the original of a duplicated tab.
RELOAD_GRACE_PERIOD = 3.0
MAX_REPLACED_DEVICES = 64


class BrowserCameras:
    """Each page load generates a device ID. Not thread-safe: use this class only on the event loop."""

    def __init__(self, state: PageState, cameras: list[Camera]) -> None:
        self.primary_camera = next((camera for camera in cameras if camera.is_browser), None)
        """The camera that devices attach to, or None if the run has no `browser` source."""
        self._state = state
        self._sources: dict[str, Source] = {}
        self._last_frame_times: dict[str, float] = {}
        # For each device ID that a reload replaced, the time of its first frame since then, if any.
        self._replaced_devices: dict[str, float | None] = {}

    def get_source(self, device_id: str) -> Source | None:
        """Return the source of `device_id`, or None if that device is not connected."""
        return self._sources.get(device_id)

    def push_frame(
        self, device_id: str, image: Image, previous_device_id: str | None, source_name: str | None
    ) -> None:
        """Pass `image` to the camera of `device_id`.

        An unknown device takes over the source of `previous_device_id`, its ID before a page reload.
        Otherwise it gets a new source, with its earlier name `source_name` unless another device uses that.
        """
        if device_id not in self._sources:
            if device_id in self._replaced_devices:
                first_frame_time = self._replaced_devices[device_id] or monotonic()
                self._replaced_devices[device_id] = first_frame_time
                if monotonic() - first_frame_time < RELOAD_GRACE_PERIOD:
                    return
                del self._replaced_devices[device_id]
            if previous_device_id in self._sources:
                self._sources[device_id] = self._sources.pop(previous_device_id)
                del self._last_frame_times[previous_device_id]
                self._replaced_devices[previous_device_id] = None
                self._replaced_devices = dict(list(self._replaced_devices.items())[-MAX_REPLACED_DEVICES:])
            else:
                self._sources[device_id] = self._allocate_source(source_name)
        self._last_frame_times[device_id] = monotonic()
        if camera := self._sources[device_id].camera:
            camera.push_frame(image)

    def disconnect_device(self, device_id: str) -> None:
        """Release the source of `device_id`. An unknown ID is ignored."""
        if (source := self._sources.pop(device_id, None)) and source.camera:
            del self._last_frame_times[device_id]
            source.camera.detach_device()
            source.clear_frame()
            self._state.notify_change()

    def disconnect_idle_devices(self) -> None:
        """Disconnect every device that has sent no frame for DEVICE_TIMEOUT seconds."""
        for device_id, last_frame_time in list(self._last_frame_times.items()):
            if monotonic() - last_frame_time > DEVICE_TIMEOUT:
                self.disconnect_device(device_id)

    def _allocate_source(self, preferred_name: str | None) -> Source:
        if self.primary_camera is None:
            raise StorefrontError("Start storefront run with the source browser to use this device's camera.")
        camera = self.primary_camera.attach_device(preferred_name)
        reusable_sources = (
            source for source in self._state.sources.values() if source.camera and source.name == camera.name
        )
        source = next(reusable_sources, None) or self._state.add_source(camera.name)
        source.camera = camera
        source.clear_frame()
        return source
