"""The form that starts a run, from a text, an uploaded program or a model."""

from __future__ import annotations

import io
import json
import re
import secrets
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from typing import get_args

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from pydantic import TypeAdapter
from starlette.datastructures import FormData

from tilewright.hardware.target_file import INSTALLED
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.models import format_of
from tilewright.program.frontends.numpy.locating import place_of
from tilewright.program.frontends.source_text import decode
from tilewright.server.dashboard.form.draft import Draft, Uploads, examples
from tilewright.server.dashboard.form.rerun import can_run_again, draft_like
from tilewright.server.dashboard.pages.visitors import remember_theme
from tilewright.server.dashboard.rendering import page, page_router
from tilewright.server.dashboard.wording import for_the_form
from tilewright.server.settings import Settings
from tilewright.server.store import blobs
from tilewright.server.store.turns import QueueFull
from tilewright.server.web import uploads
from tilewright.server.web.guards import NEW_RUN
from tilewright.server.web.problems import Problem, problem_of
from tilewright.server.web.schemas import DIGEST, RunRequest
from tilewright.server.web.service import Service, Serving
from tilewright.server.web.submission import Submitted, job_of, request_digest
from tilewright.synthesis.legalize.support import first_lacking
from tilewright.synthesis.policy import Strategy

_LONG_TEXT = 1 << 17  # characters; such a program waits its turn to be read, as a model does
_REFUSALS = InputError, Problem, QueueFull
_OTHER_BUTTONS = "example", "restore", "theme", "resume"  # they submit the form, but start no run
_GONE = "That form is no longer stored, so this is a new one."
router = page_router()
_MOST_SOURCES = 16  # two texts, in which JSON spells a character with up to six


@dataclass(frozen=True)
class Refusal:
    status: int
    cause: str
    remedy: str = ""
    place: Place | None = None


@dataclass(frozen=True)
class Form:
    """One that came back without a run is kept as a blob, so that it has a URL: a page that a POST
    drew could not be reloaded, or returned to with Back."""

    draft: Draft
    refusal: Refusal | None = None
    note: str = ""


_FORM = TypeAdapter(Form)


def _save(form: Form, service: Service) -> str:
    return service.upload(io.BytesIO(json.dumps(asdict(form)).encode()))


def _load(address: str, service: Service) -> Form | None:
    if not re.fullmatch(DIGEST, address):
        return None
    size = blobs.size(service.database, address)
    if size is None or size > _MOST_SOURCES * service.settings.max_source_bytes:
        return None
    try:
        return _FORM.validate_python(json.loads(blobs.get(service.database, address)))
    except (ValueError, RecursionError):  # some other blob, or a damaged one
        return None


@router.get(NEW_RUN)
def show_form(
    request: Request, service: Serving, example: str = "", like: str = "", form: str = ""
) -> Response:
    if form:
        return _shown(request, _load(form, service) or Form(Draft(), note=_GONE))
    if like:
        if not can_run_again(run := service.find(like)):
            raise Problem(404, "not_found", "that run has no program to start from")
        draft, note = draft_like(run, service.database)
        return _shown(request, Form(draft, note=note))
    return _shown(request, Form(Draft(_example(example) if example else "")))


@router.post(NEW_RUN)
async def take_form(request: Request, service: Serving) -> Response:
    async with uploads.form_of(request, service) as form:
        draft, refusal = Draft.of_form(form), None
        try:
            draft = await run_in_threadpool(_with_data, draft, form, service)
            draft = await run_in_threadpool(_with_file, draft, form, service)
            if not any(button in form for button in _OTHER_BUTTONS):
                return await _to_run(draft, str(form.get("nonce", "")), service)
            draft = _edited(draft, form)
        except _REFUSALS as error:
            refusal = _refusal(request, error)
        kept = Form(draft, refusal, _lost_files(form))
        reply = await run_in_threadpool(_back_to, request, kept, service)
        if "theme" in form:
            remember_theme(request, reply, str(form["theme"]))
        return reply


def _shown(request: Request, form: Form) -> Response:
    choices = {"targets": INSTALLED, "strategies": get_args(Strategy)}
    status = form.refusal.status if form.refusal else 200
    values = {**vars(form), **choices, "examples": examples(), "nonce": secrets.token_hex(16)}
    return page(request, "new", status, **values)


def _back_to(request: Request, form: Form, service: Service) -> Response:
    with suppress(*_REFUSALS):  # a store that is full or away must not cost the text
        return RedirectResponse(f"{NEW_RUN}?form={_save(form, service)}", 303)
    return _shown(request, form)


def _refusal(request: Request, error: Exception) -> Refusal:
    problem = problem_of(request, error)
    if isinstance(error, InputError) and problem.status_code == 422:
        return Refusal(422, error.cause, for_the_form(error.remedy, error.cause), error.place)
    return Refusal(problem.status_code, problem.detail)


def _lost_files(form: FormData) -> str:
    """The sign-in page carries a form's text, but can only name its files."""
    lost = form.get("resume")
    return (
        f"Choose {lost} again: no file is taken from a visitor who is signed out." if lost else ""
    )


def _example(name: str) -> str:
    if name not in examples():
        raise Problem(404, "not_found", f"there is no example {name[:100]!r}")
    return examples()[name].source


def _edited(draft: Draft, form: FormData) -> Draft:
    if "example" in form:
        return draft.with_text(_example(str(form["example"])))
    return draft.with_text(draft.earlier) if "restore" in form else draft


def _with_data(draft: Draft, form: FormData, service: Service) -> Draft:
    chosen = uploads.chosen(form, "external_data")
    data = {str(file.filename): service.upload(file.file) for file in chosen}
    held = replace(draft.held, external_data={**draft.held.external_data, **data})
    return replace(draft, uploads=held.to_json())


def _with_file(draft: Draft, form: FormData, service: Service) -> Draft:
    """A model is stored, and a program takes the place of the text."""
    if (file := next(iter(uploads.chosen(form, "file")), None)) is None:
        return draft
    name, limits = str(file.filename), service.settings.limits
    if format_of(name) is None:
        return draft.with_text(decode(file.file.read(limits.source_bytes + 1), name, limits))
    data = draft.held.external_data
    if draft.held.model and draft.held.filename != name:  # the other model's data goes with it
        new = {part.filename for part in uploads.chosen(form, "external_data")}
        data = {part: address for part, address in data.items() if part in new}
    held = Uploads(service.upload(file.file), name, data)
    return replace(draft, uploads=held.to_json(), use_model=True)


async def _to_run(draft: Draft, nonce: str, service: Service) -> Response:
    is_slow = draft.is_model or len(draft.source) > _LONG_TEXT
    async with service.slow_readers if is_slow else nullcontext():
        submitted = await run_in_threadpool(_start, draft, nonce, service)
    return RedirectResponse(f"/runs/{submitted.run.id}", 303)


def _start(draft: Draft, nonce: str, service: Service) -> Submitted:
    """Each showing of the form has its own nonce, so only a repeated click repeats the key."""
    asked = draft.request(service.settings.limits)
    key = f"form {nonce!a} {request_digest(asked, service.settings.limits)}"
    if not asked.model:
        _require_supported(asked, service.settings)
    return service.submit(asked, key if nonce else None)


def _require_supported(asked: RunRequest, settings: Settings) -> None:
    """A worker would find the same, but it has only the graph and so cannot name the line."""
    job = job_of(asked, settings)
    if not job.needs_plan and (lacking := first_lacking(job.program.graph, job.target)):
        node, error = lacking
        given = asked.function, asked.dims, asked.inputs, settings.limits
        place = place_of(node, asked.source, *given) if asked.source else None
        raise error.at(place) if place else error
