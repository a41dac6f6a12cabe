"""The command-line options that every training stage accepts."""

import argparse
import os
from pathlib import Path

DEFAULT_NETWORKS = ("detector", "text_recognizer", "embedder", "cells")
# These are trained only on request, because new weights invalidate every stored photo index.
INDEX_NETWORKS = ("descriptor", "page_layout")
SIZES = ("large", "medium", "small", "tiny")
DEFAULT_SIZE = "small"  # of the shipped networks; every network has it


def parse_options(description: str | None) -> argparse.Namespace:
    """Parse `sys.argv` and return the options. `description` is the stage's `--help` text."""
    parser = argparse.ArgumentParser(description=description)
    add_argument = parser.add_argument
    add_argument(
        "data",
        type=Path,
        help="directory that contains gallery/, backgrounds/, mall-lettering/ and logo-pairs/",
    )
    add_argument("--manifest", type=Path, help="JSON Lines file that lists the real photos and their labels")
    add_argument("--clones", type=Path, help="directory with each repository of the manifest, as OWNER+NAME")
    add_argument(
        "--words",
        type=Path,
        default=Path("/usr/share/dict/american-english"),
        help="English word list; the other languages' lists are read from the same directory",
    )
    add_argument("--work", type=Path, default=Path("build/training"), help="directory for intermediate files")
    add_argument("--output", type=Path, default=Path("models"), help="directory for the model files")
    add_argument(
        "--networks",
        nargs="+",
        choices=DEFAULT_NETWORKS + INDEX_NETWORKS,
        default=DEFAULT_NETWORKS,
        help=f"networks to train, export and install (default: {' '.join(DEFAULT_NETWORKS)})",
    )
    add_argument(
        "--sizes",
        nargs="+",
        choices=SIZES,
        help=f"sizes to train (default: all with a GPU, otherwise {DEFAULT_SIZE})",
    )
    add_argument(
        "--install",
        nargs="+",
        type=_parse_size_choice,
        default=[],
        metavar="NETWORK=SIZE",
        help=f"size to install, such as text_recognizer=medium (default: {DEFAULT_SIZE})",
    )
    add_argument("--minutes", type=_parse_minutes, default=20, help="training time for each network")
    add_argument("--resume", action="store_true", help="continue from the checkpoints in --work")
    add_argument("--photo-step", type=_parse_count, default=1, help="use every n-th photo of the manifest")
    add_argument(
        "--calibration-samples", type=_parse_count, default=96, help="number of samples to calibrate int8 on"
    )
    add_argument("--rounds", type=int, default=60, help="number of rounds of examples for the scorer")
    add_argument("--workers", type=_parse_count, default=os.cpu_count(), help="number of worker processes")
    add_argument("--seed", type=int, default=0, help="random seed")
    return parser.parse_args()


def require_output(path: Path, stage: str) -> Path:
    """Return `path`. If it does not exist, exit with a message that names the `stage` that writes it."""
    if not path.exists():
        raise SystemExit(f"{path} does not exist. Run tools.training.{stage} first.")
    return path


def _parse_size_choice(text: str) -> tuple[str, str]:
    name, _, size = text.partition("=")
    if name not in DEFAULT_NETWORKS + INDEX_NETWORKS or size not in SIZES:
        raise argparse.ArgumentTypeError(f"expected NETWORK=SIZE, such as detector=large; got {text!r}")
    return name, size


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer greater than 0; got {text!r}")
    return int(text)


def _parse_minutes(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"expected a number greater than 0; got {text!r}")
    return float(text)
