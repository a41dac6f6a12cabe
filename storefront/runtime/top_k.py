"""Top-k selection by sorted insertion, for use inside kernels."""

from storefront.arrays import Array
from storefront.runtime.kernels import kernel


@kernel
def insert_top_k(indices: Array, scores: Array, index: int, score: float) -> None:
    """Insert `index` and `score` into the `(k,)` arrays `indices` and `scores`, sorted by descending score.

    The last entry is dropped. Nothing changes unless `score > scores[-1]`. Of equal scores, the one that was
    inserted earlier ranks higher.
    """
    rank = len(scores) - 1
    if score > scores[rank]:
        while rank and scores[rank - 1] < score:
            indices[rank], scores[rank] = indices[rank - 1], scores[rank - 1]
            rank -= 1
        indices[rank], scores[rank] = index, score
