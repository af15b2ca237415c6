"""Tells which stages are alike, so that the choices for one can be made again for another."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Apply, Read, Reduction, Term
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.trace import ScheduleTrace
from tilewright.synthesis.shape_key import short_digest


class Equivalence(IntEnum):
    """How alike two things must be to have one digest."""

    EXACT = 0
    BUT_SIZES = 1
    BUT_CONSTANTS = 2  # and sizes


def outlines_of(stage: Stage) -> tuple[str, ...]:
    return tuple(stage_digest(stage, level) for level in Equivalence)


def counterpart(stage: Stage, traces: Sequence[ScheduleTrace]) -> int | None:
    """The position of the trace for the stage that is most like this one."""
    for level in Equivalence:
        for position, trace in enumerate(traces):
            if trace.outlines[level] == stage_digest(stage, level):
                return position
    return None


@lru_cache(maxsize=1024)
def stage_digest(stage: Stage, level: Equivalence) -> str:
    types = [str(t.dtype if level else t) for t in stage.types.values()]
    stores = [store_digest(store, level) for store in stage.stores]
    return short_digest(stage.loops, () if level else stage.axes, types, stores)


def store_digest(store: Store, level: Equivalence) -> str:
    at = "" if level else [*map(str, store.at)]
    return f"{term_digest(store.term, level)} {store.tensor} {at}"


@lru_cache(maxsize=16384)
def term_digest(term: Term, level: Equivalence) -> str:
    if term.is_constant and level is Equivalence.BUT_CONSTANTS:
        return "constant"
    own = ""
    if isinstance(term, Read):
        own = term.tensor
    elif isinstance(term, Apply | Reduction):
        own = term.function + (term.variable if isinstance(term, Reduction) else "")
    elif not term.children and not term.indices:
        own = str(term)
    children = [term_digest(child, level) for child in term.children]
    indices = [_index(index, level) for index in term.indices]
    kind = "Fold" if isinstance(term, Reduction) else type(term).__name__  # as winners store it
    return short_digest(kind, own, children, indices)


def _index(index: Index, level: Equivalence) -> object:
    if level is Equivalence.EXACT:
        return str(index)
    keeps_offset = level is Equivalence.BUT_SIZES and index.parts
    return sorted(index.free), index.constant if keeps_offset else 0
