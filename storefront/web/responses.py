"""JSON responses, error handling and validation of request parameters."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from storefront.errors import StorefrontError
from storefront.escaping import serialize_json


def create_json_response(content: Mapping[str, Any], status: int = 200) -> web.Response:
    """Return a response with `content` as its JSON body and the HTTP status `status`."""
    return web.json_response(content, status=status, dumps=serialize_json)


@web.middleware
async def convert_errors_to_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Convert an HTTPError, or a StorefrontError with status 400, to the response `{"error": message}`."""
    try:
        return await handler(request)
    except web.HTTPError as error:
        return create_json_response({"error": error.text}, error.status)
    except StorefrontError as error:
        return create_json_response({"error": str(error)}, 400)


def create_server_id_middleware(server_id: str) -> Middleware:
    """Return a middleware that responds with 410 if a request's `server_id` parameter is not `server_id`.

    IDs are reassigned after a restart, so a stale ID would refer to a different source, sighting or change.
    """

    @web.middleware
    async def check_server_id(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.query.get("server_id", server_id) != server_id:
            raise web.HTTPGone(text="Storefront was restarted meanwhile, and no longer knows of that.")
        return await handler(request)

    return check_server_id


def parse_number(text: str, parameter_name: str, minimum: float = 0, maximum: float = math.inf) -> float:
    """Return `text` as a finite float from `minimum` to `maximum`, or raise HTTPBadRequest."""
    with suppress(ValueError):
        if minimum <= (value := float(text)) <= maximum and value != math.inf:
            return value
    allowed_range = f"{minimum} or more" if maximum == math.inf else f"between {minimum} and {maximum}"
    raise web.HTTPBadRequest(text=f"{parameter_name} must be a number, {allowed_range}; got {text[:40]!r}.")
