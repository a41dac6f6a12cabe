"""The k-d forest against OpenCV's FLANN at equal recall, on one thread: forest.py SUITE"""

import sys
from pathlib import Path

import cv2
import numpy as np

import storefront
from tools.benchmarks.harness import TEMP_DIRECTORY, load_images, print_row, time_call


def main() -> None:
    suite = Path(sys.argv[1])
    storefront.build_db(suite / "logos", TEMP_DIRECTORY / "db", "fast")
    recognizer = storefront.Recognizer(TEMP_DIRECTORY / "db", threads=1)
    forest = recognizer.pipeline.gallery.forests[0]
    queries = np.concatenate(
        [recognizer.examine(image).keypoint_features.descriptors for image in load_images(suite, 60)]
    )
    points, float_queries = forest.points.astype(np.float32), queries.astype(np.float32)
    exact = cv2.BFMatcher().match(float_queries, points)
    nearest = np.array([match.distance for match in exact]) ** 2
    flann, flann_curve = cv2.flann_Index(points, {"algorithm": 1, "trees": 4}), []
    for checks in 2 ** np.arange(4, 12):
        (_, distances), seconds = time_call(
            lambda checks: flann.knnSearch(float_queries, 8, params={"checks": int(checks)}), checks
        )
        flann_curve.append((np.mean(distances[:, 0] <= nearest + 0.5), np.log(seconds)))
    print_row("leaves", "recall", "µs a query", "FLANN's at that recall", "ratio")
    for leaves in (4, 8, 16):
        (_, distances), seconds = time_call(forest.find_neighbors, queries, 8, leaves)
        recall = float(np.mean(distances[:, 0] <= nearest + 0.5))
        flann_seconds = float(np.exp(np.interp(recall, *zip(*flann_curve, strict=True))))
        print_row(
            leaves,
            recall,
            seconds / len(queries) * 1e6,
            flann_seconds / len(queries) * 1e6,
            flann_seconds / seconds,
        )


if __name__ == "__main__":
    main()
