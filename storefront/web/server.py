"""The live page's server, which runs its event loop on a background thread."""

import asyncio
import logging
import math
import threading
from collections.abc import Coroutine, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any
from urllib.parse import quote

from aiohttp import web
from aiohttp.http import HttpProcessingError

from storefront.config.settings import AnyPath
from storefront.errors import ErrorHandler, StorefrontError, UsageError, describe_error, raise_error
from storefront.io.cameras import Camera
from storefront.playback.multiplexer import multiplex_sources
from storefront.playback.player import Player
from storefront.playback.sources import RunFunction, create_playback_sources
from storefront.recognizer import Recognizer
from storefront.runner.run import list_source_files, run
from storefront.runner.steps import Step
from storefront.web import assets, request_log
from storefront.web.access import AccessControl, create_read_only_middleware
from storefront.web.access_policy import create_access_policy
from storefront.web.addresses import find_advertised_host
from storefront.web.api import PublicApi
from storefront.web.brand_routes import BrandRoutes
from storefront.web.browser_cameras import BrowserCameras
from storefront.web.credentials import create_ssl_context, resolve_token
from storefront.web.editor import DatabaseEditor
from storefront.web.event_stream import EventStream
from storefront.web.ports import DEFAULT_PORTS, Listener
from storefront.web.responses import convert_errors_to_json, create_server_id_middleware
from storefront.web.source_routes import SourceRoutes
from storefront.web.state import PageState
from storefront.web.uploads import UploadReceiver

MAINTENANCE_INTERVAL = 0.5  # seconds between checks for a modified database file and for idle devices
MAX_CONCURRENT_UPLOADS = 2


class LivePage:
    """Serves the live page and the HTTP API at `url` until `close` is called.

    Args:
        recognizer: Reloaded whenever its database file changes.
        cameras: The cameras to display. A `Camera("browser")` receives its frames from the page.
        host: The interface to bind, with TLS and token authentication. None serves plain HTTP on loopback.
        port: None selects 8000 or the next free port, and 0 an ephemeral port.
        tls: False serves plain HTTP on `host`, for a reverse proxy. The token is still required.
        token: The token to require. The default is $STOREFRONT_TOKEN, or else with `host` a random one.
        read_only: Refuse every change to the database.
        allowed_hosts: Further hostnames to accept in the Host header.
        allowed_origins: Further origins whose pages may send requests, such as `https://app.example.org`.
        log_requests: Log each request to the logger `storefront.requests`, at the level INFO.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        cameras: Iterable[Camera] = (),
        host: str | None = None,
        port: int | None = None,
        *,
        tls: bool = True,
        token: str | None = None,
        read_only: bool = False,
        allowed_hosts: Iterable[str] = (),
        allowed_origins: Iterable[str] = (),
        log_requests: bool = False,
    ) -> None:
        if not tls and not host:
            raise UsageError("--no-tls requires --host. For a proxy on this machine, pass --host 127.0.0.1.")
        try:
            token = resolve_token(token, is_required=bool(host))
            policy = create_access_policy(host, token, allowed_hosts, allowed_origins)
            ssl_context = create_ssl_context() if host and tls else None
            self._listener = Listener(host or "127.0.0.1", port, recognizer.path)
        except (OSError, OverflowError, UnicodeError, TypeError) as error:  # the last two: an invalid `host`
            address = f"{host or '127.0.0.1'}, port {port or DEFAULT_PORTS[0]}"
            raise StorefrontError(f"Cannot serve on {address}: {describe_error(error)}.") from None
        scheme, query = "https" if ssl_context else "http", f"?token={quote(token, safe='')}" if token else ""
        self.url = f"{scheme}://{find_advertised_host(host or '127.0.0.1')}:{self._listener.port}/{query}"
        self._event_stream = EventStream()
        self._recognizer = recognizer
        self._cameras = list(cameras)
        self._players: list[Player] = []
        self._state = PageState(self._cameras, recognizer.pipeline.gallery.database)
        self._editor = DatabaseEditor(recognizer, self._on_reload, read_only)
        self._browser_cameras = BrowserCameras(self._state, self._cameras)
        self._runner = web.AppRunner(
            self._create_application(AccessControl(policy), read_only),
            access_log=request_log.log if log_requests else None,
            access_log_class=request_log.RequestLogger,
            shutdown_timeout=1.5,
        )
        logging.getLogger("aiohttp.server").addFilter(_should_log_record)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run_on_loop(self._runner.setup())
        self._run_on_loop(web.SockSite(self._runner, self._listener.socket, ssl_context=ssl_context).start())
        self._maintenance_future = asyncio.run_coroutine_threadsafe(self._run_maintenance(), self._loop)

    def show(self, step: Step) -> None:
        """Display `step`, from a frame loop that the caller runs, and publish its events on /api/events."""
        self._show_step(step)
        self._publish_events(step)

    def play(
        self,
        files: Iterable[AnyPath] = (),
        *,
        start: float = 0.0,
        end: float = math.inf,
        stop: threading.Event | None = None,
        on_error: ErrorHandler = raise_error,
        job: RunFunction | None = None,
    ) -> Generator[Step]:
        """Play `files` with playback controls, alongside the page's cameras.

        Args:
            files: Paths of videos, images or directories.
            start: The position in each video at which to start, in seconds.
            end: The position in each video at which to end, in seconds.
            stop: Setting this event ends the iteration.
            on_error: Called with the error of a source that fails. The default raises it.
            job: `run` with other arguments bound. The default uses the page's recognizer.

        Yields:
            The steps that `run` would yield: each frame once and in order, regardless of seeking.
            Steps of different sources are interleaved.
        """
        run_function = partial(job or partial(run, recognizer=self._recognizer), start=start, end=end)
        sources = create_playback_sources(list_source_files(files, on_error), run_function, start, end)
        players = [Player(source, self._show_player_step, self._record_player_step) for source in sources]
        self._players += players
        stop = stop or threading.Event()
        steps = multiplex_sources(players, self._cameras, run_function, self._show_step, stop, on_error)
        self._loop.call_soon_threadsafe(self._state.add_players, players)
        with closing(steps):
            for step in steps:
                self._publish_events(step)
                yield step

    def close(self) -> None:
        """Stop playback and shut the server down."""

        async def stop_server() -> None:
            self._event_stream.close()
            await self._runner.cleanup()

        for player in self._players:
            player.close()
        self._maintenance_future.cancel()
        self._run_on_loop(stop_server())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._listener.save_port()

    def _create_application(self, access_control: AccessControl, read_only: bool) -> web.Application:
        upload_receiver = UploadReceiver(MAX_CONCURRENT_UPLOADS)
        api = PublicApi(self._recognizer, self._editor, upload_receiver, self._event_stream, access_control)
        self._source_routes = SourceRoutes(
            self._recognizer, self._state, self._editor, self._browser_cameras, upload_receiver
        )
        brand_routes = BrandRoutes(self._editor, self._state, upload_receiver)
        application = web.Application(
            middlewares=[
                convert_errors_to_json,
                access_control.check_request,
                create_server_id_middleware(self._state.server_id),
            ]
        )
        if read_only:
            application.middlewares.append(create_read_only_middleware(brand_routes.create_routes()))
        application.add_routes(assets.create_routes())
        application.add_routes(api.create_routes())
        application.add_routes(self._source_routes.create_routes())
        application.add_routes(brand_routes.create_routes())
        application.on_response_prepare.append(access_control.add_response_headers)
        return application

    async def _run_maintenance(self) -> None:
        while True:
            await asyncio.sleep(MAINTENANCE_INTERVAL)
            self._browser_cameras.disconnect_idle_devices()
            await self._editor.reload_if_modified()

    async def _on_reload(self) -> None:
        self._state.apply_database(self._editor.database)
        await self._source_routes.refresh_still_frames()
        self._state.notify_change()

    def _show_step(self, step: Step) -> None:
        self._loop.call_soon_threadsafe(self._state.apply_step_by_name, step)

    def _show_player_step(self, player: Player, step: Step) -> None:
        self._loop.call_soon_threadsafe(self._state.apply_player_step, player, step, player.position)

    def _record_player_step(self, player: Player, step: Step, position: float) -> None:
        self._loop.call_soon_threadsafe(self._state.apply_recorded_step, player, step, position)

    def _publish_events(self, step: Step) -> None:
        if step.events:
            self._loop.call_soon_threadsafe(self._event_stream.publish_events, step.events)

    def _run_on_loop(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run `coroutine` on the server's event loop, and block until it completes."""
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def _should_log_record(record: logging.LogRecord) -> bool:
    """Return False for the traceback of a malformed request or a client disconnect."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | ConnectionError))
