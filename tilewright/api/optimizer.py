"""`tilewright.optimize`: check a request, then do its job in this process."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

from tilewright.api.request import Request, Source, is_model
from tilewright.api.result import Result
from tilewright.program.ir.model import Model
from tilewright.program.ir.ranges import Given
from tilewright.server.settings import read_settings
from tilewright.synthesis.context.statistics import Listener
from tilewright.synthesis.driver.compile import Compiled, Job, covering, run_job
from tilewright.synthesis.policy import Policy, Strategy

if TYPE_CHECKING:
    from tilewright.synthesis.driver.compile_model import CompiledModel


def optimize(
    function_or_path: Source,
    *,
    target: str | os.PathLike[str] = "trn1",
    dims: Given | None = None,
    inputs: Mapping[str, str] | None = None,
    function: str | None = None,
    grad: str | Sequence[str] = (),
    strategy: Strategy = "profile",
    budget: float | None = None,
    reproducible: bool = False,
    workspace_limit: int | None = None,
    const: Sequence[str] = (),
    inplace: Sequence[str] = (),
    reuse_shapes: bool = False,
    tune_baseline: bool = False,
    threads: int | None = None,
    cache: bool = True,
) -> Result:
    """Find the fastest kernel that is proved equal to a NumPy program.

    Args:
        function_or_path: A function; the path of a `.py` file, a `.json` graph, or an `.onnx`,
            `.pt2` or `.mlir` model; or a `ModelProto`, an `ExportedProgram` or a lowered JAX
            function. For a model, or a program with steps that the target leaves to the host, the
            result is a plan of such kernels.
        target: The name of an installed target, or the path of a target file.
        dims: Sizes that override the module's, such as `{"M": 512}`. A range such as "1:4096", or
            "1:512:4096" with the usual size in the middle, is left to the arrays of each call.
        inputs: Types that override the annotations, such as `{"x": "bf16[512, 2048]"}`.
        function: Which function of the file to read, if it has several.
        grad: The arguments by which to differentiate the first result, or the sum of its elements.
            Their gradients follow the program's own results.
        strategy: "profile" searches; "heuristic" takes the estimate's first choice; "cached" takes
            the cached winner, or else the heuristic's, and writes nothing. All three prove it.
        budget: Seconds of search, after which the best kernel so far is returned. If not given, 60
            for a program and 600 for a model.
        reproducible: Count candidates and solver steps, not seconds, for the same kernel each time.
        workspace_limit: The most bytes of scratch memory outside the chip.
        const: The arguments that are weights. Work on them alone moves to a `prepare` kernel.
        inplace: Arguments that the function assigns to and returns. A call updates their arrays.
        reuse_shapes: Adapt and prove again the winner of the nearest cached shape, if there is one.
        tune_baseline: Tune and prove the baseline in full, even where it cannot win.
        threads: How many a `cpu` kernel uses. If not given, one for each core.
        cache: Whether to use, and add to, what was learned before.

    Raises:
        InputError: The request cannot be used. The message says where, why and what to do.
        NoProvedKernel: No kernel for the program could be proved.
        SolverDied: Z3 does not start, or is killed again and again.
    """
    arguments = locals()
    policy = Policy.of({option.name: arguments[option.name] for option in fields(Policy)})
    given = function_or_path, dims or {}, inputs or {}, function
    request = Request(*given, grad, target, policy, cache)
    if is_model(function_or_path):
        return Result(do_plan(request, request.model()))
    job = request.job()
    compiled = do_plan(request, job) if job.needs_plan else do_job(job, cache)
    return Result(compiled, job.program.returns_tuple)


def do_job(job: Job, cache: bool, progress: Listener | None = None) -> Compiled:
    if not cache:
        return run_job(job, None, progress)
    from tilewright.server.store.cache.sql import opened_cache  # SQLAlchemy is slow to load
    from tilewright.server.store.database import exists

    if job.policy.strategy == "cached" and not exists(read_settings()):
        return run_job(job, None, progress)  # it writes nothing, not even an empty database
    with opened_cache(read_settings()) as opened:
        return run_job(covering(job, opened), opened, progress)


def do_plan(
    request: Request, subject: Model | Job, progress: Listener | None = None
) -> CompiledModel:
    """For the request's model, or for its job if that `needs_plan`."""
    from tilewright.api.models import local_pool  # most programs need neither
    from tilewright.synthesis.driver.compile_model import run_as_plan, run_model_job

    policy = request.policy
    with local_pool(os.fspath(request.target), request.cache, threads=policy.threads) as pool:
        if isinstance(subject, Job):
            return run_as_plan(subject, pool, progress)
        return run_model_job(subject, policy, pool, progress)
