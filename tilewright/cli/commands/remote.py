"""What `optimize --server` does. A program is read here, so errors name its file."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.api.client.client import answer_of, named_target, plan_of, plan_of_job, run_fields
from tilewright.api.client.http import Channel
from tilewright.api.client.origins import origin_of
from tilewright.api.model_kinds import is_model
from tilewright.cli.commands import optimize as commands
from tilewright.cli.output.progress import watching
from tilewright.cli.output.terminal import print_page
from tilewright.cli.request import Request
from tilewright.hardware.backend import load_target
from tilewright.synthesis.driver.compile import Compiled, Job

if TYPE_CHECKING:
    from tilewright.api.model_result import Planned


def optimize(request: Request, out: Path | None, url: str) -> None:
    named_target(request.target)
    with closing(Channel(url, on_submit=print_page)) as channel:
        (_model if is_model(request.file) else _program)(channel, request, out)


def _program(channel: Channel, request: Request, out: Path | None) -> None:
    def origin() -> dict[str, object]:
        return origin_of(request.file, request.dims, request.types, request.function, request.grad)

    def answer(job: Job) -> Compiled:
        with watching(job) as progress:
            return answer_of(channel, job, request.cache, progress, origin())

    def plan(job: Job) -> Planned:
        with watching(job.target.timing) as progress:
            return plan_of_job(channel, job, request.cache, progress, origin())

    commands.optimize(request, out, answer, plan)


def _model(channel: Channel, request: Request, out: Path | None) -> None:
    from tilewright.cli.commands import models  # a program needs none of it

    out = models.folder_for(request, out)
    shared = run_fields(request.target, request.policy, request.cache, request.grad)
    given = request.file, request.dims, request.types, request.function
    with watching(load_target(request.target).timing) as progress:
        planned = plan_of(channel, *given, shared, progress)
    models.present(planned, out, request.as_json)
