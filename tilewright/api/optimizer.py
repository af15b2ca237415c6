"""`tilewright.optimize`: check a request, then do its job in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import fields
from numbers import Integral
from pathlib import Path

from tilewright.api.live_function import read_function
from tilewright.api.model_kinds import is_model
from tilewright.api.result import Result
from tilewright.hardware.backend import load_target
from tilewright.program.errors import InputError
from tilewright.program.files import read_file
from tilewright.program.gradients import with_gradients
from tilewright.program.ir.graph import Program
from tilewright.server.settings import read_settings
from tilewright.server.store.cache.sql import opened_cache
from tilewright.server.store.database import exists
from tilewright.synthesis.context.statistics import Listener
from tilewright.synthesis.driver.compile import Compiled, Job, run_job
from tilewright.synthesis.policy import Policy, Strategy

Source = Callable[..., object] | str | os.PathLike[str]


def optimize(
    function_or_path: Source,
    *,
    target: str | os.PathLike[str] = "trn1",
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, str] | None = None,
    function: str | None = None,
    grad: str | Sequence[str] = (),
    strategy: Strategy = "profile",
    budget: float | None = None,
    reproducible: bool = False,
    workspace_limit: int | None = None,
    const: Sequence[str] = (),
    reuse_shapes: bool = False,
    threads: int | None = None,
    cache: bool = True,
) -> Result:
    """Find the fastest kernel that is proved equal to a NumPy program.

    Args:
        function_or_path: A function, or the path of a `.py` file, a `.json` graph or an `.onnx`
            model. For a model, or a program with steps that the target leaves to the host, the
            result is a plan of such kernels.
        target: The name of an installed target, or the path of a target file.
        dims: Sizes that override the module's, such as `{"M": 512}`.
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
        reuse_shapes: Adapt and prove again the winner of the nearest cached shape, if there is one.
        threads: How many a `cpu` kernel uses. If not given, one for each core.
        cache: Whether to use, and add to, what was learned before.

    Raises:
        InputError: The request cannot be used. The message says where, why and what to do.
        NoProvedKernel: No kernel for the program could be proved.
        SolverDied: Z3 does not start, or is killed again and again.
    """
    arguments = locals()
    policy = Policy.of({option.name: arguments[option.name] for option in fields(Policy)})
    wrt = checked_names(grad)
    if isinstance(function_or_path, str | os.PathLike) and is_model(function_or_path):
        from tilewright.api.model_result import optimize_model  # programs need none of it

        sizes, types = checked_sizes(dims or {}), checked_types(inputs or {})
        return optimize_model(function_or_path, target, sizes, types, function, policy, cache, wrt)
    job = read_job(function_or_path, target, dims or {}, inputs or {}, function, policy, wrt)
    if job.needs_plan:
        from tilewright.api.model_result import plan_program

        return plan_program(job, target, cache)
    return Result(job, do_job(job, cache))


def read_job(
    source: Source,
    target: str | os.PathLike[str],
    dims: Mapping[str, int],
    inputs: Mapping[str, str],
    function: str | None,
    policy: Policy,
    grad: Sequence[str] = (),
) -> Job:
    program = with_gradients(
        read_program(source, dims, inputs, function), grad, read_settings().limits
    )
    return Job(program, load_target(os.fspath(target), policy.threads), policy)


def read_program(
    source: Source, dims: Mapping[str, int], inputs: Mapping[str, str], function: str | None
) -> Program:
    sizes, types, limits = checked_sizes(dims), checked_types(inputs), read_settings().limits
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source), function=function, dims=sizes, inputs=types, limits=limits)
    if function is not None:
        cause = "`function` chooses among those of a file, but a function was given"
        raise InputError("bad_argument", cause, "Leave `function` out.")
    return read_function(source, sizes, types, limits)


def do_job(job: Job, cache: bool, progress: Listener | None = None) -> Compiled:
    if cache and job.policy.strategy == "cached":
        cache = exists(read_settings())  # it writes nothing, not even an empty database
    with opened_cache(read_settings()) if cache else nullcontext() as opened:
        return run_job(job, opened, progress)


def checked_names(grad: object) -> tuple[str, ...]:
    names = (grad,) if isinstance(grad, str) else grad
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        cause = f"`grad` cannot be {str(grad)[:100]}"
        raise InputError("bad_argument", cause, 'Give names of arguments, as in ["w", "b"].')
    return tuple(names)


def checked_sizes(dims: Mapping[str, object]) -> dict[str, int]:
    sizes = {}
    for name, size in dims.items():
        if isinstance(size, bool) or not isinstance(size, Integral):
            raise InputError("bad_argument", f"{name} cannot be {size!r}", "Give an integer.")
        sizes[name] = int(size)
    return sizes


def checked_types(inputs: Mapping[str, object]) -> dict[str, str]:
    for name, text in inputs.items():
        if not isinstance(text, str):
            cause = f"the type of {name} must be a string, not a {type(text).__name__}"
            raise InputError("bad_argument", cause, 'Write it as in "bf16[512, 2048]".')
    return {name: str(text) for name, text in inputs.items()}
