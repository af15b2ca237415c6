"""What a client does with any run: submitting it, following it to its end, and fetching files."""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any
from urllib.parse import quote

from tilewright.api.client.http import Channel, ServiceError, input_error
from tilewright.program.errors import InputError
from tilewright.program.json_graph import Json
from tilewright.synthesis.context.statistics import Listener, Progress
from tilewright.synthesis.errors import NoProvedKernel

Run = Json
RUNS, BATCHES, BLOBS = "/v1/runs", "/v1/batches", "/v1/blobs"
UNENDED = ("queued", "running")
PAUSE_SECONDS = 0.1  # before asking again of a service that answered early
_SUBMITTING_SECONDS = 600  # a model or a batch waits for its turn to be read
# Such a run fails through no fault of the request.
_MISHAPS = re.compile(r"(worker|solver|store)_.*|deadline_exceeded|out_of_memory|internal_error")
_FILE_NAME = re.compile(r"(\w[\w.-]*/)*\w[\w.-]*")


def path_of(name: str, route: str = RUNS) -> str:
    if not (isinstance(name, str) and name.isalnum()):
        what = {RUNS: "run", BATCHES: "batch", BLOBS: "blob"}[route]
        remedy = "Give what `upload` returned." if route == BLOBS else f'Give {what}["id"].'
        raise InputError("bad_argument", f"{name!r:.100} is no {what}'s id", remedy)
    return f"{route}/{name}"


def submit(channel: Channel, route: str, body: Mapping[str, Any], key: str | None = None) -> Run:
    """What is only for the dashboard is left out if it makes the body too large."""
    headers, others = {"Idempotency-Key": quote(key or uuid.uuid4().hex)}, _lighter(body)
    while True:
        try:
            made = channel.json(
                "POST", route, json=body, headers=headers, timeout=_SUBMITTING_SECONDS
            )
            break
        except InputError as error:
            if error.code != "body_too_large":
                raise
            if not (body := next(others, {})):
                less = "Split the batch" if route == BATCHES else "Send a smaller program"
                remedy = f"{less}, or raise that limit on the service."
                raise InputError(error.code, error.cause, remedy) from None
    channel.announce(path_of(made["id"], route).removeprefix("/v1"))
    return made


def events(channel: Channel, run_id: str) -> Iterator[tuple[str, dict[str, Any]]]:
    last: dict[str, object] = {}
    while "end" not in last:
        time.sleep(PAUSE_SECONDS if last else 0)
        for name, data in channel.events(f"{path_of(run_id)}/events"):
            if last.get(name) != data:  # each connection begins with the present state
                yield name, data
            last[name] = data
        if not last:
            raise ServiceError("bad_reply", "the service sent no events")


def succeeded(channel: Channel, body: Mapping[str, Any], progress: Listener | None) -> Run:
    """Submit a run and wait for it. If it does not succeed, raise why."""
    run = submit(channel, RUNS, body)
    if run["status"] in UNENDED:
        with cancelled_on_interrupt(channel, path_of(run["id"])):
            for name, data in events(channel, run["id"]):
                if name == "progress" and progress:
                    progress(progress_of(data))
        run = data
    if run["status"] != "succeeded":
        raise _failure(run)
    return run


def progress_of(data: Mapping[str, Any]) -> Progress:
    return Progress(**{field.name: data[field.name] for field in fields(Progress)})


@contextmanager
def cancelled_on_interrupt(channel: Channel, path: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        with suppress(ServiceError):
            channel.request("POST", f"{path}/cancel")
        raise


def artifact(channel: Channel, run_id: str, name: str) -> bytes:
    return channel.request("GET", f"{path_of(run_id)}/artifacts/{quote(name)}").content


def files_of(channel: Channel, run: Run) -> dict[str, bytes]:
    if not all(map(_FILE_NAME.fullmatch, run["artifacts"])):
        raise ServiceError("bad_reply", "the service named a file outside the folder")
    return {name: artifact(channel, run["id"], name) for name in run["artifacts"]}


def _failure(run: Run) -> Exception:
    error = run["error"] or {"code": "cancelled", "detail": "it was cancelled"}
    if error["code"] == "no_proved_kernel":
        return NoProvedKernel(error["detail"])
    if run["error"] and not _MISHAPS.fullmatch(error["code"]):
        return input_error(error)
    return ServiceError(error["code"], f"run {run['id']} did not succeed: {error['detail']}")


def _lighter(body: Mapping[str, Any]) -> Iterator[Json]:
    """A run's or batch's body without its sources, and then without any `origin`."""
    runs = body.get("runs", [body])
    if any("origin" in run for run in runs):
        bare = [_without(run, "origin") for run in runs]
        sized = [
            plain | {"origin": _without(run["origin"], "source")} if run.get("origin") else plain
            for run, plain in zip(runs, bare, strict=True)
        ]
        yield from ({**body, "runs": own} if "runs" in body else own[0] for own in (sized, bare))


def _without(fields: Mapping[str, Any], name: str) -> Json:
    return {key: value for key, value in fields.items() if key != name}
