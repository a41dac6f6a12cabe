"""Extraction of the full-size JPEG preview from DNG and other raw photos that are TIFF files.

A TIFF reader sees only the first image of such a file, which is usually a thumbnail.
"""

import io
import struct
from contextlib import suppress
from typing import Any, BinaryIO

import PIL.Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

MIN_PREVIEW_SCALE = 0.9  # of the sensor data's longer side, which includes masked borders
MAX_DIRECTORIES = 32
MAX_PREVIEW_BYTES = 200_000_000
_SENSOR_PHOTOMETRICS = (32803, 34892)  # color filter array, and linear raw
_JPEG_COMPRESSIONS = (6, 7)
_MAX_EXIF_BYTES = 65_533  # the capacity of a JPEG segment


def extract_preview(file: BinaryIO) -> bytes | None:
    """Return the full-size preview of a raw photo, as a JPEG with the photo's EXIF, or None for other files.

    Raise `ValueError` if `file` is a raw photo without such a preview.
    """
    directories = _read_directories(file)
    is_raw = any(Base.DNGVersion in directory or _is_sensor_data(directory) for directory in directories)
    if not is_raw:
        return None
    full_side = max(
        directory.get(tag, 0) for directory in directories for tag in (Base.ImageWidth, Base.ImageLength)
    )
    preview, preview_size = b"", (0, 0)
    for directory in directories:
        jpeg = _read_jpeg(file, directory)
        with suppress(OSError), PIL.Image.open(io.BytesIO(jpeg), formats=("JPEG",)) as image:
            if max(image.size) > max(preview_size):
                preview, preview_size = jpeg, image.size
    if not preview or max(preview_size) < MIN_PREVIEW_SCALE * full_side:
        raise ValueError("it is a raw photo without a full-size JPEG preview. Export it as JPEG")
    exif = _copy_exif(file)
    # Of several EXIF segments, readers use the first.
    return preview[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + preview[2:]


def _read_directories(file: BinaryIO) -> list[Any]:
    """Return the first image file directory, and all others if it has the tags of a raw photo."""
    header = file.read(8)
    if len(header) < 8 or header[:4] not in (b"II*\0", b"MM\0*"):
        return []
    directories: dict[int, Any] = {}
    offsets = [ImageFileDirectory_v2(header).next]
    while offsets and len(directories) < MAX_DIRECTORIES:
        if not (offset := offsets.pop()) or offset in directories:
            continue
        file.seek(offset)
        directory = directories[offset] = ImageFileDirectory_v2(header)
        directory.load(file)
        if len(directories) == 1 and Base.DNGVersion not in directory and Base.SubIFDs not in directory:
            break
        offsets += [directory.next, *_get_values(directory, Base.SubIFDs)]
    return list(directories.values())


def _get_values(directory: Any, tag: int) -> tuple[int, ...]:
    value = directory.get(tag, ())
    return tuple(item for item in (value if isinstance(value, tuple) else [value]) if isinstance(item, int))


def _is_sensor_data(directory: Any) -> bool:
    return directory.get(Base.PhotometricInterpretation) in _SENSOR_PHOTOMETRICS


def _read_jpeg(file: BinaryIO, directory: Any) -> bytes:
    """Return the rendered image of `directory` if it is stored as one JPEG stream, or else no bytes."""
    tags = Base.JpegIFOffset, Base.JpegIFByteCount
    if tags[0] not in directory:
        is_rendered = directory.get(Base.PhotometricInterpretation) in (1, 2, 6)  # gray, RGB or YCbCr
        is_complete_jpeg = directory.get(Base.Compression) in _JPEG_COMPRESSIONS and (
            Base.JPEGTables not in directory
        )
        if not is_rendered or not is_complete_jpeg:
            return b""
        tags = Base.StripOffsets, Base.StripByteCounts
    offsets, byte_counts = (_get_values(directory, tag) for tag in tags)
    if len(offsets) != 1 or len(byte_counts) != 1:
        return b""
    file.seek(offsets[0])
    return file.read(min(byte_counts[0], MAX_PREVIEW_BYTES))


def _copy_exif(file: BinaryIO) -> bytes:
    """Return an EXIF segment with the orientation, times, lens and position of the raw photo in `file`."""
    source, exif = PIL.Image.Exif(), PIL.Image.Exif()
    file.seek(0)
    source.load_from_fp(file)
    for tag in (Base.Orientation, Base.Make, Base.Model, Base.DateTime, Base.XMLPacket):
        if tag in source and len(str(source[tag])) < _MAX_EXIF_BYTES // 2:
            exif[tag] = source[tag]
    for directory_tag in (IFD.Exif, IFD.GPSInfo):
        tags = source.get_ifd(directory_tag).items()
        excluded_tags = Base.MakerNote, Base.UserComment, IFD.Interop
        if values := {tag: value for tag, value in tags if tag not in excluded_tags}:
            exif[directory_tag] = values
    return exif.tobytes()
