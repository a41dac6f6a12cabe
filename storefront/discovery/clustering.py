"""Clustering of signs by brand: by identical text, or by similar text and appearance."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np

from storefront.discovery.sign_extraction import SignObservation
from storefront.features.descriptors import quantize_vectors
from storefront.geometry import overlaps, quads
from storefront.io.images import read_image
from storefront.matching.forest import Forest
from storefront.ocr.normalization import normalize_text
from storefront.ocr.word_frequency import compute_text_surprisal
from storefront.recognition.candidate_builder import compute_comparison_features
from storefront.recognition.scorer import compute_scores
from storefront.runtime.thread_pool import ThreadPool
from storefront.unlisted.readings import clean_text
from storefront.unlisted.vocabulary import profile_text
from storefront.verification.comparison import compare_template
from storefront.verification.template import Template

MIN_SURPRISAL = 9.5  # nats; a more frequent text, such as SALE or OPEN, is not treated as a brand name
NEIGHBOR_COUNT, MAX_LEAVES = 6, 24  # for the nearest-neighbor search over embeddings
MIN_COSINE = 0.55  # between the embeddings of a candidate pair
MERGE_TEXT_SIMILARITY = 0.72  # a pair with at least this SequenceMatcher ratio merges without verification
MIN_TEXT_SIMILARITY = 0.4  # a pair with a lower ratio is rejected without verification
MIN_VERIFICATION_SCORE = 0.6
MAX_REJECTIONS = 2  # after this many rejected pairs, two clusters are not compared again
MAX_TIME_GAP = 3.0  # seconds; after a longer absence from a video, the same brand counts as another sign
MIN_CLUSTER_SIZE = 2
MIN_TEXTLESS_CLUSTER_SIZE = 4  # higher, because windows and lamps also recur


@dataclass(frozen=True)
class SignCluster:
    members: list[SignObservation]
    """The best observation of each physical sign, by descending quality."""
    text: str
    """The most frequent text; empty if no text was recognized."""


class _UnionFind:
    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def find_root(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = self._parents[self._parents[index]]
            index = self._parents[index]
        return index

    def merge_sets(self, first: int, second: int) -> None:
        self._parents[self.find_root(first)] = self.find_root(second)


def cluster_signs(signs: list[SignObservation], pool: ThreadPool) -> list[SignCluster]:
    """Return the clusters of recurring `signs`, largest first, without enrolled brands and generic text."""
    # Watermarks are clustered too, so that their misread and illegible occurrences are omitted with them.
    signs = [sign for sign in signs if not sign.texts or _extract_names(sign) or _is_watermark(sign)]
    clusters = []
    for observations in _find_components(signs, pool):
        eligible = [sign for sign in observations if not (sign.is_enrolled or _is_watermark(sign))]
        if len(observations) - len(eligible) >= len(observations) / 3:
            continue
        cluster = SignCluster(_deduplicate_observations(eligible), _select_text(eligible))
        if len(cluster.members) >= (MIN_CLUSTER_SIZE if cluster.text else MIN_TEXTLESS_CLUSTER_SIZE):
            clusters.append(cluster)
    return sorted(clusters, key=lambda cluster: -len(cluster.members))


def _find_components(signs: list[SignObservation], pool: ThreadPool) -> list[list[SignObservation]]:
    """Link signs with an identical name, then similar pairs that verify. Return the connected components."""
    sets, first_index_by_name = _UnionFind(len(signs)), dict[str, int]()
    for index, sign in enumerate(signs):
        for name in _extract_names(sign):
            sets.merge_sets(index, first_index_by_name.setdefault(name, index))

    @lru_cache(256)
    def get_template(index: int) -> Template:
        return Template.from_crop(read_image(signs[index].jpeg), signs[index].quad)

    def is_same_brand(first: int, second: int) -> bool:
        similarity = _compute_text_similarity(signs[first], signs[second])
        if similarity is not None and similarity >= MERGE_TEXT_SIMILARITY:
            return True
        if similarity is not None and similarity < MIN_TEXT_SIMILARITY:
            return False
        return _matches_template(signs[first], get_template(second))

    rejection_counts: Counter[frozenset[int]] = Counter()
    for first, second in _find_similar_pairs(signs, pool):
        roots = frozenset((sets.find_root(first), sets.find_root(second)))
        if len(roots) == 2 and rejection_counts[roots] < MAX_REJECTIONS:
            if is_same_brand(first, second):
                sets.merge_sets(first, second)
            else:
                rejection_counts[roots] += 1
    components: dict[int, list[SignObservation]] = {}
    for index, sign in enumerate(signs):
        components.setdefault(sets.find_root(index), []).append(sign)
    return list(components.values())


def _extract_names(sign: SignObservation) -> list[str]:
    """Return the normalized texts of `sign` that may be brand names."""
    return [normalize_text(text) for text in sign.texts if _is_name(text)]


@lru_cache(1 << 16)
def _is_name(text: str) -> bool:
    """Return True unless `text` is frequent, generic, a watermark, or only contact details."""
    return compute_text_surprisal(text)[0] >= MIN_SURPRISAL and not profile_text(clean_text(text)).is_generic


def _is_watermark(sign: SignObservation) -> bool:
    return any(profile_text(text).is_watermark for text in sign.texts)


def _find_similar_pairs(signs: list[SignObservation], pool: ThreadPool) -> Iterator[tuple[int, int]]:
    """Yield index pairs with a cosine over MIN_COSINE, highest first. A k-d forest keeps this near linear."""
    if not signs:
        return
    embeddings = np.array([sign.embedding for sign in signs])
    forest = Forest.build(quantize_vectors(embeddings), 3, pool)
    neighbors, _ = forest.find_neighbors(quantize_vectors(embeddings), NEIGHBOR_COUNT, MAX_LEAVES, pool)
    query_indices, ranks = np.nonzero(neighbors >= 0)
    neighbor_indices = neighbors[query_indices, ranks]
    cosines = np.einsum("ij,ij->i", embeddings[query_indices], embeddings[neighbor_indices])
    order = np.argsort(-cosines, kind="stable")[: np.count_nonzero(cosines > MIN_COSINE)]
    yield from zip(query_indices[order].tolist(), neighbor_indices[order].tolist(), strict=True)


def extract_distinctive_names(sign: SignObservation) -> list[str]:
    """Return the normalized names of `sign` without generic words, which unrelated shops share."""
    return [profile_text(text).distinctive_text for text in sign.texts if _is_name(text)]


def _compute_text_similarity(first: SignObservation, second: SignObservation) -> float | None:
    """Return the best ratio between two names that are both ASCII or both not; None if there is none."""
    return max(
        (
            SequenceMatcher(None, first_name, second_name).ratio()
            for first_name in extract_distinctive_names(first)
            for second_name in extract_distinctive_names(second)
            if first_name.isascii() == second_name.isascii()
        ),
        default=None,
    )


def _matches_template(sign: SignObservation, template: Template) -> bool:
    transform = quads.compute_homography(template.outline, sign.quad)
    comparison = compare_template(read_image(sign.jpeg), template, transform, max_passes=2)
    if comparison is None:
        return False
    features = replace(
        compute_comparison_features(comparison, 0),
        region_cosine=comparison.embedding_cosine,
        text_fraction=bool(sign.texts),
        has_detector_output=1,
        detector_support=1,
    )
    return compute_scores([features])[0] > MIN_VERIFICATION_SCORE


def _deduplicate_observations(observations: list[SignObservation]) -> list[SignObservation]:
    """Keep the best of each run of observations of one physical sign. Return them by descending quality."""
    runs: list[list[SignObservation]] = []
    for observation in observations:
        if runs and _is_same_sign(runs[-1][-1], observation):
            runs[-1].append(observation)
        else:
            runs.append([observation])
    best_observations = (max(run, key=lambda sign: sign.quality) for run in runs)
    return sorted(best_observations, key=lambda sign: -sign.quality)


def _is_same_sign(previous: SignObservation, current: SignObservation) -> bool:
    if previous.source != current.source:
        return False
    if previous.time is None or current.time is None:  # in a photo, one sign may be detected as two regions
        return overlaps.is_adjacent(quads.make_rectangle(*previous.box), quads.make_rectangle(*current.box))
    return 0 <= current.time - previous.time <= MAX_TIME_GAP


def _select_text(observations: list[SignObservation]) -> str:
    """Return the most frequent name, as recognized in the observation with the highest quality.

    Text with capitals is preferred: it comes from PP-OCR, as the fast recognizer outputs lower case.
    """
    name_counts = Counter(name for sign in observations for name in _extract_names(sign))
    ranked = sorted(observations, key=lambda sign: -sign.quality)
    return max(
        (text for sign in ranked for text in sign.texts),
        key=lambda text: (name_counts[normalize_text(text)], not text.islower()),
        default="",
    )
