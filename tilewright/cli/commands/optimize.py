"""What `optimize` does. All that can be refused is checked before the search starts."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.api.folder import check_kernel_folder, check_plan_folder, scripts, write_folder
from tilewright.api.optimizer import do_job, do_plan
from tilewright.api.request import Request, is_model
from tilewright.api.result import Planned
from tilewright.cli.output.model_summary import print_model_summary
from tilewright.cli.output.progress import watching
from tilewright.cli.output.summary import print_summary
from tilewright.cli.output.terminal import print_page
from tilewright.hardware.backend import load_target
from tilewright.program.errors import InputError, Place
from tilewright.program.ir.model import Model, model_name
from tilewright.synthesis.driver.cache import StoreError
from tilewright.synthesis.driver.compile import (
    KERNELS,
    PROOFS,
    REPORT,
    TRACE,
    Compiled,
    Job,
    kernel_file,
)
from tilewright.synthesis.plans.storage import PLAN, WEIGHTS
from tilewright.synthesis.results.naming import CANDIDATES

if TYPE_CHECKING:
    from tilewright.synthesis.driver.compile_model import CompiledModel

_Work = Callable[[], Compiled | Planned]


def optimize(request: Request, out: Path | None, server: str | None, as_json: bool) -> None:
    if server is not None:
        return _on_service(request, out, server, as_json)
    if is_model(request.source):
        return _deliver(
            request, None, partial(watched_plan, request, request.model()), out, as_json
        )
    job = request.job()
    work = watched_plan if job.needs_plan else watched_job
    _deliver(request, job, lambda: work(request, job), out, as_json)


def _on_service(request: Request, out: Path | None, url: str, as_json: bool) -> None:
    """A program is read here, so errors name its file."""
    from tilewright.api.client.compiling import compile_remotely
    from tilewright.api.client.http import Channel  # a local search needs no HTTP
    from tilewright.api.client.remote import named_target

    def work() -> Compiled | Planned:
        with watching(load_target(target).timing) as progress:
            return compile_remotely(channel, request, job, progress)

    target = named_target(request.target)
    with closing(Channel(url, on_submit=print_page)) as channel:
        job = None if is_model(request.source) else request.job()
        _deliver(request, job, work, out, as_json)


def _deliver(
    request: Request, job: Job | None, work: _Work, out: Path | None, as_json: bool
) -> None:
    """There is no `job` for a model."""
    target = job.target if job else load_target(os.fspath(request.target))
    more = "".join(f", {name}" for name in scripts(target))
    kernel = kernel_file(target) if job and not job.needs_plan else None
    if out is None and not as_json:
        out = Path("out", job.program.name if job else model_name(str(request.file)))
    if out and kernel:
        check_kernel_folder(out, target)
    elif out:
        check_plan_folder(out, target)
    compiled = work()
    if out:
        write_folder(out, compiled.files)
    if out is None or as_json:
        print(json.dumps(compiled.report, indent=2))
    elif kernel:
        files = f"{out / kernel}, with {REPORT}, {TRACE}{more}, {PROOFS}/ and {CANDIDATES}/"
        print_summary(compiled.report, ("files", files))
    else:
        files = f"{out / PLAN}, with {WEIGHTS}, {REPORT}{more}, {KERNELS}/"
        files += " and their proofs and traces"
        print_model_summary(compiled.report, ("files", files))


def watched_job(request: Request, job: Job) -> Compiled:
    try:
        with watching(job.target.timing) as progress:
            return do_job(job, request.cache, progress)
    except StoreError:
        raise
    except InputError as error:  # the search sees only a graph, and cannot name the file
        raise error.at(Place(str(request.file))) from None


def watched_plan(request: Request, subject: Model | Job) -> CompiledModel:
    with watching(load_target(os.fspath(request.target)).timing) as progress:
        return do_plan(request, subject, progress)
