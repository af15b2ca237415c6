"""Lowers a stage to launches. Before the one that stores its results, others may pack its factors,
run its long scans, and reduce the parts of a split reduction, each into global memory."""

from __future__ import annotations

import math
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from tilewright.hardware.gpu.target import GLOBAL
from tilewright.hardware.ir.kernel import Access, Body, Buffer, Statement
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.sizes import highest, usual
from tilewright.program.ir.terms import (
    LINEAR,
    NOUGHT,
    Lookup,
    Read,
    Reduction,
    Term,
    apply,
    case,
    replace_reads,
    substitute,
    subterms,
)
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.gpu.programs import Output, ProgramBuilder, Tensors, sides_of
from tilewright.synthesis.schedulers.gpu.schedule import GpuSchedule, covering
from tilewright.synthesis.schedulers.loop_nest import Namer, trips_over
from tilewright.synthesis.schedulers.loops.chains import Chain, chains_in

_PART = "part"
_PLAIN, _SQUARE = 2048, 64  # elements of a block that only moves, and its side if it transposes
_MOST_PARTS = 64  # in one block
_ROW = 16  # elements: Triton takes wide loads from rows that are multiples of this


def lower(schedule: GpuSchedule, buffers: Mapping[str, Buffer], namer: Namer) -> Body:
    """`buffers` has the buffer in global memory for each of the stage's tensors."""
    lowering = _Lowering(schedule, buffers, namer)
    if schedule.packs:
        lowering.pack()
    if not lowering.scan():
        if schedule.parts > 1:
            lowering.split()
        lowering.finish()
    return tuple(lowering.body)


def plain_widths(
    addresses: Sequence[Index], lengths: Mapping[str, int], room: int
) -> dict[str, int]:
    """A block of about `room` elements, which lie close together under each of the addresses."""
    orders = [
        sorted(lengths, key=lambda a: abs(usual(at.factor(a))) or math.inf) for at in addresses
    ]
    inner = [*dict.fromkeys(order[0] for order in orders if order)]
    widths = dict.fromkeys(lengths, 1)
    for most in (_SQUARE, room) if inner[1:] else (room,):
        for axis in dict.fromkeys([*inner, *orders[0]]):
            rest = room * widths[axis] // math.prod(widths.values())
            widths[axis] = max(min(covering(usual(lengths[axis])), most, rest), widths[axis])
    return widths


def badly_laid_out(terms: Sequence[Term], tensors: Tensors) -> Iterator[tuple[Read, int]]:
    """The factors that no wide load can take, each with the digit that it had better end in."""
    starts = {term.start for term in terms if isinstance(term, Lookup)}
    for chain in filter(sides_of, chains_in(terms)):
        for read in (
            t for t in subterms(*chain.factors) if isinstance(t, Read) and t not in starts
        ):
            buffer, depth = (
                tensors.buffers[read.tensor],
                max(chain.axes, key=lambda a: usual(tensors.lengths[a])),
            )
            if len(read.free) < 2 or depth not in read.free or buffer.dtype is DType.BOOL:
                continue
            digits, shape = _digits(read, tensors)
            if digits[-1].variable and usual(shape[-1]) >= _ROW:
                if usual(shape[-1]) % (16 // buffer.dtype.bytes):
                    yield read, len(digits) - 1
            elif Index.of(depth) in digits:
                yield read, digits.index(Index.of(depth))


def _digits(read: Read, tensors: Tensors) -> tuple[tuple[Index, ...], tuple[int, ...]]:
    """With their extents. Those of a flat read are its axes."""
    if len(read.index) == len(shape := tensors.buffers[read.tensor].shape) > 1:
        return read.index, shape
    axes = sorted(read.free, key=lambda axis: (-abs(usual(read.index[0].factor(axis))), axis))
    return tuple(map(Index.of, axes)), tuple(tensors.lengths[axis] for axis in axes)


def tensors_of(stage: Stage, buffers: Iterable[Buffer], namer: Namer) -> Tensors:
    tensors = Tensors(stage.storage, namer, dict(stage.axes))
    for buffer in buffers:
        tensors.known(buffer)
    for scan in (term for term in stage.terms if isinstance(term, Reduction) and term.stop.free):
        tensors.lengths.setdefault(scan.variable, tensors.lengths[str(Chain.of(scan).scanned)])
    return tensors


class _Lowering:
    def __init__(self, schedule: GpuSchedule, buffers: Mapping[str, Buffer], namer: Namer) -> None:
        stage, self.schedule, self.namer = schedule.stage, schedule, namer
        self.tensors, self.widths = (
            tensors_of(stage, buffers.values(), namer),
            dict(schedule.blocks),
        )
        renamed = {name: partial(Read, buffer.name) for name, buffer in buffers.items()}
        self.outputs = [
            Output(buffers[t], at, replace_reads(term, renamed)) for t, at, term in stage.stores
        ]
        self.body: list[Statement] = []
        self.supports = stage.supports

    @property
    def terms(self) -> list[Term]:
        return [*subterms(*(output.term for output in self.outputs))]

    def _builder(
        self, widths: Mapping[str, int] | None = None, plain: bool = False
    ) -> ProgramBuilder:
        own = (
            replace(self.schedule, warps=4, stages=1, group=1, bulk=False, programs=0)
            if plain
            else self.schedule
        )
        return ProgramBuilder(self.tensors, own, self.widths | dict(widths or {}), self.supports)

    def _scratch(self, stem: str, dtype: DType, shape: Iterable[int]) -> Buffer:
        self.body.append(buffer := Buffer(self.namer(stem), GLOBAL, dtype, tuple(shape)))
        return self.tensors.known(buffer)

    def _replace(self, new: Mapping[Term, Term]) -> None:
        @cache
        def visit(term: Term) -> Term:
            return new.get(term) or term.rebuilt(tuple(map(visit, term.children)), term.indices)

        self.outputs = [output._replace(term=visit(output.term)) for output in self.outputs]

    def pack(self) -> None:
        for read, last in dict(badly_laid_out(self.terms, self.tensors)).items():
            digits, shape = _digits(read, self.tensors)
            order = [*(at for at in range(len(digits)) if at != last), last]
            names = [f"digit{letter}" for letter in string.ascii_lowercase[: len(digits)]]
            at = tuple(map(Index.of, names))
            source: Term = Read(read.tensor, at)
            if digits != read.index:
                source = substitute(read, dict(zip(map(str, digits), at, strict=True)))
            lengths = {names[n]: shape[n] for n in order}
            lengths[names[last]] = -(-shape[last] // _ROW) * _ROW
            self.tensors.lengths |= lengths
            buffer = self._scratch("packed", self.tensors.dtypes[read.tensor], lengths.values())
            # The padding is written too, since a mask within a wide store makes it many.
            inside = [Index.of(shape[last] - 1) - at[last]] * (lengths[names[last]] != shape[last])
            output = Output(buffer, tuple(at[n] for n in order), case(inside, source, NOUGHT))
            original = Access(self.tensors.buffers[read.tensor], source.indices)
            addresses = [Access(buffer, output.at).address, original.address]
            widths = plain_widths(addresses, lengths, 2 * _PLAIN)
            self.body.append(self._builder(widths, plain=True).launch([output], [*lengths]))
            self._replace({read: Read(buffer.name, tuple(digits[n] for n in order))})

    def scan(self) -> bool:
        """Whether that was all of the stage."""
        while long := self._long_scan():
            chain, direct = Chain.of(long), [output.term for output in self.outputs] == [long]
            axes = [axis for axis in self.tensors.lengths if axis in long.free]
            if direct := direct and {*axes} == {*self.schedule.order}:
                output = self.outputs[0]
            else:
                lengths = (self.tensors.lengths[axis] for axis in axes)
                buffer = self._scratch("scanned", self.tensors.dtype(long), lengths)
                output = Output(buffer, tuple(map(Index.of, axes)), long)
            along = str(chain.scanned)
            width = 1 if long.function == LINEAR else self.widths[along]
            builder = self._builder({along: width, long.variable: width})
            self.body.append(builder.chunked_scan(output, axes))
            if direct:
                return True
            self._replace({long: Read(output.buffer.name, output.at)})
        return False

    def _long_scan(self) -> Reduction | None:
        """An innermost one that no block holds."""
        scans = [term for term in self.terms if isinstance(term, Reduction) and term.stop.free]
        long = []
        for scan in scans:
            along = str(Chain.of(scan).scanned)
            width = self.widths.setdefault(scan.variable, self.widths[along])
            if (
                scan.function == LINEAR
                or width != self.widths[along]
                or width < highest(self.tensors.lengths[along])
            ):
                long.append(scan)
        return next((s for s in long if {*subterms(s.body)}.isdisjoint(long)), None)

    def split(self) -> None:
        """The parts are reduced apart, and then in their order."""
        axis, builder, lengths = self.schedule.split, self._builder(), self.tensors.lengths
        needed = builder.needed([output.term for output in self.outputs])
        first = next((term for term in needed if axis in Chain.of(term).axes), None)
        width = self.widths[axis]
        step = -(-usual(lengths[axis]) // (width * self.schedule.parts)) * width
        if not first or step >= highest(lengths[axis]):
            return
        group = builder.group(first, needed, needed[needed.index(first) :])
        if any(axis in member.free for member in group.members):
            raise Infeasible("a split axis is also one of the result's")
        loops = [
            a
            for a in dict.fromkeys([*self.schedule.order, *lengths])
            if any(a in m.free for m in group.members)
        ]
        count = lengths[_PART] = trips_over(builder.whole[axis], step, self.namer).offset
        reads: dict[object, Term] = {}
        with builder.grid({axis: step} | {a: self.widths[a] for a in loops}) as (scope, spans):
            outside = {**spans, axis: builder.whole[axis]}
            before = [
                t
                for t in needed[: needed.index(first)]
                if any(t in subterms(m) for m in group.members)
            ]
            builder.require(before, scope, outside)
            level = builder.accumulate(group, scope, outside, {axis: spans[axis]})
            blocks = [(m, m, builder.block_of(m, outside)) for m in group.members]
            for key, like, block in [
                *blocks,
                *([("level", group.extreme, level)] if level and group.extreme else []),
            ]:
                own = [a for a in lengths if a in like.free]
                # Programs that compute the same values each have a place for them.
                lacking = {a: c for a, c in builder.counters.items() if a != axis and a not in own}
                copies = (-(-lengths[a] // self.widths[a]) for a in lacking)
                buffer = self._scratch(
                    "parts", self.tensors.dtype(like), (*copies, count, *(lengths[a] for a in own))
                )
                at = tuple(map(Index.of, own))
                builder.store_block(
                    block,
                    buffer,
                    (*lacking.values(), builder.counters[axis], *at),
                    own,
                    scope,
                    outside,
                )
                reads[key] = Read(buffer.name, (*(ZERO for _ in lacking), Index.of(_PART), *at))
        self.body.append(builder.built)

        def joined(member: Reduction) -> Term:
            part = reads[member]
            if group.extreme and (rate := group.rates.get(member)):
                part *= apply("exp", (joined(group.extreme) - reads["level"]) * rate)
            return Reduction(member.function, _PART, ZERO, Index.of(count), part)

        self._replace({member: joined(member) for member in group.members})
        self.widths[_PART], self.supports = min(covering(count), _MOST_PARTS), {}

    def finish(self) -> None:
        loops, lengths = self.schedule.order, self.tensors.lengths
        builder, reduced = (
            self._builder(),
            {t.variable for t in self.terms if isinstance(t, Reduction)},
        )
        if reduced == {_PART}:
            address = Access(*self.outputs[0][:2]).address
            room = max(_PLAIN // self.widths[_PART], 1)
            builder = self._builder(
                plain_widths([address], {a: lengths[a] for a in loops}, room), plain=True
            )
        serial = () if reduced == {_PART} else self.schedule.serial
        self.body.append(builder.launch(self.outputs, loops, serial))
