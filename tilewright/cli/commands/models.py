"""What `optimize`, `run` and `explain` do with a model, a saved plan or a planned program."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tilewright.api.arrays import Signature
from tilewright.api.folder import check_plan_folder, write_folder
from tilewright.api.model_kinds import is_model
from tilewright.api.model_result import Planned
from tilewright.api.models import local_pool, read_onnx, read_saved, target_of, with_weights
from tilewright.cli.commands import archives
from tilewright.cli.commands.archives import Archives
from tilewright.cli.commands.run import Run
from tilewright.cli.output.explain import explanation, print_explanation
from tilewright.cli.output.model_summary import print_model_summary
from tilewright.cli.output.progress import watching
from tilewright.cli.output.terminal import print_warning
from tilewright.cli.request import Request
from tilewright.program.errors import InputError, Place
from tilewright.program.ir.model import Model, as_model, model_name
from tilewright.synthesis.driver.compile import REPORT, Job
from tilewright.synthesis.driver.compile_model import CompiledModel, run_as_plan, run_model_job
from tilewright.synthesis.driver.model_report import KERNELS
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
        check_plan_folder(out)
    return out


def present(answer: Planned, out: Path | None, as_json: bool) -> None:
    if out:
        write_folder(out, answer.files)
    if out is None or as_json:
        print(json.dumps(answer.report, indent=2))
    else:
        files = f"{out / PLAN}, with {WEIGHTS}, {REPORT}, {KERNELS}/ and their proofs and traces"
        print_model_summary(answer.report, ("files", files))


def run_model(request: Request, files: Archives) -> None:
    _plan_and_run(_model_for(request, files.inputs), request, files)


def run_program(job: Job, request: Request, files: Archives) -> None:
    _plan_and_run(job, request, files)


def _plan_and_run(subject: Model | Job, request: Request, files: Archives) -> None:
    model = as_model(subject.program) if isinstance(subject, Job) else subject
    types = (node.type for node in model.program.graph.inputs)
    signature = Signature(list(zip(model.inputs, types, strict=False)))
    running = Run(signature, files, request.as_json)
    answer = _answer(subject, request)
    running.finish(answer.plan, answer.target, answer.report, print_model_summary)


def run_saved(request: Request, files: Archives) -> None:
    saved = _saved(request)
    given = None if request.target == _USUAL_TARGET else request.target
    target = target_of(saved, request.file, given, request.policy.threads)
    running = Run(Signature.of_plan(saved.plan), files, request.as_json)
    plan = with_weights(saved, request.file)
    running.finish(plan, target, saved.report | {"cached": True}, print_model_summary)


def explain(request: Request) -> None:
    planned: CompiledModel | Saved
    planned = _answer(_model(request), request) if is_model(request.file) else _saved(request)
    explained = explanation(planned.plan, planned.report)
    if request.as_json:
        print(json.dumps(explained, indent=2))
    else:
        print_explanation(explained, planned.report)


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
    types = {port.name: tensor for port, tensor in Signature.of_plan(saved.plan).ports}
    if request.types or request.function or request.dims:
        takes = ", ".join(f"{name}: {tensor}" for name, tensor in types.items())
        print_warning(f"a plan's sizes are fixed, and this one takes {takes}")
    return saved


def _answer(subject: Model | Job, request: Request) -> CompiledModel:
    with (
        local_pool(request.target, request.cache, threads=request.policy.threads) as pool,
        watching(pool.target.timing) as progress,
    ):
        if isinstance(subject, Job):
            return run_as_plan(subject, pool, progress)
        return run_model_job(subject, request.policy, pool, progress)
