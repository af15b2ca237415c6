"""A plan: a flat list of steps over numbered tensors, with the kernels that the steps launch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.hardware.kernel import Buffer, Kernel
from tilewright.program.dtypes import Array
from tilewright.program.graph import Graph
from tilewright.program.model import Port
from tilewright.program.operators import TensorType


@dataclass(frozen=True)
class Launch:
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    kernel: str


@dataclass(frozen=True)
class OnHost:
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    graph: Graph
    label: str


@dataclass(frozen=True)
class Alias:
    """One tensor's memory under another shape, where a copy would have been."""

    reads: tuple[int]
    writes: tuple[int]


Step = Launch | OnHost | Alias


class Binding(NamedTuple):
    port: Port
    tensor: int


@dataclass(frozen=True, eq=False)
class Plan:
    name: str
    tensors: tuple[TensorType, ...]
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    weights: Mapping[int, Array]  # by tensor; they may be prepared when they are first asked for
    steps: tuple[Step, ...]
    kernels: Mapping[str, Kernel]


def size_in_bytes(tensor: TensorType) -> int:
    return tensor.size * tensor.dtype.bytes


def workspace_bytes(kernel: Kernel) -> int:
    """What a kernel keeps in main memory while it runs, besides its arguments and results."""
    main = kernel.results[0].memory
    scratch = (s for s in kernel.body if isinstance(s, Buffer) and s.memory == main)
    return sum(size_in_bytes(TensorType(buffer.dtype, buffer.shape)) for buffer in scratch)
