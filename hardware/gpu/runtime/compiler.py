"""Has Triton's compiler build launches, in several processes at once."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple, cast

from tilewright.hardware.gpu.codegen.emit import print_alone
from tilewright.hardware.gpu.codegen.program import Printed, print_launch
from tilewright.hardware.gpu.codegen.scope import Parameter
from tilewright.hardware.gpu.descriptors import Descriptor
from tilewright.hardware.gpu.launches import Launch, launches
from tilewright.hardware.gpu.runtime import building
from tilewright.hardware.gpu.runtime.building import Json
from tilewright.hardware.gpu.target import GpuTarget
from tilewright.hardware.ir.kernel import Buffer, Kernel
from tilewright.hardware.measure.machine import cores
from tilewright.hardware.processes import Child, Overdue, cause_of_end
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.ranges import Sizes
from tilewright.program.ir.sizes import Dim

_MOST_COMPILERS = 8
_REMEMBERED = 4096  # launches
_PATIENCE = 120  # seconds for one launch
_MOST_STACK = 256  # bytes of a thread: more are spills that cost more than any schedule gains
_SIGNATURES = {DType.F32: "fp32", DType.F16: "fp16", DType.BOOL: "u1"}
_SIGNATURES |= {DType.F8E4M3FN: "fp8e4nv", DType.F8E5M2: "fp8e5"}
INSTALL = 'Install the gpu extra: pip install ".[gpu]" in Tilewright\'s folder.'


class Refused(Exception):
    """A launch cannot be built or run. The message says why."""


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise InputError(
            "no_compiler", f"GPU kernels need {package}, which is not installed", INSTALL
        ) from None


class Worker:
    """A process that runs one of our modules, and is started anew if it ends."""

    def __init__(self, module: str) -> None:
        self._module, self._child = module, cast(Child | None, None)

    def start(self) -> Child:
        if not self._child:
            variables = {
                name: text for name, text in os.environ.items() if name != "TRITON_INTERPRET"
            }
            self._child = Child(
                ["-P", "-m", self._module], env=variables, stderr=subprocess.DEVNULL
            )
        return self._child

    def ask(self, request: object, seconds: float) -> Any:
        child = self.start()
        try:
            line = child.ask(json.dumps(request), seconds)
        except BaseException as error:
            self.end()
            raise (
                Refused(f"it was stopped after {seconds:g} s")
                if isinstance(error, Overdue)
                else error
            ) from None
        if line is None:
            cause = cause_of_end(child.process.wait())
            self.end()
            raise Refused(f"its process {cause}")
        if "error" in (reply := json.loads(line)):
            raise Refused(reply["error"])
        return reply["value"]

    def end(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()


class Build(NamedTuple):
    """One launch at some run-time sizes, as Triton would specialise it for aligned tensors."""

    printed: Printed
    request: str

    @staticmethod
    def of(
        launch: Launch, target: GpuTarget, sizes: Sizes, in_place: Collection[Buffer] = ()
    ) -> Build:
        printed = print_launch(launch, {}, in_place)
        given = [*enumerate(printed.parameters)]
        request = {
            "source": print_alone(printed, building.NAME),
            "signature": {name: _type(parameter) for parameter, name in printed.parameters.items()},
            "aligned": [at for at, parameter in given if _is_aligned(parameter, sizes)],
            "options": printed.options,
            "capability": target.card.capability,
        }
        return Build(printed, json.dumps(request))

    def begin(self) -> Future[Json]:
        return _compilers(os.getpid()).compiling(self.request)

    def require_fit(self, target: GpuTarget, spills: bool = False) -> Json:
        """What it takes of a multiprocessor. With `spills`, it may spill any amount."""
        try:
            usage = self.begin().result()
        except Refused as refusal:
            raise Refused(f"Triton did not compile it: {refusal}") from None
        if usage["shared"] > target.card.shared_bytes:
            raise Refused("it needs more shared memory than there is")
        if usage["held_factor"]:
            raise Refused("it keeps a factor in registers, which ptxas may overwrite")
        if usage["unset_register"]:
            raise Refused("ptxas made it read a register that is not set")
        if usage["stack"] > _MOST_STACK and not spills:
            raise Refused("it spills many registers")
        return usage


def builds_of(kernel: Kernel, target: GpuTarget, sizes: Sizes) -> list[Build]:
    return [Build.of(launch, target, sizes, kernel.overwritten) for launch in launches(kernel.body)]


def _type(parameter: Parameter) -> str:
    if isinstance(parameter, Descriptor):
        dtype, (rows, columns) = parameter.buffer.dtype, parameter.block
        return f"tensordesc<{_SIGNATURES.get(dtype, dtype)}[{rows}, {columns}]>"
    if isinstance(parameter, Dim):
        return "i32" if parameter.high < 2**31 else "i64"
    return f"*{_SIGNATURES.get(parameter.dtype, parameter.dtype)}" if parameter else "*i32"


def _is_aligned(parameter: Parameter, sizes: Sizes) -> bool:
    if isinstance(parameter, Dim):
        return sizes[parameter.name] % 16 == 0
    return not isinstance(parameter, Descriptor)


class _Compilers:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(min(cores(), _MOST_COMPILERS), "tilewright-triton")
        self._idle: list[Worker] = []
        self._begun: dict[str, Future[Json]] = {}

    def compiling(self, request: str) -> Future[Json]:
        if not (future := self._begun.get(request)) or future.cancelled():
            future = self._begun[request] = self._pool.submit(self._compile, request)
        if len(self._begun) > _REMEMBERED:
            self._begun.pop(next(iter(self._begun)), None)
        return future

    def _compile(self, request: str) -> Json:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = Worker(building.__name__)
        try:
            return dict(worker.ask(json.loads(request), _PATIENCE))
        finally:
            self._idle.append(worker)


@cache
def _compilers(process: int) -> _Compilers:
    """Each process has its own, which end with it."""
    return _Compilers()
