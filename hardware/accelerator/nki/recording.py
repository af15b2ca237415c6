"""A kernel that has been recorded: its memory, and its instructions as steps of the simulator."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tilewright.hardware.accelerator.nki.layout import counter
from tilewright.hardware.accelerator.nki.matching import constant
from tilewright.hardware.accelerator.nki.names import broken, unsupported
from tilewright.hardware.accelerator.nki.recorder import Form, Issued, Recorder
from tilewright.hardware.accelerator.nki.source_lines import place_of
from tilewright.hardware.accelerator.nki.spills import spilled
from tilewright.hardware.accelerator.nki.tiles import Kind, Site, Storage, Tile
from tilewright.hardware.accelerator.simulator.events import profile_steps
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.interpreter import Execution, execute
from tilewright.hardware.ir.kernel import Buffer, Call, Kernel, TraceStep
from tilewright.hardware.isa.memory import Memory
from tilewright.hardware.profile import Profile
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.index import Index

_SLACK = 0.1  # by this share SBUF may be overfull before spills are simulated


class Peak(NamedTuple):
    bytes: int  # of each partition
    site: Site  # of the allocation that reached it

    def described(self, memory: Memory) -> str:
        live = f"{self.bytes:,} bytes of each {memory.name} partition are live at once"
        return f"with this tile, {live}, but there are {memory.bytes:,}"


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    recorder: Recorder
    arguments: dict[str, Tile]
    results: tuple[Tile, ...]
    legacy: bool  # whether it is written for `neuronxcc.nki`

    @property
    def target(self) -> AcceleratorTarget:
        return self.recorder.target

    @cached_property
    def as_written(self) -> list[Issued]:
        """Without the instructions that the compiler would drop."""
        needless, dead = self.recorder.needless, self.recorder.dead_stores.dead
        return [
            one
            for now, one in enumerate(self.recorder.issued)
            if now not in dead and (now not in needless or one.storages[0].last > now)
        ]

    @cached_property
    def demands(self) -> dict[str, Peak]:
        """The peaks that it would have without spills."""
        return _peaks(self.as_written)

    @cached_property
    def issued(self) -> list[Issued]:
        """With spills. Only the older compiler makes them from PSUM, and those go to SBUF."""
        issued, peaks = self.as_written, self.demands
        for memory in sorted(self.target.memories.values(), key=lambda memory: -memory.bank):
            peak, most = peaks.get(memory.name), memory.bytes * (1 if memory.bank else 1 + _SLACK)
            if peak and peak.bytes > most:
                if memory.bank and not self.legacy:
                    remedy, place = "Keep fewer or smaller tiles.", place_of(peak.site)
                    raise broken(peak.described(memory), remedy).at(place)
                issued = spilled(issued, memory, self.recorder)
                peaks = _peaks(issued)
        return issued

    @cached_property
    def peaks(self) -> dict[str, Peak]:
        return self.demands if self.issued is self.as_written else _peaks(self.issued)

    @cached_property
    def forms(self) -> dict[Call, Form]:
        return {one.form.call: one.form for one in self.issued}

    def unwritten(self) -> list[tuple[Site, str]]:
        """Where a tensor is read of which nothing has been written, and as which operand."""
        written = {tile.storage for tile in (*self.arguments.values(), *self.recorder.constants)}
        found = {}
        for form, storages, _, _ in self.as_written:
            if not written.issuperset(storages):
                for at, (name, storage) in enumerate(zip(form.operands, storages, strict=True)):
                    if at not in form.written and storage not in written:
                        found[form.site] = name
                written.update(storages)
        return list(found.items())

    def profile(self) -> Profile:
        """A memory that is slightly too small for the kernel is taken to be just large enough."""
        memories = dict(self.target.memories)
        for name, peak in self.peaks.items():
            memories[name] = replace(memories[name], bytes=max(memories[name].bytes, peak.bytes))
        steps = _steps(self.issued, _Buffers(), values=False)
        return profile_steps(steps, replace(self.target, memories=memories))

    def run(self, arrays: Sequence[Array]) -> Execution:
        for what, site in self.recorder.valueless.items():
            raise unsupported(f"the result of {what}", "Leave --against out.").at(place_of(site))
        buffers, constants = _Buffers(), self.recorder.constants
        arguments, results = (
            tuple(buffers.of(tile.storage, []) for tile in tiles)
            for tiles in ((*self.arguments.values(), *constants), self.results)
        )
        steps, given = _steps(self.as_written, buffers, values=True), [*arrays, *constants.values()]
        return execute(Kernel(arguments, results, ()), self.target, given, steps)


def _last_uses(issued: Sequence[Issued]) -> dict[Storage, int]:
    return {storage: now for now, one in enumerate(issued) for storage in one.storages}


def _peaks(issued: Sequence[Issued]) -> dict[str, Peak]:
    """By memory on the chip. A tile is live from its first use to its last."""
    peaks: dict[str, Peak] = {}
    taken, live, last = Counter[str](), set[Storage](), _last_uses(issued)
    for now, (_, storages, _, _) in enumerate(issued):
        for storage in storages:
            if storage.kind.footprint and storage not in live:
                live.add(storage)
                memory = storage.kind.memory.name
                taken[memory] += storage.kind.footprint
                if memory not in peaks or taken[memory] > peaks[memory].bytes:
                    peaks[memory] = Peak(taken[memory], storage.site)
        for storage in storages:
            if last[storage] == now and storage in live:
                live.remove(storage)
                taken[storage.kind.memory.name] -= storage.kind.footprint
    return peaks


def _steps(issued: Sequence[Issued], buffers: _Buffers, values: bool) -> Iterator[TraceStep]:
    """Unless `values` are wanted, a form's first numbers stand for all the later ones."""
    last = _last_uses(issued)
    for now, (form, storages, offsets, numbers) in enumerate(issued):
        born: list[Buffer] = []
        used = {n: buffers.of(s, born) for n, s in zip(form.operands, storages, strict=True)}
        dead = [s for s in dict.fromkeys(storages) if last[s] == now and s.kind.footprint]
        call = _with_numbers(form, numbers) if values and numbers else form.call
        counters = dict(zip(map(counter, form.operands), offsets, strict=True))
        yield TraceStep(call, counters, used, born, [buffers.free(storage) for storage in dead])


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
