"""Receives files that are posted as a raw request body or as multipart form data."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from aiohttp import BodyPartReader, web

from storefront.arrays import Image
from storefront.errors import describe_error
from storefront.io import images

MAX_BYTES = 50_000_000
MAX_PIXELS = 110_000_000
MAX_FORM_PARTS = 200
READ_TIMEOUT = 20.0  # seconds per chunk; a stalled client would otherwise block the queued uploads
_CHUNK_SIZE = 2**16


@dataclass(frozen=True)
class UploadedFile:
    name: str
    """Empty if the client sent no file name."""
    content: bytes

    def decode_image(self, max_pixels: int = MAX_PIXELS) -> Image:
        """Return `content` as a BGR image. Raise StorefrontError if it is invalid or over `max_pixels`."""
        return images.read_image(self.content, self.name or "upload", max_pixels)


@dataclass
class Upload:
    fields: dict[str, str]
    """The query parameters and the form's text fields."""
    files: list[UploadedFile] = field(default_factory=list)
    form_field_names: list[str] = field(default_factory=list)
    """The name of each text field of the form, with repetitions."""

    def get_single_file(self) -> UploadedFile:
        """Return the uploaded file. Raise HTTPBadRequest unless there is exactly one."""
        if len(self.files) != 1:
            raise web.HTTPBadRequest(
                text=f"The request contains {len(self.files)} files. Send exactly one image, as the body "
                "or as a multipart form file: curl -F image=@shop.jpg."
            )
        return self.files[0]


class UploadReceiver:
    """Reads at most `max_concurrency` uploads at a time, each of at most `max_bytes`.

    The bodies of waiting requests stay unread in their sockets, which bounds memory use.
    """

    def __init__(self, max_concurrency: int, max_bytes: int = MAX_BYTES) -> None:
        self._semaphore = asyncio.Semaphore(max_concurrency)
        self._max_bytes = max_bytes

    @asynccontextmanager
    async def receive_upload(self, request: web.Request) -> AsyncIterator[Upload]:
        """Read the body of `request` and yield it as an `Upload`.

        The semaphore is held until the block exits, because decoded images use more memory than the upload.
        """
        self._check_size(request.content_length or 0)
        async with self._semaphore:
            upload = Upload(dict(request.query))
            try:
                if request.content_type == "multipart/form-data":
                    await self._read_form(request, upload)
                elif content := await self._read_content(partial(request.content.read, _CHUNK_SIZE)):
                    upload.files.append(UploadedFile(request.query.get("file", ""), content))
                yield upload
            finally:
                upload.files.clear()

    async def _read_form(self, request: web.Request, upload: Upload) -> None:
        try:
            reader, byte_count = await request.multipart(), 0
            for _ in range(MAX_FORM_PARTS + 1):
                if not isinstance(part := await _wait_for_read(reader.next()), BodyPartReader):
                    return
                content = await self._read_content(partial(part.read_chunk, _CHUNK_SIZE), byte_count)
                byte_count += len(content)
                if part.filename is None:
                    upload.fields[part.name or ""] = content.decode(errors="replace")
                    upload.form_field_names.append(part.name or "")
                elif content or part.filename:  # browsers send an empty part for an empty file input
                    upload.files.append(UploadedFile(part.filename, content))
        except (ValueError, AssertionError) as error:  # aiohttp raises either for a truncated form
            raise web.HTTPBadRequest(text=f"The form cannot be read: {describe_error(error)}.") from None
        raise web.HTTPBadRequest(text=f"The form has more than {MAX_FORM_PARTS} parts. Send fewer at a time.")

    async def _read_content(
        self, read_chunk: Callable[[], Awaitable[bytes]], previous_byte_count: int = 0
    ) -> bytes:
        content = bytearray()
        while chunk := await _wait_for_read(read_chunk()):
            content += chunk
            self._check_size(previous_byte_count + len(content))
        return bytes(content)

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            message = f"The upload is larger than the limit of {self._max_bytes // 10**6} MB. Scale it down."
            raise web.HTTPRequestEntityTooLarge(self._max_bytes, byte_count, text=message)


async def _wait_for_read[Result](pending_read: Awaitable[Result]) -> Result:
    try:
        return await asyncio.wait_for(pending_read, READ_TIMEOUT)
    except TimeoutError:
        raise web.HTTPRequestTimeout(text="The upload timed out. Send it again.") from None
