"""Export the records of a run as a COCO data set."""

from collections.abc import Iterable, Sequence
from typing import Any

from storefront.config.settings import AnyPath
from storefront.output.text_files import write_json
from storefront.records import Detection, Record, serialize_fields

type _Category = tuple[str, str]
"""A name and a supercategory."""
_UNLISTED_CATEGORY = ("unlisted shop", "shop")


def write_coco(path: AnyPath, records: Iterable[Record], brands: Sequence[str] = ()) -> None:
    """Write `records` to `path` as a COCO data set whose annotations have scores.

    Category ids start at 1: first `brands`, then any others in order of occurrence. Unlisted shops share one
    category, and their annotations have a `text`.
    """
    category_ids = {(brand, "brand"): category_id for category_id, brand in enumerate(brands, 1)}
    images, annotations = [], list[dict[str, Any]]()
    for image_id, record in enumerate(records, 1):
        images.append({"id": image_id} | _to_coco_image(record))
        for detection in record.detections:
            category_id = category_ids.setdefault(_get_category(detection), len(category_ids) + 1)
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_id}
            annotations.append(ids | _to_coco_annotation(detection))
    dataset = {
        "info": {"description": "Detections by Storefront"},
        "licenses": [],
        "categories": [
            {"id": category_id, "name": name, "supercategory": supercategory}
            for (name, supercategory), category_id in category_ids.items()
        ],
        "images": images,
        "annotations": annotations,
    }
    write_json(path, dataset, ascii_only=True)  # pycocotools decodes the file with the locale's encoding


def _get_category(detection: Detection) -> _Category:
    if detection.brand is None and detection.text:
        return _UNLISTED_CATEGORY
    return detection.brand or "logo", "brand"


def _to_coco_image(record: Record) -> dict[str, Any]:
    assert record.size is not None
    file_name, (width, height) = record.source, record.size
    if record.page:
        file_name += f"#page={record.page}"
    elif record.frame is not None:
        file_name += f"#frame={record.frame}"
    other_fields = serialize_fields(record, "size", "ms", "detections")
    return {"file_name": file_name, "width": width, "height": height} | other_fields


def _to_coco_annotation(detection: Detection) -> dict[str, Any]:
    x1, y1, x2, y2 = detection.box
    width, height = round(x2 - x1, 1), round(y2 - y1, 1)
    annotation = {
        "bbox": [x1, y1, width, height],
        "area": round(width * height, 1),
        "segmentation": [[coordinate for corner in detection.quad for coordinate in corner]],
        "iscrowd": 0,
        "score": detection.score,
    }
    optional_fields = {
        "track_id": detection.id,
        "text": detection.text,
        "info": detection.info,
        "alternatives": detection.alternatives,
    }
    return annotation | {name: value for name, value in optional_fields.items() if value is not None}
