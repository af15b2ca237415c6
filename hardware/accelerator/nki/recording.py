"""A kernel that has been recorded: its memory, and its instructions as steps of the simulator."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tilewright.hardware.accelerator.nki.layout import counter
from tilewright.hardware.accelerator.nki.matching import constant
from tilewright.hardware.accelerator.nki.recorder import Form, Issued, Recorder
from tilewright.hardware.accelerator.nki.tiles import Kind, Site, Storage, Tile
from tilewright.hardware.accelerator.simulator.events import profile_steps
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.interpreter import Execution, execute
from tilewright.hardware.ir.kernel import Buffer, Call, Kernel, TraceStep
from tilewright.hardware.profile import Profile
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.index import Index


class Peak(NamedTuple):
    bytes: int  # of each partition
    site: Site  # of the allocation that reached it


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    recorder: Recorder
    arguments: dict[str, Tile]
    results: tuple[Tile, ...]

    @property
    def target(self) -> AcceleratorTarget:
        return self.recorder.target

    @cached_property
    def forms(self) -> dict[Call, Form]:
        return {form.call: form for form, *_ in self.recorder.issued}

    def issued(self) -> Iterator[tuple[int, Issued]]:
        needless = self.recorder.needless
        for now, one in enumerate(self.recorder.issued):
            if now not in needless or one.storages[0].last > now:
                yield now, one

    @cached_property
    def peaks(self) -> dict[str, Peak]:
        """By memory on the chip. A tile is live from its first use to its last."""
        peaks: dict[str, Peak] = {}
        taken, live = Counter[str](), set[Storage]()
        for now, (_, storages, _, _) in self.issued():
            for storage in storages:
                if storage.kind.footprint and storage not in live:
                    live.add(storage)
                    memory = storage.kind.memory.name
                    taken[memory] += storage.kind.footprint
                    if memory not in peaks or taken[memory] > peaks[memory].bytes:
                        peaks[memory] = Peak(taken[memory], storage.site)
            for storage in storages:
                if storage.last == now and storage in live:
                    live.remove(storage)
                    taken[storage.kind.memory.name] -= storage.kind.footprint
        return peaks

    def unwritten(self) -> list[tuple[Site, str]]:
        """Where a tensor is read of which nothing has been written, and as which operand."""
        written = {tile.storage for tile in self.arguments.values()}
        found = {}
        for _, (form, storages, _, _) in self.issued():
            if not written.issuperset(storages):
                results = self.target.instructions[form.call.instruction].written
                for name, storage in zip(form.operands, storages, strict=True):
                    if name not in results and storage not in written:
                        found[form.site] = name
                written.update(storages)
        return list(found.items())

    def profile(self) -> Profile:
        """A memory that is too small for the kernel is taken to be just large enough."""
        memories = dict(self.target.memories)
        for name, peak in self.peaks.items():
            memories[name] = replace(memories[name], bytes=max(memories[name].bytes, peak.bytes))
        steps = self._steps(_Buffers(), values=False)
        return profile_steps(steps, replace(self.target, memories=memories))

    def run(self, arrays: Sequence[Array]) -> Execution:
        buffers = _Buffers()
        arguments, results = (
            tuple(buffers.of(tile.storage, []) for tile in tiles)
            for tiles in (self.arguments.values(), self.results)
        )
        steps = self._steps(buffers, values=True)
        return execute(Kernel(arguments, results, ()), self.target, arrays, steps)

    def _steps(self, buffers: _Buffers, values: bool) -> Iterator[TraceStep]:
        """Unless `values` are wanted, a form's first numbers stand for all the later ones."""
        for now, (form, storages, offsets, numbers) in self.issued():
            born: list[Buffer] = []
            used = {n: buffers.of(s, born) for n, s in zip(form.operands, storages, strict=True)}
            last = [s for s in dict.fromkeys(storages) if s.last == now and s.kind.footprint]
            call = _with_numbers(form, numbers) if values and numbers else form.call
            counters = dict(zip(map(counter, form.operands), offsets, strict=True))
            yield TraceStep(call, counters, used, born, [buffers.free(storage) for storage in last])


class _Buffers:
    """Gives each allocation a buffer of the IR, if possible one that is dead."""

    def __init__(self) -> None:
        self.held: dict[Storage, Buffer] = {}
        self.spare: defaultdict[Kind, list[Buffer]] = defaultdict(list)
        self.made = 0

    def of(self, storage: Storage, born: list[Buffer]) -> Buffer:
        if storage not in self.held:
            if not (spare := self.spare[storage.kind]):
                self.made += 1
                spare.append(replace(storage.kind.buffer, name=f"#{self.made}"))
            self.held[storage] = spare.pop()
            born.append(self.held[storage])
        return self.held[storage]

    def free(self, storage: Storage) -> Buffer:
        buffer = self.held.pop(storage)
        self.spare[storage.kind].append(buffer)
        return buffer


def _with_numbers(form: Form, numbers: Sequence[float]) -> Call:
    operands = dict(form.call.operands)
    for part, number in zip(form.numbers, numbers, strict=True):
        name = part.removesuffix(".offset")
        old = operands[name]
        operands[name] = Index(old.parts, int(number)) if type(old) is Index else constant(number)
    return replace(form.call, operands=operands)
