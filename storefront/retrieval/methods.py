"""Selection between the default retrieval method and those of the papers, according to the settings."""

from collections.abc import Callable
from functools import partial

from storefront.arrays import Image
from storefront.config.settings import Settings
from storefront.retrieval import tree_search
from storefront.retrieval.collection import Collection, Occurrence
from storefront.retrieval.feature_extraction import EntryExtractor, SiftEntryExtractor
from storefront.retrieval.pattern_search import PatternSearch
from storefront.retrieval.verified_search import search_with_verification
from storefront.runtime.thread_pool import ThreadPool

SearchFunction = Callable[[Image], list[Occurrence]]


def create_entry_extractor(settings: Settings, is_document_index: bool) -> EntryExtractor:
    """Return the extractor for `settings.documents.method` or `settings.search.method`."""
    if is_document_index:
        uses_sift = settings.documents.method != "network"
    else:
        uses_sift = settings.search.method != "verified"
    return (SiftEntryExtractor if uses_sift else EntryExtractor)(settings, is_document_index)


def create_search_function(collection: Collection, pool: ThreadPool) -> tuple[SearchFunction, float]:
    """Return the search function for the features of `collection`, and its default score threshold."""
    settings = collection.extractor.settings
    if not isinstance(collection.extractor, SiftEntryExtractor):
        search = partial(search_with_verification, collection=collection, settings=settings.search, pool=pool)
        return search, settings.search.min_score
    if collection.extractor.is_document_index:
        return tree_search.TreeSearch(collection, settings.documents.dimensions, pool), tree_search.MIN_SCORE
    return PatternSearch(collection, settings.search.patterns, pool), settings.search.min_score
