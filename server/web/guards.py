"""What a request must pass before it is read: who sends it, and how large it is."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.server.web import sessions
from tilewright.server.web.problems import Problem

SIGN_IN, NEW_RUN, _HEALTH = "/sign-in", "/new", "/healthz"
SIGN_IN_WITH_FORM = "/sign-in/form"
_SIGN_IN_PATHS = SIGN_IN, SIGN_IN_WITH_FORM, "/static/site.css", "/static/icon.svg"
_API_PATHS = "/v1/", "/metrics", "/openapi.json", _HEALTH
_SAFE_METHODS = "GET", "HEAD", "OPTIONS"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def wants_page(request: Request) -> bool:
    """Whether a browser is to show the reply. The API answers everyone alike."""
    is_api = request.scope["path"].startswith(_API_PATHS)
    return not is_api and "text/html" in request.headers.get("accept", "")


@dataclass
class Access:
    """Asks for the token, or the cookie that signing in with it gives. Without a token, answers
    only requests that are addressed to loopback. No other site's page may change anything."""

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] != _HEALTH
        refusal = self._refusal(Request(scope)) if guarded else None
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        if self.token is None:
            # A web page can reach a loopback port by pointing a name of its own at 127.0.0.1.
            if not is_loopback(re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")):
                detail = "without TILEWRIGHT_TOKEN, the service answers only at localhost"
                return Problem(403, "loopback_only", detail).response()
        elif _bears(headers, self.token):
            return None  # a browser never adds this header by itself
        elif path not in _SIGN_IN_PATHS and not is_signed_in(request, self.token):
            return _unauthorized(request)
        if request.method not in _SAFE_METHODS and _is_from_elsewhere(headers):
            detail = "a page of another origin may not change anything here"
            return Problem(403, "cross_origin", detail).response()
        return None


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return sessions.is_token(given.encode("latin-1"), token) and scheme.lower() == "bearer"


def is_signed_in(request: Request, token: str) -> bool:
    return sessions.is_session(request.cookies.get(sessions.COOKIE, ""), token)


def _unauthorized(request: Request) -> Response:
    if wants_page(request):
        if (request.method, request.scope["path"]) == ("POST", NEW_RUN):
            return RedirectResponse(SIGN_IN_WITH_FORM, 307)  # the browser sends the form there
        query = request.scope["query_string"].decode("latin-1")
        here = f"{quote(request.scope['path'])}?{query}".removesuffix("?")
        back = urlencode({"next": here if request.method == "GET" else "/"})
        return RedirectResponse(f"{SIGN_IN}?{back}", 303)
    detail = "send the service's token in the header Authorization: Bearer TOKEN"
    return Problem(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"}).response()


def _is_from_elsewhere(headers: Headers) -> bool:
    """`SameSite` is not enough: another port of this host is the same site. A request with neither
    header is no browser's. The first needs no `Host`, which a proxy may have changed."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def allow_upload(scope: Scope, most_bytes: int) -> None:
    """For a route that keeps its body out of memory, before it reads: a higher `BodyLimit`."""
    scope["body_limit"] = most_bytes, "TILEWRIGHT_MAX_UPLOAD_BYTES"


@dataclass
class BodyLimit:
    """Stops reading a body at the limit, whatever length it declared."""

    app: ASGIApp
    most_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived = 0

        async def counted() -> Message:
            nonlocal arrived
            self._check(scope, int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            arrived += len(message.get("body", b""))
            self._check(scope, arrived)
            return message

        await self.app(scope, counted if scope["type"] == "http" else receive, send)

    def _check(self, scope: Scope, size: int) -> None:
        most, setting = scope.get("body_limit", (self.most_bytes, "TILEWRIGHT_MAX_SOURCE_BYTES"))
        if size > most:
            limit = f"{most} bytes ({setting})"
            raise Problem(413, "body_too_large", f"the body is larger than the limit of {limit}")
