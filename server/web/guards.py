"""What a request must pass before it is read: who sends it, and how large it is."""

from __future__ import annotations

import hmac
import ipaddress
import re
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.server.web.problems import Problem

_OPEN_PATHS = ("/healthz",)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass
class Access:
    """Asks for the token. Without one, answers only requests that are addressed to loopback."""

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] not in _OPEN_PATHS
        refusal = self._refusal(Headers(scope=scope)) if guarded else None
        await (refusal.response() if refusal else self.app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Problem | None:
        if self.token is None:
            # A web page can reach a loopback port by pointing a name of its own at 127.0.0.1.
            if is_loopback(re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")):
                return None
            detail = "without TILEWRIGHT_TOKEN, the service answers only at localhost"
            return Problem(403, "loopback_only", detail)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
        if matches and scheme.lower() == "bearer":
            return None
        detail = "send the service's token in the header Authorization: Bearer TOKEN"
        return Problem(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})


@dataclass
class BodyLimit:
    """Stops reading a body at the limit, whatever length it declared."""

    app: ASGIApp
    most_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived = 0

        async def counted() -> Message:
            nonlocal arrived
            self._check(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            arrived += len(message.get("body", b""))
            self._check(arrived)
            return message

        await self.app(scope, counted if scope["type"] == "http" else receive, send)

    def _check(self, size: int) -> None:
        if size > self.most_bytes:
            limit = f"{self.most_bytes} bytes (TILEWRIGHT_MAX_SOURCE_BYTES)"
            raise Problem(413, "body_too_large", f"the body is larger than the limit of {limit}")
