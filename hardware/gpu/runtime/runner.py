"""The child process in which candidates run on the GPU, so that a fault costs only that process.

A run is a list of launches. Tensors come and go as files of their bytes."""

from __future__ import annotations

import json
import resource
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright.hardware.gpu.runtime.building import Json, built, serve
from tilewright.hardware.gpu.runtime.stopwatch import cold_times_us
from tilewright.hardware.measure.runner import UNWRITTEN


@lru_cache(maxsize=512)
def _kernel(request: str) -> Any:
    return built(json.loads(request))


class _Tensors:
    """One that has no file holds random numbers, or if it holds integers, zeros."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self._made = folder, dict[tuple[str, str, int], Any]()

    def __call__(self, name: str, dtype: str, size: int) -> Any:
        if (key := (name, dtype, size)) not in self._made:
            kind = getattr(torch, dtype)
            if self._folder and (path := Path(self._folder, name)).exists():
                tensor = torch.frombuffer(bytearray(path.read_bytes()), dtype=kind).cuda()
            elif kind.is_floating_point:
                tensor = (0.25 * torch.randn(size, device="cuda")).to(kind)
            else:
                tensor = torch.zeros(size, dtype=kind, device="cuda")
            self._made[key] = tensor
        return self._made[key]

    def call(self, run: Sequence[Json]) -> Callable[[], object]:
        launches = [
            partial(
                _kernel(one["build"])[one["programs"], 1, 1], *map(self._argument, one["arguments"])
            )
            for one in run
        ]
        return lambda: [launch() for launch in launches]

    def _argument(self, given: Any) -> Any:
        if isinstance(given, dict):
            return TensorDescriptor(self(*given["tensor"]), *given["matrix"])
        return self(*given) if isinstance(given, list) else given


def load(builds: Sequence[str]) -> None:
    for build in builds:
        _kernel(build)[1, 1, 1]


def check(
    run: Sequence[Json], folder: str, unwritten: Sequence[Any], results: Sequence[Any]
) -> None:
    tensors = _Tensors(folder)
    for given in unwritten:
        memory = tensors(*given).view(torch.uint8)
        memory[::2], memory[1::2] = UNWRITTEN
    tensors.call(run)()
    for number, given in enumerate(results):
        tensors(*given).view(torch.uint8).cpu().numpy().tofile(Path(folder, f"result {number}"))


def time(runs: Sequence[Sequence[Json]], folder: str | None, rounds: int) -> list[float]:
    return cold_times_us([*map(_Tensors(folder).call, runs)], rounds)


def _answer(request: Sequence[Any]) -> object:
    actions: dict[str, Callable[..., object]] = {"load": load, "check": check, "time": time}
    try:
        return actions[request[0]](*request[1:])
    finally:
        torch.cuda.empty_cache()


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))  # the driver maps far more than it uses
    with suppress(Exception):  # the first request meets it again, and reports it
        torch.zeros(1, device="cuda")
    serve(_answer)
