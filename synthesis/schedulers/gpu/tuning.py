"""Finds a stage's most promising schedules by the estimate, and the neighbours of any."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from tilewright.hardware.gpu.cost_model import estimate_us
from tilewright.hardware.gpu.launches import LEAST_DOT, violations
from tilewright.hardware.gpu.target import HOPPER, GpuTarget
from tilewright.hardware.ir.kernel import Body
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.sizes import highest, usual
from tilewright.program.ir.terms import LINEAR, Lookup, Read, subterms
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.gpu.lowering import (
    badly_laid_out,
    lower,
    plain_widths,
    tensors_of,
)
from tilewright.synthesis.schedulers.gpu.programs import sides_of
from tilewright.synthesis.schedulers.gpu.schedule import GpuSchedule, covering
from tilewright.synthesis.schedulers.loop_nest import Namer
from tilewright.synthesis.schedulers.loops.chains import chains_in

_GAIN = 0.995
_MOST_STEPS, _QUICK_STEPS = 12, 4  # of a descent
_MOST_STAGES, _MOST_WARPS, _MOST_PARTS, _GROUP = 6, 16, 512, 8
_WIDEST_PRODUCT, _WIDEST = 256, 2**15
# The rows, columns and depth of a product's block, with warps and stages.
_PRODUCTS = (128, 256, 64, 8, 3), (128, 128, 64, 8, 3), (64, 128, 64, 4, 3), (64, 64, 32, 4, 3)
_PRODUCTS_THAT_FIT = (
    (16, 32, 128, 4, 4),
    (32, 32, 16, 4, 2),
    (32, 128, 64, 4, 3),
    (64, 64, 64, 4, 1),
    (16, 16, 16, 8, 1),
)


class GpuTuner:
    """`tick` hears of each new candidate, and answers whether there is time for more. A `frugal`
    tuner takes no global memory of its own."""

    def __init__(self, stage: Stage, target: GpuTarget, tick: Callable[[], bool], frugal: bool):
        self.stage, self.target, self.tick, self.frugal = stage, target, tick, frugal
        self.buffers, self.lengths = stage.buffers(target), dict(stage.axes)
        tensors = tensors_of(stage, self.buffers.values(), Namer())
        self.chains = chains_in(stage.terms)
        self.products = [c for c in self.chains if sides_of(c) and tensors.operand_dtype(c.factors)]
        self.reduced = [*dict.fromkeys(a for c in self.chains if not c.scanned for a in c.axes)]
        self.may_pack = not frugal and any(badly_laid_out(stage.terms, tensors))
        self.may_copy = bool(self.products) and target.card.capability >= HOPPER
        self.estimates: dict[GpuSchedule, float] = {}
        self.in_time = True

    def body(self, schedule: GpuSchedule) -> Body:
        return lower(schedule, self.buffers, Namer())

    def estimate_us(self, schedule: GpuSchedule) -> float:
        if schedule not in self.estimates:
            self.in_time, self.estimates[schedule] = self.tick(), math.inf
            with suppress(Infeasible):
                if not any(violations(body := self.body(schedule))):
                    self.estimates[schedule] = estimate_us(body, self.target)
        return self.estimates[schedule]

    def ranked(self) -> list[GpuSchedule]:
        """All that were estimated and can run, the best first."""
        return self._sorted(self.estimates)

    def _sorted(self, schedules: Iterable[GpuSchedule]) -> list[GpuSchedule]:
        able = (s for s in dict.fromkeys(schedules) if math.isfinite(self.estimate_us(s)))
        return sorted(able, key=self.estimate_us)

    @cached_property
    def seeds(self) -> list[GpuSchedule]:
        shapes = [
            *self._product_seeds(_PRODUCTS + _PRODUCTS_THAT_FIT),
            *self._plain_seeds(),
            *self._deep_seeds(),
        ]
        if not (
            found := self._sorted(s for shape in shapes for s in (shape, *self._spread(shape)))
        ):
            raise Infeasible("no block of it fits a multiprocessor")
        return found

    @cached_property
    def first(self) -> GpuSchedule:
        return self._descend(self.seeds[0], _QUICK_STEPS)

    def local_optima(self) -> list[GpuSchedule]:
        """The ends of descents from seeds of different kinds, the best first."""
        self.in_time = self.tick()
        kinds = {
            (s.parts > 1, s.packs, s.serial, s.warps, s.programs): s for s in reversed(self.seeds)
        }
        starts = [self.first, *self._sorted(kinds.values())[:3]]
        return self._sorted(self._descend(start, _MOST_STEPS) for start in starts)

    def _descend(self, best: GpuSchedule, steps: int) -> GpuSchedule:
        for _ in range(steps):
            found = self.neighbours(best)[:1] if self.in_time else []
            if not found or self.estimate_us(found[0]) > _GAIN * self.estimate_us(best):
                break
            (best,) = found
        return best

    # Seeds.

    def _schedule(self, widths: Mapping[str, int], **choices: Any) -> GpuSchedule:
        blocks = tuple((axis, widths.get(axis, 1)) for axis in self.lengths)
        return GpuSchedule(self.stage, blocks, self.stage.loops, **choices)

    def _addresses(self) -> list[Index]:
        """Those of the largest tensors first."""
        places = [(t.tensor, t.index) for t in self.stage.terms if isinstance(t, Read)]
        picked = [term.spread for term in self.stage.terms if isinstance(term, Lookup)]
        found = itertools.starmap(
            self.stage.address, [*(s[:2] for s in self.stage.stores), *places]
        )
        return sorted([*found, *picked], key=lambda at: -self._size(at.free))

    def _size(self, axes: Iterable[str]) -> int:
        return math.prod(self.stage.extents.get(axis, 1) for axis in axes)

    def _plain_seeds(self) -> Iterator[GpuSchedule]:
        """Blocks that lie together in memory, and blocks of whole rows."""
        addresses = self._addresses()
        if scanned := {c.term.variable: Index.of(str(c.scanned)) for c in self.chains if c.scanned}:
            addresses = [at.substitute(scanned) for at in addresses]
        large = [at for at in addresses if self._size(at.free) * 4 > self._size(addresses[0].free)]
        for room, warps in (
            ((2048, 4), (8192, 8), (128, 4), (1, 1)) if not self.products else ((128, 4),)
        ):
            widths = plain_widths(large, self.lengths, room)
            yield self._schedule(widths, warps=warps)
            rows = {axis: covering(self.lengths[axis]) for axis in self.reduced}
            rows |= {
                str(c.scanned): covering(self.lengths[str(c.scanned)])
                for c in self.chains
                if c.scanned
            }
            if rows and (size := math.prod(rows.values())) <= _WIDEST:
                others = {axis: n for axis, n in self.lengths.items() if axis not in rows}
                rows |= plain_widths(large, others, max(room // size, 1))
                yield self._schedule(rows, warps=min(max(size // 512, warps), _MOST_WARPS))
            if serial := self._serial():
                yield self._schedule(widths, warps=warps, serial=serial)
            if steps := {str(c.scanned): 1 for c in self.chains if c.term.function == LINEAR}:
                others = {axis: n for axis, n in self.lengths.items() if axis not in steps}
                yield self._schedule(plain_widths(large, others, min(room, 128)), warps=1)

    def _deep_seeds(self) -> Iterator[GpuSchedule]:
        """For sums across rows, as of a vector times a matrix: a few sectors of many rows."""
        chains = sorted(
            (c for c in self.chains if not c.scanned), key=lambda c: -self._size(c.body.free)
        )
        if self.products or not chains:
            return
        for narrow, room, stages in ((16, 8192, 1), (32, 8192, 3), (64, 16384, 1), (128, 8192, 3)):
            widths = {
                a: covering(n)
                for a, n in self.lengths.items()
                if a in self.reduced and highest(n) <= 32
            }
            for chain in chains:
                reads = [at for at in self._addresses() if at.free <= chain.body.free] or [ZERO]
                for axes, size in ((chain.term.free, narrow), (chain.axes, room)):
                    taken = math.prod(widths.get(axis, 1) for axis in chain.body.free)
                    if open_ := {
                        a: n for a, n in self.lengths.items() if a in axes and a not in widths
                    }:
                        widths |= plain_widths(reads[:1], open_, min(size, max(room // taken, 1)))
            yield self._schedule(widths, warps=8, stages=stages)

    def _serial(self) -> tuple[str, ...]:
        """The axes of its results that some reduction lacks, and so would be repeated along."""
        outer = [c.term.free for c in self.chains if c.term.free <= {*self.stage.loops}]
        return tuple(a for a in self.stage.loops if any(a not in free for free in outer))

    def _product_seeds(self, shapes: Sequence[tuple[int, ...]]) -> Iterator[GpuSchedule]:
        if not self.products:
            return
        addresses, order = self._addresses(), [*self.lengths]
        scanning = [chain.term.variable for chain in self.chains if chain.scanned]
        for *sizes, warps, stages in shapes:
            for nested in (False, True) if self.products[1:] else (False,):
                widths: dict[str, int] = {}
                for chain in self.products:
                    widths |= dict.fromkeys(
                        chain.factors[0].free & chain.factors[1].free - {*chain.axes}, 1
                    )
                for chain in sorted(self.products, key=lambda c: -self._size(c.body.free)):
                    sides = sorted(
                        sides_of(chain) or (),
                        key=lambda side: min(map([*order, *scanning].index, side)),
                    )
                    for axes, size in zip([*sides, chain.axes], sizes, strict=True):
                        if open_ := {
                            a: self.lengths[a] for a in order if a in axes and a not in widths
                        }:
                            short = nested and self._size(open_) <= _WIDEST_PRODUCT // 2
                            widths |= self._side(
                                open_, addresses, _WIDEST_PRODUCT if short else size
                            )
                rest = {
                    a: min(covering(self.lengths[a]), 64) for a in self.reduced if a not in widths
                }
                seed = self._schedule(widths | rest, warps=warps, stages=stages, group=_GROUP)
                for packs in {False, self.may_pack}:
                    yield replace(seed, packs=packs, bulk=self.may_copy)

    def _side(
        self, lengths: Mapping[str, int], addresses: Sequence[Index], size: int
    ) -> dict[str, int]:
        """One side of a product's block: its longest axis alone, if that fills it."""
        longest = max([*lengths][::-1], key=lambda axis: usual(lengths[axis]))
        alone = usual(lengths[longest]) >= size
        own = [at for at in addresses if at.free >= lengths.keys()][:1] or [ZERO]
        widths = dict.fromkeys(lengths, 1) | plain_widths(
            own, {longest: lengths[longest]} if alone else lengths, size
        )
        widths[longest] *= max(LEAST_DOT // math.prod(widths.values()), 1)
        return widths

    def _spread(self, seed: GpuSchedule) -> Iterator[GpuSchedule]:
        """With persistent programs, and with a reduction split if there are too few blocks."""
        widths, extents = seed.widths, self.stage.extents
        yield from (replace(seed, programs=count) for count in self._persistent(seed)[1:2])
        for axis in self._splittable(seed):
            free = frozenset().union(*(c.term.free for c in self.chains if axis in c.axes))
            programs = math.prod(-(-extents[a] // widths[a]) for a in self.stage.loops if a in free)
            wanted = (1 if self.products else 4) * self.target.card.multiprocessors // programs
            if (parts := min(covering(wanted + 1) // 2, extents[axis] // widths[axis])) > 1:
                yield replace(seed, split=axis, parts=parts)

    def _persistent(self, schedule: GpuSchedule) -> list[int]:
        """Numbers of programs, for a product that has more blocks than run at once."""
        blocks = math.prod(
            -(-self.stage.extents[a] // schedule.widths[a]) for a in self.stage.loops
        )
        counts = (n * self.target.card.multiprocessors for n in (0, 1, 2))
        chained = any(a.term in subterms(b.body) for a in self.products for b in self.products)
        suits = self.products and not chained and schedule.parts == 1
        return [count for count in counts if suits and count < blocks]

    def _splittable(self, schedule: GpuSchedule) -> list[str]:
        outer = (c for c in self.chains if not c.scanned and c.term.free <= {*self.stage.loops})
        long = (a for c in outer for a in c.axes if schedule.widths[a] < self.stage.extents[a])
        return [] if self.frugal else [*dict.fromkeys(long)]

    # Moves.

    def neighbours(self, schedule: GpuSchedule) -> list[GpuSchedule]:
        return self._sorted(other for other in self._moves(schedule) if other != schedule)

    def _moves(self, s: GpuSchedule) -> Iterator[GpuSchedule]:
        wider = [s.resized({a: 2 * n}) for a, n in s.blocks if n < self.stage.longest[a]]
        narrower = [s.resized({a: n // 2}) for a, n in s.blocks if n > 1]
        more, fewer = min(2 * s.warps, _MOST_WARPS), max(s.warps // 2, 1)
        yield from (*wider, *narrower, replace(s, warps=more), replace(s, warps=fewer))
        yield from (replace(other, warps=more) for other in wider)
        yield from (replace(other, warps=fewer) for other in narrower)
        yield from (
            other.resized({a: n // 2})
            for other in wider
            for a, n in s.blocks
            if n > 1 and other.widths[a] == n
        )
        if s.parts > 1:
            yield replace(s, parts=s.parts // 2, split=s.split * (s.parts > 3))
            most = min(_MOST_PARTS, -(-self.stage.extents[s.split] // s.widths[s.split]))
            yield replace(s, parts=min(2 * s.parts, max(most, s.parts)))
            yield from (replace(other, parts=max(s.parts // 2, 2)) for other in narrower)
        else:
            yield from (replace(s, split=axis, parts=2) for axis in self._splittable(s))
        yield replace(s, serial=() if s.serial else self._serial())
        if len(s.order) > 1:
            yield replace(s, order=(*s.order[:-2], s.order[-1], s.order[-2]))
        if any(s.widths[axis] < self.stage.longest[axis] for axis in self.reduced):
            depths = (n for n in (s.stages - 1, s.stages + 1) if 0 < n <= _MOST_STAGES)
            yield from (replace(s, stages=n) for n in depths)
        if self.products:
            yield replace(s, group=1 if s.group > 1 else _GROUP)
            yield replace(s, packs=self.may_pack and not s.packs)
            yield replace(s, bulk=self.may_copy and not s.bulk)
            yield from (replace(s, programs=count) for count in self._persistent(s))
