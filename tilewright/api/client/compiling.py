"""Has a service optimize one program or model."""

from __future__ import annotations

from functools import partial

from tilewright.api.client.http import Channel, ServiceError
from tilewright.api.client.models import RemotePlan, model_fields
from tilewright.api.client.pool import planned_remotely
from tilewright.api.client.remote import fetched, origin_fields, run_fields, subject_fields
from tilewright.api.client.runs import succeeded
from tilewright.api.request import Request
from tilewright.api.result import Planned
from tilewright.program.json_graph import dump_program
from tilewright.synthesis.context.statistics import Listener
from tilewright.synthesis.driver.compile import Compiled, Job


def compile_remotely(
    channel: Channel, request: Request, job: Job | None, progress: Listener | None = None
) -> Compiled | Planned:
    """`job` is the request's, and None for a model. One that can be uploaded is not read here."""
    shared = run_fields(request.target, request.policy, request.cache)
    if job:  # its graph has the gradients already
        body = {"graph": dump_program(job.program), **origin_fields(request), **shared}
        run = succeeded(channel, body, progress)
        return RemotePlan(channel, run) if job.needs_plan else fetched(channel, run, job)

    if not request.can_be_uploaded:
        options = shared["target"], request.policy, request.cache
        return planned_remotely(channel, [request.model()], *options)[0]

    def planned() -> RemotePlan:
        body = subject_fields(request, partial(model_fields, channel)) | shared
        return RemotePlan(channel, succeeded(channel, body, progress))

    try:
        return planned()
    except ServiceError as error:
        if error.code != "store_damaged":
            raise
    return planned()  # the service has disowned its copy of a file, so this time it is sent
