"""Creating crop and false-alarm items from images."""

from storefront.arrays import Image
from storefront.geometry import warps
from storefront.io.images import encode_jpeg
from storefront.items import Item

MAX_CROP_PIXELS = 300**2
MAX_FALSE_ALARM_PIXELS = 1280 * 960  # a false alarm's image may be a whole frame
MAX_SIDE = 4000  # pixels
JPEG_QUALITY = 94


def create_crop_item(image: Image, brand: str, origin: str = "") -> Item:
    """Return a crop item of `brand`, with `image` downscaled to at most `MAX_CROP_PIXELS`."""
    return Item("crop", brand, origin, jpeg=_encode_image(image, MAX_CROP_PIXELS))


def create_false_alarm_item(image: Image, brand: str | None, origin: str = "") -> Item:
    """Return an unbound false-alarm item, with `image` downscaled to at most `MAX_FALSE_ALARM_PIXELS`."""
    return Item("false_alarm", brand, origin, jpeg=_encode_image(image, MAX_FALSE_ALARM_PIXELS))


def _encode_image(image: Image, max_pixels: int) -> bytes:
    scale = min(warps.compute_downscale(image, max_pixels), MAX_SIDE / max(image.shape))
    return encode_jpeg(warps.resize_image(image, scale), JPEG_QUALITY)
