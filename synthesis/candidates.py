"""Whole kernels: put together from their stages' schedules, then proved and profiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.hardware.kernel import Call, Kernel, Statement, calls
from tilewright.hardware.timing import FULL_DETAIL, Profile, profile
from tilewright.program.graph import Node
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.lowering import lower
from tilewright.synthesis.nest import Namer
from tilewright.synthesis.repertoire import Match
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.staging import Staging
from tilewright.synthesis.ways import Goal, Way
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.kernels import validate
from tilewright.verifier.steps import prove_rewrite
from tilewright.verifier.verdicts import Proved, Unknown

# What a reproducible search counts, in seconds of its budget: for each instruction as it is
# written, and as it is simulated.
_PROOF_COST, _EVENT_COST = 0.003, 2e-5
QUICK_DETAIL = 4_000  # instructions simulated one by one; the rest of each loop is extrapolated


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


def admitted(
    design: Design, schedules: Sequence[Schedule], workshop: Workshop, exact: bool = True
) -> Candidate | None:
    """None if any part of it is not proved. The rewrites are proved here again, whatever was
    remembered about them. Unless `exact`, it is simulated in full detail only if it may lead."""
    target, solver, variant = workshop.target, workshop.solver, design.variant
    assembly = assemble(design.staging, schedules)
    workshop.counted += _PROOF_COST * sum(1 for _ in calls(assembly.kernel.body))
    with workshop.proving():
        verdicts = [prove_rewrite(m.before, m.after, m.leaves, solver) for m in variant.derivation]
        verdicts.append(validate(assembly.kernel, variant.graph, target, solver, assembly.holds))
    proofs = [verdict for verdict in verdicts if isinstance(verdict, Proved)]
    if unknown := next((verdict for verdict in verdicts if isinstance(verdict, Unknown)), None):
        workshop.require(0)
        workshop.drop(f"it was not proved: {unknown.reason}")
        return None
    workshop.counts["proved"] += 1
    best = None if exact else workshop.best_us
    timed = simulated(assembly.kernel, workshop, QUICK_DETAIL if best else FULL_DETAIL)
    if best and timed.time_us < best and len(timed.events) < timed.instructions:
        timed = simulated(assembly.kernel, workshop)
    workshop.counts["profiled"] += 1
    return Candidate(design, tuple(schedules), assembly, tuple(proofs[:-1]), proofs[-1], timed)


def simulated(kernel: Kernel, workshop: Workshop, detail: int = FULL_DETAIL) -> Profile:
    timed = profile(kernel.body, workshop.target, detail)
    workshop.counted += _EVENT_COST * len(timed.events)
    return timed
