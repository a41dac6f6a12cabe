"""Render self-contained HTML reports from Jinja templates. Styles, scripts and images are inlined.

A report's template extends `output/base.html` and may import `output/macros.html`.
"""

import base64
import os
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from storefront.arrays import Image
from storefront.config.settings import AnyPath
from storefront.escaping import escape_control_characters
from storefront.geometry import warps
from storefront.io.images import encode_jpeg
from storefront.output.camera_outputs import CAMERA_REPORT_MARKER, is_camera_source
from storefront.output.overwrite_check import REPORT_SIGNATURE
from storefront.output.text_files import write_document

if TYPE_CHECKING:
    import jinja2

MAX_IMAGE_SIDE = 560  # pixels; a card shows about half this size until it is enlarged
JPEG_QUALITY = 75


def write_html(
    path: AnyPath,
    template_name: str,
    *,
    title: str,
    subtitle: str,
    video_sources: Iterable[str] = (),
    **context: object,
) -> None:
    """Render a template and write it to `path` atomically.

    `template_name` is relative to the `storefront` package, such as `retrieval/report.html`.
    `title`, `subtitle` and all values in `context` are escaped. If one of `video_sources` names a camera, the
    report gets a marker that protects it from later runs.
    """
    html = _get_environment().get_template(template_name).render(context, title=title, subtitle=subtitle)
    if any(map(is_camera_source, video_sources)):
        html = html.replace(REPORT_SIGNATURE, f"{REPORT_SIGNATURE}\n{CAMERA_REPORT_MARKER}", 1)
    write_document(path, html)


def encode_data_url(image: Image) -> str:
    """Return `image` as a JPEG data URL, downscaled to at most `MAX_IMAGE_SIDE` pixels a side."""
    thumbnail = warps.resize_image(image, min(1.0, MAX_IMAGE_SIDE / max(image.shape)))
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(thumbnail, JPEG_QUALITY)).decode()


def find_common_directory(paths: Iterable[str]) -> str:
    """Return the longest common prefix of `paths` that ends with a separator, or "" if they are URLs."""
    prefix = os.path.commonprefix(list(paths))  # noqa: RUF071 (truncated to a separator below)
    return "" if "://" in prefix else prefix[: max(prefix.rfind("/"), prefix.rfind(os.sep)) + 1]


@cache
def _get_environment() -> "jinja2.Environment":
    import jinja2  # deferred, so that commands which write no report start faster

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("storefront", "."),
        autoescape=True,
        finalize=_escape_expression,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(report_signature=REPORT_SIGNATURE, read_asset=_read_asset)
    return environment


def _escape_expression(value: object) -> object:
    """Escape control and bidi characters in a template's text values. Markup is left unchanged."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return escape_control_characters(value) if is_text else value


def _read_asset(file_name: str) -> str:
    """Return a stylesheet or script of this package verbatim. `include` would parse it as a template."""
    return (files("storefront.output") / file_name).read_text("utf-8")
