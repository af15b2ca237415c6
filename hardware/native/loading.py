"""Loads compiled kernels into this process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from tilewright.hardware.kernel import Kernel
from tilewright.hardware.native.compiler import CompileError, compile_many
from tilewright.hardware.native.openmp import runtime
from tilewright.hardware.native.printer import print_library
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError

# One call runs many kernels, so that the GIL is not taken back between them.
_LAUNCHER = """\
#include <stdint.h>
typedef void tw_kernel(void *const *tensors, void *workspace, int threads, double *marks);
/* Each entry is a kernel, the number of its tensors, and those. A null ends the table. */
void tw_launch(void *const *table, void *workspace, int threads) {
    for (; table[0]; table += 2 + (uintptr_t)table[1])
        ((tw_kernel *)table[0])(table + 2, workspace, threads, 0);
}
"""
Launcher = Callable[[int, int, int], None]  # takes a table, a workspace and a thread count


def load(kernels: Sequence[Kernel], target: Target) -> tuple[Launcher, list[int]]:
    """The launcher, and the address of each kernel. They stay loaded for good."""
    sources = [_LAUNCHER, *(print_library([kernel], target) for kernel in kernels)]
    first, *libraries = map(_library, compile_many(sources, target))
    launcher = first.tw_launch
    launcher.argtypes, launcher.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int], None
    return launcher, [ctypes.cast(one.tw_kernel_0, ctypes.c_void_p).value or 0 for one in libraries]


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
