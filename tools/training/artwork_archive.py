"""Many small images in one `.npz` file of WebP data, which is quick to copy to another machine."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from storefront.arrays import Array
from storefront.geometry import warps
from storefront.synthetic.artwork import Artwork, trim_transparent_border

WEBP_QUALITY = 75
ALPHA_STEP = 17  # WebP stores alpha losslessly, so 16 levels take much less space than 256


def write_archive(path: Path, named_artworks: Iterable[tuple[str, Artwork]], max_side: int) -> None:
    """Write `named_artworks` to `path`, each downscaled to at most `max_side` pixels."""
    encoded = {name: _encode_artwork(artwork, max_side) for name, artwork in named_artworks}
    offsets = np.cumsum([len(data) for data in encoded.values()])[:-1]
    np.savez(path, data=np.concatenate(list(encoded.values())), offsets=offsets, names=list(encoded))


def read_artworks(path: Path) -> list[Artwork]:
    """Return the images of the archive at `path`, in the order in which they were written."""
    with np.load(path) as archive:
        parts = np.split(archive["data"], archive["offsets"])
    images = (cv2.imdecode(part, cv2.IMREAD_UNCHANGED) for part in parts)
    # WebP omits the alpha channel of an opaque image.
    return [trim_transparent_border(cv2.cvtColor(image, cv2.COLOR_BGR2BGRA)) for image in images]


def read_names(path: Path) -> list[str]:
    """Return the name of each image of the archive at `path`."""
    with np.load(path) as archive:
        return archive["names"].tolist()


def _encode_artwork(artwork: Artwork, max_side: int) -> Array:
    pixels = artwork.pixels.copy()
    alpha = np.ascontiguousarray(pixels[..., 3])
    pixels[alpha == 0, :3] = cv2.mean(pixels, alpha)[:3]  # otherwise their color would bleed into the edges
    pixels = warps.resize_image(pixels, min(1, max_side / max(artwork.size)))
    pixels[..., 3] = np.rint(pixels[..., 3] / ALPHA_STEP) * ALPHA_STEP
    return cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, WEBP_QUALITY])[1].ravel()
