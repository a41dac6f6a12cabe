"""Fit `match_classifier.npz`, which maps a comparison to a logit, to the stored examples.

Installing it makes those examples stale, so the scorer is never fitted to another classifier's logits.
"""

import numpy as np

from storefront.verification.measures import MONOTONIC_SIGNS
from tools.training import trainer
from tools.training.generate_examples import load_examples
from tools.training.monotonic_network import fit_network
from tools.training.options import parse_options


def main() -> None:
    options = parse_options(__doc__)
    trainer.seed_generators(options.seed)
    comparisons = [example for examples in load_examples(options) for example in examples.comparisons]
    measurements = np.array([example.measurements for example in comparisons])
    labels = np.array([example.label for example in comparisons])
    arrays = fit_network(measurements, labels, np.ones(len(labels)), MONOTONIC_SIGNS)
    np.savez(options.output / "match_classifier.npz", **arrays)


if __name__ == "__main__":
    main()
