"""Bodies that carry files. They wait on disk, never in memory, until they are stored as blobs."""

from __future__ import annotations

import json
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tilewright.server.store import blobs
from tilewright.server.web.guards import allow_upload
from tilewright.server.web.problems import Problem
from tilewright.server.web.schemas import RunRequest
from tilewright.server.web.service import Service
from tilewright.server.web.submission import target_and_policy

FORM = "multipart/form-data"
_JSON_FIELDS = ("dims", "inputs", "spare_dims", "policy", "cache")
_MOST_FILES, _MOST_FIELDS = 64, 32  # each file holds a descriptor, and up to 1 MiB of memory
_ANY_DIGEST = "0" * 64
FILE_SCHEMA = {"type": "string", "format": "binary"}
_JSON_TEXT = {"type": "string", "contentMediaType": "application/json"}
FORM_SCHEMA = {
    "type": "object",
    "required": ["model"],
    "properties": {
        "model": FILE_SCHEMA,
        "external_data": {"type": "array", "items": FILE_SCHEMA},
        "filename": {"type": "string"},
        "target": {"type": "string"},
        **dict.fromkeys(_JSON_FIELDS, _JSON_TEXT),
    },
}


def is_form(headers: Headers) -> bool:
    return headers.get("content-type", "").partition(";")[0].strip().lower() == FORM


@asynccontextmanager
async def form_of(
    request: Request, service: Service, large: bool = True
) -> AsyncIterator[FormData]:
    """Unless it may be `large`, it has the limit of any other body."""
    most = {"max_files": _MOST_FILES, "max_fields": _MOST_FIELDS}
    async with _receiving(request, service, large):
        try:
            form = await request.form(**most, max_part_size=service.settings.max_source_bytes)
        except HTTPException as error:
            if isinstance(error, Problem):
                raise
            raise _malformed(f"the form cannot be read: {error.detail}") from None
    try:
        yield form
    finally:
        await form.close()


@asynccontextmanager
async def file_of(request: Request, service: Service) -> AsyncIterator[IO[bytes]]:
    """The body, or the one file in it if it is a form."""
    if is_form(request.headers):
        async with form_of(request, service) as form:
            match form.multi_items():
                case [(_, UploadFile() as part)]:
                    yield part.file
                case _:
                    raise _malformed("the form must hold one file, and nothing else")
        return
    async with _receiving(request, service):
        with tempfile.TemporaryFile() as file:
            async for piece in request.stream():
                await run_in_threadpool(file.write, piece)
            yield file


def chosen(form: FormData, field: str) -> list[UploadFile]:
    """For a field with no file, a browser sends one without a name."""
    return [file for file in form.getlist(field) if isinstance(file, UploadFile) and file.filename]


def model_request(form: FormData, service: Service) -> RunRequest:
    """Stores the form's files, but only once its fields have been found good."""
    model, data = _files(form)
    fields: dict[str, Any] = {"filename": model.filename} if model.filename else {}
    for name, value in form.multi_items():
        if name not in ("model", "external_data"):
            fields[name] = _field(name, value)
    fields |= {"model": _ANY_DIGEST, "external_data": dict.fromkeys(data, _ANY_DIGEST)}
    try:
        request = RunRequest.model_validate(fields)
    except ValidationError as error:
        faults = [fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None
    target_and_policy(request, service.settings)
    stored = {name: service.upload(part.file) for name, part in data.items()}
    return request.model_copy(update={"model": service.upload(model.file), "external_data": stored})


def _files(form: FormData) -> tuple[UploadFile, dict[str, UploadFile]]:
    models, data = form.getlist("model"), dict[str, UploadFile]()
    if len(models) != 1 or isinstance(models[0], str):
        raise _malformed("the form must hold one file as `model`, as from curl -F model=@FILE")
    for part in form.getlist("external_data"):
        if not part or (isinstance(part, UploadFile) and not (part.filename or part.size)):
            continue  # what a browser sends when no file is chosen
        if isinstance(part, str) or not part.filename or part.filename in data:
            raise _malformed("each `external_data` must be a file, with a name of its own")
        data[part.filename] = part
    return models[0], data


def _field(name: str, value: str | UploadFile) -> Any:
    if not isinstance(value, str):
        raise _malformed(f"{name[:100]!r} is a file, but only `model` and `external_data` may be")
    try:
        return json.loads(value) if name in _JSON_FIELDS else value
    except (ValueError, RecursionError) as error:
        raise Problem(422, "invalid_json", f"`{name}` cannot be read as JSON: {error}") from None


@asynccontextmanager
async def _receiving(request: Request, service: Service, large: bool = True) -> AsyncIterator[None]:
    if large:
        allow_upload(request.scope, service.settings.max_upload_bytes)
    try:
        with blobs.spooling():
            yield
    except ClientDisconnect:
        raise _malformed("the upload was broken off") from None


def _malformed(detail: str) -> Problem:
    return Problem(422, "invalid_request", detail)
