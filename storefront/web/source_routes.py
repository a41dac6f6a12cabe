"""Internal endpoints for the page state, frames and playback control."""

import asyncio
import re
import time
import zlib
from typing import Any

from aiohttp import web

from storefront.arrays import Image
from storefront.recognizer import Recognizer
from storefront.runner.steps import Step, create_record
from storefront.web.browser_cameras import BrowserCameras
from storefront.web.editor import DatabaseEditor
from storefront.web.responses import create_json_response, parse_number
from storefront.web.sent_frames import SentFrameCache
from storefront.web.sources import DisplayFrame, Source
from storefront.web.state import PageState
from storefront.web.uploads import UploadReceiver

# Seconds after which /api/state responds even without a change, so that clients can detect an outage.
LONG_POLL_TIMEOUT = 1.0
BACKGROUND_POLL_DELAY = 0.2  # seconds; throttles clients that request no frames
PREVIEW_SIZES = (640, 960, 1280, 1920)  # longer side in pixels; few sizes, so clients share cached JPEGs
MAX_FRAME_SIDE = 4096  # pixels; the canvas size limit of iOS
MAX_FRAME_BYTES = 8_000_000
MAX_CONCURRENT_FRAME_UPLOADS = 8


class SourceRoutes:
    """Handlers for the state, playback, browser cameras and the uploaded image."""

    def __init__(
        self,
        recognizer: Recognizer,
        state: PageState,
        editor: DatabaseEditor,
        browser_cameras: BrowserCameras,
        upload_receiver: UploadReceiver,
    ) -> None:
        self._recognizer = recognizer
        self._state = state
        self._editor = editor
        self._browser_cameras = browser_cameras
        self._upload_receiver = upload_receiver
        # Frames have a separate concurrency limit, so that queued photo uploads do not block the cameras.
        self._frame_receiver = UploadReceiver(MAX_CONCURRENT_FRAME_UPLOADS, MAX_FRAME_BYTES)
        self._sent_frames = SentFrameCache()
        self._upload_indices: dict[int, int] = {}  # by checksum, as phones call every photo image.jpg
        self._upload_source: Source | None = None  # displays the image posted to /api/image

    def create_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/state", self._poll_state),
            web.get(r"/api/sources/{id:\d{1,15}}/frame.jpg", self._get_full_frame),
            web.post(r"/api/sources/{id:\d{1,15}}/{action:play|pause|seek}", self._handle_playback_command),
            web.post("/api/frame", self._receive_frame),
            web.post("/api/disconnect", self._disconnect_device),
            web.post("/api/image", self._receive_image),
            web.post("/api/image/close", self._close_image),
        ]

    async def refresh_still_frames(self) -> None:
        """Re-run recognition on the players' current frames and the uploaded image, after a database edit."""
        for source in self._state.sources.values():
            if source.player and source.frame:
                source.player.refresh()
        if self._upload_source and (frame := self._upload_source.frame):
            await self._show_uploaded_image(self._upload_source.name, frame.image, frame.position)

    async def _poll_state(self, request: web.Request) -> web.Response:
        """Respond with the state once its version differs from the `last_version` parameter.

        The `frames` parameter lists the client's tiles as `source_id:frame_id:pixels`. Newer frames are
        embedded in the response, because a browser opens at most six connections per host for all its tabs.
        """
        query, frame_requests = request.query, []
        if query.get("last_server_id") == self._state.server_id:
            frame_requests = re.findall(r"(\d{1,15}):(\d{1,15}):(\d{1,15})", query.get("frames", ""))
            if not frame_requests:
                await asyncio.sleep(BACKGROUND_POLL_DELAY)
            last_version = int(parse_number(query.get("last_version", ""), "last_version"))
            await self._state.wait_for_change(last_version, LONG_POLL_TIMEOUT)
        device_id, new_frames = query.get("device_id", ""), {}
        self._sent_frames.register_poll(device_id)
        for source_id, frame_id, pixels in (map(int, fields) for fields in frame_requests):
            if (
                (source := self._state.sources.get(source_id))
                and source.frame
                and source.frame.id != frame_id
            ):
                self._sent_frames.add_frame(device_id, source, source.frame, frame_id)
                new_frames[source_id] = source.frame, _select_preview_size(pixels)
        device_source = self._browser_cameras.get_source(device_id)
        content = {
            **self._state.as_json(),
            **self._editor.as_json(),
            "accepts_browser_camera": self._browser_cameras.primary_camera is not None,
            "device_source_id": device_source and device_source.id,
            "upload_source_id": self._upload_source and self._upload_source.id,
        }
        content["frames"] = await asyncio.to_thread(_encode_frames, new_frames) if new_frames else {}
        return create_json_response(content)

    async def _get_full_frame(self, request: web.Request) -> web.Response:
        frame_id = int(parse_number(request.query.get("frame_id", ""), "frame_id"))
        if (frame := self._sent_frames.find_frame(self._get_source(request), frame_id)) is None:
            raise web.HTTPNotFound(text=f"The frame with frame_id {frame_id} is no longer cached.")
        jpeg = await asyncio.to_thread(frame.encode_jpeg, MAX_FRAME_SIDE, quality=95)
        return web.Response(body=jpeg, content_type="image/jpeg")

    async def _handle_playback_command(self, request: web.Request) -> web.Response:
        """Play, pause or seek. Each action also seeks to the `position` parameter, if it is given."""
        if (player := self._get_source(request).player) is None:
            raise web.HTTPBadRequest(text="Only file sources support play, pause and seek.")
        action, position_text = request.match_info["action"], request.query.get("position")
        position = None if position_text is None else parse_number(position_text, "position")
        if action == "pause":
            player.pause()
        if position is not None:
            player.seek(position)
        if action == "play":
            player.play()
        self._state.notify_change()
        return create_json_response({})

    async def _receive_frame(self, request: web.Request) -> web.Response:
        async with self._frame_receiver.receive_upload(request) as upload:
            image = await asyncio.to_thread(upload.get_single_file().decode_image, MAX_FRAME_SIDE**2)
        query = request.query
        self._browser_cameras.push_frame(
            query.get("device_id", ""), image, query.get("previous_device_id"), query.get("source_name")
        )
        return create_json_response({})

    async def _disconnect_device(self, request: web.Request) -> web.Response:
        self._browser_cameras.disconnect_device(request.query.get("device_id", ""))
        return create_json_response({})

    async def _receive_image(self, request: web.Request) -> web.Response:
        async with self._upload_receiver.receive_upload(request) as upload:
            file = upload.get_single_file()
            image = await asyncio.to_thread(file.decode_image)
            index = self._upload_indices.setdefault(zlib.crc32(file.content), len(self._upload_indices))
            await self._show_uploaded_image(file.name or "Picture", image, index)
        return create_json_response({})

    async def _close_image(self, request: web.Request) -> web.Response:
        if self._upload_source:
            self._state.remove_source(self._upload_source)
        self._upload_source = None
        return create_json_response({})

    async def _show_uploaded_image(self, name: str, image: Image, position: float | None) -> None:
        start_time = time.perf_counter()
        detections = await asyncio.to_thread(self._recognizer.recognize, image)
        self._upload_source = self._upload_source or self._state.add_source(name)
        self._upload_source.name = name
        record = create_record(start_time, name, detections, image=image)
        self._state.apply_step(self._upload_source, Step(record, image=image), position)

    def _get_source(self, request: web.Request) -> Source:
        if (source := self._state.sources.get(int(request.match_info["id"]))) is None:
            raise web.HTTPNotFound(text="There is no such source.")
        return source


def _select_preview_size(min_size: int) -> int:
    return next((size for size in PREVIEW_SIZES if size >= min_size), PREVIEW_SIZES[-1])


def _encode_frames(frames: dict[int, tuple[DisplayFrame, int]]) -> dict[str, Any]:
    """Serialize `frames`, which maps source IDs to a frame and its preview size."""
    return {str(source_id): frame.as_json(max_side) for source_id, (frame, max_side) in frames.items()}
