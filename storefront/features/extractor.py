"""Extraction of keypoints and their descriptors from a grayscale image."""

from dataclasses import dataclass

import numpy as np

from storefront.arrays import Array, Image
from storefront.features.descriptors import Describer
from storefront.features.patches import assign_orientations, extract_patches
from storefront.features.scale_space import ScaleSpace, detect_keypoints
from storefront.runtime.thread_pool import SINGLE_THREAD, ThreadPool

BATCH_SIZE = 256  # keypoints per parallel task


@dataclass(frozen=True)
class Features:
    keypoints: Array
    """`(n, 6)`, with the columns that `scale_space` defines."""
    descriptors: Array
    """`(n, dimensions)` int8."""
    logo_probabilities: Array
    """`(n,)`: the probability that each keypoint lies on a logo."""

    def __len__(self) -> int:
        return len(self.keypoints)

    def __getitem__(self, rows: Array | slice) -> "Features":
        return Features(self.keypoints[rows], self.descriptors[rows], self.logo_probabilities[rows])

    @staticmethod
    def concatenate(batches: list["Features"]) -> "Features":
        """Return the features of all `batches` in order. There must be at least one batch."""
        return Features(
            np.concatenate([batch.keypoints for batch in batches]),
            np.concatenate([batch.descriptors for batch in batches]),
            np.concatenate([batch.logo_probabilities for batch in batches]),
        )


@dataclass(frozen=True)
class Extractor:
    describe: Describer
    is_oriented: bool
    """Whether keypoints get their dominant orientation. Otherwise they stay upright."""
    contrast_threshold: float
    """The minimum keypoint response, in gray levels."""

    def __call__(self, gray: Image, max_count: int, pool: ThreadPool = SINGLE_THREAD) -> Features:
        """Return the features of the `max_count` strongest keypoints of the image `gray`."""
        keypoints, scale_space = detect_keypoints(gray, max_count, self.contrast_threshold, pool)
        return self.describe_keypoints(keypoints, scale_space, pool)

    def describe_keypoints(
        self, keypoints: Array, scale_space: ScaleSpace, pool: ThreadPool = SINGLE_THREAD
    ) -> Features:
        """Return the features of `(n, 6)` `keypoints`, whose patches are sampled from `scale_space`."""

        def describe_batch(start: int) -> Features:
            batch = keypoints[start : start + BATCH_SIZE]
            if self.is_oriented:
                batch = assign_orientations(scale_space, batch)
            return Features(batch, *self.describe(extract_patches(scale_space, batch)))

        return Features.concatenate(pool.map(describe_batch, range(0, max(len(keypoints), 1), BATCH_SIZE)))
