"""Plans the segments of a graph, with the searches done here or by a service."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from tilewright.api.client.http import Channel
from tilewright.api.client.pool import planned_remotely
from tilewright.api.models import local_pool
from tilewright.program.ir.model import Model
from tilewright.synthesis.driver.compile_model import CompiledModel, run_model_job
from tilewright.torch_backend.options import Options


def planned(models: Sequence[Model], options: Options, reported: bool) -> list[CompiledModel]:
    """Whole calls are timed only for a report, and only of kernels that were made for here."""
    if not models:
        return []
    policy = options.policy
    if options.server is not None:
        with closing(Channel(options.server)) as channel:
            return planned_remotely(channel, models, options.target, policy, options.cache)
    with local_pool(options.target, options.cache, threads=policy.threads) as pool:
        return [run_model_job(model, policy, pool, time_call=reported) for model in models]
