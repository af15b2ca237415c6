"""`tilewright.optimize`: check a request, then do its job in this process."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from numbers import Integral, Real
from pathlib import Path

from tilewright.api.live_function import read_function
from tilewright.api.result import Result
from tilewright.hardware.target_file import load_target
from tilewright.program.errors import InputError
from tilewright.program.files import read_file
from tilewright.program.graph import Program
from tilewright.server.job import Answer, Job, Observer, run_job
from tilewright.server.settings import read_settings
from tilewright.server.store.database import Database
from tilewright.synthesis.policy import Policy

Source = Callable[..., object] | str | os.PathLike[str]


def optimize(
    function_or_path: Source,
    *,
    target: str | os.PathLike[str] = "trn1",
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, str] | None = None,
    function: str | None = None,
    budget: float | None = None,
    cache: bool = True,
) -> Result:
    """Find the fastest kernel that is proved equal to a NumPy program.

    Args:
        function_or_path: A function, or the path of a `.py` file or a `.json` graph.
        target: The name of an installed target, or the path of a target file.
        dims: Sizes that override the module's, such as `{"M": 512}`.
        inputs: Types that override the annotations, such as `{"x": "bf16[512, 2048]"}`.
        function: Which function of the file to read, if it has several.
        budget: Seconds of search, after which the best kernel so far is returned. 60 if not given.
        cache: Whether to use, and add to, what was learned before.

    Raises:
        InputError: The request cannot be used. The message says where, why and what to do.
        NoProvedKernel: No kernel for the program could be proved.
    """
    job = read_job(function_or_path, target, dims or {}, inputs or {}, function, budget)
    return Result(job, do_job(job, cache))


def read_job(
    source: Source,
    target: str | os.PathLike[str],
    dims: Mapping[str, int],
    inputs: Mapping[str, str],
    function: str | None,
    budget: float | None,
) -> Job:
    policy = Policy() if budget is None else Policy(budget=checked_budget(budget))
    program = read_program(source, dims, inputs, function)
    return Job(program, load_target(os.fspath(target)), policy)


def read_program(
    source: Source, dims: Mapping[str, int], inputs: Mapping[str, str], function: str | None
) -> Program:
    sizes, types, limits = _sizes(dims), _types(inputs), read_settings().limits
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source), function=function, dims=sizes, inputs=types, limits=limits)
    if function is not None:
        cause = "`function` chooses among those of a file, but a function was given"
        raise InputError("bad_argument", cause, "Leave `function` out.")
    return read_function(source, sizes, types, limits)


def do_job(job: Job, cache: bool, progress: Observer | None = None) -> Answer:
    with Database(read_settings()) if cache else nullcontext() as database:
        return run_job(job, database, progress)


def checked_budget(budget: object) -> float:
    if not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
        remedy = "Give a positive number of seconds."
        raise InputError("bad_argument", f"the budget cannot be {budget!r}", remedy)
    return float(budget)


def _sizes(dims: Mapping[str, object]) -> dict[str, int]:
    sizes = {}
    for name, size in dims.items():
        if isinstance(size, bool) or not isinstance(size, Integral):
            raise InputError("bad_argument", f"{name} cannot be {size!r}", "Give an integer.")
        sizes[name] = int(size)
    return sizes


def _types(inputs: Mapping[str, object]) -> dict[str, str]:
    for name, text in inputs.items():
        if not isinstance(text, str):
            cause = f"the type of {name} must be a string, not a {type(text).__name__}"
            raise InputError("bad_argument", cause, 'Write it as in "bf16[512, 2048]".')
    return {name: str(text) for name, text in inputs.items()}
