"""Reading of the MP4 boxes that FFmpeg does not expose."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

MAX_PAYLOAD_SIZE = 1 << 20  # bytes; a longer payload is truncated


def read_boxes(path: Path, *box_types: bytes) -> list[bytes]:
    """Return the payload of each box at the path `box_types`, such as `b"moov", b"udta"`, in file order."""
    with path.open("rb") as file:
        return list(_read_payloads(file, 0, path.stat().st_size, *box_types))


def _read_payloads(
    file: BinaryIO, start: int, end: int, box_type: bytes, *child_types: bytes
) -> Iterator[bytes]:
    while start + 16 <= end:
        file.seek(start)
        size, current_type, extended_size = struct.unpack(">I4sQ", file.read(16))
        size, header_size = (extended_size, 16) if size == 1 else (size, 8)
        if not header_size <= size <= end - start:
            return
        if current_type == box_type and child_types:
            yield from _read_payloads(file, start + header_size, start + size, *child_types)
        elif current_type == box_type:
            file.seek(start + header_size)
            yield file.read(min(size - header_size, MAX_PAYLOAD_SIZE))
        start += size
