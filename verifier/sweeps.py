"""What one sweep writes, once it is shown to stay inside its buffers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from tilewright.hardware.kernel import Access, Buffer, Sweep
from tilewright.program.index import Index
from tilewright.program.operators import At
from tilewright.program.terms import Fold, Read, Term, substitute
from tilewright.verifier import smt
from tilewright.verifier.context import Context, Reader
from tilewright.verifier.loops import with_parts_joined
from tilewright.verifier.verdicts import Unproved
from tilewright.verifier.writes import Write


def sweep_write(
    sweep: Sweep, names: Mapping[str, Index], readers: Mapping[str, Reader], context: Context
) -> Write:
    """`names` has the proof's own name for each loop counter and variable."""
    if any(a.buffer == sweep.result.buffer and a != sweep.result for a in sweep.reads.values()):
        raise Unproved(f"a sweep overwrites elements of {sweep.result.buffer.name} that it needs")
    parameters = {str(names[name]): n.substitute(names) for name, n in sweep.extents.items()}
    inside = context
    for name, extent in parameters.items():
        inside.require(smt.nonnegative(extent - 1), "no sweep is empty")
        inside = inside.ranging({name: extent})
    for fold in sweep.folds:
        count = (fold.stop - fold.start).substitute(names)
        inside.require(smt.nonnegative(count - 1), "no fold is empty")
    at = tuple(digit.substitute(names) for digit in sweep.result.index)
    _require_inside(sweep.result.buffer, at, inside)
    checked = {b.name: partial(_read_inside, b, readers[b.name]) for b in sweep.sources}
    value = inside.simplify(substitute(sweep.value, names), checked)
    gathers = sweep.folds == (sweep.value,) and isinstance(sweep.folds[0].body, Read)
    if gathers and isinstance(value, Fold) and value.stop.free.isdisjoint(parameters):
        value = with_parts_joined(value, {**parameters, value.variable: value.stop}, context)
    return Write(parameters, at, value)


def _read_inside(buffer: Buffer, reader: Reader, at: At, context: Context) -> Term:
    _require_inside(buffer, at, context)
    return reader(at, context)


def _require_inside(buffer: Buffer, at: At, context: Context) -> None:
    digits = zip(at, Access(buffer, at).shape, strict=True)
    inside = smt.all_of(smt.within(digit, extent) for digit, extent in digits)
    context.require(inside, f"a sweep stays inside {buffer.name}")
