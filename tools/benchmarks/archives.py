"""Photo search and documents beside the baseline: archives.py DATA photos|large|documents"""

import json
import logging
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

import storefront
from storefront.geometry import quads, warps
from storefront.runtime.thread_pool import ThreadPool
from storefront.synthetic import signs
from storefront.synthetic.artwork import trim_transparent_border
from tools.baselines import peer
from tools.benchmarks import metrics
from tools.benchmarks.harness import (
    TEMP_DIRECTORY,
    load_images,
    measure_median_ms,
    run_baseline,
    run_command,
    time_call,
)

LARGE_PHOTO_COUNT = 10_000
HITS_PATH, INDEX_PATH = TEMP_DIRECTORY / "hits.jsonl", TEMP_DIRECTORY / "index"


def benchmark_photos(data: Path) -> None:
    suite, sift = data / "photos", cv2.SIFT_create()
    files = sorted((suite / "images").iterdir())
    records, seconds = run_baseline("search", suite)
    print(f"baseline {seconds:.0f} s", metrics.score_search(suite, metrics.read_records(records)))
    sift_seconds = time_call(
        lambda: [sift.detectAndCompute(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), None) for path in files]
    )[1]
    usage = run_command("index", suite / "images", "-o", INDEX_PATH)
    kilobytes = INDEX_PATH.stat().st_size / len(files) / 1e3
    print(f"index {usage}, {sift_seconds / usage.seconds:.1f}× SIFT alone, {kilobytes:.0f} kB a photo")
    usage = run_command("search", suite / "logos", "--index", INDEX_PATH, "--top", 0, "--jsonl", HITS_PATH)
    print(
        f"search {usage}, {seconds / usage.seconds:.1f}×",
        metrics.score_search(suite, metrics.read_records(HITS_PATH)),
    )


def benchmark_large_collection(data: Path) -> None:
    """Benchmark the suite's photos among warped crops of facades and pages, with gallery logos pasted on."""
    suite, directory = data / "photos", TEMP_DIRECTORY / "large"
    shutil.copytree(suite / "images", directory / "images")
    (directory / "images").chmod(0o755)
    (directory / "logos").symlink_to((suite / "logos").absolute())
    brands, truth = (
        tuple(path.name.lower() for path in (suite / "logos").iterdir()),
        metrics.read_truth(suite),
    )
    gallery = [
        path for path in sorted(data.glob("gallery/*")) if not path.stem.replace("-", "").startswith(brands)
    ]
    logos = [
        trim_transparent_border(
            cv2.cvtColor(np.asarray(PIL.Image.open(path).convert("RGBA")), cv2.COLOR_RGBA2BGRA)
        )
        for path in gallery
    ]
    backgrounds = [storefront.read_image(path) for path in sorted(data.glob("backgrounds/*"))]
    backgrounds += [
        warps.resize_image(storefront.read_image(path), 0.45)
        for path in sorted(data.glob("documents/images/*"))[::4]
    ]

    def render_distractor(n: int) -> None:
        rng = np.random.default_rng(n)
        background, logo = backgrounds[rng.integers(len(backgrounds))], logos[rng.integers(len(logos))]
        view = (
            quads.make_rotation(rng.normal(0, 12))
            @ quads.make_shear(rng.normal(0, 0.15))
            @ quads.make_scaling(rng.uniform(0.7, 1.6))
        )
        image = warps.warp_image(
            background,
            quads.make_translation(250, 187)
            @ view
            @ quads.make_translation(*-rng.uniform(0.25, 0.75, 2) * background.shape[1::-1]),
            (500, 375),
            cv2.BORDER_REFLECT,
        )
        homography = signs.compute_sign_homography(
            logo, rng.uniform(80, 300, 2), rng.uniform(0.3, 1.2), rng.uniform(-45, 45), 10, rng.normal(0, 15)
        )
        signs.draw_sign(image, logo, homography, signs.SignStyle(board_color=None))
        cv2.imwrite(str(directory / "images" / f"made{n}.jpg"), image)

    distractor_indices = range(LARGE_PHOTO_COUNT - len(truth))
    ThreadPool().map(render_distractor, distractor_indices)
    truth |= {f"made{n}.jpg": [] for n in distractor_indices}
    (directory / "truth.jsonl").write_text(
        "".join(json.dumps({"image": name, "logos": logos}) + "\n" for name, logos in truth.items())
    )
    print(
        "index",
        run_command("index", directory / "images", "-o", index := TEMP_DIRECTORY / "large.index"),
        f"{index.stat().st_size / LARGE_PHOTO_COUNT / 1e3:.0f} kB a photo",
    )
    print("again, with nothing changed", run_command("index", directory / "images", "-o", index))
    queries = sorted(suite.glob("logos/*/*"))
    print(
        "all queries",
        run_command("search", *queries, "--index", index, "--top", 0, "--jsonl", HITS_PATH),
        metrics.score_search(directory, metrics.read_records(HITS_PATH)),
    )
    print("one query, whole process", run_command("search", queries[0], "--index", index))
    print(f"one query, index open {measure_median_ms(storefront.Searcher(index).search, queries):.0f} ms")
    for count in (1000, 5000):
        sample_paths = sorted((directory / "images").iterdir())[:: LARGE_PHOTO_COUNT // count]
        print(
            f"discover on {count} photos",
            run_command("discover", *sample_paths, "-o", TEMP_DIRECTORY / f"found{count}"),
        )


def benchmark_documents(data: Path) -> None:
    suite, db = data / "documents", TEMP_DIRECTORY / "db"
    baseline, sample = peer.Peer(suite / "logos"), load_images(suite, 8)
    seconds = (
        time_call(lambda: list(map(baseline.recognize, sample)))[1]
        / len(sample)
        * len(metrics.read_truth(suite))
    )
    print(f"baseline {seconds:.0f} s, from every eighth page, without its start-up and decoding")
    storefront.build_db(suite / "logos", db)
    usage = run_command("documents", suite / "images", "--db", db, "--jsonl", HITS_PATH)
    print(
        f"named, at the threshold: {usage}, {seconds / usage.seconds:.1f}×",
        metrics.score_logos(suite, metrics.read_records(HITS_PATH)),
    )
    print(
        "every candidate:",
        run_command("documents", suite / "images", "--db", db, "--min-score", 0, "--jsonl", HITS_PATH),
        metrics.score_logos(suite, metrics.read_records(HITS_PATH)),
    )
    print(
        "without a database:",
        run_command("documents", suite / "images", "--jsonl", HITS_PATH),
        metrics.score_boxes(suite, metrics.read_records(HITS_PATH)),
    )
    print(
        "index",
        run_command("index", suite / "images", "--documents", "-o", index := TEMP_DIRECTORY / "pages.index"),
    )
    print(
        "search",
        run_command("search", suite / "logos", "--index", index, "--top", 0, "--jsonl", HITS_PATH),
        metrics.score_search(suite, metrics.read_records(HITS_PATH)),
    )
    first, *rest = [PIL.Image.open(path) for path in sorted((suite / "images").iterdir())[:50]]
    for copies in (1, 10):
        first.save(
            pdf := TEMP_DIRECTORY / "long.pdf",
            save_all=True,
            append_images=([first.copy(), *rest] * copies)[1:],
            resolution=200,
        )
        print(f"a PDF of {50 * copies} pages:", run_command("documents", pdf, "--db", db))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    {"photos": benchmark_photos, "large": benchmark_large_collection, "documents": benchmark_documents}[
        sys.argv[2]
    ](Path(sys.argv[1]))
