"""Estimates the time of a launch from what one of its programs does, with cold caches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.hardware.gpu.codegen.functions import SPELLINGS
from tilewright.hardware.gpu.descriptors import loading_window, window_of
from tilewright.hardware.gpu.launches import Dot, Launch, launches, limits, only_loop, ranges_of
from tilewright.hardware.gpu.target import (
    GLOBAL,
    GROUP_ROWS,
    GROUP_WARPS,
    HOPPER,
    REGISTER_FILE,
    REGISTERS,
    WARP,
    Card,
    Fitted,
    GpuTarget,
)
from tilewright.hardware.ir.kernel import Access, Body, Buffer, Compute, Loop
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index
from tilewright.program.ir.sizes import usual
from tilewright.program.ir.terms import Apply, Case, Read, Reduction, Term, subterms

_MOST_REGISTERS, _BASE_REGISTERS = 255, 24  # of a thread
_SPILLING = 1.05  # times the most registers: the count is rough, and the compiler has the last word
_MOST_THREADS, _MOST_RESIDENT = 2048, 32  # on one multiprocessor, and programs there
_VECTOR, _SECTOR, _LINE = 16, 32, 128  # bytes of a thread's widest access, and of the caches' units
_UNROLLED = 32  # bytes of a thread, that a plain loop loads before it waits
_KEPT = 0.25  # of the L2 cache: a smaller tensor is read from memory once


@dataclass
class Work:
    """Of one program, but for `dram_bytes`. Only `Fitted` figures are missing to make it a time."""

    programs: int  # iterations of the grid
    warps: int
    persistent: int = 0  # the programs that share those, if each has not its own
    dram_bytes: float = 0
    l2_bytes: float = 0
    accesses: float = 0  # by a warp
    lines: float = 0  # of the cache, that those touch
    instructions: float = 0  # on one lane
    tensor: float = 0  # multiply-adds
    small_tensor: float = 0
    f32: float = 0
    operand_bytes: float = 0
    waits: float = 0
    fills: float = 0  # of a loop's pipeline
    barriers: float = 0
    steps: float = 0
    shared_bytes: float = 0
    registers: float = 0  # of a thread

    def resident(self, card: Card) -> int:
        """How many programs a multiprocessor holds at once."""
        threads = WARP * self.warps
        if self.registers > _SPILLING * min(_MOST_REGISTERS, REGISTER_FILE // threads):
            return 0
        by_registers = max(REGISTER_FILE // (threads * min(self.registers, _MOST_REGISTERS)), 1)
        by_memory = card.shared_bytes // max(self.shared_bytes, 1)
        return int(min(by_registers, by_memory, _MOST_THREADS // threads, _MOST_RESIDENT))


def estimate_us(body: Body, target: GpuTarget) -> float:
    return sum(time_us(work_of(launch, target), target) for launch in launches(body))


def time_us(work: Work, target: GpuTarget, fitted: Fitted | None = None) -> float:
    card, rates, fit = target.card, target.rates, fitted or target.file.fitted
    if not (resident := work.resident(card)):
        return math.inf
    each = -(-work.programs // card.multiprocessors)
    together = min(resident, each, max(work.persistent // card.multiprocessors, 0) or resident)
    products = (
        work.tensor / fit.tensor_share + work.small_tensor / fit.small_tensor_share
    ) / rates.half
    products += work.f32 / fit.f32_share / rates.f32
    products = _softly(products, work.operand_bytes / fit.operand_bytes_per_cycle)
    others = work.instructions * fit.arithmetic / rates.f32 + work.accesses * fit.access
    others += work.lines * fit.line
    others *= 1 + fit.few_warps / (together * work.warps)
    busy = _softly(
        products + fit.overlap * others, others, work.l2_bytes / fit.feed_bytes_per_cycle
    )
    idle = work.waits * fit.wait + work.barriers * fit.barrier + work.steps * fit.step
    idle += (fit.start + work.fills * fit.fill) / (each / together if work.persistent else 1)
    cycles = _softly(
        each * (busy + fit.dispatch),
        max(each / together, 1) * (busy + idle),
        work.programs * work.l2_bytes / (fit.l2_bytes_per_cycle * card.multiprocessors),
    )
    moving = work.dram_bytes / (card.bytes_per_ns * fit.dram_share)
    return target.launch_us + fit.gap_us + _softly(cycles / card.ghz, moving) / 1e3


def _softly(*limits: float) -> float:
    """The greatest, and more where another is near it, since they do not overlap wholly."""
    return float(sum(limit**4 for limit in limits) ** 0.25)


def work_of(launch: Launch, target: GpuTarget) -> Work:
    return _Counter(launch, target).count()


@dataclass
class _Counter:
    launch: Launch
    target: GpuTarget

    def __post_init__(self) -> None:
        self.work = Work(
            usual(self.launch.iterations), self.launch.hints.warps, self.launch.hints.programs
        )
        self.threads = WARP * self.work.warps
        self.at = {loop.counter: (usual(loop.trips.offset) - 1) // 2 for loop in self.launch.grid}
        self.moved: dict[Buffer, dict[frozenset[str], float]] = {}  # by the counters that move it
        self.operands = {read.tensor for dot in self.launch.dots.values() for read in dot[:2]}
        self.passing = 0.0  # the most words that one statement needs for itself

    def count(self) -> Work:
        work = self.work
        held = self._body(self.launch.body, 1, set(), looped=False)
        work.registers = _BASE_REGISTERS + (held + self.passing) / self.threads
        work.dram_bytes = sum(itertools.starmap(self._from_memory, self.moved.items()))
        return work

    def _from_memory(self, buffer: Buffer, moved: Mapping[frozenset[str], float]) -> float:
        """Programs that run at the same time share what they read."""
        card, size = self.target.card, usual(buffer.bytes)
        wave = min(max(self.work.resident(card), 1) * card.multiprocessors, self.work.programs)
        once = again = 0.0
        for counters, each in moved.items():
            distinct, near, room = 1.0, 1.0, float(wave)
            for loop in reversed(self.launch.grid):
                trips = usual(loop.trips.offset)
                if loop.counter in counters:
                    distinct, near = distinct * trips, near * min(trips, room)
                room = max(room / trips, 1)
            once, again = once + distinct * each, again + near * each * self.work.programs / wave
        return min(once, size) if size < _KEPT * card.l2_bytes or again <= 1.01 * once else again

    def _body(self, body: Body, times: float, seen: set[Term], looped: bool) -> float:
        """Gives the words of its buffers in registers."""
        held = inner = 0.0
        waits: list[float] = []
        for statement in body:
            if isinstance(statement, Loop):
                trips = max(statement.trips.evaluate(self.at), 1)
                self.at[statement.counter] = (trips - 1) // 2
                self.work.steps += times * trips * (not only_loop(statement.body))
                self.work.fills += times * (not (looped and only_loop(body)))
                inner = max(
                    inner, self._body(statement.body, times * trips, {*seen}, looped or trips > 1)
                )
            elif isinstance(statement, Compute):
                waits += self._compute(statement, times, seen, looped)
                buffer = statement.result.buffer
                if (
                    buffer.memory == REGISTERS
                    and buffer.name not in self.operands
                    and buffer in body
                ):
                    held += self.launch.elements(statement.extents) * (
                        Read(buffer.name, statement.result.index) not in statement.reads
                    )
        self.work.waits += times * max(waits, default=0)
        return held + inner

    def _compute(
        self, compute: Compute, times: float, seen: set[Term], looped: bool
    ) -> list[float]:
        """Gives how much of a load's latency each of its loads waits."""
        work, launch, ranges, waits = self.work, self.launch, ranges_of(compute), []
        dot, stages = launch.dots.get(compute), launch.hints.stages
        if launch.is_chunked(compute):
            last = [*compute.extents][-1]
            times *= (chunks := -(-usual(compute.extents[last].offset) // launch.widths[last]))
            work.steps, waits = work.steps + times, [float(chunks)]
        is_operand = compute.result.buffer.name in self.operands
        copied = compute in launch.copies
        live = 0.0
        for term in subterms(compute.value):
            if term in seen or term.is_constant or (dot and term is compute.reductions[-1].body):
                continue
            seen.add(term)
            size = max(launch.elements(term.free), self.threads)
            if isinstance(term, Read) and (access := compute.reads[term]).buffer.memory == GLOBAL:
                vector = self._access(access, ranges, times, compute)
                pipelined = (
                    (is_operand or not launch.dots) and looped and stages > 1 and vector >= 4
                )
                stored = size * access.buffer.dtype.bytes
                unrolled = looped and not launch.dots and not compute.reductions
                alone = min(stored / self.threads / _UNROLLED, 1) if unrolled else 1
                waits.append(1 / (stages - 1) if pipelined else alone)
                work.shared_bytes += stored * (stages if pipelined else is_operand)
                work.barriers += times * (is_operand and not pipelined)
                in_flight = 0 if pipelined else max(stored / 4, size * (vector < 4))
                live += in_flight + (2 * stored / vector if looped and vector < _LINE else 0)
                work.instructions += times * size * (access.buffer.dtype.bytes < 4 and not copied)
            elif isinstance(term, Apply):
                cost = SPELLINGS[term.function].instructions if term.function in SPELLINGS else 1
                work.instructions += times * size * cost
            elif isinstance(term, Reduction) and not dot:
                self._reduction(term, size, times)
                live += launch.elements(term.body.free)
        if dot:
            self._dot(compute, dot, times)
        elif compute.result.buffer.memory == GLOBAL:
            vector = self._access(compute.result, ranges, times, compute)
            if work.persistent:  # it is staged while the next loads are under way
                staged = launch.elements(compute.extents) * compute.result.buffer.dtype.bytes
                work.shared_bytes += staged / (1 if vector == _LINE else 4)
            work.barriers += times * 2 * bool(launch.dots)
        elif is_operand and not copied:
            work.instructions += times * launch.elements(compute.extents)
            live += launch.elements(compute.extents) / 2
        self.passing = max(self.passing, live)
        return waits

    def _reduction(self, term: Reduction, results: int, times: float) -> None:
        size = self.launch.elements(term.body.free | {term.variable})
        across = self.launch.elements(term.free) < self.work.warps * (8 if self.launch.dots else 1)
        shuffles = (
            2
            * min(math.log2(WARP * size / results + 1), 5)
            * min(results * WARP, size, 8 * self.threads)
        )
        self.work.instructions += times * (
            size * (3 if term.stop.free else 1) + shuffles / (8 if self.launch.dots else 1)
        )
        self.work.barriers += times * (3 if across and self.work.warps > 1 else 1)

    def _dot(self, compute: Compute, dot: Dot, times: float) -> None:
        work, dtype = self.work, compute.reads[dot.left].buffer.dtype
        rows, columns, depth = map(self.launch.width, dot[2:])
        groups = work.warps // GROUP_WARPS
        grouped = groups and rows >= GROUP_ROWS and self.target.card.capability >= HOPPER
        if grouped and self.launch.chains_dots:  # Triton then gives each group its own rows
            rows = max(rows, groups * GROUP_ROWS)
        count = times * rows * columns * depth
        if dtype is DType.F32:
            work.f32 += count
            per_side = math.sqrt(max(rows * columns / self.threads, 1))
            work.operand_bytes += count * 2 * dtype.bytes / per_side / 4
            self.passing = max(self.passing, self.threads * per_side * min(depth, 32))
        elif grouped:
            each = min(columns // max(groups * GROUP_ROWS // rows, 1), 256)
            work.tensor += count
            work.operand_bytes += count * dtype.bytes * (1 / GROUP_ROWS + 1 / max(each, 8))
        else:
            work.small_tensor += max(count, times * depth * work.warps * 16 * 8)
            work.operand_bytes += times * depth * dtype.bytes * (rows * work.warps + columns)
            self.passing = max(self.passing, depth * (rows * work.warps + columns) / 4)
        work.barriers += times

    def _access(
        self, access: Access, ranges: Mapping[str, Index], times: float, compute: Compute
    ) -> int:
        """Gives the bytes that one thread moves with one instruction."""
        launch, work, item = self.launch, self.work, access.buffer.dtype.bytes
        picks = [own for own in compute.lookups if compute.reads[own.start] == access]
        address = picks[0].spread if picks else access.address
        own = [name for name in ranges if name in address.free]
        used = {name: min(ranges[name].evaluate(self.at), launch.widths[name]) for name in own}
        run, vector = 1, item
        for name in sorted(own, key=lambda name: abs(usual(address.factor(name)))):
            run *= used[name] if abs(usual(address.factor(name))) == run else 1
        if inner := next((name for name in own if address.factor(name) == 1), None):
            steps = [address - Index.of(inner), *limits(ranges[inner], launch.widths[inner])]
            steps += [
                g
                for t in subterms(compute.value)
                if isinstance(t, Case)
                for g in t.guards
                if inner in g.free
            ]
            numbers = (usual(n) for i in steps for n in (i.offset, *(f for _, f in i.parts)))
            share = max(launch.elements(own) // self.threads, 1)
            vector = item * math.gcd(_VECTOR // item, launch.widths[inner], share, *numbers)
        useful = times * math.prod(used.values()) * item
        sectors = max(_SECTOR / (run * item), 1) * (1 + 0.5 * (run * item < _LINE))
        work.l2_bytes += useful * sectors
        moved = self.moved.setdefault(access.buffer, {})
        moving = address.free.union(*(p.pick.free for p in picks), self.at if picks else ())
        moved[moving] = moved.get(moving, 0) + useful
        stores = access is compute.result
        if window_of(access, ranges, launch) if stores else loading_window(compute, launch):
            return _LINE
        accesses = times * max(launch.elements(own) * item / vector / WARP, work.warps)
        work.accesses += accesses
        work.lines += accesses * WARP * vector / max(min(run * item, _LINE), vector)
        return vector
