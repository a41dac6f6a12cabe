"""File type detection by content."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from storefront.errors import StorefrontError
from storefront.io import images, pages, video

FileType = Literal["image", "pages", "animation", "video", "pdf"]
"""`pages` is a multi-page TIFF."""


def detect_file_type(source: object) -> FileType:
    """Return the type of `source`, which is a path, a file's bytes or an in-memory image.

    An unrecognized file has the type `image`, so that the image decoder reports the error.
    """
    if not isinstance(source, Path | bytes):
        return "image"
    with suppress(StorefrontError), images.open_image(source) as pil_image:
        if isinstance(source, Path) and source.suffix.lower() == ".mjpeg":
            return "video"
        if not pages.has_multiple_frames(pil_image):
            return "image"
        return "pages" if pil_image.format == "TIFF" else "animation"
    if isinstance(source, bytes):
        return "image"
    with suppress(StorefrontError):
        if pages.is_pdf(source):
            return "pdf"
    return "video" if video.is_video(source) else "image"
