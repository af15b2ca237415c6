"""Puts variants, and their instructions lowered at small sizes, through the floating-point gate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from tilewright.hardware.execution import execute
from tilewright.program.dtypes import Array
from tilewright.program.graph import Graph
from tilewright.synthesis.candidates import assemble
from tilewright.synthesis.cropping import small_version
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.recipes import counterpart, family, followed, recipe_of
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.selection import Ban, bans_for
from tilewright.synthesis.stages import Stage
from tilewright.synthesis.staging import Staging, staged
from tilewright.synthesis.transplants import transplanted
from tilewright.synthesis.winner import Recipe
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed, Gate, Passed

_LEAST_BLOCKS = 3  # of a reduction that has several at full size
_STAGE_COST = 0.05  # what a reproducible search counts, in seconds of its budget


@dataclass(frozen=True)
class Rehearsal:
    outcome: Passed | Failed
    strays: frozenset[Ban]  # functions that left their valid range on inputs the source survives


class Rehearser:
    def __init__(self, source: Graph, workshop: Workshop) -> None:
        self.workshop = workshop
        self._small, self._gate = cache(partial(small_version, source)), cache(Gate)
        self._known: dict[tuple[Design, tuple[Schedule, ...]], Rehearsal] = {}
        self._replays: dict[object, Schedule] = {}

    def variant(self, graph: Graph) -> Passed | Failed:
        small = self._small(graph)
        return self._gate(small.source).test_graph(small.variant)

    def shrunk(self, design: Design) -> tuple[Gate, Staging]:
        """The design at the gate's sizes."""
        small, target = self._small(design.variant.graph), self.workshop.target
        cuts = [small.counterparts[node] for node in design.staging.cuts]
        staging = staged(small.variant, cuts, target, design.merged, design.staging)
        return self._gate(small.source), staging

    def kernel(self, design: Design, schedules: Sequence[Schedule]) -> Rehearsal:
        key = design, tuple(schedules)
        if key not in self._known:
            self.workshop.counted += _STAGE_COST * len(schedules)
            self._known[key] = self._run(design, schedules)
        return self._known[key]

    def _run(self, design: Design, schedules: Sequence[Schedule]) -> Rehearsal:
        (gate, staging), target = self.shrunk(design), self.workshop.target
        recipes = [recipe_of(schedule) for schedule in schedules]
        replayed = cache(lambda stage: self._replayed(stage, schedules, recipes))
        shrunk = [replayed(stage) for stage, _ in staging.stages]
        assembly, strays = assemble(staging, shrunk), set[Ban]()

        def run(inputs: Sequence[Array], survived: bool) -> Sequence[Array]:
            execution = execute(assembly.kernel, target, inputs)
            for call, name in execution.strays if survived else ():
                strays.update(ban for ban in bans_for(*assembly.origins[call]) if ban[1] == name)
            return execution.outputs

        return Rehearsal(gate.test(run), frozenset(strays))

    def _replayed(
        self, stage: Stage, schedules: Sequence[Schedule], recipes: Sequence[Recipe]
    ) -> Schedule:
        """The choices of the stage's counterpart at full size. One that was cut into pieces
        differently there has none, and is tuned afresh."""
        position = counterpart(stage, recipes)
        if position is None:
            return self.workshop.first(stage).schedule
        like, recipe = schedules[position], recipes[position]
        selector = self.workshop.selector(stage, recipe.narrow, like.selector.bans)
        # Only the blocks of reductions change any value, and the others would make it slower.
        blocks = {a: like.blocks[a] for way in like.plan.values() for a in way.operation.reduced}
        for axis in blocks.keys() & stage.extents.keys() - set(recipe.whole):
            blocks[axis] = min(blocks[axis], -(-stage.extents[axis] // _LEAST_BLOCKS))
        choices = recipe.choices[-1], recipe.order, recipe.online
        key = family(stage, frozenset()), *choices, *blocks.items()
        earlier = self._replays.get(key)
        schedule = earlier and transplanted(earlier, selector)
        self._replays[key] = schedule or followed(recipe, selector, blocks)
        return self._replays[key]
