"""Write `background.npz`: embeddings of regions and silhouettes sampled from photos of streets and malls."""

import numpy as np
from numpy.random import Generator

from storefront.arrays import Array
from storefront.detection.background import BACKGROUND_QUANTIZATION_SCALE
from storefront.detection.detector import PyramidLevel, detect_regions
from storefront.detection.embedding import embed_regions
from storefront.detection.silhouettes import detect_silhouettes
from storefront.geometry import overlaps
from tools.training.assets import Photo
from tools.training.options import parse_options
from tools.training.real_photos import load_real_photos

SAMPLE_SIZE = 2000  # of regions, and of silhouettes


def embed_background_regions(photo: Photo) -> Array:
    """Return the embeddings of the first 10 emblems detected in `photo`, and of lines outside its words.

    Words are excluded because names are scored by their surprisal instead. Single letters that are
    detected as emblems remain.
    """
    regions = detect_regions([PyramidLevel.from_image(photo.pixels, np.eye(3))]).suppress_duplicates()
    lines = [
        line
        for line in regions.lines
        if all(overlaps.compute_overlap(line.quad, quad) < 0.3 for quad in photo.text_quads)
    ]
    region_quads = [line.quad for line in lines] + [emblem.quad for emblem in regions.emblems[:10]]
    return embed_regions(photo.pixels, region_quads)


def sample_embeddings(batches: list[Array], rng: Generator) -> Array:
    """Return up to `SAMPLE_SIZE` random rows of the arrays in `batches`, quantized to int8."""
    sample = rng.permutation(np.concatenate(batches))[:SAMPLE_SIZE]
    return np.rint(BACKGROUND_QUANTIZATION_SCALE * sample).astype(np.int8)


def main() -> None:
    options = parse_options(__doc__)
    rng, training_photos = np.random.default_rng(options.seed), load_real_photos(options, is_validation=False)
    photos = [photo for photo in training_photos.photos if photo.source in ("facade", "mall")]
    regions = sample_embeddings([embed_background_regions(photo) for photo in photos], rng)
    silhouettes = sample_embeddings([detect_silhouettes(photo.pixels).vectors for photo in photos], rng)
    np.savez(options.output / "background.npz", parts=regions, silhouettes=silhouettes)


if __name__ == "__main__":
    main()
