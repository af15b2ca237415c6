"""Whole kernels: put together from their stages' schedules, and proved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.hardware.kernel import Call, Kernel, Statement, calls, sweeps
from tilewright.hardware.timing import Profile
from tilewright.program.graph import Node
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.lowering import lower
from tilewright.synthesis.nest import Namer
from tilewright.synthesis.recipes import recipe_of
from tilewright.synthesis.repertoire import Match
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.staging import Staging
from tilewright.synthesis.sweeps.lowering import lower_sweeps
from tilewright.synthesis.sweeps.recipes import recipe_of_sweeps
from tilewright.synthesis.sweeps.schedule import SweepSchedule
from tilewright.synthesis.ways import Goal, Way
from tilewright.synthesis.winner import Recipe
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.kernels import validate
from tilewright.verifier.steps import prove_rewrite
from tilewright.verifier.verdicts import Proved, Unknown

_PROOF_COST = 0.003  # what a reproducible search counts for each instruction, in seconds

Schedules = Sequence[Schedule | SweepSchedule]  # one for each stage


@dataclass(frozen=True, eq=False)
class Assembly:
    kernel: Kernel
    holds: Mapping[str, Node]  # what each scratch buffer is meant to hold
    origins: Mapping[Call, tuple[Goal, Way]]
    stages: tuple[slice, ...]  # of the kernel's body


def recipes_of(schedules: Schedules) -> tuple[Recipe, ...]:
    return tuple(
        recipe_of(s) if isinstance(s, Schedule) else recipe_of_sweeps(s) for s in schedules
    )


def assemble(staging: Staging, schedules: Schedules) -> Assembly:
    namer, origins = Namer(), dict[Call, tuple[Goal, Way]]()
    body: list[Statement] = list(staging.scratch)
    ends = [len(body)]
    for (_, buffers), schedule in zip(staging.stages, schedules, strict=True):
        if isinstance(schedule, SweepSchedule):
            body += lower_sweeps(schedule, buffers, namer)
        else:
            lowered = lower(schedule, buffers, namer)
            body += lowered.body
            origins |= lowered.origins
        ends.append(len(body))
    holds = {buffer.name: node for buffer, node in staging.scratch.items()}
    kernel = Kernel(staging.arguments, staging.results, tuple(body))
    return Assembly(kernel, holds, origins, tuple(map(slice, ends, ends[1:])))


@dataclass(eq=False)
class Candidate:
    """A kernel that is proved and profiled. A measured one may be profiled again."""

    design: Design
    schedules: Schedules
    assembly: Assembly
    rewrites: tuple[Proved, ...]
    validation: Proved
    profile: Profile

    @property
    def derivation(self) -> list[str]:
        return [move.description for move in self.design.variant.derivation]

    @property
    def matches(self) -> list[Match]:
        return list(dict.fromkeys(way.match for _, way in self.assembly.origins.values()))


class Proof(NamedTuple):
    assembly: Assembly
    rewrites: tuple[Proved, ...]
    validation: Proved


def proved(design: Design, schedules: Schedules, workshop: Workshop) -> Proof | None:
    """None if any part of it is not proved. The rewrites are proved here again, whatever was
    remembered about them."""
    target, solver, variant = workshop.target, workshop.solver, design.variant
    assembly = assemble(design.staging, schedules)
    body = assembly.kernel.body
    workshop.counted += _PROOF_COST * len([*calls(body), *sweeps(body)])
    with workshop.proving():
        verdicts = [prove_rewrite(m.before, m.after, m.leaves, solver) for m in variant.derivation]
        verdicts.append(validate(assembly.kernel, variant.graph, target, solver, assembly.holds))
    proofs = [verdict for verdict in verdicts if isinstance(verdict, Proved)]
    if unknown := next((verdict for verdict in verdicts if isinstance(verdict, Unknown)), None):
        workshop.require(0)
        workshop.drop(f"it was not proved: {unknown.reason}")
        return None
    workshop.counts["proved"] += 1
    return Proof(assembly, tuple(proofs[:-1]), proofs[-1])
