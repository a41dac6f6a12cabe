"""Fit `name_score.npz`, which rescores the candidates that have only a text match, to real photos.

It first reports the log loss and the calibration on the held-out photos, from a fit without them.
"""

import numpy as np

from storefront.arrays import Array, sigmoid
from storefront.recognition.candidate_features import (
    FEATURE_NAMES,
    INCREASING,
    MONOTONIC_CONSTRAINTS,
    compute_size_feature,
)
from storefront.recognition.scorer import (
    NAME_FEATURE_INDICES,
    NAME_FEATURES,
    stack_features,
    stack_name_inputs,
)
from storefront.runtime.models import evaluate_monotonic_network
from tools.training import trainer
from tools.training.examples import CandidateExample, Label, Source
from tools.training.generate_examples import load_examples
from tools.training.monotonic_network import fit_network, merge_ensemble
from tools.training.options import parse_options
from tools.training.real_examples import MAX_DESCRIPTOR_SURPRISAL
from tools.training.splits import is_held_out

# The shop rounds enroll thousands of names. Their candidates also stand for these shorter lists.
SHORT_LIST_SIZES = (30, 400)
# A shorter list has fewer false matches, but not in proportion, as users enroll the brands of their streets.
FALSE_MATCH_EXPONENT = 0.7
ENSEMBLE_SIZE, STEP_COUNT = 2, 2000
LONG_LIST_SOURCES = (Source.SHOP_PHOTO, Source.MALL_FRAME)
REAL_SOURCES = (*LONG_LIST_SOURCES, Source.LOGO_PHOTO)
MISSING_SURPRISAL_COLUMN = FEATURE_NAMES.index("missing_surprisal")
MISSING_WORDS_COLUMN = FEATURE_NAMES.index("missing_words")
SIZE_COLUMN = FEATURE_NAMES.index("log_name_count")


def build_training_set(examples: list[CandidateExample]) -> tuple[Array, Array, Array, Array]:
    """Return the `(n, inputs)` rows of the text-only `examples`; and `(n,)` labels, weights and `is_real`.

    The rows of real photos are repeated for each of `SHORT_LIST_SIZES`.
    """
    examples = [example for example in examples if not example.features.has_comparison]
    rows = stack_features([example.features for example in examples])
    labels = np.array([example.label == Label.POSITIVE for example in examples])
    is_real = np.array([example.source in REAL_SOURCES for example in examples])
    subsets = [(rows, labels, np.ones(len(rows)), is_real)]
    has_long_list = np.array([example.source in LONG_LIST_SOURCES for example in examples])
    for size_feature in map(compute_size_feature, SHORT_LIST_SIZES):
        copies = rows[has_long_list]
        negative_weights = np.exp(FALSE_MATCH_EXPONENT * (size_feature - copies[:, SIZE_COLUMN]))
        # A sign that lacks a distinctive word of the name is a related shop, which no list size makes rarer.
        is_distinctive = np.expm1(copies[:, MISSING_SURPRISAL_COLUMN]) > MAX_DESCRIPTOR_SURPRISAL
        negative_weights[is_distinctive & (copies[:, MISSING_WORDS_COLUMN] > 0)] = 1
        copies[:, SIZE_COLUMN] = size_feature
        subsets.append(
            (
                copies,
                labels[has_long_list],
                np.where(labels[has_long_list], 1, negative_weights),
                is_real[has_long_list],
            )
        )
    rows, labels, weights, is_real = map(np.concatenate, zip(*subsets, strict=True))
    return stack_name_inputs(rows), labels, weights, is_real


def fit_name_scorer(examples: list[CandidateExample], fit_count: int) -> dict[str, Array]:
    """Return the mean of `fit_count` networks. The real examples determine the calibration."""
    inputs, labels, weights, is_real = build_training_set(examples)
    constraints = [INCREASING, *(MONOTONIC_CONSTRAINTS[index] for index in NAME_FEATURE_INDICES)]
    # Sampling by weight would spend most steps on easy negatives, so those are thinned out.
    keep_probabilities = np.where(~labels & (inputs[:, 0] < -5), 0.2, 1)
    is_kept = np.random.default_rng(0).random(len(labels)) < keep_probabilities
    arguments = inputs[is_kept], labels[is_kept], (weights / keep_probabilities)[is_kept], constraints
    return merge_ensemble([fit_network(*arguments, ~is_real[is_kept], STEP_COUNT) for _ in range(fit_count)])


def print_validation(title: str, logits: Array, labels: Array, weights: Array) -> None:
    """Print the log loss for each positive, the recall and precision at 0.5, and the calibration."""
    scores, positive_weights = sigmoid(logits), weights * labels
    loss = np.logaddexp(0, np.where(labels, -logits, logits)) @ weights / positive_weights.sum()
    masks = [scores >= 0.5, *(np.abs(scores - center) < 0.1 for center in (0.5, 0.7, 0.9))]
    precisions = np.round([positive_weights[mask].sum() / weights[mask].sum() for mask in masks], 2)
    recall = positive_weights[masks[0]].sum() / positive_weights.sum()
    print(f"{title}: loss {loss:.3f}, recall {recall:.2f}, precision {precisions[0]}; ", end="")
    print(f"near 0.5, 0.7 and 0.9: {precisions[1:]}")


def main() -> None:
    options = parse_options(__doc__)
    trainer.seed_generators(options.seed)
    examples = [example for examples in load_examples(options) for example in examples.candidates]
    network = fit_name_scorer([example for example in examples if not is_held_out(example.photo_name)], 1)
    held_out = [
        example
        for example in examples
        if example.source == Source.SHOP_PHOTO and is_held_out(example.photo_name)
    ]
    inputs, labels, weights, _ = build_training_set(held_out)
    size_features = inputs[:, 1 + NAME_FEATURES.index("log_name_count")]
    for title, mask in (
        ("30 names", size_features == 0),
        ("thousands", size_features > compute_size_feature(1000)),
    ):
        print_validation(f"{title}, before", inputs[mask, 0], labels[mask], weights[mask])
        print_validation(
            title, evaluate_monotonic_network(network, inputs[mask]), labels[mask], weights[mask]
        )
    arrays = fit_name_scorer(examples, ENSEMBLE_SIZE)
    np.savez(options.output / "name_score.npz", feature_names=np.array(NAME_FEATURES), **arrays)


if __name__ == "__main__":
    main()
