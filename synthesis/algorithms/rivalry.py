"""Enters the other algorithms into a search, once the convolutions as written have a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from tilewright.program.graph import Graph, Node
from tilewright.synthesis.algorithms.proposals import ALGORITHMS, Proposal, Proposer, is_tiled
from tilewright.synthesis.candidates import Candidate
from tilewright.synthesis.contest import Contest
from tilewright.synthesis.contests import contest_for
from tilewright.synthesis.fusion import Design, fits_workspace, may_win, scored, workspace_bytes
from tilewright.synthesis.preparing import Division, divisions
from tilewright.synthesis.rehearsal import Rehearser
from tilewright.synthesis.rewrites import Variant
from tilewright.synthesis.stages import Infeasible
from tilewright.synthesis.staging import staged
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.float_rules import Rule, new_values
from tilewright.verifier.gate import Failed

# Times the estimate of the direct convolution. A processor's estimate is the less certain.
_MEASURED_REACH, _SIMULATED_REACH, _HEURISTIC_REACH = 1.05, 0.9, 0.8
_WORTH_TUNING = 1.5  # times the best time
_ROUNDS = 3  # in which kernels that take different arguments are timed by turns


@dataclass(frozen=True, eq=False)
class Field:
    """Kernels compete in one contest only if they take the same arguments. With const arguments
    each algorithm prepares its own."""

    contest: Contest
    division: Division | None = None


@dataclass
class Rival:
    """An algorithm's designs, with their fields. `dropped` is why the last one went no further."""

    designs: dict[Design, Field] = field(default_factory=dict)
    workspace_bytes: int | None = None  # the least of any design
    dropped: str = "by the estimate it cannot win"

    @property
    def best(self) -> tuple[Candidate, Field] | None:
        entered = (
            (c, f) for d, f in self.designs.items() for c in f.contest.ranking if c.design is d
        )
        return min(entered, key=lambda pair: pair[1].contest.rank(pair[0]), default=None)


class Rivalry:
    """`division` is the one that the convolutions as written have, if there are `weights`."""

    def __init__(
        self,
        source: Graph,
        workshop: Workshop,
        weights: Sequence[int] = (),
        division: Division | None = None,
    ) -> None:
        self.source, self.workshop, self.weights, self.division = (
            source,
            workshop,
            weights,
            division,
        )
        self.rivals: dict[str, Rival] = {}
        self.direct: Field | None = None
        self.won: Field | None = None
        self._proposer = cache(lambda variant: Proposer(variant, workshop.target, weights))
        self._proposals, self._apart = cache(self._propose), cache(self._field_apart)
        self._gate = cache(Rehearser(source, workshop).variant)
        self._searching = workshop.policy.strategy == "profile"
        self._prunes = workshop.ablation.pruned_algorithms

    @property
    def variants(self) -> list[Variant]:
        """Those that the nearest shape may have taken, if they need no `prepare` of their own."""
        proposals = () if self.weights else self._proposals(Variant(self.source))
        return [proposal.variant for proposal in proposals]

    def share(self, whole: float) -> float:
        """Of the budget, by which the direct convolutions must be tuned."""
        return whole / 2 if self._proposals(Variant(self.source)) else whole

    def _propose(self, variant: Variant) -> list[Proposal]:
        workshop = self.workshop
        with workshop.attempt():
            if workshop.ablation.rewrites:
                return self._proposer(variant).proposals(self._reach if self._prunes else math.inf)
        return []

    @property
    def _reach(self) -> float:
        if not self._searching:
            return _HEURISTIC_REACH
        return _MEASURED_REACH if self.workshop.target.processor else _SIMULATED_REACH

    def challenge(self, contest: Contest, share: float) -> None:
        """The contest has the direct kernels. The heuristic tries one rival design at most."""
        leader, self.direct = contest.ranking[0].design, Field(contest, self.division)
        base = (self.division.variant if self.division else leader.variant) or Variant(self.source)
        with self.workshop.attempt():
            self.rivals = {n: Rival() for n in ALGORITHMS if self._proposer(base).applies(n)}
        proposals = self._proposals(base)
        if proposals:
            self.workshop.begin("trying other convolution algorithms", share)
        for name in dict.fromkeys(proposal.name for proposal in proposals):
            rival = self.rivals.setdefault(name, Rival())
            rival.dropped = "the heuristic tries only the algorithm with the best estimate"
            for proposal in (proposal for proposal in proposals if proposal.name == name):
                if self._searching or not any(other.designs for other in self.rivals.values()):
                    with self._trying(rival):
                        self._design(proposal, rival, self.direct)
            with self._trying(rival):
                self._enter(rival, leader)
        if self._searching:
            self._tune(leader)

    @contextmanager
    def _trying(self, rival: Rival) -> Iterator[None]:
        before = self.workshop.dropped.copy()
        with self.workshop.attempt():
            yield
        rival.dropped = next(reversed(self.workshop.dropped - before), rival.dropped)

    def _design(self, proposal: Proposal, rival: Rival, direct: Field) -> None:
        workshop, variant, cuts, own = self.workshop, proposal.variant, proposal.cuts, direct
        workshop.checkpoint()
        workshop.counts["designs"] += 1
        steps = (move for move in variant.derivation if is_tiled([move.description]))
        if any(new_values(move.before, move.after, move.leaves) for move in steps):
            workshop.drop(Rule.OVERFLOW.broken)
            return
        if self.weights:
            own = self._apart(variant)
            cuts = _counterparts(cuts, variant.graph, own.contest.source)
            variant = Variant(own.contest.source)
        staging = staged(variant.graph, cuts, workshop.target, workshop.ablation.fusion)
        needed = workspace_bytes(staging)
        if rival.workspace_bytes is None or needed < rival.workspace_bytes:
            rival.workspace_bytes = needed
        if not fits_workspace(staging, workshop) or (
            self._prunes and not may_win(staging, workshop)
        ):
            return
        if isinstance(outcome := self._gate(proposal.variant), Failed):
            workshop.drop(f"it failed the float gate {outcome.reason}")
            return
        rival.designs[scored(variant, staging, workshop.ablation.fusion, workshop)] = own

    def _field_apart(self, variant: Variant) -> Field:
        if not (division := next(divisions(variant, self.weights, self.workshop), None)):
            self.workshop.require(0)
            raise Infeasible("its rewrites were not proved")
        return Field(contest_for(division.parts.rest, self.workshop), division)

    def _enter(self, rival: Rival, direct: Design) -> None:
        """Its best design in each field, with quick schedules."""
        for own in dict.fromkeys(rival.designs.values()):
            self.workshop.checkpoint()
            designs = [design for design, other in rival.designs.items() if other is own]
            designs.sort(key=lambda design: design.score)
            if self._searching:
                designs = own.contest.shortlist(designs) or designs
            elif designs[0].score >= direct.score:
                self.workshop.drop("its quick estimate is above that of the direct convolution")
                continue
            own.contest.enter_quickly(designs[0], stands=self._searching)

    def _tune(self, direct: Design) -> None:
        """Quick schedules can be poor, so it is enough to be ahead of the direct design's."""
        bests = [best for rival in self.rivals.values() if (best := rival.best)]
        for found, own in sorted(bests, key=lambda best: best[1].contest.rank(best[0])):
            close = own.contest.rank(found) < _WORTH_TUNING * (self.workshop.best_us or math.inf)
            if close or found.design.score < direct.score or not self._prunes:
                own.contest.enter_tuned(found.design)

    def settle(self, contest: Contest) -> Contest:
        """The contest with the fastest kernel: this one, or that of a rival."""
        bests = (best[1] for rival in self.rivals.values() if (best := rival.best))
        fields = list(dict.fromkeys([self.direct or Field(contest, self.division), *bests]))
        for own in fields:
            own.contest.close()
        for number in range(_ROUNDS if len(fields) > 1 else 0):
            for own in fields if self.workshop.left > self.workshop.reserve else ():
                with self.workshop.attempt():
                    own.contest.retime(keep_faster=number > 0)
        self.won = min(fields, key=lambda own: own.contest.rank(own.contest.ranking[0]))
        return self.won.contest


def _counterparts(nodes: frozenset[Node], whole: Graph, rest: Graph) -> frozenset[Node]:
    """Of those nodes of a graph that are left in it when its work on the weights has moved out."""
    found, pairs = dict[Node, Node](), list(zip(whole.outputs, rest.outputs, strict=True))
    while pairs:
        old, new = pairs.pop()
        if old not in found and old.operator == new.operator:
            found[old] = new
            pairs += zip(old.operands, new.operands, strict=True)
    return frozenset(found[node] for node in nodes if node in found)
