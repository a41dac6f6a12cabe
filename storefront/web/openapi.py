"""The OpenAPI document of the HTTP API. It also defines the parameters that the server accepts."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from aiohttp import web

from storefront import __version__


@cache
def load_document() -> dict[str, Any]:
    """Return openapi.yaml with this release's version. Callers must not modify it."""
    document = yaml.safe_load((files("storefront.web") / "openapi.yaml").read_bytes())
    document["info"]["version"] = __version__
    return document


def check_query(request: web.Request) -> None:
    """Raise HTTPBadRequest if the query of `request` has an undocumented or repeated parameter."""
    parameters = _get_operation(request).get("parameters", [])
    known_names = [parameter["name"] for parameter in parameters if parameter["in"] == "query"]
    _check_names(_list_query_names(request), [*known_names, "token"], "parameter")


def check_form(request: web.Request, field_names: list[str]) -> None:
    """Raise HTTPBadRequest if one of `field_names` is undocumented, repeated or also in the query."""
    schemas = _get_operation(request)["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]
    known_names = [name for name, schema in schemas.items() if schema.get("format") != "binary"]
    query_names = [name for name in _list_query_names(request) if name in known_names]
    _check_names([*field_names, *query_names], known_names, "form field")


def _get_operation(request: web.Request) -> dict[str, Any]:
    method = "get" if request.method == "HEAD" else request.method.lower()
    return load_document()["paths"][request.path][method]


def _list_query_names(request: web.Request) -> list[str]:
    """Return the names with their repetitions, which `request.query.keys()` omits."""
    return [name for name, _ in request.query.items()]


def _check_names(names: Iterable[str], known_names: list[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if name not in known_names:
            raise web.HTTPBadRequest(
                text=f"Unknown {kind} {name[:40]!r}. This endpoint accepts: {', '.join(known_names)}."
            )
        if count > 1:
            raise web.HTTPBadRequest(text=f"{name} is given {count} times. Send it once.")
