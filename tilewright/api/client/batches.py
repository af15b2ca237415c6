"""A folder or manifest as a batch on a service."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import cache, partial

from tilewright.api.batch.entries import LocalBatch, request_of
from tilewright.api.client.http import Channel
from tilewright.api.client.models import model_fields
from tilewright.api.client.remote import subject_fields
from tilewright.api.client.runs import (
    BATCHES,
    PAUSE_SECONDS,
    UNENDED,
    Run,
    cancelled_on_interrupt,
    files_of,
    path_of,
    progress_of,
    submit,
)
from tilewright.hardware.backend import load_target
from tilewright.program.errors import InputError
from tilewright.program.json_graph import Json
from tilewright.server.store.batches import LONGEST_NAME
from tilewright.synthesis.context.statistics import Progress
from tilewright.synthesis.driver.batch import Entry
from tilewright.synthesis.driver.batch_table import Row

_RUNS_A_SECOND = 1000  # a longer list costs the service more, so it is asked for less often


def run_remotely(
    channel: Channel,
    batch: LocalBatch,
    shared: Json,
    progress: Callable[[Entry, Progress], None] = lambda *_: None,
) -> Iterator[tuple[int, Row]]:
    """As `run_batch`. `shared` holds the fields that every run has. An entry that fails here,
    as when its file cannot be read, is sent as its error."""
    entries, bodies, target = batch.entries, list[Json](), load_target(shared["target"])
    failed, uploaded = dict[int, Row](), cache(partial(model_fields, channel))
    for position, (item, entry) in enumerate(zip(batch.items, entries, strict=True)):
        try:
            entry.check(target)
            subject = subject_fields(request_of(item, batch.dims), uploaded)
        except InputError as error:
            subject = {"error": {"code": error.code, "detail": _sendable(str(error))}}
            failed[position] = Row.failed(entry.name, error.code, str(error))
        bodies.append(subject | shared | {"name": _sendable(entry.name)})
    sent = submit(channel, BATCHES, {"name": _sendable(batch.name), "runs": bodies})
    path = path_of(sent["id"], BATCHES)
    waiting = {run["id"]: n for n, run in enumerate(sent["runs"]) if n not in failed}
    with cancelled_on_interrupt(channel, path):
        yield from failed.items()  # no sooner, so that a refused batch leaves an earlier table
        while waiting:
            query = {"wait": 1 + len(bodies) // _RUNS_A_SECOND, "reports": False}
            for run in channel.json("GET", path, params=query)["runs"]:
                if run["id"] in waiting and run["status"] not in UNENDED:
                    position = waiting.pop(run["id"])
                    yield position, _row(channel, entries[position], run)
                elif run["id"] in waiting and run["progress"]:
                    progress(entries[waiting[run["id"]]], progress_of(run["progress"]))
            time.sleep(PAUSE_SECONDS if waiting else 0)


def _row(channel: Channel, entry: Entry, run: Run) -> Row:
    if error := run["error"]:
        return Row.failed(entry.name, error["code"], error["detail"])
    if run["status"] != "succeeded":
        return Row(entry.name, run["status"])
    run = channel.json("GET", path_of(run["id"]))
    try:
        if entry.keep:
            entry.keep(files_of(channel, run))
    except InputError as fault:
        return Row.failed(entry.name, fault.code, str(fault))
    return Row.succeeded(entry.name, run["report"])


def _sendable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text[:LONGEST_NAME].replace("\0", "?").encode(errors="replace").decode()
