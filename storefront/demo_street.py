"""`storefront demo`: generate synthetic brands and a street, then enroll and recognize them."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from storefront.config.settings import AnyPath
from storefront.database.build import build_db
from storefront.io.images import write_image
from storefront.output.annotation import annotate
from storefront.recognizer import Recognizer
from storefront.records import Detection
from storefront.synthetic import signs, streets
from storefront.synthetic.artwork import Typeface
from storefront.synthetic.signs import SignStyle
from storefront.synthetic.streets import Shop


@dataclass(frozen=True)
class DemoResult:
    enrolled_brands: list[str]
    unenrolled_brands: list[str]
    """Brands that are in the street image but not in the database."""
    detections: list[Detection]
    annotated_path: Path


def demo(
    folder: AnyPath = "storefront-demo", preset: str | None = None, threads: int | None = None
) -> DemoResult:
    """Enroll three synthetic brands with `preset`, recognize them in a street, and return the detections.

    Writes `logos/`, `brands.db`, `street.jpg` and the annotated `result.jpg` to the directory `folder`.
    `threads` limits the thread count.
    """
    output_directory, rng, typeface = Path(folder), np.random.default_rng(11), Typeface(weight=2)
    logo_directory, db_path = output_directory / "logos", output_directory / "brands.db"
    street_path, annotated_path = output_directory / "street.jpg", output_directory / "result.jpg"

    cream_on_green = SignStyle((215, 240, 250), board_color=(60, 90, 20))
    aurora = replace(Shop.create_random(rng, "AURORA COFFEE", False, typeface), style=cream_on_green)
    distractor = replace(Shop.create_random(rng, "PIONEER COFFEE", False, typeface), style=cream_on_green)
    velomar = replace(
        Shop.create_random(rng, "Velomar", True, Typeface(weight=2, italic=0.2)),
        style=SignStyle((255, 255, 255), board_color=(40, 40, 190)),
    )
    quillon = replace(
        Shop.create_random(rng, "QUILLON", True, Typeface(spacing=0.15)),
        style=SignStyle((70, 40, 20), board_color=(120, 215, 245)),
    )
    for shop in (aurora, velomar, quillon):
        for crop_number in (1, 2):
            write_image(logo_directory / shop.name / f"{crop_number}.jpg", shop.render_crop(rng))
    scene, boxes = streets.render_street(rng, [velomar, aurora, distractor, quillon], height=450)
    left, _, right, _ = boxes[-1]
    pole_x = int(0.35 * left + 0.65 * right)  # a pole occludes part of the last sign
    cv2.line(scene, (pole_x, 60), (pole_x, 440), (48, 46, 44), 16, cv2.LINE_AA)
    write_image(street_path, signs.apply_camera_noise(scene, rng, 0.35))

    build_db(logo_directory, db_path, preset, threads=threads)
    recognizer = Recognizer(db_path, threads=threads)
    detections = recognizer.recognize(street_path)
    write_image(annotated_path, annotate(street_path, detections))
    return DemoResult(recognizer.brands, [distractor.name], detections, annotated_path)
