"""Runs kernels on torch's CUDA tensors, or in Triton's interpreter on its CPU tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
import triton

from tilewright.hardware.executable import DeviceFunction, stray_index
from tilewright.hardware.gpu.codegen.emit import print_kernels, told_sizes
from tilewright.hardware.gpu.driver import present_gpu
from tilewright.hardware.gpu.runtime.building import module_of
from tilewright.hardware.gpu.target import GpuTarget
from tilewright.hardware.ir.kernel import Buffer, Kernel, statements
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import BY_NUMPY_NAME, Array, DType
from tilewright.program.ir.graph import Graph, Program
from tilewright.program.ir.ranges import Sizes

_MISINTERPRETED = DType.BF16, DType.F8E4M3FN, DType.F8E5M2


class TorchDevice:
    """It runs the very text that users are given."""

    def __init__(self, target: GpuTarget) -> None:
        self._target, self._interprets = target, triton.knobs.runtime.interpret
        if not (self._interprets or torch.cuda.is_available()):
            found = present_gpu()
            cause = found if isinstance(found, str) else "this build of torch has no CUDA"
            remedy = "Run it on a machine with a GPU and a CUDA build of torch, or set "
            remedy += "TRITON_INTERPRET=1 to try it slowly on the processor."
            raise InputError(
                "no_gpu", f"a kernel for {target.name} needs a GPU, but {cause}", remedy
            )
        self._type = "cpu" if self._interprets else "cuda"

    def holds(self, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.device.type == self._type

    def uploaded(self, array: Array, place: object = None) -> torch.Tensor:
        raw = torch.from_numpy(np.array(array, order="C").reshape(-1).view(np.uint8))
        return (
            raw.view(_dtype(array.dtype.name) or torch.uint8)
            .reshape(array.shape)
            .to(place or self._type)
        )

    def downloaded(self, tensor: torch.Tensor) -> Array:
        name = str(tensor.dtype).removeprefix("torch.")
        dtype = BY_NUMPY_NAME[name].numpy if name in BY_NUMPY_NAME else np.dtype(name)
        raw = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
        return np.asarray(
            raw.reshape(-1).view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)
        )

    def converted(self, tensor: torch.Tensor, dtype: str) -> torch.Tensor:
        if not (wanted := _dtype(dtype)):
            raise InputError("bad_array", f"torch has no tensors of {dtype}", "Give NumPy arrays.")
        return tensor.to(wanted)

    def finish(self, place: object) -> None:
        if not self._interprets:
            torch.cuda.synchronize(place)

    def function(self, name: str, kernel: Kernel) -> DeviceFunction:
        if self._interprets and any(s.dtype in _MISINTERPRETED for s in _buffers(kernel)):
            cause = "Triton's interpreter computes wrongly in bf16 and fp8"
            raise InputError("no_gpu", cause, "Run it on a GPU, or try the program in f16 or f32.")
        arguments = tuple(f"x{n}" for n in range(len(kernel.arguments)))
        source = print_kernels(
            [(kernel, Program("run", arguments, Graph((), ()), True))], self._target
        )
        run, told = module_of(f"{source}# {self._type}\n")["run"], told_sizes(kernel)
        quiet = partial(np.errstate, all="ignore") if self._interprets else nullcontext

        def call(tensors: Sequence[torch.Tensor], sizes: Sizes) -> Sequence[torch.Tensor]:
            try:
                with quiet():
                    return list(run(*tensors, *(sizes[dim.name] for dim in told)))
            except IndexError:
                raise stray_index(name) from None

        return call


def _buffers(kernel: Kernel) -> Iterator[Buffer]:
    every = statements((*kernel.arguments, *kernel.results, *kernel.body))
    return (statement for statement in every if isinstance(statement, Buffer))


def _dtype(name: str) -> torch.dtype | None:
    lacking = name in BY_NUMPY_NAME and not BY_NUMPY_NAME[name].record.in_torch
    return None if lacking else getattr(torch, name)
