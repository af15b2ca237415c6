"""Puts a winner, which has no names, into a caller's: its report, its kernels and its steps."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from tilewright.hardware.backend import backend_of
from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.target import Target
from tilewright.program.ir.graph import Graph, Node, Program, walk
from tilewright.program.printing.graph import format_graph
from tilewright.synthesis.results.measured import as_measured
from tilewright.synthesis.results.winner import Winner
from tilewright.synthesis.rewrites.constant_weights import subgraph
from tilewright.synthesis.rewrites.step import RewriteStep

PREPARE, CANDIDATES = "prepare", "candidates"
_LONGEST_STEP = 100  # characters; a longer expression gets letters for the step's operands


@dataclass(frozen=True)
class Presentation:
    winner: Winner
    program: Program
    target: Target

    @cached_property
    def preparer(self) -> Program | None:
        """What `prepare` computes."""
        if (preparation := self.winner.preparation) is None:
            return None
        weights = tuple(self.program.arguments[position] for position in preparation.weights)
        return Program(PREPARE, weights, preparation.winner.variant, returns_tuple=True)

    @cached_property
    def main(self) -> Program:
        """What the kernel computes. Each prepared argument is named after its first weight."""
        names = list(self.program.arguments)
        if preparer := self.preparer:
            names = [name for name in names if name not in preparer.arguments]
            weights = dict(zip(preparer.graph.inputs, preparer.arguments, strict=True))
            for result in preparer.graph.outputs:
                stem = next((weights[node] for node in walk([result]) if node in weights), "w")
                taken = {self.program.name, *self.program.arguments, *names}
                names.append(next(n for n in _numbered(f"{stem}_prepared") if n not in taken))
        return replace(self.program, arguments=tuple(names), graph=self.winner.variant)

    @cached_property
    def source(self) -> str:
        return self.printed(self.winner.kernel)

    @property
    def candidates(self) -> Mapping[str, str]:
        """The ranked kernels by file name. They have no caller's names, so are printed once."""
        program = self.program
        unnamed = tuple(f"x{position}" for position in range(len(program.arguments)))
        return _ranked(self.winner, replace(program, name="kernel", arguments=unnamed), self.target)

    @cached_property
    def report(self) -> str:
        """As text, from which each answer reads a copy of its own."""
        report, program = as_measured(json.loads(json.dumps(self.winner.report))), self.program
        programs = {"before": program, "after": self.main}
        if self.preparer:
            programs[PREPARE] = self.preparer
            prepared = self.main.arguments[-len(self.preparer.graph.outputs) :]
            report[PREPARE] |= {"arguments": self.preparer.arguments, "results": prepared}
        report["program"] = {k: format_graph(p.graph, p.arguments) for k, p in programs.items()}
        for part, graph in report.get("graph", {}).items():
            for node in (node for node in graph["nodes"] if "argument" in node):
                node["name"] = programs[part].arguments[node["argument"]]
        for entry, texts in zip(report.get("derivation", ()), self._steps(), strict=False):
            entry |= texts
        return json.dumps(report)

    def printed(self, kernel: Kernel) -> str:
        functions = [(kernel, self.main)]
        if self.winner.preparation and self.preparer:
            functions.append((self.winner.preparation.winner.kernel, self.preparer))
        return backend_of(self.target).emit(functions)

    def _steps(self) -> Iterator[dict[str, Any]]:
        preparation, construction = self.winner.preparation, self.winner.construction
        yield from (_texts(s, self.program) for s in (preparation.steps if preparation else ()))
        yield from (_texts(s, self.main) for s in (construction.steps if construction else ()))


class _Ranked(Mapping[str, str]):
    """Each kernel is printed when it is first asked for."""

    def __init__(self, winner: Winner, program: Program, target: Target) -> None:
        suffix, ranked = backend_of(target).source_suffix, enumerate(winner.ranked, start=1)
        self._kernels = {f"{CANDIDATES}/{rank}{suffix}": kernel for rank, kernel in ranked}
        self._printed = cache(Presentation(winner, program, target).printed)

    def __getitem__(self, name: str) -> str:
        return self._printed(self._kernels[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)


_ranked = lru_cache(maxsize=32)(_Ranked)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}{number}" for number in range(2, 2**62))


def _texts(step: RewriteStep, program: Program) -> dict[str, str]:
    sides, inputs, names = (step.before, step.after), program.graph.inputs, program.arguments
    texts = [format_graph(Graph(inputs, (side,)), names) for side in sides]
    if any("\n" in text or len(text) > _LONGEST_STEP for text in texts):
        inner = [leaf for leaf in step.leaves if _is_computed(leaf)]
        letters = (name for name in _numbered("u") if name not in names)
        names += tuple(next(letters) for _ in inner)
        arguments = {node: node.dtype for node in (*inputs, *inner)}
        texts = [format_graph(subgraph(arguments, [side]), names) for side in sides]
    return {"before": texts[0], "after": texts[1]}


def _is_computed(node: Node) -> bool:
    """Whether it is more than an argument or a constant, or a view of one."""
    return len(node.operands) > 1 or any(operand.operands for operand in node.operands)
