"""Run every training stage in order: `python -m tools.training DATA`. Each stage receives the options."""

import subprocess
import sys

from tools.training.options import parse_options
from tools.training.real_photos import PHOTO_DIRECTORY

# Each stage uses the outputs of the earlier ones. The scorer's examples depend on the match classifier, which
# is fitted on examples itself, so they are generated twice.
STAGES = (
    "download_assets",
    "pack_assets",
    "extract_photos",
    "pseudo_labels",
    "word_frequencies",
    "train_networks",
    "export_networks",
    "install_networks",
    "codebooks",
    "background",
    "extend_scorer",
    "generate_examples",
    "match_classifier",
    "generate_examples",
    "scorer",
    "name_scorer",
    "shop_name_scorer",
)


def main() -> None:
    options = parse_options(__doc__)
    for stage in STAGES:
        if stage == "codebooks" and "descriptor" not in options.networks:
            continue  # new codebooks invalidate every stored photo index, as a new descriptor does
        arguments = sys.argv[1:]
        if stage == "shop_name_scorer":
            shared_options = (f"--{name}={getattr(options, name)}" for name in ("work", "output", "seed"))
            arguments = [str(options.work / PHOTO_DIRECTORY), *shared_options]
        print(f"== {stage}", flush=True)
        if status := subprocess.call([sys.executable, "-m", f"tools.training.{stage}", *arguments]):
            raise SystemExit(f"The stage {stage} failed with exit status {status}.")


if __name__ == "__main__":
    main()
