"""Plans models here, with the searches for their kernels done by a service."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from tilewright.api.client.http import Channel
from tilewright.api.client.remote import fetched, run_fields
from tilewright.api.client.runs import succeeded
from tilewright.hardware.backend import backend_of
from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Program
from tilewright.program.ir.model import Model
from tilewright.program.json_graph import dump_program
from tilewright.server.settings import read_settings
from tilewright.synthesis.driver.compile import Job
from tilewright.synthesis.driver.compile_model import CompiledModel, run_model_job
from tilewright.synthesis.driver.pool import Outcome, Refused, SearchPool
from tilewright.synthesis.errors import NoProvedKernel
from tilewright.synthesis.plans.storage import fitted
from tilewright.synthesis.policy import Policy


def planned_remotely(
    channel: Channel, models: Sequence[Model], name: str, policy: Policy, cache: bool
) -> list[CompiledModel]:
    """For the target of that name. No whole call is timed: the kernels were made elsewhere."""
    with _RemotePool(channel, name, cache, policy.threads) as pool:
        plans = [run_model_job(model, policy, pool, time_call=False) for model in models]
    target, threads = pool.target, policy.threads
    for report in pool.reports:  # the kernels may be from several machines
        target = backend_of(target).adopt(report, threads)
    here = backend_of(target).provenance()
    return [replace(one, target=fitted(one.plan, target, here, threads)) for one in plans]


class _RemotePool(SearchPool):
    """Each distinct region is one run of the service. No weight is sent."""

    def __init__(self, channel: Channel, target: str, cache: bool, threads: int | None) -> None:
        limits = read_settings().child_limits
        super().__init__(target, None, limits, threads=threads)
        self._channel, self._cache = channel, cache
        self.reports: list[Mapping[str, Any]] = []

    def ask(self, program: Program, policy: Policy) -> Future[Outcome]:
        future, job = Future[Outcome](), Job(program, self.target, policy)
        shared = run_fields(self.target.name, policy, self._cache)
        try:
            run = succeeded(self._channel, {"graph": dump_program(program)} | shared, None)
            if (compiled := fetched(self._channel, run, job)).job.program != program:
                return self.ask(program, replace(policy, strategy="heuristic"))  # it got a range
            future.set_result(compiled)
            self.reports.append(compiled.report)
        except NoProvedKernel as error:
            future.set_result(Refused("no_proved_kernel", str(error)))
        except InputError as error:
            if error.code == "unknown_target":
                raise
            future.set_result(Refused(error.code, error.cause))
        return future
