"""`search --report`: an HTML page of search results."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from storefront.config.settings import AnyPath
from storefront.geometry import warps
from storefront.io.file_discovery import format_path
from storefront.output import html_report
from storefront.output.annotation import draw_quad
from storefront.output.overwrite_check import check_replaceable
from storefront.records import Hit
from storefront.retrieval.searcher import Searcher

MATCH_COLOR, BELOW_THRESHOLD_COLOR = (60, 220, 60), (0, 160, 255)  # BGR


@dataclass(frozen=True)
class _HitCard:
    hit: Hit
    data_url: str
    relative_source: str


@dataclass(frozen=True)
class _QuerySection:
    name: str
    data_url: str
    match_count: int
    cards: list[_HitCard]


def write_report(path: AnyPath, results: Mapping[AnyPath, list[Hit]], searcher: Searcher) -> None:
    """Write a self-contained HTML page to `path`. `results` maps each query file to its hits.

    Thumbnails come from the index of `searcher`, which must be open, so the photos need not be accessible.
    """
    check_replaceable(path)
    all_hits = [hit for hits in results.values() for hit in hits]
    query_directory = html_report.find_common_directory(map(format_path, results))
    source_directory = html_report.find_common_directory(hit.source for hit in all_hits)

    def create_card(hit: Hit) -> _HitCard:
        return _HitCard(hit, _render_thumbnail(hit, searcher), hit.source.removeprefix(source_directory))

    sections = [
        _QuerySection(
            name=format_path(query).removeprefix(query_directory),
            data_url=html_report.encode_data_url(searcher.load_query(query)),
            match_count=sum(hit.match for hit in hits),
            cards=list(searcher.thread_pool.map_lazily(create_card, hits)),
        )
        for query, hits in results.items()
    ]
    subtitle = f"A match scores {searcher.min_score:g} or more."
    if source_directory:
        subtitle += f" The files are in {source_directory}"
    matched_sources = [hit.source for hit in all_hits if hit.match]
    html_report.write_html(
        path,
        "retrieval/report.html",
        title="Storefront search",
        subtitle=subtitle,
        sections=sections,
        match_count=len(matched_sources),
        file_count=len(set(matched_sources)),
    )


def _render_thumbnail(hit: Hit, searcher: Searcher) -> str:
    """Return a data URL of the hit's thumbnail, with its detections outlined."""
    thumbnail, detections = searcher.load_thumbnail(hit)
    scale = html_report.MAX_IMAGE_SIDE / max(thumbnail.shape)
    annotated = warps.resize_image(thumbnail, scale).copy()
    color = MATCH_COLOR if hit.match else BELOW_THRESHOLD_COLOR
    for detection in detections:
        draw_quad(annotated, np.array(detection.quad) * scale, "", color, 2)
    return html_report.encode_data_url(annotated)
