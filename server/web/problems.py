"""Turning every error into RFC 9457 problem details."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tilewright.program.errors import InputError, Place
from tilewright.server.store.deletion import InUse
from tilewright.server.store.turns import QueueFull
from tilewright.server.web.schemas import ProblemBody
from tilewright.synthesis.driver.cache import DAMAGED, FULL, PAST_LIMIT, StoreError

log = logging.getLogger("tilewright.service")
MEDIA_TYPE = "application/problem+json"
_ROUTING_CODES = {404: "not_found", 405: "method_not_allowed"}
_IN_JSON_TERMS = {  # pydantic words a dataclass's faults in Python's
    "tuple_type": "Input should be a valid list",
    "unexpected_keyword_argument": "Extra inputs are not permitted",
}


class Problem(HTTPException):
    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        headers: Mapping[str, str] | None = None,
        place: Place | None = None,
    ) -> None:
        super().__init__(status, detail, headers)
        self.code, self.place = code, place or Place("")

    def response(self) -> Response:
        body = ProblemBody.model_construct(
            title=HTTPStatus(self.status_code).phrase,
            status=self.status_code,
            code=self.code,
            detail=self.detail,
            line=self.place.line or None,
            column=self.place.column or None,
        )
        # `json.dumps` escapes what UTF-8 cannot hold, and a detail may quote such input.
        content = json.dumps(body.model_dump(exclude_none=True))
        return Response(content, self.status_code, self.headers, MEDIA_TYPE)


class AmbiguousId(Problem):
    """`choices` are the pages that it could mean."""

    def __init__(self, kind: str, given: str, ids: Sequence[str]) -> None:
        longer = " or ".join(whole[: len(given) + 5] for whole in ids)
        detail = f"several {kind} have an id that starts with {given}; give more of it: {longer}"
        super().__init__(422, "ambiguous_id", detail)
        self.choices = [f"/{kind}/{whole}" for whole in ids]


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI entries of a route's problems."""
    content = {MEDIA_TYPE: {"schema": ProblemBody.model_json_schema()}}
    return {s: {"description": HTTPStatus(s).phrase, "content": content} for s in statuses}


def handle_errors(app: FastAPI, show: Callable[[Request, Problem], Response]) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return show(request, problem_of(request, error))

    for kind in (HTTPException, RequestValidationError, InputError, QueueFull, Exception):
        app.add_exception_handler(kind, handle)


def problem_of(request: Request, error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case StoreError():
            return _store_problem(error)
        case InUse():
            return Problem(409, error.code, str(error))
        case InputError():
            return Problem(422, error.code, str(error), place=error.place)
        case QueueFull(more=more, most=most):
            advice = "send fewer runs at a time" if more > most else "try again later"
            limit = f"{most} runs (TILEWRIGHT_MAX_QUEUED_RUNS)"
            detail = f"with {more} more, the queue would be past its limit of {limit}; {advice}"
            return Problem(429, "queue_full", detail, {"Retry-After": "10"})
        case RequestValidationError():
            return _invalid(error)
        case HTTPException(status_code=400):
            return _unparsed(error.__cause__)
        case HTTPException():
            detail = f"there is no {request.method} {request.url.path}; see /openapi.json"
            code = _ROUTING_CODES.get(error.status_code, "bad_request")
            return Problem(error.status_code, code, detail, error.headers)
    return Problem(500, "internal_error", "the service met a bug; its log has the details")


def _store_problem(error: StoreError) -> Problem:
    log.error("%s", error.cause)  # it names a file or a host, which callers need not know
    if error.code == PAST_LIMIT:
        cause = "this would take the service's store past its size limit"
        remedy = (
            "Delete runs, batches or blobs, or raise TILEWRIGHT_MAX_STORE_BYTES on the service."
        )
        return Problem(507, error.code, f"{cause}\n{remedy}")
    if error.code == DAMAGED:
        return Problem(503, error.code, f"what this needs is damaged in the store\n{error.remedy}")
    detail = "the database cannot be used; try again later"
    if error.code == FULL:
        detail = "the service's disk is full; delete runs or batches, or free some space on it"
    return Problem(503, error.code, detail, {"Retry-After": "5"})


def _invalid(error: RequestValidationError) -> Problem:
    if isinstance(error.body, bytes):
        detail = "send the body as JSON, with the header Content-Type: application/json"
        return Problem(415, "unsupported_media_type", detail)
    if error.errors()[0]["type"] == "json_invalid":
        return _unparsed(error.__cause__)
    return Problem(422, "invalid_request", "; ".join(map(_fault, error.errors()[:5])))


def _fault(fault: Mapping[str, Any]) -> str:
    field = ".".join(map(str, fault["loc"][1:] or fault["loc"]))
    message = _IN_JSON_TERMS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    return f"{field[:100]}: {message}"


def _unparsed(cause: BaseException | None) -> Problem:
    too_deep = "it is past the limit on nesting (TILEWRIGHT_MAX_NESTING)"
    reason = too_deep if isinstance(cause, RecursionError) else cause
    return Problem(422, "invalid_json", f"the body cannot be read as JSON: {reason}")
