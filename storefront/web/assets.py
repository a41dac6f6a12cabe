"""Serves the page's static files."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

_STATIC_DIRECTORY = files("storefront.web") / "static"
# `mimetypes` is avoided: on Windows it reads the registry, which may map .js to text/plain.
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_routes() -> list[web.RouteDef]:
    """Return a GET route for the index page and for each stylesheet, script and icon."""

    async def serve_file(request: web.Request) -> web.Response:
        return create_response(request.path[1:] or "index.html")

    names = [file.name for file in _STATIC_DIRECTORY.iterdir() if file.name.endswith((".css", ".js", ".svg"))]
    return [web.get(f"/{name}", serve_file) for name in ["", *names]]


def create_response(file_name: str, status: int = 200) -> web.Response:
    """Return a response with the HTTP status `status` and the content of the static file `file_name`."""
    content = (_STATIC_DIRECTORY / file_name).read_bytes()
    content_type = _CONTENT_TYPES[PurePath(file_name).suffix]
    return web.Response(body=content, status=status, content_type=content_type, charset="utf-8")
