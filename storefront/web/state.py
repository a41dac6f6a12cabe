"""The server-side state that all clients render."""

import asyncio
import itertools
import secrets
from contextlib import suppress
from typing import Any

from storefront.io.cameras import Camera
from storefront.items import Database
from storefront.playback.player import Player
from storefront.runner.steps import Step
from storefront.web.sightings import SightingList
from storefront.web.sources import DisplayFrame, Source

# Non-camera sources that retain their latest frame. A directory may contain hundreds of videos.
MAX_SOURCES_WITH_FRAMES = 16


class PageState:
    """The sources and sightings. Not thread-safe: use it only on the server's event loop."""

    def __init__(self, cameras: list[Camera], database: Database) -> None:
        self.server_id = secrets.token_hex(4)
        """Differs after a restart, which tells clients that their source and sighting IDs are invalid."""
        self.version = 0
        self.sightings = SightingList(database)
        self.sources: dict[int, Source] = {}
        self._source_ids = itertools.count(1)
        self._frame_ids = itertools.count(1)
        self._change_event = asyncio.Event()
        for camera in cameras:
            self.add_source(camera.name, camera=camera)

    def add_source(self, name: str, camera: Camera | None = None, player: Player | None = None) -> Source:
        """Register and return a source called `name`, optionally backed by `camera` or `player`."""
        source = Source(next(self._source_ids), name, camera, player)
        self.sources[source.id] = source
        self.notify_change()
        return source

    def remove_source(self, source: Source) -> None:
        """Remove `source`. Its sightings stay in the list, marked as out of view."""
        del self.sources[source.id]
        source.clear_frame()
        self.notify_change()

    def add_players(self, players: list[Player]) -> None:
        for player in players:
            self.add_source(player.source.name, player=player)

    def apply_database(self, database: Database) -> None:
        """Update the sightings after the recognizer has reloaded `database`."""
        self.sightings.apply_database(database)
        self.notify_change()

    def apply_player_step(self, player: Player, step: Step, position: float) -> None:
        """Apply `step`, which `player` displays at `position`, to that player's source."""
        source = self._get_player_source(player)
        self._display_step(source, step, position)
        self.sightings.apply_replayed_step(source, step, position)

    def apply_recorded_step(self, player: Player, step: Step, position: float) -> None:
        """List the sightings of `step`, which `player` passed to the outputs at `position`."""
        self.sightings.apply_recorded_step(self._get_player_source(player), step, position)
        if step.events or step.sightings:
            self.notify_change()

    def apply_step_by_name(self, step: Step) -> None:
        """Apply a `step` from a camera or `LivePage.show` to the source that it names, adding it if new."""
        if step.record:
            name = step.record.source if step.record.time is not None else "Pictures"
        elif step.events:
            name = step.events[0].source
        else:
            return
        matches = (source for source in self.sources.values() if source.name == name and not source.player)
        self.apply_step(next(matches, None) or self.add_source(name), step)

    def apply_step(self, source: Source, step: Step, position: float | None = None) -> None:
        """Display `step` and list its sightings. `position` distinguishes the still images of `source`."""
        self._display_step(source, step, position)
        self.sightings.apply_recorded_step(source, step, position)

    def notify_change(self) -> None:
        """Increment `version` and wake the pending long-poll requests."""
        self.version += 1
        self._change_event.set()
        self._change_event = asyncio.Event()

    async def wait_for_change(self, last_version: int, timeout: float) -> None:
        """Return when `version` differs from `last_version`, or after `timeout` seconds."""
        if last_version == self.version:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._change_event.wait(), timeout)

    def as_json(self) -> dict[str, Any]:
        # A disconnected device's source is hidden but retained, for reuse by the next device of that name.
        visible_sources = [
            source for source in self.sources.values() if not (source.camera and source.camera.is_vacant)
        ]
        return {
            "server_id": self.server_id,
            "version": self.version,
            "sources": [source.as_json() for source in visible_sources],
            "sightings": self.sightings.as_json(),
            "renamed_brands": self.sightings.history.renamed_brands,
        }

    def _get_player_source(self, player: Player) -> Source:
        return next(source for source in self.sources.values() if source.player is player)

    def _display_step(self, source: Source, step: Step, position: float | None) -> None:
        if step.record and step.image is not None:
            source.set_frame(DisplayFrame(next(self._frame_ids), step.record, step.image, position))
            self._drop_old_frames()
        source.tracked_signs.apply_step(step, position)
        self.notify_change()

    def _drop_old_frames(self) -> None:
        oldest_first = sorted(
            (source.frame.id, source.id)
            for source in self.sources.values()
            if source.frame and not source.camera
        )
        for _, source_id in oldest_first[:-MAX_SOURCES_WITH_FRAMES]:
            self.sources[source_id].clear_frame()
