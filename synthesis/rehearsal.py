"""Puts variants, and their instructions lowered at small sizes, through the floating-point gate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

from tilewright.hardware.execution import execute
from tilewright.program.dtypes import Array
from tilewright.program.graph import Graph
from tilewright.program.index import ZERO, Index
from tilewright.program.terms import Fold, Term
from tilewright.synthesis.candidates import assemble
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.schedule import Schedule, scheduled
from tilewright.synthesis.selection import Ban, bans_for
from tilewright.synthesis.stages import Stage, staged
from tilewright.synthesis.ways import Goal, Value, Way
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed, Gate, Passed
from tilewright.verifier.hard_inputs import shrink


@dataclass(frozen=True)
class Rehearsal:
    outcome: Passed | Failed
    strays: frozenset[Ban]  # functions that left their valid range on inputs the source survives


class Rehearser:
    def __init__(self, source: Graph, workshop: Workshop) -> None:
        self.workshop = workshop
        self._small, self._gate = cache(partial(shrink, source)), cache(Gate)
        self._known: dict[tuple[Design, tuple[Schedule, ...]], Rehearsal] = {}

    def variant(self, graph: Graph) -> Passed | Failed:
        small = self._small(graph)
        return self._gate(small.source).test_graph(small.variant)

    def kernel(self, design: Design, schedules: Sequence[Schedule]) -> Rehearsal:
        key = design, tuple(schedules)
        if key not in self._known:
            self._known[key] = self._run(design, schedules)
        return self._known[key]

    def _run(self, design: Design, schedules: Sequence[Schedule]) -> Rehearsal:
        small, target = self._small(design.variant.graph), self.workshop.target
        cuts = [small.counterparts[node] for node in design.staging.cuts]
        staging = staged(small.variant, cuts, target, design.merged)
        shrunk = [self._replayed(stage, schedules) for stage, _ in staging.stages]
        assembly, strays = assemble(staging, shrunk), set[Ban]()

        def run(inputs: Sequence[Array], survived: bool) -> Sequence[Array]:
            execution = execute(assembly.kernel, target, inputs)
            for call, name in execution.strays if survived else ():
                strays.update(ban for ban in bans_for(*assembly.origins[call]) if ban[1] == name)
            return execution.outputs

        return Rehearsal(self._gate(small.source).test(run), frozenset(strays))

    def _replayed(self, stage: Stage, schedules: Sequence[Schedule]) -> Schedule:
        """The choices of the stage's counterpart at full size. One that was cut into pieces
        differently there has none, and is tuned afresh."""
        like = next((s for s in schedules if _outline(s.selector.stage) == _outline(stage)), None)
        if like is None:
            return self.workshop.tuner(stage).first().schedule
        selector = self.workshop.selector(stage, like.selector.ways.narrow, like.selector.bans)
        choices = {_portable(goal, way) for goal, way in like.plan.items()}

        def chosen(goal: Goal) -> Way | None:
            return next((w for w in selector.ways.of(goal) if _portable(goal, w) in choices), None)

        # Only the blocks of reductions change any value, and the others would make it slower.
        blocks = {a: like.blocks[a] for way in like.plan.values() for a in way.operation.reduced}
        return scheduled(selector, selector.plan(chosen), blocks, like.order)


@lru_cache(maxsize=4096)
def _sizeless(term: Term) -> Term:
    """The term without extents and strides: the same at any size of the program."""
    children = tuple(map(_sizeless, term.children))
    if isinstance(term, Fold) and not term.stop.parts:
        return Fold(term.function, term.variable, ZERO, ZERO, children[0])
    indices = (Index(tuple((atom, 1) for atom, _ in i.parts), i.constant) for i in term.indices)
    return term.rebuilt(children, tuple(indices))


@lru_cache(maxsize=4096)
def _outline(stage: Stage) -> object:
    dtypes = tuple(tensor.dtype for tensor in stage.types.values())
    return stage.loops, dtypes, tuple(_sizeless(store.term) for store in stage.stores)


def _portable(goal: Goal, way: Way) -> object:
    def plain(value: Goal) -> object:
        return _sizeless(value.term), *(value[1:] if isinstance(value, Value) else [value.tensor])

    return plain(goal), way.match, *way.lanes.values(), *map(plain, way.operands.values())
