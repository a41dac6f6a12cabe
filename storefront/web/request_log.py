"""The request log: one line for each completed request."""

import ipaddress
import logging
from contextlib import suppress
from datetime import datetime

from aiohttp import hdrs, web
from aiohttp.abc import AbstractAccessLogger

from storefront.escaping import escape_control_characters
from storefront.web import openapi

MAX_PATH_LENGTH = 200
FRAME_UPLOAD_PATH = "/api/frame"

log = logging.getLogger("storefront.requests")


class RequestLogger(AbstractAccessLogger):
    """Logs the time, client, method, path, status and duration. The query is omitted: it may be a token."""

    def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
        if response.status < 400 and _is_page_traffic(request):
            return
        timestamp = datetime.now().astimezone().isoformat(timespec="seconds")
        path = escape_control_characters(request.rel_url.raw_path[:MAX_PATH_LENGTH])
        self.logger.info(
            f"{timestamp} {_format_client(request)} {request.method} {path} {response.status} "
            f"{time * 1e3:.0f} ms"
        )


def _is_page_traffic(request: web.BaseRequest) -> bool:
    """Return True for the page's assets, polls and camera frames, of which there are many each second."""
    if request.path == "/" or request.path in openapi.load_document()["paths"]:
        return False
    return request.method == hdrs.METH_GET or request.path == FRAME_UPLOAD_PATH


def _format_client(request: web.BaseRequest) -> str:
    """Return the peer's address, preceded by the client's address if the peer claims to be a proxy."""
    peer_address = request.remote or "-"
    with suppress(ValueError):
        last_hop = request.headers.get(hdrs.X_FORWARDED_FOR, "").rpartition(",")[2]
        # An IPv6 zone is arbitrary text, so it is removed.
        return f"{ipaddress.ip_address(last_hop.partition('%')[0].strip())},{peer_address}"
    return peer_address
