"""The forms that a sweep may have. The printers and the proof presume them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator

from tilewright.hardware.kernel import Sweep
from tilewright.program.functions import FUNCTIONS, SYMBOLS
from tilewright.program.index import ZERO, Index
from tilewright.program.operators import REDUCTIONS
from tilewright.program.terms import (
    LINEAR,
    NOUGHT,
    Apply,
    Case,
    Link,
    Symbol,
    Term,
    subterms,
)


def sweep_faults(
    sweep: Sweep, functions: Collection[str], counters: frozenset[str]
) -> Iterator[str]:
    if sorted(buffer.name for buffer in sweep.sources) != sorted(sweep.value.tensors):
        yield "must list the buffers that it reads"
    else:
        yield from _variables(sweep, counters)
        yield from _folds(sweep, counters)
        for term in subterms(sweep.value):
            yield from _term(term, sweep, functions)


def _variables(sweep: Sweep, counters: frozenset[str]) -> Iterator[str]:
    names = [*sweep.extents, *(fold.variable for fold in sweep.folds)]
    if len({*names} - counters) < len(names) or not all(map(str.isidentifier, names)):
        yield "needs a name of its own for each variable"
    known = set(counters)
    for name, extent in sweep.extents.items():
        if not extent.free <= known:
            yield f"has an extent of {name} that uses an unknown variable"
        known.add(name)
    if not sweep.value.free | sweep.result.address.free <= counters.union(sweep.extents):
        yield "uses an unknown variable"
    accesses = [sweep.result, *sweep.reads.values(), *sweep.hints.ahead]
    if any(len(access.index) != len(access.shape) for access in accesses):
        yield "needs one index for each axis of a buffer"
    indices = [index for term in subterms(sweep.value) for index in term.indices]
    for index in (*indices, *sweep.result.index):
        if any(not isinstance(a, str) and Index.of(a).free - counters for a, _ in index.parts):
            yield f"has the index {index}, which is not affine in its variables"


def _folds(sweep: Sweep, counters: frozenset[str]) -> Iterator[str]:
    folds, last = sweep.folds, [*sweep.extents][-1:]
    if any(a.body is not b or a.function != b.function for a, b in itertools.pairwise(folds)):
        yield "has more than one run of folds"
    for fold in folds:
        link = fold.body if isinstance(fold.body, Link) else None
        if fold.function not in ((LINEAR,) if link else REDUCTIONS):
            yield f"cannot fold with {fold.function}"
        if link or not fold.start.free | fold.stop.free <= counters:
            scans = (
                folds == (sweep.value,)
                and [fold.stop - 1] == [*map(Index.of, last)]
                and fold.start == ZERO
                and not sweep.extents[last[0]].parts
                and last[0] not in fold.body.free
                and (not link or link.initial is NOUGHT)
                and sweep.result.buffer not in sweep.sources
            )
            if not scans:
                yield "has a fold that is neither a reduction nor a scan of its last variable"


def _term(term: Term, sweep: Sweep, functions: Collection[str]) -> Iterator[str]:
    match term:
        case Apply(function, arguments):
            if function not in functions or FUNCTIONS[function].arity != len(arguments):
                yield f"cannot compute {function}"
        case Symbol(name) if name not in SYMBOLS:
            yield f"has the unknown constant {name}"
        case Link() if all(fold.body is not term for fold in sweep.folds):
            yield "has a link outside a scan"
        case Case(_, then, otherwise) if not set(subterms(then, otherwise)).isdisjoint(sweep.folds):
            yield "has a fold under a guard"
