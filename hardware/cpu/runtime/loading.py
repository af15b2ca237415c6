"""Loads compiled kernels into this process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.hardware.allocation import address
from tilewright.hardware.cpu.codegen.emit import print_library, workspace_bytes
from tilewright.hardware.cpu.runtime.compiler import CompileError, kept_or_compiled
from tilewright.hardware.cpu.runtime.openmp import runtime
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.executable import Invocation, Launcher, stray_index
from tilewright.hardware.ir.kernel import Kernel
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array, DType, packed, unpacked
from tilewright.program.ir.ranges import Sizes, resolved

# One call runs many kernels, so that the GIL is not taken back between them.
_LAUNCHER = """\
#include <stdint.h>
typedef int tw_kernel(void *const *tensors, void *workspace, int threads, double *marks);
/* Each entry is a kernel, the number of its tensors and sizes, and those. A null ends the table.
   It gives the entry, counting from 1, that met an index out of range, or else 0. */
int tw_launch(void *const *table, void *workspace, int threads) {
    for (int entry = 1; table[0]; table += 2 + (uintptr_t)table[1], entry++)
        if (((tw_kernel *)table[0])(table + 2, workspace, threads, 0)) return entry;
    return 0;
}
"""


class Native:
    """Compiled kernels, which stay loaded for good."""

    def __init__(self, kernels: Mapping[str, Kernel], target: CpuTarget) -> None:
        self._kernels, self._target = kernels, target
        sources = [_LAUNCHER, *(print_library([kernel], target) for kernel in kernels.values())]
        first, *libraries = map(_library, kept_or_compiled(sources, target))
        self._launch = first.tw_launch
        self._launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]
        starts = (ctypes.cast(one.tw_kernel_0, ctypes.c_void_p).value or 0 for one in libraries)
        self._functions = dict(zip(kernels, starts, strict=True))
        self._workspaces = {
            name: [workspace_bytes(version, target) for version in kernel.versions]
            for name, kernel in kernels.items()
        }

    def workspace_bytes(self, kernel: str, sizes: Sizes) -> int:
        return resolved(self._workspaces[kernel][self._kernels[kernel].choice(sizes)], sizes)

    def launcher(
        self, invocations: Sequence[Invocation], workspace: Array, sizes: Sizes
    ) -> Launcher:
        """Four-bit tensors that are not packed already are packed for each launch."""
        if not any(map(self._loose, invocations)):
            return self._launches(invocations, workspace, sizes)

        def one_by_one(held: Sequence[Array]) -> None:
            for name, tensors in invocations:
                arrays = [held[tensor] if isinstance(tensor, int) else tensor for tensor in tensors]
                loose, kernel = self._loose((name, arrays)), self._kernels[name]
                staged = [packed(a) if at in loose else a for at, a in enumerate(arrays)]
                for result, old in kernel.inplace:
                    staged[len(kernel.arguments) + result] = staged[old]
                self._launches([(name, staged)], workspace, sizes)(())
                for at in (at for at in loose if at >= len(kernel.arguments)):
                    arrays[at][...] = unpacked(staged[at], loose[at], arrays[at].shape)

        return one_by_one

    def _loose(self, invocation: Invocation) -> dict[int, DType]:
        name, tensors = invocation
        buffers = (*self._kernels[name].arguments, *self._kernels[name].results)
        return {
            at: buffer.dtype
            for at, (buffer, tensor) in enumerate(zip(buffers, tensors, strict=True))
            if buffer.dtype.is_packed and (isinstance(tensor, int) or tensor.dtype != np.uint8)
        }

    def _launches(
        self, invocations: Sequence[Invocation], workspace: Array, sizes: Sizes
    ) -> Launcher:
        entries: list[int] = []
        blanks: list[tuple[int, int]] = []  # an entry, and which of a call's arrays fills it
        told: list[tuple[int, str]] = []  # an entry, and which run-time size
        for name, tensors in invocations:
            dims = self._kernels[name].dims
            entries += self._functions[name], len(tensors) + len(dims)
            for tensor in tensors:
                if isinstance(tensor, int):
                    blanks.append((len(entries), tensor))
                entries.append(0 if isinstance(tensor, int) else address(tensor))
            told += [(len(entries) + n, dim.name) for n, dim in enumerate(dims)]
            entries += [sizes[dim.name] for dim in dims]
        names, threads = [name for name, _ in invocations], self._target.threads
        table = (ctypes.c_void_p * (len(entries) + 1))(*entries)
        return _Launches(self._launch, names, table, blanks, told, address(workspace), threads)


@dataclass(frozen=True)
class _Launches:
    launch: Callable[[Any, int, int], int]
    names: Sequence[str]
    table: ctypes.Array[ctypes.c_void_p]
    blanks: Sequence[tuple[int, int]]
    told: Sequence[tuple[int, str]]
    workspace: int
    threads: int

    def __call__(self, held: Sequence[Array]) -> None:
        self.at([*map(address, held)])

    def at(self, addresses: Sequence[int]) -> None:
        table = self.table
        for entry, position in self.blanks:
            table[entry] = addresses[position]
        if entry := self.launch(table, self.workspace, runtime.usable_threads(self.threads)):
            raise stray_index(self.names[entry - 1])

    def resized(self, sizes: Sizes) -> _Launches:
        table = type(self.table).from_buffer_copy(self.table)
        for entry, name in self.told:
            table[entry] = sizes[name]
        return replace(self, table=table)


@cache
def _library(built: Path | CompileError) -> ctypes.CDLL:
    if isinstance(built, CompileError):
        cause = f"the C compiler refused a kernel: {built}"
        raise InputError("no_compiler", cause, "Set CC to a recent GCC or Clang.")
    try:
        return runtime.load(built)
    except OSError as error:
        remedy = "Set TILEWRIGHT_HOME to a folder from which programs may be run."
        raise InputError("cannot_load", f"cannot load a kernel: {error}", remedy) from None
