"""Counting of the photos and videos in a directory that a command does not read."""

import logging
import mimetypes
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MAX_LISTED_SUFFIXES = 8
# The extensions that `mimetypes` may lack: raw photos, other images, and videos.
_MEDIA_SUFFIX_PATTERN = re.compile(
    r"\.(3fr|arw|cr[23w]|dng|erf|gpr|iiq|nef|nrw|orf|pef|raf|raw|rw[2l]|srw|x3f"
    r"|exr|hdr|insp|j2k|jp2|jxl|jxr|psd|svgz|tga"
    r"|360|asf|braw|dav|divx|dv|f4v|flv|h26[45]|hevc|insv|m2ts|m2v|mjpe?g|mkv|mts|mxf|ogv|r3d|ts|vob|y4m)"
)
# JPEG, PNG, GIF, TIFF, WebP and AVI, Matroska, and ISO base media such as MP4 and HEIF.
_SIGNATURE_PATTERN = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF....(WEBP|AVI )|\x1a\x45\xdf\xa3|....ftyp(?!M4A)",
    re.DOTALL,
)

log = logging.getLogger("storefront")


def report_skipped_media(directory: Path, skipped_paths: Iterable[Path]) -> None:
    """Log one warning that counts the images and videos among `skipped_paths` by extension, if any."""
    media_types = mimetypes.MimeTypes().types_map[True]  # Python's own table, and not the system's
    counts = Counter(
        path.suffix.lower() or "without an extension"
        for path in skipped_paths
        if _is_media(path, media_types.get(path.suffix.lower()))
    )
    if counts:
        summary = ", ".join(
            f"{count:,} {suffix}" for suffix, count in counts.most_common(MAX_LISTED_SUFFIXES)
        )
        log.warning(
            f"{directory}: skipped {counts.total():,} media file{'s' if counts.total() > 1 else ''} by type "
            f"({summary}{', …' if len(counts) > MAX_LISTED_SUFFIXES else ''}). "
            "Convert them, or name them individually to have them read by their content."
        )


def _is_media(path: Path, media_type: str | None) -> bool:
    if _MEDIA_SUFFIX_PATTERN.fullmatch(path.suffix.lower()):
        return True
    if media_type:
        return media_type.startswith(("image/", "video/"))
    if path.is_file():  # Opening a pipe would block.
        with suppress(OSError), path.open("rb") as file:
            return bool(_SIGNATURE_PATTERN.match(file.read(12)))
    return False
