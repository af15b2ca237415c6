"""Which axis of each value lies across the vectors, and the layouts and orders that follow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tilewright.hardware.cpu.cost_model import load_cycles, store_cycles
from tilewright.hardware.ir.kernel import Compute, Hints
from tilewright.program.ir.index import Index, flatten
from tilewright.program.ir.sizes import usual
from tilewright.program.ir.terms import Lookup, Read, Reduction, Term
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.spans import Spans
from tilewright.synthesis.schedulers.cpu.analysis import WORTH_COPYING
from tilewright.synthesis.schedulers.cpu.schedule import CpuSchedule
from tilewright.synthesis.schedulers.loops.chains import Chain

_TYPICAL_CYCLES = 2  # of the arithmetic for one vector


class Lanes:
    def __init__(self, schedule: CpuSchedule) -> None:
        self.schedule, self.analysis = schedule, schedule.analysis
        self.width = schedule.target.lanes
        self.of, self.layout = cache(self._of), cache(self._layout)

    def _of(self, term: Term) -> str | None:
        """A reduction's microkernel decides for its epilogue; otherwise the term's reads do."""
        reduction = self.analysis.reduction_of(term)
        if reduction and (lanes := self.schedule.microkernel_of[reduction].lanes) in term.free:
            return lanes
        axes = self.analysis.in_order(term, term.free)
        return self._cheapest(term, {axis: self.analysis.extents[axis] for axis in axes}, None)

    def _layout(self, term: Term) -> tuple[str, ...]:
        axes = self.analysis.in_order(term, term.free)
        return tuple(sorted(axes, key=lambda axis: axis == self.of(term)))

    def of_store(self, store: Store, spans: Spans) -> str | None:
        stage = self.schedule.stage
        sizes = {axis: usual(spans[axis].most) for axis in stage.loops}
        return self._cheapest(store.term, sizes, stage.address(store.tensor, store.at))

    def _cheapest(self, term: Term, sizes: Mapping[str, int], result: Index | None) -> str | None:
        addresses = [*self._addresses(term, own=result is None)]

        def cycles(axis: str) -> float:
            loads = sum(
                load_cycles(
                    address.factor(axis), self.width, bool(self._dense_axis(address, sizes))
                )
                for address in addresses
            )
            stores = 1 if result is None else store_cycles(result.factor(axis), self.width)
            return (_TYPICAL_CYCLES + loads + stores) * -(-sizes[axis] // self.width) / sizes[axis]

        return min(reversed([axis for axis in sizes if sizes[axis] > 1]), key=cycles, default=None)

    def _addresses(self, root: Term, own: bool) -> Iterator[Index]:
        """Of what a compute statement of the root reads."""
        if own and isinstance(root, Reduction):
            return
        if isinstance(root, Lookup):
            yield root.spread
            return
        seen, stack = set(), [*root.children] if own else [root]
        while stack:
            if (term := stack.pop()) in seen:
                continue
            seen.add(term)
            if isinstance(term, Read):
                yield self.analysis.address(term)
            elif isinstance(term, Reduction) or term in self.analysis.kept:
                axes = self.layout(term)
                yield flatten(map(Index.of, axes), tuple(self.analysis.extents[a] for a in axes))
            elif isinstance(term, Lookup):
                yield term.spread
            else:
                stack += term.children

    def _dense_axis(self, address: Index, sizes: Mapping[str, int]) -> str | None:
        """An axis along which whole vectors can be loaded, to be transposed."""
        whole = (axis for axis, size in sizes.items() if size >= self.width)
        return next((axis for axis in whole if address.factor(axis) == 1), None)

    def transposing(self, compute: Compute, trips: Mapping[str, int]) -> Compute:
        """The compute statement with a square tile, if it reads something across its lanes."""
        lanes = compute.hints.lanes
        deciding = frozenset().union(*(n.free for n in compute.extents.values()))
        sizes = {
            v: usual(n.ends(trips)[1]) for v, n in compute.extents.items() if v not in deciding
        }
        for access in compute.reads.values() if lanes else ():
            dense = self._dense_axis(access.address, sizes)
            if dense and dense != lanes and abs(access.address.factor(str(lanes))) > 2:
                return replace(compute, hints=Hints(lanes, {dense: self.width}))
        return compute

    def reduced(self, chain: Chain) -> tuple[str, ...]:
        """Outermost first."""
        lanes = self.schedule.microkernel_of[chain.term].lanes
        across = [factor for factor in chain.factors if lanes not in factor.free]
        axes = self.analysis.in_order(across[0] if across else chain.body, chain.axes)
        return tuple(sorted(axes, key=lambda axis: axis == lanes))

    def packed(self, chain: Chain) -> list[Term]:
        """The factor that goes into panels, if any. One with other lanes of its own must."""
        microkernel = self.schedule.microkernel_of[chain.term]
        lanes = microkernel.lanes
        return [
            factor
            for factor in chain.factors
            if lanes in chain.term.free & factor.free and factor.free < chain.body.free
            if microkernel.packs or (factor in self.analysis.kept and self.of(factor) != lanes)
        ]

    def copied(self, chain: Chain) -> list[Term]:
        """The factors that are copied to a block. One that is loaded by whole vectors must be used
        often for that to pay."""
        microkernel = self.schedule.microkernel_of[chain.term]
        reads = (f for f in chain.factors if isinstance(f, Read) and f.free < chain.body.free)
        return [
            factor
            for factor in (reads if microkernel.copies else ())
            if microkernel.lanes not in factor.free
            or self.analysis.uses_of(factor, chain) >= WORTH_COPYING
        ]

    def tile_order(self, chain: Chain, axes: Sequence[str]) -> list[str]:
        """Axes of a batch go outside those along which a factor is used again."""
        microkernel = self.schedule.microkernel_of[chain.term]
        rows, columns = chain.sides(microkernel.lanes)

        def depth(axis: str) -> tuple[int, bool]:
            if axis == microkernel.lanes or axis in columns:
                return 3 if microkernel.rows_first else 1, axis == microkernel.lanes
            return 2 * (axis in rows), False

        return sorted(axes, key=depth)
