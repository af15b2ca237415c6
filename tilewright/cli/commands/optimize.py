"""What `optimize` and `run` do. All that can be refused is checked before the search starts."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.api.folder import check_kernel_folder, write_folder
from tilewright.api.optimizer import do_job, read_job
from tilewright.cli.output.progress import watching
from tilewright.cli.output.summary import print_summary
from tilewright.cli.request import Request
from tilewright.program.errors import InputError, Place
from tilewright.synthesis.driver.cache import StoreError
from tilewright.synthesis.driver.compile import (
    CANDIDATES,
    PROOFS,
    REPORT,
    TRACE,
    Compiled,
    Job,
    kernel_file,
)

if TYPE_CHECKING:
    from tilewright.api.model_result import Planned
    from tilewright.cli.commands.archives import Archives


def job_of(request: Request) -> Job:
    given = request.dims, request.types, request.function
    return read_job(request.file, request.target, *given, request.policy, request.grad)


def optimize(
    request: Request,
    out: Path | None,
    remotely: Callable[[Job], Compiled] | None = None,
    plan_remotely: Callable[[Job], Planned] | None = None,
) -> None:
    job, as_json = job_of(request), request.as_json
    if out is None and not as_json:
        out = Path("out", job.program.name)
    if job.needs_plan:
        from tilewright.cli.commands.models import optimize_program  # most programs need none of it

        return optimize_program(job, request, out, plan_remotely)
    kernel = kernel_file(job.target)
    if out:
        check_kernel_folder(out, kernel)
    answer = remotely(job) if remotely else watched(job, request.file, request.cache)
    if out:
        write_folder(out, answer.files)
    if out is None or as_json:
        print(json.dumps(answer.report, indent=2))
    else:
        files = f"{out / kernel}, with {REPORT}, {TRACE}, {PROOFS}/ and {CANDIDATES}/"
        print_summary(answer.report, ("files", files))


def run(request: Request, files: Archives) -> None:
    from tilewright.api.arrays import Signature  # `optimize` starts sooner without these
    from tilewright.api.calling import runnable
    from tilewright.cli.commands.run import Run

    job = job_of(request)
    if job.needs_plan:
        from tilewright.cli.commands.models import run_program

        return run_program(job, request, files)
    running = Run(Signature.of_program(job.program), files, request.as_json)
    answer = watched(job, request.file, request.cache)
    running.finish(*runnable(job, answer), answer.report, print_summary)


def watched(job: Job, file: Path, cache: bool) -> Compiled:
    try:
        with watching(job) as progress:
            return do_job(job, cache, progress)
    except StoreError:
        raise
    except InputError as error:  # the search sees only a graph, and cannot name the file
        raise error.at(Place(str(file))) from None
