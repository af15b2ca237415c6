"""Kernels that are ready to run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tilewright.hardware.ir.instances import kernel_at
from tilewright.hardware.ir.interpreter import execute
from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.ranges import Sizes

# A kernel's name, and its arguments and results: each an array, or a position among a call's.
Invocation = tuple[str, Sequence[Array | int]]
# Takes a call's arrays. It may give the functions whose results a device would not match.
Launcher = Callable[[Sequence[Array]], Iterable[str] | None]


KEEP_INSIDE = "Keep every index, such as a token's number, inside the table that it selects from."


def stray_index(kernel: str) -> InputError:
    return InputError("bad_array", f"{kernel}: an index is out of bounds", KEEP_INSIDE)


@runtime_checkable
class Addressed(Protocol):
    """A launcher that needs to know only where a call's arrays are."""

    def at(self, addresses: Sequence[int]) -> None: ...

    def resized(self, sizes: Sizes) -> Addressed:
        """The same launches in the same memory, which must have room for these sizes."""

    def __call__(self, held: Sequence[Array]) -> None: ...


class Executable(Protocol):
    def workspace_bytes(self, kernel: str, sizes: Sizes) -> int:
        """It may be a run-time size."""

    def launcher(
        self, invocations: Sequence[Invocation], workspace: Array, sizes: Sizes
    ) -> Launcher:
        """Runs these in order, for one call at a time. The caller keeps the arrays alive."""


Tensor = Any  # torch's
DeviceFunction = Callable[[Sequence[Tensor], Sizes], Sequence[Tensor]]


class Device(Protocol):
    """A processor with memory of its own. A `place` is one of those that a machine has."""

    def holds(self, value: object) -> bool:
        """Whether it is a tensor in that memory."""

    def uploaded(self, array: Array, place: object = None) -> Tensor:
        """An array of a dtype that torch lacks becomes bytes."""

    def downloaded(self, tensor: Tensor) -> Array: ...

    def converted(self, tensor: Tensor, dtype: str) -> Tensor:
        """To the dtype that NumPy calls so. It is the tensor itself if it has that."""

    def finish(self, place: object) -> None:
        """Waits for all that has been launched there."""

    def function(self, name: str, kernel: Kernel) -> DeviceFunction:
        """It gives new tensors, but for those that it updates in place."""


@dataclass(frozen=True)
class Interpreted:
    """Runs the kernel IR itself."""

    kernels: Mapping[str, Kernel]
    target: Target

    def workspace_bytes(self, kernel: str, sizes: Sizes) -> int:
        return 0

    def launcher(
        self, invocations: Sequence[Invocation], workspace: Array, sizes: Sizes
    ) -> Launcher:
        sized = [(kernel_at(self.kernels[name], sizes), tensors) for name, tensors in invocations]
        names = [name for name, _ in invocations]
        return lambda held: [
            f for n, one in zip(names, sized, strict=True) for f in self._run(n, *one, held)
        ]

    def _run(
        self, name: str, kernel: Kernel, tensors: Sequence[Array | int], held: Sequence[Array]
    ) -> frozenset[str]:
        arrays = [held[tensor] if isinstance(tensor, int) else tensor for tensor in tensors]
        count = len(kernel.arguments)
        execution = execute(kernel, self.target, arrays[:count])
        if execution.strayed:
            raise stray_index(name)
        with np.errstate(all="ignore"):
            for array, result in zip(arrays[count:], execution.outputs, strict=True):
                array[...] = result.reshape(array.shape)
        return execution.out_of_range
