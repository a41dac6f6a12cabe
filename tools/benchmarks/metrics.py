"""Score JSON Lines output against a suite's truth.jsonl. Prints one JSON object.

    metrics.py logos     SUITE FRAMES   which brands are in each image
    metrics.py boxes     SUITE FRAMES   where the logos are, named or not (IoU >= 0.5)
    metrics.py detection SUITE FRAMES   which brand is where: mean average precision
    metrics.py search    SUITE HITS     ranked photos for each query logo
    metrics.py events    SUITE EVENTS   one sighting for each sign that a video passes
    metrics.py groups    SUITE MEMBERS  signs that recur, grouped with no database
    metrics.py locations SUITE GEOJSON  one point on the map for each shop
    metrics.py chains    SUITE FRAMES   which listed chain each shop photo shows
    metrics.py unlisted  SUITE FRAMES   the name of each shop that is on no list
    metrics.py words     SUITE LINES    OCR: {"source", "lines": [{"text", "quad"}]}

The record formats are in docs/records.md.
"""

import difflib
import json
import math
import statistics
import sys
import unicodedata
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np


def read_records(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines() if line.strip()]


def read_truth(suite):
    return {row["image"]: row["logos"] for row in read_records(Path(suite) / "truth.jsonl")}


def compute_area(box):
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def compute_intersection(a, b):
    return compute_area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])])


def compute_box_iou(a, b):
    return compute_intersection(a, b) / (compute_area(a) + compute_area(b) - compute_intersection(a, b))


def contains_center(box, detection):
    return (
        box[0] <= (detection[0] + detection[2]) / 2 <= box[2]
        and box[1] <= (detection[1] + detection[3]) / 2 <= box[3]
    )


def compute_ratio(numerator, denominator):
    return round(numerator / denominator, 3) if denominator else 0.0


def compute_best_recall(claims, total, precision):
    """The highest recall that any score threshold reaches at this precision."""
    claims, best, correct_count = sorted(claims, reverse=True), 0, 0
    for n, (score, correct) in enumerate(claims, 1):
        correct_count += correct
        if correct_count / n >= precision and (n == len(claims) or claims[n][0] != score):
            best = correct_count
    return compute_ratio(best, total)


def score_logos(suite, frames):
    """A claim is a brand in an image. It is correct if the brand is there and, where the
    truth has boxes, the centre of the brand's best detection lies in one of them.
    A detection that is not correct, with its centre in an `unsure` box, is ignored.
    In a row with `"incomplete_boxes": true`, a brand that is there is correct anywhere in the image."""
    truth, claims = read_truth(suite), []
    incomplete = {
        row["image"] for row in read_records(Path(suite) / "truth.jsonl") if row.get("incomplete_boxes")
    }
    ignored_boxes = {row["image"]: row.get("unsure", []) for row in read_records(Path(suite) / "truth.jsonl")}
    for frame in frames:
        name, best = Path(frame["source"]).name, {}
        for detection in sorted((d for d in frame["detections"] if d["brand"]), key=lambda d: d["score"]):
            is_correct = any(
                t["brand"] == detection["brand"]
                and (not t["box"] or name in incomplete or contains_center(t["box"], detection["box"]))
                for t in truth[name]
            )
            if is_correct or not any(contains_center(box, detection["box"]) for box in ignored_boxes[name]):
                best[detection["brand"]] = (detection["score"], is_correct)
        claims += best.values()
    total = sum(len({t["brand"] for t in labels if t["brand"]}) for labels in truth.values())
    correct_count = sum(correct for _, correct in claims)
    return {
        "recall": compute_ratio(correct_count, total),
        "precision": compute_ratio(correct_count, len(claims)),
        "false_alarms": len(claims) - correct_count,
        "recall_at_98": compute_best_recall(claims, total, 0.98),
        "median_ms": round(statistics.median(f["ms"] for f in frames), 1),
    }


def score_boxes(suite, frames):
    truth, correct_count, claimed = read_truth(suite), 0, 0
    for frame in frames:
        unmatched = [t["box"] for t in truth[Path(frame["source"]).name]]
        for detection in sorted(frame["detections"], key=lambda d: -d["score"]):
            claimed += 1
            match = next((box for box in unmatched if compute_box_iou(box, detection["box"]) >= 0.5), None)
            if match:
                unmatched.remove(match)
                correct_count += 1
    return {
        "recall": compute_ratio(correct_count, sum(map(len, truth.values()))),
        "precision": compute_ratio(correct_count, claimed),
    }


def score_detection(suite, frames):
    """Mean average precision over the brands, at IoU 0.5, as in PASCAL VOC since 2010."""
    truth, precisions = read_truth(suite), []
    for brand in {t["brand"] for labels in truth.values() for t in labels if t["brand"]}:
        unmatched = {
            image: [t["box"] for t in labels if t["brand"] == brand] for image, labels in truth.items()
        }
        total, at_hits = sum(map(len, unmatched.values())), []
        ranked = [
            (d["score"], Path(f["source"]).name, d["box"])
            for f in frames
            for d in f["detections"]
            if d["brand"] == brand
        ]
        for n, (_, image, box) in enumerate(sorted(ranked, reverse=True), 1):
            if match := next(
                (
                    expected_box
                    for expected_box in unmatched[image]
                    if compute_box_iou(expected_box, box) >= 0.5
                ),
                None,
            ):
                unmatched[image].remove(match)
                at_hits.append((len(at_hits) + 1) / n)
        precisions.append(sum(max(at_hits[k:]) for k in range(len(at_hits))) / total)
    return {"map": compute_ratio(sum(precisions), len(precisions))}


def score_search(suite, hits):
    """Precision and recall are means over the query logos, on hits with "match": true."""
    truth, by_brand, rows, overlaps, ious = read_truth(suite), defaultdict(dict), [], [], []
    for hit in sorted(hits, key=lambda h: -h["score"]):
        by_brand[Path(hit["query"]).parent.name].setdefault(Path(hit["source"]).name, hit)
    for brand in sorted(p.name for p in (Path(suite) / "logos").iterdir()):
        expected = {
            image: brand_boxes
            for image, labels in truth.items()
            if (brand_boxes := [t["box"] for t in labels if t["brand"] == brand])
        }
        ranks = [n for n, image in enumerate(by_brand[brand], 1) if image in expected]
        matches = {image: hit for image, hit in by_brand[brand].items() if hit["match"]}
        correct_images = [image for image in matches if image in expected]
        overlaps += [
            max(compute_intersection(b, matches[i]["box"]) for b in expected[i])
            / max(1, compute_area(matches[i]["box"]))
            for i in correct_images
        ]
        ious += [max(compute_box_iou(b, matches[i]["box"]) for b in expected[i]) for i in correct_images]
        rows.append(
            (
                sum(k / n for k, n in enumerate(ranks, 1)) / len(expected),
                compute_ratio(len(correct_images), len(matches)),
                len(correct_images) / len(expected),
            )
        )
    means = {
        name: compute_ratio(sum(column), len(rows))
        for name, column in zip(("map", "precision", "recall"), zip(*rows))
    }
    return means | {
        "overlap_ratio": compute_ratio(sum(overlaps), len(overlaps)),
        "iou": compute_ratio(sum(ious), len(ious)),
    }


def score_events(suite, stream):
    appearances, delays, repeat_count, false_count = read_records(Path(suite) / "truth.jsonl"), {}, 0, 0
    for event in (e for e in stream if e["event"] == "enter"):
        n = next(
            (
                n
                for n, p in enumerate(appearances)
                if p["brand"] == event["brand"] and p["start"] - 0.3 <= event["time"] <= p["end"] + 0.5
            ),
            None,
        )
        if n is None:
            false_count += 1
        elif n in delays:
            repeat_count += 1
        else:
            delays[n] = event["time"] - appearances[n]["start"]
    return {
        "recall": compute_ratio(len(delays), len(appearances)),
        "false_events": false_count,
        "repeated_events": repeat_count,
        "median_delay_s": round(statistics.median(delays.values()), 2) if delays else None,
    }


def score_groups(suite, members):
    """Return the recall and the purity of each brand's best group, averaged over the brands."""
    truth, brands_in, rows = read_truth(suite), defaultdict(list), []
    for member in members:
        image = Path(member["source"]).name
        brands_in[member["group"]].append(
            (
                next(
                    (
                        t["brand"]
                        for t in truth[image]
                        if t["box"] and contains_center(t["box"], member["box"])
                    ),
                    None,
                ),
                image,
            )
        )
    for brand in {t["brand"] for labels in truth.values() for t in labels}:
        best = max(brands_in.values(), key=lambda group: len({image for b, image in group if b == brand}))
        correct_images = [image for b, image in best if b == brand]
        rows.append(
            (
                len(set(correct_images))
                / sum(any(t["brand"] == brand for t in labels) for labels in truth.values()),
                len(correct_images) / len(best),
            )
        )
    return {
        name: compute_ratio(sum(column), len(rows)) for name, column in zip(("recall", "purity"), zip(*rows))
    } | {"groups": len(brands_in)}


def score_locations(suite, features):
    """A mapped shop is correct if a shop of its brand stands within 30 m and is not yet matched."""
    unmatched, errors = read_records(Path(suite) / "truth.jsonl"), []
    total, features = len(unmatched), [f for f in features if f["geometry"]["type"] == "Point"]
    for feature in features:
        lon, lat = feature["geometry"]["coordinates"][:2]
        distances = [
            (111_195 * math.hypot(lat - s["lat"], (lon - s["lon"]) * math.cos(math.radians(lat))), n)
            for n, s in enumerate(unmatched)
            if s["brand"] == feature["properties"]["brand"]
        ]
        if distances and min(distances)[0] < 30:
            errors.append(min(distances)[0])
            del unmatched[min(distances)[1]]
    return {
        "recall": compute_ratio(len(errors), total),
        "extra_points": len(features) - len(errors),
        "median_error_m": round(statistics.median(errors), 1) if errors else None,
    }


def score_chains(suite, frames):
    """A claim is a brand in an image. Brands in `also_shown` are neither right nor wrong."""
    rows, found_count, false_count = (
        {row["image"]: row for row in read_records(Path(suite) / "truth.jsonl")},
        0,
        0,
    )
    for frame in frames:
        row, claims = (
            rows[Path(frame["source"]).name],
            {d["brand"] for d in frame["detections"] if d["brand"]},
        )
        found_count += bool(claims & set(row["chains"]))
        false_count += len(claims - {*row["chains"], *row["also_shown"]})
    chain_count = sum(bool(row["chains"]) for row in rows.values())
    return {
        "recall": compute_ratio(found_count, chain_count),
        "precision": compute_ratio(found_count, found_count + false_count),
        "false_alarms": false_count,
        "chain_count": chain_count,
    }


def normalize_text(text):
    """Return the letters and digits without case or accents, with 0 as o, and 1 and l as i."""
    characters = (c for c in unicodedata.normalize("NFKD", text.casefold()) if c.isalnum())
    return "".join(characters).translate(str.maketrans("01l", "oii"))


def is_same_name(text, expected):
    """Nearly equal, or one is the other with a descriptor such as "Pharmacy"."""
    text, expected = normalize_text(text), normalize_text(expected)
    has_descriptor = expected in text and len(text) <= len(expected) + 12
    lacks_descriptor = expected.startswith(text) and len(text) >= max(4, 0.4 * len(expected))
    return has_descriptor or lacks_descriptor or difflib.SequenceMatcher(None, text, expected).ratio() >= 0.85


def score_unlisted(suite, frames):
    """The claim is the best detection with no brand and a `text`. `shop_name` may be empty."""
    rows, right_count, claim_count = (
        {row["image"]: row for row in read_records(Path(suite) / "truth.jsonl")},
        0,
        0,
    )
    rows = {image: row for image, row in rows.items() if row["shop_name"] is not None and not row["chains"]}
    for frame in frames:
        row, claims = (
            rows.get(Path(frame["source"]).name),
            [d for d in frame["detections"] if not d["brand"] and d.get("text")],
        )
        if row and claims:
            claim_count += 1
            right_count += bool(row["shop_name"]) and is_same_name(
                max(claims, key=lambda d: d["score"])["text"], row["shop_name"]
            )
    name_count = sum(bool(row["shop_name"]) for row in rows.values())
    return {
        "recall": compute_ratio(right_count, name_count),
        "precision": compute_ratio(right_count, claim_count),
        "name_count": name_count,
    }


def score_words(suite, results):
    """Return the fractions of words (3 or more characters) that a line covers and that are read exactly."""
    truth, counts = (
        {row["image"]: row["words"] for row in read_records(Path(suite) / "words.jsonl")},
        [0, 0, 0],
    )
    for result in results:
        for word in truth[Path(result["source"]).name]:
            if len(expected := normalize_text(word["text"] or "")) >= 3:
                hull = cv2.convexHull(np.float32(word["polygon"]))
                shared_areas = (
                    cv2.intersectConvexConvex(hull, cv2.convexHull(np.float32(line["quad"])))[0]
                    for line in result["lines"]
                )
                coverages = [shared_area / (cv2.contourArea(hull) + 1e-6) for shared_area in shared_areas]
                counts[0] += 1
                counts[1] += any(coverage > 0.45 for coverage in coverages)
                counts[2] += any(
                    c > 0.15 and expected in normalize_text(line["text"])
                    for c, line in zip(coverages, result["lines"])
                )
    return {
        "detected": compute_ratio(counts[1], counts[0]),
        "read": compute_ratio(counts[2], counts[0]),
        "word_count": counts[0],
    }


if __name__ == "__main__":
    modes = {
        name.removeprefix("score_"): value for name, value in globals().items() if name.startswith("score_")
    }
    if len(sys.argv) != 4 or sys.argv[1] not in modes:
        sys.exit(__doc__)
    mode, suite, output = sys.argv[1:]
    print(
        json.dumps(
            modes[mode](
                suite,
                json.loads(Path(output).read_bytes())["features"]
                if mode == "locations"
                else read_records(output),
            )
        )
    )
