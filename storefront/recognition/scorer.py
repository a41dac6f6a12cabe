"""Converts candidate features to probabilities.

`score.npz` scores every candidate. `name_score.npz`, which is fitted to real photos, then rescores those
that have only a text match, for the number of enrolled names among other things.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import zip_longest
from operator import attrgetter

import numpy as np

from storefront.arrays import Array, sigmoid
from storefront.errors import StorefrontError
from storefront.recognition.candidate_features import FEATURE_GROUPS, FEATURE_NAMES, CandidateFeatures
from storefront.runtime import models

MODEL_NAME, NAME_MODEL_NAME = "score", "name_score"
NAME_FEATURES = [
    *("log_name_count", "is_exact_match", "alignment_score", "alignment_loss", "max_character_loss"),
    *("text_confidence", "matched_fraction", "dropped_characters", "occluded_fraction", "missing_words"),
    *("missing_surprisal", "extra_spaces", "common_word_advantage", "decoded_word_frequency", "ppocr_usage"),
    *(
        "recognizer_disagreement",
        "line_confidence",
        "log_text_height",
        "log_height_deficit",
        "name_surprisal",
    ),
    *("rarest_word_surprisal", "common_word_fraction", "attached_characters", "substituted_characters"),
    *("line_context_characters", "block_context_characters"),
]
"""The inputs of `name_score.npz`, after the logit of `score.npz`."""
NAME_FEATURE_INDICES = [FEATURE_NAMES.index(name) for name in NAME_FEATURES]
_COMPARISON_INDEX = FEATURE_NAMES.index("has_comparison")
INTEGRATION_STEPS = 16  # from the baseline candidate to the explained one
_get_feature_values = attrgetter(*FEATURE_NAMES)


def stack_features(features: Sequence[CandidateFeatures]) -> Array:
    """Return `features` as a `(len(features), len(FEATURE_NAMES))` float32 array."""
    return np.array(list(map(_get_feature_values, features)), np.float32).reshape(-1, len(FEATURE_NAMES))


def stack_name_inputs(feature_rows: Array) -> Array:
    """Return the `(n, 1 + len(NAME_FEATURES))` inputs of `name_score.npz` for `(n, features)` rows."""
    logits = models.predict_logits(MODEL_NAME, feature_rows)
    return np.column_stack([logits, feature_rows[:, NAME_FEATURE_INDICES]])


def compute_scores(features: Sequence[CandidateFeatures]) -> list[float]:
    """Return the probability that each candidate is correct, given its `features`."""
    rows = stack_features(features)
    return sigmoid(_predict_logits(rows, rows[:, _COMPARISON_INDEX] == 0).astype(float)).tolist()


def compute_attributions(features: CandidateFeatures) -> dict[str, float]:
    """Return the logit that each feature group adds to a borderline candidate's (integrated gradients)."""
    baseline, target = models.load_arrays(MODEL_NAME)["doubtful"], stack_features([features])[0]
    predict_logits = partial(_predict_logits, is_text_only=not features.has_comparison)
    step = (target - baseline) / INTEGRATION_STEPS
    half_steps = np.diag(step / 2)
    attributions = np.zeros(len(FEATURE_NAMES))
    for step_index in range(INTEGRATION_STEPS):
        midpoint = baseline + (step_index + 0.5) * step
        attributions += predict_logits(midpoint + half_steps) - predict_logits(midpoint - half_steps)
    totals = dict.fromkeys(FEATURE_GROUPS, 0.0)
    for group, attribution in zip(FEATURE_GROUPS, attributions.tolist(), strict=True):
        totals[group] += attribution
    return totals


@cache
def check_feature_names() -> None:
    """Load the models, and raise `StorefrontError` unless each was fitted to its features in their order."""
    for model_name, expected_names in ((MODEL_NAME, FEATURE_NAMES), (NAME_MODEL_NAME, NAME_FEATURES)):
        arrays = models.load_arrays(model_name)
        stored_names = arrays["feature_names"].tolist() if "feature_names" in arrays else []
        for index, (stored_name, expected_name) in enumerate(zip_longest(stored_names, expected_names)):
            if stored_name != expected_name:
                raise StorefrontError(
                    f"{model_name}.npz does not match CandidateFeatures: feature {index} is {stored_name!r} "
                    f"in the file and {expected_name!r} in the code. Reinstall Storefront, or refit it."
                )


def _predict_logits(feature_rows: Array, is_text_only: Array | bool) -> Array:
    check_feature_names()
    name_inputs = stack_name_inputs(feature_rows)
    if not np.any(is_text_only):
        return name_inputs[:, 0]
    return np.where(is_text_only, models.predict_logits(NAME_MODEL_NAME, name_inputs), name_inputs[:, 0])
