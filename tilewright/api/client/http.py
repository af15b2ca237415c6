"""Requests to a service, tried again while it is busy or away, and its problems as exceptions."""

from __future__ import annotations

import json
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

import httpx

from tilewright.program.errors import InputError

PATIENCE = 60  # seconds
_PASSING = (429, 502, 503, 504)
_TIMEOUT = httpx.Timeout(60, connect=10)  # a stream speaks, and a wait ends, well within it
_FIRST_CONTACT_SECONDS = 10  # a service that never answered is more likely a wrong URL
_LONGEST_PAUSE = 5
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class ServiceError(Exception):
    """The service could not be reached, refused the caller, or failed at a run.

    `code` is stable. `status` is that of HTTP, if the service answered with a problem."""

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(code, detail, status)
        self.code, self.detail, self.status = code, detail, status

    def __str__(self) -> str:
        return self.detail


class Channel:
    """Every request must be safe to repeat. It connects again if it is used after `close`.

    `on_submit` is given the URL of the page of each run or batch that is submitted."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        patience: float = PATIENCE,
        on_submit: Callable[[str], None] = lambda _: None,
    ) -> None:
        token = (os.environ.get("TILEWRIGHT_TOKEN", "") if token is None else token).strip()
        self._url, self._patience, self._has_answered = _checked_url(url), patience, False
        if not token.isprintable():
            raise InputError("bad_argument", "the token holds a control character", "Remove it.")
        self._headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
        self._http, self._on_submit = self._connected(), on_submit

    def close(self) -> None:
        self._http.close()

    def announce(self, page: str) -> None:
        self._on_submit(self._name.rstrip("/") + page)

    def json(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        try:
            return dict(json.loads(self.request(method, path, **options).content))
        except InputError:
            raise
        except (ValueError, TypeError):
            raise ServiceError("bad_reply", f"{self._name} is no Tilewright service") from None

    def request(
        self, method: str, path: str, stream: bool = False, **options: Any
    ) -> httpx.Response:
        if self._http.is_closed:
            self._http = self._connected()
        pause, since = 0.1, None
        while True:
            try:
                request = self._http.build_request(method, path, **options)
                reply = self._http.send(request, stream=stream)
                self._has_answered = True
                if reply.is_success:
                    return reply
                error, advice = self._problem(reply), reply.headers.get("retry-after", "")
                if (
                    reply.status_code not in _PASSING
                    or getattr(error, "code", "") == "store_damaged"
                ):
                    raise error
            except httpx.RequestError as fault:
                error, advice = self._unreachable(fault), ""
            since = since or time.monotonic()
            left = since + self._allowed_seconds() - time.monotonic()
            if left <= 0:
                raise error
            # Spread out, or the clients of a restarted service would all return at once.
            time.sleep(min(left, int(advice) if advice.isdecimal() else random.uniform(0, pause)))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def events(self, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The events of one connection, until it ends or breaks."""
        name = ""
        with closing(self.request("GET", path, stream=True)) as reply, suppress(httpx.RequestError):
            for line in reply.iter_lines():
                field, _, value = line.partition(": ")
                if field == "event":
                    name = value
                elif field == "data":
                    yield name, json.loads(value)

    @property
    def _name(self) -> str:
        return str(self._url.copy_with(userinfo=b""))

    def _allowed_seconds(self) -> float:
        return self._patience if self._has_answered else min(self._patience, _FIRST_CONTACT_SECONDS)

    def _connected(self) -> httpx.Client:
        return httpx.Client(
            base_url=self._url,
            headers=self._headers,
            timeout=_TIMEOUT,
            trust_env=self._url.host not in _LOOPBACK,  # no proxy could reach it
        )

    def _unreachable(self, fault: httpx.RequestError) -> ServiceError:
        cause = f"cannot reach {self._name}: {fault or type(fault).__name__}"
        return ServiceError("unreachable", f"{cause}\nCheck the URL, and that the service runs.")

    def _problem(self, reply: httpx.Response) -> Exception:
        status = reply.status_code
        try:
            problem = json.loads(reply.read())
            code, detail = str(problem["code"]), str(problem["detail"])
        except (ValueError, KeyError, TypeError):
            return ServiceError("bad_reply", f"{self._name} answered with status {status}", status)
        if status in (413, 422):
            return input_error({"code": code, "detail": detail})
        if status == 401:
            detail = f"{self._name} wants its token\nSet TILEWRIGHT_TOKEN to it."
        return ServiceError(code, detail, status)


def input_error(problem: Mapping[str, str]) -> InputError:
    """A refusal as it would have been raised here: its last line is the remedy."""
    cause, _, remedy = problem["detail"].rpartition("\n")
    return InputError(problem["code"], cause or remedy, remedy if cause else "Change the request.")


def _checked_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, TypeError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return url
    remedy = "Write it as in http://localhost:8000."
    shown = str(text).rpartition("@")[2]  # what is before it may be a password
    raise InputError("bad_argument", f"{shown[:100]!r} is not the URL of a service", remedy)
