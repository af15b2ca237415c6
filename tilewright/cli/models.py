"""What `optimize`, `run` and `explain` do with a model, a saved plan or a planned program."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.api.arrays import range_warning
from tilewright.api.folder import check_folder, write_folder
from tilewright.api.model_arrays import Signature, model_arguments, signature, simulate_plan
from tilewright.api.model_kinds import is_model
from tilewright.api.model_result import Planned
from tilewright.api.models import local_searchers, read_onnx, read_saved, target_of, with_weights
from tilewright.cli import archives
from tilewright.cli.explain import explanation, print_explanation
from tilewright.cli.model_summary import print_model_summary
from tilewright.cli.progress import watching
from tilewright.cli.request import Request
from tilewright.cli.terminal import print_warning
from tilewright.hardware.target import Target
from tilewright.program.dtypes import Array
from tilewright.program.errors import InputError, Place
from tilewright.program.model import Model, as_model, model_name
from tilewright.server.job import REPORT, Job
from tilewright.server.models.job import ModelAnswer, run_as_plan, run_model_job
from tilewright.server.models.report import KERNELS
from tilewright.synthesis.plans.plan import Plan
from tilewright.synthesis.plans.storage import PLAN, WEIGHTS, Saved

_USUAL_TARGET = "trn1"


def optimize(request: Request, out: Path | None) -> None:
    model = _model(request)
    out = folder_for(request, out)
    present(_answer(model, request), out, request.as_json)


def optimize_program(
    job: Job, request: Request, out: Path | None, remotely: Callable[[Job], Planned] | None
) -> None:
    """For a program that `needs_plan`."""
    out = folder_for(request, out)
    present(remotely(job) if remotely else _answer(job, request), out, request.as_json)


def folder_for(request: Request, out: Path | None) -> Path | None:
    """Where the model's files will go, checked before any search."""
    if out is None and not request.as_json:
        out = Path("out", model_name(str(request.file)))
    if out:
        check_folder(out, (PLAN, WEIGHTS, REPORT))
    return out


def present(answer: Planned, out: Path | None, as_json: bool) -> None:
    if out:
        write_folder(out, answer.files)
    if out is None or as_json:
        print(json.dumps(answer.report, indent=2))
    else:
        files = f"{out / PLAN}, with {WEIGHTS}, {REPORT}, {KERNELS}/ and their proofs and traces"
        print_model_summary(answer.report, ("files", files))


def run_model(request: Request, inputs: Path, outputs: Path) -> None:
    _plan_and_run(_model_for(request, inputs), request, inputs, outputs)


def run_program(job: Job, request: Request, inputs: Path, outputs: Path) -> None:
    _plan_and_run(job, request, inputs, outputs)


def _plan_and_run(subject: Model | Job, request: Request, inputs: Path, outputs: Path) -> None:
    model = as_model(subject.program) if isinstance(subject, Job) else subject
    types = (node.type for node in model.program.graph.inputs)
    arguments = _arguments(list(zip(model.inputs, types, strict=False)), inputs, outputs)
    answer = _answer(subject, request)
    _run(answer.plan, answer.target, answer.report, arguments, outputs, request.as_json)


def run_saved(request: Request, inputs: Path, outputs: Path) -> None:
    saved = _saved(request)
    given = None if request.target == _USUAL_TARGET else request.target
    target = target_of(saved, request.file, given)
    arguments = _arguments(signature(saved.plan), inputs, outputs)
    plan = with_weights(saved, request.file)
    _run(plan, target, saved.report | {"cached": True}, arguments, outputs, request.as_json)


def explain(request: Request) -> None:
    planned: ModelAnswer | Saved
    planned = _answer(_model(request), request) if is_model(request.file) else _saved(request)
    explained = explanation(planned.plan, planned.report)
    if request.as_json:
        print(json.dumps(explained, indent=2))
    else:
        print_explanation(explained)


def _model(request: Request) -> Model:
    return read_onnx(request.file, request.dims, request.types, request.function, grad=request.grad)


def _model_for(request: Request, inputs: Path) -> Model:
    """Sizes that no flag gives are those of the arrays."""
    try:
        return _model(request)
    except InputError as error:
        if error.code == "unbound_dim":
            with suppress(InputError):  # then the arrays do not settle it either
                arrays = archives.load_arrays(inputs, list(archives.load_arrays(inputs, ())))
                shapes = {name: str(list(a.shape)) for name, a in arrays.items() if a is not None}
                return _model(replace(request, types={**shapes, **request.types}))
        raise


def _saved(request: Request) -> Saved:
    if request.grad:
        cause, remedy = "a saved plan cannot be differentiated", "Give `--grad` with its model."
        raise InputError("bad_argument", cause, remedy, Place(str(request.file)))
    saved = read_saved(request.file)
    types = {port.name: tensor for port, tensor in signature(saved.plan)}
    if request.types or request.function or request.dims:
        takes = ", ".join(f"{name}: {tensor}" for name, tensor in types.items())
        print_warning(f"a plan's sizes are fixed, and this one takes {takes}")
    return saved


def _answer(subject: Model | Job, request: Request) -> ModelAnswer:
    with (
        local_searchers(request.target, request.cache) as searchers,
        watching(searchers.target.timing) as progress,
    ):
        if isinstance(subject, Job):
            return run_as_plan(subject, searchers, progress)
        return run_model_job(subject, request.policy, searchers, progress)


def _arguments(wanted: Signature, inputs: Path, outputs: Path) -> list[Array]:
    try:
        given = archives.load_arrays(inputs, [port.name for port, _ in wanted])
        arguments = model_arguments(wanted, given)
    except InputError as error:
        raise error.at(Place(str(inputs))) from None
    archives.check_results_path(outputs, inputs)
    return arguments


def _run(
    plan: Plan,
    target: Target,
    report: Mapping[str, Any],
    arguments: list[Array],
    outputs: Path,
    as_json: bool,
) -> None:
    arrays, out_of_range = simulate_plan(plan, target, arguments)
    archives.write_results(outputs, arrays)
    if out_of_range:
        print_warning(range_warning(out_of_range))
    if as_json:
        print(json.dumps({**report, "out_of_range": out_of_range}, indent=2))
        return
    named = enumerate(zip(plan.outputs, arrays, strict=True))
    saved = [f"arr_{n} ({port.name}) {a.dtype}{list(a.shape)}" for n, ((port, _), a) in named]
    print_model_summary(report, ("results", f"{outputs}, from the simulator: {', '.join(saved)}"))
