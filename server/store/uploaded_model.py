"""A model as a service holds it: digests of blobs, and the sizes to read it at."""

from __future__ import annotations

import json
import mmap
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING

from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.models import STABLEHLO, TORCH, format_of, read_stablehlo
from tilewright.program.frontends.onnx.external import Content, require_model_size
from tilewright.program.gradients import model_with_gradients
from tilewright.program.ir.ranges import Given
from tilewright.program.limits import Limits
from tilewright.server.store import blobs, runs, uploads
from tilewright.server.store.database import Database
from tilewright.server.store.holds import Hold
from tilewright.server.store.runs import QueuedRun
from tilewright.synthesis.driver.cache import StoreError
from tilewright.synthesis.policy import Policy

if TYPE_CHECKING:
    from tilewright.program.ir.model import Model

VERSION, GRADIENT_VERSION = 1, 2


@dataclass(frozen=True)
class UploadedModel:
    """`filename` names the plan and the place of an error. No file is opened by it."""

    model: str
    filename: str
    external_data: Mapping[str, str]  # blobs, by the relative names that the model uses
    dims: Given
    inputs: Mapping[str, str]
    spare_dims: bool
    grad: Sequence[str] = ()

    def to_json(self) -> str:
        fields = {"version": VERSION, **vars(self)}
        # Only a run that asks for gradients is beyond a worker from before them.
        fields |= {"version": GRADIENT_VERSION} if self.grad else {}
        return json.dumps({k: v for k, v in fields.items() if v or k != "grad"}, sort_keys=True)

    @staticmethod
    def from_json(text: str | bytes) -> UploadedModel:
        fields = json.loads(text)
        if fields.pop("version") not in (VERSION, GRADIENT_VERSION):
            raise InputError("unknown_version", "this worker is too old for the run", "Upgrade it.")
        return UploadedModel(**fields)

    def to_queued(self, target: str, policy: Policy) -> QueuedRun:
        described, asked = self.to_json(), policy.to_json()
        key = blobs.digest(json.dumps([described, target, asked]).encode())
        name = PurePosixPath(self.filename).stem
        return QueuedRun(key, name, target, asked, described.encode(), runs.MODEL)

    def claim(self, database: Database, hold: Hold) -> None:
        """Check that its blobs are stored, and keep them until its run is."""
        if format_of(self.filename) == TORCH:
            cause = "a .pt2 file can hold a pickle, so the service reads none"
            remedy = (
                "Give it to `tilewright optimize --server` or `Client.optimize`, which read it."
            )
            raise InputError("unsupported_format", cause, remedy, Place(self.filename))
        files = [(self.filename, self.model), *self.external_data.items()]
        sizes = uploads.keep(database, [address for _, address in files], hold)
        for name, address in files:
            if address not in sizes:
                cause = f"there is no blob {address} for {name[:200]!r}"
                raise InputError("unknown_blob", cause, "Upload it with POST /v1/blobs.")
        try:
            require_model_size(sizes[self.model])
        except InputError as error:
            raise error.at(Place(self.filename)) from None

    def read(self, database: Database, limits: Limits) -> Model:
        """For a child process only: a file can ask for any amount of time and memory."""
        from tilewright.program.frontends.onnx.entry import read_model_bytes

        outages: list[StoreError] = []

        def resolve(name: str) -> Content | None:
            try:
                address = self.external_data.get(name)
                return _mapped(database, address) if address else None
            except StoreError as error:
                outages.append(error)
                raise

        with _fetched(database, self.model) as file:
            content = file.read()
        given = content, resolve, self.dims, self.inputs, limits
        try:
            if format_of(self.filename) == STABLEHLO:
                dims = {} if self.spare_dims else self.dims
                model = read_stablehlo(content, self.filename, dims, self.inputs, limits)
            else:
                model = read_model_bytes(*given, file=self.filename, spare_dims=self.spare_dims)
            return model_with_gradients(model, self.grad, limits)
        except InputError as error:
            # The reader takes every `InputError` for the model's fault.
            raise (outages[0] if outages else error) from None

    def sizes(self, database: Database) -> dict[str, object]:
        """Those given, without the `dims` that the model lacks. For a child process only."""
        if format_of(self.filename) == STABLEHLO:
            return {"dims": {}, "inputs": {}}
        with _fetched(database, self.model) as file:
            content = file.read()
        try:
            known = size_names(content, self.inputs)
        except InputError as error:
            raise error.at(Place(self.filename)) from None
        dims = {name: size for name, size in self.dims.items() if name in known}
        return {"dims": dims, "inputs": dict(self.inputs)}


def size_names(content: bytes, inputs: Mapping[str, str]) -> set[str]:
    """Every name in a model's axes, or in the types given for its inputs."""
    from tilewright.program.frontends.onnx.loading import parse

    declared = parse(content).graph.input
    axes = [str(axis.dim_param) for d in declared for axis in d.type.tensor_type.shape.dim]
    return {*axes, *re.findall(r"\w+", " ".join([*axes, *inputs.values()]))}


def _mapped(database: Database, address: str) -> Content:
    """Pages of a file do not count against the memory cap."""
    with _fetched(database, address) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.read(1) else b""


@contextmanager
def _fetched(database: Database, address: str) -> Iterator[IO[bytes]]:
    """The file has no name, so a process that is killed leaves nothing behind."""
    with blobs.spooling(), tempfile.TemporaryFile() as file:
        file.writelines(blobs.stream(database, address))
        file.seek(0)
        yield file
