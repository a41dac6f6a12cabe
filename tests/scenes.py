"""Synthetic images, videos and pages for the tests, and shared test functions."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
import pytest

from storefront.geometry import overlaps, quads, warps
from storefront.synthetic import artwork, pages, signs, streets
from storefront.synthetic.artwork import Typeface
from storefront.synthetic.signs import SignStyle
from storefront.synthetic.streets import Shop

TYPEFACE = Typeface(weight=2)
BRAND_NAMES = ("AURORA COFFEE", "Velomar", "QUILLON", "BRIXTON", "Tandoor", "ZEPHYRA")
# A thin emblem with few corners.
HOOK_OUTLINE = np.array(
    [(-40, -35), (-60, 0), (-50, 25), (-20, 25), (70, -30), (-20, 5), (-38, 5), (-44, -5)]
)


@cache
def make_shop(name):
    """Return a shop whose design is determined by `name`."""
    rng = np.random.default_rng(list(name.encode()))
    return Shop.create_random(rng, name, has_emblem=name in ("Velomar", "QUILLON"), typeface=TYPEFACE)


@cache
def make_emblem_shop(seed, shape_count=5):
    """Return a shop whose logo has no text."""
    emblem = artwork.generate_emblem(np.random.default_rng(seed), shape_count)
    return Shop(f"mark{seed}", emblem, SignStyle((20, 20, 20), board_color=(240, 240, 240)))


def make_lookalike_shop(name):
    """Return a shop with the same word as `make_shop(name)`, in another design."""
    logo = artwork.render_logo(name.upper(), Typeface(weight=0, spacing=0.25))
    return replace(make_shop(name), artwork=logo, style=SignStyle())


def restyle_shop(shop, **style_fields):
    return replace(shop, style=replace(shop.style, **style_fields))


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(image if image.ndim == 2 else image[..., ::-1]).save(path)
    return path


def write_logos(directory, shops, crop_count=2):
    """Write `crop_count` crops of each shop into a subdirectory of `directory`, and return `directory`."""
    rng = np.random.default_rng(0)
    for shop in shops:
        for index in range(crop_count):
            save_image(directory / shop.name / f"{index}.png", shop.render_crop(rng if index else None))
    return directory


def render_frame(*shops, seed=0, text_height=26, size=(640, 480), **angles):
    """Return a photo of a facade with the signs of `shops` from top to bottom, and the signs' boxes."""
    rng = np.random.default_rng(seed)
    scene = streets.render_facades(rng, size)
    width, height = size
    boxes = []
    for index, shop in enumerate(shops):
        center = (width * rng.uniform(0.42, 0.58), height * (index + 1) / (len(shops) + 1))
        boxes.append(shop.draw_sign(scene, center, text_height, **angles))
    return signs.apply_camera_noise(scene, rng, 0.5), boxes


def compute_box_iou(first_box, second_box):
    return overlaps.compute_iou(quads.make_rectangle(*first_box), quads.make_rectangle(*second_box))


def list_brands(detections):
    """Return the sorted brands of `detections`, which are `Detection` objects or their JSON."""
    return sorted(
        detection["brand"] if isinstance(detection, dict) else detection.brand for detection in detections
    )


def render_pan(shops, seconds, fps=15, shake=2.0, seed=0):
    """Yield `(image, time)` for each frame of a pan past `shops`. `shake` is in pixels."""
    rng = np.random.default_rng(seed)
    scene = signs.apply_camera_noise(streets.render_street(rng, shops, 380, 420)[0], rng, 0.2)
    for index, left in enumerate(np.linspace(8, scene.shape[1] - 488, int(seconds * fps))):
        x, y = (np.array([left, 10]) + np.clip(rng.normal(0, shake, 2), -8, 8)).astype(int)
        yield scene[y : y + 360, x : x + 480].copy(), index / fps


def write_video(path, timed_frames, rotation=0, mirrored=False, **tags):
    """Write H.264 video. Its display matrix mirrors it, then rotates it clockwise by `rotation` degrees."""
    options = {"movflags": "use_metadata_tags"} if path.suffix == ".mov" else {}
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(tags)
        stream = None
        for image, seconds in timed_frames:
            if stream is None:
                stream = container.add_stream("libx264", 15, {"preset": "ultrafast", "g": "10"})
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
                stream.codec_context.time_base = Fraction(1, 1000)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
            frame.pts, frame.time_base = round(seconds * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    if rotation or mirrored:  # patch the track header's matrix, which is fixed-point and for row vectors
        matrix = (quads.make_rotation(rotation) @ quads.make_scaling(-1 if mirrored else 1, 1)).T.round()
        data = bytearray(path.read_bytes())
        offset = data.index(b"tkhd") + 44
        data[offset : offset + 36] = (matrix * (1 << 16, 1 << 16, 1 << 30)).astype(">i4").tobytes()
        path.write_bytes(data)
    return path


def render_letter(shop, seed=0):
    """Return a scanned letter with the logo of `shop` (no logo if it is None), and the logo's box."""
    rng = np.random.default_rng(seed)
    logo_mask = None
    if shop is not None:
        logo_mask = warps.resize_image(shop.artwork.pixels[..., 3], 120 / max(shop.artwork.size))
    page, box = pages.generate_page(rng, logo_mask)
    return pages.simulate_scan(page, rng), box


def mark_corner(image):
    """Return a copy of `image` with a white top left corner, which reveals its orientation."""
    return cv2.rectangle(image.copy(), (0, 0), (20, 20), (255, 255, 255), -1)


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def start_cli(*arguments, **options):
    """Start the command line in a subprocess. `options` are passed to `Popen`."""
    command = [sys.executable, "-m", "storefront", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8", **options
    )


def wait_until(condition, timeout=60):
    """Poll `condition()` and return its first truthy result. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.02)
    return result


def require_dependency(dependency, description):
    """Return `dependency`. If it is missing, skip the test, or fail it in CI."""
    if not dependency:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")
    return dependency


def require_program(*names):
    """Return the path of the first installed program among `names`."""
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    program_paths = (shutil.which(name, path=search_path) for name in names)
    return require_dependency(next(filter(None, program_paths), None), names[0])


def require_chinese_font():
    from storefront.output.labels import find_font

    return require_dependency(find_font(frozenset("绝味麦当劳")), "a Chinese font")
