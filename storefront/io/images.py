"""Decoding, validation and encoding of still images."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import PIL.Image
import pillow_heif
from PIL import ExifTags, ImageOps

from storefront.arrays import Array, Image
from storefront.config.settings import AnyPath
from storefront.errors import StorefrontError, UsageError, describe_error
from storefront.io import raw_previews, tone_mapping
from storefront.io.atomic_write import write_bytes_atomically

MAX_PIXELS = 250_000_000  # above the 200 megapixels of the largest phone cameras
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "TIFF", "GIF")
FORMAT_NAMES = "JPEG, PNG, WebP, HEIC, AVIF, BMP, TIFF, GIF or SVG"
SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".mpo",
        ".png",
        ".webp",
        ".avif",
        ".heic",
        ".heif",
        ".hif",
        ".bmp",
        ".tif",
        ".tiff",
        ".gif",
    }
)
LOGO_SUFFIXES = SUFFIXES | {".svg"}  # for crops and queries only; SVG files among photos are ignored
SOFTWARE_TAG = "Storefront"  # EXIF Software value that marks a file as safe to overwrite

type AnyImage = Image | PIL.Image.Image | AnyPath | bytes
"""The types that the Python API accepts as an image."""

pillow_heif.register_heif_opener()
PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow warns above this value and raises above twice it.
warnings.filterwarnings("ignore", category=PIL.Image.DecompressionBombWarning)
# Cameras often write malformed EXIF tags, which this module warns about.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")


@contextmanager
def open_image(
    source: AnyPath | bytes, name: str | None = None, max_pixels: int = MAX_PIXELS
) -> Iterator[PIL.Image.Image]:
    """Yield `source` as a Pillow image of at most `max_pixels` pixels.

    Any exception, including those of the block, becomes a `StorefrontError` that starts with `name`.
    """
    name = name or str(source if not isinstance(source, bytes) else "image")
    try:
        with _open_by_content(source, name, max_pixels) as pil_image:
            if pil_image.width * pil_image.height > max_pixels:
                raise PIL.Image.DecompressionBombError
            yield pil_image
    except StorefrontError:
        raise
    except PIL.UnidentifiedImageError:
        raise StorefrontError(f"{name}: not a {FORMAT_NAMES} image, or its header is corrupt.") from None
    except PIL.Image.DecompressionBombError:
        raise StorefrontError(
            f"{name}: larger than the limit of {max_pixels // 10**6} megapixels. Scale it down."
        ) from None
    except Exception as error:  # Decoders raise many exception types.
        raise StorefrontError(
            f"{name}: cannot be read: {describe_error(error).strip().rstrip('.')}."
        ) from None


def _open_by_content(source: AnyPath | bytes, name: str, max_pixels: int) -> PIL.Image.Image:
    def open_file() -> BinaryIO:
        return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")

    if isinstance(source, bytes) or Path(source).is_file():  # A pipe can be read only once.
        with open_file() as file:
            if preview := raw_previews.extract_preview(file):
                return PIL.Image.open(io.BytesIO(preview), formats=("JPEG",))
    try:
        return PIL.Image.open(open_file() if isinstance(source, bytes) else Path(source), formats=FORMATS)
    except PIL.UnidentifiedImageError:
        with open_file() as file:
            header = file.read(100)
            # XML starts with "<" after an optional byte order mark and whitespace.
            if not header.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<"):
                raise
            from storefront.io import svg

            return svg.render_svg(header + file.read(svg.MAX_BYTES), name, max_pixels)


def read_image(source: AnyPath | bytes, name: str | None = None, max_pixels: int = MAX_PIXELS) -> Image:
    """Decode a path or a file's bytes to a BGR uint8 array of shape (h, w, 3), in display orientation.

    Raise `StorefrontError`, starting with `name`, if `source` is unreadable or exceeds `max_pixels`.
    """
    with open_image(source, name, max_pixels) as pil_image:
        return _to_bgr(to_display_pixels(pil_image))


def read_downscaled(
    source: AnyPath, min_pixel_count: float, name: str | None = None
) -> tuple[Image, tuple[int, int]]:
    """Return a BGR image, downscaled to no less than `min_pixel_count`, and the full `(width, height)`.

    Only formats that support scaled decoding are downscaled. For JPEG, that is several times faster.
    """
    with open_image(source, name) as pil_image:
        width, height = pil_image.size
        scale = min(1.0, (min_pixel_count / (width * height)) ** 0.5)
        pil_image.draft(None, (max(1, int(width * scale)), max(1, int(height * scale))))
        stored_size = pil_image.size
        pixels = to_display_pixels(pil_image)
        is_transposed = pixels.shape[1::-1] != stored_size
        return _to_bgr(pixels), (height, width) if is_transposed else (width, height)


def _to_bgr(pixels: Array) -> Image:
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR if pixels.ndim == 2 else cv2.COLOR_RGB2BGR)


def to_display_pixels(pil_image: PIL.Image.Image) -> Array:
    """Return opaque 8-bit RGB or grayscale pixels. The EXIF orientation is applied to `pil_image` itself."""
    pil_image.load()
    ImageOps.exif_transpose(pil_image, in_place=True)
    if pil_image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(pil_image, np.float32), posinf=0).clip(0)
        max_value = values.max()
        white_level = next(
            (level for level in (1, 255, 1023, 4095, 16383, 65535) if max_value <= level), max_value
        )
        return np.rint(values * (255 / white_level)).astype(np.uint8)
    if pil_image.has_transparency_data:
        return _flatten_alpha(pil_image.convert("RGBA"))
    target_mode = "L" if pil_image.mode in ("1", "L") else "RGB"
    pixels = np.asarray(pil_image if pil_image.mode == target_mode else pil_image.convert(target_mode))
    color_profile = pil_image.info.get("nclx_profile") or {}  # of a HEIF file
    if (transfer := color_profile.get("transfer_characteristics")) in tone_mapping.HDR_TRANSFERS:
        bgr_pixels = tone_mapping.convert_to_srgb(_to_bgr(pixels), transfer, color_profile["color_primaries"])
        return cv2.cvtColor(bgr_pixels, cv2.COLOR_BGR2RGB)
    return pixels


def _flatten_alpha(rgba_image: PIL.Image.Image) -> Array:
    """Composite over the first of white, black and gray that contrasts with the edge of the opaque area."""
    opaque_mask = (np.asarray(rgba_image.getchannel("A")) > 127).astype(np.uint8)
    edge_mask = opaque_mask > cv2.erode(opaque_mask, np.ones((5, 5)))
    edge_values = np.asarray(rgba_image.convert("L"))[edge_mask].astype(np.int16)
    background_level = 255
    if edge_values.size:
        background_level = min(
            (255, 0, 128), key=lambda level: max(0.05, np.mean(np.abs(edge_values - level) < 48))
        )
    background = PIL.Image.new("RGBA", rgba_image.size, (background_level,) * 3)
    return np.asarray(PIL.Image.alpha_composite(background, rgba_image).convert("RGB"))


def as_image(image: AnyImage, allow_gray: bool = False) -> Image:
    """Validate `image` and return it as a BGR array. With `allow_gray`, a 2-D array stays grayscale.

    Raise `UsageError` for an unsupported type, dtype or shape.
    """
    if isinstance(image, PIL.Image.Image):
        try:
            return _to_bgr(to_display_pixels(image.copy()))  # `to_display_pixels` modifies its argument.
        except (OSError, ValueError) as error:  # Pillow decodes files lazily.
            raise StorefrontError(
                f"The PIL image cannot be read: {describe_error(error).rstrip('.')}."
            ) from None
    if isinstance(image, bytes | bytearray | memoryview):
        return read_image(bytes(image))
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if not isinstance(image, np.ndarray):
        raise UsageError(
            f"Expected a NumPy array, a PIL image, a path or a file's bytes, not {type(image).__name__}."
        )
    has_valid_shape = image.size and image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,), (4,))
    if image.dtype != np.uint8 or not has_valid_shape:
        raise UsageError(
            f"Expected uint8 pixels of shape (h, w, 3) or (h, w), not {image.dtype} of shape {image.shape}."
        )
    if image.shape[2:] == (4,):
        return _to_bgr(_flatten_alpha(PIL.Image.fromarray(cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA))))
    if image.shape[2:] == (3,) or (allow_gray and image.ndim == 2):
        return np.ascontiguousarray(image)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


def encode_jpeg(image: Image, quality: int = 85) -> bytes:
    """Return `image` as JPEG bytes. A `quality` above 90 disables chroma subsampling."""
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444 if quality > 90 else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    return cv2.imencode(
        ".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    )[1].tobytes()


def write_image(path: Path, image: Image, origin: str = "") -> None:
    """Write `image` atomically, in the format that the extension of `path` specifies.

    `origin` is a short ASCII string that `read_origin` returns. Raise `StorefrontError` if `path` is a
    non-empty file that Storefront did not write.
    """
    if path.exists() and path.stat().st_size and not is_storefront_output(path):
        raise StorefrontError(f"{path}: exists, and Storefront did not write it. Choose another name.")
    exif = PIL.Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE_TAG
    if origin:
        exif[ExifTags.Base.ImageDescription] = origin
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        buffer = io.BytesIO()
        pil_image = PIL.Image.fromarray(image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
        pil_image.save(
            buffer,
            PIL.Image.registered_extensions()[path.suffix.lower()],
            exif=exif.tobytes(),
            quality=90,
            compress_level=1,
        )
        write_bytes_atomically(path, buffer.getvalue())
    except (OSError, ValueError) as error:
        raise StorefrontError(f"{path}: cannot be written: {describe_error(error)}.") from None


def is_storefront_output(path: Path) -> bool:
    """Return True if `write_image` wrote the file at `path`."""
    return read_origin(path) is not None


def read_origin(path: Path) -> str | None:
    """Return the `origin` with which `write_image` wrote `path`, or None for any other file."""
    try:
        with open_image(path) as pil_image:
            exif = pil_image.getexif()
    except StorefrontError:
        return None
    if exif.get(ExifTags.Base.Software) != SOFTWARE_TAG:
        return None
    return exif.get(ExifTags.Base.ImageDescription, "")
