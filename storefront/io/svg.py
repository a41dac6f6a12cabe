"""Reading of SVG files. They are parsed and rendered in a child process, so that none can end this one."""

import logging
from collections.abc import Iterator
from functools import lru_cache

import PIL.Image

from storefront.errors import describe_error
from storefront.io.isolation import RendererError, iterate_in_child_process

MAX_BYTES = 20_000_000
MAX_CPU_SECONDS = 20.0

log = logging.getLogger("storefront")

type _Rendering = tuple[PIL.Image.Image, list[str]] | str
"""An image and its warnings, or the cause of the failure."""


def render_svg(data: bytes, name: str, max_pixels: int) -> PIL.Image.Image:
    """Return the SVG document `data` as an RGBA image, trimmed to its content.

    `max_pixels` limits the total size of its embedded images. `name` identifies the file in warnings. The
    message of a `ValueError` contains only the cause, without `name`.
    """
    if len(data) > MAX_BYTES:
        raise ValueError(f"larger than the limit of {MAX_BYTES // 10**6} MB for an SVG file")
    rendering = _render_in_child_process(data, max_pixels)
    if isinstance(rendering, str):
        raise ValueError(rendering)
    image, warnings = rendering
    for warning in warnings:
        log.warning(f"{name}: {warning}")
    return image.copy()


# A file is opened for its type, its metadata and its pixels. It must not reach a time limit three times.
@lru_cache(4)
def _render_in_child_process(data: bytes, max_pixels: int) -> _Rendering:
    try:
        (rendering,) = iterate_in_child_process(
            _yield_rendering, data, max_pixels, max_cpu_seconds=MAX_CPU_SECONDS
        )
    except RendererError as error:
        return f"{error}. Export it as PNG"
    return rendering


def _yield_rendering(data: bytes, max_pixels: int) -> Iterator[_Rendering]:
    from storefront.io.svg_renderer import rasterize_svg

    try:
        yield rasterize_svg(data, max_pixels)
    except RecursionError:
        yield "its references or styles are nested too deeply"
    except Exception as error:  # The parsers raise many exception types.
        yield describe_error(error)
