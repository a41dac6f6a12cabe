"""Fit the PCA bases and the visual vocabularies.

`pca_sift.npz` holds the PCA-SIFT basis, `sift.npz` a PCA basis and 50 visual words for SIFT, and
`visual_words.npz` 2,048 visual words for `descriptor.onnx`.
"""

from pathlib import Path

import cv2
import numpy as np

from storefront.arrays import Array, Image
from storefront.features import descriptors
from storefront.features.patches import assign_orientations, extract_patches
from storefront.features.scale_space import detect_keypoints
from storefront.geometry import warps
from storefront.runtime.models import load_network
from tools.training.assets import list_logo_files, load_artwork
from tools.training.options import parse_options

PATCH_COUNT = 60_000


def fit_pca(vectors: Array, component_count: int) -> tuple[Array, Array]:
    """Return the mean of `(n, d)` `vectors`, and their `(d, component_count)` float32 principal axes."""
    mean = vectors.mean(0)
    _, _, axes = np.linalg.svd(vectors - mean, full_matrices=False)
    return mean, axes[:component_count].T.astype(np.float32)


def fit_visual_words(vectors: Array, word_count: int, seed: int) -> Array:
    """Return the `(word_count, d)` k-means centers of `(n, d)` `vectors`."""
    cv2.setRNGSeed(seed)
    criteria = cv2.TERM_CRITERIA_MAX_ITER, 15, 0
    _, _, centers = cv2.kmeans(
        vectors.astype(np.float32), word_count, None, criteria, 1, cv2.KMEANS_PP_CENTERS
    )
    return centers


def load_gray_images(data_directory: Path) -> list[Image]:
    """Return the flat logos, composited on white, and the facade photos of `data_directory` in grayscale."""
    images = []
    for path in list_logo_files(data_directory):
        pixels = load_artwork(path).pixels
        darkness = (255 - warps.to_gray(pixels[..., :3])) * (pixels[..., 3] / 255)
        images.append((255 - darkness).astype(np.uint8))
    photo_paths = sorted((data_directory / "backgrounds").iterdir())
    return images + [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in photo_paths]


def main() -> None:
    options = parse_options(__doc__)
    rng = np.random.default_rng(options.seed)
    detections = [detect_keypoints(image, 400, 2.5) for image in load_gray_images(options.data)]
    oriented_patches = np.concatenate(
        [extract_patches(space, assign_orientations(space, keypoints)) for keypoints, space in detections]
    )
    oriented_patches = rng.permutation(oriented_patches)[:PATCH_COUNT]

    mean, basis = fit_pca(descriptors.compute_gradients(oriented_patches), 32)
    np.savez(options.output / "pca_sift.npz", mean=mean, basis=basis)

    histograms = descriptors.describe_sift(oriented_patches)[0].astype(np.float32)
    std = histograms.std(0)
    mean, basis = fit_pca(histograms / std, 128)  # of z-scores, following Sharath Kumar and Ranjith
    sift_words = fit_visual_words(histograms, 50, options.seed)
    np.savez(options.output / "sift.npz", mean=mean, spread=std, basis=basis, words=sift_words)

    upright_patches = np.concatenate([extract_patches(space, keypoints) for keypoints, space in detections])
    describe = descriptors.make_learned_describer(load_network("descriptor"))
    vectors, logo_probabilities = describe(upright_patches)
    is_sampled = rng.random(len(vectors)) < logo_probabilities + 0.05
    vectors = rng.permutation(vectors[is_sampled])[: 2 * PATCH_COUNT]
    visual_words = descriptors.normalize_rows(fit_visual_words(vectors, 2048, options.seed))
    np.savez(options.output / "visual_words.npz", words=descriptors.quantize_vectors(visual_words))


if __name__ == "__main__":
    main()
