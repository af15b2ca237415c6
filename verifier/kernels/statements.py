"""What one statement computes: a `Call` by its instruction's meaning, a `Compute` by its term."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from tilewright.hardware.ir.kernel import Access, Buffer, Call, Compute, tile_variable
from tilewright.hardware.isa.instruction import Instruction
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.operators import At
from tilewright.program.ir.terms import (
    Apply,
    Case,
    Lookup,
    Read,
    Reduction,
    Term,
    bottom_up,
    case,
    position,
    reduction,
    substitute,
)
from tilewright.verifier.kernels.lookups import LOOKUP, ROWS, for_proof, table_of
from tilewright.verifier.kernels.memory import Write
from tilewright.verifier.logic.meaning import Hazards
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context, Reader
from tilewright.verifier.verdicts import Unproved


@dataclass(frozen=True)
class Instance:
    """`names` has the proof's own name for each loop counter and tile variable."""

    call: Call
    instruction: Instruction
    names: Mapping[str, Index]

    def extents(self, *axes: str) -> dict[str, Index]:
        variables = self.call.variables(*axes).items()
        return {str(self.names[name]): n.substitute(self.names) for name, n in variables}

    def index(self, access: Access) -> At:
        return tuple(digit.substitute(self.names) for digit in access.index)

    def results(self) -> dict[str, Term]:
        """Each written operand's new element, as reads of buffers at the tile variables."""
        meaning = self.instruction.meaning(self.call.options, self.call.operands)
        return {name: self._applied(term) for name, term in meaning.results.items()}

    def _applied(self, term: Term) -> Term:
        children = tuple(map(self._applied, term.children))
        match term:
            case Read(name, index):
                return self._operand(name, index)
            case Case(guards):
                flags = (
                    guard.substitute(self.call.flags).substitute(self.names) for guard in guards
                )
                return case(flags, *children)
            case Reduction(function, variable) if variable in self.call.extents:
                body = children[0]
                for name, extent in reversed(self.extents(variable).items()):
                    body = reduction(function, name, ZERO, extent, body)
                return body
            case Reduction(function, variable, _, stop):  # a scan
                axis = variable.partition(".")[0]
                if len(self.call.extents.get(axis, ())) != 1 or stop != Index.of(axis) + 1:
                    raise Unproved(f"{self.call.instruction} does not scan one axis of a tile once")
                here = self.names[tile_variable(axis, 0)]
                return reduction(function, variable, ZERO, here + 1, children[0])
        return term.rebuilt(children, ())

    def _operand(self, name: str, index: At) -> Term:
        operand = self.call.operands[name]
        if isinstance(operand, Term):
            return operand
        axes = zip(self.instruction.slots[name].axes, index, strict=True)
        scanned = {tile_variable(axis, 0): at for axis, at in axes if at.variable != axis}
        names = {**self.names, **scanned}
        if isinstance(operand, Index):
            return position(operand.substitute(names))
        if operand.picked:
            start = Read(operand.buffer.name, (operand.address.substitute(names),))
            return for_proof(Lookup(start, self.pick(name), *map(Index.of, operand.picked)))
        return Read(operand.buffer.name, tuple(digit.substitute(names) for digit in operand.index))

    def pick(self, name: str) -> Term:
        """The number of rows by which this operand is moved."""
        counting = self.instruction.picks[name]
        return self._operand(counting, tuple(map(Index.of, self.instruction.slots[counting].axes)))


def compute_write(
    compute: Compute, names: Mapping[str, Index], readers: Mapping[str, Reader], context: Context
) -> Write:
    """`names` has the proof's own name for each loop counter and variable."""
    if any(
        a.buffer == compute.result.buffer and a != compute.result for a in compute.reads.values()
    ):
        raise Unproved(
            f"a compute statement overwrites elements of {compute.result.buffer.name} that it needs"
        )
    parameters = {str(names[name]): n.substitute(names) for name, n in compute.extents.items()}
    inside = context
    for name, extent in parameters.items():
        inside.require(text.nonnegative(extent - 1), "no compute statement is empty")
        inside = inside.ranging({name: extent})
    for own in compute.reductions:
        count = (own.stop - own.start).substitute(names)
        inside.require(text.nonnegative(count - 1), "no reduction is empty")
    at = tuple(digit.substitute(names) for digit in compute.result.index)
    _require_inside(compute.result.buffer, at, inside)
    checked = {b.name: partial(_read_inside, b, readers[b.name]) for b in compute.sources}
    tables = {name: reader for name, reader in readers.items() if name.endswith(ROWS)}
    value = inside.simplify(substitute(for_proof(compute.value), names), checked | tables)
    return Write(parameters, at, value)


def _read_inside(buffer: Buffer, reader: Reader, at: At, context: Context) -> Term:
    _require_inside(buffer, at, context)
    return reader(at, context)


def _require_inside(buffer: Buffer, at: At, context: Context) -> None:
    digits = zip(at, Access(buffer, at).shape, strict=True)
    inside = text.all_of(text.within(digit, extent) for digit, extent in digits)
    context.require(inside, f"a compute statement stays inside {buffer.name}")


def with_hazards(term: Term, hazards: Mapping[str, Hazards]) -> Term:
    """What is picked may be whatever its table may hold."""

    def step(term: Term) -> Term:
        if not ((table := table_of(term)) and any(hazards[table])):
            return term
        start, pick = term.children
        element = hazards[table].read(table + ROWS, start.indices)
        return bottom_up(element, lambda t: Apply(LOOKUP, (t, pick)) if isinstance(t, Read) else t)

    return bottom_up(term, step) if any(name.endswith(ROWS) for name in term.tensors) else term
