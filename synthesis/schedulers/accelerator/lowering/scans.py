"""Lowers a scan that is cut into blocks: each starts from a carry that the one before leaves."""

from __future__ import annotations

from dataclasses import replace

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import IDENTITIES, Reduction
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.schedulers.accelerator.isel.covers import Value
from tilewright.synthesis.schedulers.accelerator.lowering.blocks import Placed, stand_in
from tilewright.synthesis.schedulers.accelerator.lowering.state import Lowering
from tilewright.synthesis.schedulers.loop_nest import Scope


def scan_on(lowering: Lowering, value: Value, scope: Scope, result: Placed) -> Placed:
    """One block of a longer scan. It starts from the last element of the block before it."""
    cover, term = lowering.selection[value], value.term
    axis, initial = (
        cover.operation.scanned,
        sorted(cover.form.element.tensors - cover.form.body.tensors),
    )
    if not (isinstance(term, Reduction) and axis and initial):
        raise Infeasible("cannot carry a scan from block to block")
    outside, span = _outside(scope, axis, term.free), scope.spans[axis]
    wide = value._replace(dtype=DType.F32)  # or every block would round the state
    states = result if value == wide else lowering.new(wide, scope, result.spanned)
    whole = Reduction(term.function, axis, ZERO, Index.of(span.most), stand_in("block", states))
    carry = lowering.new(wide._replace(term=whole), outside)
    lowering.assign(carry, IDENTITIES[term.function], outside, {})
    lowering.issue(
        value, cover, scope, {cover.form.instruction.result: states, initial[0]: carry}, {}
    )
    last, end = stand_in("last", carry), span.start + span.size - 1
    lowering.assign(carry, last, scope, {last: replace(states, halo=((axis, end),))})
    if states is not result:
        lowering.assign(result, whole.body, scope, {whole.body: states})
    return result


def _outside(scope: Scope, axis: str, axes: frozenset[str]) -> Scope:
    """The scope around the loop over the axis's blocks. Any loop inside that one must run over the
    scan's own axes, so that each carry is advanced once for each block."""
    while scope.parent and scope.block in axes:
        if scope.block == axis:
            return scope.parent
        scope = scope.parent
    raise Infeasible("cannot carry a scan through a loop that repeats it")
