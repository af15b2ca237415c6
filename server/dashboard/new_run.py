"""The form that starts a run, from a text, an uploaded program or a model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, get_args

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from tilewright.hardware.target_file import installed_targets
from tilewright.program.errors import InputError
from tilewright.program.limits import Limits
from tilewright.program.text_files import decode
from tilewright.server.dashboard.draft import Draft
from tilewright.server.dashboard.examples import examples
from tilewright.server.dashboard.rendering import page, page_router
from tilewright.server.store import runs
from tilewright.server.store.turns import QueueFull
from tilewright.server.web import uploads
from tilewright.server.web.problems import Problem, problem_of
from tilewright.server.web.schemas import RunRequest
from tilewright.server.web.service import Service, Serving
from tilewright.synthesis.policy import Strategy

_LONG_TEXT = 1 << 17  # characters; such a program waits its turn to be read, as a model does
router = page_router()


@router.get("/new")
def show_form(request: Request, service: Serving, example: str = "", like: str = "") -> Response:
    if like:
        run = service.find(like)
        if run.kind != runs.PROGRAM or not run.policy:
            raise Problem(404, "not_found", "that run has no program to start from")
        return _form(request, Draft.like(runs.order_of(service.database, run.id)))
    if example and example not in examples():
        raise Problem(404, "not_found", f"there is no example {example[:100]!r}")
    return _form(request, Draft(examples()[example].source if example else ""))


@router.post("/new")
async def start_run(request: Request, service: Serving) -> Response:
    async with uploads.form_of(request, service) as form:
        draft, file = Draft.of_form(form), next(iter(_chosen(form, "file")), None)
        try:
            if file and not str(file.filename).lower().endswith(".onnx"):
                text = await _text_of(file, service.settings.limits)
                draft, file = replace(draft, source=text), None
            asked = await run_in_threadpool(_request, draft, file, form, service)
            if file or len(draft.source) > _LONG_TEXT:
                submitted = await service.submit_model(asked)
            else:
                submitted = await run_in_threadpool(service.submit, asked)
        except (InputError, Problem, RequestValidationError, QueueFull) as error:
            problem = problem_of(request, error)
            is_ours = isinstance(error, InputError) and problem.status_code == 422
            shown = error if is_ours else InputError(problem.code, problem.detail, "")
            values = {"error": shown, "lost_file": file is not None}
            return await run_in_threadpool(_form, request, draft, problem.status_code, **values)
    return RedirectResponse(f"/runs/{submitted.run.id}", 303)


def _form(request: Request, draft: Draft, status_code: int = 200, **values: Any) -> Response:
    choices = {"targets": installed_targets(), "strategies": get_args(Strategy)}
    values = {"error": None, "examples": examples(), **choices, **values}
    return page(request, "new", status_code, draft=draft, **values)


def _chosen(form: FormData, field: str) -> list[UploadFile]:
    """For a field with no file, a browser sends one without a name."""
    return [file for file in form.getlist(field) if isinstance(file, UploadFile) and file.filename]


async def _text_of(file: UploadFile, limits: Limits) -> str:
    return decode(await file.read(limits.source_bytes + 1), str(file.filename), limits)


def _request(
    draft: Draft, model: UploadFile | None, form: FormData, service: Service
) -> RunRequest:
    fields = draft.options()
    if model:
        data = {file.filename: service.upload(file.file) for file in _chosen(form, "external_data")}
        fields |= {"model": service.upload(model.file), "filename": model.filename}
        fields["external_data"] = data
    else:
        fields |= draft.program(service.settings.limits)
    try:
        return RunRequest.model_validate(fields)
    except ValidationError as error:
        faults = [fault | {"loc": ("form", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None
