"""Each feature through the command, Python and HTTP, on synthetic inputs from small to large."""

import itertools
import logging
import sys
import urllib.request
from contextlib import closing

import numpy as np
import PIL.Image

import storefront
from storefront.io.images import encode_jpeg, write_image
from storefront.io.video import VideoWriter
from storefront.synthetic import pages, signs, streets
from tools.benchmarks.harness import TEMP_DIRECTORY, measure_median_ms, print_row, run_command, time_call

RNG = np.random.default_rng(1)


def main() -> None:
    logging.disable(logging.WARNING)
    shops, db = [streets.Shop.create_random(RNG) for _ in range(200)], TEMP_DIRECTORY / "20x1.db"
    print_row("--help", run_command("--help"))
    for brands, crops in ((20, 1), (200, 1), (20, 10)):
        for shop, n in itertools.product(shops[:brands], range(crops)):
            write_image(TEMP_DIRECTORY / f"{brands}x{crops}" / shop.name / f"{n}.jpg", shop.render_crop(RNG))
        print_row(
            f"build_db, {brands} brands × {crops}",
            run_command(
                "build_db",
                TEMP_DIRECTORY / f"{brands}x{crops}",
                "-o",
                TEMP_DIRECTORY / f"{brands}x{crops}.db",
            ),
        )
    print_row("info", run_command("info", db))
    recognizer = storefront.Recognizer(db)
    with closing(storefront.LivePage(recognizer, port=0)) as page:

        def post_body(path: str, body: bytes) -> bytes:
            return urllib.request.urlopen(urllib.request.Request(page.url + path, body)).read()

        for height in (480, 1080, 3024):
            write_image(
                photo := TEMP_DIRECTORY / f"{height}.jpg",
                image := signs.apply_camera_noise(
                    streets.render_street(RNG, shops[:2], height, height * 2 // 3)[0], RNG, 0.4
                ),
            )
            python_ms = measure_median_ms(recognizer.recognize, [image] * 5)
            http_ms = measure_median_ms(
                lambda body: post_body("api/recognize", body), [photo.read_bytes()] * 5
            )
            print_row(
                f"one image {height} high",
                run_command("run", photo, "--db", db),
                f"Python {python_ms:.0f} ms",
                f"HTTP {http_ms:.0f} ms",
            )
            print_row(
                "  with --save and --explain",
                run_command(
                    "run",
                    photo,
                    "--db",
                    db,
                    "--save",
                    TEMP_DIRECTORY / "saved",
                    "--explain",
                    TEMP_DIRECTORY / "why",
                ),
            )
        print_row(
            "enrol on the page",
            f"{time_call(post_body, 'api/brands?name=new', encode_jpeg(shops[50].render_crop()))[1]:.2f} s",
        )
    street = signs.apply_camera_noise(streets.render_street(RNG, shops[10:30])[0], RNG, 0.3)
    for seconds in (6, 60):
        with closing(VideoWriter(video := TEMP_DIRECTORY / f"{seconds}.mp4")) as writer:
            for n in range(30 * seconds):
                writer.write(street[:, 3 * n : 3 * n + 640], n / 30)
        print_row(
            f"{seconds} s of video",
            run_command("run", video, "--db", db),
            "with --save",
            run_command("run", video, "--db", db, "--save", TEMP_DIRECTORY / "saved"),
            "with --coco and --report",
            run_command(
                "run",
                video,
                "--db",
                db,
                "--coco",
                TEMP_DIRECTORY / "coco",
                "--report",
                TEMP_DIRECTORY / "run.html",
            ),
        )
    for count in (50, 500):
        for n in range(count):
            write_image(TEMP_DIRECTORY / f"photos{count}" / f"{n}.jpg", street[:, 11 * n : 11 * n + 640])
        print_row(
            f"index {count} photos",
            run_command(
                "index", TEMP_DIRECTORY / f"photos{count}", "-o", index := TEMP_DIRECTORY / f"{count}.index"
            ),
        )
        query = TEMP_DIRECTORY / "20x1" / shops[11].name / "0.jpg"
        print_row(
            "  search",
            run_command("search", query, "--index", index),
            f"Python {measure_median_ms(storefront.Searcher(index).search, [query] * 3):.0f} ms",
        )
        print_row(
            "  with --report",
            run_command("search", query, "--index", index, "--report", TEMP_DIRECTORY / "report.html"),
        )
    first, *rest = [PIL.Image.fromarray(255 - pages.generate_page(RNG, None)[0]) for _ in range(10)]
    first.save(pdf := TEMP_DIRECTORY / "letters.pdf", save_all=True, append_images=rest, resolution=140)
    print_row(
        "10 pages",
        run_command("documents", pdf, "--db", db),
        "with --save",
        run_command("documents", pdf, "--db", db, "--save", TEMP_DIRECTORY / "saved"),
    )
    if "--workers" in sys.argv:
        serial_usage, parallel_usage = (
            run_command(
                "run", *[TEMP_DIRECTORY / "photos500"] * 4, "--db", db, "--workers", n, "--threads", n
            )
            for n in (1, 2)
        )
        print_row(
            "2,000 images on one one-thread worker, and on two",
            serial_usage,
            parallel_usage,
            f"{serial_usage.seconds / parallel_usage.seconds:.2f}×",
        )


if __name__ == "__main__":
    main()
