"""Whole kernels: put together from their stages' schedules, then proved and profiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.hardware.estimate import estimate
from tilewright.hardware.kernel import Call, Kernel, Statement
from tilewright.hardware.timing import Profile, profile
from tilewright.program.graph import Node
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.lowering import lower
from tilewright.synthesis.nest import Namer
from tilewright.synthesis.repertoire import Match
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.stages import Staging
from tilewright.synthesis.ways import Goal, Way
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.kernels import validate
from tilewright.verifier.steps import prove_rewrite
from tilewright.verifier.verdicts import Proved, Unknown


@dataclass(frozen=True, eq=False)
class Assembly:
    kernel: Kernel
    holds: Mapping[str, Node]  # what each scratch buffer is meant to hold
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


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kernel that is proved and profiled."""

    design: Design
    schedules: tuple[Schedule, ...]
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


def admitted(design: Design, schedules: Sequence[Schedule], workshop: Workshop) -> Candidate | None:
    """None if its lower bound shows that it cannot win, or if any part of it is not proved.

    The rewrites are proved here again, whatever was remembered about them."""
    target, solver, variant = workshop.target, workshop.solver, design.variant
    assembly = assemble(design.staging, schedules)
    bound = target.launch_us + estimate(assembly.kernel.body, target).bound
    if workshop.best_us is not None and bound >= workshop.best_us:
        return None
    verdicts = [prove_rewrite(m.before, m.after, m.leaves, solver) for m in variant.derivation]
    verdicts.append(validate(assembly.kernel, variant.graph, target, solver, assembly.holds))
    proofs = [verdict for verdict in verdicts if isinstance(verdict, Proved)]
    if len(proofs) < len(verdicts):
        workshop.dropped += [v.reason for v in verdicts if isinstance(v, Unknown)]
        return None
    workshop.proved += 1
    timed = profile(assembly.kernel.body, target)
    workshop.profiled += 1
    return Candidate(design, tuple(schedules), assembly, tuple(proofs[:-1]), proofs[-1], timed)
