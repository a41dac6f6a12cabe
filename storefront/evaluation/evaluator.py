"""`storefront evaluate`: recall, false alarms and average precision of a database on labeled images."""

import copy
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from storefront.config.settings import AnyPath
from storefront.enrollment.brand_names import FALSE_ALARM_DIRECTORY, normalize_brand_name
from storefront.errors import ErrorHandler, StorefrontError, raise_error
from storefront.evaluation.coco import AnnotatedImage, compute_average_precision, match_detections, read_coco
from storefront.io import file_discovery
from storefront.io.images import SUFFIXES as IMAGE_SUFFIXES
from storefront.recognizer import Recognizer
from storefront.records import Detection, ProgressCallback, ignore_progress
from storefront.runner.run import run

log = logging.getLogger("storefront")


@dataclass
class BrandResult:
    """The evaluation result of one brand."""

    image_count: int = 0
    """The number of images that are labeled with the brand."""
    missed: list[str] = field(default_factory=list)
    """The images of the brand in which it was not detected."""
    false_alarms: list[str] = field(default_factory=list)
    """The other images in which it was detected."""
    average_precision: float | None = None
    """Against the brand's boxes in a COCO file, at an IoU of 0.5, over all score thresholds."""

    @property
    def recall(self) -> float | None:
        """The fraction of the brand's images in which it was detected; None if it has no images."""
        return 1 - len(self.missed) / self.image_count if self.image_count else None


@dataclass
class _Prediction:
    size: tuple[int, int] | None
    detections: list[Detection]


def evaluate(
    folder: AnyPath,
    recognizer: Recognizer,
    *,
    images: AnyPath | None = None,
    progress: ProgressCallback = ignore_progress,
    on_error: ErrorHandler = raise_error,
) -> dict[str, BrandResult]:
    """Run `recognizer` on labeled images, and return a `BrandResult` for each brand, sorted by name.

    `folder` is a directory with a subdirectory for each brand, and `none/` for images without an enrolled
    brand. It may instead be a COCO file, whose images are in the directory `images` or else next to it.
    `progress` receives the number of finished files and the total, and `on_error` each per-file error.
    """
    ground_truth_path = Path(folder)
    brands_by_key = {brand.casefold(): brand for brand in recognizer.brands}

    def resolve_brand(name: str) -> str | None:
        return brands_by_key.get(normalize_brand_name(name).casefold())

    if ground_truth_path.is_file():
        return _evaluate_coco(ground_truth_path, images, resolve_brand, recognizer, progress, on_error)
    expected_brands = _read_directory_labels(ground_truth_path, resolve_brand, on_error)
    predictions = _recognize_files(list(expected_brands), recognizer, progress, on_error)
    return _aggregate_results(
        {
            path: (expected_brands[path], _collect_brands(prediction.detections, 0))
            for path, prediction in predictions.items()
        }
    )


def _read_directory_labels(
    directory: Path, resolve_brand: Callable[[str], str | None], on_error: ErrorHandler
) -> dict[Path, set[str]]:
    """Return the expected brands of each image, from the name of its subdirectory."""
    expected_brands = {}
    for subdirectory in filter(Path.is_dir, file_discovery.list_directory(directory, raise_error)):
        brand = resolve_brand(subdirectory.name)
        if brand is None and subdirectory.name.casefold() not in ("none", FALSE_ALARM_DIRECTORY):
            on_error(
                StorefrontError(
                    f"{subdirectory}: {normalize_brand_name(subdirectory.name)} is not enrolled. "
                    "Rename the directory, or move its images to none/."
                )
            )
            continue
        for path in file_discovery.walk_files(subdirectory, IMAGE_SUFFIXES, on_error):
            expected_brands[path] = {brand} if brand else set()
    if not expected_brands:
        raise StorefrontError(
            f"{directory}: no images found. Expected a subdirectory per brand, and none/ for other shops."
        )
    return expected_brands


def _evaluate_coco(
    coco_path: Path,
    image_directory: AnyPath | None,
    resolve_brand: Callable[[str], str | None],
    recognizer: Recognizer,
    progress: ProgressCallback,
    on_error: ErrorHandler,
) -> dict[str, BrandResult]:
    """Evaluate the enrolled brands that are categories of the file. Other brands were not labeled."""
    categories, images = read_coco(coco_path)
    brands = {brand for name in categories if (brand := resolve_brand(name))}
    if not brands:
        raise StorefrontError(
            f"{coco_path}: none of its categories is an enrolled brand. Rename them to match the brands."
        )
    used_categories = {annotation.category for image in images for annotation in image.annotations}
    if unenrolled := sorted(name for name in used_categories if not resolve_brand(name)):
        log.warning(
            f"{coco_path}: these categories are not enrolled, and are ignored: {', '.join(unenrolled)}."
        )
    images_by_path = _locate_images(images, coco_path, image_directory)
    unthresholded_recognizer = copy.copy(recognizer)
    unthresholded_recognizer.min_score = 0.0
    predictions = _recognize_files(list(images_by_path), unthresholded_recognizer, progress, on_error)
    brands_by_path, box_counts = {}, Counter[str]()
    outcomes: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for path, prediction in predictions.items():
        image, detections = images_by_path[path], prediction.detections
        if image.size not in (None, prediction.size):
            on_error(
                StorefrontError(
                    f"{path}: is {prediction.size} pixels as displayed, but {coco_path} says {image.size}. "
                    "Was it scaled or turned after labeling?"
                )
            )
            continue
        annotations = [
            replace(annotation, category=brand)
            for annotation in image.annotations
            if (brand := resolve_brand(annotation.category))
        ]
        expected = {annotation.category for annotation in annotations}
        brands_by_path[path] = expected, brands & _collect_brands(detections, recognizer.min_score)
        for brand in expected | (brands & _collect_brands(detections, 0)):
            brand_annotations = [annotation for annotation in annotations if annotation.category == brand]
            scored_boxes = [(item.score, item.box) for item in detections if item.brand == brand]
            outcomes[brand] += match_detections(scored_boxes, brand_annotations)
            box_counts[brand] += sum(not annotation.is_crowd for annotation in brand_annotations)
    results = _aggregate_results(brands_by_path)
    for brand, result in results.items():
        if box_counts[brand]:
            result.average_precision = compute_average_precision(outcomes[brand], box_counts[brand])
    return results


def _locate_images(
    images: list[AnnotatedImage], coco_path: Path, image_directory: AnyPath | None
) -> dict[Path, AnnotatedImage]:
    """Return `images` by path. By default, use the conventional directory that contains the most of them."""
    if image_directory is None:
        parent = coco_path.parent
        directories = [parent, parent / "images", parent / ".." / "images", parent / "..", Path()]
    else:
        directories = [Path(image_directory)]
    file_counts = {
        directory: sum((directory / image.file_name).is_file() for image in images)
        for directory in directories
    }
    best_directory = max(file_counts, key=file_counts.__getitem__)
    if not file_counts[best_directory]:
        raise StorefrontError(
            f"{coco_path}: none of its images was found. Specify their directory with --images."
        )
    return {best_directory / image.file_name: image for image in images}


def _recognize_files(
    paths: list[Path], recognizer: Recognizer, progress: ProgressCallback, on_error: ErrorHandler
) -> dict[Path, _Prediction]:
    """Return each file's detections. Those of all its pages or frames are concatenated."""
    paths_by_source = {file_discovery.format_path(path): path for path in paths}
    predictions: dict[Path, _Prediction] = {}
    for step in run(paths, recognizer, progress=progress, on_error=on_error):
        if record := step.record:
            prediction = predictions.setdefault(paths_by_source[record.source], _Prediction(record.size, []))
            prediction.detections += record.detections
    return predictions


def _collect_brands(detections: list[Detection], min_score: float) -> set[str]:
    return {detection.brand for detection in detections if detection.brand and detection.score >= min_score}


def _aggregate_results(brands_by_path: dict[Path, tuple[set[str], set[str]]]) -> dict[str, BrandResult]:
    """Count images, misses and false alarms by brand, from each image's `(expected, detected)` brands."""
    results: dict[str, BrandResult] = defaultdict(BrandResult)
    for path, (expected, detected) in brands_by_path.items():
        for brand in expected:
            results[brand].image_count += 1
        for brand in expected - detected:
            results[brand].missed.append(file_discovery.format_path(path))
        for brand in detected - expected:
            results[brand].false_alarms.append(file_discovery.format_path(path))
    return dict(sorted(results.items()))
