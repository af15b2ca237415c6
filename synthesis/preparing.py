"""Chooses what is done to a program's weights once, so that its kernel has the least to do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.hardware.target import Target
from tilewright.program.graph import Graph
from tilewright.synthesis.contests import contest_for
from tilewright.synthesis.effort import effort
from tilewright.synthesis.floor import floor_us
from tilewright.synthesis.fusion import Cutter
from tilewright.synthesis.policy import Memo
from tilewright.synthesis.rewrites import Variant
from tilewright.synthesis.strategies import variants_of
from tilewright.synthesis.weights import Split, relaid, split
from tilewright.synthesis.winner import Step
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.steps import prove_rewrite
from tilewright.verifier.verdicts import Proved

_VARIANTS_SPLIT = 3  # by the search; the heuristic takes one


@dataclass(frozen=True)
class Division:
    """A source, rewritten by proved steps and then split."""

    parts: Split
    steps: tuple[Step, ...] = ()
    proofs: tuple[Proved, ...] = ()
    variant: Variant | None = None  # before its weights were laid out


def steps_of(variant: Variant) -> tuple[Step, ...]:
    return tuple(Step(m.description, m.before, m.after, m.leaves) for m in variant.derivation)


def best_division(
    source: Graph, weights: Sequence[int], workshop: Workshop, memo: Memo | None
) -> Division:
    def work(graph: Graph) -> float:
        """The floor counts the bytes that the kernel reads, which preparing can shrink or swell."""
        rest = split(graph, weights).rest
        return effort(rest, workshop.target) + 1e3 * floor_us([rest], workshop.target)

    contest = contest_for(source, workshop)
    variants = sorted(variants_of(source, workshop, memo, work), key=lambda v: work(v.graph))
    safe = (v for v in variants if not v.derivation or contest.is_safe(v))
    count = _VARIANTS_SPLIT if workshop.policy.strategy == "profile" else 1
    chosen = itertools.islice(safe, count)
    found = [division for v in chosen for division in divisions(v, weights, workshop)]
    if len(found) > 1:
        found.sort(key=lambda division: _quick_score(division, workshop))
    return found[0] if found else Division(split(source, weights))


def divisions(variant: Variant, weights: Sequence[int], workshop: Workshop) -> Iterator[Division]:
    """With the weights laid out for their products, and as they are."""
    graph, layouts, kept = relaid(variant.graph, weights, _panel_widths(workshop.target))
    options = [(split(graph, weights, kept), layouts)] if layouts else []
    for parts, more in (*options, (split(variant.graph, weights), [])):
        steps = (*steps_of(variant), *more)
        verdicts = [prove_rewrite(s.before, s.after, s.leaves, workshop.solver) for s in steps]
        proofs = tuple(verdict for verdict in verdicts if isinstance(verdict, Proved))
        if len(proofs) == len(steps):
            yield Division(parts, steps, proofs, variant)


def _panel_widths(target: Target) -> list[int]:
    """Those of a processor's best register tiles."""
    if not (processor := target.processor):
        return []
    vectors = (2, 3, 1) if processor.registers < 32 else (4, 3, 2, 1)
    return [count * processor.lanes for count in vectors]


def _quick_score(division: Division, workshop: Workshop) -> float:
    if workshop.expired():
        return math.inf
    cutter = Cutter(Variant(division.parts.rest), workshop)
    cutter.sample() if workshop.target.processor else cutter.start()  # panels force some cuts
    return min((design.score for design in cutter.designs), default=math.inf)
