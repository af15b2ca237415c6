"""What a browser remembers: that it has signed in, and its colours."""

from __future__ import annotations

import re
from typing import Annotated

from fastapi import Form, Request, Response
from fastapi.responses import RedirectResponse

from tilewright.server.dashboard.rendering import THEME_COOKIE, THEMES, page, page_router
from tilewright.server.web import sessions
from tilewright.server.web.guards import SIGN_IN
from tilewright.server.web.service import Serving

Text = Annotated[str, Form()]
_YEAR_SECONDS = 365 * 86400
router = page_router()


@router.get(SIGN_IN)
def show_sign_in(request: Request, service: Serving, next: str = "/") -> Response:
    if service.settings.token is None:
        return _back_to(next)
    return page(request, "sign_in", next=next, refused=False)


@router.post(SIGN_IN)
def sign_in(request: Request, service: Serving, token: Text = "", next: Text = "/") -> Response:
    reply = _back_to(next)
    if service.settings.token is None:
        return reply
    secret = service.settings.token.get_secret_value()
    if not sessions.is_token(token.encode(errors="replace"), secret):
        return page(request, "sign_in", 401, next=next, refused=True)
    session = sessions.new_session(secret)
    _remember(request, reply, sessions.COOKIE, session, sessions.LIFETIME_SECONDS)
    return reply


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    reply = _back_to(SIGN_IN)
    _remember(request, reply, sessions.COOKIE, "", 0)
    return reply


@router.post("/theme")
def choose_theme(request: Request, theme: Text = "", next: Text = "/") -> Response:
    reply = _back_to(next)
    _remember(request, reply, THEME_COOKIE, theme if theme in THEMES else "", _YEAR_SECONDS)
    return reply


def _back_to(address: str) -> Response:
    """Only to a page of our own: a browser reads `//host` and `/\\host` as another site."""
    return RedirectResponse(address if re.fullmatch(r"/(?![/\\])[!-~]*", address) else "/", 303)


def _remember(request: Request, reply: Response, name: str, value: str, seconds: int) -> None:
    # Behind a proxy that ends TLS, only the browser's own word shows that it is in use.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    reply.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="strict")
