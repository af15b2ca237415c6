"""The hints that the C printer can follow."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.hardware.ir.kernel import Compute
from tilewright.program.ir.terms import Case, Read, subterms

_LARGEST_TILE = 1024  # elements along one variable


def hint_faults(compute: Compute, width: int) -> Iterator[str]:
    """`width` is the number of lanes in a vector."""
    lanes, tile = compute.hints.lanes, compute.hints.tile
    variables = [*compute.extents, *(reduction.variable for reduction in compute.reductions)]
    scanned = [
        f.variable for f in compute.reductions if not f.stop.free.isdisjoint(compute.extents)
    ]
    if lanes not in (None, *compute.extents, *variables[-1:]) or lanes in scanned:
        yield f"cannot have {lanes} across its lanes"
    for name, size in tile.items():
        unit = width if name == lanes else 1
        if name not in variables or size not in range(unit, _LARGEST_TILE + 1, unit):
            yield f"cannot have a tile of {size} along {name}"
    for name, extent in compute.extents.items():
        if any(v == lanes or tile.get(v, 1) > 1 for v in extent.free):
            yield f"has an extent of {name} that uses a tiled variable"
    for term in (term for term in subterms(compute.value) if isinstance(term, Case)):
        pads = isinstance(term.then, Read) and term.otherwise.is_constant
        if not pads and any(lanes in guard.free for guard in term.guards):
            yield "has a guard along its lanes that is not padding"
