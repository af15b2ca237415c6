"""What a stage is made of: its reductions, and the values that are worth a buffer of their own."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.arithmetic import Kind, Kinds
from tilewright.program.analysis.divisors import is_never_denormal
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index
from tilewright.program.ir.sizes import usual
from tilewright.program.ir.terms import (
    Apply,
    Case,
    Lookup,
    Position,
    Read,
    Reduction,
    Term,
    subterms,
)
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.loops.chains import Chain

WORTH_COPYING = 12  # uses of each element of a factor
_WORTH_KEEPING = 3  # cycles for each vector; anything cheaper is computed again where it is used


class _Use(NamedTuple):
    """The compute statement that computes `root` evaluates a term for all of `axes`."""

    root: object
    axes: frozenset[str]
    reduced: bool = False


@lru_cache(maxsize=65536)
def is_leaf(term: Term) -> bool:
    """Whether there is nothing to compute: it is read, padded, counted or constant."""
    if term.is_constant:
        return not any(isinstance(part, Reduction) for part in subterms(term))
    return isinstance(term, Read | Case | Position)


class StageAnalysis:
    """With `keeps`, a costly value that several compute statements use is computed once."""

    def __init__(self, stage: Stage, target: CpuTarget, keeps: bool) -> None:
        self.stage, self.target, self.keeps = stage, target, keeps
        self.kept: set[Term] = set()
        self.fused: dict[object, Reduction] = {}  # by root: the one that its statement takes in
        self.chains: list[Chain] = []
        self.uses: dict[Term, set[_Use]] = {}
        self.kinds = Kinds({name: tensor.dtype for name, tensor in stage.tensors})
        self._cycles = cache(self._own_cycles)
        self._orders: dict[tuple[Term, frozenset[str]], tuple[str, ...]] = {}
        for store in stage.stores:
            self.uses.setdefault(store.term, set()).add(_Use(store, frozenset(stage.loops)))
        for term in _parents_first(store.term for store in stage.stores):
            if term in self.uses and not is_leaf(term):
                self._place(term)

    def _place(self, term: Term) -> None:
        uses = self.uses[term]
        if self._apart(term, uses):
            self.kept.add(term)
            uses = {_Use(term, term.free)}
        children = term.children
        if isinstance(term, Reduction):
            self.chains.append(chain := Chain.of(term))
            self.fused |= {use.root: term for use in uses}
            axes = term.free.difference([chain.scanned]).union(chain.axes)
            uses = {_Use(use.root, axes, True) for use in uses}
            children = chain.body.children if chain.term.function == "linear" else (chain.body,)
        for child in children:
            self.uses.setdefault(child, set()).update(uses)

    def dtype(self, term: Term) -> DType:
        """Of a block that holds it."""
        return {Kind.I32: DType.I32, Kind.I64: DType.I64}.get(self.kinds.of(term), DType.F32)

    def reduction_of(self, root: object) -> Reduction | None:
        return root if isinstance(root, Reduction) else self.fused.get(root)

    def _apart(self, term: Term, uses: set[_Use]) -> bool:
        if isinstance(term, Reduction):
            return self._reduce_apart(term, uses)
        if self.kinds.of(term) is Kind.F64:  # which no buffer holds
            return False
        inverts = isinstance(term, Apply) and term.function == "reciprocal"
        if inverts and not is_never_denormal(term.children[0]):  # each use divides instead
            return False
        repeats = any(use.axes != term.free for use in uses)
        worth = _WORTH_KEEPING if self.keeps else math.inf
        return repeats or (len(uses) > 1 and self._cycles(term) >= worth)

    def _reduce_apart(self, term: Reduction, uses: set[_Use]) -> bool:
        use = next(iter(uses))
        alone = len(uses) == 1 and use.axes == term.free and not use.reduced
        is_root = getattr(use.root, "term", None) is term
        return not alone or use.root in self.fused or (bool(term.stop.free) and not is_root)

    def _own_cycles(self, term: Term) -> float:
        """Of what has the term's own axes."""
        if not isinstance(term, Apply):
            return math.inf if isinstance(term, Reduction) else 0
        inner = (self._cycles(child) for child in term.children if child.free == term.free)
        return self.target.functions[term.function].cycles + sum(inner)

    @cached_property
    def extents(self) -> dict[str, int]:
        """At the usual run-time sizes, for which schedules are chosen."""
        return {axis: usual(extent) for axis, extent in self.lengths.items()}

    @cached_property
    def lengths(self) -> dict[str, int]:
        """Of the axes, and of the scans' variables."""
        extents = dict(self.stage.axes)
        for chain in self.chains:
            if chain.scanned:
                extents.setdefault(chain.term.variable, extents[chain.scanned])
        return extents

    def size(self, axes: Iterable[str]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def work(self, chain: Chain) -> int:
        return self.size(chain.term.free.difference([chain.scanned]).union(chain.axes))

    def uses_of(self, factor: Term, chain: Chain) -> int:
        return self.size(chain.body.free - factor.free)

    def address(self, read: Read) -> Index:
        return self.stage.address(read.tensor, read.index)

    def dot_group(self, chain: Chain, lanes: str) -> int | None:
        """How many terms of the sum one instruction takes, if its factors are stored for that."""
        reads = [factor for factor in chain.factors if isinstance(factor, Read)]
        if len(reads) < 2 or lanes in chain.axes:
            return None
        group = self.target.dot_group(*(self.stage.types[read.tensor].dtype for read in reads))
        for axis in (axis for axis in chain.axes if self.lengths[axis] == group):
            steps = {(at.factor(axis), at.factor(lanes)) for at in map(self.address, reads)}
            if steps <= {(1, 0), (1, group)}:
                return group
        return None

    def places(self, term: Term) -> list[tuple[frozenset[str], Index]]:
        """The axes and the address of each read in the term."""
        parts = list(subterms(term))
        picked = {part.start: part for part in parts if isinstance(part, Lookup)}
        reads = (part for part in parts if isinstance(part, Read))
        return [
            (picked[r].free, picked[r].spread) if r in picked else (r.free, self.address(r))
            for r in reads
        ]

    def in_order(self, term: Term, axes: Iterable[str]) -> tuple[str, ...]:
        """The axes as the tensors that the term reads have them, the largest tensor deciding."""
        key = term, frozenset(axes)
        if key not in self._orders:
            reads = sorted(self.places(term), key=lambda read: -self.size(read[0] & key[1]))
            order = [axis for axis in self.extents if axis in key[1]]
            for _, address in reversed(reads[:2]):
                own = [axis for axis in order if address.factor(axis)]
                moved = iter(sorted(own, key=lambda axis: -abs(address.factor(axis))))
                order = [next(moved) if axis in own else axis for axis in order]
            self._orders[key] = tuple(order)
        return self._orders[key]


@lru_cache(maxsize=512)
def analysis_of(stage: Stage, target: CpuTarget, keeps: bool = True) -> StageAnalysis:
    return StageAnalysis(stage, target, keeps)


def _parents_first(roots: Iterable[Term]) -> list[Term]:
    done: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in done:
            for child in term.children:
                visit(child)
            done[term] = None

    for root in roots:
        visit(root)
    return list(reversed(done))
