"""What `optimize` and `run` do. All that can be refused is checked before the search starts."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.api.arrays import range_warning, simulate
from tilewright.api.folder import check_folder, write_folder
from tilewright.api.optimizer import do_job, read_job
from tilewright.cli import archives
from tilewright.cli.progress import watching
from tilewright.cli.request import Request
from tilewright.cli.summary import print_summary
from tilewright.cli.terminal import print_warning
from tilewright.program.errors import InputError, Place
from tilewright.server.job import CANDIDATES, KERNEL, PROOFS, REPORT, TRACE, Answer, Job
from tilewright.server.store.database import StoreError

if TYPE_CHECKING:
    from tilewright.api.model_result import Planned


def job_of(request: Request) -> Job:
    given = request.dims, request.types, request.function
    return read_job(request.file, request.target, *given, request.policy, request.grad)


def optimize(
    request: Request,
    out: Path | None,
    remotely: Callable[[Job], Answer] | None = None,
    plan_remotely: Callable[[Job], Planned] | None = None,
) -> None:
    job, as_json = job_of(request), request.as_json
    if out is None and not as_json:
        out = Path("out", job.program.name)
    if job.needs_plan:
        from tilewright.cli.models import optimize_program  # most programs need none of it

        return optimize_program(job, request, out, plan_remotely)
    if out:
        check_folder(out)
    answer = remotely(job) if remotely else watched(job, request.file, request.cache)
    if out:
        write_folder(out, answer.files)
    if out is None or as_json:
        print(json.dumps(answer.report, indent=2))
    else:
        files = f"{out / KERNEL}, with {REPORT}, {TRACE}, {PROOFS}/ and {CANDIDATES}/"
        print_summary(answer.report, ("files", files))


def run(request: Request, inputs: Path, outputs: Path) -> None:
    job, as_json = job_of(request), request.as_json
    if job.needs_plan:
        from tilewright.cli.models import run_program

        return run_program(job, request, inputs, outputs)
    arguments = archives.read_arguments(inputs, job.program)
    archives.check_results_path(outputs, inputs)
    answer = watched(job, request.file, request.cache)
    results = simulate(job, answer.winner, arguments)
    archives.write_results(outputs, results.arrays)
    if results.out_of_range:
        print_warning(range_warning(results.out_of_range))
    if as_json:
        print(json.dumps(answer.report | {"out_of_range": results.out_of_range}, indent=2))
    else:
        saved = [f"arr_{n} {a.dtype}{list(a.shape)}" for n, a in enumerate(results.arrays)]
        print_summary(
            answer.report, ("results", f"{outputs}, from the simulator: {', '.join(saved)}")
        )


def watched(job: Job, file: Path, cache: bool) -> Answer:
    try:
        with watching(job) as progress:
            return do_job(job, cache, progress)
    except StoreError:
        raise
    except InputError as error:  # the search sees only a graph, and cannot name the file
        raise error.at(Place(str(file))) from None
