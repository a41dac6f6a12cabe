"""Adapt `score.npz` to a changed `CandidateFeatures`, so that the pipeline can generate examples for a refit.

A new feature gets zero weights, and a removed one is dropped.
"""

import numpy as np

from storefront.recognition.candidate_features import FEATURE_NAMES
from storefront.runtime.models import load_arrays
from tools.training.options import parse_options


def main() -> None:
    options, arrays = parse_options(__doc__), dict(load_arrays("score"))
    stored_names = arrays["feature_names"].tolist()
    for key in ("first", "direct", "doubtful"):  # those with a row for each feature
        rows = dict(zip(stored_names, arrays[key], strict=True))
        arrays[key] = np.array([rows.get(name, np.zeros_like(arrays[key][0])) for name in FEATURE_NAMES])
    np.savez(options.output / "score.npz", **arrays | {"feature_names": np.array(FEATURE_NAMES)})


if __name__ == "__main__":
    main()
