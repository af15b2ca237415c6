"""What `tilewright.optimize` returns for a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from tilewright.api.calling import Callee
from tilewright.api.folder import write_folder
from tilewright.api.models import local_pool, read_onnx
from tilewright.api.result import Result
from tilewright.hardware.target import Target
from tilewright.synthesis.driver.compile import Job
from tilewright.synthesis.driver.compile_model import run_as_plan, run_model_job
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
    """A plan of proved kernels. Call it with the model's inputs."""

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

    @cached_property
    def _callee(self) -> Callee:
        plan = self._planned.plan
        as_tuple = self._returns_tuple or len(plan.outputs) > 1
        return Callee(plan, self._planned.target, None, as_tuple)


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
    with local_pool(os.fspath(target), cache, threads=policy.threads) as pool:
        return ModelResult(run_model_job(model, policy, pool))


def plan_program(job: Job, target: str | os.PathLike[str], cache: bool) -> ModelResult:
    with local_pool(os.fspath(target), cache, threads=job.policy.threads) as pool:
        return ModelResult(run_as_plan(job, pool), job.program.returns_tuple)
