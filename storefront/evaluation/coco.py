"""Reading COCO annotations, and computing average precision against them."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from storefront.arrays import Box
from storefront.errors import StorefrontError, describe_error
from storefront.geometry import overlaps, quads

MIN_IOU = 0.5
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)  # the recalls at which COCO samples the precision


@dataclass(frozen=True)
class Annotation:
    category: str
    box: Box
    is_crowd: bool = False
    """True for a region with many signs. Detections in it are neither true nor false positives."""


@dataclass(frozen=True)
class AnnotatedImage:
    file_name: str
    size: tuple[int, int] | None
    annotations: list[Annotation] = field(default_factory=list)


def read_coco(path: Path) -> tuple[list[str], list[AnnotatedImage]]:
    """Return the category names and the images of a COCO file. Raise `StorefrontError` if it is invalid."""
    try:
        content = json.loads(path.read_bytes())
        category_names = {category["id"]: str(category["name"]) for category in content["categories"]}
        images = {
            image["id"]: AnnotatedImage(
                str(image["file_name"]).replace("\\", "/"),
                (int(image["width"]), int(image["height"])) if image.get("width") else None,
            )
            for image in content["images"]
        }
        for annotation in content["annotations"]:
            x, y, width, height = map(float, annotation["bbox"])
            box, is_crowd = (x, y, x + width, y + height), bool(annotation.get("iscrowd"))
            images[annotation["image_id"]].annotations.append(
                Annotation(category_names[annotation["category_id"]], box, is_crowd)
            )
    except OSError as error:
        raise StorefrontError(f"{path}: {describe_error(error)}.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else describe_error(error)
        raise StorefrontError(
            f"{path}: not a COCO file with images, annotations and categories ({reason})."
        ) from None
    return list(category_names.values()), list(images.values())


def match_detections(
    detections: list[tuple[float, Box]], annotations: list[Annotation]
) -> list[tuple[float, bool]]:
    """Greedily match one brand's `(score, box)` detections in one image, by descending score.

    Return `(score, is_true_positive)` for each, omitting unmatched detections within a crowd region.
    """
    unmatched = [quads.make_rectangle(*item.box) for item in annotations if not item.is_crowd]
    crowds = [quads.make_rectangle(*item.box) for item in annotations if item.is_crowd]
    outcomes = []
    for score, box in sorted(detections, key=lambda detection: -detection[0]):
        quad = quads.make_rectangle(*box)
        ious = [overlaps.compute_iou(quad, ground_truth) for ground_truth in unmatched]
        if max(ious, default=0) >= MIN_IOU:
            del unmatched[int(np.argmax(ious))]
            outcomes.append((score, True))
        elif not any(
            overlaps.compute_intersection_area(quad, crowd) >= MIN_IOU * quads.compute_area(quad)
            for crowd in crowds
        ):
            outcomes.append((score, False))
    return outcomes


def compute_average_precision(outcomes: list[tuple[float, bool]], ground_truth_count: int) -> float:
    """Return COCO's 101-point interpolated average precision of `(score, is_true_positive)` outcomes."""
    ranked = sorted(outcomes, key=lambda outcome: -outcome[0])
    true_positive_counts = np.cumsum([is_true_positive for _, is_true_positive in ranked])
    precisions = np.append(true_positive_counts / np.arange(1, len(ranked) + 1), 0)
    interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    recalls = true_positive_counts / ground_truth_count
    return float(interpolated_precisions[np.searchsorted(recalls, _RECALL_THRESHOLDS)].mean())
