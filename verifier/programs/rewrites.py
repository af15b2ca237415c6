"""Proofs of local steps, for every size: one rewrite of a graph, or one choice of instruction."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.program.analysis.dimensions import Dimensions
from tilewright.program.builders.movement import coordinates
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import Index
from tilewright.program.ir.operators import At
from tilewright.program.ir.terms import Reduction, Term, subterms
from tilewright.verifier.algebra.case_split import by_digits, phases, unrolled
from tilewright.verifier.algebra.congruence import require_equal
from tilewright.verifier.algebra.gather import ProofElements
from tilewright.verifier.programs.refinement import require_defined, require_refinement
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context
from tilewright.verifier.smt.solver import Proof, Solver
from tilewright.verifier.verdicts import Unproved, Verdict


def prove_rewrite(before: Node, after: Node, leaves: Sequence[Node], solver: Solver) -> Verdict:
    """Prove two nodes equal for any values of the leaves, at any sizes their operators allow."""

    def argument(proof: Proof) -> None:
        if before.type != after.type:
            raise Unproved(f"{before.type} became {after.type}")
        dimensions = Dimensions([before, after], leaves, alike=[(before, after)])

        def extent(node: Node, axis: int) -> Index:
            number = dimensions.of(node, axis)
            return Index.of(f"size{number}" if number in dimensions.free else node.shape[axis])

        elements = ProofElements({leaf: f"t{n}" for n, leaf in enumerate(leaves)}, extent)
        at = tuple(
            i if n > 1 else Index()
            for i, n in zip(coordinates(len(before.shape)), before.shape, strict=True)
        )
        context = _positive(proof, [f"size{number}" for number in dimensions.free])
        extents = [extent(before, axis) for axis in range(len(at))]
        sides = [elements.of(node, at) for node in (before, after)]
        if places := list(phases(at, *sides)):
            for place in places:
                sides = [unrolled(elements.of(node, place)) for node in (before, after)]
                _require_rewritten(sides, _inside(place, extents, context))
        else:
            _require_rewritten([*map(by_digits, sides)], _inside(at, extents, context))
        fixed = {n for number, n in dimensions.sizes.items() if number not in dimensions.free}
        proof.preconditions += [f"an axis has {n} elements" for n in sorted(fixed - {1})]

    return solver.attempt(argument)


def _inside(at: At, extents: Sequence[Index], context: Context) -> Context:
    return context.assuming(
        *(text.within(i, n) for i, n in zip(at, extents, strict=True) if i.parts)
    )


def _require_rewritten(sides: Sequence[Term], context: Context) -> None:
    left, right = map(context.simplify, sides)
    claim = "the rewritten element equals the original"
    try:
        require_equal(left, right, context, claim)
    except Unproved:
        require_refinement(left, right, context, claim)
    else:
        require_defined(left, right, context)


def prove_instruction(meaning: Term, operation: Term, name: str, solver: Solver) -> Verdict:
    """Prove that an instruction, given its operands, computes a tile operation at any tile size."""

    def argument(proof: Proof) -> None:
        reductions = [term for term in subterms(operation) if isinstance(term, Reduction)]
        context = _positive(proof, [size for term in reductions if (size := term.stop.variable)])
        require_equal(meaning, operation, context, f"{name} computes {operation}")

    return solver.attempt(argument)


def _positive(proof: Proof, sizes: Sequence[str]) -> Context:
    return Context(proof).assuming(*(text.nonnegative(Index.of(size) - 1) for size in sizes))
