"""What one call computes: its instruction's meaning, applied to its operands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.hardware.ir.instruction import Instruction
from tilewright.hardware.kernel import Access, Call, tile_variable
from tilewright.program.index import ZERO, Index
from tilewright.program.operators import At
from tilewright.program.terms import Case, Fold, Read, Term, case, fold, position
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
            case Fold(function, variable) if variable in self.call.extents:
                body = children[0]
                for name, extent in reversed(self.extents(variable).items()):
                    body = fold(function, name, ZERO, extent, body)
                return body
            case Fold(function, variable, _, stop):  # a scan
                axis = variable.partition(".")[0]
                if len(self.call.extents.get(axis, ())) != 1 or stop != Index.of(axis) + 1:
                    raise Unproved(f"{self.call.instruction} does not scan one axis of a tile once")
                here = self.names[tile_variable(axis, 0)]
                return fold(function, variable, ZERO, here + 1, children[0])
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
        return Read(operand.buffer.name, tuple(digit.substitute(names) for digit in operand.index))
