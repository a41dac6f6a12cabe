"""Run the installed pipeline on synthetic and real photos, and store its labeled candidates in `--work`.

Rounds that are already stored for the installed models and features are not generated again.
"""

import argparse
import multiprocessing
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from storefront.enrollment.countries import Country
from storefront.enrollment.nsi import read_chains
from storefront.io.atomic_write import write_bytes_atomically
from storefront.items import Item
from storefront.ocr.normalization import normalize_text
from tools.training.assets import TrainingAssets, is_in_sign_split, list_logo_files
from tools.training.brands import BrandGenerator
from tools.training.examples import RoundExamples, TrainingPipelines, compute_examples_key
from tools.training.logos import LogoGenerator
from tools.training.options import parse_options
from tools.training.real_examples import (
    generate_logo_round,
    generate_mall_round,
    generate_shop_round,
    read_logo_boxes,
)
from tools.training.shop_labels import read_shop_labels
from tools.training.splits import is_held_out
from tools.training.synthetic_examples import SyntheticExampleGenerator

SHOP_ROUND_COUNT = 12  # each shop photo is in one of them
SYNTHETIC_ROUNDS_PER_LOGO_ROUND = 3
ENROLLED_SHOP_FRACTION = 0.5  # of the labeled shops' names, which a shop round enrolls beside the chains


def get_examples_directory(options: argparse.Namespace) -> Path:
    """Return the directory of the examples of the installed models."""
    return options.work / "examples" / compute_examples_key()


def load_examples(options: argparse.Namespace) -> list[RoundExamples]:
    """Return the stored rounds of the installed models. Exit with a message if there are none."""
    paths = sorted(get_examples_directory(options).glob("*.pickle"))
    if not paths:
        raise SystemExit(
            "No examples match the installed models. Run tools.training.generate_examples first."
        )
    return [pickle.loads(path.read_bytes()) for path in paths]


def plan_rounds(options: argparse.Namespace, rng: Generator) -> dict[str, Callable[[], RoundExamples]]:
    """Return the function that generates each round, by the round's name. All draw from `rng`."""
    pipelines, photo_directory = (
        TrainingPipelines(options.data / "gallery", options.work),
        options.work / "photos",
    )
    assets = TrainingAssets(options, rng)
    logo_files = zip(assets.flat_logos, list_logo_files(options.data), strict=True)
    assets.flat_logos = [artwork for artwork, path in logo_files if is_in_sign_split(path.stem)]
    synthetic = SyntheticExampleGenerator(BrandGenerator(LogoGenerator(assets)), pipelines)

    shops = read_shop_labels(photo_directory)
    chains = read_chains(options.work / "nsi.json", list(map(Country.from_code, ("us", "gb"))), "")
    chain_texts = {normalize_text(item.text) for item in chains}
    shop_names = {normalize_text(shop.name): shop.name for shop in shops.values() if shop.name}
    independent_names = [name for key, name in shop_names.items() if key not in chain_texts]

    def run_shop_round(index: int) -> RoundExamples:
        names = [name for name in independent_names if rng.random() < ENROLLED_SHOP_FRACTION]
        photos = dict(list(shops.items())[index::SHOP_ROUND_COUNT])
        return generate_shop_round(
            pipelines, chains + [Item("name", name, "", text=name) for name in names], photos
        )

    pairs_directory = options.data / "logo-pairs"
    logo_photos = read_logo_boxes(pairs_directory / "truth.jsonl", pairs_directory / "images", "design")
    manifest_photos = read_logo_boxes(photo_directory / "labels.jsonl", photo_directory, "class")
    logo_photos |= {path: boxes for path, boxes in manifest_photos.items() if is_held_out(path.name)}
    run_logo_round = partial(generate_logo_round, pipelines, logo_photos, shops, rng)

    rounds: dict[str, Callable[[], RoundExamples]] = {
        f"mall-{index}": partial(
            generate_mall_round, pipelines, chains, assets.held_out_photos[index::2], rng
        )
        for index in range(2)
    }
    for index in range(options.rounds):
        rounds[f"synthetic-{index}"] = synthetic.generate_round
        if index % SYNTHETIC_ROUNDS_PER_LOGO_ROUND == 0:
            rounds[f"logo-{index}"] = run_logo_round
    return {f"shop-{index}": partial(run_shop_round, index) for index in range(SHOP_ROUND_COUNT)} | rounds


def main() -> None:
    options = parse_options(__doc__)
    rng = np.random.default_rng(options.seed)
    rounds, directory = plan_rounds(options, rng), get_examples_directory(options)
    directory.mkdir(parents=True, exist_ok=True)
    pending_names = [name for name in rounds if not (directory / f"{name}.pickle").exists()]

    def run_worker(worker_index: int) -> None:
        for name in pending_names[worker_index :: options.workers]:
            rng.bit_generator.state = np.random.default_rng(
                [options.seed, *name.encode()]
            ).bit_generator.state
            write_bytes_atomically(directory / f"{name}.pickle", pickle.dumps(rounds[name]()))

    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=run_worker, args=(index,)) for index in range(options.workers)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
