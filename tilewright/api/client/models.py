"""A model on its way to a service, and its plan on the way back."""

from __future__ import annotations

import hashlib
import mmap
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.api.client.http import Channel, ServiceError
from tilewright.api.client.runs import Run, artifact, files_of
from tilewright.api.request import located, refuse_function
from tilewright.hardware.backend import load_target
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.models import ONNX, TORCH, format_of
from tilewright.program.frontends.onnx.external import (
    Content,
    external_names,
    folder_resolver,
    require_model_size,
)
from tilewright.program.frontends.source_text import read_bytes
from tilewright.program.limits import Limits
from tilewright.synthesis.plans.plan import Plan
from tilewright.synthesis.plans.storage import PLAN, WEIGHTS, fitted, load_plan

_PIECE_BYTES = 1 << 20
_STORING_SECONDS = 900  # the service answers once the whole file is in its database


@dataclass(frozen=True)
class _Pieces:
    """Unlike a generator, it starts again when a request is retried."""

    content: Content

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self.content), _PIECE_BYTES):
            yield bytes(self.content[start : start + _PIECE_BYTES])


def upload(channel: Channel, content: Content) -> str:
    """Its digest. Nothing is sent if the service has it."""
    address = hashlib.sha256(content).hexdigest()
    try:
        channel.request("GET", f"/v1/blobs/{address}", params={"reserve": True})
    except ServiceError as error:
        if error.code != "blob_not_found":
            raise
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(len(content))}
        options = {"content": _Pieces(content), "headers": headers, "timeout": _STORING_SECONDS}
        return str(channel.json("POST", "/v1/blobs", **options)["digest"])
    return address


def mapped(path: str | os.PathLike[str]) -> Content:
    try:
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):  # it is empty or a pipe, or else this says what is wrong
        return read_bytes(os.fspath(path), Limits(source_bytes=1 << 32))


def model_fields(channel: Channel, path: Path, function: str | None) -> dict[str, Any]:
    """Uploads a model with its external data, and gives the fields of a run that name them."""
    refuse_function(path, function)
    if format_of(path) == TORCH:
        cause = "a .pt2 file can hold a pickle, so it is never sent to a service"
        remedy = "Optimize it by itself with `--server`, or run the batch here."
        raise InputError("unsupported_format", cause, remedy, Place(str(path)))
    content, resolve = mapped(path), folder_resolver(path)
    with located(path):
        require_model_size(len(content))
        names = external_names(content) if format_of(path) == ONNX else ()
        data = {name: resolve(name) for name in names}
    # The service says what is missing, if the model turns out to need it.
    stored = {name: upload(channel, part) for name, part in data.items() if part is not None}
    filename = path.name.encode(errors="replace").decode()
    return {"model": upload(channel, content), "filename": filename, "external_data": stored}


class RemotePlan:
    """The result of a model's run. Its files are fetched when they are first needed."""

    def __init__(self, channel: Channel, run: Run) -> None:
        self._channel, self._run = channel, run
        self._fetch: Callable[[str], bytes] = lambda name: artifact(channel, run["id"], name)
        self.report: dict[str, Any] = run["report"]

    @cached_property
    def target(self) -> Target:
        threads = self._run["policy"].get("threads")
        return fitted(self.plan, load_target(self._run["target"]), self.report, threads)

    @cached_property
    def plan(self) -> Plan:
        return load_plan(self._fetch(PLAN)).with_weights(self._fetch(WEIGHTS))

    @cached_property
    def source(self) -> str:
        return "\n\n".join(self._fetch(k["file"]).decode() for k in self.report["kernels"])

    @property
    def files(self) -> dict[str, bytes]:
        return files_of(self._channel, self._run)
