"""The default search method.

query ─ synthetic views ─ feature scan ─ pose voting ─ verification ─ query expansion
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from storefront.arrays import Image, Quad, Transform
from storefront.config.settings import SearchSettings
from storefront.features.views import extract_view_features, make_view_transforms
from storefront.geometry import overlaps, quads
from storefront.matching.voting import PoseHypothesis
from storefront.recognition.candidate_builder import compute_comparison_features
from storefront.recognition.scorer import compute_scores
from storefront.retrieval.collection import Collection, Occurrence
from storefront.retrieval.scan import find_pose_hypotheses
from storefront.runtime.thread_pool import ThreadPool
from storefront.verification.comparison import compare_template
from storefront.verification.extent import estimate_logo_quad
from storefront.verification.template import Template, compute_logo_transform

MAX_HYPOTHESES_PER_IMAGE = 6
PROBABLE_MATCH_SCORE = 0.5  # above it, more hypotheses and more images are verified
MIN_EXPANSION_SCORE = 0.85  # an occurrence above it may become an expansion query
# The preferred score of an expansion query. A higher one indicates a near duplicate, which adds no recall.
TARGET_EXPANSION_SCORE = 0.97
MIN_EXPANSION_AREA = 45**2  # square pixels
EXPANSION_VIEWS = make_view_transforms((0.7, 1, 1.35), (0,), (-20, 20))


def search_with_verification(
    logo: Image, collection: Collection, settings: SearchSettings, pool: ThreadPool
) -> list[Occurrence]:
    """Return the verified occurrences of `logo` in `collection`, including those from query expansion."""
    shortlist_size = round(settings.shortlist_size * max(len(collection) / 300, 1) ** 0.25)
    retriever = _Retriever(collection, settings, pool)
    views = make_view_transforms(settings.views.stretches, settings.views.shears, settings.views.roll_angles)
    occurrences = retriever.find_occurrences(logo, estimate_logo_quad(logo), views, shortlist_size, set())
    expanded_images: set[int] = set()
    for _ in range(settings.max_query_expansions):
        confident = [occurrence for occurrence in occurrences if occurrence.score > MIN_EXPANSION_SCORE]
        eligible = [
            occurrence
            for occurrence in confident
            if occurrence.visible_fraction > 0.7
            and quads.compute_area(occurrence.quad) > MIN_EXPANSION_AREA
            and occurrence.image_index not in expanded_images
        ]
        if not eligible:
            break
        seed = min(eligible, key=lambda occurrence: abs(occurrence.score - TARGET_EXPANSION_SCORE))
        expanded_images.add(seed.image_index)
        expansion_results = retriever.find_occurrences(
            collection.load_thumbnail(seed.image_index),
            seed.quad,
            EXPANSION_VIEWS,
            max(shortlist_size // 2, 1),
            excluded_images={occurrence.image_index for occurrence in confident},
        )
        # The result is correct only if the seed is too, so their probabilities are multiplied.
        occurrences += [replace(result, score=result.score * seed.score) for result in expansion_results]
    return occurrences


@dataclass(frozen=True)
class _Retriever:
    collection: Collection
    settings: SearchSettings
    pool: ThreadPool

    def find_occurrences(
        self,
        image: Image,
        quad: Quad,
        views: Sequence[Transform],
        shortlist_size: int,
        excluded_images: set[int],
    ) -> list[Occurrence]:
        """Return the occurrences of the logo at `quad` in `image`, in all but the `excluded_images`."""
        template = Template.from_crop(image, quad)
        query = extract_view_features(
            image,
            compute_logo_transform(quad),
            template.size,
            views,
            self.collection.extractor.keypoint_extractor,
            self.settings.views.size,
            self.settings.views.max_keypoints,
            self.pool,
        )
        hypotheses = find_pose_hypotheses(query, self.collection, self.pool)
        image_indices = hypotheses.groups

        def verify_image(image_index: int) -> list[Occurrence]:
            rows = np.flatnonzero(image_indices == image_index)[:MAX_HYPOTHESES_PER_IMAGE]
            thumbnail = self.collection.load_thumbnail(image_index)
            return _verify_hypotheses(thumbnail, template, [hypotheses[row] for row in rows])

        ranked_images = [
            index for index in dict.fromkeys(image_indices.tolist()) if index not in excluded_images
        ]
        batch, remaining = ranked_images[:shortlist_size], ranked_images[shortlist_size:]
        batch_size = max(shortlist_size // 3, 1)
        occurrences: list[Occurrence] = []
        # A frequent logo exceeds any fixed shortlist, so it is extended while its last images still match.
        while batch:
            results = self.pool.map(verify_image, batch)
            occurrences += [occurrence for result in results for occurrence in result]
            if not any(
                item.score > PROBABLE_MATCH_SCORE for result in results[-batch_size:] for item in result
            ):
                break
            batch, remaining = remaining[:batch_size], remaining[batch_size:]
        return occurrences


def _verify_hypotheses(
    image: Image, template: Template, hypotheses: list[PoseHypothesis]
) -> list[Occurrence]:
    """Verify `hypotheses`, sorted by descending votes, down to 0.7 of the first one's votes.

    If the first occurrence is a probable match, continue down to 0.3, as the logo may appear repeatedly.
    """
    occurrences: list[Occurrence] = []
    for hypothesis in hypotheses:
        min_vote_ratio = 0.3 if occurrences and occurrences[0].score > PROBABLE_MATCH_SCORE else 0.7
        if hypothesis.votes < min_vote_ratio * hypotheses[0].votes:
            break
        initial_quad = quads.project_points(hypothesis.transform, template.outline)
        is_new_location = all(
            other.score < PROBABLE_MATCH_SCORE or overlaps.compute_overlap(initial_quad, other.quad) < 0.4
            for other in occurrences
        )
        if is_new_location and (comparison := compare_template(image, template, hypothesis.transform, 2)):
            (score,) = compute_scores([compute_comparison_features(comparison, hypothesis.votes)])
            occurrences.append(
                Occurrence(hypothesis.group, score, comparison.quad, comparison.visible_fraction)
            )
    return occurrences
