"""Export of the logos on a page as crops, in the directory layout that `build_db` reads."""

from pathlib import Path

import numpy as np

from storefront.arrays import Image
from storefront.documents.layout import LogoRegion
from storefront.escaping import sanitize_file_stem
from storefront.geometry import quads
from storefront.output.saving import OutputDirectory
from storefront.records import Record


def save_logo_crops(output_directory: OutputDirectory, record: Record, page: Image) -> None:
    """Crop each detection in `record` from `page`, into `logos/BRAND/`, or `logos/` if unidentified."""
    for number, detection in enumerate(record.detections, 1):
        quad = np.array(detection.quad)
        side = np.sqrt(max(quads.compute_area(quad), 1))
        crop, _ = LogoRegion(quad, detection.score).extract_crop(page, 0.04, side)
        subdirectory = Path("logos", sanitize_file_stem(detection.brand) if detection.brand else "")
        output_directory.write_image(record, crop, f"-{number}.png", subdirectory)
