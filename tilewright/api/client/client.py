"""`tilewright.Client`: the Python API, with the work done by a service."""

from __future__ import annotations

import base64
import io
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from tilewright.api.client import runs as client_runs
from tilewright.api.client.compiling import compile_remotely
from tilewright.api.client.http import PATIENCE, Channel
from tilewright.api.client.models import mapped, model_fields, upload
from tilewright.api.client.remote import named_target, run_fields, subject_fields
from tilewright.api.client.runs import BATCHES, BLOBS, PAUSE_SECONDS, RUNS, UNENDED, Run, path_of
from tilewright.api.request import Request, Source, checked_sizes, is_model
from tilewright.api.result import Result
from tilewright.api.verifier import Verification, read_pair
from tilewright.program.ir.ranges import Given
from tilewright.program.json_graph import Json, dump_program
from tilewright.synthesis.driver.batch_table import table_json
from tilewright.synthesis.policy import Policy

_WAIT_SECONDS = 20  # in one request; proxies cut those that are much longer
_DELETING_SECONDS = 900  # weights of gigabytes are overwritten


class Client:
    """A connection to `tilewright serve`. Programs are read here, and sent as graphs, with their
    text and sizes. A model is uploaded with its external data, unless the service has those files.

    A run or batch is a dictionary, as the HTTP API gives it. Every method may raise `InputError`
    for a bad request, and `ServiceError` for anything else.

    Args:
        url: Such as "http://localhost:8000".
        token: The service's token. If not given, that in `TILEWRIGHT_TOKEN`.
        patience: For how many seconds to retry while the service is away or busy. A retry never
            submits a run twice.
    """

    def __init__(self, url: str, token: str | None = None, *, patience: float = PATIENCE) -> None:
        self._channel = Channel(url, token, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def optimize(
        self,
        function_or_path: Source,
        *,
        target: str = "trn1",
        dims: Given | None = None,
        inputs: Mapping[str, str] | None = None,
        function: str | None = None,
        grad: str | Sequence[str] = (),
        cache: bool = True,
        **policy: Any,
    ) -> Result:
        """As `tilewright.optimize`, with the same arguments. Ctrl-C cancels the run."""
        given = function_or_path, dims or {}, inputs or {}, function
        request = Request(*given, grad, named_target(target), Policy.of(policy), cache)
        job = None if is_model(function_or_path) else request.job()
        compiled = compile_remotely(self._channel, request, job)
        return Result(compiled, job is not None and job.program.returns_tuple)

    def submit(
        self,
        function_or_path: Source,
        *,
        target: str = "trn1",
        dims: Given | None = None,
        inputs: Mapping[str, str] | None = None,
        function: str | None = None,
        grad: str | Sequence[str] = (),
        cache: bool = True,
        idempotency_key: str | None = None,
        **policy: Any,
    ) -> Run:
        """Start a run without waiting. With the key of an earlier call, get that call's run."""
        shared = run_fields(target, Policy.of(policy), cache)
        request = Request(function_or_path, dims or {}, inputs or {}, function, grad)
        subject = subject_fields(request, partial(model_fields, self._channel))
        return client_runs.submit(self._channel, RUNS, subject | shared, idempotency_key)

    def get(self, run_id: str) -> Run:
        return self._channel.json("GET", path_of(run_id))

    def wait(self, run_id: str, timeout: float | None = None) -> Run:
        """The run once it has ended, or as it stands after `timeout` seconds."""
        return self._awaited(path_of(run_id), timeout)

    def events(self, run_id: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Pairs such as `("progress", {...})`, up to `("end", run)`. A broken stream resumes."""
        return client_runs.events(self._channel, run_id)

    def cancel(self, run_id: str) -> Run:
        return self._channel.json("POST", f"{path_of(run_id)}/cancel")

    def delete(self, run_id: str) -> None:
        """Delete a run, with its program, files and model unless other runs need them."""
        self._channel.request("DELETE", path_of(run_id), timeout=_DELETING_SECONDS)

    def runs(
        self, *, status: str | None = None, target: str | None = None, text: str | None = None
    ) -> Iterator[Run]:
        """Newest first. `text` is part of a function's or entry's name, or the start of an id."""
        query = {k: v for k, v in {"status": status, "target": target, "q": text}.items() if v}
        return self._listed(RUNS, "runs", query)

    def artifact(self, run_id: str, name: str) -> bytes:
        """One of the files that the run lists, such as "kernel.py"."""
        return client_runs.artifact(self._channel, run_id, name)

    def batch(
        self,
        folder_or_manifest: str | os.PathLike[str],
        *,
        target: str = "trn1",
        dims: Given | None = None,
        out: str | os.PathLike[str] | None = None,
        cache: bool = True,
        **policy: Any,
    ) -> Json:
        """As `tilewright batch`: gives the table of `batch.json`. Ctrl-C cancels the batch."""
        from tilewright.api.batch.entries import read_batch, tabulated  # only a batch needs YAML
        from tilewright.api.client.batches import run_remotely

        shared, folder = run_fields(target, Policy.of(policy), cache), Path(out) if out else None
        batch = read_batch(Path(folder_or_manifest), checked_sizes(dims or {}), folder)
        rows = tabulated(batch, run_remotely(self._channel, batch, shared), target)
        return table_json(rows, target)

    def upload(self, path: str | os.PathLike[str]) -> str:
        """The digest of a file, which is sent unless the service has it."""
        return upload(self._channel, mapped(path))

    def delete_blob(self, digest: str) -> None:
        """Delete an upload that no run needs."""
        self._channel.request("DELETE", path_of(digest, BLOBS), timeout=_DELETING_SECONDS)

    def submit_batch(
        self,
        runs: Sequence[Mapping[str, Any]],
        *,
        name: str | None = None,
        idempotency_key: str | None = None,
    ) -> Json:
        """Start a batch without waiting. Each run is as for `POST /v1/runs`, with a `name`."""
        body = {"name": name, "runs": list(map(dict, runs))}
        return client_runs.submit(self._channel, BATCHES, body, idempotency_key)

    def get_batch(self, batch_id: str) -> Json:
        return self._channel.json("GET", path_of(batch_id, BATCHES))

    def wait_batch(self, batch_id: str, timeout: float | None = None) -> Json:
        """The batch once all its runs have ended, or as it stands after `timeout` seconds."""
        self._awaited(path_of(batch_id, BATCHES), timeout, reports=False)
        return self.get_batch(batch_id)

    def cancel_batch(self, batch_id: str) -> Json:
        return self._channel.json("POST", f"{path_of(batch_id, BATCHES)}/cancel")

    def delete_batch(self, batch_id: str) -> None:
        """Delete a batch and its runs."""
        self._channel.request("DELETE", path_of(batch_id, BATCHES), timeout=_DELETING_SECONDS)

    def batches(self) -> Iterator[Json]:
        """Newest first, without their runs."""
        return self._listed(BATCHES, "batches", {})

    def verify(
        self,
        left: Source,
        right: Source | None = None,
        *,
        dims: Given | None = None,
        inputs: Mapping[str, str] | None = None,
        budget: float | None = None,
    ) -> Verification:
        """As `tilewright.verify`, with the same arguments."""
        pair = read_pair(left, right, dims or {}, inputs or {}, budget)
        body: dict[str, Any] = {"budget": pair.budget} if budget else {}
        body |= {side: {"graph": dump_program(getattr(pair, side))} for side in ("left", "right")}
        report = self._channel.json("POST", "/v1/verify", json=body, timeout=pair.budget + 180)
        proofs, archive = report.pop("proof"), report.pop("counterexample")
        arrays = dict(np.load(io.BytesIO(base64.b64decode(archive)))) if archive else None
        return Verification(report, proofs, arrays)

    def targets(self) -> list[dict[str, Any]]:
        return list(self._channel.json("GET", "/v1/targets")["targets"])

    def _awaited(self, path: str, timeout: float | None, **query: object) -> Json:
        until = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            seconds = max(0, min(_WAIT_SECONDS, until - time.monotonic()))
            found = self._channel.json("GET", path, params={"wait": seconds, **query})
            if found["status"] not in UNENDED or time.monotonic() >= until:
                return found
            time.sleep(PAUSE_SECONDS)

    def _listed(self, route: str, items: str, query: dict[str, str]) -> Iterator[Json]:
        while True:
            page = self._channel.json("GET", route, params=query)
            yield from page[items]
            if not page["next"]:
                return
            query["cursor"] = page["next"]
