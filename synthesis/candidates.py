"""Whole kernels: put together from their stages' schedules, and rehearsed at small sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.hardware.execution import execute
from tilewright.hardware.kernel import Call, Kernel, Statement
from tilewright.program.dtypes import Array
from tilewright.program.graph import Graph, Node
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.lowering import lower
from tilewright.synthesis.nest import Namer
from tilewright.synthesis.schedule import Schedule, scheduled
from tilewright.synthesis.selection import Ban, bans_for, sizeless
from tilewright.synthesis.stages import Stage, Staging, staged
from tilewright.synthesis.ways import Goal, Value, Way
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed, Gate, Passed


@dataclass(frozen=True, eq=False)
class Assembly:
    kernel: Kernel
    holds: Mapping[str, Node]
    origins: Mapping[Call, tuple[Goal, Way]]


def assemble(staging: Staging, schedules: Sequence[Schedule]) -> Assembly:
    namer, origins = Namer(), dict[Call, tuple[Goal, Way]]()
    body: list[Statement] = list(staging.scratch)
    for (_, buffers), schedule in zip(staging.stages, schedules, strict=True):
        lowered = lower(schedule, buffers, namer)
        body += lowered.body
        origins |= lowered.origins
    holds = {buffer.name: node for buffer, node in staging.scratch.items()}
    return Assembly(Kernel(staging.arguments, staging.results, tuple(body)), holds, origins)


@dataclass(frozen=True)
class Rehearsal:
    outcome: Passed | Failed
    strays: frozenset[Ban]  # functions that left their valid range on inputs the source survives


def rehearse(
    design: Design,
    schedules: Sequence[Schedule],
    small: tuple[Graph, Mapping[Node, Node]],
    gate: Gate,
    workshop: Workshop,
) -> Rehearsal:
    """Put the same instructions, lowered for the small graph, through the floating-point gate."""
    graph, counterparts = small
    cuts = [counterparts[node] for node in design.staging.cuts]
    staging = staged(graph, cuts, workshop.target, design.merged)
    choices = {_portable(goal, way) for s in schedules for goal, way in s.plan.items()}
    shrunk = [
        _replayed(stage, schedules[min(at, len(schedules) - 1)], choices, workshop)
        for at, (stage, _) in enumerate(staging.stages)
    ]
    assembly, strays = assemble(staging, shrunk), set[Ban]()

    def run(inputs: Sequence[Array], survived: bool) -> Sequence[Array]:
        execution = execute(assembly.kernel, workshop.target, inputs)
        for call, name in execution.strays if survived else ():
            strays.update(ban for ban in bans_for(*assembly.origins[call]) if ban[1] == name)
        return execution.outputs

    return Rehearsal(gate.test(run), frozenset(strays))


def _portable(goal: Goal, way: Way) -> object:
    """A choice, in a form that is the same at every size."""

    def plain(value: Goal) -> object:
        return sizeless(value.term), *(value[1:] if isinstance(value, Value) else [value.tensor])

    return (
        plain(goal),
        way.match,
        tuple(way.lanes.values()),
        tuple(map(plain, way.operands.values())),
    )


def _replayed(stage: Stage, like: Schedule, choices: set[object], workshop: Workshop) -> Schedule:
    selector = workshop.selector(stage, like.selector.ways.narrow, like.selector.bans)

    def chosen(goal: Goal) -> Way | None:
        return next(
            (way for way in selector.ways.of(goal) if _portable(goal, way) in choices), None
        )

    if set(like.order) == set(stage.loops):
        return scheduled(selector, selector.plan(chosen), like.blocks, like.order)
    return scheduled(selector, selector.plan(chosen), {}, stage.loops)
