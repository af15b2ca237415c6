"""What `tilewright.optimize` returns for a model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import ArrayLike

from tilewright.api.arrays import range_warning
from tilewright.api.folder import write_folder
from tilewright.api.model_arrays import model_arguments, signature, simulate_plan
from tilewright.api.models import local_searchers, read_onnx
from tilewright.api.result import Result
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.server.job import Job
from tilewright.server.models.job import run_as_plan, run_model_job
from tilewright.synthesis.plans.plan import Plan
from tilewright.synthesis.policy import Policy


class Planned(Protocol):
    """A model's answer, from this process or from a service."""

    @property
    def plan(self) -> Plan: ...

    @property
    def target(self) -> Target: ...

    @property
    def report(self) -> dict[str, Any]: ...

    @property
    def sources(self) -> Mapping[str, str]: ...

    @property
    def files(self) -> dict[str, bytes]: ...


class ModelResult(Result):
    """A plan of proved kernels. Call it with the model's inputs, and it runs on the simulator."""

    def __init__(self, answer: Planned, returns_tuple: bool = False) -> None:
        self._planned, self._returns_tuple = answer, returns_tuple

    @property
    def report(self) -> dict[str, Any]:
        """What `report.json` holds."""
        return self._planned.report

    @property
    def source(self) -> str:
        """The text of every file in `kernels/`, one after another."""
        return "\n\n".join(self._planned.sources.values())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the plan, weights, kernels, report and proofs. Only an earlier save is replaced."""
        write_folder(Path(folder), self._planned.files)

    def __call__(self, /, *positional: ArrayLike, **named: ArrayLike) -> Any:
        """An array, or a tuple of them if the model has several outputs."""
        plan = self._planned.plan
        names = [binding.port.name for binding in plan.inputs]
        given = dict(zip(names, positional, strict=False))
        if len(given) < len(positional) or not {*named} <= {*names} - {*given}:
            cause = f"the arguments do not fit the model's inputs: {', '.join(names)}"
            raise InputError("bad_array", cause, "Give each of them once.")
        arguments = model_arguments(signature(plan), given | named)
        arrays, out_of_range = simulate_plan(plan, self._planned.target, arguments)
        if out_of_range:
            warnings.warn(range_warning(out_of_range), RuntimeWarning, stacklevel=2)
        return tuple(arrays) if self._returns_tuple or len(arrays) > 1 else arrays[0]


def optimize_model(
    path: str | os.PathLike[str],
    target: str | os.PathLike[str],
    dims: Mapping[str, int],
    inputs: Mapping[str, str],
    function: str | None,
    policy: Policy,
    cache: bool,
    grad: Sequence[str] = (),
) -> ModelResult:
    model = read_onnx(path, dims, inputs, function, grad=grad)
    with local_searchers(os.fspath(target), cache) as searchers:
        return ModelResult(run_model_job(model, policy, searchers))


def plan_program(job: Job, target: str | os.PathLike[str], cache: bool) -> ModelResult:
    with local_searchers(os.fspath(target), cache) as searchers:
        return ModelResult(run_as_plan(job, searchers), job.program.returns_tuple)
