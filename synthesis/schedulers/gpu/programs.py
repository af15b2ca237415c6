"""Lowers terms to one launch. Each reduction and each factor of a matrix product is a block in
registers, made in the outermost loop that fixes it. Everything else is inlined where it is used."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from tilewright.hardware.gpu.target import REGISTERS
from tilewright.hardware.ir.arithmetic import Kind, Kinds
from tilewright.hardware.ir.kernel import Access, Body, Buffer, Compute, Hints, Loop
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.sizes import highest, usual
from tilewright.program.ir.terms import (
    IDENTITIES,
    NOUGHT,
    Case,
    Lookup,
    Read,
    Reduction,
    Term,
    apply,
    subterms,
)
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.masks import unmasked
from tilewright.synthesis.fusion.spans import Span, Spans
from tilewright.synthesis.schedulers.gpu.schedule import GpuSchedule
from tilewright.synthesis.schedulers.loop_nest import Namer, Scope, cut, divided
from tilewright.synthesis.schedulers.loops.blocks import frame
from tilewright.synthesis.schedulers.loops.chains import Chain
from tilewright.synthesis.schedulers.online import growth
from tilewright.verifier.kernels.precision import Precision
from tilewright.verifier.logic.meaning import FINITE_IDENTITIES

Places = Mapping[str, Index]
_STEMS = {"add": "total", "maximum": "largest", "minimum": "smallest"}


class Output(NamedTuple):
    """`at` is in the launch's axes."""

    buffer: Buffer
    at: tuple[Index, ...]
    term: Term


class Group(NamedTuple):
    """Reductions that share a loop. Some may be sums that depend on an `extreme` among them, and
    are rescaled at their `rates` whenever it moves."""

    members: list[Reduction]
    extreme: Reduction | None
    rates: dict[Reduction, Term]


def sides_of(chain: Chain) -> tuple[frozenset[str], frozenset[str]] | None:
    """If it is a product of matrices, the axes that only one factor has, for each."""
    if not chain.factors or any(not factor.free >= {*chain.axes} for factor in chain.factors):
        return None
    left, right = chain.factors
    sides = left.free - right.free, right.free - left.free
    return sides if all(sides) else None


@dataclass
class Tensors:
    """What the launches of one stage share."""

    storage: DType
    namer: Namer
    lengths: dict[str, int]  # of the axes
    buffers: dict[str, Buffer] = field(default_factory=dict)
    dtypes: dict[str, DType] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.kinds, self.precision = Kinds(self.dtypes), Precision(self.storage, self.dtypes, True)

    def known(self, buffer: Buffer) -> Buffer:
        self.buffers[buffer.name], self.dtypes[buffer.name] = buffer, buffer.dtype
        return buffer

    def dtype(self, term: Term) -> DType:
        """Of a buffer that holds it."""
        return {Kind.I32: DType.I32, Kind.I64: DType.I64}.get(self.kinds.of(term), DType.F32)

    def operand_dtype(self, factors: Sequence[Term]) -> DType | None:
        """For the tensor cores if that loses nothing, or no more than the program's own dtype."""

        def fits(factor: Term, dtype: DType) -> bool:
            if (exact := self.precision.exact(factor)) and dtype.holds(exact):
                return True
            stored = isinstance(factor, Read | Case | Lookup)
            return dtype is self.storage and not stored and self.precision.keeps(factor, dtype)

        if any(self.kinds.of(factor) not in (Kind.WHOLE, Kind.F32) for factor in factors):
            return None
        halves = (d for d in (DType.F16, DType.BF16) if all(fits(f, d) for f in factors))
        return next(halves, DType.F32)


@dataclass
class ProgramBuilder:
    """`supports` has, for reduced axes, the guards outside which nothing needs doing."""

    tensors: Tensors
    schedule: GpuSchedule
    widths: Mapping[str, int]
    supports: Mapping[str, list[Index]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.namer = self.tensors.namer
        self.whole = {axis: Span.whole(n) for axis, n in self.tensors.lengths.items()}
        self.placed: dict[object, Read] = {}
        self.moving: dict[Term, Read] = {}  # what stands for an extreme inside its own loop
        self.counters: dict[str, Index] = {}  # of the grid, by axis

    def is_cut(self, axis: str) -> bool:
        return self.widths[axis] < highest(self.tensors.lengths[axis])

    def launch(
        self, outputs: Sequence[Output], loops: Sequence[str], serial: Collection[str] = ()
    ) -> Loop:
        inner = {axis: self.widths[axis] for axis in loops if axis in serial and self.is_cut(axis)}
        with (
            self.grid({a: self.widths[a] for a in loops if a not in inner}) as outside,
            cut(*outside, inner, self.namer) as inside,
        ):
            self.require([output.term for output in outputs], *inside)
            for output in outputs:
                self.store(output, loops, *inside)
        return self.built

    @contextmanager
    def grid(self, steps: Mapping[str, int]) -> Iterator[tuple[Scope, Spans]]:
        """Leaves the launch in `built`."""
        spans, loops = dict(self.whole), dict[str, Index]()
        for axis, step in steps.items():
            if step < highest(self.tensors.lengths[axis]):
                name = self.namer(axis)
                loops[name], spans[axis] = divided(spans[axis], step, name, self.namer)
                self.counters[axis] = Index.of(name)
        if (size := self.schedule.group) > 1 and len(loops) > 1:
            *_, (name, trips), _ = loops.items()
            if not trips.parts and trips.constant > size and trips.constant % size == 0:
                outer, inner = self.namer("group"), self.namer("member")
                digits = {name: Index.of(outer) * size + Index.of(inner)}
                *first, _, last = loops.items()
                loops = dict([*first, (outer, trips // size), last, (inner, Index.of(size))])
                self.namer.trips |= {outer: trips.constant // size, inner: size}
                spans = {
                    a: Span(s.start.substitute(digits), s.size.substitute(digits), s.most)
                    for a, s in spans.items()
                }
                self.counters = {a: c.substitute(digits) for a, c in self.counters.items()}
        yield (scope := Scope(spans)), spans
        body: Body = tuple(scope.body)
        for counter, trips in reversed([*loops.items()] or [(self.namer("program"), Index.of(1))]):
            self.built = Loop(counter, trips, body, parallel=True)
            body = (self.built,)

    def store(self, output: Output, loops: Sequence[str], scope: Scope, spans: Spans) -> None:
        address = Access(output.buffer, output.at).address
        axes = sorted(loops, key=lambda axis: -abs(usual(address.factor(axis))))
        variables = frame(axes, spans, self.namer)
        result = Access(
            output.buffer, tuple(digit.substitute(variables.places) for digit in output.at)
        )
        self._add(
            scope, variables.extents, result, self._inlined(output.term, spans, variables.places)
        )

    def block_of(self, term: Reduction, spans: Spans) -> Read:
        return self.placed[_key(term, spans)]

    def store_block(
        self,
        block: Read,
        buffer: Buffer,
        at: Sequence[Index],
        axes: Sequence[str],
        scope: Scope,
        spans: Spans,
    ) -> None:
        variables = frame(axes, spans, self.namer)
        result = Access(buffer, tuple(digit.substitute(variables.places) for digit in at))
        self._add(scope, variables.extents, result, block)

    def chunked_scan(self, output: Output, loops: Sequence[str]) -> Loop:
        """The scanned axis may be longer than its block."""
        assert isinstance(output.term, Reduction)
        chain = Chain.of(output.term)
        inner = (term for term in subterms(chain.body) if isinstance(term, Reduction))
        if any(not term.free.isdisjoint(chain.axes) for term in inner):
            raise Infeasible("a long scan cannot take its elements from a reduction")
        others = [axis for axis in loops if axis != chain.scanned]
        with self.grid({axis: self.widths[axis] for axis in others}) as (scope, spans):
            self.require([chain.body], scope, spans)
            extents, places, value = self._scan(chain, others, spans)
            result = Access(output.buffer, tuple(digit.substitute(places) for digit in output.at))
            self._add(scope, extents, result, value)
        return self.built

    # Reductions.

    def needed(self, roots: Sequence[Term]) -> list[Reduction]:
        """The reductions that the roots need for one block of their own axes, each after those
        that it needs."""
        depths: dict[Reduction, int] = {}

        @cache
        def depth(term: Term, bound: frozenset[str]) -> int:
            if not isinstance(term, Reduction):
                return max((depth(child, bound) for child in term.children), default=0)
            chain = Chain.of(term)
            own = frozenset(filter(self.is_cut, chain.axes))
            if not term.free.isdisjoint(bound):
                return depth(chain.body, bound | own)
            return depths.setdefault(term, depth(chain.body, own) + 1)

        for root in roots:
            depth(root, frozenset())
        return sorted(depths, key=lambda term: (depths[term], self._loops(term)))

    def _loops(self, term: Reduction) -> bool:
        return any(map(self.is_cut, Chain.of(term).axes))

    def require(self, roots: Sequence[Term], scope: Scope, spans: Spans) -> None:
        needed = self.needed(roots)
        for term in needed:
            waiting = [
                t for t in needed if _key(t, spans) not in self.placed and t not in self.moving
            ]
            if term not in waiting:
                continue
            home = self._home(term, scope, spans)
            if self._loops(term):
                alike = [other for other in waiting if self._home(other, scope, spans) is home]
                self.accumulate(self.group(term, alike, waiting), home, spans)
            else:
                self._at_once(term, home, spans)

    def _home(self, term: Term, scope: Scope, spans: Spans) -> Scope:
        return scope.home_of({axis: spans[axis] for axis in term.free})

    def group(
        self, first: Reduction, alike: Sequence[Reduction], waiting: Sequence[Reduction]
    ) -> Group:
        group, axes = Group([first], None, {}), Chain.of(first).axes
        for other in alike:
            if other is first or Chain.of(other).axes != axes:
                continue
            beneath = {*subterms(other.body)}
            if not (missing := [term for term in waiting if term in beneath]):
                group.members.append(other)
                continue
            extreme = missing[0]
            follows = missing == [group.extreme or extreme] and extreme in group.members
            real = extreme.function in FINITE_IDENTITIES and self.tensors.dtype(extreme).is_float
            follows &= any(self.widths[axis] > 1 for axis in axes)
            if follows and real and extreme.free <= other.free and (rate := growth(other, extreme)):
                group = Group([*group.members, other], extreme, group.rates | {other: rate})
        return group

    def _at_once(self, term: Reduction, scope: Scope, spans: Spans) -> None:
        chain = Chain.of(term)
        inside = {**spans, **{axis: self.whole[axis] for axis in chain.axes}}
        self.require([chain.body], scope, inside)
        block = self._block("scan" if chain.scanned else _STEMS[term.function], term, scope, spans)
        if chain.scanned:
            others = [axis for axis in self._axes(term) if axis != chain.scanned]
            extents, _, value = self._scan(chain, others, inside)
            self._add(scope, extents, self._access(block), value)
        else:
            self._assign(block, self._part(chain, scope, inside), scope, spans)
        self.placed[_key(term, spans)] = block

    def _scan(
        self, chain: Chain, others: Sequence[str], spans: Spans
    ) -> tuple[dict[str, Index], Places, Term]:
        along, (step,) = str(chain.scanned), chain.axes
        variables = frame([*others, along], spans, self.namer)
        body = self._inlined(chain.body, spans, {**variables.places, step: Index.of(step)})
        value = Reduction(chain.term.function, step, ZERO, Index.of(along) + 1, body)
        return variables.extents, variables.places, value

    def accumulate(
        self, group: Group, scope: Scope, spans: Spans, over: Spans | None = None
    ) -> Read | None:
        """`over` has the part of an axis to take, if not all. Gives the level that the group's sums
        are relative to. Unlike the extreme it is never infinite, so a masked block adds 0."""
        axes, extreme, level = Chain.of(group.members[0]).axes, group.extreme, None
        running = {
            term: self._begun(_STEMS[term.function], term, IDENTITIES[term.function], scope, spans)
            for term in group.members
        }
        if extreme:
            level = self._begun("level", extreme, FINITE_IDENTITIES[extreme.function], scope, spans)
        reduced = {axis: self._unmasked(axis, group, spans) for axis in axes} | dict(over or {})
        steps = {axis: self.widths[axis] for axis in axes if self.is_cut(axis)}
        with cut(scope, {**spans, **reduced}, steps, self.namer) as (inner, inside):
            if extreme and level:
                self._advance(group, running, level, inner, inside, spans)
            rest = [term for term in group.members if term is not extreme]
            self.require([Chain.of(term).body for term in rest], inner, inside)
            for term in rest:
                part = self._part(Chain.of(term), inner, inside)
                self._assign(running[term], apply(term.function, running[term], part), inner, spans)
        self.moving.pop(extreme or NOUGHT, None)
        self.placed |= {_key(term, spans): block for term, block in running.items()}
        return level

    def _advance(
        self,
        group: Group,
        running: Mapping[Reduction, Read],
        level: Read,
        scope: Scope,
        inside: Spans,
        spans: Spans,
    ) -> None:
        """Takes one block into the extreme, and rescales the sums that follow it."""
        extreme = group.extreme
        assert extreme
        function, chain = extreme.function, Chain.of(extreme)
        self.require([chain.body], scope, inside)
        new = self._begun("new", extreme, self._part(chain, scope, inside), scope, spans)
        self._assign(running[extreme], apply(function, running[extreme], new), scope, spans)
        self._assign(new, apply(function, level, new), scope, spans)
        for rate in dict.fromkeys(group.rates.values()):
            factor = self._begun("scale", extreme, apply("exp", (new - level) * rate), scope, spans)
            for term in (term for term, own in group.rates.items() if own is rate):
                self._assign(running[term], running[term] * factor, scope, spans)
        self._assign(level, new, scope, spans)
        self.moving[extreme] = new

    def _unmasked(self, axis: str, group: Group, spans: Spans) -> Span:
        guards = self.supports.get(axis, [])
        others = frozenset().union(*(guard.free for guard in guards)) - {axis}
        if not (guards and self.is_cut(axis) and all(others <= t.free for t in group.members)):
            return self.whole[axis]
        unit = min(self.widths[name] for name in (axis, *others))
        span = unmasked(axis, self.whole[axis].most, guards, spans, unit, self.namer.trips)
        return span if span.size.free else self.whole[axis]

    def _part(self, chain: Chain, scope: Scope, spans: Spans) -> Term:
        """The reduction over one block."""
        reduced = frame(chain.axes, spans, self.namer)
        places = frame(sorted(chain.term.free), spans, self.namer).places | reduced.places
        if sides_of(chain) and (dtype := self.tensors.operand_dtype(chain.factors)):
            left, right = (self._operand(f, chain, dtype, scope, spans) for f in chain.factors)
            value = left * right
        else:
            value = self._inlined(chain.body, spans, places)
        for name, extent in reversed(reduced.extents.items()):
            value = Reduction(chain.term.function, name, ZERO, extent, value)
        return value

    def _operand(
        self, factor: Term, chain: Chain, dtype: DType, scope: Scope, spans: Spans
    ) -> Read:
        if (key := (_key(factor, spans), dtype, chain.axes)) not in self.placed:
            own, first = (
                self._axes(factor),
                [a for a in self._axes(chain.term) if spans[a].most != 1][:1],
            )
            others = [axis for axis in own if axis not in chain.axes]
            axes = (
                [*others, *chain.axes] if factor.free.issuperset(first) else [*chain.axes, *others]
            )
            home = (
                scope
                if self.moving.keys() & {*subterms(factor)}
                else self._home(factor, scope, spans)
            )
            self.placed[key] = block = self._block("factor", factor, home, spans, dtype, axes)
            self._assign(
                block,
                self._inlined(factor, spans, frame(axes, spans, self.namer).places),
                home,
                spans,
            )
        return self.placed[key]

    # Blocks and statements.

    def _axes(self, term: Term) -> list[str]:
        return [axis for axis in self.tensors.lengths if axis in term.free]

    def _block(
        self,
        stem: str,
        term: Term,
        scope: Scope,
        spans: Spans,
        dtype: DType | None = None,
        axes: Sequence[str] = (),
    ) -> Read:
        wide = [axis for axis in axes or self._axes(term) if spans[axis].most != 1]
        shape = tuple(self.widths[axis] for axis in wide)
        buffer = Buffer(self.namer(stem), REGISTERS, dtype or self.tensors.dtype(term), shape)
        scope.body.append(self.tensors.known(buffer))
        return Read(buffer.name, tuple(map(Index.of, wide)))

    def _begun(self, stem: str, like: Term, value: Term, scope: Scope, spans: Spans) -> Read:
        self._assign(block := self._block(stem, like, scope, spans), value, scope, spans)
        return block

    def _access(self, block: Read) -> Access:
        return Access(self.tensors.buffers[block.tensor], block.index)

    def _assign(self, block: Read, value: Term, scope: Scope, spans: Spans) -> None:
        extents = {str(digit): spans[str(digit)].size for digit in block.index}
        self._add(scope, extents, self._access(block), value)

    def _add(self, scope: Scope, extents: Mapping[str, Index], result: Access, value: Term) -> None:
        sources = tuple(self.tensors.buffers[name] for name in sorted(value.tensors))
        reduced = (term.variable for term in subterms(value) if isinstance(term, Reduction))
        tile, own = {name: self.widths[name] for name in (*extents, *reduced)}, self.schedule
        hints = Hints(
            tile=tile, warps=own.warps, stages=own.stages, bulk=own.bulk, programs=own.programs
        )
        scope.body.append(Compute(extents, result, value, sources, hints))

    def _inlined(self, root: Term, spans: Spans, places: Places) -> Term:
        @cache
        def visit(term: Term) -> Term:
            if isinstance(term, Reduction):
                return self.moving.get(term) or self.placed[_key(term, spans)]
            indices = tuple(index.substitute(places) for index in term.indices)
            return term.rebuilt(tuple(map(visit, term.children)), indices)

        return visit(root)


def _key(term: Term, spans: Spans) -> object:
    return term, *(spans[axis] for axis in sorted(term.free))
