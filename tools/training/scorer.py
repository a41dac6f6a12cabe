"""Fit `score.npz`, from a candidate's features to its logit, to the examples of the installed models."""

import numpy as np

from storefront.arrays import Array
from storefront.recognition.candidate_features import (
    FEATURE_NAMES,
    MONOTONIC_CONSTRAINTS,
)
from storefront.recognition.proposal_verification import WHOLE_LOGO_LOGIT
from storefront.recognition.scorer import stack_features
from tools.training import trainer
from tools.training.examples import CandidateExample, Label, Source
from tools.training.generate_examples import load_examples
from tools.training.monotonic_network import fit_network, merge_ensemble
from tools.training.options import parse_options

# The examples are distributed differently from real streets, so some get a higher weight. These five weights
# were selected from a few trials, by the balance of misses and false alarms on the suites.
POSITIVE_WEIGHT = 1.5
# A name that is a common word among other words: in another design, or clearly in the brand's design.
GENERIC_USAGE_WEIGHT = 4.2
INCIDENTAL_TEXT_WEIGHT = 12  # a crop that matches unrelated text
INCIDENTAL_SHAPE_WEIGHT = 4  # a crop that matches an unrelated region or silhouette
INCIDENTAL_NAME_WEIGHT = 2.5  # a name that matches unrelated text

# A match of less than this fraction of a name, on another shop's sign, also counts as generic usage.
PARTIAL_NAME_FRACTION = 0.55
# The scorer averages this many fits. Single fits differ most on real signs, which are unlike any example.
ENSEMBLE_SIZE = 3
REGION_FEATURES = ("detector_support", "region_cosine", "region_distinctiveness")
SILHOUETTE_FEATURES = ("has_silhouette", "silhouette_similarity", "silhouette_distinctiveness")
FEATURES_ABSENT_IN_RETRIEVAL = (
    "has_detector_output",
    "line_overhang",
    "text_fraction",
    "log_crop_count",
    *REGION_FEATURES,
    *SILHOUETTE_FEATURES,
)


def build_training_set(examples: list[CandidateExample]) -> tuple[Array, Array, Array]:
    """Return the feature rows, labels and sample weights of `examples`.

    Some examples are repeated with features removed.
    """
    rows = stack_features([example.features for example in examples])
    columns = dict(zip(FEATURE_NAMES, rows.T, strict=True))
    labels = np.array([example.label for example in examples])
    is_positive = labels == Label.POSITIVE
    weights = _compute_sample_weights(
        columns, is_positive, np.array([example.source for example in examples])
    )
    # Photo search has only keypoints.
    is_like_retrieval = (
        (columns["has_ocr"] == 0)
        & (columns["is_on_page"] == 0)
        & (columns["uncompared_fraction"] == 0)
        & (columns["keypoint_votes"] > 0)
    )
    retrieval_rows = _clear_features(rows[is_like_retrieval], FEATURES_ABSENT_IN_RETRIEVAL)
    # The detector finds almost every synthetic emblem, as it was trained on such, but only half of real ones.
    is_emblem = is_positive & (columns["has_silhouette"] == 1) & (columns["has_text_match"] == 0)
    undetected_emblem_rows = _clear_features(rows[is_emblem], (*REGION_FEATURES, "keypoint_votes"))
    class_weights = np.where(is_positive, POSITIVE_WEIGHT, 1)  # the other weights apply only to streets
    return (
        np.vstack([rows, retrieval_rows, undetected_emblem_rows]),
        np.hstack([labels, labels[is_like_retrieval], labels[is_emblem]]),
        np.hstack([weights, class_weights[is_like_retrieval], class_weights[is_emblem]]),
    )


def _clear_features(rows: Array, feature_names: tuple[str, ...]) -> Array:
    """Return a copy of `rows` with 0 in the columns `feature_names`. Raise ValueError for an unknown name."""
    cleared = rows.copy()
    cleared[:, [FEATURE_NAMES.index(name) for name in feature_names]] = 0
    return cleared


def _compute_sample_weights(columns: dict[str, Array], is_positive: Array, sources: Array) -> Array:
    context_size = columns["line_context_characters"] + columns["block_context_characters"]
    is_among_words = (columns["common_word_fraction"] == 1) & (context_size > 1)
    is_partial_name = (columns["matched_fraction"] > 0) & (
        columns["matched_fraction"] < PARTIAL_NAME_FRACTION
    )
    is_generic_usage = (sources == Source.HARD_NEGATIVE) & (is_among_words | is_partial_name)
    matches_design = (
        is_positive & (columns["match_logit"] > WHOLE_LOGO_LOGIT) & (columns["uncompared_fraction"] == 0)
    )
    is_incidental = sources == Source.INCIDENTAL
    is_on_word = (
        (columns["name_has_crop"] == 1) & (columns["is_chinese"] == 0) & (columns["alignment_score"] > 1.5)
    )
    is_on_text = is_on_word | (columns["line_overhang"] > 1)
    is_shape_only = (columns["has_comparison"] == 1) & (columns["keypoint_votes"] == 0)
    cases = [  # the first condition that holds sets the weight
        (is_generic_usage | (is_among_words & matches_design), GENERIC_USAGE_WEIGHT),
        (is_positive, POSITIVE_WEIGHT),
        (is_incidental & is_on_text, INCIDENTAL_TEXT_WEIGHT),
        (is_incidental & is_shape_only, INCIDENTAL_SHAPE_WEIGHT),
        (is_incidental & (columns["has_comparison"] == 0), INCIDENTAL_NAME_WEIGHT),
    ]
    return np.select([condition for condition, _ in cases], [weight for _, weight in cases], 1.0)


def main() -> None:
    options = parse_options(__doc__)
    trainer.seed_generators(options.seed)
    candidates = [example for examples in load_examples(options) for example in examples.candidates]
    rows, labels, weights = build_training_set(candidates)
    print(f"{len(labels)} candidates, {labels.sum()} positive", flush=True)
    ensemble = [fit_network(rows, labels, weights, MONOTONIC_CONSTRAINTS) for _ in range(ENSEMBLE_SIZE)]
    np.savez(options.output / "score.npz", feature_names=np.array(FEATURE_NAMES), **merge_ensemble(ensemble))


if __name__ == "__main__":
    main()
