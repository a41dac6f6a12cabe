"""Write the photos of `--manifest` and the held-out mall frames to `--work`/photos, with their labels.

`models/README.md` describes the manifest. Photos that are already there are not extracted again.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from storefront.io.atomic_write import write_bytes_atomically
from tools.training.assets import MALL_DIRECTORY, Row, read_rows, split_mall_rows
from tools.training.options import parse_options
from tools.training.real_photos import HELD_OUT_MALL_SOURCE, LABELS_FILE, PHOTO_DIRECTORY

MALL_WEBP_QUALITY = 82  # as for the manifest's mall frames


@cache
def find_git_directory(clones_directory: Path, repository: str) -> Path:
    """Return the git directory of the clone of `repository`, which may be bare or in a subdirectory."""
    clone_directory = clones_directory / repository.replace("/", "+")
    for head_path in clone_directory.rglob("HEAD"):
        if (head_path.parent / "objects").is_dir():
            return head_path.parent
    raise SystemExit(f"{clone_directory} has no clone of https://github.com/{repository}.")


def read_original(options: argparse.Namespace, repository: str | None, commit: str, path: str) -> bytes:
    """Return the file `path` at `commit` of `repository`, or from `options.data` if `repository` is None."""
    if repository is None:
        return (options.data / path).read_bytes()
    git_directory = find_git_directory(options.clones, repository)
    command = ["git", f"--git-dir={git_directory}", "cat-file", "blob", f"{commit}:{path}"]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode:
        raise SystemExit(f"Cannot read {path} from {git_directory}: {result.stderr.decode().strip()}")
    return result.stdout


def extract_photo(options: argparse.Namespace, row: Row) -> None:
    """Write the photo of the manifest's `row`, at the scale that its labels refer to."""
    output_path = options.work / PHOTO_DIRECTORY / row["image"]
    if output_path.exists():
        return
    data = np.frombuffer(read_original(options, *row["origin"]), np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION) if len(data) else None
    if image is None:
        raise SystemExit(f"Cannot decode {row['origin'][2]}, the original of {row['image']}.")
    image = cv2.resize(image, None, fx=row["scale"], fy=row["scale"], interpolation=cv2.INTER_AREA)
    _, encoded = cv2.imencode(".webp", image, [cv2.IMWRITE_WEBP_QUALITY, row["quality"]])
    write_bytes_atomically(output_path, encoded.tobytes())


def create_held_out_mall_rows(data_directory: Path) -> list[Row]:
    """Return a row in the manifest's format for each held-out mall frame."""
    _, held_out_rows = split_mall_rows(data_directory)
    return [
        {
            "image": f"{HELD_OUT_MALL_SOURCE}-{index:04d}.webp",
            "source": HELD_OUT_MALL_SOURCE,
            "origin": [None, None, f"{MALL_DIRECTORY}/{row['image']}"],
            "scale": 1,
            "quality": MALL_WEBP_QUALITY,
            "words": [{"text": word["text"], "polygon": word["quad"]} for word in row["words"]],
            "logos": [],
            "ignored": [],
        }
        for index, row in enumerate(held_out_rows)
    ]


def main() -> None:
    options = parse_options(__doc__)
    labels_path = options.work / PHOTO_DIRECTORY / LABELS_FILE
    if not (options.manifest and options.clones):
        if labels_path.exists() and not options.manifest:
            return
        raise SystemExit("--manifest and --clones are required to extract the photos.")
    rows, held_out_rows = read_rows(options.manifest), create_held_out_mall_rows(options.data)
    held_out_origins = {tuple(row["origin"]) for row in held_out_rows}
    for row in rows:
        if tuple(row["origin"]) in held_out_origins:
            raise SystemExit(f"{options.manifest} lists {row['origin'][2]}, which is a held-out frame.")
        if Path(row["image"]).name != row["image"]:
            raise SystemExit(f"{options.manifest}: `image` must be a file name; got {row['image']!r}.")
    rows += held_out_rows
    labels_path.parent.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.workers) as pool:
        list(pool.map(partial(extract_photo, options), rows))
    write_bytes_atomically(labels_path, "".join(json.dumps(row) + "\n" for row in rows).encode())
    print(f"{len(rows)} photos are in {labels_path.parent}")


if __name__ == "__main__":
    main()
