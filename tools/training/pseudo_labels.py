"""Label the text of the training photos that have no word labels, with PP-OCR's detector and recognizer.

Photos that are already labeled are skipped, so an interrupted run continues.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from storefront.arrays import Array, Image, Quad
from storefront.geometry import overlaps, quads, warps
from storefront.ocr.ctc import mark_emissions
from storefront.ocr.text_recognizer import PPOCR_HEIGHT, PPOCR_PIXEL_MEAN
from storefront.runtime.models import Network, get_ppocr_path, load_network
from tools.training.assets import Row, read_rows
from tools.training.options import parse_options
from tools.training.real_photos import PHOTO_DIRECTORY, PSEUDO_LABELS_FILE, read_photo_rows

TEXT_THRESHOLD, UNCERTAIN_THRESHOLD = 0.3, 0.05  # of the detector's probability
UNCLIP_RATIO = 0.9
MAX_RECOGNIZED_LINE_COUNT = 12  # in each photo, the largest first
MIN_RECOGNIZED_HEIGHT = 9  # pixels


def run_network(network: Network, image: Image) -> Array:
    """Return the output of PP-OCR's `network` for the BGR `image`, without the batch axis."""
    return network(cv2.dnn.blobFromImage(image, 1 / PPOCR_PIXEL_MEAN, mean=(PPOCR_PIXEL_MEAN,) * 3))[0]


def extract_line_quads(text_mask: Array) -> list[tuple[Quad, float]]:
    """Return the quad of each component of the boolean `text_mask`, and the fraction that it fills.

    The network segments shrunken lines, so each is expanded by the rule of DBNet (Liao et al., 2020).
    """
    contours, _ = cv2.findContours(text_mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    lines = []
    for contour in contours:
        (x, y), (length, height), angle = cv2.minAreaRect(contour)
        while not -45 <= angle <= 45:
            length, height, angle = height, length, angle - 90 * np.sign(angle)
        if min(length, height) >= 2:
            margin = UNCLIP_RATIO * length * height / (2 * (length + height))
            half_length, half_height = length / 2 + margin, height / 2 + margin
            rectangle = quads.make_rectangle(-half_length, -half_height, half_length, half_height)
            to_image = quads.make_translation(x + 0.5, y + 0.5) @ quads.make_rotation(angle)
            fill_ratio = cv2.contourArea(contour) / (length * height)
            lines.append((quads.project_points(to_image, rectangle), fill_ratio))
    return lines


@cache
def _load_alphabet() -> list[str]:
    return ["", *load_network("ppocr_recognizer").metadata["character"].rstrip("\n").split("\n"), " "]


def transcribe_line(image: Image, quad: Quad) -> Row:
    """Return the `text` in `quad`, its lowest letter `confidence`, and each character's position (0 to 1)."""
    length, height = quads.compute_size(quad)
    margin = 0.3 * height / length
    width = int(np.clip(0.75 * PPOCR_HEIGHT * length * (1 + 2 * margin) / height, 32, 960))
    strip = warps.rectify_quad(image, quads.expand_quad(quad, margin, 0.15), (width, PPOCR_HEIGHT))
    probabilities = run_network(load_network("ppocr_recognizer"), strip)
    classes = probabilities.argmax(1)
    columns = np.flatnonzero(mark_emissions(classes))
    text = "".join(_load_alphabet()[class_index][:1] for class_index in classes[columns])
    confidences = probabilities[columns].max(1)[[character.isalnum() for character in text]]
    return {
        "text": text,
        "confidence": round(min(confidences.tolist(), default=0), 3),
        "positions": ((columns + 0.5) / len(classes) * (1 + 2 * margin) - margin).round(3).tolist(),
    }


def label_photo(detector: Network, path: Path) -> Row:
    """Return the text `lines` of the photo at `path`, and the quads of `uncertain` regions."""
    image = cv2.imread(str(path))
    padded = cv2.copyMakeBorder(image, 0, -image.shape[0] % 32, 0, -image.shape[1] % 32, cv2.BORDER_REPLICATE)
    probabilities = run_network(detector, padded)[0]
    detections = extract_line_quads(probabilities > TEXT_THRESHOLD)
    detections.sort(key=lambda detection: -quads.compute_area(detection[0]))
    lines = []
    for index, (quad, fill_ratio) in enumerate(detections):
        length, height = quads.compute_size(quad)
        line = {"quad": quad.round(1).tolist(), "fill_ratio": round(fill_ratio, 2)}
        if index < MAX_RECOGNIZED_LINE_COUNT and height >= MIN_RECOGNIZED_HEIGHT and length > 0.9 * height:
            lines.append(line | transcribe_line(image, quad))
        else:
            lines.append(line | {"text": "", "confidence": 0})
    uncertain_quads = [
        quad.round(1).tolist()
        for quad, _ in extract_line_quads(probabilities > UNCERTAIN_THRESHOLD)
        if all(overlaps.compute_iou(quad, line_quad) < 0.5 for line_quad, _ in detections)
    ]
    return {"image": path.name, "lines": lines, "uncertain": uncertain_quads}


def main() -> None:
    options = parse_options(__doc__)
    rows, labels_path = read_photo_rows(options, is_validation=False), options.work / PSEUDO_LABELS_FILE
    with labels_path.open("a+b", buffering=0) as labels_file:
        labels_file.truncate(labels_path.read_bytes().rfind(b"\n") + 1)  # drops a partly written row
        labeled_names = {row["image"] for row in read_rows(labels_path)}
        names = [row["image"] for row in rows if row["words"] is None and row["image"] not in labeled_names]
        paths = [options.work / PHOTO_DIRECTORY / name for name in names]
        detector = Network(get_ppocr_path("PP-OCRv6_det_small.onnx"))
        with ThreadPoolExecutor(options.workers) as pool:
            for labels in pool.map(lambda path: label_photo(detector, path), paths):
                labels_file.write(json.dumps(labels).encode() + b"\n")
    print(f"Labeled {len(names)} photos")


if __name__ == "__main__":
    main()
