"""Plans the segments of a graph, with the searches done here or by a service."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from tilewright.api.client import answer_of
from tilewright.api.client_http import PATIENCE, Channel
from tilewright.api.models import local_searchers
from tilewright.hardware.native.provenance import target_here
from tilewright.program.errors import InputError
from tilewright.program.graph import Program
from tilewright.program.model import Model
from tilewright.server.job import Job
from tilewright.server.models.job import ModelAnswer, run_model_job
from tilewright.server.models.searchers import Outcome, Refused, Searchers
from tilewright.server.settings import read_settings
from tilewright.synthesis.plans.storage import check_kernels
from tilewright.synthesis.policy import NoProvedKernel, Policy
from tilewright.torch_backend.options import Options


def planned(models: Sequence[Model], options: Options, reported: bool) -> list[ModelAnswer]:
    """Whole calls are timed only for a report, and only of kernels that were made for here."""
    if not models:
        return []
    with _searchers(options) as searchers:
        timed = reported and options.server is None
        answers = [run_model_job(m, options.policy, searchers, time_call=timed) for m in models]
        if not (isinstance(searchers, _RemoteSearchers) and searchers.machine):
            return answers
        target = target_here(searchers.machine, options.policy.threads)
    for answer in answers:
        check_kernels(answer.plan, target)
    return [replace(answer, target=target) for answer in answers]


@contextmanager
def _searchers(options: Options) -> Iterator[Searchers]:
    if options.server is None:
        threads = options.policy.threads
        with local_searchers(options.target, options.cache, threads=threads) as searchers:
            yield searchers
        return
    channel = Channel(options.server, None, PATIENCE)
    with closing(channel), _RemoteSearchers(channel, options) as searchers:
        yield searchers


class _RemoteSearchers(Searchers):
    """Each distinct region is one run of the service. No weight is sent."""

    def __init__(self, channel: Channel, options: Options) -> None:
        super().__init__(options.target, None, read_settings(), threads=options.policy.threads)
        self._channel, self._cache = channel, options.cache
        self.machine: Mapping[str, Any] | None = None  # of those used, the narrowest in vectors

    def ask(self, program: Program, policy: Policy) -> Future[Outcome]:
        future, job = Future[Outcome](), Job(program, self.target, policy)
        try:
            future.set_result(answer := answer_of(self._channel, job, self._cache))
            machines = filter(None, (self.machine, answer.report.get("machine")))
            self.machine = min(machines, key=lambda machine: machine["lanes"], default=None)
        except NoProvedKernel as error:
            future.set_result(Refused("no_proved_kernel", str(error)))
        except InputError as error:
            if error.code == "unknown_target":
                raise
            future.set_result(Refused(error.code, error.cause))
        return future
