"""Fit the two networks of `storefront.unlisted` to the labelled shop photos, and write their `.npz` files.

Both are fitted without the held-out photos, to print the figures for those. The name network is then fitted
again, to all photos.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from storefront.arrays import Array
from storefront.unlisted.candidates import NameCandidate
from storefront.unlisted.features import FEATURE_CONSTRAINTS
from storefront.unlisted.shop_names import NAME_MODEL, PRIORITY_MODEL, predict_scores, select_names
from tools.training import trainer
from tools.training.monotonic_network import fit_network, merge_ensemble
from tools.training.shop_labels import read_shop_labels
from tools.training.shop_name_examples import ShopPhoto, is_same_name
from tools.training.splits import is_held_out

STEP_COUNT = 600  # there are few examples, so a longer fit is worse on the held-out photos
ENSEMBLE_SIZE = 3

Network = dict[str, Array]


@dataclass(frozen=True)
class PhotoCandidates:
    photo: ShopPhoto
    candidates: list[NameCandidate]
    features: Array


def fit_ensemble(features: Array, targets: Array, weights: Array, network_count: int) -> Network:
    constraints = list(FEATURE_CONSTRAINTS.values())
    networks = [
        fit_network(features, targets, weights, constraints, step_count=STEP_COUNT)
        for _ in range(network_count)
    ]
    return merge_ensemble(networks) | {"feature_names": np.array(list(FEATURE_CONSTRAINTS))}


def fit_priority_network(photos: Sequence[ShopPhoto]) -> Network:
    """Fit the probability that a line, as the fast recognizer read it, shows a part of a name."""
    features = np.concatenate([photo.frame_text.compute_line_features() for photo in photos])
    targets = np.array([target for photo in photos for target in photo.compute_line_targets()], float)
    return fit_ensemble(features, targets, np.ones(len(targets)), 1)


def write_network(network: Network, directory: Path, name: str) -> str:
    """Write `network` to `directory`, and return the absolute model name under which it can be loaded."""
    np.savez(directory / f"{name}.npz", allow_pickle=False, **network)
    return str(directory.resolve() / name)


def collect_candidates(photo: ShopPhoto, priority_model: str) -> PhotoCandidates:
    priorities = predict_scores(priority_model, photo.frame_text.compute_line_features())
    return PhotoCandidates(photo, *photo.frame_text.propose_names(priorities, photo.recognize_lines))


def fit_name_network(examples: Sequence[PhotoCandidates]) -> Network:
    """Fit the probability that a candidate is the shop's name."""
    rows = [
        # A sign with many lines has many candidates, which must not outweigh the other photos.
        (features, target, len(example.candidates) ** -0.5)
        for example in examples
        for candidate, features in zip(example.candidates, example.features, strict=True)
        if (target := example.photo.compute_name_target(candidate.text)) is not None
    ]
    features, targets, weights = map(np.array, zip(*rows, strict=True))
    return fit_ensemble(features, targets, weights, ENSEMBLE_SIZE)


def print_figures(examples: Sequence[PhotoCandidates], name_model: str) -> None:
    """Print the recall and precision of each photo's best name, and the calibration of its score."""
    claims = []
    for example in examples:
        names = select_names(example.candidates, predict_scores(name_model, example.features))
        if names:
            claims.append((names[0].score, is_same_name(names[0].text, example.photo.label.name or "")))
    scores, is_correct = np.array(claims).T
    name_count = sum(bool(example.photo.label.name) for example in examples)
    proposed_count = sum(
        any(is_same_name(candidate.text, example.photo.label.name or "") for candidate in example.candidates)
        for example in examples
    )
    print(f"{len(examples)} held-out photos, {name_count} names; {proposed_count} are among the candidates")
    for threshold in (0.3, 0.4, 0.5, 0.6, 0.7):
        accepted = is_correct[scores >= threshold]
        print(
            f"score >= {threshold}: recall {accepted.sum() / name_count:.3f}, precision {accepted.mean():.3f}"
        )
    for center in (0.1, 0.3, 0.5, 0.7, 0.9):
        nearby = is_correct[np.abs(scores - center) < 0.1]
        print(f"score near {center}: {nearby.sum():.0f} of {len(nearby)} are correct")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="directory that contains the photos of shop_labels.csv")
    parser.add_argument(
        "--work", type=Path, default=Path("build/training"), help="directory for the OCR cache"
    )
    parser.add_argument("--output", type=Path, default=Path("models"), help="directory for the model files")
    parser.add_argument("--seed", type=int, default=0, help="random seed")
    options = parser.parse_args()
    trainer.seed_generators(options.seed)
    photos = [
        ShopPhoto.from_file(path, label, options.work / "shop-ocr")
        for path, label in read_shop_labels(options.photos).items()
        if label.name is not None
    ]
    priority_network = fit_priority_network([photo for photo in photos if not is_held_out(photo.path.name)])
    priority_model = write_network(priority_network, options.work, PRIORITY_MODEL)
    examples = [collect_candidates(photo, priority_model) for photo in photos]
    held_out = [example for example in examples if is_held_out(example.photo.path.name)]
    fitted = [example for example in examples if not is_held_out(example.photo.path.name)]
    print_figures(held_out, write_network(fit_name_network(fitted), options.work, NAME_MODEL))
    write_network(fit_name_network(examples), options.output, NAME_MODEL)
    write_network(priority_network, options.output, PRIORITY_MODEL)


if __name__ == "__main__":
    main()
