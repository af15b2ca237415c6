"""Gives each tensor that a plan computes a buffer, to be used again once nothing refers to it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from tilewright.program.ir.ranges import resolved
from tilewright.synthesis.plans.plan import (
    Launch,
    OnHost,
    Plan,
    Step,
    size_in_bytes,
    workspace_bytes,
)


@dataclass
class Buffers:
    """Inputs and weights have none: they are the caller's."""

    sizes: list[int] = field(default_factory=list)
    of: dict[int, int] = field(default_factory=dict)  # by tensor
    released: list[list[int]] = field(default_factory=list)  # by each step
    reuses: int = 0
    workspace: int = 0  # the most that one kernel needs for itself
    unshared: int = 0  # the bytes of all computed tensors and workspaces

    @property
    def peak(self) -> int:
        return sum(self.sizes) + self.workspace


def allocate(plan: Plan) -> Buffers:
    """At the usual sizes, if they are left to run time."""
    allocator = _Allocator(plan.at())
    for step in plan.steps:
        allocator.add(step)
    return allocator.buffers


class _Allocator:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.buffers = plan, Buffers()
        self.uses = Counter(tensor for step in plan.steps for tensor in step.reads)
        self.uses.update(output.tensor for output in plan.outputs)
        self.references = Counter[int]()  # of each buffer: the reads of it that are still to come
        self.free: list[int] = []

    def add(self, step: Step) -> None:
        """A kernel reads its arguments while it writes, so it gets none of their buffers. The host
        has its whole result before it stores any, so it may work in place."""
        self.buffers.released.append([])
        if isinstance(step, OnHost):
            self._release(step)
        shared = self.plan.shared(step)
        for tensor in step.writes:
            buffer = self.buffers.of.get(shared[tensor]) if tensor in shared else self._take(tensor)
            if buffer is not None:
                self.buffers.of[tensor] = buffer
                self.references[buffer] += self.uses[tensor]
        if not isinstance(step, OnHost):
            self._release(step)
        if isinstance(step, Launch):
            workspace = resolved(workspace_bytes(self.plan.kernels[step.kernel]), self.plan.sizes)
            self.buffers.workspace = max(self.buffers.workspace, workspace)
            self.buffers.unshared += workspace

    def _release(self, step: Step) -> None:
        for buffer in (self.buffers.of[t] for t in step.reads if t in self.buffers.of):
            self.references[buffer] -= 1
            if not self.references[buffer]:
                self.free.append(buffer)
                self.buffers.released[-1].append(buffer)

    def _take(self, tensor: int) -> int:
        """The smallest free buffer that fits; or else the largest, made larger; or a new one."""
        sizes, size = self.buffers.sizes, size_in_bytes(self.plan.tensors[tensor])
        self.buffers.unshared += size
        if not self.free:
            sizes.append(size)
            return len(sizes) - 1
        buffer = min(self.free, key=lambda b: (sizes[b] < size, abs(sizes[b] - size)))
        self.free.remove(buffer)
        sizes[buffer] = max(sizes[buffer], size)
        self.buffers.reuses += 1
        return buffer
