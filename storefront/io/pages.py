"""Lazy decoding of the pages of a PDF, a multi-page TIFF or a single image."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import PIL.ExifTags
import PIL.Image
import PIL.ImageSequence

from storefront.arrays import Image
from storefront.errors import StorefrontError, describe_error
from storefront.io import images, pdf

SUFFIXES = images.SUFFIXES | {".pdf"}


def read_pages(source: Path | bytes, name: str | None = None) -> Iterator[Image]:
    """Yield each page or animation frame of `source` as a BGR or grayscale image with square pixels.

    Errors refer to `source` as `name`.
    """
    name = name or str(source)
    if isinstance(source, Path) and is_pdf(source, name):
        return pdf.read_pdf_pages(source, name)
    return _read_image_pages(source, name)


def is_pdf(path: Path, name: str | None = None) -> bool:
    """Return True if the first 1,024 bytes of `path` contain the PDF signature. Raise if it is unreadable."""
    try:
        with path.open("rb") as file:
            return b"%PDF-" in file.read(1024)
    except OSError as error:
        raise StorefrontError(f"{name or path}: {describe_error(error)}.") from None


def has_multiple_frames(pil_image: PIL.Image.Image) -> bool:
    """Return True for multiple pages or frames. The depth maps and previews of JPEG and HEIC do not count."""
    return pil_image.format not in ("JPEG", "MPO", "HEIF") and getattr(pil_image, "is_animated", False)


def _read_image_pages(source: Path | bytes, name: str) -> Iterator[Image]:
    with images.open_image(source, name) as pil_image:
        pages = PIL.ImageSequence.Iterator(pil_image) if has_multiple_frames(pil_image) else [pil_image]
        for index, page in enumerate(pages):
            pdf.check_page_count(index + 1, name)
            if page.width * page.height > images.MAX_PIXELS:
                raise PIL.Image.DecompressionBombError
            is_preview = index > 0 and page.getexif().get(PIL.ExifTags.Base.NewSubfileType, 0) & 1
            if not is_preview:
                yield _resample_to_square_pixels(page)


def _resample_to_square_pixels(page: PIL.Image.Image) -> Image:
    """Upsample the axis with the lower resolution. A fax, for example, has 204 by 98 dpi."""
    x_dpi, y_dpi = (float(value) for value in page.info.get("dpi", (1, 1)))
    if page.getexif().get(PIL.ExifTags.Base.Orientation, 1) in (5, 6, 7, 8):
        x_dpi, y_dpi = y_dpi, x_dpi
    pixels = images.to_display_pixels(page)
    pixels = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    if x_dpi > 0 and y_dpi > 0 and 1.02 < max(x_dpi / y_dpi, y_dpi / x_dpi) < 4.5:
        return cv2.resize(pixels, None, fx=max(y_dpi / x_dpi, 1), fy=max(x_dpi / y_dpi, 1))
    return pixels
