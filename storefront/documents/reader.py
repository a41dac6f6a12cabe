"""`DocumentReader`: layout detection and identification for one page."""

from storefront.arrays import Image
from storefront.config.settings import AnyPath, ConfigOverrides, resolve_min_score
from storefront.documents.identification import identify_logos
from storefront.documents.layout import select_layout_detector
from storefront.geometry import overlaps
from storefront.io.images import as_image
from storefront.recognition.candidates import Candidate, apply_nms
from storefront.recognizer import Recognizer, create_detection
from storefront.records import Detection
from storefront.runtime.thread_pool import ThreadPool, limit_library_threads

NO_BRAND_INDEX = -1


class DocumentReader:
    """Detects logos on scanned pages, and identifies them if given the database `db`. It is thread-safe.

    `min_score` overrides the score threshold, `preset` and the YAML file `config` select the settings, and
    `threads` limits the thread count.
    """

    def __init__(
        self,
        db: AnyPath | None = None,
        min_score: float | None = None,
        preset: str | ConfigOverrides | None = None,
        threads: int | None = None,
        config: AnyPath | None = None,
    ) -> None:
        limit_library_threads(threads)
        self.recognizer = Recognizer(db, min_score, preset, threads, config) if db is not None else None
        if self.recognizer:
            self.config_overrides = self.recognizer.config_overrides
        else:
            self.config_overrides = ConfigOverrides().with_overrides(preset, config)
        settings = self.config_overrides.resolve_settings().documents
        self.thread_pool = ThreadPool(threads)
        self.min_score = min_score
        self._detect_layout = select_layout_detector(settings)
        self._region_threshold = resolve_min_score(min_score, settings.min_score)

    def find(self, page: Image | AnyPath) -> list[Detection]:
        """Return the logos on `page`, an image or a path, by descending score.

        The `brand` of a logo that is not enrolled is None.
        """
        page = as_image(page, allow_gray=True)
        layout = self._detect_layout(page)
        identified: list[Candidate] = []
        confident: list[Candidate] = []
        brands: list[str] = []
        if recognizer := self.recognizer:
            candidates = apply_nms(identify_logos(page, layout, recognizer.pipeline))
            identified = [candidate for candidate in candidates if candidate.score >= recognizer.min_score]
            # A weak match that passes only a lowered `min_score` must not suppress an unidentified region.
            confident = [match for match in identified if match.score >= recognizer.settings.min_score]
            brands = recognizer.brands
        unidentified = [
            Candidate(NO_BRAND_INDEX, region.score, region.quad)
            for region in layout.regions
            if region.score >= self._region_threshold
            and all(overlaps.compute_overlap(region.quad, match.quad) < 0.5 for match in confident)
        ]
        detections = []
        for candidate in sorted(identified + unidentified, key=lambda candidate: -candidate.score):
            brand = None if candidate.brand_index == NO_BRAND_INDEX else brands[candidate.brand_index]
            detections.append(create_detection(candidate, brand, (page.shape[1], page.shape[0])))
        return detections
