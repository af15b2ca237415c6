"""A plan: a flat list of steps over numbered tensors, with the kernels that the steps launch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.hardware.ir.kernel import Buffer, Kernel
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.graph import Graph
from tilewright.program.ir.model import Port
from tilewright.program.ir.operators import TensorType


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
    setup: tuple[Launch, ...] = ()  # run once, on weights; what they write is then a weight too


def with_constants(plan: Plan, arrays: Mapping[int, Array]) -> Plan:
    """These inputs become weights, and launches that then read only weights join the setup."""
    fixed = {*plan.weights, *arrays, *(tensor for step in plan.setup for tensor in step.writes)}
    setup, steps = list(plan.setup), list[Step]()
    for step in plan.steps:
        if isinstance(step, Launch) and fixed.issuperset(step.reads):
            setup.append(step)
            fixed.update(step.writes)
        else:
            steps.append(step)
    inputs = tuple(binding for binding in plan.inputs if binding.tensor not in arrays)
    weights = {**plan.weights, **arrays}
    return replace(plan, inputs=inputs, weights=weights, steps=tuple(steps), setup=tuple(setup))


def size_in_bytes(tensor: TensorType) -> int:
    return tensor.size * tensor.dtype.bytes


def workspace_bytes(kernel: Kernel) -> int:
    """What a kernel keeps in main memory while it runs, besides its arguments and results."""
    main = kernel.results[0].memory
    scratch = (s for s in kernel.body if isinstance(s, Buffer) and s.memory == main)
    return sum(size_in_bytes(TensorType(buffer.dtype, buffer.shape)) for buffer in scratch)
