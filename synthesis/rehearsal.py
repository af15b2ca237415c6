"""Puts variants, and their instructions lowered at small sizes, through the floating-point gate."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from tilewright.hardware.execution import execute
from tilewright.program.dtypes import Array
from tilewright.program.graph import Graph
from tilewright.synthesis.algorithms.proposals import is_tiled
from tilewright.synthesis.candidates import assemble
from tilewright.synthesis.cropping import long_versions, small_version
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.recipes import counterpart, family, followed, recipe_of
from tilewright.synthesis.rewrites import Variant
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.selection import Ban, bans_for
from tilewright.synthesis.stages import Stage
from tilewright.synthesis.staging import Staging, staged
from tilewright.synthesis.sweeps.schedule import SweepSchedule
from tilewright.synthesis.transplants import transplanted
from tilewright.synthesis.winner import Recipe
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed, Gate, Passed, in_turn
from tilewright.verifier.hard_inputs import long_trials
from tilewright.verifier.shrinking import Small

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
        self._long = cache(partial(long_versions, source))
        self._long_gate = cache(lambda graph: Gate(graph, long_trials(graph)))
        self._known: dict[tuple[Design, tuple[Schedule, ...], Gate], Rehearsal] = {}
        self._replays: dict[object, Schedule] = {}

    def _versions(self, variant: Variant) -> Iterator[tuple[Gate, Small]]:
        """The small one first."""
        small = self._small(variant.graph)
        yield self._gate(small.source), small
        yield from ((self._long_gate(long.source), long) for long in self._long(variant.graph))

    def variant(self, variant: Variant) -> Passed | Failed:
        gate, small = next(self._versions(variant))
        return gate.test_graph(small.variant, _is_tiled(variant))

    def _staged(self, design: Design) -> Iterator[tuple[Gate, Staging]]:
        """The design at each of the gate's sizes."""
        for gate, small in self._versions(design.variant):
            cuts = [small.counterparts[node] for node in design.staging.cuts]
            target, merged = self.workshop.target, design.merged
            yield gate, staged(small.variant, cuts, target, merged, design.staging)

    def sweeps(self, design: Design, choose: Callable[[Stage], SweepSchedule]) -> Passed | Failed:
        def outcome(gate: Gate, staging: Staging) -> Passed | Failed:
            kernel = assemble(staging, [choose(stage) for stage, _ in staging.stages]).kernel
            return gate.test(
                lambda inputs, _: execute(kernel, self.workshop.target, inputs).outputs,
                _is_tiled(design.variant),
            )

        return in_turn(itertools.starmap(outcome, self._staged(design)))

    def kernel(self, design: Design, schedules: Sequence[Schedule]) -> Iterator[Rehearsal]:
        """At each of the gate's sizes, the smallest first."""
        for gate, staging in self._staged(design):
            if (key := (design, tuple(schedules), gate)) not in self._known:
                self.workshop.counted += _STAGE_COST * len(schedules)
                self._known[key] = self._run(gate, staging, design, schedules)
            yield self._known[key]

    def _run(
        self, gate: Gate, staging: Staging, design: Design, schedules: Sequence[Schedule]
    ) -> Rehearsal:
        recipes = [recipe_of(schedule) for schedule in schedules]
        replayed = cache(lambda stage: self._replayed(stage, schedules, recipes))
        shrunk = [replayed(stage) for stage, _ in staging.stages]
        assembly, strays = assemble(staging, shrunk), set[Ban]()

        def run(inputs: Sequence[Array], survived: bool) -> Sequence[Array]:
            execution = execute(assembly.kernel, self.workshop.target, inputs)
            for call, name in execution.strays if survived else ():
                strays.update(ban for ban in bans_for(*assembly.origins[call]) if ban[1] == name)
            return execution.outputs

        return Rehearsal(gate.test(run, _is_tiled(design.variant)), frozenset(strays))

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


def _is_tiled(variant: Variant) -> bool:
    return is_tiled(move.description for move in variant.derivation)
