"""Text outputs: logs that are flushed line by line, and documents that are written atomically."""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from storefront.config.settings import AnyPath
from storefront.errors import StorefrontError, describe_error
from storefront.escaping import serialize_json
from storefront.io.atomic_write import write_bytes_atomically
from storefront.output.overwrite_check import OutputFormat, add_checksum, check_replaceable
from storefront.output.standard_streams import ignore_broken_pipe

TAIL_SIZE = 1 << 20  # bytes read from the end of an existing log to find its last lines


class LogWriter:
    """An unbuffered, line-oriented output. The path `-` is standard output. A partial write is rolled back.

    An existing file is unchanged until `open` or the first `write`, so a run that reads no input keeps it.
    """

    output_format: OutputFormat = "jsonl"
    id_pattern = rb'(?:"event": "\w+"|"visible": [\d.]+), "id": (\d+)'  # in an event or a detection

    def __init__(self, path: AnyPath, append: bool = False) -> None:
        existing_format = check_replaceable(path)
        if append and existing_format not in (None, self.output_format):
            raise StorefrontError(f"{path}: contains output in another format. Choose another name.")
        self._path, self._append = path, append
        self._is_resuming = append and existing_format is not None
        self._file: io.FileIO | None = None

    def open(self) -> None:
        """Create, truncate or resume the file, unless it is open already."""
        if self._file is None and str(self._path) != "-":
            with wrap_write_errors(self._path):
                Path(self._path).parent.mkdir(parents=True, exist_ok=True)
                if self._is_resuming:
                    self._repair_last_line()
                self._file = io.FileIO(self._path, "a" if self._append else "w")
                self._append = True  # reopening must not truncate the file

    def write(self, text: str) -> None:
        """Write all of `text`, or raise `StorefrontError` and write none of it."""
        self.open()
        data = memoryview(_encode_text(text))
        if self._file is None:
            _write_stdout(data)
            return
        with wrap_write_errors(self._path):
            bytes_written = 0
            try:
                while bytes_written < len(data):
                    bytes_written += self._file.write(data[bytes_written:])
            except OSError:
                if bytes_written and Path(self._path).is_file():
                    self._file.truncate(self._file.tell() - bytes_written)
                raise

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def read_max_id(self) -> int:
        """Return the highest sighting id in the last `TAIL_SIZE` bytes of the resumed file, or else 0."""
        tail = _read_tail(Path(self._path)) if self._is_resuming else b""
        return max(map(int, re.findall(self.id_pattern, tail)), default=0)

    def _repair_last_line(self) -> None:
        """Terminate or remove an unterminated last line, as left by a power failure."""
        path = Path(self._path)
        if partial_line := _read_tail(path).rpartition(b"\n")[2]:
            if (ending := self._complete_line(partial_line)) is None:
                os.truncate(path, path.stat().st_size - len(partial_line))
            else:
                with path.open("ab") as file:
                    file.write(ending)

    def _complete_line(self, partial_line: bytes) -> bytes | None:
        """Return the bytes that terminate `partial_line`, or None if it would still make parsers fail."""
        return b"\n" if _is_json(partial_line) else None


class JsonLinesWriter(LogWriter):
    def write_record(self, record: dict[str, Any]) -> None:
        """Write `record` as one line of JSON."""
        self.write(serialize_json(record) + "\n")


def write_json_lines(path: AnyPath, records: Iterable[dict[str, Any]]) -> None:
    """Write `records` to `path`, one on each line. With no records, the file is empty."""
    with closing(JsonLinesWriter(path)) as writer:
        writer.open()
        for record in records:
            writer.write_record(record)


def write_json(path: AnyPath, content: dict[str, Any], ascii_only: bool = False) -> None:
    """Write `content` to `path` atomically, with a checksum. `ascii_only` escapes all other characters."""
    text = json.dumps(content) if ascii_only else serialize_json(content)
    write_document(path, add_checksum(_encode_text(text + "\n")))


def write_document(path: AnyPath, content: str | bytes) -> None:
    """Write `content` to `path` atomically, or to standard output if `path` is `-`."""
    check_replaceable(path)
    data = _encode_text(content) if isinstance(content, str) else content
    if str(path) == "-":
        _write_stdout(data)
        return
    with wrap_write_errors(path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_bytes_atomically(Path(path), data)


def _encode_text(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def _write_stdout(data: bytes | memoryview) -> None:
    with ignore_broken_pipe(sys.stdout):
        sys.stdout.buffer.write(data)
        sys.stdout.flush()


@contextmanager
def wrap_write_errors(path: AnyPath) -> Iterator[None]:
    """Convert an `OSError` in the block to a `StorefrontError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise StorefrontError(f"{path}: cannot be written: {describe_error(error)}.") from None


def _read_tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_SIZE))
        return file.read()


def _is_json(line: bytes) -> bool:
    with suppress(ValueError):
        return bool(json.loads(line))
    return False
