"""What a browser remembers: that it has signed in, and its colours."""

from __future__ import annotations

import re
from typing import Annotated

from fastapi import Form, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from tilewright.server.dashboard.rendering import THEME_COOKIE, THEMES, page, page_router
from tilewright.server.web import sessions, uploads
from tilewright.server.web.guards import NEW_RUN, SIGN_IN, SIGN_IN_WITH_FORM, is_signed_in
from tilewright.server.web.service import Service, Serving

Text = Annotated[str, Form()]
_PRESSED = "token", "example", "restore", "theme"  # what is not carried on of a form
_YEAR_SECONDS = 365 * 86400
router = page_router()


@router.get(SIGN_IN)
def show_sign_in(request: Request, service: Serving, next: str = "/") -> Response:
    token = service.settings.token
    if token is None or is_signed_in(request, token.get_secret_value()):
        return _back_to(next)
    return page(request, "sign_in", next=next, refused=False)


@router.post(SIGN_IN)
def sign_in(request: Request, service: Serving, token: Text = "", next: Text = "/") -> Response:
    reply = _back_to(next)
    if _signs_in(request, reply, service, token):
        return reply
    return page(request, "sign_in", 401, next=next, refused=True)


@router.post(SIGN_IN_WITH_FORM)
async def sign_in_with_form(request: Request, service: Serving) -> Response:
    """For a new run's form whose sign-in has expired. Nothing is stored for a stranger, so the page
    carries its text, and with the token the browser sends it on."""
    async with uploads.form_of(request, service, large=False) as form:
        reply = RedirectResponse(NEW_RUN, 307)
        if await run_in_threadpool(_signs_in, request, reply, service, str(form.get("token", ""))):
            return reply
        files = (file for field in form for file in uploads.chosen(form, field))
        carried = {"resume": ", ".join(str(file.filename) for file in files)}
        carried |= {n: v for n, v in form.items() if isinstance(v, str) and n not in _PRESSED}
        return page(request, "sign_in", 401, carried=carried, refused="token" in form)


def _signs_in(request: Request, reply: Response, service: Service, token: str) -> bool:
    if service.settings.token is None:
        return True
    secret = service.settings.token.get_secret_value()
    if not sessions.is_token(token.encode(errors="replace"), secret):
        return False
    session = sessions.new_session(secret)
    _remember(request, reply, sessions.COOKIE, session, sessions.LIFETIME_SECONDS)
    return True


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    reply = _back_to(SIGN_IN)
    _remember(request, reply, sessions.COOKIE, "", 0)
    return reply


@router.post("/theme")
def choose_theme(request: Request, theme: Text = "", next: Text = "/") -> Response:
    reply = _back_to(next)
    remember_theme(request, reply, theme)
    return reply


def remember_theme(request: Request, reply: Response, theme: str) -> None:
    _remember(request, reply, THEME_COOKIE, theme if theme in THEMES else "", _YEAR_SECONDS)


def _back_to(address: str) -> Response:
    """Only to a page of our own: a browser reads `//host` and `/\\host` as another site."""
    return RedirectResponse(address if re.fullmatch(r"/(?![/\\])[!-~]*", address) else "/", 303)


def _remember(request: Request, reply: Response, name: str, value: str, seconds: int) -> None:
    # Behind a proxy that ends TLS, only the browser's own word shows that it is in use.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    # Under `strict`, a link from another site would lead to the sign-in page.
    reply.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="lax")
