"""Recall on synthetic signs by difficulty, for Storefront and the baseline: hard_signs.py PLOT.png"""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace

import cv2
import matplotlib.pyplot as plt
import numpy as np

import storefront
from storefront.arrays import Image
from storefront.io.images import write_image
from storefront.synthetic import artwork, signs, streets
from storefront.synthetic.signs import SignStyle
from storefront.synthetic.streets import Shop
from tools.baselines import peer
from tools.benchmarks.harness import TEMP_DIRECTORY, print_row

BRAND_COUNT = 12
MIN_INLIERS = 10  # the baseline's threshold
RNG = np.random.default_rng(3)
WORDMARK_SHOPS = [Shop.create_random(RNG) for _ in range(BRAND_COUNT)]
EMBLEM_SHOPS = [
    Shop(f"mark{n}", artwork.generate_emblem(RNG, 2), SignStyle((0, 0, 0), board_color=(255, 255, 255)))
    for n in range(BRAND_COUNT)
]


def render_scene(
    shop: Shop,
    text_height: float = 24,
    size: tuple[int, int] = (640, 480),
    occlusion: float = 0,
    blur: float = 0,
    style: dict | None = None,
    **angles: float,
) -> Image:
    """Render the sign of `shop` in random colors, with camera noise."""
    image, board = streets.render_facades(RNG, size), signs.sample_color(RNG)
    shop = replace(
        shop,
        style=SignStyle(
            **{"foreground_color": signs.sample_contrasting_color(RNG, board, 90), "board_color": board}
            | (style or {})
        ),
    )
    x1, _, x2, _ = shop.draw_sign(image, (size[0] / 2, size[1] * 0.56), text_height, **angles)
    if occlusion:
        left = x1 + RNG.uniform(0, 1 - occlusion) * (x2 - x1)
        cv2.rectangle(
            image, (int(left), 0), (int(left + occlusion * (x2 - x1)), size[1]), (60, 70, 65), cv2.FILLED
        )
    return signs.apply_camera_noise(signs.apply_motion_blur(image, blur) if blur else image, RNG, 0.5)


NIGHT = {"foreground_color": (255, 255, 255), "board_color": (15, 10, 10), "glow_color": (255, 220, 160)}
SWEEPS: dict[str, tuple[list[float], list[Shop], Callable[[Shop, float], Image]]] = {
    "letters in 640×480, pixels": ([16, 12, 10, 8, 6], WORDMARK_SHOPS, render_scene),
    "letters in 1080p, pixels": (
        [20, 12, 8],
        WORDMARK_SHOPS,
        lambda shop, value: render_scene(shop, value, (1920, 1080)),
    ),
    "slant, degrees": (
        [0, 45, 60, 70, 78],
        WORDMARK_SHOPS,
        lambda shop, value: render_scene(shop, yaw=value, pitch=15),
    ),
    "roll, degrees": (
        [20, 45, 90, 135, 180],
        WORDMARK_SHOPS,
        lambda shop, value: render_scene(shop, roll=value),
    ),
    "motion blur on 24-pixel letters": (
        [5, 9, 13, 17, 21],
        WORDMARK_SHOPS,
        lambda shop, value: render_scene(shop, blur=value),
    ),
    "glow, in letter heights": (
        [0.1, 0.2, 0.4, 0.6],
        WORDMARK_SHOPS,
        lambda shop, value: render_scene(shop, style=NIGHT | {"glow_radius": value}),
    ),
    "raised, in letter heights": (
        [0.05, 0.1, 0.2, 0.3],
        WORDMARK_SHOPS,
        lambda shop, value: render_scene(
            shop, yaw=30, style={"extrusion": (value, value), "side_color": (120,) * 3}
        ),
    ),
    "occluded fraction": (
        [0.1, 0.2, 0.33, 0.45, 0.6],
        WORDMARK_SHOPS,
        lambda shop, value: render_scene(shop, occlusion=value),
    ),
    "plain marks, pixels": (
        [120, 80, 50, 35, 24],
        EMBLEM_SHOPS,
        lambda shop, value: render_scene(shop, value * streets.CAP_HEIGHT / max(shop.artwork.size), yaw=20),
    ),
}


def main() -> None:
    logging.disable(logging.WARNING)
    for shop in WORDMARK_SHOPS + EMBLEM_SHOPS:
        write_image(TEMP_DIRECTORY / "logos" / shop.name / "flat.png", shop.render_crop())
    storefront.build_db(TEMP_DIRECTORY / "logos", TEMP_DIRECTORY / "db")
    baseline = peer.Peer(TEMP_DIRECTORY / "logos")
    recognizers = {
        preset: storefront.Recognizer(TEMP_DIRECTORY / "db", preset=preset) for preset in ("balanced", "fast")
    }
    methods = {
        name: lambda image, recognizer=recognizer: {
            detection.brand for detection in recognizer.recognize(image)
        }
        for name, recognizer in recognizers.items()
    }
    methods["baseline"] = lambda image: {
        detection["brand"] for detection in baseline.recognize(image) if detection["score"] >= MIN_INLIERS
    }
    figure, panels = plt.subplots(3, 3, figsize=(10, 7), sharey=True, layout="constrained")
    for panel, (title, (values, shops, render)) in zip(panels.flat, SWEEPS.items(), strict=True):
        frames = [[(shop.name, render(shop, value)) for shop in shops] for value in values]
        for (name, method), style in zip(methods.items(), ("o-", "s--", "x:"), strict=True):
            recalls = [float(np.mean([brand in method(image) for brand, image in step])) for step in frames]
            panel.plot(list(map(str, values)), recalls, style, label=name)
            print_row(
                title,
                name,
                *(f"{value}: {recall:.2f}" for value, recall in zip(values, recalls, strict=True)),
            )
        panel.set(xlabel=title, ylim=(-0.05, 1.05))
    panels[0, 0].legend()
    figure.supylabel("recall at the default threshold")
    figure.savefig(sys.argv[1], dpi=90)


if __name__ == "__main__":
    main()
