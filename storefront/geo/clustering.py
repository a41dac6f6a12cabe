"""Clustering of sightings into shops, by name and estimated position."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from storefront.arrays import Array
from storefront.geo import geodesy
from storefront.geo.shop_names import is_similar_name
from storefront.geo.spatial_index import SpatialIndex
from storefront.geo.triangulation import ObservationSequence, PositionEstimate, triangulate_position

SHOP_SIGMA = 2.5  # meters; the standard deviation between two signs of one shop
MAX_MAHALANOBIS_DISTANCE = 2.3  # between two estimates of the same shop
MAX_MERGE_DISTANCE = 100.0  # meters; estimates that are further apart are never merged
MAX_SIGHTINGS = 12  # a shop is triangulated from this many sightings, those with the lowest variance
# Meters within which clusters of one name are a single shop although their azimuths disagree. A phone's
# compass is often 30° off, and a shop has signs on several sides. The first applies if both are triangulated.
MAX_SIGN_SPACING, MAX_VIEWPOINT_SPACING = 25.0, 60.0


@dataclass(frozen=True)
class ObservedSign:
    """One sighting. `label` is a brand, or the text of an unlisted shop."""

    label: str
    is_unlisted: bool
    is_photo: bool
    sequence: ObservationSequence


@dataclass
class Cluster:
    """One shop. `indices` refer to the signs that were passed to `cluster_signs`."""

    indices: list[int]
    estimate: PositionEstimate
    brand: str | None
    texts: set[str]
    has_video: bool

    def matches_name(self, other: "Cluster") -> bool:
        """Return True if the brands are equal or, where either has none, some names are similar."""
        if self.brand and other.brand:
            return self.brand == other.brand
        return any(is_similar_name(name, other_name) for name in self._names for other_name in other._names)

    def add_members(self, other: "Cluster") -> None:
        """Add the signs of `other`, without changing `estimate`."""
        self.indices += other.indices
        self.texts |= other.texts
        self.brand = self.brand or other.brand
        self.has_video |= other.has_video

    @property
    def _names(self) -> Iterable[str]:
        return [self.brand] if self.brand else self.texts


def cluster_signs(signs: list[ObservedSign]) -> list[Cluster]:
    """Return a cluster for each shop, in the order of their first signs."""
    clusters = _merge_nearby_clusters(_cluster_by_covariance(signs))
    return sorted(clusters, key=lambda cluster: min(cluster.indices))


def _cluster_by_covariance(signs: list[ObservedSign]) -> list[Cluster]:
    """In order of increasing variance, each sign joins the nearest cluster or starts a new one."""
    singletons = [
        Cluster(
            indices=[sign_index],
            estimate=triangulate_position([sign.sequence]),
            brand=None if sign.is_unlisted else sign.label,
            texts={sign.label} if sign.is_unlisted else set(),
            has_video=not sign.is_photo,
        )
        for sign_index, sign in enumerate(signs)
    ]
    clusters, index = list[Cluster](), SpatialIndex(MAX_MERGE_DISTANCE)
    for singleton in sorted(singletons, key=_compute_variance):
        candidates = _find_candidates(singleton, clusters, index)
        distances = _compute_mahalanobis_distances(singleton.estimate, candidates)
        if distances.min(initial=np.inf) > MAX_MAHALANOBIS_DISTANCE:
            index.add(len(clusters), singleton.estimate.position)
            clusters.append(singleton)
            continue
        nearest = candidates[int(distances.argmin())]
        nearest.add_members(singleton)
        if len(nearest.indices) <= MAX_SIGHTINGS:
            # Deduplicate, so that a file that is given twice does not count twice.
            unique_sequences = dict.fromkeys(signs[sign_index].sequence for sign_index in nearest.indices)
            nearest.estimate = triangulate_position(list(unique_sequences))
    return clusters


def _merge_nearby_clusters(clusters: list[Cluster]) -> list[Cluster]:
    """Merge each cluster into a more precise one of its name nearby, which keeps its estimate.

    Only the parallax in a video is reliable enough to separate two adjacent branches of a brand.
    """
    merged, index = list[Cluster](), SpatialIndex(MAX_MERGE_DISTANCE)
    for cluster in sorted(
        clusters, key=lambda item: (not item.estimate.is_triangulated, _compute_variance(item))
    ):
        candidates = [
            other
            for other in _find_candidates(cluster, merged, index)
            if not (cluster.brand and other.brand and cluster.has_video and other.has_video)
        ]
        spacings = [_compute_spacing(cluster.estimate, other.estimate) for other in candidates]
        max_spacing = MAX_SIGN_SPACING if cluster.estimate.is_triangulated else MAX_VIEWPOINT_SPACING
        if min(spacings, default=np.inf) <= max_spacing:
            candidates[int(np.argmin(spacings))].add_members(cluster)
        else:
            index.add(len(merged), cluster.estimate.position)
            merged.append(cluster)
    return merged


def _find_candidates(cluster: Cluster, others: list[Cluster], index: SpatialIndex) -> list[Cluster]:
    """Return those of `others`, which `index` contains, that are near `cluster` and match its name."""
    neighbors = (others[key] for key in sorted(index.find_neighbors(cluster.estimate.position)))
    return list(filter(cluster.matches_name, neighbors))


def _compute_variance(cluster: Cluster) -> float:
    return float(np.trace(cluster.estimate.covariance))


def _compute_spacing(estimate: PositionEstimate, other: PositionEstimate) -> float:
    """Return the meters between two estimates, or between their cameras if the first has no range."""
    distance = geodesy.compute_distance(estimate.position, other.position)
    if estimate.is_triangulated:
        return float(distance)
    return float(min(distance, geodesy.compute_distance(estimate.camera_position, other.camera_position)))


def _compute_mahalanobis_distances(estimate: PositionEstimate, clusters: list[Cluster]) -> Array:
    """Return the `(n,)` distances from `estimate` to those of `clusters`."""
    if not clusters:
        return np.empty(0)
    offsets = geodesy.compute_offset(
        estimate.position, np.array([item.estimate.position for item in clusters])
    )
    covariances = np.array([item.estimate.covariance for item in clusters])
    covariances += estimate.covariance + SHOP_SIGMA**2 * np.eye(2)
    return np.sqrt((offsets * np.linalg.solve(covariances, offsets[..., None])[..., 0]).sum(1))
