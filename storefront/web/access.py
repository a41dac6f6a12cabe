"""Access control for each request: Host and Origin checks, CORS, authentication and read-only mode."""

import secrets
from collections.abc import Iterable
from urllib.parse import unquote

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from storefront.web import assets
from storefront.web.access_policy import AccessPolicy

TOKEN_COOKIE = "storefront_token"
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Last-Event-ID",
    "Access-Control-Max-Age": "600",
}
# Served without a token: the login page's assets, and the health check, which then omits its details.
PUBLIC_PATHS = ("/theme.css", "/icon.svg", "/health")


class AccessControl:
    """Enforces `policy` on an application."""

    def __init__(self, policy: AccessPolicy) -> None:
        self._policy = policy

    @web.middleware
    async def check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Validate the Host header, origin and token of `request`, and answer CORS preflight requests."""
        # The Host check prevents DNS rebinding, and the origin check prevents cross-site request forgery.
        if not self._policy.is_allowed_host(_get_hostname(request)):
            raise web.HTTPForbidden(
                text="The Host header does not match this server. Use the URL that Storefront printed, "
                "or start it with --allow-host."
            )
        if request.headers.get(hdrs.ORIGIN) in self._policy.origins:
            if request.method == hdrs.METH_OPTIONS:  # browsers send no token in a preflight request
                return web.Response(status=204, headers=PREFLIGHT_HEADERS)
        elif _is_cross_site(request):
            raise web.HTTPForbidden(
                text="Cross-site requests are not allowed, except from the origins of --allow-origin."
            )
        if request.path not in PUBLIC_PATHS and not self.is_authenticated(request):
            if request.path == "/":
                return assets.create_response("login.html", status=401)
            raise web.HTTPUnauthorized(
                text="The token is missing or wrong. Use the address that Storefront printed, "
                "or send the header Authorization: Bearer TOKEN."
            )
        response = await handler(request)
        if (token := self._policy.token) and request.path == "/":
            # A browser discards a Secure cookie that it receives over plain HTTP.
            response.set_cookie(
                TOKEN_COOKIE,
                token,
                secure=_is_https(request),
                httponly=True,
                samesite="Lax",
                max_age=365 * 86400,
            )
        return response

    async def add_response_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """Add the security and CORS headers. As an `on_response_prepare` handler, it covers streams too."""
        response.headers.update(SECURITY_HEADERS)
        if (origin := request.headers.get(hdrs.ORIGIN, "")) in self._policy.origins:
            response.headers.update({hdrs.ACCESS_CONTROL_ALLOW_ORIGIN: origin, hdrs.VARY: "Origin"})
        if response.status == 401:
            response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"

    def is_authenticated(self, request: web.Request) -> bool:
        """Return True if `request` has the token, or if the server requires none."""
        if (token := self._policy.token) is None:
            return True
        parameter = request.query.get("token", "").strip()
        scheme, _, credentials = request.headers.get(hdrs.AUTHORIZATION, "").rpartition(" ")
        candidates = (
            parameter,
            unquote(parameter.partition("?token=")[2]),  # the login form accepts the entire printed URL too
            request.cookies.get(TOKEN_COOKIE, ""),
            credentials if scheme.strip().lower() in ("bearer", "") else "",
        )
        return any(text.isascii() and secrets.compare_digest(text, token) for text in candidates)


def create_read_only_middleware(database_routes: Iterable[web.RouteDef]) -> Middleware:
    """Return a middleware that refuses `database_routes`, except GET routes, before the body is read."""
    edit_handlers = {route.handler for route in database_routes if route.method != hdrs.METH_GET}

    @web.middleware
    async def refuse_edits(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.handler in edit_handlers:
            raise web.HTTPForbidden(text="This server is read-only, so its database cannot be changed.")
        return await handler(request)

    return refuse_edits


def _get_hostname(request: web.Request) -> str:
    """Return the Host header of `request` without its port, or an empty string if it is malformed."""
    try:
        return request.url.raw_host or ""
    except ValueError:
        return ""


def _is_https(request: web.Request) -> bool:
    """Return True if the client uses TLS, to this server or to a reverse proxy."""
    return request.secure or request.headers.get(hdrs.X_FORWARDED_PROTO, "").lower().startswith("https")


def _is_cross_site(request: web.Request) -> bool:
    """Return True for a foreign Origin or a cross-site API call. A cross-site link may open the page."""
    # A reverse proxy may terminate TLS, so the HTTPS origin of the requested host is always this server's.
    schemes = ("https",) if _is_https(request) else ("https", "http")
    if request.headers.get(hdrs.ORIGIN) not in (None, *(f"{scheme}://{request.host}" for scheme in schemes)):
        return True
    is_foreign_fetch = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    return is_foreign_fetch and request.path.startswith("/api/")
