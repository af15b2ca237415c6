"""Puts one fault at a time into winning kernels, and counts how many the validator proves."""

from __future__ import annotations

import argparse
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.ir.interpreter import execute
from tilewright.hardware.ir.kernel import (
    Access,
    Body,
    Buffer,
    Call,
    Compute,
    Kernel,
    Loop,
    Picked,
    Statement,
)
from tilewright.hardware.isa.semantics import FALSE, TRUE
from tilewright.hardware.target import Target
from tilewright.program.analysis.picks import index_limits
from tilewright.program.builders.updates import in_place
from tilewright.program.frontends.numpy import read_source
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.index import Index, least, options_of
from tilewright.program.ir.sizes import Dim, Size
from tilewright.program.ir.terms import (
    NOUGHT,
    ONE,
    Apply,
    Case,
    Lookup,
    Read,
    Reduction,
    Term,
    subterms,
)
from tilewright.synthesis.legalize.passes import legalize
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.rewrites.explore import proved_variants
from tilewright.synthesis.search import search
from tilewright.verifier.proving import validate
from tilewright.verifier.smt.solver import Solver
from tilewright.verifier.verdicts import Proved

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import gpu_kernels
from support.cpu_kernels import random_assembly
from support.forms import FORMS
from support.lookup_programs import CASES

EXAMPLES = Path(__file__).parents[1] / "examples"
# Small, but larger than a tile and no multiple of one: loops have several iterations and a tail.
SIZES = {
    "ragged_matmul": {"M": 260, "K": 270, "N": 530},
    "linear_relu": {"M": 140, "K": 270, "N": 150},
    "rmsnorm_matmul": {"M": 270, "K": 150, "N": 70},
    "softmax_matmul": {"M": 270, "K": 150, "N": 70},
    "softmax": {"M": 300, "N": 70},
    "layernorm": {"M": 300, "N": 70},
    "bias_gelu": {"M": 300, "N": 70},
    "silu_gate": {"M": 300, "N": 70},
    "cumsum": {"M": 300, "N": 70},
    "column_sum": {"M": 300, "N": 150},
    "transpose": {"M": 300, "N": 150},
    "attention": {"H": 2, "S": 650, "D": 24},
    "rope": {"H": 2, "S": 150, "D": 24},
    "conv_bias_relu": {"B": 2, "C": 20, "H": 9, "W": 11, "F": 30},
}
INDIRECT = ["embedding", "paged", "labels", "write_then_read", "rows_in_order", "add_at", "shift"]
INDIRECT += ["momentum", "nibbles", "block_scales", "fp8_product"]
COLUMNS = ("mutants", "break a rule", "cannot run", "same values", "differ")
COLUMNS += ("values refused by Z3", "wrongly proved")
_RARE = "lookup", "in place", "row"  # kinds of fault that are all tried
Change = tuple[str, Body]  # the kind of fault, and what takes the place of a statement or body


def mutants(kernel: Kernel, target: Target) -> Iterator[tuple[str, Kernel]]:
    for kind, body in _changed(kernel.body, (*kernel.arguments, *kernel.results), target):
        yield kind, replace(kernel, body=body)
    for place, (result, old) in enumerate(kernel.inplace):
        for other in range(len(kernel.arguments)):
            if other != old and kernel.arguments[other].shape == kernel.results[result].shape:
                pairs = (*kernel.inplace[:place], (result, other), *kernel.inplace[place + 1 :])
                yield "in place", replace(kernel, inplace=pairs)


def at_one_size(kernel: Kernel, dim: Dim, size: int) -> Iterator[Kernel]:
    """Each has a loop that ends an iteration early, but only where `dim` has this size."""
    gap = Index.of(Size.of(dim) - size)
    hit = least(Index.of(1), -least(gap, -gap)) * -1 + 1

    def shortened(body: Body) -> Iterator[Body]:
        for place, old in enumerate(body):
            if isinstance(old, Loop):
                loops = [replace(old, body=inner) for inner in shortened(old.body)]
                for loop in (replace(old, trips=old.trips - hit), *loops):
                    yield (*body[:place], loop, *body[place + 1 :])

    return (replace(kernel, body=body) for body in shortened(kernel.body))


def _changed(body: Body, buffers: tuple[Buffer, ...], target: Target) -> Iterator[Change]:
    for place, statement in enumerate(body):
        if isinstance(statement, Buffer):
            buffers += (statement,)
            continue
        for kind, others in _changes(statement, buffers, target):
            yield kind, (*body[:place], *others, *body[place + 1 :])
        if place and not isinstance(body[place - 1], Buffer):
            yield "order", (*body[: place - 1], statement, body[place - 1], *body[place + 1 :])


def _changes(old: Statement, buffers: tuple[Buffer, ...], target: Target) -> Iterator[Change]:
    yield "dropped statement", ()
    if isinstance(old, Loop):
        yield from (("loop iteration", (replace(old, trips=old.trips + n),)) for n in (-1, 1))
        for kind, body in _changed(old.body, buffers, target):
            yield kind, (replace(old, body=body),)
        if not (target.instructions or old.parallel):
            yield "parallel", (replace(old, parallel=True),)
    elif isinstance(old, Compute):
        yield from ((kind, (compute,)) for kind, compute in _computes(old, buffers))
    elif isinstance(old, Call):
        for kind, operands in _operands(old, buffers):
            yield kind, (replace(old, operands={**old.operands, **operands}),)
        yield from ((kind, (call,)) for kind, call in _settings(old, target))


def _computes(compute: Compute, buffers: Sequence[Buffer]) -> Iterator[tuple[str, Compute]]:
    for name, extent in compute.extents.items():
        for other in _other_than(extent, extent - 1, extent + 1, *options_of(extent)):
            yield "tail or extent", replace(compute, extents={**compute.extents, name: other})
    yield from (
        (kind, replace(compute, result=a)) for kind, a in _accesses(compute.result, buffers)
    )
    for kind, row in _accesses(compute.row, buffers) if compute.row else ():
        yield f"row: {kind}", replace(compute, row=row)
    for part in subterms(compute.value):
        for kind, other in _terms(part, compute, buffers):
            value = _with(compute.value, part, other)
            sources = tuple(buffer for buffer in buffers if buffer.name in value.tensors)
            yield kind, replace(compute, value=value, sources=sources)


def _terms(term: Term, compute: Compute, buffers: Sequence[Buffer]) -> Iterator[tuple[str, Term]]:
    if term.is_constant:
        yield "constant", term + 1
    elif isinstance(term, Read):
        changed = _accesses(compute.reads[term], buffers)
        yield from ((kind, Read(other.buffer.name, other.index)) for kind, other in changed)
    elif isinstance(term, Lookup):
        yield from (("lookup", other) for other in _lookups(term))
    elif isinstance(term, Reduction):
        yield "tail or extent", term.rebuilt(term.children, (term.start + 1, term.stop))
        yield "tail or extent", term.rebuilt(term.children, (term.start, term.stop + 1))
    elif isinstance(term, Case):
        first, *others = term.guards
        yield from (("flag", term.rebuilt(term.children, (first + n, *others))) for n in (-1, 1))
    elif isinstance(term, Apply) and len(term.arguments) == 2:
        yield "operator", Apply("maximum" if term.function == "add" else "add", term.arguments)


def _lookups(term: Lookup) -> Iterator[Term]:
    yield term.start
    for place, index in enumerate(term.indices):
        for other in (index - 1, index + 1):
            indices = (*term.indices[:place], other, *term.indices[place + 1 :])
            yield term.rebuilt(term.children, indices)


def _with(root: Term, old: Term, new: Term) -> Term:
    if root is old:
        return new
    return root.rebuilt(tuple(_with(child, old, new) for child in root.children), root.indices)


def _settings(call: Call, target: Target) -> Iterator[tuple[str, Call]]:
    for axis, extents in call.extents.items():
        for place, extent in enumerate(extents):
            for other in _other_than(extent, extent - 1, *options_of(extent)):
                changed = (*extents[:place], other, *extents[place + 1 :])
                yield "tail or extent", replace(call, extents={**call.extents, axis: changed})
    for name, flag in call.flags.items():
        for other in _other_than(flag, TRUE, FALSE, *([flag - 1, flag + 1] if flag.parts else [])):
            yield "flag", replace(call, flags={**call.flags, name: other})
    for name, choices in target.instructions[call.instruction].options.items():
        for choice in choices:
            if choice != call.options[name]:
                yield "operator", replace(call, options={**call.options, name: choice})


def _other_than(old: Index, *others: Index) -> list[Index]:
    return [other for other in dict.fromkeys(others) if other != old]


def _operands(call: Call, buffers: Sequence[Buffer]) -> Iterator[tuple[str, Mapping]]:
    for name, operand in call.operands.items():
        if isinstance(operand, Term):
            others = dict.fromkeys([operand * 2, -operand, operand + 1, NOUGHT, ONE])
            yield from (("constant", {name: other}) for other in others if other is not operand)
        elif isinstance(operand, Index):
            yield "offset", {name: operand + 1}
        else:
            yield from ((kind, {name: other}) for kind, other in _accesses(operand, buffers))
    for (one, first), (other, second) in combinations(call.accesses.items(), 2):
        if first != second:
            yield "swapped operands", {one: second, other: first}


def _accesses(access: Access, buffers: Sequence[Buffer]) -> Iterator[tuple[str, Access]]:
    if picked := access.picked:
        stride, rows = picked
        others = Picked(stride + 1, rows), Picked(stride, rows + 1), Picked(stride * 2, rows // 2)
        yield from (("lookup", replace(access, picked=other)) for other in others)
    for place, digit in enumerate(access.index):
        moved = [("offset", digit + n) for n in (-1, 1)]
        moved += [("stride", digit - Index.of(name)) for name in sorted(digit.free)]
        for kind, other in moved:
            index = (*access.index[:place], other, *access.index[place + 1 :])
            yield kind, replace(access, index=index)
    for buffer in buffers:
        alike = (buffer.memory, len(buffer.shape)) == (access.buffer.memory, len(access.shape))
        if alike and buffer != access.buffer:
            yield "buffer", replace(access, buffer=buffer)


class Judge:
    """Holds a kernel's mutants against the interpreter, on one seeded input."""

    def __init__(self, kernel: Kernel, graph: Graph, target: Target, seed: int) -> None:
        rng, limits = np.random.default_rng(seed), index_limits(graph)

        def drawn(node: Node) -> np.ndarray:
            if node.dtype.is_float:
                return node.dtype.round(np.asarray(rng.standard_normal(node.shape), np.float32))
            values = (
                node.dtype.integers
                if node.dtype.bits <= 8
                else range(min(limits.get(node, 40), 40))
            )
            return np.asarray(rng.integers(values[0], values[-1] + 1, node.shape))

        self.inputs = [drawn(node) for node in graph.inputs]
        self.target, self.wanted = target, interpret(graph, self.inputs)
        self.allowed = 4 * self._error(kernel) + 1e-6

    def _error(self, kernel: Kernel) -> float:
        copies = [array.copy() for array in self.inputs]  # a mutant may write to its arguments
        outputs = execute(kernel, self.target, copies).outputs
        pairs = zip(outputs, self.wanted, strict=True)
        return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))

    def outcome(self, mutant: Kernel) -> str:
        if any(backend_of(self.target).faults(mutant)):
            return "break a rule"
        try:
            error = self._error(mutant)
        except (ValueError, IndexError):  # a tile is empty, or leaves its buffer
            return "cannot run"
        return "same values" if error <= self.allowed else "differ"


class Watched:
    """A solver that remembers whether its last answer about values was other than `unsat`.

    Any proof of values that succeeds ends in an `unsat`, so an attempt then ended on Z3's word."""

    def __init__(self, solver: Solver) -> None:
        self._solver, self.refused_values = solver, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._solver, name)

    def unsatisfiable(self, assertions: str, patience: float | None = None) -> bool:
        answer = self._solver.unsatisfiable(assertions, patience)
        if patience is None and " Real" in assertions:  # only the prover's own search is impatient
            self.refused_values = not answer
        return answer


def tally(
    kernel: Kernel,
    graph: Graph,
    target: Target,
    solver: Solver,
    most: int,
    seed: int = 0,
    compares: bool = True,
    holds: Mapping[str, Node] | None = None,
) -> Counter[tuple[str, str]]:
    """By kind of fault and column, for a sample of `most` mutants."""
    verdict = validate(kernel, graph, target, solver, holds, compares)
    if not isinstance(verdict, Proved):
        raise ValueError(f"refusing mutants shows nothing if the kernel is refused too: {verdict}")
    judge, counts = Judge(kernel, graph, target, seed), Counter[tuple[str, str]]()
    every = list(mutants(kernel, target))
    sample = random.Random(seed).sample(every, min(most, len(every)))
    sample += [one for one in every if one[0].startswith(_RARE) and one not in sample]
    for kind, mutant in sample:
        outcome = judge.outcome(mutant)
        counts.update([(kind, "mutants"), (kind, outcome)])
        if outcome != "same values":
            watched: Any = Watched(solver)
            proved = isinstance(validate(mutant, graph, target, watched, holds, compares), Proved)
            counts[kind, "wrongly proved"] += proved
            counts[kind, "values refused by Z3"] += watched.refused_values and not proved
    return counts


class Subject(NamedTuple):
    kernel: Kernel
    graph: Graph
    holds: Mapping[str, Node] | None = None  # what its scratch is meant to hold


def _leanest(graph: Graph, target: Target, solver: Solver) -> Graph:
    """The variant with the least work, in which a softmax's sums are online."""
    return proved_variants(graph, target, solver)[:2][-1].graph


def subject(name: str, target: Target, solver: Solver) -> Subject:
    if name in INDIRECT:
        program = read_source(CASES[name].source)
        graph = in_place(program, CASES[name].inplace).graph
        winner = search(graph, target, Policy("heuristic"))
        return Subject(winner.kernel, winner.variant, winner.construction.holds)
    if not target.instructions:  # a search at these sizes would leave most loops out
        source = FORMS[name].source if name in FORMS else (EXAMPLES / f"{name}.py").read_text()
        graph = read_source(source, dims=SIZES.get(name, {})).graph
        if backend_of(target).has_device:
            variant = _leanest(legalize(graph, target)[0], target, solver)
            assembly = gpu_kernels.random_assembly(variant, target, random.Random(name))
            return Subject(assembly.kernel, variant, assembly.holds)
        return Subject(random_assembly(graph, target, random.Random(name)).kernel, graph)
    if name in FORMS:
        return Subject(FORMS[name].kernel(target, solver), read_source(FORMS[name].source).graph)
    graph = read_source((EXAMPLES / f"{name}.py").read_text(), dims=SIZES[name]).graph
    winner = search(graph, target, Policy(budget=3))
    return Subject(winner.kernel, winner.variant)


def _can_run(name: str, target: Target) -> bool:
    inputs = read_source(CASES[name].source).graph.inputs
    stores = all(node.dtype in target.dtypes for node in inputs)
    return stores and (CASES[name].on_chips or not target.instructions)


def main() -> None:
    known, parser = [*SIZES, *FORMS, *INDIRECT], argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(known)}; all by default")
    parser.add_argument("--most", type=int, default=200, help="mutants of each kernel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", default="trn1", choices=["trn1", "cpu", "h100"])
    parser.add_argument(
        "--no-early-comparison",
        dest="compares",
        action="store_false",
        help="send Z3 even the arguments whose two sides the normaliser has found to differ",
    )
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(known)):
        parser.error(f"no sizes are known for {', '.join(unknown)}; choose from {', '.join(known)}")
    target, rows = load_target(options.target), defaultdict[str, Counter[str]](Counter)
    with Solver() as solver:
        for name in options.names or known:
            if name in INDIRECT and not _can_run(name, target):
                continue
            kernel, graph, holds = subject(name, target, solver)
            if not isinstance(validate(kernel, graph, target, solver, holds), Proved):
                print(f"{name} is left out: its proof needs hints about scratch", file=sys.stderr)
                continue
            counts = tally(
                kernel, graph, target, solver, options.most, options.seed, options.compares, holds
            )
            for (kind, column), count in counts.items():
                rows[kind][column] += count
    total = sum(rows.values(), Counter())
    print(f"| Fault | {' | '.join(column[0].upper() + column[1:] for column in COLUMNS)} |")
    print("|---|" + "--:|" * len(COLUMNS))
    for kind, row in (*sorted(rows.items()), ("all", total)):
        print(f"| {kind} | {' | '.join(str(row[column]) for column in COLUMNS)} |")
    sys.exit(total["wrongly proved"] > 0)


if __name__ == "__main__":
    main()
