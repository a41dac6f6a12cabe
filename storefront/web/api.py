"""The documented, stable HTTP API, which openapi.yaml describes."""

import asyncio
import copy
import math
import re
from contextlib import aclosing, suppress

from aiohttp import hdrs, web

from storefront.errors import raise_error
from storefront.geo.geotagger import Geotagger
from storefront.recognizer import Recognizer
from storefront.records import Record
from storefront.runner.file_steps import FileRecognizer
from storefront.web import openapi
from storefront.web.access import AccessControl
from storefront.web.editor import DatabaseEditor
from storefront.web.event_stream import EventStream
from storefront.web.responses import create_json_response, parse_number
from storefront.web.uploads import UploadedFile, UploadReceiver

# Seconds for which /health waits for a reload, which may be queued behind an edit. Probes often allow 1 s.
HEALTH_RELOAD_TIMEOUT = 0.5
EVENT_STREAM_HEADERS = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}  # no nginx buffering


class PublicApi:
    """Handlers for /health, /openapi.json, /api/recognize and /api/events."""

    def __init__(
        self,
        recognizer: Recognizer,
        editor: DatabaseEditor,
        upload_receiver: UploadReceiver,
        event_stream: EventStream,
        access_control: AccessControl,
    ) -> None:
        self._recognizer = recognizer
        self._editor = editor
        self._upload_receiver = upload_receiver
        self._event_stream = event_stream
        self._access_control = access_control
        self._reload_task: asyncio.Task[None] | None = None

    def create_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/health", self._get_health),
            web.get("/openapi.json", self._get_openapi_document),
            web.post("/api/recognize", self._recognize_image),
            web.get("/api/events", self._stream_events, allow_head=False),
        ]

    async def _get_health(self, request: web.Request) -> web.Response:
        openapi.check_query(request)
        if self._reload_task is None or self._reload_task.done():
            self._reload_task = asyncio.create_task(self._editor.reload_if_modified())
        await asyncio.wait([self._reload_task], timeout=HEALTH_RELOAD_TIMEOUT)
        error = self._editor.as_json()["database"]["error"]
        content: dict[str, object] = {"status": "error" if error else "ok"}
        if self._access_control.is_authenticated(request):
            content["brands"] = len(self._recognizer.brands)
            if error:
                content["error"] = error
        return create_json_response(content, 503 if error else 200)

    async def _get_openapi_document(self, request: web.Request) -> web.Response:
        openapi.check_query(request)
        return create_json_response(openapi.load_document())

    async def _recognize_image(self, request: web.Request) -> web.Response:
        openapi.check_query(request)
        async with self._upload_receiver.receive_upload(request) as upload:
            file = upload.get_single_file()
            openapi.check_form(request, upload.form_field_names)
            recognizer = copy.copy(self._recognizer)  # `min_score` must not apply to other requests
            if min_score_text := upload.fields.get("min_score"):
                recognizer.min_score = parse_number(min_score_text, "min_score", 0, 1)
            record = await asyncio.to_thread(_recognize_file, recognizer, file)
        return create_json_response(record.as_json())

    async def _stream_events(self, request: web.Request) -> web.StreamResponse:
        openapi.check_query(request)
        response = web.StreamResponse(headers=EVENT_STREAM_HEADERS)
        async with aclosing(self._event_stream.read_messages(_parse_last_event_id(request))) as messages:
            with suppress(ConnectionError):
                async for text in messages:
                    # The first message fixes the client's position in the stream, so the headers follow it.
                    await response.prepare(request)
                    await response.write(text.encode())
        return response


def _recognize_file(recognizer: Recognizer, file: UploadedFile) -> Record:
    """Return the record that `run` gives the photo `file`, with the position and time in its metadata."""
    name = file.name or "upload"
    step = FileRecognizer(recognizer, 0, math.inf).recognize_photo(
        file.content, file.decode_image(), name, None
    )
    assert step.record is not None
    get_camera_state = Geotagger().create_photo_lookup([(file.content, name)], raise_error)
    return get_camera_state(0).tag_record(step.record)


def _parse_last_event_id(request: web.Request) -> int | None:
    # When `EventSource` reconnects, it repeats its URL and adds the header, so the header is more recent.
    text = request.headers.get(hdrs.LAST_EVENT_ID) or request.query.get("last_event_id")
    if text and not re.fullmatch(r"[0-9]{1,19}", text):
        raise web.HTTPBadRequest(text=f"Last-Event-ID must be the id of a message, or 0; got {text[:40]!r}.")
    return int(text) if text else None
