"""A compute statement as a C function's body: loops over tiles, whose vectors are written out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from tilewright.hardware.cpu.codegen import arithmetic
from tilewright.hardware.cpu.codegen.arithmetic import (
    converted,
    declared,
    literal,
    splat,
    vector_type,
)
from tilewright.hardware.cpu.codegen.scopes import Scope
from tilewright.hardware.cpu.codegen.tiles import Ranges, greatest, possible, tiles
from tilewright.hardware.cpu.codegen.values import Place, Values
from tilewright.hardware.cpu.dots import dot_of
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.arithmetic import Kind, factors, stored_kind
from tilewright.hardware.ir.kernel import Access, Compute
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index, least
from tilewright.program.ir.terms import (
    IDENTITIES,
    NOUGHT,
    Apply,
    Link,
    Read,
    Reduction,
    Term,
    substitute,
    subterms,
)

Sizes = Mapping[str, Index]  # of the current tile, along each variable whose loop is open
Spans = Sequence[tuple[str, Index, Index]]  # variables, each with its start and extent
State = Callable[[Place], str]  # the C variable that each vector of a tile has

_ONE = Index.of(1)
_LINE = 64  # bytes
_STREAMED = DType.F32, DType.BF16, DType.F16, DType.I32
_UNROLLED_CYCLES = 64  # an epilogue that takes longer for one tile is printed as a loop
# A float32 accumulator takes at most `_LONGEST_RUN` terms. A longer sum is cut into runs, whose
# totals are added in float64. A product has many accumulators to empty, so its runs are longer.
_LONGEST_RUN, _SHORT_RUN = 1024, 256


def print_compute(compute: Compute, scope: Scope, ranges: Ranges, target: CpuTarget) -> None:
    """`ranges` has the trip counts of the loops around it."""
    _Printer(compute, {**ranges, **compute.extents}, target).print(scope)


def counters_of(compute: Compute) -> frozenset[str]:
    """The loop counters that it uses, among other variables."""
    addresses = (access.address.free for access in (compute.result, *compute.hints.ahead))
    return compute.shaping.union(compute.value.free, *addresses)


class _Printer:
    def __init__(self, compute: Compute, ranges: Ranges, target: CpuTarget) -> None:
        self.compute, self.ranges, self.target = compute, ranges, target
        self.values, self.width = Values(compute, target), target.lanes
        self.lanes, self.ahead = compute.hints.lanes, compute.hints.ahead
        self.reductions, self.variables = compute.reductions, set(compute.variables)
        self.kind, self.dot = self.values.kinds.of(compute.value), dot_of(compute, target)
        if self.kind is Kind.WHOLE:  # a constant may be too long for float32
            self.kind = stored_kind(compute.result.buffer.dtype)
        self.carried = self.values.kinds.of(self.reductions[0]) if self.reductions else Kind.F32

    def print(self, scope: Scope) -> None:
        spans = [(variable, ZERO, extent) for variable, extent in self.compute.extents.items()]
        if self.compute.scan:
            return self._scan(self.compute.scan, scope, spans)
        for inner, sizes in self._nest(scope, spans, {}):
            if self.reductions:
                self._reduce(inner, sizes)
            else:
                self._store(inner, [(p, self._value(inner, p)) for p in self._places(sizes)])

    def _unit(self, variable: str) -> int:
        return self.width if variable == self.lanes else 1

    def _tile(self, variable: str) -> int:
        return self.compute.hints.tile.get(variable, self._unit(variable))

    def _nest(self, scope: Scope, spans: Spans, sizes: Sizes) -> Iterator[tuple[Scope, Sizes]]:
        """The innermost block of each variant of the loops over these variables."""
        for access in self.ahead:
            self._prefetch(access, scope, sizes)
        if not spans:
            yield scope, sizes
            return
        name, start, extent = spans[0]
        steps = self._tile(name), self._unit(name)
        for inner, size in tiles(scope, name, start, extent, *steps, self.ranges):
            yield from self._nest(inner, spans[1:], {**sizes, name: size})

    def _starts(self, variable: str, size: Index) -> range:
        return range(0, 1 if size.parts else size.constant, self._unit(variable))

    def _places(self, sizes: Sizes) -> Iterator[Place]:
        """The vectors of a tile. The last variable changes fastest."""
        lanes = self.lanes if self.lanes in sizes else None
        for starts in itertools.product(*(self._starts(v, n) for v, n in sizes.items())):
            offsets = dict(zip(sizes, map(Index.of, starts), strict=True))
            count = sizes[lanes] - offsets[lanes] if lanes else _ONE
            count = count if count.parts else Index.of(min(count.constant, self.width))
            yield Place(lanes, count, offsets, sizes)

    def _value(self, scope: Scope, place: Place) -> str:
        return self.values.value(self.compute.value, self.kind, scope, place)

    def _store(self, scope: Scope, vectors: Sequence[tuple[Place, str]]) -> None:
        result, dtype = self.compute.result, self.compute.result.buffer.dtype
        kind, streams = stored_kind(dtype), self.compute.hints.streams and dtype in _STREAMED
        for place, vector in vectors:
            vector = converted(vector, self.kind, kind)
            pointer = self.values.pointer(result.buffer, place.at(result.address), scope)
            stride = place.stride(result.address) if place.lanes else 1
            if streams and (stride, place.count) == (1, Index.of(self.width)):
                scope.add(f"{arithmetic.own_name(f'stream_{dtype}', kind)}({pointer}, {vector});")
            else:
                store, count = arithmetic.own_name(f"store_{dtype}", kind), scope.index(place.count)
                scope.add(f"{store}({pointer}, {scope.size(stride)}, {count}, {vector});")

    def _prefetch(self, access: Access, scope: Scope, sizes: Sizes) -> None:
        """Each line of the tile, as soon as the loops over the access's variables are open."""
        used = access.address.free & self.variables
        if not used <= sizes.keys() or scope.find(access):
            return
        scope.known[access], offsets = "fetched", {ZERO}
        for variable in used:
            steps = range(1 if sizes[variable].parts else sizes[variable].constant)
            offsets = {at + access.address.factor(variable) * n for at in offsets for n in steps}
        covered: Index | None = None
        for at in sorted(offsets, key=lambda at: (at.evaluate({}), str(at))):
            if not covered or at.parts != covered.parts or at.constant >= covered.constant:
                pointer = self.values.pointer(access.buffer, access.address + at, scope)
                scope.add(f"tw_prefetch({pointer});")
                covered = at + _LINE // access.buffer.dtype.bytes

    def _declared(self, scope: Scope, kind: str, sizes: Sizes, start: State) -> State:
        names = {
            tuple(place.offsets.values()): scope.define(kind, "s", start(place))
            for place in self._places(sizes)
        }
        return lambda place: names[tuple(place.offsets[variable] for variable in sizes)]

    def _states(self, scope: Scope, reduction: Reduction, sizes: Sizes) -> State:
        """Declares an accumulator for each vector of the tile."""
        start = splat(IDENTITIES[reduction.function], self.carried)
        return self._declared(scope, f"{vector_type(self.carried)} ", sizes, lambda _: start)

    def _totals(self, scope: Scope, sizes: Sizes) -> State:
        return self._declared(scope, "tw_doubles ", sizes, lambda _: splat(NOUGHT, Kind.F64))

    def _rounded(self, scope: Scope, sizes: Sizes, total: State) -> State:
        return self._declared(
            scope, declared(Kind.F32), sizes, lambda p: f"tw_f32_from_f64({total(p)})"
        )

    def _terms(self, spans: Spans) -> int:
        """The most that one accumulator takes in these loops."""
        return math.prod(
            -(-greatest(extent, self.ranges) // self._stride(name)) for name, _, extent in spans
        )

    def _stride(self, variable: str) -> int:
        """Between two terms of one accumulator. The vectors of a scan's tile share theirs."""
        own = variable == self.lanes and variable not in self.compute.extents
        return self._tile(variable) if own else self._unit(variable)

    def _is_long(self, reduction: Reduction, spans: Spans) -> bool:
        rounds = reduction.function == "add" and arithmetic.is_single(self.carried)
        return rounds and self._terms(spans) > (_SHORT_RUN if self._stacks() else _LONGEST_RUN)

    def _stacks(self) -> bool:
        """Whether it may be a sum of sums, each of which the program starts from 0. In a single
        product, each variable is in both factors."""
        variables = {reduction.variable for reduction in self.reductions}
        parts = factors(self.reductions[-1].body)
        return len(variables) > 1 and not (parts and all(variables <= p.free for p in parts))

    def _runs(
        self, scope: Scope, spans: Spans, sizes: Sizes, kept: Sizes, total: State
    ) -> Iterator[tuple[Scope, Spans, Sizes, State]]:
        """The loops that are left inside a run, with its accumulators, which then join `total`."""
        length = _LONGEST_RUN if self.values.shared and not self._stacks() else _SHORT_RUN
        cut = max(n for n in range(len(spans)) if self._terms(spans[n:]) > length)
        (name, start, extent), inside = spans[cut], spans[cut + 1 :]
        terms = length // self._terms(inside) * self._stride(name)
        step, counter = max(terms // self._tile(name), 1) * self._tile(name), f"{name}.run"
        self.ranges = {**self.ranges, counter: (trips := (extent + (step - 1)) // step)}
        done = Index.of(counter) * step
        part = name, start + done, least(Index.of(step), extent - done)
        for outer, tile in self._nest(scope, spans[:cut], sizes):
            for run, _ in tiles(outer, counter, ZERO, trips, 1, 1, {}):
                state = self._states(run, self.reductions[0], kept)
                yield run, [part, *inside], tile, state
                for place in self._places(kept):
                    sums = total(place), f"tw_f64_from_f32({state(place)})"
                    run.add(f"{total(place)} = tw_f64_add({', '.join(sums)});")

    def _reduce(self, scope: Scope, sizes: Sizes) -> None:
        reduction = self.reductions[0]
        spans = [(r.variable, r.start, r.stop - r.start) for r in self.reductions]
        variable, _, extent = spans[-1]
        across = {}
        if variable == self.lanes:
            longest = max(possible(extent, self.ranges) or [self._tile(variable)])
            across = {variable: Index.of(max(1, min(longest, self._tile(variable))))}
        body, spans = self.reductions[-1].body, spans[: -1 if self.dot else None]
        moving = {v for v, n in sizes.items() if len(self._starts(v, n)) > 1}
        self.values.shared = {part for part in self._fused(reduction, body) if moving - part.free}

        def take_in(scope: Scope, spans: Spans, tile: Sizes, state: State) -> None:
            for inner, whole in self._nest(scope, spans, tile):
                for place in self._places(self._by_register_use(whole, body)):
                    step = self._step(reduction, body, state(place), inner, place, bool(across))
                    inner.add(f"{state(place)} = {step};")

        kept = {**sizes, **across}
        if self._is_long(reduction, spans):
            total = self._totals(scope, kept)
            for run in self._runs(scope, spans, sizes, kept, total):
                take_in(*run)
            state = self._rounded(scope, kept, total)
        else:
            take_in(scope, spans, sizes, state := self._states(scope, reduction, kept))
        totals = []
        for place in self._places(sizes):
            parts = (
                replace(p, offsets={**place.offsets, **p.offsets}) for p in self._places(across)
            )
            reduced = reduce(self._combined, map(state, parts))
            if across:
                reducer = arithmetic.own_name(f"reduce_{reduction.function}", self.carried)
                spread = arithmetic.moving("splat", self.carried)
                reduced = scope.define(
                    declared(self.carried), "v", f"{spread}({reducer}({reduced}))"
                )
            totals.append(replace(place, reduced=reduced))
        self._epilogue(scope, sizes, totals)

    def _by_register_use(self, sizes: Sizes, body: Term) -> Sizes:
        """The tile's variables in the order that keeps the fewest operands in registers. Those
        of the reductions stay first and in order, so each accumulator takes its terms in order."""
        copies = {variable: len(self._starts(variable, n)) for variable, n in sizes.items()}
        moving = [v for v in self.compute.extents if copies[v] > 1]
        reads = [term.free for term in subterms(body) if isinstance(term, Read)]

        def held(order: Sequence[str]) -> int:
            reused = ((free, itertools.dropwhile(free.__contains__, order)) for free in reads)
            return sum(math.prod(copies[v] for v in rest if v in free) for free, rest in reused)

        best = min(itertools.islice(itertools.permutations(moving), 120), key=held)
        return {v: sizes[v] for v in (*(v for v in sizes if v not in moving), *best)}

    def _step(
        self, reduction: Reduction, body: Term, state: str, scope: Scope, place: Place, across: bool
    ) -> str:
        """The state after one more vector of terms. `across` says that its lanes will meet."""
        values = self.values
        if isinstance(body, Link):
            decay, drive = (values.value(t, self.carried, scope, place) for t in body.children[:2])
            return f"tw_fma({decay}, {state}, {drive})"
        if self.dot:
            dtypes = "_".join(values.sources[read.tensor].dtype for read in self.dot.factors)
            words = (values.words(read, scope, place) for read in self.dot.factors)
            return f"tw_dot_{dtypes}({state}, {', '.join(words)})"
        fused = self._fused(reduction, body)
        parts = [values.value(part, self.carried, scope, place) for part in fused or [body]]
        if across:
            fill = IDENTITIES[reduction.function]
            parts = [values.trimmed(part, scope, place, fill, self.carried) for part in parts]
        if fused:
            return f"tw_fma({', '.join(parts)}, {state})"
        return self._combined(state, *parts)

    def _fused(self, reduction: Reduction, body: Term) -> tuple[Term, ...]:
        """The factors of a multiply-add."""
        fuses = reduction.function == "add" and arithmetic.is_single(self.values.kinds.of(body))
        return factors(body) if fuses else ()

    def _combined(self, *vectors: str) -> str:
        return arithmetic.call(self.reductions[0].function, self.carried, self.target, *vectors)

    def _epilogue(self, scope: Scope, sizes: Sizes, totals: Sequence[Place]) -> None:
        functions, has_reduction = self.target.functions, self.values.has_reduction
        applied = (term for term in subterms(self.compute.value) if isinstance(term, Apply))
        cycles = sum(functions[term.function].cycles for term in applied if has_reduction(term))
        if len(totals) <= 2 or cycles * len(totals) <= _UNROLLED_CYCLES:
            for place in totals:
                self._store(scope, [(place, self._value(scope, place))])
            return
        rolled = {v: n for v, n in sizes.items() if len(self._starts(v, n)) > 1}
        array = scope.names.fresh("totals")
        listed = ", ".join(place.reduced for place in totals)
        scope.add(f"{declared(self.carried)}{array}[] = {{{listed}}};")
        corner = replace(totals[0], sizes={})
        for inner, place, at in self._rolled(scope, list(rolled.items()), corner, ZERO):
            total = replace(place, reduced=f"{array}[{inner.index(at)}]")
            self._store(inner, [(place, self._value(inner, total))])

    def _rolled(
        self, scope: Scope, sizes: Sequence[tuple[str, Index]], place: Place, at: Index
    ) -> Iterator[tuple[Scope, Place, Index]]:
        """Loops over the vectors of a tile, with the number of each in `_places`."""
        if not sizes:
            yield scope, place, at
            return
        variable, size = sizes[0]
        offset, unit = f"{variable}.offset", self._unit(variable)
        at = at * len(self._starts(variable, size)) + Index.of(offset) // unit
        place = replace(place, offsets={**place.offsets, variable: Index.of(offset)})
        for inner, count in tiles(scope, offset, ZERO, size, unit, unit, {}):
            here = replace(place, count=count) if variable == self.lanes else place
            yield from self._rolled(inner, sizes[1:], here, at)

    def _scan(self, reduction: Reduction, scope: Scope, spans: Spans) -> None:
        time = spans[-1][0]
        now = {reduction.variable: Index.of(time)}
        body = substitute(reduction.body, now)
        self.ahead = tuple(Access(a.buffer, (a.address.substitute(now),)) for a in self.ahead)
        for outer, rows in self._nest(scope, spans[:-1], {}):
            if not self._is_long(reduction, spans[-1:]):
                state = self._states(outer, reduction, rows)
                self._scan_run(body, outer, spans[-1:], rows, state, None)
                continue
            total = self._totals(outer, rows)
            for run, part, _, state in self._runs(outer, spans[-1:], rows, rows, total):
                self._scan_run(body, run, part, rows, state, self._rounded(run, rows, total))

    def _scan_run(
        self, body: Term, scope: Scope, spans: Spans, rows: Sizes, state: State, base: State | None
    ) -> None:
        """`base` is the sum of the runs before this one."""
        reduction = self.reductions[0]
        for inner, sizes in self._nest(scope, spans, rows):
            vectors = []
            for place in self._places(sizes):
                if spans[0][0] == self.lanes:
                    vector = self._scan_lanes(reduction, body, state(place), inner, place)
                else:
                    step = self._step(reduction, body, state(place), inner, place, False)
                    vector = inner.define(declared(self.carried), "v", step)
                    inner.add(f"{state(place)} = {vector};")
                vector = self._combined(base(place), vector) if base else vector
                vectors.append((place, converted(vector, self.carried, self.kind)))
            self._store(inner, vectors)

    def _scan_lanes(
        self, reduction: Reduction, body: Term, state: str, scope: Scope, place: Place
    ) -> str:
        """A scan by doubling inside the vector, which then takes in the state and renews it."""
        terms = (body.decay, body.drive) if isinstance(body, Link) else (body,)
        identity = literal(IDENTITIES[reduction.function], self.carried)
        shift, lane = (arithmetic.moving(name, self.carried) for name in ("shift", "lane"))
        fills = ["1.0f"] * (len(terms) - 1) + [identity]
        parts = [self.values.value(term, self.carried, scope, place) for term in terms]

        def after(earlier: str, later: Sequence[str]) -> str:
            if isinstance(body, Link):
                return f"tw_fma({later[0]}, {earlier}, {later[1]})"
            return self._combined(earlier, *later)

        for power in range(self.width.bit_length() - 1):
            moved = [f"{shift}({p}, {1 << power}, {f})" for p, f in zip(parts, fills, strict=True)]
            decays = [f"{parts[0]} * {moved[0]}"] * (len(parts) - 1)
            parts = [
                scope.define(declared(self.carried), "v", text)
                for text in (*decays, after(moved[-1], parts))
            ]
        vector = scope.define(declared(self.carried), "v", after(state, parts))
        scope.add(f"{state} = {after(state, [f'{lane}({p}, {self.width - 1})' for p in parts])};")
        return vector
