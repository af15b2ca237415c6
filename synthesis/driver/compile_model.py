"""Compiles a model to a plan, for the command line, the Python API and the workers alike."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.analysis.exactness import exact_model
from tilewright.program.builders.updates import with_safe_overwrites
from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Program
from tilewright.program.ir.model import Model, as_model
from tilewright.program.ir.ranges import resolved, usual_sizes
from tilewright.program.ir.sizes import guessing
from tilewright.synthesis.context.statistics import Listener
from tilewright.synthesis.driver.budgeting import ModelSearch
from tilewright.synthesis.driver.call_timing import call_of
from tilewright.synthesis.driver.compile import PROOFS, REPORT, Job
from tilewright.synthesis.driver.device_files import model_files
from tilewright.synthesis.driver.model_report import (
    across_the_range,
    file_of_kernel,
    model_report,
    with_call,
)
from tilewright.synthesis.driver.pool import SearchPool
from tilewright.synthesis.plans.assembly import assemble, kernel_names
from tilewright.synthesis.plans.placement import Placement
from tilewright.synthesis.plans.plan import Plan, kernel_source
from tilewright.synthesis.plans.regions import recomposes
from tilewright.synthesis.plans.storage import dump_plan
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.results import sweep
from tilewright.synthesis.results.certificate import CERTIFICATE, dump_certificate
from tilewright.synthesis.results.measured import plan_as_measured
from tilewright.synthesis.results.winner import Winner

TRACES = "traces"


@dataclass(frozen=True)
class CompiledModel:
    plan: Plan
    target: Target
    report: dict[str, Any]
    winners: Mapping[str, Winner]  # by the name of a kernel

    @property
    def sources(self) -> dict[str, str]:
        """The text of each kernel, by its name."""
        return {n: kernel_source(self.plan, n, w, self.target) for n, w in self.winners.items()}

    @property
    def source(self) -> str:
        return "\n\n".join(self.sources.values())

    @property
    def files(self) -> dict[str, bytes]:
        """Asking for them prepares the weights."""
        texts = {REPORT: json.dumps(self.report, indent=2) + "\n"}
        texts |= {file_of_kernel(name, self.target): text for name, text in self.sources.items()}
        regions = []
        for name, winner in self.winners.items():
            texts[f"{TRACES}/{name}.json"] = winner.trace
            texts |= {f"{PROOFS}/{name}/{file}": text for file, text in winner.proofs.items()}
            arguments = tuple(f"x{n}" for n in range(len(winner.source.inputs)))
            region = Program(name, arguments, winner.source)
            texts[f"{PROOFS}/{name}/{CERTIFICATE}"] = dump_certificate(winner, region, self.target)
            regions.append((winner, region))
        texts |= model_files(regions, self.target)
        encoded = {name: text.encode() for name, text in texts.items()}
        return encoded | dump_plan(self.plan, self.report)


def run_model_job(
    model: Model,
    policy: Policy,
    pool: SearchPool,
    progress: Listener | None = None,
    time_call: bool = True,
) -> CompiledModel:
    """`pool` has the target and the cache. Models that share it share their kernels.

    Without `time_call`, a measured plan has only the times of its kernels."""
    check_policy(policy)
    backend_of(pool.target).provenance()  # without a compiler, all would be left to NumPy
    inplace = model.program.graph.inplace
    model = exact_model(with_safe_overwrites(model))
    with guessing():
        placement = Placement(model.program.graph, len(model.inputs), pool.target)
        search = ModelSearch(model, placement, policy, pool, progress)
        search.run()
    if not recomposes(search.regions, placement):
        raise RuntimeError("the regions do not add up to the model")
    names = kernel_names(search.regions, model)
    winners = {key: search.kernels[key].winner for key in names}
    plan = replace(assemble(model, placement, search.regions, winners), inplace=inplace)
    with guessing():
        report = resolved(model_report(model, plan, search, names), usual_sizes(plan.dims))
    report = plan_as_measured(report)
    points, call = sweep.points(model.program.graph) if plan.dims else [], {}
    if time_call and pool.target.timing == "measured" and not backend_of(pool.target).has_device:
        report = with_call(report, call := call_of(plan, search, points))
    if plan.dims:
        report["sizes"] = across_the_range(search, plan, points, call)
    return CompiledModel(plan, pool.target, report, {names[k]: w for k, w in winners.items()})


def run_as_plan(job: Job, pool: SearchPool, progress: Listener | None = None) -> CompiledModel:
    """For a program that `needs_plan`. It keeps a program's budget."""
    policy = replace(job.policy, budget=job.policy.program_budget, inplace=())
    return run_model_job(as_model(job.program), policy, pool, progress)


def check_policy(policy: Policy) -> None:
    if policy.const:
        cause = "`const` is for programs: a model's weights are its initializers"
        raise InputError("bad_argument", cause, "Leave it out. They are always prepared once.")
    if policy.inplace:
        cause = "`inplace` is for programs: a model assigns to none of its inputs"
        raise InputError("bad_argument", cause, "Leave it out.")
