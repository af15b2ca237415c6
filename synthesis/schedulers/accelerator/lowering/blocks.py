"""Where a block of a value lies in its buffer on the chip."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Access, Buffer
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import Apply, Case, Lookup, Read, Reduction, Term
from tilewright.synthesis.fusion.spans import Span
from tilewright.synthesis.schedulers.accelerator.isel.covers import Value
from tilewright.synthesis.schedulers.accelerator.isel.layouts import EVERY_PARTITION
from tilewright.synthesis.schedulers.loop_nest import Namer


@dataclass(frozen=True)
class Placed:
    """The partition axis lies across the partitions and, where the block is longer than they are,
    is `stacked` along the buffer's second axis. The other axes follow."""

    buffer: Buffer
    partition_axis: str | None
    stacked: bool
    axes: tuple[str, ...]
    origin: Mapping[str, Span]
    halo: tuple[tuple[str, Index], ...] = ()  # its axes that are sums of the reader's

    @property
    def spanned(self) -> tuple[str, ...]:
        fixed = dict(self.halo)
        axes, across = tuple(axis for axis in self.axes if axis not in fixed), self.partition_axis
        return axes if across is None or across == EVERY_PARTITION else (across, *axes)

    def at(self, positions: Mapping[str, Index], partition: Index) -> Access:
        positions = {**positions, **{axis: at.substitute(positions) for axis, at in self.halo}}
        index = [partition]
        if self.stacked and (across := self.partition_axis):
            offset = positions[across] - self.origin[across].start - partition
            index.append(offset // self.buffer.shape[0])
        long_axes = (axis for axis in self.axes if self.origin[axis].most > 1)
        index += [positions[axis] - self.origin[axis].start for axis in long_axes]
        return Access(self.buffer, tuple(index) if len(index) > 1 else (partition, ZERO))


@dataclass(frozen=True)
class Allocator:
    target: AcceleratorTarget
    widths: Mapping[str, int]
    tensors: Mapping[str, Buffer]
    namer: Namer

    def __call__(
        self, value: Value, axes: tuple[str, ...], spans: Mapping[str, Span], unit: int = 1
    ) -> Placed:
        """Each run along the last axis starts at a multiple of `unit` elements."""
        shape = [self.target.work_memory.partitions if value.partition_axis else 1]
        if value.partition_axis and value.partition_axis != EVERY_PARTITION:
            most = spans[value.partition_axis].most
            width = min(self.widths[value.partition_axis], most)
            shape = [width, -(-most // width)] if most > width else [width]
        stacked, others = len(shape) > 1, tuple(a for a in axes if a != value.partition_axis)
        shape += [spans[axis].most for axis in others if spans[axis].most > 1]
        if len(shape) > 2:
            shape[-1] += -shape[-1] % unit
        assert value.dtype is not None
        padded = tuple(shape) if len(shape) > 1 else (shape[0], 1)
        buffer = Buffer(self.namer(self._stem(value)), value.memory, value.dtype, padded)
        return Placed(buffer, value.partition_axis, stacked, others, spans)

    def _stem(self, value: Value) -> str:
        match value.term:
            case _ if self.target.memories[value.memory].bank:
                return value.memory
            case Read(tensor) | Case(_, Read(tensor)) | Lookup(Read(tensor)):
                return f"{self.tensors[tensor].name}_tile"
            case Apply(function) if value.term.tensors:
                return "cast" if function.startswith("to_") else function.replace("_", "")
            case Reduction(function):
                return "sum" if function == "add" else function[:3]
        return "index" if value.term.free else "constant"


def stand_in(name: str, block: Placed) -> Term:
    """A term for what the block holds, from which to build one that an instruction computes."""
    return Read(name, tuple(map(Index.of, block.spanned)))
