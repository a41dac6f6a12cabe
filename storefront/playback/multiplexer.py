"""Multiplexing of concurrent players and cameras into one stream of steps."""

import itertools
import queue
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial

from storefront.errors import ErrorHandler, StorefrontError
from storefront.io.cameras import Camera
from storefront.playback.player import Player
from storefront.playback.sources import RunFunction
from storefront.runner.camera_workers import POLL_INTERVAL
from storefront.runner.steps import Step, StepCallback

MAX_AUTOPLAY_COUNT = 4  # players that run concurrently by default; each further one starts when one ends


class _Channel:
    """One player, or all cameras. Maps its sighting IDs, which start at 1, to the run's `sighting_ids`."""

    def __init__(self, sighting_ids: Iterator[int]) -> None:
        self._id_mapping = defaultdict[int, int](sighting_ids.__next__)

    def remap_ids(self, step: Step) -> Step:
        remapped_step = step.remap_ids(self._id_mapping.__getitem__)
        for event in step.events:
            if event.event == "leave":
                del self._id_mapping[event.id]
        return remapped_step


_Result = Step | Exception | None  # None marks the end of a channel.


def multiplex_sources(
    players: list[Player],
    cameras: list[Camera],
    run_function: RunFunction,
    on_display: StepCallback,
    stop: threading.Event,
    on_error: ErrorHandler,
) -> Generator[Step]:
    """Yield every step of `players` and `cameras` exactly once, in order within each source.

    The generator ends when all sources are recorded; the players can still replay afterwards. `run_function`
    processes the cameras, and `on_display` receives only their steps, because each player has its own
    display callback.
    """
    results: queue.Queue[tuple[_Channel, _Result]] = queue.Queue(8)
    cancelled, sighting_ids = threading.Event(), itertools.count(1)

    def enqueue_result(channel: _Channel, result: _Result) -> None:
        while not cancelled.is_set():
            with suppress(queue.Full):
                return results.put((channel, result), timeout=POLL_INTERVAL)

    def run_cameras(channel: _Channel) -> None:
        enqueue = partial(enqueue_result, channel)
        try:
            with closing(run_function(cameras, stop=stop, on_error=enqueue)) as steps:
                for step in steps:
                    if cancelled.is_set():
                        break
                    on_display(step)
                    enqueue(step)
            enqueue(None)
        except Exception as error:
            enqueue(error)

    active_channels: dict[_Channel, Player | None] = {}
    for player in players:
        channel = _Channel(sighting_ids)
        active_channels[channel] = player
        enqueue = partial(enqueue_result, channel)
        player.connect_callbacks(enqueue, enqueue, enqueue, stop)
    if cameras:
        channel = _Channel(sighting_ids)
        active_channels[channel] = None
        threading.Thread(target=run_cameras, args=(channel,), daemon=True).start()
    try:
        _start_waiting_players(active_channels)
        while active_channels:
            try:
                channel, result = results.get(timeout=POLL_INTERVAL)
            except queue.Empty:
                if stop.is_set():  # A player that never started sends no end marker.
                    active_channels = {
                        channel: player
                        for channel, player in active_channels.items()
                        if not (player and player.status == "waiting")
                    }
                continue
            if result is None:
                del active_channels[channel]
                if not stop.is_set():
                    _start_waiting_players(active_channels)
            elif isinstance(result, Step):
                yield channel.remap_ids(result)
            elif isinstance(result, StorefrontError):
                on_error(result)
            else:
                raise result
    finally:
        cancelled.set()


def _start_waiting_players(active_channels: dict[_Channel, Player | None]) -> None:
    players = [player for player in active_channels.values() if player]
    waiting_players = [player for player in players if player.status == "waiting"]
    started_count = len(players) - len(waiting_players)
    for player in waiting_players[: max(0, MAX_AUTOPLAY_COUNT - started_count)]:
        player.play()
