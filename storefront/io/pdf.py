"""Rendering of PDF pages. PDFium runs in a child process: it is not thread-safe, and has no limits."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2

from storefront.arrays import Image
from storefront.errors import StorefrontError, describe_error
from storefront.io.isolation import RendererError, iterate_in_child_process

PDF_DPI = 200
MAX_PDF_PIXELS = 16_000_000  # Larger pages are rendered below `PDF_DPI`.
MAX_PDF_SIDE = 30_000  # pixels
MAX_PAGES = 20_000
MAX_CPU_SECONDS = 60.0  # for each page
PDF_REOPEN_INTERVAL = 4  # pages; PDFium caches parsed objects until the document is closed


def check_page_count(page_count: int, name: str) -> None:
    """Raise `StorefrontError` for the file `name` if `page_count` exceeds `MAX_PAGES`."""
    if page_count > MAX_PAGES:
        raise StorefrontError(f"{name}: has more than the limit of {MAX_PAGES:,} pages. Split it.")


def read_pdf_pages(path: Path, name: str) -> Iterator[Image]:
    """Yield each page of `path` as a BGR or grayscale image. Errors refer to the file as `name`."""
    page_number = 1
    try:
        for page in iterate_in_child_process(
            _render_pages, path.absolute(), name, max_cpu_seconds=MAX_CPU_SECONDS
        ):
            yield page
            page_number += 1
    except (RendererError, OSError) as error:
        raise StorefrontError(
            f"{name}: page {page_number} cannot be read: {describe_error(error)}."
        ) from None


def _render_pages(path: Path, name: str) -> Iterator[Image]:
    import pypdfium2

    page_count, page_index = 1, 0
    try:
        while page_index < page_count:
            with pypdfium2.PdfDocument(path) as document:
                check_page_count(page_count := len(document), name)
                for _ in range(min(PDF_REOPEN_INTERVAL, page_count - page_index)):
                    yield _render_page(document[page_index])
                    page_index += 1
    except OSError as error:
        raise StorefrontError(f"{name}: cannot be read any more: {describe_error(error)}.") from None
    except (pypdfium2.PdfiumError, ValueError) as error:
        encryption_codes = pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY
        if getattr(error, "err_code", None) in encryption_codes:
            raise StorefrontError(f"{name}: is encrypted. Save a copy without its password.") from None
        location = f" at page {page_index + 1}" if page_index else ""
        raise StorefrontError(f"{name}: is damaged{location}: {describe_error(error).rstrip('.')}.") from None


def _render_page(page: Any) -> Image:
    """Render and close `page`."""
    width, height = page.get_size()
    scale = min(
        PDF_DPI / 72, math.sqrt(MAX_PDF_PIXELS / max(width * height, 1)), MAX_PDF_SIDE / max(width, height, 1)
    )
    bitmap = page.render(scale=scale, prefer_bgrx=True)
    try:
        sample = bitmap.to_numpy()[::6, ::6]
        # Most scans have no color, and grayscale needs a third of the memory.
        has_color = (sample[..., 0] != sample[..., 1]).any() or (sample[..., 1] != sample[..., 2]).any()
        return cv2.cvtColor(bitmap.to_numpy(), cv2.COLOR_BGRA2BGR if has_color else cv2.COLOR_BGRA2GRAY)
    finally:
        bitmap.close()
        page.close()
