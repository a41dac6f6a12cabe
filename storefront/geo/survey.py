"""Clustering of a run's geotagged detections into one position for each shop."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from storefront.geo import geodesy
from storefront.geo.clustering import ObservedSign, cluster_signs
from storefront.geo.geodesy import Position
from storefront.geo.geotagger import MAX_SERIES_DISTANCE
from storefront.geo.shop_names import normalize_name
from storefront.geo.street_map import Place, SightingKey, StreetMap, make_sighting_key
from storefront.geo.triangulation import (
    UNTRIANGULATED_ERROR,
    Observation,
    ObservationSequence,
    PositionEstimate,
    assign_building_lines,
)
from storefront.geometry import quads
from storefront.records import Detection, Record

MIN_OBSERVATION_SPACING = 0.3  # meters that the camera must move before another observation is kept
MAX_PENDING_INTERVAL = 0.5  # seconds between consecutive observations of a sign that has no id yet
MAX_PENDING_ANGLE = 8.0  # degrees between those observations
MAX_OBSERVATIONS = 16  # sampled evenly from one sighting
MIN_ROUTE_SPACING = 3.0  # meters between the route's points
MIN_ROUTE_LENGTH = 1.0  # meters; a polyline that stays this close to its start is a viewpoint
# The route connects frames within these seconds of playback and meters, as in a time lapse from a car.
MAX_FRAME_INTERVAL, MAX_FRAME_DISTANCE = 0.5, 300.0


@dataclass
class _Sighting:
    key: SightingKey
    best_record: Record
    score: float
    last_detection: Detection
    """It has the settled text of an unlisted shop."""
    observations: list[Observation]

    def to_sequence(self) -> ObservationSequence:
        """Sample up to MAX_OBSERVATIONS observations, only from those with an azimuth if there are any."""
        usable = [item for item in self.observations if item.azimuth is not None] or self.observations
        indices = np.linspace(0, len(usable) - 1, min(len(usable), MAX_OBSERVATIONS)).round().astype(int)
        return ObservationSequence(tuple(usable[index] for index in indices))


class Survey:
    """Accumulates the records of a run and builds a `StreetMap` from them.

    `brands` and `unlisted` are those of the recognizer. They tell `compare` what the run searched for.
    """

    def __init__(self, brands: Iterable[str] | None = None, unlisted: bool | None = None) -> None:
        self._brands, self._unlisted = None if brands is None else list(brands), unlisted
        self._sightings: dict[SightingKey, _Sighting] = {}
        # By (source, label): the observations of an unconfirmed track, and the time of the last.
        self._pending_observations: dict[tuple[str, str], tuple[list[Observation], float]] = {}
        self._polylines: list[list[Position]] = []
        # By video or photo directory: the polyline that is being extended, and the time of its last point.
        self._open_polylines: dict[str, tuple[list[Position], float | None]] = {}
        self._cached_map: StreetMap | None = None

    def add(self, record: Record) -> None:
        """Add the position and the detections of `record`. A record without a position is ignored."""
        if record.lat is None or record.lon is None:
            return
        self._cached_map = None
        self._extend_route(record, (record.lat, record.lon))
        for detection in record.detections:
            if detection.label:
                self._add_observation(record, detection, (record.lat, record.lon))

    def map(self) -> StreetMap:
        """Return the map of all records added so far."""
        if self._cached_map is None:
            route, viewpoints = [], []
            for polyline in dict.fromkeys(map(tuple, self._polylines)):
                if geodesy.compute_distance(polyline[0], np.array(polyline)).max() >= MIN_ROUTE_LENGTH:
                    route.append(list(polyline))
                else:
                    viewpoints.append(polyline[0])
            shops = _locate_shops(list(self._sightings.values()))
            self._cached_map = StreetMap(shops, route, viewpoints, self._brands, self._unlisted)
        return self._cached_map

    def _add_observation(self, record: Record, detection: Detection, position: Position) -> None:
        assert record.size is not None
        quad, width = np.array(detection.quad), record.size[0]
        observation = Observation(
            position, record.course, detection.compass, quads.compute_size(quad)[1] / width
        )
        pending, last_time = self._pending_observations.get((record.source, detection.label), ([], -np.inf))
        if (
            record.time is None
            or not 0 <= record.time - last_time < MAX_PENDING_INTERVAL
            or _has_azimuth_jump(pending[-1], observation)
        ):
            pending = []
        if record.time is not None and detection.id is None:  # used only if the track is confirmed later
            pending = pending or [observation]
            _append_if_moved(pending, observation)
            self._pending_observations[record.source, detection.label] = pending, record.time
            return
        key = make_sighting_key(record.source, detection.id, detection.box, detection.label)
        sighting = self._sightings.setdefault(
            key, _Sighting(key, record, detection.score, detection, [*pending] or [observation])
        )
        sighting.last_detection = detection
        if detection.score > sighting.score:
            sighting.best_record, sighting.score = record, detection.score
        # The quad of a sign that is largely outside the image is extrapolated, and so unreliable.
        is_truncated = detection.visible < 0.75 and not (quad[:, 0].min() >= 0 and quad[:, 0].max() <= width)
        if 0 <= quad[:, 0].mean() <= width and not is_truncated:
            _append_if_moved(sighting.observations, observation)

    def _extend_route(self, record: Record, position: Position) -> None:
        """Append `position` to the polyline of the record's video, or of its directory of photos."""
        series = record.source if record.time is not None else str(PurePath(record.source).parent)
        polyline, last_time = self._open_polylines.get(series, ([], None))
        interval = np.inf if last_time is None or record.time is None else record.time - last_time
        max_distance = MAX_FRAME_DISTANCE if interval <= MAX_FRAME_INTERVAL else MAX_SERIES_DISTANCE
        if (
            not polyline
            or abs(polyline[-1][1] - position[1]) > 180  # RFC 7946 splits lines at the antimeridian
            or interval < 0  # the video is played again
            or geodesy.compute_distance(polyline[-1], position) > max_distance
        ):
            polyline = [position]
            self._polylines.append(polyline)
        elif len(polyline) > 1 and geodesy.compute_distance(polyline[-2], polyline[-1]) < MIN_ROUTE_SPACING:
            polyline[-1] = position
        else:
            polyline.append(position)
        self._open_polylines[series] = polyline, record.time


def _append_if_moved(observations: list[Observation], observation: Observation) -> None:
    distance = geodesy.compute_distance(observations[-1].camera_position, observation.camera_position)
    if distance >= MIN_OBSERVATION_SPACING:
        observations.append(observation)


def _has_azimuth_jump(before: Observation, after: Observation) -> bool:
    if before.azimuth is None or after.azimuth is None:
        return True
    return abs(geodesy.wrap_angle(after.azimuth - before.azimuth)) > MAX_PENDING_ANGLE


def _build_sequences(sightings: list[_Sighting]) -> dict[SightingKey, ObservationSequence]:
    """Return each sighting's sequence, with the building line estimated from others in the same video."""
    sequences = {sighting.key: sighting.to_sequence() for sighting in sightings}
    keys_by_video: dict[str, list[SightingKey]] = defaultdict(list)
    for sighting in sightings:
        if sighting.best_record.time is not None and sequences[sighting.key].nearest.course is not None:
            keys_by_video[sighting.best_record.source].append(sighting.key)
    for keys in keys_by_video.values():
        unique_sequences = list(dict.fromkeys(sequences[key] for key in keys))
        updated = dict(zip(unique_sequences, assign_building_lines(unique_sequences), strict=True))
        sequences |= {key: updated[sequences[key]] for key in keys}
    return sequences


def _locate_shops(sightings: list[_Sighting]) -> list[Place]:
    sequences = _build_sequences(sightings)
    signs = [
        ObservedSign(
            label=sighting.last_detection.label,
            is_unlisted=sighting.last_detection.brand is None,
            is_photo=sighting.best_record.time is None,
            sequence=sequences[sighting.key],
        )
        for sighting in sightings
    ]
    return [
        _create_shop([sightings[index] for index in cluster.indices], cluster.estimate)
        for cluster in cluster_signs(signs)
    ]


def _select_representative(members: list[_Sighting]) -> _Sighting:
    """Return the best sighting with a brand, or else that of the spelling with the top total score."""
    total_scores: dict[str, float] = defaultdict(float)
    for member in members:
        total_scores[normalize_name(member.last_detection.label)] += member.score
    return max(
        members,
        key=lambda member: (
            member.last_detection.brand is not None,
            total_scores[normalize_name(member.last_detection.label)],
            member.score,
        ),
    )


def _create_shop(members: list[_Sighting], estimate: PositionEstimate) -> Place:
    best = _select_representative(members)
    detection = best.last_detection
    lat, lon = estimate.position if estimate.is_triangulated else estimate.camera_position
    error = np.sqrt(np.trace(estimate.covariance)) if estimate.is_triangulated else UNTRIANGULATED_ERROR
    return Place(
        brand=detection.brand,
        text=detection.text,
        lat=round(lat, 7),
        lon=round(lon, 7),
        accuracy_m=round(float(error), 1),
        at_camera=not estimate.is_triangulated,
        seen_from=best.observations[len(best.observations) // 2].camera_position,
        score=best.score,
        sightings=len(members),
        source=best.best_record.source,
        time=best.best_record.time,
        time_of_day=best.best_record.time_of_day,
        info=detection.info or None,
        alternatives=detection.alternatives or None,
        sighting_keys=tuple(dict.fromkeys(member.key for member in (best, *members))),
    )
