"""Retains the full-resolution frames that clients display, so that they can enroll a sign from them."""

from time import monotonic

from storefront.web.sources import DisplayFrame, Source

CLIENT_TIMEOUT = 30.0  # seconds without a poll after which a client's frames are released
MAX_CLIENT_COUNT = 16


class SentFrameCache:
    """At most two frames for each client and source: the displayed one, and the one in flight."""

    def __init__(self) -> None:
        self._frames: dict[str, dict[Source, list[DisplayFrame]]] = {}
        self._poll_times: dict[str, float] = {}  # by client ID, least recent first

    def register_poll(self, client_id: str) -> None:
        """Mark `client_id` as active. Release the frames of inactive clients and of cleared sources."""
        self._poll_times.pop(client_id, None)
        self._poll_times[client_id] = now = monotonic()
        self._poll_times = {
            other_id: poll_time
            for other_id, poll_time in list(self._poll_times.items())[-MAX_CLIENT_COUNT:]
            if now - poll_time < CLIENT_TIMEOUT
        }
        self._frames = {
            other_id: {source: frames for source, frames in frames_by_source.items() if source.frame}
            for other_id, frames_by_source in self._frames.items()
            if other_id in self._poll_times
        }

    def add_frame(self, client_id: str, source: Source, frame: DisplayFrame, displayed_frame_id: int) -> None:
        """Retain `frame`, which is sent to `client_id`, and the frame `displayed_frame_id`."""
        displayed_frame = self.find_frame(source, displayed_frame_id)
        frames = [displayed_frame, frame] if displayed_frame else [frame]
        self._frames.setdefault(client_id, {})[source] = frames

    def find_frame(self, source: Source, frame_id: int) -> DisplayFrame | None:
        """Return the frame `frame_id` of `source` if it is retained or the latest, and otherwise None."""
        frames = [frame for by_source in self._frames.values() for frame in by_source.get(source, ())]
        return next((frame for frame in (source.frame, *frames) if frame and frame.id == frame_id), None)
