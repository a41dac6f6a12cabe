"""Recall on synthetic signs by text height and image size."""

import logging

import cv2

import storefront
from storefront.io.images import write_image
from tools.benchmarks.hard_signs import WORDMARK_SHOPS, render_scene
from tools.benchmarks.harness import TEMP_DIRECTORY, print_row, time_call

SIZES = {(1280, 720): (8, 10, 12), (4000, 3000): (12, 16, 24), (8000, 6000): (12, 24, 32)}
SHOPS = WORDMARK_SHOPS[:6]


def main() -> None:
    logging.disable(logging.WARNING)
    for shop in SHOPS:
        write_image(TEMP_DIRECTORY / "logos" / shop.name / "0.png", shop.render_crop())
    storefront.build_db(TEMP_DIRECTORY / "logos", db := TEMP_DIRECTORY / "db")
    print_row("image", "letters", "preset", f"named of {len(SHOPS)}", "seconds")
    for preset in ("balanced", "accurate"):
        recognizer = storefront.Recognizer(db, preset=preset)
        for (width, height), heights in SIZES.items():
            for text_height in heights:
                correct_count, seconds = 0, 0.0
                for shop in SHOPS:
                    street = render_scene(shop, text_height, (1280, 720))
                    above, left = (height - 720) // 2, (width - 1280) // 3
                    margins = above, height - 720 - above, left, width - 1280 - left
                    photo = cv2.copyMakeBorder(street, *margins, cv2.BORDER_REPLICATE)
                    detections, elapsed = time_call(recognizer.recognize, photo)
                    correct_count, seconds = (
                        correct_count + any(detection.brand == shop.name for detection in detections),
                        seconds + elapsed,
                    )
                print_row(f"{width}×{height}", text_height, preset, correct_count, seconds / len(SHOPS))


if __name__ == "__main__":
    main()
