"""Turns a request into a run of a service, and the run into a kernel or a plan."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType

from tilewright.api.client.http import Channel
from tilewright.api.client.runs import Run, artifact, files_of
from tilewright.api.live_function import own_text
from tilewright.api.request import Request, is_model
from tilewright.hardware.target_file import is_target_file
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy.entry import function_to_name
from tilewright.program.frontends.source_text import decode, read_bytes
from tilewright.program.json_graph import Json, dump_program
from tilewright.server.settings import read_settings
from tilewright.server.store.outcomes import WINNER
from tilewright.synthesis.driver.compile import Compiled, Job, kernel_file
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.results.winner import Winner


@dataclass(frozen=True)
class _RemoteCompiled(Compiled):
    """Most callers want no proof files, so they are fetched when asked for."""

    fetch: Callable[[], dict[str, bytes]] = field(kw_only=True, repr=False)

    @property
    def files(self) -> dict[str, bytes]:
        return self.fetch()


def fetched(channel: Channel, run: Run, job: Job) -> Compiled:
    names = WINNER, kernel_file(job.target)
    winner, source = (artifact(channel, run["id"], name).decode() for name in names)
    fetch = partial(files_of, channel, run)
    found = Winner.from_json(winner)
    if found.source.dims and job.policy.strategy == "cached":
        job = job.answered_by(found.source)
    return _RemoteCompiled(job, found, run["report"], lambda: source, fetch=fetch)


def run_fields(target: object, policy: Policy, cache: bool) -> Json:
    return {"target": named_target(target), "policy": policy.to_json(), "cache": cache}


def named_target(target: object) -> str:
    if not isinstance(target, str) or is_target_file(target):
        cause = f"a service cannot use the target file {target}"
        raise InputError("unknown_target", cause, "Name a target that is installed on it.")
    return target


def subject_fields(request: Request, uploaded: Callable[[Path, str | None], Json]) -> Json:
    """`uploaded` is as `model_fields`. The service derives the gradients."""
    grad: Json = {"grad": list(request.grad)} if request.grad else {}
    if not is_model(request.source):
        return {"graph": dump_program(request.program()), **origin_fields(request), **grad}
    sizes = {"dims": request.dims, "inputs": request.inputs, "spare_dims": request.spare_dims}
    return uploaded(request.file, request.function) | sizes | grad


def origin_fields(request: Request) -> Json:
    """The text and sizes that go with a graph, so that the dashboard can run it again."""
    source, function, limits = request.source, request.function, read_settings().limits
    origin: Json = {"dims": request.dims, "inputs": request.inputs, "grad": list(request.grad)}
    with suppress(InputError):  # the graph is all that the run needs
        text, file = None, ""
        if isinstance(source, FunctionType):
            text = own_text(source, request.dims, request.inputs, limits)
            function = source.__code__.co_name
        elif isinstance(source, str | os.PathLike) and _has_source(Path(source)):
            file = os.fspath(source)
            text = decode(read_bytes(file, limits), file, limits, python=True)
        if text:
            origin |= {"source": text, "function": function_to_name(text, file, function, limits)}
    origin = {name: value for name, value in origin.items() if value}
    return {"origin": origin} if origin else {}


def _has_source(path: Path) -> bool:
    """A graph is sent anyway, and a pipe cannot be read twice."""
    return path.suffix.lower() != ".json" and path.is_file()
