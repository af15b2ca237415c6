"""Checks and times kernels on this machine's GPU."""

from __future__ import annotations

import math
import os
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.hardware.gpu.codegen.scope import Parameter
from tilewright.hardware.gpu.descriptors import Descriptor
from tilewright.hardware.gpu.runtime.building import Json
from tilewright.hardware.gpu.runtime.compiler import Refused, Worker, builds_of
from tilewright.hardware.gpu.target import GpuTarget
from tilewright.hardware.ir.kernel import Buffer, Kernel
from tilewright.hardware.measure.benchmark import WRONG
from tilewright.hardware.measure.lock import turn_to_time
from tilewright.hardware.measure.reference import Reference
from tilewright.program.ir.graph import Graph
from tilewright.program.ir.ranges import Sizes, resolved
from tilewright.program.ir.sizes import Dim

_PATIENCE = 120  # seconds for one request, which may be the one that starts the process
_lock = threading.Lock()


@cache
def _runner(process: int) -> Worker:
    """It takes seconds to start, so it serves all searches of a process."""
    return Worker("tilewright.hardware.gpu.runtime.runner")


def start_runner() -> None:
    with _lock:
        _runner(os.getpid()).start()


def _ask(runs: Sequence[Sequence[Json]], *request: object) -> Any:
    with _lock:
        runner = _runner(os.getpid())
        try:
            runner.ask(["load", [launch["build"] for run in runs for launch in run]], _PATIENCE)
            with turn_to_time():
                return runner.ask(request, _PATIENCE)
        except Refused as refusal:
            runner.end()  # after a fault, CUDA refuses all else
            raise Refused(f"it did not run: {refusal}") from None


def _tensor(buffer: Buffer, kernel: Kernel, sizes: Sizes) -> list[object]:
    name = kernel.overwritten.get(buffer, buffer).name
    return [name, buffer.dtype.numpy_name, resolved(math.prod(buffer.shape), sizes)]


def _run(kernel: Kernel, target: GpuTarget, sizes: Sizes) -> list[Json]:
    def argument(parameter: Parameter) -> object:
        if isinstance(parameter, Descriptor):
            buffer, shape, stride, block = parameter
            matrix = resolved(shape, sizes), (stride, 1), block
            return {"tensor": _tensor(buffer, kernel, sizes), "matrix": matrix}
        if isinstance(parameter, Dim):
            return sizes[parameter.name]
        return _tensor(parameter, kernel, sizes) if parameter else ["stray", "int32", 1]

    return [
        {
            "build": request,
            "programs": resolved(printed.programs, sizes),
            "arguments": [*map(argument, printed.parameters)],
        }
        for printed, request in builds_of(kernel, target, sizes)
    ]


def times_us(
    kernels: Sequence[Kernel],
    target: GpuTarget,
    sizes: Sizes,
    rounds: int,
    folder: str | None = None,
) -> list[float]:
    """Infinite for one that does not run. Without a folder of inputs, they are made up."""
    runs = [_run(kernel, target, sizes) for kernel in kernels]
    try:
        return list(_ask(runs, "time", runs, folder, rounds)) if runs else []
    except Refused:
        if len(kernels) == 1:
            return [math.inf]
    halves = kernels[: len(kernels) // 2], kernels[len(kernels) // 2 :]
    return [time for half in halves for time in times_us(half, target, sizes, rounds, folder)]


class GpuBench:
    """For kernels with the arguments and results of a graph, at one set of run-time sizes."""

    def __init__(self, graph: Graph, target: GpuTarget, sizes: Sizes) -> None:
        self._graph, self._target, self._sizes = graph.at(sizes)[0], target, sizes
        self._folder = tempfile.TemporaryDirectory(prefix="tilewright-")
        self._reference = Reference(self._graph)
        for position, array in enumerate(self._reference.inputs):
            np.ravel(array).view(np.uint8).tofile(Path(self._folder.name, f"in{position}"))
        self._reference.forget_inputs()

    def close(self) -> None:
        self._folder.cleanup()

    def require_right(self, kernel: Kernel) -> None:
        """Its results and scratch begin as NaN, and are then compared with NumPy's."""
        folder, run = self._folder.name, _run(kernel, self._target, self._sizes)
        own = (b for b in (*kernel.results, *kernel.body) if isinstance(b, Buffer))
        fresh = [_tensor(b, kernel, self._sizes) for b in own if b not in kernel.overwritten]
        _ask(
            [run],
            "check",
            run,
            folder,
            fresh,
            [_tensor(b, kernel, self._sizes) for b in kernel.results],
        )
        results = [
            np.fromfile(Path(folder, f"result {number}"), np.uint8).view(node.dtype.numpy)
            for number, node in enumerate(self._graph.outputs)
        ]
        if fault := self._reference.fault(results):
            raise Refused(f"{WRONG}: {fault}")

    def times_us(self, kernels: Sequence[Kernel], rounds: int) -> list[float]:
        return times_us(kernels, self._target, self._sizes, rounds, self._folder.name)
